"""Segmented reduction: a fit per segment, where segment g is the rows `offsets[g]` to `offsets[g + 1]`."""

from itertools import chain

import numpy as np
import pyarrow as pa

from gaussmle.core.moments import EMPTY_MOMENTS, Moments, merge_moments
from gaussmle.errors import ErrorCode
from gaussmle.jit.decorators import jit_entry_point, jit_inline
from gaussmle.jit.intrinsics import VECTOR_SIZE, get_address, view_array
from gaussmle.jit.types import Float64Array, Int64Array
from gaussmle.kernels.accumulator import accumulate_contiguous
from gaussmle.kernels.arrow import from_numpy
from gaussmle.kernels.finalize import allocate_moment_columns, as_input_columns, finalize_fits
from gaussmle.kernels.inputs import InputColumns, create_input_error, to_input_vector
from gaussmle.kernels.moment_columns import MomentColumns, write_moments
from gaussmle.kernels.parallel import ThreadPool
from gaussmle.kernels.state import InputVector, get_invalid_row_error, is_unweighted_float64, read_row_moments

# With fewer segments per thread, whole segments cannot balance the load.
_MIN_SEGMENTS_PER_THREAD = 8
_OK = ErrorCode.OK.value


def fit_segments(inputs: InputColumns, offsets: Int64Array, pool: ThreadPool) -> pa.StructArray:
    partitions = pool.partition_rows(int(offsets[-1]))
    if len(partitions) > 1 and len(offsets) < _MIN_SEGMENTS_PER_THREAD * len(partitions):
        # Split the segments at the partition boundaries. Their partial moments become the rows to merge.
        split_offsets = np.union1d(offsets, list(chain(*partitions)))
        partial_moments = _compute_segment_moments(inputs, split_offsets, pool)
        inputs = as_input_columns(MomentColumns(*map(from_numpy, partial_moments)), inputs.scale)
        offsets = np.searchsorted(split_offsets, offsets)
    return finalize_fits(_compute_segment_moments(inputs, offsets, pool), inputs.scale, pool)


def _compute_segment_moments(inputs: InputColumns, offsets: Int64Array, pool: ThreadPool) -> MomentColumns:
    rows = to_input_vector(inputs)
    output = allocate_moment_columns(len(offsets) - 1)

    def reduce_partition(start_segment: int, stop_segment: int) -> int:
        return _reduce_segments(rows, offsets, start_segment, stop_segment, output, np.empty(VECTOR_SIZE))

    if error := min(pool.map_segments(offsets, reduce_partition)):
        raise create_input_error(ErrorCode(error), inputs)
    return output


@jit_entry_point
def _reduce_segments(
    rows: InputVector,
    offsets: Int64Array,
    start_segment: int,
    stop_segment: int,
    output: MomentColumns,
    scratch_values: Float64Array,
) -> int:
    """Write the moments of a range of segments to `output`, and return an ErrorCode."""
    for segment_index in range(start_segment, stop_segment):
        start = offsets[segment_index]
        stop = offsets[segment_index + 1]
        moments = EMPTY_MOMENTS
        if is_unweighted_float64(rows):
            moments = _reduce_unweighted(rows, start, stop, scratch_values)
        else:
            for row_index in range(start, stop):
                row = read_row_moments(rows, row_index)
                if row.n < 0:
                    return get_invalid_row_error(rows)
                if row.n > 0:
                    moments = merge_moments(moments, row)
        write_moments(output, segment_index, moments)
    return _OK


@jit_inline
def _reduce_unweighted(rows: InputVector, start: int, stop: int, scratch_values: Float64Array) -> Moments:
    """Rows without nulls are read in place. Otherwise the valid ones are compacted, a vector at a time."""
    moments = EMPTY_MOMENTS
    while start < stop:
        row_count = min(stop - start, len(scratch_values)) if len(rows.validity) else stop - start
        values_address = get_address(rows.values, start)
        valid_count = row_count
        if len(rows.validity):
            values_address = get_address(scratch_values, 0)
            valid_count = 0
            for row_index in range(start, start + row_count):
                scratch_values[np.uint64(valid_count)] = rows.values[np.uint64(row_index)]
                valid_count += rows.validity[np.uint64(row_index)]
        moments = accumulate_contiguous(moments, view_array(values_address, valid_count, np.float64))
        start += row_count
    return moments
