import math

import mpmath
import pytest

from tests.support.oracles import approx_nested

pytestmark = pytest.mark.requires_functions("sf")


def test_far_tail_matches_mpmath(evaluator):
    scores = [-8.0, -1.0, 0.0, 0.5, 10.0, 37.0]
    results = evaluator.evaluate("sf", [(5, 3, 4)] * len(scores), [3 + 2 * z for z in scores])
    assert results == approx_nested([float(mpmath.ncdf(-z)) for z in scores])


def test_point_mass_has_no_probability_above_its_mean(evaluator):
    results = evaluator.evaluate("sf", [(2, 3, 0)] * 4, [2.0, 3.0, 4.0, math.nan])
    assert results == approx_nested([1.0, 0.0, 0.0, math.nan])


def test_null_empty_and_single_row_fits_give_null(evaluator):
    assert evaluator.evaluate("sf", [None, (0, None, None), (1, 3, 0)], 1) == [None] * 3
