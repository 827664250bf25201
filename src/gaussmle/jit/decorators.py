"""The decorators that compile functions with numba.

Compiled code allocates nothing and raises nothing: Python owns the memory, and errors are return values.
"""

from collections.abc import Callable
from functools import partial
from types import LazyImportType
from typing import Protocol, cast

import numba
from numba.extending import register_jitable

from gaussmle.core import double_double, moments, schema
from gaussmle.jit.cache import compile_cached_cfunc, enable_cache
from gaussmle.jit.threads import submit_task, wait_for_result
from gaussmle.jit.types import Address

if numba.config.DISABLE_JIT:
    raise ImportError("gaussmle's fits are compiled by numba, so they cannot run with NUMBA_DISABLE_JIT set")

_COMMON_OPTIONS = {"error_model": "numpy", "_nrt": False}


class CompiledCallback(Protocol):
    """A C function whose arguments and result are int64s."""

    address: Address
    ctypes: Callable[..., int]


_callbacks: list[CompiledCallback] = []  # callers keep only the addresses, so this owns the machine code


def _register_function[F: Callable[..., object]](
    function: F, *, forceinline: bool, fastmath: set[str] | bool = False
) -> F:
    _resolve_lazy_imports(function)
    # A function inherits `forceinline` and `fastmath` from its caller unless it sets them.
    options = _COMMON_OPTIONS | {"forceinline": forceinline, "fastmath": fastmath}
    register_jitable(**options, no_rewrites=True, no_cfunc_wrapper=True)(function)
    return function


def jit_function[F: Callable[..., object]](function: F) -> F:
    """Make `function` callable from compiled code."""
    return _register_function(function, forceinline=False)


def jit_inline[F: Callable[..., object]](function: F) -> F:
    """Like `jit_function`, but inlined, and so specialized to the constants of each call."""
    return _register_function(function, forceinline=True)


def jit_reassociate[F: Callable[..., object]](function: F) -> F:
    """Like `jit_function`, but floating-point sums may be reassociated, which allows SIMD instructions."""
    return _register_function(function, forceinline=False, fastmath={"reassoc"})


def jit_entry_point[F: Callable[..., object]](function: F) -> F:
    """Make a function that Python calls and that releases the GIL. It is compiled on its first call."""
    _resolve_lazy_imports(function)
    dispatcher = numba.njit(**_COMMON_OPTIONS, nogil=True, no_cfunc_wrapper=True)(function)
    dispatcher.compile = partial(_run_on_large_stack, dispatcher.compile)
    enable_cache(dispatcher, function)
    return cast(F, dispatcher)


def compile_callback(
    function: Callable[..., int], name: str = "", *, is_quiet: bool = False
) -> CompiledCallback:
    """Compile a function of int64s to a C function.

    Closures of one function need distinct values of `name`, which identifies them in the cache. `is_quiet`
    omits the compilation notice, for a function that compiles quickly.
    """
    _resolve_lazy_imports(function)
    function.__qualname__ = name or function.__name__
    signature = numba.int64(*[numba.int64] * function.__code__.co_argcount)
    task = partial(compile_cached_cfunc, function, signature, _COMMON_OPTIONS, is_quiet=is_quiet)
    callback: CompiledCallback = _run_on_large_stack(task)
    _callbacks.append(callback)
    return callback


def _run_on_large_stack[T](task: Callable[..., T], *arguments: object) -> T:
    """The calling thread's stack may be too small for LLVM."""
    return wait_for_result(submit_task(partial(task, *arguments)))


def _resolve_lazy_imports(function: Callable[..., object]) -> None:
    """numba reads globals from the module's dictionary, where `-X lazy_imports=all` leaves proxies."""
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if isinstance(value, LazyImportType):
            function.__globals__[name] = value.resolve()


def _register_core_functions() -> None:
    """`core` does not import numba, so its float functions are made callable from compiled code here."""
    jit_inline(double_double.two_sum)
    jit_inline(double_double.fast_two_sum)
    jit_function(double_double.dd_add)
    jit_function(double_double.dd_subtract)
    jit_inline(moments.clamp_underflow)
    jit_inline(moments.merge_ordered)
    jit_inline(moments.merge_moments)
    jit_inline(moments.compute_block_moments)
    jit_inline(schema.is_invalid_weight)
    jit_inline(schema.is_invalid_fit)


_register_core_functions()
