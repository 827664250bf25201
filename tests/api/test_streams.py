"""Streamed and lazy inputs, interrupts, threads and forks."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import gaussmle
from gaussmle.kernels import streaming
from tests.support.builders import index_by_key
from tests.support.oracles import assert_groups
from tests.support.processes import run_python

# Prints a line once the code is compiled, and then fits a stream that is too long to finish.
ENDLESS_FIT_SCRIPT = """
import numpy as np
import pyarrow as pa
import gaussmle

def create_stream(batch_count):
    keys = np.arange(500_000) % 10_000
    batches = (pa.record_batch({"k": keys.copy(), "x": keys + 0.5}) for _ in range(batch_count))
    return pa.RecordBatchReader.from_batches(pa.schema({"k": pa.int64(), "x": pa.float64()}), batches)

gaussmle.fit(create_stream(20), "x", "k")
print(flush=True)
gaussmle.fit(create_stream(10**9), "x", "k")
"""


def build_random_table(row_count, group_count=50):
    rng = np.random.default_rng(0)
    keys = pa.array(rng.integers(0, group_count, row_count)).cast(pa.string())
    return pa.table({"k": keys, "x": 1e12 + rng.normal(size=row_count)})


@pytest.mark.parametrize("is_streamed", [False, True])
def test_partial_aggregates_merge_without_loss_of_accuracy(monkeypatch, is_streamed):
    monkeypatch.setattr(streaming, "_MAX_BATCH_ROWS", 100)
    monkeypatch.setattr(streaming, "_MIN_PENDING_BYTES", 100_000)
    table = build_random_table(3000)
    fits = gaussmle.fit(table.to_reader(37) if is_streamed else table, "x", "k")
    assert_groups(index_by_key(fits), table["k"].to_pylist(), table["x"].to_pylist())


def test_error_in_a_stream_propagates():
    table = build_random_table(10)

    def generate_batches():
        yield from table.to_batches()
        raise OSError("read failed")

    with pytest.raises(OSError, match="read failed"):
        gaussmle.fit(pa.RecordBatchReader.from_batches(table.schema, generate_batches()), "x")


def test_error_in_a_lazy_frame_propagates():
    fits = pl.LazyFrame({"x": ["1"] * 500_000 + ["not a number"]}).cast(pl.Float64).gauss.fit("x")
    with pytest.raises(Exception, match="not a number"):
        fits.collect()


def test_lazy_frame_runs_on_collect_and_only_for_the_required_columns():
    computed_columns = []

    def create_spy_column(name):
        def record_call(values):
            computed_columns.append(name)
            return values

        return pl.col("x").map_batches(record_call, pl.Float64).alias(name)

    frame = pl.LazyFrame({"k": [1, 1, 2], "x": [1.0, 3.0, 5.0]})
    fits = frame.with_columns(create_spy_column("y"), create_spy_column("z")).gauss.fit("y", "k")
    assert fits.collect_schema().names()[0] == "k"
    assert computed_columns == []
    for _ in range(2):
        assert fits.filter(pl.col("k") == 1).select("mean").collect().item() == 2
    assert computed_columns == ["y", "y"]
    assert len(fits.head(1).collect()) == 1


def test_lazy_fit_does_not_deadlock_with_one_polars_thread():
    script = """
import polars as pl
import gaussmle

fits = pl.LazyFrame({"x": [1, 3]}).gauss.fit("x")
print(pl.concat([fits, fits.gauss.merge()]).collect()["mean"].sum())
"""
    assert run_python(script, env=os.environ | {"POLARS_MAX_THREADS": "1"}) == "4.0"


def test_dataset_is_read_only_for_the_required_columns(tmp_path):
    pl.DataFrame({"x": [1.0], "other": ["text"]}).write_parquet(tmp_path / "a.parquet")
    schema = pa.schema({"x": pa.float64(), "other": pa.int8()})  # reading `other` would fail
    assert gaussmle.fit(ds.dataset(tmp_path, schema=schema), "x")["n"].to_pylist() == [1]


def test_slice_of_a_run_end_encoded_column_decodes_only_its_own_runs():
    """Decoding every run for each slice would take minutes."""
    column = pa.RunEndEncodedArray.from_arrays(np.arange(1, 2_000_001) * 2, np.arange(2_000_000) % 3)
    fits = gaussmle.fit(pa.table({"k": column, "x": column}).to_reader(333), "x", "k")
    last_fit = max(fits.select(["k", "n", "mean"]).to_pylist(), key=lambda fit: fit["k"])
    assert last_fit == {"k": 2, "n": 1_333_332, "mean": 2}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
def test_sigint_interrupts_a_fit():
    command = [sys.executable, "-c", ENDLESS_FIT_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(0.3)
            child.send_signal(signal.SIGINT)
            _, stderr = child.communicate(timeout=30)
            assert b"KeyboardInterrupt" in stderr
        finally:
            child.kill()


def test_progress_bar_counts_rows(capsys):
    gaussmle.fit(build_random_table(1500), "x", progress=True)
    assert "1.50k/1.50k" in capsys.readouterr().err


def test_concurrent_calls_give_bitwise_identical_results():
    table = build_random_table(400_000, 5000)
    with ThreadPoolExecutor(4) as executor:
        first, *others = executor.map(lambda _: gaussmle.fit(table, "x", "k", threads=3), range(8))
    assert all(first.equals(other) for other in others)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires os.fork")
def test_fit_in_a_forked_child():
    script = """
import os
import numpy as np
import pyarrow as pa
import gaussmle

table = pa.table({"x": np.arange(500_000)})
gaussmle.fit(table, "x", threads=2)
if os.fork() == 0:
    print(gaussmle.fit(table, "x", threads=2)["n"][0], flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(script, env=os.environ | {"PYTHONWARNINGS": "ignore"}) == "500000.0"
