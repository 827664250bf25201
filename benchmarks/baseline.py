"""The working tree against another checkout, in two worker processes that run alternately.

This module does not import gaussmle, so that each worker can first choose its checkout.
"""

import math
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import baseline_worker
from benchmarks.measure import estimate_seconds, repeat_alternately, start_process
from benchmarks.options import PROJECT_ROOT, Options
from benchmarks.report import FAILED_CELL, MarkdownTable, format_milliseconds, format_ratio, record_failure
from benchmarks.results import assert_agreement

_TOLERANCE = 1e-8
_MIN_ROUNDS = 2

type Workers = Mapping[str, Executor]


def run_section(options: Options) -> None:
    cold_steps = [name for name in baseline_worker.COLD_STEPS if options.is_selected(name)]
    with ExitStack() as resources:
        workers = {}
        for name, checkout in {"old": options.baseline_checkout, "new": PROJECT_ROOT}.items():
            cache_directory = resources.enter_context(tempfile.TemporaryDirectory()) if cold_steps else None
            workers[name] = resources.enter_context(
                start_process(_select_checkout, checkout, cache_directory)
            )
        _print_cold_steps(workers, cold_steps)
        _print_cases(workers, options)


def _select_checkout(checkout: Path, cache_directory: str | None) -> None:
    if cache_directory:
        os.environ["NUMBA_CACHE_DIR"] = cache_directory
    source_directory = checkout.resolve() / "src"
    sys.path.insert(0, str(source_directory))
    import gaussmle

    assert Path(gaussmle.__file__).is_relative_to(source_directory), gaussmle.__file__


def _call_worker[T](worker: Executor, function: Callable[..., T], *arguments: Any) -> T:
    return worker.submit(function, *arguments).result()


def _call_concurrently[T](workers: Workers, function: Callable[..., T], *arguments: Any) -> list[T]:
    futures = [worker.submit(function, *arguments) for worker in workers.values()]
    return [future.result() for future in futures]


def _format_times(old_seconds: float, new_seconds: float) -> list[str]:
    ratio = old_seconds / new_seconds
    return [format_milliseconds(old_seconds), format_milliseconds(new_seconds), format_ratio(ratio)]


def _print_cold_steps(workers: Workers, names: list[str]) -> None:
    """The steps run in order from an empty cache, so each compiles only what the earlier ones have not."""
    table = MarkdownTable("step", "old ms", "new ms", "old / new")
    total_seconds = dict.fromkeys(workers, 0.0)
    for name in names:
        seconds = {key: _call_worker(workers[key], baseline_worker.time_cold_step, name) for key in workers}
        table.print_row(name, *_format_times(*seconds.values()))
        total_seconds = {key: total_seconds[key] + seconds[key] for key in workers}
    if names:
        table.print_row("cold compile, total", *_format_times(*total_seconds.values()))


def _print_cases(workers: Workers, options: Options) -> None:
    table = MarkdownTable("case", "old ms", "new ms", "old / new")
    set_names, _ = _call_concurrently(workers, baseline_worker.create_case_sets, options.row_count)
    for set_name in set_names:
        with record_failure(set_name):
            case_names, _ = _call_concurrently(workers, baseline_worker.load_cases, set_name, options)
            for case_name in case_names:
                table.print_row(case_name, *_measure_cells(workers, case_name, options))
    _call_concurrently(workers, baseline_worker.release_resources)


def _measure_cells(workers: Workers, case_name: str, options: Options) -> list[str]:
    with record_failure(case_name):
        # The first calls may compile, so they run concurrently and are not timed.
        old_values, new_values = _call_concurrently(workers, baseline_worker.evaluate_case, case_name)
        assert_agreement(new_values, old_values, "the baseline", _TOLERANCE)
        timers = {
            name: partial(_call_worker, worker, baseline_worker.time_case, case_name)
            for name, worker in workers.items()
        }
        repeats = repeat_alternately(timers, max(options.max_rounds, 1), _MIN_ROUNDS)
        return _format_times(*(estimate_seconds(math.inf, samples) for samples in repeats.values()))
    return [FAILED_CELL, "", ""]
