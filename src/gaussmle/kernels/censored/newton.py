"""Maximizes the censored log-likelihood by Newton's method with step halving.

The log-likelihood is concave, so this converges if a maximum exists. Each iteration moves the pivot to where
the information matrix is diagonal. Then neither the step nor the standard errors suffer from cancellation.
"""

import math
from typing import NamedTuple

from gaussmle.core.double_double import dd_add, dd_subtract
from gaussmle.core.moments import Moments
from gaussmle.jit.decorators import jit_function
from gaussmle.jit.types import RecordArray
from gaussmle.kernels.censored.likelihood import Derivatives, Parameters, compute_derivatives
from gaussmle.kernels.censored.rows import ExactValues, RowSummary, add_weighted_value, get_lower, get_upper

# Convergence is quadratic, so the iterate after a step this small is the maximum.
_STEP_TOLERANCE = 1e-7
_ROUNDING_TOLERANCE = 1e-12
# Most fits take a few iterations. Rows that miss a shared point by 10**-k take a small multiple of k.
_MAX_ITERATIONS = 2000
# One step changes `std` by at most this factor.
_MAX_STD_RATIO = 8.0


class Iterate(NamedTuple):
    """Parameters, and the derivatives at them, with a `cross_information` of 0."""

    parameters: Parameters
    derivatives: Derivatives


@jit_function
def compute_initial_parameters(censored: RecordArray, summary: RowSummary) -> Parameters:
    """Fit the rows' midpoints. Requires `summary.span > 0`.

    Each row is first clipped to the span, which it intersects, so that an infinite or very wide bound has no
    influence. The sums are in units of the span, measured from `summary.min_upper`.
    """
    exact = summary.exact
    origin = summary.min_upper
    span = summary.span
    mean = dd_subtract(exact.mean, origin) / span
    m2 = exact.variance / span / span * exact.weight
    moments = Moments(
        n=exact.weight, mean=mean, m2=m2, n_low=0.0, mean_low=0.0, m2_low=0.0, mean_residual=0.0
    )
    for index in range(len(censored)):
        row = censored[index]
        lower = max(dd_subtract(get_lower(row), origin) / span, 0.0)
        upper = min(dd_subtract(get_upper(row), origin) / span, 1.0)
        moments = add_weighted_value(moments, (0.5 * (lower + upper), 0.0), row.weight)
    return Parameters(dd_add(origin, moments.mean * span), 0.0, math.sqrt(moments.m2 / moments.n) * span)


@jit_function
def maximize_newton(
    censored: RecordArray, exact: ExactValues, parameters: Parameters
) -> tuple[Iterate, bool]:
    """Start from `parameters`. Return the last iterate, and whether it is the maximum."""
    current = Iterate(parameters, Derivatives(-math.inf, 0.0, 0.0, 0.0, 0.0, 0.0))
    shift = 0.0
    scale = 0.0
    tolerance = _ROUNDING_TOLERANCE
    for _ in range(_MAX_ITERATIONS):
        pivot, pivot_z, std = current.parameters
        trial = Parameters(pivot, pivot_z + shift, std / (1 + scale))
        derivatives = compute_derivatives(censored, exact, trial)
        # The second term accounts for the `-exact.weight * log(std)` that both sides omit.
        trial_loglik = derivatives.loglik + exact.weight * math.log1p(scale)
        if trial_loglik < current.derivatives.loglik * (1 + _ROUNDING_TOLERANCE):
            shift *= 0.5
            scale *= 0.5
            tolerance = _ROUNDING_TOLERANCE
            continue
        current = _diagonalize_information(trial, derivatives)
        shift = current.derivatives.shift_gradient / current.derivatives.shift_information
        scale = current.derivatives.scale_gradient / current.derivatives.scale_information
        step_size = abs(shift) + abs(scale)
        if step_size < tolerance or math.isnan(step_size):
            return current, step_size < tolerance
        tolerance = _STEP_TOLERANCE if step_size < _STEP_TOLERANCE else _ROUNDING_TOLERANCE
        scale = min(max(scale, 1 / _MAX_STD_RATIO - 1), _MAX_STD_RATIO - 1)
    return current, False


@jit_function
def _diagonalize_information(parameters: Parameters, derivatives: Derivatives) -> Iterate:
    """Express the same distribution with the pivot at which `cross_information` is 0."""
    pivot, pivot_z, std = parameters
    offset = derivatives.cross_information / derivatives.shift_information
    # The Schur complement may cancel for a large offset. The next iteration's offset is then small.
    scale_information = max(
        derivatives.scale_information - offset * derivatives.cross_information,
        _ROUNDING_TOLERANCE * derivatives.scale_information,
    )
    return Iterate(
        Parameters(dd_add(pivot, offset * std), pivot_z + offset, std),
        Derivatives(
            loglik=derivatives.loglik,
            shift_gradient=derivatives.shift_gradient,
            scale_gradient=derivatives.scale_gradient - offset * derivatives.shift_gradient,
            shift_information=derivatives.shift_information,
            cross_information=0.0,
            scale_information=scale_information,
        ),
    )
