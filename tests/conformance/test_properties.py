"""Invariants and error bounds on generated data, on every engine."""

import numpy as np
import pyarrow as pa
import pytest
import scipy.optimize
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from tests.support.builders import build_table, flatten_groups
from tests.support.oracles import approx_relative, assert_fit, assert_groups

SEEDS = st.integers(0, 2**32)

# These engines fit one window per row, which takes quadratic time in a long group.
exclude_rolling_engines = pytest.mark.engines(exclude="polars-rolling-*")


def generate_ill_conditioned_group(rng):
    """Generate a group of random size, scale and offset. It may be sorted, or start with an outlier."""
    size = int(2 ** rng.uniform(0, 8))
    scale = 10.0 ** rng.uniform(-100, 100)
    offset = rng.choice([-1, 0, 1]) * 10.0 ** rng.uniform(0, 16)
    group = scale * (offset + rng.normal(size=size))
    if rng.random() < 0.3:
        group.sort()
    group[0] += scale * 10.0 ** rng.uniform(0, 9) * (rng.random() < 0.3)
    return [None if rng.random() < 0.05 else value for value in group.tolist()]


def generate_ill_conditioned_rows(rng):
    """Return the keys and values of ten groups, which are either contiguous or shuffled."""
    keys, values = flatten_groups([generate_ill_conditioned_group(rng) for _ in range(10)])
    order = rng.permutation(len(keys)) if rng.random() < 0.5 else range(len(keys))
    return [keys[index] for index in order], [values[index] for index in order]


@given(SEEDS)
def test_any_order_and_chunking_meets_the_bounds(engine, seed):
    rng = np.random.default_rng(seed)
    keys, values = generate_ill_conditioned_rows(rng)
    table = build_table(pa.array(values, pa.float64()), k=keys)
    split_index = int(rng.integers(len(table)))
    assert_groups(engine.fit(pa.concat_tables([table[split_index:], table[:split_index]])), keys, values)


@given(SEEDS)
def test_weights_of_any_magnitude_meet_the_bounds(engine, seed):
    rng = np.random.default_rng(seed)
    keys, values = generate_ill_conditioned_rows(rng)
    weights = (10.0 ** rng.uniform(-12, 6, len(keys)) * (rng.random(len(keys)) < 0.9)).tolist()
    fits = engine.fit(build_table(pa.array(values, pa.float64()), weights, keys))
    assert_groups(fits, keys, values, weights)


@given(st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.integers(0, 4)), min_size=1, max_size=20))
def test_integer_weights_equal_repeated_rows(engine, rows):
    values, weights = map(list, zip(*rows, strict=True))
    repeated_values = [value for value, weight in rows for _ in range(weight)]
    assert_fit(engine.fit(build_table(values, weights))[0], repeated_values)


@given(SEEDS)
def test_any_partition_merges_to_the_same_fit(engine, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(3, 2, 200).tolist()
    partial_fits = engine.fit(build_table(values, k=rng.integers(0, rng.integers(1, 12), 200)))
    merged_fits = engine.merge(pa.Table.from_pylist([{"k": 0} | fit for fit in partial_fits.values()]))
    assert_fit(merged_fits[0], values)


@exclude_rolling_engines
@pytest.mark.parametrize("weighted", [False, True])
def test_rounding_errors_do_not_accumulate_in_a_long_group(engine, weighted):
    """Repeated values round in the same direction, so a naive running sum has an error of 1e-11 here."""
    values = [40.0] + [0.1, 0.3] * 400_000
    weights = [0.1] * len(values) if weighted else None
    assert_fit(engine.fit(build_table(values, weights))[0], values, weights)


@exclude_rolling_engines
@pytest.mark.parametrize("weighted", [False, True])
def test_rounding_errors_do_not_accumulate_in_interleaved_groups(engine, weighted):
    """Adjacent rows have different keys, so the fast path for contiguous groups does not apply."""
    # Each group's mean changes after 100 rows, so a shift taken from the first rows causes cancellation.
    values = [40.0, -7.0] * 100 + [0.1, 1e9 + 0.1, 0.3, 1e9 + 0.7] * 250_000
    keys = [0, 1] * (len(values) // 2)
    weights = [0.1] * len(values) if weighted else None
    assert_groups(engine.fit(build_table(values, weights, keys)), keys, values, weights)


def test_low_weight_row_is_not_the_shift_for_high_weight_rows(engine):
    """The weights increase in one step (group 0) or geometrically (group 1), while the values change."""
    keys = [0] * 81 + [1] * 150
    values = [1e6, *[0.1, 0.3] * 40, *(1e3 / 2**power for power in range(70)), *[0.7, 0.9] * 40]
    weights = [1e-14, *[1.0] * 80, *(1e-30 * 15.0**power for power in range(70)), *[1e60] * 80]
    assert_groups(engine.fit(build_table(values, weights, keys)), keys, values, weights)


def test_fit_maximizes_the_likelihood(engine):
    values = np.random.default_rng(1).gamma(2, 3, 300)

    def compute_loglik(mean, variance):
        return scipy.stats.norm.logpdf(values, mean, np.sqrt(variance)).sum()

    def compute_loss(parameters):
        mean, log_variance = parameters
        return -compute_loglik(mean, np.exp(log_variance))

    options = {"xatol": 1e-9, "fatol": 1e-13}
    optimum = scipy.optimize.minimize(compute_loss, [0, 0], method="Nelder-Mead", options=options)
    expected_mean, expected_log_variance = optimum.x
    fit = engine.fit(build_table(values))[0]
    # A derivative-free optimizer locates a smooth maximum to about the square root of machine epsilon.
    assert fit["mean"] == approx_relative(expected_mean, 1e-6)
    assert fit["variance"] == approx_relative(np.exp(expected_log_variance), 1e-6)
    assert fit["loglik"] == approx_relative(compute_loglik(fit["mean"], fit["variance"]))
    assert fit["loglik"] == approx_relative(-optimum.fun)
