"""Behavior that is specific to pandas, Polars or DuckDB tables."""

import datetime as dt
import os
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from polars.testing import assert_frame_equal

import gaussmle
from tests.api.table_types import get_single_row
from tests.support.oracles import approx_relative, assert_fit
from tests.support.processes import run_python

NOON = dt.datetime(2020, 1, 1, 12)
FRAME = pl.DataFrame({"k": ["a", "b", "a", "b"], "i": [1, 1, 2, 2], "x": [-1.0, 2.0, 4.0, 8.0]})


@pytest.mark.parametrize(
    "keys",
    [
        [NOON.date(), NOON, NOON.replace(hour=13)],
        [NOON, NOON.replace(tzinfo=dt.UTC), NOON],
        ["a", 7, "7", 7],
        [1, 1.0, True, Decimal(1), 2**70, "a", b"a"],
        [(1, "a"), (1, "a"), (1, 2)],
        [None, np.nan, pd.NaT, "a"],
    ],
    ids=str,
)
def test_pandas_objects_group_as_in_pandas(keys):
    frame = pd.DataFrame({"k": pd.Series(keys, dtype=object), "x": 2.0 ** np.arange(len(keys))})
    fits = gaussmle.fit(frame, "x", "k").sort_values("mean")
    expected = frame.groupby("k", dropna=False, sort=False)["x"].mean().sort_values()
    assert fits["mean"].tolist() == approx_relative(expected.tolist())
    assert fits["k"].tolist() == [None if key != key else key for key in expected.index]


@pytest.mark.parametrize("labels", [[0, 1, 2], [("a", 1), ("a", 2), ("b", 1)], [1, "1", 1.5]], ids=str)
def test_pandas_labels_of_any_type(labels):
    key, value, weight = labels
    frame = pd.DataFrame({key: [5, 5], value: [1, 5], weight: [3, 1]})
    for by in (key, [key]):
        fits = gaussmle.fit(frame, value, by, weights=weight)
        assert list(fits.iloc[0].items())[:3] == [(key, 5), ("n", 4), ("mean", 2)]
    assert gaussmle.merge(fits, key).equals(fits)
    assert gaussmle.fit(frame.set_index([key]), value, key, weights=weight).equals(fits)
    assert gaussmle.fit(frame, [value, weight])["column"].tolist() == [str(value), str(weight)]
    assert set(gaussmle.compare(frame, value, [key])["grouping"]) == {str(key)}


@pytest.mark.parametrize("is_lazy", [False, True])
def test_expressions_and_selectors(is_lazy):
    frame = FRAME.lazy() if is_lazy else FRAME
    x = pl.col("x")

    def assert_result(actual, expected):
        assert type(actual) is type(frame)
        assert_frame_equal(actual.lazy().collect(), expected, check_row_order=False)

    computed = FRAME.select(x=x > 0, y=x * 2, w=x.abs())
    assert_result(frame.gauss.fit(x * 2, x > 0, weights=x.abs()), computed.gauss.fit("y", "x", weights="w"))
    assert_result(frame.gauss.fit(cs.numeric(), [cs.string(), "i"]), FRAME.gauss.fit(["x"], ["k", "i"]))
    assert_result(frame.gauss.fit(pl.col("i", "x")), FRAME.gauss.fit(["i", "x"]))
    assert_result(frame.gauss.fit(x, weights=pl.lit(2)), pl.concat([FRAME, FRAME]).gauss.fit("x"))
    assert_result(frame.gauss.fit(x, ["k", "i"]).gauss.merge(cs.string()), FRAME.gauss.fit("x", "k"))
    assert_result(
        gaussmle.compare(frame, x * 2, [None, x > 0], weights=x.abs()),
        gaussmle.compare(computed, "y", [None, "x"], weights="w"),
    )
    with pytest.raises(ValueError, match="weights must name one column, got 2"):
        frame.gauss.fit("x", weights=cs.numeric())
    with pytest.raises(ValueError, match="'x' twice"):
        frame.gauss.fit([x, x * 2])
    with pytest.raises(ValueError, match=r"weights must .* got -2\.0 in column 'x'"):
        frame.gauss.fit("i", weights=x * 2).lazy().collect()


@pytest.mark.parametrize(
    "call",
    [
        lambda: gaussmle.fit("x", FRAME),
        lambda: gaussmle.fit(["x", "i"], FRAME),
        lambda: gaussmle.fit(pl.col("x"), FRAME),
        lambda: gaussmle.merge("k", FRAME),
        lambda: gaussmle.describe(0.9, FRAME),
        lambda: gaussmle.compare("x", FRAME, ["k"]),
    ],
)
def test_swapped_arguments(call):
    with pytest.raises(TypeError, match=r"\A.*the table comes first.*\Z"):
        call()


def test_expression_method_on_a_frame_suggests_the_expression():
    with pytest.raises(AttributeError, match=r"gaussmle.gauss\(\).confint.*describe"):
        FRAME.gauss.fit("x").gauss.confint()


def test_duration_error_suggests_a_valid_conversion():
    table = pa.table({"x": [dt.timedelta(milliseconds=1500)]})
    frame = pl.DataFrame(table)
    relation = duckdb.connect().from_arrow(table)
    for data, hint, seconds in [
        (frame, r"total_seconds\(fractional=True\)", frame["x"].dt.total_seconds(fractional=True)),
        (table.to_pandas(), r"total_seconds\(\)", table.to_pandas()["x"].dt.total_seconds()),
        (table, "compute.divide", pc.divide(table["x"], pa.scalar(dt.timedelta(seconds=1)))),
        (relation, r"epoch\(x\)", relation.project("epoch(x)").to_arrow_table()[0]),
    ]:
        with pytest.raises(TypeError, match=hint):
            gaussmle.fit(data, "x")
        assert get_single_row(gaussmle.fit(seconds))["mean"] == 1.5


@pytest.mark.slow
def test_many_concurrent_lazy_fits_do_not_deadlock():
    """There are more fits than blocking threads, which Polars warns of as it resolves them all at once."""
    code = """
import warnings, polars as pl, gaussmle
warnings.filterwarnings("ignore", "POLARS_MAX_BLOCKING_THREAD_COUNT reached")
fits = [pl.LazyFrame({"x": [index, index + 2]}).gauss.fit("x") for index in range(100)]
print([fit["mean"][0] for fit in pl.collect_all(fits)] == list(range(1, 101)))
"""
    assert run_python(code, env=os.environ | {"POLARS_MAX_BLOCKING_THREAD_COUNT": "8"}) == "True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_arrow_tables_in_a_forked_process():
    code = """
import decimal, multiprocessing, warnings, pyarrow as pa, gaussmle
warnings.simplefilter("ignore", DeprecationWarning)
table = pa.table({"k": ["a", "b"] * 100_000, "x": [decimal.Decimal(index) / 4 for index in range(200_000)]})

def run_table_functions():
    fits = gaussmle.fit(table, "x", "k")
    return gaussmle.describe(gaussmle.merge([fits, fits])), gaussmle.compare(table, "x", [None, "k"])

expected = run_table_functions()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(run_table_functions).get(60) == expected)
"""
    assert run_python(code) == "True"


MAX_UHUGEINT = f"'{2**128 - 1}'::UHUGEINT"
NESTING_TEMPLATES = [
    "{}",
    "[{}]",
    "{{'a b': {}}}",
    "(1, {})",
    "map([{}], [1])",
    "union_value(a := {})",
    "array_value({})",
]


@pytest.mark.rotate("template")
@pytest.mark.parametrize("template", NESTING_TEMPLATES)
@pytest.mark.parametrize(
    ("keys", "default_collation"),
    [
        (["'a' COLLATE NOCASE", "'A' COLLATE NOCASE", "'b' COLLATE NOCASE"], ""),
        (["'a' COLLATE NOACCENT", "'á' COLLATE NOACCENT", "'A' COLLATE NOACCENT"], ""),
        (["'á' COLLATE NFC", "'a\u0301' COLLATE NFC", "'a' COLLATE NFC"], ""),
        (["'á' COLLATE de", "'a\u0301' COLLATE de", "'a' COLLATE de"], ""),
        (["'a'", "'A'", "'b'"], "nocase"),
        (["'a'", "'A'", "'a'"], ""),
        (["INTERVAL 1 MONTH", "INTERVAL 30 DAY", "INTERVAL 24 HOUR", "INTERVAL 1 DAY"], ""),
        (["TIMETZ '01:00:00+01'", "TIMETZ '01:00:00+02'", "TIMETZ '01:00:00+01'"], ""),
        ([MAX_UHUGEINT, "1::UHUGEINT", MAX_UHUGEINT], ""),
        (["1::VARIANT", "1::BIGINT::VARIANT", "'1'::VARIANT"], ""),
        (["'-0.0'::DOUBLE", "0::DOUBLE", "'nan'::DOUBLE", "-'nan'::DOUBLE"], ""),
        (["5::BIGNUM", "(7::BIGNUM - 2::BIGNUM)", "6::BIGNUM"], ""),
    ],
    ids=lambda parameter: parameter[0] if parameter else "",
)
def test_relation_keys_group_as_in_duckdb(template, keys, default_collation):
    connection = duckdb.connect(config={"default_collation": default_collation})
    rows = ", ".join(f"({template.format(key)}, {2**index})" for index, key in enumerate(keys))
    relation = connection.sql(f"FROM (VALUES {rows}) t(k, x)")
    expected = sorted(relation.aggregate("count(*), avg(x)", "k").fetchall())
    fits = gaussmle.fit(relation, "x", "k")
    assert sorted((fit["n"], fit["mean"]) for fit in fits.select(["n", "mean"]).to_pylist()) == expected


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (MAX_UHUGEINT, 2**128 - 1),
        (
            f"{{'UHUGEINT': {MAX_UHUGEINT}, 'e': 'UHUGEINT)'::ENUM('UHUGEINT)')}}",
            {"UHUGEINT": str(2**128 - 1), "e": "UHUGEINT)"},
        ),
        (f"'{-(2**127)}'::HUGEINT", -(2**127)),
        ("[TIMETZ '01:00:00+02']", ["01:00:00+02"]),
        ("INTERVAL 45 DAY", pa.MonthDayNano([0, 45, 0])),
        ("to_hours(7200000)", pa.MonthDayNano([10000, 0, 0])),
    ],
)
def test_relation_keys_keep_their_value(key, expected):
    relation = duckdb.connect().sql(f"SELECT {key} AS k, 1 AS n, 1 AS mean, 0 AS variance")
    for table in (gaussmle.fit(relation, "n", "k"), gaussmle.describe(relation)):
        assert table["k"].to_pylist() == [expected]


@pytest.mark.parametrize("is_lossless", [False, True])
@pytest.mark.parametrize(
    ("dtype", "first_value"),
    [("HUGEINT", -(2**127)), ("UHUGEINT", 2**128 - 3), ("BIGNUM", -(2**130)), ("BIGNUM", 0)],
)
def test_wide_relation_values_are_exact(dtype, first_value, is_lossless):
    values = [first_value, first_value + 1, first_value + 2]
    connection = duckdb.connect(config={"arrow_lossless_conversion": is_lossless})
    relation = connection.sql(f"SELECT unnest({list(map(str, values))} || [NULL])::{dtype} AS x")
    assert_fit(get_single_row(gaussmle.fit(relation, "x")), values)


def test_invalid_relations():
    connection = duckdb.connect()
    for digit_count in (60, 100):
        with pytest.raises(ValueError, match="significant digits"):
            gaussmle.fit(connection.sql(f"SELECT repeat('7', {digit_count})::BIGNUM AS x"), "x")
    with pytest.raises(ValueError, match="ignores case"):
        gaussmle.fit(connection.sql("SELECT 1 AS a, 2 AS A"), "A")


def test_relation_over_a_stream_is_read_once():
    relation = duckdb.connect().from_arrow(FRAME.to_arrow().to_reader())
    assert gaussmle.fit(relation, "x", "k")["n"].to_pylist() == [2, 2]


def test_duplicate_relation_columns_do_not_hide_others():
    connection = duckdb.connect()
    relation = connection.sql("SELECT 1 AS x, 2 AS x, 3 AS x_1, 'a' AS x_1_1")
    fit = get_single_row(gaussmle.fit(relation, "x_1", by="x_1_1"))
    assert (fit["x_1_1"], fit["mean"]) == ("a", 3)
    with pytest.raises(ValueError, match="2 columns are named 'x'"):
        gaussmle.fit(relation, "x")

    joined = connection.sql("SELECT 1 AS k, 2 AS x").join(
        connection.sql("SELECT 1 AS k, 3 AS X, 4 AS X_1"), "k"
    )
    assert get_single_row(gaussmle.fit(joined, "X_1", by="k"))["mean"] == 4


@pytest.mark.parametrize("function", [gaussmle.fit, gaussmle.plot.qq])
@pytest.mark.parametrize("label", [1, ("a", 1)], ids=str)
def test_pandas_value_labels_must_differ_as_text(function, label):
    frame = pd.DataFrame({label: [1.0], str(label): [2.0]})
    with pytest.raises(ValueError, match="two columns whose labels both read"):
        function(frame, [label, str(label)])


@pytest.mark.parametrize("is_expression", [True, False])
@pytest.mark.parametrize("successful_call_count", [0, 2])
def test_stop_iteration_in_a_lazy_frame_is_an_error(is_expression, successful_call_count):
    remaining_calls = iter(range(successful_call_count))

    def pass_through(batch):
        next(remaining_calls)
        return batch

    frame = pl.concat([pl.LazyFrame({"x": np.arange(200_000.0)})] * 5)
    if is_expression:
        frame = frame.select(pl.col("x").map_batches(pass_through, pl.Float64, is_elementwise=True))
    else:
        frame = frame.map_batches(pass_through, streamable=True)
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        frame.gauss.fit("x").collect()


def test_pandas_results_are_writable():
    times = pd.to_datetime(["2020", "2021"], utc=True)
    keys = {
        "integer": [1, 2],
        "nullable": pd.array([1, 2], "Int64"),
        "time": times,
        "category": pd.Categorical(["a", "b"]),
    }
    frame = pd.DataFrame(keys | {"x": [1.0, 2.0]})
    fits = gaussmle.fit(frame, "x", list(keys))
    for result in (
        fits,
        gaussmle.describe(fits),
        gaussmle.merge(fits, "time"),
        gaussmle.compare(frame, "x", [None]),
    ):
        for name in result:
            result.loc[0, name] = result.loc[1, name]
        pd.testing.assert_series_equal(result.loc[0], result.loc[1], check_names=False)


@pytest.mark.parametrize("dtype", [">f8", ">f4", ">i2", ">u8"])
def test_big_endian_columns(dtype):
    values = np.array([1, 300, 7], dtype)
    keys = np.array([258, 258, 5], dtype)
    weights = np.array([3, 1, 2], dtype)
    frame = pd.DataFrame({"x": values, "k": keys, "w": weights})
    for fits in (
        gaussmle.fit(frame, "x", "k", weights="w"),
        gaussmle.fit(frame.set_index("k"), "x", "k", weights="w"),
        gaussmle.fit(values, by=keys, weights=weights),
        gaussmle.fit(frame["x"], by=frame["k"], weights=frame["w"]),
        gaussmle.fit(pl.Series([1, 300, 7]), by=keys, weights=weights),
    ):
        rows = [tuple(row.values())[:3] for row in pa.table(fits).to_pylist()]
        assert sorted(rows) == [(5, 2, 7), (258, 4, 75.75)]


@pytest.mark.parametrize("dtype", [pa.string_view(), pa.binary_view()], ids=str)
def test_pandas_view_keys(dtype):
    keys = pd.arrays.ArrowExtensionArray(pa.array(["a" * 20, None, "a" * 20], pa.string()).cast(dtype))
    fits = gaussmle.fit(pd.DataFrame({"k": keys, "x": [1, 5, 3]}), "x", "k")
    assert fits["k"].dtype == keys.dtype
    means = dict(zip(pa.array(fits["k"]).cast(pa.string()).to_pylist(), fits["mean"], strict=True))
    assert means == {"a" * 20: 2, None: 5}


@pytest.mark.parametrize("dtype", [pl.Map(pl.Int128, pl.Int8), pl.Map(pl.Int8, pl.UInt128)], ids=str)
def test_polars_key_that_arrow_lacks_is_named_in_the_error(dtype):
    keys = pl.Series("k", [{1: 2}], dtype=dtype)
    frame = pl.DataFrame({"k": keys, "x": 1})
    for table in (frame, frame.lazy()):
        with pytest.raises(TypeError, match=r"key 'k' has type Map\(.*Int128"):
            table.gauss.fit("x", "k")
    with pytest.raises(TypeError, match="by needs a single type"):
        gaussmle.fit([1], by=keys)


def test_pandas_series_are_aligned_on_the_index():
    frame = pd.DataFrame({"x": [1.0, 2.0, 4.0, 8.0], "i": 0}, index=[3, 1, 1, 9])
    keys = pd.Series(["a", "b", "a", "unused"], index=[9, 1, 3, 0], name="x")
    weights = pd.Series([3, 2, 1], index=[9, 1, 3])
    fits = gaussmle.fit(frame, "x", by=keys, weights=weights).sort_values("x")
    assert fits[["x", "n", "mean"]].to_numpy().tolist() == [["a", 4, 6.25], ["b", 4, 3]]
    assert gaussmle.fit(frame, "x", by=keys.rename(None)).columns[0] == "key"
    assert gaussmle.fit(frame, "x", by=["i", keys.rename(None)]).columns[:2].tolist() == ["i", "key_1"]
    assert set(gaussmle.compare(frame, "x", [frame["x"] > 3], weights=weights)["n"]) == {8}
    with pytest.raises(ValueError, match=r"by cannot be aligned .* duplicate labels"):
        gaussmle.fit(frame, "x", by=frame["i"].iloc[::-1])


def test_labels_missing_from_a_series_are_nulls():
    frame = pd.DataFrame({"x": [1.0, 2.0, 4.0]})
    series = pd.Series([2**60 + 1, 2**60], index=[1, 0])
    fits = gaussmle.fit(frame, "x", by=series).sort_values("mean")
    assert fits["key"].tolist() == [2**60, 2**60 + 1, pd.NA]
    assert gaussmle.fit(frame, "x", weights=series - 2**60 + 1)["n"].tolist() == [3]


def test_namespaces_are_registered_when_all_imports_are_lazy():
    code = """
import polars as pl
import gaussmle

gaussmle.__name__  # loads the package
print([hasattr(item, "gauss") for item in (pl.col("x"), pl.DataFrame(), pl.LazyFrame())])
"""
    assert run_python(code, env=os.environ | {"PYTHON_LAZY_IMPORTS": "all"}) == "[True, True, True]"
