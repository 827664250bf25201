"""A single-threaded hash table that assigns dense group ids to keys, in order of first appearance.

The table uses open addressing with linear probing, and never deletes. It has two arrays:

- `slots` maps a key's 64-bit hash to its group id.
- `stored_keys[group_id]` is the key itself: all of its columns, encoded as a fixed number of int64 words.

Rows are inserted a vector at a time, with a separate tight loop for each step:

1. Encode the rows' keys as words, and hash them (`row_encoding`).
2. Probe `slots`, comparing only hashes. A hash that is absent gets the next group id.
3. Append the keys of the new groups to `stored_keys`.
4. Verify that each row equals the stored key of its group.

So a table cannot hold two keys with the same 64-bit hash. If step 4 finds such a pair, the table raises
HashCollisionError, and the caller starts again with new random seeds. The seeds do not affect the group ids.
"""

import secrets
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from gaussmle.errors import ErrorCode
from gaussmle.jit.decorators import jit_entry_point, jit_function, jit_inline
from gaussmle.jit.intrinsics import (
    MAX_CACHED_GROUPS,
    PREFETCH_DISTANCE,
    VECTOR_SIZE,
    get_address,
    noinline,
    prefetch,
    unlikely,
    view_array,
)
from gaussmle.jit.types import Address, Int32Array, Int64Array, Record, RecordArray
from gaussmle.kernels.cursor import CursorArray, ExportedColumn, create_cursors, seek_cursors
from gaussmle.kernels.factorize.row_encoding import (
    RowEncoder,
    create_row_encoder,
    decode_rows,
    encode_rows,
    get_word_address,
    hash_rows,
    match_rows,
)
from gaussmle.kernels.factorize.string_encoding import Seeds, folded_multiply
from gaussmle.kernels.parallel import ThreadPool

# The group id is stored plus one, so that zeroed memory consists of empty slots.
SLOT = np.dtype([("hash", np.int64), ("id_plus_one", np.int64)], align=True)

# A vector of new keys may exceed the capacity of half the slots. This leaves an empty slot, which ends a
# probe.
_INITIAL_SLOT_COUNT = 4 * VECTOR_SIZE
# A probe that passes an occupied slot costs a branch misprediction. So a small table has a load factor of
# 1/8, and only a large one has 1/2. This is the limit for small tables, as a total over all threads.
_MAX_TOTAL_SPARSE_SLOTS = 1 << 20
_MIN_ROWS_PER_SPARSE_SLOT = 8
_SPARSE_SLOTS_PER_GROUP = 8
_DENSE_SLOTS_PER_GROUP = 2

_IDENTITY_MAPPING = np.empty(0, np.int32)


class HashCollisionError(Exception):
    """Two distinct keys have the same hash."""


class TableBuffers(NamedTuple):
    """The state of a HashTable, in a form that compiled code can update."""

    slots: RecordArray  # of SLOT; the length is a power of two
    stored_keys: Int64Array  # a row of words per group id
    group_count: Int64Array  # a single item, which `HashTable.group_count` mirrors
    seeds: Seeds


class _InsertScratch(NamedTuple):
    """Memory for one vector of rows."""

    group_ids: Int64Array
    new_rows: Int64Array  # the indices of the rows that created a group


def generate_seeds() -> Seeds:
    """Return random odd seeds, so that no fixed pattern of keys can cause long probe sequences."""
    return Seeds(secrets.randbits(63) | 1, secrets.randbits(63) | 1)


class HashTable:
    """The distinct rows of `keys` that one of `thread_count` threads has inserted."""

    def __init__(self, keys: Sequence[ExportedColumn], seeds: Seeds, thread_count: int) -> None:
        self._keys = keys  # also keeps alive the long strings to which `stored_keys` points
        self._max_sparse_slots = _MAX_TOTAL_SPARSE_SLOTS // max(thread_count, 2)
        self._encoder = create_row_encoder(keys, seeds)
        self._buffers = TableBuffers(
            slots=np.empty(0, SLOT),
            stored_keys=np.empty((0, len(self._encoder.word_roles)), np.int64),
            group_count=np.zeros(1, np.int64),
            seeds=seeds,
        )
        self.group_count = 0
        # An extrapolation from the rows so far to the whole column.
        self.estimated_group_count = 0
        # The group count at which the table grows. The last vector of rows may exceed it.
        self._capacity = 0

    def insert_rows(self, start: int, output_ids: Int32Array, max_group_count: int) -> None:
        """Insert `len(output_ids)` rows from the row index `start`, and write their group ids.

        Stops early, with `output_ids` incomplete, once `group_count` exceeds `max_group_count`.
        """
        cursors = create_cursors(self._keys)
        scratch = _InsertScratch(np.empty(VECTOR_SIZE, np.int64), np.empty(VECTOR_SIZE, np.int64))
        # Zeroing and scanning a sparse table must take less time than the mispredictions that it avoids.
        self._max_sparse_slots = min(self._max_sparse_slots, len(output_ids) // _MIN_ROWS_PER_SPARSE_SLOT)
        inserted_count = 0
        while inserted_count < len(output_ids) and self.group_count <= max_group_count:
            remaining_ids = output_ids[inserted_count:]
            if self.group_count >= self._capacity:
                allowed_count = max_group_count - self.group_count
                self._grow_arrays(min(len(remaining_ids), allowed_count, self.estimated_group_count))
            group_limit = min(self._capacity, max_group_count + 1)
            row_count = _insert_rows(
                self._buffers,
                self._encoder,
                scratch,
                cursors,
                start + inserted_count,
                group_limit,
                remaining_ids,
            )
            if row_count == ErrorCode.HASH_COLLISION:
                raise HashCollisionError
            inserted_count += row_count
            self.group_count = int(self._buffers.group_count[0])
            self.estimated_group_count = _extrapolate_group_count(self.group_count, inserted_count)

    def _grow_arrays(self, expected_new_groups: int) -> None:
        """Enlarge both arrays. Rehashing a large table is expensive, so that grows by up to 8 times."""
        old_slot_count = len(self._buffers.slots)
        if 4 * old_slot_count <= self._max_sparse_slots:
            slot_count = 4 * old_slot_count
        else:
            required_count = _compute_slot_count(self.group_count + expected_new_groups)
            slot_count = min(max(required_count, 2 * old_slot_count), 8 * old_slot_count)
        slot_count = max(slot_count, _INITIAL_SLOT_COUNT)
        is_sparse = slot_count < self._max_sparse_slots
        self._capacity = slot_count // (_SPARSE_SLOTS_PER_GROUP if is_sparse else _DENSE_SLOTS_PER_GROUP)
        self._rehash(slot_count)
        old_keys = self._buffers.stored_keys
        stored_keys = np.empty((self._capacity + VECTOR_SIZE, old_keys.shape[1]), np.int64)
        stored_keys[: self.group_count] = old_keys[: self.group_count]
        self._buffers = self._buffers._replace(stored_keys=stored_keys)

    def _rehash(self, slot_count: int) -> None:
        old_slots = self._buffers.slots
        self._buffers = self._buffers._replace(slots=np.zeros(slot_count, SLOT))
        if len(old_slots):
            _copy_slots(old_slots, _IDENTITY_MAPPING, self._buffers)

    def merge_tables(self, others: Sequence[Self], pool: ThreadPool) -> list[Int32Array]:
        """Add the keys of tables that have the same seeds. Afterward, only `decode_keys` may be called.

        Returns an array for each of `others`, which maps its group ids to those of this table.
        """
        id_mappings = []
        for other in others:
            id_mapping = self._merge_keys(other, pool)
            id_mappings.append(id_mapping)
            if other is not others[-1]:  # the slots are needed only to merge the next table
                if _DENSE_SLOTS_PER_GROUP * self.group_count > len(self._buffers.slots):
                    self._rehash(2 * _compute_slot_count(self.group_count))
                _copy_slots(other._buffers.slots, id_mapping, self._buffers)
        return id_mappings

    def _merge_keys(self, other: Self, pool: ThreadPool) -> Int32Array:
        """Do steps 2 to 4 for the keys of `other`, without updating `slots`."""
        other_slots = other._buffers.slots
        other_keys = other._buffers.stored_keys
        id_mapping = np.empty(other.group_count, np.int32)

        def look_up_partition(start: int, stop: int) -> None:
            _look_up_slots(other_slots[start:stop], self._buffers, id_mapping)

        def verify_partition(start: int, stop: int) -> bool:
            encoder = create_row_encoder(self._keys, self._buffers.seeds)
            group_ids = np.empty(VECTOR_SIZE, np.int64)
            return _verify_keys(
                self._buffers, encoder, other_keys[start:stop], id_mapping[start:stop], group_ids
            )

        pool.map_rows(len(other_slots), look_up_partition)
        absent_ids = np.flatnonzero(id_mapping < 0)
        old_count = self.group_count
        new_count = old_count + len(absent_ids)
        id_mapping[absent_ids] = np.arange(old_count, new_count, dtype=np.int32)
        new_keys = other_keys.take(absent_ids, axis=0)
        stored_keys = np.concatenate([self._buffers.stored_keys[:old_count], new_keys])
        self._buffers = self._buffers._replace(stored_keys=stored_keys, group_count=np.array([new_count]))
        self.group_count = new_count
        can_collide = stored_keys.shape[1] > 1  # a key of one word is its own hash
        if can_collide and not all(pool.map_rows(other.group_count, verify_partition)):
            raise HashCollisionError
        return id_mapping

    def decode_keys(self, group_ids: Int32Array | None = None) -> list[pa.ChunkedArray]:
        """Return the key columns for `group_ids`, or by default for all groups in order."""
        rows = self._buffers.stored_keys[: self.group_count]
        if group_ids is not None:
            rows = rows.take(group_ids, axis=0)
        return decode_rows(self._keys, rows, self._buffers.seeds)


def _compute_slot_count(group_count: int) -> int:
    """Return the smallest power of two for which the load factor is below 1/2."""
    return 1 << (_DENSE_SLOTS_PER_GROUP * group_count).bit_length()


def _extrapolate_group_count(group_count: int, row_count: int) -> int:
    """Invert the birthday problem: n rows from k equally frequent keys have about n**2 / 2k duplicates."""
    duplicate_count = row_count - group_count
    return max(group_count * row_count // (2 * duplicate_count + 1), group_count)


@jit_entry_point
def _insert_rows(
    table: TableBuffers,
    encoder: RowEncoder,
    scratch: _InsertScratch,
    cursors: CursorArray,
    start: int,
    group_limit: int,
    output_ids: Int32Array,
) -> int:
    """Insert vectors until `output_ids` is full or the table has `group_limit` groups.

    Returns the number of rows inserted, or HASH_COLLISION.
    """
    inserted_count = 0
    while inserted_count < len(output_ids) and table.group_count[0] < group_limit:
        max_row_count = min(VECTOR_SIZE, len(output_ids) - inserted_count)
        row_count = seek_cursors(cursors, start + inserted_count, max_row_count)
        group_ids = scratch.group_ids[:row_count]
        first_new_id = table.group_count[0]
        use_prefetch = first_new_id > MAX_CACHED_GROUPS

        vector = encode_rows(encoder, cursors, row_count)
        hashes = view_array(hash_rows(encoder, vector, row_count), row_count, np.int64)
        _assign_group_ids(table, hashes, group_ids, scratch.new_rows, use_prefetch)
        _store_new_keys(table, vector, scratch.new_rows, first_new_id)
        if not match_rows(encoder, vector, group_ids, table.stored_keys, use_prefetch):
            return ErrorCode.HASH_COLLISION.value

        for row_index in range(row_count):
            output_ids[np.uint64(inserted_count + row_index)] = group_ids[row_index]
        inserted_count += row_count
    return inserted_count


@jit_inline
def _get_initial_slot(table: TableBuffers, key_hash: int) -> int:
    """Return the index at which probing starts. `key_hash` is mixed, since it may be a raw integer key."""
    return folded_multiply(key_hash ^ table.seeds.second, table.seeds.first) & (len(table.slots) - 1)


@jit_inline
def _probe_slots(slots: RecordArray, slot_index: int, key_hash: int) -> Record:
    """Return the slot that has `key_hash`, or else the first empty one, searching from `slot_index`."""
    while slots[np.uint64(slot_index)].hash != key_hash and slots[np.uint64(slot_index)].id_plus_one:
        slot_index = (slot_index + 1) & (len(slots) - 1)
    return slots[np.uint64(slot_index)]


@jit_function
def _assign_group_ids(
    table: TableBuffers, hashes: Int64Array, group_ids: Int64Array, new_rows: Int64Array, use_prefetch: bool
) -> None:
    """Find or create the group of each hash: first for the rows that can prefetch, then for the others."""
    noinline()
    prefetch_stop = 0
    if use_prefetch:
        prefetch_stop = max(len(hashes) - PREFETCH_DISTANCE, 0)
        # Each item of `group_ids` holds the row's initial slot until the row's group id replaces it.
        for row_index in range(len(hashes)):
            group_ids[row_index] = _get_initial_slot(table, hashes[row_index])
        for row_index in range(min(PREFETCH_DISTANCE, prefetch_stop)):
            prefetch(get_address(table.slots, group_ids[row_index]))
    new_count = _assign_row_range(table, hashes, group_ids, new_rows, 0, 0, prefetch_stop, True)
    new_count = _assign_row_range(
        table, hashes, group_ids, new_rows, new_count, prefetch_stop, len(hashes), False
    )
    table.group_count[0] += new_count


@jit_inline
def _assign_row_range(
    table: TableBuffers,
    hashes: Int64Array,
    group_ids: Int64Array,
    new_rows: Int64Array,
    new_count: int,
    start: int,
    stop: int,
    use_prefetch: bool,
) -> int:
    """`new_count` is the number of items of `new_rows` in use. Returns its updated value."""
    slots = table.slots
    for row_index in range(np.uint64(start), np.uint64(stop)):
        if use_prefetch:
            prefetch(get_address(slots, group_ids[row_index + np.uint64(PREFETCH_DISTANCE)]))
        key_hash = hashes[row_index]
        slot_index = group_ids[row_index] if use_prefetch else _get_initial_slot(table, key_hash)
        slot = slots[np.uint64(slot_index)]
        if unlikely(slot.hash != key_hash or slot.id_plus_one == 0):
            slot = _probe_slots(slots, slot_index, key_hash)
            if slot.id_plus_one == 0:
                new_rows[np.uint64(new_count)] = row_index
                new_count += 1
                slot.hash = key_hash
                slot.id_plus_one = table.group_count[0] + new_count
        group_ids[row_index] = slot.id_plus_one - 1
    return new_count


@jit_inline
def _store_new_keys(table: TableBuffers, vector: Address, new_rows: Int64Array, first_new_id: int) -> None:
    """Copy the words of the groups from `first_new_id` onward, from `vector` to `stored_keys`."""
    stored_keys = table.stored_keys
    for word_index in range(stored_keys.shape[1]):
        words = view_array(get_word_address(vector, word_index), VECTOR_SIZE, np.int64)
        for new_index in range(table.group_count[0] - first_new_id):
            word = words[np.uint64(new_rows[new_index])]
            stored_keys[np.uint64(first_new_id + new_index), word_index] = word


@jit_entry_point
def _copy_slots(source_slots: RecordArray, id_mapping: Int32Array, table: TableBuffers) -> None:
    """Insert the occupied `source_slots`, with their ids translated by `id_mapping` unless that is empty."""
    for source_index in range(len(source_slots)):
        source = source_slots[source_index]
        if source.id_plus_one:
            slot = _probe_slots(table.slots, _get_initial_slot(table, source.hash), source.hash)
            slot.hash = source.hash
            slot.id_plus_one = (
                id_mapping[source.id_plus_one - 1] + 1 if len(id_mapping) else source.id_plus_one
            )


@jit_entry_point
def _look_up_slots(other_slots: RecordArray, table: TableBuffers, id_mapping: Int32Array) -> None:
    """For each group in `other_slots`, write its id in `table`, or -1 if it is absent.

    Both tables have the same seeds, so visiting one in slot order accesses the other almost sequentially.
    """
    for other_index in range(len(other_slots)):
        other = other_slots[other_index]
        if other.id_plus_one:
            slot = _probe_slots(table.slots, _get_initial_slot(table, other.hash), other.hash)
            id_mapping[other.id_plus_one - 1] = slot.id_plus_one - 1


@jit_entry_point
def _verify_keys(
    table: TableBuffers,
    encoder: RowEncoder,
    other_keys: Int64Array,
    id_mapping: Int32Array,
    scratch_ids: Int64Array,
) -> bool:
    """Test whether `other_keys[i]` equals `stored_keys[id_mapping[i]]` for every i."""
    use_prefetch = table.group_count[0] > MAX_CACHED_GROUPS
    vector = get_address(encoder.words, 0)
    for start in range(0, len(id_mapping), VECTOR_SIZE):
        group_ids = scratch_ids[: min(VECTOR_SIZE, len(id_mapping) - start)]
        for row_index in range(len(group_ids)):
            group_ids[row_index] = id_mapping[start + row_index]
            for word_index in range(other_keys.shape[1]):
                word = other_keys[start + row_index, word_index]
                encoder.words[word_index * VECTOR_SIZE + row_index] = word
        if not match_rows(encoder, vector, group_ids, table.stored_keys, use_prefetch):
            return False
    return True
