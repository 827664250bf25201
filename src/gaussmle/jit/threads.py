"""Reusable worker threads that do not delay the exit after Ctrl-C.

`concurrent.futures` joins its threads at every exit, and rejects tasks once the main thread has ended. A task
never waits for a free worker here, so tasks may start other tasks.
"""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

# LLVM recurses deeply, and the default stack of a thread may be as small as 128 KB.
_STACK_BYTES = 1 << 24
_IDLE_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.1

# Functions that raise KeyboardInterrupt after Ctrl-C. Python raises it only in the main thread, which may be
# blocked in an engine while the engine's own thread waits here.
INTERRUPT_CHECKS: list[Callable[[], object]] = []

type _Inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]

_idle_inboxes: list[_Inbox] = []
_running_tasks: set[Future[Any]] = set()
_stack_size_lock = threading.Lock()


def submit_task[T](task: Callable[[], T]) -> Future[T]:
    """Run `task` on an idle worker, or else on a new one."""
    try:
        inbox = _idle_inboxes.pop()
    except IndexError:
        inbox = _start_worker()
    future: Future[T] = Future()
    inbox.put((task, future))
    _running_tasks.add(future)
    future.add_done_callback(_running_tasks.discard)
    return future


def wait_for_result[T](future: Future[T]) -> T:
    """Poll, since Polars handles SIGINT with SA_RESTART, and Ctrl-C would not end one long wait."""
    while True:
        try:
            future.exception(_POLL_INTERVAL_SECONDS)
        except TimeoutError:
            for check_interrupt in INTERRUPT_CHECKS:
                check_interrupt()
        else:
            return future.result()


def _start_worker() -> _Inbox:
    inbox: _Inbox = SimpleQueue()
    with _stack_size_lock:
        previous_size = threading.stack_size(_STACK_BYTES)
        try:
            threading.Thread(target=_run_worker, args=(inbox,), name="gaussmle", daemon=True).start()
        finally:
            threading.stack_size(previous_size)
    return inbox


def _run_worker(inbox: _Inbox) -> None:
    while True:
        try:
            _run_task(inbox, *inbox.get(timeout=_IDLE_TIMEOUT_SECONDS))
        except Empty:
            with suppress(ValueError):  # `submit_task` has just taken this inbox
                _idle_inboxes.remove(inbox)
                return


def _run_task[T](inbox: _Inbox, task: Callable[[], T], future: Future[T]) -> None:
    try:
        try:
            result = task()
        finally:
            _idle_inboxes.append(inbox)  # first, so that the caller's next task finds this worker
        future.set_result(result)
    except BaseException as error:
        future.set_exception(error)


@atexit.register
def _wait_for_running_tasks() -> None:
    """A normal exit destroys the static objects of LLVM and Arrow, which a running task may still use.

    After a script's unhandled KeyboardInterrupt, the signal ends the process, which skips those destructors.
    """
    is_interactive = hasattr(sys, "ps1")
    if is_interactive or not isinstance(getattr(sys, "last_exc", None), KeyboardInterrupt):
        while tasks := [task for task in _running_tasks.copy() if not task.done()]:
            wait(tasks)


def _reset_after_fork() -> None:
    """A forked child has none of its parent's other threads."""
    global _stack_size_lock
    _stack_size_lock = threading.Lock()
    _idle_inboxes.clear()
    _running_tasks.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_after_fork)
