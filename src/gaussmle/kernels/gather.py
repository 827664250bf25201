"""Gathers per-group results to the groups' rows, through each row's group id."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussmle.jit.decorators import jit_entry_point, jit_function
from gaussmle.jit.emitter import NULL_RESULT
from gaussmle.jit.intrinsics import MAX_CACHED_GROUPS, PREFETCH_DISTANCE, get_address, prefetch, view_array
from gaussmle.jit.types import Float64Array, Int32Array, Int64Array, NullMaskArray
from gaussmle.kernels.arrow import allocate_array, build_result_array, unpack_validity
from gaussmle.kernels.parallel import ThreadPool

# Rows that are gathered at a time. Their groups' records stay in the L1 cache from one column to the next.
GATHER_SIZE = 256


class GroupTable(NamedTuple):
    """A row-major matrix with a record per group, so that a lookup touches at most two cache lines."""

    items: Float64Array  # flattened
    column_count: int
    null_masks: NullMaskArray  # for each group; empty if nothing is null


def build_group_table(columns: Sequence[Float64Array], null_masks: NullMaskArray) -> GroupTable:
    records = allocate_array(len(columns[0]) if columns else 0, len(columns))
    for index, column in enumerate(columns):
        records[:, index] = column
    return GroupTable(records.reshape(-1), len(columns), null_masks if null_masks.any() else null_masks[:0])


def gather_results(results: pa.Array, group_ids: Int32Array, pool: ThreadPool) -> pa.Array:
    """Compute `results.take(group_ids)` in parallel. Requires that `results` came from a program."""
    is_struct = pa.types.is_struct(results.type)
    fields = {field.name: pa.types.is_integer(field.type) for field in results.type} if is_struct else {}
    arrays = [results.field(name) for name in fields] or [results]
    group_masks = np.zeros(len(results), np.uint16)
    for array, null_bit in [(results, NULL_RESULT), *((array, 1 << k) for k, array in enumerate(arrays))]:
        if array.null_count:
            group_masks[unpack_validity(array) == 0] |= null_bit
    table = build_group_table([_view_as_floats(array) for array in arrays], group_masks)

    outputs = allocate_array(len(arrays), len(group_ids))
    null_masks = np.zeros(len(group_ids), np.uint16)

    def gather_partition(start: int, stop: int) -> None:
        addresses = np.array([column[start:].ctypes.data for column in outputs])
        _gather_partition(table, group_ids[start:stop], addresses, null_masks[start:stop])

    pool.map_rows(len(group_ids), gather_partition)
    return build_result_array(fields, outputs, null_masks, int(np.bitwise_or.reduce(table.null_masks)))


def _view_as_floats(array: pa.Array) -> Float64Array:
    """An int64 field is copied bit for bit."""
    return np.frombuffer(array.buffers()[1], np.float64, len(array), 8 * array.offset)


@jit_entry_point
def _gather_partition(
    table: GroupTable, group_ids: Int32Array, output_addresses: Int64Array, null_masks: NullMaskArray
) -> None:
    for start in range(0, len(group_ids), GATHER_SIZE):
        gather_vector(table, group_ids[start:], output_addresses, null_masks[start : start + GATHER_SIZE])
        for column_index in range(len(output_addresses)):
            output_addresses[column_index] += 8 * GATHER_SIZE


@jit_function
def gather_vector(
    table: GroupTable, group_ids: Int32Array, output_addresses: Int64Array, null_masks: NullMaskArray
) -> None:
    """Gather `len(null_masks)` rows to the columns at `output_addresses`, and add their groups' null bits.

    Further `group_ids` are used for prefetching.
    """
    row_count = len(null_masks)
    width = np.uint64(table.column_count)
    is_uncached = len(table.items) > MAX_CACHED_GROUPS * table.column_count
    for column_index in range(table.column_count):
        output = view_array(output_addresses[column_index], row_count, np.float64)
        column = table.items[column_index:]
        if column_index == 0 and is_uncached and row_count + PREFETCH_DISTANCE <= len(group_ids):
            for row_index in range(row_count):
                prefetch_id = group_ids[np.uint64(row_index + PREFETCH_DISTANCE)]
                record_address = get_address(column, prefetch_id * table.column_count)
                prefetch(record_address)
                prefetch(record_address + 8 * table.column_count - 1)
                output[row_index] = column[np.uint64(group_ids[row_index]) * width]
        else:
            for row_index in range(row_count):
                output[row_index] = column[np.uint64(group_ids[row_index]) * width]
    if len(table.null_masks):
        for row_index in range(row_count):
            null_masks[row_index] |= table.null_masks[np.uint64(group_ids[row_index])]
