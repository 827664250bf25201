"""The C functions that DuckDB calls. They are compiled, and run on DuckDB's threads without the GIL.

A scalar function has one callback, which DuckDB calls for each data chunk. An aggregate has a state per group
and thread: `update` adds rows to states, `combine` adds states to other states, and `finalize` turns states
into results. Those three forward to the functions of the same names in `fit_aggregate` or `buffering`, which
take the address of a CALL and return an ErrorCode.

DuckDB hands each callback an `info`, whose extra info is the address of the overload's FUNCTION. It ignores
the return value.
"""

import numpy as np

from gaussmle.core.ir import MAX_FIELDS, MAX_INPUTS
from gaussmle.duckdb import capi
from gaussmle.duckdb.arguments import get_vector_type
from gaussmle.duckdb.error_messages import MAX_MESSAGE_BYTES, save_error_row
from gaussmle.duckdb.lazy_callbacks import load_callback
from gaussmle.duckdb.records import CALL, view_call, view_function
from gaussmle.duckdb.results import get_field_data, write_nulls
from gaussmle.errors import ErrorCode
from gaussmle.jit.decorators import jit_function, jit_inline
from gaussmle.jit.emitter import NULL_RESULT
from gaussmle.jit.intrinsics import allocate_on_stack, call_function_pointer, get_address, view_array
from gaussmle.jit.types import Address, Record

_OK = ErrorCode.OK.value


def evaluate_scalar(info: Address, chunk: Address, result: Address) -> int:
    address = get_address(allocate_on_stack(1, CALL), 0)
    function_address = _select_overload(capi.scalar_function_get_extra_info(info), chunk)
    call = _initialize_call(address, function_address, capi.data_chunk_get_size(chunk))
    call.chunk = chunk
    call.result = result
    error_code = call_function_pointer(view_function(function_address).read_arguments, address)
    if error_code == _OK:
        error_code = _evaluate_program(call)
    if error_code != _OK:
        message = get_address(allocate_on_stack(MAX_MESSAGE_BYTES, np.uint8), 0)
        call_function_pointer(view_function(function_address).format_error, address, error_code, message)
        capi.scalar_function_set_error(info, message)
    capi.free(call.scratch_buffer)
    return 0


def update(info: Address, chunk: Address, states: Address) -> int:
    address = get_address(allocate_on_stack(1, CALL), 0)
    call = _initialize_aggregate_call(address, info, states, capi.data_chunk_get_size(chunk))
    call.chunk = chunk
    function = view_function(call.function)
    error_code = call_function_pointer(function.read_arguments, address)
    if error_code == _OK:
        _run_aggregate_step(info, address, function.update)
    else:
        _set_aggregate_error(info, address, error_code)
    capi.free(call.scratch_buffer)
    return 0


def combine(info: Address, source_states: Address, target_states: Address, state_count: int) -> int:
    address = get_address(allocate_on_stack(1, CALL), 0)
    call = _initialize_aggregate_call(address, info, target_states, state_count)
    call.source_states = source_states
    _run_aggregate_step(info, address, view_function(call.function).combine)
    return 0


def finalize(info: Address, states: Address, result: Address, state_count: int, result_offset: int) -> int:
    address = get_address(allocate_on_stack(1, CALL), 0)
    call = _initialize_aggregate_call(address, info, states, state_count)
    call.result = result
    call.result_offset = result_offset
    _run_aggregate_step(info, address, view_function(call.function).finalize)
    return 0


@jit_inline
def _initialize_call(address: Address, function_address: Address, row_count: int) -> Record:
    call = view_call(address)
    call.function = function_address
    call.row_count = row_count
    call.scratch_buffer = 0
    call.scale = 0
    call.error_message = 0
    call.error_string = 0
    call.has_error_row = False
    return call


@jit_inline
def _initialize_aggregate_call(address: Address, info: Address, states: Address, row_count: int) -> Record:
    call = _initialize_call(address, capi.aggregate_function_get_extra_info(info), row_count)
    call.states = states
    return call


@jit_function
def _run_aggregate_step(info: Address, call_address: Address, lazy_callback: Address) -> None:
    step = load_callback(view_call(call_address), lazy_callback)
    error_code = call_function_pointer(step, call_address) if step else ErrorCode.COMPILATION_FAILED.value
    if error_code != _OK:
        _set_aggregate_error(info, call_address, error_code)


@jit_function
def _set_aggregate_error(info: Address, call_address: Address, error_code: int) -> None:
    function = view_function(view_call(call_address).function)
    message = get_address(allocate_on_stack(MAX_MESSAGE_BYTES, np.uint8), 0)
    call_function_pointer(function.format_error, call_address, error_code, message)
    capi.aggregate_function_set_error(info, message)


@jit_inline
def _select_overload(function_address: Address, chunk: Address) -> Address:
    """Choose between two overloads that DuckDB knows as one, such as a t-test against a number or a fit."""
    function = view_function(function_address)
    if function.fit_overload:
        vector = capi.data_chunk_get_vector(chunk, function.fit_argument_index)
        if get_vector_type(vector).type_id == capi.STRUCT:
            return function.fit_overload
    return function_address


@jit_function
def _evaluate_program(call: Record) -> int:
    """Run a scalar function's row loop (see `codegen.create_row_loop`), and return an ErrorCode."""
    function = view_function(call.function)
    outputs = allocate_on_stack(MAX_FIELDS, np.int64)
    evaluate_rows = load_callback(call, function.evaluate)
    if evaluate_rows == 0:
        return ErrorCode.COMPILATION_FAILED.value
    null_masks = view_array(call.null_masks, call.row_count, np.uint16)
    validity = view_array(call.validity, call.row_count, np.uint8)
    for row_index in range(len(validity)):
        null_masks[row_index] = 0 if validity[row_index] else NULL_RESULT
    for field_index in range(max(function.field_count, 1)):
        outputs[field_index] = get_field_data(function, call.result, field_index)
    # A negative ErrorCode, or else the union of the rows' null masks.
    status = call_function_pointer(
        evaluate_rows, call.row_count, get_address(call.inputs, 0), get_address(outputs, 0), call.null_masks
    )
    if status < 0:
        _find_error_row(call, evaluate_rows, get_address(outputs, 0), status)
        return status
    write_nulls(function, call.result, 0, null_masks, status)
    return _OK


@jit_function
def _find_error_row(call: Record, evaluate_rows: Address, outputs: Address, error_code: int) -> None:
    """A program does not report which row failed, so evaluate one row at a time."""
    inputs = allocate_on_stack(MAX_INPUTS, np.int64)
    null_mask = allocate_on_stack(1, np.uint16)
    validity = view_array(call.validity, call.row_count, np.uint8)
    for row_index in range(len(validity)):
        for input_index in range(view_function(call.function).input_count):
            inputs[input_index] = call.inputs[input_index] + 8 * row_index
        null_mask[0] = 0 if validity[row_index] else NULL_RESULT
        status = call_function_pointer(
            evaluate_rows, 1, get_address(inputs, 0), outputs, get_address(null_mask, 0)
        )
        if status == error_code:
            save_error_row(call, row_index)
            return
