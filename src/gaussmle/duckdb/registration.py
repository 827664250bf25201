"""Declares the overloads to DuckDB. Python builds a table of them once, and compiled code registers it.

Each database gets function objects of its own. Registering one function set from two threads at once corrupts
the heap, and DuckDB must destroy an aggregate's extra info when it closes the database (see `memory_pool`).
"""

import ctypes
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from gaussmle.core.ir import ResultFields
from gaussmle.duckdb import buffering, callbacks, capi, fit_aggregate
from gaussmle.duckdb.capi import call_function
from gaussmle.duckdb.linking import compile_once
from gaussmle.duckdb.memory_pool import POOL_BYTES, clear_pool, initialize_pool
from gaussmle.duckdb.overloads import Overload
from gaussmle.duckdb.records import ADDRESS, FUNCTION, view_function
from gaussmle.duckdb.static_memory import create_c_string, create_c_string_array, create_record, pin_array
from gaussmle.jit.decorators import jit_function, jit_inline
from gaussmle.jit.intrinsics import (
    allocate_on_stack,
    as_int64_pointer,
    get_address,
    offset_address,
    view_array,
)
from gaussmle.jit.types import NULL_ADDRESS, Address, Record, RecordArray

_FUNCTION_BYTES = FUNCTION.itemsize

# What DuckDB needs to know of an overload.
_DECLARATION = np.dtype(
    [
        ("function", ADDRESS),  # a FUNCTION
        ("parameter_types", ADDRESS),  # a duckdb_logical_type for each argument
        ("result_type", ADDRESS),
        # The callback of a scalar function.
        ("evaluate", ADDRESS),
        # The callbacks of an aggregate.
        ("get_state_size", ADDRESS),
        ("initialize_state", ADDRESS),
        ("update", ADDRESS),
        ("combine", ADDRESS),
        ("finalize", ADDRESS),
        ("destroy_states", ADDRESS),
        ("destroy_extra_info", ADDRESS),
    ]
)
# The overloads of one name. The table is an array of these, which ends with a `name` of 0.
_FUNCTION_SET = np.dtype(
    [("name", ADDRESS), ("is_scalar", np.int64), ("declarations", ADDRESS), ("declaration_count", np.int64)]
)
_FUNCTION_SET_BYTES = _FUNCTION_SET.itemsize


def create_function_table(overloads: Sequence[Overload]) -> Address:
    """Create the argument for `register_functions`."""
    overloads_by_name = defaultdict(list)
    for overload in overloads:
        overloads_by_name[overload.name].append(overload)
    function_sets = [
        create_record(
            _FUNCTION_SET,
            name=create_c_string(name),
            is_scalar=group[0].is_scalar,
            declarations=pin_array(np.array([_build_declaration(overload) for overload in group])),
            declaration_count=len(group),
        )
        for name, group in overloads_by_name.items()
    ]
    return pin_array(np.array([*function_sets, create_record(_FUNCTION_SET)]))


def register_functions(database: Address, table: Address) -> int:
    """Add the functions to a database, and return whether all of them were accepted."""
    connection = allocate_on_stack(1, np.int64)
    if capi.connect(database, get_address(connection, 0)) & capi.ENUM_MASK:
        return 0
    failure_bits = 0
    while view_array(table, 1, _FUNCTION_SET)[0].name:
        function_set = view_array(table, 1, _FUNCTION_SET)[0]
        if function_set.is_scalar:
            failure_bits |= _register_scalar_set(connection[0], function_set)
        else:
            failure_bits |= _register_aggregate_set(connection[0], function_set)
        table = offset_address(table, _FUNCTION_SET_BYTES)
    capi.disconnect(get_address(connection, 0))
    return int(failure_bits & capi.ENUM_MASK == 0)


@jit_function
def _register_scalar_set(connection: Address, function_set: Record) -> int:
    """Return a duckdb_state."""
    set_handle = allocate_on_stack(1, np.int64)
    handle = allocate_on_stack(1, np.int64)
    set_handle[0] = capi.create_scalar_function_set(function_set.name)
    declarations = view_array(function_set.declarations, function_set.declaration_count, _DECLARATION)
    failure_bits = 0
    for index in range(len(declarations)):
        declaration = declarations[index]
        handle[0] = capi.create_scalar_function()
        capi.scalar_function_set_name(handle[0], function_set.name)
        for argument_index in range(view_function(declaration.function).argument_count):
            parameter_type = as_int64_pointer(declaration.parameter_types)[argument_index]
            capi.scalar_function_add_parameter(handle[0], parameter_type)
        capi.scalar_function_set_return_type(handle[0], declaration.result_type)
        capi.scalar_function_set_extra_info(handle[0], declaration.function, NULL_ADDRESS)
        capi.scalar_function_set_function(handle[0], declaration.evaluate)
        capi.scalar_function_set_special_handling(handle[0])  # a COLUMN decides what a null means
        failure_bits |= capi.add_scalar_function_to_set(set_handle[0], handle[0])
        capi.destroy_scalar_function(get_address(handle, 0))
    failure_bits |= capi.register_scalar_function_set(connection, set_handle[0])
    capi.destroy_scalar_function_set(get_address(set_handle, 0))
    return failure_bits


@jit_function
def _register_aggregate_set(connection: Address, function_set: Record) -> int:
    """Return a duckdb_state."""
    set_handle = allocate_on_stack(1, np.int64)
    handle = allocate_on_stack(1, np.int64)
    set_handle[0] = capi.create_aggregate_function_set(function_set.name)
    declarations = view_array(function_set.declarations, function_set.declaration_count, _DECLARATION)
    failure_bits = 0
    for index in range(len(declarations)):
        declaration = declarations[index]
        extra_info = _create_extra_info(declaration.function)
        if extra_info == 0:
            failure_bits = 1
            break
        handle[0] = capi.create_aggregate_function()
        capi.aggregate_function_set_name(handle[0], function_set.name)
        for argument_index in range(view_function(declaration.function).argument_count):
            parameter_type = as_int64_pointer(declaration.parameter_types)[argument_index]
            capi.aggregate_function_add_parameter(handle[0], parameter_type)
        capi.aggregate_function_set_return_type(handle[0], declaration.result_type)
        capi.aggregate_function_set_extra_info(handle[0], extra_info, declaration.destroy_extra_info)
        capi.aggregate_function_set_functions(
            handle[0],
            declaration.get_state_size,
            declaration.initialize_state,
            declaration.update,
            declaration.combine,
            declaration.finalize,
        )
        capi.aggregate_function_set_destructor(handle[0], declaration.destroy_states)
        capi.aggregate_function_set_special_handling(handle[0])  # a group of nulls gives an empty fit
        failure_bits |= capi.add_aggregate_function_to_set(set_handle[0], handle[0])
        capi.destroy_aggregate_function(get_address(handle, 0))
    failure_bits |= capi.register_aggregate_function_set(connection, set_handle[0])
    capi.destroy_aggregate_function_set(get_address(set_handle, 0))
    return failure_bits


@jit_inline
def _create_extra_info(function: Address) -> Address:
    """Copy a FUNCTION, and give the copy a memory pool. Returns 0 if out of memory."""
    copy = capi.malloc(_FUNCTION_BYTES + POOL_BYTES)
    if copy:
        for index in range(_FUNCTION_BYTES // 8):
            as_int64_pointer(copy)[index] = as_int64_pointer(function)[index]
        view_function(copy).memory_pool = copy + _FUNCTION_BYTES
        initialize_pool(view_function(copy).memory_pool)
    return copy


def _destroy_extra_info(function: Address) -> int:
    clear_pool(view_function(function).memory_pool)
    capi.free(function)
    return 0


def _build_declaration(overload: Overload) -> RecordArray:
    parameter_types = np.array(
        [_create_logical_type(type_id) for type_id in overload.parameter_types], np.int64
    )
    declaration = create_record(
        _DECLARATION,
        function=pin_array(overload.record),
        parameter_types=pin_array(parameter_types),
        result_type=_create_result_type(overload.result_fields),
    )
    if overload.is_scalar:
        declaration["evaluate"] = compile_once(callbacks.evaluate_scalar).address
        return declaration
    module = buffering if overload.spec else fit_aggregate
    declaration["get_state_size"] = _compile_state_size(overload.state_bytes)
    declaration["initialize_state"] = _compile_state_initializer(overload.state_bytes)
    declaration["update"] = compile_once(callbacks.update).address
    declaration["combine"] = compile_once(callbacks.combine).address
    declaration["finalize"] = compile_once(callbacks.finalize).address
    declaration["destroy_states"] = compile_once(module.destroy).address
    declaration["destroy_extra_info"] = compile_once(_destroy_extra_info).address
    return declaration


@cache
def _compile_state_size(state_bytes: int) -> Address:
    return compile_once(lambda _info: state_bytes, f"get_state_size_{state_bytes}").address


@cache
def _compile_state_initializer(state_bytes: int) -> Address:
    def initialize_state(_info: Address, state: Address) -> int:
        for index in range(state_bytes // 8):
            as_int64_pointer(state)[index] = 0
        return 0

    return compile_once(initialize_state, f"initialize_state_{state_bytes}").address


@cache
def _create_logical_type(type_id: int) -> Address:
    return call_function("create_logical_type", type_id)


def _create_result_type(fields: ResultFields) -> Address:
    if not fields:
        return _create_logical_type(capi.DOUBLE)
    field_types = [
        _create_logical_type(capi.BIGINT if is_integer else capi.DOUBLE) for is_integer in fields.values()
    ]
    type_array = (ctypes.c_void_p * len(fields))(*field_types)
    return call_function("create_struct_type", type_array, create_c_string_array(fields), len(fields))
