"""`mean + mean_correction` keeps the precision of inputs that float64 cannot represent."""

import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import gaussmle
from tests.support.builders import build_table, flatten_groups
from tests.support.engines import POLARS_ENGINES
from tests.support.oracles import (
    approx_relative,
    assert_fit,
    assert_groups,
    compute_exact_moments,
    compute_stored_fit,
)
from tests.support.sql import SQL_RUNNERS

INSUFFICIENT_PRECISION_PATTERN = "subtract a constant"

POLARS_INTEGER_TYPES = {"HUGEINT": pl.Int128, "UHUGEINT": pl.UInt128}


def merge_fits(engine, fits, map_key=lambda key: 0):
    """Merge a dict from key to fit, grouped by `map_key(key)`."""
    return engine.merge(pa.Table.from_pylist([{"k": map_key(key)} | fit for key, fit in fits.items()]))


def build_decimals(unscaled_values, scale):
    return [Decimal(f"{unscaled}e-{scale}") for unscaled in unscaled_values]


def test_well_conditioned_data_has_zero_correction(engine):
    fits = engine.fit(build_table(np.random.default_rng(0).normal(100, 10, 400), k=np.arange(400) % 20))
    assert {fit["mean_correction"] for fit in fits.values()} == {0}


@pytest.mark.parametrize(
    ("offset", "unit", "dtype"),
    [
        (1.7e15, 0.25, pa.float64()),
        (17 * 10**17, 1, pa.int64()),
        (10**17, Decimal("0.01"), pa.decimal128(38, 2)),
    ],
    ids=["float", "int64", "decimal"],
)
def test_repeated_merges_equal_the_fit_of_all_rows(engine, offset, unit, dtype):
    values = [offset + unit * step for step in np.random.default_rng(1).integers(-4, 5, 300).tolist()]
    daily_fits = engine.fit(build_table(pa.array(values, dtype), k=np.arange(300) // 10))
    weekly_fits = merge_fits(engine, daily_fits, lambda day: day // 7)
    assert_fit(merge_fits(engine, weekly_fits)[0], values)


def test_null_correction_is_zero_and_extra_fields_are_ignored(engine):
    columns = {
        "k": [0, 0],
        "mean_correction": [None, 0.5],
        "variance": [0.0, 0.0],
        "note": ["a", "b"],
        "mean": [2.0**53] * 2,
        "n": [1.0, 3.0],
    }
    assert_fit(engine.merge(pa.table(columns))[0], [2**53, 2**53 + Fraction(1, 2)], [1, 3])


@pytest.mark.parametrize(
    ("precision", "scale"), [(9, 2), (18, 0), (18, 9), (38, 0), (38, 2), (38, 25), (38, 38)]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_decimals_are_exact(engine, precision, scale, weighted):
    maximum = 10**precision - 1
    offset = min(10**precision - 5, 10**19)
    groups = [
        [maximum, -maximum, 7],
        [maximum] * 3,
        [1, 2, 2],
        [offset + 1, offset + 3],
        [-offset, 1 - offset],
        [maximum, maximum // 3, maximum - maximum // 10**6],
    ]
    if precision > 18:
        groups.append([2**60, 2**60 + 1, 2**60 + 2])
    keys, unscaled_values = flatten_groups(groups)
    values = build_decimals(unscaled_values, scale)
    weights = [0.1 + index % 3 for index in range(len(keys))] if weighted else None
    fits = engine.fit(build_table(pa.array(values, pa.decimal128(precision, scale)), weights, keys))
    assert_groups(fits, keys, values, weights)


@pytest.mark.parametrize(("offset", "scale"), [(0, 3), (0, 25), (0, 36), (10**33 + 3**60, 4)])
def test_constant_decimal_has_the_same_fit_at_any_scale(engine, offset, scale):
    """Otherwise, fits of one constant would merge to a positive variance, and differ in a t-test."""
    values = build_decimals([*(1000 * offset + step for step in range(-700, 9000, 243)), 0, 500, 7000], 3)
    fits = engine.fit(build_table(pa.array(values, pa.decimal128(38, scale)), k=range(len(values))))
    for key, value in enumerate(values):
        _, mean, _, mean_correction = compute_stored_fit([value])
        assert (fits[key]["mean"], fits[key]["mean_correction"]) == (mean, mean_correction)


def test_mean_beyond_double_double_precision_raises(engine):
    values = build_decimals([10**37 + 3**40 + step for step in (0, 1, 3)], 0)
    with pytest.raises(Exception, match=INSUFFICIENT_PRECISION_PATTERN):
        engine.fit(build_table(pa.array(values, pa.decimal128(38, 0))))


def test_mean_near_a_high_weight_integer_is_within_an_ulp_of_the_correction(engine):
    values = [2**62 + 500, 2**62 + 501]
    weights = [1e9, 1.0]
    fit = engine.fit(build_table(values, weights))[0]
    expected = compute_exact_moments(values, weights)
    assert abs(Fraction(fit["mean"]) + Fraction(fit["mean_correction"]) - expected.mean) <= math.ulp(500)
    assert fit["variance"] == approx_relative(float(expected.variance))


def score_wide_integers(engine_name, sql_type, keys, values):
    """Return, for each row, the fit of its group and its z-score. `sql_type` has at least 128 bits."""
    # Arrow has no such type, so the values are passed as strings.
    table = pa.table({"i": range(len(keys)), "k": keys, "x": [str(value) for value in values]})
    if engine_name in SQL_RUNNERS:
        query = f"""WITH wide AS (SELECT i, k, x::{sql_type} AS x FROM t)
            SELECT fit, gauss_zscore(fit, x) AS z FROM wide
            JOIN (SELECT k, gauss_fit(x) AS fit FROM wide GROUP BY k) USING (k) ORDER BY i"""
        result = SQL_RUNNERS[engine_name](table, query)
        return result["fit"].to_pylist(), result["z"].to_pylist()

    frame = pl.DataFrame(table).cast({"x": POLARS_INTEGER_TYPES[sql_type]})
    if engine_name == "kernel":
        fits = gaussmle.fit(frame, "x", "k").select("k", fit=pl.struct(pl.exclude("k"))).lazy()
    else:
        fits = frame.lazy().group_by("k").agg(fit=pl.col("x").gauss.fit())
    query = frame.lazy().join(fits, on="k").sort("i").select("fit", z=pl.col("fit").gauss.zscore("x"))
    result = query.collect(engine="auto" if engine_name == "kernel" else engine_name)
    return result["fit"].to_list(), result["z"].to_list()


def supports_sql_type(engine_name, sql_type):
    return engine_name in SQL_RUNNERS or sql_type in POLARS_INTEGER_TYPES


@pytest.mark.engines(when=supports_sql_type)
@pytest.mark.parametrize("engine_name", ["kernel", *POLARS_ENGINES, *SQL_RUNNERS])
class TestWideIntegers:
    @pytest.mark.parametrize(
        ("sql_type", "offsets", "extremes"),
        [
            ("HUGEINT", [5, 2**70, -(2**70), 2**100 + 77, 2**127 - 4, -(2**127)], [-(2**127), 2**127 - 1]),
            ("UHUGEINT", [5, 2**64 - 2, 2**127 - 1, 2**128 - 4], [0, 2**128 - 1]),
            ("BIGNUM", [5, 2**70, -(2**100) - 77], [-(2**100), 2**120]),
        ],
        ids=["HUGEINT", "UHUGEINT", "BIGNUM"],
    )
    def test_fits_and_scores_are_exact(self, engine_name, sql_type, offsets, extremes):
        keys, values = flatten_groups([*([offset, offset + 1, offset + 3] for offset in offsets), extremes])
        fits, scores = score_wide_integers(engine_name, sql_type, keys, values)
        assert_groups(dict(zip(keys, fits, strict=True)), keys, values)
        assert scores == approx_relative([step / 14**0.5 for step in (-4, -1, 5)] * len(offsets) + [-1, 1])

    @pytest.mark.parametrize("sql_type", ["HUGEINT", "UHUGEINT", "BIGNUM"])
    def test_raises_only_if_the_mean_needs_more_precision(self, engine_name, sql_type):
        offset = 2**120 + 3**38  # mean_correction is near 2**60, where an ulp is 256
        values = [offset, offset + 2**51 + 1, offset + 2**52]
        assert 1e-12 * math.sqrt(compute_exact_moments(values).variance) > 256
        fits, _ = score_wide_integers(engine_name, sql_type, [0] * 3, values)
        assert_fit(fits[0], values)
        with pytest.raises(Exception, match=INSUFFICIENT_PRECISION_PATTERN):
            score_wide_integers(engine_name, sql_type, [0] * 3, [offset, offset + 1, offset + 2**40])
