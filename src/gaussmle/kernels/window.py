"""Sliding-window aggregation: for each row, the fit of its frame, which is a range of rows in its segment.

This is the Two-Stacks algorithm, for frames that are known in advance. It never subtracts a row, so a value
that has left a frame leaves no rounding error. A batch is a run of rows whose frames all reach one pivot.
Each of those frames is a suffix of the rows before the pivot, merged with a prefix of the rows after it. A
backward pass stores the suffixes in the output, and a forward pass merges the prefixes into them. So a row is
added at most twice, whatever the length of the frames.
"""

from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from gaussmle.core.moments import EMPTY_MOMENTS, Moments, merge_moments
from gaussmle.errors import ErrorCode
from gaussmle.jit.decorators import jit_entry_point, jit_inline
from gaussmle.jit.emitter import NULL_RESULT
from gaussmle.jit.types import Int64Array, NullMaskArray
from gaussmle.kernels.arrow import allocate_array
from gaussmle.kernels.finalize import allocate_moment_columns, finalize_fits
from gaussmle.kernels.inputs import (
    InputColumns,
    as_read_only,
    create_input_error,
    intersect_validity,
    to_input_vector,
)
from gaussmle.kernels.moment_columns import MomentColumns, write_moments
from gaussmle.kernels.parallel import ThreadPool
from gaussmle.kernels.state import (
    ABSENT_PART,
    InputVector,
    as_unweighted_float64,
    drop_unused_residual,
    get_invalid_row_error,
    is_unweighted_float64,
    read_row_moments,
)

_NO_INDICES: Int64Array = np.empty(0, np.int64)
_OK = ErrorCode.OK.value


class Frames(NamedTuple):
    """Frame i is `[starts[i], stops[i])`, or if those are empty `[i + start_offset, i + stop_offset)`.

    If `start_offset > stop_offset`, the frames are circular: they wrap around from the end of the segment to
    its start. So `Frames(1, 0)` is all rows but i. Circular frames require a `min_samples` of 0.
    """

    start_offset: int = 0
    stop_offset: int = 0
    starts: Int64Array = _NO_INDICES
    stops: Int64Array = _NO_INDICES


class TimeRanges(NamedTuple):
    """Row i's frame has the rows whose `times` are between `lower_bounds[i]` and `upper_bounds[i]`."""

    times: Int64Array  # ascending within each segment
    lower_bounds: Int64Array  # may decrease, at the end of a month or a DST transition
    upper_bounds: Int64Array  # ascending within each segment


class _RowRange(NamedTuple):
    start: int
    stop: int


class _WindowTask(NamedTuple):
    """What all partitions of one call share, besides the input rows."""

    offsets: Int64Array
    frames: Frames
    min_samples: int
    cumulative_counts: Int64Array  # item i counts the samples before row i; empty if every row is a sample
    output: MomentColumns
    null_masks: NullMaskArray


def fit_frames(
    inputs: InputColumns, offsets: Int64Array, frames: Frames, min_samples: int, pool: ThreadPool
) -> pa.StructArray:
    """A fit is null if it has fewer than `min_samples` samples: non-null rows with a non-zero weight."""
    rows = to_input_vector(inputs)
    row_count = int(offsets[-1])
    task = _WindowTask(
        offsets=offsets,
        frames=frames,
        min_samples=min_samples,
        cumulative_counts=_count_samples(rows) if min_samples else _NO_INDICES,
        output=allocate_moment_columns(row_count),
        null_masks=np.zeros(row_count, np.uint16),
    )

    def fit_partition(start: int, stop: int) -> int:
        first_segment = int(np.searchsorted(offsets, start, "right")) - 1
        return _fit_partition(rows, task, first_segment, start, stop)

    if error := min(pool.map_rows(row_count, fit_partition)):
        raise create_input_error(ErrorCode(error), inputs)
    return finalize_fits(task.output, inputs.scale, pool, task.null_masks)


def compute_range_frames(
    ranges: TimeRanges,
    offsets: Int64Array,
    closed: Literal["right", "left", "both", "none"],
    pool: ThreadPool,
) -> Frames:
    """Convert ranges of times to ranges of rows. `closed` names the bounds that are inclusive."""
    starts, stops = allocate_array(2, len(ranges.times), dtype=np.int64)
    frames = Frames(starts=starts, stops=stops)
    ranges = TimeRanges(*map(as_read_only, ranges))
    is_left_closed = closed in ("left", "both")
    is_right_closed = closed in ("right", "both")

    def find_partition_frames(start_segment: int, stop_segment: int) -> None:
        partition_offsets = offsets[start_segment : stop_segment + 1]
        _find_frames(ranges, partition_offsets, is_left_closed, is_right_closed, frames)

    pool.map_segments(offsets, find_partition_frames)
    return frames


def _count_samples(rows: InputVector) -> Int64Array:
    """Compute `_WindowTask.cumulative_counts`."""
    is_sample = intersect_validity(rows.validity, (rows.weights != 0).view(np.uint8))
    return (
        np.cumulative_sum(is_sample, dtype=np.int64, include_initial=True) if len(is_sample) else _NO_INDICES
    )


@jit_entry_point
def _find_frames(
    ranges: TimeRanges, offsets: Int64Array, is_left_closed: bool, is_right_closed: bool, output: Frames
) -> None:
    """A two-pointer scan of each segment."""
    times = ranges.times
    for segment_index in range(len(offsets) - 1):
        segment = _RowRange(offsets[segment_index], offsets[segment_index + 1])
        start = segment.start
        stop = segment.start
        for row_index in range(segment.start, segment.stop):
            lower_bound = ranges.lower_bounds[row_index]
            upper_bound = ranges.upper_bounds[row_index]
            while stop < segment.stop and _is_before(times[stop], upper_bound, is_right_closed):
                stop += 1
            while start > segment.start and not _is_before(times[start - 1], lower_bound, not is_left_closed):
                start -= 1
            while start < stop and _is_before(times[start], lower_bound, not is_left_closed):
                start += 1
            output.starts[row_index] = start
            output.stops[row_index] = stop


@jit_inline
def _is_before(time: int, bound: int, includes_bound: bool) -> bool:
    return time < bound or (includes_bound and time == bound)


@jit_entry_point
def _fit_partition(rows: InputVector, task: _WindowTask, first_segment: int, start: int, stop: int) -> int:
    """Fit the frames of rows `start`, which is in `first_segment`, to `stop`. Return an ErrorCode."""
    if is_unweighted_float64(rows):
        return _fit_batches(as_unweighted_float64(rows), task, first_segment, start, stop)
    return _fit_batches(rows, task, first_segment, start, stop)


@jit_inline
def _fit_batches(rows: InputVector, task: _WindowTask, segment_index: int, start: int, stop: int) -> int:
    frames = task.frames
    while start < stop:
        while task.offsets[segment_index + 1] <= start:
            segment_index += 1
        segment = _RowRange(task.offsets[segment_index], task.offsets[segment_index + 1])
        batch_stop = min(segment.stop, stop)
        if frames.start_offset > frames.stop_offset:  # the pivot of circular frames is where they wrap around
            suffix_stop = segment.stop
            prefix_start = segment.start
        else:
            suffix_stop = _get_frame(frames, start, segment).stop
            prefix_start = suffix_stop
            batch_stop = _find_batch_stop(frames, suffix_stop, start + 1, batch_stop)
        batch = _RowRange(start, batch_stop)
        _store_suffixes(rows, task, segment, batch, suffix_stop)
        error = _merge_prefixes(rows, task, segment, batch, prefix_start)
        if error != _OK:
            return error
        start = batch_stop
    return _OK


@jit_inline
def _get_frame(frames: Frames, row_index: int, segment: _RowRange) -> _RowRange:
    if len(frames.starts):
        return _RowRange(frames.starts[np.uint64(row_index)], frames.stops[np.uint64(row_index)])
    return _RowRange(
        max(row_index + frames.start_offset, segment.start), min(row_index + frames.stop_offset, segment.stop)
    )


@jit_inline
def _find_batch_stop(frames: Frames, pivot: int, row_index: int, max_stop: int) -> int:
    """Return the first row from `row_index` on that cannot join the batch of `pivot`, or `max_stop`."""
    if len(frames.starts) == 0:
        return max(row_index, min(pivot - frames.start_offset + 1, max_stop))
    # The backward pass requires that the starts do not decrease within a batch.
    starts = frames.starts
    while row_index < max_stop and starts[np.uint64(row_index - 1)] <= starts[np.uint64(row_index)] <= pivot:
        row_index += 1
    return row_index


@jit_inline
def _store_suffixes(
    rows: InputVector, task: _WindowTask, segment: _RowRange, batch: _RowRange, suffix_stop: int
) -> None:
    """The backward pass. It stores each suffix's m2 in `output.variance`, which saves a division."""
    output = task.output
    suffix = EMPTY_MOMENTS
    suffix_start = suffix_stop
    for row_index in range(batch.stop - 1, batch.start - 1, -1):
        frame = _get_frame(task.frames, row_index, segment)
        while suffix_start > frame.start:
            suffix_start -= 1
            suffix = _add_row(suffix, rows, suffix_start)
        index = np.uint64(row_index)
        output.n[index] = suffix.n
        output.mean[index] = suffix.mean
        output.variance[index] = suffix.m2
        output.mean_low[index] = suffix.mean_low
        output.mean_residual[index] = suffix.mean_residual


@jit_inline
def _load_suffix(output: MomentColumns, row_index: int) -> Moments:
    index = np.uint64(row_index)
    return Moments(
        n=output.n[index],
        mean=output.mean[index],
        m2=output.variance[index],
        n_low=ABSENT_PART,
        mean_low=output.mean_low[index],
        m2_low=ABSENT_PART,
        mean_residual=output.mean_residual[index],
    )


@jit_inline
def _merge_prefixes(
    rows: InputVector, task: _WindowTask, segment: _RowRange, batch: _RowRange, prefix_start: int
) -> int:
    """The forward pass. It validates each row of `batch`, even one in no frame, and returns an ErrorCode."""
    prefix = EMPTY_MOMENTS
    prefix_stop = prefix_start
    for row_index in range(batch.start, batch.stop):
        if read_row_moments(rows, row_index).n < 0:
            return get_invalid_row_error(rows)
        frame = _get_frame(task.frames, row_index, segment)
        while prefix_stop < frame.stop:
            prefix = _add_row(prefix, rows, prefix_stop)
            prefix_stop += 1
        suffix = drop_unused_residual(_load_suffix(task.output, row_index), rows)
        write_moments(task.output, row_index, drop_unused_residual(merge_moments(suffix, prefix), rows))
        if task.min_samples and _get_sample_count(task.cumulative_counts, frame) < task.min_samples:
            task.null_masks[np.uint64(row_index)] = NULL_RESULT
    return _OK


@jit_inline
def _get_sample_count(cumulative_counts: Int64Array, frame: _RowRange) -> int:
    if len(cumulative_counts):
        return cumulative_counts[frame.stop] - cumulative_counts[frame.start]
    return frame.stop - frame.start


@jit_inline
def _add_row(moments: Moments, rows: InputVector, row_index: int) -> Moments:
    row = read_row_moments(rows, row_index)
    return drop_unused_residual(merge_moments(moments, row) if row.n > 0 else moments, rows)
