"""A bare array of values, with arrays of keys and weights, as the input of `fit`."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from gaussmle.adapters import arrow, polars
from gaussmle.adapters.base import BatchReducer, NativeTable
from gaussmle.adapters.byte_order import to_native_byte_order
from gaussmle.adapters.dispatch import get_adapter, is_array_like, is_instance, is_pandas_array
from gaussmle.adapters.python_numbers import convert_python_numbers
from gaussmle.adapters.selection import Column, Selection, find_duplicate, validate_key_names
from gaussmle.core.schema import FIT_FIELDS
from gaussmle.errors import format_value
from gaussmle.kernels.arrow import from_numpy
lazy from gaussmle.adapters import pandas

# A sequence, or an array of numpy, Arrow, Polars or pandas. They share no static type.
type ArrayLike = Any


class ArraySource:
    """Reads the arrays as a table. The result's type follows the library of `values`."""

    def __init__(self, values: ArrayLike, by: ArrayLike | None, weights: ArrayLike | None) -> None:
        key_arrays = {name: _validate_array("by", key, values) for name, key in _split_keys(by).items()}
        number_arrays = {"values": _validate_array("values", values, values)}
        if weights is not None:
            number_arrays["weights"] = _validate_array("weights", weights, values)
        _validate_indexes([*number_arrays.items(), *(("by", key) for key in key_arrays.values())])

        self.keys = [_create_column(name, array) for name, array in key_arrays.items()]
        validate_key_names(self.keys, FIT_FIELDS)
        if (name := find_duplicate([key.name for key in self.keys])) is not None:
            raise ValueError(f"by has two arrays named {name!r}; rename one")
        columns = {name: _create_column(name, array) for name, array in number_arrays.items()}
        self.values = columns["values"]
        self.weights = columns.get("weights")

        self._row_count = len(values)
        self._numbers = list(map(_export_numbers, number_arrays.values(), columns.values(), strict=True))
        # Only the keys go through an adapter, since not every table type can hold every number.
        self._key_adapter = get_adapter(_build_key_table(key_arrays, values))

    def reduce(self, selection: Selection, reducer: BatchReducer) -> NativeTable:
        def reduce_with_numbers(key_tables: Iterable[pa.Table], _row_count: int | None) -> pa.Table:
            (key_table,) = key_tables
            table = pa.Table.from_arrays([*key_table.columns, *self._numbers], selection.names)
            return reducer([table], self._row_count)

        return self._key_adapter.reduce(Selection(selection.keys, []), reduce_with_numbers)


def _split_keys(by: ArrayLike | None) -> dict[str, ArrayLike]:
    """Return the key arrays by their default names."""
    if by is None:
        return {}
    # A list of tuples is one key, whose values are tuples.
    if isinstance(by, list) and by and all(is_array_like(key) and not isinstance(key, tuple) for key in by):
        return {f"key_{index}": key for index, key in enumerate(by)}
    return {"key": by}


def _create_column(default_name: str, array: ArrayLike) -> Column:
    name = getattr(array, "name", None)
    return Column(default_name if name in (None, "") else name, default_name)


def _validate_array(parameter: str, array: ArrayLike, values: ArrayLike) -> ArrayLike:
    """Return `array` as one column with a row per value. A string names an index level of pandas values."""
    if isinstance(array, str) and is_pandas_array(values):
        index: ArrayLike = getattr(values, "index", values)
        if array in index.names:
            array = index.get_level_values(array)
    if not is_array_like(array):
        raise TypeError(f"with bare values, {parameter} must be a list or array, got {format_value(array)}")
    if isinstance(array, np.ndarray) and array.ndim != 1:
        if array.shape[1:] != (1,):
            raise ValueError(
                f"{parameter} must be one column, got the shape {array.shape}; "
                "pool it with .ravel(), or pass a table and a list of its columns"
            )
        array = np.ravel(array)
    if len(array) != len(values):
        raise ValueError(f"{parameter} has {len(array):,} rows, but there are {len(values):,} values")
    return to_native_byte_order(array)


def _validate_indexes(arrays: Iterable[tuple[str, ArrayLike]]) -> None:
    """Require equal indexes of the pandas Series among named `arrays`, since rows are paired by position."""
    indexes = [(name, array.index) for name, array in arrays if is_instance(array, "pandas", "Series")]
    for (previous_name, previous_index), (name, index) in pairwise(indexes):
        if not index.equals(previous_index):
            raise ValueError(
                f"the Series of {name} has another index than that of {previous_name}; align it with .reindex"
            )


def _export_numbers(array: ArrayLike, column: Column) -> pa.Array | pa.ChunkedArray:
    if isinstance(array, pl.Series):
        return polars.export_numbers(array, column)
    if is_pandas_array(array):
        return pandas.export_numbers(pandas.to_series(array), column)
    if isinstance(array, np.ndarray) and array.dtype.kind in "biuf" and array.itemsize <= 8:
        data = np.require(np.asarray(array), requirements=["C_CONTIGUOUS", "ALIGNED"])
        return from_numpy(data, np.ma.getmaskarray(array) if np.ma.isMaskedArray(array) else None)
    if isinstance(array, pa.Array | pa.ChunkedArray):
        return arrow.extract_numbers(array, column)
    return convert_python_numbers(column.name, list(array))


def _build_key_table(keys: dict[str, ArrayLike], values: ArrayLike) -> NativeTable:
    """Build a table of `keys` in the library of `values`."""
    if is_pandas_array(values):
        return pandas.build_frame(
            {name: _export_key(key) if isinstance(key, pl.Series) else key for name, key in keys.items()}
        )
    if isinstance(values, pl.Series):
        return pl.DataFrame(
            {name: key if isinstance(key, pl.Series) else _export_key(key) for name, key in keys.items()}
        )
    return pa.Table.from_arrays(list(map(_export_key, keys.values())), list(keys))


def _export_key(key: ArrayLike) -> pa.Array | pa.ChunkedArray:
    if isinstance(key, pa.Array | pa.ChunkedArray):
        return key
    try:
        return key.to_arrow() if isinstance(key, pl.Series) else pa.array(key)
    except (pa.ArrowException, OverflowError) as error:
        raise TypeError(f"by needs a single type that Arrow has; convert it ({error})") from None
