"""Operations on buffers and validity bitmaps."""

import numpy as np

from gaussmle.jit.decorators import jit_function, jit_inline
from gaussmle.jit.intrinsics import (
    as_uint8_pointer,
    get_address,
    view_array,
    wrapping_add,
    wrapping_multiply,
)
from gaussmle.jit.types import Address, Array, ValidityMask

_ONE_PER_BYTE = 0x0101010101010101
_BIT_K_OF_BYTE_K = 0x8040201008040201 - 2**64


@jit_inline
def get_bit(bitmap: Address, index: int) -> int:
    """Read a bit of an Arrow or DuckDB bitmap."""
    return (as_uint8_pointer(bitmap)[index >> 3] >> (index & 7)) & 1


@jit_inline
def fill_array(array: Array, value: float) -> None:
    for index in range(len(array)):
        array[index] = value


@jit_function
def apply_validity_bitmap(bitmap: Address, bit_offset: int, validity: ValidityMask) -> None:
    """Clear the bytes of `validity` whose rows `bitmap` marks as null. A `bitmap` of 0 has no nulls."""
    if bitmap == 0:
        return
    unaligned_count = min(-bit_offset & 7, len(validity))
    first_byte = (bit_offset + unaligned_count) >> 3
    words = view_array(
        get_address(validity, unaligned_count), (len(validity) - unaligned_count) >> 3, np.int64
    )
    for index in range(len(words)):
        # SWAR: broadcast the byte to eight lanes, keep bit k in lane k, and carry it to the lane's top bit.
        lanes = wrapping_multiply(as_uint8_pointer(bitmap)[first_byte + index], _ONE_PER_BYTE)
        words[index] &= (wrapping_add(lanes & _BIT_K_OF_BYTE_K, 0x7F * _ONE_PER_BYTE) >> 7) & _ONE_PER_BYTE
    # The rows before and after the whole bytes.
    for index in range(len(validity) - 8 * len(words)):
        row_index = index if index < unaligned_count else index + 8 * len(words)
        validity[row_index] &= get_bit(bitmap, bit_offset + row_index)
