"""The `by` column of a window, and intervals along it."""

import math
import re
from datetime import timedelta
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import polars as pl

from gaussmle.jit.types import Float64Array, Int64Array
from gaussmle.polars.operations import ClosedInterval, Interval, RangeWindow
from gaussmle.validation import is_number

_NANOSECONDS_PER_DAY = 86_400 * 10**9
# Calendar units count at their maximum length.
_UNIT_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "mo": 31 * _NANOSECONDS_PER_DAY,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
    "d": _NANOSECONDS_PER_DAY,
    "w": 7 * _NANOSECONDS_PER_DAY,
    "q": 92 * _NANOSECONDS_PER_DAY,
    "y": 366 * _NANOSECONDS_PER_DAY,
}
_DURATION_TERM = re.compile(rf"(\d{{1,18}})({'|'.join(_UNIT_NANOSECONDS)})")
_POSITIVE_DURATION = re.compile(rf"(?=.*[1-9])(?:{_DURATION_TERM.pattern})+")
_VARIABLE_LENGTH_UNIT = re.compile("mo|q|y")
_MAX_WINDOW_SIZE = "100000y"
_MIN_INT64 = -(2**63)
_MAX_INT64 = 2**63 - 1


class WindowBounds(NamedTuple):
    """Each row's time and the bounds of its window, in the unit in which `by` is stored."""

    times: Int64Array
    lower_bounds: Int64Array
    upper_bounds: Int64Array
    closed: ClosedInterval


def validate_window_size(window: RangeWindow, by_name: str, by_type: pl.DataType) -> None:
    if by_type.is_integer():
        size = parse_number(window.window_size)
        if not size > 0 or size % 1:
            raise _create_numeric_interval_error("window_size", window.window_size, by_name, by_type)
        return
    _validate_duration("window_size", window.window_size, by_name, by_type, numeric_types="integers")
    if window.center:
        _require_fixed_length("with center=True, window_size", window.window_size)


def validate_half_life(half_life: Interval, by_name: str, by_type: pl.DataType) -> None:
    if by_type.is_integer() or by_type.is_float():
        if not parse_number(half_life) > 0:
            raise _create_numeric_interval_error("half_life", half_life, by_name, by_type)
        return
    _validate_duration("half_life", half_life, by_name, by_type, numeric_types="numbers")
    _require_fixed_length("half_life", half_life)


def _require_fixed_length(subject: str, duration: Interval) -> None:
    if _VARIABLE_LENGTH_UNIT.search(_format_duration(duration)):
        raise ValueError(f"{subject} must have a fixed length, got {duration!r}; specify it in days")


def _create_numeric_interval_error(
    parameter_name: str, interval: Interval, by_name: str, by_type: pl.DataType
) -> ValueError:
    return ValueError(
        f"column {by_name!r} has type {by_type}, so {parameter_name} must be a positive "
        f"{'integer' if parameter_name == 'window_size' else 'number'} or use the unit 'i', as in 7 or '7i', "
        f"got {interval!r}"
    )


def _validate_duration(
    parameter_name: str, interval: Interval, by_name: str, by_type: pl.DataType, *, numeric_types: str
) -> None:
    if by_type not in (pl.Date, pl.Datetime):
        raise TypeError(
            f"by must hold dates, datetimes or {numeric_types}, but column {by_name!r} has type {by_type}"
        )
    if not _POSITIVE_DURATION.fullmatch(_format_duration(interval)):
        raise ValueError(
            f"{parameter_name} along dates must be a positive duration, such as '30d', got {interval!r}"
        )


def is_sorted_within_segments(by: pl.Series, offsets: Int64Array) -> bool:
    """Requires that `by` has no nulls."""
    times = (by.cast(pl.Int64) if by.dtype in (pl.Int128, pl.UInt128) else by.to_physical()).to_numpy()
    descent_indices = np.flatnonzero(times[1:] < times[:-1]) + 1
    return bool(np.isin(descent_indices, offsets).all())


def compute_window_bounds(by: pl.Series, window: RangeWindow) -> WindowBounds:
    """A bound that may saturate is made inclusive first, so that it cannot exclude the extreme int64."""
    if by.dtype == pl.Date:
        by = by.cast(pl.Datetime("us"))
    times = _export_integers(by)
    length = convert_interval(window.window_size, by.dtype)
    if by.dtype.is_temporal():
        _check_duration_range(window.window_size, by.dtype, int(times.min(initial=0)))
    is_left_closed = window.closed in ("left", "both")
    is_right_closed = window.closed in ("right", "both")
    if window.center:
        lower_bounds = _add_saturating(times, -_compute_max_distance(length / 2, is_left_closed))
        upper_bounds = _add_saturating(times, _compute_max_distance(length / 2, is_right_closed))
        return WindowBounds(times, lower_bounds, upper_bounds, "both")
    if by.dtype.is_integer():
        lower_bounds = _add_saturating(times, -_compute_max_distance(length, is_left_closed))
        return WindowBounds(times, lower_bounds, times, "both" if is_right_closed else "left")
    lower_bounds = _export_integers(by.dt.offset_by(f"-{_format_duration(window.window_size)}"))
    return WindowBounds(times, lower_bounds, times, window.closed)


def _check_duration_range(window_size: Interval, by_type: pl.DataType, min_time: int) -> None:
    length = convert_interval(window_size, by_type)
    if not 1 <= length < min(Fraction(min_time - _MIN_INT64), convert_interval(_MAX_WINDOW_SIZE, by_type)):
        raise ValueError(
            f"window_size {window_size!r} is too {'short' if length < 1 else 'long'} for {by_type}; "
            "change it, or cast by to another time unit"
        )


def _compute_max_distance(distance: Fraction, is_closed: bool) -> int:
    """Return the largest integer that is less than `distance`, or equal to it if `is_closed`."""
    return math.floor(distance) if is_closed else math.ceil(distance) - 1


def _add_saturating(times: Int64Array, offset: int) -> Int64Array:
    offset = max(-_MAX_INT64, min(offset, _MAX_INT64))
    return times.clip(_MIN_INT64 - min(offset, 0), _MAX_INT64 - max(offset, 0)) + offset


def export_times(by: pl.Series) -> Int64Array | Float64Array:
    return by.cast(pl.Float64).to_numpy() if by.dtype.is_float() else _export_integers(by)


def _export_integers(by: pl.Series) -> Int64Array:
    if by.dtype == pl.UInt64:
        # Flipping the sign bit subtracts 2**63, which preserves order and distances.
        return (by.to_numpy() ^ np.uint64(2**63)).view(np.int64)
    return by.to_physical().cast(pl.Int64).to_numpy()


def convert_interval(interval: Interval, by_type: pl.DataType) -> Fraction:
    """Convert a validated interval to the unit in which `by_type` is stored."""
    if by_type.is_numeric():
        return Fraction(parse_number(interval))
    terms = _DURATION_TERM.findall(_format_duration(interval))
    nanoseconds = sum(int(count) * _UNIT_NANOSECONDS[unit] for count, unit in terms)
    storage_unit = by_type.time_unit if isinstance(by_type, pl.Datetime) else "d"
    return Fraction(nanoseconds, _UNIT_NANOSECONDS[storage_unit])


def parse_number(interval: Interval) -> float:
    """Parse an interval such as 7 or "7i". Anything else gives NaN. An integer stays exact."""
    if isinstance(interval, str):
        return int(interval[:-1]) if re.fullmatch(r"\d+i", interval) else math.nan
    if isinstance(interval, timedelta) or not is_number(interval) or not math.isfinite(interval):
        return math.nan
    return int(interval) if int(interval) == interval else float(interval)  # type: ignore[call-overload]


def _format_duration(interval: Interval) -> str:
    """Format in Polars' duration language. As in Polars, the days of a timedelta are calendar days."""
    if isinstance(interval, timedelta):
        return f"{interval.days}d{interval.seconds}s{interval.microseconds}us"
    return str(interval)
