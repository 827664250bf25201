import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from statsmodels.stats.weightstats import CompareMeans, DescrStatsW

from tests.support.builders import LARGE_OFFSETS, build_fit_array
from tests.support.oracles import approx_nested, approx_relative, compute_numpy_fit, compute_stored_fit
from tests.support.tail_oracles import compute_t_tail

pytestmark = pytest.mark.requires_functions("ttest")

FIELDS = ["difference", "low", "high", "effect_size", "statistic", "df", "pvalue"]
SAMPLE_A = np.array([1, 2, 4, 9])
SAMPLE_B = np.array([5, 6, 9, 20, 21, 30, 31])
INF = math.inf
NAN = math.nan


def build_result(*values):
    return dict(zip(FIELDS, values, strict=True))


def compute_expected(sample, other, level=0.95, unit=1.0):
    """Run scipy's test against `other`, a sample or a number. The result is for data scaled by `unit`."""
    if np.ndim(other):
        test = stats.ttest_ind(sample, other, equal_var=False)
        variance = (sample.var(ddof=1) + other.var(ddof=1)) / 2
        low, high = test.confidence_interval(level)
    else:
        test = stats.ttest_1samp(sample, other)
        variance = sample.var(ddof=1)
        # With one sample, scipy's interval is that of the mean itself.
        low, high = np.array(test.confidence_interval(level)) - other
    difference = sample.mean() - np.mean(other)
    effect_size = difference / variance**0.5
    return build_result(
        difference * unit, low * unit, high * unit, effect_size, test.statistic, test.df, test.pvalue
    )


@pytest.mark.parametrize("options", [(), (0.5,)])
def test_matches_scipy_at_any_scale(evaluator, options):
    scales = [1e-140, 1, 1e139]
    fits = [compute_numpy_fit(SAMPLE_A * scale) for scale in scales]
    other_fits = [compute_numpy_fit(SAMPLE_B * scale) for scale in scales]
    results = evaluator.evaluate("ttest", fits, build_fit_array(other_fits), *options)
    assert list(results[0]) == FIELDS
    expected = [compute_expected(SAMPLE_A, SAMPLE_B, *options, unit=scale) for scale in scales]
    assert results == approx_nested(expected)
    results = evaluator.evaluate("ttest", fits, [7 * scale for scale in scales], *options)
    assert results == approx_nested([compute_expected(SAMPLE_A, 7, *options, unit=scale) for scale in scales])


def test_weights_are_frequencies(evaluator):
    weights = np.linspace(0.3, 2, 11)
    fits = evaluator.fit(np.r_[SAMPLE_A, SAMPLE_B], [0] * 4 + [1] * 7, weights.tolist())
    (result,) = evaluator.evaluate("ttest", fits[:1], fits[1:])
    comparison = CompareMeans(DescrStatsW(SAMPLE_A, weights[:4]), DescrStatsW(SAMPLE_B, weights[4:]))
    expected = comparison.ttest_ind(usevar="unequal")
    assert (result["statistic"], result["pvalue"], result["df"]) == approx_relative(expected)
    assert (result["low"], result["high"]) == approx_relative(comparison.tconfint_diff(usevar="unequal"))


@pytest.mark.parametrize(("offset", "unit", "dtype"), LARGE_OFFSETS.values(), ids=LARGE_OFFSETS)
def test_large_offset(evaluator, offset, unit, dtype):
    fits = [compute_stored_fit([offset + unit * int(step) for step in SAMPLE_A])]
    other_values = [offset + unit * int(step) for step in SAMPLE_B]
    results = evaluator.evaluate("ttest", fits, build_fit_array([compute_stored_fit(other_values)]))
    assert results == approx_nested([compute_expected(SAMPLE_A, SAMPLE_B, unit=float(unit))])
    results = evaluator.evaluate("ttest", fits, pa.array(other_values[:1], dtype))
    assert results == approx_nested([compute_expected(SAMPLE_A, SAMPLE_B[0], unit=float(unit))])


def test_large_and_unbalanced_groups(evaluator):
    sizes = [(1e15, 1e15), (1e15, 2), (3, 1e13), (1e9, 1e4)]
    fits = [(n, 3 * (1 / n + 4 / other_n) ** 0.5, 1) for n, other_n in sizes]
    other_fits = [(other_n, 0, 4) for _, other_n in sizes]
    results = evaluator.evaluate("ttest", fits, build_fit_array(other_fits))
    for (n, mean, _), (other_n, _, _), result in zip(fits, other_fits, results, strict=True):
        squared_error = 1 / (n - 1)
        other_squared_error = 4 / (other_n - 1)
        standard_error = (squared_error + other_squared_error) ** 0.5
        df = (squared_error + other_squared_error) ** 2
        df /= squared_error**2 / (n - 1) + other_squared_error**2 / (other_n - 1)
        statistic = mean / standard_error
        expected = (statistic, df, float(2 * compute_t_tail(df, statistic)))
        assert (result["statistic"], result["df"], result["pvalue"]) == approx_relative(expected)
        assert float(compute_t_tail(df, (result["high"] - mean) / standard_error)) == approx_relative(0.025)
    anova_results = evaluator.evaluate_groups("anova", list(zip(fits, other_fits, strict=True)))
    assert [row["pvalue"] for row in anova_results] == approx_relative([row["pvalue"] for row in results])


def test_constant_small_and_nan_fits(evaluator):
    nan_result = build_result(*[NAN] * 7)
    fit_a = compute_numpy_fit(SAMPLE_A)
    effect_size = -3 / (SAMPLE_A.var(ddof=1) / 2) ** 0.5
    cases = [
        ((3, 5, 0), (2, 7, 0), build_result(-2, -2, -2, -INF, -INF, None, 0)),
        ((3, 5, 0), (2, 5, 0), build_result(0, 0, 0, None, None, None, None)),
        (fit_a, (9, 7, 0), compute_expected(SAMPLE_A, 7) | {"effect_size": effect_size}),
        (fit_a, (1.9, 7, 1), None),
        ((1, 7, 0), fit_a, None),
        (fit_a, (1, NAN, NAN), nan_result),
        ((3, NAN, NAN), (1, 5, 0), nan_result),
    ]
    fits, other_fits, expected = map(list, zip(*cases, strict=True))
    assert evaluator.evaluate("ttest", fits, build_fit_array(other_fits)) == approx_nested(expected)
    fits = [(3, 5, 0), compute_stored_fit([Decimal("0.1")] * 3), fit_a]
    expected = [build_result(1, 1, 1, INF, INF, 2, 0), build_result(0, 0, 0, None, None, 2, None), nan_result]
    assert evaluator.evaluate("ttest", fits, [4, 0.1, NAN]) == approx_nested(expected)


@pytest.mark.parametrize(
    ("sizes", "stds"), [((10, 100), (4, 1)), ((10, 100), (1, 4)), ((5, 8), (2, 1))], ids=str
)
def test_type_i_error_rate(evaluator, sizes, stds):
    trial_count = 10_000
    rng = np.random.default_rng(8)

    def simulate_fits(n, std):
        samples = rng.normal(0, std, (trial_count, n))
        return list(zip([n] * trial_count, samples.mean(1), samples.var(1), strict=True))

    fits, other_fits = map(simulate_fits, sizes, stds, strict=True)
    results = evaluator.evaluate("ttest", fits, build_fit_array(other_fits))
    is_rejected = [result["pvalue"] < 0.05 for result in results]
    assert 0.04 < np.mean(is_rejected) < 0.06
    assert is_rejected == [not result["low"] < 0 < result["high"] for result in results]
