"""Aggregates over a set of fits, one fit per group: information criteria and tests of equal parameters."""

import math
from typing import NamedTuple

from gaussmle.core.distribution import Choice
from gaussmle.core.ir import Node, Value, call_special, log, struct, to_integer, where
from gaussmle.core.schema import Fit, compute_max_loglik, is_non_finite_fit


class FitSet(Fit):
    """Inside a reduction, the fields are those of each fit in turn. Empty fits are skipped."""

    def sum(self, term: Value) -> Node:
        """Build a compensated sum. A non-finite term may make it NaN."""
        return Node("sum", term, self.n)

    def select_at_max_n(self, term: Node) -> Node:
        """Build the `term` of a fit with the largest n, or 0 if there is no fit."""
        return Node("arg_max", term, self.n)

    def count_if(self, condition: Node) -> Node:
        return self.sum(where(condition, 1.0, 0.0))

    def compute_weighted_mean(self, term: Node, total_n: Node) -> Node:
        """Weight by n. A second pass corrects the first one's rounding, so equal terms give their value."""
        estimate = self.sum(self.n / total_n * term)
        return estimate + self.sum(self.n / total_n * (term - estimate))

    def compute_between_variance(self, total_n: Node) -> Node:
        """Compute the variance of the means, weighted by n, with the shifted two-pass algorithm."""
        shift_high = self.select_at_max_n(self.mean)
        shift_low = self.select_at_max_n(self.mean_correction)
        shifted_mean = (self.mean - shift_high) + (self.mean_correction - shift_low)
        deviation = shifted_mean - self.sum(self.n / total_n * shifted_mean)
        return self.sum(self.n / total_n * deviation * deviation)

    @property
    def has_non_finite(self) -> Node:
        return self.count_if(is_non_finite_fit(self)) > 0


def summary(fits: FitSet, pooled: Node) -> Node:
    """Log-likelihood, AIC and BIC for a mean per group, and a variance per group or one `pooled` variance."""
    group_count = fits.sum(1.0)
    n = fits.sum(fits.n)
    m2 = fits.sum(fits.n * fits.variance)
    has_non_finite = fits.has_non_finite
    is_constant = fits.variance == 0
    parameter_count = where(group_count > 0, where(pooled, group_count + 1, 2 * group_count), 0.0)
    log_pooled_variance = log(m2 / n)
    # A constant group is scored at the pooled variance. Its mean squared z-score is 0 rather than 1.
    log_variance_sum = fits.sum(where(fits.variance > 0, fits.n * log(fits.variance), 0.0))
    log_variance_sum += fits.sum(where(is_constant, fits.n, 0.0)) * (log_pooled_variance - 1)
    loglik = compute_max_loglik(n, where(pooled, n * log_pooled_variance, log_variance_sum))

    def guard_field(value: Node, if_unbounded: Value = None) -> Node:
        return where(group_count > 0, where(has_non_finite, math.nan, where(m2 > 0, value, if_unbounded)))

    return struct(
        groups=to_integer(group_count),
        degenerate=to_integer(fits.count_if(is_constant)),
        n=n,
        parameters=to_integer(parameter_count),
        loglik=guard_field(loglik, math.inf),
        aic=guard_field(2 * parameter_count - 2 * loglik),
        bic=guard_field(parameter_count * log(n) - 2 * loglik),
    )


def lrtest(fits: FitSet, equal: Choice) -> Node:
    """Likelihood-ratio test that all groups have equal means, equal variances or both."""

    def select_by_hypothesis(means: Node, variances: Node, both: Node) -> Node:
        return where(equal["means"], means, where(equal["variances"], variances, both))

    def sum_if_hypothesis(hypothesis: str, term: Node) -> Node:
        return fits.sum(where(equal[hypothesis] & (fits.n >= 2) & (fits.variance > 0), term, 0.0))

    group_count = fits.sum(1.0)
    n = fits.sum(fits.n)
    group_df = fits.n - 1
    between_df = where(group_count > 0, group_count - 1, 0.0)
    within_df = fits.sum(group_df)
    df = select_by_hypothesis(between_df, between_df, 2 * between_df)
    within = fits.compute_weighted_mean(fits.variance, n)
    between = fits.compute_between_variance(n)

    # Equal variances, and then equal means, are nested hypotheses, so their statistics add.
    ratio = between / within
    means_statistic = n * where(ratio < math.inf, call_special("log1p", ratio), log(between) - log(within))
    has_variance_term = (equal["variances"] | equal["both"]) & (fits.variance > 0)
    variance_term = fits.n * _compute_stein_loss(fits.variance, within)
    variances_statistic = fits.sum(where(has_variance_term, variance_term, 0.0))
    statistic = select_by_hypothesis(
        means_statistic, variances_statistic, means_statistic + variances_statistic
    )

    f_pvalue = call_special("fdtrc", between_df, within_df, ratio * within_df / between_df)
    sample_variance = fits.variance * (fits.n / group_df)
    pooled_variance = where(within_df > 0, within * (n / within_df), 1.0)
    bartlett = sum_if_hypothesis(
        "variances", group_df * _compute_stein_loss(sample_variance, pooled_variance)
    )
    bartlett /= 1 + (sum_if_hypothesis("variances", 1 / group_df) - 1 / within_df) / (3 * between_df)
    # A Bartlett correction: under the null hypothesis, the corrected statistic has the mean df.
    expected_statistic = _compute_log_bias(n) - sum_if_hypothesis("both", _compute_log_bias(fits.n))
    corrected_statistic = statistic * df / expected_statistic
    chi_square_pvalue = call_special("chdtrc", df, where(equal["variances"], bartlett, corrected_statistic))

    has_no_constant_group = fits.count_if(fits.variance == 0) == 0
    is_alternative_bounded = where(equal["means"], within > 0, has_no_constant_group)
    is_null_bounded = where(equal["variances"], within, within + between) > 0
    pvalue = where(
        equal["means"],
        where(within_df >= 1, where(within > 0, f_pvalue, where(between > 0, 0.0))),
        where(has_no_constant_group & (fits.count_if(fits.n < 2) == 0), chi_square_pvalue),
    )
    has_non_finite = fits.has_non_finite
    guarded_statistic = where(is_null_bounded, where(is_alternative_bounded, statistic, math.inf))
    return _build_test_result(
        statistic=where(has_non_finite, math.nan, guarded_statistic),
        df=df,
        df_denominator=where((group_count > 0) & equal["means"], within_df),
        pvalue=where(has_non_finite, math.nan, where(group_count > 1, pvalue)),
    )


class FTest(NamedTuple):
    statistic: Node
    df: Node
    df_denominator: Node


def anova(fits: FitSet, method: Choice) -> Node:
    """One-way ANOVA: Brown and Forsythe's test, Welch's test, or the F-test with a pooled variance."""
    group_count = fits.sum(1.0)
    n = fits.sum(fits.n)
    between = fits.compute_between_variance(n)
    sample_variance = where(fits.n >= 2, fits.variance * (fits.n / (fits.n - 1)), 0.0)
    within_df = fits.sum(fits.n - 1)
    within = fits.sum(fits.n / n * fits.variance)
    pooled_test = FTest(between / within * within_df / (group_count - 1), group_count - 1, within_df)
    welch_test = _build_welch_test(fits, sample_variance, group_count, method["welch"])
    brown_forsythe_test = _build_brown_forsythe_test(
        fits, sample_variance, n, between, method["brown-forsythe"]
    )
    test = FTest(
        *(
            where(method["pooled"], pooled, where(method["welch"], welch, brown_forsythe))
            for pooled, welch, brown_forsythe in zip(
                pooled_test, welch_test, brown_forsythe_test, strict=True
            )
        )
    )
    pvalue = call_special("fdtrc", test.df, test.df_denominator, test.statistic)
    null_result = _build_test_result(None, None, None, None)
    # Welch's test would give a constant group an infinite weight.
    has_infinite_weight = method["welch"] & (fits.count_if(fits.variance == 0) > 0)
    regular_result = where(has_infinite_weight, null_result, _build_test_result(*test, pvalue))
    constant_result = _build_test_result(
        statistic=where(between > 0, math.inf),
        df=where(method["pooled"], pooled_test.df),
        df_denominator=where(method["pooled"], within_df),
        pvalue=where(between > 0, 0.0),
    )
    has_enough_rows = where(method["pooled"], within_df >= 1, fits.count_if(fits.n < 2) == 0)
    finite_result = where(
        (group_count > 1) & has_enough_rows, where(within > 0, regular_result, constant_result), null_result
    )
    return where(fits.has_non_finite, _build_test_result(*[math.nan] * 4), finite_result)


def _build_brown_forsythe_test(
    fits: FitSet, sample_variance: Node, n: Node, between: Node, is_selected: Node
) -> FTest:
    """Build Brown and Forsythe's test, with Mehrotra's degrees of freedom."""
    fraction = fits.n / n

    def sum_groups(term: Node) -> Node:
        return fits.sum(where(is_selected, term, 0.0))

    def sum_other_groups(term: Node) -> Node:
        # For a group with most of the rows, subtracting its term from the total would cancel.
        return where(fraction > 0.5, sum_groups(where(fraction > 0.5, 0.0, term)), sum_groups(term) - term)

    denominator_term = sum_other_groups(fraction) * sample_variance
    weighted_variance = fraction * sample_variance
    denominator = sum_groups(denominator_term)

    def invert_sum(term: Node) -> Node:
        return 1 / sum_groups(where((denominator > 0) & (fits.n >= 2), term, 0.0))

    # Dividing by the denominator before squaring avoids overflow.
    relative_term = denominator_term / denominator
    cross_term = weighted_variance / denominator * (sum_other_groups(weighted_variance) / denominator)
    return FTest(
        statistic=n * (between / denominator),
        df=invert_sum(relative_term * relative_term + cross_term),
        df_denominator=invert_sum(relative_term * relative_term / (fits.n - 1)),
    )


def _build_welch_test(fits: FitSet, sample_variance: Node, group_count: Node, is_selected: Node) -> FTest:
    """Build Welch's test, which weights each mean by its precision."""

    def sum_groups(term: Node) -> Node:
        return fits.sum(where(is_selected & (sample_variance > 0), term, 0.0))

    precision = fits.n / sample_variance
    fraction = precision / sum_groups(precision)
    # The shift is the weighted mean, which may be far from the group with the largest n.
    shifted_mean = (fits.mean - sum_groups(fraction * fits.mean)) + fits.mean_correction
    deviation = shifted_mean - sum_groups(fraction * shifted_mean)
    df = group_count - 1
    adjustment = sum_groups((1 - fraction) * (1 - fraction) / (fits.n - 1)) / (df * (group_count + 1))
    statistic = sum_groups(precision * deviation * deviation) / df / (1 + 2 * (group_count - 2) * adjustment)
    return FTest(statistic, df, 1 / (3 * adjustment))


def compute_corrected_bic(loglik: float, parameter_count: int, n: float) -> float | None:
    """Compute BIC with its penalty multiplied by `n / (n - parameter_count - 1)`, if that is positive."""
    residual_df = n - parameter_count - 1
    if residual_df <= 0:
        return None
    return parameter_count * math.log(n) * (n / residual_df) - 2 * loglik


def _build_test_result(statistic: Value, df: Value, df_denominator: Value, pvalue: Value) -> Node:
    return struct(statistic=statistic, df=df, df_denominator=df_denominator, pvalue=pvalue)


def _compute_stein_loss(variance: Node, pooled_variance: Node) -> Node:
    """Compute `r - 1 - ln(r)` for `r = variance / pooled_variance`.

    With the weights of the pooling, the terms `r - 1` sum to 0. Including them makes every term non-negative,
    where the logarithms alone would cancel.
    """
    excess = (variance - pooled_variance) / pooled_variance
    return excess - where(excess > -0.5, call_special("log1p", excess), log(variance) - log(pooled_variance))


def _compute_log_bias(n: Node) -> Node:
    """Compute the expected value of `n * ln(fitted variance / true variance)`."""
    # For large n, the digamma function cancels against the logarithm, so its asymptotic series is used.
    step = 1 / (n - 1)
    series = call_special("log1p", -1 / n) - step * (1 + step * (1 / 3 - step * step * (2 / 15)))
    return n * where(n > 400, series, call_special("psi", (n - 1) / 2) + log(2 / n))
