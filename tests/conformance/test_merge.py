"""Merging stored fits, on every engine."""

import math

import pyarrow as pa
import pytest

from tests.support.oracles import EMPTY_FIT, assert_groups


def merge_and_check_rows(engine, rows):
    """Merge `rows` of `(key, n, mean, variance)`, assert that they match the oracle, and return the fits."""
    keys, counts, means, variances = map(list, zip(*rows, strict=True))
    fields = {"n": counts, "mean": means, "variance": variances}
    table = pa.table({"k": keys} | {name: pa.array(column, pa.float64()) for name, column in fields.items()})
    fits = engine.merge(table)
    assert_groups(fits, keys, means, counts, variances)
    return fits


def test_empty_and_null_fits_are_the_identity(engine):
    rows = [(0, 0, None, None), (0, 3, 0.1, 2), (0, None, None, None), (0, 0, 1e99, 5), (1, 0, None, None)]
    fits = merge_and_check_rows(engine, rows)
    assert (fits[0]["n"], fits[0]["mean"], fits[0]["variance"]) == (3, 0.1, 2)
    assert fits[1] == EMPTY_FIT


def test_fits_of_one_constant_merge_to_zero_variance(engine):
    rows = [(0, n, 1e9 + 0.1, 0) for n in (1, 3, 0.7, 1000)]
    assert merge_and_check_rows(engine, rows)[0]["variance"] == 0


@pytest.mark.every_engine
def test_large_offsets_and_unequal_counts(engine):
    rows = [
        (0, 1e-9, 1e15, 0),
        (0, 5e9, 1e12, 1e-6),
        (0, 7e9, 1e12 + 0.125, 3e-6),
        (1, 2, 1, 1),
        (1, 2, 3, 1),
    ]
    merge_and_check_rows(engine, rows)


def test_non_finite_fit_affects_only_its_group(engine):
    rows = [(0, 2, 1, 1), (0, 2, math.nan, math.nan), (1, 2, 1, 1), (2, 1, math.nan, math.nan)]
    merge_and_check_rows(engine, rows)


def test_integer_fields_in_any_order(engine):
    fits = engine.merge(pa.table({"k": [0, 0], "variance": [1.0, 1.0], "mean": [1, 3], "n": [2, 2]}))
    assert_groups(fits, keys=[0, 0], values=[1, 3], weights=[2, 2], variances=[1, 1])


@pytest.mark.parametrize(
    ("n", "variance"), [(-1.0, 1.0), (2.0, -1.0), (0.0, -1.0), (math.nan, 1.0), (math.inf, 1.0)]
)
def test_invalid_fit_raises(engine, n, variance):
    with pytest.raises(Exception, match="not a valid fit"):
        engine.merge(pa.table({"k": [0, 0], "n": [1.0, n], "mean": [0.0, 0.0], "variance": [0.0, variance]}))
