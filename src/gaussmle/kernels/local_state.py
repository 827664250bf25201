"""Thread-local aggregate states, indexed by the slots of a perfect hash, and their merge."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaussmle.core.moments import EMPTY_MOMENTS, merge_moments
from gaussmle.errors import ErrorCode
from gaussmle.jit.decorators import jit_entry_point
from gaussmle.jit.intrinsics import (
    MAX_CACHED_GROUPS,
    VECTOR_SIZE,
    get_address,
    view_array,
)
from gaussmle.jit.types import Address, ByteArray, Int64Array, RecordArray
from gaussmle.kernels.accumulator import (
    BLOCK_SUMS,
    GroupBuffers,
    accumulate_general,
    accumulate_unweighted,
    merge_pending_block,
)
from gaussmle.kernels.arrow import allocate_array, allocate_zeros
from gaussmle.kernels.cursor import CursorArray, create_cursors, seek_cursors
from gaussmle.kernels.factorize.perfect_hash import PerfectHash, SlotReader, read_slots
from gaussmle.kernels.finalize import allocate_moment_columns
from gaussmle.kernels.input_cursors import (
    CURSORS_PER_VARIABLE,
    ExportedInputs,
    InputScratch,
    allocate_input_scratch,
    convert_input_vector,
    read_input_vector,
)
from gaussmle.kernels.moment_columns import MomentColumns, write_moments
from gaussmle.kernels.parallel import ThreadPool
from gaussmle.kernels.state import STATE, is_unweighted_float64, load_moments

# Items of BLOCK_SUMS per slot for weighted rows. The second one is the space for a BLOCK_WEIGHT.
_WEIGHTED_STRIDE = 2

# One thread's buffers for one variable. Compiled code takes the buffers of all threads as an array of these.
_BUFFER_ADDRESSES = np.dtype(
    [(name, np.int64) for name in ("blocks", "states", "has_state", "slot_count", "block_stride")],
    align=True,
)


class StateBuffers(NamedTuple):
    blocks: RecordArray  # of BLOCK_SUMS, with a row per variable
    states: RecordArray  # of STATE, with a row per variable
    has_state: ByteArray  # 1 for each initialized item of `states`
    occupied: ByteArray  # 1 for each slot whose key has occurred


class LocalAggregateState:
    """One thread's accumulator for every variable and slot."""

    def __init__(self, inputs: ExportedInputs, perfect_hash: PerfectHash) -> None:
        self._inputs = inputs
        self._perfect_hash = perfect_hash
        self._block_stride = _WEIGHTED_STRIDE if inputs.is_weighted else 1
        variable_count = len(inputs.variables)
        slot_count = perfect_hash.slot_count
        self.buffers = StateBuffers(
            blocks=allocate_zeros(variable_count, slot_count * self._block_stride, dtype=BLOCK_SUMS),
            states=allocate_array(variable_count, slot_count, dtype=STATE),
            has_state=np.zeros((variable_count, slot_count), np.uint8),
            occupied=np.zeros(slot_count, np.uint8),
        )

    def accumulate_rows(self, start: int, stop: int) -> int:
        """Add the rows from `start` to `stop`, and return an ErrorCode."""
        return _accumulate_rows(
            start,
            stop,
            self._perfect_hash.create_reader(),
            create_cursors(self._inputs.columns),
            self._inputs.converter,
            allocate_input_scratch(),
            self.buffers,
        )

    def get_buffer_addresses(self, variable_index: int) -> tuple[int, ...]:
        """Return the fields of a _BUFFER_ADDRESSES record."""
        return (
            self.buffers.blocks[variable_index].ctypes.data,
            self.buffers.states[variable_index].ctypes.data,
            self.buffers.has_state[variable_index].ctypes.data,
            self._perfect_hash.slot_count,
            self._block_stride,
        )


@jit_entry_point
def _accumulate_rows(
    start: int,
    stop: int,
    slot_reader: SlotReader,
    input_cursors: CursorArray,
    converter: Address | None,
    scratch: InputScratch,
    buffers: StateBuffers,
) -> int:
    """Compute the slots of a vector of rows once, and then add the rows of each variable to them."""
    use_prefetch = len(buffers.occupied) > MAX_CACHED_GROUPS
    # The keys are no longer needed once the slots are known, so the accumulator may overwrite them.
    scratch_ids = slot_reader.words
    while start < stop:
        row_count = seek_cursors(slot_reader.cursors, start, min(VECTOR_SIZE, stop - start))
        row_count = seek_cursors(input_cursors, start, row_count)
        status, slots = read_slots(slot_reader, row_count)
        if status != ErrorCode.OK.value:
            return status
        for variable_index in range(len(buffers.blocks)):
            first_cursor = variable_index * CURSORS_PER_VARIABLE
            cursors = input_cursors[first_cursor : first_cursor + CURSORS_PER_VARIABLE]
            rows = read_input_vector(cursors, row_count, scratch)
            if converter is not None:
                status, rows = convert_input_vector(rows, cursors, converter, scratch)
                if status != ErrorCode.OK.value:
                    return status
            group_buffers = GroupBuffers(
                blocks=buffers.blocks[variable_index],
                states=buffers.states[variable_index],
                occupied=buffers.occupied,
                has_state=buffers.has_state[variable_index],
                first_group_id=slot_reader.slot_offset,
                use_prefetch=use_prefetch,
                weighted_stride=_WEIGHTED_STRIDE,
            )
            if is_unweighted_float64(rows):
                status = accumulate_unweighted(
                    rows.values, rows.validity, slots, group_buffers, scratch_ids, scratch.value_parts
                )
            elif converter is not None:  # always true here; the test lets numba prune the branch
                status = accumulate_general(rows, slots, group_buffers)
            if status != ErrorCode.OK.value:
                return status
        start += row_count
    return ErrorCode.OK.value


def find_occupied_slots(local_states: Sequence[LocalAggregateState]) -> Int64Array:
    occupied = np.bitwise_or.reduce([state.buffers.occupied for state in local_states])
    return np.flatnonzero(occupied.view(np.bool_))


def merge_local_states(
    local_states: Sequence[LocalAggregateState], slots: Int64Array, pool: ThreadPool
) -> list[MomentColumns]:
    """Return the moments of each variable over all threads, with a row for each of `slots`."""
    variable_count = len(local_states[0].buffers.states)
    outputs = [allocate_moment_columns(len(slots)) for _ in range(variable_count)]

    def merge_partition(start: int, stop: int) -> None:
        for variable_index, output in enumerate(outputs):
            addresses = [state.get_buffer_addresses(variable_index) for state in local_states]
            _merge_slots(np.array(addresses, _BUFFER_ADDRESSES), slots, start, stop, output)

    pool.map_rows(len(slots), merge_partition)
    return outputs


@jit_entry_point
def _merge_slots(
    thread_buffers: RecordArray, slots: Int64Array, start: int, stop: int, output: MomentColumns
) -> None:
    """Merge each thread's state and pending block for `slots[start:stop]`, in the order of the threads."""
    for group_index in range(start, stop):
        slot = slots[np.uint64(group_index)]
        moments = EMPTY_MOMENTS
        for thread_index in range(len(thread_buffers)):
            buffers = thread_buffers[thread_index]
            stride = buffers.block_stride
            blocks = view_array(buffers.blocks, buffers.slot_count * stride, BLOCK_SUMS)
            states = view_array(buffers.states, buffers.slot_count, STATE)
            has_state = view_array(buffers.has_state, buffers.slot_count, np.uint8)[np.uint64(slot)]
            thread_moments = merge_pending_block(
                load_moments(states[np.uint64(slot)]) if has_state else EMPTY_MOMENTS,
                get_address(blocks, slot * stride),
                stride == _WEIGHTED_STRIDE,
            )
            moments = merge_moments(moments, thread_moments)
        write_moments(output, group_index, moments)
