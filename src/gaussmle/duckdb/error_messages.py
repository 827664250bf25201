"""Formats the message of a failed CALL, in compiled code, so that an error does not need the GIL."""

import numpy as np

from gaussmle.duckdb import capi
from gaussmle.duckdb.records import view_call, view_column, view_function
from gaussmle.duckdb.strings import ByteSpan, get_c_string_length, read_duckdb_string
from gaussmle.jit.decorators import jit_function, jit_inline
from gaussmle.jit.intrinsics import (
    allocate_on_stack,
    as_int64_pointer,
    get_address,
    noinline,
    view_array,
)
from gaussmle.jit.types import Address, ByteArray, Record

MAX_MESSAGE_BYTES = 1024

_MAX_STRING_VALUE_BYTES = 80
_NAME_SEPARATOR = np.frombuffer(b": ", np.uint8)
_QUOTE = np.frombuffer(b"'", np.uint8)


@jit_inline
def save_error_row(call: Record, row_index: int) -> None:
    """Copy a row of `call.inputs` to `call.error_row`."""
    call.has_error_row = True
    for input_index in range(view_function(call.function).input_count):
        address = call.inputs[input_index]
        if address:
            call.error_row[input_index] = view_array(address, call.row_count, np.float64)[row_index]


def format_error(call_address: Address, error_code: int, output: Address) -> int:
    """Write a C string of at most MAX_MESSAGE_BYTES, such as "gauss_fit: weights must be ..., got -1.0"."""
    call = view_call(call_address)
    function = view_function(call.function)
    buffer = view_array(output, MAX_MESSAGE_BYTES, np.uint8)
    message = call.error_message or as_int64_pointer(function.error_messages)[-error_code]
    length = _append_c_string(buffer, 0, function.name)
    length = _append_bytes(buffer, length, get_address(_NAME_SEPARATOR, 0), len(_NAME_SEPARATOR))
    length = _append_c_string(buffer, length, message)
    if call.error_string:
        text = read_duckdb_string(call.error_string)
        length = _append_bytes(buffer, length, get_address(_QUOTE, 0), len(_QUOTE))
        length = _append_bytes(buffer, length, text.address, _truncate_span(text, _MAX_STRING_VALUE_BYTES))
        length = _append_bytes(buffer, length, get_address(_QUOTE, 0), len(_QUOTE))
    double_value = allocate_on_stack(1, np.int64)
    for column_index in range(function.column_count):
        column = view_column(function, column_index)
        if call.has_error_row and column.error_code == error_code:
            double_value[0] = capi.create_double(call.error_row[column.input_index])
            digits = capi.get_varchar(double_value[0])
            length = _append_c_string(buffer, length, column.value_label)
            length = _append_c_string(buffer, length, digits)
            capi.free(digits)
            capi.destroy_value(get_address(double_value, 0))
    buffer[length] = 0
    return 0


@jit_function
def _truncate_span(span: ByteSpan, max_length: int) -> int:
    """Return the length of the longest prefix within `max_length` that has whole UTF-8 characters."""
    text = view_array(span.address, span.length, np.uint8)
    length = min(len(text), max_length)
    while 0 < length < len(text) and text[length] & 0xC0 == 0x80:
        length -= 1
    return length


@jit_function
def _append_bytes(buffer: ByteArray, length: int, address: Address, byte_count: int) -> int:
    """Append what fits after the first `length` bytes and before a terminator, and return the new length."""
    noinline()
    text = view_array(address, byte_count, np.uint8)
    copied_count = _truncate_span(ByteSpan(address, byte_count), len(buffer) - 1 - length)
    for index in range(copied_count):
        buffer[length + index] = text[index]
    return length + copied_count


@jit_function
def _append_c_string(buffer: ByteArray, length: int, address: Address) -> int:
    return _append_bytes(buffer, length, address, get_c_string_length(address))
