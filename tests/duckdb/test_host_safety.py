"""The extension runs inside the user's process, so each of these tests starts a new one."""

import os
import shutil
import sys

import pytest

from tests.support.paths import PROJECT_ROOT
from tests.support.processes import run_python

PRELUDE = """
import duckdb, gaussmle.duckdb
def query_mean(connection):
    return connection.sql("SELECT gauss_mean(i) OVER () FROM range(5) t(i) LIMIT 1").fetchall()[0][0]
"""


def test_default_connection_and_exit_with_open_connections():
    code = """
connections = [duckdb.connect() for _ in range(3)]
pending = connections[0].execute("SELECT gauss_fit(1)")
print(query_mean(duckdb))
"""
    assert run_python(PRELUDE + code) == "2.0"


@pytest.mark.slow
def test_opening_databases_does_not_leak():
    code = """
import psutil
def measure_rss(query_count):
    for _ in range(query_count):
        with duckdb.connect() as connection:
            assert query_mean(connection) == 2
    return psutil.Process().memory_info().rss
warm_rss = measure_rss(50)
print(measure_rss(300) - warm_rss)
"""
    assert int(run_python(PRELUDE + code)) < 10e6


@pytest.mark.slow
def test_concurrent_connections_and_queries():
    code = """
from concurrent.futures import ThreadPoolExecutor
shared = duckdb.connect()
def run_query(index):
    connection = shared.cursor() if index % 2 else duckdb.connect()
    means = connection.sql("SELECT gauss_mean(i % 7) AS m FROM range(700000) t(i) GROUP BY i % 7")
    return means.sum("m").fetchall()[0]
print(set(ThreadPoolExecutor(8).map(run_query, range(32))))
"""
    assert run_python(PRELUDE + code) == "{(21.0,)}"


@pytest.mark.slow
def test_simultaneous_connects_register_functions_safely():
    code = """
import threading
from concurrent.futures import ThreadPoolExecutor
barrier = threading.Barrier(8, timeout=60)
def run_query(_):
    barrier.wait()
    with duckdb.connect(config={"threads": 1}) as connection:
        return connection.execute("SELECT gauss_std(gauss_fit(1, 2))").fetchall()[0][0]
print(set(ThreadPoolExecutor(8).map(run_query, range(1600))))
"""
    assert run_python(PRELUDE + code) == "{0.0}"


@pytest.mark.slow
def test_interrupted_query():
    code = """
import threading
connection = duckdb.connect()
threading.Timer(0.5, connection.interrupt).start()
try:
    connection.execute("SELECT gauss_fit(i) FROM range(1000000000000) t(i) GROUP BY i % 1000").fetchall()
except duckdb.InterruptException:
    print(query_mean(connection))
"""
    assert run_python(PRELUDE + code) == "2.0"


@pytest.mark.slow
def test_reimport():
    code = """
import gc, importlib, sys
first_connection = duckdb.connect()
importlib.reload(gaussmle.duckdb)
del gaussmle
for name in [name for name in sys.modules if name.startswith("gaussmle.duckdb")]:
    del sys.modules[name]
import gaussmle.duckdb
gc.collect()
print(query_mean(first_connection), query_mean(duckdb.connect()))
"""
    assert run_python(PRELUDE + code) == "2.0 2.0"


@pytest.mark.slow
def test_spawned_process(tmp_path):
    script = f"""{PRELUDE}
import multiprocessing
def run_query():
    return query_mean(duckdb.connect())
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(run_query))
"""
    (tmp_path / "script.py").write_text(script)
    assert (
        run_python(
            "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')", tmp_path / "script.py"
        )
        == "2.0"
    )


@pytest.mark.slow
def test_unwritable_cache_directories(tmp_path):
    """A file at the path of each cache directory prevents writes, even by root."""
    package = shutil.copytree(
        PROJECT_ROOT / "src/gaussmle", tmp_path / "gaussmle", ignore=shutil.ignore_patterns("__pycache__")
    )
    for cache_path in (
        tmp_path / "home",
        *(module.with_name("__pycache__") for module in package.rglob("__init__.py")),
    ):
        cache_path.touch()
    env = {"PYTHONPATH": str(tmp_path), "HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"]}
    code = """
fits = gaussmle.fit(duckdb.sql("SELECT 3 AS x"), "x")
print(gaussmle.__file__, query_mean(duckdb), fits["mean"][0])
"""
    assert run_python(PRELUDE + code, env=env) == f"{package / '__init__.py'} 2.0 3.0"
    assert not list(tmp_path.rglob("*.nb[ic]"))


REVERSED_BOUNDS = "gauss_censored_fit(i, i - 1)"
INVALID_INPUT = "InvalidInputException"
LONG_SCAN = "gauss_censored_fit(i, i) FROM range(10000000000) t(i) WHERE i < 1e6 OR hash(i) = 0"
WINDOW = "gauss_censored_fit(i, i) OVER (ORDER BY i"
FAILING_SCAN = "gauss_censored_fit(i, if(i < 1e6, i, error('x'))) FROM range(2000000) t(i)"


@pytest.mark.parametrize(
    ("query", "expected_error"),
    [
        ("gauss_censored_fit(i, i) FROM range(1000000) t(i) GROUP BY i % 1000", "None"),
        (f"{REVERSED_BOUNDS} FROM range(1000000) t(i)", INVALID_INPUT),
        (f"{REVERSED_BOUNDS} FROM range(1000000) t(i) GROUP BY i % 1000", INVALID_INPUT),
        (f"{REVERSED_BOUNDS} OVER (PARTITION BY i % 9) FROM range(500000) t(i)", INVALID_INPUT),
        (f"{REVERSED_BOUNDS} OVER (ORDER BY i ROWS 300 PRECEDING) FROM range(100000) t(i)", INVALID_INPUT),
        (f"{WINDOW} ROWS 300 PRECEDING) FROM range(6000) t(i)", "None"),
        (f"{WINDOW} ROWS BETWEEN 1 PRECEDING AND 300 FOLLOWING EXCLUDE GROUP) FROM range(6000) t(i)", "None"),
        (FAILING_SCAN, INVALID_INPUT),
        (f"{FAILING_SCAN} GROUP BY i // 100", INVALID_INPUT),
        (f"{FAILING_SCAN} GROUP BY (i % 100)::UTINYINT", INVALID_INPUT),
        (LONG_SCAN, "InterruptException"),
        (f"{LONG_SCAN} GROUP BY i % 1000", "InterruptException"),
    ],
)
@pytest.mark.slow
def test_buffered_rows_are_freed(query, expected_error):
    """Each run buffers 24 MB or more."""
    code = f"""
import psutil, threading
connection = duckdb.connect(config={{"threads": 2}})
connection.sql("SELECT gauss_censored_fit(1, 1)").fetchall()
def run_query():
    if {expected_error == "InterruptException"}:
        threading.Timer(0.2, connection.interrupt).start()
    try:
        connection.sql({"SELECT " + query!r}).fetchall()
    except duckdb.Error as error:
        return type(error).__name__
def measure_rss(query_count):
    print(*{{run_query() for _ in range(query_count)}})
    return psutil.Process().memory_info().rss
warm_rss = measure_rss(3)
print(measure_rss(10) - warm_rss)
"""
    *errors, growth = run_python(PRELUDE + code).split()
    assert errors == [expected_error] * 2
    assert int(growth) < 150e6


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
@pytest.mark.slow
def test_out_of_memory_while_buffering():
    code = """
import psutil, resource
connection = duckdb.connect(config={"threads": 1})
query = "SELECT gauss_censored_fit(i, i).mean FROM range(?) t(i)"
connection.execute(query, [3]).fetchall()
_, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 200_000_000, hard_limit))
try:
    connection.execute(query, [10**9]).fetchall()
except duckdb.InvalidInputException as error:
    print("gauss_censored_fit: out of memory" in str(error), connection.execute(query, [3]).fetchall())
"""
    assert run_python(PRELUDE + code) == "True [(1.0,)]"


SLOW_COMPILER = """
import os, signal, threading, time
from gaussmle.duckdb import linking
compile_now = linking.compile_holistic_aggregate
started = threading.Event()
def compile_slowly(spec):
    started.set()
    time.sleep(0.5)
    return compile_now(spec)
linking.compile_holistic_aggregate = compile_slowly
QUERY = "SELECT gauss_normality(i).n FROM range(9) t(i)"
"""


def test_lazy_callback_loads_once_for_concurrent_queries():
    code = """
from concurrent.futures import ThreadPoolExecutor
query = "SELECT sum(n) FROM (SELECT gauss_normality(i).n AS n FROM range(400000) t(i) GROUP BY i % 5000)"
def run_query(_):
    return duckdb.connect(config={"threads": 4}).sql(query).fetchall()[0][0]
print(set(ThreadPoolExecutor(6).map(run_query, range(6))), started.is_set())
started.clear()
print(run_query(0), started.is_set())
"""
    assert run_python(PRELUDE + SLOW_COMPILER + code).splitlines() == ["{400000.0} True", "400000.0 False"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.slow
def test_sigint_during_lazy_compilation(threads):
    code = f"""
connection = duckdb.connect(config={{"threads": {threads}}})
threading.Thread(target=lambda: started.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
try:
    connection.sql(QUERY).fetchall()
except (KeyboardInterrupt, RuntimeError) as error:  # DuckDB converts the first to the second
    assert "interrupt" in repr(error).lower()
    print(connection.sql(QUERY).fetchall())
"""
    assert run_python(PRELUDE + SLOW_COMPILER + code) == "[(9.0,)]"


@pytest.mark.slow
@pytest.mark.parametrize(
    "query",
    [
        "SELECT gauss_normality(i::DOUBLE) FROM range(3000000) t(i)",
        "SELECT gauss_censored_fit(i::DOUBLE, i::DOUBLE) FROM range(400000) t(i) GROUP BY hash(i % 50000)",
        "SELECT gauss_normality(i::DOUBLE) OVER (ORDER BY i ROWS 3 PRECEDING) FROM range(400000) t(i)",
    ],
)
def test_sigint_does_not_wait_for_compilation(query):
    """The compilation ends only after the query has been interrupted."""
    code = f"""
import os, signal, threading, time
from gaussmle.duckdb import linking
was_interrupted = threading.Event()
def block_compilation(spec):
    time.sleep(2)  # so that all the query's threads are waiting
    os.kill(os.getpid(), signal.SIGINT)
    print(was_interrupted.wait(30))
    raise RuntimeError
linking.compile_holistic_aggregate = block_compilation
connection = duckdb.connect(config={{"threads": 4}})
connection.execute("SET enable_progress_bar = false")
try:
    connection.sql({query!r}).fetchall()
except (KeyboardInterrupt, RuntimeError):  # DuckDB converts the first to the second
    was_interrupted.set()
"""
    assert run_python(PRELUDE + code) == "True"


@pytest.mark.slow
def test_compilation_keeps_wakeup_descriptor():
    """asyncio receives its signals through that descriptor."""
    code = """
read_end, write_end = os.pipe()
os.set_blocking(write_end, False)
signal.set_wakeup_fd(write_end)
signal.signal(signal.SIGINT, lambda *_: None)
threading.Thread(target=lambda: started.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
print(duckdb.sql(QUERY).fetchall(), os.read(read_end, 9)[0] == signal.SIGINT)
print(signal.set_wakeup_fd(-1) == write_end)
"""
    assert run_python(PRELUDE + SLOW_COMPILER + code).splitlines() == ["[(9.0,)] True", "True"]


@pytest.mark.slow
def test_exit_during_lazy_compilation():
    code = """
connection = duckdb.connect(config={"threads": 4})
reader = connection.sql(f"({QUERY}) UNION ALL SELECT i FROM range(3000000) t(i)").to_arrow_reader(10)
print(started.wait(20))
"""
    assert run_python(PRELUDE + SLOW_COMPILER + code) == "True"


@pytest.mark.slow
def test_lazy_compilation_after_main_thread_exits():
    code = """
import threading
threading.Thread(target=lambda: threading.main_thread().join() or print(query_mean(duckdb.connect()))).start()
"""
    assert run_python(PRELUDE + code) == "2.0"


@pytest.mark.slow
def test_lazy_compilation_for_arrow_stream_consumer():
    code = """
import polars
query = "SELECT gauss_normality(i).n FROM range(900000) t(i) GROUP BY i % 3"
print(polars.DataFrame(duckdb.connect(config={"threads": 4}).sql(query)).rows())
"""
    assert run_python(PRELUDE + code) == str([(300000.0,)] * 3)


@pytest.mark.slow
def test_failed_compilation_is_reported_and_retried():
    code = """
linking.compile_holistic_aggregate = lambda spec: 1 / 0
try:
    duckdb.sql(QUERY).fetchall()
except duckdb.InvalidInputException as error:
    linking.compile_holistic_aggregate = compile_now
    print("ZeroDivisionError" in str(error), duckdb.sql(QUERY).fetchall())
"""
    assert run_python(PRELUDE + SLOW_COMPILER + code) == "True [(9.0,)]"


@pytest.mark.slow
def test_thread_with_small_stack():
    code = """
import threading
def run_query():
    import duckdb, gaussmle.duckdb
    connection = duckdb.connect(config={"threads": 1})
    query = '''SELECT gauss_fit(i::BIGNUM).n, gauss_pvalue(gauss_fit(i * 0.5, 2), 2249.75, 'upper'),
        gauss_normality(i).n, gauss_censored_fit(i, i + 1).rows FROM range(9000) t(i)'''
    print(connection.sql(query).fetchall())
threading.stack_size(128 * 1024)
thread = threading.Thread(target=run_query)
thread.start()
thread.join()
"""
    assert run_python(code) == "[(9000.0, 0.5, 9000.0, 9000.0)]"


@pytest.mark.slow
def test_scipy_error_state_set_to_raise():
    """scipy would leave an exception pending on the thread that set the state, which here runs the query."""
    code = """
import scipy.special
connection = duckdb.connect(config={"threads": 1})
connection.execute("CREATE MACRO f(k, m) AS {n: k, mean: m, variance: 1}")
query = '''SELECT gauss_confint(f(1, 0)), gauss_predint(f(1, 0)), gauss_ttest(f(1, 0), 3),
    gauss_cdf(f(9, 0), -50), gauss_pvalue(f(99, 0), 1e100), gauss_ttest(f(99, 0), 1e100).pvalue,
    gauss_anova(f(999, i * 1e9)).pvalue, gauss_lrtest(f(999, i * 1e9)).pvalue FROM range(2) t(i)'''
with scipy.special.errstate(all="raise"):
    print(connection.sql(query).fetchall())
"""
    assert run_python(PRELUDE + code) == "[(None, None, None, 0.0, 0.0, 0.0, 0.0, 0.0)]"


MACRO_FALLBACK = """
import warnings, duckdb
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import gaussmle.duckdb
(warning,) = caught
assert "gaussmle.duckdb.register(" in str(warning.message)
connection = duckdb.connect()
print(gaussmle.duckdb.register(connection), end=" ")
print(connection.sql("SELECT gauss_cdf(gauss_fit(i), 2) FROM range(5) t(i)").fetchall())
"""


def build_symbol_patch(replacement):
    """Return code that replaces each C symbol `name` by the expression `replacement`, or hides it if None."""
    return f"""
import ctypes
lookup = ctypes.CDLL.__getitem__
ctypes.CDLL.__getitem__ = lambda library, name: lookup(library, ({replacement}) or "missing_" + name)
"""


@pytest.mark.parametrize(
    "replacement",
    [
        "None if name == 'duckdb_register_static_extension' else name",
        "None if name == 'duckdb_struct_vector_get_child' else name",
        "'duckdb_vector_size' if name == 'duckdb_register_aggregate_function_set' else name",
        "'duckdb_vector_size' if name == 'duckdb_get_type_id' else name",
    ],
)
@pytest.mark.slow
def test_incompatible_c_api_falls_back_to_macros(replacement):
    assert run_python(build_symbol_patch(replacement) + MACRO_FALLBACK) == "macros [(0.5,)]"


@pytest.mark.slow
def test_deprecated_c_functions_are_not_required():
    replacement = (
        "None if name in ('duckdb_row_count', 'duckdb_column_data') or 'duckdb_value_' in name else name"
    )
    assert run_python(build_symbol_patch(replacement) + PRELUDE + "print(query_mean(duckdb))") == "2.0"


def test_disabled_jit_falls_back_to_macros():
    assert run_python(MACRO_FALLBACK, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}) == "macros [(0.5,)]"


@pytest.mark.slow
def test_compile_steps_cover_every_lazy_callback():
    code = """
from gaussmle.duckdb import linking
from gaussmle.jit import decorators
for step in linking.get_compile_steps():
    step.run()
decorators.compile_cached_cfunc = None
print(duckdb.sql('''
    SELECT gauss_pvalue(gauss_fit(i::BIGNUM), 4, 'upper'),
        gauss_ttest(gauss_fit(i), gauss_fit(i, true)).pvalue,
        gauss_normality(i).n, gauss_censored_fit(i, i).rows, gauss_anova({n: 2, mean: 0, variance: 1}).pvalue
    FROM range(9) t(i)''').fetchall())
"""
    assert run_python(PRELUDE + code) == "[(0.5, 1.0, 9.0, 9.0, 1.0)]"
