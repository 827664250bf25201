"""Access to a result vector, which is a DOUBLE or a struct of 8-byte fields."""

from gaussmle.duckdb import capi
from gaussmle.jit.decorators import jit_function, jit_inline
from gaussmle.jit.emitter import NULL_RESULT
from gaussmle.jit.intrinsics import as_uint8_pointer
from gaussmle.jit.types import Address, NullMaskArray, Record


@jit_inline
def get_field_data(function: Record, result: Address, field_index: int) -> Address:
    """Return the address of the values of a struct's field, or of a DOUBLE result."""
    vector = capi.struct_vector_get_child(result, field_index) if function.field_count else result
    return capi.vector_get_data(vector)


@jit_function
def write_nulls(
    function: Record, result: Address, first_row: int, null_masks: NullMaskArray, mask_union: int
) -> None:
    """Apply `null_masks` to the rows from `first_row`. `mask_union` is the bitwise OR of the masks."""
    # The last iteration is for the result itself. The fields of a null struct must be null too.
    for field_index in range(function.field_count + 1):
        null_bits = NULL_RESULT | 1 << (field_index if function.field_count else function.fit_field_index)
        if mask_union & null_bits:
            is_field = field_index < function.field_count
            vector = capi.struct_vector_get_child(result, field_index) if is_field else result
            capi.vector_ensure_validity_writable(vector)
            bitmap = as_uint8_pointer(capi.vector_get_validity(vector))
            for index in range(len(null_masks)):
                if null_masks[index] & null_bits:
                    row_index = first_row + index
                    bitmap[row_index >> 3] &= ~(1 << (row_index & 7))
