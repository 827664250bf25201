"""Evaluates the window operations on segments of rows."""

import numpy as np
import polars as pl
import pyarrow as pa

from gaussmle.adapters.polars_series import Segments
from gaussmle.jit.types import Int64Array
from gaussmle.kernels.arrow import from_numpy
from gaussmle.kernels.ewm import Decay, fit_ewm
from gaussmle.kernels.parallel import ThreadPool
from gaussmle.kernels.window import Frames, TimeRanges, compute_range_frames, fit_frames
from gaussmle.polars import temporal
from gaussmle.polars.arguments import export_inputs
from gaussmle.polars.operations import ExponentialWindow, RangeWindow, RowWindow, Window


def evaluate_window(window: Window, segments: Segments, pool: ThreadPool) -> pa.StructArray:
    """Return a fit per row, in the rows' order."""
    match window:
        case RowWindow():
            frames = Frames(window.start_offset, window.stop_offset)
            inputs = export_inputs(*segments.columns)
            return fit_frames(inputs, segments.offsets, frames, window.min_samples, pool)
        case ExponentialWindow(has_by=False):
            decay = Decay(float(temporal.parse_number(window.half_life)))
            return fit_ewm(export_inputs(*segments.columns), segments.offsets, decay, pool)
        case _:
            return _fit_in_time_order(window, segments, pool)


def _fit_in_time_order(
    window: RangeWindow | ExponentialWindow, segments: Segments, pool: ThreadPool
) -> pa.StructArray:
    _values, by, *_weights = segments.columns
    if isinstance(window, ExponentialWindow):
        _require_finite_times(by)
    if not by.has_nulls() and temporal.is_sorted_within_segments(by, segments.offsets):
        return _fit_sorted_rows(window, segments, pool)
    order, offsets = _argsort_within_segments(by, segments.offsets)
    fits = _fit_sorted_rows(
        window, Segments([column.gather(order) for column in segments.columns], offsets), pool
    )
    inverse_order = np.full(len(by), -1)
    inverse_order[order] = np.arange(len(order))
    return fits.take(from_numpy(inverse_order, is_null=inverse_order < 0))


def _require_finite_times(by: pl.Series) -> None:
    invalid_times = by.filter(~by.is_finite().fill_null(False) if by.dtype.is_float() else by.is_null())
    if len(invalid_times):
        value = "null" if invalid_times[0] is None else invalid_times[0]
        raise ValueError(
            f"by must be finite and not null, got {value} in column {by.name!r}; drop those rows"
        )


def _argsort_within_segments(by: pl.Series, offsets: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Sort each segment stably, and drop nulls. Return the row indices and the offsets of the result."""
    rows = pl.DataFrame({"segment": np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), "by": by})
    order = rows.select(pl.arg_sort_by("segment", "by", maintain_order=True)).to_series()
    if by.has_nulls():
        order = order.filter(by.is_not_null().gather(order))
        offsets = offsets - np.searchsorted(by.is_null().arg_true().to_numpy(), offsets)
    return order.cast(pl.Int64).to_numpy(), offsets


def _fit_sorted_rows(
    window: RangeWindow | ExponentialWindow, segments: Segments, pool: ThreadPool
) -> pa.StructArray:
    """Requires that each segment is sorted by the `by` column, which has no nulls."""
    values, by, *weights = segments.columns
    inputs = export_inputs(values, *weights)
    if isinstance(window, ExponentialWindow):
        decay = Decay(float(temporal.convert_interval(window.half_life, by.dtype)), temporal.export_times(by))
        return fit_ewm(inputs, segments.offsets, decay, pool)
    bounds = temporal.compute_window_bounds(by, window)
    ranges = TimeRanges(bounds.times, bounds.lower_bounds, bounds.upper_bounds)
    frames = compute_range_frames(ranges, segments.offsets, bounds.closed, pool)
    return fit_frames(inputs, segments.offsets, frames, window.min_samples, pool)
