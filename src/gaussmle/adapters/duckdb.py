"""The adapter for DuckDB relations. Its results are pyarrow Tables."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple, cast

import pyarrow as pa
from duckdb import DuckDBPyRelation
from duckdb.sqltypes import DuckDBPyType
lazy import pyarrow.compute as pc

from gaussmle.adapters.arrow import BATCH_SIZE, ArrowAdapter, concat_columns, read_batches
from gaussmle.adapters.base import BatchReducer, ColumnMapper, TableAdapter
from gaussmle.adapters.selection import Column, ColumnName, Selection, find_duplicate
from gaussmle.errors import ErrorCode
from gaussmle.kernels.dtypes import INT128, UINT128, require_numeric

# The Arrow export drops the offset of a TIMETZ, and gives a large UHUGEINT the wrong sign. This pattern finds
# both in the name of a type. Its group matches quoted text, which is to be skipped.
_LOSSY_TYPE_PATTERN = re.compile(r"""('[^']*'|"[^"]*")|\b(?:UHUGEINT|TIME WITH TIME ZONE)(?=$|[,)\[])""")
# True if the type of {0} has a collation: every collation equates or reorders one of these pairs.
_HAS_COLLATION_SQL = (
    "cast_to_type('B', {0}) >= cast_to_type('a', {0}) "
    "OR cast_to_type('\u00e1', {0}) <= cast_to_type('b', {0}) "
    "OR cast_to_type('\u00e1', {0}) = cast_to_type('a\u0301', {0})"
)
# Arrow stores the time part of an interval as 64-bit nanoseconds.
_MAX_INTERVAL_HOURS = 2**63 // (3600 * 10**9)
_MAX_DECIMAL256_DIGITS = 76
_UHUGEINT_DIGITS = 39
_INTEGER128_TYPES = {"hugeint": INT128, "uhugeint": UINT128}
_DURATION_HINT = "measure it in a unit first, as in epoch(x), which gives seconds"


class _Leaf(NamedTuple):
    """A non-nested type inside a possibly nested one."""

    sql: str  # an expression of that type
    type_id: str


class RelationAdapter(TableAdapter):
    def __init__(self, relation: DuckDBPyRelation) -> None:
        super().__init__(relation.columns)
        self._types = dict(zip(self.column_names, relation.types, strict=True))
        if find_duplicate(list(map(_fold_case, self.column_names))) is not None:
            # DuckDB renames a second x to x_1, which hides a column of that name. Positions are reliable only
            # after a projection, since a join counts its USING columns twice.
            positions = range(1, len(self.column_names) + 1)
            relation = relation.project("*").project(
                ", ".join(f"#{index} AS c{index}" for index in positions)
            )
        self._relation = relation
        self._identifiers = dict(zip(self.column_names, relation.columns, strict=True))

    def get_column(self, name: ColumnName) -> Column:
        column = super().get_column(name)
        if list(map(_fold_case, self.column_names)).count(_fold_case(name)) > 1:
            raise ValueError(
                f"several columns are named {name!r}, as DuckDB ignores case; rename all but one"
            )
        return column

    def get_struct_fields(self) -> dict[ColumnName, Sequence[str]]:
        return {
            name: list(dict(_get_children(dtype)))
            for name, dtype in self._types.items()
            if dtype.id == "struct"
        }

    def reduce(self, selection: Selection, reducer: BatchReducer, *, returns_keys: bool = True) -> pa.Table:
        key_expressions = [self._build_canonical_key(key) for key in selection.keys]
        with closing(self._read_batches(selection, key_expressions)) as batches:
            result = reducer(batches, None)
        return self._restore_types(result, selection.keys) if returns_keys else result

    def append_columns(self, selection: Selection, mapper: ColumnMapper) -> pa.Table:
        columns = [self.get_column(name) for name in self.column_names]
        expressions = [self._build_reference(column) for column in columns]
        with closing(self._read_batches(selection._replace(keys=columns), expressions)) as batches:
            table = pa.concat_tables(batches)
        original = self._restore_types(table.select(range(len(columns))), columns)
        numbers = table.select(range(len(columns), table.num_columns))
        for key in selection.keys:
            self._build_canonical_key(key)  # sets `has_custom_key_equality`
        keys = original.select([self.column_names.index(key.source_name) for key in selection.keys])
        return concat_columns(original, mapper(concat_columns(keys, numbers)))

    concat = staticmethod(ArrowAdapter.concat)
    unify_types = staticmethod(ArrowAdapter.unify_types)

    def _get_type(self, column: Column) -> DuckDBPyType:
        dtype = self._types[column.source_name]
        return dtype if column.field is None else dict(_get_children(dtype))[column.field]

    def _build_reference(self, column: Column) -> str:
        identifier = '"' + self._identifiers[column.source_name].replace('"', '""') + '"'
        return identifier if column.field is None else f"({identifier})['{column.field}']"

    def _build_canonical_key(self, key: Column) -> str:
        """Build SQL for a key whose bytes are equal wherever DuckDB considers `key` equal."""
        sql = self._build_reference(key)
        leaves = list(_find_leaves(f"any_value({sql})", self._get_type(key)))
        if any(leaf.type_id in ("interval", "variant") for leaf in leaves) or self._has_collation(leaves):
            self.has_custom_key_equality = True
            return f"first({sql}) OVER (PARTITION BY {sql})"
        return sql

    def _has_collation(self, leaves: Sequence[_Leaf]) -> bool:
        conditions = [_HAS_COLLATION_SQL.format(leaf.sql) for leaf in leaves if leaf.type_id == "varchar"]
        if not conditions:
            return False
        [(has_collation,)] = self._relation.limit(0).aggregate(" OR ".join(conditions)).fetchall()
        return bool(has_collation)

    def _read_batches(self, selection: Selection, key_expressions: Sequence[str]) -> Generator[pa.Table]:
        expressions = [
            _build_lossless_export(sql, self._get_type(key))
            for sql, key in zip(key_expressions, selection.keys, strict=True)
        ]
        for column in selection.numbers:
            sql = self._build_reference(column)
            expressions.append(f"{sql}::VARCHAR" if self._get_type(column).id == "bignum" else sql)
        projection = ", ".join(f"{sql} AS c{index}" for index, sql in enumerate(expressions))
        # The connection refuses other queries until the reader is closed.
        with self._relation.project(projection).to_arrow_reader(BATCH_SIZE) as reader:
            for batch in read_batches(reader):
                arrays = batch.columns
                for index, column in enumerate(selection.numbers, len(selection.keys)):
                    arrays[index] = _import_numbers(arrays[index], column, self._get_type(column))
                yield pa.Table.from_arrays(arrays, selection.names)

    def _restore_types(self, table: pa.Table, columns: Sequence[Column]) -> pa.Table:
        """Give the leading columns of `table` the Arrow types that best match those of `columns`."""
        for index, column in enumerate(columns):
            array = table.column(index)
            match self._get_type(column).id:
                case "uhugeint":
                    dtype = pa.decimal256(_UHUGEINT_DIGITS)
                case "enum":  # DuckDB does not mark its dictionary as ordered
                    dtype = pa.dictionary(array.type.index_type, array.type.value_type, ordered=True)
                case _:
                    continue
            table = table.set_column(index, column.name, array.cast(dtype))
        return table


def _fold_case(name: ColumnName) -> bytes:
    """Fold ASCII letters only, as DuckDB does in identifiers."""
    return str(name).encode().lower()


def _get_children(dtype: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    return cast("list[tuple[str, DuckDBPyType]]", dtype.children)


def _find_leaves(sql: str, dtype: DuckDBPyType) -> Iterator[_Leaf]:
    match dtype.id:
        case "list" | "array":
            yield from _find_leaves(f"({sql})[1]", dict(_get_children(dtype))["child"])
        case "map":
            for function, (_, child) in zip(("map_keys", "map_values"), _get_children(dtype), strict=True):
                yield from _find_leaves(f"{function}({sql})[1]", child)
        case "struct" | "tuple":
            for position, (_, child) in enumerate(_get_children(dtype), 1):
                yield from _find_leaves(f"struct_extract_at({sql}, {position})", child)
        case "union":
            _tag, *members = _get_children(dtype)
            for name, child in members:
                escaped_name = name.replace("'", "''")
                yield from _find_leaves(f"union_extract({sql}, '{escaped_name}')", child)
        case type_id:
            yield _Leaf(sql, type_id)


def _build_lossless_export(sql: str, dtype: DuckDBPyType) -> str:
    """Wrap `sql` in a conversion if the Arrow export would change its values."""
    if dtype.id == "interval":
        overflows = f"abs(hour({sql})) >= {_MAX_INTERVAL_HOURS}"
        return f"CASE WHEN {overflows} THEN normalized_interval({sql}) ELSE {sql} END"
    lossless_type = _LOSSY_TYPE_PATTERN.sub(lambda match: match[1] or "VARCHAR", str(dtype))
    return sql if lossless_type == str(dtype) else f"CAST({sql} AS {lossless_type})"


def _import_numbers(array: pa.ChunkedArray, column: Column, dtype: DuckDBPyType) -> pa.ChunkedArray:
    """Convert an exported column to a numeric type that the kernel reads. A BIGNUM arrives as text."""
    if integer_type := _INTEGER128_TYPES.get(dtype.id):
        array = pa.chunked_array([chunk.view(integer_type) for chunk in array.chunks], integer_type)
    elif dtype.id == "bignum":
        max_length = pc.max(pc.binary_length(array.cast(pa.large_string()))).as_py() or 0
        if max_length > _MAX_DECIMAL256_DIGITS:
            raise ValueError(f"column {column.name!r}: {ErrorCode.TOO_MANY_DIGITS.message}")
        array = array.cast(pa.decimal256(_MAX_DECIMAL256_DIGITS))
    require_numeric(column.name, array.type, dtype, _DURATION_HINT)
    return array
