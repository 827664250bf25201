"""`fit` of a bare array of values."""

import array
import datetime as dt
import math
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gaussmle
from tests.api.table_types import get_single_row
from tests.support.oracles import assert_fit, assert_groups


class ArrayType(NamedTuple):
    from_list: Callable
    result_type: type


ARRAY_TYPES = {
    "list": ArrayType(list, pa.Table),
    "tuple": ArrayType(tuple, pa.Table),
    "numpy": ArrayType(np.array, pa.Table),
    "arrow": ArrayType(pa.array, pa.Table),
    "chunked": ArrayType(lambda items: pa.chunked_array([items[:1], items[1:]]), pa.Table),
    "polars": ArrayType(pl.Series, pl.DataFrame),
    "pandas": ArrayType(pd.Series, pd.DataFrame),
    "index": ArrayType(pd.Index, pd.DataFrame),
}


@pytest.mark.parametrize("key_type", ARRAY_TYPES.values(), ids=ARRAY_TYPES)
@pytest.mark.parametrize("value_type", ARRAY_TYPES.values(), ids=ARRAY_TYPES)
def test_any_values_with_any_keys_and_weights(value_type, key_type):
    values = [1.0, 2.0, 4.0, 9.0]
    keys = ["a", "b", "a", "b"]
    weights = [1, 2, 3, 4]
    assert_fit(get_single_row(gaussmle.fit(value_type.from_list(values))), values)
    fits = gaussmle.fit(
        value_type.from_list(values), by=key_type.from_list(keys), weights=key_type.from_list(weights)
    )
    assert isinstance(fits, value_type.result_type)
    assert_groups({row.pop("key"): row for row in pa.table(fits).to_pylist()}, keys, values, weights)


PYTHON_NUMBERS = [
    [2**60 + 1, None, 2**60 + 3],
    [2**63 + 1, 2**63 + 2, 2**63 - 1],
    [10**20 + 1, 10**20 + 2, None, 10**20 + 4],
    [-(2**130), 1 - 2**130],
    [2**60 + 1, 2.0**60],
    [Decimal("100000000000000000.01"), None, Decimal("100000000000000000.03"), 10**17],
    [Decimal("1000000000.1"), 1000000000.1, 1000000000.2],
    [Decimal("1E+3"), Decimal("0.1")],
    [1, 2.5, None],
    [1, math.inf],
    [None],
    [],
]


@pytest.mark.parametrize("values", [*PYTHON_NUMBERS, [1, math.nan, None], [Decimal("NaN"), 1]], ids=str)
def test_python_numbers_are_exact(values):
    assert_fit(get_single_row(gaussmle.fit(values)), values)
    assert_fit(get_single_row(gaussmle.fit(np.array(values, object))), values)


@pytest.mark.parametrize("values", PYTHON_NUMBERS, ids=str)
def test_pandas_objects_are_exact(values):
    frame = pd.DataFrame({"x": pd.Series([*values, math.nan, pd.NA], dtype=object)})
    fits = gaussmle.fit(frame, "x")
    # Converting to Arrow turns NaN into null, which only the empty fit has.
    assert_fit(fits.iloc[0].to_dict() if fits["n"][0] else get_single_row(fits), values)


@pytest.mark.parametrize(
    ("values", "expected_values"),
    [
        (np.ma.array([1.0, 1e9, 3.0], mask=[0, 1, 0]), [1, 3]),
        (np.ma.array([1, 9, 3], mask=[0, 1, 0], dtype=object), [1, 3]),
        (np.ma.array([[1], [9], [3]], mask=[[0], [1], [0]]), [1, 3]),
        (np.arange(12.0).reshape(3, 4)[::-1, 1], [1, 5, 9]),
        (np.array([1, 300], ">i4"), [1, 300]),
        (np.array([1.5, 3], np.float16), [1.5, 3]),
        (np.broadcast_to(2.0, 3), [2, 2, 2]),
        (np.empty(0), []),
        ([np.float32(0.5), 2**24 + 1, np.uint64(7), pd.NA], [0.5, 2**24 + 1, 7]),
        ([2.5, True, None, np.False_], [2.5, 1, 0]),
        ([2**60 + 1, True], [2**60 + 1, 1]),
        (np.array([True, True, False, False, True])[::2], [1, 0, 1]),
        (np.ma.array([True, True, False], mask=[0, 1, 0]), [1, 0]),
        (pd.Series([True, None, False], dtype="boolean"), [1, 0]),
        (pd.Series([True, None, False], dtype="category"), [1, 0]),
        (pd.Series([True, False, False], dtype="Sparse[bool]"), [1, 0, 0]),
        (range(4), [0, 1, 2, 3]),
        (array.array("d", [1, 2]), [1, 2]),
        (pl.Series([2**100 + 1, 2**100 + 2], dtype=pl.Int128), [2**100 + 1, 2**100 + 2]),
        (pd.Series([1, None, 4], dtype="Int64").array, [1, 4]),
        (pd.Series([1, math.nan, 4], dtype="Sparse"), [1, 4]),
        (pd.Series([1, None, 4], dtype="category"), [1, 4]),
    ],
)
def test_other_array_types(values, expected_values):
    assert_fit(get_single_row(gaussmle.fit(values)), expected_values)


def test_keys_keep_their_names_and_types():
    frame = pl.DataFrame({"x": [1, 2, 5], "k": pl.Series(["a", "a", "b"], dtype=pl.Enum(["b", "a"]))})
    fits = gaussmle.fit(frame["x"], by=[frame["k"], frame["x"] > 1, [0.0] * 3])
    expected_keys = [("k", frame["k"].dtype), ("x", pl.Boolean), ("key_2", pl.Float64)]
    assert list(fits.schema.items())[:3] == expected_keys
    fits = gaussmle.fit(frame.to_pandas().set_index("k")["x"], by="k")
    assert dict(zip(fits["k"], fits["mean"], strict=True)) == {"a": 1.5, "b": 5}


@pytest.mark.parametrize(
    ("values", "arguments", "error", "message"),
    [
        (np.ones((3, 2)), {}, ValueError, r"shape \(3, 2\).*ravel"),
        (np.array(1.0), {}, ValueError, r"shape \(\)"),
        ([[1], [2]], {}, TypeError, "has type list"),
        ([1, "2"], {}, TypeError, "has type str"),
        ([dt.timedelta(1)], {}, TypeError, r"timedelta\(seconds=1\)"),
        (np.array([1], "m8[s]"), {}, TypeError, r"timedelta\(seconds=1\)"),
        ([10**60, 10**60 + 1], {}, ValueError, "significant digits"),
        ([10**30 + 1, 10**30 + 2], {}, ValueError, "agree in so many digits"),
        ([10**400], {}, ValueError, "significant digits"),
        ([Decimal("0.1"), math.nan], {}, ValueError, "mixes NaN"),
        ([1, 2], {"weights": [1]}, ValueError, "weights has 1 rows, but there are 2"),
        ([1, 2], {"weights": [1, -1]}, ValueError, r"weights must .* got -1\.0 in column 'weights'"),
        ([1, 2], {"by": "k"}, TypeError, "by must be a list or array"),
        ([1, 2], {"by": ["a", 7]}, TypeError, "by needs a single type"),
        ([1, 2], {"by": pl.Series("n", [1, 1])}, ValueError, "key 'n'"),
        ([1, 2], {"value": [0, 1]}, TypeError, "as by="),
        (pd.Series([1, 2]), {"weights": pd.Series([1, 2], [1, 0])}, ValueError, "another index"),
        (
            np.array([1, 2]),
            {"by": pd.Series(["a", "b"]), "weights": pd.Series([1, 2], [1, 0])},
            ValueError,
            "by has another index than that of weights",
        ),
        ([1, 2], {"by": [pd.Series([1, 2]), [0, 0], pd.Series([1, 2], [1, 0])]}, ValueError, "another index"),
    ],
)
def test_invalid_arguments(values, arguments, error, message):
    with pytest.raises(error, match=message):
        gaussmle.fit(values, **arguments)
