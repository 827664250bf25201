"""Grouping by keys of every Arrow type, with both strategies of the group-by."""

import datetime as dt
import math
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gaussmle
from gaussmle.kernels import streaming
from gaussmle.kernels.factorize import parallel_hashing
from gaussmle.kernels.factorize.group_ids import compute_group_ids
from gaussmle.kernels.factorize.hash_table import generate_seeds
from gaussmle.kernels.factorize.string_encoding import Seeds
from gaussmle.kernels.parallel import ThreadPool
from tests.support.oracles import assert_groups

STRINGS = [
    "",
    "a",
    "ab",
    "b",
    "abc",
    "axc",
    "abcd",
    "abcdefgh",
    "12345678901é",
    "x" * 16,
    "x" * 17,
    "x" * 40 + "y",
    "a\0",
]
DATETIMES = [dt.datetime(1960, 1, 1), dt.datetime(2020, 5, 6, 7), dt.datetime(2020, 5, 6, 8)]
LISTS = [[], [1], [1, 2], [None], [2, 1]]
STRING_TYPES = [pa.string, pa.large_string, pa.string_view, pa.binary, pa.large_binary, pa.binary_view]

# An array of distinct values for each type.
DISTINCT_KEYS = [
    *(
        pa.array([0, 1, np.iinfo(dtype).min + 2, np.iinfo(dtype).max], dtype)
        for dtype in ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
    ),
    pa.array([-(2**63), -(2**63) + 1]),
    pa.array([2**63 - 1, 2**63 - 3]),
    pa.array([2**64 - 1, 2**64 - 2], pa.uint64()),
    *(pa.array(np.array([0, -1.5, np.inf, -np.inf], dtype)) for dtype in ("f2", "f4", "f8")),
    pa.array([True, False]),
    *(
        pa.array([Decimal("-1.25"), Decimal(0), Decimal("3.5")], decimal_type(9, 2))
        for decimal_type in (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)
    ),
    *(pa.array([value.date() for value in DATETIMES[:2]], dtype) for dtype in (pa.date32(), pa.date64())),
    *(pa.array([value.time() for value in DATETIMES], dtype) for dtype in (pa.time32("s"), pa.time64("ns"))),
    pa.array(DATETIMES, pa.timestamp("us", "Asia/Tokyo")),
    pa.array([1, -5], pa.duration("ms")),
    pa.array([(1, 0, 0), (0, 1, 0)], pa.month_day_nano_interval()),
    *(pa.array(STRINGS, string_type()) for string_type in STRING_TYPES),
    *(pa.array([b"a" * width, b"b" * width], pa.binary(width)) for width in (1, 3, 8, 20)),
    pa.array([uuid.UUID(int=1).bytes, uuid.UUID(int=2).bytes], pa.uuid()),
    pa.array(STRINGS).dictionary_encode(),
    pa.array([{"a": 1, "b": "x"}, {"a": 1, "b": None}, {"a": None, "b": None}]),
    *(pa.array(LISTS, list_type(pa.int32())) for list_type in (pa.list_, pa.large_list, pa.list_view)),
    pa.array([["a"], ["b" * 20]], pa.list_(pa.string_view())),
    pa.array([[1, 2], [2, 1]], pa.list_(pa.int8(), 2)),
    pa.array([[("a", 1)], [("a", 2)]], pa.map_(pa.string(), pa.int8())),
    pa.array([[1], [2]], pa.list_(pa.duration("ns"))),
    pa.array([[Decimal(1)], [Decimal(2)]], pa.list_(pa.decimal256(50, 0))),
    pa.array([[]], pa.list_(pa.int8(), 0)),
    pa.array([[[1], []], [[], [1]], [[1]], [None, [1]]]),
    pa.array([{"a": [{"b": "x"}]}, {"a": [None]}, {"a": None}]),
    pa.array([""]).dictionary_encode(),
    pa.array([], pa.string()).dictionary_encode(),
    pa.DictionaryArray.from_arrays([0, 1], pa.array(["a", "b"], pa.string_view())),
    pa.nulls(0),
]
parametrize_key_types = pytest.mark.parametrize(
    "distinct_keys", DISTINCT_KEYS, ids=lambda keys: str(keys.type)
)

# Functions from random integers below 50,000 to key columns.
LARGE_KEY_BUILDERS = {
    "dense": lambda ids: ids,
    "sparse": lambda ids: ids << 32,
    "dense with nulls": lambda ids: pa.array(ids, mask=ids % 7 == 0),
    "floats with nulls": lambda ids: pa.array(ids * 1e3, mask=ids % 7 == 0),
    "long strings": lambda ids: pa.array(
        [f"{'shared prefix ' * 3}{value}" if value % 9 else None for value in ids], pa.string_view()
    ),
    "just outside the sampled range": lambda ids: np.where(np.arange(len(ids)) == 100_001, 60_000, ids),
    "far outside the sampled range": lambda ids: np.where(np.arange(len(ids)) == 100_001, -(2**63), ids),
}


def add_random_values(**keys):
    """Build a table of the columns `keys` and a column `x`."""
    row_count = len(next(iter(keys.values())))
    return pa.table(keys | {"x": np.random.default_rng(0).normal(size=row_count)})


def format_row_keys(table, key_names):
    """Return each row's keys as a repr, since lists and dicts are not hashable."""
    return [repr(list(row.values())) for row in table.select(key_names).to_pylist()]


def assert_grouped_fit(table, key_names, **options):
    """Fit `x` by `key_names`, and compare each group with the exact oracle."""
    fits = gaussmle.fit(table, "x", key_names, **options)
    fits.validate(full=True)
    assert fits.select(key_names).schema == table.select(key_names).schema
    fits_by_key = {repr([row.pop(name) for name in key_names]): row for row in fits.to_pylist()}
    assert len(fits_by_key) == len(fits)
    assert_groups(fits_by_key, format_row_keys(table, key_names), table["x"].to_pylist())


def build_chunked_table(distinct_keys):
    """Build a table whose key `k` is sliced, has an empty chunk and nulls, and whose key `j` is 0 or 1."""
    values = pa.concat_arrays([distinct_keys, pa.nulls(1, distinct_keys.type)])
    indices = np.random.default_rng(1).integers(0, len(values), 150)
    column = pa.concat_arrays([values[index : index + 1] for index in indices])
    return add_random_values(
        k=pa.chunked_array([column[3:70], column[:0], column[77:]]), j=np.arange(140) % 2
    )


def build_large_table(key_kind):
    ids = np.random.default_rng(0).integers(0, 50_000, 300_000)
    return add_random_values(k=LARGE_KEY_BUILDERS[key_kind](ids), j=ids * 31 % 1000)


@parametrize_key_types
def test_every_type_sliced_chunked_and_with_nulls(distinct_keys):
    table = build_chunked_table(distinct_keys)
    assert_grouped_fit(table, ["k"])
    assert_grouped_fit(table, ["j", "k"])
    assert_grouped_fit(table[:0], ["k"])
    assert_grouped_fit(pa.Table.from_batches([], table.schema), ["k"])
    assert_grouped_fit(table[:1], ["k", "j"])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("is_dictionary", [False, True])
def test_signed_zeros_are_equal_and_so_are_all_nans(dtype, is_dictionary):
    floats = np.array([-0.0, 0.0, np.nan, -np.nan, np.nan], dtype)
    floats.view(dtype.replace("f", "u"))[-1] += 1  # another NaN payload
    keys = pa.DictionaryArray.from_arrays(range(len(floats)), floats) if is_dictionary else pa.array(floats)
    fits = gaussmle.fit(add_random_values(k=keys), "x", "k").to_pylist()
    assert sorted((math.isnan(row["k"]), row["n"]) for row in fits) == [(False, 2), (True, 3)]


def test_signed_zeros_and_nans_inside_lists():
    fits = gaussmle.fit(add_random_values(k=[[0.0, math.nan], [-0.0, -math.nan]]), "x", "k")
    assert fits["n"].to_pylist() == [2]


def test_different_dictionaries_with_nulls_and_duplicates():
    def build_chunk(indices, entries):
        return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int8()), entries)

    chunks = [build_chunk([0, 1, 2, None], ["a", "b", "a"]), build_chunk([0, 1, 2, 2], ["b", None, "c"])]
    assert_grouped_fit(add_random_values(k=pa.chunked_array(chunks)), ["k"])
    assert_grouped_fit(add_random_values(k=chunks[0]), ["k"])
    # Together, these dictionaries overflow the index type.
    chunks = [build_chunk(range(100), [f"{prefix}-{index}" for index in range(100)]) for prefix in range(3)]
    assert_grouped_fit(add_random_values(k=pa.chunked_array(chunks)), ["k"])


@pytest.mark.parametrize("entry_type", [pa.string(), pa.string_view()], ids=str)
@pytest.mark.parametrize(
    "nest_items",
    [
        lambda items: pa.StructArray.from_arrays([items], ["a"]),
        lambda items: pa.ListArray.from_arrays([0, 1, 1, *range(2, len(items) + 1)], items),
        lambda items: pa.FixedSizeListArray.from_arrays(pa.StructArray.from_arrays([items], ["a"]), 1),
    ],
    ids=["struct", "list", "list of structs"],
)
def test_nested_keys_with_a_dictionary_per_chunk(monkeypatch, nest_items, entry_type):
    def build_chunk(entries):
        indices = pa.array(range(len(entries)), pa.int8())
        return nest_items(pa.DictionaryArray.from_arrays(indices, pa.array(entries, entry_type)))

    dictionaries = [
        ["a", None, "b"],
        ["b", "c", None, "a"],
        *([f"{prefix}{index}" for index in range(100)] for prefix in "xy"),
    ]
    table = add_random_values(k=pa.chunked_array(map(build_chunk, dictionaries)))
    assert_grouped_fit(table, ["k"])
    monkeypatch.setattr(streaming, "_MAX_BATCH_ROWS", 50)
    monkeypatch.setattr(streaming, "_MIN_BATCH_ROWS", 50)
    assert_grouped_fit(table, ["k"])


def test_run_end_encoded_keys():
    keys = pa.RunEndEncodedArray.from_arrays(pa.array([3, 5, 9, 12], pa.int16()), ["a", None, "b", "a"])
    assert_grouped_fit(add_random_values(k=keys[2:11]), ["k"])


def test_union_keys():
    query = """
        SELECT k::UNION(i INT, s TEXT) AS k, 1.0 AS x
        FROM (VALUES
            (union_value(i := 1)::UNION(i INT, s TEXT)), (union_value(s := '1')), (union_value(i := 1))
        ) t(k)
    """
    assert_grouped_fit(duckdb.connect().sql(query).to_arrow_table(), ["k"])


def test_sliced_dense_union_keys():
    type_codes = pa.array([1, 0, 1, 0, 0, 1], pa.int8())
    offsets = pa.array([0, 0, 1, 1, 2, 2], pa.int32())
    keys = pa.UnionArray.from_dense(type_codes, offsets, [pa.array([1, 2, 1]), pa.array(["x", "1", "1"])])
    assert_grouped_fit(add_random_values(k=keys[1:]), ["k"])


def test_nullable_struct_with_a_union_field():
    query = """
        SELECT
            CASE WHEN i % 4 > 0 THEN {
                'u': CASE i % 3 WHEN 0 THEN 1::UNION(i INT, s TEXT) WHEN 1 THEN union_value(s := '1') END,
                'j': i % 2
            } END AS k,
            i::DOUBLE AS x
        FROM range(50) t(i)
    """
    relation = duckdb.connect().sql(query)
    table = relation.to_arrow_table()
    assert_grouped_fit(table, ["k"])
    assert_grouped_fit(table[3:], ["k"])
    expected_counts = [count for _, count in relation.aggregate("k, count(*)").fetchall()]
    assert sorted(gaussmle.fit(relation, "x", "k")["n"].to_pylist()) == sorted(expected_counts)


def test_nullable_struct_with_a_run_end_encoded_field():
    """The null structs have different values in the field, and are still one group."""
    field = pa.RunEndEncodedArray.from_arrays([3, 6, 8], ["a", "b", None])
    is_null = pa.array([False, True, False, True, False, False, True, False])
    table = add_random_values(k=pa.StructArray.from_arrays([field], ["a"], mask=is_null))
    assert_grouped_fit(table, ["k"])
    assert_grouped_fit(table[2:], ["k"])


def test_product_of_key_ranges_overflows_int64():
    rng = np.random.default_rng(0)
    keys = {f"k{index}": np.tile(rng.integers(0, 900, 300), 2) for index in range(15)}
    assert_grouped_fit(add_random_values(**keys), list(keys))


@pytest.mark.parametrize("varying_count", [5, 65], ids=["perfect hash", "hash table"])
def test_65_key_columns(varying_count):
    rng = np.random.default_rng(0)
    keys = {f"k{index}": np.full(60, index) for index in range(65)}
    for name in rng.permutation(list(keys))[:varying_count]:
        keys[name] += np.tile(rng.integers(0, 3, 30), 2)
    assert_grouped_fit(add_random_values(**keys), list(keys))


@pytest.mark.parametrize("key_kind", LARGE_KEY_BUILDERS)
@pytest.mark.parametrize("by", [["k"], ["k", "j"]], ids=",".join)
def test_many_groups_on_several_threads(key_kind, by):
    table = build_large_table(key_kind)
    expected = (
        pl.DataFrame(table).group_by(by).agg(n=pl.len(), mean=pl.mean("x"), variance=pl.var("x", 0)).sort(by)
    )
    fits = pl.DataFrame(gaussmle.fit(table, "x", by, threads=4)).sort(by)
    assert fits.select(*by, pl.col("n").cast(pl.UInt32)).equals(expected.select(*by, "n"))
    np.testing.assert_allclose(fits["mean", "variance"], expected["mean", "variance"], rtol=0, atol=1e-14)


@pytest.mark.rotate("threads")
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("spacing", [3, 2**40])
def test_several_low_cardinality_keys(threads, spacing):
    """The last partition has values that are absent from the earlier ones."""
    ids = np.random.default_rng(0).integers(0, 3 + np.arange(200_000) // 20_000, (3, 200_000))
    strings = pa.array([*STRINGS[:5], None, *STRINGS[5:]]).take(ids[0])
    table = add_random_values(a=strings, b=pa.array(ids[1] * spacing, mask=ids[1] == 2), c=ids[2])
    assert_grouped_fit(table, ["a", "b", "c"], threads=threads)


@pytest.mark.parametrize("outlier", [9, 2**40])
def test_key_outside_its_sampled_range_next_to_a_factorized_key(outlier):
    row_indices = np.arange(70_000)
    strings = pa.array(STRINGS).take(row_indices % len(STRINGS))
    table = add_random_values(a=strings, b=np.where(row_indices == 1, outlier, row_indices % 3))
    assert_grouped_fit(table, ["a", "b"])


def test_key_whose_distinct_values_are_too_rare_for_a_sample():
    """Its ids appear as sparse as the key itself, and must not be factorized repeatedly."""
    row_count = 8_000_000
    row_indices = np.arange(row_count)
    keys = np.where(row_indices % 111 == 0, row_indices << 20, 0)
    table = add_random_values(k=keys, j=np.zeros(row_count, np.int8))
    fits = gaussmle.fit(table, "x", ["k", "j"], threads=4)
    assert len(fits) == row_count // 111 + 1
    assert sum(fits["n"].to_pylist()) == row_count


@pytest.mark.parametrize("row_count", [0, 5])
def test_several_variables_by_a_string_key(row_count):
    table = pa.table({"k": ["a", "b", "a", None, "a"]} | {name: [1, 2, 3, 4, 8] for name in "xyz"})
    fits = gaussmle.fit(table[:row_count], ["x", "y", "z"], "k")
    expected = [{"k": "a", "mean": 4}, {"k": "b", "mean": 2}, {"k": None, "mean": 4}] if row_count else []
    assert fits.select(["k", "mean"]).to_pylist() == expected * 3


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "keys",
    [["Asame end", "Bsame end"], *([prefix + "\0" * length for prefix in "AB"] for length in (14, 40))],
    ids=["9 bytes", "15 bytes", "41 bytes"],
)
def test_hash_collision_is_retried_with_new_seeds(monkeypatch, keys, threads):
    """With `Seeds(1, 0)`, the hash ignores the prefix of a short key, and of a long one ending in zeros."""
    remaining_seeds = [generate_seeds(), Seeds(1, 0)]
    monkeypatch.setattr(parallel_hashing, "generate_seeds", remaining_seeds.pop)
    table = add_random_values(k=[keys[0]] * 70_000 + [keys[1]] * 70_000)
    fits = gaussmle.fit(table, "x", "k", threads=threads)
    assert fits["k"].to_pylist() == keys
    assert fits["n"].to_pylist() == [70_000] * 2
    assert not remaining_seeds


@given(st.lists(st.none() | st.binary(max_size=40), min_size=1, max_size=30))
def test_byte_strings_that_differ_in_one_byte(keys):
    variants = [
        key and key[:index] + b"?" + key[index + 1 :] for key in keys for index in range(len(key or "?"))
    ]
    assert_grouped_fit(add_random_values(k=pa.array(keys * 2 + variants, pa.binary())), ["k"])


def assert_group_ids(table, key_names, row_keys):
    """Check that the ids are dense, and correspond one-to-one to the distinct items of `row_keys`."""
    pool = ThreadPool(4)
    ids, group_count = compute_group_ids(table.select(key_names).columns, pool)
    assert group_count == len(set(row_keys))
    assert set(ids.tolist()) == set(range(group_count))
    assert len(set(zip(ids.tolist(), row_keys, strict=True))) == group_count


@parametrize_key_types
def test_group_ids_of_every_type(distinct_keys):
    table = build_chunked_table(distinct_keys)
    assert_group_ids(table, ["k"], format_row_keys(table, ["k"]))
    assert_group_ids(table, ["j", "k"], format_row_keys(table, ["j", "k"]))
    assert_group_ids(table[:0], ["k"], [])


@pytest.mark.rotate("by")
@pytest.mark.parametrize("key_kind", LARGE_KEY_BUILDERS)
@pytest.mark.parametrize("by", [["k"], ["k", "j"]], ids=",".join)
def test_group_ids_on_several_threads(key_kind, by):
    table = build_large_table(key_kind)
    assert_group_ids(table, by, pl.DataFrame(table).select(by).rows())
