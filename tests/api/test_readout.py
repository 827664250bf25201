"""`gaussmle.contrast`, and the ranking of `gaussmle.compare`."""

import math
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

import gaussmle
from tests.support.oracles import approx_nested

FIELDS = ["difference", "low", "high", "lift", "lift_low", "lift_high", "pvalue"]
GROUPS = {
    ("west", "b"): [9, 12, 10, 14],
    ("west", "control"): [7, 9, 10, 10, 11, 13],
    ("west", "a"): [12, 13, 14],
    ("west", None): [20, 22],
    ("west", "single"): [15],
    ("east", "a"): [1, 2],
    (None, "control"): [1, 2, 3],
    (None, "a"): [2, 4, 9],
}
ROWS = pl.DataFrame(
    [(*keys, index % 2, x) for keys, values in GROUPS.items() for index, x in enumerate(values)],
    ["region", "arm", "day", "x"],
    orient="row",
)
DAILY_FITS = gaussmle.fit(ROWS, "x", ["day", "arm", "region"])
CONVERTERS = {
    pl.DataFrame: lambda frame: frame,
    pl.LazyFrame: pl.DataFrame.lazy,
    pd.DataFrame: pl.DataFrame.to_pandas,
    pa.Table: pl.DataFrame.to_arrow,
}
TABLE_TYPE_IDS = ["polars", "lazy", "pandas", "arrow"]


def to_polars(table):
    return table.collect() if isinstance(table, pl.LazyFrame) else pl.DataFrame(table)


def compute_expected_pvalue(region, arm):
    samples = (GROUPS[region, arm], GROUPS[region, "control"])
    return max(stats.ttest_ind(*samples, equal_var=pooled).pvalue for pooled in (False, True))


@pytest.mark.parametrize("table_type", CONVERTERS, ids=TABLE_TYPE_IDS)
def test_readout_of_daily_fits_by_segment(table_type):
    result = gaussmle.contrast(CONVERTERS[table_type](DAILY_FITS), "arm", "control", "region")
    assert isinstance(result, table_type)
    readout = to_polars(result)
    assert readout.columns == ["region", "arm", "n", "mean", "control_n", "control_mean", *FIELDS, "qvalue"]
    assert readout.select("region", "arm", "n", "mean", "control_n", "control_mean", "difference").rows() == [
        ("east", "a", 2, 1.5, None, None, None),
        ("west", "a", 3, 13, 6, 10, 3),
        ("west", "b", 4, 11.25, 6, 10, 1.25),
        ("west", "single", 1, 15, 6, 10, 5),
        ("west", None, 2, 21, 6, 10, 11),
        (None, "a", 3, 5, 3, 2, 3),
    ]
    tested = readout.filter(pl.col("pvalue").is_not_null())
    pvalues = [compute_expected_pvalue(*keys) for keys in tested.select("region", "arm").rows()]
    assert tested["pvalue"].to_list() == approx_nested(pvalues)
    assert tested["qvalue"].to_list() == approx_nested(multipletests(pvalues, method="fdr_bh")[1].tolist())
    assert readout["qvalue"].is_null().to_list() == [True, False, False, True, False, False]


def test_level_sets_the_interval():
    [row] = gaussmle.contrast(
        DAILY_FITS.filter(pl.col("region").is_null()), "arm", "control", level=0.5
    ).to_dicts()
    expected = stats.ttest_ind(
        GROUPS[None, "a"], GROUPS[None, "control"], equal_var=False
    ).confidence_interval(0.5)
    assert [row["low"], row["high"]] == approx_nested(list(expected))


def test_label_column_is_a_key_and_nan_fits_get_no_qvalue():
    rows = pl.DataFrame({"arm": list("aaabbb"), "x": [1, 2, 3, 5, 6, 8], "y": [1.0, 2, 3, 4, 5, math.nan]})
    readout = gaussmle.contrast([gaussmle.fit(rows, ["y", "x"], "arm")], "arm", "a")
    assert readout.select("arm", "column").rows() == [("b", "x"), ("b", "y")]
    assert readout["qvalue"].to_list() == [readout["pvalue"][0], None]


@pytest.mark.parametrize(
    ("arms", "control", "expected"),
    [
        (pl.Series(["low", "mid", "high"], dtype=pl.Enum(["low", "mid", "high"])), "low", ["mid", "high"]),
        (pl.Series(["b", None, "a"]), None, ["a", "b"]),
        (pl.Series([10, 0, 9]), 0, [9, 10]),
        (pl.Series([True, False, None]), False, [True, None]),
        (
            pl.Series([date(2025, 1, day) for day in (3, 1, 2)]),
            date(2025, 1, 1),
            [date(2025, 1, 2), date(2025, 1, 3)],
        ),
    ],
)
@pytest.mark.parametrize("table_type", [pl.DataFrame, pa.Table], ids=["polars", "arrow"])
def test_groups_keep_their_type_and_order(table_type, arms, control, expected):
    fits = pl.DataFrame({"arm": arms, "n": 5, "mean": 1, "variance": 1})
    readout = to_polars(gaussmle.contrast(CONVERTERS[table_type](fits), "arm", control))
    assert readout["arm"].to_list() == expected
    if table_type is pl.DataFrame:
        assert readout["arm"].dtype == arms.dtype


def test_pandas_categories_keep_their_order():
    arms = pd.Categorical(["high", "low", "mid"], ["low", "mid", "high"], ordered=True)
    readout = gaussmle.contrast(pd.DataFrame({7: arms, "n": 5, "mean": 1, "variance": 1}), 7, "low")
    assert readout[7].tolist() == ["mid", "high"]
    assert readout[7].dtype == arms.dtype


@pytest.mark.parametrize("table_type", CONVERTERS, ids=TABLE_TYPE_IDS)
def test_only_a_control_gives_no_rows(table_type):
    fits = CONVERTERS[table_type](DAILY_FITS.filter(arm="control"))
    assert to_polars(gaussmle.contrast(fits, "arm", "control")).shape == (0, 13)


@pytest.mark.parametrize("table_type", CONVERTERS, ids=TABLE_TYPE_IDS)
@pytest.mark.parametrize("control", ["Control", 0])
def test_missing_control_is_an_error_that_lists_the_groups(table_type, control):
    message = (
        f"control {control!r} does not occur in column 'arm', which has 'a', 'b', 'control', 'single', None"
    )
    with pytest.raises(ValueError, match=message):
        to_polars(gaussmle.contrast(CONVERTERS[table_type](DAILY_FITS), "arm", control))


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((["arm"], "control"), {}, TypeError, "group must be the name of one column, got a list"),
        (("arm", "control", "arm"), {}, ValueError, "'arm' is both group and one of by"),
        (("arm", "control", "lift"), {}, ValueError, "key 'lift' has the name of a result column"),
        (("arm", "control"), {"level": 95}, ValueError, "level must be between 0 and 1.*got 95"),
    ],
)
def test_invalid_arguments(arguments, options, error, message):
    with pytest.raises(error, match=message):
        gaussmle.contrast(DAILY_FITS.with_columns(lift=1), *arguments, **options)


def test_compare_ranks_by_the_corrected_bic():
    rows = pl.DataFrame({"k": list("aaaabbbc"), "x": [1, 2, 3, 5, 11, 12, 14, 6], "id": range(8)})
    models = gaussmle.compare(rows, "x", [None, "k", "id"])
    assert models.columns[-1] == "bic_corrected"
    expected = [
        parameters * math.log(8) * 8 / (7 - parameters) - 2 * loglik if parameters < 7 else None
        for parameters, loglik in models.select("parameters", "loglik").rows()
    ]
    assert models["bic_corrected"].to_list() == approx_nested(expected)
    assert models["bic_corrected"].is_sorted(nulls_last=True)
    assert expected.count(None) == 2


@pytest.mark.parametrize("group_count", [199, 198, 150])
def test_compare_never_prefers_a_key_that_is_nearly_unique(group_count):
    rng = np.random.default_rng(0)
    for _ in range(100):
        rows = pa.table({"k": np.arange(200) % group_count, "x": rng.normal(size=200)})
        assert gaussmle.compare(rows, "x", ["k", None])["grouping"][0].as_py() == "(none)"


MONTHS = pd.period_range("2026-01", periods=2, freq="M")
BINS = pd.cut([1, 5], [0, 4, 9])
DAYS = pd.to_datetime(["2026-01-01", "2026-01-02"])


@pytest.mark.parametrize(
    ("arms", "control"),
    [
        (MONTHS, MONTHS[0]),
        (BINS, BINS[0]),
        ([None, "a"], pd.NA),
        ([math.nan, 1], math.nan),
        (DAYS, date(2026, 1, 1)),
        (DAYS, np.datetime64("2026-01-01")),
        (DAYS.date, DAYS[0]),
    ],
)
def test_pandas_control_is_matched_by_value(arms, control):
    fits = pd.DataFrame({"arm": arms, "n": 5, "mean": [1, 3], "variance": 1})
    assert gaussmle.contrast(fits, "arm", control)["difference"].tolist() == [2]


@pytest.mark.parametrize(("control", "control_mean"), [(math.nan, 1), (None, 2)])
def test_nan_and_null_are_different_groups_in_polars(control, control_mean):
    fits = pl.DataFrame({"arm": [math.nan, None], "n": 5, "mean": [1, 2], "variance": 1})
    assert gaussmle.contrast(fits, "arm", control)["control_mean"].to_list() == [control_mean]
