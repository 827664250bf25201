"""Prints Markdown tables row by row, and records the cases that fail."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

FAILED_CELL = "failed"
failures: list[str] = []


@contextmanager
def record_failure(name: str) -> Iterator[None]:
    """Report an exception and continue, so that one case does not end a long run."""
    try:
        yield
    except Exception:
        failures.append(name)
        print(f"{name} failed:\n{traceback.format_exc()}", file=sys.stderr)


class MarkdownTable:
    """Prints its header with the first row, so a table without selected cases prints nothing."""

    def __init__(self, *titles: str) -> None:
        self._pending_lines = ["", _format_row(*titles), _format_row(*["---"] * len(titles))]

    def print_row(self, *cells: str) -> None:
        print(*self._pending_lines, _format_row(*cells), sep="\n", flush=True)
        self._pending_lines = []


def _format_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def format_milliseconds(seconds: float) -> str:
    decimals = 2 if seconds < 0.001 else 1 if seconds < 0.1 else 0
    return f"{1000 * seconds:.{decimals}f}"


def format_ratio(ratio: float) -> str:
    """A ratio below 1 is a loss, and is in bold."""
    decimals = 2 if ratio < 2 else 1 if ratio < 100 else 0
    text = f"{ratio:.{decimals}f}"
    return f"**{text}**" if ratio < 1 else text


def format_speedup(our_seconds: float, peer_seconds: float | None) -> str:
    """Format a cell such as `4.2 (11.6)`: the peer's time over ours, and our milliseconds."""
    our_time = f"({format_milliseconds(our_seconds)})"
    return our_time if peer_seconds is None else f"{format_ratio(peer_seconds / our_seconds)} {our_time}"


def format_group_count(group_count: int) -> str:
    return f"{group_count:,} groups"
