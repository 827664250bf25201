import math
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from tests.support.builders import LARGE_OFFSETS, build_fit_array
from tests.support.oracles import EMPTY_FIT, assert_fit, compute_stored_fit

EMPTY = (0, None, None)


def evaluate_combine(evaluator, fits, other_fits, *arguments):
    return evaluator.evaluate("combine", fits, build_fit_array(other_fits), *arguments)


@pytest.mark.parametrize("offset", LARGE_OFFSETS.values(), ids=LARGE_OFFSETS)
def test_result_is_the_fit_of_all_rows_at_any_offset(evaluator, offset):
    left = [offset.offset + k * offset.unit for k in (0, 1, 1, 5)]
    right = [offset.offset + k * offset.unit for k in (2, 3, 9)]
    fits = [compute_stored_fit(left), compute_stored_fit(right)]
    for result in evaluate_combine(evaluator, fits, fits[::-1]):
        assert_fit(result, left + right)


def test_accuracy_holds_for_extreme_ratios_of_n_and_spread(evaluator):
    rng = np.random.default_rng(0)
    sizes = 10.0 ** rng.integers(0, 15, (60, 2))
    means = rng.normal(size=(60, 2)) * 10.0 ** rng.integers(-8, 8, (60, 2))
    variances = 10.0 ** rng.integers(-20, 20, (60, 2)) * rng.integers(0, 2, (60, 2))
    pairs = np.stack([sizes, means, variances], axis=2).tolist()
    results = evaluate_combine(evaluator, [pair[0] for pair in pairs], [pair[1] for pair in pairs])
    for result, weights, values, row_variances in zip(results, sizes, means, variances, strict=True):
        assert_fit(result, values.tolist(), weights.tolist(), row_variances.tolist())


@pytest.mark.parametrize("n", [0, 0.5, 1, 100])
@pytest.mark.parametrize("is_column", [False, True])
def test_n_sets_the_weight_of_other(evaluator, n, is_column):
    [result] = evaluate_combine(evaluator, [(3, 5, 0)], [(1000, 7, 4)], [float(n)] if is_column else n)
    assert_fit(result, [5, 7], [3, Fraction(n)], [0, 4])


@pytest.mark.parametrize("options", [(), (2,)])
def test_null_and_empty_fits_add_nothing(evaluator, options):
    fit = (2, 3, 1)
    fits = [fit, fit, None, EMPTY, None, EMPTY]
    other_fits = [None, EMPTY, fit, fit, None, None]
    results = evaluate_combine(evaluator, fits, other_fits, *options)
    for result in results[:4]:
        assert_fit(result, [2, 4])
    assert results[4:] == [EMPTY_FIT, EMPTY_FIT]


def test_equal_constants_have_zero_variance(evaluator):
    [result] = evaluate_combine(evaluator, [(3, 0.1, 0)], [(7, 0.1, 0)])
    assert_fit(result, [0.1] * 10)


@pytest.mark.parametrize(
    "other", [(2, math.nan, math.nan), (2, None, None), (2, 0, None), (9, math.inf, 0), (1, 1e-200, 0)]
)
def test_non_finite_or_underflowing_result_is_nan(evaluator, other):
    [result] = evaluate_combine(evaluator, [(3, 0, 0)], [other])
    assert result.pop("n") == 3 + other[0]
    assert all(map(math.isnan, result.values()))


def test_null_n_gives_null(evaluator):
    assert evaluate_combine(evaluator, [(2, 3, 1)], [(2, 3, 1)], pa.array([None], pa.float64())) == [None]


@pytest.mark.parametrize("n", [-1.0, math.nan, math.inf])
def test_invalid_n_is_an_error(evaluator, n):
    with pytest.raises(Exception, match="n must be finite and non-negative"):
        evaluate_combine(evaluator, [(2, 3, 1)], [(2, 3, 1)], [n])


def test_invalid_fit_is_an_error(evaluator):
    with pytest.raises(Exception, match="not a valid fit"):
        evaluate_combine(evaluator, [(2, 3, 1)], [(2, 3, -1)])
