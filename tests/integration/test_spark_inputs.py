"""Value types, key types and lists of frames in Spark."""

import importlib
import math

import pytest

from tests.support.oracles import assert_fit

pytestmark = pytest.mark.spark


@pytest.fixture
def spark_api():
    """`gaussmle.spark`, imported here because collection must work without PySpark."""
    return importlib.import_module("gaussmle.spark")


@pytest.fixture
def preserve_char_types(spark):
    spark.conf.set("spark.sql.preserveCharVarcharTypeInfo", "true")
    yield
    spark.conf.unset("spark.sql.preserveCharVarcharTypeInfo")


def test_second_key_is_not_taken_for_weights(spark, spark_api):
    with pytest.raises(TypeError, match="positional arguments"):
        spark_api.fit(spark.sql("SELECT 1 AS x, 2 AS shop, 3 AS week"), "x", "shop", "week")


@pytest.mark.usefixtures("preserve_char_types")
@pytest.mark.parametrize(
    ("key", "type_name"),
    [
        ("INTERVAL '1-2' YEAR TO MONTH", "interval year to month"),
        ("make_interval(1, 2, 3)", "interval"),
        ("CAST('a' AS CHAR(3))", "char"),
        ("array(struct(map(CAST('a' AS VARCHAR(3)), 1)))", "varchar"),
    ],
)
def test_key_that_spark_cannot_transfer_is_named_in_the_error(spark, spark_api, key, type_name):
    with pytest.raises(TypeError, match=f"key 'k' holds the type {type_name}.*cast it to string"):
        spark_api.fit(spark.sql(f"SELECT {key} AS k, 1 AS x"), "x", "k")


def test_boolean_values_with_interval_and_char_keys(spark, spark_api):
    columns = ["id > 0 AS x", "INTERVAL '1' DAY AS day", "CAST('a' AS CHAR(3)) AS code"]
    frame = spark.range(3, numPartitions=1).selectExpr(*columns)
    fit = spark_api.fit(frame, "x", ["day", "code"]).first().asDict()
    assert (fit.pop("day"), fit.pop("code")) == tuple(frame.select("day", "code").first())
    assert_fit(fit, [0, 1, 1])


def test_merge_list_keeps_keys_and_fields_exact(spark, spark_api):
    def create_fit(key, mean, variance="0D"):
        return spark.sql(f"SELECT {key} AS k, 1D AS n, {mean} AS mean, {variance} AS variance")

    with pytest.raises(TypeError, match="key 'k' has the types bigint and double"):
        spark_api.merge([create_fit("1L", "1D"), create_fit("1D", "1D")], "k")

    frames = [
        create_fit("1L", 2**60 + 1),
        create_fit("1", f"{2**60}D"),
        create_fit("2L", "1D"),
        create_fit("2L", "NULL::DOUBLE", "NULL::DOUBLE"),
    ]
    fits = {row.k: row.asDict() for row in spark_api.merge(frames, "k").collect()}
    for key, values in {1: [2**60 + 1, 2**60], 2: [1, math.inf]}.items():
        del fits[key]["k"]
        assert_fit(fits[key], values)
