"""Validates, summarizes and deduplicates the input rows of a censored fit.

A row with equal bounds is an exact value, and any other row is censored. The exact values enter the
likelihood only through their moments.
"""

import math
from typing import NamedTuple

import numpy as np

from gaussmle.core.double_double import FloatPair, dd_add, dd_subtract
from gaussmle.core.moments import EMPTY_MOMENTS, Moments, merge_moments
from gaussmle.core.schema import is_invalid_weight
from gaussmle.errors import ErrorCode
from gaussmle.jit.buffers import fill_array
from gaussmle.jit.decorators import jit_function
from gaussmle.jit.intrinsics import get_address, view_array, wrapping_multiply
from gaussmle.jit.types import Float64Array, Int64Array, Record, RecordArray

# Three double-doubles. An absent bound is infinite.
_BOUND_FIELDS = ("lower", "lower_low", "upper", "upper_low")
ROW = np.dtype([(name, np.float64) for name in (*_BOUND_FIELDS, "weight", "weight_low")], align=True)
_BOUND_FIELD_COUNT = len(_BOUND_FIELDS)

_MAX_SLOTS = 1 << 14
_MAX_PROBES = 8
_EMPTY_SLOT = -1
_FIBONACCI_MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64

_OK = ErrorCode.OK.value
_INVALID_WEIGHT = ErrorCode.INVALID_WEIGHT.value
_REVERSED_BOUNDS = ErrorCode.REVERSED_BOUNDS.value


class ExactValues(NamedTuple):
    """The moments of the exact values. All are 0 if there are none."""

    weight: float
    mean: FloatPair
    variance: float


class RowSummary(NamedTuple):
    exact: ExactValues
    censored_weight: float
    min_upper: FloatPair
    span: float  # the largest lower bound minus `min_upper`; positive unless all rows share a point
    has_non_finite: bool  # a NaN bound, or an infinite exact value


@jit_function
def get_lower(row: Record) -> FloatPair:
    return row.lower, row.lower_low


@jit_function
def get_upper(row: Record) -> FloatPair:
    return row.upper, row.upper_low


@jit_function
def add_weighted_value(moments: Moments, value: FloatPair, weight: float) -> Moments:
    high, low = value
    row = Moments(n=weight, mean=high, m2=0.0, n_low=0.0, mean_low=low, m2_low=0.0, mean_residual=0.0)
    return merge_moments(moments, row)


@jit_function
def normalize_rows(rows: RecordArray) -> int:
    """Normalize the double-doubles, and set the weight of an unbounded row to 0. Return an ErrorCode."""
    status = _OK
    for index in range(len(rows)):
        row = rows[index]
        row.lower, row.lower_low = dd_add((row.lower, 0.0), row.lower_low)
        row.upper, row.upper_low = dd_add((row.upper, 0.0), row.upper_low)
        row.weight += row.weight_low
        row.weight_low = 0.0
        if row.lower == -math.inf and row.upper == math.inf:
            row.weight = 0.0
        if is_invalid_weight(row.weight):
            return _INVALID_WEIGHT
        if row.weight > 0 and dd_subtract(get_upper(row), get_lower(row)) < 0:
            status = _REVERSED_BOUNDS
    return status


@jit_function
def summarize_rows(rows: RecordArray) -> RowSummary:
    """Summarize normalized rows, and set the weights of the exact values to 0."""
    moments = EMPTY_MOMENTS
    exact_weight = (0.0, 0.0)  # unlike `moments.n`, it overflows to infinity and not to NaN
    censored_weight = (0.0, 0.0)
    min_upper = (math.inf, 0.0)
    max_lower = (-math.inf, 0.0)
    has_non_finite = False
    for index in range(len(rows)):
        row = rows[index]
        if row.weight == 0:
            continue
        lower = get_lower(row)
        upper = get_upper(row)
        width = dd_subtract(upper, lower)
        has_non_finite |= math.isnan(width)
        if width > 0 or math.isnan(row.lower) != math.isnan(row.upper):
            censored_weight = dd_add(censored_weight, row.weight)
        else:
            exact_weight = dd_add(exact_weight, row.weight)
            moments = add_weighted_value(moments, lower, row.weight)
            row.weight = 0.0
        if dd_subtract(upper, min_upper) < 0:
            min_upper = upper
        if dd_subtract(lower, max_lower) > 0:
            max_lower = lower
    variance = moments.m2 / moments.n if moments.n else 0.0
    exact = ExactValues(exact_weight[0], (moments.mean, moments.mean_low), variance)
    span = dd_subtract(max_lower, min_upper)
    return RowSummary(exact, censored_weight[0], min_upper, span, has_non_finite)


@jit_function
def deduplicate_rows(rows: RecordArray, scratch: Float64Array) -> int:
    """Move the rows with a positive weight to the front, and return their count.

    Rows with the same bounds are combined by adding their weights. `scratch` has an item per row.
    """
    slots = view_array(get_address(scratch, 0), min(len(scratch), _MAX_SLOTS), np.int64)
    fill_array(slots, _EMPTY_SLOT)
    distinct_count = 0
    for index in range(len(rows)):
        weight = rows[index].weight
        if weight == 0:
            continue
        rows[distinct_count] = rows[index]
        rows[distinct_count].weight = 0.0
        match_index = _find_or_insert(slots, rows, distinct_count)
        match = rows[match_index]
        match.weight, match.weight_low = dd_add((match.weight, match.weight_low), weight)
        distinct_count += match_index == distinct_count
    return distinct_count


@jit_function
def _find_or_insert(slots: Int64Array, rows: RecordArray, row_index: int) -> int:
    """Return the index of an earlier row with the same bounds, or else `row_index`.

    Linear probing stops after `_MAX_PROBES` slots. So some duplicates may remain, but the time is bounded.
    """
    row = rows[row_index]
    words = view_array(get_address(rows, row_index), _BOUND_FIELD_COUNT, np.int64)
    hash_value = 0
    for index in range(_BOUND_FIELD_COUNT):
        hash_value = wrapping_multiply(hash_value ^ (hash_value >> 32) ^ words[index], _FIBONACCI_MULTIPLIER)
    slot = (((hash_value >> 32) & 0xFFFFFFFF) * len(slots)) >> 32  # Lemire's range reduction
    for _ in range(_MAX_PROBES):
        if slots[slot] == _EMPTY_SLOT:
            slots[slot] = row_index
            break
        other = rows[slots[slot]]
        if get_lower(other) == get_lower(row) and get_upper(other) == get_upper(row):
            return slots[slot]
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return row_index
