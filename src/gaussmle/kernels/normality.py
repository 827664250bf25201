"""The `normality` aggregate: skewness, excess kurtosis and the Anderson-Darling test.

With z(0) <= ... <= z(n-1) the values minus their mean, divided by their standard deviation with ddof=1,

    A² = -n - Σ [(2i + 1) log Φ(z(i)) + (2n - 2i - 1) log Φ(-z(i))] / n.
"""

import math

import numpy as np

from gaussmle.core.double_double import FloatPair, dd_add, dd_subtract
from gaussmle.jit.decorators import jit_function
from gaussmle.jit.intrinsics import view_array
from gaussmle.jit.types import Address, Float64Array, Record, RecordArray
from gaussmle.kernels.normal_tail import CONTINUED_FRACTION_THRESHOLD, ROOT_HALF, compute_log_sf

_ROW = np.dtype([("high", np.float64), ("low", np.float64)], align=True)

# Null masks, with a bit per result field. `n` is never null.
_NO_NULLS = 0
_NULL_ESTIMATES = 0b11110
_NULL_PVALUE = 0b10000

_MIN_ROWS_FOR_PVALUE = 8
# The last piece of Stephens' approximation starts above the end of the piece before it, and has a minimum.
_LOG_PVALUE_AT_LAST_BREAKPOINT = 0.9177 - 4.279 * 0.6 - 1.38 * 0.6**2
_LAST_PIECE_ARGMIN = 5.709 / (2 * 0.0186)


@jit_function
def compute_normality(rows_address: Address, row_count: int, scratch: Address, result: Record) -> int:
    """Test `row_count` double-doubles, and return the null mask of `result`."""
    result.n = row_count
    if row_count == 0:
        return _NULL_ESTIMATES
    rows = view_array(rows_address, row_count, _ROW)
    mean, radius = _compute_mean_and_radius(rows)
    if not math.isfinite(radius):
        return _NO_NULLS
    if radius == 0:
        return _NULL_ESTIMATES

    # In units of `radius`, fourth powers neither overflow nor underflow.
    deviations = view_array(scratch, row_count, np.float64)
    for index in range(row_count):
        deviations[index] = dd_subtract((rows[index].high, rows[index].low), mean) / radius
    m2, m3, m4 = _compute_power_sums(deviations)
    variance = m2 / row_count
    result.skewness = m3 / (m2 * math.sqrt(variance))
    result.kurtosis = m4 / (m2 * variance) - 3

    _merge_sort(deviations, view_array(rows_address, row_count, np.float64))
    result.statistic = _compute_anderson_darling(deviations, math.sqrt((row_count - 1) / m2))
    size_adjustment = 1 + (0.75 + 2.25 / row_count) / row_count
    result.pvalue = compute_stephens_pvalue(result.statistic * size_adjustment)
    return _NULL_PVALUE if row_count < _MIN_ROWS_FOR_PVALUE else _NO_NULLS


@jit_function
def compute_stephens_pvalue(statistic: float) -> float:
    """Approximate the p-value of an A² that is adjusted for the sample size. It is non-increasing."""
    if statistic < 0.2:
        return 1 - math.exp(-13.436 + (101.14 - 223.73 * statistic) * statistic)
    if statistic < 0.34:
        return 1 - math.exp(-8.318 + (42.796 - 59.938 * statistic) * statistic)
    if statistic < 0.6:
        return math.exp(0.9177 - (4.279 + 1.38 * statistic) * statistic)
    if statistic < _LAST_PIECE_ARGMIN:
        log_pvalue = 1.2937 - (5.709 - 0.0186 * statistic) * statistic
        return math.exp(min(log_pvalue, _LOG_PVALUE_AT_LAST_BREAKPOINT))
    return 0.0


@jit_function
def _compute_mean_and_radius(rows: RecordArray) -> tuple[FloatPair, float]:
    """Normalize non-empty `rows`, and return their mean and their largest distance from the first row.

    The distance is NaN if a value is not finite, or if a deviation from the mean could overflow.
    """
    shift = dd_add((rows[0].high, 0.0), rows[0].low)
    deviation_sum = (0.0, 0.0)
    radius = 0.0
    for index in range(len(rows)):
        row = rows[index]
        row.high, row.low = dd_add((row.high, 0.0), row.low)
        deviation = dd_subtract((row.high, row.low), shift)
        deviation_sum = dd_add(deviation_sum, deviation)
        if abs(deviation) > radius:
            radius = abs(deviation)
    if not math.isfinite(deviation_sum[0] + 2 * radius):
        radius = math.nan
    return dd_add(shift, deviation_sum[0] / len(rows)), radius


@jit_function
def _compute_power_sums(deviations: Float64Array) -> tuple[float, float, float]:
    """Return the compensated sums of the second, third and fourth powers."""
    m2 = (0.0, 0.0)
    m3 = (0.0, 0.0)
    m4 = (0.0, 0.0)
    for index in range(len(deviations)):
        square = deviations[index] * deviations[index]
        m2 = dd_add(m2, square)
        m3 = dd_add(m3, square * deviations[index])
        m4 = dd_add(m4, square * square)
    return m2[0], m3[0], m4[0]


@jit_function
def _compute_anderson_darling(sorted_deviations: Float64Array, inverse_std: float) -> float:
    row_count = len(sorted_deviations)
    statistic = (0.0, 0.0)
    for index in range(row_count):
        z = sorted_deviations[index] * inverse_std
        # Only the smaller tail probability is computed, since it is the accurate one.
        tail = 0.5 * math.erfc(abs(z) * ROOT_HALF)
        if abs(z) < CONTINUED_FRACTION_THRESHOLD:
            log_tail = math.log(tail)
        else:
            log_tail, _ = compute_log_sf(abs(z))
        rank_in_tail = index if z < 0 else row_count - 1 - index
        tail_weight = (2 * rank_in_tail + 1) / row_count
        statistic = dd_add(statistic, -1 - tail_weight * log_tail - (2 - tail_weight) * math.log(1 - tail))
    return statistic[0]


@jit_function
def _merge_sort(values: Float64Array, buffer: Float64Array) -> None:
    """Sort `values` in place by bottom-up merge sort. `buffer` has the same length."""
    run_length = 1
    while run_length < len(values):
        _merge_runs(values, buffer, run_length)
        _merge_runs(buffer, values, 2 * run_length)
        run_length *= 4


@jit_function
def _merge_runs(source: Float64Array, target: Float64Array, run_length: int) -> None:
    """Merge each pair of adjacent sorted runs of `source` into `target`."""
    start = 0
    while start < len(source):
        middle = min(start + run_length, len(source))
        end = min(middle + run_length, len(source))
        left = start
        right = middle
        for index in range(start, end):
            # The comparison's outcome is unpredictable, so it selects an index and does not branch.
            use_right = source[right] < source[left] if left < middle and right < end else right < end
            target[index] = source[right if use_right else left]
            right += use_right
            left += 1 - use_right
        start = end
