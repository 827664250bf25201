"""Exponentially weighted fits: for each row, the fit of its segment so far, with weights that halve with age.

This uses forward decay. Multiplying the state by a decay factor at every row would round the old weights
repeatedly. Instead, a row's weight grows with its distance from a landmark row, and the state is rescaled
only when the landmark moves.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussmle.core.double_double import fast_two_sum
from gaussmle.core.moments import EMPTY_MOMENTS, Moments, merge_moments, merge_ordered
from gaussmle.core.schema import MIN_SPREAD, MIN_VARIANCE
from gaussmle.errors import ErrorCode
from gaussmle.jit.decorators import jit_entry_point, jit_inline
from gaussmle.jit.types import Float64Array, Int64Array
from gaussmle.kernels.finalize import allocate_moment_columns, finalize_fits
from gaussmle.kernels.inputs import InputColumns, as_read_only, create_input_error, to_input_vector
from gaussmle.kernels.moment_columns import MomentColumns, write_moments
from gaussmle.kernels.parallel import ThreadPool
from gaussmle.kernels.state import (
    ABSENT_PART,
    InputVector,
    as_unweighted_float64,
    drop_unused_residual,
    get_invalid_row_error,
    is_unweighted_float64,
    read_row_moments,
)

# The landmark moves when a row is more than this many half-lives after it.
_MAX_LANDMARK_AGE = 32
# After this many half-lives, even the largest value contributes less than MIN_VARIANCE.
_NEGLIGIBLE_AGE = 3100
_NO_TIMES: Int64Array = np.empty(0, np.int64)
_OK = ErrorCode.OK.value


class Decay(NamedTuple):
    half_life: float  # in the unit of `times`
    times: Int64Array | Float64Array = _NO_TIMES  # ascending within each segment; if empty, the row index


def fit_ewm(inputs: InputColumns, offsets: Int64Array, decay: Decay, pool: ThreadPool) -> pa.StructArray:
    """An input fit stands for its rows, all of its age. A result's `n` is Kish's effective sample size."""
    rows = to_input_vector(inputs)
    row_count = int(offsets[-1])
    output = allocate_moment_columns(row_count)
    decay = Decay(decay.half_life, as_read_only(decay.times))
    warmup_rows = _NEGLIGIBLE_AGE * decay.half_life

    def fit_whole_segments(start_segment: int, stop_segment: int) -> int:
        return _fit_partition(rows, offsets[start_segment : stop_segment + 1], 0, decay, output)

    def fit_row_range(start: int, stop: int) -> int:
        warmup_start = max(start - int(warmup_rows) - 1, 0)
        start_segment = np.searchsorted(offsets, warmup_start, "right") - 1
        stop_segment = np.searchsorted(offsets, stop)
        clipped_offsets = offsets[start_segment : stop_segment + 1].clip(warmup_start, stop)
        return _fit_partition(rows, clipped_offsets, start, decay, output)

    # Threads can split a segment if only a bounded number of earlier rows can affect a fit.
    has_uniform_steps = len(decay.times) == 0 and len(rows.validity) == 0 and len(rows.weights) == 0
    if has_uniform_steps and 2 * warmup_rows <= row_count and np.isfinite(rows.values).all():
        errors = pool.map_rows(row_count, fit_row_range)
    else:
        errors = pool.map_segments(offsets, fit_whole_segments)
    if error := min(errors):
        raise create_input_error(ErrorCode(error), inputs)
    return finalize_fits(output, inputs.scale, pool)


@jit_entry_point
def _fit_partition(
    rows: InputVector, offsets: Int64Array, output_start: int, decay: Decay, output: MomentColumns
) -> int:
    """The rows before `output_start` only warm up the state. Returns an ErrorCode."""
    for segment_index in range(len(offsets) - 1):
        start = offsets[segment_index]
        stop = offsets[segment_index + 1]
        if is_unweighted_float64(rows):
            error = _fit_segment(as_unweighted_float64(rows), start, stop, output_start, decay, output)
        else:
            error = _fit_segment(rows, start, stop, output_start, decay, output)
        if error != _OK:
            return error
    return _OK


@jit_inline
def _fit_segment(
    rows: InputVector, start: int, stop: int, output_start: int, decay: Decay, output: MomentColumns
) -> int:
    moments = EMPTY_MOMENTS
    squared_weight_sum = 0.0
    squared_weight_low = 0.0
    landmark_index = start
    for row_index in range(start, stop):
        row = read_row_moments(rows, row_index)
        if row.n < 0:
            return get_invalid_row_error(rows)
        if row.n:
            landmark_age = _compute_elapsed_time(decay.times, landmark_index, row_index) / decay.half_life
            if landmark_age > _MAX_LANDMARK_AGE:
                factor = np.exp2(-landmark_age)
                moments = _scale_weights(moments, factor)
                squared_weight_sum = squared_weight_sum * factor * factor
                squared_weight_low = 0.0
                landmark_index = row_index
                landmark_age = 0.0
            weight = np.exp2(landmark_age)
            moments = drop_unused_residual(_merge_keeping_nan(moments, _weight_row(row, weight)), rows)
            squared_weight_sum, squared_weight_low = fast_two_sum(
                squared_weight_sum, row.n * weight * weight + squared_weight_low
            )
        if row_index < output_start:
            continue
        write_moments(output, row_index, moments)
        if moments.n:
            index = np.uint64(row_index)
            output.n[index] = moments.n * moments.n / squared_weight_sum
            # Constant values decay the variance towards 0. That is an underflow only if they are tiny.
            is_tiny_row = row.n > 0 and (0 < abs(row.mean) < MIN_SPREAD or row.m2 > 0)
            if output.variance[index] < MIN_VARIANCE and not is_tiny_row:
                output.variance[index] = 0.0
    return _OK


@jit_inline
def _scale_weights(moments: Moments, factor: float) -> Moments:
    return Moments(
        n=moments.n * factor,
        mean=moments.mean,
        m2=moments.m2 * factor,
        n_low=ABSENT_PART,
        mean_low=moments.mean_low,
        m2_low=ABSENT_PART,
        mean_residual=moments.mean_residual,
    )


@jit_inline
def _weight_row(row: Moments, weight: float) -> Moments:
    """A non-finite m2 moves to the mean, by which `_merge_keeping_nan` detects it."""
    return Moments(
        n=row.n * weight,
        mean=row.mean if np.isfinite(row.m2) else np.nan,
        m2=row.m2 * weight if row.m2 else ABSENT_PART,
        n_low=ABSENT_PART,
        mean_low=row.mean_low,
        m2_low=ABSENT_PART,
        mean_residual=row.mean_residual,
    )


@jit_inline
def _merge_keeping_nan(moments: Moments, row: Moments) -> Moments:
    """`merge_moments` would drop a non-finite state whose weight has underflowed to 0."""
    return (
        merge_moments(moments, row) if moments.n or np.isfinite(moments.mean) else merge_ordered(row, moments)
    )


@jit_inline
def _compute_elapsed_time(times: Int64Array | Float64Array, earlier_index: int, later_index: int) -> float:
    if len(times) == 0:
        return float(later_index - earlier_index)
    earlier = times[np.uint64(earlier_index)]
    later = times[np.uint64(later_index)]
    approximate_difference = float(later) - float(earlier)
    # The exact difference of two int64s could overflow.
    return approximate_difference if approximate_difference > 2.0**62 else float(later - earlier)
