import math
from decimal import Decimal
from fractions import Fraction
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from tests.support.censored_oracle import maximize_censored_likelihood
from tests.support.oracles import approx_relative, compute_exact_moments

ESTIMATE_FIELDS = ("mean", "variance", "loglik", "mean_stderr", "variance_stderr")
INF = math.inf
NAN = math.nan


class Row(NamedTuple):
    low: float | None
    high: float | None
    weight: float | None = 1.0


def build_exact(*values, weight=1.0):
    return [Row(value, value, weight) for value in values]


def build_left_censored(*limits, weight=1.0):
    return [Row(None, limit, weight) for limit in limits]


def build_right_censored(*limits, weight=1.0):
    return [Row(limit, None, weight) for limit in limits]


def build_intervals(*intervals, weight=1.0):
    return [Row(low, high, weight) for low, high in intervals]


def replace_weights(rows, weight):
    return [row._replace(weight=weight) for row in rows]


def build_columns(rows):
    return [pa.array([getattr(row, field) for row in rows], pa.float64()) for field in Row._fields]


def select_estimates(result):
    return {field: result[field] for field in ESTIMATE_FIELDS}


def approx_maximum(rows, result):
    """Return the estimates of the mpmath oracle, which starts from `result`."""
    return approx_relative(maximize_censored_likelihood(rows, result["mean"], result["variance"]), 1e-9)


@pytest.fixture
def fit_rows(evaluate_holistic):
    return lambda rows: evaluate_holistic("censored_fit", *build_columns(rows))[0]


EXAMPLE_ROWS = build_left_censored(1, 1) + build_exact(2, 3, 5) + build_right_censored(6)
MIXED_ROWS = EXAMPLE_ROWS + build_intervals((0, 4), (3, 4))
VALUES, LIMITS = np.random.default_rng(1).normal(10, 2, (2, 40)).tolist()
VALUE_LIMIT_PAIRS = list(zip(VALUES, LIMITS, strict=True))


def test_documented_example(evaluate_holistic):
    (result,) = evaluate_holistic("censored_fit", [None, None, 2, 3, 5, 6], [1, 1, 2, 3, 5, None])
    assert (result["rows"], result["censored"]) == (6, 3)
    expected = (2.5407618402, 12.246551674, -10.823806862)
    assert (result["mean"], result["variance"], result["loglik"]) == approx_relative(expected, 1e-10)


CASES_WITH_MAXIMUM = {
    "example": EXAMPLE_ROWS,
    "every censoring type": MIXED_ROWS,
    "heavy censoring": build_left_censored(1, weight=1e6) + build_exact(1.1, 1.5),
    "one exact value in 1e15": build_left_censored(1, weight=1e15) + build_exact(2),
    "one exact value": build_exact(5) + build_right_censored(6),
    "uninformative limits": (
        build_exact(1, 2, 4) + build_left_censored(40, 1e30, 1.7e308) + build_intervals((-1.7e308, 1.7e308))
    ),
    "one uninformative bound": build_exact(0.1, 0.2, 0.4) + build_intervals((-1.7e308, 0.1), (0.3, 1e30)),
    "limit at z=8": build_exact(1, 3, weight=100) + build_right_censored(12),
    "limit at z=-1000": build_exact(1, 3, weight=1e6) + build_left_censored(-1400),
    "limit at z=1e10": build_exact(1, 3) + build_right_censored(1e10, weight=1e-20),
    "intervals in the tails": (
        build_exact(1, 3, weight=1e6) + build_intervals((900, 900.001), (-700.1, -700), (800, 800.00001))
    ),
    "many limits": [Row(x, x) if x > limit else Row(None, limit) for x, limit in VALUE_LIMIT_PAIRS],
    "only one-sided": [Row(limit, None) if x > limit else Row(None, limit) for x, limit in VALUE_LIMIT_PAIRS],
    "one-sided with nearly equal means": build_left_censored(1, 3.0001) + build_right_censored(2),
    "rounded": [Row(math.floor(x), math.floor(x) + 1) for x in VALUES],
    "intervals of all widths": [Row(x, x + 10 ** (1 - index / 3)) for index, x in enumerate(VALUES)],
    "width below the series threshold": build_intervals((-1, -0.9902), (1, 1.0098)),
    "width above the series threshold": build_intervals((-1, -0.9898), (1, 1.0102)),
    "intervals of one ulp": [Row(x, math.nextafter(x, INF)) for x in VALUES[:5]],
    "intervals one ulp apart": build_intervals((0.2, 0.3), (0.2, 0.3), (0.1 + 0.2, 0.4)),
    "value one ulp outside an interval": build_exact(0.1 + 0.2) + build_intervals((0.2, 0.3)),
    "one dominant interval": build_intervals((1, 2), weight=1e12) + build_intervals((0, 1), (2, 3), (2, 3)),
    "fractional weights": [row._replace(weight=0.1 * 3**index) for index, row in enumerate(MIXED_ROWS)],
    "small weights": replace_weights(MIXED_ROWS, 1e-130),
    "large weights": replace_weights(MIXED_ROWS, 1e200),
}


@pytest.mark.parametrize("rows", CASES_WITH_MAXIMUM.values(), ids=CASES_WITH_MAXIMUM)
def test_matches_mpmath_in_either_order(fit_rows, rows):
    result = fit_rows(rows)
    assert result["rows"] == approx_relative(math.fsum(row.weight for row in rows), 1e-15)
    censored_weight = math.fsum(row.weight for row in rows if row.low != row.high)
    assert result["censored"] == approx_relative(censored_weight, 1e-15)
    expected = approx_maximum(rows, result)
    assert select_estimates(result) == expected
    assert select_estimates(fit_rows(rows[::-1])) == expected


def generate_small_group(rng):
    rows = build_intervals((-1, 0), weight=10 ** rng.uniform(-6, 6))
    for index, x in enumerate(rng.lognormal(0, 3, 3).tolist()):
        candidates = [(x, x), (x, None), (x, x + 10 ** rng.uniform(-8, 2)), (None, x)]
        # The first random row is never left-censored, so that a maximum exists.
        low, high = candidates[rng.integers(4 if index else 3)]
        rows.append(Row(low, high, 10 ** rng.uniform(-6, 6)))
    return rows


def test_random_small_groups_match_mpmath(evaluate_holistic):
    rng = np.random.default_rng(2)
    groups = [generate_small_group(rng) for _ in range(15)]
    interleaved_rows = [row for rows in zip(*groups, strict=True) for row in rows]
    results = evaluate_holistic("censored_fit", *build_columns(interleaved_rows), by=[*range(15)] * 4)
    for rows, result in zip(groups, results, strict=True):
        assert select_estimates(result) == approx_maximum(rows, result)


def test_narrowest_interval_has_density_times_width(fit_rows):
    expected = select_estimates(fit_rows(build_exact(0, 10, 50)))
    expected["loglik"] += math.log(5e-324)
    result = fit_rows(build_intervals((0, 5e-324)) + build_exact(10, 50))
    assert select_estimates(result) == approx_relative(expected, 1e-9)


def test_matches_scipy(evaluate_holistic):
    values = np.random.default_rng(3).normal(3700, 480, 200)
    low = np.where(values < 3400, -INF, np.minimum(values, 4300))
    high = np.where(values > 4300, INF, np.maximum(values, 3400))
    mean, std = stats.norm.fit(stats.CensoredData.interval_censored(low, high))
    (result,) = evaluate_holistic("censored_fit", pa.array(low), pa.array(high))
    assert (result["mean"], result["variance"]) == approx_relative((mean, std**2), 1e-5)


def test_repeated_rows_equal_weights(fit_rows):
    rng = np.random.default_rng(4)
    rows = CASES_WITH_MAXIMUM["many limits"] + CASES_WITH_MAXIMUM["rounded"]
    counts = rng.integers(1, 200, len(rows))
    repeated_rows = [rows[index] for index in rng.permutation(np.repeat(np.arange(len(rows)), counts))]
    weighted_rows = [row._replace(weight=int(count)) for row, count in zip(rows, counts, strict=True)]
    assert fit_rows(repeated_rows) == approx_relative(fit_rows(weighted_rows))


def test_distinct_intervals_exceed_hash_table_capacity(fit_rows):
    lows = np.random.default_rng(5).normal(5, 1, 20_000)
    result = fit_rows([Row(low, low + 1e-7) for low in lows])
    assert (result["mean"], result["variance"]) == approx_relative((lows.mean() + 5e-8, lows.var()))


@pytest.mark.parametrize(
    ("offset", "unit", "dtype"),
    [
        (1_700_000_000_000_000_000, 1, pa.int64()),
        (10**17, Decimal("0.01"), pa.decimal128(38, 2)),
        (2.0**52, 1.0, pa.float64()),
        (0.0, 1e-140, pa.float64()),
        (0.0, 1e139, pa.float64()),
    ],
)
def test_any_offset_and_scale(evaluate_holistic, offset, unit, dtype):
    def transform_bound(bound):
        return None if bound is None else offset + unit * bound

    low = pa.array([transform_bound(row.low) for row in MIXED_ROWS], dtype)
    high = pa.array([transform_bound(row.high) for row in MIXED_ROWS], dtype)
    unscaled = maximize_censored_likelihood(MIXED_ROWS, 2.6, 7)
    scale = float(unit)
    expected = {
        "mean": float(offset + Fraction(scale * unscaled["mean"])),
        "variance": scale**2 * unscaled["variance"],
        "loglik": unscaled["loglik"] - 3 * math.log(scale),
        "mean_stderr": scale * unscaled["mean_stderr"],
        "variance_stderr": scale**2 * unscaled["variance_stderr"],
    }
    (result,) = evaluate_holistic("censored_fit", low, high)
    assert select_estimates(result) == approx_relative(expected)


@pytest.mark.parametrize(
    "rows",
    [
        build_exact(*VALUES),
        build_exact(*(1e15 + x for x in VALUES)),
        build_exact(1e12, weight=1e-30) + build_exact(0.1, 0.2, 0.7, weight=0.1) * 3000,
    ],
    ids=["no offset", "large offset", "outlier with a small weight"],
)
def test_uncensored_rows_give_ordinary_fit(fit_rows, rows):
    moments = compute_exact_moments([row.low for row in rows], [row.weight for row in rows])
    n, mean, variance = map(float, moments)
    loglik = -n / 2 * (math.log(2 * math.pi * variance) + 1)
    expected = [n, 0, mean, variance, loglik, math.sqrt(variance / n), variance * math.sqrt(2 / n)]
    assert list(fit_rows(rows).values()) == approx_relative(expected, 1e-13)


@pytest.mark.parametrize("n", [1, 7])
def test_constant_values_give_ordinary_fit(fit_rows, n):
    assert list(fit_rows(build_exact(0.1) * n).values()) == [n, 0, 0.1, 0, INF, 0, 0]


CASES_WITHOUT_MAXIMUM = {
    "all left-censored": build_left_censored(1, 2, 3),
    "all right-censored": build_right_censored(1, 2, 3),
    "one interval": build_intervals((1, 2)),
    "overlapping intervals": build_intervals((0, 2), (1, 3)) + build_right_censored(0.5),
    "adjacent intervals": build_intervals((0, 1), (1, 2), (1, 2)),
    "both sides of one limit": build_left_censored(1, 1) + build_right_censored(1),
    "overlapping half-lines": build_left_censored(2) + build_right_censored(1),
    "value within all limits": build_exact(5, 5) + build_right_censored(3) + build_left_censored(9),
    "value equal to a limit": build_exact(5) + build_left_censored(5),
    "disjoint half-lines": build_left_censored(1) + build_right_censored(2),
    "left limits with the smaller mean": build_left_censored(1, 4) + build_right_censored(2, 5),
    "left limits with the smaller weighted mean": (
        build_left_censored(1, weight=3) + build_left_censored(4) + build_right_censored(2)
    ),
    "limits with equal means": build_left_censored(1, 3) + build_right_censored(2),
    "limits with equal means up to rounding": build_left_censored(0.1, 0.2) + build_right_censored(0.15),
}


@pytest.mark.parametrize("rows", CASES_WITHOUT_MAXIMUM.values(), ids=CASES_WITHOUT_MAXIMUM)
def test_no_finite_maximum_gives_null_estimates(fit_rows, rows):
    assert fit_rows(rows) == {
        "rows": sum(row.weight for row in rows),
        "censored": sum(row.weight for row in rows if row.low != row.high),
        **dict.fromkeys(ESTIMATE_FIELDS),
    }


SKIPPED_ROWS = [
    Row(None, None),
    Row(-INF, INF),
    Row(None, INF, weight=-1),
    Row(NAN, NAN, weight=0),
    Row(2, 1, weight=0),
    Row(2, 1, weight=None),
]


def test_rows_without_bounds_or_weight_are_skipped(fit_rows):
    assert fit_rows(SKIPPED_ROWS + MIXED_ROWS + SKIPPED_ROWS) == approx_relative(fit_rows(MIXED_ROWS), 1e-13)


@pytest.mark.parametrize("rows", [[], SKIPPED_ROWS])
def test_empty_group(fit_rows, rows):
    assert fit_rows(rows) == {"rows": 0, "censored": 0, **dict.fromkeys(ESTIMATE_FIELDS)}


@pytest.mark.parametrize(
    ("low", "high", "censored"),
    [(NAN, NAN, 0), (INF, INF, 0), (-INF, -INF, 0), (NAN, 1, 1), (1, NAN, 1), (None, NAN, 1), (NAN, None, 1)],
)
def test_non_finite_value_affects_only_its_group(evaluate_holistic, fit_rows, low, high, censored):
    columns = build_columns([Row(low, high), Row(low, high), *EXAMPLE_ROWS, *EXAMPLE_ROWS])
    keys = [0] + [1] * 7 + [2] * 6
    single_result, mixed_result, finite_result = evaluate_holistic("censored_fit", *columns, by=keys)
    assert (single_result["rows"], single_result["censored"]) == (1, censored)
    assert (mixed_result["rows"], mixed_result["censored"]) == (7, 3 + censored)
    for result in (single_result, mixed_result):
        assert all(map(math.isnan, select_estimates(result).values()))
    assert finite_result == approx_relative(fit_rows(EXAMPLE_ROWS), 1e-13)


@pytest.mark.parametrize(
    "rows",
    [
        replace_weights(MIXED_ROWS, 1e-150),
        build_exact(-1e200, 1e200),
        build_exact(1e-200, 2e-200, 4e-200),
        build_exact(1e-161, 2e-161, 4e-161) + build_right_censored(7e-161),
        build_exact(1e-100, 2e-100, 4e-100, weight=1e-130),
        build_left_censored(-1e200) + build_intervals((1e200, 2e200)),
        build_exact(-1.7e308) + build_right_censored(1.7e308),
    ],
)
def test_results_out_of_range_are_nan(fit_rows, rows):
    assert all(map(math.isnan, select_estimates(fit_rows(rows)).values()))


@pytest.mark.parametrize("weight", [-1, NAN, INF])
def test_invalid_weight_raises(fit_rows, weight):
    with pytest.raises(Exception, match="weights must be finite and non-negative"):
        fit_rows(MIXED_ROWS + build_exact(NAN) + build_left_censored(1, weight=weight))


@pytest.mark.parametrize("bounds", [(2, 1), (INF, 1), (1, -INF), (INF, -INF)])
def test_reversed_bounds_raise(fit_rows, bounds):
    with pytest.raises(Exception, match="low must not exceed high"):
        fit_rows(MIXED_ROWS + build_exact(NAN) + build_intervals(bounds))


def test_bounds_are_compared_exactly(evaluate_holistic):
    with pytest.raises(Exception, match="low must not exceed high"):
        evaluate_holistic("censored_fit", [2**62 + 1], [2**62])


@pytest.mark.parametrize(
    ("values", "dtypes"),
    [
        ([1, 2, 7], [pa.int8(), pa.uint64(), pa.float32(), pa.float64(), pa.decimal128(38, 30)]),
        ([2**62 + 1, 2**62 + 2, 2**62 + 7], [pa.int64(), pa.decimal128(38, 0), pa.decimal128(38, 17)]),
        (
            [Decimal(step) / 1000 for step in range(-700, 9000, 37)],
            [
                pa.decimal128(4, 3),
                pa.decimal128(18, 17),
                *(pa.decimal128(38, scale) for scale in (22, 25, 36)),
            ],
        ),
        (
            [10**17 + Decimal(step) / 100 for step in range(0, 9000, 37)],
            [pa.decimal128(38, scale) for scale in (2, 9, 20)],
        ),
    ],
    ids=["small integers", "large integers", "small decimals", "large decimals"],
)
def test_equal_bounds_of_different_types_are_uncensored(evaluate_holistic, values, dtypes):
    variance = approx_relative(float(compute_exact_moments(values).variance))
    for low_type, high_type in permutations(dtypes, 2):
        (result,) = evaluate_holistic("censored_fit", pa.array(values, low_type), pa.array(values, high_type))
        assert (result["censored"], result["variance"]) == (0, variance), (low_type, high_type)


@pytest.mark.parametrize("evaluate_holistic", ["in-memory"], indirect=True)
def test_result_is_rejected_as_a_fit(evaluate_holistic, evaluator):
    results = pa.array(evaluate_holistic("censored_fit", *build_columns(EXAMPLE_ROWS)))
    for name in filter(evaluator.supports, ["merge", "confint"]):
        with pytest.raises(Exception, match=r"(?i)struct|\bn\b"):
            evaluator.evaluate(name, results)
