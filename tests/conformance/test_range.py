"""Inputs outside the supported range give NaN instead of an inaccurate fit, on every engine."""

import math

import numpy as np
import pyarrow as pa

from tests.support.builders import build_table, flatten_groups
from tests.support.oracles import approx_relative


def assert_nan_fits(fits, expected_counts):
    """Assert that `n` is correct and that every other field is NaN."""
    assert [fits[key]["n"] for key in range(len(expected_counts))] == approx_relative(expected_counts)
    for fit in fits.values():
        assert all(math.isnan(value) for field, value in fit.items() if field != "n"), fits


def test_variance_underflow_and_overflow_give_nan(engine):
    groups = [
        [0, 1e-150],
        [0, 1e-170],
        [0, 5e-324],
        [1e-200] * 99 + [2e-200],
        [0] * 700 + [1e-300],
        [1e-170, -1e-170] * 40,
        [-1e200, 1e200],
        [1.7e308, -1.7e308],
    ]
    keys, values = flatten_groups(groups)
    for weights in (None, np.ones(len(keys))):
        fits = engine.fit(build_table(np.array(values), weights, keys))
        assert_nan_fits(fits, [len(group) for group in groups])


def test_weights_out_of_range_give_nan(engine):
    values = [1, 2, 5, 5, 0, 1e-100, 0, 1e-20]
    weights = [1e-150] * 4 + [1e-130] * 2 + [1, 1e-300]
    fits = engine.fit(build_table(values, weights, np.arange(8) // 2))
    assert_nan_fits(fits, [2e-150, 2e-150, 2e-130, 1])


def test_merges_out_of_range_give_nan(engine):
    columns = {
        "k": [0, 0, 1, 2, 3, 3],
        "n": [2.0, 2.0, 1e-150, 1e-100, 2.0, 2.0],
        "mean": [0.0, 1e-170, 1.0, 1.0, 1e200, 0.0],
        "variance": [0.0, 0.0, 1.0, 1e-250, 1.0, 1.0],
    }
    assert_nan_fits(engine.merge(pa.table(columns)), [4, 1e-150, 1e-100, 4])
