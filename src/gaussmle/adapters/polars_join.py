"""Comparison of keys by value, across tables of any library and key type. Polars does it for all of them."""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from gaussmle.adapters.base import NativeTable
from gaussmle.adapters.polars import PolarsType
from gaussmle.adapters.selection import ColumnName
from gaussmle.kernels.arrow import decode_run_ends
lazy from gaussmle.adapters import pandas as pandas_adapter


def import_fits(fits: NativeTable, names: Sequence[str]) -> pl.DataFrame | pl.LazyFrame:
    """Convert a result of `merge` to Polars. Its columns get `names`, as a pandas label may be any object."""
    if isinstance(fits, pl.DataFrame | pl.LazyFrame):
        return fits.rename(dict(zip(fits.collect_schema(), names, strict=True)))
    if isinstance(fits, pa.Table):
        return import_keys(fits, names)
    columns = [pandas_adapter.export_key(series, label) for label, series in fits.items()]
    return import_keys(pa.Table.from_arrays(columns, list(map(str, fits.columns))), names)


def import_keys(table: pa.Table, names: Sequence[str]) -> pl.DataFrame:
    columns = map(_import_key, table.columns, table.column_names, strict=True)
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])


def _import_key(column: pa.ChunkedArray, name: ColumnName) -> pl.Series:
    """An ordered dictionary keeps its sort order."""
    dtype = column.type
    if column.null_count == len(column) and pa.types.is_floating(dtype):  # pandas' type for no values at all
        return pl.repeat(None, len(column), eager=True)
    try:
        if pa.types.is_run_end_encoded(dtype):
            return _import_key(pa.chunked_array(map(decode_run_ends, column.chunks), dtype.value_type), name)
        series = pl.Series(column)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise TypeError(
            f"key {name!r} has type {dtype}, which cannot be compared; cast it ({error})"
        ) from None
    if (
        pa.types.is_dictionary(dtype)
        and dtype.ordered
        and series.dtype == pl.Categorical
        and column.num_chunks
    ):
        categories = pl.concat([pl.Series(chunk.dictionary) for chunk in column.chunks])
        return series.cast(pl.Enum(categories.drop_nulls().unique(maintain_order=True)))
    return series


def join_by_value(
    rows: pl.LazyFrame, lookup: pl.LazyFrame, key_names: Sequence[str], shown_names: Sequence[ColumnName]
) -> pl.LazyFrame:
    """Append the other columns of `lookup`, whose keys must be unique, to `rows`. Null keys are equal.

    The keys of `lookup` are cast to the types in `rows`. One that this would change can match no row.
    """
    if not key_names:
        # A cross join would drop the rows if `lookup` is empty.
        single_row = lookup.select(pl.all().first())
        return rows.join(single_row, how="cross", maintain_order="left")
    row_schema = rows.collect_schema()
    lookup_schema = lookup.collect_schema()
    for name, shown_name in zip(key_names, shown_names, strict=True):
        row_type = row_schema[name]
        lookup_type = lookup_schema[name]
        if row_type == lookup_type:
            continue
        if pl.Null not in (row_type, lookup_type) and _get_type_family(row_type) != _get_type_family(
            lookup_type
        ):
            raise TypeError(
                f"key {shown_name!r} has type {row_type} in data and {lookup_type} in fits; "
                "cast one to the other"
            )
        key = pl.selectors.by_name(name).as_expr()  # `pl.col` would expand a pattern
        cast_key = key.cast(row_type, strict=False)
        is_lossless = cast_key.cast(lookup_type, strict=False).eq_missing(key)
        lookup = lookup.filter(is_lossless).with_columns(cast_key)
    keys = [pl.selectors.by_name(name).as_expr() for name in key_names]
    return rows.join(lookup, on=keys, how="left", nulls_equal=True, maintain_order="left")


def _get_type_family(dtype: PolarsType) -> object:
    """Values of two types can be compared if the types have the same family."""
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        return "string"
    if dtype.is_numeric():
        return "number"
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return "instant"
    if isinstance(dtype, pl.Datetime | pl.Date):
        return "local time"
    if isinstance(dtype, pl.List | pl.Array):
        return "list", _get_type_family(dtype.inner)
    if isinstance(dtype, pl.Struct):
        return [(field.name, _get_type_family(field.dtype)) for field in dtype.fields]
    return dtype if dtype.is_extension() else dtype.base_type()
