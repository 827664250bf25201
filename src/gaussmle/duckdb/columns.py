"""Builds the COLUMN records of a function's parameters, with their error messages."""

import math
from collections.abc import Sequence
from functools import cache

from gaussmle.core.schema import REQUIRED_FIELDS, Fit
from gaussmle.core.specs import Parameter, ParameterType
from gaussmle.duckdb import capi
from gaussmle.duckdb.records import COLUMN, ColumnKind
from gaussmle.duckdb.static_memory import create_c_string, create_c_string_array, create_record
from gaussmle.errors import NUMERIC_CAST_HINT, ErrorCode, format_non_numeric_message
from gaussmle.jit.types import Address, RecordArray

_FIT_HINT = "pass the result of gauss_fit, or struct_pack(n, mean, variance)"
_CAST_HINTS = {"INTERVAL": "cast a duration to a unit first, such as seconds with epoch(x)"}

_COLUMN_KINDS = {
    ParameterType.NUMBER: ColumnKind.NUMBER,
    ParameterType.DOUBLE_DOUBLE: ColumnKind.DOUBLE_DOUBLE,
    ParameterType.FLAG: ColumnKind.FLAG,
    ParameterType.CHOICE: ColumnKind.CHOICE,
}
# The errors that the kernels of holistic aggregates report, by the name of a parameter that they concern.
_HOLISTIC_ERRORS = {
    "weights": ErrorCode.INVALID_WEIGHT,
    "low": ErrorCode.REVERSED_BOUNDS,
    "high": ErrorCode.REVERSED_BOUNDS,
}


def build_columns(parameters: Sequence[Parameter], null_values: Sequence[float | None]) -> list[RecordArray]:
    """Build the columns of a function of the catalog.

    A null argument is replaced by its parameter's entry in `null_values`. If that is None, the row is null.
    """
    columns = []
    input_index = 0
    for argument_index, (parameter, null_value) in enumerate(zip(parameters, null_values, strict=True)):
        if parameter.type == ParameterType.FIT:
            columns += _build_fit_columns(parameter.name, argument_index, input_index, null_value)
        else:
            columns.append(_build_scalar_column(parameter, argument_index, input_index, null_value))
        input_index += parameter.input_count
    return columns


def build_column(
    name: str,
    kind: ColumnKind,
    argument_index: int,
    input_index: int,
    *,
    null_value: float | None = None,
    error_code: ErrorCode = ErrorCode.OK,
) -> RecordArray:
    # The message for reversed bounds, or for an invalid fit, shows several columns.
    is_named = error_code in (ErrorCode.REVERSED_BOUNDS, ErrorCode.INVALID_FIT)
    is_first = input_index == 0 or not is_named
    return create_record(
        COLUMN,
        kind=kind,
        argument_index=argument_index,
        input_index=input_index,
        skips_nulls=null_value is None,
        null_value=null_value or 0.0,
        type_messages=_create_type_messages(name),
        error_code=error_code,
        value_label=create_c_string((", got " if is_first else ", ") + (f"{name}=" if is_named else "")),
    )


def _build_scalar_column(
    parameter: Parameter, argument_index: int, input_index: int, null_value: float | None
) -> RecordArray:
    column = build_column(
        parameter.name,
        _COLUMN_KINDS[parameter.type],
        argument_index,
        input_index,
        null_value=null_value,
        error_code=parameter.error or _HOLISTIC_ERRORS.get(parameter.name, ErrorCode.OK),
    )
    default = parameter.default
    column["default"] = parameter.choices.index(default) if isinstance(default, str) else default or 0.0
    if parameter.type == ParameterType.CHOICE:
        column["names"] = create_c_string_array(parameter.choices)
        column["choice_message"] = create_c_string(f"{parameter.message}, got ")
    return column


def _build_fit_columns(
    name: str, argument_index: int, first_input_index: int, null_n: float | None
) -> list[RecordArray]:
    """`null_n` is the n of a null fit: 0 to read it as the empty fit, or None to make the row null."""
    # Parquet and CSV files from pandas have nulls for NaNs, and such a fit must not be skipped.
    null_values = {"n": null_n, "mean": math.nan, "variance": math.nan, "mean_correction": 0.0}
    columns = []
    for field_index, field in enumerate(Fit._fields):
        column = build_column(
            f"{name}.{field}",
            ColumnKind(ColumnKind.FIT_N + field_index),
            argument_index,
            first_input_index + field_index,
            null_value=null_values[field],
            error_code=ErrorCode.INVALID_FIT if field in ("n", "variance") else ErrorCode.OK,
        )
        column["names"] = create_c_string_array(Fit._fields)
        column["fit_type_messages"] = _create_fit_type_messages(name)
        column["unnamed_fields_message"] = create_c_string(
            f"{name} is a struct without field names; {_FIT_HINT}"
        )
        if field in REQUIRED_FIELDS:
            column["missing_field_message"] = create_c_string(
                f"{name} has no field {field}, so it is not a fit; {_FIT_HINT}"
            )
        columns.append(column)
    return columns


@cache
def _create_type_messages(name: str) -> Address:
    return create_c_string_array(
        format_non_numeric_message(name, type_name, _CAST_HINTS.get(type_name, NUMERIC_CAST_HINT))
        for type_name in capi.TYPE_NAMES
    )


@cache
def _create_fit_type_messages(name: str) -> Address:
    return create_c_string_array(
        f"{name} has type {type_name}, but must be a fit; {_FIT_HINT}" for type_name in capi.TYPE_NAMES
    )
