"""Vectorized numpy and scipy forms of the functions of a fit, without rules for empty or invalid fits."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

type Array = NDArray[np.float64]
type Fields = dict[str, Array]

_UPPER_QUANTILE = 0.975


class Fits(NamedTuple):
    n: Array
    mean: Array
    variance: Array

    def take(self, indices: NDArray[np.int64] | slice) -> Fits:
        return Fits(self.n[indices], self.mean[indices], self.variance[indices])


class _Difference(NamedTuple):
    """The sampling variances of two means, and the degrees of freedom of their difference."""

    variance: Array
    other_variance: Array
    df: Array


def _compute_between_variance(fits: Fits) -> float:
    return np.average((fits.mean - np.average(fits.mean, weights=fits.n)) ** 2, weights=fits.n)


def _compute_loglik(n: Array, variance: Array) -> Array:
    return -n / 2 * (np.log(2 * np.pi * variance) + 1)


def _compute_predictive_scale(fits: Fits) -> Array:
    return np.sqrt(fits.variance * (fits.n + 1) / (fits.n - 1))


def compute_merge(fits: Fits) -> Fields:
    return {"variance": _compute_between_variance(fits) + np.average(fits.variance, weights=fits.n)}


def compute_combine(fits: Fits, other: Fits) -> Fields:
    n = fits.n + other.n
    fraction = other.n / n
    delta = other.mean - fits.mean
    variance = fits.variance + fraction * (other.variance - fits.variance + (1 - fraction) * delta * delta)
    mean = fits.mean + fraction * delta
    return {"n": n, "mean": mean, "variance": variance, "loglik": _compute_loglik(n, variance)}


def compute_confint(fits: Fits) -> Fields:
    df = fits.n - 1
    margin = special.stdtrit(df, _UPPER_QUANTILE) * np.sqrt(fits.variance / df)
    m2 = fits.n * fits.variance
    return {
        "mean_low": fits.mean - margin,
        "mean_high": fits.mean + margin,
        "variance_low": m2 / special.chdtri(df, 1 - _UPPER_QUANTILE),
        "variance_high": m2 / special.chdtri(df, _UPPER_QUANTILE),
    }


def compute_predint(fits: Fits) -> Fields:
    margin = special.stdtrit(fits.n - 1, _UPPER_QUANTILE) * _compute_predictive_scale(fits)
    return {"low": fits.mean - margin, "high": fits.mean + margin}


def compute_cdf(fits: Fits, x: Array) -> Fields:
    return {"cdf": special.ndtr((x - fits.mean) / np.sqrt(fits.variance))}


def compute_sf(fits: Fits, x: Array) -> Fields:
    return {"sf": special.ndtr((fits.mean - x) / np.sqrt(fits.variance))}


def compute_quantile(fits: Fits, p: Array) -> Fields:
    return {"quantile": fits.mean + np.sqrt(fits.variance) * special.ndtri(p)}


def compute_pvalue(fits: Fits, x: Array) -> Fields:
    return {"pvalue": 2 * special.stdtr(fits.n - 1, -abs(x - fits.mean) / _compute_predictive_scale(fits))}


def compute_scores(fits: Fits, x: Array) -> Fields:
    zscore = (x - fits.mean) / np.sqrt(fits.variance)
    logpdf = -0.5 * (np.log(2 * np.pi * fits.variance) + zscore * zscore)
    return {"zscore": zscore, "logpdf": logpdf} | compute_pvalue(fits, x)


def _estimate_difference(fits: Fits, other: Fits, pooled: bool) -> _Difference:
    if pooled:
        df = fits.n + other.n - 2
        pooled_variance = (fits.n * fits.variance + other.n * other.variance) / df
        return _Difference(pooled_variance / fits.n, pooled_variance / other.n, df)
    variance = fits.variance / (fits.n - 1)
    other_variance = other.variance / (other.n - 1)
    # The Welch-Satterthwaite equation.
    df = (variance + other_variance) ** 2 / (variance**2 / (fits.n - 1) + other_variance**2 / (other.n - 1))
    return _Difference(variance, other_variance, df)


def compute_ttest(fits: Fits, other: Fits, *, is_upper_tail: bool = False, pooled: bool = False) -> Fields:
    variance, other_variance, df = _estimate_difference(fits, other, pooled)
    difference = fits.mean - other.mean
    stderr = np.sqrt(variance + other_variance)
    statistic = difference / stderr
    margin = special.stdtrit(df, 0.95 if is_upper_tail else _UPPER_QUANTILE) * stderr
    return {
        "low": difference - margin,
        "high": np.full_like(margin, np.inf) if is_upper_tail else difference + margin,
        "effect_size": difference / np.sqrt((variance * fits.n + other_variance * other.n) / 2),
        "pvalue": special.stdtr(df, -statistic) if is_upper_tail else 2 * special.stdtr(df, -abs(statistic)),
    }


def compute_contrast(fits: Fits, control: Fits) -> Fields:
    """Take the more conservative of Welch's and Student's results. Requires positive control means."""
    welch = _compute_contrast_test(fits, control, pooled=False)
    student = _compute_contrast_test(fits, control, pooled=True)
    difference = fits.mean - control.mean
    return {
        "difference": difference,
        "lift": difference / control.mean,
        **{name: np.minimum(welch[name], student[name]) for name in ("low", "lift_low")},
        **{name: np.maximum(welch[name], student[name]) for name in ("high", "lift_high", "pvalue")},
    }


def _compute_contrast_test(fits: Fits, control: Fits, *, pooled: bool) -> Fields:
    variance, control_variance, df = _estimate_difference(fits, control, pooled)
    difference = fits.mean - control.mean
    stderr = np.sqrt(variance + control_variance)
    critical = special.stdtrit(df, _UPPER_QUANTILE)
    # Fieller's interval for the ratio of the means.
    denominator = control.mean**2 - critical**2 * control_variance
    center = fits.mean * control.mean / denominator - 1
    margin = critical * np.sqrt(variance * denominator + control_variance * fits.mean**2) / denominator
    return {
        "low": difference - critical * stderr,
        "high": difference + critical * stderr,
        "lift_low": center - margin,
        "lift_high": center + margin,
        "pvalue": 2 * special.stdtr(df, -abs(difference) / stderr),
    }


def compute_contrast_table(fits: Fits) -> Fields:
    """Compare each fit with the first, and add the Benjamini-Hochberg q-values."""
    fields = compute_contrast(fits.take(slice(1, None)), fits.take(slice(1)))
    return fields | {"qvalue": stats.false_discovery_control(fields["pvalue"])}


def compute_summary(fits: Fits) -> Fields:
    return {"loglik": np.sum(_compute_loglik(fits.n, fits.variance))}


def compute_lrtest(fits: Fits) -> Fields:
    total_variance = compute_merge(fits)["variance"]
    return {
        "statistic": fits.n.sum() * np.log(total_variance) - fits.n @ np.log(fits.variance),
        # The sum over the groups that the small-sample correction of the p-value needs.
        "correction": fits.n @ (special.psi((fits.n - 1) / 2) + np.log(2 / fits.n)),
    }


def compute_brown_forsythe_anova(fits: Fits) -> Fields:
    """The numerator's degrees of freedom are Mehrotra's."""
    fractions = fits.n / fits.n.sum()
    unbiased = fits.variance * fits.n / (fits.n - 1)
    terms = (1 - fractions) * unbiased
    statistic = fits.n.sum() * _compute_between_variance(fits) / terms.sum()
    numerator_df = terms.sum() ** 2 / (unbiased**2 @ (1 - 2 * fractions) + (fractions @ unbiased) ** 2)
    denominator_df = terms.sum() ** 2 / (terms**2 / (fits.n - 1)).sum()
    return {"statistic": statistic, "pvalue": special.fdtrc(numerator_df, denominator_df, statistic)}


def compute_welch_anova(fits: Fits) -> Fields:
    count = len(fits.n)
    precisions = (fits.n - 1) / fits.variance
    fractions = precisions / precisions.sum()
    correction = ((1 - fractions) ** 2 / (fits.n - 1)).sum() / (count * count - 1)
    between = precisions @ (fits.mean - fractions @ fits.mean) ** 2 / (count - 1)
    statistic = between / (1 + 2 * (count - 2) * correction)
    return {"statistic": statistic, "pvalue": special.fdtrc(count - 1, 1 / (3 * correction), statistic)}


def compute_pooled_anova(fits: Fits) -> Fields:
    between_df = len(fits.n) - 1
    within_df = fits.n.sum() - len(fits.n)
    between = fits.n.sum() * _compute_between_variance(fits) / between_df
    statistic = between / (fits.n @ fits.variance / within_df)
    return {"statistic": statistic, "pvalue": special.fdtrc(between_df, within_df, statistic)}
