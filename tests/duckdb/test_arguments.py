"""The native functions take arguments of any type, and inspect the types of each chunk."""

import math
import re
from decimal import Decimal
from fractions import Fraction

import duckdb
import pytest

from tests.support.oracles import EMPTY_FIT, approx_relative, assert_fit
from tests.support.sql import NATIVE_CONNECTION

FIT = "{n: 5, mean: 1, variance: 4}"
OFFSETS = [0, 1, 3, None, 7]  # from the first value, in units of the last place

# The SQL type, the first value, and the unit in the last place.
NUMERIC_TYPES = [
    ("TINYINT", -128, 1),
    ("UTINYINT", 240, 1),
    ("SMALLINT", -(2**15), 1),
    ("USMALLINT", 2**16 - 9, 1),
    ("INTEGER", -(2**31), 1),
    ("UINTEGER", 2**32 - 9, 1),
    ("BIGINT", -(2**63), 1),
    ("UBIGINT", 2**64 - 9, 1),
    ("HUGEINT", -(2**127) + 1, 1),
    ("HUGEINT", 2**70, 1),
    ("UHUGEINT", 2**127 + 2**126, 1),
    ("BIGNUM", -4, 1),
    ("BIGNUM", 2**64 - 2, 1),
    ("BIGNUM", -(2**200), 1),
    ("FLOAT", 2**23, 1),
    ("DECIMAL(4, 1)", Decimal("-999.9"), Decimal("0.1")),
    ("DECIMAL(9, 4)", Decimal("99999.9001"), Decimal("0.0001")),
    ("DECIMAL(18, 2)", Decimal("9999999999999999.01"), Decimal("0.01")),
    ("DECIMAL(38, 2)", Decimal("100000000000000000.01"), Decimal("0.01")),
    ("DECIMAL(38, 0)", 2**60, 1),
    ("DECIMAL(38, 37)", Decimal("1e-37"), Decimal("1e-37")),
]


def fetch_row(query, *parameters):
    return NATIVE_CONNECTION.execute(query, parameters).fetchall()[0]


def build_table(dtype, first, unit):
    """Return the exact values, and a subquery that has them as the column x."""
    values = [None if offset is None else first + offset * unit for offset in OFFSETS]
    literals = ("NULL" if x is None else f"'{Decimal(x):f}'" for x in values)
    return values, f"(SELECT unnest([{', '.join(literals)}])::{dtype} AS x)"


@pytest.mark.parametrize(("dtype", "first", "unit"), NUMERIC_TYPES)
def test_numeric_types_are_read_exactly(dtype, first, unit):
    values, table = build_table(dtype, first, unit)
    as_fit = "{n: if(x IS NULL, NULL, 2), mean: x, variance: 0}"
    unweighted, weighted, merged = fetch_row(
        f"SELECT gauss_fit(x), gauss_fit(x, 2), gauss_merge({as_fit}) FROM {table}"
    )
    assert_fit(unweighted, values)
    assert_fit(weighted, values, [2] * 5)
    assert_fit(merged, values, [2] * 5)
    scores = NATIVE_CONNECTION.sql(f"SELECT gauss_zscore(gauss_fit(x) OVER (), x) FROM {table}").fetchall()
    assert scores == [
        (offset if offset is None else approx_relative((offset - 2.75) / 7.1875**0.5, 1e-11),)
        for offset in OFFSETS
    ]
    expected, actual = fetch_row(
        f"SELECT (SELECT gauss_normality(unnest) FROM unnest([0, 1, 3, 7])), gauss_normality(x) FROM {table}"
    )
    assert actual == {name: x and approx_relative(x, 1e-11) for name, x in expected.items()}


@pytest.mark.parametrize("frame", ["ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING", "ROWS UNBOUNDED PRECEDING"])
def test_combine_with_empty_states_keeps_decimal_scale(frame):
    query = f"""SELECT gauss_fit(x) OVER w, list(x) OVER w
        FROM (SELECT i, if(i % 50 < 25, NULL, i * 0.125) AS x FROM range(300) t(i))
        WINDOW w AS (ORDER BY i {frame})"""
    for fit, values in NATIVE_CONNECTION.sql(query).fetchall():
        assert_fit(fit, values or [])


def test_group_with_chunks_of_small_and_large_integers():
    values = [i if i < 5000 else 2**62 + i for i in range(9000)]
    query = """SELECT gauss_fit(x), gauss_fit(x * 0.01)
        FROM (SELECT if(i < 5000, i, i + ?) x FROM range(9000) t(i))"""
    integers, hundredths = fetch_row(query, 2**62)
    assert_fit(integers, values)
    assert_fit(hundredths, [Fraction(x, 100) for x in values])


@pytest.mark.parametrize(
    "fit",
    [
        FIT,
        "{variance: 4.0, loglik: 'ignored', mean: 1::FLOAT, N: 5::UHUGEINT, more: [1]}",
        "{n: 5, mean: 1, variance: 4, mean_correction: NULL}",
        "{n: 5, mean: 1e0, variance: 4, mean_correction: NULL::DOUBLE}",
        "{mean_correction: 0.25, n: 5, mean: 0.75, variance: 4::BIGNUM}",
        "{n: 5, mean: 3e0, variance: 4, Mean_Correction: -2, means: 9, mean_: 9}",
    ],
)
def test_fits_are_read_by_field_name(fit):
    score, merged, summary = fetch_row(
        f"SELECT gauss_zscore({fit}, 7), gauss_merge({fit}), gauss_summary({fit})"
    )
    assert (score, summary["n"]) == (3, 5)
    assert_fit(merged, [1], [5], [4])


def test_null_mean_correction_is_zero():
    fit = "{n: 5, mean: 1e0, variance: 1, mean_correction: if(i % 3 = 0, NULL, i::DOUBLE)}"
    scores = NATIVE_CONNECTION.sql(f"SELECT gauss_zscore({fit}, 1) FROM range(5000) t(i)").fetchall()
    assert scores == [(-i if i % 3 else 0,) for i in range(5000)]


def test_untyped_nulls_and_prepared_parameters():
    fit = {"n": 5, "mean": 1, "variance": 4}
    assert fetch_row("SELECT gauss_fit(?), gauss_merge({n: NULL, mean: 1, variance: 0})", None) == (
        EMPTY_FIT,
        EMPTY_FIT,
    )
    assert fetch_row("SELECT gauss_ttest(?, ?), gauss_std({n: NULL, mean: 1, variance: 1})", fit, None) == (
        None,
        None,
    )
    assert fetch_row("SELECT gauss_zscore(?, ?), gauss_std(?, ?)", fit, Decimal("1.5"), fit, 1) == (
        0.25,
        5**0.5,
    )
    NATIVE_CONNECTION.execute(f"PREPARE ttest_query AS SELECT gauss_ttest({FIT}, $1).df")
    assert [fetch_row(f"EXECUTE ttest_query({other})") for other in ("2", FIT, "2.5")] == [
        (4,),
        (approx_relative(8),),
        (4,),
    ]
    bounds = fetch_row(
        "SELECT gauss_censored_fit(NULL, i), gauss_censored_fit(i, i, NULL) FROM range(3) t(i)"
    )
    assert [(fit["rows"], fit["censored"]) for fit in bounds] == [(3, 3), (0, 0)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("gauss_fit(INTERVAL 3 DAY)", "gauss_fit: the value has type INTERVAL, .*epoch\\(x\\)"),
        ("gauss_mean('3', 1)", "gauss_mean: the value has type VARCHAR, .*cast it"),
        (f"gauss_cdf({FIT}, INTERVAL 3 DAY)", "gauss_cdf: x has type INTERVAL, .*epoch"),
        (f"gauss_ttest({FIT}, [1])", "gauss_ttest: other has type LIST"),
        (f"gauss_zscore(3, {FIT})", "gauss_zscore: fit has type INTEGER, but must be a fit"),
        ("gauss_censored_fit(1, [1])", "gauss_censored_fit: high has type LIST"),
        ("gauss_confint((3700.0, 2e5, 151))", "gauss_confint: fit is a struct without field names"),
        (f"gauss_ttest({FIT}, {{n: 2, mean: 1}})", "gauss_ttest: other has no field variance"),
        ("gauss_merge((SELECT gauss_censored_fit(1, 1)))", "gauss_merge: fit has no field n,"),
        ("gauss_anova({n: 1, mean: '1', variance: 0})", "gauss_anova: fit.mean has type VARCHAR"),
        ("gauss_zscore({n: 'inf'::DOUBLE, mean: 1, variance: 1}, 1)", "gauss_zscore: not a valid fit"),
        (
            "gauss_merge({n: 'inf'::DOUBLE, mean: 1, variance: 1})",
            "gauss_merge: not a valid fit.*, got fit.n=inf,",
        ),
        (f"gauss_confint({FIT}, 95)", "gauss_confint: level must be between 0 and 1.*, got 95.0$"),
        (f"gauss_quantile({FIT}, i / 5) FROM range(9) t(i)", "gauss_quantile: p must be .*, got 1.2$"),
        (f"gauss_std(if(i = 1, NULL, {FIT}), -i) FROM range(4) t(i)", "gauss_std: ddof .*, got -2.0$"),
        ("gauss_fit(if(i = 3, NULL, i), 2 - i) FROM range(9) t(i)", "gauss_fit: weights .*, got -2.0$"),
        ("gauss_censored_fit(i, i, 1.5 - i) FROM range(9) t(i)", "gauss_censored_fit: weights .*, got -0.5$"),
        (
            "gauss_lrtest({n: 2, mean: 0, variance: 1 - i}) FROM range(5) t(i)",
            "gauss_lrtest: not a valid fit.*, got fit.n=2.0, fit.variance=-1.0$",
        ),
        (f"gauss_ttest({FIT}, {{n: -3, mean: 1, variance: 2}})", "other.n=-3.0, other.variance=2.0$"),
        (f"gauss_lrtest({FIT}, 'x' || repeat('é', 900))", "equal must be one of .*, got 'xé{39}'$"),
        (
            f"gauss_pvalue({FIT}, 1, 'lowe')",
            "gauss_pvalue: tail must be one of two-sided, lower, upper, got 'lowe'",
        ),
        (f"gauss_lrtest({FIT}, 'meansx')", "gauss_lrtest: equal must be one of"),
        ("gauss_censored_fit(2, 1)", "gauss_censored_fit: low must not exceed high, got low=2.0, high=1.0$"),
        (f"gauss_fit('{3**200}'::BIGNUM)", "gauss_fit: a value has more than 47 significant digits"),
        (f"gauss_fit('{2**2000}'::BIGNUM)", "gauss_fit: a value has more than 47 significant digits"),
        (f"gauss_fit({3**80} + i) FROM range(3) t(i)", "gauss_fit: a group's values agree in so many digits"),
    ],
)
def test_errors_name_the_function_and_the_cause(call, message):
    with pytest.raises(duckdb.InvalidInputException, match=message):
        fetch_row(f"SELECT {call}")


@pytest.mark.parametrize(
    "value",
    [
        *(
            f"'2020-01-01 03:00'::{name}"
            for name in (
                "DATE",
                "TIMESTAMP",
                "TIMESTAMP_S",
                "TIMESTAMP_MS",
                "TIMESTAMP_NS",
                "TIMESTAMPTZ",
                "TIMESTAMPTZ_NS",
            )
        ),
        *(f"'03:00'::{name}" for name in ("TIME", "TIMETZ", "TIME_NS")),
        *(f"'1'::{name}" for name in ("BLOB", "BIT", "VARIANT", "ENUM('1')", "UNION(a VARCHAR)")),
        "uuid()::UUID",
        "'POINT(1 2)'::GEOMETRY",
    ],
)
def test_errors_name_unsupported_types(value):
    type_name = re.search(r"::(\w+)", value)[1]
    with pytest.raises(duckdb.InvalidInputException, match=f"has type {type_name},"):
        fetch_row(f"SELECT gauss_fit({value})")


@pytest.mark.parametrize(
    "fields",
    [
        "mean: NULL, variance: NULL",
        "mean: if(i = 0, 2e0, NULL), variance: if(i = 0, 1e0, NULL)",
        "mean: if(i = 0, 2.5, NULL), variance: 1",
        "mean: 2, variance: if(i = 0, 1, NULL)::BIGNUM",
    ],
)
def test_null_mean_or_variance_is_nan(fields):
    fit = f"{{n: 2, {fields}}}"
    merged, summary, scores = fetch_row(
        f"SELECT gauss_merge({fit}), gauss_summary({fit}), list(gauss_zscore({fit}, 1) ORDER BY i) "
        "FROM range(2) t(i)"
    )
    assert merged["n"] == summary["n"] == 4
    assert math.isnan(merged["mean"])
    assert math.isnan(summary["loglik"])
    assert math.isnan(scores[1])


@pytest.mark.parametrize(
    "fit", ["NULL", "{n: NULL, mean: 1, variance: 1}", "{n: 0, mean: NULL, variance: NULL}"]
)
def test_null_and_empty_fits_add_nothing(fit):
    column = f"if(i = 0, {FIT}, {fit})"
    merged, summary, scores = fetch_row(
        f"SELECT gauss_merge({column}), gauss_summary({column}), list(gauss_zscore({column}, 7) ORDER BY i) "
        "FROM range(2) t(i)"
    )
    assert_fit(merged, [1], [5], [4])
    assert summary["groups"] == 1
    assert scores == [3, None]


@pytest.mark.parametrize(
    "call",
    [
        "gauss_fit({})",
        "gauss_fit(i, {})",
        "gauss_variance({0}, {0})",
        "gauss_normality({})",
        "gauss_censored_fit({0}, {0})",
        "gauss_censored_fit(i, i, {})",
        "list(gauss_zscore({{n: 5, mean: 1, variance: 4}}, {}) ORDER BY i)",
        "list(gauss_ttest({{n: 5, mean: 1, variance: 4}}, {}) ORDER BY i)",
    ],
)
def test_booleans_count_as_zero_and_one(call):
    source = "FROM (SELECT i, if(i = 4, NULL, i % 3 = 0) AS b FROM range(20) t(i))"
    actual, expected = fetch_row(f"SELECT {call.format('b')}, {call.format('b::DOUBLE')} {source}")
    assert actual == expected


@pytest.mark.parametrize(("weight", "n"), [("true", 3), ("false", 0), ("NULL", 0), ("0.5", 1.5)])
def test_literal_weights(weight, n):
    assert fetch_row(f"SELECT gauss_fit(i, {weight}).n FROM range(3) t(i)") == (n,)


@pytest.mark.parametrize(
    "null_fit", ["NULL", "{n: NULL, mean: 9, variance: 9}", "if(i < 9, NULL, {n: i, mean: 9, variance: 9})"]
)
def test_combine_reads_null_fit_as_empty(null_fit):
    left, right = fetch_row(
        f"SELECT gauss_combine({null_fit}, {FIT}), gauss_combine({FIT}, {null_fit}) FROM range(3) t(i)"
    )
    assert_fit(left, [1], [5], [4])
    assert_fit(right, [1], [5], [4])
