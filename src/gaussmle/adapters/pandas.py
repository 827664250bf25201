"""The adapter for pandas DataFrames, and conversions of pandas columns."""

from collections.abc import Callable, Iterable, Sequence, Sized
from contextlib import suppress
from typing import NamedTuple, TypeGuard

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from gaussmle.adapters import arrow
from gaussmle.adapters.base import BatchReducer, ColumnMapper, TableAdapter
from gaussmle.adapters.byte_order import to_native_byte_order
from gaussmle.adapters.python_numbers import convert_python_numbers
from gaussmle.adapters.selection import Column, ColumnName, Selection
from gaussmle.kernels.dtypes import get_value_type, require_numeric
from gaussmle.kernels.inputs import decode_column

_MAX_EXACT_INTEGER = 2**53  # in a float64
_DURATION_HINT = "measure it in a unit first, as in .dt.total_seconds()"


class _EncodedKey(NamedTuple):
    array: pa.Array | pa.ChunkedArray  # equal wherever pandas considers the keys equal
    decode: Callable[[pa.ChunkedArray], pd.Series | pd.api.extensions.ExtensionArray]


class PandasAdapter(TableAdapter):
    """Named index levels count as columns, and a Series may stand for a column name."""

    def __init__(self, frame: pd.DataFrame) -> None:
        labels = frame.columns.tolist()
        level_names = [name for name in frame.index.names if name is not None and name not in labels]
        super().__init__(labels + level_names)
        self._frame = frame
        self._aligned_series: dict[ColumnName, pd.Series] = {}

    def resolve(self, parameter: str, argument: object) -> list[Column]:
        """Give an unnamed Series the name that it has among bare arrays."""
        default_name = parameter if parameter in ("value", "weights") else "key"
        if self.is_list(argument):
            argument = [
                _set_default_name(item, f"{default_name}_{index}") for index, item in enumerate(argument)
            ]
        return super().resolve(parameter, _set_default_name(argument, default_name))

    def is_list(self, argument: object) -> TypeGuard[Sequence[object]]:
        # A tuple may be the label of one column.
        return super().is_list(argument) and not (_is_label(argument) and argument in self.column_names)

    def resolve_item(self, parameter: str, item: object) -> list[Column]:
        if isinstance(item, pd.Series):
            source_name = object()  # equal to no label
            self._aligned_series[source_name] = _align_series(parameter, item, self._frame.index)
            return [Column(item.name, source_name)]
        if _is_label(item) and (item in self.column_names or isinstance(item, int | tuple)):
            return [self.get_column(item)]
        return super().resolve_item(parameter, item)

    def get_struct_fields(self) -> dict[ColumnName, Sequence[str]]:
        return {name: fields for name, series in self._frame.items() if (fields := _get_fields(series))}

    def reduce(
        self, selection: Selection, reducer: BatchReducer, *, returns_keys: bool = True
    ) -> pd.DataFrame:
        keys = [_encode_key(self._get_series(key), key.name) for key in selection.keys]
        arrays = [key.array for key in keys] + self._export_numbers(selection)
        result = reducer([pa.Table.from_arrays(arrays, selection.names)], len(self._frame))

        key_count = len(keys) if returns_keys else 0
        names = [key.name for key in selection.keys[:key_count]] + result.column_names[key_count:]
        columns = [key.decode(result.column(index)) for index, key in enumerate(keys[:key_count])]
        columns += [array.to_pandas(integer_object_nulls=True) for array in result.columns[key_count:]]
        return _assemble_frame(columns, names)

    def append_columns(self, selection: Selection, mapper: ColumnMapper) -> pd.DataFrame:
        keys = [export_key(self._get_series(key), key.name) for key in selection.keys]
        added = mapper(pa.Table.from_arrays(keys + self._export_numbers(selection), selection.names))
        return self._frame.assign(**{name: added[name].to_numpy() for name in added.column_names})

    @property
    def schema(self) -> list[object]:
        index = self._frame.index
        dtypes = self._frame.dtypes.tolist()
        dtypes += [
            index.get_level_values(level).dtype for level, name in enumerate(index.names) if name is not None
        ]
        return [self.column_names, list(index.names), dtypes]

    def get_type_name(self, column: Column) -> str:
        return str(self._get_series(column).dtype)

    def project(self, selection: Selection) -> pd.DataFrame:
        columns = [
            self._get_series(column)
            if column.field is None
            else _extract_field(self._get_series(column), column)
            for column in selection.columns
        ]
        return _assemble_frame(list(map(to_series, columns)), [column.name for column in selection.columns])

    @staticmethod
    def concat(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(tables, ignore_index=all(name is None for name in tables[0].index.names))

    @staticmethod
    def unify_types(tables: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
        names = tables[0].columns.tolist()
        columns = [_unify_key([table[name] for table in tables]) for name in names]
        return [_assemble_frame(series, names) for series in zip(*columns, strict=True)]

    def _get_series(self, column: Column) -> pd.Series:
        if column.source_name in self._aligned_series:
            series = self._aligned_series[column.source_name]
        elif self.column_names.index(column.source_name) < len(self._frame.columns):
            series = self._frame[column.source_name]
        else:
            index = self._frame.index
            series = index.get_level_values(index.names.index(column.source_name)).to_series()
        return to_native_byte_order(series)

    def _export_numbers(self, selection: Selection) -> list[pa.Array | pa.ChunkedArray]:
        return [export_numbers(self._get_series(column), column) for column in selection.numbers]


def to_series(array: object) -> pd.Series:
    """Convert a list, or a numpy, pandas or Arrow array, to a Series with a default index."""
    if isinstance(array, pa.Array | pa.ChunkedArray):
        array = pd.arrays.ArrowExtensionArray(array)
    elif isinstance(array, np.ma.MaskedArray):
        array = array.tolist()
    return pd.Series(array, dtype=getattr(array, "dtype", object)).reset_index(drop=True)


def build_frame(columns: dict[str, object]) -> pd.DataFrame:
    return pd.DataFrame({name: to_series(array) for name, array in columns.items()})


def export_numbers(series: pd.Series, column: Column) -> pa.Array | pa.ChunkedArray:
    """Convert a numeric column to Arrow. A NaN is a null, as in pandas."""
    if column.field is not None:
        series = _extract_field(series, column)
    elif isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    elif isinstance(series.dtype, pd.CategoricalDtype) and series.cat.categories.dtype == object:
        series = series.astype(object)

    if series.dtype == object:
        return convert_python_numbers(column.name, series.where(series.notna(), None).tolist())
    try:
        array = pa.array(series, from_pandas=True)
    except pa.ArrowException:
        array = pa.nulls(0, pa.binary())  # a type that Arrow lacks is not numeric
    require_numeric(column.name, array.type, series.dtype, _DURATION_HINT)
    if pa.types.is_floating(get_value_type(array.type)) and not isinstance(series.dtype, np.dtype):
        array = decode_column(array)
        return pc.if_else(pc.is_nan(array), None, array)  # pyarrow does this only for numpy's floats
    return array


def _assemble_frame(columns: Sequence[object], names: Sequence[ColumnName]) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(columns)), copy=True)  # Arrow's memory is read-only
    frame.columns = pd.Index(names, tupleize_cols=False)
    return frame


def _unify_key(keys: list[pd.Series]) -> list[pd.Series]:
    """Cast to pandas' common type, or to Python objects where that would round integers."""
    if all(key.dtype == keys[0].dtype for key in keys):
        return keys
    keys = list(map(_decode_key, keys))
    common_type = pd.concat([key.iloc[:0] for key in keys]).dtype
    if common_type.kind in "fc":
        other_keys = [key for key in keys if key.dtype.kind not in "fc"]
        if len(other_keys) == len(keys) or not all(map(_is_exact_as_float, other_keys)):
            common_type = object
    return [key.astype(common_type) for key in keys]


def _decode_key(key: pd.Series) -> pd.Series:
    if isinstance(key.dtype, pd.ArrowDtype):
        return to_series(arrow.decode_key(key.array.__arrow_array__()))
    if isinstance(key.dtype, pd.CategoricalDtype):
        categories = to_series(key.cat.categories)
        categories = _to_nullable(categories) if key.hasnans else categories
        return to_series(categories.reindex(key.cat.codes))  # a null has the code -1
    return key


def _is_exact_as_float(key: pd.Series) -> bool:
    return all(abs(number) <= _MAX_EXACT_INTEGER for number in key.dropna().tolist())


def _set_default_name(item: object, name: str) -> object:
    return item.rename(name) if isinstance(item, pd.Series) and item.name is None else item


def _align_series(parameter: str, series: pd.Series, index: pd.Index) -> pd.Series:
    """Reindex `series`, with nulls for the labels that it lacks."""
    if series.index.equals(index):
        return series
    if not series.index.is_unique:
        raise ValueError(f"{parameter} cannot be aligned with the frame, as its index has duplicate labels")
    series = to_native_byte_order(series)
    aligned = series.reindex(index)
    return aligned if aligned.dtype == series.dtype else _to_nullable(series).reindex(index)


def _to_nullable(series: pd.Series) -> pd.Series:
    """numpy's integers and booleans would become floats and objects to hold a null."""
    return series.convert_dtypes() if series.dtype.kind in "iub" else series


def _get_fields(series: pd.Series) -> list[str]:
    """Return the field names of a column of structs or dicts, or an empty list for any other column."""
    if isinstance(series.dtype, pd.ArrowDtype) and pa.types.is_struct(series.dtype.pyarrow_dtype):
        return series.dtype.pyarrow_dtype.names
    if series.dtype == object:
        items = series.dropna()
        if len(items) and isinstance(items.iloc[0], dict):
            return list({field for item in items if isinstance(item, dict) for field in item})
    return []


def _extract_field(series: pd.Series, column: Column) -> pd.Series:
    if isinstance(series.dtype, pd.ArrowDtype):
        return to_series(arrow.extract_numbers(pa.chunked_array(series.array.__arrow_array__()), column))
    return to_series([item.get(column.field) if isinstance(item, dict) else None for item in series])


def to_python_values(items: Iterable[object]) -> list[object]:
    """Replace each of pandas' missing values by None."""
    return [None if pd.isna(item) is True else item for item in items]


def export_key(series: pd.Series, name: ColumnName) -> pa.Array | pa.ChunkedArray:
    """Convert the values of a key to Arrow. A NaN is a null."""
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise TypeError(f"column {name!r} needs a single type that Arrow has; convert it ({error})") from None


def _encode_key(series: pd.Series, name: ColumnName) -> _EncodedKey:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _EncodedKey(
            pa.array(series.array.codes), lambda codes: pd.Categorical.from_codes(codes, dtype=dtype)
        )
    if dtype.kind == "c" or isinstance(dtype, pd.SparseDtype) or series.dtype == object:
        with suppress(TypeError):  # pandas cannot group lists and dicts, but Arrow can
            return _factorize_objects(series)
    array = export_key(series, name)
    if hasattr(dtype, "__from_arrow__"):
        return _EncodedKey(array, dtype.__from_arrow__)
    return _EncodedKey(array, lambda keys: keys.to_pandas(integer_object_nulls=True).astype(dtype))


def _factorize_objects(series: pd.Series) -> _EncodedKey:
    codes, distinct_keys = pd.factorize(series.to_numpy(object))
    keys_by_code = np.append(distinct_keys, [None])  # a null has the code -1
    return _EncodedKey(
        pa.array(codes),
        lambda result_codes: pd.Series(keys_by_code[result_codes], dtype=object).astype(series.dtype),
    )


def _is_label(item: object) -> bool:
    """Return whether `item` could be a column label, so that comparing it with one gives a bool."""
    if isinstance(item, tuple):
        return all(map(_is_label, item))
    return isinstance(item, str) or not (isinstance(item, Sized | pl.Expr) or item is None)
