"""The `tail` and `pooled` options of `ttest`, and the methods of `anova`."""

import math

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.oneway import anova_oneway

from tests.support.builders import LARGE_OFFSETS, build_fit_array
from tests.support.oracles import approx_nested, compute_numpy_fit, compute_stored_fit

pytestmark = pytest.mark.requires_functions("ttest", "anova")

ALTERNATIVES = {"two-sided": "two-sided", "lower": "less", "upper": "greater"}
STATSMODELS_METHODS = {"brown-forsythe": "bf", "welch": "unequal", "pooled": "equal"}
GROUPS = [np.array([1, 2, 4, 9]), np.array([5, 6, 9, 20, 21, 30, 31]), np.array([3, 8, 4])]
NULL_TEST = dict.fromkeys(["statistic", "df", "df_denominator", "pvalue"])


def select_fields(result, *names):
    return [result[name] for name in names]


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("tail", ALTERNATIVES)
def test_two_sample_ttest_matches_scipy(evaluator, tail, pooled):
    sample, other, _ = GROUPS
    other_fits = build_fit_array([compute_numpy_fit(other)])
    [result] = evaluator.evaluate("ttest", [compute_numpy_fit(sample)], other_fits, 0.9, tail, pooled)
    expected = stats.ttest_ind(sample, other, equal_var=pooled, alternative=ALTERNATIVES[tail])
    assert select_fields(result, "low", "high", "statistic", "df", "pvalue") == approx_nested(
        [*expected.confidence_interval(0.9), expected.statistic, expected.df, expected.pvalue]
    )
    if pooled:
        cohens_d = expected.statistic * math.sqrt(1 / len(sample) + 1 / len(other))
        assert result["effect_size"] == approx_nested(cohens_d)


@pytest.mark.parametrize("tail", ALTERNATIVES)
def test_one_sample_ttest_matches_scipy(evaluator, tail):
    [result] = evaluator.evaluate("ttest", [compute_numpy_fit(GROUPS[0])], 1, 0.9, tail)
    expected = stats.ttest_1samp(GROUPS[0] - 1, 0, alternative=ALTERNATIVES[tail])
    assert select_fields(result, "low", "high", "pvalue") == approx_nested(
        [*expected.confidence_interval(0.9), expected.pvalue]
    )


def test_pooled_ttest_accepts_one_single_row_group(evaluator):
    other_fits = build_fit_array([compute_numpy_fit(GROUPS[0]), (1, 3, 0)])
    results = evaluator.evaluate("ttest", [(1, 20, 0)] * 2, other_fits, 0.95, "two-sided", True)
    assert results[0]["pvalue"] == approx_nested(stats.ttest_ind([20], GROUPS[0]).pvalue)
    assert results[1] is None


@pytest.mark.parametrize(
    ("tail", "expected"),
    [("upper", [[2, math.inf, 0], [-2, math.inf, 1]]), ("lower", [[-math.inf, 2, 1], [-math.inf, -2, 0]])],
)
def test_one_sided_ttest_of_constants_follows_the_sign(evaluator, tail, expected):
    other_fits = build_fit_array([(3, 3, 0)] * 2)
    results = evaluator.evaluate("ttest", [(3, 5, 0), (3, 1, 0)], other_fits, 0.95, tail)
    assert [select_fields(result, "low", "high", "pvalue") for result in results] == expected


def compute_expected_anova(groups, method):
    test = anova_oneway(groups, use_var=STATSMODELS_METHODS[method])
    return dict(zip(NULL_TEST, [test.statistic, *test.df, test.pvalue], strict=True))


@pytest.mark.parametrize("method", STATSMODELS_METHODS)
def test_anova_matches_statsmodels_at_any_scale(evaluator, method):
    fit_groups = [[compute_numpy_fit(group * scale) for group in GROUPS] for scale in (1e-139, 1, 1e138)]
    expected = compute_expected_anova(GROUPS, method)
    assert evaluator.evaluate_groups("anova", fit_groups, method) == approx_nested([expected] * 3)


@pytest.mark.rotate("offset")
@pytest.mark.parametrize("offset", LARGE_OFFSETS.values(), ids=LARGE_OFFSETS)
@pytest.mark.parametrize("method", ["welch", "pooled"])
def test_anova_is_independent_of_the_offset(evaluator, method, offset):
    fits = [compute_stored_fit([offset.offset + int(k) * offset.unit for k in group]) for group in GROUPS]
    assert evaluator.evaluate("anova", fits, method) == approx_nested(
        [compute_expected_anova(GROUPS, method)]
    )


def test_welch_anova_is_null_with_a_constant_or_single_row_group(evaluator):
    fit_groups = [[(4, 1, 2), (4, 2, 0), (5, 3, 1)], [(4, 1, 2), (1, 2, 0), (5, 3, 1)], [(4, 1, 2)]]
    assert evaluator.evaluate_groups("anova", fit_groups, "welch") == [NULL_TEST] * 3


def test_pooled_anova_accepts_constant_and_single_row_groups(evaluator):
    groups = [GROUPS[0], np.array([7]), np.array([2, 2])]
    [result] = evaluator.evaluate("anova", [compute_numpy_fit(group) for group in groups], "pooled")
    assert select_fields(result, "statistic", "pvalue") == approx_nested(list(stats.f_oneway(*groups)))


@pytest.mark.parametrize("method", STATSMODELS_METHODS)
def test_anova_of_constants_depends_on_whether_they_differ(evaluator, method):
    results = evaluator.evaluate_groups("anova", [[(3, 1, 0), (3, 2, 0)], [(3, 0.1, 0), (7, 0.1, 0)]], method)
    assert [select_fields(result, "statistic", "pvalue") for result in results] == [
        [math.inf, 0],
        [None, None],
    ]
