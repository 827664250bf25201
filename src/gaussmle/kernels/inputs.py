"""Arrow columns of numbers and of fits, in the forms that compiled code reads."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gaussmle.core.schema import is_invalid_fit, is_invalid_weight
from gaussmle.errors import ErrorCode
from gaussmle.jit.types import Array, BoolArray, Float64Array, ValidityMask
from gaussmle.kernels.arrow import ArrowArray, decode_run_ends, from_numpy, to_chunked_array, unpack_validity
from gaussmle.kernels.conversion import FLOAT, MAX_DECIMAL_SCALE, SIGNED, UNSIGNED, compile_converter
from gaussmle.kernels.dtypes import UINT128, get_value_type
from gaussmle.kernels.state import InputVector

_ABSENT = np.empty(0)
NO_NULLS: ValidityMask = np.empty(0, np.uint8)


class InputColumns(NamedTuple):
    """The columns of one input: values with optional weights, or fits, whose n is the weight."""

    value: ArrowArray
    weight: ArrowArray | None = None
    variance: ArrowArray | None = None  # float64
    low: ArrowArray | None = None  # this and `residual` are float64s without nulls, added to `value`
    residual: ArrowArray | None = None
    scale: int = 0  # `value` is in units of 10**-scale
    weight_name: object = None  # for error messages


class Storage(NamedTuple):
    """The arguments of `conversion.convert_numbers` that describe a numeric type."""

    kind: int
    width: int
    scale: int


class FloatColumn(NamedTuple):
    """A column as float64 arrays whose sum is exact. An array that is not needed is empty."""

    high: Float64Array
    low: Float64Array
    residual: Float64Array
    valid: ValidityMask

    def fill_nulls(self, value: float) -> Float64Array:
        """Return the nearest float of each number, and `value` for a null."""
        return np.where(self.valid, self.high, value) if len(self.valid) else self.high


_ABSENT_COLUMN = FloatColumn(_ABSENT, _ABSENT, _ABSENT, NO_NULLS)


def create_value_inputs(
    value: ArrowArray, weight: ArrowArray | None = None, weight_name: object = ""
) -> InputColumns:
    return InputColumns(value, weight, scale=get_storage(value.type).scale, weight_name=weight_name)


def create_fit_inputs(fields: Mapping[str, ArrowArray]) -> InputColumns:
    """Only a null `n` makes a fit null. A null mean or variance is NaN, which pandas saves as null."""
    mean = fields["mean"]
    variance = fields["variance"]
    correction = fields.get("mean_correction")
    if not _is_float64_without_nulls(variance):
        variance = from_numpy(to_floats(variance).fill_nulls(np.nan))
    if correction is not None and not _is_float64_without_nulls(correction):
        correction = from_numpy(to_floats(correction).fill_nulls(0.0))
    if not _is_float64_without_nulls(mean):
        mean_parts = to_floats(mean)
        mean = from_numpy(mean_parts.fill_nulls(np.nan))
        if len(mean_parts.low):
            correction = from_numpy(
                mean_parts.low + (0.0 if correction is None else to_floats(correction).high)
            )
    return InputColumns(mean, fields["n"], variance, correction)


def get_storage(dtype: pa.DataType) -> Storage:
    """Describe a column of a numeric `dtype` after `decode_column`."""
    dtype = get_value_type(dtype)
    if _is_cast_to_float32(dtype) or pa.types.is_floating(dtype):
        return Storage(FLOAT, 8 if dtype == pa.float64() else 4, 0)
    scale = dtype.scale if pa.types.is_decimal(dtype) else 0
    if abs(scale) > MAX_DECIMAL_SCALE:
        raise ValueError(
            f"a decimal's scale must be at most {MAX_DECIMAL_SCALE}, got {scale}; cast it to a float"
        )
    is_unsigned = pa.types.is_unsigned_integer(dtype) or dtype == UINT128
    return Storage(UNSIGNED if is_unsigned else SIGNED, dtype.byte_width, scale)


def decode_column(column: ArrowArray) -> pa.ChunkedArray:
    """Return numbers in a layout that compiled code reads: unencoded, and of a type that it converts."""
    column = to_chunked_array(column)
    dtype = column.type
    if pa.types.is_dictionary(dtype):
        chunks = [chunk.dictionary_decode() for chunk in column.chunks]
        return decode_column(pa.chunked_array(chunks, dtype.value_type))
    if pa.types.is_run_end_encoded(dtype):
        return decode_column(pa.chunked_array(map(decode_run_ends, column.chunks), dtype.value_type))
    if dtype == pa.bool8():  # any non-zero byte is true
        column = pa.chunked_array([chunk.storage for chunk in column.chunks], pa.int8()).cast(pa.bool_())
    return column.cast(pa.float32()) if _is_cast_to_float32(dtype) else column


def to_floats(column: ArrowArray, *, unscaled: bool = False) -> FloatColumn:
    """Convert a whole column; one chunk of float64s is not copied. `unscaled` keeps decimals as integers."""
    column = decode_column(column)
    row_count = len(column)
    if row_count == 0:
        return _ABSENT_COLUMN
    array = column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)
    storage = get_storage(array.type)
    validity = unpack_validity(array)
    data = np.frombuffer(
        array.buffers()[1], np.uint8, storage.width * row_count, storage.width * array.offset
    )
    if array.type == pa.float64():
        return FloatColumn(data.view(np.float64), _ABSENT, _ABSENT, validity)
    parts = np.empty((3, row_count))
    part_count = compile_converter().ctypes(
        storage.kind,
        storage.width,
        0 if unscaled else storage.scale,
        data.ctypes.data,
        validity.ctypes.data if len(validity) else 0,
        row_count,
        parts.ctypes.data,
    )
    if part_count < 0:
        raise ValueError(ErrorCode(part_count).message)
    high, low, residual = parts
    return FloatColumn(
        high, low if part_count > 1 else _ABSENT, residual if part_count > 2 else _ABSENT, validity
    )


def to_input_vector(inputs: InputColumns) -> InputVector:
    """Convert all rows at once."""
    value = to_floats(inputs.value, unscaled=True)
    weight = _to_optional_floats(inputs.weight)
    variance = _to_optional_floats(inputs.variance)
    has_low_column = inputs.low is not None
    rows = InputVector(
        values=value.high,
        low_parts=_to_optional_floats(inputs.low).high if has_low_column else value.low,
        residuals=_to_optional_floats(inputs.residual).high if has_low_column else value.residual,
        weights=weight.high,
        variances=variance.high,
        validity=intersect_validity(value.valid, weight.valid, variance.valid),
    )
    return InputVector(*map(as_read_only, rows))


def intersect_validity(*masks: ValidityMask) -> ValidityMask:
    """Return the mask of the rows that are valid in all `masks`."""
    non_empty_masks = [mask for mask in masks if len(mask)]
    if len(non_empty_masks) > 1:
        return np.bitwise_and.reduce(non_empty_masks)
    return non_empty_masks[0] if non_empty_masks else NO_NULLS


def as_read_only(array: Any) -> Array:
    """numba would compile a function once for each combination of writable and read-only arguments."""
    view = array.view()
    view.flags.writeable = False
    return view


def create_input_error(code: ErrorCode, inputs: InputColumns) -> ValueError:
    """Build the exception for a kernel's error code. It finds the invalid row again, to show its values."""
    if code not in (ErrorCode.INVALID_WEIGHT, ErrorCode.INVALID_FIT):
        return ValueError(code.message)
    rows = to_input_vector(inputs)
    if code == ErrorCode.INVALID_FIT:
        return create_invalid_fit_error(rows.weights, rows.variances, rows.validity)
    index = find_first_row(is_invalid_weight(rows.weights), rows.validity)
    return ValueError(f"{code.message}, got {rows.weights[index]} in column {inputs.weight_name!r}")


def create_invalid_fit_error(n: Float64Array, variance: Float64Array, validity: ValidityMask) -> ValueError:
    """Requires that some non-null row is invalid."""
    index = find_first_row(is_invalid_fit(n, variance), validity)
    return ValueError(f"{ErrorCode.INVALID_FIT.message}, got n={n[index]} and variance={variance[index]}")


def find_first_row(condition: BoolArray, validity: ValidityMask) -> int:
    """Return the index of the first non-null row that meets `condition`, or 0 if there is none."""
    return int(np.argmax(condition & (validity != 0) if len(validity) else condition))


def _is_cast_to_float32(dtype: pa.DataType) -> bool:
    return dtype in (pa.null(), pa.bool_(), pa.bool8(), pa.float16())


def _to_optional_floats(column: ArrowArray | None) -> FloatColumn:
    return _ABSENT_COLUMN if column is None else to_floats(column)


def _is_float64_without_nulls(column: ArrowArray) -> bool:
    return column.type == pa.float64() and not column.null_count
