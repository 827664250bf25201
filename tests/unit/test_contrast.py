import math

import numpy as np
import pytest
from scipy import optimize, stats

from tests.support.builders import LARGE_OFFSETS, build_fit_array
from tests.support.oracles import approx_nested, approx_relative, compute_numpy_fit, compute_stored_fit

pytestmark = pytest.mark.requires_functions("contrast")

FIELDS = ["difference", "low", "high", "lift", "lift_low", "lift_high", "pvalue"]
TREATMENT = np.array([12, 13, 14])
CONTROL = np.array([7, 9, 10, 10, 11, 13])


def evaluate_contrast(evaluator, fits, control_fits, *options):
    return evaluator.evaluate("contrast", fits, build_fit_array(control_fits), *options)


def solve_fieller_bounds(sample, control, equal_var, level):
    """Find the lifts at which the t statistic of `mean - ratio * control_mean` is critical, numerically."""
    critical_value = stats.t.ppf((1 + level) / 2, stats.ttest_ind(sample, control, equal_var=equal_var).df)
    sizes = np.array([len(sample), len(control)])
    variances = np.array([sample.var(ddof=1), control.var(ddof=1)])
    if equal_var:
        variances[:] = np.average(variances, weights=sizes - 1)

    def compute_excess(lift):
        ratio = 1 + np.sign(control.mean()) * lift
        standard_error = math.sqrt((variances / sizes) @ [1, ratio**2])
        return abs(sample.mean() - ratio * control.mean()) / standard_error - critical_value

    lift = (sample.mean() - control.mean()) / abs(control.mean())
    return [optimize.brentq(compute_excess, lift, end, xtol=1e-15, rtol=1e-15) for end in (-1e6, 1e6)]


def compute_expected(sample, control, level):
    tests = [stats.ttest_ind(sample, control, equal_var=equal_var) for equal_var in (False, True)]
    bounds = [bound for test in tests for bound in test.confidence_interval(level)]
    lifts = [
        lift for pooled in (False, True) for lift in solve_fieller_bounds(sample, control, pooled, level)
    ]
    difference = sample.mean() - control.mean()
    values = [difference, min(bounds), max(bounds), difference / abs(control.mean()), min(lifts), max(lifts)]
    return dict(zip(FIELDS, [*values, max(test.pvalue for test in tests)], strict=True))


def test_documented_example(evaluator):
    [result] = evaluate_contrast(evaluator, [compute_numpy_fit(TREATMENT)], [compute_numpy_fit(CONTROL)])
    expected = [3, 0.0357866, 5.96421, 0.3, 0.00325654, 0.675191, 0.0479448]
    assert list(result) == FIELDS
    assert list(result.values()) == approx_relative(expected, 2e-6)


def test_small_group_without_conversions_is_not_significant(evaluator):
    [result] = evaluate_contrast(evaluator, [(10, 0, 0)], [(1000, 0.1, 0.09)])
    assert result["pvalue"] == approx_relative(0.292571, 2e-6)


@pytest.mark.parametrize("level", [0.5, 0.95])
def test_matches_scipy_and_fieller_for_either_sign(evaluator, level):
    rng = np.random.default_rng(1)
    samples = [rng.normal(rng.uniform(-30, 30), rng.uniform(0.1, 5), rng.integers(2, 30)) for _ in range(8)]
    controls = [rng.normal(sign * 20, rng.uniform(0.1, 5), rng.integers(5, 30)) for sign in [1, -1] * 4]
    fits = list(map(compute_numpy_fit, samples))
    results = evaluate_contrast(evaluator, fits, list(map(compute_numpy_fit, controls)), level)
    for result, sample, control in zip(results, samples, controls, strict=True):
        assert result == approx_nested(compute_expected(sample, control, level))


def test_lift_interval_excludes_zero_exactly_when_the_difference_interval_does(evaluator):
    # The means step across the significance threshold, one float at a time.
    threshold = 13 - compute_expected(TREATMENT, CONTROL, 0.95)["low"]
    fits = [(3, threshold + step * math.ulp(threshold), TREATMENT.var()) for step in range(-50, 50)]
    results = evaluate_contrast(evaluator, fits, [compute_numpy_fit(CONTROL)] * len(fits))
    excludes_zero = [result["low"] > 0 for result in results]
    assert set(excludes_zero) == {False, True}
    assert [result["lift_low"] > 0 for result in results] == excludes_zero


@pytest.mark.rotate("offset")
@pytest.mark.parametrize("offset", LARGE_OFFSETS.values(), ids=LARGE_OFFSETS)
def test_pvalue_is_independent_of_the_offset(evaluator, offset):
    fit, control = (
        compute_stored_fit([offset.offset + int(k) * offset.unit for k in group])
        for group in (TREATMENT, CONTROL)
    )
    [result] = evaluate_contrast(evaluator, [fit], [control])
    assert result["pvalue"] == approx_nested(compute_expected(TREATMENT, CONTROL, 0.95)["pvalue"])


@pytest.mark.parametrize(
    ("fit", "control", "non_null_fields"),
    [
        ((1, 5, 0), (9, 4, 1), ["difference", "lift"]),
        ((9, 5, 1), (1, 4, 0), ["difference", "lift"]),
        ((9, 5, 0), (9, 4, 0), ["difference", "lift"]),
        ((9, 5, 0), (9, 4, 1), FIELDS),
        ((9, 5, 1), (9, 4, 0), FIELDS),
        ((9, 5, 1), (9, 4, 400), ["difference", "low", "high", "lift", "pvalue"]),
        ((9, 1, 1), (9, 0, 1), ["difference", "low", "high", "pvalue"]),
        ((9, 1, 1), (9, 0, 0), ["difference", "low", "high", "pvalue"]),
    ],
)
def test_undefined_fields_are_null(evaluator, fit, control, non_null_fields):
    [result] = evaluate_contrast(evaluator, [fit], [control])
    assert [name for name, value in result.items() if value is not None] == non_null_fields
    assert all(math.isfinite(result[name]) for name in non_null_fields)
    assert result["difference"] == 1


def test_null_empty_and_nan_fits(evaluator):
    fit = (9, 4, 1)
    results = evaluate_contrast(evaluator, [None, fit, (3, math.nan, math.nan)], [fit, (0, None, None), fit])
    assert results == approx_nested([None, None, dict.fromkeys(FIELDS, math.nan)])
