"""The aggregates that return a fit or one of its fields. They run the accumulator on DuckDB's states.

A DuckDB state is a STATE followed by a BLOCK_SUMS, and for weighted rows by a BLOCK_WEIGHT. Rows that are
fits never start a block, so the state of gauss_merge ends after the block's `size` and `scale`.
"""

import numpy as np

from gaussmle.core.moments import Moments
from gaussmle.core.schema import FIT_FIELDS
from gaussmle.duckdb.error_messages import save_error_row
from gaussmle.duckdb.records import (
    FIT_INPUTS,
    VALUE_INPUTS,
    ColumnKind,
    view_call,
    view_column,
    view_function,
)
from gaussmle.duckdb.results import get_field_data, write_nulls
from gaussmle.errors import ErrorCode
from gaussmle.jit.decorators import jit_inline
from gaussmle.jit.intrinsics import (
    allocate_on_stack,
    as_int64_pointer,
    get_address,
    offset_address,
    prefetch,
    view_array,
    view_by_address,
)
from gaussmle.jit.types import NULL_ADDRESS, Address, Float64Array, Int64Array, Record
from gaussmle.kernels.accumulator import (
    BLOCK_SUMS,
    BLOCK_SUMS_BYTES,
    BLOCK_WEIGHT,
    GroupBuffers,
    accumulate_vector,
    merge_pending_block,
)
from gaussmle.kernels.moment_columns import MomentColumns, finalize_vector, write_moments
from gaussmle.kernels.state import (
    STATE,
    STATE_BYTES,
    InputVector,
    load_moments,
    merge_into_state,
    read_row_moments,
    view_input_vector,
)

MERGE_STATE_BYTES = STATE_BYTES + 8  # a merge reads only the first word of BLOCK_SUMS: its size and scale
UNWEIGHTED_STATE_BYTES = STATE_BYTES + BLOCK_SUMS_BYTES
WEIGHTED_STATE_BYTES = UNWEIGHTED_STATE_BYTES + BLOCK_WEIGHT.itemsize

_BASE_ADDRESS = 8  # an array cannot start at address 0, where LLVM would remove every access
_MAX_CACHED_SPAN_BYTES = 1 << 19  # states that are further apart than this are prefetched
_SPAN_SAMPLE_STEP = 256  # in rows
_COMBINE_PREFETCH_DISTANCE = 16
_FINALIZE_BATCH_SIZE = 256  # states at a time, which bounds the use of the stack
_FIELD_COUNT = len(FIT_FIELDS)

_OK = ErrorCode.OK.value


def update(call_address: Address) -> int:
    call = view_call(call_address)
    row_count = call.row_count
    rows = _view_rows(call)
    states = view_array(call.states, row_count, np.int64)
    # These alias the first column's converted values and low parts, which the accumulator allows.
    scratch_values = view_array(call.scratch_buffer, row_count, np.float64)
    scratch_ids = view_array(offset_address(call.scratch_buffer, 8 * row_count), row_count, np.int64)
    error_code = accumulate_vector(rows, states, _view_group_buffers(states), scratch_ids, scratch_values)
    if error_code != _OK:
        for row_index in range(row_count):
            if read_row_moments(rows, row_index).n < 0:  # which marks an invalid row
                save_error_row(call, row_index)
                break
        return error_code
    scale = call.scale
    if scale:
        for row_index in range(row_count):
            _view_block(states[row_index]).scale = scale
    return _OK


def combine(call_address: Address) -> int:
    call = view_call(call_address)
    is_weighted = _is_weighted(view_function(call.function))
    state_count = call.row_count
    sources = as_int64_pointer(call.source_states)
    targets = as_int64_pointer(call.states)
    for index in range(state_count):
        prefetch_address = targets[min(index + _COMBINE_PREFETCH_DISTANCE, state_count - 1)]
        prefetch(prefetch_address)
        prefetch(prefetch_address + MERGE_STATE_BYTES - 1)
        source = sources[index]
        target = targets[index]
        merge_into_state(_view_state(target), _compute_moments(source, is_weighted))
        if _view_block(source).scale:
            _view_block(target).scale = _view_block(source).scale
    return _OK


def finalize(call_address: Address) -> int:
    call = view_call(call_address)
    function = view_function(call.function)
    is_weighted = _is_weighted(function)
    states = as_int64_pointer(call.states)
    scratch = allocate_on_stack(_FIELD_COUNT * _FINALIZE_BATCH_SIZE, np.float64)
    null_mask_buffer = allocate_on_stack(_FINALIZE_BATCH_SIZE, np.uint16)
    for start in range(0, call.row_count, _FINALIZE_BATCH_SIZE):
        batch_size = min(_FINALIZE_BATCH_SIZE, call.row_count - start)
        # The moments are written to the result's fields, and are finalized in place.
        columns = MomentColumns(
            view_array(_get_field_address(call, 0, start, scratch), batch_size, np.float64),
            view_array(_get_field_address(call, 1, start, scratch), batch_size, np.float64),
            view_array(_get_field_address(call, 2, start, scratch), batch_size, np.float64),
            view_array(_get_field_address(call, 3, start, scratch), batch_size, np.float64),
            view_array(_get_field_address(call, 4, start, scratch), batch_size, np.float64),
        )
        null_masks = view_array(get_address(null_mask_buffer, 0), batch_size, np.uint16)
        scale = 0
        for index in range(batch_size):
            state = states[start + index]
            write_moments(columns, index, _compute_moments(state, is_weighted))
            null_masks[index] = 0
            scale |= _view_block(state).scale  # it is the same in all states, but 0 in one without rows
        status = finalize_vector(columns, scale, null_masks)
        if status < 0:
            return status
        write_nulls(function, call.result, call.result_offset + start, null_masks, status)
    return _OK


def destroy(_states: Address, _state_count: int) -> int:
    """Do nothing, since a state owns no memory.

    For an aggregate without a destructor, DuckDB streams `OVER (ROWS UNBOUNDED PRECEDING)`, and that path
    passes a C function the first row of each chunk in place of every row.
    """
    return 0


@jit_inline
def _view_state(state: Address) -> Record:
    return view_array(state, 1, STATE)[0]


@jit_inline
def _view_block(state: Address) -> Record:
    return view_array(offset_address(state, STATE_BYTES), 1, BLOCK_SUMS)[0]


@jit_inline
def _is_weighted(function: Record) -> bool:
    return function.argument_count > 1


@jit_inline
def _compute_moments(state: Address, is_weighted: bool) -> Moments:
    """Return the moments of all of a state's rows, including those of its pending block."""
    block_address = offset_address(state, STATE_BYTES)
    return merge_pending_block(load_moments(_view_state(state)), block_address, is_weighted)


@jit_inline
def _view_rows(call: Record) -> InputVector:
    function = view_function(call.function)
    inputs = get_address(call.inputs, 0)
    validity = call.validity if call.has_nulls else NULL_ADDRESS
    if view_column(function, 0).kind == ColumnKind.FIT_N.value:
        fit = view_array(inputs, 1, FIT_INPUTS)[0]
        return view_input_vector(
            call.row_count, fit.mean, fit.mean_correction, NULL_ADDRESS, fit.n, fit.variance, validity
        )
    value = view_array(inputs, 1, VALUE_INPUTS)[0]
    weights = value.weights if _is_weighted(function) else NULL_ADDRESS
    return view_input_vector(
        call.row_count, value.values, value.low_parts, value.residuals, weights, NULL_ADDRESS, validity
    )


@jit_inline
def _view_group_buffers(states: Int64Array) -> GroupBuffers:
    """View all of memory as per-group arrays, so that the address of a row's state serves as its group id."""
    span = 0
    for row_index in range(0, len(states), _SPAN_SAMPLE_STEP):
        span = max(span, abs(states[row_index] - states[0]))
    return GroupBuffers(
        blocks=view_by_address(_BASE_ADDRESS + STATE_BYTES, BLOCK_SUMS),
        states=view_by_address(_BASE_ADDRESS, STATE),
        occupied=view_array(get_address(states, 0), 0, np.uint8),
        has_state=view_array(get_address(states, 0), 0, np.uint8),
        first_group_id=_BASE_ADDRESS,
        use_prefetch=span > _MAX_CACHED_SPAN_BYTES,
        weighted_stride=1,  # the index is an address, and the state has space for the BLOCK_WEIGHT
    )


@jit_inline
def _get_field_address(call: Record, field_index: int, start: int, scratch: Float64Array) -> Address:
    """Locate the batch from row `start`: in the result, or in `scratch` if the result lacks that field."""
    function = view_function(call.function)
    address = get_address(scratch, field_index * _FINALIZE_BATCH_SIZE)
    if function.field_count or field_index == function.fit_field_index:
        data = get_field_data(function, call.result, field_index)
        address = offset_address(data, 8 * (call.result_offset + start))
    return address
