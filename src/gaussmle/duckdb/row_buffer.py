"""The state of a buffering aggregate: a rope of float64s, which states share.

A window operator combines each state of a tree into many frames. Copying the rows would take memory quadratic
in the partition's size, so `append_buffer` only adds a node that refers to both buffers.

A NODE stands for the floats of its left child, then those of its right child, and then its own, which follow
it in memory. Nodes are reference-counted, and append-only: a reference has a length, so it does not see the
floats that are appended later.
"""

import numpy as np

from gaussmle.duckdb.atomics import atomic_add
from gaussmle.duckdb.memory_pool import allocate_block, free_block
from gaussmle.duckdb.records import ADDRESS
from gaussmle.jit.decorators import jit_function, jit_inline
from gaussmle.jit.intrinsics import allocate_on_stack, as_int64_pointer, offset_address, view_array
from gaussmle.jit.types import NULL_ADDRESS, Address, Record, RecordArray

# All zeros is an empty buffer. Lengths are in floats.
_BUFFER = np.dtype(
    [
        ("root", ADDRESS),
        ("length", np.int64),
        ("next_row", ADDRESS),  # where to append in `root`, if `next_row` is below `end`
        ("end", ADDRESS),
        ("row_capacity", np.int64),  # of `root`; 0 unless this buffer may append to it
    ]
)
STATE_BYTES = _BUFFER.itemsize

_NODE = np.dtype(
    [
        ("reference_count", np.int64),  # first, so it has the node's address
        ("left", ADDRESS),
        ("left_length", np.int64),
        ("right", ADDRESS),
        ("right_length", np.int64),
    ]
)
_NODE_BYTES = _NODE.itemsize

# A node that a traversal has yet to visit, and the index of its first float in the buffer.
_STACK_ENTRY = np.dtype([("node", ADDRESS), ("length", np.int64), ("start", np.int64)])
# A traversal visits the shorter child first, so the lengths on its stack at least halve.
_MAX_STACK_DEPTH = 66

_MIN_ROW_CAPACITY = 4
_MAX_ROW_CAPACITY = 1 << 16


@jit_inline
def copy_floats(source: Address, target: Address, count: int) -> None:
    for index in range(count):
        as_int64_pointer(target)[index] = as_int64_pointer(source)[index]


@jit_inline
def get_length(state: Address) -> int:
    return _view_buffer(state).length


@jit_inline
def append_row(pool: Address, state: Address, width: int) -> Address:
    """Append `width` uninitialized floats, and return their address, or 0 if out of memory."""
    buffer = _view_buffer(state)
    if buffer.next_row == buffer.end:
        row_capacity = min(max(2 * buffer.row_capacity, _MIN_ROW_CAPACITY), _MAX_ROW_CAPACITY)
        if not _add_root(pool, state, row_capacity, width):
            return NULL_ADDRESS
    row = buffer.next_row
    buffer.next_row += 8 * width
    buffer.length += width
    return row


@jit_inline
def append_buffer(pool: Address, source_state: Address, target_state: Address) -> bool:
    """Append the floats of a source, which stays valid. Returns False if out of memory."""
    source = _view_buffer(source_state)
    target = _view_buffer(target_state)
    if source.length == 0:
        return True
    if target.length == 0:
        target.root = source.root
    elif _add_root(pool, target_state, 0, 0):
        root = _view_node(target.root)
        root.right = source.root
        root.right_length = source.length
    else:
        return False
    atomic_add(source.root, 1)
    target.length += source.length
    return True


@jit_function
def read_buffer(state: Address, output: Address) -> None:
    """Copy all of a buffer's floats to `output`, in order."""
    buffer = _view_buffer(state)
    stack = allocate_on_stack(_MAX_STACK_DEPTH, _STACK_ENTRY)
    depth = _push_node(stack, 0, buffer.root, buffer.length, 0)
    while depth:
        depth -= 1
        entry = stack[depth]
        node = _view_node(entry.node)
        child_length = node.left_length + node.right_length
        target = offset_address(output, 8 * (entry.start + child_length))
        copy_floats(entry.node + _NODE_BYTES, target, entry.length - child_length)
        depth = _push_children(stack, depth, node, entry.start)


@jit_function
def clear_buffer(state: Address) -> None:
    """Empty a buffer, and free the nodes to which nothing else refers."""
    buffer = _view_buffer(state)
    stack = allocate_on_stack(_MAX_STACK_DEPTH, _STACK_ENTRY)
    depth = _push_node(stack, 0, buffer.root, buffer.length, 0)
    while depth:
        depth -= 1
        node = stack[depth].node
        if atomic_add(node, -1) == 1:
            depth = _push_children(stack, depth, _view_node(node), 0)
            free_block(node)
    buffer.root = 0
    buffer.length = 0
    buffer.next_row = 0
    buffer.end = 0
    buffer.row_capacity = 0


@jit_inline
def _view_buffer(state: Address) -> Record:
    return view_array(state, 1, _BUFFER)[0]


@jit_inline
def _view_node(address: Address) -> Record:
    return view_array(address, 1, _NODE)[0]


@jit_function
def _add_root(pool: Address, state: Address, row_capacity: int, width: int) -> bool:
    """Make the root the left child of a new one of `row_capacity` rows. Returns False if out of memory."""
    buffer = _view_buffer(state)
    byte_count = _NODE_BYTES + 8 * row_capacity * width
    address = allocate_block(pool, state, byte_count)
    if address == 0:
        return False
    node = _view_node(address)
    node.reference_count = 1
    node.left = buffer.root
    node.left_length = buffer.length
    node.right = 0
    node.right_length = 0
    buffer.root = address
    buffer.next_row = address + _NODE_BYTES
    buffer.end = address + byte_count
    buffer.row_capacity = row_capacity
    return True


@jit_inline
def _push_node(stack: RecordArray, depth: int, node: Address, length: int, start: int) -> int:
    """Push `node` unless it is 0, and return the new depth."""
    if node == 0:
        return depth
    entry = stack[depth]
    entry.node = node
    entry.length = length
    entry.start = start
    return depth + 1


@jit_inline
def _push_children(stack: RecordArray, depth: int, node: Record, start: int) -> int:
    right_start = start + node.left_length
    if node.left_length < node.right_length:
        depth = _push_node(stack, depth, node.right, node.right_length, right_start)
        return _push_node(stack, depth, node.left, node.left_length, start)
    depth = _push_node(stack, depth, node.left, node.left_length, start)
    return _push_node(stack, depth, node.right, node.right_length, right_start)
