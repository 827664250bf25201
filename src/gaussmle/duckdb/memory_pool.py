"""Heap memory that belongs to a database, so that closing the database frees it.

DuckDB does not destroy the states of the groups that a query leaves unread, because of a LIMIT or an error.
Version 1 of the C API offers neither a query's allocator nor a callback for its end. So each block is in a
doubly linked list, which the destructor of the function's extra info empties.
"""

import numpy as np

from gaussmle.duckdb import capi
from gaussmle.duckdb.atomics import acquire_spinlock, release_spinlock
from gaussmle.duckdb.records import ADDRESS
from gaussmle.jit.decorators import jit_function, jit_inline
from gaussmle.jit.intrinsics import CACHE_LINE_BYTES, offset_address, view_array
from gaussmle.jit.types import NULL_ADDRESS, Address, Record

# This precedes each block. Lists are circular. In the head of a list, `list_head` is a spinlock.
_HEADER = np.dtype([("list_head", ADDRESS), ("previous", ADDRESS), ("next", ADDRESS)])
_HEADER_BYTES = _HEADER.itemsize

# A pool has several lists, a cache line apart, so that threads rarely contend for a lock.
_LIST_COUNT = 31
POOL_BYTES = _LIST_COUNT * CACHE_LINE_BYTES
_PAGE_SHIFT = 18  # DuckDB keeps each thread's states in pages of 256 KB


@jit_inline
def initialize_pool(pool: Address) -> None:
    for list_index in range(_LIST_COUNT):
        address = _get_list_head(pool, list_index)
        list_head = _view_header(address)
        list_head.list_head = 0
        list_head.previous = address
        list_head.next = address


@jit_inline
def clear_pool(pool: Address) -> None:
    """Free the remaining blocks. No other thread may be using the pool."""
    for list_index in range(_LIST_COUNT):
        list_head = _get_list_head(pool, list_index)
        while _view_header(list_head).next != list_head:
            free_block(_view_header(list_head).next + _HEADER_BYTES)


@jit_function
def allocate_block(pool: Address, state: Address, byte_count: int) -> Address:
    """Allocate memory for an aggregate state. Returns 0 if out of memory."""
    address = capi.malloc(_HEADER_BYTES + byte_count)
    if address == 0:
        return NULL_ADDRESS
    list_head = _get_list_head(pool, (state >> _PAGE_SHIFT) % _LIST_COUNT)
    header = _view_header(address)
    header.list_head = list_head
    header.previous = list_head
    acquire_spinlock(list_head)
    header.next = _view_header(list_head).next
    _view_header(header.next).previous = address
    _view_header(list_head).next = address
    release_spinlock(list_head)
    return offset_address(address, _HEADER_BYTES)


@jit_function
def free_block(block: Address) -> None:
    address = offset_address(block, -_HEADER_BYTES)
    header = _view_header(address)
    acquire_spinlock(header.list_head)
    _view_header(header.previous).next = header.next
    _view_header(header.next).previous = header.previous
    release_spinlock(header.list_head)
    capi.free(address)


@jit_inline
def _view_header(address: Address) -> Record:
    return view_array(address, 1, _HEADER)[0]


@jit_inline
def _get_list_head(pool: Address, list_index: int) -> Address:
    return offset_address(pool, list_index * CACHE_LINE_BYTES)
