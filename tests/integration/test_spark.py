"""Behavior that is specific to Spark. The conformance suite also runs on Spark."""

import datetime as dt
from decimal import Decimal

import pytest

from tests.support.oracles import EMPTY_FIT, assert_fit

pytestmark = pytest.mark.spark


@pytest.fixture
def spark_api():
    """`gaussmle.spark`, imported here because collection must work without PySpark."""
    import gaussmle.spark

    return gaussmle.spark


def test_keys_keep_their_types_and_special_characters(spark, spark_api):
    date = dt.date(2020, 1, 1)
    timestamp = dt.datetime(2020, 1, 1, 12)
    rows = [(None, date, timestamp, [1], -0.0, 1.0, 10), (None, date, timestamp, [1], 0.0, 3.0, 20)]
    schema = "`a.b``c` string, d date, t timestamp, l array<int>, z double, x double, y int"
    frame = spark.createDataFrame(rows, schema).repartition(2)

    fits = spark_api.fit(frame, ["x", "y"], by=frame.columns[:5])
    assert fits.dtypes[:5] == frame.dtypes[:5]
    key = rows[0][:5]
    assert sorted(tuple(row[:8]) for row in fits.collect()) == [(*key, "x", 2, 2), (*key, "y", 2, 15)]
    merged_rows = spark_api.merge(fits).collect()
    assert sorted((row.column, row.variance) for row in merged_rows) == [("x", 1), ("y", 25)]


def test_fit_without_keys_or_rows(spark, spark_api):
    frame = spark.range(0, 5, numPartitions=7)
    assert_fit(spark_api.fit(frame, "id").first().asDict(), list(range(5)))
    assert [row.asDict() for row in spark_api.fit(frame.limit(0), "id").collect()] == [EMPTY_FIT]
    assert spark_api.fit(frame.limit(0), "id", by="id").collect() == []


def test_arguments_are_validated_before_the_job_starts(spark, spark_api):
    frame = spark.sql("SELECT 'a' COLLATE UTF8_LCASE AS k, 1 AS x")
    with pytest.raises(ValueError, match="column 'y' not found"):
        spark_api.fit(frame, "y")
    with pytest.raises(TypeError, match="keys are compared as bytes"):
        spark_api.fit(frame, "x", by="k")
    with pytest.raises(TypeError, match="keys are compared as bytes"):
        spark_api.fit(frame.selectExpr("array(struct(k)) AS k", "x"), "x", by="k")
    with pytest.raises(ValueError, match=r"key 'N' .* ignores case"):
        spark_api.fit(frame.selectExpr("x", "x AS N"), "x", by="N")
    with pytest.raises(ValueError, match="streaming DataFrame"):
        spark_api.fit(spark.readStream.format("rate").load(), "value")
    with pytest.raises(TypeError, match="must be a Spark DataFrame, not 'x'"):
        spark_api.fit("x", frame)


def test_interval_error_suggests_a_valid_cast(spark, spark_api):
    intervals = spark.sql("SELECT make_dt_interval(0, 0, 1, 1.5) AS x")
    with pytest.raises(TypeError, match="x AS INTERVAL SECOND"):
        spark_api.fit(intervals, "x")
    assert intervals.selectExpr("CAST(CAST(x AS INTERVAL SECOND) AS DECIMAL(38, 6))").first()[0] == 61.5


def test_map_keys_group_as_in_spark(spark, spark_api):
    map_literals = ["map('a', 1, 'b', 2)", "map('b', 2, 'a', 1)", "map('a', 2, 'b', 1)", "NULL"]
    selects = [f"SELECT {literal} AS m, {2**index} AS x" for index, literal in enumerate(map_literals)]
    frame = spark.sql(" UNION ALL ".join(selects)).selectExpr("*", "struct(array(map(1, m)) AS a) AS s")

    fits = spark_api.fit(frame, "x", ["m", "s"])
    assert fits.dtypes[:2] == [frame.dtypes[0], frame.dtypes[2]]
    expected = {row["avg(x)"]: (row.m, row.s) for row in frame.groupBy("m", "s").avg("x").collect()}
    assert {row.mean: (row.m, row.s) for row in fits.collect()} == expected


def test_decimals_are_exact_and_a_list_of_frames_merges(spark, spark_api):
    values = [10**17 + Decimal(cents) / 100 for cents in (1, 3, 8)]
    frame = spark.createDataFrame([[value] for value in values], "x decimal(38, 2)").repartition(2)
    fits = spark_api.fit(frame, "x")
    merged = spark_api.merge([fits, fits.selectExpr("struct(*) AS fit")])
    assert_fit(merged.first().asDict(), values * 2)
