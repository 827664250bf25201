"""Key columns of any library as Arrow arrays that sort and print as they do in that library."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from gaussmle.adapters.arrow import decode_key
from gaussmle.adapters.base import NativeTable
from gaussmle.adapters.polars import export_series
from gaussmle.api.materialized import Int64Array, take_rows
from gaussmle.plot.text import format_label

_INTEGER128_DIGITS = 39


def export_keys(table: NativeTable) -> list[pa.ChunkedArray]:
    """Convert the columns of `table`. Keys with an order of their own become ordered dictionaries."""
    if isinstance(table, pa.Table):
        columns = table.columns
    elif isinstance(table, pl.DataFrame):
        columns = map(_export_polars_key, table.get_columns())
    else:
        columns = (_export_pandas_key(series) for _, series in table.items())
    return [
        key if pa.types.is_dictionary(key.type) and key.type.ordered else decode_key(key) for key in columns
    ]


def _export_polars_key(series: pl.Series) -> pa.ChunkedArray:
    if series.dtype.is_extension():
        return _export_polars_key(series.ext.storage())
    if isinstance(series.dtype, pl.Enum):
        return _build_ordered_key(series.to_physical().to_arrow(), series.dtype.categories.to_list())
    if series.dtype in (pl.Int128, pl.UInt128):
        return export_series(series).cast(pa.decimal256(_INTEGER128_DIGITS))
    return export_series(series)


def _export_pandas_key(series: NativeTable) -> pa.ChunkedArray:
    # Only pandas can sort and print these types. It cannot factorize lists and dicts.
    needs_pandas = series.dtype.name.startswith(("category", "period", "interval", "object", "complex"))
    if needs_pandas and all(item.__hash__ for item in series.dropna().head(1)):
        codes, categories = series.factorize(sort=True)
        return _build_ordered_key(pa.array(codes, mask=codes < 0), list(categories))
    array = pa.array(series, from_pandas=True)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _build_ordered_key(codes: pa.Array, categories: Sequence[object]) -> pa.ChunkedArray:
    names = [str(category) for category in categories]
    if len(set(names)) < len(names):
        names = [repr(category) for category in categories]
    dictionary = pa.array(names, pa.string())
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, dictionary, ordered=True)])


def rank_keys(key: pa.ChunkedArray) -> Int64Array:
    """Return the dense rank of each row. Nulls come last."""
    if pa.types.is_dictionary(key.type):
        key = _get_category_indices(key)
    with suppress(pa.ArrowNotImplementedError, pa.ArrowTypeError):  # Arrow cannot sort every type
        return pc.rank(key, tiebreaker="dense").to_numpy().astype(np.int64)
    sort_keys = [(value is None, _build_sort_key(value)) for value in key.to_pylist()]
    ranks = {sort_key: rank for rank, sort_key in enumerate(sorted(set(sort_keys)))}
    return np.array([ranks[sort_key] for sort_key in sort_keys], np.int64)


def _get_category_indices(key: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return indices into the union of the chunks' dictionaries."""
    dictionaries = pa.chunked_array([chunk.dictionary for chunk in key.chunks], key.type.value_type)
    categories = dictionaries.unique().drop_null()
    indices = [pc.index_in(chunk.dictionary, categories).take(chunk.indices) for chunk in key.chunks]
    return pa.chunked_array(indices, pa.int32())


def _build_sort_key(value: object) -> tuple[object, ...]:
    """Make nested values comparable, whatever nulls and union members they contain."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return "list", *map(_build_sort_key, value)
    return () if value is None else (type(value).__name__, value)


def format_keys(key: pa.ChunkedArray, rows: Int64Array) -> list[str]:
    key = take_rows(key, rows)
    if getattr(key.type, "unit", None) == "ns":  # Python's temporal types stop at microseconds
        key = key.cast(_with_microsecond_unit(key.type), safe=False)
    values = key.to_pylist()
    if pa.types.is_floating(key.type):  # Python would print a float32 with the digits of a float64
        to_scalar = np.dtype(f"f{key.type.byte_width}").type
        values = [value if value is None else str(to_scalar(value)).replace("nan", "NaN") for value in values]
    return list(map(format_label, values))


def _with_microsecond_unit(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(dtype):
        return pa.timestamp("us", dtype.tz)
    return pa.duration("us") if pa.types.is_duration(dtype) else pa.time64("us")
