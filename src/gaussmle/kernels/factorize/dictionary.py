"""Dictionary-encoded keys. Their dictionaries may differ between chunks, and contain nulls and duplicates."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussmle.jit.types import Int32Array, Int64Array
from gaussmle.kernels.arrow import from_numpy, take_rows
from gaussmle.kernels.parallel import ThreadPool

# Returns the group id of each row, in order of first appearance, and the first row of each group.
type Factorizer = Callable[[pa.ChunkedArray], tuple[Int32Array, Int64Array]]


class UnifiedDictionary(NamedTuple):
    indices: pa.ChunkedArray
    dictionary: pa.Array  # distinct and non-null


def unify_dictionaries(key: pa.ChunkedArray, factorize: Factorizer, pool: ThreadPool) -> UnifiedDictionary:
    """Encode all chunks of `key` with one dictionary, so that equal keys have equal indices."""
    chunks = key.chunks
    entries, entry_offsets = _concat_dictionaries(chunks)
    entry_ids, first_entries = factorize(entries)
    if entries.num_chunks == 1 and len(first_entries) == len(entries) and not entries.null_count:
        return UnifiedDictionary(pa.chunked_array([chunk.indices for chunk in chunks]), entries.chunk(0))

    # A null entry is dropped from the dictionary, and the rows that refer to it get a null index.
    is_null_entry = entries.is_null().to_numpy()
    is_valid_group = ~is_null_entry[first_entries]
    index_by_group = np.cumsum(is_valid_group, dtype=np.int32) - 1
    index_by_entry = from_numpy(index_by_group[entry_ids], is_null_entry)

    def remap_chunk(chunk_index: int) -> pa.Array:
        return index_by_entry[entry_offsets[chunk_index] :].take(chunks[chunk_index].indices)

    indices = pa.chunked_array(pool.map(remap_chunk, range(len(chunks)), len(key)))
    return UnifiedDictionary(indices, take_rows(entries, first_entries[is_valid_group]).combine_chunks())


def _concat_dictionaries(chunks: list[pa.DictionaryArray]) -> tuple[pa.ChunkedArray, list[int]]:
    """Return the entries, and the offset of each chunk's dictionary. Consecutive equal ones are shared."""
    dictionaries = [chunks[0].dictionary]
    offsets = [0]
    for chunk in chunks[1:]:
        if chunk.dictionary.equals(dictionaries[-1]):
            offsets.append(offsets[-1])
        else:
            offsets.append(offsets[-1] + len(dictionaries[-1]))
            dictionaries.append(chunk.dictionary)
    return pa.chunked_array(dictionaries), offsets


def encode_dictionary(
    dictionary: pa.Array, dtype: pa.DictionaryType, indices: pa.ChunkedArray
) -> pa.ChunkedArray:
    """Build a column of `dtype` from `indices` into `dictionary`."""
    index_type = dtype.index_type

    def build_chunk(chunk_indices: pa.Array, entries: pa.Array) -> pa.DictionaryArray:
        return pa.DictionaryArray.from_arrays(chunk_indices.cast(index_type), entries, ordered=dtype.ordered)

    if len(dictionary) <= 2 ** (index_type.bit_width - pa.types.is_signed_integer(index_type)):
        return pa.chunked_array([build_chunk(chunk, dictionary) for chunk in indices.chunks], dtype)
    # The unified dictionary overflows the index type, so each chunk gets only the entries that it uses.
    chunks = []
    for chunk in split_for_index_type(indices, index_type):
        encoded = chunk.dictionary_encode()
        used_entries = take_rows(dictionary, encoded.dictionary.to_numpy()).combine_chunks()
        chunks.append(build_chunk(encoded.indices, used_entries))
    return pa.chunked_array(chunks, dtype)


def split_for_index_type(column: pa.ChunkedArray, index_type: pa.DataType) -> Iterator[pa.Array]:
    """Split `column` into chunks whose lengths fit in the integer type `index_type`."""
    max_length = 2 ** (index_type.bit_width - 1) - 1
    for chunk in column.chunks:
        for start in range(0, len(chunk) or 1, max_length):
            yield chunk[start : start + max_length]
