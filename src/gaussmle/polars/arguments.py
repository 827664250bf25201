"""Exports the Series that a UDF receives as the arguments of kernels."""

from collections.abc import Sequence

import polars as pl

from gaussmle.adapters.polars_series import export_fit_fields, export_numbers
from gaussmle.core.specs import ParameterType
from gaussmle.kernels.arguments import Argument
from gaussmle.kernels.inputs import InputColumns, create_fit_inputs, create_value_inputs
from gaussmle.polars.operations import FunctionCall, Spec


def export_inputs(values: pl.Series, weights: pl.Series | None = None) -> InputColumns:
    """Export fits, or values with optional weights."""
    if isinstance(values.dtype, pl.Struct):
        return create_fit_inputs(export_fit_fields(values))
    if weights is None:
        return create_value_inputs(export_numbers(values))
    return create_value_inputs(export_numbers(values), export_numbers(weights), weights.name)


def export_arguments(call: FunctionCall, spec: Spec, columns: Sequence[pl.Series]) -> list[Argument]:
    """Return an argument for each parameter of `spec`: a constant of `call`, or one of `columns`."""
    arguments: dict[str, Argument] = dict(call.constants)
    for parameter, column in zip(call.get_column_parameters(spec), columns, strict=True):
        is_fit = parameter.type == ParameterType.FIT
        arguments[parameter.name] = export_fit_fields(column) if is_fit else export_numbers(column)
    return [arguments[parameter.name] for parameter in spec.parameters]
