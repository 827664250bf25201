"""`merge` and `describe` on every type of table."""

import math
from collections import Counter
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import gaussmle
from gaussmle.api import merging
from gaussmle.api.reducers import read_fit_inputs
from tests.api.table_types import every_table_type, get_single_row, to_arrow
from tests.support.builders import index_by_key
from tests.support.oracles import approx_relative, assert_fit, assert_groups

DESCRIBE_COLUMNS = ["std", "mean_low", "mean_high", "variance_low", "variance_high"]
ROWS = pl.DataFrame({"k": ["a", "a", "a", "b", "c"], "x": [1, 2, 6, 5, None]})


@pytest.fixture
def flat_fits():
    return ROWS.gauss.fit("x", "k").sort("k")


def pack_fields(flat_fits):
    return flat_fits.select(fit=pl.struct(pl.exclude("k")), k="k")


@every_table_type
@pytest.mark.parametrize(
    "reshape",
    [lambda fits: fits, lambda fits: fits.select("variance", "k", "n", "mean"), pack_fields],
    ids=["all fields", "required fields", "struct"],
)
def test_describe(table_type, reshape, flat_fits):
    fits = reshape(flat_fits)
    result = gaussmle.describe(table_type.from_arrow(fits.to_arrow()), 0.9)
    assert isinstance(result, table_type.result_type)
    described = to_arrow(result)
    assert described.column_names == fits.columns + DESCRIBE_COLUMNS
    assert described.select(fits.columns).to_pylist() == fits.to_dicts()

    three_rows, one_row, no_rows = described.select(DESCRIBE_COLUMNS).to_pylist()
    expected = [
        math.sqrt(7),
        *stats.t.interval(0.9, 2, 3, stats.sem([1, 2, 6])),
        *14 / stats.chi2.ppf([0.95, 0.05], 2),
    ]
    assert list(three_rows.values()) == approx_relative(expected)
    assert one_row == no_rows == dict.fromkeys(DESCRIBE_COLUMNS)
    assert len(to_arrow(gaussmle.describe(table_type.from_arrow(flat_fits.clear().to_arrow())))) == 0


def test_describe_keeps_types_and_index(flat_fits):
    fits = flat_fits.to_pandas().astype({"n": "Int8", "k": "category"}).set_axis([7, 7, 3]).rename_axis("id")
    pd.testing.assert_frame_equal(gaussmle.describe(fits).drop(columns=DESCRIBE_COLUMNS), fits)
    assert gaussmle.describe(fits)["std"].iloc[0] == approx_relative(math.sqrt(7))
    frame = flat_fits.with_columns(pl.col("k").cast(pl.Categorical), pl.col("n").cast(pl.Int128).alias("*"))
    assert frame.lazy().gauss.describe().collect()[:, : -len(DESCRIBE_COLUMNS)].equals(frame)
    assert frame.lazy().gauss.describe().filter(pl.col("std") > 1).select("k").collect().item() == "a"


def test_describe_rejects_invalid_arguments(flat_fits):
    with pytest.raises(ValueError, match="level must be between 0 and 1, exclusive, got 95"):
        flat_fits.lazy().gauss.describe(95)
    with pytest.raises(ValueError, match="adds a column 'std'"):
        flat_fits.gauss.describe().gauss.describe()
    with pytest.raises(ValueError, match="'fit', 'other' all hold fits"):
        pack_fields(flat_fits).with_columns(other="fit").gauss.describe()


@every_table_type
def test_merge_list_of_tables_with_different_layouts(table_type):
    offset = 17 * 10**17
    rows = ROWS.with_columns(pl.col("x") + offset)
    fits = rows.gauss.fit("x", "k")
    constant_fit = pl.DataFrame({"variance": 0, "mean": float(offset), "k": "a", "loglik": math.inf, "n": 2})
    tables = [
        fits,
        constant_fit,
        fits.select("k", x=pl.struct("mean_correction", "variance", "n", "mean")),
        constant_fit.select("k", fit=pl.struct(pl.exclude("k"))),
    ]
    merged = gaussmle.merge([table_type.from_arrow(table.to_arrow()) for table in tables], "k")
    assert isinstance(merged, table_type.result_type)
    keys = rows["k"].to_list() * 2 + ["a"] * 4
    values = rows["x"].to_list() * 2 + [offset] * 4
    assert_groups(index_by_key(to_arrow(merged)), keys, values)


@every_table_type
def test_merge_skips_a_null_struct(table_type):
    fits = pa.table({"fit": [None, {"n": 2, "mean": 2, "variance": 1}]})
    assert_fit(get_single_row(gaussmle.merge(table_type.from_arrow(fits))), [1, 3])


def test_merge_rejects_invalid_lists(flat_fits):
    for tables in ([], [flat_fits, flat_fits.to_pandas()]):
        with pytest.raises(TypeError, match="one or more tables of one kind"):
            gaussmle.merge(tables)
    with pytest.raises(ValueError, match="the same keys"):
        gaussmle.merge([flat_fits, ROWS.gauss.fit(["x"])])
    with pytest.raises(TypeError, match="key 'k' has the types Float64 and Int64"):
        gaussmle.merge([flat_fits.with_columns(k=2**60 + 1), flat_fits.with_columns(k=2.0**60)], "k")
    collated = duckdb.connect().sql("SELECT 'a' COLLATE NOCASE AS k, 1 AS n, 1 AS mean, 0 AS variance")
    with pytest.raises(TypeError, match="with union"):
        gaussmle.merge([collated, collated], "k")


@pytest.mark.parametrize(
    "convert",
    [
        lambda fits: fits,
        lambda fits: fits.astype(object),
        lambda fits: fits.astype("Float64"),
        lambda fits: pd.DataFrame({"fit": fits.to_dict("records")}),
    ],
    ids=["float64", "object", "Float64", "dict"],
)
def test_pandas_merge_keeps_non_finite_fits_and_skips_empty_ones(convert):
    rows = pd.DataFrame({"k": [1, 1, 2, 2, 3], "x": [1, 2, 3, math.inf, math.nan]})
    fits = gaussmle.fit(rows, "x", "k")
    assert_fit(gaussmle.merge(convert(fits)).iloc[0].to_dict(), [1, 2, 3, math.inf])
    fits = fits[fits["k"] != 2].assign(mean_correction=np.nan)  # as after concatenating fits that lack it
    assert_fit(gaussmle.merge(convert(fits)).iloc[0].to_dict(), [1, 2])


@every_table_type
@pytest.mark.parametrize("is_struct", [False, True])
def test_null_mean_or_variance_of_a_non_empty_fit_is_nan(table_type, is_struct):
    """pandas saves NaN as null."""
    fits = pl.DataFrame(
        {
            "k": ["both", "both", "variance", "variance", "empty", "empty"],
            "n": [2, 2, 2, 2, 2, 0],
            "mean": [2, None, 2, 5, 2, None],
            "variance": [1, None, 1, None, 1, None],
        }
    )
    table = (pack_fields(fits) if is_struct else fits).to_arrow()
    merged = gaussmle.merge(table_type.from_arrow(table), "k")
    rows = merged.to_dict("records") if isinstance(merged, pd.DataFrame) else to_arrow(merged).to_pylist()
    fits_by_key = {row.pop("k"): row for row in rows}
    assert_fit(fits_by_key["both"], [1, 3, 5, math.inf])
    assert_fit(fits_by_key["variance"], [1, 3, 5, math.inf])
    assert_fit(fits_by_key["empty"], [1, 3])


def build_unit_fits(keys):
    """Build a fit of the single value 1 for each key."""
    return pa.table(
        {"k": keys, "n": [1.0] * len(keys), "mean": [1.0] * len(keys), "variance": [0.0] * len(keys)}
    )


def get_counts(merged):
    """Return a dict from each key to its n. In pandas, only Python objects keep every integer."""
    if isinstance(merged, pd.DataFrame):
        keys = [None if pd.isna(key) else key for key in merged["k"].tolist()]
        counts = merged["n"].tolist()
    else:
        frame = (
            pl.DataFrame(merged).lazy().collect() if isinstance(merged, pa.Table) else merged.lazy().collect()
        )
        keys = frame["k"].to_list()
        counts = frame["n"].to_list()
    assert len(set(keys)) == len(keys)
    return dict(zip(keys, counts, strict=True))


CONVERTERS = {
    "arrow": lambda table: table,
    "reader": lambda table: table.to_reader(),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "pandas": lambda table: table.to_pandas(),
    "pandas-arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}
every_converter = pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)


@every_converter
@pytest.mark.parametrize(
    ("left", "right"),
    [
        (pa.array([2**60, 2**60 + 1]), pa.array([2**60 + 1, 7], pa.uint64())),
        (pa.array([-1, 7], pa.int8()), pa.array([200, 7], pa.uint8())),
        (pa.array([2**60, 2**60 + 1]), pa.array([None])),
        (pa.array(["a", None]), pa.array(["b", None, "a"]).dictionary_encode()),
        (pa.array(["a", "b"]), pa.array(["a"], pa.string_view())),
        (
            pa.array(["a", "c"]).dictionary_encode(),
            pa.array(["b", "a"], pa.large_string()).dictionary_encode(),
        ),
    ],
    ids=lambda keys: str(keys.type)[:10],
)
def test_merge_list_matches_keys_of_different_types_by_value(convert, left, right):
    merged = gaussmle.merge([convert(build_unit_fits(keys)) for keys in (left, right)], "k")
    assert get_counts(merged) == Counter(left.to_pylist() + right.to_pylist())


@pytest.mark.parametrize("is_lazy", [False, True])
def test_merge_list_matches_different_enums_by_value(is_lazy):
    tables = [
        pl.DataFrame(build_unit_fits(keys)).cast({"k": pl.Enum(keys)}) for keys in (["a", "b"], ["c", "b"])
    ]
    merged = gaussmle.merge([table.lazy() if is_lazy else table for table in tables], "k")
    assert get_counts(merged) == {"a": 1, "b": 2, "c": 1}


@pytest.mark.parametrize(
    "other_keys",
    [
        pd.Series([1.5, np.nan]),
        pd.Series([2**63 + 1, None], dtype="UInt64"),
        pd.Series(pd.Categorical.from_codes([0, -1], [2**60 + 3])),
    ],
    ids=lambda keys: str(keys.dtype),
)
def test_pandas_merge_list_does_not_round_integer_keys(other_keys):
    wide_fits = build_unit_fits([2**60, 2**60 + 1]).to_pandas()
    other_fits = wide_fits.assign(k=other_keys)
    expected_keys = [2**60, 2**60 + 1, other_keys.array[0], None]
    assert get_counts(gaussmle.merge([wide_fits, other_fits], "k")) == dict.fromkeys(expected_keys, 1)
    merged = gaussmle.merge([wide_fits.set_index("k"), other_fits.set_index("k")], "k")
    assert get_counts(merged) == dict.fromkeys(expected_keys, 1)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (pa.array([2**60 + 1]), pa.array([1.5])),
        (pa.array([-1]), pa.array([2**63], pa.uint64())),
        (pa.array([1]), pa.array(["1"])),
        (pa.array([[Decimal(2**60 + 1)]]), pa.array([[1.5]])),
    ],
    ids=lambda keys: str(keys.type)[:10],
)
def test_arrow_merge_list_rejects_keys_without_a_safe_common_type(left, right):
    with pytest.raises(TypeError, match=r"key 'k' has the types .* and .*; cast it"):
        gaussmle.merge([build_unit_fits(left), build_unit_fits(right)], "k")


@pytest.mark.parametrize("name", ["arrow", "polars", "lazy", "pandas"])
def test_merge_list_of_one_layout_reduces_once(name, monkeypatch):
    reduced_row_counts = []

    def record_rows(table):
        reduced_row_counts.append(len(table))
        return read_fit_inputs(table)

    monkeypatch.setattr(merging, "read_fit_inputs", record_rows)
    tables = [build_unit_fits(pa.array([1, 2], dtype)) for dtype in [pa.int8(), pa.int8(), pa.int64()] * 5]
    tables[-1] = tables[-1].append_column("unused", [["a", "b"]])
    merged = gaussmle.merge([CONVERTERS[name](table) for table in tables], "k")
    assert get_counts(merged) == {1: 15, 2: 15}
    assert [row_count for row_count in reduced_row_counts if row_count] == [30]


@every_converter
def test_merge_list_does_not_round_integer_means(convert):
    integer_fit = pa.table({"n": [1], "mean": [2**60 + 1], "variance": [0]})
    float_fit = pa.table({"n": [1], "mean": [2.0**60], "variance": [0]})
    merged = gaussmle.merge([convert(integer_fit), convert(float_fit)])
    assert_fit(get_single_row(merged), [2**60 + 1, 2**60])


def test_merge_list_computes_a_key_within_each_table():
    fits = pl.DataFrame(build_unit_fits(["a", "b"]))
    assert get_counts(gaussmle.merge([fits, fits], pl.int_range(pl.len()).alias("k"))) == {0: 2, 1: 2}
