"""C strings, and vectors of duckdb_string_t, in which DuckDB stores both VARCHARs and BIGNUMs."""

from typing import NamedTuple

import numpy as np

from gaussmle.duckdb import capi
from gaussmle.duckdb.records import COLUMN, ColumnKind, view_call
from gaussmle.errors import ErrorCode
from gaussmle.jit.buffers import get_bit
from gaussmle.jit.decorators import jit_inline
from gaussmle.jit.intrinsics import (
    allocate_on_stack,
    as_int32_pointer,
    as_int64_pointer,
    as_uint8_pointer,
    call_function_pointer,
    get_address,
    offset_address,
    view_array,
)
from gaussmle.jit.types import Address, ByteArray, Float64Array
from gaussmle.kernels.conversion import UNSIGNED

MAX_PARTS = 3  # the floats into which `convert_numbers` expands a number

# A duckdb_string_t is an int32 length, followed by a short string's bytes, or else by a prefix and a pointer.
_STRING_BYTES = 16
_MAX_INLINE_LENGTH = 12

_BIGNUM_HEADER_BYTES = 3
_MAX_BIGNUM_BYTES = 128  # of the magnitude; this covers the range of float64


class ByteSpan(NamedTuple):
    address: Address
    length: int


@jit_inline
def get_c_string_length(address: Address) -> int:
    length = 0
    while as_uint8_pointer(address)[length]:
        length += 1
    return length


@jit_inline
def read_duckdb_string(address: Address) -> ByteSpan:
    length = int(np.int64(as_int32_pointer(address)[0]))
    data = offset_address(address, 4) if length <= _MAX_INLINE_LENGTH else as_int64_pointer(address)[1]
    return ByteSpan(data, length)


@jit_inline
def find_name(names: Address, span: ByteSpan) -> int:
    """Return the index of the text at `span` in a null-terminated array of C strings, or -1."""
    text = view_array(span.address, span.length, np.uint8)
    name_index = 0
    while as_int64_pointer(names)[name_index]:
        name = as_uint8_pointer(as_int64_pointer(names)[name_index])
        prefix_length = 0
        while prefix_length < len(text) and 0 != name[prefix_length] == text[prefix_length]:
            prefix_length += 1
        if prefix_length == len(text) and name[prefix_length] == 0:
            return name_index
        name_index += 1
    return -1


def convert_strings(
    call_address: Address, column_address: Address, vector: Address, convert_numbers: Address, output: Address
) -> int:
    """Convert a vector of choices or BIGNUMs. `output` and the result are as for `convert_numbers`."""
    call = view_call(call_address)
    column = view_array(column_address, 1, COLUMN)[0]
    row_count = call.row_count
    validity = view_array(call.validity, row_count, np.uint8)
    strings = capi.vector_get_data(vector)
    bitmap = capi.vector_get_validity(vector)
    output_floats = view_array(output, MAX_PARTS * row_count, np.float64)
    parts = allocate_on_stack(MAX_PARTS, np.float64)
    magnitude = allocate_on_stack(_MAX_BIGNUM_BYTES, np.uint8)
    max_part_count = 1
    for row_index in range(row_count):
        part_count = 0
        if validity[row_index] and (bitmap == 0 or get_bit(bitmap, row_index)):
            string = offset_address(strings, _STRING_BYTES * row_index)
            if column.kind == ColumnKind.CHOICE.value:
                parts[0] = find_name(column.names, read_duckdb_string(string))
                part_count = 1
                if parts[0] < 0:
                    call.error_message = column.choice_message
                    call.error_string = string
                    return ErrorCode.INVALID_CHOICE.value
            else:
                part_count = _convert_bignum(read_duckdb_string(string), convert_numbers, magnitude, parts)
                if part_count < 0:
                    return part_count
        for part_index in range(MAX_PARTS):
            part = parts[part_index] if part_index < part_count else 0.0
            output_floats[part_index * row_count + row_index] = part
        max_part_count = max(max_part_count, part_count)
    return max_part_count


@jit_inline
def _convert_bignum(
    span: ByteSpan, convert_numbers: Address, magnitude: ByteArray, parts: Float64Array
) -> int:
    """Write a BIGNUM's `parts`, and return their count or an ErrorCode. `magnitude` is scratch space.

    After the header comes the big-endian magnitude. A negative number has all its bits inverted.
    """
    bignum = view_array(span.address, span.length, np.uint8)
    byte_count = len(bignum) - _BIGNUM_HEADER_BYTES
    if byte_count > len(magnitude):
        return ErrorCode.TOO_MANY_DIGITS.value
    is_negative = bignum[0] & 0x80 == 0
    inversion_mask = 0xFF if is_negative else 0
    width = (byte_count + 7) & -8
    for index in range(width):
        magnitude[index] = bignum[len(bignum) - 1 - index] ^ inversion_mask if index < byte_count else 0
    part_count = call_function_pointer(
        convert_numbers, UNSIGNED, width, 0, get_address(magnitude, 0), 0, 1, get_address(parts, 0)
    )
    if is_negative:
        for index in range(part_count):
            parts[index] = -parts[index]
    return part_count
