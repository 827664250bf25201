"""Behavior that is specific to the SQL macros."""

import math
import random
import re
from fractions import Fraction

import duckdb
import pyarrow as pa
import pytest
import scipy.special
import scipy.stats

from gaussmle.core.ir import log, struct, to_integer, where
from gaussmle.core.specs import FunctionSpec, Parameter, ParameterType
from gaussmle.duckdb import register
from gaussmle.sql.functions import build_function_macro
from gaussmle.sql.macros import generate_sql_file
from gaussmle.sql.printer import print_public_macro
from tests.support.builders import flatten_groups, index_by_key
from tests.support.markdown import read_code_blocks
from tests.support.oracles import EMPTY_FIT, approx_relative, assert_fit, assert_groups
from tests.support.paths import PROJECT_ROOT, SQL_FILE
from tests.support.processes import run_python
from tests.support.sql import PLAIN_CONNECTION, REGISTERED_CONNECTION

pytestmark = pytest.mark.engines(exclude="native")
one_engine_per_version = pytest.mark.engines("plain", "shell-1.4")

TABLE = pa.table({"i": range(6), "x": [1e33, 1e17, 1.0, 2.0, 3.0, 4.0]})
FIT = "{n: 5, mean: 1.5, variance: 4}"

# Each returns k and the fields of a fit, from the columns k and x of the table `typed`.
FIT_QUERIES = {
    "unweighted": "SELECT k, unnest(gauss_fit(x)) FROM typed GROUP BY k",
    "weighted": "SELECT k, unnest(gauss_fit(x, 1)) FROM typed GROUP BY k",
    "table": "SELECT key AS k, * EXCLUDE (key) FROM gauss_fit_table('typed', x, k)",
}
parametrize_fit_queries = pytest.mark.parametrize("fit_query", FIT_QUERIES.values(), ids=FIT_QUERIES)


def fit_groups(run_sql, fit_query, sql_type, groups):
    """Return the fits by group index. Values are passed as text, since Arrow lacks some of DuckDB's types."""
    keys, values = flatten_groups(groups)
    table = pa.table({"k": keys, "x": [str(value) for value in values]})
    return index_by_key(run_sql(table, f"WITH typed AS (SELECT k, x::{sql_type} AS x FROM t) {fit_query}"))


def format_decimal(unscaled_value, scale):
    integer_part, fractional_part = divmod(abs(unscaled_value), 10**scale)
    return "-" * (unscaled_value < 0) + f"{integer_part}.{fractional_part:0{scale}}"


def test_sql_file_is_up_to_date():
    assert SQL_FILE.read_text() == generate_sql_file(), "run `make sql`"


def test_fit_list_of_window_frame(run_sql):
    query = "SELECT gauss_fit_list(list(x) OVER (ORDER BY i ROWS 2 PRECEDING)) AS fit FROM t ORDER BY i"
    assert_fit(run_sql(TABLE, query)["fit"][-1].as_py(), [2, 3, 4])


@pytest.mark.parametrize(
    "call", ["gauss_fit(x)", "gauss_mean(x, i)", "gauss_merge({n: 1, mean: x, variance: 0})"]
)
@pytest.mark.parametrize("clause", ["OVER ()", "FILTER (i > 1)"])
def test_over_and_filter_raise(run_sql, call, clause):
    with pytest.raises(duckdb.Error, match=r"(?i)macro"):
        run_sql(TABLE, f"SELECT {call} {clause} FROM t")


@pytest.mark.rotate("name")
@pytest.mark.parametrize(
    "name",
    [
        *("_row", "_shifted_rows", "_arguments", "_number", "_shift", "_fits"),
        *("w", "x", "deviation", "shift", "shifted_mean", "n", "key", "value", "fit"),
    ],
)
def test_column_name_equal_to_internal_name(run_sql, name):
    table = pa.table({name: [1.0, 3.0], "g": [0, 0]})
    fits = f"SELECT gauss_fit({name}, {name}) AS {name} FROM t"
    query = f"SELECT gauss_merge({name}) AS merged, gauss_summary({name}).n AS total FROM ({fits})"
    assert_fit(run_sql(table, query)["merged"][0].as_py(), [1, 3], [1, 3])
    query = f"SELECT * EXCLUDE (key) FROM gauss_fit_table('t', {name}, g, {name})"
    (fit,) = run_sql(table, query).to_pylist()
    assert_fit(fit, [1, 3], [1, 3])


def test_table_macro_with_struct_key(run_sql):
    key = "struct_pack(a := i % 2, b := NULL::INT)"
    query = f"SELECT key.*, n FROM gauss_fit_table('t', x, {key}) ORDER BY ALL"
    assert run_sql(TABLE, query).to_pylist() == [{"a": 0, "b": None, "n": 3}, {"a": 1, "b": None, "n": 3}]


def test_table_macro_without_rows(run_sql):
    def fit_table(table, key):
        return run_sql(table, f"SELECT * EXCLUDE (key) FROM gauss_fit_table('t', x, {key})").to_pylist()

    assert fit_table(TABLE[:0], "NULL") == [EMPTY_FIT]
    assert fit_table(TABLE[:0], "i") == []
    assert fit_table(TABLE[:0], "NULL::INTEGER") == []
    (fit,) = fit_table(TABLE[2:], "NULL")
    assert_fit(fit, [1, 2, 3, 4])


def test_table_macro_with_named_arguments(run_sql):
    arguments = "source := 't', value := i, grouping_key := ntile(1) OVER (), weights := 2"
    (fit,) = run_sql(TABLE, f"SELECT * EXCLUDE (key) FROM gauss_fit_table({arguments})").to_pylist()
    assert_fit(fit, list(range(6)), [2] * 6)


@one_engine_per_version
@pytest.mark.parametrize(
    "query",
    [
        "SELECT unnest(gauss_fit(NULL))",
        "SELECT unnest(gauss_fit(NULL, NULL))",
        "SELECT unnest(gauss_fit_list([]))",
        "SELECT unnest(gauss_merge(NULL))",
        "SELECT unnest(gauss_combine(NULL, NULL))",
        "SELECT * EXCLUDE (key) FROM gauss_fit_table('t', NULL, NULL)",
    ],
)
def test_untyped_null_gives_empty_fit(run_sql, query):
    assert run_sql(TABLE, query).to_pylist() == [EMPTY_FIT]


def test_fit_list_of_booleans(run_sql):
    (fit,) = run_sql(TABLE, "SELECT unnest(gauss_fit_list([true, NULL, false, true]))").to_pylist()
    assert_fit(fit, [1, 0, 1])


def test_register_on_database_opened_before_import(tmp_path):
    code = """
import gc, sys, duckdb
with duckdb.connect(sys.argv[1]) as connection:
    connection.execute("CREATE TABLE t AS FROM range(3) t(x)")
connection = duckdb.connect(sys.argv[1], read_only=True)
duckdb.sql("SELECT 1").fetchall()
from gaussmle.duckdb import register
cursor = connection.cursor()
print(register(cursor), register(cursor), register())
cursor.close()
del cursor
gc.collect()
query = "SELECT gauss_cdf(gauss_fit(x), 1) FROM t"
connection.begin()
print(register(connection), connection.sql(query).fetchall())
connection.rollback()
print(register(connection), connection.sql(query).fetchall())
"""
    expected_lines = ["macros macros macros", "macros [(0.5,)]", "macros [(0.5,)]"]
    assert run_python(code, tmp_path / "data.duckdb").splitlines() == expected_lines


def test_weighted_row_is_evaluated_once(run_sql):
    query = "SELECT gauss_mean(CASE WHEN random() < 0.5 THEN 1 END, 1) AS mean FROM range(1000)"
    assert [run_sql(TABLE, query)["mean"][0].as_py() for _ in range(8)] == [1] * 8


def generate_integer_groups(minimum, maximum):
    """Generate groups at the limits of the range, and constant and narrow groups of each bit length."""
    rng = random.Random(0)
    groups = [[minimum, maximum], [maximum, minimum], [minimum, 0], [0, minimum], [maximum, 0]]
    groups += [[minimum], [maximum] * 2]
    groups += [[0, 2**bit_count] for bit_count in range(maximum.bit_length() - 1)]
    for bit_count in range(3, maximum.bit_length()):
        x = rng.getrandbits(bit_count) * rng.choice([1, -1] if minimum else [1])
        step = 1 + (abs(x) >> 60)
        groups += [[x] * 2, [x, x + step, x + 3 * step]]
    return groups


@one_engine_per_version
@pytest.mark.rotate("fit_query")
@parametrize_fit_queries
@pytest.mark.parametrize(
    ("sql_type", "minimum", "maximum", "scale"),
    [
        ("TINYINT", -128, 127, 0),
        ("BIGINT", -(2**63), 2**63 - 1, 0),
        ("UBIGINT", 0, 2**64 - 1, 0),
        ("HUGEINT", -(2**127), 2**127 - 1, 0),
        ("UHUGEINT", 0, 2**128 - 1, 0),
        ("BIGNUM", -(2**200), 2**200, 0),
        *(
            (f"DECIMAL({width}, {scale})", 1 - 10**width, 10**width - 1, scale)
            for width, scale in [(4, 2), (15, 15), (18, 9), (38, 0), (38, 2), (38, 18), (38, 22), (38, 38)]
        ),
    ],
    ids=lambda argument: argument if isinstance(argument, str) else "",
)
def test_every_numeric_type_is_read_exactly(run_sql, fit_query, sql_type, minimum, maximum, scale):
    integer_groups = generate_integer_groups(minimum, maximum)
    groups = [[format_decimal(x, scale) if scale else x for x in group] for group in integer_groups]
    fits = fit_groups(run_sql, fit_query, sql_type, groups)
    keys, values = flatten_groups(groups)
    assert_groups(fits, keys, list(map(Fraction, values)))
    for key, group in enumerate(groups):
        value = Fraction(group[0])
        if len(set(group)) == 1 and scale <= 22 and abs(value) * 10**scale < 2**106:
            assert fits[key]["mean_correction"] == float(value - Fraction(float(value)))


@one_engine_per_version
@parametrize_fit_queries
def test_consecutive_integers_above_64_bits(run_sql, fit_query):
    for sql_type, start in [("HUGEINT", 2**70), ("UHUGEINT", 2**127), ("BIGNUM", -(2**300))]:
        values = [start, start + 1, start + 2]
        assert_fit(fit_groups(run_sql, fit_query, sql_type, [values])[0], values)
    with pytest.raises(duckdb.Error, match="agree in so many digits"):
        fit_groups(run_sql, fit_query, "HUGEINT", [[10**37, 10**37 + 1]])


@one_engine_per_version
@pytest.mark.parametrize(
    ("sql_type", "x"),
    [
        ("BIGINT", "1700000000000000100"),
        ("HUGEINT", str(2**127 - 1)),
        ("UHUGEINT", str(2**128 - 3)),
        ("BIGNUM", str(2**200 + 5)),
        ("DECIMAL(38, 2)", "100000000000000000.03"),
        ("DECIMAL(9, 2)", "-1234567.89"),
    ],
)
def test_zscore_reads_x_exactly(run_sql, sql_type, x):
    query = f"SELECT gauss_zscore({{n: 5, mean: {float(x):.17e}, variance: 4}}, x::{sql_type}) AS z FROM t"
    (z,) = run_sql(pa.table({"x": [x]}), query)["z"].to_pylist()
    assert z == approx_relative(float(Fraction(x) - Fraction(float(x))) / 2)


@one_engine_per_version
@parametrize_fit_queries
def test_results_out_of_range_are_nan(run_sql, fit_query):
    underflowing_groups = [[0, 1e-200], [5e-324, 0], [1e-160, 2e-160]]
    overflowing_groups = [[1.7e308, -1.7e308], [0, 1.7e308, 1.7e308], [0, 1e200]]
    for fit in fit_groups(run_sql, fit_query, "DOUBLE", underflowing_groups + overflowing_groups).values():
        assert math.isnan(fit["mean"])
        assert math.isnan(fit["variance"])


@one_engine_per_version
def test_merge_underflow_is_nan(run_sql):
    table = pa.table(
        {"k": [0, 0, 1], "n": [1, 1, 1e-100], "mean": [0, 1e-200, 0], "variance": [0, 0, 1e-300]}
    )
    query = "SELECT gauss_merge(struct_pack(n, mean, variance)).variance AS v FROM t GROUP BY k"
    assert list(map(math.isnan, run_sql(table, query)["v"].to_pylist())) == [True, True]


@one_engine_per_version
def test_table_macro_rescans_if_shift_is_outlier(run_sql):
    groups = [[1e9] + [0.1, 0.3] * 50_000, [math.nextafter(0.1, 1)] + [0.1] * 100_000, [1.7e308] * 3, [1, 2]]
    assert_groups(fit_groups(run_sql, FIT_QUERIES["table"], "DOUBLE", groups), *flatten_groups(groups))


@pytest.mark.parametrize("group_count", [1, 7, 900])
@pytest.mark.parametrize("sampling", ["USING SAMPLE 1000 ROWS", "ORDER BY random() LIMIT 1000"])
def test_table_macro_with_volatile_source(group_count, sampling):
    """Every scan returns 1,000 rows, and x is between k and k + 1."""
    view = f"SELECT i % {group_count} AS k, k + random() AS x FROM range(20000) t(i) {sampling}"
    PLAIN_CONNECTION.execute(f"CREATE OR REPLACE TEMP VIEW volatile_source AS {view}")
    query = "SELECT key, n, mean, variance FROM gauss_fit_table('volatile_source', x, k)"
    if group_count == 900:
        with pytest.raises(duckdb.Error, match="changed between its scans"):
            PLAIN_CONNECTION.execute(query).fetchall()
        return
    fits = PLAIN_CONNECTION.execute(query).fetchall()
    assert (len(fits), sum(n for _, n, _, _ in fits)) == (group_count, 1000)
    assert all(key < mean < key + 1 and 0 < variance < 0.25 for key, _, mean, variance in fits)


@pytest.mark.parametrize("shift", ["1e30", "'nan'::DOUBLE"])
def test_table_macro_with_shift_only_in_first_scan(shift):
    PLAIN_CONNECTION.execute("CREATE OR REPLACE TEMP SEQUENCE counter")
    view = f"SELECT CASE WHEN nextval('counter') = 1 THEN {shift} ELSE i END AS x FROM range(3) t(i)"
    PLAIN_CONNECTION.execute(f"CREATE OR REPLACE TEMP VIEW volatile_source AS {view}")
    query = "SELECT * EXCLUDE (key) FROM gauss_fit_table('volatile_source', x, NULL)"
    if shift == "1e30":
        with pytest.raises(duckdb.Error, match="changed between its scans"):
            PLAIN_CONNECTION.execute(query).fetchall()
    else:
        assert_fit(PLAIN_CONNECTION.sql(query).to_arrow_table().to_pylist()[0], [0, 1, 2])


@pytest.mark.requires_functions(parameter="name")
@pytest.mark.parametrize(
    ("name", "leading_arguments"),
    [("merge", []), ("std", []), ("summary", []), ("ttest", [FIT]), ("combine", [FIT])],
)
@pytest.mark.parametrize(
    "fit",
    [
        "(5, 1.5, 4)",
        "(5, 1.5, 4, 0, 0)",
        "{rows: 5, mean: 1.5, variance: 4}",
        "{n: 5, variance: 4}",
        "{n: 5, mean: 1.5, fit: {n: 5, mean: 1.5, variance: 4}}",
    ],
)
def test_struct_without_required_fields_raises(run_sql, name, leading_arguments, fit):
    with pytest.raises(duckdb.Error, match=r"(?i)struct|tuple"):
        run_sql(TABLE, f"SELECT gauss_{name}({', '.join([*leading_arguments, fit])})")


@pytest.mark.parametrize(
    ("extra_fields", "correction"),
    [("", 0), (", mean_correction: NULL", 0), (", note: 'a', mean_correction: 1", 1)],
)
def test_fields_are_read_by_name(run_sql, extra_fields, correction):
    fit = f"{{variance: 4, mean: 1e18, n: 5{extra_fields}}}"
    query = f"SELECT gauss_zscore({fit}, 1e18) AS z, gauss_merge({fit}).mean_correction AS correction"
    assert run_sql(TABLE, query).to_pylist() == [{"z": -correction / 2, "correction": correction}]


@one_engine_per_version
@pytest.mark.parametrize(
    ("query", "subject"),
    [
        ("SELECT gauss_fit(to_days(i::INT)) FROM t", "the value"),
        ("SELECT gauss_fit(to_days(i::INT), 1) FROM t", "the value"),
        ("SELECT gauss_fit(x, to_days(i::INT)) FROM t", "the weight"),
        ("SELECT gauss_fit_list(list(to_days(i::INT))) FROM t", "the value"),
        ("FROM gauss_fit_table('t', to_days(i::INT), NULL)", "the value"),
        (f"SELECT gauss_zscore({FIT}, to_days(i::INT)) FROM t", "x"),
    ],
)
def test_interval_error_suggests_epoch(run_sql, query, subject):
    with pytest.raises(duckdb.Error, match=rf"gaussmle: {subject} has type INTERVAL.*epoch\(x\)"):
        run_sql(TABLE, query)


@one_engine_per_version
@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT gauss_fit(i::VARCHAR) FROM t", "the value has type VARCHAR"),
        ("SELECT gauss_fit('x', 1) FROM t", "the value has type VARCHAR"),
        ("SELECT gauss_fit_list(['1'])", "the value has type VARCHAR"),
        ("FROM gauss_fit_table('t', 'x', NULL)", "the value has type VARCHAR"),
        ("FROM gauss_fit_table('t', DATE '2020-01-01' + i::INT, NULL)", "the value has type DATE"),
        ("SELECT gauss_std(x) FROM t", "fit has type DOUBLE, but must be a struct"),
        ("SELECT gauss_zscore(avg(i), gauss_fit(i)) FROM t", "fit has type DOUBLE, but must be a struct"),
        ("SELECT gauss_merge(i) FROM t", "fit has type BIGINT, but must be a struct"),
        ("SELECT gauss_summary('fit') FROM t", "fit has type VARCHAR, but must be a struct"),
        (f"SELECT gauss_std({FIT}, '1')", "ddof has type VARCHAR"),
        (f"SELECT gauss_summary({FIT}, 'pooled')", "pooled must be true or false, got pooled"),
    ],
)
def test_wrong_argument_type_raises(run_sql, query, message):
    with pytest.raises(duckdb.Error, match=f"gaussmle: {message}"):
        run_sql(TABLE, query)


def test_fit_whose_type_is_resolved_late():
    """The type check of a fit runs during binding, where these arguments have no type at first."""
    PLAIN_CONNECTION.execute("CREATE OR REPLACE TEMP MACRO user_std(fit) AS gauss_std(fit)")
    query = f"""SELECT gauss_std($1), gauss_merge($1).n, gauss_std(NULL), user_std({FIT}),
        list_transform([{FIT}], lambda fit: gauss_std(fit))"""
    rows = PLAIN_CONNECTION.execute(query, [{"n": 5, "mean": 0, "variance": 4}]).fetchall()
    assert rows == [(2, 5, None, 2, [2])]


@one_engine_per_version
@pytest.mark.parametrize(
    "query",
    [
        "SELECT gauss_fit(to_days(i::INT)) FROM t",
        "SELECT gauss_fit(x, -i) FROM t",
        "FROM gauss_fit_table('t', x, NULL, -i)",
        "SELECT gauss_merge({n: -1, mean: x, variance: 0}) FROM t",
        "SELECT gauss_summary({n: -1, mean: x, variance: 0}) FROM t",
    ],
)
def test_aggregate_error_starts_with_message(run_sql, query):
    with pytest.raises(duckdb.Error, match=r"^Invalid Input Error: gaussmle: "):
        run_sql(TABLE, query)


@pytest.mark.requires_functions(parameter="name")
@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("fit", "x, 4 - i", r"weights must .*, got -1\.0"),
        ("merge", "{n: 4 - i, mean: x, variance: 2}", r"not a valid fit: .*, got n=-1\.0, variance=2\.0"),
        ("std", "{n: 2, mean: x, variance: 4 - i}", r"not a valid fit: .*, got n=2\.0, variance=-1\.0"),
        ("std", f"{FIT}, 4 - i", r"ddof must .*, got -1\.0"),
        ("ttest", f"{FIT}, {{n: -3, mean: x, variance: 1}}", r"not a valid fit: .*, got n=-3\.0"),
        ("combine", f"{FIT}, {FIT}, 4 - i", r"n must be finite and non-negative, got -1\.0"),
        ("confint", f"{FIT}, 95", r"level must .*, got 95\.0"),
        ("pvalue", f"{FIT}, x, 'left'", "tail must be one of two-sided, lower, upper, got left"),
    ],
)
def test_error_shows_invalid_value(run_sql, name, arguments, message):
    with pytest.raises(duckdb.Error, match=f"gaussmle: {message}"):
        run_sql(TABLE, f"SELECT gauss_{name}({arguments}) FROM t")


def test_null_choice_gives_null():
    query = f"SELECT gauss_pvalue({FIT}, 1.5, tail) FROM (VALUES ('lower'), (NULL)) t(tail)"
    assert REGISTERED_CONNECTION.execute(query).fetchall() == [(0.5,), (None,)]


@pytest.mark.parametrize(
    "call",
    [
        "gauss_mean(i)",
        "gauss_mean(i, 2)",
        "gauss_merge({n: 1, mean: i, variance: 0}).mean",
        "gauss_summary({n: i, mean: 0, variance: 1}).n / 3",
        "gauss_zscore({n: 2, mean: 0, variance: 1}, avg(i))",
        "gauss_combine(NULL, {n: 2, mean: avg(i), variance: 1}).mean",
        pytest.param("gauss_zscore(gauss_fit(i), 0) * -gauss_std(gauss_fit(i))", marks=pytest.mark.slow),
    ],
)
def test_result_alias_in_having(run_sql, call):
    query = f"SELECT i % 2 AS k, {call} AS result FROM t GROUP BY k HAVING result > 2.5"
    assert run_sql(TABLE, query).to_pylist() == [{"k": 1, "result": approx_relative(3)}]


def test_subqueries_and_prepared_parameters_as_arguments():
    query = f"SELECT gauss_zscore((SELECT {FIT}), $1), gauss_cdf((SELECT {FIT}), $2)"
    assert REGISTERED_CONNECTION.execute(query, [3.5, 1.5]).fetchall() == [(1, 0.5)]


def test_ttest_of_aggregate_arguments():
    query = """SELECT gauss_ttest(gauss_fit(i), gauss_fit(i * i)).pvalue,
        gauss_ttest(gauss_fit(i), max(i)).pvalue, gauss_ttest(gauss_fit(i), NULL) FROM range(6) t(i)"""
    two_sample = scipy.stats.ttest_ind(range(6), [i * i for i in range(6)], equal_var=False)
    one_sample = scipy.stats.ttest_1samp(range(6), 5)
    expected = (approx_relative(two_sample.pvalue), approx_relative(one_sample.pvalue), None)
    assert REGISTERED_CONNECTION.execute(query).fetchall() == [expected]


@pytest.mark.parametrize(
    "call",
    [
        *(f"gauss_{name}(fit)" for name in ("confint", "predint")),
        *(f"gauss_{name}(fit, 0.5)" for name in ("cdf", "sf", "quantile", "pvalue", "ttest")),
        "gauss_ttest(fit, fit)",
        "gauss_anova(fit).pvalue",
    ],
)
@pytest.mark.parametrize("n", ["1", "i"])
def test_special_functions_are_not_called_for_null_results(monkeypatch, call, n):
    recorded_arguments = []

    def record_call(argument, *_):
        recorded_arguments.append(argument)
        return argument

    for name in ("stdtrit", "stdtr", "ndtr", "ndtri", "gammaincinv", "gammainccinv", "fdtrc"):
        monkeypatch.setattr(scipy.special, name, record_call)
    query = "SELECT " + call.replace("fit", f"{{n: {n}, mean: 1, variance: 0}}") + " FROM range(2) t(i)"
    assert set(REGISTERED_CONNECTION.execute(query).fetchall()) == {(None,)}
    assert recorded_arguments == []


def test_signatures_outside_the_catalog():
    quoted_choice = "a choice with a ' character"

    def build_aggregate(fits, flag, choice):
        return struct(
            last=to_integer(where(choice[quoted_choice], 4.0, 0.0)), n=where(flag, fits.sum(fits.n))
        )

    def build_scalar(fit, flag, other, x):
        # Without common subexpression elimination, the SQL would double in each iteration.
        term = log(fit.variance) * fit.n + other.n * other.mean
        for _ in range(12):
            term = (term + term) / 2
        return where(flag & (fit.variance > 0), term + x.high)

    flag = Parameter("order", ParameterType.FLAG)
    choice = Parameter("choice", ParameterType.CHOICE, "a", ("a", "b", "c", quoted_choice))
    other = Parameter("other", ParameterType.FIT)
    x = Parameter("x", ParameterType.DOUBLE_DOUBLE)
    aggregate_spec = FunctionSpec("aggregate", build_aggregate, flag, choice, is_aggregate=True)
    scalar_spec = FunctionSpec("scalar", build_scalar, flag, other, x)
    scalar_sql = print_public_macro(build_function_macro([scalar_spec]))
    assert len(scalar_sql) < 5000
    PLAIN_CONNECTION.execute(print_public_macro(build_function_macro([aggregate_spec])) + scalar_sql)
    query = f"""SELECT
        gauss_aggregate({FIT}, true, 'a choice with a '' character'),
        gauss_aggregate({FIT}, false),
        gauss_scalar({FIT}, true, {FIT}, 1),
        gauss_scalar({{n: 2, mean: 0, variance: 0}}, true, {FIT}, 1)"""
    expected = ({"last": 4, "n": 5}, {"last": 0, "n": None}, approx_relative(5 * math.log(4) + 8.5), None)
    assert PLAIN_CONNECTION.execute(query).fetchall() == [expected]


@pytest.mark.slow
def test_register_preserves_user_functions():
    code = """
import pathlib, re, sys, duckdb
connections = [duckdb.connect() for _ in range(6)]
from gaussmle.duckdb import register
temporary, persistent, python_udf, unrelated, loaded, edited = connections
sql_file = pathlib.Path(sys.argv[1]).read_text()
temporary.execute("CREATE TEMP MACRO gauss_std(x) AS 42")
persistent.execute('CREATE MACRO "Gauss_Std"(x) AS 42')
python_udf.create_function("gauss_fit", lambda x: 42, ["INTEGER"], "INTEGER")
unrelated.execute("CREATE MACRO gauss_kernel(x) AS 42")
loaded.execute(sql_file)
edited.execute(sql_file + "CREATE OR REPLACE TEMP MACRO gauss_std(x) AS 42")
calls = ["std(1)", "std(1)", "fit(1)", "kernel(1)", "mean(42)::INT", "std(1)"]
for connection, call in zip(connections, calls):
    try:
        outcome = register(connection)
    except ValueError as error:
        outcome = ",".join(re.findall("gauss_[a-z_]+", str(error)))
    print(outcome, *connection.execute(f"SELECT gauss_{call}").fetchone())
"""
    outcomes = ["gauss_std", "gauss_std", "gauss_fit", "macros", "macros", "gauss_std"]
    assert run_python(code, SQL_FILE).splitlines() == [f"{outcome} 42" for outcome in outcomes]


def test_register_with_native_functions():
    connection = duckdb.connect()
    assert (register(connection), register(connection)) == ("native", "native")
    query = "SELECT gauss_fit_list([1, 2]).mean, gauss_mean(1) OVER ()"
    assert connection.execute(query).fetchall() == [(1.5, 1)]
    connection.execute("CREATE OR REPLACE TEMP MACRO gauss_fit_table(x) AS TABLE SELECT 42")
    with pytest.raises(ValueError, match="own gauss_fit_table;"):
        register(connection)


def read_documented_errors():
    """Return the message and the example of each row in the table of errors of the manual's page."""
    page = (PROJECT_ROOT / "docs/macros.md").read_text(encoding="utf-8")
    return re.findall(r"^\| `(.*?)` \| `(SELECT .*?)` \|", page, re.MULTILINE)


def test_documented_error_messages():
    errors = read_documented_errors()
    assert errors
    for message, example in errors:
        with pytest.raises(duckdb.Error, match=re.escape(message)):
            REGISTERED_CONNECTION.execute(f"{example} FROM range(3) t(x)")


@pytest.mark.slow
def test_documented_example_registers_macros():
    """It needs a new process, since this one has imported `gaussmle.duckdb`."""
    blocks = read_code_blocks(PROJECT_ROOT / "docs/macros.md")
    (example,) = (code for language, code in blocks if language == "python")
    assert run_python(f"{example}\nprint(kind)") == "macros"
