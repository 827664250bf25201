"""The native aggregates in each kind of query."""

import ctypes

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import scipy.stats

import gaussmle.duckdb
from gaussmle.duckdb import extension
from gaussmle.duckdb.linking import compile_once
from tests.support.oracles import EMPTY_FIT, approx_relative, assert_fit

RNG = np.random.default_rng(0)
ROWS = pa.table(
    {"i": range(300), "k": np.arange(300) % 3, "x": 1e12 + RNG.integers(0, 40, 300) / 8, "w": RNG.random(300)}
)


@pytest.fixture
def connection():
    with duckdb.connect() as connection:
        connection.from_arrow(ROWS).create("t")
        connection.execute("UPDATE t SET x = NULL WHERE i % 11 = 0")
        yield connection


QUERY_TEMPLATES = [
    "SELECT {call} FROM t GROUP BY ROLLUP (k, i % 2)",
    "SELECT {call} FROM t GROUP BY GROUPING SETS ((k), (i % 7), ())",
    "SELECT {call} FROM t WHERE false",
    "SELECT {call} FILTER (i > 100 AND k > 0) FROM t GROUP BY k",
    "SELECT {name}(DISTINCT {arguments}) FROM t GROUP BY k",
    "SELECT {name}({arguments} ORDER BY w) FROM t GROUP BY k",
    "SELECT {name}(DISTINCT {arguments}) OVER (ORDER BY i ROWS 50 PRECEDING) FROM t",
    "SELECT {call} FILTER (k = 1) OVER (ORDER BY i ROWS 1 PRECEDING) FROM t",
    *(
        f"SELECT {{call}} OVER ({frame}) FROM t"
        for frame in (
            "",
            "PARTITION BY k",
            "ORDER BY i",
            "ORDER BY i ROWS BETWEEN 3 PRECEDING AND 2 FOLLOWING",
            "ORDER BY i ROWS BETWEEN 5 FOLLOWING AND 9 FOLLOWING",
            "ORDER BY w RANGE BETWEEN 0.1 PRECEDING AND 0.1 FOLLOWING EXCLUDE CURRENT ROW",
            "ORDER BY k GROUPS 1 PRECEDING EXCLUDE TIES",
            "ROWS UNBOUNDED PRECEDING",
        )
    ),
]


def run_template(connection, template, **arguments_by_function):
    """Run a query template with a result column for each aggregate function, and return the rows."""
    select_item, source = template.removeprefix("SELECT ").split(" FROM ")
    select_items = [
        select_item.format(call=f"{name}({arguments})", name=name, arguments=arguments)
        for name, arguments in arguments_by_function.items()
    ]
    return connection.sql(f"SELECT {', '.join(select_items)} FROM {source}").fetchall()


@pytest.mark.parametrize("template", QUERY_TEMPLATES)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.rotate("is_weighted")
def test_fit_aggregate(connection, template, is_weighted):
    """DuckDB's `list`, in the same query, gives the rows that each fit is expected to have."""
    arguments = "x, w" if is_weighted else "x"
    for fit, rows in run_template(connection, template, gauss_fit=arguments, list=f"[{arguments}]"):
        assert_fit(
            fit, [row[0] for row in rows or []], [row[1] for row in rows] if is_weighted and rows else None
        )


@pytest.mark.parametrize(
    "template",
    [
        pytest.param(template, marks=pytest.mark.slow if "OVER" in template else ())
        for template in QUERY_TEMPLATES
    ],
)
def test_fit_aggregates_over_many_chunks(connection, template):
    connection.execute(
        "CREATE OR REPLACE TABLE t AS SELECT i, i % 3 k, i * 7 % 999 x, sin(i) w FROM range(9000) r(i)"
    )
    connection.execute("UPDATE t SET x = NULL WHERE i % 11 = 0")
    as_fit = "struct_pack(n := if(x IS NULL, NULL, 1), mean := x, variance := 0)"
    results = run_template(connection, template, gauss_fit="x", gauss_merge=as_fit, count="x", avg="x")
    for fit, merged, count, mean in results:
        assert (fit["n"], fit["mean"]) == (merged["n"], merged["mean"] and approx_relative(merged["mean"]))
        assert (fit["n"], fit["mean"]) == (count, mean and approx_relative(mean))


@pytest.mark.parametrize("template", QUERY_TEMPLATES)
def test_buffering_aggregates(connection, template):
    """Windows reuse the states that they combine and finalize, and these kernels overwrite their rows."""
    results = run_template(connection, template, gauss_normality="x", gauss_censored_fit="x, x", list="x")
    for normality, censored, rows in results:
        values = np.array([x - 1e12 for x in rows or [] if x is not None])
        assert normality["n"] == censored["rows"] == len(values)
        if len(set(values)) > 1:
            assert normality["kurtosis"] == pytest.approx(scipy.stats.kurtosis(values), abs=1e-11)
            assert censored["variance"] == approx_relative(values.var())


def test_pivot_prepared_statements_and_relations(connection):
    expected = connection.sql("SELECT gauss_mean(x, w) FROM t GROUP BY k ORDER BY k").fetchall()
    pivoted = connection.execute("PIVOT (SELECT k, x, w FROM t) ON k USING gauss_mean(x, w)").fetchall()[0]
    assert [(mean,) for mean in pivoted] == expected
    connection.execute("PREPARE by_key AS SELECT gauss_mean(x, w * $2) FROM t WHERE k = $1")
    assert connection.execute("EXECUTE by_key(1, 1)").fetchall() == expected[1:2]
    assert connection.execute(
        "SELECT gauss_zscore(?, ?)", [{"n": 2, "mean": 1, "variance": 4}, 5]
    ).fetchall() == [(2,)]
    assert (
        connection.table("t").aggregate("k, gauss_mean(x, w) AS m").order("k").select("m").fetchall()
        == expected
    )


def test_sql_types_and_literals(run_sql):
    def compute_fit(expression):
        query = f"SELECT gauss_fit({expression}) AS fit FROM t"
        return run_sql(pa.table({"i": [1, 2, 4]}), query)["fit"][0].as_py()

    for dtype, offset in (
        ("HUGEINT", -(2**63)),
        ("HUGEINT", 2**63),
        ("UHUGEINT", 2**63),
        ("DECIMAL(38, 30)", 0),
    ):
        assert_fit(compute_fit(f"({offset}::HUGEINT + i)::{dtype}"), [offset + 1, offset + 2, offset + 4])
    assert_fit(compute_fit("i::HUGEINT << 120"), [2**120, 2**121, 2**122])
    assert_fit(compute_fit("2.5, 2"), [2.5], [6])
    assert compute_fit("NULL") == compute_fit("i, NULL") == EMPTY_FIT
    query = (
        "SELECT gauss_merge(NULL) AS fit, gauss_zscore(NULL, 1) AS z, gauss_summary(NULL).groups AS g FROM t"
    )
    assert run_sql(ROWS, query).to_pylist() == [{"fit": EMPTY_FIT, "z": None, "g": 0}]


def test_single_field_aggregates(run_sql):
    for arguments in ("x", "x, w"):
        fields = ", ".join(
            f"gauss_{field}({arguments}) AS {field}" for field in ("mean", "variance", "loglik")
        )
        query = f"SELECT gauss_fit({arguments}) AS fit, {fields} FROM t HAVING variance > 0"
        (row,) = run_sql(ROWS, query).to_pylist()
        assert row.pop("fit").items() >= row.items()


@pytest.mark.parametrize(
    "call",
    ["gauss_summary(fit, true)", "gauss_lrtest(fit)", "gauss_lrtest(fit, 'means')", "gauss_anova(fit)"],
)
def test_model_aggregates_in_windows(connection, call):
    connection.execute("CREATE TABLE fits AS SELECT i // 5 AS day, gauss_fit(w) AS fit FROM t GROUP BY ALL")
    window_rows = connection.sql(
        f"SELECT {call} OVER (ORDER BY day ROWS 39 PRECEDING) FROM fits ORDER BY day"
    ).fetchall()
    for day in (1, 20, 59):
        ((expected,),) = connection.sql(
            f"SELECT {call} FROM fits WHERE day BETWEEN {day - 39} AND {day}"
        ).fetchall()
        assert window_rows[day][0] == {name: x and approx_relative(x, 1e-11) for name, x in expected.items()}


def test_null_and_non_constant_options(connection):
    connection.execute("CREATE TABLE fits AS SELECT k, gauss_fit(w) AS fit FROM t GROUP BY k")
    assert connection.sql(
        "SELECT gauss_summary(fit, NULL), gauss_lrtest(fit, NULL) FROM fits"
    ).fetchall() == [(None, None)]
    with pytest.raises(duckdb.Error, match="must be the same for every row"):
        connection.sql("SELECT gauss_summary(fit, k = 1) FROM fits").fetchall()


@pytest.mark.slow
def test_spilling_to_disk(tmp_path):
    query = """SELECT count(*), min(f.n), max(f.n), max(abs(f.variance / 2.25e12 - 1)) < 1e-12
        FROM (SELECT gauss_fit(i + 1e15) AS f FROM range(6000000) t(i) GROUP BY i % 3000000)"""
    config = {"memory_limit": "120MB", "threads": 2}
    with duckdb.connect(config=config | {"temp_directory": str(tmp_path)}) as connection:
        assert connection.sql(query).fetchall() == [(3_000_000, 2, 2, True)]
    with (
        duckdb.connect(config=config | {"temp_directory": ""}) as connection,
        pytest.raises(duckdb.OutOfMemoryException),
    ):
        connection.sql(query).fetchall()


def test_connection_is_usable_after_invalid_weight(connection):
    with pytest.raises(duckdb.InvalidInputException, match="weights must be"):
        connection.sql("SELECT gauss_fit(x, w - 0.5) FROM t").fetchall()
    assert connection.sql("SELECT gauss_mean(k) FROM t").fetchall() == [(approx_relative(1),)]


def test_functions_work_without_changing_database_file(tmp_path):
    path = tmp_path / "data.duckdb"
    with duckdb.connect(path) as connection:
        connection.execute("CREATE TABLE t AS FROM range(3) t(x)")
    original_bytes = path.read_bytes()
    for read_only in (True, False):
        with duckdb.connect(path, read_only=read_only) as connection:
            assert [gaussmle.duckdb.register(connection) for _ in range(2)] == ["native"] * 2
            assert connection.sql("SELECT gauss_fit_list([1, 3]).mean, gauss_mean(1) OVER ()").fetchall() == [
                (2, 1)
            ]
            assert connection.cursor().sql("SELECT gauss_mean(x) OVER () FROM t").fetchall() == [(1,)] * 3
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("CREATE MACRO gauss_mean(x) AS 42", "gauss_mean"),
        ('CREATE TEMP MACRO "Gauss_ZScore"(x) AS 42', "gauss_zscore"),
        ("CREATE MACRO gauss_fit(x) AS 42", "gauss_fit"),
    ],
)
def test_register_rejects_macro_that_hides_native_function(connection, statement, name):
    connection.execute("CREATE MACRO gauss_kernel(x) AS 1")
    connection.execute(statement)
    with pytest.raises(ValueError, match=f"own {name};"):
        gaussmle.duckdb.register(connection)
    assert connection.sql(f"SELECT {name}(1)").fetchall() == [(42,)]
    connection.execute(f"DROP MACRO {name}")
    assert gaussmle.duckdb.register(connection) == "native"


def test_descriptor_has_name_and_api_version():
    """In duckdb_static_extension.h, these are the fourth and sixth words of duckdb_extension_descriptor."""
    descriptor = (ctypes.c_char_p * 10)()
    assert compile_once(extension._describe_extension).ctypes(ctypes.addressof(descriptor)) == 0
    assert descriptor[3] == b"gaussmle"
    assert descriptor[5] == b"v1.2.0"
