"""`gaussmle.score` from a Parquet scan to a sink, keeping only `zscore`, against a hand-written join."""

import tempfile
from functools import partial
from pathlib import Path

import polars as pl

import gaussmle
from benchmarks.comparison import measure_isolated_cells
from benchmarks.datasets import write_partitions
from benchmarks.options import Options
from benchmarks.pipelines import SCAN_ROW_FACTOR, build_partition
from benchmarks.report import MarkdownTable
from benchmarks.results import Implementation

_CASE = "score, scan to sink"


def print_scan_scores(options: Options) -> None:
    if not options.is_selected(_CASE):
        return
    row_count = SCAN_ROW_FACTOR * options.row_count
    table = MarkdownTable(f"{_CASE}, {row_count:,} rows", "against a join", "peak MB", "peak MB, join")
    for group_count in options.get_group_counts([10_000, 1_000_000]):
        partition = build_partition(row_count, group_count)
        # Each group gets a second, different value, so that every z-score is defined.
        history = pl.concat([partition, partition.with_columns(pl.col("x") + 1)])
        with write_partitions(partition) as input_directory, tempfile.TemporaryDirectory() as work_directory:
            gaussmle.fit(history, "x", "k").write_parquet(Path(work_directory, "fits.parquet"))
            prepare = partial(_prepare_scoring, input_directory, Path(work_directory))
            create_ours = partial(prepare, uses_gaussmle=True)
            create_peer = partial(prepare, uses_gaussmle=False)
            cells = measure_isolated_cells(_CASE, create_ours, create_peer, options, "zscore")
        table.print_row(f"{group_count:,} groups", *cells)


def _prepare_scoring(input_directory: Path, work_directory: Path, *, uses_gaussmle: bool) -> Implementation:
    fits = pl.read_parquet(work_directory / "fits.parquet")
    output_path = work_directory / "scores.parquet"

    def write_scores() -> None:
        scan = pl.scan_parquet(input_directory)
        if uses_gaussmle:
            scores = gaussmle.score(scan, fits, "x", "k").select("zscore")
        else:
            parameters = fits.lazy().select("k", "mean", std=pl.col("variance").sqrt())
            joined = scan.join(parameters, on="k", how="left")
            scores = joined.select(zscore=(pl.col("x") - pl.col("mean")) / pl.col("std"))
        scores.sink_parquet(output_path)

    # The join is free to reorder its rows, so the scores are compared in sorted order.
    return Implementation(write_scores, lambda _: pl.read_parquet(output_path).sort("zscore"))
