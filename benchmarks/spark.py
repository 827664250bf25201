"""`gaussmle.spark.fit` against Spark's own aggregates, on a cached DataFrame in a local session."""

import os
import sys
from collections.abc import Iterator

import pyarrow as pa
lazy from pyspark.sql import DataFrame, SparkSession, functions

from benchmarks.comparison import OURS, time_implementations
from benchmarks.datasets import VALUE_MEAN
from benchmarks.options import Options
from benchmarks.report import MarkdownTable, format_milliseconds, format_ratio
lazy import gaussmle.spark

_SETTINGS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.memory": "4g",
    "spark.sql.shuffle.partitions": "2",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def create_local_session() -> SparkSession:
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    return SparkSession.builder.master("local[2]").config(map=_SETTINGS).getOrCreate()


def run_section(options: Options) -> None:
    table = MarkdownTable("groups", "ratio", "gaussmle ms", "count, avg, var_pop ms", "transfer alone, ms")
    with create_local_session() as session:
        for group_count in options.get_group_counts():
            key = (functions.rand(0) * group_count).cast("long").alias("k")
            value = (VALUE_MEAN + functions.randn(1)).alias("x")
            frame = session.range(options.row_count).select(key, value).cache()
            frame.count()
            table.print_row(f"{group_count:,}", *_measure_cells(frame, options))
            frame.unpersist()


def _measure_cells(frame: DataFrame, options: Options) -> list[str]:
    def discard_rows(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (batch[:0] for batch in batches)

    fits = gaussmle.spark.fit(frame, "x", "k")
    moments = frame.groupBy("k").agg(
        functions.count("x").alias("n"),
        functions.avg("x").alias("mean"),
        functions.var_pop("x").alias("variance"),
    )
    peers = {"Spark": lambda: _sum_fields(moments)}
    seconds = time_implementations(lambda: _sum_fields(fits), peers, options.max_rounds, unranked=peers)
    transfer = frame.mapInArrow(discard_rows, frame.schema).select(functions.sum("k"), functions.sum("x"))
    transfer_seconds = time_implementations(transfer.first, {}, options.max_rounds, field=None)[OURS]
    times = [seconds[OURS], seconds["Spark"], transfer_seconds]
    return [format_ratio(seconds["Spark"] / seconds[OURS]), *map(format_milliseconds, times)]


def _sum_fields(fits: DataFrame) -> list[dict[str, float]]:
    """Read every field, so that Spark cannot prune one, without collecting the groups."""
    sums = [functions.sum(name).alias(name) for name in ("n", "mean", "variance")]
    return [fits.select(sums).first().asDict()]
