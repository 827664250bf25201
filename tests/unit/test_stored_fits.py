"""Fits that one engine writes and another reads."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import gaussmle
from tests.support.oracles import approx_nested, approx_relative, assert_fit, assert_groups
from tests.support.sql import NATIVE_CONNECTION, SQL_RUNNERS

DAYS = np.repeat(np.arange(60), 20)
ROWS = pl.DataFrame({"month": DAYS // 30, "day": DAYS, "x": np.random.default_rng(0).normal(100 + DAYS, 10)})
STORED_TYPE = pa.struct(dict.fromkeys(["n", "mean", "variance", "loglik", "mean_correction"], pa.float64()))


@pytest.fixture
def daily_fits(tmp_path):
    path = tmp_path / "daily.parquet"
    ROWS.group_by("month", "day").agg(fit=pl.col("x").gauss.fit()).write_parquet(path)
    return pq.read_table(path)


def assert_monthly_fits(table):
    fits = dict(zip(table["month"].to_pylist(), table["fit"].to_pylist(), strict=True))
    assert_groups(fits, ROWS["month"].to_list(), ROWS["x"].to_list())


def test_written_by_polars_and_merged_in_sql(daily_fits, run_sql):
    monthly_fits = run_sql(daily_fits, "SELECT month, gauss_merge(fit) AS fit FROM t GROUP BY month")
    assert daily_fits.schema.field("fit").type == monthly_fits.schema.field("fit").type == STORED_TYPE
    assert_monthly_fits(monthly_fits)


def test_written_by_duckdb_and_merged_in_polars(tmp_path):
    path = str(tmp_path / "daily.parquet")
    relation = NATIVE_CONNECTION.from_arrow(ROWS.to_arrow())
    relation.aggregate("month, day, gauss_fit(x) AS fit").to_parquet(path)
    assert pq.read_schema(path).field("fit").type == STORED_TYPE
    daily_fits = pl.read_parquet(path)
    assert_monthly_fits(daily_fits.group_by("month").agg(pl.col("fit").gauss.merge()).to_arrow())
    assert gaussmle.merge(daily_fits.unnest("fit")).to_arrow().schema == pa.schema(STORED_TYPE)


@pytest.fixture(params=["Parquet", "CSV"])
def pandas_fits(request, tmp_path):
    """The fits of [1, 3], [5, inf] and no rows, as pandas saves them. It writes NaN as null."""
    rows = pd.DataFrame({"day": [0, 0, 1, 1, 2], "x": [1, 3, 5, math.inf, None]})
    fits = gaussmle.fit(rows, "x", "day").sort_values("day").drop(columns="day")
    path = tmp_path / "fits"
    if request.param == "Parquet":
        fits.to_parquet(path, index=False)
        table = pq.read_table(path)
    else:
        fits.to_csv(path, index=False)
        table = pyarrow.csv.read_csv(path)
    assert table["mean"].to_pylist() == [2, None, None]
    return table


@pytest.mark.rotate("pandas_fits")
@pytest.mark.every_engine
@pytest.mark.engines(exclude="*table-macro")
def test_nan_fit_saved_by_pandas_propagates_through_merge(engine, pandas_fits):
    table = pa.concat_tables([pandas_fits, pandas_fits.take([0, 2])])
    merged = engine.merge(table.append_column("k", pa.array([0, 0, 0, 1, 1])))
    assert_fit(merged[0], [1, 3, 5, math.inf])
    assert_fit(merged[1], [1, 3])


@pytest.mark.rotate("pandas_fits")
@pytest.mark.every_engine
def test_nan_fit_saved_by_pandas_propagates_through_functions(evaluator, pandas_fits):
    fits = pandas_fits.to_struct_array().combine_chunks()
    assert evaluator.evaluate("zscore", fits, 4) == approx_nested([2, math.nan, None])
    (summary,) = evaluator.evaluate("summary", fits)
    assert [summary["groups"], summary["n"], summary["loglik"]] == approx_nested([2, 4, math.nan])


def test_seven_day_moving_merge(daily_fits):
    query = "SELECT gauss_merge(fit) OVER (ORDER BY day RANGE 6 PRECEDING) AS fit FROM t ORDER BY day"
    sql_fits = SQL_RUNNERS["native"](daily_fits, query)["fit"].to_pylist()
    windows = pl.DataFrame(daily_fits).sort("day").rolling("day", period="7i")
    polars_fits = windows.agg(pl.col("fit").gauss.merge())["fit"].to_list()
    for fits in (sql_fits, polars_fits):
        assert len(fits) == 60
        for day, fit in enumerate(fits):
            assert_fit(fit, ROWS.filter(pl.col("day").is_between(day - 6, day))["x"].to_list())


@pytest.mark.parametrize("call", ["gauss_merge({})", "gauss_zscore({}, 1)"])
def test_struct_without_variance_raises(daily_fits, run_sql, call):
    with pytest.raises(Exception, match=r"(?i)struct"):
        run_sql(daily_fits, f"SELECT {call.format('struct_pack(n := day, mean := day)')} FROM t")


@pytest.mark.requires_functions(parameter="name")
@pytest.mark.parametrize("name", ["merge", "stderr", "summary", "confint"])
def test_struct_without_field_names_raises(daily_fits, run_sql, name):
    with pytest.raises(Exception, match=r"(?i)struct|tuple"):
        run_sql(daily_fits, f"SELECT gauss_{name}((3700.0, 2e5, 151)) FROM t")


def test_fields_are_read_by_name(evaluator):
    fits = pa.array([{"note": "a", "mean_correction": 0.5, "variance": 4, "n": 3, "mean": 2.0**53}])
    assert evaluator.evaluate("zscore", fits, 2**53 + 1) == approx_relative([0.25])
    assert evaluator.evaluate("summary", fits)[0]["loglik"] == approx_relative(-1.5 * (np.log(8 * np.pi) + 1))
    (merged,) = evaluator.evaluate("merge", fits)
    assert (merged["n"], merged["variance"], merged["mean_correction"]) == (3, 4, 0.5)
