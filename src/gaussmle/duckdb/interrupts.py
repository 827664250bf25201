"""Lets a thread other than the main one notice Ctrl-C.

After Ctrl-C, DuckDB waits for a query's worker threads, and its C API does not tell them of the interrupt.
Python raises KeyboardInterrupt only in the main thread, but also writes each signal to the wakeup descriptor.
"""

import ctypes
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

_NO_DESCRIPTOR = -1
_MAX_READ_BYTES = 4096

# Unlike `signal.set_wakeup_fd`, any thread may call this. It returns the previous descriptor.
_set_wakeup_descriptor = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int)(
    ("PySignal_SetWakeupFd", ctypes.pythonapi)
)


class _Pipe(NamedTuple):
    read_end: int
    write_end: int


def _create_pipe() -> _Pipe:
    """It is never closed, since an application may save the wakeup descriptor and restore it later."""
    pipe = _Pipe(*os.pipe())
    for descriptor in pipe:
        os.set_blocking(descriptor, False)
    return pipe


class SigintMonitor:
    """Counts the SIGINTs that arrive inside `listen`, which only one thread may use at a time."""

    def __init__(self) -> None:
        self._count = 0
        self._lock = threading.Lock()
        self._pipe: _Pipe | None = None
        self._previous_descriptor = _NO_DESCRIPTOR

    @contextmanager
    def listen(self) -> Iterator[None]:
        with self._lock:
            self._pipe = self._pipe or _create_pipe()
            self._previous_descriptor = _set_wakeup_descriptor(self._pipe.write_end)
        try:
            yield
        finally:
            current_descriptor = _set_wakeup_descriptor(self._previous_descriptor)
            if current_descriptor != self._pipe.write_end:  # the application has set another one since
                _set_wakeup_descriptor(current_descriptor)
            self.poll_count()

    def poll_count(self) -> int:
        """Return the number of SIGINTs so far that raise KeyboardInterrupt."""
        if self._pipe is None:
            return self._count
        with self._lock, suppress(OSError):  # the pipe is empty, or the previous descriptor is full
            signal_numbers = os.read(self._pipe.read_end, _MAX_READ_BYTES)
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                self._count += signal_numbers.count(signal.SIGINT)
            if self._previous_descriptor != _NO_DESCRIPTOR:  # asyncio dispatches its signals from these
                os.write(self._previous_descriptor, signal_numbers)
        return self._count
