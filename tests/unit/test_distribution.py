"""The functions of one fit: scores, quantiles, standard errors and intervals."""

import math
from decimal import Decimal

import mpmath
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from statsmodels.stats.weightstats import DescrStatsW

from tests.support.builders import LARGE_OFFSETS
from tests.support.oracles import approx_nested, approx_relative, compute_numpy_fit, compute_stored_fit
from tests.support.tail_oracles import compute_gamma_quantile_error, compute_t_tail

INF = math.inf
NAN = math.nan
DATA = np.random.default_rng(0).normal(10, 2, 7)
FIT = compute_numpy_fit(DATA)
CONSTANT_FIT = (5, 1, 0)
SINGLE_ROW_FIT = (1, 1, 0)
FITTED_NORMAL = stats.norm(DATA.mean(), DATA.std())
PREDICTIVE_T = stats.t(6, DATA.mean(), DATA.std(ddof=1) * math.sqrt(1 + 1 / 7))
X_VALUES = [-50.0, 3.0, 10.0, 11.5, 40.0]
LARGE_SIZES = [1e3, 2e5, 2.1e5, 1e6, 1e9, 1e13, 1e15]


@pytest.mark.requires_functions(parameter="name")
@pytest.mark.parametrize(
    ("name", "oracle"),
    [("logpdf", FITTED_NORMAL.logpdf), ("cdf", FITTED_NORMAL.cdf), ("zscore", lambda x: stats.zmap(x, DATA))],
)
def test_scores_match_scipy(evaluator, name, oracle):
    fits = [FIT] * len(X_VALUES)
    assert evaluator.evaluate(name, fits, X_VALUES) == approx_relative(list(oracle(X_VALUES)))
    assert evaluator.evaluate(name, [FIT], 3) == approx_relative(list(oracle([3])))


@pytest.mark.requires_functions("quantile")
def test_quantile(evaluator):
    probabilities = [0, 1e-250, 0.025, 0.5, 1]
    expected = list(FITTED_NORMAL.ppf(probabilities))
    assert evaluator.evaluate("quantile", [FIT] * len(expected), probabilities) == approx_relative(expected)


@pytest.mark.requires_functions("pvalue")
def test_pvalue(evaluator):
    fits = [FIT] * len(X_VALUES)
    lower = PREDICTIVE_T.cdf(X_VALUES)
    upper = PREDICTIVE_T.sf(X_VALUES)
    assert evaluator.evaluate("pvalue", fits, X_VALUES, "lower") == approx_relative(list(lower))
    assert evaluator.evaluate("pvalue", fits, X_VALUES, "upper") == approx_relative(list(upper))
    assert evaluator.evaluate("pvalue", fits, X_VALUES) == approx_relative(list(2 * np.minimum(lower, upper)))


@pytest.mark.requires_functions("cdf", "pvalue")
def test_relative_accuracy_in_extreme_tails(evaluator):
    assert evaluator.evaluate("cdf", [(9, 0, 1)], -30) == approx_relative([float(mpmath.ncdf(-30))])
    t_squared = mpmath.mpf(1000) ** 2 * 100 / 102
    expected = float(mpmath.betainc(50, 0.5, 0, 100 / (100 + t_squared), regularized=True))
    assert expected < 1e-200
    assert evaluator.evaluate("pvalue", [(101, 0, 1)], 1000) == approx_relative([expected])


def test_loglik_at(evaluator):
    expected = stats.norm.logpdf(DATA, 9, 4.5**0.5).sum()
    assert evaluator.evaluate("loglik_at", [FIT], 9, 4.5) == approx_relative([expected])
    # The arguments describe the model, so only their variance must be positive.
    results = evaluator.evaluate("loglik_at", [CONSTANT_FIT, FIT], [2, 2], [4, 0])
    assert results == [approx_relative(5 * stats.norm.logpdf(1, 2, 2)), None]


def test_variance_at(evaluator):
    expected = [np.mean((DATA - 9) ** 2), 64]
    assert evaluator.evaluate("variance_at", [FIT, CONSTANT_FIT], 9) == approx_relative(expected)


def test_stderr_matches_observed_information(evaluator):
    def compute_loglik(mean, variance):
        return sum(mpmath.log(mpmath.npdf(x, mean, mpmath.sqrt(variance))) for x in DATA)

    def compute_stderr(derivative_orders):
        return (-float(mpmath.diff(compute_loglik, (DATA.mean(), DATA.var()), derivative_orders))) ** -0.5

    expected = {"mean": compute_stderr((2, 0)), "variance": compute_stderr((0, 2))}
    assert evaluator.evaluate("stderr", [FIT]) == [approx_relative(expected)]


@pytest.mark.requires_functions("confint")
@pytest.mark.parametrize(("arguments", "level"), [((), 0.95), ((0.5,), 0.5), (([0.999],), 0.999)])
def test_confint(evaluator, arguments, level):
    weighted = DescrStatsW(DATA, np.linspace(0.5, 2, 7))
    alpha = 1 - level
    variance_bounds = weighted.sumsquares / stats.chi2.ppf([1 - alpha / 2, alpha / 2], weighted.nobs - 1)
    (result,) = evaluator.evaluate("confint", [(weighted.nobs, weighted.mean, weighted.var)], *arguments)
    assert list(result) == ["mean_low", "mean_high", "variance_low", "variance_high"]
    assert list(result.values()) == approx_relative([*weighted.tconfint_mean(alpha), *variance_bounds])


@pytest.mark.requires_functions("confint")
def test_confint_coverage_at_n_5(evaluator):
    samples = np.random.default_rng(1).normal(3, 2, (10_000, 5))
    results = evaluator.evaluate("confint", [compute_numpy_fit(sample) for sample in samples])
    assert 0.94 < np.mean([row["mean_low"] < 3 < row["mean_high"] for row in results]) < 0.96
    assert 0.94 < np.mean([row["variance_low"] < 4 < row["variance_high"] for row in results]) < 0.96


@pytest.mark.requires_functions("pvalue")
def test_pvalue_is_uniform_at_n_3(evaluator):
    samples = np.random.default_rng(2).normal(size=(20_000, 4))
    fits = [compute_numpy_fit(sample[:3]) for sample in samples]
    pvalues = np.array(evaluator.evaluate("pvalue", fits, list(samples[:, 3])))
    assert 0.045 < np.mean(pvalues < 0.05) < 0.055
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_std(evaluator):
    results = evaluator.evaluate("std", [FIT, CONSTANT_FIT, SINGLE_ROW_FIT])
    assert results == approx_relative([DATA.std(), 0, 0])
    cases = [
        (FIT, 1, DATA.std(ddof=1)),
        (FIT, 6.5, DATA.std(ddof=6.5)),
        (FIT, 7, None),
        (FIT, 8, None),
        (SINGLE_ROW_FIT, 1, None),
        ((0.34 + 0.56 + 0.1, 2, 1), 1, None),
        ((1e15, 0, 1e280), 1, 1e140),
        ((2, 0, 1e-280), 1, 2**0.5 * 1e-140),
    ]
    fits, ddofs, expected = map(list, zip(*cases, strict=True))
    assert evaluator.evaluate("std", fits, ddofs) == approx_nested(expected)


@pytest.mark.requires_functions("predint", "pvalue")
def test_predint_inverts_pvalue(evaluator):
    (interval,) = evaluator.evaluate("predint", [FIT])
    assert list(interval) == ["low", "high"]
    assert tuple(interval.values()) == approx_relative(PREDICTIVE_T.interval(0.95))
    (interval,) = evaluator.evaluate("predint", [FIT], 0.999)
    assert evaluator.evaluate("pvalue", [FIT] * 2, list(interval.values())) == approx_relative([0.001] * 2)


@pytest.mark.requires_functions("predint")
def test_predint_coverage_at_n_5(evaluator):
    samples = np.random.default_rng(4).normal(3, 2, (10_000, 6))
    intervals = evaluator.evaluate("predint", [compute_numpy_fit(sample[:5]) for sample in samples])
    is_covered = [row["low"] < x < row["high"] for row, x in zip(intervals, samples[:, 5], strict=True)]
    assert 0.944 < np.mean(is_covered) < 0.956


@pytest.mark.requires_functions(parameter="name")
@pytest.mark.parametrize(
    ("name", "options", "below_mean", "at_mean", "above_mean"),
    [
        ("zscore", [], -INF, 0, INF),
        ("logpdf", [], -INF, INF, -INF),
        ("cdf", [], 0, 1, 1),
        ("pvalue", [], 0, 1, 0),
        ("pvalue", ["lower"], 0, 1, 1),
        ("pvalue", ["upper"], 1, 1, 0),
    ],
)
def test_constant_fit_is_a_point_mass(evaluator, name, options, below_mean, at_mean, above_mean):
    point_mass = (100, 5, 0)
    cases = [
        (point_mass, -INF, below_mean),
        (point_mass, math.nextafter(5, 0), below_mean),
        (point_mass, 5, at_mean),
        (point_mass, math.nextafter(5, 9), above_mean),
        (point_mass, 500, above_mean),
        (point_mass, INF, above_mean),
        (point_mass, NAN, NAN),
        (compute_stored_fit([Decimal("0.1")] * 2), 0.1, at_mean),  # it equals its nearest float
        ((1, 5, 0), 5, None),
        ((1, 5, 0), 6, None),
        ((1.9, 5, 0), 6, None),
    ]
    fits, x_values, expected = map(list, zip(*cases, strict=True))
    assert evaluator.evaluate(name, fits, x_values, *options) == approx_nested(expected)


@pytest.mark.requires_functions("quantile", "predint", "confint")
def test_point_mass_has_one_quantile_and_zero_width_intervals(evaluator):
    fits = [CONSTANT_FIT] * 3 + [SINGLE_ROW_FIT]
    assert evaluator.evaluate("quantile", fits, [0, 0.3, 1, 0.5]) == [1, 1, 1, None]
    assert evaluator.evaluate("predint", [CONSTANT_FIT]) == [{"low": 1, "high": 1}]
    assert list(evaluator.evaluate("confint", [CONSTANT_FIT])[0].values()) == [1, 1, 0, 0]


@pytest.mark.requires_functions(parameter="name")
@pytest.mark.parametrize(
    ("name", "argument"), [("confint", 0.9), ("predint", 0.9), ("pvalue", 3), ("ttest", 3)]
)
def test_inference_requires_two_rows(evaluator, name, argument):
    fits = [(n, 2, 1) for n in (0.9, 1, 0.34 + 0.56 + 0.1, 1.99, 2)]
    *null_results, two_row_result = evaluator.evaluate(name, fits, argument)
    assert null_results == [None] * 4
    assert two_row_result is not None


@pytest.mark.requires_functions("confint")
def test_confint_is_null_if_weights_sum_to_one(evaluator):
    assert evaluator.evaluate("confint", evaluator.fit([1.0, 2.0, 4.0], weights=[0.34, 0.56, 0.1])) == [None]


@pytest.mark.requires_functions("pvalue")
def test_pvalue_is_zero_outside_constant_data(evaluator):
    assert evaluator.evaluate("pvalue", evaluator.fit([5.0] * 100), 500) == [0]


@pytest.mark.parametrize(("offset", "unit", "dtype"), LARGE_OFFSETS.values(), ids=LARGE_OFFSETS)
def test_scores_at_large_offset(evaluator, offset, unit, dtype):
    steps = np.array([100, 200, 400])
    values = pa.array([offset + unit * int(step) for step in steps], dtype)
    fits = evaluator.fit(values).take([0] * 3)
    z = stats.zscore(steps)
    std = float(unit) * steps.std()

    def assert_scores(name, expected, *options):
        assert evaluator.evaluate(name, fits, values, *options) == approx_relative(list(expected))

    assert_scores("zscore", z)
    assert_scores("logpdf", stats.norm.logpdf(z) - math.log(std))
    assert_scores("variance_at", std**2 * (1 + z**2))
    assert_scores("loglik_at", [stats.norm.logpdf(z * std, mean).sum() for mean in z * std], 1)
    if evaluator.supports("cdf"):
        assert_scores("cdf", stats.norm.cdf(z))
        assert_scores("pvalue", stats.t.cdf(z / 2**0.5, 2), "lower")


@pytest.mark.parametrize("x", [1_700_000_000_000_000_100, Decimal("100000000000000000.01")])
def test_literal_is_not_rounded(evaluator, x):
    fit = compute_stored_fit([x, x + 1, x + 3])
    assert evaluator.evaluate("zscore", [fit], x) == approx_relative([-4 / 14**0.5])


@pytest.mark.requires_functions("quantile", "predint", "confint")
def test_bounds_are_rounded_once(evaluator):
    """`mean_correction` is 0.4, and the ulp of `mean` is 1."""
    mean = 2**52 + 8
    fit = (1e6, float(mean), 0.01, 0.4)
    assert evaluator.evaluate("quantile", [fit] * 2, [0.025, 0.975]) == [mean, mean + 1]
    assert evaluator.evaluate("predint", [fit]) == [{"low": mean, "high": mean + 1}]
    assert evaluator.evaluate("confint", [(100, mean, 1, 0.4)])[0]["mean_high"] == mean + 1


def test_scores_at_any_scale(evaluator):
    scales = [1e-140, 1e-70, 1e70, 1e140]
    fits = [(7, DATA.mean() * scale, DATA.var() * scale * scale) for scale in scales]
    x_values = [3 * scale for scale in scales]
    zscore = (3 - DATA.mean()) / DATA.std()
    assert evaluator.evaluate("zscore", fits, x_values) == approx_relative([zscore] * 4)
    log_densities = [FITTED_NORMAL.logpdf(3) - math.log(scale) for scale in scales]
    results = evaluator.evaluate("logpdf", [*fits, (7, 0, 1e280)], [*x_values, 1e160])
    assert results == approx_relative([*log_densities, -5e39])
    assert evaluator.evaluate("loglik_at", [(2, 0, 1e280)], [1e160], [1e280]) == approx_relative([-1e40])
    if evaluator.supports("predint"):
        unscaled, *scaled = evaluator.evaluate("predint", [FIT, *fits])
        expected = [{field: bound * scale for field, bound in unscaled.items()} for scale in scales]
        assert scaled == approx_nested(expected)


@pytest.mark.requires_functions("pvalue", "predint")
def test_t_distribution_at_large_n(evaluator):
    # With this variance, the t statistic of x is x.
    fits = [(n, 0, (n - 1) / (n + 1)) for n in LARGE_SIZES]
    for t in (2, 20):
        expected = [float(compute_t_tail(n - 1, t)) for n in LARGE_SIZES]
        assert evaluator.evaluate("pvalue", fits, [t] * len(fits), "upper") == approx_relative(expected)
    for n, interval in zip(LARGE_SIZES, evaluator.evaluate("predint", fits), strict=True):
        assert float(compute_t_tail(n - 1, interval["high"])) == approx_relative(0.025)


@pytest.mark.requires_functions("confint")
@pytest.mark.parametrize("level", [0.95, 1 - 2e-6, 1 - 1e-15])
def test_variance_interval_at_large_n(evaluator, level):
    intervals = evaluator.evaluate("confint", [(n, 0, 1) for n in LARGE_SIZES], [level] * len(LARGE_SIZES))
    for n, interval in zip(LARGE_SIZES, intervals, strict=True):
        for field, side in (("variance_low", 1), ("variance_high", -1)):
            error = compute_gamma_quantile_error((n - 1) / 2, n / 2 / interval[field], (1 - level) / 2, side)
            assert abs(error) < 1e-13


@pytest.mark.requires_functions(parameter="name")
@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        *(("confint", [level], "level must be between") for level in (0.0, 1, 95, [-1], [NAN])),
        *(("quantile", [p], "p must be a probability") for p in (-0.1, 2, [1.5], [NAN])),
        ("pvalue", [1, "left"], "tail must be one of two-sided, lower, upper"),
        ("lrtest", ["all"], "equal must be one of both, means, variances"),
        ("loglik_at", [1, [-1]], "variance argument must be non-negative"),
        ("predint", [[95]], "level must be between"),
        ("ttest", [1, [95]], "level must be between"),
        *(("std", [ddof], r"ddof must be from 0 to 2\*\*53") for ddof in (-1, [NAN], [INF])),
    ],
)
def test_invalid_argument_raises(evaluator, name, arguments, message):
    with pytest.raises(Exception, match=message):
        evaluator.evaluate(name, [FIT], *arguments)
