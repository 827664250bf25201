"""Times gaussmle against its peers, checks that their results agree, and prints the ratios."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.measure import (
    estimate_seconds,
    measure_peak_megabytes,
    measure_seconds,
    repeat_alternately,
    start_process,
    time_call,
)
from benchmarks.options import Options
from benchmarks.report import FAILED_CELL, MarkdownTable, format_group_count, format_speedup, record_failure
from benchmarks.results import Implementation, as_implementation, assert_agreement, extract_values

OURS = "gaussmle"
# A peer is not repeated if its first call takes this many times as long as the fastest peer's.
_MAX_REPEATED_SLOWDOWN = 2
# A shorter first call may be mostly initialization, so it never excludes a peer.
_MIN_EXCLUDED_SECONDS = 0.03
_MAX_REPEATED_PEER_SECONDS = 2.0
_PROBE_ROW_COUNT = 1000

type Call = Implementation | Callable[[], Any]


class Case(NamedTuple):
    name: str
    ours: Call
    peers: Sequence[Call] = ()
    field: str | None = "variance"  # the result field that is compared, or None if no peer computes it


class CaseSet(NamedTuple):
    """Cases that share their input. `create_cases(row_count, *arguments)` builds it, and yields them."""

    create_cases: Callable[..., Iterable[Case]]
    row_count: int
    arguments: tuple[Any, ...] = ()

    def select_cases(self, is_selected: Callable[[str], bool]) -> dict[str, Case]:
        # A small input gives the names, so that a large one is built only if it is needed.
        probes = self.create_cases(min(self.row_count, _PROBE_ROW_COUNT), *self.arguments)
        if not any(is_selected(case.name) for case in probes):
            return {}
        cases = self.create_cases(self.row_count, *self.arguments)
        return {case.name: case for case in cases if is_selected(case.name)}


def time_implementations(
    ours: Call,
    peers: Mapping[str, Call],
    max_rounds: int,
    field: str | None = "variance",
    unranked: Collection[str] = (),
) -> dict[str, float]:
    """Return the seconds of each peer and of OURS. Every peer that is near the fastest must agree with us.

    The peers in `unranked` exclude no others, and are always repeated, since their first call may compile.
    """
    implementations = {name: as_implementation(call) for name, call in {**peers, OURS: ours}.items()}
    first_seconds = {}
    results = {}
    for name, implementation in implementations.items():
        first_seconds[name], results[name] = time_call(implementation.call)

    ranked = [name for name in peers if name not in unranked]
    fastest_seconds = min((first_seconds[name] for name in ranked), default=0.0)
    cutoff_seconds = max(_MAX_REPEATED_SLOWDOWN * fastest_seconds, _MIN_EXCLUDED_SECONDS)
    competitive = [name for name in peers if name in unranked or first_seconds[name] <= cutoff_seconds]
    our_values = extract_values(implementations[OURS], results[OURS], field)
    for name in competitive:
        assert_agreement(our_values, extract_values(implementations[name], results[name], field), name)
    results.clear()

    slow = [name for name in ranked if first_seconds[name] > _MAX_REPEATED_PEER_SECONDS]
    repeated = [OURS, *(name for name in competitive if name not in slow)]
    timers = {name: partial(measure_seconds, implementations[name].call) for name in repeated}
    repeats = repeat_alternately(timers, max_rounds)
    return {
        name: implementation.time_factor * estimate_seconds(first_seconds[name], repeats.get(name, []))
        for name, implementation in implementations.items()
    }


def measure_cell(case: Case, options: Options) -> str:
    """Compare `case.ours` with the fastest of its peers."""
    with record_failure(case.name):
        peers = {f"peer {index}": peer for index, peer in enumerate(case.peers)}
        seconds = time_implementations(case.ours, peers, options.max_rounds, case.field)
        return format_speedup(seconds.pop(OURS), min(seconds.values(), default=None))
    return FAILED_CELL


def print_grid(title: str, columns: Mapping[str, CaseSet], options: Options) -> None:
    """Print a table with a column per case set and a row per case name."""
    table = MarkdownTable(title, *columns)
    cases_by_column = [case_set.select_cases(options.is_selected) for case_set in columns.values()]
    for name in dict.fromkeys(name for cases in cases_by_column for name in cases):
        cells = [measure_cell(cases[name], options) if name in cases else "" for cases in cases_by_column]
        table.print_row(name, *cells)


def create_group_columns(
    create_cases: Callable[[int, int], Iterable[Case]], row_count: int, group_counts: Iterable[int]
) -> dict[str, CaseSet]:
    return {format_group_count(count): CaseSet(create_cases, row_count, (count,)) for count in group_counts}


class IsolatedRun(NamedTuple):
    seconds: float
    megabytes: float


def measure_isolated(
    factories: Mapping[str, Callable[[], Call]],
    max_rounds: int,
    field: str = "variance",
    *,
    added: bool = False,
) -> dict[str, IsolatedRun]:
    """Measure each implementation in its own process, since allocators keep freed memory.

    A factory must be picklable. It prepares the input, and returns the call. All results must agree with the
    first. `added` subtracts the memory that the process has before the call.
    """
    runs = {}
    values = {}
    for name, factory in factories.items():
        with start_process() as process:
            future = process.submit(_measure_in_this_process, factory, max_rounds, field, added)
            runs[name], values[name] = future.result()
        assert_agreement(next(iter(values.values())), values[name], name)
    return runs


def _measure_in_this_process(
    factory: Callable[[], Call], max_rounds: int, field: str, added: bool
) -> tuple[IsolatedRun, NDArray[np.float64]]:
    implementation = as_implementation(factory())
    first_seconds, (megabytes, result) = time_call(
        lambda: measure_peak_megabytes(implementation.call, added=added)
    )
    values = extract_values(implementation, result, field)
    del result
    # Sampling the memory slows a call, so the time comes from the repeats.
    repeats = repeat_alternately({OURS: partial(measure_seconds, implementation.call)}, max_rounds)
    return IsolatedRun(estimate_seconds(first_seconds, repeats[OURS]), megabytes), values


def measure_isolated_cells(
    name: str,
    create_ours: Callable[[], Call],
    create_peer: Callable[[], Call],
    options: Options,
    field: str = "variance",
    *,
    added: bool = False,
) -> tuple[str, str, str]:
    """Return three cells: the speedup, our megabytes and the peer's megabytes."""
    with record_failure(name):
        factories = {"peer": create_peer, OURS: create_ours}
        peer, ours = measure_isolated(factories, options.max_rounds, field, added=added).values()
        return format_speedup(ours.seconds, peer.seconds), f"{ours.megabytes:.0f}", f"{peer.megabytes:.0f}"
    return FAILED_CELL, "", ""
