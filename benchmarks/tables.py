"""`gaussmle.fit` on a Polars frame against the fastest engine: time, correct digits and memory."""

import tempfile
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks.comparison import OURS, measure_isolated, time_implementations
from benchmarks.datasets import DATASETS, VALUE_MEAN
from benchmarks.options import Options
from benchmarks.peers import (
    ENGINES,
    NUMBAGG,
    NUMBAGG_VARIANCE,
    PEERS,
    find_fastest_engine,
    prepare_gaussmle,
    prepare_peers,
)
from benchmarks.report import FAILED_CELL, MarkdownTable, format_group_count, format_speedup, record_failure
from benchmarks.results import Implementation

# These are timed at every group count. The sweep does that for dense, sparse and short string keys.
_MAIN_DATASETS = ("36-character strings", "a string and an integer", "weights")
_MEMORY_DATASETS = ("dense integers", "sparse integers", "short strings")
_MEMORY_CONTENDERS = (OURS, "Polars lazy", "DuckDB")
_DEFAULT_GROUP_COUNT = 10_000
_WARM_UP_ROW_COUNT = 200_000
_MIN_CORRECT_DIGITS = 12
_PREPARERS = {OURS: prepare_gaussmle} | PEERS
# An implementation that copies its input would otherwise free it, for the measured call to reuse.
_retained_tables: list[pa.Table] = []


class TableInput(NamedTuple):
    name: str
    dataset_name: str
    row_count: int
    group_count: int

    def build_table(self) -> pa.Table:
        return DATASETS[self.dataset_name].build_table(self.row_count, self.group_count)


def run_section(options: Options) -> None:
    _print_main_inputs(options)
    _print_other_inputs(options)
    if options.is_selected("digits"):
        _print_correct_digits(options)
    if options.measures_memory:
        _print_memory(options)


def list_inputs(row_count: int) -> list[TableInput]:
    """List every dataset at one group count, and some special sizes."""
    return [
        *(
            TableInput(name, name, row_count, 1 if name == "no key" else _DEFAULT_GROUP_COUNT)
            for name in DATASETS
        ),
        TableInput("sorted keys, many groups", "sorted keys", row_count, 1_000_000),
        TableInput("nearly unique integers", "sparse integers", row_count, 4 * row_count),
        TableInput("1,000 rows", "dense integers", 1000, 100),
    ]


def _measure_cells(table_input: TableInput, options: Options, unranked: tuple[str, ...] = ()) -> list[str]:
    """Return a cell for the fastest engine, and one for each peer in `unranked`."""
    with record_failure(table_input.name):
        table = table_input.build_table()
        peers = prepare_peers(table, [*ENGINES, *unranked])
        seconds = time_implementations(prepare_gaussmle(table), peers, options.max_rounds, unranked=unranked)
        names = [find_fastest_engine(seconds), *unranked]
        return [format_speedup(seconds[OURS], seconds[name]) if name in seconds else "" for name in names]
    return [FAILED_CELL] * (1 + len(unranked))


def _print_main_inputs(options: Options) -> None:
    group_counts = options.get_group_counts()
    table = MarkdownTable(f"input, {options.row_count:,} rows", *map(format_group_count, group_counts))
    for name in filter(options.is_selected, _MAIN_DATASETS):
        inputs = [TableInput(name, name, options.row_count, count) for count in group_counts]
        table.print_row(name, *(cell for item in inputs for cell in _measure_cells(item, options)))


def _print_other_inputs(options: Options) -> None:
    unranked = (NUMBAGG, NUMBAGG_VARIANCE)
    table = MarkdownTable(
        "input", "groups", *(f"against {name}" for name in ("the fastest engine", *unranked))
    )
    for item in list_inputs(options.row_count):
        if item.name not in _MAIN_DATASETS and options.is_selected(item.name):
            table.print_row(item.name, f"{item.group_count:,}", *_measure_cells(item, options, unranked))


def _print_correct_digits(options: Options) -> None:
    names = [OURS, *ENGINES, NUMBAGG]
    table = MarkdownTable("correct digits at a mean of", *names)
    frame = DATASETS["dense integers"].build_frame(options.row_count, _DEFAULT_GROUP_COUNT).sort("k")
    for mean in (10, 1_000_000):
        shifted = frame.with_columns(pl.col("x") + (mean - VALUE_MEAN))
        expected = _compute_reference_variances(shifted)
        data = shifted.sample(fraction=1, shuffle=True, seed=0).to_arrow()
        digits = {name: _count_correct_digits(_PREPARERS[name](data), expected) for name in names}
        table.print_row(f"{mean:,}", *(f"{count:.1f}" for count in digits.values()))
        assert digits[OURS] >= _MIN_CORRECT_DIGITS


def _compute_reference_variances(sorted_frame: pl.DataFrame) -> NDArray[np.float64]:
    """Use the two-pass algorithm in extended precision. Requires that the rows are sorted by `k`."""
    _, starts, sizes = np.unique(sorted_frame["k"].to_numpy(), return_index=True, return_counts=True)
    values = sorted_frame["x"].to_numpy().astype(np.longdouble)
    shifted = values - np.repeat(values[starts], sizes)
    deviations = shifted - np.repeat(np.add.reduceat(shifted, starts) / sizes, sizes)
    return (np.add.reduceat(deviations * deviations, starts) / sizes).astype(np.float64)


def _count_correct_digits(implementation: Implementation, expected: NDArray[np.float64]) -> float:
    """Return the digits of the worst group. A variance of 0 is measured against the largest variance."""
    actual = pl.DataFrame(implementation.convert(implementation.call())).sort("k")["variance"].to_numpy()
    errors = np.abs(actual - expected) / np.where(expected > 0, expected, expected.max() or 1)
    return max(0.0, -np.log10(max(errors.max(), 2**-53)))


def _print_memory(options: Options) -> None:
    group_counts = options.get_group_counts([1_000_000])
    title = f"added MB: {' / '.join(_MEMORY_CONTENDERS)}"
    table = MarkdownTable(title, *map(format_group_count, group_counts))
    for name in _MEMORY_DATASETS:
        if options.is_selected(f"memory, {name}"):
            inputs = [TableInput(name, name, options.row_count, count) for count in group_counts]
            table.print_row(name, *map(_measure_memory_cell, inputs))


def _measure_memory_cell(table_input: TableInput) -> str:
    """The table is passed in a file. Building it would leave freed memory for the call to reuse."""
    table = table_input.build_table()
    with tempfile.NamedTemporaryFile() as file:
        with pa.ipc.new_file(file.name, table.schema) as writer:
            writer.write(table)
        factories = {name: partial(_prepare_after_warm_up, name, file.name) for name in _MEMORY_CONTENDERS}
        runs = measure_isolated(factories, max_rounds=0, added=True)
    return " / ".join(f"{run.megabytes:.0f}" for run in runs.values())


def _prepare_after_warm_up(name: str, path: str) -> Implementation:
    table = pa.ipc.open_file(pa.OSFile(path)).read_all()
    _PREPARERS[name](table[:_WARM_UP_ROW_COUNT]).call()
    _retained_tables.append(table)
    return _PREPARERS[name](table)
