"""The adapter for pyarrow's tables, streams and datasets."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress

import pyarrow as pa
lazy import pyarrow.dataset as ds

from gaussmle.adapters.base import BatchReducer, ColumnMapper, TableAdapter, create_key_type_error
from gaussmle.adapters.selection import Column, ColumnName, Selection
from gaussmle.kernels.arrow import decode_run_ends
from gaussmle.kernels.dtypes import require_numeric

# The rows per batch to request from a source that streams.
BATCH_SIZE = 1 << 19
_PLAIN_TYPES = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class ArrowAdapter(TableAdapter):
    def __init__(self, data: pa.Table | pa.RecordBatchReader | ds.Dataset) -> None:
        super().__init__(data.schema.names)
        self._data = data

    def get_struct_fields(self) -> dict[ColumnName, Sequence[str]]:
        return {field.name: field.type.names for field in self._data.schema if pa.types.is_struct(field.type)}

    def reduce(self, selection: Selection, reducer: BatchReducer, *, returns_keys: bool = True) -> pa.Table:
        if isinstance(self._data, pa.Table):
            return reducer([select_columns(self._data, selection)], len(self._data))
        with closing(read_batches(self._open_reader(selection.source_names))) as batches:
            return reducer((select_columns(batch, selection) for batch in batches), None)

    def append_columns(self, selection: Selection, mapper: ColumnMapper) -> pa.Table:
        table = self._data
        if not isinstance(table, pa.Table):
            with self._open_reader(None) as reader:
                table = reader.read_all()
        return concat_columns(table, mapper(select_columns(table, selection)))

    @property
    def schema(self) -> pa.Schema | None:
        return self._data.schema if isinstance(self._data, pa.Table) else None

    def get_type_name(self, column: Column) -> str:
        return str(self._data.schema.field(column.source_name).type)

    def project(self, selection: Selection) -> pa.Table:
        return select_columns(self._data, selection)

    @staticmethod
    def concat(tables: Sequence[pa.Table | pa.RecordBatch]) -> pa.Table:
        return pa.concat_tables(
            pa.table(part) if isinstance(part, pa.RecordBatch) else part for part in tables
        )

    @staticmethod
    def unify_types(tables: Sequence[pa.Table]) -> list[pa.Table]:
        names = tables[0].column_names
        columns = [_unify_key(name, [table[name] for table in tables]) for name in names]
        return [pa.Table.from_arrays(list(arrays), names) for arrays in zip(*columns, strict=True)]

    def _open_reader(self, column_names: list[ColumnName] | None) -> pa.RecordBatchReader:
        """Open a stream that has at least `column_names`, or all columns for None."""
        if isinstance(self._data, pa.RecordBatchReader):
            return self._data
        scanner = self._data.scanner(
            columns=column_names, batch_size=BATCH_SIZE, batch_readahead=4, fragment_readahead=2
        )
        return scanner.to_reader()


def read_batches(reader: pa.RecordBatchReader) -> Generator[pa.Table]:
    """Yield each batch as a table, after an empty one that carries the schema even if no batch follows.

    Once reading has started, closing the generator closes `reader`. Otherwise an exception's traceback would
    keep it open, and with it the connection that it may read from.
    """
    yield pa.Table.from_batches([], reader.schema)
    with reader:
        for batch in reader:
            yield pa.Table.from_batches([batch])


def select_columns(table: pa.Table, selection: Selection) -> pa.Table:
    keys = [table.column(key.source_name) for key in selection.keys]
    numbers = [extract_numbers(table.column(column.source_name), column) for column in selection.numbers]
    return pa.Table.from_arrays([*keys, *numbers], selection.names)


def extract_numbers(array: pa.ChunkedArray, column: Column) -> pa.ChunkedArray:
    """Return `array`, or its field `column.field`, after checking that it is numeric."""
    if column.field is not None:
        array = array.flatten()[array.type.names.index(column.field)]
    require_numeric(column.name, array.type)
    return array


def concat_columns(left: pa.Table, right: pa.Table) -> pa.Table:
    for field, column in zip(right.schema, right.columns, strict=True):
        left = left.append_column(field, column)
    return left


def decode_key(key: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove a dictionary, run-end or view layout, which keeps equal keys from having a common type."""
    dtype = key.type
    if pa.types.is_dictionary(dtype):
        value_type = _PLAIN_TYPES.get(dtype.value_type, dtype.value_type)
        chunks = [chunk.dictionary.cast(value_type).take(chunk.indices) for chunk in key.chunks]
        return pa.chunked_array(chunks, value_type)
    if pa.types.is_run_end_encoded(dtype):
        return decode_key(pa.chunked_array(map(decode_run_ends, key.chunks), dtype.value_type))
    return key.cast(_PLAIN_TYPES[dtype]) if dtype in _PLAIN_TYPES else key


def _unify_key(name: str, keys: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    if all(key.type == keys[0].type for key in keys):
        return keys
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
        decoded_keys = list(map(decode_key, keys))
        schemas = [pa.schema({name: key.type}) for key in decoded_keys]
        common_type = pa.unify_schemas(schemas, promote_options="permissive").field(name).type
        # Arrow's casts raise rather than round, except from a decimal to a float.
        has_decimal = any(_contains_type(key.type, pa.types.is_decimal) for key in decoded_keys)
        if not (has_decimal and _contains_type(common_type, pa.types.is_floating)):
            return [key.cast(common_type) for key in decoded_keys]
    raise create_key_type_error(name, [key.type for key in keys])


def _contains_type(dtype: pa.DataType, predicate: Callable[[pa.DataType], bool]) -> bool:
    child_types = (dtype.field(index).type for index in range(dtype.num_fields))
    return predicate(dtype) or any(_contains_type(child_type, predicate) for child_type in child_types)
