"""Censored fits in mpmath: Newton's method on the definition of the likelihood, with finite differences."""

import math
from fractions import Fraction

import mpmath
from mpmath import mpf

MAX_ITERATIONS = 30
STENCIL = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1)]


def convert_bound(value, default):
    """Convert `value` exactly. A null or infinite bound becomes `default`."""
    if value is None or math.isinf(value):
        return default
    ratio = Fraction(value)
    return mpf(ratio.numerator) / ratio.denominator


def compute_normal_sf(z):
    return mpmath.ncdf(-z) if abs(z) < 1e25 else mpf(z < 0)


def compute_log_probability(low, high, mean, std):
    """Return the log probability of the interval, or the log density if `low == high`."""
    if low == high:
        return mpmath.log(mpmath.npdf(low, mean, std))
    z_low = (low - mean) / std
    z_high = (high - mean) / std
    if z_low > 0:
        return mpmath.log(compute_normal_sf(z_low) - compute_normal_sf(z_high))
    return mpmath.log(compute_normal_sf(-z_high) - compute_normal_sf(-z_low))


def compute_derivatives(rows, mean, variance):
    """Return the log-likelihood, its gradient and the information matrix.

    The derivatives are by the mean in units of the standard deviation, and by the relative variance.
    """
    h = mpf(10) ** -20
    std = mpmath.sqrt(variance)
    loglik = {}
    for i, j in STENCIL:
        point = (mean + i * h * std, std * mpmath.sqrt(1 + j * h))
        loglik[i, j] = mpmath.fsum(w * compute_log_probability(low, high, *point) for low, high, w in rows)

    def compute_curvature(i, j):
        return (2 * loglik[0, 0] - loglik[i, j] - loglik[-i, -j]) / h**2

    gradient = mpmath.matrix([loglik[1, 0] - loglik[-1, 0], loglik[0, 1] - loglik[0, -1]]) / (2 * h)
    mean_curvature = compute_curvature(1, 0)
    variance_curvature = compute_curvature(0, 1)
    mixed_curvature = (compute_curvature(1, 1) - mean_curvature - variance_curvature) / 2
    information = mpmath.matrix([[mean_curvature, mixed_curvature], [mixed_curvature, variance_curvature]])
    return loglik[0, 0], gradient, information


def maximize_censored_likelihood(rows, mean, variance, digits=120):
    """Return the estimates for `rows` of `(low, high, weight)`, starting from `mean` and `variance`.

    The maximum is unique, so the starting point does not bias the result.
    """
    with mpmath.workdps(digits):
        rows = [
            (convert_bound(low, -mpmath.inf), convert_bound(high, mpmath.inf), mpf(weight))
            for low, high, weight in rows
        ]
        mean = mpf(mean)
        variance = mpf(variance)
        for _ in range(MAX_ITERATIONS):
            std = mpmath.sqrt(variance)
            loglik, gradient, information = compute_derivatives(rows, mean, variance)
            covariance = information**-1
            step = covariance * gradient
            if mpmath.norm(step) < 1e-25:
                return {
                    "mean": float(mean),
                    "variance": float(variance),
                    "loglik": float(loglik),
                    "mean_stderr": float(std * mpmath.sqrt(covariance[0, 0])),
                    "variance_stderr": float(variance * mpmath.sqrt(covariance[1, 1])),
                }
            mean += step[0] * std
            variance *= 1 + step[1]
    raise AssertionError(f"Newton's method did not converge in {MAX_ITERATIONS} iterations")
