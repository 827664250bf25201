"""Encodes the key columns of a row as a fixed number of int64 words, and hashes and compares such rows.

A string takes three words (`string_encoding`). Any other key takes one (`key_encoding`), followed by a
validity word if its column has nulls. A vector of rows is column-major: word `w` of row `r` is the int64 at
index `w * VECTOR_SIZE + r`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussmle.jit.decorators import jit_function, jit_inline
from gaussmle.jit.intrinsics import VECTOR_SIZE, get_address, noinline, offset_address, view_array
from gaussmle.jit.types import NULL_ADDRESS, Address, BoolArray, Int64Array, ValidityMask
from gaussmle.kernels.cursor import CursorArray, ExportedColumn, read_validity
from gaussmle.kernels.factorize.key_encoding import decode_words, encode_words, is_string_kind
from gaussmle.kernels.factorize.string_encoding import (
    ADDRESS_WORD,
    HASH_WORD,
    HEAD_WORD,
    WORDS_PER_STRING,
    Seeds,
    StringWords,
    decode_strings,
    encode_strings,
    hash_word,
    match_long_strings,
)

# The roles of words.
# The last hashed word is XORed into the hash. If the hashes and all other words are equal, then so is it.
_HASH_ONLY = 0
_HASH_AND_COMPARE = 1
_COMPARE_ONLY = 2  # a string's head, on which its hash word already depends
_STRING_ADDRESS = 3  # the bytes at the address are compared


class RowEncoder(NamedTuple):
    """The layout of a row's words, and one thread's scratch memory for a vector of rows."""

    word_roles: Int64Array
    seeds: Seeds
    words: Int64Array
    has_long_strings: BoolArray  # per address word: whether the current vector uses it
    hashes: Int64Array
    validity: ValidityMask


def create_row_encoder(keys: Sequence[ExportedColumn], seeds: Seeds) -> RowEncoder:
    word_roles = [role for key in keys for role in _get_word_roles(key)]
    last_hashed_word = len(word_roles) - 1 - word_roles[::-1].index(_HASH_AND_COMPARE)
    word_roles[last_hashed_word] = _HASH_ONLY
    return RowEncoder(
        word_roles=np.array(word_roles, np.int64),
        seeds=seeds,
        words=np.zeros(len(word_roles) * VECTOR_SIZE, np.int64),
        has_long_strings=np.ones(len(word_roles), np.bool_),
        hashes=np.empty(VECTOR_SIZE, np.int64),
        validity=np.empty(VECTOR_SIZE, np.uint8),
    )


def _get_word_roles(key: ExportedColumn) -> list[int]:
    if is_string_kind(key.kind):
        return [_COMPARE_ONLY, _HASH_AND_COMPARE, _STRING_ADDRESS]
    return [_HASH_AND_COMPARE] * (1 + key.has_nulls)


@jit_inline
def get_word_address(vector: Address, word_index: int) -> Address:
    """Return the address of one word of the first row. The same word of the other rows follows it."""
    return offset_address(vector, 8 * VECTOR_SIZE * word_index)


@jit_inline
def _view_string_words(vector: Address, first_word: int, row_count: int) -> StringWords:
    return StringWords(
        view_array(get_word_address(vector, first_word + HEAD_WORD), row_count, np.int64),
        view_array(get_word_address(vector, first_word + HASH_WORD), row_count, np.int64),
        view_array(get_word_address(vector, first_word + ADDRESS_WORD), row_count, np.int64),
    )


@jit_function
def encode_rows(encoder: RowEncoder, cursors: CursorArray, row_count: int) -> Address:
    """Encode `row_count` rows at the cursors, and return the address of the vector."""
    vector = get_address(encoder.words, 0)
    word_index = 0
    for key_index in range(len(cursors)):
        cursor = cursors[key_index]
        if is_string_kind(cursor.kind):
            strings = _view_string_words(vector, word_index, row_count)
            has_long_strings = encode_strings(cursor, strings, encoder.seeds)
            encoder.has_long_strings[word_index + ADDRESS_WORD] = has_long_strings
            word_index += WORDS_PER_STRING
            continue
        output = view_array(get_word_address(vector, word_index), row_count, np.int64)
        words_address = encode_words(cursor, output)
        if len(encoder.word_roles) == 1:
            return words_address  # a single word needs no copy
        words = view_array(words_address, row_count, np.int64)
        for row_index in range(row_count):
            output[row_index] = words[row_index]
        if cursor.has_nulls:
            validity = encoder.validity[:row_count]
            read_validity(cursor, validity)
            validity_words = view_array(get_word_address(vector, word_index + 1), row_count, np.int64)
            for row_index in range(row_count):
                output[row_index] *= validity[row_index]  # all nulls get the word 0
                validity_words[row_index] = validity[row_index]
        word_index += 1 + cursor.has_nulls
    return vector


@jit_function
def hash_rows(encoder: RowEncoder, vector: Address, row_count: int) -> Address:
    """Return the address of an int64 hash for each row. A row with one hashed word has that as its hash."""
    noinline()
    seeds = encoder.seeds
    output = encoder.hashes
    hashes_address = NULL_ADDRESS
    for word_index in range(len(encoder.word_roles)):
        role = encoder.word_roles[word_index]
        if role in (_COMPARE_ONLY, _STRING_ADDRESS):
            continue
        if hashes_address == 0:
            hashes_address = get_word_address(vector, word_index)
            continue
        hashes = view_array(hashes_address, row_count, np.int64)
        words = view_array(get_word_address(vector, word_index), row_count, np.int64)
        for row_index in range(row_count):
            output[row_index] = hash_word(hashes[row_index], seeds) ^ words[row_index]
        hashes_address = get_address(output, 0)
    return hashes_address


@jit_function
def match_rows(
    encoder: RowEncoder, vector: Address, group_ids: Int64Array, stored_keys: Int64Array, use_prefetch: bool
) -> bool:
    """Test whether each row equals `stored_keys[group_id]`. Requires that their hashes are equal."""
    row_count = len(group_ids)
    for word_index in range(len(encoder.word_roles)):
        role = encoder.word_roles[word_index]
        if role == _STRING_ADDRESS:
            if encoder.has_long_strings[word_index]:
                strings = _view_string_words(vector, word_index - ADDRESS_WORD, row_count)
                if not match_long_strings(strings, group_ids, stored_keys, word_index, use_prefetch):
                    return False
        elif role != _HASH_ONLY:
            words = view_array(get_word_address(vector, word_index), row_count, np.int64)
            if not _match_words(words, group_ids, stored_keys, word_index):
                return False
    return True


@jit_function
def _match_words(words: Int64Array, group_ids: Int64Array, stored_keys: Int64Array, word_index: int) -> bool:
    noinline()
    differing_bits = 0
    for row_index in range(np.uint64(len(group_ids))):
        stored_word = stored_keys[np.uint64(group_ids[row_index]), np.uint64(word_index)]
        differing_bits |= words[row_index] ^ stored_word
    return differing_bits == 0


def decode_rows(keys: Sequence[ExportedColumn], rows: Int64Array, seeds: Seeds) -> list[pa.ChunkedArray]:
    """Invert `encode_rows` for a row-major matrix of words."""
    columns = []
    word_index = 0
    for key in keys:
        if is_string_kind(key.kind):
            columns.append(decode_strings(key, rows, word_index, seeds))
        else:
            is_null = rows[:, word_index + 1] == 0 if key.has_nulls else None
            columns.append(decode_words(key, rows[:, word_index], is_null))
        word_index += len(_get_word_roles(key))
    return columns
