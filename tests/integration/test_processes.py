"""Threads, interrupts and interpreter options."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.processes import run_command, run_python

pytestmark = pytest.mark.slow


def test_fit_works_in_a_thread_that_outlives_the_main_thread():
    code = """
import threading, numpy as np, polars as pl, gaussmle

def print_fits():
    threading.main_thread().join()
    frame = pl.DataFrame({"x": np.arange(1_000_000) % 2})
    variance = gaussmle.fit(frame, "x", threads=2)["variance"].item()
    print(variance, frame.select(pl.col("x").gauss.mean()).item())

threading.Thread(target=print_fits).start()
"""
    assert run_python(code) == "0.25 0.5"


def test_python_cpu_count_limits_the_threads():
    code = """
import numpy as np, polars as pl, gaussmle
from gaussmle.kernels import parallel

tasks = []
submit_task = parallel.submit_task
parallel.submit_task = lambda task: tasks.append(task) or submit_task(task)
frame = pl.DataFrame({"k": np.arange(1_000_000) % 7, "x": 1.0})
gaussmle.fit(frame, "x", "k")
frame.group_by("k").agg(pl.col("x").gauss.fit())
print(bool(tasks))
"""
    environment = os.environ | {"POLARS_MAX_THREADS": "2"}
    assert run_python(code, env=environment | {"PYTHON_CPU_COUNT": "1"}) == "False"
    assert run_python(code, env=environment | {"PYTHON_CPU_COUNT": "2"}) == "True"


def test_lazy_imports_flag_changes_nothing_with_a_cold_cache(tmp_path):
    code = """
import polars as pl
from gaussmle import fit

frame = pl.DataFrame({"k": ["a", "a"], "x": [1, 3]})
print(fit(frame, "x", "k")["variance"].item(), frame.gauss.fit("x")["mean"].item())
print(frame.select(pl.col("x").gauss.normality()).item()["n"])
print(frame.gauss.fit("x").gauss.describe()["std"].round(1).item(), fit(frame.to_pandas(), "x")["n"][0])

from gaussmle.duckdb import register
import duckdb

register()
db = duckdb.connect()
db.execute("SET enable_progress_bar = false")
print(db.sql("SELECT gauss_mean(x) FROM frame").fetchall()[0][0])
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    process = run_command([sys.executable, "-X", "lazy_imports=all", "-c", code], env=environment)
    assert process.stdout.split() == ["1.0", "2.0", "2.0", "1.4", "2.0", "2.0"]


# Each program starts a task that never ends, so a process that waits for it fails by the timeout.
ENDLESS_COMPILATION = """
from numba.core import event

class BlockingListener(event.Listener):
    def on_start(self, _):
        block()

    def on_end(self, _):
        pass

event.register("numba:compiler_lock", BlockingListener())
"""
ENDLESS_AGGREGATE = """
from gaussmle.kernels import evaluate

evaluate._evaluate_segments = lambda *_: block()
"""
BLOCKING_PREAMBLE = """
import threading, numpy as np, polars as pl, gaussmle, gaussmle.kernels.groupby

frame = pl.DataFrame({"x": np.arange(1e6)})

def block():
    if threading.current_thread().name.startswith("gaussmle"):
        print("blocked", flush=True)
        threading.Event().wait()
"""


@pytest.mark.parametrize(
    ("setup", "call"),
    [
        (ENDLESS_COMPILATION, "gaussmle.fit(frame, 'x')"),
        (ENDLESS_COMPILATION, "frame.lazy().select(pl.col('x').gauss.fit()).collect()"),
        (ENDLESS_AGGREGATE, "frame.select(pl.col('x').gauss.normality())"),
    ],
    ids=["compiling for a table", "compiling for an expression", "normality"],
)
def test_interrupt_ends_the_process_during_a_task(setup, call):
    command = [sys.executable, "-c", BLOCKING_PREAMBLE + setup + call]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "blocked\n"
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT, stderr
