"""A perfect hash for keys in narrow ranges, which computes each row's slot without a hash table.

A key's code is its word (`key_encoding`) minus the minimum of its range. A null has the code after the last
one in the range. The codes of a row's keys are the digits of its slot, as a mixed-radix number.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussmle.errors import ErrorCode
from gaussmle.jit.buffers import fill_array
from gaussmle.jit.decorators import jit_function, jit_inline
from gaussmle.jit.intrinsics import VECTOR_SIZE, view_array, wrapping_subtract
from gaussmle.jit.types import Int64Array, RecordArray, ValidityMask
from gaussmle.kernels.cursor import CursorArray, ExportedColumn, create_cursors, read_validity
from gaussmle.kernels.factorize.key_encoding import decode_words, encode_words

# Slots are computed with 32-bit multiplications, which have SIMD instructions, and may be stored as int32.
MAX_SLOT_COUNT = 2**31 - 1


class KeyRange(NamedTuple):
    """The words from `minimum` to `minimum + length - 1`."""

    minimum: int
    length: int


_KEY_RANGE = np.dtype([(name, np.int64) for name in KeyRange._fields], align=True)


class SlotReader(NamedTuple):
    """One thread's cursors and scratch memory for `read_slots`."""

    cursors: CursorArray
    ranges: RecordArray  # of _KEY_RANGE
    slot_offset: int  # to be subtracted from the results of `read_slots`
    slots: Int64Array
    words: Int64Array
    validity: ValidityMask


class PerfectHash:
    """Maps the rows of `keys` to `range(slot_count)`. It is usable if `slot_count <= MAX_SLOT_COUNT`."""

    def __init__(self, keys: Sequence[ExportedColumn], ranges: Sequence[KeyRange]) -> None:
        self._keys = keys
        self._ranges = ranges
        self._radixes = [
            key_range.length + key.has_nulls for key, key_range in zip(keys, ranges, strict=True)
        ]
        self.slot_count = math.prod(self._radixes)

    def create_reader(self) -> SlotReader:
        is_single_non_null_key = len(self._keys) == 1 and not self._keys[0].has_nulls
        return SlotReader(
            cursors=create_cursors(self._keys),
            ranges=np.array(self._ranges, _KEY_RANGE),
            slot_offset=self._ranges[0].minimum if is_single_non_null_key else 0,
            slots=np.empty(VECTOR_SIZE, np.int64),
            words=np.empty(VECTOR_SIZE, np.int64),
            validity=np.empty(VECTOR_SIZE, np.uint8),
        )

    def decode_keys(self, slots: Int64Array) -> list[pa.ChunkedArray]:
        """Return the key columns of the rows that map to `slots`."""
        columns = []
        for key, key_range, codes in zip(self._keys, self._ranges, self._split_digits(slots), strict=True):
            is_null = codes == key_range.length if key.has_nulls else None
            columns.append(decode_words(key, codes + key_range.minimum, is_null))
        return columns

    def _split_digits(self, slots: Int64Array) -> list[Int64Array]:
        """Return the codes of each key."""
        if not self._keys:
            return []
        # np.unravel_index does this for at most 64 radixes.
        digits = []
        quotients = slots
        for radix in reversed(self._radixes[1:]):
            quotients, remainders = np.divmod(quotients, radix)
            digits.append(remainders)
        return [quotients, *reversed(digits)]


@jit_inline
def read_slots(reader: SlotReader, row_count: int) -> tuple[int, Int64Array]:
    """Return an ErrorCode, and `slot + reader.slot_offset` for `row_count` rows at the cursors.

    A single key without nulls is returned as it is, so an int64 column is not copied. The caller, which
    subtracts `slot_offset`, must therefore also check that the slots are in range.
    """
    slots = reader.slots[:row_count]
    if len(reader.cursors) == 1 and not reader.cursors[0].has_nulls:
        return ErrorCode.OK.value, view_array(encode_words(reader.cursors[0], slots), row_count, np.int64)
    return _combine_codes(reader, slots), slots


@jit_function
def _combine_codes(reader: SlotReader, slots: Int64Array) -> int:
    """Compute `slots` by Horner's rule, one key at a time. Returns OK or KEY_OUT_OF_RANGE."""
    row_count = len(slots)
    validity = reader.validity[:row_count]
    fill_array(slots, 0)
    is_out_of_range = False
    for key_index in range(len(reader.cursors)):
        cursor = reader.cursors[key_index]
        minimum = reader.ranges[key_index].minimum
        length = reader.ranges[key_index].length
        radix = np.uint32(length + cursor.has_nulls)
        words = view_array(encode_words(cursor, reader.words[:row_count]), row_count, np.int64)
        read_validity(cursor, validity)
        for row_index in range(row_count):
            code = wrapping_subtract(words[row_index], minimum)
            # As an unsigned number, a code below 0 is out of range too.
            is_out_of_range |= (np.uint64(code) >= np.uint64(length)) & (validity[row_index] != 0)
            digit = code if validity[row_index] else length
            slots[row_index] = np.int64(np.uint32(slots[row_index])) * radix + digit
    return ErrorCode.KEY_OUT_OF_RANGE.value if is_out_of_range else ErrorCode.OK.value
