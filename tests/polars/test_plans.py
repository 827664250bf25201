"""The query plans of the expressions. They rely on details of Polars' optimizer, which may change."""

import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from gaussmle.polars import udfs
from gaussmle.polars.operations import Call
from tests.support.processes import run_python

X = pl.col("x")
FIT = X.gauss.fit()


@pytest.fixture
def executed_udfs(monkeypatch):
    """A list that records each call of a UDF."""
    records = []
    execute_udf = udfs.execute_udf

    def record_udf(udf, columns):
        records.append(udf)
        return execute_udf(udf, columns)

    monkeypatch.setattr(udfs, "execute_udf", record_udf)
    return records


def build_frame(row_count=3000, group_count=1000):
    row_indices = pl.int_range(row_count)
    return pl.select(x=row_indices, k=row_indices % group_count, g=row_indices % 7).lazy()


def get_physical_plan(query):
    return query.show_graph(engine="streaming", plan_stage="physical", raw_output=True)


@pytest.mark.parametrize(
    "aggregate",
    [
        FIT,
        X.gauss.mean(),
        X.gauss.variance(),
        X.gauss.loglik(),
        X.gauss.normality(),
        (X * 2).gauss.fit(),
        X.cast(pl.Decimal(20, 2)).gauss.fit(),
        FIT.gauss.confint(),
        FIT.gauss.ttest(pl.col("g").gauss.fit()),
    ],
)
def test_group_by_stays_in_the_streaming_engine(tmp_path, aggregate):
    build_frame().with_columns(pl.col("k").cast(pl.String)).sink_parquet(tmp_path / "rows.parquet")
    groups = pl.scan_parquet(tmp_path / "rows.parquet").group_by("k")
    assert "in-memory-map" in get_physical_plan(groups.agg(X.map_batches(abs, pl.Int64))), (
        "the label has changed"
    )
    plan = get_physical_plan(groups.agg(aggregate, pl.col("g").max()))
    assert "group-by" in plan
    assert "in-memory-map" not in plan


@pytest.mark.parametrize(
    "expr",
    [
        FIT.over("k"),
        X.gauss.fit("g").over("k", "g"),
        X.gauss.mean().over(pl.col("k").cast(pl.String)),
        pl.struct(n=1, mean=X, variance=0).gauss.merge().over("k"),
        FIT.over("k").gauss.zscore(X),
        FIT.gauss.zscore(X).over("k"),
        FIT.over("k").gauss.ttest(pl.col("g").gauss.fit().over("k")),
        X.map_elements(abs, pl.Int64).gauss.fit().gauss.std().over("k"),
    ],
)
@pytest.mark.filterwarnings("ignore::polars.exceptions.PolarsInefficientMapWarning")
def test_over_is_one_call_of_the_kernel(executed_udfs, polars_engine, expr):
    build_frame().select(expr).collect(engine=polars_engine)
    assert [type(udf.operation) for udf in executed_udfs] == [Call]


@pytest.mark.parametrize(
    "build_query",
    [
        lambda frame: frame.group_by("k").agg(FIT.gauss.pvalue(5)),
        lambda frame: frame.group_by("k").agg(X.gauss.fit("k").gauss.zscore(X)),
        lambda frame: frame.group_by("k").agg(X.gauss.normality()),
        lambda frame: frame.group_by("k").agg(FIT.over("g")),
        lambda frame: frame.group_by("k").agg(FIT.over("g").gauss.zscore(X).max()),
        lambda frame: frame.group_by("k").agg(FIT.alias("z").over("g")),
        lambda frame: frame.select(FIT.gauss.zscore(X).over("k")),
        lambda frame: frame.select(FIT.gauss.zscore(X).alias("z").over("k")),
        lambda frame: frame.select(FIT.gauss.zscore(X).over("g").over("k")),
        lambda frame: frame.select(X.diff().gauss.fit().gauss.zscore(X).over("k")),
        lambda frame: frame.select(X.gauss.rolling_fit(2).gauss.pvalue(X).over("k")),
        lambda frame: frame.select(X.gauss.rolling_fit_by(X, "5i").gauss.pvalue(X).over("k")),
    ],
)
@pytest.mark.every_engine
def test_udf_is_not_called_per_group(executed_udfs, polars_engine, build_query):
    build_query(build_frame()).collect(engine=polars_engine)
    assert 0 < len(executed_udfs) < 50


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_memory_under_over_is_linear():
    """A copy of its group for each row would take 8 * 12,000**2 / 2 bytes, which is 576 MB."""
    code = """
import re, polars as pl, gaussmle
from pathlib import Path

def get_peak_megabytes():
    return int(re.search(r"VmHWM:\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) // 1024

x = pl.col("x")
fit = x.gauss.fit()
expressions = [
    fit,
    fit.alias("y"),
    fit.struct.field("mean"),
    x.gauss.mean() + 1,
    x - x.gauss.mean(),
    pl.when(x > 0).then(x.gauss.variance()),
    pl.when(x.gauss.mean() > 0).then(x),
    fit.gauss.zscore(x).alias("z"),
    fit.gauss.std().alias("s"),
    x.diff().gauss.fit(),
    x.gauss.fit(x).alias("y"),
    x.gauss.normality(),
    x.gauss.cum_fit(),
]

def run_queries(row_count):
    frame = pl.select(x=pl.int_range(row_count) / 7, k=pl.int_range(row_count) % 2)
    for expr in expressions:
        for window in (expr.over("k"), expr.over("k", order_by="x")):
            frame.select(window)
            for engine in ("in-memory", "streaming"):
                frame.lazy().with_columns(window).collect(engine=engine)

run_queries(20)
Path("/proc/self/clear_refs").write_text("5")  # resets the peak, which compiling may have raised
baseline = get_peak_megabytes()
run_queries(12_000)
print(get_peak_megabytes() - baseline)
"""
    assert int(run_python(code)) < 150


INVALID_ROWS = pl.DataFrame(
    {"k": [1, 2, 3], "n": [4.0, 4.0, -1.0], "mean": [0.0, 5.0, 0.0], "variance": 1.0, "p": [0.5, 0.5, 7.0]}
).with_columns(fit=pl.struct("n", "mean", "variance"), valid_fit=pl.struct("mean", "variance", n=4))
VALID_KEYS = pl.LazyFrame({"k": [1, 2]})


@pytest.mark.every_engine
@pytest.mark.parametrize(
    "drop_invalid_rows",
    [
        lambda frame: frame.filter(pl.col("n") > 0),
        lambda frame: frame.filter(pl.col("k") < 3).with_columns(other=1).drop("other"),
        lambda frame: frame.join(VALID_KEYS, on="k"),
        lambda frame: frame.join(VALID_KEYS, on="k", how="semi"),
        lambda frame: frame.join(pl.LazyFrame({"k": [3]}), on="k", how="anti"),
    ],
)
@pytest.mark.parametrize(
    "value", [pl.col("fit").gauss.quantile(0.5), pl.col("valid_fit").gauss.quantile("p")]
)
def test_filter_does_not_evaluate_dropped_rows(polars_engine, drop_invalid_rows, value):
    query = drop_invalid_rows(INVALID_ROWS.lazy()).filter(value > 1)
    assert_frame_equal(query.collect(engine=polars_engine), INVALID_ROWS.filter(k=2))
