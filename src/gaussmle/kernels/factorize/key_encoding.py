"""Encodes a key of up to 8 bytes as one word: an int64 that is equal exactly for equal keys."""

import numpy as np
import pyarrow as pa

from gaussmle.jit.buffers import get_bit
from gaussmle.jit.decorators import jit_function, jit_inline
from gaussmle.jit.intrinsics import as_int64_pointer, get_address, view_array
from gaussmle.jit.types import Address, BoolArray, Int32Array, Int64Array
from gaussmle.kernels.arrow import from_numpy
from gaussmle.kernels.conversion import FLOAT, SIGNED, UNSIGNED, widen_to_int64
from gaussmle.kernels.cursor import Cursor, ExportedColumn, get_data_address

# The storage kinds that keys have in addition to those of numbers. The last three are byte strings.
BOOLEAN = FLOAT + 1
STRING_OFFSETS = FLOAT + 2
STRING_VIEWS = FLOAT + 3
FIXED_SIZE_BINARY = FLOAT + 4

# The kind and the width of the types that have no byte width of their own.
_STORAGE_BY_TYPE = {
    pa.string_view(): (STRING_VIEWS, 16),
    pa.binary_view(): (STRING_VIEWS, 16),
    pa.string(): (STRING_OFFSETS, 4),
    pa.binary(): (STRING_OFFSETS, 4),
    pa.large_string(): (STRING_OFFSETS, 8),
    pa.large_binary(): (STRING_OFFSETS, 8),
    pa.bool_(): (BOOLEAN, 1),
}

_FLOAT64_INFINITY_BITS = 0x7FF << 52
_FLOAT32_INFINITY_BITS = 0xFF << 23
_FLOAT16_INFINITY_BITS = 0x1F << 10


def export_key(key: pa.ChunkedArray) -> ExportedColumn:
    """Export a flat column, as `normalize_key` returns it."""
    dtype = key.type
    if dtype in _STORAGE_BY_TYPE:
        return ExportedColumn(key, *_STORAGE_BY_TYPE[dtype])
    if dtype.byte_width not in (1, 2, 4, 8):
        kind = FIXED_SIZE_BINARY
    elif pa.types.is_floating(dtype):
        kind = FLOAT
    elif pa.types.is_unsigned_integer(dtype):
        kind = UNSIGNED
    else:
        kind = SIGNED
    return ExportedColumn(key, kind, dtype.byte_width)


def export_ids(ids: Int32Array) -> ExportedColumn:
    """Export group ids as a key column."""
    return ExportedColumn(pa.chunked_array([from_numpy(ids)]), SIGNED, ids.itemsize)


@jit_inline
def is_string_kind(kind: int) -> bool:
    """Test whether a key is a byte string, which `string_encoding` encodes in several words."""
    return kind >= STRING_OFFSETS


@jit_function
def encode_words(cursor: Cursor, output: Int64Array) -> Address:
    """Return the address of the words of `len(output)` rows. The word of a null is arbitrary.

    The words are in `output`, unless the column's own buffer already holds them.
    """
    if cursor.kind == BOOLEAN:
        bitmap = as_int64_pointer(cursor.buffers)[1]
        for row_index in range(len(output)):
            output[row_index] = get_bit(bitmap, cursor.buffer_index + row_index)
        return get_address(output, 0)
    address = widen_to_int64(cursor.kind, cursor.width, get_data_address(cursor), output)
    if cursor.kind != FLOAT:
        return address
    _canonicalize_floats(view_array(address, len(output), np.int64), cursor.width, output)
    return get_address(output, 0)


@jit_inline
def _canonicalize_floats(words: Int64Array, width: int, output: Int64Array) -> None:
    """Map -0.0 to 0.0, and every NaN to the same quiet NaN. `words` are the bits of `width`-byte floats."""
    magnitude_mask = ~(-1 << (8 * width - 1))
    if width == 8:
        infinity = _FLOAT64_INFINITY_BITS
    elif width == 4:
        infinity = _FLOAT32_INFINITY_BITS
    else:
        infinity = _FLOAT16_INFINITY_BITS
    quiet_nan = infinity | infinity >> 1
    for row_index in range(len(output)):
        magnitude = words[row_index] & magnitude_mask
        output[row_index] = 0 if magnitude == 0 else quiet_nan if magnitude > infinity else words[row_index]


def decode_words(key: ExportedColumn, words: Int64Array, is_null: BoolArray | None) -> pa.ChunkedArray:
    """Invert `encode_words`."""
    return pa.chunked_array([from_numpy(np.ascontiguousarray(words, f"i{key.width}"), is_null, key.type)])
