"""Chooses how a group-by maps its keys to the slots of a perfect hash. There are two strategies.

Perfect hashing
    Keys that densely fill narrow ranges are their own codes. The ranges may be estimated from a sample, which
    saves a pass over the keys. If a key then turns out to be out of range, the caller requests a plan with
    exact ranges.

Factorization, followed by perfect hashing
    A hash table replaces keys by dense ids. With several keys, each string or sparse key with few distinct
    values is first factorized separately: its table fits in the CPU cache, and the combinations of the ids
    often fill a narrow range. If they do not, one hash table factorizes the whole rows.

Each step visits each key column once, so the time is linear in the number of key columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from gaussmle.jit.types import Int32Array, Int64Array
from gaussmle.kernels.cursor import ExportedColumn
from gaussmle.kernels.factorize.hash_table import HashTable
from gaussmle.kernels.factorize.key_encoding import export_ids, is_string_kind
from gaussmle.kernels.factorize.key_statistics import (
    compute_key_range,
    estimate_group_count,
    estimate_key_range,
)
from gaussmle.kernels.factorize.parallel_hashing import (
    Factorization,
    factorize_columns,
    try_factorize_columns,
)
from gaussmle.kernels.factorize.perfect_hash import MAX_SLOT_COUNT, KeyRange, PerfectHash
from gaussmle.kernels.parallel import ThreadPool

# Up to this many rows, neither sampling nor separate factorization saves time.
_MAX_SMALL_INPUT_ROWS = 1 << 16
# The fraction by which a sampled range is extended at each end. Several keys divide it among them.
_RANGE_MARGIN = 1 / 32
# A key is factorized separately only if no thread finds more distinct values than this.
_MAX_SEPARATE_GROUPS = 1 << 15

# Every slot costs time, so their number is at most linear in the row count.
_MAX_SLOTS_PER_ROW = 2
_MIN_SLOT_LIMIT = 1024
# Every slot also costs a state per variable. Beyond a small number of states, enough slots must be occupied.
# A fixed limit on the slots cannot replace this: a million dense ids need a million slots, but a thousand ids
# that are scattered over the same range must not take that much memory.
_MAX_SMALL_STATE_COUNT = 1 << 16
_MAX_SLOTS_PER_GROUP = 4


class PlannedKey(NamedTuple):
    """A key column, or the ids that replace it if it was factorized separately."""

    column: ExportedColumn
    table: HashTable | None = None  # decodes the ids

    def decode_column(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        return column if self.table is None else self.table.decode_keys(column.to_numpy())[0]


class FactorizedRows(NamedTuple):
    group_ids: Int32Array  # for each row
    group_count: int
    distinct_keys: list[pa.ChunkedArray]  # with a row for each group id


class GroupingPlan(NamedTuple):
    """`perfect_hash` reads the ids of `factorized_rows` if there are any, and otherwise `keys`."""

    perfect_hash: PerfectHash
    keys: Sequence[PlannedKey]
    factorized_rows: FactorizedRows | None = None

    def decode_keys(self, occupied_slots: Int64Array) -> list[pa.ChunkedArray]:
        """Return the key columns, given all occupied slots in ascending order."""
        if self.factorized_rows is None:
            columns = self.perfect_hash.decode_keys(occupied_slots)
        else:
            columns = self.factorized_rows.distinct_keys  # dense ids occupy every slot
        return [key.decode_column(column) for key, column in zip(self.keys, columns, strict=True)]


class GroupingPlanner:
    """Creates plans for the same keys. A second plan reuses the separate factorizations of the first."""

    def __init__(
        self, keys: Sequence[ExportedColumn], row_count: int, variable_count: int, pool: ThreadPool
    ) -> None:
        self._keys = [PlannedKey(key) for key in keys]
        self._row_count = row_count
        self._variable_count = variable_count
        self._pool = pool
        self._is_large_input = row_count > _MAX_SMALL_INPUT_ROWS
        self._can_factorize_separately = len(keys) > 1 and self._is_large_input

    def create_plan(self, *, use_sampled_ranges: bool) -> GroupingPlan:
        perfect_hash = self._find_perfect_hash(self._keys, self._variable_count, use_sampled_ranges)
        if perfect_hash is None and self._can_factorize_separately:
            self._keys = [self._factorize_if_sparse(key) for key in self._keys]
            self._can_factorize_separately = False
            if any(key.table for key in self._keys):
                perfect_hash = self._find_perfect_hash(self._keys, self._variable_count, use_sampled_ranges)
        if perfect_hash is None:
            return self._factorize_rows()
        return GroupingPlan(perfect_hash, self._keys)

    def _find_perfect_hash(
        self, keys: Sequence[PlannedKey], variable_count: int, use_sampled_ranges: bool
    ) -> PerfectHash | None:
        """Return None if a key is a string, or if most slots would be unoccupied."""
        columns = [key.column for key in keys]
        if any(is_string_kind(column.kind) for column in columns):
            return None
        ranges = [self._find_key_range(key, len(keys), use_sampled_ranges) for key in keys]
        perfect_hash = PerfectHash(columns, ranges)
        slot_count = perfect_hash.slot_count
        if slot_count > min(_MAX_SLOTS_PER_ROW * self._row_count + _MIN_SLOT_LIMIT, MAX_SLOT_COUNT):
            return None
        if slot_count == 1 or slot_count * variable_count <= _MAX_SMALL_STATE_COUNT:
            return perfect_hash
        if self._row_count == 0:
            return None  # there is nothing to sample
        is_dense = slot_count <= _MAX_SLOTS_PER_GROUP * estimate_group_count(columns, self._row_count)
        return perfect_hash if is_dense else None

    def _find_key_range(self, key: PlannedKey, key_count: int, use_sampled_range: bool) -> KeyRange:
        if key.table is not None:
            return _get_id_range(key.table)
        if use_sampled_range and self._is_large_input:
            return estimate_key_range(key.column, self._row_count, _RANGE_MARGIN / key_count)
        return compute_key_range(key.column, self._row_count, self._pool)

    def _factorize_if_sparse(self, key: PlannedKey) -> PlannedKey:
        """Return `key` itself if it is dense, or if it has too many distinct values."""
        if self._find_perfect_hash([key], variable_count=1, use_sampled_ranges=True):
            return key
        result = try_factorize_columns(
            [key.column], self._row_count, _MAX_SEPARATE_GROUPS, self._pool.thread_count, self._pool
        )
        if isinstance(result, Factorization):
            return PlannedKey(export_ids(result.group_ids), result.table)
        return key

    def _factorize_rows(self) -> GroupingPlan:
        group_ids, table = factorize_columns([key.column for key in self._keys], self._row_count, self._pool)
        perfect_hash = PerfectHash([export_ids(group_ids)], [_get_id_range(table)])
        # Decoding the keys here frees the table before the aggregate states are allocated.
        rows = FactorizedRows(group_ids, table.group_count, table.decode_keys())
        return GroupingPlan(perfect_hash, self._keys, rows)


def _get_id_range(table: HashTable) -> KeyRange:
    return KeyRange(minimum=0, length=max(table.group_count, 1))
