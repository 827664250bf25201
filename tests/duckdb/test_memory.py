"""The resources that the native aggregates use and release. Each test measures a new process."""

import json

import pytest

from tests.support.processes import run_python

pytestmark = pytest.mark.slow

MEGABYTE = 10**6

PRELUDE = """
import json, threading, duckdb, psutil, gaussmle.duckdb
process = psutil.Process()

def connect():
    return duckdb.connect(config={"threads": 2})

def run_failing_query(connection, query):
    try:
        connection.sql(query).fetchall()
    except duckdb.InvalidInputException:
        return
    raise AssertionError(f"did not fail: {query}")

def print_growth(run_queries, warmup_count, measured_count):
    def measure_usage(count):
        for _ in range(count):
            run_queries()
        return {"rss": process.memory_info().rss, "threads": process.num_threads(), "fds": process.num_fds()}
    before = measure_usage(warmup_count)
    after = measure_usage(measured_count)
    print(json.dumps({name: after[name] - before[name] for name in before}))
"""


@pytest.mark.parametrize(
    "call",
    [
        "gauss_normality(i)",
        "gauss_censored_fit(i, i + 1)",
        "gauss_anova({n: 2, mean: i, variance: 1})",
    ],
)
def test_closing_database_frees_rows_of_unread_groups(call):
    """Each of these queries leaves 16 MB or more in states that DuckDB does not destroy."""
    code = f"""
source = "FROM range(1000000) t(i) GROUP BY hash(i % 50000)"
def run_queries():
    with connect() as connection:
        assert len(connection.sql({"SELECT " + call + " "!r} + source + " LIMIT 5").fetchall()) == 5
        run_failing_query(connection, {f"SELECT if({call} IS NULL, 1, error('x')) "!r} + source)
print_growth(run_queries, 4, 12)
"""
    assert json.loads(run_python(PRELUDE + code))["rss"] < 150 * MEGABYTE


@pytest.mark.parametrize(
    ("call", "expected_total"),
    [
        ("gauss_normality(DISTINCT i) OVER (ORDER BY i ROWS 20 PRECEDING)", 21 * 10_000 - 210),
        ("gauss_normality(DISTINCT i % 5000) OVER (ROWS 1 PRECEDING)", 2 * 10_000 - 1),
        ("gauss_summary({n: 1, mean: i, variance: 1}) OVER (ORDER BY i)", 10_000 * 10_001 // 2),
    ],
)
def test_window_memory_is_not_quadratic(call, expected_total):
    """Copying each frame's rows would take 400 MB or more."""
    code = f"""
connection = connect()
query = {f"SELECT sum(result.n) FROM (SELECT {call} AS result FROM range(?) t(i))"!r}
connection.execute(query, [100]).fetchall()
baseline = process.memory_info().rss
peak = baseline
worker = threading.Thread(target=lambda: print(connection.execute(query, [10_000]).fetchall()[0][0]))
worker.start()
while worker.is_alive():
    peak = max(peak, process.memory_info().rss)
    worker.join(0.005)
print(peak - baseline)
"""
    total, growth = run_python(PRELUDE + code).split()
    assert float(total) == expected_total
    assert int(growth) < 100 * MEGABYTE


@pytest.mark.parametrize(
    ("call", "connection"),
    [
        ("gauss_fit(i, {weight})", "shared_connection.cursor()"),
        ("gauss_censored_fit(i, i, {weight})", "connect()"),
    ],
)
def test_failing_interrupted_and_partly_read_queries_do_not_leak(call, connection):
    code = f"""
shared_connection = connect()
valid_call = {call.format(weight="1")!r}
invalid_call = {call.format(weight="if(i = 399999, -1, 1)")!r}
source = "FROM range(400000) t(i) GROUP BY hash(i % 200000)"
def run_queries():
    with {connection} as connection:
        run_failing_query(connection, f"SELECT {{invalid_call}} {{source}}")
        connection.sql(f"SELECT {{valid_call}} {{source}} LIMIT 5").fetchall()
        with connection.sql(f"SELECT {{valid_call}} {{source}}").to_arrow_reader(10) as reader:
            reader.read_next_batch()
        timer = threading.Timer(0.2, connection.interrupt)
        timer.start()
        try:
            connection.sql(
                f"SELECT {{valid_call}} FROM range(100000000000) t(i) WHERE i < 400000 OR hash(i) = 0 "
                "GROUP BY hash(i % 200000)"
            ).fetchall()
        except duckdb.InterruptException:
            timer.join()
print_growth(run_queries, 5, 15)
"""
    growth = json.loads(run_python(PRELUDE + code))
    assert growth["rss"] < 150 * MEGABYTE
    assert growth["threads"] <= 0
    assert growth["fds"] <= 0
