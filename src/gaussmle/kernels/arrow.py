"""Zero-copy conversion between Arrow and numpy, which also avoids pyarrow's import of pandas."""

import ctypes
import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from gaussmle.core.ir import ResultFields
from gaussmle.errors import ErrorCode
from gaussmle.jit.emitter import NULL_RESULT
from gaussmle.jit.types import Array, BoolArray, Float64Array, Int64Array, ValidityMask

type ArrowArray = pa.Array | pa.ChunkedArray


def to_chunked_array(column: ArrowArray) -> pa.ChunkedArray:
    return pa.chunked_array([column]) if isinstance(column, pa.Array) else column


def from_numpy(values: Array, is_null: BoolArray | None = None, dtype: pa.DataType | None = None) -> pa.Array:
    """`values` must be contiguous."""
    dtype = dtype or pa.from_numpy_dtype(values.dtype)
    data = np.packbits(values, bitorder="little") if pa.types.is_boolean(dtype) else values
    return pa.Array.from_buffers(dtype, len(values), [build_validity_bitmap(is_null), pa.py_buffer(data)])


def build_validity_bitmap(is_null: BoolArray | None) -> pa.Buffer | None:
    if is_null is None or not is_null.any():
        return None
    return pa.py_buffer(np.packbits(~is_null, bitorder="little"))


def unpack_validity(array: pa.Array) -> ValidityMask:
    if not array.null_count:
        return np.empty(0, np.uint8)
    byte_offset, bit_offset = divmod(array.offset, 8)
    bitmap = np.frombuffer(array.buffers()[0], np.uint8)[byte_offset:]
    return np.unpackbits(bitmap, count=bit_offset + len(array), bitorder="little")[bit_offset:]


def allocate_array(*shape: int, dtype: DTypeLike = np.float64) -> Array:
    """Like `np.empty`, but from Arrow's memory pool, which reuses pages instead of zeroing new ones.

    The array starts on a cache line, and its memory ends on one, so two threads' arrays share none.
    """
    buffer = pa.allocate_buffer(math.prod(shape) * np.dtype(dtype).itemsize)
    return np.frombuffer(buffer, dtype).reshape(shape)


def allocate_zeros(*shape: int, dtype: DTypeLike) -> Array:
    array = allocate_array(*shape, dtype=dtype)
    ctypes.memset(array.ctypes.data, 0, array.nbytes)  # unlike numpy's fill of records, this releases the GIL
    return array


def find_error(return_values: Int64Array) -> ErrorCode:
    """Return the first error among the return values of compiled functions, or OK."""
    errors = return_values[return_values < 0]
    return ErrorCode(errors[0]) if len(errors) else ErrorCode.OK


def check_results(return_values: Int64Array) -> int:
    """Return the union of the null masks that calls of a program returned, or raise their first error."""
    if error := find_error(return_values):
        raise ValueError(error.message)
    return int(np.bitwise_or.reduce(return_values))


def build_result_array(
    fields: ResultFields,
    columns: Sequence[Float64Array] | Float64Array,
    null_masks: Array,
    null_mask_union: int,
) -> pa.Array:
    """Wrap a program's output columns as a struct array, or as one array if there are no `fields`."""

    @cache
    def build_bitmap(null_bits: int) -> pa.Buffer | None:
        if not null_bits:
            return None
        return pa.py_buffer(np.packbits(null_masks & null_bits == 0, bitorder="little"))

    row_count = len(null_masks)
    arrays = []
    for index, (column, is_integer) in enumerate(zip(columns, fields.values() or [False], strict=True)):
        buffers = [build_bitmap(null_mask_union & (NULL_RESULT | 1 << index)), pa.py_buffer(column)]
        arrays.append(pa.Array.from_buffers(pa.int64() if is_integer else pa.float64(), row_count, buffers))
    if not fields:
        return arrays[0]
    dtype = pa.struct(zip(fields, (array.type for array in arrays), strict=True))
    return pa.Array.from_buffers(
        dtype, row_count, [build_bitmap(null_mask_union & NULL_RESULT)], children=arrays
    )


def take_rows(column: ArrowArray, row_indices: Array) -> pa.ChunkedArray:
    column = to_chunked_array(column)
    try:
        return column.take(from_numpy(row_indices))
    except pa.ArrowException:  # pyarrow has no take for string views, and cannot unify every dictionary type
        return pa.chunked_array([column[index : index + 1].chunk(0) for index in row_indices], column.type)


def decode_run_ends(chunk: pa.RunEndEncodedArray) -> pa.Array:
    first_run = chunk.find_physical_offset()
    runs = slice(first_run, first_run + chunk.find_physical_length())
    run_ends = np.minimum(chunk.run_ends[runs].to_numpy().astype(np.int64) - chunk.offset, len(chunk))
    run_indices = np.repeat(np.arange(len(run_ends)), np.diff(run_ends, prepend=0))
    return take_rows(chunk.values[runs], run_indices).combine_chunks()
