"""Calls that fail, are interrupted or read only a part of their input release what they hold."""

import _thread
import gc
import threading
import time
from typing import NamedTuple

import duckdb
import numpy as np
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from polars.io.plugins import register_io_source

import gaussmle
from gaussmle.api import reducers
from gaussmle.kernels import streaming
from gaussmle.kernels.groupby import aggregate_by_key
from tests.api.table_types import StreamExporter, to_arrow
from tests.support.paths import PROJECT_ROOT
from tests.support.processes import run_python

# Far more rows than are read before the first ones are fitted.
LONG_QUERY = (
    "SELECT range AS x, -1 AS w, 'a' AS text, -1 AS n, 0 AS mean, 0 AS variance FROM range(100_000_000)"
)
TIMEOUT_SECONDS = 20


@pytest.mark.parametrize(
    "call",
    [
        lambda relation: gaussmle.fit(relation, "x", weights="w"),
        lambda relation: gaussmle.fit(relation, "text"),
        lambda relation: gaussmle.fit(relation.to_arrow_reader(), "x", weights="w"),
        lambda relation: gaussmle.merge([relation, relation]),
        lambda relation: gaussmle.compare(relation, "x", [None], weights="w"),
        lambda relation: gaussmle.describe(relation.project("text AS n, mean, variance")),
        lambda relation: gaussmle.plot.qq(relation, "text"),
    ],
    ids=["weight", "type", "reader", "merge", "compare", "describe", "qq"],
)
def test_connection_is_usable_while_the_exception_lives(call):
    connection = duckdb.connect()
    with pytest.raises((ValueError, TypeError)) as exception_info:
        call(connection.sql(LONG_QUERY))
    assert connection.sql("SELECT 1").fetchall() == [(1,)]
    assert exception_info.value.__traceback__ is not None


def test_connection_is_usable_after_an_interrupt(monkeypatch):
    connection = duckdb.connect()

    def interrupt(batches, *_arguments):
        for batch in batches:
            if len(batch):
                _thread.interrupt_main()

    monkeypatch.setattr(reducers, "aggregate_tables", interrupt)
    with pytest.raises(KeyboardInterrupt) as exception_info:
        gaussmle.fit(connection.sql(LONG_QUERY), "x")
    assert connection.sql("SELECT 1").fetchall() == [(1,)]
    assert exception_info.value.__traceback__ is not None


def test_reader_with_a_non_numeric_column_can_be_fitted_again():
    reader = duckdb.connect().sql("SELECT 'a' AS text, 2 AS x").to_arrow_reader()
    with pytest.raises(TypeError, match="column 'text'"):
        gaussmle.fit(reader, "text")
    assert gaussmle.fit(reader, "x")["mean"].to_pylist() == [2]


def test_source_of_a_lazy_frame_is_closed_while_the_exception_lives():
    is_closed = threading.Event()
    batch = pl.DataFrame({"x": np.ones(500_000), "w": -1.0})

    def generate_batches(*_arguments):
        try:
            while True:
                yield batch
        finally:
            is_closed.set()

    fits = register_io_source(generate_batches, schema=batch.schema).gauss.fit("x", weights="w")
    with pytest.raises(ValueError, match="weights must") as exception_info:
        fits.collect()
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not is_closed.wait(0.01) and time.monotonic() < deadline:
        pl.Series([0]).sum()  # Polars' threads release Python objects during its next call
    assert is_closed.is_set()
    assert exception_info.value.__traceback__ is not None


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(psutil.Process, "num_fds"), reason="needs file descriptors")
def test_repeated_failures_do_not_leak(tmp_path):
    code = """
import sys
from tests.api.test_resources import check_for_leaks
check_for_leaks(sys.argv[1])
"""
    run_python(code, tmp_path / "rows.parquet", cwd=PROJECT_ROOT)


class Usage(NamedTuple):
    memory_bytes: int
    thread_count: int
    descriptor_count: int


def measure_usage():
    gc.collect()
    pa.default_memory_pool().release_unused()
    time.sleep(0.2)  # lets the threads of interrupted calls finish
    process = psutil.Process()
    return Usage(process.memory_info().rss, process.num_threads(), process.num_fds())


def run_failing_calls(create_table):
    with pytest.raises(ValueError, match="weights must"):
        to_arrow(gaussmle.fit(create_table(), "x", "k", weights="w"))
    with pytest.raises(ValueError, match="not a valid fit"):
        to_arrow(gaussmle.merge([create_table()], "k"))
    with pytest.raises(TypeError, match="column 'k'"):
        gaussmle.fit(create_table(), "k")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streaming, "aggregate_by_key", aggregate_then_interrupt)
        with pytest.raises(KeyboardInterrupt):
            to_arrow(gaussmle.fit(create_table(), "x", "k"))


def aggregate_then_interrupt(keys, *arguments):
    result = aggregate_by_key(keys, *arguments)
    if len(keys[0]):
        raise KeyboardInterrupt
    return result


def check_for_leaks(path):
    """Run in a process of its own. Each call fails on its first batch, and leaves the rest unread."""
    streaming._MIN_BATCH_ROWS = 1 << 17
    streaming._MAX_BATCH_ROWS = 1 << 17
    row_count = 1_200_000
    values = np.arange(float(row_count))
    keys = pa.array(np.arange(row_count) % 1000).cast(pa.string())
    table = pa.table({"k": keys, "x": values, "w": -values, "n": -values, "mean": values, "variance": values})
    pq.write_table(table, path, row_group_size=100_000)
    connection = duckdb.connect()
    pandas_frame = table.to_pandas()
    polars_frame = pl.DataFrame(table)
    factories = [
        lambda: table,
        lambda: pandas_frame,
        lambda: polars_frame,
        lambda: table.to_reader(100_000),
        lambda: StreamExporter(table),
        lambda: ds.dataset(path),
        lambda: pl.scan_parquet(path),
        lambda: connection.read_parquet(path),
    ]

    def run_round():
        for create_table in factories:
            run_failing_calls(create_table)
        return measure_usage()

    warm_up = [run_round() for _ in range(4)]
    rounds = [run_round() for _ in range(12)]
    # Allocators and thread pools fluctuate, so a late minimum is compared with an early maximum. Leaking one
    # batch, thread or file per round would exceed these limits.
    before = Usage(*map(max, zip(*warm_up, strict=True)))
    after = Usage(*map(min, zip(*rounds[-3:], strict=True)))
    assert after.memory_bytes < before.memory_bytes + 40 * 2**20, (warm_up, rounds)
    assert after.thread_count <= before.thread_count + 2, (warm_up, rounds)
    assert after.descriptor_count <= before.descriptor_count, (warm_up, rounds)
