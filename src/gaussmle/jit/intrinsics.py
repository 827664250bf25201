"""numba intrinsics: typed arrays over foreign or stack memory, and a few machine instructions.

An address becomes an array as early as possible, so that `make test-bounds` checks each access. Only the
bytes of strings and the structs of C interfaces are read through raw pointers.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numpy.typing import DTypeLike

from gaussmle.jit.types import Address, Array, Float64Array

# The most rows that are processed at a time, which is the size of a DuckDB vector.
VECTOR_SIZE = 2048
# How many rows ahead a loop prefetches.
PREFETCH_DISTANCE = 96
# More groups than this exceed the L1 cache, and then prefetching is faster.
MAX_CACHED_GROUPS = 1 << 11
CACHE_LINE_BYTES = 64

I8 = ir.IntType(8)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
FLOAT64 = ir.DoubleType()

# numba's typing and target contexts have no static types.
type Context = Any
# A numba signature, and the function that emits its LLVM IR.
type Definition = tuple[types.Type, Callable[..., ir.Value]]

get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def define_intrinsic(
    result_type: types.Type, *parameter_types: types.Type
) -> Callable[[Callable[..., ir.Value]], Callable[..., Any]]:
    """Turn `emit(builder, *arguments)` into a function that compiled code can call."""

    def decorate(emit: Callable[..., ir.Value]) -> Callable[..., Any]:
        signature = result_type(types.StarArgTuple.from_types(parameter_types))

        def emit_call(
            context: Context, builder: ir.IRBuilder, _signature: object, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            value = emit(builder, *cgutils.unpack_tuple(builder, arguments[0]))
            return context.get_dummy_value() if result_type == types.void else value

        return extending.intrinsic(lambda _context, *_arguments: (signature, emit_call))

    return decorate


def _emit_array(
    context: Context,
    builder: ir.IRBuilder,
    array_type: types.Array,
    address: ir.Value,
    *shape: ir.Value,
    stride: int = 0,
) -> ir.Value:
    array = context.make_array(array_type)(context, builder)
    item_size = context.get_abi_sizeof(context.get_data_type(array_type.dtype))
    data = builder.inttoptr(address, array.data.type)
    strides = [*(builder.mul(length, I64(item_size)) for length in shape[1:]), I64(stride or item_size)]
    context.populate_array(
        array, data=data, shape=list(shape), strides=strides, itemsize=I64(item_size), meminfo=None
    )
    return array._getvalue()


def _define_view_array(_context: Context, _address: object, _count: object, dtype: types.Type) -> Definition:
    """`view_array(address, count, np.float64)` is the array at an address."""
    array_type = types.Array(dtype.dtype, 1, "C")
    return (
        array_type(types.int64, types.int64, dtype),
        lambda context, builder, _, arguments: _emit_array(context, builder, array_type, *arguments[:2]),
    )


def _define_view_matrix(_context: Context, _address: object, _rows: object, _columns: object) -> Definition:
    """`view_matrix(address, row_count, column_count)` is the row-major float64 matrix at an address."""
    array_type = types.Array(types.float64, 2, "C")
    return (
        array_type(types.int64, types.int64, types.int64),
        lambda context, builder, _, arguments: _emit_array(context, builder, array_type, *arguments),
    )


def _define_view_by_address(_context: Context, _offset: object, dtype: types.Type) -> Definition:
    """`view_by_address(offset, dtype)` has a stride of 1: its item `a` is the record at `a + offset`."""
    array_type = types.Array(dtype.dtype, 1, "A")
    return (
        array_type(types.int64, dtype),
        lambda context, builder, _, arguments: _emit_array(
            context, builder, array_type, arguments[0], I64(2**63 - 1), stride=1
        ),
    )


def _define_allocate_on_stack(_context: Context, _count: object, dtype: types.Type) -> Definition:
    """`allocate_on_stack(count, dtype)` is a small array. Call it where it is used, outside any loop."""
    array_type = types.Array(dtype.dtype, 1, "C")

    def emit_call(
        context: Context, builder: ir.IRBuilder, _signature: object, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        count = arguments[0]
        pointer = builder.alloca(context.get_data_type(array_type.dtype), count)
        pointer.align = CACHE_LINE_BYTES
        return _emit_array(context, builder, array_type, builder.ptrtoint(pointer, I64), count)

    return array_type(types.int64, dtype), emit_call


def _define_get_address(_context: Context, array_type: types.Array, _index: object) -> Definition:
    """`get_address(array, index)` is the address of an item. `index` is not bounds-checked."""

    def emit_call(
        context: Context, builder: ir.IRBuilder, _signature: object, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        array_value, index = arguments
        array = context.make_array(array_type)(context, builder, array_value)
        return builder.ptrtoint(cgutils.get_item_pointer(context, builder, array_type, array, [index]), I64)

    return types.int64(array_type, types.int64), emit_call


def _define_call_function_pointer(_context: Context, *argument_types: types.Type) -> Definition:
    """`call_function_pointer(address, *arguments)` calls a C function with int64 arguments and result."""

    def emit_call(
        _context: Context, builder: ir.IRBuilder, _signature: object, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        address, *values = cgutils.unpack_tuple(builder, arguments[0])
        function_type = ir.FunctionType(I64, [I64] * len(values))
        return builder.call(builder.inttoptr(address, function_type.as_pointer()), values)

    return types.int64(types.StarArgTuple.from_types([types.int64] * len(argument_types))), emit_call


def _define_pointer_cast(numba_type: types.Type, llvm_type: ir.Type) -> Callable[[int], Any]:
    return define_intrinsic(types.CPointer(numba_type), types.int64)(
        lambda builder, address: builder.inttoptr(address, llvm_type.as_pointer())
    )


view_array: Callable[[Address, int, DTypeLike], Array] = extending.intrinsic(_define_view_array)
view_matrix: Callable[[Address, int, int], Float64Array] = extending.intrinsic(_define_view_matrix)
view_by_address: Callable[[int, DTypeLike], Array] = extending.intrinsic(_define_view_by_address)
allocate_on_stack: Callable[[int, DTypeLike], Array] = extending.intrinsic(_define_allocate_on_stack)
get_address: Callable[[Array, Any], Address] = extending.intrinsic(_define_get_address)
call_function_pointer: Callable[..., int] = extending.intrinsic(_define_call_function_pointer)

# `as_int64_pointer(address)[i]` reads or writes the i-th int64 at an address.
as_int64_pointer = _define_pointer_cast(types.int64, I64)
as_int32_pointer = _define_pointer_cast(types.int32, I32)
as_uint8_pointer = _define_pointer_cast(types.uint8, I8)

_define_int64_operation = define_intrinsic(types.int64, types.int64, types.int64)
# numba assumes that signed arithmetic does not overflow. These wrap around.
wrapping_add: Callable[[Any, Any], int] = _define_int64_operation(ir.IRBuilder.add)
wrapping_subtract: Callable[[Any, Any], int] = _define_int64_operation(ir.IRBuilder.sub)
wrapping_multiply: Callable[[Any, Any], int] = _define_int64_operation(ir.IRBuilder.mul)
# `offset_address(address, byte_count)` is their sum, with the static type `Address`.
offset_address: Callable[[Address, int], Address] = _define_int64_operation(ir.IRBuilder.add)
# `fused_multiply_add(a, b, c)` is `a * b + c`, rounded once.
fused_multiply_add: Callable[[float, float, float], float] = define_intrinsic(*[types.float64] * 4)(
    ir.IRBuilder.fma
)


@define_intrinsic(types.void, types.int64)
def prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    """Start loading a cache line. Any address is safe."""
    function_type = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
    function = builder.module.declare_intrinsic("llvm.prefetch", [I8.as_pointer()], function_type)
    builder.call(function, [builder.inttoptr(address, I8.as_pointer()), I32(0), I32(3), I32(1)])


@define_intrinsic(types.boolean, types.boolean)
def unlikely(builder: ir.IRBuilder, condition: ir.Value) -> ir.Value:
    """Return `condition`, with a hint to optimize for the case that it is false."""
    function_type = ir.FunctionType(condition.type, [condition.type] * 2)
    function = builder.module.declare_intrinsic("llvm.expect", [condition.type], function_type)
    return builder.call(function, [condition, condition.type(0)])


@define_intrinsic(types.void)
def noinline(builder: ir.IRBuilder) -> None:
    """Prevent inlining of the calling function, so that its loop does not compete for registers."""
    builder.function.attributes.add("noinline")


@define_intrinsic(types.void, types.int64, types.float64, types.float64)
def add_float64x2(builder: ir.IRBuilder, address: ir.Value, first: ir.Value, second: ir.Value) -> None:
    """Add to two adjacent float64s, with one SIMD load and one store."""
    vector_type = ir.VectorType(FLOAT64, 2)
    pointer = builder.inttoptr(address, vector_type.as_pointer())
    terms = builder.insert_element(builder.insert_element(vector_type(None), first, I32(0)), second, I32(1))
    builder.store(builder.fadd(builder.load(pointer, align=8), terms), pointer, align=8)
