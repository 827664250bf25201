"""An in-process DuckDB extension, which every database that is opened after `install_extension` loads.

If an extension's registration or entry point fails, so does every later `duckdb.connect()`. So a self-test on
a scratch database comes first, and the entry point always reports success.
"""

import ctypes
from contextlib import ExitStack

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from gaussmle.duckdb import capi
from gaussmle.duckdb.capi import try_call_function
from gaussmle.duckdb.linking import compile_once, link_callbacks
from gaussmle.duckdb.overloads import build_overloads
from gaussmle.duckdb.records import ADDRESS
from gaussmle.duckdb.registration import create_function_table, register_functions
from gaussmle.duckdb.static_memory import create_c_string, create_record, pin_array
from gaussmle.jit.intrinsics import I64, as_int64_pointer, call_function_pointer, define_intrinsic, view_array
from gaussmle.jit.types import Address

# The globals of `_describe_extension` and `_load_extension`, to which DuckDB passes no user data. Cached
# machine code cannot contain the record's address, so it links to a symbol.
_EXTENSION = np.dtype(
    [
        ("name", ADDRESS),
        ("api_version", ADDRESS),
        ("entry_point", ADDRESS),
        ("register_functions", ADDRESS),
        ("function_table", ADDRESS),
    ]
)
_EXTENSION_SYMBOL = "gaussmle_duckdb_extension"

# The oldest version of the stable C API, which has all the functions that the callbacks use.
_API_VERSION = "v1.2.0"

# Layout 1 of duckdb_extension_descriptor.
_DESCRIPTOR_LAYOUT = 1
_DESCRIPTOR = np.dtype(
    [
        ("layout", np.uint32),
        ("set_error", ADDRESS),
        ("internal", ADDRESS),
        ("name", ADDRESS),
        ("extension_version", ADDRESS),
        ("api_version", ADDRESS),
        ("entry_cpp", ADDRESS),
        ("entry_capi_v1", ADDRESS),
    ],
    align=True,
)
_EXTENSION_ACCESS = np.dtype([("set_error", ADDRESS), ("get_database", ADDRESS)])

# It runs every kind of callback, and needs only lazy callbacks that compile quickly.
_SELF_TEST_QUERY = b"""
    SELECT CASE WHEN gauss_summary(fit).n = 4 AND sum(gauss_zscore(fit, 7e0)) = 8
        THEN 1 ELSE error('wrong') END
    FROM (SELECT {n: 2e0, mean: x, variance: 1e0} AS fit FROM (VALUES (2e0), (4e0)) t(x))"""
_RESULT_BYTES = 256  # more than the size of a duckdb_result


def install_extension() -> None:
    """Register the extension with DuckDB, or raise an exception and leave DuckDB unchanged."""
    if binding.address_of_symbol(_EXTENSION_SYMBOL):
        return  # an earlier import of this package did it, and DuckDB accepts a name only once
    overloads = build_overloads()
    for overload in overloads:
        link_callbacks(overload)
    function_table = create_function_table([overload for overload in overloads if overload.is_declared])
    _run_self_test(function_table)
    extension = create_record(
        _EXTENSION,
        name=create_c_string("gaussmle"),
        api_version=create_c_string(_API_VERSION),
        register_functions=compile_once(register_functions).address,
        function_table=function_table,
    )
    binding.add_symbol(_EXTENSION_SYMBOL, pin_array(extension))
    extension["entry_point"] = compile_once(_load_extension).address
    if not try_call_function("register_static_extension", compile_once(_describe_extension).address):
        raise ImportError("duckdb_register_static_extension failed")


def _run_self_test(function_table: Address) -> None:
    """Register the functions in a scratch database, and check the result of one query."""
    database = ctypes.c_void_p()
    connection = ctypes.c_void_p()
    result = ctypes.create_string_buffer(_RESULT_BYTES)
    with ExitStack() as cleanup:
        cleanup.callback(capi.call_function, "close", ctypes.byref(database))
        cleanup.callback(capi.call_function, "disconnect", ctypes.byref(connection))
        cleanup.callback(capi.call_function, "destroy_result", ctypes.byref(result))
        has_passed = (
            try_call_function("open", None, ctypes.byref(database))
            and compile_once(register_functions).ctypes(database.value, function_table)
            and try_call_function("connect", database, ctypes.byref(connection))
            and try_call_function("query", connection, _SELF_TEST_QUERY, result)
        )
    if not has_passed:
        raise ImportError("the functions failed a self-test on a scratch database")


@define_intrinsic(types.int64)
def _get_extension_address(builder: ir.IRBuilder) -> ir.Value:
    symbol_type = ir.FunctionType(ir.VoidType(), [])
    return builder.ptrtoint(
        cgutils.get_or_insert_function(builder.module, symbol_type, _EXTENSION_SYMBOL), I64
    )


def _describe_extension(descriptor_address: Address) -> int:
    """DuckDB calls this once, when the extension is registered. 0 means success."""
    extension = view_array(_get_extension_address(), 1, _EXTENSION)[0]
    descriptor = view_array(descriptor_address, 1, _DESCRIPTOR)[0]
    descriptor.layout = _DESCRIPTOR_LAYOUT
    descriptor.name = extension.name
    descriptor.api_version = extension.api_version
    descriptor.entry_capi_v1 = extension.entry_point
    return 0


def _load_extension(info: Address, access_address: Address) -> int:
    """The entry point, which DuckDB calls for each database that it opens. 1 means success."""
    extension = view_array(_get_extension_address(), 1, _EXTENSION)[0]
    access = view_array(access_address, 1, _EXTENSION_ACCESS)[0]
    database_pointer = call_function_pointer(access.get_database, info)
    if database_pointer:
        database = as_int64_pointer(database_pointer)[0]
        call_function_pointer(extension.register_functions, database, extension.function_table)
    return 1
