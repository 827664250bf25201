"""Evaluation of the catalog's functions on Arrow columns."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussmle.core.specs import FunctionSpec, HolisticAggregateSpec, Parameter
from gaussmle.jit.codegen import compile_program
from gaussmle.jit.decorators import jit_entry_point
from gaussmle.jit.emitter import NULL_RESULT
from gaussmle.jit.intrinsics import call_function_pointer, get_address
from gaussmle.jit.types import Address, Float64Array, Int32Array, Int64Array, NullMaskArray, ValidityMask
from gaussmle.kernels.arguments import (
    Argument,
    ProgramInput,
    ProgramInputs,
    convert_arguments,
    convert_holistic_arguments,
    create_argument_error,
)
from gaussmle.kernels.arrow import allocate_array, build_result_array, check_results, find_error
from gaussmle.kernels.gather import GATHER_SIZE, GroupTable, build_group_table, gather_vector
from gaussmle.kernels.holistic import compile_holistic_aggregate
from gaussmle.kernels.inputs import NO_NULLS, intersect_validity
from gaussmle.kernels.parallel import ThreadPool

# The cost of a row in a holistic aggregate or a special function, at most, relative to fitting it.
_EXPENSIVE_ROW_COST = 64


class GroupLookup(NamedTuple):
    """The arguments for `parameter_names` have a row per group, which row i reads at `group_ids[i]`."""

    group_ids: Int32Array
    parameter_names: Collection[str]


_NO_LOOKUP = GroupLookup(np.empty(0, np.int32), ())


class _ColumnPointers(NamedTuple):
    """One thread's addresses of a program's inputs, followed by those of its outputs."""

    addresses: Int64Array
    strides: Int64Array  # in bytes per row; 0 for a buffer of GATHER_SIZE rows, which is reused
    input_count: int
    gather_addresses: Int64Array  # the buffers that receive the columns of the GroupTable


def evaluate_function(
    spec: FunctionSpec,
    arguments: Sequence[Argument],
    row_count: int,
    pool: ThreadPool,
    lookup: GroupLookup = _NO_LOOKUP,
) -> pa.Array:
    """Evaluate a scalar function on each row. `arguments` has an item for each of its parameters."""
    program = spec.program
    function = compile_program(program).address
    inputs = _FunctionInputs(spec.parameters, arguments, lookup)
    table = inputs.build_group_table()
    outputs = allocate_array(program.output_count, row_count)
    null_masks = allocate_array(row_count, dtype=np.uint16)

    def evaluate_partition(start: int, stop: int) -> int:
        buffers = np.empty((program.input_count, GATHER_SIZE))
        return _evaluate_rows(
            function,
            inputs.create_pointers(buffers, outputs, start),
            inputs.row_validity[start:stop],
            table,
            lookup.group_ids[start:stop],
            null_masks[start:stop],
        )

    row_cost = _EXPENSIVE_ROW_COST if program.special_functions else 1
    return_values = np.array(pool.map_rows(row_count, evaluate_partition, row_cost))
    if error := find_error(return_values):
        raise create_argument_error(error, spec.parameters, inputs.expand_to_rows())
    return build_result_array(spec.fields, outputs, null_masks, check_results(return_values))


class _FunctionInputs:
    """A scalar program's inputs. Each is a constant, a column of rows or a column of groups."""

    def __init__(
        self, parameters: Sequence[Parameter], arguments: Sequence[Argument], lookup: GroupLookup
    ) -> None:
        self._group_ids = lookup.group_ids
        self._columns: list[ProgramInput] = []
        self._group_columns: dict[int, Float64Array] = {}  # by input index
        self.row_validity = NO_NULLS
        self._group_validity = NO_NULLS
        for parameter, argument in zip(parameters, arguments, strict=True):
            columns, validity = convert_arguments([parameter], [argument])
            if parameter.name in lookup.parameter_names:
                for index, column in enumerate(columns, start=len(self._columns)):
                    if isinstance(column, np.ndarray):
                        self._group_columns[index] = column
                self._group_validity = intersect_validity(self._group_validity, validity)
            else:
                self.row_validity = intersect_validity(self.row_validity, validity)
            self._columns += columns

    def build_group_table(self) -> GroupTable:
        null_masks = (self._group_validity == 0) * np.uint16(NULL_RESULT)
        return build_group_table(list(self._group_columns.values()), null_masks)

    def create_pointers(self, buffers: Float64Array, outputs: Float64Array, start: int) -> _ColumnPointers:
        """Point to row `start`. Constants and columns of groups are read from their rows of `buffers`."""
        addresses = np.array([column.ctypes.data for column in (*buffers, *outputs[:, start:])])
        strides = np.array([0] * len(buffers) + [8] * len(outputs))
        for index, column in enumerate(self._columns):
            if not isinstance(column, np.ndarray):
                buffers[index] = column
            elif index not in self._group_columns:
                addresses[index] = column[start:].ctypes.data
                strides[index] = 8
        return _ColumnPointers(addresses, strides, len(buffers), addresses[list(self._group_columns)])

    def expand_to_rows(self) -> ProgramInputs:
        columns = list(self._columns)
        for index, column in self._group_columns.items():
            columns[index] = column[self._group_ids]
        group_validity = self._group_validity[self._group_ids] if len(self._group_validity) else NO_NULLS
        return ProgramInputs(columns, intersect_validity(self.row_validity, group_validity))


@jit_entry_point
def _evaluate_rows(
    function: Address,
    pointers: _ColumnPointers,
    validity: ValidityMask,
    table: GroupTable,
    group_ids: Int32Array,
    null_masks: NullMaskArray,
) -> int:
    """Call a compiled row loop on `len(null_masks)` rows. Return the union of the masks, or an ErrorCode."""
    addresses = pointers.addresses
    null_mask_union = 0
    for start in range(0, len(null_masks), GATHER_SIZE):
        masks = null_masks[start : start + GATHER_SIZE]
        for index in range(len(masks)):
            masks[index] = NULL_RESULT if len(validity) and not validity[np.uint64(start + index)] else 0
        gather_vector(table, group_ids[start:], pointers.gather_addresses, masks)
        inputs = get_address(addresses, 0)
        outputs = get_address(addresses, pointers.input_count)
        return_value = call_function_pointer(function, len(masks), inputs, outputs, get_address(masks, 0))
        if return_value < 0:
            return return_value
        null_mask_union |= return_value
        for index in range(len(addresses)):
            addresses[index] += pointers.strides[index] * GATHER_SIZE
    return null_mask_union


def evaluate_aggregate(
    spec: FunctionSpec | HolisticAggregateSpec,
    arguments: Sequence[Argument],
    offsets: Int64Array,
    pool: ThreadPool,
) -> pa.Array:
    """Evaluate an aggregate on each segment. Segment g is the rows `offsets[g]` to `offsets[g + 1]`."""
    if isinstance(spec, FunctionSpec):
        column_parameters = spec.parameters[:1]
        inputs = convert_arguments(column_parameters, arguments[:1])
        options = np.array(convert_arguments(spec.parameters[1:], arguments[1:]).columns, np.float64)
    else:
        column_parameters = spec.parameters
        inputs = convert_holistic_arguments(spec, arguments)
        options = np.empty(0)
    rows = allocate_array(int(offsets[-1]), len(inputs.columns))
    for index, column in enumerate(inputs.columns):
        rows[:, index] = column
    if len(inputs.validity):
        valid_indices = np.flatnonzero(inputs.validity)
        rows = rows.take(valid_indices, axis=0)
        offsets = np.searchsorted(valid_indices, offsets)
    function = compile_holistic_aggregate(spec).address
    scratch = np.empty(len(rows))
    outputs = np.empty((len(offsets) - 1, len(spec.fields) or 1))
    return_values = np.empty(len(offsets) - 1, np.int64)

    def evaluate_partition(start: int, stop: int) -> None:
        own_offsets = offsets[start : stop + 1]
        _evaluate_segments(
            function, rows, own_offsets, scratch, options, outputs[start:stop], return_values[start:stop]
        )

    pool.map_segments(offsets, evaluate_partition, _EXPENSIVE_ROW_COST)
    if error := find_error(return_values):
        raise create_argument_error(error, column_parameters, inputs)
    return build_result_array(spec.fields, outputs.T.copy(), return_values, check_results(return_values))


@jit_entry_point
def _evaluate_segments(
    function: Address,
    rows: Float64Array,
    offsets: Int64Array,
    scratch: Float64Array,
    options: Float64Array,
    outputs: Float64Array,
    return_values: Int64Array,
) -> None:
    """Call a function of `kernels.holistic` on each segment of the matrix `rows`."""
    first_row_address = rows.ctypes.data
    for segment_index in range(len(return_values)):
        start = offsets[segment_index]
        return_values[segment_index] = call_function_pointer(
            function,
            np.int64(first_row_address) + 8 * start * rows.shape[1],
            offsets[segment_index + 1] - start,
            get_address(scratch, start),
            get_address(options, 0),
            get_address(outputs[segment_index], 0),
        )
