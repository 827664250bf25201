"""Builders and converters of test data."""

from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

FIT_TYPE = pa.struct(dict.fromkeys(["n", "mean", "variance", "mean_correction"], pa.float64()))


class LargeOffset(NamedTuple):
    """An `offset` so large that `offset + k * unit`, for small k, needs at least all bits of a float64."""

    offset: int | float
    unit: int | float | Decimal
    dtype: pa.DataType


LARGE_OFFSETS = {
    "float": LargeOffset(2.0**52, 1.0, pa.float64()),
    "int64": LargeOffset(1_700_000_000_000_000_000, 1, pa.int64()),
    "uint64": LargeOffset(2**64 - 1000, 1, pa.uint64()),
    "decimal": LargeOffset(10**17, Decimal("0.01"), pa.decimal128(38, 2)),
    "short decimal": LargeOffset(-(10**14), Decimal("0.001"), pa.decimal128(18, 3)),
    "128 bits": LargeOffset(2**70, Decimal(1), pa.decimal128(38, 0)),
}


def build_table(x, w=None, k=None):
    """Build a table of values `x`, optional weights `w`, and keys `k` (0 by default)."""
    columns = {"k": np.zeros(len(x), np.int64) if k is None else k, "x": x}
    return pa.table(columns if w is None else columns | {"w": w})


def build_fit_array(fits):
    """Convert a list of `(n, mean, variance[, mean_correction])` or None. An Arrow array passes through."""
    if not isinstance(fits, list):
        return fits
    return pa.array([None if fit is None else (*fit, 0)[:4] for fit in fits], FIT_TYPE)


def build_uneven_stream(table):
    """Build a stream of zero-copy slices of `table` that differ in length. One slice is empty."""
    row_count = len(table)
    boundaries = sorted([0, row_count, row_count // 2, row_count // 2, *range(1, row_count, 777)])
    batches = [batch for start, stop in pairwise(boundaries) for batch in table[start:stop].to_batches()]
    return pa.RecordBatchReader.from_batches(table.schema, batches)


def index_by_key(table):
    """Return a dict from each value of column `k` to the other columns of its row."""
    return {row.pop("k"): row for row in table.to_pylist()}


def flatten_groups(groups):
    """Return the keys and the values of a list of groups. The key of a group is its index."""
    keys = [key for key, group in enumerate(groups) for _ in group]
    values = [value for group in groups for value in group]
    return keys, values
