"""`fit` on every type of table: arguments, value types and key types."""

import datetime as dt
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from polars.testing import assert_frame_equal

import gaussmle
from tests.api.table_types import every_table_type, get_single_row, to_arrow
from tests.support.builders import index_by_key
from tests.support.oracles import EMPTY_FIT, assert_fit, assert_groups

TABLE = pa.table({"k": ["a", None, "a", "b", None], "x": [1.0, 2.0, 4.0, None, 8.0], "y": [1, 2, 3, 4, 6]})


@every_table_type
def test_result_type_follows_input_type(table_type):
    fits = gaussmle.fit(table_type.from_arrow(TABLE), "x", by="k")
    assert isinstance(fits, table_type.result_type)
    assert_groups(index_by_key(to_arrow(fits)), TABLE["k"].to_pylist(), TABLE["x"].to_pylist())
    assert isinstance(gaussmle.merge(fits), table_type.result_type)
    assert isinstance(gaussmle.compare(table_type.from_arrow(TABLE), "x", ["k"]), table_type.result_type)


@every_table_type
def test_empty_table(table_type):
    assert get_single_row(gaussmle.fit(table_type.from_arrow(TABLE[:0]), "x")) == EMPTY_FIT
    fits = to_arrow(gaussmle.fit(table_type.from_arrow(TABLE[:0]), "x", by="y"))
    assert len(fits) == 0
    assert fits.schema.field("y").type == pa.int64()


@every_table_type
def test_value_columns_are_never_pooled(table_type):
    fits = gaussmle.fit(table_type.from_arrow(TABLE), ["x", "y"], by="k")
    assert to_arrow(fits).column_names == ["k", "column", *EMPTY_FIT]
    assert len(to_arrow(fits)) == 6
    merged = {row.pop("column"): row for row in to_arrow(gaussmle.merge(fits)).to_pylist()}
    for name in ("x", "y"):
        assert_fit(merged[name], TABLE[name].to_pylist())


@every_table_type
def test_one_column_with_special_characters_as_key_value_and_weight(table_type):
    name = '^a."b c*$'
    table = table_type.from_arrow(pa.table({name: [2, 2, 3]}))
    fits = to_arrow(gaussmle.fit(table, name, by=name, weights=name))
    assert sorted((row[name], row["n"]) for row in fits.to_pylist()) == [(2, 4), (3, 3)]


@every_table_type
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"value": "z"}, ValueError, "column 'z' not found; choose from 'k'"),
        ({"value": "x", "by": "z"}, ValueError, "column 'z' not found"),
        ({"value": "x", "weights": "z"}, ValueError, "column 'z' not found"),
        ({"value": "k"}, TypeError, "column 'k' has type .* cast it"),
        ({"value": "x", "by": "mean"}, ValueError, "key 'mean' .* rename it"),
        ({"value": ["x"], "by": "column"}, ValueError, "key 'column' .* rename it"),
        ({}, ValueError, "value must name"),
        ({"value": "x", "by": TABLE}, TypeError, "by must be a column name or a list of names, got a Table"),
        ({"value": "duration"}, TypeError, "column 'duration' has type .* as in "),
        ({"value": "x", "by": ["k", "k"]}, ValueError, "'k' twice"),
        ({"value": []}, ValueError, "at least one"),
        ({"value": "x", "weights": [1, 2]}, TypeError, "weights must be the name of one column"),
        ({"value": "x", "threads": 0}, ValueError, "threads must be at least 1, got 0"),
        ({"value": "x", "threads": 1.5}, ValueError, "threads must be an integer, got 1.5"),
    ],
)
def test_invalid_arguments(table_type, arguments, error, message):
    extra_columns = {"mean": TABLE["y"], "column": TABLE["y"], "duration": TABLE["y"].cast(pa.duration("ms"))}
    table = table_type.from_arrow(pa.table(TABLE.to_pydict() | extra_columns))
    with pytest.raises(error, match=message):
        gaussmle.fit(table, **arguments)


def test_invalid_tables():
    with pytest.raises(TypeError, match="cannot read a dict"):
        gaussmle.fit({"x": [1]}, "x")
    with pytest.raises(TypeError, match="only Polars frames take expressions"):
        gaussmle.fit(TABLE.to_pandas(), pl.col("x"))
    with pytest.raises(ValueError, match="2 columns are named 'x'"):
        gaussmle.fit(TABLE.rename_columns(["k", "x", "x"]), "x")
    with pytest.raises(ValueError, match=r"'n' is missing.* make fits"):
        gaussmle.merge(TABLE)
    with pytest.raises(ValueError, match=r"weights must .* got -1\.0 in column 'w'"):
        gaussmle.fit(pa.table({"x": [1], "w": [-1]}), "x", weights="w")
    with pytest.raises(TypeError, match="column 'k' needs a single type"):
        gaussmle.fit(pd.DataFrame({"k": [[1], "a"], "x": [1, 2]}), "x", "k")


ENCODED_VALUES = pa.array([9.0, 0.35, 0.35, None, 1234.56, -0.07])
DECIMAL_TYPES = [pa.decimal32(9, 2), pa.decimal64(18, 9), pa.decimal128(38, 30), pa.decimal256(70, 40)]


@pytest.mark.parametrize(
    "values",
    [
        ENCODED_VALUES.dictionary_encode(),
        pc.run_end_encode(ENCODED_VALUES),
        *(ENCODED_VALUES.cast(pa.string()).cast(dtype) for dtype in DECIMAL_TYPES),
    ],
    ids=lambda values: str(values.type),
)
def test_encoded_values(values):
    table = pa.table({"x": values[1:], "k": [0, 0, 0, 1, 1]})
    fits = index_by_key(gaussmle.fit(table, "x", "k"))
    assert_groups(fits, table["k"].to_pylist(), table["x"].to_pylist())


@pytest.mark.parametrize("offset", range(0, 12, 3))
def test_columns_with_different_chunks_and_offsets(offset):
    rng = np.random.default_rng(offset)

    def generate_column():
        return pa.array(rng.integers(0, 5, 6000), mask=rng.random(6000) < 0.2)

    keys = generate_column()
    values = generate_column()
    columns = {
        "k": pa.chunked_array([keys[:5], keys[5:]]),
        "x": pa.chunked_array([values[:3001], values[3001:]]),
        "w": generate_column(),
    }
    table = pa.table(columns)[offset:]
    assert_groups(index_by_key(gaussmle.fit(table, "x", "k", weights="w")), *table.to_pydict().values())


@pytest.mark.parametrize(
    "build_table",
    [
        lambda values: pl.DataFrame({"x": pl.Series(values, dtype=pl.Int128)}),
        lambda values: pl.DataFrame({"x": pl.Series(values, dtype=pl.UInt128)}),
        lambda values: duckdb.connect().sql(f"SELECT unnest({values})::HUGEINT AS x"),
        lambda values: duckdb.connect().sql(f"SELECT unnest({values})::UHUGEINT AS x"),
    ],
    ids=["Int128", "UInt128", "HUGEINT", "UHUGEINT"],
)
def test_128_bit_integers_are_exact(build_table):
    values = [2**63 + 1, 2**63 + 2, 2**63 - 4]
    assert_fit(get_single_row(gaussmle.fit(build_table(values), "x")), values)


@pytest.mark.parametrize(
    "keys",
    [
        pl.Series(["b", None, "a", "b"], dtype=pl.Categorical),
        pl.Series(["b", None, "a", "b"], dtype=pl.Enum(["z", "b", "a"])),
        pl.Series([2**100, None, -1, 2**100], dtype=pl.Int128),
        pl.Series([2**128 - 1, None, 1, 1], dtype=pl.UInt128),
        pl.Series([dt.datetime(2020, 1, 1), None] * 2).dt.replace_time_zone("Europe/Oslo"),
        pl.Series([dt.time(1), None] * 2),
        pl.Series([Decimal("1.5"), None] * 2),
        pl.Series([None] * 4),
        pl.Series([["a"], None, [], ["a"]], dtype=pl.List(pl.Categorical)),
        pl.Series([[1, 2], None, [2, 1], [1, 2]], dtype=pl.Array(pl.Int128, 2)),
        pl.Series([{"a": "b"}, None, {"a": None}, {"a": "b"}], dtype=pl.Struct({"a": pl.Enum(["a", "b"])})),
        pl.Series([1, 2, None, 1]).ext.to(pl.Extension("example.unit", pl.Int64)),
    ],
    ids=lambda keys: str(keys.dtype)[:30],
)
@pytest.mark.parametrize("is_lazy", [False, True])
def test_polars_keys_keep_their_type(keys, is_lazy):
    frame = pl.DataFrame({"k": keys, "x": [1.0, 2.0, 4.0, 8.0]})
    fits = (frame.lazy() if is_lazy else frame).gauss.fit("x", by="k").lazy().collect()
    expected = frame.group_by("k").agg(mean=pl.mean("x"))
    assert_frame_equal(fits.select("k", "mean").sort("mean"), expected.sort("mean"))


@pytest.mark.parametrize(
    "keys",
    [
        pd.Series([2**60 + 1, None, 5, 5], dtype="Int64"),
        pd.Series([True, None, False, False], dtype="boolean"),
        pd.Series([1.5, np.nan, 2.5, 2.5], dtype="float32"),
        pd.Series(["a", None, "b", "b"], dtype="str"),
        pd.Series([2**60 + 1, None, 5, 5], dtype=object),
        pd.Series(pd.Categorical(["a", None, "b", "b"], ["z", "b", "a"], ordered=True)),
        pd.Series(pd.to_datetime(["2020", None, "2021", "2021"])).dt.tz_localize("Europe/Oslo"),
        pd.Series(pd.PeriodIndex(["2020-01", None, "2021-01", "2021-01"], freq="M")),
        pd.Series(pd.cut([1, np.nan, 5, 5], [0, 2, 6])),
        pd.Series([1, None, 5, 5], dtype="int8[pyarrow]"),
    ],
    ids=lambda keys: str(keys.dtype),
)
def test_pandas_keys_keep_their_type(keys):
    fits = gaussmle.fit(pd.DataFrame({"k": keys, "x": [1.0, 2.0, 3.0, np.nan]}), "x", "k")
    fits = fits.sort_values("mean", ignore_index=True)
    pd.testing.assert_series_equal(fits["k"], keys[:3], check_names=False)
    assert fits["n"].tolist() == [1, 1, 1]


def test_pandas_index_levels_are_columns():
    fits = gaussmle.fit(pd.DataFrame({"k": [7, 7], "x": [1.0, 3.0]}).set_index("k"), "x", "k")
    assert fits[["k", "mean"]].to_numpy().tolist() == [[7, 2]]


@pytest.mark.parametrize("encode", [pa.array, pc.dictionary_encode, pc.run_end_encode])
def test_nan_in_an_arrow_backed_pandas_column_is_null(encode):
    column = pd.arrays.ArrowExtensionArray(encode(pa.array([1.0, np.nan, 3.0])))
    assert gaussmle.fit(pd.DataFrame({"x": column}), "x")["mean"].tolist() == [2]


def test_joined_relation():
    connection = duckdb.connect()
    joined = connection.sql("SELECT 1 AS k, 2 AS x").join(connection.sql("SELECT 1 AS k, 30 AS y"), "k")
    assert gaussmle.fit(joined, "y", by="x").select(["x", "mean"]).to_pylist() == [{"x": 2, "mean": 30}]


def test_key_with_an_empty_name():
    assert pl.DataFrame({"": [1], "x": [2]}).gauss.fit("x", by="").columns[0] == ""


@pytest.mark.parametrize(
    "call",
    [
        lambda frame: gaussmle.fit(frame, "x", "k", "y"),
        lambda frame: frame.gauss.fit("x", "k", "y"),
        lambda frame: frame.lazy().gauss.fit("x", "k", "y"),
        lambda frame: gaussmle.compare(frame, "x", ["k"], "y"),
        lambda frame: gaussmle.plot.density(frame, "x", "k", "y"),
        lambda frame: gaussmle.plot.qq(frame, "x", "k", "y"),
    ],
    ids=["fit", "DataFrame", "LazyFrame", "compare", "density", "qq"],
)
def test_second_key_is_not_taken_for_weights(call):
    with pytest.raises(TypeError, match="positional arguments"):
        call(pl.DataFrame(TABLE))


@every_table_type
def test_booleans_count_as_0_and_1(table_type):
    table = pa.table({"x": [True, None, False, True, True], "w": [True, True, True, False, True]})
    assert_fit(get_single_row(gaussmle.fit(table_type.from_arrow(table), "x")), [1, 0, 1, 1])
    assert_fit(get_single_row(gaussmle.fit(table_type.from_arrow(table), "x", weights="w")), [1, 0, 1])
