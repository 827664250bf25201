"""The records that the compiled callbacks share.

A FUNCTION and its COLUMNs describe one overload: what to read, what to run, and what to report. They are
data, not machine code, so one set of callbacks serves every function of the catalog. A CALL holds the
variables of one invocation of a callback.
"""

from enum import IntEnum

import numpy as np

from gaussmle.core.ir import MAX_INPUTS
from gaussmle.core.schema import Fit
from gaussmle.jit.decorators import jit_inline
from gaussmle.jit.intrinsics import view_array
from gaussmle.jit.types import Address, Record

ADDRESS = np.int64  # the dtype of a field that holds an address

# An aggregate's flag or choice is read as this where it is null. The result is then null.
NULL_OPTION = -1.0


class ColumnKind(IntEnum):
    """How a column is converted to inputs, each of which is an array of float64s."""

    NUMBER = 0  # the nearest float
    DOUBLE_DOUBLE = 1  # the high and low parts
    VALUE = 2  # the first three fields of VALUE_INPUTS; a decimal is read as its unscaled integer
    FLAG = 3  # 0 or 1
    CHOICE = 4  # the index of the string in the column's `names`
    # The fields of a struct, in the order of `Fit`.
    FIT_N = 5
    FIT_MEAN = 6
    FIT_VARIANCE = 7
    FIT_MEAN_CORRECTION = 8


# An argument, or one field of an argument that is a fit. Arrays of C strings end with a null pointer.
COLUMN = np.dtype(
    [
        ("kind", np.int64),  # a ColumnKind
        ("argument_index", np.int64),
        ("input_index", np.int64),  # of its first input
        ("names", ADDRESS),  # the choices of a CHOICE, or the field names of a fit
        ("default", np.float64),  # the value if the call omits the argument
        ("skips_nulls", np.int64),  # whether a null makes the whole row null
        ("null_value", np.float64),  # otherwise, the value that replaces a null
        ("type_messages", ADDRESS),  # by type id, the error if the column has that type
        ("fit_type_messages", ADDRESS),  # by type id, the error if a fit argument has that type
        ("missing_field_message", ADDRESS),  # 0 if the field is optional
        ("unnamed_fields_message", ADDRESS),
        ("choice_message", ADDRESS),
        ("error_code", np.int64),  # the ErrorCode whose message shows this column's value
        ("value_label", ADDRESS),  # the text before that value
    ]
)

FUNCTION = np.dtype(
    [
        ("name", ADDRESS),
        ("argument_count", np.int64),
        ("columns", ADDRESS),
        ("column_count", np.int64),
        ("input_count", np.int64),
        ("option_count", np.int64),  # an aggregate's options, which are its last inputs
        ("field_count", np.int64),  # of a struct result; 0 if the result is a DOUBLE
        ("fit_field_index", np.int64),  # for gauss_mean and the like, the field of the fit to return
        ("error_messages", ADDRESS),  # indexed by the negated ErrorCode
        # The FUNCTION to use instead, if the argument at `fit_argument_index` is a struct; or 0.
        ("fit_overload", ADDRESS),
        ("fit_argument_index", np.int64),
        (
            "memory_pool",
            ADDRESS,
        ),  # for buffered rows; each database has its own copy of an aggregate's record
        # C functions.
        ("read_arguments", ADDRESS),
        ("format_error", ADDRESS),
        # LAZY_CALLBACK records.
        ("convert_numbers", ADDRESS),
        ("convert_strings", ADDRESS),
        ("evaluate", ADDRESS),  # the program of a scalar function, or the kernel of a buffering aggregate
        ("update", ADDRESS),
        ("combine", ADDRESS),
        ("finalize", ADDRESS),
    ]
)

CALL = np.dtype(
    [
        ("function", ADDRESS),
        # DuckDB's arguments to the callback.
        ("row_count", np.int64),  # of the chunk, or of `states`
        ("chunk", ADDRESS),
        ("states", ADDRESS),  # a pointer to an aggregate state for each row
        ("source_states", ADDRESS),  # those that `combine` adds to `states`
        ("result", ADDRESS),  # a vector
        ("result_offset", np.int64),
        # The outputs of `read_arguments`.
        ("scratch_buffer", ADDRESS),  # allocated with `capi.malloc`; the callback frees it
        ("inputs", ADDRESS, MAX_INPUTS),  # an array of float64s for each input
        ("scale", np.int64),  # of a VALUE column that is a decimal
        ("validity", ADDRESS),  # a ValidityMask
        ("has_nulls", np.int64),
        ("null_masks", ADDRESS),  # space for a NullMaskArray
        # The details of an error, for `format_error`. Each is optional.
        ("error_message", ADDRESS),  # replaces the message of the ErrorCode
        ("error_string", ADDRESS),  # the invalid duckdb_string_t
        ("has_error_row", np.int64),
        ("error_row", np.float64, MAX_INPUTS),  # the inputs of the invalid row
    ]
)

# Named views of `CALL.inputs`: for a value and its weight, and for a fit. The address of an absent part is 0.
VALUE_INPUTS = np.dtype([(name, ADDRESS) for name in ("values", "low_parts", "residuals", "weights")])
FIT_INPUTS = np.dtype([(name, ADDRESS) for name in Fit._fields])


@jit_inline
def view_call(address: Address) -> Record:
    return view_array(address, 1, CALL)[0]


@jit_inline
def view_function(address: Address) -> Record:
    return view_array(address, 1, FUNCTION)[0]


@jit_inline
def view_column(function: Record, column_index: int) -> Record:
    return view_array(function.columns, function.column_count, COLUMN)[column_index]
