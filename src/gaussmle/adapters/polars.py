"""The adapter for Polars DataFrames and LazyFrames."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

import polars as pl
import pyarrow as pa
from polars.datatypes import DataTypeClass

from gaussmle.adapters import polars_series
from gaussmle.adapters.base import BatchReducer, ColumnMapper, TableAdapter, create_key_type_error
from gaussmle.adapters.polars_stream import LazyReduction
from gaussmle.adapters.selection import Column, ColumnName, Selection

type PolarsFrame = pl.DataFrame | pl.LazyFrame
type PolarsType = pl.DataType | DataTypeClass

_INTEGER128_TYPES = (pl.Int128, pl.UInt128)


class PolarsAdapter(TableAdapter):
    """Expressions and selectors may stand for column names."""

    def __init__(self, frame: PolarsFrame) -> None:
        super().__init__(frame.columns if isinstance(frame, pl.DataFrame) else frame.collect_schema().names())
        self._frame = frame
        self._computed_columns: list[pl.Expr] = []

    def is_multi_column(self, argument: object) -> bool:
        return super().is_multi_column(argument) or pl.selectors.is_selector(argument)

    def resolve_item(self, parameter: str, item: object) -> list[Column]:
        if not isinstance(item, pl.Expr):
            return super().resolve_item(parameter, item)
        if item.meta.is_column():
            return [self.get_column(item.meta.output_name())]
        # An expression is named after its input, which another argument may need unchanged.
        prefix = f"gaussmle {len(self._computed_columns)}: "
        self._computed_columns.append(item.name.prefix(prefix))
        names = self._frame.lazy().select(item).collect_schema().names()
        is_from_selector = len(names) > 1 or pl.selectors.is_selector(item)
        return [Column(name, prefix + name, is_from_selector=is_from_selector) for name in names]

    def get_struct_fields(self) -> dict[ColumnName, Sequence[str]]:
        schema = self._frame.collect_schema()
        return {
            name: list(dtype.to_schema()) for name, dtype in schema.items() if isinstance(dtype, pl.Struct)
        }

    def reduce(
        self, selection: Selection, reducer: BatchReducer, *, returns_keys: bool = True
    ) -> PolarsFrame:
        frame = self.add_computed_columns()
        result_keys = selection.keys if returns_keys else []
        if isinstance(frame, pl.DataFrame):
            return _import_result(
                reducer([_export_columns(frame, selection)], len(frame)), frame, result_keys
            )
        return _reduce_lazily(frame, selection, reducer, result_keys)

    def append_columns(self, selection: Selection, mapper: ColumnMapper) -> PolarsFrame:
        append = partial(_append_columns, selection, mapper)
        if isinstance(self._frame, pl.DataFrame):
            return append(self._frame)
        schema = append(pl.DataFrame(schema=self._frame.collect_schema())).schema
        return self._frame.map_batches(append, schema=schema, streamable=True)

    @property
    def schema(self) -> list[object]:
        frame = self._frame
        dtypes = frame.dtypes if isinstance(frame, pl.DataFrame) else frame.collect_schema().dtypes()
        return [self.column_names, dtypes]

    def get_type_name(self, column: Column) -> str:
        return str(self._frame.collect_schema()[str(column.source_name)])

    def project(self, selection: Selection) -> PolarsFrame:
        return self.add_computed_columns().select(map(_build_reference, selection.columns))

    @staticmethod
    def concat(tables: Sequence[PolarsFrame]) -> PolarsFrame:
        frames = [table for table in tables if isinstance(table, pl.DataFrame)]
        return (
            pl.concat(frames) if len(frames) == len(tables) else pl.concat(table.lazy() for table in tables)
        )

    @staticmethod
    def unify_types(tables: Sequence[PolarsFrame]) -> list[PolarsFrame]:
        schemas = [table.collect_schema() for table in tables]
        casts = []
        for index, name in enumerate(schemas[0]):
            dtypes = {schema[name] for schema in schemas}
            if len(dtypes) > 1:
                casts.append(pl.nth(index).cast(_find_common_key_type(name, dtypes)))
        return [table.with_columns(casts) if casts else table for table in tables]

    def add_computed_columns(self) -> PolarsFrame:
        return self._frame.with_columns(self._computed_columns) if self._computed_columns else self._frame


def _build_reference(column: Column) -> pl.Expr:
    reference = pl.selectors.by_name(str(column.source_name)).as_expr()  # `pl.col` would expand a pattern
    return (reference if column.field is None else reference.struct.field(column.field)).alias(
        str(column.name)
    )


def _find_common_key_type(name: str, dtypes: set[pl.DataType]) -> PolarsType:
    """Accept only strings and integers, since any other supertype could make distinct keys equal."""
    non_null_types = [dtype for dtype in dtypes if dtype != pl.Null]
    if len(non_null_types) == 1:
        return non_null_types[0]
    if all(isinstance(dtype, pl.String | pl.Categorical | pl.Enum) for dtype in non_null_types):
        return pl.String
    if all(dtype.is_integer() for dtype in non_null_types):
        empty_frames = [pl.DataFrame(schema={"key": dtype}) for dtype in non_null_types]
        supertype = pl.concat(empty_frames, how="vertical_relaxed").schema["key"]
        if supertype.is_integer():
            return supertype
    raise create_key_type_error(name, non_null_types)


def _reduce_lazily(
    frame: pl.LazyFrame, selection: Selection, reducer: BatchReducer, result_keys: Sequence[Column]
) -> pl.LazyFrame:
    projected = frame.select(pl.selectors.by_name([str(name) for name in selection.source_names]))
    empty = pl.DataFrame(schema=projected.collect_schema())
    reduce_frames = partial(_reduce_frames, selection, reducer, result_keys, empty)
    # Reducing no rows checks the types before the query runs, and gives the schema.
    schema = reduce_frames([], row_count=0).schema
    key_names = [str(key.name) for key in result_keys if key.name == key.source_name]
    return LazyReduction(projected, reduce_frames, schema, key_names).lazy()


def _reduce_frames(
    selection: Selection,
    reducer: BatchReducer,
    result_keys: Sequence[Column],
    empty: pl.DataFrame,
    frames: Iterable[pl.DataFrame],
    row_count: int | None = None,
) -> pl.DataFrame:
    """`empty` has the schema of `frames`, of which there may be none."""
    batches = (_export_columns(frame, selection) for frame in chain([empty], frames))
    return _import_result(reducer(batches, row_count), empty, result_keys)


def _append_columns(selection: Selection, mapper: ColumnMapper, frame: pl.DataFrame) -> pl.DataFrame:
    return frame.hstack(pl.DataFrame(mapper(_export_columns(frame, selection))))


def export_numbers(series: pl.Series, column: Column) -> pa.ChunkedArray:
    """Convert `series`, or its field `column.field`, to Arrow after checking that it is numeric."""
    if column.field is not None:
        series = series.struct.field(column.field)
    polars_series.require_numeric(str(column.name), series.dtype)
    return polars_series.export_numbers(series)


def export_series(series: pl.Series) -> pa.ChunkedArray:
    """Convert a column of any type to Arrow. 128-bit integers, which Arrow lacks, become strings."""
    return series.cast(_get_exportable_type(series.dtype)).to_frame().to_arrow().column(0)


def _export_columns(frame: pl.DataFrame, selection: Selection) -> pa.Table:
    keys = [export_key(_get_series(frame, key), key.name) for key in selection.keys]
    numbers = [export_numbers(_get_series(frame, column), column) for column in selection.numbers]
    return pa.Table.from_arrays([*keys, *numbers], selection.names)


def _get_series(frame: pl.DataFrame, column: Column) -> pl.Series:
    return frame.get_column(str(column.source_name))


def export_key(series: pl.Series, name: ColumnName) -> pa.ChunkedArray:
    dtype = series.dtype
    if dtype == pl.Object:
        raise TypeError(f"column {name!r} holds Python objects; convert it to a Polars type to group by it")
    if dtype.is_extension():
        return export_key(series.ext.storage(), name)
    if isinstance(dtype, pl.Categorical | pl.Enum):
        return pa.chunked_array(series.to_physical())
    if dtype.is_nested() or dtype in _INTEGER128_TYPES:
        try:
            return export_series(series)
        except pa.ArrowInvalid, pl.exceptions.InvalidOperationError:  # such as a map with 128-bit integers
            raise TypeError(
                f"key {name!r} has type {dtype}, which Arrow lacks; cast it to another type"
            ) from None
    return pa.chunked_array(series)


def _get_exportable_type(dtype: PolarsType) -> PolarsType:
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _get_exportable_type(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.List):
        return pl.List(_get_exportable_type(dtype.inner))
    if isinstance(dtype, pl.Array):
        return pl.Array(_get_exportable_type(dtype.inner), dtype.size)
    return pl.String if dtype in _INTEGER128_TYPES else dtype


def _import_result(table: pa.Table, source: pl.DataFrame, keys: Sequence[Column]) -> pl.DataFrame:
    """Convert `table` to a frame whose leading columns have the types that `keys` have in `source`."""
    frame = pl.DataFrame(table.rename_columns([str(index) for index in range(table.num_columns)]))
    frame.columns = table.column_names  # the constructor would rename a column whose name is empty
    for index, key in enumerate(keys):
        frame.replace_column(index, _restore_type(frame.to_series(index), _get_series(source, key).dtype))
    return frame


def _restore_type(series: pl.Series, dtype: PolarsType) -> pl.Series:
    """Invert `export_key`."""
    if series.dtype == dtype:
        return series
    if isinstance(dtype, pl.BaseExtension):
        return _restore_type(series, dtype.ext_storage()).ext.to(dtype)
    return series.cat.to(dtype) if isinstance(dtype, pl.Categorical | pl.Enum) else series.cast(dtype)
