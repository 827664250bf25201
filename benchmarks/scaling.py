"""Inputs that are large in other ways than rows: many key columns, and many tables to merge."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

import gaussmle
from benchmarks.comparison import Case, CaseSet, measure_isolated_cells, print_grid
from benchmarks.datasets import DATASETS, draw_normal, draw_uniform_ids
from benchmarks.options import Options
from benchmarks.peers import prepare_gaussmle, prepare_peers
from benchmarks.report import MarkdownTable

_KEY_COUNTS = (10, 20, 50, 100)
_GROUP_COUNT = 10_000
_VALUES_PER_KEY = 100


def run_section(options: Options) -> None:
    row_count = options.row_count // 10
    columns = {f"{count} keys": CaseSet(create_many_key_cases, row_count, (count,)) for count in _KEY_COUNTS}
    print_grid(f"against Polars, {row_count:,} rows", columns, options)
    if options.measures_memory:
        _print_merges(options)


def create_many_key_cases(row_count: int, key_count: int) -> Iterator[Case]:
    ids = draw_uniform_ids(row_count, _GROUP_COUNT)
    key_values = np.random.default_rng(1).integers(0, _VALUES_PER_KEY, (key_count, _GROUP_COUNT))
    keys = {f"k{index}": values[ids] for index, values in enumerate(key_values)}
    table = pa.table(keys | {"x": draw_normal(row_count)})
    peers = prepare_peers(table, ["Polars lazy", "Polars eager"])
    yield Case("fit, many key columns", prepare_gaussmle(table), list(peers.values()))


def _print_merges(options: Options) -> None:
    group_count = max(options.row_count // 5000, 1)
    table = MarkdownTable(
        f"merge, {group_count:,} fits each",
        "against the concatenation",
        "added MB",
        "added MB, concatenation",
    )
    for name, table_count, is_lazy in [("1,000 tables", 1000, False), ("400 LazyFrames", 400, True)]:
        if options.is_selected(f"merge, {name}"):
            prepare = partial(prepare_merge, table_count, group_count, is_lazy=is_lazy)
            create_peer = partial(prepare, concatenates=True)
            table.print_row(name, *measure_isolated_cells(name, prepare, create_peer, options, added=True))


def prepare_merge(
    table_count: int, group_count: int, *, is_lazy: bool, concatenates: bool = False
) -> Callable[[], pl.DataFrame]:
    """The time of the concatenation is included, since a user would have to pay it."""
    fits = gaussmle.fit(DATASETS["dense integers"].build_frame(20 * group_count, group_count), "x", "k")
    frames = [fits.with_columns(pl.col("mean") + index / table_count) for index in range(table_count)]
    tables = [frame.lazy() for frame in frames] if is_lazy else frames

    def merge_tables(inputs: list[pl.DataFrame] | list[pl.LazyFrame]) -> pl.DataFrame:
        merged = gaussmle.merge(pl.concat(inputs) if concatenates else inputs, "k")
        return merged.collect() if is_lazy else merged

    merge_tables(tables[:2])  # loads the compiled code
    return partial(merge_tables, tables)
