"""Nulls, non-finite values, extreme magnitudes, data types and weights, on every engine."""

import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from tests.support.builders import build_table, flatten_groups
from tests.support.oracles import EMPTY_FIT, approx_relative, assert_fit, assert_groups

NAN = math.nan
INF = math.inf


def fit_and_check_groups(engine, groups):
    """Fit `groups` of floats in one call, assert that each matches the oracle, and return the fits."""
    keys, values = flatten_groups(groups)
    fits = engine.fit(build_table(pa.array(values, pa.float64()), k=keys))
    assert_groups(fits, keys, values)
    return fits


def test_all_null_group_gives_empty_fit(engine):
    assert fit_and_check_groups(engine, [[None, None], [1.0, None, 2.0]])[0] == EMPTY_FIT


def test_null_typed_column_gives_empty_fit(engine):
    assert engine.fit(build_table(pa.nulls(3))) == {0: EMPTY_FIT}


def test_constant_groups_are_exact(engine):
    groups = [
        [7.5],
        [0.1] * 1000,
        [1e9 + 0.1] * 1000,
        [1e200] * 3,
        [0.7] * 7,
        [-1.7e308] * 70,
        [None, 5e-324],
    ]
    fits = fit_and_check_groups(engine, groups)
    for key, group in enumerate(groups):
        assert (fits[key]["mean"], fits[key]["variance"], fits[key]["loglik"]) == (group[-1], 0, INF)


def test_non_finite_values_affect_only_their_group(engine):
    non_finite_groups = [
        [NAN],
        [INF],
        [-INF],
        [1, NAN, 2],
        [INF, 1],
        [1, INF],
        [INF, INF],
        [INF, -INF],
        [1.0] * 200 + [NAN],
    ]
    fits = fit_and_check_groups(engine, [*non_finite_groups, [1, 2]])
    assert all(math.isnan(fits[key]["variance"]) for key in range(len(non_finite_groups)))
    assert fits[len(non_finite_groups)]["variance"] == 0.25


@pytest.mark.every_engine
def test_large_offsets(engine):
    groups = [[1e12] * 2500 + [1e12 + 0.125] * 2500, [1e12 + 1, 1e12 + 2, 1e12 + 4]]
    fits = fit_and_check_groups(engine, groups)
    assert fits[0]["n"] == 5000
    assert fits[0]["mean"] == 1e12 + 0.0625
    assert fits[0]["variance"] == approx_relative(1 / 256)
    assert fits[1]["variance"] == approx_relative(14 / 9)


def test_limits_of_the_supported_range(engine):
    fit_and_check_groups(engine, [[0, 1e-140, 3e-140], [-1e140, 1e140, 5e139], [1e150, 1e150 + 1e140]])


def test_standard_deviation_below_one_ulp(engine):
    groups = [[0.1] * 999 + [math.nextafter(0.1, 1)], [math.nextafter(1e15, 0)] + [1e15] * 999]
    fit_and_check_groups(engine, groups)


def supports_integer_type(engine_name, dtype):
    return engine_name != "spark" or not pa.types.is_unsigned_integer(dtype)


@pytest.mark.engines(when=supports_integer_type)
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([2**53, 2**53 + 1, 2**53 + 2], pa.int64()),
        ([-(2**63), 2**63 - 1, None, 0], pa.int64()),
        ([-(2**62) - 1000] * 300 + [-(2**62) - 1001], pa.int64()),
        ([2**63 - 1] * 3, pa.int64()),
        ([2**64 - 1, 2**64 - 2, 2**64 - 4], pa.uint64()),
        ([2**63 - 1, 2**63, 2**63 + 2], pa.uint64()),
        ([2**64 - 1, 0, 5], pa.uint64()),
        ([127, -128, 3], pa.int8()),
        ([255, 0, 3], pa.uint8()),
        ([-(2**15), 2**15 - 1], pa.int16()),
        ([2**16 - 1, 1], pa.uint16()),
        ([-(2**31), 2**31 - 1], pa.int32()),
        ([2**32 - 1, 0], pa.uint32()),
    ],
    ids=lambda argument: str(argument)[:24],
)
def test_integers_are_centered_exactly(engine, values, dtype):
    assert_fit(engine.fit(build_table(pa.array(values, dtype)))[0], values)


def test_float32(engine):
    fit = engine.fit(build_table(np.float32([1e6 + 1, 1e6 + 2, 1e6 + 4])))[0]
    assert fit["mean"] == approx_relative(1e6 + 7 / 3, 3e-16)
    assert fit["variance"] == approx_relative(14 / 9)


@pytest.mark.engines(exclude=["sql-*", "spark"])  # they have no float16
def test_float16(engine):
    fit = engine.fit(build_table(np.float16([100, 900])))[0]
    assert (fit["mean"], fit["variance"]) == (500, 160000)


def test_decimals_with_nulls(engine):
    values = [Decimal("0.01"), None, Decimal("0.02"), Decimal("0.02"), Decimal("0.35")]
    fits = engine.fit(build_table(pa.array(values, pa.decimal128(10, 2)), k=[0, 0, 0, 0, 1]))
    assert fits[0]["n"] == 3
    assert fits[0]["mean"] == approx_relative(1 / 60)
    assert fits[0]["variance"] == approx_relative(1 / 45000)
    assert fits[1]["mean"] == 0.35


@pytest.mark.every_engine
def test_weights_are_frequencies(engine):
    fit = engine.fit(build_table([1.0, None, 3.0, 9.0], [1, 5, 3, 0]))[0]
    assert (fit["n"], fit["mean"], fit["variance"]) == (4, 2.5, 0.75)


def test_skipped_rows_are_not_validated(engine):
    values = [NAN, INF, None, None, 2.0, 4.0, 1.0]
    weights = [0.0, None, -1.0, NAN, 0.5, 1.5, 0.0]
    fits = engine.fit(build_table(values, weights, [0, 0, 0, 0, 0, 0, 1]))
    assert_fit(fits[0], [2.0, 4.0], [0.5, 1.5])
    assert fits[1] == EMPTY_FIT


def test_outliers_with_tiny_weights(engine):
    keys = [0, 0, 0, 1, 1, 1]
    values = [1e30, 1.0, 2.0, 1.0, 2.0, -1e9]
    weights = [1e-70, 1.0, 2.0, 1.0, 2.0, 1e-20]
    assert_groups(engine.fit(build_table(values, weights, keys)), keys, values, weights)


def test_weighted_large_integers(engine):
    values = [2**62 + 1, 2**62 + 2, 2**62 + 7]
    weights = [0.1, 0.2, 3.0]
    assert_fit(engine.fit(build_table(values, weights))[0], values, weights)


@pytest.mark.parametrize("weight", [-1.0, NAN, INF, -INF])
def test_invalid_weight_raises(engine, weight):
    with pytest.raises(Exception, match="weights must be finite and non-negative"):
        engine.fit(build_table([1.0, 2.0], [1.0, weight]))


@pytest.mark.parametrize("dtype", [pa.string(), pa.date32(), pa.duration("us")], ids=str)
@pytest.mark.parametrize("column", ["x", "w"])
def test_non_numeric_column_raises(engine, engine_name, dtype, column):
    if "shell" in engine_name and pa.types.is_duration(dtype):
        # A shell reads the table from Parquet, which stores a duration as an integer.
        dtype = pa.time64("us")
    storage_type = pa.int32() if dtype == pa.date32() else pa.int64()
    columns = {"x": [1.0, 2.0], "w": [1.0, 1.0], column: pa.array([1, 0], storage_type).cast(dtype)}
    pattern = "VARCHAR|DATE|INTERVAL|TIME" if engine_name.startswith("sql") else f"'{column}' has type"
    with pytest.raises(Exception, match=pattern):
        engine.fit(build_table(**columns))
