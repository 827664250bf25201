"""Reads the input columns of a group-by, one `InputVector` at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussmle.errors import ErrorCode
from gaussmle.jit.buffers import apply_validity_bitmap, fill_array
from gaussmle.jit.decorators import jit_inline
from gaussmle.jit.intrinsics import VECTOR_SIZE, call_function_pointer, get_address, offset_address
from gaussmle.jit.types import NULL_ADDRESS, Address, Float64Array, ValidityMask
from gaussmle.kernels.conversion import FLOAT, compile_converter
from gaussmle.kernels.cursor import Cursor, CursorArray, ExportedColumn, get_data_address
from gaussmle.kernels.inputs import InputColumns, decode_column, get_storage
from gaussmle.kernels.state import InputVector, view_input_vector

# Each variable has a cursor for each of these fields of InputColumns, in this order.
_COLUMN_FIELDS = ("value", "low", "residual", "variance", "weight")
CURSORS_PER_VARIABLE = len(_COLUMN_FIELDS)
_VALUE, _LOW, _RESIDUAL, _VARIANCE, _WEIGHT = range(CURSORS_PER_VARIABLE)

# `convert_numbers` writes high parts, low parts and residuals.
_MAX_PART_COUNT = 3


class ExportedInputs:
    """The columns of one or more variables, which have the same rows and the same weights."""

    def __init__(self, variables: Sequence[InputColumns]) -> None:
        self.variables = variables
        self.row_count = len(variables[0].value)
        self.is_weighted = variables[0].weight is not None and variables[0].variance is None
        arrays = [getattr(variable, field) for variable in variables for field in _COLUMN_FIELDS]
        self.columns = [
            None if array is None else ExportedColumn(decode_column(array), *get_storage(array.type))
            for array in arrays
        ]
        self.converter = self._select_converter()

    def _select_converter(self) -> Address | None:
        """Return the address of `convert_numbers`, or 0 if all columns are float64.

        Returns None if they are also unweighted values. numba prunes the branches for an argument that is
        None, so this most common input does not wait for the code of the others to compile.
        """
        dtypes = [column.type for column in self.columns if column]
        if set(dtypes) != {pa.float64()}:
            return compile_converter().address
        return NULL_ADDRESS if len(dtypes) > len(self.variables) else None


class InputScratch(NamedTuple):
    """One thread's memory for the parts of an InputVector that cannot be read in place."""

    value_parts: Float64Array
    weight_parts: Float64Array
    validity: ValidityMask


def allocate_input_scratch() -> InputScratch:
    return InputScratch(
        value_parts=np.empty(_MAX_PART_COUNT * VECTOR_SIZE),
        weight_parts=np.empty(_MAX_PART_COUNT * VECTOR_SIZE),
        validity=np.empty(VECTOR_SIZE, np.uint8),
    )


@jit_inline
def read_input_vector(cursors: CursorArray, row_count: int, scratch: InputScratch) -> InputVector:
    """View `row_count` rows at one variable's cursors. Unless all are float64, convert the result."""
    return view_input_vector(
        row_count,
        get_data_address(cursors[_VALUE]),
        get_data_address(cursors[_LOW]),
        get_data_address(cursors[_RESIDUAL]),
        get_data_address(cursors[_WEIGHT]),
        get_data_address(cursors[_VARIANCE]),
        _intersect_validity(cursors, scratch.validity[:row_count]),
    )


@jit_inline
def convert_input_vector(
    rows: InputVector, cursors: CursorArray, converter: Address, scratch: InputScratch
) -> tuple[int, InputVector]:
    """Convert the values and weights of `rows` that are not float64. Returns an ErrorCode, and the result."""
    status = ErrorCode.OK.value
    row_count = len(rows.values)
    values = get_address(rows.values, 0)
    low_parts = get_address(rows.low_parts, 0)
    residuals = get_address(rows.residuals, 0)
    weights = get_address(rows.weights, 0)
    variances = get_address(rows.variances, 0)
    validity = get_address(rows.validity, 0)
    if _needs_conversion(cursors[_VALUE]):
        # A decimal value stays unscaled, and so exact, until the fit is finalized.
        values = get_address(scratch.value_parts, 0)
        part_count = _convert_column(converter, cursors[_VALUE], 0, validity, row_count, values)
        status = min(status, part_count)
        if part_count > 1:
            low_parts = offset_address(values, 8 * row_count)
        if part_count > 2:
            residuals = offset_address(values, 16 * row_count)
    if _needs_conversion(cursors[_WEIGHT]):
        # Only a weight's high part is used.
        weights = get_address(scratch.weight_parts, 0)
        scale = cursors[_WEIGHT].scale
        part_count = _convert_column(converter, cursors[_WEIGHT], scale, validity, row_count, weights)
        status = min(status, part_count)
    return status, view_input_vector(row_count, values, low_parts, residuals, weights, variances, validity)


@jit_inline
def _intersect_validity(cursors: CursorArray, validity: ValidityMask) -> Address:
    """Mark the rows that are null in any column. Returns the address of `validity`, or 0 if none can be."""
    has_nulls = False
    for column_index in range(len(cursors)):
        cursor = cursors[column_index]
        if cursor.validity_bitmap:
            if not has_nulls:
                fill_array(validity, 1)
            apply_validity_bitmap(cursor.validity_bitmap, cursor.buffer_index, validity)
            has_nulls = True
    return get_address(validity, 0) if has_nulls else NULL_ADDRESS


@jit_inline
def _needs_conversion(cursor: Cursor) -> bool:
    return cursor.chunk != 0 and not (cursor.kind == FLOAT and cursor.width == 8)


@jit_inline
def _convert_column(
    converter: Address, cursor: Cursor, scale: int, validity: Address, row_count: int, output: Address
) -> int:
    """Call `convert_numbers`. Returns the number of parts in `output`, or a negative ErrorCode."""
    data = get_data_address(cursor)
    return call_function_pointer(
        converter, cursor.kind, cursor.width, scale, data, validity, row_count, output
    )
