"""Adds vectors of rows to their groups, with the shifted-data algorithm.

A group's rows are summed in blocks. A block has a `shift`, which is close to the group's mean, and plain sums
of `x - shift` and `(x - shift)**2`. A full block is merged into the group's state, with Chan's update in
compensated arithmetic. So a row costs no division, and `core.moments` derives the block sizes that bound the
rounding error.

Consecutive rows of one group are summed with SIMD instructions (`accumulate_contiguous`). Otherwise each
group keeps its pending block in a BLOCK_SUMS record of half a cache line. Rows that are fits, or that one
float64 cannot hold, bypass the blocks and are merged one at a time.

The functions that take `GroupBuffers` return an ErrorCode.
"""

from typing import NamedTuple

import numpy as np

from gaussmle.core.moments import (
    EMPTY_MOMENTS,
    FIRST_BLOCK_SIZE,
    MAX_BLOCK_SIZE,
    MAX_BLOCK_WEIGHT_RATIO,
    Moments,
    clamp_underflow,
    compute_block_moments,
    merge_moments,
)
from gaussmle.core.schema import is_invalid_weight
from gaussmle.errors import ErrorCode
from gaussmle.jit.decorators import jit_function, jit_inline, jit_reassociate
from gaussmle.jit.intrinsics import (
    PREFETCH_DISTANCE,
    add_float64x2,
    get_address,
    noinline,
    offset_address,
    prefetch,
    unlikely,
    view_array,
    wrapping_subtract,
)
from gaussmle.jit.types import Address, ByteArray, Float64Array, Int64Array, Record, RecordArray, ValidityMask
from gaussmle.kernels.state import InputVector, is_unweighted_float64, load_moments, merge_rows, store_moments

# A group's pending block. All zeros means that the group has none yet, so one test of `remaining_rows`
# detects both a new group and a full block.
BLOCK_SUMS = np.dtype(
    [
        ("remaining_rows", np.int16),
        ("size", np.int16),  # the capacity in rows
        ("scale", np.int32),  # otherwise padding; the DuckDB aggregates keep a decimal's scale here
        ("shift", np.float64),
        ("deviation_sum", np.float64),
        ("square_sum", np.float64),
    ],
    align=True,
)
BLOCK_SUMS_BYTES = BLOCK_SUMS.itemsize
_SUMS_OFFSET = BLOCK_SUMS_BYTES - 16  # of `deviation_sum` and `square_sum`, which are updated together

# For weighted rows, this record follows the BLOCK_SUMS in memory.
BLOCK_WEIGHT = np.dtype([("weight_sum", np.float64), ("max_weight_sum", np.float64)], align=True)
_BLOCK_WEIGHT_BYTES = BLOCK_WEIGHT.itemsize

_OK = ErrorCode.OK.value
_KEY_OUT_OF_RANGE = ErrorCode.KEY_OUT_OF_RANGE.value


class GroupBuffers(NamedTuple):
    """The per-group arrays. Group `g` has the index `g - first_group_id` in each of them."""

    blocks: RecordArray  # of BLOCK_SUMS
    states: RecordArray  # of STATE
    occupied: ByteArray  # set to 1 when a group occurs; empty if all ids are known to be in range
    has_state: ByteArray  # set to 1 when a group's state is initialized; empty if all states already are
    first_group_id: int
    use_prefetch: bool  # whether `blocks` exceeds the CPU cache
    weighted_stride: int  # items of `blocks` per group for weighted rows, including space for a BLOCK_WEIGHT


@jit_inline
def accumulate_vector(
    rows: InputVector,
    group_ids: Int64Array,
    buffers: GroupBuffers,
    scratch_ids: Int64Array,
    scratch_values: Float64Array,
) -> int:
    """Add rows of any kind. The scratch arrays may alias `group_ids` and `rows.values`."""
    if is_unweighted_float64(rows):
        return accumulate_unweighted(
            rows.values, rows.validity, group_ids, buffers, scratch_ids, scratch_values
        )
    return accumulate_general(rows, group_ids, buffers)


@jit_inline
def accumulate_general(rows: InputVector, group_ids: Int64Array, buffers: GroupBuffers) -> int:
    """Add rows that are weighted, have low parts, or are fits."""
    if len(rows.low_parts) == 0 and len(rows.variances) == 0:
        return _accumulate_weighted(rows, group_ids, buffers)
    if len(buffers.occupied) and _mark_occupied(group_ids, buffers) != _OK:
        return _KEY_OUT_OF_RANGE
    if len(buffers.has_state):
        _initialize_states(group_ids, buffers)
    return merge_rows(rows, group_ids, buffers.first_group_id, buffers.states, buffers.use_prefetch)


@jit_inline
def accumulate_unweighted(
    values: Float64Array,
    validity: ValidityMask,
    group_ids: Int64Array,
    buffers: GroupBuffers,
    scratch_ids: Int64Array,
    scratch_values: Float64Array,
) -> int:
    """Add float64s that have the weight 1."""
    if len(validity):
        # A group whose values are all null still gets a result row.
        if len(buffers.occupied) and _mark_occupied(group_ids, buffers) != _OK:
            return _KEY_OUT_OF_RANGE
        valid_count = _compact_valid_rows(values, validity, group_ids, scratch_ids, scratch_values)
        group_ids = scratch_ids[:valid_count]
        values = scratch_values[:valid_count]
    while len(group_ids):
        row_count = _count_equal_prefix(group_ids)
        if row_count:
            if len(buffers.occupied) and _mark_occupied(group_ids[:1], buffers) != _OK:
                return _KEY_OUT_OF_RANGE
            state = _get_state(buffers, wrapping_subtract(group_ids[0], buffers.first_group_id))
            store_moments(state, accumulate_contiguous(load_moments(state), values[:row_count]))
        else:
            # If the ids appear to be sorted, look for an equal prefix again after a few rows.
            may_be_sorted = len(group_ids) > 2 and group_ids[0] == group_ids[2]
            row_count = min(len(group_ids), FIRST_BLOCK_SIZE) if may_be_sorted else len(group_ids)
            if _scatter_rows(group_ids[:row_count], values, buffers) != _OK:
                return _KEY_OUT_OF_RANGE
        group_ids = group_ids[row_count:]
        values = values[row_count:]
    return _OK


@jit_function
def accumulate_contiguous(moments: Moments, values: Float64Array) -> Moments:
    """Return `moments` with all of `values` added."""
    noinline()
    start = 0
    while start < len(values):
        shift, block_size = _plan_next_block(moments, values[start])
        row_count = min(block_size, len(values) - start)
        block_values = view_array(get_address(values, start), row_count, np.float64)
        deviation_sum, square_sum = _sum_shifted_values(block_values, shift)
        block_moments = compute_block_moments(float(row_count), shift, deviation_sum, square_sum)
        moments = merge_moments(moments, block_moments)
        start += row_count
    return moments


@jit_inline
def merge_pending_block(moments: Moments, block_address: Address, is_weighted: bool) -> Moments:
    """Return `moments` merged with the BLOCK_SUMS at `block_address`."""
    block = view_array(block_address, 1, BLOCK_SUMS)[0]
    if block.size == 0:
        return moments
    n = (
        _view_block_weight(block_address).weight_sum
        if is_weighted
        else float(block.size - block.remaining_rows)
    )
    return merge_moments(
        moments, compute_block_moments(n, block.shift, block.deviation_sum, block.square_sum)
    )


@jit_inline
def _get_state(buffers: GroupBuffers, group_index: int | np.int64) -> Record:
    """Initialize a state on its first use. A group that never fills a block then costs no memory for one."""
    index = np.uint64(group_index)
    state = buffers.states[index]
    if len(buffers.has_state) and not buffers.has_state[index]:
        store_moments(state, EMPTY_MOMENTS)
        buffers.has_state[index] = 1
    return state


@jit_function
def _initialize_states(group_ids: Int64Array, buffers: GroupBuffers) -> None:
    noinline()
    for row_index in range(len(group_ids)):
        _get_state(buffers, wrapping_subtract(group_ids[row_index], buffers.first_group_id))


@jit_inline
def _view_block_weight(block_address: Address) -> Record:
    return view_array(offset_address(block_address, BLOCK_SUMS_BYTES), 1, BLOCK_WEIGHT)[0]


@jit_inline
def _plan_next_block(moments: Moments, first_value: float) -> tuple[float, int]:
    """Return the shift and the size of a group's next block."""
    if moments.n >= FIRST_BLOCK_SIZE:
        return moments.mean + moments.mean_low, MAX_BLOCK_SIZE
    return first_value, FIRST_BLOCK_SIZE


@jit_inline
def _start_block(block: Record, shift: float, size: int) -> None:
    block.remaining_rows = size
    block.size = size
    block.shift = shift
    block.deviation_sum = 0.0
    block.square_sum = 0.0


@jit_inline
def _compute_shifted_terms(value: float, shift: float) -> tuple[float, float]:
    """A function of its own, so that `jit_reassociate` cannot move the subtraction out of the sum."""
    deviation = value - shift
    return deviation, clamp_underflow(deviation * deviation, deviation)


@jit_reassociate
def _sum_shifted_values(values: Float64Array, shift: float) -> tuple[float, float]:
    deviation_sum = 0.0
    square_sum = 0.0
    for index in range(len(values)):
        deviation, square = _compute_shifted_terms(values[index], shift)
        deviation_sum += deviation
        square_sum += square
    return deviation_sum, square_sum


@jit_inline
def _count_equal_prefix(group_ids: Int64Array) -> int:
    """Count the leading rows of one group, rounded down to a multiple of FIRST_BLOCK_SIZE."""
    first_id = group_ids[0]
    count = 0
    while count + FIRST_BLOCK_SIZE <= len(group_ids) and group_ids[count + FIRST_BLOCK_SIZE - 1] == first_id:
        differing_bits = 0
        for index in range(FIRST_BLOCK_SIZE):
            differing_bits |= group_ids[np.uint64(count + index)] ^ first_id
        if differing_bits:
            break
        count += FIRST_BLOCK_SIZE
    return count


@jit_function
def _mark_occupied(group_ids: Int64Array, buffers: GroupBuffers) -> int:
    noinline()
    for row_index in range(len(group_ids)):
        group_index = np.uint64(wrapping_subtract(group_ids[row_index], buffers.first_group_id))
        if group_index >= np.uint64(len(buffers.occupied)):
            return _KEY_OUT_OF_RANGE
        buffers.occupied[group_index] = 1
    return _OK


@jit_function
def _compact_valid_rows(
    values: Float64Array,
    validity: ValidityMask,
    group_ids: Int64Array,
    output_ids: Int64Array,
    output_values: Float64Array,
) -> int:
    """Copy the non-null rows and return their count. Branchless, since nulls may be unpredictable."""
    noinline()
    count = 0
    for row_index in range(len(group_ids)):
        output_ids[np.uint64(count)] = group_ids[row_index]
        output_values[np.uint64(count)] = values[row_index]
        count += validity[row_index]
    return count


@jit_function
def _scatter_rows(group_ids: Int64Array, values: Float64Array, buffers: GroupBuffers) -> int:
    """Add each value to its group's pending block: first the rows that can prefetch, and then the others."""
    noinline()
    prefetch_stop = max(len(group_ids) - PREFETCH_DISTANCE, 0) if buffers.use_prefetch else 0
    for row_index in range(min(PREFETCH_DISTANCE, prefetch_stop)):
        prefetch(get_address(buffers.blocks, wrapping_subtract(group_ids[row_index], buffers.first_group_id)))
    if _scatter_row_range(group_ids, values, 0, prefetch_stop, buffers, True) != _OK:
        return _KEY_OUT_OF_RANGE
    return _scatter_row_range(group_ids, values, prefetch_stop, len(group_ids), buffers, False)


@jit_inline
def _scatter_row_range(
    group_ids: Int64Array,
    values: Float64Array,
    start: int,
    stop: int,
    buffers: GroupBuffers,
    use_prefetch: bool,
) -> int:
    blocks = buffers.blocks
    first_group_id = buffers.first_group_id
    for row_index in range(np.uint64(start), np.uint64(stop)):
        if use_prefetch:
            prefetch_id = group_ids[row_index + np.uint64(PREFETCH_DISTANCE)]
            prefetch(get_address(blocks, wrapping_subtract(prefetch_id, first_group_id)))
        # As an unsigned number, an id below the first one is out of range too.
        group_index = np.uint64(wrapping_subtract(group_ids[row_index], first_group_id))
        if group_index >= np.uint64(len(blocks)):
            return _KEY_OUT_OF_RANGE
        block = blocks[group_index]
        if unlikely(block.remaining_rows == 0):
            if block.size == 0:
                _start_block(block, values[row_index], FIRST_BLOCK_SIZE)
                if len(buffers.occupied):
                    buffers.occupied[group_index] = 1
            else:
                _flush_block(buffers, np.int64(group_index), values[row_index])
        deviation, square = _compute_shifted_terms(values[row_index], block.shift)
        add_float64x2(get_address(blocks, group_index) + _SUMS_OFFSET, deviation, square)
        block.remaining_rows -= 1
    return _OK


@jit_function
def _flush_block(buffers: GroupBuffers, group_index: np.int64, next_value: float) -> None:
    """Merge a full block into its group's state, and start the next block."""
    noinline()
    block_address = get_address(buffers.blocks, group_index)
    state = _get_state(buffers, group_index)
    moments = merge_pending_block(load_moments(state), block_address, False)
    store_moments(state, moments)
    shift, size = _plan_next_block(moments, next_value)
    _start_block(view_array(block_address, 1, BLOCK_SUMS)[0], shift, size)


@jit_function
def _accumulate_weighted(rows: InputVector, group_ids: Int64Array, buffers: GroupBuffers) -> int:
    """Add weighted float64s. A block ends when it is full, or when its weight would exceed its maximum."""
    noinline()
    blocks = buffers.blocks
    first_group_id = buffers.first_group_id
    stride = buffers.weighted_stride
    prefetch_stop = np.uint64(max(len(group_ids) - PREFETCH_DISTANCE, 0) if buffers.use_prefetch else 0)
    for row_index in range(np.uint64(len(group_ids))):
        if row_index < prefetch_stop:
            prefetch_id = group_ids[row_index + np.uint64(PREFETCH_DISTANCE)]
            prefetch_address = get_address(blocks, wrapping_subtract(prefetch_id, first_group_id) * stride)
            prefetch(prefetch_address)
            # In a DuckDB state, the two records may span two cache lines.
            prefetch(prefetch_address + BLOCK_SUMS_BYTES + _BLOCK_WEIGHT_BYTES - 1)
        group_index = np.uint64(wrapping_subtract(group_ids[row_index], first_group_id))
        if group_index >= np.uint64(len(buffers.states)):
            return _KEY_OUT_OF_RANGE
        block = blocks[group_index * np.uint64(stride)]
        block_address = get_address(blocks, np.int64(group_index) * stride)
        block_weight = _view_block_weight(block_address)
        value = rows.values[row_index]
        weight = rows.weights[row_index] if len(rows.validity) == 0 or rows.validity[row_index] else 0.0
        # One test covers a new group, a finished block, and a zero or invalid weight.
        weight_capacity = block_weight.max_weight_sum - block_weight.weight_sum
        if unlikely(not 0 < weight < weight_capacity or block.remaining_rows == 0):
            if is_invalid_weight(weight):
                return ErrorCode.INVALID_WEIGHT.value
            if len(buffers.occupied):
                buffers.occupied[group_index] = 1
            if weight == 0:
                continue
            _flush_weighted_block(buffers, np.int64(group_index), value, weight)
        deviation = value - block.shift
        weighted_deviation = weight * deviation
        weighted_square = clamp_underflow(weighted_deviation * deviation, deviation)
        add_float64x2(block_address + _SUMS_OFFSET, weighted_deviation, weighted_square)
        block_weight.weight_sum += weight
        block.remaining_rows -= 1
    return _OK


@jit_inline
def _flush_weighted_block(
    buffers: GroupBuffers, group_index: np.int64, next_value: float, next_weight: float
) -> None:
    """Merge the pending block, if any. The next shift is the mean or `next_value`, whichever weighs more."""
    block_address = get_address(buffers.blocks, group_index * buffers.weighted_stride)
    block = view_array(block_address, 1, BLOCK_SUMS)[0]
    shift = next_value
    shift_weight = next_weight
    if block.size:
        state = _get_state(buffers, group_index)
        store_moments(state, merge_pending_block(load_moments(state), block_address, True))
        if state.n > next_weight:
            shift = state.mean + state.mean_low
            shift_weight = state.n
    _start_block(block, shift, FIRST_BLOCK_SIZE)
    block_weight = _view_block_weight(block_address)
    block_weight.weight_sum = 0.0
    block_weight.max_weight_sum = MAX_BLOCK_WEIGHT_RATIO * shift_weight
