"""The group-by operator for one table in memory.

It normalizes the keys, chooses a perfect hash for them (`factorize.strategy`), accumulates a partition of the
rows in each thread, and merges the threads' states.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussmle.errors import ErrorCode
from gaussmle.kernels.factorize.key_encoding import export_key
from gaussmle.kernels.factorize.normalize import normalize_key
from gaussmle.kernels.factorize.perfect_hash import PerfectHash
from gaussmle.kernels.factorize.strategy import GroupingPlanner
from gaussmle.kernels.input_cursors import ExportedInputs
from gaussmle.kernels.inputs import InputColumns, create_input_error
from gaussmle.kernels.local_state import LocalAggregateState, find_occupied_slots, merge_local_states
from gaussmle.kernels.moment_columns import MomentColumns
from gaussmle.kernels.parallel import ThreadPool

# Each thread has a state for every slot. More than two threads may have this many states in total.
_MAX_TOTAL_STATES = 1 << 21
# Each thread also zeroes its slots, so their total stays proportional to the row count.
_MAX_TOTAL_SLOTS_PER_ROW = 3


class GroupedMoments(NamedTuple):
    """One row per group."""

    keys: list[pa.ChunkedArray]
    moments: list[MomentColumns]  # for each variable


def aggregate_by_key(
    keys: Sequence[pa.ChunkedArray], variables: Sequence[InputColumns], pool: ThreadPool
) -> GroupedMoments:
    """Compute the moments of each variable for each distinct row of `keys`. No keys means one group."""
    normalized_keys = [normalize_key(key, pool) for key in keys]
    inputs = ExportedInputs(variables)
    key_columns = [export_key(key.column) for key in normalized_keys]
    planner = GroupingPlanner(key_columns, inputs.row_count, len(variables), pool)

    plan = planner.create_plan(use_sampled_ranges=True)
    local_states = _accumulate_partitions(inputs, plan.perfect_hash, pool)
    if local_states is None:
        plan = planner.create_plan(use_sampled_ranges=False)
        local_states = _accumulate_partitions(inputs, plan.perfect_hash, pool)
        assert local_states is not None, "exact ranges contain every key"

    if keys and plan.factorized_rows is None:
        slots = find_occupied_slots(local_states)
    else:
        # Dense ids occupy every slot. Without keys, even an empty table has its one group.
        slots = np.arange(plan.factorized_rows.group_count if plan.factorized_rows else 1)
    moments = merge_local_states(local_states, slots, pool)
    del local_states  # free them before the keys are decoded
    distinct_keys = [
        key.decode(column) for key, column in zip(normalized_keys, plan.decode_keys(slots), strict=True)
    ]
    return GroupedMoments(distinct_keys, moments)


def _accumulate_partitions(
    inputs: ExportedInputs, perfect_hash: PerfectHash, pool: ThreadPool
) -> list[LocalAggregateState] | None:
    """Return a state for each partition of the rows, or None if a key is out of `perfect_hash`'s range."""

    def accumulate_partition(partition: tuple[int, int]) -> LocalAggregateState | None:
        state = LocalAggregateState(inputs, perfect_hash)
        status = state.accumulate_rows(*partition)
        if status == ErrorCode.OK:
            return state
        if status == ErrorCode.KEY_OUT_OF_RANGE:
            return None
        raise create_input_error(ErrorCode(status), inputs.variables[0])

    partitions = pool.partition_rows(inputs.row_count, _compute_max_threads(inputs, perfect_hash.slot_count))
    results = pool.map(accumulate_partition, partitions, inputs.row_count)
    local_states = [state for state in results if state is not None]
    return local_states if len(local_states) == len(partitions) else None


def _compute_max_threads(inputs: ExportedInputs, slot_count: int) -> int:
    memory_limit = max(2, _MAX_TOTAL_STATES // (slot_count * len(inputs.variables)))
    time_limit = max(1, _MAX_TOTAL_SLOTS_PER_ROW * inputs.row_count // slot_count)
    return min(memory_limit, time_limit)
