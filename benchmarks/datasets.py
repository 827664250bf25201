"""Seeded inputs. Keys are named `k`, `k2` and `k3`, values `x`, `x1` and so on, and weights `w`."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

# Small enough that peers which use sums of squares can be checked for agreement.
VALUE_MEAN = 100.0
PARTITION_COUNT = 10
_ZIPF_EXPONENT = 1.2

type GroupIds = NDArray[np.int64]
type Columns = dict[str, Any]


def draw_uniform_ids(row_count: int, group_count: int) -> GroupIds:
    return np.random.default_rng(0).integers(0, group_count, row_count)


def draw_sorted_ids(row_count: int, group_count: int) -> GroupIds:
    return np.sort(draw_uniform_ids(row_count, group_count))


def draw_skewed_ids(row_count: int, group_count: int) -> GroupIds:
    """The frequencies follow Zipf's law, so some of the groups may not occur."""
    return np.random.default_rng(0).permutation(group_count)[_draw_zipf_ranks(row_count) % group_count]


@lru_cache(maxsize=1)
def _draw_zipf_ranks(row_count: int) -> NDArray[np.int64]:
    return np.random.default_rng(1).zipf(_ZIPF_EXPONENT, row_count)


@lru_cache(maxsize=8)
def draw_normal(row_count: int, seed: int = 0) -> NDArray[np.float64]:
    """The array is cached, so callers must not modify it."""
    return np.random.default_rng([2, seed]).normal(VALUE_MEAN, 1, row_count)


def create_labels(count: int) -> pa.Array:
    digits = pl.int_range(count).cast(pl.String).str.zfill(7)
    return pl.select("id" + digits).to_series().to_arrow().cast(pa.string())


def create_dense_keys(ids: GroupIds, group_count: int) -> Columns:
    return {"k": ids}


def create_sparse_keys(ids: GroupIds, group_count: int) -> Columns:
    return {"k": np.random.default_rng(3).integers(-(2**63), 2**63 - 1, group_count)[ids]}


def create_string_keys(ids: GroupIds, group_count: int) -> Columns:
    return {"k": create_labels(group_count).take(ids)}


def create_long_string_keys(ids: GroupIds, group_count: int) -> Columns:
    """Random hexadecimal strings with the length of a UUID."""
    rng = np.random.default_rng(4)
    characters = rng.choice(np.frombuffer(b"0123456789abcdef", np.uint8), 36 * group_count)
    return {"k": pa.array(characters.view("S36")).cast(pa.string()).take(ids)}


def create_dictionary_keys(ids: GroupIds, group_count: int) -> Columns:
    return {"k": pa.DictionaryArray.from_arrays(ids.astype(np.int32), create_labels(group_count))}


def create_two_integer_keys(ids: GroupIds, group_count: int) -> Columns:
    quotients, remainders = np.divmod(ids, math.isqrt(group_count))
    return {"k": quotients, "k2": remainders}


def create_string_and_integer_keys(ids: GroupIds, group_count: int) -> Columns:
    keys = create_two_integer_keys(ids, group_count)
    return keys | create_string_keys(keys["k"], int(keys["k"].max()) + 1)


def create_three_keys(ids: GroupIds, group_count: int) -> Columns:
    keys = create_string_and_integer_keys(ids, group_count)
    return keys | {"k2": keys["k2"] // 2, "k3": (keys["k2"] % 2).astype(np.int8)}


def create_float_values(row_count: int) -> Columns:
    return {"x": draw_normal(row_count)}


def create_nullable_values(row_count: int) -> Columns:
    return {"x": pa.array(draw_normal(row_count), mask=np.random.default_rng(5).random(row_count) < 0.1)}


def create_weighted_values(row_count: int) -> Columns:
    return {"x": draw_normal(row_count), "w": np.random.default_rng(6).uniform(0.5, 2, row_count)}


def create_float32_values(row_count: int) -> Columns:
    return {"x": (draw_normal(row_count) - VALUE_MEAN).astype(np.float32)}


def create_integer_values(row_count: int) -> Columns:
    return {"x": np.random.default_rng(7).integers(0, 1000, row_count)}


def create_decimal_values(row_count: int) -> Columns:
    return {"x": pl.Series(draw_normal(row_count)).cast(pl.Decimal(18, 4)).to_arrow()}


def create_five_values(row_count: int) -> Columns:
    return {f"x{index or ''}": draw_normal(row_count, index) for index in range(5)}


class Dataset(NamedTuple):
    create_keys: Callable[[GroupIds, int], Columns] = create_dense_keys
    create_values: Callable[[int], Columns] = create_float_values
    draw_ids: Callable[[int, int], GroupIds] = draw_uniform_ids
    chunk_count: int = 1

    def build_table(self, row_count: int, group_count: int) -> pa.Table:
        # More possible keys than this would leave the rows nearly unique all the same.
        group_count = min(group_count, 4 * row_count)
        keys = self.create_keys(self.draw_ids(row_count, group_count), group_count)
        table = pa.table(keys | self.create_values(row_count))
        return pa.Table.from_batches(table.to_batches(max(1, row_count // self.chunk_count)))

    def build_frame(self, row_count: int, group_count: int) -> pl.DataFrame:
        return pl.DataFrame(self.build_table(row_count, group_count))


DATASETS = {
    "dense integers": Dataset(),
    "sparse integers": Dataset(create_sparse_keys),
    "short strings": Dataset(create_string_keys),
    "36-character strings": Dataset(create_long_string_keys),
    "a string and an integer": Dataset(create_string_and_integer_keys),
    "weights": Dataset(create_values=create_weighted_values),
    "dictionary": Dataset(create_dictionary_keys),
    "two integers": Dataset(create_two_integer_keys),
    "three keys": Dataset(create_three_keys),
    "no key": Dataset(lambda ids, group_count: {}),
    "sorted keys": Dataset(draw_ids=draw_sorted_ids),
    "skewed keys": Dataset(draw_ids=draw_skewed_ids),
    "10% nulls": Dataset(create_values=create_nullable_values),
    "Float32 values": Dataset(create_values=create_float32_values),
    "Int64 values": Dataset(create_values=create_integer_values),
    "decimal values": Dataset(create_values=create_decimal_values),
    "five value columns": Dataset(create_values=create_five_values),
    "5,000 chunks": Dataset(chunk_count=5000),
}


class ColumnRoles(NamedTuple):
    keys: list[str]
    values: list[str]
    weights: str | None


def get_column_roles(table: pa.Table) -> ColumnRoles:
    names = table.column_names
    return ColumnRoles(
        keys=[name for name in names if name.startswith("k")],
        values=[name for name in names if name.startswith("x")],
        weights="w" if "w" in names else None,
    )


@contextmanager
def write_partitions(frame: pl.DataFrame) -> Iterator[Path]:
    """Yield a temporary directory of Hive partitions by `day`, each of which is a copy of `frame`."""
    with tempfile.TemporaryDirectory() as directory:
        first_path, *other_paths = (Path(directory, f"day={day}/0.parquet") for day in range(PARTITION_COUNT))
        frame.write_parquet(first_path, mkdir=True)
        for path in other_paths:
            path.parent.mkdir()
            path.hardlink_to(first_path)
        yield Path(directory)
