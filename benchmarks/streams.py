"""Fits of Parquet files with ten times the usual rows, against Polars' streaming engine."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow as pa
lazy import pyarrow.dataset as ds

import gaussmle
from benchmarks.comparison import Case, measure_isolated
from benchmarks.datasets import DATASETS, PARTITION_COUNT, write_partitions
from benchmarks.options import Options
from benchmarks.peers import build_polars_aggregates, connect_duckdb
from benchmarks.report import MarkdownTable, format_milliseconds, format_ratio

_GROUP_COUNT = 10_000
_PEER = "Polars streaming engine"


def _aggregate_in_polars(directory: Path) -> pl.DataFrame:
    return pl.scan_parquet(directory).group_by("k").agg(build_polars_aggregates()).collect(engine="streaming")


def _fit_lazy_frame(directory: Path) -> pl.DataFrame:
    return pl.scan_parquet(directory).gauss.fit("x", "k").collect()


def _fit_dataset(directory: Path) -> pa.Table:
    return gaussmle.fit(ds.dataset(directory), "x", "k")


def _fit_relation(directory: Path) -> pa.Table:
    return gaussmle.fit(connect_duckdb().read_parquet(f"{directory}/*/*.parquet"), "x", "k")


_SOURCES = {
    "gaussmle, LazyFrame": _fit_lazy_frame,
    "gaussmle, Dataset": _fit_dataset,
    "gaussmle, DuckDB relation": _fit_relation,
}


def run_section(options: Options) -> None:
    jobs = {name: job for name, job in _SOURCES.items() if options.is_selected(name)}
    if not jobs or not options.measures_memory:
        return
    with write_partitions(DATASETS["weights"].build_frame(options.row_count, _GROUP_COUNT)) as directory:
        jobs = {_PEER: _aggregate_in_polars} | jobs
        factories = {name: partial(_bind_directory, job, directory) for name, job in jobs.items()}
        runs = measure_isolated(factories, options.max_rounds)
    title = f"source, {PARTITION_COUNT * options.row_count:,} rows"
    table = MarkdownTable(title, "ms", "ratio", "peak MB of the process")
    for name, run in runs.items():
        ratio = runs[_PEER].seconds / run.seconds
        table.print_row(name, format_milliseconds(run.seconds), format_ratio(ratio), f"{run.megabytes:.0f}")


def _bind_directory(job: Callable[[Path], object], directory: Path) -> Callable[[], object]:
    return partial(job, directory)


def create_stream_cases(row_count: int, resources: ExitStack) -> Iterator[Case]:
    """The files exist until `resources` is closed."""
    frame = DATASETS["weights"].build_frame(row_count // PARTITION_COUNT, _GROUP_COUNT)
    directory = resources.enter_context(write_partitions(frame))
    for name, job in _SOURCES.items():
        yield Case(name, partial(job, directory))
