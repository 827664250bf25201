"""The log-likelihood of censored rows, with its first and second derivatives.

A value x is standardized as `z(x) = pivot_z + (x - pivot) / std`. A censored row adds its weight times
`log(Φ(z(upper)) - Φ(z(lower)))`, and an exact value its weight times the log density. The derivatives are
with respect to `shift` and `scale` at 0, where

    z(x) = pivot_z + shift + (1 + scale) * (x - pivot) / std.

This is Olsen's reparameterization, in which the log-likelihood is concave.
"""

import math
from typing import NamedTuple

from gaussmle.core.double_double import FloatPair, dd_add, dd_subtract
from gaussmle.jit.decorators import jit_function
from gaussmle.jit.types import RecordArray
from gaussmle.kernels.censored.rows import ExactValues, get_lower, get_upper
from gaussmle.kernels.normal_tail import (
    CONTINUED_FRACTION_THRESHOLD,
    LOG_ROOT_TWO_PI,
    ROOT_HALF,
    compute_log_sf,
)

# The density underflows beyond this z.
_UNDERFLOW_Z = 38.0
# A narrower interval uses a series, since the difference of its two tail probabilities would cancel.
_MAX_SERIES_WIDTH = 0.02


class Parameters(NamedTuple):
    """The normal distribution with the mean `pivot - pivot_z * std`."""

    pivot: FloatPair
    pivot_z: float
    std: float


class Derivatives(NamedTuple):
    """A log-likelihood, its gradient, and its observed information (the negated Hessian)."""

    loglik: float
    shift_gradient: float
    scale_gradient: float
    shift_information: float
    cross_information: float
    scale_information: float


class _UpperTail(NamedTuple):
    log_sf: float  # log P(Z > z)
    hazard: float  # the inverse Mills ratio, E[Z | Z > z]
    mean_excess: float  # hazard - z


@jit_function
def compute_derivatives(censored: RecordArray, exact: ExactValues, parameters: Parameters) -> Derivatives:
    """Sum over all rows. `loglik` omits the term `-exact.weight * log(std)`."""
    pivot, pivot_z, std = parameters
    offset = dd_subtract(exact.mean, pivot) / std if exact.weight else 0.0
    term = compute_exact_derivatives(exact.weight, offset, pivot_z + offset, exact.variance / std / std)
    # These three determine the result, so their sums are compensated.
    loglik = (term.loglik, 0.0)
    shift_gradient = (term.shift_gradient, 0.0)
    scale_gradient = (term.scale_gradient, 0.0)
    shift_information = term.shift_information
    cross_information = term.cross_information
    scale_information = term.scale_information
    for index in range(len(censored)):
        row = censored[index]
        term = _compute_censored_derivatives(get_lower(row), get_upper(row), parameters)
        loglik = dd_add(loglik, row.weight * term.loglik)
        shift_gradient = dd_add(shift_gradient, row.weight * term.shift_gradient)
        scale_gradient = dd_add(scale_gradient, row.weight * term.scale_gradient)
        shift_information += row.weight * term.shift_information
        cross_information += row.weight * term.cross_information
        scale_information += row.weight * term.scale_information
    return Derivatives(
        loglik[0],
        shift_gradient[0],
        scale_gradient[0],
        shift_information,
        cross_information,
        scale_information,
    )


@jit_function
def compute_exact_derivatives(weight: float, offset: float, z: float, z_variance: float) -> Derivatives:
    """Sum over exact values whose z-scores have the mean `z`, which is `offset` above the pivot's."""
    return Derivatives(
        loglik=-weight * (LOG_ROOT_TWO_PI + 0.5 * (z * z + z_variance)),
        shift_gradient=-weight * z,
        scale_gradient=weight * (1 - z_variance - z * offset),
        shift_information=weight,
        cross_information=weight * offset,
        scale_information=weight * (1 + z_variance + offset * offset),
    )


@jit_function
def _compute_censored_derivatives(lower: FloatPair, upper: FloatPair, parameters: Parameters) -> Derivatives:
    """Compute the term of one censored row with the weight 1."""
    pivot, pivot_z, std = parameters
    lower_offset = dd_subtract(lower, pivot) / std
    upper_offset = dd_subtract(upper, pivot) / std
    # Reflect an interval whose midpoint is below the mean, so that only upper tails are needed.
    sign = 1.0 if lower_offset + upper_offset > -2 * pivot_z else -1.0
    offset = lower_offset if sign > 0 else -upper_offset
    z = sign * pivot_z + offset
    if z < -_UNDERFLOW_Z:
        return Derivatives(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)

    length = dd_subtract(upper, lower)
    width = length / std
    if width * (1 + (z + 0.5 * width)) < _MAX_SERIES_WIDTH:
        # `width` may have underflowed, so its logarithm is taken in parts.
        term = _compute_narrow_interval(z, width, math.log(length) - math.log(std))
    else:
        term = _compute_wide_interval(z, width)
    return _move_origin(term, offset, sign)


@jit_function
def _move_origin(term: Derivatives, offset: float, sign: float) -> Derivatives:
    """Apply the chain rule to scale about a point `offset` lower. A `sign` of -1 reverses the shift."""
    return Derivatives(
        loglik=term.loglik,
        shift_gradient=sign * term.shift_gradient,
        scale_gradient=offset * term.shift_gradient + term.scale_gradient,
        shift_information=term.shift_information,
        cross_information=sign * (offset * term.shift_information + term.cross_information),
        scale_information=offset * (offset * term.shift_information + 2 * term.cross_information)
        + term.scale_information,
    )


@jit_function
def _compute_narrow_interval(z: float, width: float, log_width: float) -> Derivatives:
    """Differentiate `log P(z < Z < z + width)`, scaled about `z`, by a Taylor series about the midpoint."""
    half_width = 0.5 * width
    midpoint = z + half_width
    p = half_width * half_width
    q = p * midpoint * midpoint
    first_order = q - p
    second_order = q * q + 4 * p * q - 2 * p * p
    midpoint_rule = log_width - 0.5 * midpoint * midpoint - LOG_ROOT_TWO_PI
    about_midpoint = Derivatives(
        loglik=midpoint_rule + (first_order / 6 - second_order / 180),
        shift_gradient=midpoint * (p * (15 - q - 2 * p) / 45 - 1),
        scale_gradient=1 + first_order / 3 - second_order / 45,
        shift_information=1 - p * (15 - 3 * q - 2 * p) / 45,
        cross_information=-midpoint * p * (30 - 4 * q - 8 * p) / 45,
        scale_information=1 - first_order / 3 + second_order / 15,
    )
    return _move_origin(about_midpoint, half_width, 1.0)


@jit_function
def _compute_wide_interval(z: float, width: float) -> Derivatives:
    """Differentiate `log P(z < Z < z + width)`, scaled about `z`. Requires `z + width / 2 >= 0`."""
    midpoint = z + 0.5 * width
    start = _compute_upper_tail(z)
    start_slope = start.hazard * start.mean_excess  # the derivative of the hazard
    if width * midpoint > _UNDERFLOW_Z * _UNDERFLOW_Z:
        return Derivatives(start.log_sf, -start.hazard, 0.0, start_slope, 0.0, 0.0)

    # The probability is sf(z) * (1 - exp(-log_ratio)), where log_ratio = log(sf(z) / sf(z + width)).
    end = _compute_upper_tail(z + width)
    end_slope = end.hazard * end.mean_excess
    if z < CONTINUED_FRACTION_THRESHOLD:
        hazard_delta = end.hazard - start.hazard
        log_ratio = start.log_sf - end.log_sf
    else:  # both differences would cancel
        hazard_delta = width + (end.mean_excess - start.mean_excess)
        log_ratio = width * midpoint + math.log1p(hazard_delta / start.hazard)
    odds = 1 / math.expm1(log_ratio)  # of lying above the interval rather than in it
    return Derivatives(
        loglik=start.log_sf - math.log1p(odds),
        shift_gradient=odds * hazard_delta - start.hazard,
        scale_gradient=odds * width * end.hazard,
        shift_information=start_slope
        + odds * ((1 + odds) * hazard_delta * hazard_delta - (end_slope - start_slope)),
        cross_information=odds * width * ((1 + odds) * hazard_delta * end.hazard - end_slope),
        scale_information=odds * width * width * ((1 + odds) * end.hazard * end.hazard - end_slope),
    )


@jit_function
def _compute_upper_tail(z: float) -> _UpperTail:
    if z >= CONTINUED_FRACTION_THRESHOLD:
        log_sf, mean_excess = compute_log_sf(z)
        return _UpperTail(log_sf, z + mean_excess, mean_excess)
    smaller_tail = 0.5 * math.erfc(abs(z) * ROOT_HALF)
    sf = smaller_tail if z > 0 else 1 - smaller_tail
    log_sf = math.log(smaller_tail) if z > 0 else math.log1p(-smaller_tail)
    hazard = math.exp(-0.5 * z * z - LOG_ROOT_TWO_PI) / sf
    return _UpperTail(log_sf, hazard, hazard - z)
