import math
from decimal import Decimal

import mpmath
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from statsmodels.stats.diagnostic import normal_ad

from tests.support.builders import flatten_groups
from tests.support.oracles import approx_relative

ESTIMATE_FIELDS = ("skewness", "kurtosis", "statistic", "pvalue")
SKEWED_VALUES = [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55]


def adjust_statistic(statistic, n):
    """Apply the small-sample adjustment of the Anderson-Darling statistic."""
    return statistic * (1 + 0.75 / n + 2.25 / n**2)


def approx_expected(values):
    """Return the result for `values` according to scipy and statsmodels."""
    values = np.asarray(values, float)
    statistic, pvalue = normal_ad(values)
    if adjust_statistic(statistic, len(values)) >= 0.6:
        # The p-value of statsmodels increases at 0.6. This is its limit from the left.
        pvalue = min(pvalue, 0.116892566624)
    expected = {
        "n": len(values),
        "skewness": stats.skew(values),
        "kurtosis": stats.kurtosis(values),
        "statistic": statistic,
        "pvalue": pvalue,
    }
    return approx_relative(expected, 1e-10)


def evaluate_rows(evaluate_holistic, matrix):
    """Evaluate `normality` with one group per row of `matrix`."""
    group_count, group_size = matrix.shape
    keys = np.repeat(np.arange(group_count), group_size)
    return evaluate_holistic("normality", pa.array(matrix.ravel()), by=pa.array(keys))


def test_interleaved_groups_match_scipy_and_statsmodels(evaluate_holistic):
    rng = np.random.default_rng(1)
    keys = rng.permutation(np.repeat(np.arange(8, 140), np.arange(8, 140)))
    values = rng.gamma(20, size=len(keys))
    expected = [approx_expected(values[keys == key]) for key in range(8, 140)]
    assert evaluate_holistic("normality", pa.array(values), by=pa.array(keys)) == expected


@pytest.mark.parametrize(
    "reorder",
    [np.sort, lambda x: np.sort(x)[::-1], lambda x: np.r_[np.sort(x)[::2], np.sort(x)[::-2]]],
    ids=["ascending", "descending", "bitonic"],
)
def test_sorted_input_with_ties(evaluate_holistic, reorder):
    values = np.random.default_rng(2).normal(size=1000).round(1)
    assert evaluate_holistic("normality", reorder(values).tolist()) == [approx_expected(values)]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([1_700_000_000_000_000_000 + x for x in SKEWED_VALUES]),
        pa.array([2**64 - 60 + x for x in SKEWED_VALUES], pa.uint64()),
        pa.array([10**17 + Decimal(x) / 100 for x in SKEWED_VALUES], pa.decimal128(38, 2)),
        [2.0**52 + x for x in SKEWED_VALUES],
        [1e-140 * x for x in SKEWED_VALUES],
        [1e140 * x for x in SKEWED_VALUES],
        [None, *SKEWED_VALUES, None],
    ],
    ids=["int64", "uint64", "decimal", "float", "small scale", "large scale", "nulls"],
)
def test_invariant_to_offset_scale_and_nulls(evaluate_holistic, column):
    assert evaluate_holistic("normality", column) == [approx_expected(SKEWED_VALUES)]


@pytest.mark.parametrize("outlier", [1e9, -1e9, 6.0])
def test_statistic_with_outlier_matches_mpmath(evaluate_holistic, outlier):
    values = [outlier, *np.random.default_rng(3).normal(size=1599).tolist()]
    n = len(values)
    with mpmath.workdps(40):
        mean = mpmath.fsum(values) / n
        std = mpmath.sqrt(mpmath.fsum((x - mean) ** 2 for x in values) / (n - 1))
        z = [(x - mean) / std for x in sorted(values)]
        terms = ((2 * i + 1) * mpmath.log(mpmath.ncdf(z[i]) * mpmath.ncdf(-z[-1 - i])) for i in range(n))
        expected = float(-n - mpmath.fsum(terms) / n)
    assert evaluate_holistic("normality", values)[0]["statistic"] == approx_relative(expected)


@pytest.mark.parametrize("n", range(2, 9))
def test_pvalue_requires_eight_values(evaluate_holistic, n):
    (result,) = evaluate_holistic("normality", SKEWED_VALUES[:n])
    expected_statistic, _ = normal_ad(np.array(SKEWED_VALUES[:n], float))
    assert result["statistic"] == pytest.approx(expected_statistic)
    assert (result["pvalue"] is None) == (n < 8)


@pytest.mark.parametrize(("values", "n"), [([], 0), ([None], 0), ([0.1], 1), ([0.1] * 30, 30)])
def test_empty_and_constant_groups_have_null_estimates(evaluate_holistic, values, n):
    expected = {"n": n, **dict.fromkeys(ESTIMATE_FIELDS)}
    assert evaluate_holistic("normality", pa.array(values, pa.float64())) == [expected]


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_non_finite_value_affects_only_its_group(evaluate_holistic, value):
    groups = [[value], [value, *[1.0] * 9], [*[1.0] * 9, value], [float(x) for x in SKEWED_VALUES]]
    keys, values = flatten_groups(groups)
    *nan_results, finite_result = evaluate_holistic("normality", values, by=keys)
    assert [result["n"] for result in nan_results] == [1, 10, 10]
    assert all(math.isnan(result[field]) for result in nan_results for field in ESTIMATE_FIELDS)
    assert finite_result == approx_expected(SKEWED_VALUES)


def test_overflowing_deviations_give_nan(evaluate_holistic):
    (result,) = evaluate_holistic("normality", [0.0, 1.7e308, -1.7e308, -1.7e308, *[0.0] * 6])
    assert all(math.isnan(result[field]) for field in ESTIMATE_FIELDS)


@pytest.mark.parametrize("n", [8, 12, 30])
def test_type_i_error_rate(evaluate_holistic, n):
    trial_count = 6000
    results = evaluate_rows(evaluate_holistic, np.random.default_rng(n).normal(size=(trial_count, n)))
    pvalues = np.array([result["pvalue"] for result in results])
    for alpha in (0.01, 0.05, 0.1):
        assert abs(np.mean(pvalues < alpha) - alpha) < 3 * math.sqrt(alpha * (1 - alpha) / trial_count)


def evaluate_lognormal_samples(evaluate_holistic, n, sigmas):
    """Evaluate `normality` on `n` evenly spaced quantiles of a log-normal distribution for each sigma."""
    normal_quantiles = stats.norm.ppf((np.arange(n) + 0.5) / n)
    return evaluate_rows(evaluate_holistic, np.exp(sigmas[:, None] * normal_quantiles))


def assert_pvalues_non_increasing(results):
    pvalues = np.array([result["pvalue"] for result in sorted(results, key=lambda row: row["statistic"])])
    assert np.all(np.diff(pvalues) <= 0)
    assert np.all((pvalues >= 0) & (pvalues <= 1))


def test_pvalue_is_monotonic_at_breakpoints(evaluate_holistic):
    n = 10
    results = evaluate_lognormal_samples(evaluate_holistic, n, np.linspace(0.01, 1.1, 2000))
    adjusted_statistics = np.sort([adjust_statistic(result["statistic"], n) for result in results])
    assert adjusted_statistics[0] < 0.19
    assert adjusted_statistics[-1] > 0.61
    assert np.diff(adjusted_statistics).max() < 0.001
    assert_pvalues_non_increasing(results)


def test_pvalue_is_monotonic_for_large_statistics(evaluate_holistic):
    results = evaluate_lognormal_samples(evaluate_holistic, 1000, np.linspace(0.1, 6, 30))
    assert results[-1]["statistic"] > 320  # where the published approximation exceeds 1
    assert_pvalues_non_increasing(results)
