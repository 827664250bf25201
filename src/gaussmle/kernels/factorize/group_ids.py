"""A dense group id for each row of any Arrow key columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussmle.jit.decorators import jit_entry_point
from gaussmle.jit.intrinsics import VECTOR_SIZE, wrapping_subtract
from gaussmle.jit.types import BoolArray, Int32Array
from gaussmle.kernels.arrow import allocate_array
from gaussmle.kernels.cursor import seek_cursors
from gaussmle.kernels.factorize.key_encoding import export_key
from gaussmle.kernels.factorize.normalize import normalize_key
from gaussmle.kernels.factorize.parallel_hashing import remap_ids
from gaussmle.kernels.factorize.perfect_hash import PerfectHash, SlotReader, read_slots
from gaussmle.kernels.factorize.strategy import GroupingPlanner
from gaussmle.kernels.parallel import ThreadPool


class GroupIds(NamedTuple):
    ids: Int32Array  # for each row; every id in `range(group_count)` occurs
    group_count: int


def compute_group_ids(keys: Sequence[pa.ChunkedArray], pool: ThreadPool) -> GroupIds:
    """Give rows the same id exactly if they are equal in each of one or more `keys`.

    Null is a key like any other. The order of the ids is unspecified.
    """
    row_count = len(keys[0])
    columns = [export_key(normalize_key(key, pool).column) for key in keys]
    planner = GroupingPlanner(columns, row_count, variable_count=1, pool=pool)
    plan = planner.create_plan(use_sampled_ranges=False)
    if plan.factorized_rows is not None:
        return GroupIds(plan.factorized_rows.group_ids, plan.factorized_rows.group_count)
    return _rank_slots(plan.perfect_hash, row_count, pool)


def _rank_slots(perfect_hash: PerfectHash, row_count: int, pool: ThreadPool) -> GroupIds:
    """Return the rank of each row's slot among the occupied slots."""
    ids = allocate_array(row_count, dtype=np.int32)
    is_occupied = np.zeros(perfect_hash.slot_count, np.bool_)

    def write_partition(start: int, stop: int) -> None:
        _write_slots(perfect_hash.create_reader(), start, ids[start:stop], is_occupied)

    pool.map_rows(row_count, write_partition)
    group_count = int(np.count_nonzero(is_occupied))
    if group_count < perfect_hash.slot_count:
        remap_ids(ids, np.cumsum(is_occupied, dtype=np.int32) - 1, pool)
    return GroupIds(ids, group_count)


@jit_entry_point
def _write_slots(reader: SlotReader, start: int, output: Int32Array, is_occupied: BoolArray) -> None:
    """Write the slots of the rows from the row index `start`. Requires that `reader` has exact ranges."""
    written_count = 0
    while written_count < len(output):
        max_row_count = min(VECTOR_SIZE, len(output) - written_count)
        row_count = seek_cursors(reader.cursors, start + written_count, max_row_count)
        _, slots = read_slots(reader, row_count)
        for row_index in range(row_count):
            slot = np.uint64(wrapping_subtract(slots[row_index], reader.slot_offset))
            output[np.uint64(written_count + row_index)] = slot
            # All threads share `is_occupied`. Testing first avoids contention for its cache lines.
            if not is_occupied[slot]:
                is_occupied[slot] = True
        written_count += row_count
