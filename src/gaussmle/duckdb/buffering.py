"""The aggregates that buffer a group's rows, and pass them to a kernel of `kernels.holistic` in `finalize`.

A buffered row has all of the function's inputs. That includes the options, since DuckDB does not pass the
arguments to `finalize`.
"""

import numpy as np

from gaussmle.core.ir import MAX_FIELDS, MAX_INPUTS
from gaussmle.duckdb import capi
from gaussmle.duckdb.lazy_callbacks import load_callback
from gaussmle.duckdb.records import NULL_OPTION, view_call, view_column, view_function
from gaussmle.duckdb.results import get_field_data, write_nulls
from gaussmle.duckdb.row_buffer import (
    append_buffer,
    append_row,
    clear_buffer,
    copy_floats,
    get_length,
    read_buffer,
)
from gaussmle.errors import ErrorCode
from gaussmle.jit.decorators import jit_function, jit_inline
from gaussmle.jit.emitter import NULL_RESULT
from gaussmle.jit.intrinsics import (
    allocate_on_stack,
    as_int64_pointer,
    call_function_pointer,
    get_address,
    offset_address,
    view_array,
)
from gaussmle.jit.types import Address, Float64Array, Record

_OK = ErrorCode.OK.value
_OUT_OF_MEMORY = ErrorCode.OUT_OF_MEMORY.value


def update(call_address: Address) -> int:
    call = view_call(call_address)
    function = view_function(call.function)
    input_count = function.input_count
    validity = view_array(call.validity, call.row_count, np.uint8)
    states = as_int64_pointer(call.states)
    for row_index in range(len(validity)):
        if validity[row_index]:
            row = append_row(function.memory_pool, states[row_index], input_count)
            if row == 0:
                return _OUT_OF_MEMORY
            for input_index in range(input_count):
                as_int64_pointer(row)[input_index] = as_int64_pointer(call.inputs[input_index])[row_index]
    return _OK


def combine(call_address: Address) -> int:
    """The sources stay valid, since a window operator combines one source into many targets."""
    call = view_call(call_address)
    pool = view_function(call.function).memory_pool
    for index in range(call.row_count):
        if not append_buffer(
            pool, as_int64_pointer(call.source_states)[index], as_int64_pointer(call.states)[index]
        ):
            _clear_states(call.states, call.row_count)
            return _OUT_OF_MEMORY
    return _OK


def finalize(call_address: Address) -> int:
    call = view_call(call_address)
    error_code = _write_results(call)
    if error_code != _OK:
        # After an error, DuckDB does not destroy the states of a window's frames.
        _clear_states(call.states, call.row_count)
    return error_code


def destroy(states: Address, state_count: int) -> int:
    _clear_states(states, state_count)
    return 0


@jit_function
def _clear_states(states: Address, state_count: int) -> None:
    for index in range(state_count):
        clear_buffer(as_int64_pointer(states)[index])


@jit_function
def _write_results(call: Record) -> int:
    function = view_function(call.function)
    fields = allocate_on_stack(MAX_FIELDS, np.int64)
    null_mask = allocate_on_stack(1, np.uint16)
    kernel = load_callback(call, function.evaluate)
    if kernel == 0:
        return ErrorCode.COMPILATION_FAILED.value
    for index in range(call.row_count):
        status = _evaluate_group(call, kernel, as_int64_pointer(call.states)[index], get_address(fields, 0))
        if status < 0:
            return status
        row_index = call.result_offset + index
        for field_index in range(max(function.field_count, 1)):
            data = get_field_data(function, call.result, field_index)
            as_int64_pointer(data)[row_index] = fields[field_index]
        null_mask[0] = status
        write_nulls(function, call.result, row_index, null_mask, status)
    return _OK


@jit_function
def _evaluate_group(call: Record, kernel: Address, state: Address, output: Address) -> int:
    """Write a group's result fields to `output`, and return their null mask or an ErrorCode."""
    function = view_function(call.function)
    options = allocate_on_stack(MAX_INPUTS, np.float64)
    length = get_length(state)
    row_count = length // function.input_count
    # The kernel gets a copy, since it may overwrite its rows and DuckDB may finalize a state again.
    rows = capi.malloc(8 * (length + row_count + 1))
    if rows == 0:
        return _OUT_OF_MEMORY
    scratch = offset_address(rows, 8 * length)
    read_buffer(state, rows)
    status = _extract_options(function, view_array(rows, length, np.float64), options)
    if status == _OK:
        status = call_function_pointer(kernel, rows, row_count, scratch, get_address(options, 0), output)
        if status < 0:
            # The kernel does not report which row is invalid, so evaluate one row at a time.
            read_buffer(state, rows)
            for row_index in range(row_count):
                row = offset_address(rows, 8 * row_index * function.input_count)
                copy_floats(row, get_address(call.error_row, 0), function.input_count)
                if call_function_pointer(kernel, row, 1, scratch, get_address(options, 0), output) == status:
                    call.has_error_row = True
                    break
    capi.free(rows)
    return status


@jit_inline
def _extract_options(function: Record, floats: Float64Array, options: Float64Array) -> int:
    """Move the options from the rows in `floats` to `options`, and compact the rows.

    Returns an ErrorCode, or NULL_RESULT if an option is null.
    """
    input_count = function.input_count
    width = input_count - function.option_count
    row_count = len(floats) // input_count
    status = _OK
    for option_index in range(function.option_count):
        input_index = width + option_index
        # A function with options has one column per input.
        option = floats[input_index] if row_count else view_column(function, input_index).default
        for row_index in range(row_count):
            if floats[row_index * input_count + input_index] != option:
                return ErrorCode.NON_CONSTANT_OPTION.value
        if option == NULL_OPTION:
            status = NULL_RESULT
        options[option_index] = option
    if function.option_count:
        for row_index in range(1, row_count):
            source = get_address(floats, row_index * input_count)
            copy_floats(source, get_address(floats, row_index * width), width)
    return status
