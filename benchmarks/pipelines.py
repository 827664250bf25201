"""Polars pipelines: a lazy `group_by` on a Parquet scan, `over`, and a filter on a key."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import polars as pl

import gaussmle  # noqa: F401
from benchmarks.comparison import Case, create_group_columns, measure_cell, measure_isolated_cells, print_grid
from benchmarks.datasets import DATASETS, PARTITION_COUNT, draw_normal, write_partitions
from benchmarks.options import Options
from benchmarks.peers import build_polars_aggregates
from benchmarks.report import MarkdownTable

X = pl.col("x")
_GROUP_COUNTS = (100, 1000, 10_000, 100_000, 1_000_000)
# A scan has this many times the usual rows.
SCAN_ROW_FACTOR = 4
_SCAN_CASE = "lazy group_by on a scan"
_FILTER_CASE = "key filter after the fit"


def run_section(options: Options) -> None:
    group_counts = options.get_group_counts(_GROUP_COUNTS)
    columns = create_group_columns(create_over_cases, options.row_count, group_counts)
    print_grid(f"against the faster of eager and lazy Polars, {options.row_count:,} rows", columns, options)

    measures_scan = options.measures_memory and options.is_selected(_SCAN_CASE)
    measures_filter = options.is_selected(_FILTER_CASE)
    if not (measures_scan or measures_filter):
        return
    row_count = SCAN_ROW_FACTOR * options.row_count
    table = MarkdownTable(
        f"groups, {row_count:,} rows in Parquet",
        f"{_SCAN_CASE}, against count, mean and var",
        "peak MB",
        "peak MB, Polars",
        f"{_FILTER_CASE}, against before it",
    )
    for group_count in group_counts:
        with write_partitions(build_partition(row_count, group_count)) as directory:
            scan_cells = _measure_scan_cells(directory, options) if measures_scan else ("", "", "")
            filter_cell = measure_cell(_create_filter_case(directory), options) if measures_filter else ""
        table.print_row(f"{group_count:,}", *scan_cells, filter_cell)


def create_over_cases(row_count: int, group_count: int) -> Iterator[Case]:
    frame = DATASETS["dense integers"].build_frame(row_count, group_count)
    moments = [aggregate.over("k") for aggregate in build_polars_aggregates()]
    zscore = (X - X.mean().over("k")) / X.std(ddof=0).over("k")
    for name, ours, theirs in [
        ("fit().over(k)", X.gauss.fit().over("k"), moments),
        ("fit().over(k).gauss.zscore(x)", X.gauss.fit().over("k").gauss.zscore(X), zscore),
        ("fit().gauss.zscore(x).over(k)", X.gauss.fit().gauss.zscore(X).over("k"), zscore),
    ]:
        peers = [partial(frame.select, theirs), frame.lazy().select(theirs).collect]
        yield Case(name, partial(frame.select, ours), peers)


def build_partition(total_row_count: int, group_count: int) -> pl.DataFrame:
    """Build one of PARTITION_COUNT partitions, with a string key and three rounded measurements."""
    row_count = total_row_count // PARTITION_COUNT
    frame = DATASETS["short strings"].build_frame(row_count, group_count)
    frame = frame.with_columns(y=draw_normal(row_count, 1), z=draw_normal(row_count, 2))
    return frame.with_columns(pl.col("x", "y", "z").round(2))


def _measure_scan_cells(directory: Path, options: Options) -> tuple[str, str, str]:
    create_ours = partial(_prepare_scan, directory, uses_gaussmle=True)
    create_peer = partial(_prepare_scan, directory, uses_gaussmle=False)
    return measure_isolated_cells(_SCAN_CASE, create_ours, create_peer, options)


def _prepare_scan(directory: Path, *, uses_gaussmle: bool) -> Callable[[], pl.DataFrame]:
    aggregates = [X.gauss.fit()] if uses_gaussmle else build_polars_aggregates()
    return pl.scan_parquet(directory).group_by("k").agg(*aggregates, pl.mean("y"), pl.max("z")).collect


def _create_filter_case(directory: Path) -> Case:
    scan = pl.scan_parquet(directory)
    after = scan.gauss.fit("x", ["day", "k"]).filter(day=3)
    before = scan.filter(day=3).gauss.fit("x", ["day", "k"])
    before.collect()  # it needs compiled code too, which its first timed call must not load
    return Case(_FILTER_CASE, after.collect, [before.collect])
