"""Atomic operations on the int64 at an address."""

from llvmlite import ir
from numba import types

from gaussmle.jit.decorators import jit_inline
from gaussmle.jit.intrinsics import I64, define_intrinsic
from gaussmle.jit.types import Address


@define_intrinsic(types.int64, types.int64)
def atomic_load(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.load_atomic(builder.inttoptr(address, I64.as_pointer()), "seq_cst", 8)


@define_intrinsic(types.int64, types.int64, types.int64)
def atomic_add(builder: ir.IRBuilder, address: ir.Value, increment: ir.Value) -> ir.Value:
    """Add `increment`, and return the previous value."""
    return builder.atomic_rmw("add", builder.inttoptr(address, I64.as_pointer()), increment, "seq_cst")


@define_intrinsic(types.int64, types.int64)
def _test_and_set(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.atomic_rmw("xchg", builder.inttoptr(address, I64.as_pointer()), I64(1), "acquire")


@jit_inline
def acquire_spinlock(address: Address) -> None:
    while _test_and_set(address):
        pass


@define_intrinsic(types.void, types.int64)
def release_spinlock(builder: ir.IRBuilder, address: ir.Value) -> None:
    builder.store_atomic(I64(0), builder.inttoptr(address, I64.as_pointer()), "release", 8)
