import math
import pickle
from datetime import date, datetime
from itertools import product

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import gaussmle
from tests.support.builders import build_uneven_stream
from tests.support.oracles import approx_nested

SCORES = ["zscore", "logpdf", "pvalue"]
TRAINING_VALUES = {"a": [1, 2, 4, 9], None: [10, 12, 17], "constant": [5, 5], "single": [3]}
TRAINING = pl.DataFrame(
    [(key, index % 2, x) for key, values in TRAINING_VALUES.items() for index, x in enumerate(values)],
    ["k", "day", "x"],
    orient="row",
)
DAILY_FITS = gaussmle.fit(TRAINING, "x", ["k", "day"])
# The rows have columns that are named like the fields of a fit.
ROWS = pl.DataFrame(
    {
        "n": 1000,
        "k": ["unseen", None, "a", "single", "constant", "a"],
        "x": [1, 20, 7, 3, 6, None],
        "mean": -1.0,
    }
)

CONVERTERS = {
    "polars": lambda frame: frame,
    "lazy": pl.DataFrame.lazy,
    "pandas": pl.DataFrame.to_pandas,
    "arrow": pl.DataFrame.to_arrow,
    "stream": lambda frame: build_uneven_stream(frame.to_arrow()),
    "relation": lambda frame: duckdb.from_arrow(frame.to_arrow()),
}
RESULT_TYPES = {"polars": pl.DataFrame, "lazy": pl.LazyFrame, "pandas": pd.DataFrame}


def to_polars(table):
    return table.collect() if isinstance(table, pl.LazyFrame) else pl.DataFrame(table)


def compute_expected_scores(values, x):
    sample = np.array(values)
    fitted = stats.norm(sample.mean(), sample.std())
    t = (x - sample.mean()) / (sample.std(ddof=1) * math.sqrt(1 + 1 / len(sample)))
    return [(x - sample.mean()) / sample.std(), fitted.logpdf(x), 2 * stats.t.sf(abs(t), len(sample) - 1)]


@pytest.mark.rotate("fits_kind")
@pytest.mark.parametrize("fits_kind", CONVERTERS)
@pytest.mark.parametrize("data_kind", CONVERTERS)
def test_scores_any_table_against_fits_of_any_table(data_kind, fits_kind):
    result = gaussmle.score(CONVERTERS[data_kind](ROWS), CONVERTERS[fits_kind](DAILY_FITS), "x", "k")
    assert isinstance(result, RESULT_TYPES.get(data_kind, pa.Table))
    frame = to_polars(result)
    assert frame.columns == [*ROWS.columns, *SCORES]
    assert frame.drop(SCORES).rows() == ROWS.rows()
    expected = [
        [None] * 3,
        compute_expected_scores(TRAINING_VALUES[None], 20),
        compute_expected_scores(TRAINING_VALUES["a"], 7),
        [None] * 3,
        [math.inf, -math.inf, 0],
        [None] * 3,
    ]
    assert list(map(list, frame.select(SCORES).rows())) == approx_nested(expected)


@pytest.mark.parametrize("kind", ["polars", "pandas", "arrow"])
def test_without_keys_all_fits_are_merged(kind):
    fits = [CONVERTERS[kind](part) for part in DAILY_FITS.partition_by("day")]
    result = to_polars(gaussmle.score(CONVERTERS[kind](ROWS), fits, "x", tail="upper"))
    zscore, _, two_sided_pvalue = compute_expected_scores(TRAINING["x"].to_list(), 20)
    assert [result["zscore"][1], result["pvalue"][1]] == approx_nested([zscore, two_sided_pvalue / 2])


@pytest.mark.parametrize("kind", ["polars", "lazy", "pandas", "arrow"])
def test_label_column_selects_the_fits_of_the_value(kind):
    fits = CONVERTERS[kind](gaussmle.fit(TRAINING, ["day", "x"], "k"))
    result = to_polars(gaussmle.score(ROWS, fits, "x", "k"))
    assert list(result.select(SCORES).row(2)) == approx_nested(
        compute_expected_scores(TRAINING_VALUES["a"], 7)
    )
    with pytest.raises(ValueError, match=r"no rows for value 'n'.*'day', 'x'"):
        gaussmle.score(ROWS, fits, "n", "k")


def test_pandas_index_and_labels_are_kept():
    index = pd.Index(["a", "unseen", "a"], name="k")
    rows = pd.DataFrame({0: [7.0, 1.0, np.nan], "note": pd.Categorical(list("xyz"))}, index)
    result = gaussmle.score(rows, DAILY_FITS, 0, "k")
    pd.testing.assert_frame_equal(result.drop(columns=SCORES), rows)
    assert result["zscore"].isna().tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("fit_keys", "row_keys", "expected"),
    [
        (pl.Series(["a", "b"], dtype=pl.Enum(["b", "a"])), pl.Series(["b", "c"]), [1, None]),
        (pl.Series(["a", "b"]), pl.Series(["b", None], dtype=pl.Enum(["b"])), [1, None]),
        (pl.Series(["a", None]), pl.Series([None, "a"], dtype=pl.Categorical), [1, 0]),
        (pl.Series([1, 300]), pl.Series([1, None, 44], dtype=pl.UInt8), [0, None, None]),
        (pl.Series([2**60, 2**60 + 1]), pl.Series([2**60 + 1, 2**60], dtype=pl.UInt64), [1, 0]),
        (pl.Series([2**60, 2**60 + 1]), pl.Series([2.0**60]), [0]),
        (pl.Series([1.5, 2.0]), pl.Series([1, 2]), [None, 1]),
        (
            pl.Series([datetime(2025, 1, 1, 12), datetime(2025, 1, 2)]),
            pl.Series([date(2025, 1, 1), date(2025, 1, 2)]),
            [None, 1],
        ),
        (pl.Series(["a", None]), pl.Series([None, None]), [1, 1]),
        (pl.Series([[1], [1, 2]]), pl.Series([[1, 2], [2]]), [1, None]),
    ],
)
@pytest.mark.parametrize("kind", ["lazy", "arrow"])
def test_keys_of_different_types_match_by_value(kind, fit_keys, row_keys, expected):
    # The z-score of 0 is the index of the matching fit.
    fits = pl.DataFrame({"k": fit_keys, "n": 5, "mean": [0, -1], "variance": 1})
    rows = CONVERTERS[kind](pl.DataFrame({"k": row_keys, "x": 0}))
    assert to_polars(gaussmle.score(rows, fits, "x", "k"))["zscore"].to_list() == expected


def test_computed_key_and_large_integers():
    training = pl.DataFrame({"t": [1, 3, 2, 4], "x": [2**60, 2**60 + 2, 0, 1]})
    parity = pl.col("t") % 2
    result = gaussmle.score(training, gaussmle.fit(training, "x", parity), "x", parity)
    assert result.drop(SCORES).equals(training)
    assert result["zscore"].to_list() == [-1, 1, -1, 1]


def test_lazy_frame_streams_and_computes_only_the_selected_scores():
    row_count = 300_000
    rows = pl.LazyFrame({"k": np.resize(["a", "constant"], row_count), "x": np.arange(row_count)})
    query = gaussmle.score(rows, DAILY_FITS, "x", "k").select("x", "zscore")
    plan = query.show_graph(raw_output=True, plan_stage="physical", engine="streaming")
    assert "in-memory-map" not in plan
    assert "in-memory-join" not in plan
    assert "pvalue" not in query.explain()
    result = pickle.loads(pickle.dumps(query)).collect(engine="streaming")
    assert result["x"].to_list() == list(range(row_count))


@pytest.mark.parametrize("kind", ["lazy", "pandas", "arrow"])
@pytest.mark.parametrize(
    ("rows", "options", "error", "message"),
    [
        (ROWS.with_columns(pvalue=1), {}, ValueError, "score adds a column 'pvalue'"),
        (ROWS.with_columns(k=1), {}, TypeError, "key 'k' has type Int32 in data and String in fits"),
        (ROWS.with_columns(x="k"), {}, TypeError, "column 'x' has type"),
        (ROWS.drop("k"), {}, ValueError, "column 'k' not found"),
        (ROWS, {"tail": "both"}, ValueError, "tail must be one of two-sided, lower, upper, got 'both'"),
    ],
)
def test_invalid_arguments(kind, rows, options, error, message):
    with pytest.raises(error, match=message):
        gaussmle.score(CONVERTERS[kind](rows), DAILY_FITS, "x", "k", **options)


def test_collated_relation_key_is_refused():
    rows = duckdb.sql("SELECT 'A' COLLATE NOCASE AS k, 1 AS x")
    with pytest.raises(TypeError, match="only DuckDB can match these keys"):
        gaussmle.score(rows, DAILY_FITS, "x", "k")


@pytest.mark.parametrize("kind", CONVERTERS)
def test_empty_tables(kind):
    assert to_polars(gaussmle.score(CONVERTERS[kind](ROWS.clear()), DAILY_FITS, "x", "k")).shape == (0, 7)
    for by, fits in product(["k", None], [DAILY_FITS, DAILY_FITS.with_columns(column=pl.lit("x"))]):
        result = to_polars(gaussmle.score(CONVERTERS[kind](ROWS), fits.clear(), "x", by))
        assert result["pvalue"].to_list() == [None] * len(ROWS)


@pytest.mark.parametrize(
    "call", [gaussmle.merge, gaussmle.describe, lambda fits: gaussmle.score(ROWS, fits, "x")]
)
def test_fit_whose_n_a_join_has_renamed_is_refused(call):
    with pytest.raises(ValueError, match="a join has added 'n_right'"):
        call(ROWS.drop("mean").join(DAILY_FITS, on="k"))


def test_pandas_key_without_values_matches_the_null_key():
    rows = pd.DataFrame({"k": [math.nan], "x": [13]})
    assert gaussmle.score(rows, DAILY_FITS, "x", "k")["zscore"].tolist() == [0]
    assert gaussmle.score(rows[:0], DAILY_FITS, "x", "k").shape == (0, 5)


def test_pandas_periods_match_only_at_one_frequency():
    rows = pd.DataFrame({"k": pd.PeriodIndex(["2026-01"] * 2, freq="M"), "x": [1, 3]})
    fits = gaussmle.fit(rows, "x", "k")
    assert gaussmle.score(rows, fits, "x", "k")["zscore"].tolist() == [-1, 1]
    with pytest.raises(TypeError, match="key 'k' has type"):
        gaussmle.score(rows.assign(k=rows["k"].dt.asfreq("D")), fits, "x", "k")


@pytest.mark.parametrize(
    ("fits", "error", "message"),
    [
        ("fits.parquet", TypeError, "fits: expected a table, got 'fits.parquet'"),
        (DAILY_FITS.drop("k"), ValueError, "fits: column 'k' not found"),
    ],
)
def test_error_in_the_fits_names_that_argument(fits, error, message):
    with pytest.raises(error, match=message):
        gaussmle.score(ROWS, fits, "x", "k")


@pytest.mark.parametrize("name", ["*", "^k.*$", ""])
def test_key_whose_name_looks_like_a_pattern(name):
    fits = pl.DataFrame({"key": pl.Series([1, 2], dtype=pl.UInt8), "n": 5, "mean": [0, -1], "variance": 1})
    rows = pl.DataFrame({"key": [2, 3], "x": 0})
    result = gaussmle.score(rows.rename({"key": name}), fits.rename({"key": name}), "x", name)
    assert result.to_series(2).to_list() == [1, None]
