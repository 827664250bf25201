"""Tests and intervals for a difference of means."""

import math
from typing import NamedTuple

from gaussmle.core.distribution import Choice, compute_deviation, compute_t_critical_value, compute_t_pvalue
from gaussmle.core.double_double import DoubleDouble
from gaussmle.core.ir import Node, Value, call_special, is_non_finite, maximum, minimum, sqrt, struct, where
from gaussmle.core.schema import Fit, is_non_finite_fit


class ErrorModel(NamedTuple):
    """The squared standard errors of two means, and the degrees of freedom of their sum."""

    fit_squared_error: Node
    other_squared_error: Node
    df: Node

    @property
    def squared_error(self) -> Node:
        return self.fit_squared_error + self.other_squared_error


class Interval(NamedTuple):
    low: Node
    high: Node
    is_bounded: Node


def ttest_two_sample(fit: Fit, other: Fit, level: Node, tail: Choice, pooled: Node) -> Node:
    """Welch's t-test against another fit (Student's if pooled), or the one-sample test against a number."""
    welch = _build_welch_model(fit, other)
    student = _build_student_model(fit, other)
    average_variance = (welch.fit_squared_error * fit.n + welch.other_squared_error * other.n) / 2
    # A pooled variance needs no spread from a group of one row.
    has_enough_pooled_rows = pooled & (fit.n >= 1) & (other.n >= 1) & (student.df >= 1)
    return _build_ttest(
        difference=_compute_difference(fit, other),
        squared_error=where(pooled, student.squared_error, welch.squared_error),
        variance=where(pooled, student.fit_squared_error * fit.n, average_variance),
        df=where(pooled, student.df, welch.df),
        zero_variance_df=where(pooled, student.df),
        level=level,
        tail=tail,
        has_enough_rows=((fit.n >= 2) & (other.n >= 2)) | has_enough_pooled_rows,
        has_non_finite=is_non_finite_fit(fit) | is_non_finite_fit(other),
    )


def ttest_one_sample(fit: Fit, other: DoubleDouble[Node], level: Node, tail: Choice, _pooled: Node) -> Node:
    df = fit.n - 1
    # As in the scores, a point mass equals its nearest float.
    is_at_point_mass = (fit.variance == 0) & (other.high == fit.mean)
    return _build_ttest(
        difference=where(is_at_point_mass, 0.0, -compute_deviation(fit, other)),
        squared_error=fit.variance / df,
        variance=fit.variance * (fit.n / df),
        df=df,
        zero_variance_df=df,
        level=level,
        tail=tail,
        has_enough_rows=fit.n >= 2,
        has_non_finite=is_non_finite_fit(fit) | is_non_finite(other.high),
    )


def contrast(fit: Fit, control: Fit, level: Node) -> Node:
    """Difference and lift against a control, by the more conservative of Welch's and Student's t-tests.

    Welch's test alone trusts a small group's variance, and Student's alone assumes equal variances. Taking
    the larger p-value is an intersection-union test, whose level holds if that of either test does.
    """
    difference = _compute_difference(fit, control)
    lift = difference / abs(control.mean)
    models = (_build_welch_model(fit, control), _build_student_model(fit, control))
    pvalues = []
    margins = []
    lift_intervals = []
    for model in models:
        standard_error = sqrt(model.squared_error)
        critical_value = compute_t_critical_value(model.df, level)
        pvalues.append(2 * call_special("stdtr", model.df, -abs(difference / standard_error)))
        margins.append(critical_value * standard_error)
        lift_intervals.append(_compute_fieller_interval(difference, control.mean, model, critical_value))
    margin = maximum(*margins)
    welch_interval, student_interval = lift_intervals
    is_bounded = welch_interval.is_bounded & student_interval.is_bounded
    estimates = {"difference": difference, "lift": where(control.mean != 0, lift)}
    regular_result = struct(
        difference=difference,
        low=difference - margin,
        high=difference + margin,
        lift=estimates["lift"],
        lift_low=where(is_bounded, minimum(welch_interval.low, student_interval.low)),
        lift_high=where(is_bounded, maximum(welch_interval.high, student_interval.high)),
        pvalue=maximum(*pvalues),
    )
    estimates_only = struct(**{name: estimates.get(name) for name in regular_result.label})
    is_testable = (fit.n >= 2) & (control.n >= 2) & ((fit.variance > 0) | (control.variance > 0))
    has_non_finite = is_non_finite_fit(fit) | is_non_finite_fit(control)
    return where(
        has_non_finite, _fill_with_nan(regular_result), where(is_testable, regular_result, estimates_only)
    )


def _compute_difference(fit: Fit, other: Fit) -> Node:
    return compute_deviation(other, DoubleDouble(fit.mean, fit.mean_correction))


def _build_welch_model(fit: Fit, other: Fit) -> ErrorModel:
    fit_squared_error = fit.variance / (fit.n - 1)
    other_squared_error = other.variance / (other.n - 1)
    squared_error = fit_squared_error + other_squared_error
    # The Welch-Satterthwaite equation, on fractions of the squared error, whose squares cannot overflow.
    fit_fraction = fit_squared_error / squared_error
    other_fraction = other_squared_error / squared_error
    df = 1 / (fit_fraction * fit_fraction / (fit.n - 1) + other_fraction * other_fraction / (other.n - 1))
    return ErrorModel(fit_squared_error, other_squared_error, df)


def _build_student_model(fit: Fit, other: Fit) -> ErrorModel:
    df = (fit.n - 1) + (other.n - 1)
    pooled_variance = fit.variance * (fit.n / df) + other.variance * (other.n / df)
    return ErrorModel(pooled_variance / fit.n, pooled_variance / other.n, df)


def _compute_fieller_interval(
    difference: Node, control_mean: Node, model: ErrorModel, critical_value: Node
) -> Interval:
    """Compute Fieller's interval for `lift = difference / abs(control_mean)`.

    With `a` and `g` the squared margins of the two means, relative to `control_mean`, and `s` its sign, the
    bounds are the roots L of `(1 - g) * L**2 - 2 * (lift + s * g) * L + lift**2 - a - g`. The interval is
    bounded if g < 1.
    """
    scale = abs(control_mean)
    fit_margin = critical_value * sqrt(model.fit_squared_error) / scale
    control_margin = critical_value * sqrt(model.other_squared_error) / scale
    g = control_margin * control_margin
    ratio = 1 + difference / control_mean
    half_slope = difference / scale + where(control_mean < 0, -g, g)
    root_discriminant = sqrt(maximum(g * ratio * ratio + fit_margin * fit_margin * (1 - g), 0.0))
    # The quadratic formula without cancellation. The inner root comes from the product of the roots, so it
    # changes sign exactly where a bound of the difference does.
    q = half_slope + where(half_slope < 0, -root_discriminant, root_discriminant)
    margin = critical_value * sqrt(model.squared_error)
    outer_root = q / (1 - g)
    inner_root = (difference - margin) / scale * ((difference + margin) / scale / q)
    return Interval(minimum(inner_root, outer_root), maximum(inner_root, outer_root), g < 1)


def _fill_with_nan(result: Node) -> Node:
    return struct(**dict.fromkeys(result.label, math.nan))


def _build_ttest(
    *,
    difference: Node,
    squared_error: Node,
    variance: Node,
    df: Node,
    zero_variance_df: Value,
    level: Node,
    tail: Choice,
    has_enough_rows: Node,
    has_non_finite: Node,
) -> Node:
    """`squared_error` is the squared standard error of `difference`. `variance` scales the effect size."""

    def build_result(margin: Value, effect_size: Value, statistic: Value, df: Value, pvalue: Value) -> Node:
        return struct(
            difference=difference,
            # Outside a `where`, the special function in `margin` is evaluated once for both bounds.
            low=(difference - margin) - where(tail["lower"], math.inf, 0.0),
            high=(difference + margin) + where(tail["upper"], math.inf, 0.0),
            effect_size=effect_size,
            statistic=statistic,
            df=df,
            pvalue=pvalue,
        )

    standard_error = sqrt(squared_error)
    t = difference / standard_error
    tail_count = where(tail["two-sided"], 2.0, 1.0)
    regular_result = build_result(
        margin=compute_t_critical_value(df, level, tail_count) * standard_error,
        effect_size=difference / sqrt(variance),
        statistic=t,
        df=df,
        pvalue=compute_t_pvalue(t, df, tail),
    )
    # Unequal constants give an infinite statistic. For equal constants it is undefined.
    infinite_t = where(difference != 0, difference * math.inf)
    is_opposite_tail = (tail["lower"] & (difference > 0)) | (tail["upper"] & (difference < 0))
    constant_pvalue = where(difference != 0, where(is_opposite_tail, 1.0, 0.0))
    constant_result = build_result(0.0, infinite_t, infinite_t, zero_variance_df, constant_pvalue)
    finite_result = where(has_enough_rows, where(squared_error > 0, regular_result, constant_result))
    return where(has_non_finite, _fill_with_nan(regular_result), finite_result)
