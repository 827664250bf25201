"""The range and the number of distinct values of key columns that are not strings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaussmle.jit.decorators import jit_entry_point
from gaussmle.jit.intrinsics import VECTOR_SIZE, view_array
from gaussmle.jit.types import BoolArray, Int64Array, ValidityMask
from gaussmle.kernels.cursor import CursorArray, ExportedColumn, create_cursors, read_validity, seek_cursor
from gaussmle.kernels.factorize.key_encoding import encode_words
from gaussmle.kernels.factorize.perfect_hash import KeyRange
from gaussmle.kernels.parallel import ThreadPool

_RANGE_SAMPLE_SIZE = 1024
_GROUP_SAMPLE_SIZE = 8192
_SCAN_CHUNK_ROWS = 1 << 16

_MIN_WORD = -(2**63)
_MAX_WORD = 2**63 - 1
# 2**16 divided by the golden ratio, as in Fibonacci hashing.
_JITTER_MULTIPLIER = 40503
_ROW_HASH_MULTIPLIER = 2**31 - 1


class _KeyWords(NamedTuple):
    words: Int64Array
    is_valid: BoolArray


def compute_key_range(key: ExportedColumn, row_count: int, pool: ThreadPool) -> KeyRange:
    """Scan the whole column for its exact range."""

    def find_chunk_extremes(start: int) -> Int64Array:
        words, is_valid = _read_words(key, np.array([start]), min(_SCAN_CHUNK_ROWS, row_count - start))
        if key.has_nulls:
            words = words[is_valid]
        return np.array([words.min(), words.max()]) if len(words) else words

    extremes = pool.map(find_chunk_extremes, range(0, row_count or 1, _SCAN_CHUNK_ROWS), row_count)
    return _compute_enclosing_range(np.concatenate(extremes), 0.0)


def estimate_key_range(key: ExportedColumn, row_count: int, margin: float) -> KeyRange:
    """Return the range of a sample, extended at each end by the fraction `margin`. It may miss some keys."""
    words, is_valid = _read_words(key, _select_sample_rows(row_count, _RANGE_SAMPLE_SIZE), 1)
    return _compute_enclosing_range(words[is_valid], margin)


def _compute_enclosing_range(words: Int64Array, margin: float) -> KeyRange:
    if len(words) == 0:
        return KeyRange(minimum=0, length=1)
    minimum = int(words.min())
    maximum = int(words.max())
    padding = int((maximum - minimum) * margin)
    minimum = max(minimum - padding, _MIN_WORD)
    maximum = min(maximum + padding, _MAX_WORD)
    return KeyRange(minimum, maximum - minimum + 1)


def estimate_group_count(keys: Sequence[ExportedColumn], row_count: int) -> float:
    """Estimate the number of distinct rows from a sample, with the bias-corrected Chao1 lower bound."""
    sample_rows = _select_sample_rows(row_count, _GROUP_SAMPLE_SIZE)
    row_hashes = np.zeros(_GROUP_SAMPLE_SIZE, np.int64)
    for key in keys:
        words, is_valid = _read_words(key, sample_rows, 1)
        row_hashes = row_hashes * _ROW_HASH_MULTIPLIER + words * is_valid
    frequencies = np.unique(row_hashes, return_counts=True)[1]
    singleton_count = int((frequencies == 1).sum())
    doubleton_count = int((frequencies == 2).sum())
    estimate = len(frequencies) + singleton_count * (singleton_count - 1) / (2 * (doubleton_count + 1))
    # Chao1 is far too low for a Zipf-like distribution, which has a few frequent keys and many singletons.
    has_frequent_key = frequencies.max() > _GROUP_SAMPLE_SIZE // 100
    is_heavy_tailed = has_frequent_key and singleton_count > 6 * doubleton_count + 100
    if not is_heavy_tailed:
        return estimate
    # Heaps' law: the group count grows as a power of the row count. The exponent is the share of singletons.
    growth = (row_count / _GROUP_SAMPLE_SIZE) ** (singleton_count / len(frequencies))
    return max(estimate, len(frequencies) * growth)


def _select_sample_rows(row_count: int, sample_size: int) -> Int64Array:
    """Return the ascending row indices of a stratified sample. A fixed jitter avoids periods in the keys."""
    strata = np.arange(sample_size)
    jitter = (strata * strata * _JITTER_MULTIPLIER & 0xFFFF) / 0x10000
    return ((strata + jitter) * (row_count / sample_size)).astype(np.int64)


def _read_words(key: ExportedColumn, starts: Int64Array, rows_per_start: int) -> _KeyWords:
    """Read `rows_per_start` consecutive rows from each of the ascending row indices `starts`."""
    words = np.empty(len(starts) * rows_per_start, np.int64)
    validity = np.empty(len(words), np.uint8)
    _copy_words(create_cursors([key]), starts, rows_per_start, words, validity)
    return _KeyWords(words, validity.view(np.bool_))


@jit_entry_point
def _copy_words(
    cursors: CursorArray, starts: Int64Array, rows_per_start: int, output: Int64Array, validity: ValidityMask
) -> None:
    cursor = cursors[0]
    copied_count = 0
    while copied_count < len(output):
        start = starts[copied_count // rows_per_start]
        offset = copied_count % rows_per_start
        row_count = seek_cursor(cursor, start + offset, min(VECTOR_SIZE, rows_per_start - offset))
        destination = output[copied_count : copied_count + row_count]
        words = view_array(encode_words(cursor, destination), row_count, np.int64)
        for row_index in range(row_count):
            destination[row_index] = words[row_index]
        read_validity(cursor, validity[copied_count : copied_count + row_count])
        copied_count += row_count
