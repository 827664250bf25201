"""Rows and fits as numpy arrays, for callers that need more than a reduction, such as the charts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from gaussmle.adapters.base import NativeTable, Reducible
from gaussmle.adapters.selection import Selection
from gaussmle.api.reducers import FitReducer, ValueReader
from gaussmle.core.schema import Fit
from gaussmle.jit.types import Float64Array, Int32Array, Int64Array
from gaussmle.kernels.arrow import from_numpy, take_rows
from gaussmle.kernels.factorize.normalize import FactorizedKeys, factorize_keys
from gaussmle.kernels.inputs import create_fit_inputs, to_floats
from gaussmle.kernels.parallel import ThreadPool

__all__ = [
    "FitArrays",
    "Float64Array",
    "FloatArrays",
    "GroupedRows",
    "Int64Array",
    "collect_rows",
    "factorize_rows",
    "fit_groups",
    "take_rows",
    "to_fit_arrays",
    "to_float_arrays",
]


class GroupedRows(NamedTuple):
    keys: NativeTable  # with a row per group; never lazy
    group_ids: Int32Array  # for each input row, its row in `keys`
    numbers: pa.Table


class FloatArrays(NamedTuple):
    """Numbers as double-doubles."""

    high: Float64Array
    low: Float64Array | None  # None if all are 0


class FitArrays(NamedTuple):
    """The fields of fits. A null mean or variance is NaN, and a null n or mean_correction is 0."""

    n: Float64Array
    mean: Float64Array
    variance: Float64Array
    mean_correction: Float64Array

    def take(self, indices: Int64Array) -> FitArrays:
        return FitArrays(*(field[indices] for field in self))


class _RowCollector:
    """A `BatchReducer` that returns the distinct keys, and retains the rest of its last run."""

    group_ids: Int32Array
    numbers: pa.Table

    def __init__(self, key_count: int) -> None:
        self._key_count = key_count

    def __call__(self, batches: Iterable[pa.Table], _row_count: int | None) -> pa.Table:
        table = pa.concat_tables(batches)
        self.numbers = table.select(range(self._key_count, table.num_columns))
        keys = table.select(range(self._key_count))
        self.group_ids, first_rows = factorize_rows(keys.columns, len(table))
        return pa.Table.from_arrays([take_rows(key, first_rows) for key in keys.columns], keys.column_names)


def collect_rows(source: Reducible, selection: Selection) -> GroupedRows:
    """Read the selected columns into memory, and factorize the keys."""
    collector = _RowCollector(len(selection.keys))
    keys = source.reduce(selection, collector)
    if isinstance(keys, pl.LazyFrame):
        keys = keys.collect()
    return GroupedRows(keys, collector.group_ids, collector.numbers)


def factorize_rows(keys: Sequence[pa.ChunkedArray], row_count: int) -> FactorizedKeys:
    if not keys:
        return FactorizedKeys(np.zeros(row_count, np.int32), np.zeros(1, np.int64))
    pool = ThreadPool(None)
    return factorize_keys(keys, pool)


def fit_groups(rows: GroupedRows, reader: ValueReader) -> list[FitArrays]:
    """Fit each value column of `rows`, by group id. Without keys there is one group, even for no rows."""
    table = rows.numbers
    if reader.key_count:
        table = table.add_column(0, "group_id", from_numpy(rows.group_ids))
        reader = replace(reader, key_count=1)
    labels = [str(index) for index in range(reader.value_count)]
    result = FitReducer(reader.key_count, reader, labels)([table], None)

    # The result has the same groups in the same order for each value column.
    fits = to_fit_arrays({name: result[name] for name in Fit._fields})
    group_count = len(result) // reader.value_count
    order = np.argsort(result["group_id"][:group_count]) if reader.key_count else np.zeros(1, np.int64)
    return [fits.take(index * group_count + order) for index in range(reader.value_count)]


def to_float_arrays(column: pa.ChunkedArray, null_value: float) -> FloatArrays:
    floats = to_floats(column)
    return FloatArrays(floats.fill_nulls(null_value), floats.low if len(floats.low) else None)


def to_fit_arrays(fields: Mapping[str, pa.ChunkedArray]) -> FitArrays:
    inputs = create_fit_inputs(fields)
    n = to_floats(inputs.weight).fill_nulls(0.0)
    return FitArrays(
        n=n,
        mean=to_floats(inputs.value).high,
        variance=to_floats(inputs.variance).high,
        mean_correction=np.zeros(len(n)) if inputs.low is None else to_floats(inputs.low).high,
    )
