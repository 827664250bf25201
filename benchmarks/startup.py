"""The time that a new process takes for its first result, with and without cached machine code."""

import os
import statistics
import subprocess
import sys
import tempfile
from typing import NamedTuple

from benchmarks.options import Options
from benchmarks.report import MarkdownTable, format_milliseconds

_CONNECTION_COUNT = 100
_CONNECT_CASE = "added to each `duckdb.connect()`"
_MAX_WARM_RUNS = 3
FRAME_SETUP = (
    "import gaussmle, polars as pl; df = pl.DataFrame({'i': [1, 2], 's': ['a', 'b'], 'x': [1.0, 2.0]})"
)


class Step(NamedTuple):
    setup: str
    statement: str


STEPS = {
    "first Polars expression": Step(FRAME_SETUP, "df.select(pl.col('x').gauss.fit())"),
    "first `gaussmle.fit`, integer key": Step(FRAME_SETUP, "df.gauss.fit('x', 'i')"),
    "first `gaussmle.fit`, string key": Step(FRAME_SETUP, "df.gauss.fit('x', 's')"),
    "`import gaussmle.duckdb`": Step("import duckdb", "import gaussmle.duckdb"),
}


def run_section(options: Options) -> None:
    table = MarkdownTable("step", "first time ever, ms", "with compiled code cached, ms")
    run_count = min(max(options.max_rounds, 1), _MAX_WARM_RUNS)
    for name in filter(options.is_selected, STEPS):
        with tempfile.TemporaryDirectory() as cache_directory:
            cold_seconds = _time_step(STEPS[name], NUMBA_CACHE_DIR=cache_directory)
            warm_seconds = [
                _time_step(STEPS[name], NUMBA_CACHE_DIR=cache_directory) for _ in range(run_count)
            ]
        table.print_row(name, *map(format_milliseconds, [cold_seconds, statistics.median(warm_seconds)]))
    if options.is_selected(_CONNECT_CASE):
        statement = f"for _ in range({_CONNECTION_COUNT}): duckdb.connect().close()"
        steps = [Step("import duckdb, gaussmle.duckdb", statement), Step("import duckdb", statement)]
        ours, plain = (statistics.median(_time_step(step) for _ in range(run_count)) for step in steps)
        table.print_row(_CONNECT_CASE, "", format_milliseconds((ours - plain) / _CONNECTION_COUNT))


def _time_step(step: Step, **environment: str) -> float:
    """Return the seconds that `step.statement` takes in a new interpreter."""
    lines = [
        "import time",
        step.setup,
        "start = time.perf_counter()",
        step.statement,
        "print(time.perf_counter() - start)",
    ]
    command = [sys.executable, "-"]
    return float(
        subprocess.check_output(command, input="\n".join(lines), text=True, env=os.environ | environment)
    )
