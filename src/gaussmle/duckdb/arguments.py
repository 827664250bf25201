"""Converts the arguments in a DuckDB data chunk to arrays of float64s.

Most parameters are declared as ANY, and the C API has no bind callback for aggregates. So the types of the
vectors are inspected for each chunk.
"""

from typing import NamedTuple

import numpy as np

from gaussmle.core.schema import Fit
from gaussmle.duckdb import capi
from gaussmle.duckdb.lazy_callbacks import load_callback
from gaussmle.duckdb.records import COLUMN, ColumnKind, view_call, view_function
from gaussmle.duckdb.strings import MAX_PARTS, ByteSpan, find_name, get_c_string_length
from gaussmle.errors import ErrorCode
from gaussmle.jit.buffers import apply_validity_bitmap, fill_array, get_bit
from gaussmle.jit.decorators import jit_function, jit_inline
from gaussmle.jit.intrinsics import (
    allocate_on_stack,
    as_int64_pointer,
    call_function_pointer,
    get_address,
    offset_address,
    view_array,
)
from gaussmle.jit.types import NULL_ADDRESS, Address, Int64Array, Record
from gaussmle.kernels.conversion import FLOAT, SIGNED, UNSIGNED

_INTEGER_WIDTHS = {"TINYINT": 1, "SMALLINT": 2, "INTEGER": 4, "BIGINT": 8, "HUGEINT": 16}
_STORAGE_BY_NAME = {
    "BOOLEAN": (UNSIGNED, 1),
    "FLOAT": (FLOAT, 4),
    **{name: (SIGNED, width) for name, width in _INTEGER_WIDTHS.items()},
    **{f"U{name}": (UNSIGNED, width) for name, width in _INTEGER_WIDTHS.items()},
}
# By type id, the arguments for `convert_numbers`. A type that it cannot convert has a width of 0.
_STORAGE_KINDS, _STORAGE_WIDTHS = np.array(
    [_STORAGE_BY_NAME.get(name, (0, 0)) for name in capi.TYPE_NAMES]
).T.copy()

_FIT_FIELD_COUNT = len(Fit._fields)
_MISSING_FIELD = -1
_UPPERCASE_A = ord("A")
_UPPERCASE_Z = ord("Z")
_LOWERCASE_BIT = 0x20

_OK = ErrorCode.OK.value
_INVALID_TYPE = ErrorCode.INVALID_TYPE.value


class VectorType(NamedTuple):
    type_id: int
    storage_type_id: int  # differs for a decimal, which is stored as an integer
    scale: int


def read_arguments(call_address: Address) -> int:
    """Convert `call.chunk` to `call.inputs` and `call.validity`, and return an ErrorCode."""
    call = view_call(call_address)
    function = view_function(call.function)
    columns = view_array(function.columns, function.column_count, COLUMN)
    column_bytes = 8 * MAX_PARTS * call.row_count
    if not _allocate_scratch_buffer(call, column_bytes * len(columns)):
        return ErrorCode.OUT_OF_MEMORY.value
    field_vectors = allocate_on_stack(_FIT_FIELD_COUNT, np.int64)
    mean_low_parts = NULL_ADDRESS
    for column_index in range(len(columns)):
        column = columns[column_index]
        vector = NULL_ADDRESS
        if column.argument_index < function.argument_count:
            vector = capi.data_chunk_get_vector(call.chunk, column.argument_index)
        if column.kind == ColumnKind.FIT_N.value and _find_fields(call, column, vector, field_vectors) != _OK:
            return _INVALID_TYPE
        if column.kind >= ColumnKind.FIT_N.value:
            vector = field_vectors[column.kind - ColumnKind.FIT_N.value]
            if vector == _MISSING_FIELD:
                if column.missing_field_message:
                    call.error_message = column.missing_field_message
                    return _INVALID_TYPE
                vector = NULL_ADDRESS
        output = offset_address(call.scratch_buffer, column_bytes * column_index)
        part_count = _read_column(call_address, get_address(columns, column_index), vector, output)
        if part_count < 0:
            return part_count
        low_parts = offset_address(output, 8 * call.row_count) if part_count > 1 else NULL_ADDRESS
        if column.kind == ColumnKind.FIT_MEAN.value:
            mean_low_parts = low_parts
        elif column.kind == ColumnKind.FIT_MEAN_CORRECTION.value and mean_low_parts:
            _add_to_mean_correction(call, column.input_index, mean_low_parts)
    validity = view_array(call.validity, call.row_count, np.uint8)
    are_all_valid = 1
    for row_index in range(len(validity)):
        are_all_valid &= validity[row_index]
    call.has_nulls = are_all_valid == 0
    return _OK


@jit_function
def get_vector_type(vector: Address) -> VectorType:
    logical_type = allocate_on_stack(1, np.int64)
    logical_type[0] = capi.vector_get_column_type(vector)
    type_id = capi.get_type_id(logical_type[0]) & capi.ENUM_MASK
    if type_id >= capi.TYPE_COUNT:
        type_id = capi.UNKNOWN
    storage_type_id = type_id
    scale = 0
    if type_id == capi.DECIMAL:
        storage_type_id = capi.decimal_internal_type(logical_type[0]) & capi.ENUM_MASK
        scale = capi.decimal_scale(logical_type[0]) & 0xFF
    capi.destroy_logical_type(get_address(logical_type, 0))
    return VectorType(type_id, storage_type_id, scale)


@jit_inline
def _allocate_scratch_buffer(call: Record, input_bytes: int) -> bool:
    """Allocate the inputs, the null masks and the validity mask on the heap, since the stack may be small."""
    row_count = call.row_count
    # One more byte, since malloc(0) may return a null pointer.
    call.scratch_buffer = capi.malloc(input_bytes + 3 * row_count + 1)
    if call.scratch_buffer == 0:
        return False
    call.null_masks = call.scratch_buffer + input_bytes
    call.validity = call.null_masks + 2 * row_count
    fill_array(view_array(call.validity, row_count, np.uint8), 1)
    return True


@jit_function
def _find_fields(call: Record, column: Record, vector: Address, field_vectors: Int64Array) -> int:
    """Look up the child vectors of a fit argument by name, and return an ErrorCode."""
    type_id = get_vector_type(vector).type_id
    logical_type = allocate_on_stack(1, np.int64)
    if type_id == capi.NULL:
        fill_array(field_vectors, vector)  # an untyped NULL is read as a struct of them
        return _OK
    if type_id != capi.STRUCT:
        call.error_message = as_int64_pointer(column.fit_type_messages)[type_id]
        return _INVALID_TYPE
    if column.skips_nulls:
        validity = view_array(call.validity, call.row_count, np.uint8)
        apply_validity_bitmap(capi.vector_get_validity(vector), 0, validity)
    fill_array(field_vectors, _MISSING_FIELD)
    has_names = False
    logical_type[0] = capi.vector_get_column_type(vector)
    for child_index in range(capi.struct_type_child_count(logical_type[0])):
        name_address = capi.struct_type_child_name(logical_type[0], child_index)
        name = view_array(name_address, get_c_string_length(name_address), np.uint8)
        has_names |= len(name) > 0
        for index in range(len(name)):
            if _UPPERCASE_A <= name[index] <= _UPPERCASE_Z:  # SQL identifiers are case-insensitive
                name[index] |= _LOWERCASE_BIT
        field_index = find_name(column.names, ByteSpan(name_address, len(name)))
        if field_index >= 0:
            field_vectors[field_index] = capi.struct_vector_get_child(vector, child_index)
        capi.free(name_address)
    capi.destroy_logical_type(get_address(logical_type, 0))
    if not has_names:
        call.error_message = column.unnamed_fields_message
        return _INVALID_TYPE
    return _OK


@jit_function
def _read_column(call_address: Address, column_address: Address, vector: Address, output: Address) -> int:
    """Set a column's `call.inputs`, and return the number of parts per value or an ErrorCode.

    `vector` is 0 for an omitted argument or field. `output` has space for MAX_PARTS arrays of floats.
    """
    call = view_call(call_address)
    column = view_array(column_address, 1, COLUMN)[0]
    row_count = call.row_count
    validity = view_array(call.validity, row_count, np.uint8)
    vector_type = get_vector_type(vector) if vector else VectorType(capi.NULL, capi.NULL, 0)
    high_parts = output
    low_parts = offset_address(output, 8 * row_count)
    part_count = 1
    if vector_type.type_id == capi.NULL:
        fill_array(view_array(output, row_count, np.float64), column.null_value if vector else column.default)
        if vector and column.skips_nulls:
            fill_array(validity, 0)
    else:
        bitmap = capi.vector_get_validity(vector)
        if column.skips_nulls:
            apply_validity_bitmap(bitmap, 0, validity)
        if vector_type.type_id == capi.DOUBLE:
            high_parts = capi.vector_get_data(vector)  # zero-copy
        else:
            part_count = _convert_vector(call_address, column_address, vector, vector_type, output)
            if part_count < 0:
                return part_count
        if bitmap and not column.skips_nulls:
            _replace_nulls(row_count, bitmap, column.null_value, high_parts, output)
            high_parts = output
    inputs = call.inputs
    inputs[column.input_index] = high_parts
    if column.kind == ColumnKind.DOUBLE_DOUBLE.value:
        if part_count == 1:
            fill_array(view_array(low_parts, row_count, np.float64), 0.0)
        inputs[column.input_index + 1] = low_parts
    elif column.kind == ColumnKind.VALUE.value:
        for part_index in range(1, MAX_PARTS):
            part_address = output + 8 * row_count * part_index
            inputs[column.input_index + part_index] = part_address if part_index < part_count else 0
        call.scale = vector_type.scale
    return part_count


@jit_inline
def _convert_vector(
    call_address: Address, column_address: Address, vector: Address, vector_type: VectorType, output: Address
) -> int:
    """Convert a vector of any type but DOUBLE. `output` and the result are as for `convert_numbers`."""
    call = view_call(call_address)
    function = view_function(call.function)
    column = view_array(column_address, 1, COLUMN)[0]
    storage_kind = _STORAGE_KINDS[vector_type.storage_type_id]
    width = _STORAGE_WIDTHS[vector_type.storage_type_id]
    is_string = vector_type.type_id == capi.BIGNUM or column.kind == ColumnKind.CHOICE.value
    if width == 0 and not is_string:
        call.error_message = as_int64_pointer(column.type_messages)[vector_type.type_id]
        return _INVALID_TYPE
    convert_numbers = load_callback(call, function.convert_numbers)
    if convert_numbers == 0:
        return ErrorCode.COMPILATION_FAILED.value
    if is_string:
        convert_strings = load_callback(call, function.convert_strings)
        if convert_strings == 0:
            return ErrorCode.COMPILATION_FAILED.value
        return call_function_pointer(
            convert_strings, call_address, column_address, vector, convert_numbers, output
        )
    scale = 0 if column.kind == ColumnKind.VALUE.value else vector_type.scale
    data = capi.vector_get_data(vector)
    return call_function_pointer(
        convert_numbers, storage_kind, width, scale, data, call.validity, call.row_count, output
    )


@jit_inline
def _replace_nulls(
    row_count: int, bitmap: Address, null_value: float, high_parts: Address, output: Address
) -> None:
    """Copy `high_parts` to `output` with `null_value` for the nulls, and clear the low parts of those."""
    source = view_array(high_parts, row_count, np.float64)
    highs = view_array(output, row_count, np.float64)
    lows = view_array(offset_address(output, 8 * row_count), row_count, np.float64)
    for row_index in range(row_count):
        is_valid = get_bit(bitmap, row_index)
        highs[row_index] = source[row_index] if is_valid else null_value
        lows[row_index] = lows[row_index] if is_valid else 0.0


@jit_inline
def _add_to_mean_correction(call: Record, input_index: int, mean_low_parts: Address) -> None:
    """The part of a fit's mean that one float cannot hold belongs to its mean_correction."""
    sums = view_array(mean_low_parts, call.row_count, np.float64)
    corrections = view_array(call.inputs[input_index], call.row_count, np.float64)
    for row_index in range(len(sums)):
        sums[row_index] += corrections[row_index]
    call.inputs[input_index] = mean_low_parts
