"""The aggregate and scalar expressions in each Polars context."""

import datetime as dt
import os
import pickle

import polars as pl
import polars.selectors as cs
import pytest

import gaussmle
from tests.support.oracles import EMPTY_FIT, approx_relative, assert_fit
from tests.support.processes import run_python

FRAME = pl.DataFrame({"k": [1, 1, 2, 2], "a": [1.0, 3.0, 5.0, 9.0], "b": [1, 2, 3, 5], "w": [1, 3, 1, 1]})
A = pl.col("a").gauss


@pytest.fixture
def collect(polars_engine):
    return lambda query: query.collect(engine=polars_engine)


@pytest.mark.parametrize(
    "columns", [pl.col("a", "b"), cs.by_name("a", "b"), pl.col("^[ab]$"), pl.exclude("k", "w")]
)
@pytest.mark.parametrize(
    ("weights", "expected_weights"),
    [(None, None), ("w", [1, 3, 1, 1]), (pl.col("w") * 1, [1, 3, 1, 1]), (pl.lit(2), [2, 2, 2, 2])],
)
def test_multiple_columns_keep_their_names(collect, columns, weights, expected_weights):
    row = collect(FRAME.lazy().select(columns.gauss.fit(weights))).row(0, named=True)
    assert list(row) == ["a", "b"]
    for name, fit in row.items():
        assert_fit(fit, FRAME[name].to_list(), expected_weights)


@pytest.mark.parametrize("field", ["mean", "variance", "loglik"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_field_aggregate_equals_field_of_fit(field, weights):
    result = FRAME.group_by("k").agg(getattr(gaussmle.gauss("a"), field)(weights=weights), fit=A.fit(weights))
    assert result["a"].to_list() == result["fit"].struct[field].to_list()


def test_results_can_be_renamed():
    assert FRAME.select(pl.col("a", "b").gauss.mean("w").name.suffix("_m")).columns == ["a_m", "b_m"]
    assert FRAME.select(pl.col("a").alias("z").gauss.fit().gauss.zscore("b")).columns == ["z"]


@pytest.mark.parametrize("weights", [None, "w"])
def test_empty_input(collect, weights):
    assert collect(FRAME.lazy().clear().select(A.fit(weights))).item() == EMPTY_FIT
    assert collect(FRAME.lazy().clear().group_by("k").agg(A.fit(weights))).is_empty()
    filtered_fit = pl.col("a").filter(pl.col("a") > 4).gauss.fit()
    assert collect(FRAME.lazy().group_by("k").agg(filtered_fit).sort("k"))["a"][0] == EMPTY_FIT


def test_outlier_does_not_affect_later_polars_windows(collect):
    frame = pl.LazyFrame({"x": [1e33, 1e17, 1, 2, 3, 4], "y": [float("nan"), 1, 1, 2, 3, 4]}, strict=False)
    fits = pl.col("x", "y").gauss.fit()
    indexed = frame.with_row_index("i")
    for query in (
        indexed.rolling("i", period="3i").agg(fits),
        indexed.select(fits.rolling("i", period="3i")),
    ):
        for name in ("x", "y"):
            assert_fit(collect(query)[name][-1], [2, 3, 4])


def test_overlapping_dynamic_windows(collect):
    frame = FRAME.lazy().with_columns(day=pl.date_range(dt.date(2020, 1, 1), dt.date(2020, 1, 4)))
    query = frame.group_by_dynamic("day", every="1d", period="2d").agg(A.mean("w"))
    assert collect(query)["a"].to_list() == [2.5, 3.5, 7, 9]


def test_pivot_and_list_aggregation():
    pivoted = FRAME.pivot("k", index="w", values="a", aggregate_function=pl.element().gauss.mean()).sort("w")
    assert pivoted.row(0) == (1, 1, 7)
    assert pl.select(x=[1, 3]).select(pl.col("x").list.agg(pl.element().gauss.variance())).item() == 1


def test_scalar_function_of_a_fit_in_the_same_expression(collect):
    expected = [-1, 1, -1, 1]
    assert collect(FRAME.lazy().select(A.fit().over("k").gauss.zscore("a")))["a"].to_list() == expected
    assert collect(FRAME.lazy().select(A.fit().gauss.zscore("a").over("k")))["a"].to_list() == expected
    grouped = FRAME.lazy().group_by("k").agg(A.fit().gauss.zscore("a"), p=A.fit().gauss.pvalue(2)).sort("k")
    assert collect(grouped).row(0) == (1, [-1, 1], approx_relative(1))


def test_fit_inside_another_aggregate(collect):
    sums = [(pl.col("a") - A.mean()).abs().sum(), A.fit().gauss.zscore("a").abs().sum().alias("z")]
    assert collect(FRAME.lazy().group_by("k").agg(sums).sort("k")).rows() == [(1, 2, 2), (2, 4, 2)]
    assert collect(FRAME.lazy().select(total.over("k") for total in sums)).row(-1) == (4, 2)


def test_literal_value_is_broadcast_to_the_weights():
    assert_fit(FRAME.select(pl.lit(3.0).gauss.fit("w")).item(), [3.0], [6])


def test_lrtest_fields_are_float64_for_every_option():
    fits = FRAME.group_by("k").agg(A.fit())
    for equal in ("both", "means", "variances"):
        assert set(fits.select(A.lrtest(equal)).unnest("a").dtypes) == {pl.Float64}


@pytest.mark.parametrize("method", ["fit", "mean", "variance", "loglik"])
def test_bare_number_is_not_taken_as_weights(method):
    with pytest.raises(
        TypeError, match=r"weights must be a column name or an expression, got 1;.*std\(ddof\)"
    ):
        getattr(A, method)(1)


@pytest.mark.parametrize(
    "build_expression",
    [
        lambda x: x.gauss.fit("w"),
        lambda x: pl.col("w").gauss.fit(x),
        lambda x: x.gauss.fit("w").over("k"),
        lambda x: x.gauss.censored_fit("w"),
        lambda x: x.gauss.cum_fit(weights="w"),
        lambda x: x.gauss.rolling_fit_by("w", 2),
        lambda x: x.map_batches(lambda series: series, pl.Float64).gauss.fit("w"),
    ],
)
def test_column_with_one_remaining_row_is_not_broadcast(collect, build_expression):
    frame = pl.LazyFrame({"k": [1, 1], "x": [float("nan"), 4], "w": [7, 1]}, strict=False)
    with pytest.raises(ValueError, match=r"has length [12], but column '[xw]' has length [12]"):
        collect(frame.select(build_expression(pl.col("x").drop_nans())))


@pytest.mark.parametrize(
    "value", [pl.lit(1) + 1, pl.lit(pl.Series([2])), pl.col("k").max(), A.mean() * 0 + 2]
)
def test_literals_and_aggregates_are_broadcast(collect, value):
    assert_fit(collect(FRAME.lazy().select(value.gauss.fit("w"))).item(), [2], [6])
    assert_fit(collect(FRAME.lazy().select(A.fit(value))).item(), FRAME["a"].to_list(), [2] * 4)


def test_window_over_a_literal_has_a_row_per_row(collect):
    counts = pl.lit(3.0).gauss.cum_fit().struct.field("n")
    result = collect(FRAME.lazy().select(counts, grouped=counts.over("k")))
    assert result.to_dict(as_series=False) == {"n": [1, 2, 3, 4], "grouped": [1, 2, 1, 2]}


def test_boolean_columns_are_values(collect):
    is_large = pl.col("a") > 2
    assert collect(FRAME.lazy().select(is_large.gauss.mean().over("k")))["a"].to_list() == [0.5, 0.5, 1, 1]
    assert collect(FRAME.lazy().group_by("k").agg(is_large.gauss.mean()).sort("k"))["a"].to_list() == [0.5, 1]
    assert_fit(collect(FRAME.lazy().select(is_large.gauss.cum_fit()))["a"][-1], [0, 1, 1, 1])


def test_boolean_constants_are_values():
    row = FRAME.head(2).select(z=A.fit().gauss.zscore(True), v=A.fit().gauss.variance_at(False)).row(0)
    assert row == (-1, 5)


def test_flat_fit_after_a_join_that_renames_some_fields_raises(collect):
    fits = pl.DataFrame({"k": 1, "x": [1, 2, 3, 4, 5]}).gauss.fit("x", by="k").lazy()
    rows = pl.LazyFrame({"k": [1], "x": [9], "n": [1000]})
    with pytest.raises(ValueError, match="ambiguous: a join has added 'n_right'"):
        collect(rows.join(fits, on="k").select(gaussmle.gauss().pvalue("x")))
    packed = rows.join(fits.select("k", gaussmle.gauss().expr), on="k")
    assert collect(packed.select(pl.col("fit").gauss.pvalue("x"))).item() == pytest.approx(0.0257, abs=1e-4)


def test_flat_fit_after_a_join_of_two_fits_is_the_left_one():
    left = pl.DataFrame({"k": 1, "n": 2.0, "mean": 0.0, "variance": 1.0})
    right = left.with_columns(mean=7.0, mean_correction=0.5)
    assert left.join(right, on="k").select(gaussmle.gauss().zscore(1)).item() == 1
    assert right.join(left, on="k").select(gaussmle.gauss().zscore(8)).item() == 0.5


def test_128_bit_integers():
    for values in ([2**63 + 1, 2**63 + 2, 2**63 + 4], [-(2**127), 2**126]):
        assert_fit(pl.DataFrame({"a": pl.Series(values, dtype=pl.Int128)}).select(A.fit()).item(), values)


@pytest.mark.rotate("thread_count")
@pytest.mark.parametrize("thread_count", ["1", "3"])
def test_concurrent_queries_do_not_deadlock_the_polars_thread_pool(thread_count):
    code = """
import datetime as dt, polars as pl, gaussmle
x = gaussmle.gauss("x")
frame = pl.LazyFrame({"k": [0, 0], "x": [1.0, 3.0], "t": [dt.date(2020, 1, 2), dt.date(2020, 1, 1)]})
scores = x.rolling_fit_by("t", "2d").gauss.zscore("x").first() + x.mean()
queries = [frame.group_by("k").agg(scores + index) for index in range(400)]
for engine in ("in-memory", "streaming"):
    print(sum(result["x"][0] for result in pl.collect_all(queries, engine=engine)))
"""
    assert run_python(code, env=os.environ | {"POLARS_MAX_THREADS": thread_count}).split() == ["80200.0"] * 2


def test_pickled_plan_runs_in_another_process(tmp_path):
    plan = FRAME.lazy().select(
        A.fit("w").gauss.ttest(2).struct["df"],
        b=A.cum_fit().last().struct["n"],
        c=A.fit().gauss.zscore("a").over("k").last(),
    )
    (tmp_path / "plan").write_bytes(pickle.dumps(plan))
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).collect().rows())"
    assert run_python(code, tmp_path / "plan") == "[(5.0, 4.0, 1.0)]"


def test_planning_does_not_import_numba():
    code = """
import sys, polars as pl, gaussmle
x = gaussmle.gauss("x")
pl.LazyFrame({"x": [1]}).select(x.fit().gauss.confint(), window=x.rolling_fit_by("x", 2)).collect_schema()
pl.LazyFrame({"x": [1]}).select(x.fit().over("x")).collect_schema()
print("numba" in sys.modules)
"""
    assert run_python(code) == "False"


def test_gauss_without_argument_reads_flat_columns():
    flat = pl.DataFrame({"x": [2**60 + 1, 2**60 + 3]}).gauss.fit("x")
    assert flat.select(gaussmle.gauss().zscore(2**60 + 3)).item() == 1
    assert flat.drop("mean_correction", "loglik").select(gaussmle.gauss().zscore(2**60 + 3)).item() == 3


@pytest.mark.parametrize(
    ("build_expression", "message"),
    [
        (lambda: A.fit().gauss.mean(), r"'a' already holds fits.*\.struct\.field"),
        (lambda: A.merge(), "'a' has type Float64, but a fit is a struct"),
        (lambda: pl.struct("a", n="b").gauss.zscore(1), "a fit is a struct with numeric fields"),
        (lambda: A.fit().gauss.zscore(pl.col("b").cast(pl.String)), "'b' has type String"),
        (lambda: A.fit(weights=[1, 2]), "weights must be a number, a column name or an expression"),
        (
            lambda: A.fit(-pl.col("w")),
            "^weights must be finite and non-negative, got -1.0 in column 'w'",
        ),
        (lambda: A.fit().gauss.confint(95), "^level must be between 0 and 1, exclusive, got 95"),
        (lambda: A.fit().gauss.confint(pl.lit(95)), "^level must be between 0 and 1"),
        (lambda: pl.duration(days="b").alias("d").gauss.fit(), r"'d' has type Duration.*total_seconds"),
        (lambda: A.censored_fit("a").gauss.merge(), "a fit is a struct with numeric fields n"),
        (lambda: A.censored_fit("a").gauss.confint(), "a fit is a struct with numeric fields n"),
        (lambda: A.fit(pl.col("w").head(2)), "'w' has length 2, but column 'a' has length 4"),
        (lambda: A.fit("missing"), "missing"),
        (lambda: A.fit().gauss.summary("yes"), "pooled must be True or False"),
    ],
)
def test_error_message_names_the_cause(build_expression, message):
    with pytest.raises(Exception, match=message):
        FRAME.select(build_expression())
