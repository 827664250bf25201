"""Encodes a byte string as three int64 words, which are modeled on an Arrow string view.

                    head                     hash                                 address
    null            -1                       0                                    unused
    up to 12 bytes  length, bytes 0 to 3     (bytes 4 to 11) XOR hash(head)       unused
    longer          length                   hash of all bytes                    of the bytes

A short string is zero-padded and fully determined by its first two words, since the XOR can be inverted. For
a long string, equal words must be confirmed by comparing the bytes. No function reads past a buffer's end.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba import types

from gaussmle.jit.buffers import get_bit
from gaussmle.jit.decorators import jit_entry_point, jit_function, jit_inline
from gaussmle.jit.intrinsics import (
    I64,
    PREFETCH_DISTANCE,
    as_int32_pointer,
    as_int64_pointer,
    as_uint8_pointer,
    define_intrinsic,
    get_address,
    noinline,
    prefetch,
    view_array,
    wrapping_multiply,
)
from gaussmle.jit.types import NULL_ADDRESS, Address, ByteArray, Int64Array
from gaussmle.kernels.arrow import build_validity_bitmap
from gaussmle.kernels.cursor import Cursor, ExportedColumn, get_data_address
from gaussmle.kernels.factorize.key_encoding import FIXED_SIZE_BINARY, STRING_OFFSETS, STRING_VIEWS

# The indices of a string's words.
HEAD_WORD = 0
HASH_WORD = 1
ADDRESS_WORD = 2
WORDS_PER_STRING = 3

_MAX_INLINE_LENGTH = 12
_NULL_HEAD = -1
# Row `length` has the bits of the first two words that a string of that length uses.
_INLINE_MASKS = np.array(
    [
        np.frombuffer((b"\xff" * (4 + length)).ljust(16, b"\0"), np.int64)
        for length in range(_MAX_INLINE_LENGTH + 1)
    ]
)

# An Arrow view is four int32s. These are their indices; a short string's bytes replace the last three.
_VIEW_BYTES = 16
_VIEW_LENGTH = 0
_VIEW_BUFFER_INDEX = 2
_VIEW_OFFSET = 3
# The buffers of a string array are the validity bitmap, the offsets or views, and then the bytes.
_FIRST_BYTE_BUFFER = 2

_UTF8_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_MAX_CHUNK_BYTES = 1 << 30  # within the range of 32-bit offsets
_PREFETCH_BYTES = 4096
_PREFETCH_STRINGS = PREFETCH_DISTANCE // 2


class Seeds(NamedTuple):
    """The random parameters of the hash functions."""

    first: int
    second: int


class StringWords(NamedTuple):
    """The words of a vector of strings."""

    heads: Int64Array
    hashes: Int64Array
    addresses: Int64Array


@define_intrinsic(types.int64, types.int64, types.int64)
def folded_multiply(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """XOR the two halves of the 128-bit product. This is the mixing step of wyhash and foldhash."""
    int128 = ir.IntType(128)
    product = builder.mul(builder.zext(left, int128), builder.zext(right, int128))
    return builder.xor(builder.trunc(product, I64), builder.trunc(builder.lshr(product, int128(64)), I64))


@jit_inline
def hash_word(word: int, seeds: Seeds) -> int:
    return folded_multiply(word ^ seeds.first, seeds.second)


@jit_function
def encode_strings(cursor: Cursor, output: StringWords, seeds: Seeds) -> bool:
    """Encode the rows that start at `cursor`. Returns whether any of the strings is long."""
    noinline()
    if cursor.kind != STRING_VIEWS or cursor.validity_bitmap:
        return _encode_each_string(cursor, cursor.kind, cursor.validity_bitmap, output, seeds)
    if _try_encode_inline_views(cursor, output, seeds):
        return False
    # The constant arguments give the most common layout a loop without the tests for the others.
    return _encode_each_string(cursor, STRING_VIEWS, NULL_ADDRESS, output, seeds)


@jit_inline
def _try_encode_inline_views(cursor: Cursor, output: StringWords, seeds: Seeds) -> bool:
    """Encode non-null views without branches. Returns whether all were short; if not, `output` is invalid."""
    heads = output.heads
    hashes = output.hashes
    views = view_array(get_data_address(cursor), 2 * len(heads), np.int64)
    if np.int32(views[0]) > _MAX_INLINE_LENGTH:
        return False
    sign_bits = 0  # negative once a length exceeds the maximum
    for row_index in range(len(heads)):
        head = views[2 * row_index]
        hashes[row_index] = views[2 * row_index + 1] ^ hash_word(head, seeds)
        heads[row_index] = head
        sign_bits |= _MAX_INLINE_LENGTH - (head & 0xFFFFFFFF)
    return sign_bits >= 0


@jit_inline
def _encode_each_string(
    cursor: Cursor, kind: int, validity_bitmap: Address, output: StringWords, seeds: Seeds
) -> bool:
    heads = output.heads
    hashes = output.hashes
    data = get_data_address(cursor)
    width = cursor.width
    buffers = cursor.buffers
    first_bit = cursor.buffer_index
    # The end of the memory that contains this vector's short strings.
    if kind == STRING_OFFSETS:
        end = as_int64_pointer(buffers)[_FIRST_BYTE_BUFFER] + _read_offset(data, width, len(heads))
    else:
        end = data + len(heads) * width
    has_long_strings = False
    for row_index in range(len(heads)):
        # The view of a null may point anywhere, so it must not be read.
        if validity_bitmap and not get_bit(validity_bitmap, first_bit + row_index):
            heads[row_index] = _NULL_HEAD
            hashes[row_index] = 0
            continue
        start, length = _locate_string(kind, width, data, buffers, row_index)
        if length > _MAX_INLINE_LENGTH:
            prefetch(start + _PREFETCH_BYTES)
            hashes[row_index] = _hash_long_string(start, length, seeds)
            heads[row_index] = length
            output.addresses[row_index] = start
            has_long_strings = True
        else:
            head, suffix = _pack_short_string(start, length, end)
            heads[row_index] = head
            hashes[row_index] = suffix ^ hash_word(head, seeds)
    return has_long_strings


@jit_inline
def _locate_string(kind: int, width: int, data: Address, buffers: Address, row_index: int) -> tuple[int, int]:
    """Return the address and the length of a string's bytes."""
    if kind == STRING_OFFSETS:
        offset = _read_offset(data, width, row_index)
        length = _read_offset(data, width, row_index + 1) - offset
        return as_int64_pointer(buffers)[_FIRST_BYTE_BUFFER] + offset, length
    if kind == STRING_VIEWS:
        view_address = data + _VIEW_BYTES * row_index
        view = as_int32_pointer(view_address)
        length = np.int64(view[_VIEW_LENGTH]).item()
        if length <= _MAX_INLINE_LENGTH:
            return view_address + 4, length
        buffer = as_int64_pointer(buffers)[_FIRST_BYTE_BUFFER + view[_VIEW_BUFFER_INDEX]]
        return buffer + view[_VIEW_OFFSET], length
    return data + row_index * width, width


@jit_inline
def _read_offset(offsets: Address, width: int, index: int) -> int:
    return as_int32_pointer(offsets)[index] if width == 4 else as_int64_pointer(offsets)[index]


@jit_inline
def _pack_short_string(start: int, length: int, end: int) -> tuple[int, int]:
    """Return the head, and bytes 4 to 11. Memory from the address `end` onward is not read."""
    if start + _MAX_INLINE_LENGTH <= end:
        head = length | np.int64(as_int32_pointer(start)[0]).item() << 32
        suffix = as_int64_pointer(start + 4)[0]
        return head & _INLINE_MASKS[np.uint64(length), 0], suffix & _INLINE_MASKS[np.uint64(length), 1]
    head = length
    suffix = 0
    for byte_index in range(length):
        byte = np.int64(as_uint8_pointer(start)[byte_index]).item()
        if byte_index < 4:
            head |= byte << 8 * (byte_index + 4)
        else:
            suffix |= byte << 8 * (byte_index - 4)
    return head, suffix


@jit_inline
def _hash_long_string(start: int, length: int, seeds: Seeds) -> int:
    """Hash 16 bytes at a time, and then two words that cover the end and may overlap earlier bytes."""
    state = wrapping_multiply(seeds.first, 2 * length + 1)
    offset = 0
    while offset < length - 16:
        words = as_int64_pointer(start + offset)
        state = folded_multiply(words[0] ^ state, words[1] ^ seeds.second)
        offset += 16
    second_last_word = as_int64_pointer(start + max(length - 16, 0))[0]
    last_word = as_int64_pointer(start + length - 8)[0]
    return folded_multiply(second_last_word ^ state, last_word ^ seeds.second)


@jit_function
def match_long_strings(
    strings: StringWords, group_ids: Int64Array, stored_keys: Int64Array, word_index: int, use_prefetch: bool
) -> bool:
    """Test whether each long string equals the bytes at the address `stored_keys[group_id, word_index]`.

    Requires that their heads, and so their lengths, are equal.
    """
    noinline()
    heads = strings.heads
    differing_bits = 0
    for row_index in range(len(heads)):
        prefetch_index = row_index + _PREFETCH_STRINGS
        if use_prefetch and prefetch_index < len(heads):
            prefetch_address = stored_keys[np.uint64(group_ids[prefetch_index]), np.uint64(word_index)]
            prefetch(prefetch_address)
            prefetch(prefetch_address + np.int32(heads[prefetch_index]) - 1)
        length = int(np.int32(heads[row_index]))
        if length > _MAX_INLINE_LENGTH:
            address = strings.addresses[row_index]
            stored_address = stored_keys[np.uint64(group_ids[row_index]), np.uint64(word_index)]
            offset = 0
            while offset < length - 16 and differing_bits == 0:
                differing_bits |= _xor_words(address, stored_address, offset)
                differing_bits |= _xor_words(address, stored_address, offset + 8)
                offset += 16
            differing_bits |= _xor_words(address, stored_address, max(length - 16, 0))
            differing_bits |= _xor_words(address, stored_address, length - 8)
    return differing_bits == 0


@jit_inline
def _xor_words(left: Address, right: Address, byte_offset: int) -> int:
    return as_int64_pointer(left + byte_offset)[0] ^ as_int64_pointer(right + byte_offset)[0]


def decode_strings(key: ExportedColumn, rows: Int64Array, first_word: int, seeds: Seeds) -> pa.ChunkedArray:
    """Invert `encode_strings` for the words that start at `rows[:, first_word]`."""
    lengths = rows[:, first_word + HEAD_WORD].astype(np.int32)  # -1 for a null
    rows_per_chunk = max(1, _MAX_CHUNK_BYTES // int(lengths.max(initial=1)))
    chunks = []
    for start in range(0, len(rows) or 1, rows_per_chunk):
        chunk_lengths = lengths[start : start + rows_per_chunk]
        offsets = np.cumulative_sum(chunk_lengths.clip(0), dtype=np.int64, include_initial=True)
        data = np.empty(offsets[-1] + _MAX_INLINE_LENGTH, np.uint8)
        _copy_string_bytes(rows[start : start + rows_per_chunk], first_word, seeds, offsets, data)
        bitmap = build_validity_bitmap(chunk_lengths == _NULL_HEAD)
        buffers = [bitmap, pa.py_buffer(offsets), pa.py_buffer(data)]
        strings = pa.Array.from_buffers(pa.large_binary(), len(chunk_lengths), buffers)
        chunks.append(_cast_to_key_type(strings, key))
    return pa.chunked_array(chunks)


def _cast_to_key_type(strings: pa.LargeBinaryArray, key: ExportedColumn) -> pa.Array:
    if key.kind == FIXED_SIZE_BINARY:
        return strings.cast(pa.binary(key.width)).view(key.type)
    if key.type in _UTF8_TYPES:
        strings = strings.view(pa.large_string())  # unlike a cast, this does not validate the UTF-8 again
    return strings.cast(key.type)


@jit_entry_point
def _copy_string_bytes(
    rows: Int64Array, first_word: int, seeds: Seeds, offsets: Int64Array, output: ByteArray
) -> None:
    """A short string always writes 12 bytes, so `output` needs that much padding."""
    for row_index in range(len(rows)):
        length = offsets[row_index + 1] - offsets[row_index]
        destination = get_address(output, offsets[row_index])
        if length <= _MAX_INLINE_LENGTH:
            head = rows[row_index, first_word + HEAD_WORD]
            suffix = rows[row_index, first_word + HASH_WORD] ^ hash_word(head, seeds)
            as_int32_pointer(destination)[0] = head >> 32
            as_int64_pointer(destination + 4)[0] = suffix
        else:
            prefetch(rows[min(row_index + _PREFETCH_STRINGS, len(rows) - 1), first_word + ADDRESS_WORD])
            source = rows[row_index, first_word + ADDRESS_WORD]
            for word_start in range(0, length, 8):
                offset = min(word_start, length - 8)
                as_int64_pointer(destination + offset)[0] = as_int64_pointer(source + offset)[0]
