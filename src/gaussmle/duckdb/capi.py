"""Version 1 of DuckDB's C API, as its Python wheel exports it.

Every handle, pointer and integer is passed as an int64. A function that returns a narrower type leaves the
upper bits undefined, so its caller masks them.
"""

import ctypes
from collections.abc import Callable

import _duckdb
from llvmlite import binding
from numba import types

from gaussmle.jit.types import Address

# The SQL name of each duckdb_type, indexed by its value (the type id).
TYPE_NAMES = """unknown BOOLEAN TINYINT SMALLINT INTEGER BIGINT UTINYINT USMALLINT UINTEGER UBIGINT FLOAT
    DOUBLE TIMESTAMP DATE TIME INTERVAL HUGEINT VARCHAR BLOB DECIMAL TIMESTAMP_S TIMESTAMP_MS TIMESTAMP_NS
    ENUM LIST STRUCT MAP UUID UNION BIT TIMETZ TIMESTAMPTZ UHUGEINT ARRAY ANY BIGNUM NULL VARCHAR INTEGER
    TIME_NS GEOMETRY VARIANT TIMESTAMPTZ_NS""".split()  # noqa: SIM905
TYPE_COUNT = len(TYPE_NAMES)
UNKNOWN = TYPE_NAMES.index("unknown")
BOOLEAN = TYPE_NAMES.index("BOOLEAN")
BIGINT = TYPE_NAMES.index("BIGINT")
DOUBLE = TYPE_NAMES.index("DOUBLE")
VARCHAR = TYPE_NAMES.index("VARCHAR")
DECIMAL = TYPE_NAMES.index("DECIMAL")
STRUCT = TYPE_NAMES.index("STRUCT")
ANY = TYPE_NAMES.index("ANY")
BIGNUM = TYPE_NAMES.index("BIGNUM")
NULL = TYPE_NAMES.index("NULL")

ENUM_MASK = 0xFFFFFFFF  # the bits of a returned duckdb_type, or of a duckdb_state, where 0 is success

_LIBRARY = ctypes.CDLL(_duckdb.__file__)

if not hasattr(_LIBRARY, "duckdb_register_static_extension"):
    raise ImportError("its C API has no duckdb_register_static_extension")


def call_function(name: str, *arguments: object) -> Address:
    """Call `duckdb_<name>` from Python."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * len(arguments))
    return Address(prototype((f"duckdb_{name}", _LIBRARY))(*arguments) or 0)


def try_call_function(name: str, *arguments: object) -> bool:
    """Call a function that returns a duckdb_state, and return whether it succeeded."""
    return call_function(name, *arguments) & ENUM_MASK == 0


def _bind_function(name: str, arity: int, parameter_type: types.Type = types.int64) -> Callable[..., Address]:
    """Declare `duckdb_<name>` for compiled code, under a symbol that no other copy of DuckDB can resolve."""
    symbol = f"gaussmle_duckdb_{name}"
    binding.add_symbol(symbol, ctypes.cast(_LIBRARY[f"duckdb_{name}"], ctypes.c_void_p).value)
    return types.ExternalFunction(symbol, types.int64(*[parameter_type] * arity))


# These have DuckDB's names, without the prefix `duckdb_`.
add_aggregate_function_to_set = _bind_function("add_aggregate_function_to_set", 2)
add_scalar_function_to_set = _bind_function("add_scalar_function_to_set", 2)
aggregate_function_add_parameter = _bind_function("aggregate_function_add_parameter", 2)
aggregate_function_get_extra_info = _bind_function("aggregate_function_get_extra_info", 1)
aggregate_function_set_destructor = _bind_function("aggregate_function_set_destructor", 2)
aggregate_function_set_error = _bind_function("aggregate_function_set_error", 2)
aggregate_function_set_extra_info = _bind_function("aggregate_function_set_extra_info", 3)
aggregate_function_set_functions = _bind_function("aggregate_function_set_functions", 6)
aggregate_function_set_name = _bind_function("aggregate_function_set_name", 2)
aggregate_function_set_return_type = _bind_function("aggregate_function_set_return_type", 2)
aggregate_function_set_special_handling = _bind_function("aggregate_function_set_special_handling", 1)
connect = _bind_function("connect", 2)
create_aggregate_function = _bind_function("create_aggregate_function", 0)
create_aggregate_function_set = _bind_function("create_aggregate_function_set", 1)
create_double = _bind_function("create_double", 1, types.float64)
create_scalar_function = _bind_function("create_scalar_function", 0)
create_scalar_function_set = _bind_function("create_scalar_function_set", 1)
data_chunk_get_size = _bind_function("data_chunk_get_size", 1)
data_chunk_get_vector = _bind_function("data_chunk_get_vector", 2)
decimal_internal_type = _bind_function("decimal_internal_type", 1)
decimal_scale = _bind_function("decimal_scale", 1)
destroy_aggregate_function = _bind_function("destroy_aggregate_function", 1)
destroy_aggregate_function_set = _bind_function("destroy_aggregate_function_set", 1)
destroy_logical_type = _bind_function("destroy_logical_type", 1)
destroy_scalar_function = _bind_function("destroy_scalar_function", 1)
destroy_scalar_function_set = _bind_function("destroy_scalar_function_set", 1)
destroy_value = _bind_function("destroy_value", 1)
disconnect = _bind_function("disconnect", 1)
free = _bind_function("free", 1)
get_type_id = _bind_function("get_type_id", 1)
get_varchar = _bind_function("get_varchar", 1)
malloc = _bind_function("malloc", 1)
register_aggregate_function_set = _bind_function("register_aggregate_function_set", 2)
register_scalar_function_set = _bind_function("register_scalar_function_set", 2)
scalar_function_add_parameter = _bind_function("scalar_function_add_parameter", 2)
scalar_function_get_extra_info = _bind_function("scalar_function_get_extra_info", 1)
scalar_function_set_error = _bind_function("scalar_function_set_error", 2)
scalar_function_set_extra_info = _bind_function("scalar_function_set_extra_info", 3)
scalar_function_set_function = _bind_function("scalar_function_set_function", 2)
scalar_function_set_name = _bind_function("scalar_function_set_name", 2)
scalar_function_set_return_type = _bind_function("scalar_function_set_return_type", 2)
scalar_function_set_special_handling = _bind_function("scalar_function_set_special_handling", 1)
struct_type_child_count = _bind_function("struct_type_child_count", 1)
struct_type_child_name = _bind_function("struct_type_child_name", 2)
struct_vector_get_child = _bind_function("struct_vector_get_child", 2)
vector_ensure_validity_writable = _bind_function("vector_ensure_validity_writable", 1)
vector_get_column_type = _bind_function("vector_get_column_type", 1)
vector_get_data = _bind_function("vector_get_data", 1)
vector_get_validity = _bind_function("vector_get_validity", 1)
