"""Differential tests of `over` and `group_by` against Polars' own aggregates, on generated plans."""

import datetime as dt
import itertools
import math
import pickle
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support.oracles import assert_fit

ROW_COUNT = 240
X = pl.col("x")
W = pl.col("w")


def build_key_series():
    """Return the distinct values of a key of each type. Each gets a null too."""
    dates = [dt.date(2020, 1, day) for day in (1, 2, 3)]
    floats = [0.0, -0.0, math.nan, -math.nan, math.inf, 1.5]
    series = {
        "bool": pl.Series([True, False]),
        "int8": pl.Series([-128, 0, 127], dtype=pl.Int8),
        "sparse": pl.Series([-(2**63), 2**40, 2**63 - 1]),
        "uint64": pl.Series([0, 2**64 - 1, 2**64 - 2], dtype=pl.UInt64),
        "int128": pl.Series([2**100, 2**100 + 1, -1], dtype=pl.Int128),
        "float16": pl.Series(floats).cast(pl.Float16),
        "float32": pl.Series(floats, dtype=pl.Float32),
        "float64": pl.Series(floats),
        "decimal": pl.Series([Decimal("1.10"), Decimal("1.11"), Decimal(10**30)], dtype=pl.Decimal(38, 2)),
        "string": pl.Series(["", "a", "a" * 40, "a" * 39 + "b"]),
        "binary": pl.Series([b"", b"\0", b"\0\0"]),
        "categorical": pl.Series(["a", "b", "c"], dtype=pl.Categorical),
        "enum": pl.Series(["c", "a"], dtype=pl.Enum(["a", "b", "c"])),
        "date": pl.Series(dates),
        "datetime": pl.Series(dates).cast(pl.Datetime("ns", "Asia/Tokyo")),
        "duration": pl.Series([1, 2]).cast(pl.Duration("ms")),
        "time": pl.Series([dt.time(1), dt.time(2)]),
        "null": pl.Series([None]),
        "list": pl.Series([[], [None], [0.0], [-0.0], [math.nan], [0.0, 0.0]], dtype=pl.List(pl.Float64)),
        "array": pl.Series([[1, 2], [2, 1], [None, None]], dtype=pl.Array(pl.Int64, 2)),
        "struct": pl.Series([{"a": 1, "b": "x"}, {"a": 1, "b": None}, {"a": None, "b": None}]),
        "categorical_list": pl.Series([["a"], ["b"], ["a", "b"]], dtype=pl.List(pl.Categorical)),
        "map": pl.Series(
            [{"a": 1}, {"a": 2}, {"a": 1, "b": 2}, {"b": 2, "a": 1}], dtype=pl.Map(pl.String, pl.Int64)
        ),
        "int128_map": pl.Series([{2**100: 1}, {2**100 + 1: 1}], dtype=pl.Map(pl.Int128, pl.Int64)),
        "extension": pl.Series([1, 2]).ext.to(pl.Extension("example.id", pl.Int64)),
    }
    return {name: values.extend_constant(None, 1) for name, values in series.items()}


KEY_SERIES = build_key_series()


def build_frame():
    """Build a frame of three chunks, whose values are well conditioned enough for Polars' aggregates."""
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "i": np.arange(ROW_COUNT),
            "k": rng.integers(0, 5, ROW_COUNT),
            "g": rng.integers(0, 3, ROW_COUNT),
            "x": pl.Series(rng.normal(3, 2, ROW_COUNT)).scatter(range(5, ROW_COUNT, 17), None),
            "y": rng.integers(0, 1000, ROW_COUNT),
            "w": rng.integers(1, 5, ROW_COUNT),
        }
    )
    return pl.concat([frame[:7], frame[7:100], frame[100:]], rechunk=False)


FRAME = build_frame()


class Pair(NamedTuple):
    """An expression of gaussmle, and its equivalent in plain Polars."""

    actual: pl.Expr
    expected: pl.Expr


def compute_weighted_mean(x, w):
    return ((x * w).sum() / w.filter(x.is_not_null()).sum()).fill_nan(None)


def compute_zscore(x, value):
    return (value - x.mean()) / pl.when(x.count() >= 2).then(x.std(ddof=0))


def build_statistics(x):
    """Return statistics of the input `x`, by name."""
    fit = x.gauss.fit()
    single_row_fits = pl.struct(n=x.is_not_null() * W, mean=x, variance=0.0)
    y = pl.col("y")
    return {
        "mean": Pair(x.gauss.mean(), x.mean()),
        "variance": Pair(x.gauss.variance(), x.var(ddof=0)),
        "loglik": Pair(x.gauss.loglik(), -0.5 * x.count() * ((2 * math.pi * x.var(ddof=0)).log() + 1)),
        "weighted": Pair(x.gauss.mean(W), compute_weighted_mean(x, W)),
        "literal_weight": Pair(x.gauss.mean(pl.lit(2)), x.mean()),
        "normalized_weight": Pair(
            fit.gauss.variance_at(x.gauss.mean(W / W.sum())),
            x.var(ddof=0) + (x.mean() - compute_weighted_mean(x, W)) ** 2,
        ),
        "group_weight": Pair(
            x.gauss.fit(W.gauss.mean()).gauss.std(1),
            (x.var(ddof=0) / (1 - 1 / (x.count() * W.mean()))).sqrt(),
        ),
        "merge": Pair(single_row_fits.gauss.merge().gauss.variance_at(0), compute_weighted_mean(x * x, W)),
        "std": Pair(fit.gauss.std(1), x.std()),
        "zscore": Pair(fit.gauss.zscore(x), compute_zscore(x, x)),
        "zscore_of_literal": Pair(fit.gauss.zscore(pl.lit(2)), compute_zscore(x, 2)),
        "zscore_of_aggregate": Pair(fit.gauss.zscore(y.max()), compute_zscore(x, y.max())),
        "zscore_of_mean": Pair(fit.gauss.zscore(y.gauss.mean()), compute_zscore(x, y.mean())),
        "variance_of_zscores": Pair(fit.gauss.zscore(y).gauss.variance(), compute_zscore(x, y).var(ddof=0)),
        "arithmetic": Pair(x - x.gauss.mean(), x - x.mean()),
    }


INPUTS = {
    "column": X,
    "integer": pl.col("y"),
    "elementwise": pl.when(X > 0).then(X * W).otherwise(-1),
    "diff": X.diff(),
    "minus_min": X - X.min(),
    "row_index": pl.int_range(pl.len()) + X,
    "python_function": X.map_batches(lambda series: series.cum_sum(), pl.Float64),
}

OVER_OPTIONS = {
    "one_key": lambda expr: expr.over("k"),
    "two_keys": lambda expr: expr.over("k", pl.col("g")),
    "key_list": lambda expr: expr.over(partition_by=["k", "g"]),
    "computed_key": lambda expr: expr.over(pl.col("i") // 60),
    "literal_key": lambda expr: expr.over(pl.lit(1)),
    "literal_and_column": lambda expr: expr.over(pl.lit("a"), "k"),
    "order_by": lambda expr: expr.over("k", order_by="y", descending=True),
    "alias": lambda expr: expr.alias("renamed").over("k"),
}

CONTEXTS = {
    "select": lambda frame, expr: frame.select(expr),
    "with_columns": lambda frame, expr: frame.with_columns(result=expr),
    "filter_before": lambda frame, expr: frame.filter(W > 1).with_columns(result=expr),
    "filter_after": lambda frame, expr: frame.with_columns(result=expr).filter(W > 1),
    "slice_after": lambda frame, expr: frame.with_columns(result=expr).slice(3, 9),
    "predicate": lambda frame, expr: frame.filter(W > 1, expr.abs() > 0.123),
    "when": lambda frame, expr: frame.select(pl.when(W > 2).then(expr)),
    "group_by": lambda frame, expr: frame.group_by(half=pl.col("i") % 2).agg(expr).sort("half"),
    "group_by_sum": lambda frame, expr: (
        frame.group_by(half=pl.col("i") % 2).agg(expr.abs().sum()).sort("half")
    ),
    "over": lambda frame, expr: frame.select(expr.over(pl.col("i") % 2)),
    "dynamic": lambda frame, expr: frame.group_by_dynamic("i", every="80i", period="240i").agg(expr),
    "empty": lambda frame, expr: frame.clear().with_columns(result=expr),
    "empty_group_by": lambda frame, expr: frame.clear().group_by("w").agg(expr),
}


def run_query(build_query, engine):
    return build_query(FRAME) if engine == "eager" else build_query(FRAME.lazy()).collect(engine=engine)


def assert_same_outcome(apply_context, pair, engine):
    """Assert the same values, names and types, or else the same type of error."""
    expected_expr = pair.expected.cast(pl.Float64)
    try:
        expected = run_query(lambda frame: apply_context(frame, expected_expr), engine)
    except pl.exceptions.PolarsError as error:
        with pytest.raises(type(error)):
            run_query(lambda frame: apply_context(frame, pair.actual), engine)
        return
    actual = run_query(lambda frame: apply_context(frame, pair.actual), engine)
    assert_frame_equal(actual, expected, rel_tol=1e-9, abs_tol=1e-9)


def generate_plans(*dimensions, quick_count, full_count):
    """Sample combinations with a fixed seed. The first `quick_count` are in the quick tier."""
    combinations = list(itertools.product(*dimensions))
    indices = np.random.default_rng(0).permutation(len(combinations))[:full_count]
    return [
        pytest.param(*combinations[index], marks=[pytest.mark.slow] if rank >= quick_count else [])
        for rank, index in enumerate(indices)
    ]


def get_named_pair(input_name, statistic_name):
    actual, expected = build_statistics(INPUTS[input_name])[statistic_name]
    return Pair(actual, expected.alias(actual.meta.output_name()))


ENGINES = ["eager", "in-memory", "streaming"]
STATISTIC_NAMES = list(build_statistics(X))
# The inputs that the kernel takes are repeated, so that half of the plans have one.
INPUT_NAMES = [*INPUTS, "column"]


@pytest.mark.parametrize(
    ("statistic_name", "input_name", "over_name", "context_name", "engine"),
    generate_plans(
        STATISTIC_NAMES, INPUT_NAMES, OVER_OPTIONS, CONTEXTS, ENGINES, quick_count=200, full_count=2000
    ),
)
def test_over_matches_polars(statistic_name, input_name, over_name, context_name, engine):
    def apply_context(frame, expr):
        return CONTEXTS[context_name](frame, OVER_OPTIONS[over_name](expr))

    assert_same_outcome(apply_context, get_named_pair(input_name, statistic_name), engine)


GROUPINGS = {
    "one_key": lambda frame, expr: frame.group_by("k").agg(expr, W.max().alias("top")).sort("k"),
    "ordered": lambda frame, expr: frame.group_by("k", "g", maintain_order=True).agg(expr),
    "string_key": lambda frame, expr: frame.group_by(pl.col("k").cast(pl.String)).agg(expr).sort("k"),
    "sorted_key": lambda frame, expr: frame.sort("k", "i").group_by("k").agg(expr).sort("k"),
    "no_key": lambda frame, expr: frame.select(expr),
    "dynamic": lambda frame, expr: frame.group_by_dynamic("i", every="80i", period="160i").agg(expr),
    "empty": lambda frame, expr: frame.clear().group_by("k").agg(expr),
}


@pytest.mark.parametrize(
    ("statistic_name", "input_name", "grouping_name", "engine"),
    generate_plans(STATISTIC_NAMES, INPUTS, GROUPINGS, ENGINES, quick_count=60, full_count=500),
)
def test_group_by_matches_polars(statistic_name, input_name, grouping_name, engine):
    assert_same_outcome(GROUPINGS[grouping_name], get_named_pair(input_name, statistic_name), engine)


@pytest.mark.parametrize(
    "value", [X, pl.col("y").shift(), pl.col("y").max(), X.mean().over("g"), pl.lit(2)], ids=str
)
@pytest.mark.parametrize("context_name", ["select", "group_by", "over"])
def test_argument_after_over_is_evaluated_outside_the_groups(polars_engine, context_name, value):
    expected = (value - X.mean().over("k")) / X.std(ddof=0).over("k")
    pair = Pair(X.gauss.fit().over("k").gauss.zscore(value), expected.alias("x"))
    assert_same_outcome(CONTEXTS[context_name], pair, polars_engine)


@pytest.mark.parametrize("other_key", ["k", "g"])
def test_function_of_two_windows(polars_engine, other_key):
    y = pl.col("y")
    actual = X.gauss.fit().over("k").gauss.zscore(y.gauss.mean().over(other_key))
    expected = (y.mean().over(other_key) - X.mean().over("k")) / X.std(ddof=0).over("k")
    assert_same_outcome(CONTEXTS["select"], Pair(actual, expected.alias("x")), polars_engine)


@pytest.mark.parametrize("key_type", KEY_SERIES)
@pytest.mark.parametrize("other_keys", [[], ["g"]], ids=["alone", "with_integer"])
def test_over_groups_keys_of_any_type_as_polars_does(polars_engine, key_type, other_keys):
    values = KEY_SERIES[key_type]
    keys = values.gather(np.random.default_rng(1).integers(0, len(values), ROW_COUNT))

    def apply_context(frame, expr):
        return frame.with_columns(key=keys).select(expr.over("key", *other_keys))

    assert_same_outcome(apply_context, get_named_pair("column", "mean"), polars_engine)


@pytest.mark.parametrize("context_name", ["select", "group_by"])
@pytest.mark.parametrize(
    "apply_over",
    [
        lambda expr: expr.over(pl.col("k").rle_id()),
        lambda expr: expr.over(pl.col("k").max()),
        lambda expr: expr.over(pl.col("k").head(2)),
        lambda expr: expr.over(pl.col("k", "g")),
        lambda expr: expr.over(pl.selectors.by_name("k")),
        lambda expr: expr.over("^k$"),
        lambda expr: expr.over(pl.struct("k", "g")),
        lambda expr: expr.over(FRAME["k"]),
        lambda expr: expr.over(name for name in "kg"),
        lambda expr: expr.over(1),
        lambda expr: expr.over("missing"),
        lambda expr: expr.over("k").over("g"),
        lambda expr: expr.over(order_by="y"),
        lambda expr: expr.over("k", mapping_strategy="join"),
        lambda expr: expr.over("k", mapping_strategy="explode").sort(),
    ],
)
def test_other_spellings_of_over_match_polars(polars_engine, context_name, apply_over):
    def apply_context(frame, expr):
        return CONTEXTS[context_name](frame, apply_over(expr))

    assert_same_outcome(apply_context, get_named_pair("column", "mean"), polars_engine)


def test_multiple_columns_under_over(polars_engine):
    columns = pl.col("x", "y")
    pair = Pair(columns.gauss.fit().gauss.zscore(columns), compute_zscore(columns, columns))
    assert_same_outcome(
        lambda frame, expr: frame.select(expr.over("k").name.suffix("_z")), pair, polars_engine
    )


def test_over_inside_a_list(polars_engine):
    def apply_context(frame, expr):
        lists = frame.group_by("g").agg("y").sort("g")
        return lists.select(pl.col("y").list.eval(expr.over(pl.element() % 2)))

    assert_same_outcome(apply_context, Pair(pl.element().gauss.mean(), pl.element().mean()), polars_engine)


@pytest.mark.parametrize(
    "expr",
    [
        X.gauss.fit(),
        X.gauss.fit().gauss.confint(),
        X.gauss.fit().gauss.pvalue(X),
        X.gauss.fit().gauss.predint(W / 10),
        X.gauss.fit().gauss.ttest(W.gauss.fit()),
        X.gauss.fit().gauss.contrast(W.gauss.fit()),
        X.gauss.fit().gauss.combine(W.gauss.fit(), n=W).gauss.sf(X),
    ],
)
def test_null_empty_and_nan_groups_match_polars_grouping(polars_engine, expr):
    values = [None, None, 1.0, math.nan, 2.0, 3.0, 3.0, 4.0, None, 6.0]
    frame = pl.LazyFrame({"k": [0, 0, 1, 2, 2, 3, 3, 4, 4, 4], "x": values, "w": [1, 2] * 5})
    actual = frame.select(expr.over("k")).collect(engine=polars_engine)
    # After `alias`, `over` is that of Polars.
    assert_frame_equal(actual, frame.select(expr.alias("x").over("k")).collect(), check_exact=True)


@pytest.mark.parametrize("key_stride", [1, 2**40], ids=["dense", "sparse"])
@pytest.mark.parametrize("group_count", [3, 100_000])
def test_over_on_multiple_threads(polars_engine, group_count, key_stride):
    """Most rows are in one group, so a sample underestimates the number of groups."""
    rng = np.random.default_rng(2)
    row_count = 600_001
    keys = rng.integers(0, group_count, row_count) * (rng.random(row_count) < 0.3) * key_stride
    frame = pl.LazyFrame({"k": keys, "x": rng.normal(size=row_count)}).with_columns(pl.when(X < 2).then(X))
    actual = frame.select(X.gauss.mean().over("k"), v=X.gauss.fit().over("k").gauss.variance_at(X))
    expected = frame.select(X.mean().over("k"), v=(X.var(ddof=0) + (X - X.mean()) ** 2).over("k"))
    assert_frame_equal(actual.collect(engine=polars_engine), expected.collect(), rel_tol=1e-9, abs_tol=1e-12)


@pytest.mark.parametrize(
    "values",
    [
        pl.Series([1e15 + k / 8 for k in (0, 1, 3, 9, 2, 2)]),
        pl.Series([17 * 10**17 + k for k in (100, 201, 400, 402, 7, 8)]),
        pl.Series(
            [Decimal(10**17) + Decimal(k) / 100 for k in (1, 3, 35, 35, 36, 0)], dtype=pl.Decimal(38, 2)
        ),
        pl.Series([2**100 + k for k in (0, 1, 2, 2, 9, 5)], dtype=pl.Int128),
    ],
    ids=lambda series: str(series.dtype),
)
@pytest.mark.every_engine
def test_accuracy_bound_holds_under_over_and_group_by(polars_engine, values):
    frame = pl.DataFrame({"x": values.gather(np.arange(3000) % 6), "k": np.arange(3000) // 7 % 2})
    over_fits = frame.lazy().select(X.gauss.fit().over("k")).collect(engine=polars_engine)["x"]
    grouped = frame.lazy().group_by("k").agg(X.gauss.fit()).sort("k").collect(engine=polars_engine)["x"]
    for key in (0, 1):
        group_values = frame.filter(k=key)["x"].to_list()
        assert_fit(over_fits[7 * key], group_values)
        assert_fit(grouped[key], group_values)


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        (X.gauss.fit(-W).over("k"), r"weights must be finite and non-negative, got -\d.0 in column 'w'"),
        (X.gauss.fit().over("k").gauss.confint(W + 94), r"level must be between 0 and 1, exclusive, got 9\d"),
        (pl.struct(n=-W, mean=X, variance=1).gauss.merge().over("k"), "not a valid fit"),
    ],
)
def test_invalid_input_under_over_raises(polars_engine, expr, message):
    with pytest.raises(ValueError, match=message):
        FRAME.lazy().select(expr).collect(engine=polars_engine)


def test_unpickled_expression_keeps_its_over():
    expr = X.gauss.fit().gauss.zscore(X)
    restored = pickle.loads(pickle.dumps(expr))
    assert type(restored.over("k")) is type(expr)
    assert_frame_equal(FRAME.select(restored.over("k")), FRAME.select(expr.over("k")))
