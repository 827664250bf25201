"""Decomposes a struct, union or list key into columns that are less deeply nested."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmle.jit.types import Int32Array
from gaussmle.kernels.arrow import build_validity_bitmap, from_numpy

# Returns the group id of each row of a column of any type.
type IdFunction = Callable[[pa.ChunkedArray], Int32Array]


def decompose_nested_key(key: pa.ChunkedArray, compute_ids: IdFunction) -> list[pa.ChunkedArray]:
    """Return columns in which two rows are equal exactly if they are equal in `key`."""
    if pa.types.is_struct(key.type):
        return _decompose_struct(key, compute_ids)
    if pa.types.is_union(key.type):
        return _decompose_union(key, compute_ids)
    return [_encode_lists(key, compute_ids)]


def _decompose_struct(key: pa.ChunkedArray, compute_ids: IdFunction) -> list[pa.ChunkedArray]:
    """Return whether each struct is null, and its fields, which are null wherever the struct is."""
    is_null = key.is_null()
    columns = [is_null]
    for field_index, field in enumerate(key.type):
        if _has_validity_bitmap(field.type):
            columns.append(pc.struct_field(key, [field_index]))
        else:
            # pyarrow cannot apply the struct's nulls to this field, so they are applied to its ids.
            ids = compute_ids(pa.chunked_array([chunk.field(field_index) for chunk in key.chunks]))
            columns.append(pa.chunked_array([from_numpy(ids, is_null.to_numpy())]))
    return columns


def _has_validity_bitmap(dtype: pa.DataType) -> bool:
    if isinstance(dtype, pa.BaseExtensionType):
        return _has_validity_bitmap(dtype.storage_type)
    return not (pa.types.is_union(dtype) or pa.types.is_run_end_encoded(dtype) or pa.types.is_null(dtype))


def _decompose_union(key: pa.ChunkedArray, compute_ids: IdFunction) -> list[pa.ChunkedArray]:
    """Return each row's type code, and the id of its value among the values of that child."""
    # `type_codes` and `offsets` ignore an array's offset, which a copy resets to 0.
    chunks = [pa.concat_arrays([chunk]) for chunk in key.chunks]
    type_codes = np.concatenate([chunk.type_codes.to_numpy() for chunk in chunks])
    is_dense = key.type.mode == "dense"
    child_offsets = [chunk.offsets.to_numpy() if is_dense else np.arange(len(chunk)) for chunk in chunks]
    value_ids = np.zeros(len(key), np.int64)
    for field_index, type_code in enumerate(key.type.type_codes):
        children = [chunk.field(field_index) for chunk in chunks]
        child_starts = np.cumsum([0, *map(len, children[:-1])])
        child_rows = np.concatenate(
            [start + offsets for start, offsets in zip(child_starts, child_offsets, strict=True)]
        )
        has_type = type_codes == type_code
        value_ids[has_type] = compute_ids(pa.chunked_array(children))[child_rows[has_type]]
    return [pa.chunked_array([from_numpy(column)]) for column in (type_codes, value_ids)]


def _encode_lists(key: pa.ChunkedArray, compute_ids: IdFunction) -> pa.ChunkedArray:
    """Encode each list or map as a byte string: the concatenated ids of its items."""
    chunks = key.chunks
    if pa.types.is_map(key.type):
        chunks = [chunk.view(pa.list_(key.type.field(0))) for chunk in chunks]
    item_ids = compute_ids(pa.chunked_array([chunk.flatten() for chunk in chunks]))
    lengths = pc.list_value_length(pa.chunked_array(chunks)).fill_null(0).to_numpy()
    byte_offsets = item_ids.itemsize * np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)
    bitmap = build_validity_bitmap(key.is_null().to_numpy())
    buffers = [bitmap, pa.py_buffer(byte_offsets), pa.py_buffer(item_ids)]
    return pa.chunked_array([pa.Array.from_buffers(pa.large_binary(), len(key), buffers)])
