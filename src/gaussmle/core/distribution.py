"""Statistics of one valid, non-empty fit. A constant fit with n >= 2 is a point mass.

A formula has the name of its public function, and its docstring is the comment of its SQL macro.
"""

import math

from gaussmle.core.double_double import DoubleDouble
from gaussmle.core.ir import Node, Value, call_special, log, sqrt, struct, where
from gaussmle.core.schema import Fit

# For each choice of a parameter, the condition that it was chosen.
type Choice = dict[str, Node]


def compute_deviation(fit: Fit, x: DoubleDouble[Node]) -> Node:
    """Compute `x - mean` from the high and low parts of both."""
    return (x.high - fit.mean) + (x.low - fit.mean_correction)


def compute_t_critical_value(df: Node, level: Node, tail_count: Node | float = 2.0) -> Node:
    """Compute the quantile of Student's t distribution that leaves `1 - level` in `tail_count` tails."""
    return -call_special("stdtrit", df, (1 - level) / tail_count)


def compute_t_pvalue(t: Node, df: Node, tail: Choice) -> Node:
    lower_tail_t = where(tail["two-sided"], -abs(t), where(tail["lower"], t, -t))
    return where(tail["two-sided"], 2.0, 1.0) * call_special("stdtr", df, lower_tail_t)


def _add_to_mean(fit: Fit, offset: Node) -> Node:
    return fit.mean + (fit.mean_correction + offset)


def _select_by_variance(fit: Fit, if_positive: Node, if_point_mass: Node) -> Node:
    return where(fit.variance > 0, if_positive, where(fit.n >= 2, if_point_mass))


def _evaluate_step(fit: Fit, x: DoubleDouble[Node], below: Value, equal: Value, above: Value) -> Node:
    """Evaluate a step function at a point mass. `x` and the mean are compared as float64s."""
    deviation = x.high - fit.mean
    return where(
        deviation < 0, below, where(deviation == 0, equal, where(deviation <= math.inf, above, math.nan))
    )


def _standardize_value(fit: Fit, x: DoubleDouble[Node]) -> Node:
    return compute_deviation(fit, x) / sqrt(fit.variance)


def _compute_log_density(deviation: Node, variance: Node) -> Node:
    # deviation**2 could overflow where the result does not.
    return -0.5 * (log(2 * math.pi * variance) + deviation * (deviation / variance))


def _compute_lower_gamma_quantile(shape: Node, p: Node) -> Node:
    """Use the Cornish-Fisher expansion for a large `shape`, where scipy is inaccurate in the far tail."""
    z = call_special("ndtri", p)
    z2 = z * z
    step = 1 / sqrt(shape)
    high_order_terms = (16 - z2 * (7 + 3 * z2)) / 810 + step * z * (z2 * (256 + 9 * z2) - 433) / 38880
    series = shape + z / step + (z2 - 1) / 3 + step * (z * (z2 - 7) / 36 + step * high_order_terms)
    return where(shape > 1e5, series, call_special("gammaincinv", shape, p))


def _compute_predictive_scale(fit: Fit) -> Node:
    return sqrt(fit.variance * ((fit.n + 1) / (fit.n - 1)))


def std(fit: Fit, ddof: Node) -> Node:
    """Standard deviation; null unless n > ddof."""
    # Weights that sum to ddof may exceed it by their rounding error.
    return where(fit.n > ddof * (1 + 1e-12), sqrt(fit.variance * (fit.n / (fit.n - ddof))))


def variance_at(fit: Fit, mean: DoubleDouble[Node]) -> Node:
    """Maximum-likelihood variance when the mean is known."""
    deviation = compute_deviation(fit, mean)
    return fit.variance + deviation * deviation


def loglik_at(fit: Fit, mean: DoubleDouble[Node], variance: Node) -> Node:
    """Log-likelihood of the fitted rows at the given parameters; null at zero variance."""
    log_density = _compute_log_density(compute_deviation(fit, mean), variance)
    return where(variance > 0, fit.n * (log_density - fit.variance / variance / 2))


def stderr(fit: Fit) -> Node:
    """Standard errors {mean, variance} from the Fisher information."""
    return struct(mean=sqrt(fit.variance / fit.n), variance=fit.variance * sqrt(2 / fit.n))


def confint(fit: Fit, level: Node) -> Node:
    """Exact t and chi-square confidence intervals for the mean and the variance."""
    tail_probability = (1 - level) / 2
    df = fit.n - 1
    margin = compute_t_critical_value(df, level) * sqrt(fit.variance / df)
    # Chi-square quantiles are twice those of the gamma distribution of shape df / 2.
    intervals = struct(
        mean_low=_add_to_mean(fit, -margin),
        mean_high=_add_to_mean(fit, margin),
        variance_low=fit.variance * (fit.n / 2 / call_special("gammainccinv", df / 2, tail_probability)),
        variance_high=fit.variance * (fit.n / 2 / _compute_lower_gamma_quantile(df / 2, tail_probability)),
    )
    return where(fit.n >= 2, intervals)


def predint(fit: Fit, level: Node) -> Node:
    """Prediction interval: the new values for which `pvalue` exceeds 1 - level."""
    margin = compute_t_critical_value(fit.n - 1, level) * _compute_predictive_scale(fit)
    return where(fit.n >= 2, struct(low=_add_to_mean(fit, -margin), high=_add_to_mean(fit, margin)))


def logpdf(fit: Fit, x: DoubleDouble[Node]) -> Node:
    """Log-density of the fitted distribution at x."""
    log_density = _compute_log_density(compute_deviation(fit, x), fit.variance)
    return _select_by_variance(fit, log_density, _evaluate_step(fit, x, -math.inf, math.inf, -math.inf))


def zscore(fit: Fit, x: DoubleDouble[Node]) -> Node:
    """Standard score of x: (x - mean) / sqrt(variance)."""
    step = _evaluate_step(fit, x, -math.inf, 0.0, math.inf)
    return _select_by_variance(fit, _standardize_value(fit, x), step)


def cdf(fit: Fit, x: DoubleDouble[Node]) -> Node:
    """Probability of at most x under the fitted distribution."""
    probability = call_special("ndtr", _standardize_value(fit, x))
    return _select_by_variance(fit, probability, _evaluate_step(fit, x, 0.0, 1.0, 1.0))


def sf(fit: Fit, x: DoubleDouble[Node]) -> Node:
    """Probability of more than x under the fitted distribution; accurate where 1 - cdf is 0."""
    probability = call_special("ndtr", -_standardize_value(fit, x))
    return _select_by_variance(fit, probability, _evaluate_step(fit, x, 1.0, 0.0, 0.0))


def quantile(fit: Fit, p: Node) -> Node:
    """The value below which the fitted distribution has probability p."""
    value = _add_to_mean(fit, sqrt(fit.variance) * call_special("ndtri", p))
    return _select_by_variance(fit, value, fit.mean)


def pvalue(fit: Fit, x: DoubleDouble[Node], tail: Choice) -> Node:
    """Tail probability of a new value x under the Student-t predictive distribution."""
    t = compute_deviation(fit, x) / _compute_predictive_scale(fit)
    probability = compute_t_pvalue(t, fit.n - 1, tail)
    step = _evaluate_step(fit, x, where(tail["upper"], 1.0, 0.0), 1.0, where(tail["lower"], 1.0, 0.0))
    return where(fit.n >= 2, where(fit.variance > 0, probability, step))
