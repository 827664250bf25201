"""Expected results from exact rational arithmetic, and the assertions on them. Independent of gaussmle."""

import math
from collections import Counter, defaultdict
from fractions import Fraction
from typing import NamedTuple

import mpmath
import pytest

EMPTY_FIT = {"n": 0.0, "mean": None, "variance": None, "loglik": None, "mean_correction": None}


class ExactMoments(NamedTuple):
    """`mean` and `variance` are None if no row counts, and NaN if a row is not finite."""

    n: Fraction | int
    mean: Fraction | float | None
    variance: Fraction | float | None


def compute_exact_moments(values, weights=None, variances=None):
    """Compute the weighted moments of `values`. With `variances`, each row is a fit to be merged."""
    row_counts = Counter(
        zip(values, weights or [1] * len(values), variances or [0] * len(values), strict=True)
    )
    rows = [
        (x, Fraction(w) * count, v)
        for (x, w, v), count in row_counts.items()
        if None not in (x, w, v) and w != 0
    ]
    if not rows:
        return ExactMoments(0, None, None)
    n = sum(w for _, w, _ in rows)
    if not all(math.isfinite(x) and math.isfinite(v) for x, _, v in rows):
        return ExactMoments(n, math.nan, math.nan)
    rows = [(Fraction(x), w, Fraction(v)) for x, w, v in rows]
    mean = sum(w * x for x, w, _ in rows) / n
    variance = sum(w * (v + (x - mean) ** 2) for x, w, v in rows) / n
    return ExactMoments(n, mean, variance)


def compute_stored_fit(values, weights=None):
    """Return `(n, mean, variance, mean_correction)`, each correctly rounded."""
    n, mean, variance = compute_exact_moments(values, weights)
    return float(n), float(mean), float(variance), float(mean - Fraction(float(mean)))


def compute_numpy_fit(values):
    """Return `(n, mean, variance)` of a numpy array."""
    return len(values), values.mean(), values.var()


def assert_fit(fit, values, weights=None, variances=None):
    """Assert that `fit` is within the error bounds of docs/accuracy.md."""
    n, mean, variance = compute_exact_moments(values, weights, variances)
    assert list(fit) == list(EMPTY_FIT)
    if mean is None:
        assert fit == EMPTY_FIT
        return
    assert abs(Fraction(fit["n"]) - n) <= (0 if weights is None else n * Fraction(1e-14))
    if mean != mean:
        assert all(math.isnan(fit[field]) for field in EMPTY_FIT if field != "n"), fit
    elif variance == 0:
        assert (fit["mean"], fit["variance"], fit["loglik"]) == (float(mean), 0, math.inf)
        assert fit["mean_correction"] == approx_relative(float(mean - Fraction(fit["mean"])), 1e-14)
    else:
        std = math.sqrt(variance)
        assert float(abs(Fraction(fit["variance"]) / variance - 1)) <= 1e-12
        assert float(abs(Fraction(fit["mean"]) - mean)) <= 2 * math.ulp(mean) + 1e-12 * std
        corrected_mean_error = Fraction(fit["mean"]) + Fraction(fit["mean_correction"]) - mean
        assert float(abs(corrected_mean_error)) <= 1e-12 * std
        assert fit["mean_correction"] == 0 or abs(fit["mean_correction"]) >= 0.99e-13 * std
        loglik = float(-float(n) / 2 * (mpmath.log(2 * mpmath.pi * float(variance)) + 1))
        assert fit["loglik"] == pytest.approx(loglik, rel=1e-13, abs=1e-12 * float(n))


def assert_groups(fits, keys, values, weights=None, variances=None):
    """Apply `assert_fit` to each entry of `fits`, a dict from key to fit."""
    row_indices = defaultdict(list)
    for index, key in enumerate(keys):
        row_indices[key].append(index)
    assert set(fits) == set(row_indices)
    for key, indices in row_indices.items():
        columns = (column and [column[index] for index in indices] for column in (values, weights, variances))
        assert_fit(fits[key], *columns)


def approx_relative(expected, rel=1e-12):
    """`pytest.approx` without an absolute tolerance, so that 0 does not match a tiny `expected`."""
    return pytest.approx(expected, rel=rel, abs=0)


def approx_nested(expected):
    """`approx_relative` for nested lists and dicts. None matches None, and NaN matches NaN."""
    if isinstance(expected, list):
        return [approx_nested(item) for item in expected]
    if isinstance(expected, dict):
        return {name: approx_nested(item) for name, item in expected.items()}
    if expected is None or isinstance(expected, str):
        return expected
    return pytest.approx(expected, rel=1e-12, abs=0, nan_ok=True)
