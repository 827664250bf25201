"""Measures the time and the memory of a call."""

import multiprocessing
import statistics
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import psutil

# A pause before each repeat lets thread pools go idle, as between the cells of a notebook.
PAUSE_SECONDS = 0.01
# No further round of repeats starts after this long.
REPEAT_BUDGET_SECONDS = 0.6
_MEMORY_SAMPLE_INTERVAL_SECONDS = 0.001


def time_call[T](call: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def measure_seconds(call: Callable[[], object]) -> float:
    time.sleep(PAUSE_SECONDS)
    seconds, _ = time_call(call)
    return seconds


def repeat_alternately(
    timers: Mapping[str, Callable[[], float]], max_rounds: int, min_rounds: int = 1
) -> dict[str, list[float]]:
    """Call each timer once per round, so that a change in the machine's load affects them all."""
    samples: dict[str, list[float]] = {name: [] for name in timers}
    deadline = time.perf_counter() + REPEAT_BUDGET_SECONDS
    for round_index in range(max_rounds):
        if round_index >= min_rounds and time.perf_counter() > deadline:
            break
        for name, timer in timers.items():
            samples[name].append(timer())
    return samples


def estimate_seconds(first_seconds: float, repeats: Sequence[float]) -> float:
    """Return the median of the repeats, or the minimum of all calls if there are too few for a median."""
    return statistics.median(repeats) if len(repeats) >= 3 else min([first_seconds, *repeats])


def measure_peak_megabytes[T](call: Callable[[], T], *, added: bool = True) -> tuple[float, T]:
    """Return the peak resident memory during `call`, and its result. `added` subtracts the initial memory."""
    process = psutil.Process()
    is_finished = threading.Event()
    initial_bytes = process.memory_info().rss
    samples = [initial_bytes]

    def sample_memory() -> None:
        while not is_finished.wait(_MEMORY_SAMPLE_INTERVAL_SECONDS):
            samples.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        result = call()
        samples.append(process.memory_info().rss)
    finally:
        is_finished.set()
        sampler.join()
    return (max(samples) - (initial_bytes if added else 0)) / 1e6, result


def start_process(initializer: Callable[..., None] | None = None, *arguments: Any) -> ProcessPoolExecutor:
    """Create an executor with one new interpreter, which inherits no modules and no freed memory."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer, arguments)
