"""The JIT compiler and its disk cache, in new processes."""

import os
import sys

import pytest

from tests.support.processes import COMPILE_NOTICE_PREFIX, run_command, run_python

FIT_SCRIPT = "import gaussmle, polars as pl; print(pl.select(pl.lit(2.0).gauss.mean()).item())"

SMALL_STACK_SCRIPT = """
import threading, numpy as np, pyarrow as pa, gaussmle
threading.stack_size(128 * 1024)
table = pa.table({"k": np.arange(300_000) << 40 & 1 << 40, "x": np.arange(300_000)})
thread = threading.Thread(target=lambda: print(gaussmle.fit(table, "x", "k", threads=2)["n"].to_pylist()))
thread.start()
thread.join()
print(threading.stack_size())
"""


def run_fit_script(cache_directory):
    """Run `FIT_SCRIPT` with the given compiler cache, and return the lines of its stderr."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}
    process = run_command([sys.executable, "-c", FIT_SCRIPT], env=environment)
    assert process.stdout == "2.0\n", process.stderr
    return process.stderr.splitlines()


def test_compile_notice_appears_once_and_corrupt_cache_is_rebuilt(tmp_path):
    (notice,) = run_fit_script(tmp_path)
    assert notice.startswith(COMPILE_NOTICE_PREFIX)
    assert run_fit_script(tmp_path) == []

    cache_files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(cache_files) > 1
    for index, path in enumerate(cache_files):
        path.write_bytes(path.read_bytes()[: 500 * index])
    assert run_fit_script(tmp_path) == [notice]
    assert run_fit_script(tmp_path) == []


@pytest.mark.slow
def test_compilation_succeeds_on_a_small_thread_stack(tmp_path):
    output = run_python(SMALL_STACK_SCRIPT, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
    assert output == "[150000.0, 150000.0]\n131072"


def test_disabled_jit_raises_import_error():
    code = f"try:\n    {FIT_SCRIPT}\nexcept ImportError as error:\n    print(error)"
    output = run_python(code, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert "cannot run with NUMBA_DISABLE_JIT" in output
