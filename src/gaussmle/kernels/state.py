"""A group's `Moments` in memory, the vector of input rows, and the row-by-row way to combine the two."""

from typing import NamedTuple

import numpy as np

from gaussmle.core.moments import Moments, clamp_underflow, merge_moments
from gaussmle.core.schema import is_invalid_fit
from gaussmle.errors import ErrorCode
from gaussmle.jit.decorators import jit_function, jit_inline
from gaussmle.jit.intrinsics import PREFETCH_DISTANCE, get_address, noinline, prefetch, view_array
from gaussmle.jit.types import Address, Float64Array, Int64Array, Record, RecordArray, ValidityMask

# The record that stores one group's Moments.
STATE = np.dtype([(name, np.float64) for name in Moments._fields], align=True)
STATE_BYTES = STATE.itemsize

# An absent part of a number. LLVM can remove an addition of -0.0, but not one of 0.0.
ABSENT_PART = -0.0


class InputVector(NamedTuple):
    """Input rows as float64 arrays of equal length. An array that the rows do not have is empty."""

    values: Float64Array
    low_parts: Float64Array  # value + low part + residual is exact, where one float cannot hold the number
    residuals: Float64Array
    weights: Float64Array
    variances: Float64Array  # for rows that are fits, whose means are `values` and whose n are `weights`
    validity: ValidityMask


@jit_inline
def view_input_vector(
    row_count: int,
    values: Address,
    low_parts: Address,
    residuals: Address,
    weights: Address,
    variances: Address,
    validity: Address,
) -> InputVector:
    """View the arrays at these addresses as an InputVector. The address of an absent array is 0."""
    return InputVector(
        view_array(values, row_count, np.float64),
        view_array(low_parts, row_count if low_parts else 0, np.float64),
        view_array(residuals, row_count if residuals else 0, np.float64),
        view_array(weights, row_count if weights else 0, np.float64),
        view_array(variances, row_count if variances else 0, np.float64),
        view_array(validity, row_count if validity else 0, np.uint8),
    )


@jit_inline
def is_unweighted_float64(rows: InputVector) -> bool:
    """Test whether each non-null row is one float64 with the weight 1."""
    return len(rows.weights) == 0 and len(rows.low_parts) == 0


@jit_inline
def as_unweighted_float64(rows: InputVector) -> InputVector:
    """Give the absent arrays a constant length of 0, so that LLVM removes the code that reads them.

    Requires `is_unweighted_float64(rows)`.
    """
    absent = view_array(get_address(rows.values, 0), 0, np.float64)
    return InputVector(rows.values, absent, absent, absent, absent, rows.validity)


@jit_inline
def load_moments(state: Record) -> Moments:
    return Moments(
        state.n, state.mean, state.m2, state.n_low, state.mean_low, state.m2_low, state.mean_residual
    )


@jit_inline
def store_moments(state: Record, moments: Moments) -> None:
    state.n = moments.n
    state.mean = moments.mean
    state.m2 = moments.m2
    state.n_low = moments.n_low
    state.mean_low = moments.mean_low
    state.m2_low = moments.m2_low
    state.mean_residual = moments.mean_residual


@jit_inline
def merge_into_state(state: Record, moments: Moments) -> None:
    store_moments(state, merge_moments(load_moments(state), moments))


@jit_inline
def read_row_moments(rows: InputVector, row_index: int) -> Moments:
    """Return one row as Moments. `n` is 0 for a skipped row, and -1 for an invalid weight or fit."""
    index = np.uint64(row_index)  # unsigned, which omits numba's handling of negative indices
    weight = rows.weights[index] if len(rows.weights) else 1.0
    variance = rows.variances[index] if len(rows.variances) else 0.0
    if len(rows.validity) and not rows.validity[index]:
        weight = 0.0
    elif is_invalid_fit(weight, variance):
        weight = -1.0
    return Moments(
        n=weight,
        mean=rows.values[index],
        m2=clamp_underflow(weight * variance, variance) if len(rows.variances) else ABSENT_PART,
        n_low=ABSENT_PART,
        mean_low=rows.low_parts[index] if len(rows.low_parts) else ABSENT_PART,
        m2_low=ABSENT_PART,
        mean_residual=rows.residuals[index] if len(rows.residuals) else ABSENT_PART,
    )


@jit_inline
def get_invalid_row_error(rows: InputVector) -> int:
    """Return the ErrorCode for a row to which `read_row_moments` gives a negative `n`."""
    return ErrorCode.INVALID_FIT.value if len(rows.variances) else ErrorCode.INVALID_WEIGHT.value


@jit_inline
def drop_unused_residual(moments: Moments, rows: InputVector) -> Moments:
    """Drop `mean_residual` unless `rows` has low parts. That shortens the dependency chain of the merges."""
    n, mean, m2, n_low, mean_low, m2_low, mean_residual = moments
    return Moments(
        n, mean, m2, n_low, mean_low, m2_low, mean_residual if len(rows.low_parts) else ABSENT_PART
    )


@jit_function
def merge_rows(
    rows: InputVector, group_ids: Int64Array, first_group_id: int, states: RecordArray, use_prefetch: bool
) -> int:
    """Merge row i into `states[group_ids[i] - first_group_id]`, and return an ErrorCode."""
    noinline()
    for row_index in range(len(group_ids)):
        if use_prefetch:
            prefetch_index = np.uint64(min(row_index + PREFETCH_DISTANCE, len(group_ids) - 1))
            prefetch_address = get_address(states, group_ids[prefetch_index] - first_group_id)
            prefetch(prefetch_address)
            prefetch(prefetch_address + STATE_BYTES - 1)
        row = read_row_moments(rows, row_index)
        if row.n > 0:
            merge_into_state(states[np.uint64(group_ids[row_index] - first_group_id)], row)
        elif row.n < 0:
            return get_invalid_row_error(rows)
    return ErrorCode.OK.value
