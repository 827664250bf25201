"""Type checks for Polars Series, and their export as the kernels' Arrow inputs."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from polars.datatypes import DataTypeClass

from gaussmle.core.schema import REQUIRED_FIELDS, Fit
from gaussmle.jit.types import Int64Array
from gaussmle.kernels import dtypes

WIDEST_INTEGERS: dict[pl.DataType, pa.DataType] = {pl.Int128(): dtypes.INT128, pl.UInt128(): dtypes.UINT128}
_DURATION_HINT = "convert it to a number first, as in .dt.total_seconds(fractional=True)"


class Segments(NamedTuple):
    """Flattened list columns. List g is the rows `offsets[g]` to `offsets[g + 1]` of each of `columns`."""

    columns: list[pl.Series]
    offsets: Int64Array


def is_fit(dtype: pl.DataType) -> bool:
    fields = dtype.to_schema() if isinstance(dtype, pl.Struct) else {}
    return all(name in fields for name in REQUIRED_FIELDS) and all(
        dtypes.is_numeric(_get_arrow_type(fields[name])) for name in Fit._fields if name in fields
    )


def require_numeric(name: str, dtype: pl.DataType) -> None:
    if is_fit(dtype):
        raise TypeError(
            f"column {name!r} already holds fits; read one field with .struct.field('mean'), "
            "or combine them with .gauss.merge()"
        )
    dtypes.require_numeric(name, _get_arrow_type(dtype), dtype, _DURATION_HINT)


def require_fit(name: str, dtype: pl.DataType) -> None:
    if not is_fit(dtype) and dtype != pl.Null:
        raise TypeError(
            f"column {name!r} has type {dtype}, but a fit is a struct with numeric fields n, mean and "
            "variance; create one with .gauss.fit(), or from flat columns with gaussmle.gauss()"
        )


@lru_cache
def _get_arrow_type(dtype: pl.DataType | DataTypeClass) -> pa.DataType:
    if dtype.is_nested() or dtype.is_object():  # some of these cannot be exported, and none is numeric
        return pa.binary()
    series = pl.Series(dtype=dtype)
    return WIDEST_INTEGERS.get(series.dtype) or pa.chunked_array(series).type


def export_numbers(series: pl.Series) -> pa.ChunkedArray:
    """Export without a copy, except for 128-bit integers."""
    return _export_128_bit_integers(series) if series.dtype in WIDEST_INTEGERS else pa.chunked_array(series)


def _export_128_bit_integers(series: pl.Series) -> pa.ChunkedArray:
    """Polars does not export these, so they are split into little-endian 64-bit words."""
    integers = series.fill_null(0)
    word_base = pl.Series([2**64], dtype=series.dtype)
    low_words = (integers % word_base).cast(pl.UInt64).to_numpy()
    high_words = (integers // word_base).cast(pl.Int64 if series.dtype == pl.Int128 else pl.UInt64).to_numpy()
    words = np.column_stack([low_words, high_words.view(np.uint64)])
    validity = np.packbits(series.is_not_null().to_numpy(), bitorder="little")
    storage = pa.Array.from_buffers(pa.binary(16), len(series), [pa.py_buffer(validity), pa.py_buffer(words)])
    return pa.chunked_array([WIDEST_INTEGERS[series.dtype].wrap_array(storage)])


def export_fit_fields(fits: pl.Series) -> dict[str, pa.ChunkedArray]:
    if fits.dtype == pl.Null:
        return dict.fromkeys(REQUIRED_FIELDS, export_numbers(fits))
    # `struct.field` would run a query for each field.
    fields = fits.struct.unnest().get_columns()
    return {field.name: export_numbers(field) for field in fields if field.name in Fit._fields}


def flatten_lists(columns: Sequence[pl.Series], is_broadcast: Sequence[bool]) -> Segments:
    """Flatten list columns whose lists have equal lengths.

    A column of one list is broadcast to all rows. Where `is_broadcast` is true for a column, a list of one
    item is also broadcast to the length of the other columns' lists.
    """
    list_count = 0 if any(column.is_empty() for column in columns) else max(map(len, columns))
    column_lengths = [np.broadcast_to(column.list.len().to_numpy(), list_count) for column in columns]
    # The first column that cannot be broadcast sets the lengths.
    reference_index = min(
        range(len(columns)),
        key=lambda index: is_broadcast[index] and bool((column_lengths[index] == 1).all()),
    )
    expected_lengths = column_lengths[reference_index]
    flat_columns = []
    for column, lengths, can_broadcast in zip(columns, column_lengths, is_broadcast, strict=True):
        if len(column) != list_count:
            column = column.new_from_index(0, list_count)
        items = column.explode(empty_as_null=False, keep_nulls=False)
        if not np.array_equal(lengths, expected_lengths):
            if not can_broadcast or (lengths != 1).any():
                index = np.argmax(lengths != expected_lengths)
                raise ValueError(
                    f"column {column.name!r} has length {lengths[index]}, but column "
                    f"{columns[reference_index].name!r} has length {expected_lengths[index]}"
                )
            items = items.gather(np.repeat(np.arange(list_count, dtype=np.uint32), expected_lengths))
        flat_columns.append(items)
    return Segments(flat_columns, np.cumulative_sum(expected_lengths, dtype=np.int64, include_initial=True))
