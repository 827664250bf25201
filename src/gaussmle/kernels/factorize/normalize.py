"""Normalizes a key of any Arrow type to a flat column, which is neither nested nor encoded."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussmle.jit.types import Int32Array, Int64Array
from gaussmle.kernels.arrow import decode_run_ends, from_numpy, take_rows
from gaussmle.kernels.factorize.dictionary import encode_dictionary, split_for_index_type, unify_dictionaries
from gaussmle.kernels.factorize.key_encoding import export_key
from gaussmle.kernels.factorize.parallel_hashing import factorize_columns
from gaussmle.kernels.parallel import ThreadPool
lazy from gaussmle.kernels.factorize.nested import decompose_nested_key  # pyarrow.compute is slow to import

type KeyDecoder = Callable[[pa.ChunkedArray], pa.ChunkedArray]


class NormalizedKey(NamedTuple):
    column: pa.ChunkedArray  # two rows are equal exactly if they are equal in the original key
    decode: KeyDecoder  # maps values of `column` to keys of the original type


class FactorizedKeys(NamedTuple):
    group_ids: Int32Array  # for each row; dense, and in order of first appearance
    first_rows: Int64Array  # for each group, the index of its first row


def normalize_key(key: pa.ChunkedArray, pool: ThreadPool) -> NormalizedKey:
    dtype = key.type
    if key.num_chunks == 0:  # some pyarrow functions abort on a column without chunks
        key = pa.chunked_array([pa.nulls(0, dtype)])
    if isinstance(dtype, pa.BaseExtensionType):
        storage = pa.chunked_array([chunk.storage for chunk in key.chunks])
        return _normalize_unwrapped_key(storage, dtype.wrap_array, pool)
    if pa.types.is_run_end_encoded(dtype):
        values = pa.chunked_array(map(decode_run_ends, key.chunks))
        return _normalize_unwrapped_key(values, partial(_encode_run_ends, dtype), pool)
    if pa.types.is_null(dtype):
        return NormalizedKey(key.cast(pa.int8()), lambda values: pa.chunked_array([pa.nulls(len(values))]))
    if pa.types.is_dictionary(dtype):
        indices, dictionary = unify_dictionaries(key, lambda entries: factorize_keys([entries], pool), pool)
        return NormalizedKey(indices, partial(encode_dictionary, dictionary, dtype))
    if pa.types.is_nested(dtype):
        return _normalize_nested_key(key, pool)
    return NormalizedKey(key, lambda values: values)


def factorize_keys(keys: Sequence[pa.ChunkedArray], pool: ThreadPool) -> FactorizedKeys:
    """Factorize one or more columns of any type. `compute_group_ids` is faster if the order is irrelevant."""
    columns = [export_key(normalize_key(key, pool).column) for key in keys]
    group_ids, table = factorize_columns(columns, len(keys[0]), pool)
    # The running maximum of the ids increases exactly at the first row of each group.
    distinct_ids = np.arange(table.group_count, dtype=group_ids.dtype)
    return FactorizedKeys(group_ids, np.searchsorted(np.maximum.accumulate(group_ids), distinct_ids))


def _normalize_unwrapped_key(unwrapped: pa.ChunkedArray, wrap: KeyDecoder, pool: ThreadPool) -> NormalizedKey:
    """Normalize a key whose outer type has been removed. `wrap` restores that type."""
    column, decode = normalize_key(unwrapped, pool)
    return NormalizedKey(column, lambda values: wrap(decode(values)))


def _normalize_nested_key(key: pa.ChunkedArray, pool: ThreadPool) -> NormalizedKey:
    """Replace the key by its group ids. An id is decoded by taking the first row that has it."""
    components = decompose_nested_key(key, lambda child: factorize_keys([child], pool).group_ids)
    group_ids, first_rows = factorize_keys(components, pool)
    column = pa.chunked_array([from_numpy(group_ids)])
    return NormalizedKey(column, lambda ids: take_rows(key, first_rows[ids.to_numpy()]))


def _encode_run_ends(dtype: pa.RunEndEncodedType, values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Encode each value as a run of length 1."""
    chunks = [
        pa.RunEndEncodedArray.from_arrays(np.arange(len(chunk)) + 1, chunk, dtype)
        for chunk in split_for_index_type(values, dtype.run_end_type)
    ]
    return pa.chunked_array(chunks, dtype)
