"""Conversion of a catalog function's arguments to the float64 inputs of its compiled code."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gaussmle.core.double_double import DoubleDouble
from gaussmle.core.schema import Fit, is_invalid_fit, is_invalid_weight
from gaussmle.core.specs import HolisticAggregateSpec, Parameter, ParameterType
from gaussmle.errors import ErrorCode
from gaussmle.jit.types import Float64Array, ValidityMask
from gaussmle.kernels.arrow import ArrowArray
from gaussmle.kernels.inputs import (
    NO_NULLS,
    create_fit_inputs,
    create_invalid_fit_error,
    find_first_row,
    intersect_validity,
    to_floats,
)

# A column of numbers, the fields of a column of fits, or a constant: a number, a flag or a choice.
type Argument = ArrowArray | Mapping[str, ArrowArray] | DoubleDouble[float] | bool | str
# A column, or a constant for all rows.
type ProgramInput = Float64Array | float


class ProgramInputs(NamedTuple):
    columns: list[ProgramInput]
    validity: ValidityMask


def convert_arguments(parameters: Sequence[Parameter], arguments: Sequence[Argument]) -> ProgramInputs:
    """A row is null if any of its arguments is."""
    return _concatenate_inputs(list(map(_convert_argument, parameters, arguments, strict=True)))


def convert_holistic_arguments(spec: HolisticAggregateSpec, arguments: Sequence[Argument]) -> ProgramInputs:
    """Like `convert_arguments`, but a null is replaced where `spec.if_null` has a number for it."""
    converted = []
    for parameter, argument, null_value in zip(spec.parameters, arguments, spec.if_null, strict=True):
        inputs = _convert_argument(parameter, argument)
        converted.append(inputs if null_value is None else _fill_nulls(inputs, [null_value, 0.0]))
    return _concatenate_inputs(converted)


def create_argument_error(
    code: ErrorCode, parameters: Sequence[Parameter], inputs: ProgramInputs
) -> ValueError:
    """Build the exception for a function's error code. It finds the invalid row again, to show its values."""
    columns = iter(np.broadcast_arrays(*map(np.atleast_1d, inputs.columns)))
    by_name = {
        parameter.name: [next(columns) for _ in range(parameter.input_count)] for parameter in parameters
    }
    if code == ErrorCode.REVERSED_BOUNDS:
        low, low_correction = by_name["low"]
        high, high_correction = by_name["high"]
        is_reversed = (low > high) | ((low == high) & (low_correction > high_correction))
        index = find_first_row(is_reversed & (by_name["weights"][0] != 0), inputs.validity)
        return ValueError(f"{code.message}, got low={low[index]} and high={high[index]}")
    for parameter in parameters:
        values = by_name[parameter.name][0]
        if code == ErrorCode.INVALID_FIT and parameter.type == ParameterType.FIT:
            variance = by_name[parameter.name][Fit._fields.index("variance")]
            index = find_first_row(is_invalid_fit(values, variance), inputs.validity)
            if is_invalid_fit(values[index], variance[index]):
                return create_invalid_fit_error(values, variance, inputs.validity)
        is_weights = code == ErrorCode.INVALID_WEIGHT and parameter.name == "weights"
        if is_weights or code == parameter.error:
            is_invalid = parameter.is_invalid or is_invalid_weight
            return ValueError(
                f"{code.message}, got {values[find_first_row(is_invalid(values), inputs.validity)]}"
            )
    return ValueError(code.message)


def _convert_argument(parameter: Parameter, argument: Argument) -> ProgramInputs:
    if isinstance(argument, str):
        return ProgramInputs([float(parameter.choices.index(argument))], NO_NULLS)
    if isinstance(argument, bool):
        return ProgramInputs([float(argument)], NO_NULLS)
    if isinstance(argument, DoubleDouble):
        return ProgramInputs(list(argument[: parameter.input_count]), NO_NULLS)
    if isinstance(argument, Mapping):
        fits = _convert_fits(argument)
        return _fill_nulls(fits, [0.0] * parameter.input_count) if parameter.is_null_empty else fits
    floats = to_floats(argument)
    parts: list[ProgramInput] = [floats.high, floats.low if len(floats.low) else 0.0]
    return ProgramInputs(parts[: parameter.input_count], floats.valid)


def _convert_fits(fields: Mapping[str, ArrowArray]) -> ProgramInputs:
    """The inputs are in the order of the fields of `Fit`."""
    fits = create_fit_inputs(fields)
    n = to_floats(fits.weight)
    mean = to_floats(fits.value)
    variance = to_floats(fits.variance)
    correction = 0.0 if fits.low is None else to_floats(fits.low).high
    return ProgramInputs([n.high, mean.high, variance.high, correction], n.valid)


def _fill_nulls(inputs: ProgramInputs, null_values: Sequence[float]) -> ProgramInputs:
    if not len(inputs.validity):
        return inputs
    pairs = zip(inputs.columns, null_values, strict=True)
    return ProgramInputs([np.where(inputs.validity, column, value) for column, value in pairs], NO_NULLS)


def _concatenate_inputs(arguments: Sequence[ProgramInputs]) -> ProgramInputs:
    columns = [column for argument in arguments for column in argument.columns]
    return ProgramInputs(columns, intersect_validity(*(argument.validity for argument in arguments)))
