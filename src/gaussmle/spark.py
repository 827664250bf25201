"""`fit` and `merge` for Spark DataFrames. Install gaussmle on the executors too.

The kernel reduces each partition. Only the partial aggregates are shuffled, with their means unrounded.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa
lazy from pyspark.errors import PySparkTypeError
lazy from pyspark.sql import Column as SparkColumn
lazy from pyspark.sql import DataFrame, functions, types
lazy from pyspark.sql.pandas.types import to_arrow_type

from gaussmle.adapters.base import create_key_type_error
from gaussmle.adapters.selection import Column, ColumnName, ColumnResolver, Selection
from gaussmle.api.arguments import (
    LABEL_COLUMN,
    resolve_fit_columns,
    resolve_merge_columns,
    validate_same_keys,
)
from gaussmle.api.distributed import InputReader, TwoPhaseAggregation, require_numeric
from gaussmle.api.reducers import ValueReader, read_fit_inputs
from gaussmle.core.schema import FIT_FIELDS
from gaussmle.errors import format_value
from gaussmle.extras import require_extra

require_extra("spark", "pyspark")

__all__ = ["fit", "merge"]

type ColumnNames = str | Sequence[str]

_DURATION_HINT = "measure it in a unit first, as in CAST(CAST(x AS INTERVAL SECOND) AS DECIMAL(38, 6))"


def fit(
    df: DataFrame, value: ColumnNames, by: ColumnNames | None = None, *, weights: str | None = None
) -> DataFrame:
    """Fit a normal distribution to each group of a Spark DataFrame, as `gaussmle.fit` does.

    Parameters
    ----------
    df
        A Spark DataFrame that is not streaming. Install gaussmle on the executors too.
    value
        The name of a numeric or boolean column. A list gives a row per group and column, with the name in
        `column`.
    by
        The name of the key column, or a list of names.
    weights
        The name of a column of frequencies.

    Returns
    -------
    DataFrame
        A lazy frame of the keys, then `n`, `mean`, `variance` (ddof=0), `loglik` and `mean_correction`. A
        group without values has an `n` of 0, and its other fields are null.

    Examples
    --------
    >>> from pyspark.sql import SparkSession
    >>> import gaussmle.spark
    >>> df = SparkSession.builder.getOrCreate().range(4).selectExpr("id % 2 AS k", "id AS x")
    >>> gaussmle.spark.fit(df, "x", by="k").sort("k").select("k", "n", "mean").collect()
    [Row(k=0, n=2.0, mean=1.0), Row(k=1, n=2.0, mean=2.0)]
    """
    columns = resolve_fit_columns(_SparkColumnResolver(df), value, by, weights)
    return _aggregate_frame(df, columns.selection, ValueReader.from_columns(columns), columns.labels)


def merge(fits: DataFrame | Sequence[DataFrame], by: ColumnNames | None = None) -> DataFrame:
    """Combine the fits in Spark DataFrames into one fit per group, as `gaussmle.merge` does.

    Parameters
    ----------
    fits
        A Spark DataFrame with flat fits or one column of fits, or a list of such frames.
    by
        The name of the key column, or a list of names. A column named `column` is always a key.

    Returns
    -------
    DataFrame
        A lazy frame of flat fits, as from `fit`. Null and empty fits are skipped.

    Examples
    --------
    >>> from pyspark.sql import SparkSession
    >>> import gaussmle.spark
    >>> df = SparkSession.builder.getOrCreate().range(4).selectExpr("id % 2 AS k", "id AS x")
    >>> fits = gaussmle.spark.fit(df, "x", by="k")
    >>> gaussmle.spark.merge(fits).select("n", "mean", "variance").collect()
    [Row(n=4.0, mean=1.5, variance=1.25)]
    """
    if isinstance(fits, list | tuple) and fits:
        return _merge_list(fits, by)
    return _aggregate_frame(
        fits, resolve_merge_columns(_SparkColumnResolver(fits), by), read_fit_inputs, None
    )


def _merge_list(frames: Sequence[DataFrame], by: ColumnNames | None) -> DataFrame:
    """Merge the union of the frames. A union could round fields of different types, so those merge first."""
    selections = [resolve_merge_columns(_SparkColumnResolver(frame), by) for frame in frames]
    key_names = validate_same_keys(selections)
    for name in key_names:
        _validate_common_key_type(name, [frame.schema[name].dataType for frame in frames])

    frames_by_layout = defaultdict(list)
    for frame, selection in zip(frames, selections, strict=True):
        projected = frame.select(
            *(_build_reference(column).alias(column.name) for column in selection.columns)
        )
        frames_by_layout[tuple(projected.dtypes[len(key_names) :])].append(projected)

    def merge_union(parts: Sequence[DataFrame]) -> DataFrame:
        return merge(functools.reduce(lambda left, right: left.union(right), parts), by)

    results = [merge_union(parts) for parts in frames_by_layout.values()]
    return results[0] if len(results) == 1 else merge_union(results)


def _validate_common_key_type(name: ColumnName, dtypes: Sequence[types.DataType]) -> None:
    """Reject types whose supertype could make distinct keys equal, such as bigint and double."""
    non_null_types = [dtype for dtype in dtypes if not isinstance(dtype, types.NullType)]
    type_names = {dtype.simpleString() for dtype in non_null_types}
    if len(type_names) > 1 and not all(isinstance(dtype, types.IntegralType) for dtype in non_null_types):
        raise create_key_type_error(name, type_names)


class _SparkColumnResolver(ColumnResolver):
    def __init__(self, df: DataFrame) -> None:
        if not isinstance(df, DataFrame):
            raise TypeError(f"the first argument must be a Spark DataFrame, not {format_value(df)}")
        if df.isStreaming:
            raise ValueError(
                "cannot fit a streaming DataFrame; fit each micro-batch in foreachBatch, and merge the fits"
            )
        super().__init__(df.columns)
        self._schema = df.schema

    def get_struct_fields(self) -> dict[ColumnName, Sequence[str]]:
        return {
            field.name: field.dataType.names
            for field in self._schema
            if isinstance(field.dataType, types.StructType)
        }


def _aggregate_frame(
    df: DataFrame, selection: Selection, read_inputs: InputReader, labels: list[str] | None
) -> DataFrame:
    result_types = dict.fromkeys(FIT_FIELDS, types.DoubleType())
    if labels:
        result_types = {LABEL_COLUMN: types.StringType()} | result_types
    key_count = len(selection.keys)
    key_names = selection.names[:key_count]
    _validate_key_names(df, key_names, list(result_types))

    rows = _select_columns(df, selection)
    column_types = [field.dataType for field in rows.schema]
    key_types = column_types[:key_count]
    number_types = list(map(_get_arrow_number_type, selection.numbers, column_types[key_count:], strict=True))
    aggregation = TwoPhaseAggregation(selection, number_types, read_inputs, labels)

    partial_types = key_types + [types.DoubleType()] * aggregation.moment_count
    partial_schema = _build_schema([str(index) for index in range(len(partial_types))], partial_types)
    partials = rows.mapInArrow(aggregation.aggregate_rows, partial_schema)
    if key_count:
        partials = partials.repartition(*partials.columns[:key_count])
    else:  # the single group has a result row even if the input is empty
        identity = df.sparkSession.range(1).select(*[functions.lit(0.0)] * aggregation.moment_count)
        partials = partials.union(identity).repartition(1)
    result_schema = _build_schema([*key_names, *result_types], [*key_types, *result_types.values()])
    return partials.mapInArrow(aggregation.merge_partials, result_schema)


def _validate_key_names(df: DataFrame, key_names: Sequence[str], result_names: Sequence[str]) -> None:
    for name in key_names:
        if name.lower() in result_names and not _is_case_sensitive(df):
            raise ValueError(
                f"key {name!r} has the name of a result column, as Spark ignores case; rename it"
            )


def _is_case_sensitive(df: DataFrame) -> bool:
    return df.sparkSession.conf.get("spark.sql.caseSensitive").lower() == "true"


def _validate_key_type(name: ColumnName, dtype: types.DataType) -> None:
    untransferable_types = (
        types.CharType | types.VarcharType | types.YearMonthIntervalType | types.CalendarIntervalType
    )
    for leaf_type in _find_leaf_types(dtype):
        if "collate" in leaf_type.simpleString().split() or isinstance(leaf_type, types.VariantType):
            reason = "keys are compared as bytes"
        elif isinstance(leaf_type, untransferable_types):
            reason = "Spark cannot pass it to Python"
        else:
            continue
        raise TypeError(
            f"key {name!r} holds the type {leaf_type.simpleString()}, but {reason}; cast it to string"
        )


def _find_leaf_types(dtype: types.DataType) -> list[types.DataType]:
    if isinstance(dtype, types.MapType):
        return _find_leaf_types(dtype.keyType) + _find_leaf_types(dtype.valueType)
    if isinstance(dtype, types.ArrayType):
        return _find_leaf_types(dtype.elementType)
    if isinstance(dtype, types.StructType):
        return [leaf_type for field in dtype for leaf_type in _find_leaf_types(field.dataType)]
    return [dtype]


def _select_columns(df: DataFrame, selection: Selection) -> DataFrame:
    for key in selection.keys:
        _validate_key_type(key.name, df.schema[key.source_name].dataType)
    columns = [
        _canonicalize_key(_build_reference(key), df.schema[key.source_name].dataType)
        for key in selection.keys
    ]
    columns += map(_build_reference, selection.numbers)
    return df.select(*(column.alias(f"c{index}") for index, column in enumerate(columns)))


def _build_reference(column: Column) -> SparkColumn:
    reference = functions.col("`" + str(column.source_name).replace("`", "``") + "`")
    return reference if column.field is None else reference[column.field]


def _canonicalize_key(key: SparkColumn, dtype: types.DataType) -> SparkColumn:
    """Sort the entries of the maps in `key`, so that keys that Spark considers equal have equal bytes."""
    if isinstance(dtype, types.MapType):
        map_keys = functions.array_sort(functions.map_keys(key))
        map_values = functions.transform(
            map_keys, lambda map_key: _canonicalize_key(key[map_key], dtype.valueType)
        )
        return functions.map_from_arrays(map_keys, map_values)
    if isinstance(dtype, types.ArrayType):
        return functions.transform(key, lambda item: _canonicalize_key(item, dtype.elementType))
    if isinstance(dtype, types.StructType):
        fields = [_canonicalize_key(key[field.name], field.dataType).alias(field.name) for field in dtype]
        return functions.when(key.isNotNull(), functions.struct(*fields))
    return key


def _get_arrow_number_type(column: Column, dtype: types.DataType) -> pa.DataType:
    """Return the Arrow type in which a numeric column arrives, or raise a TypeError for any other column."""
    try:
        arrow_type = to_arrow_type(dtype, timezone="UTC")
    except PySparkTypeError:
        arrow_type = pa.binary()  # a type that Arrow lacks is not numeric
    require_numeric(column.name, arrow_type, dtype.simpleString(), _DURATION_HINT)
    return arrow_type


def _build_schema(names: Sequence[str], dtypes: Sequence[types.DataType]) -> types.StructType:
    return types.StructType(
        [types.StructField(name, dtype) for name, dtype in zip(names, dtypes, strict=True)]
    )
