"""Callbacks that are compiled, or loaded from the cache, when a query first needs them.

Compiling all of them would make the first import several times as slow. So a DuckDB thread that finds a
callback missing calls into Python for it, and takes the GIL as it would for a Python UDF.
"""

import atexit
import ctypes
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

import numpy as np
from numba import types

from gaussmle.duckdb.atomics import atomic_add, atomic_load
from gaussmle.duckdb.interrupts import SigintMonitor
from gaussmle.duckdb.records import ADDRESS
from gaussmle.duckdb.static_memory import create_c_string, create_record, keep_alive, pin_array
from gaussmle.jit.decorators import CompiledCallback, jit_function
from gaussmle.jit.intrinsics import call_function_pointer, noinline, view_array
from gaussmle.jit.threads import submit_task
from gaussmle.jit.types import Address, Record

type Compiler = Callable[[], CompiledCallback]

LAZY_CALLBACK = np.dtype(
    [
        ("code", ADDRESS),  # the C function, or 0 until it is loaded; first, so it has the record's address
        ("load", ADDRESS),  # a ctypes callback that sets `code` or `error_message`
        ("error_message", ADDRESS),
        # The shutdown guard. Cached machine code cannot contain the address of a global.
        ("loading_thread_count", ADDRESS),
        ("is_shutting_down", ADDRESS),
    ]
)

_POLL_INTERVAL_SECONDS = 0.05

_loading_thread_count = np.zeros(1, np.int64)  # the threads that are in `load`, or are about to call it
_is_shutting_down = np.zeros(1, np.int64)
_compile_lock = threading.Lock()  # the compilers memoize their results without locks
_sigint_monitor = SigintMonitor()

_simulate_sigint = types.ExternalFunction("PyErr_SetInterrupt", types.void())


class _Loader:
    """Compiles one callback on a background thread, so that DuckDB's threads can stop waiting for it."""

    def __init__(self, compile_code: Compiler) -> None:
        self._compile_code = compile_code
        self._future: Future[None] | None = None
        self._start_lock = threading.Lock()
        load_pointer = ctypes.cast(
            keep_alive(ctypes.CFUNCTYPE(ctypes.c_int64)(self._wait_for_code)), ctypes.c_void_p
        )
        self.record = create_record(
            LAZY_CALLBACK,
            load=load_pointer.value or 0,
            loading_thread_count=pin_array(_loading_thread_count),
            is_shutting_down=pin_array(_is_shutting_down),
        )

    def _wait_for_code(self) -> bool:
        """Wait for the code, and return whether this thread got a KeyboardInterrupt."""
        try:
            interrupt_count = _sigint_monitor.poll_count()
            future = self._start_compilation()
            # Polars handles SIGINT with SA_RESTART, so Ctrl-C would not end one long wait.
            while not wait([future], _POLL_INTERVAL_SECONDS).done:
                if _is_shutting_down[0] or _sigint_monitor.poll_count() != interrupt_count:
                    return False
            future.result()
        except KeyboardInterrupt:
            return True
        except BaseException as error:
            self.record["error_message"] = create_c_string(f"gaussmle could not compile its code ({error!r})")
        return False

    def _start_compilation(self) -> Future[None]:
        """Start compiling, unless that is in progress or has succeeded."""
        with self._start_lock:
            if self._future is None or (self._future.done() and self._future.exception()):
                self.record["error_message"] = 0
                self._future = submit_task(self._compile_callback)
            return self._future

    def _compile_callback(self) -> None:
        with _compile_lock, _sigint_monitor.listen():
            callback = keep_alive(self._compile_code())
        self.record["code"] = callback.address


def create_lazy_callback(compile_code: Compiler) -> Address:
    """Create a LAZY_CALLBACK record for the C function that `compile_code` returns."""
    return pin_array(_Loader(compile_code).record)


@jit_function
def load_callback(call: Record, address: Address) -> Address:
    """Return the C function of the LAZY_CALLBACK at `address`. On failure, return 0 and tell `call` why."""
    noinline()
    callback = view_array(address, 1, LAZY_CALLBACK)[0]
    if atomic_load(address) == 0:
        atomic_add(callback.loading_thread_count, 1)
        if not atomic_load(callback.is_shutting_down) and call_function_pointer(callback.load):
            _simulate_sigint()  # KeyboardInterrupt cannot propagate through DuckDB, so raise it again later
        atomic_add(callback.loading_thread_count, -1)
    code = callback.code
    if code == 0:
        call.error_message = callback.error_message
    return code


@atexit.register
def _close_shutdown_guard() -> None:
    """Keep DuckDB's threads out of Python, which blocks a thread forever that takes the GIL after this."""
    _is_shutting_down[0] = 1
    while _loading_thread_count[0]:
        time.sleep(_POLL_INTERVAL_SECONDS)
