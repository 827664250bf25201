"""Tail probabilities by quadrature in mpmath, which is fast at any degrees of freedom."""

from functools import cache

import mpmath
from mpmath import exp, log, log1p, loggamma, mpf

DECIMAL_DIGITS = 35


def integrate_density(log_density, points):
    """Integrate over `points`, scaled by the density at the first so that a far tail keeps its precision."""
    log_scale = log_density(points[0])
    return exp(log_scale) * abs(mpmath.quad(lambda x: exp(log_density(x) - log_scale), points))


@cache
def compute_f_tail(numerator_df, denominator_df, f):
    """Return P(F > `f`), integrating over log F."""
    with mpmath.workdps(DECIMAL_DIGITS):
        a = mpf(numerator_df) / 2
        b = mpf(denominator_df) / 2
        log_constant = loggamma(a + b) - loggamma(a) - loggamma(b) + a * log(a / b)
        points = [log(f) + step for step in (0, 0.1, 1, 4, 16, 200)]
        return integrate_density(lambda u: log_constant + a * u - (a + b) * log1p(exp(u) * a / b), points)


def compute_t_tail(df, t):
    """Return P(T > |`t`|)."""
    with mpmath.workdps(DECIMAL_DIGITS):
        return compute_f_tail(1, df, mpf(t) ** 2) / 2


@cache
def compute_gamma_quantile_error(shape, x, tail, side):
    """Return the relative error of `x` as the quantile with mass `tail` above (`side` 1) or below (-1)."""
    with mpmath.workdps(DECIMAL_DIGITS):
        shape = mpf(shape)
        x = mpf(x)
        log_constant = loggamma(shape)

        def compute_log_density(y):
            return (shape - 1) * log(y) - y - log_constant

        points = [x + side * step * mpmath.sqrt(shape) for step in (0, 1, 4, 12)]
        probability_error = integrate_density(compute_log_density, points) - tail
        return float(probability_error / exp(compute_log_density(x)) / x)
