"""Compiles the holistic aggregates, which need all of a group's rows at once, to C functions.

Each is called as `aggregate(rows, row_count, scratch, options, result)`. All but `row_count` are addresses:

- `rows`: a row-major float64 matrix with a column per input, which the function may overwrite.
- `scratch`: space for `row_count` float64s.
- `options`: the constant arguments of an aggregate of fits.
- `result`: space for 8 bytes per field.

The return value is the result's null mask, or a negative ErrorCode.
"""

import math
from functools import cache

import numpy as np

from gaussmle.core.double_double import dd_subtract
from gaussmle.core.schema import MAX_LOW_TO_SPREAD_RATIO
from gaussmle.core.specs import FunctionSpec, HolisticAggregateSpec
from gaussmle.errors import ErrorCode
from gaussmle.jit.buffers import fill_array
from gaussmle.jit.codegen import compile_program
from gaussmle.jit.decorators import CompiledCallback, compile_callback, jit_function
from gaussmle.jit.intrinsics import view_array, view_matrix
from gaussmle.jit.types import Address, Float64Array
from gaussmle.kernels.censored.fit import compute_censored_fit
from gaussmle.kernels.normality import compute_normality

# Each takes (rows, row_count, scratch, result), where `result` is a record whose fields start as NaN.
_IMPLEMENTATIONS = {"normality": compute_normality, "censored_fit": compute_censored_fit}

_INSUFFICIENT_PRECISION = ErrorCode.INSUFFICIENT_PRECISION.value


@cache
def compile_holistic_aggregate(spec: FunctionSpec | HolisticAggregateSpec) -> CompiledCallback:
    if isinstance(spec, FunctionSpec):
        return compile_program(spec.program)
    implementation = _IMPLEMENTATIONS[spec.name]
    input_count = sum(parameter.input_count for parameter in spec.parameters)
    value_count = sum(parameter.default is None for parameter in spec.parameters)  # excludes the weights
    field_count = len(spec.field_names)
    result_dtype = np.dtype([(name, np.float64) for name in spec.field_names])

    def aggregate(rows: Address, row_count: int, scratch: Address, _options: Address, result: Address) -> int:
        if _has_insufficient_precision(view_matrix(rows, row_count, input_count), value_count):
            return _INSUFFICIENT_PRECISION
        fill_array(view_array(result, field_count, np.float64), math.nan)
        return implementation(rows, row_count, scratch, view_array(result, 1, result_dtype)[0])

    return compile_callback(aggregate, spec.name)


@jit_function
def _has_insufficient_precision(rows: Float64Array, value_count: int) -> bool:
    """Return whether the spread of the rows' first `value_count` double-doubles is lost to their rounding."""
    center = (math.nan, 0.0)
    spread = 0.0
    max_low = 0.0
    for row_index in range(len(rows)):
        for value_index in range(value_count):
            high = rows[row_index, 2 * value_index]
            low = rows[row_index, 2 * value_index + 1]
            if math.isfinite(high):
                if math.isnan(center[0]):
                    center = (high, low)
                spread = max(spread, abs(dd_subtract((high, low), center)))
                max_low = max(max_low, abs(low))
    # Distinct integers whose low parts are this large may round to the same double-double.
    may_differ = spread > 0 or (max_low >= 2**53 and len(rows) > 1)
    return may_differ and spread < max_low / MAX_LOW_TO_SPREAD_RATIO
