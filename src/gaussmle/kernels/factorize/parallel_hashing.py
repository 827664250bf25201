"""Factorizes key columns in parallel: a hash table for each partition of the rows, and then their merge."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gaussmle.jit.decorators import jit_entry_point
from gaussmle.jit.types import Int32Array
from gaussmle.kernels.arrow import allocate_array
from gaussmle.kernels.cursor import ExportedColumn
from gaussmle.kernels.factorize.hash_table import HashCollisionError, HashTable, generate_seeds
from gaussmle.kernels.parallel import ThreadPool

# Each thread's table may contain every key. More than two threads may have this many groups in total.
_MAX_TOTAL_GROUPS = 1 << 20


class Factorization(NamedTuple):
    group_ids: Int32Array  # for each row; dense, and in order of first appearance
    table: HashTable  # decodes the ids


class GroupLimitExceeded(NamedTuple):
    """The result of a factorization that stopped early."""

    estimated_group_count: int


def factorize_columns(keys: Sequence[ExportedColumn], row_count: int, pool: ThreadPool) -> Factorization:
    """Factorize the rows of `keys`, on as many threads as the memory limit allows."""
    thread_count = pool.thread_count
    while True:
        max_group_count = _MAX_TOTAL_GROUPS // thread_count if thread_count > 2 else row_count
        result = try_factorize_columns(keys, row_count, max_group_count, thread_count, pool)
        if isinstance(result, Factorization):
            return result
        thread_count = max(2, min(thread_count // 2, _MAX_TOTAL_GROUPS // result.estimated_group_count))


def try_factorize_columns(
    keys: Sequence[ExportedColumn], row_count: int, max_group_count: int, thread_count: int, pool: ThreadPool
) -> Factorization | GroupLimitExceeded:
    """Factorize the rows of `keys`, unless a thread finds more than `max_group_count` groups."""
    partitions = pool.partition_rows(row_count, thread_count)
    group_ids = allocate_array(row_count, dtype=np.int32)
    while True:
        with suppress(HashCollisionError):  # retry with new seeds
            return _factorize_partitions(keys, partitions, max_group_count, group_ids, pool)


def _factorize_partitions(
    keys: Sequence[ExportedColumn],
    partitions: Sequence[tuple[int, int]],
    max_group_count: int,
    group_ids: Int32Array,
    pool: ThreadPool,
) -> Factorization | GroupLimitExceeded:
    seeds = generate_seeds()

    def build_table(partition: tuple[int, int]) -> HashTable:
        start, stop = partition
        table = HashTable(keys, seeds, len(partitions))
        table.insert_rows(start, group_ids[start:stop], max_group_count)
        return table

    tables = pool.map(build_table, partitions, len(group_ids))
    for table in tables:
        if table.group_count > max_group_count:
            return GroupLimitExceeded(table.estimated_group_count)
    id_mappings = tables[0].merge_tables(tables[1:], pool)
    for (start, stop), id_mapping in zip(partitions[1:], id_mappings, strict=True):
        remap_ids(group_ids[start:stop], id_mapping, pool)
    return Factorization(group_ids, tables[0])


def remap_ids(ids: Int32Array, id_mapping: Int32Array, pool: ThreadPool) -> None:
    """Replace each of `ids` by `id_mapping[id]`, in place."""
    pool.map_rows(len(ids), lambda start, stop: _remap_ids(ids[start:stop], id_mapping))


@jit_entry_point
def _remap_ids(ids: Int32Array, id_mapping: Int32Array) -> None:
    for row_index in range(len(ids)):
        ids[row_index] = id_mapping[np.uint32(ids[row_index])]
