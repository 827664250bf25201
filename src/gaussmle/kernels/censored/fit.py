"""The `censored_fit` aggregate: decides whether a maximum exists, finds it, and writes the estimates.

The concave log-likelihood has no maximum in two cases. If all rows share a point, its supremum is at a
standard deviation of 0. If all rows are one-sided, the supremum is at infinity, unless the weighted mean of
the upper bounds exceeds that of the lower bounds, which makes the derivative in `1 / std` positive at 0.
"""

import math

import numpy as np

from gaussmle.core.double_double import FloatPair, dd_add, dd_subtract
from gaussmle.core.schema import MIN_N, MIN_VARIANCE
from gaussmle.jit.decorators import jit_function
from gaussmle.jit.intrinsics import view_array
from gaussmle.jit.types import Address, Record, RecordArray
from gaussmle.kernels.censored.likelihood import Parameters, compute_exact_derivatives
from gaussmle.kernels.censored.newton import Iterate, compute_initial_parameters, maximize_newton
from gaussmle.kernels.censored.rows import (
    ROW,
    ExactValues,
    deduplicate_rows,
    get_lower,
    get_upper,
    normalize_rows,
    summarize_rows,
)

# Null masks, with a bit per result field. `rows` and `censored` are never null.
_NO_NULLS = 0
_NULL_ESTIMATES = 0b1111100

# If the means of one-sided bounds differ by less than this fraction of their spread, the standard deviation
# is at least 1e8 times that spread and is determined by rounding. Such means count as equal.
_TIE_TOLERANCE = 1e-8


@jit_function
def compute_censored_fit(rows_address: Address, row_count: int, scratch: Address, result: Record) -> int:
    """Fit `row_count` records of ROW. Return the null mask of `result`, or an ErrorCode."""
    rows = view_array(rows_address, row_count, ROW)
    status = normalize_rows(rows)
    if status < 0:
        return status
    summary = summarize_rows(rows)
    exact = summary.exact
    result.rows = exact.weight + summary.censored_weight
    result.censored = summary.censored_weight
    if result.rows == 0:
        return _NULL_ESTIMATES
    if summary.has_non_finite or result.rows < MIN_N or result.rows == math.inf:
        return _NO_NULLS

    if summary.censored_weight == 0:
        if summary.span == 0 or _is_variance_in_range(exact.variance, result.rows):
            _write_estimates(result, _maximize_uncensored(exact), exact.variance, exact.weight)
        return _NO_NULLS
    if summary.span <= 0:
        return _NULL_ESTIMATES

    censored_count = deduplicate_rows(rows, view_array(scratch, row_count, np.float64))
    censored = view_array(rows_address, censored_count, ROW)
    initial = compute_initial_parameters(censored, summary)
    if exact.weight == 0 and _is_optimal_std_infinite(censored, initial.pivot):
        return _NULL_ESTIMATES
    maximum, has_converged = maximize_newton(censored, exact, initial)
    variance = maximum.parameters.std * maximum.parameters.std
    if has_converged and _is_variance_in_range(variance, result.rows):
        _write_estimates(result, maximum, variance, exact.weight)
    return _NO_NULLS


@jit_function
def _maximize_uncensored(exact: ExactValues) -> Iterate:
    """Without censored rows the maximum is the ordinary fit, at which z has the mean 0 and the variance 1."""
    parameters = Parameters(exact.mean, 0.0, math.sqrt(exact.variance))
    return Iterate(parameters, compute_exact_derivatives(exact.weight, 0.0, 0.0, 1.0))


@jit_function
def _write_estimates(result: Record, maximum: Iterate, variance: float, exact_weight: float) -> None:
    """The standard errors follow from the diagonal information matrix by the delta method."""
    pivot, pivot_z, std = maximum.parameters
    shift_information = maximum.derivatives.shift_information
    scale_information = maximum.derivatives.scale_information
    result.mean, _ = dd_add(pivot, -pivot_z * std)
    result.variance = variance
    result.loglik = maximum.derivatives.loglik - exact_weight * math.log(std)
    result.mean_stderr = std * math.sqrt(1 / shift_information + pivot_z * pivot_z / scale_information)
    result.variance_stderr = variance * (2 / math.sqrt(scale_information))


@jit_function
def _is_variance_in_range(variance: float, weight: float) -> bool:
    """Return whether neither `variance` nor its sum of squares can have overflowed or underflowed."""
    return math.isfinite(variance) and variance * min(weight, 1.0) >= MIN_VARIANCE


@jit_function
def _is_optimal_std_infinite(censored: RecordArray, center: FloatPair) -> bool:
    """Requires that there are no exact values, and that the rows share no point."""
    lower_weight = 0.0
    lower_sum = 0.0
    lower_abs_sum = 0.0
    upper_weight = 0.0
    upper_sum = 0.0
    upper_abs_sum = 0.0
    for index in range(len(censored)):
        row = censored[index]
        if row.upper == math.inf:
            deviation = row.weight * dd_subtract(get_lower(row), center)
            lower_weight += row.weight
            lower_sum += deviation
            lower_abs_sum += abs(deviation)
        elif row.lower == -math.inf:
            deviation = row.weight * dd_subtract(get_upper(row), center)
            upper_weight += row.weight
            upper_sum += deviation
            upper_abs_sum += abs(deviation)
        else:
            return False
    spread = lower_abs_sum / lower_weight + upper_abs_sum / upper_weight
    return upper_sum / upper_weight - lower_sum / lower_weight < _TIE_TOLERANCE * spread
