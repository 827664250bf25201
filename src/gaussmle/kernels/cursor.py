"""Zero-copy reading of chunked Arrow columns from compiled code, through the Arrow C data interface."""

import weakref
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gaussmle.errors import ErrorCode
from gaussmle.jit.buffers import apply_validity_bitmap, fill_array
from gaussmle.jit.decorators import jit_entry_point, jit_inline
from gaussmle.jit.intrinsics import as_int64_pointer, call_function_pointer, get_address, get_capsule_pointer
from gaussmle.jit.types import NULL_ADDRESS, Address, Int64Array, Record, RecordArray, ValidityMask

# The C structs are read as arrays of int64. These are the indices of ArrowArray's members, and its size.
_LENGTH = 0
_NULL_COUNT = 1
_OFFSET = 2
_BUFFERS = 5
_RELEASE = 8
_ARROW_ARRAY_WORDS = 10
# The index of ArrowArrayStream.get_next.
_GET_NEXT = 1

# One thread's position in a column. It moves only forward. All zeros stands for an absent column.
CURSOR = np.dtype(
    [
        ("chunk", np.int64),  # the address of the current ArrowArray
        ("kind", np.int64),  # a storage kind of `conversion` or `key_encoding`
        ("width", np.int64),  # bytes per row in the data buffer
        ("scale", np.int64),  # of a decimal
        ("has_nulls", np.int64),  # in any chunk
        # `seek_cursor` sets the remaining fields.
        ("chunk_start", np.int64),  # the row index at which the current chunk starts
        ("buffer_index", np.int64),  # of the current row, in the chunk's buffers
        ("buffers", np.int64),  # the address of the chunk's array of buffer addresses
        ("validity_bitmap", np.int64),  # its address, or 0 if the chunk has no nulls
    ],
    align=True,
)
type Cursor = Record
type CursorArray = RecordArray

_ABSENT_CURSOR = np.zeros((), CURSOR).item()
_INITIAL_POSITION = (0, 0, 0, 0)


class ExportedColumn:
    """A column's chunks as consecutive ArrowArray structs, so that Python does no work per chunk."""

    def __init__(self, array: pa.ChunkedArray, kind: int, width: int, scale: int = 0) -> None:
        self.type = array.type
        self.kind = kind
        self.width = width
        self.has_nulls: bool = array.null_count > 0
        # The extra struct stays zero, so that a column without chunks has an address too.
        self._chunks = np.zeros((array.num_chunks + 1, _ARROW_ARRAY_WORDS), np.int64)
        self.initial_cursor = (
            self._chunks.ctypes.data,
            kind,
            width,
            scale,
            self.has_nulls,
            *_INITIAL_POSITION,
        )
        capsule = array.__arrow_c_stream__()
        stream = get_capsule_pointer(capsule, b"arrow_array_stream")
        status = _export_or_release_chunks(stream, self._chunks)
        # At exit, a background task may still be reading the chunks.
        weakref.finalize(self, _export_or_release_chunks, NULL_ADDRESS, self._chunks).atexit = False
        if status != ErrorCode.OK:
            raise MemoryError(f"Arrow could not export a column of type {self.type}")


def create_cursors(columns: Sequence[ExportedColumn | None]) -> CursorArray:
    """Create a cursor at the first row of each column. The columns must outlive their cursors."""
    return np.array([column.initial_cursor if column else _ABSENT_CURSOR for column in columns], CURSOR)


@jit_entry_point
def _export_or_release_chunks(stream: Address, chunks: Int64Array) -> int:
    """Fill `chunks` from an ArrowArrayStream, or release them if `stream` is 0. Returns an ErrorCode.

    One function does both, so that a finalizer never triggers a compilation.
    """
    for chunk_index in range(len(chunks) - 1):
        chunk = get_address(chunks[chunk_index], 0)
        if stream:
            get_next = as_int64_pointer(stream)[_GET_NEXT]
            if np.int32(call_function_pointer(get_next, stream, chunk)):  # it returns a C int
                return ErrorCode.OUT_OF_MEMORY.value
        elif chunks[chunk_index, _RELEASE]:
            call_function_pointer(chunks[chunk_index, _RELEASE], chunk)
    return ErrorCode.OK.value


@jit_inline
def seek_cursor(cursor: Cursor, row_index: int, max_row_count: int) -> int:
    """Advance to `row_index`. Returns the number of rows left in its chunk, at most `max_row_count`."""
    if cursor.chunk == 0:
        return max_row_count
    while row_index >= cursor.chunk_start + as_int64_pointer(cursor.chunk)[_LENGTH]:
        cursor.chunk_start += as_int64_pointer(cursor.chunk)[_LENGTH]
        cursor.chunk += 8 * _ARROW_ARRAY_WORDS
    chunk = as_int64_pointer(cursor.chunk)
    cursor.buffer_index = chunk[_OFFSET] + row_index - cursor.chunk_start
    cursor.buffers = chunk[_BUFFERS]
    cursor.validity_bitmap = as_int64_pointer(cursor.buffers)[0] if chunk[_NULL_COUNT] else 0
    return min(max_row_count, cursor.chunk_start + chunk[_LENGTH] - row_index)


@jit_inline
def seek_cursors(cursors: CursorArray, row_index: int, max_row_count: int) -> int:
    """Advance all cursors. Returns the number of rows that are contiguous in every column."""
    row_count = max_row_count
    for column_index in range(len(cursors)):
        row_count = seek_cursor(cursors[column_index], row_index, row_count)
    return row_count


@jit_inline
def get_data_address(cursor: Cursor) -> Address:
    """Return the address of the current row in the data buffer, or 0 if the column is absent."""
    if cursor.chunk == 0:
        return NULL_ADDRESS
    return as_int64_pointer(cursor.buffers)[1] + cursor.buffer_index * cursor.width


@jit_inline
def read_validity(cursor: Cursor, validity: ValidityMask) -> None:
    """Fill `validity` for the rows that start at the cursor."""
    fill_array(validity, 1)
    apply_validity_bitmap(cursor.validity_bitmap, cursor.buffer_index, validity)
