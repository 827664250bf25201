"""From moment columns to an Arrow column of fits."""

import numpy as np
import pyarrow as pa

from gaussmle.core.schema import FINALIZE_PROGRAM
from gaussmle.jit.decorators import jit_entry_point
from gaussmle.jit.intrinsics import VECTOR_SIZE, get_address, view_array
from gaussmle.jit.types import NullMaskArray
from gaussmle.kernels.arrow import allocate_array, build_result_array, check_results
from gaussmle.kernels.inputs import InputColumns
from gaussmle.kernels.moment_columns import MomentColumns, finalize_vector
from gaussmle.kernels.parallel import ThreadPool


def allocate_moment_columns(group_count: int) -> MomentColumns:
    return MomentColumns(*allocate_array(len(MomentColumns._fields), group_count))


def as_input_columns(moments: MomentColumns, scale: int) -> InputColumns:
    """Treat moment columns, which here are Arrow arrays, as input rows to merge."""
    return InputColumns(
        value=moments.mean,
        weight=moments.n,
        variance=moments.variance,
        low=moments.mean_low,
        residual=moments.mean_residual,
        scale=scale,
    )


def finalize_fits(
    moments: MomentColumns, scale: int, pool: ThreadPool, null_masks: NullMaskArray | None = None
) -> pa.StructArray:
    """Overwrite `moments` with their fits. A row whose null mask is NULL_RESULT gets a null fit."""
    masks = np.zeros(len(moments.n), np.uint16) if null_masks is None else null_masks
    return_values = pool.map_rows(
        len(masks), lambda start, stop: _finalize_rows(moments, scale, masks, start, stop)
    )
    return build_result_array(FINALIZE_PROGRAM.fields, moments, masks, check_results(np.array(return_values)))


@jit_entry_point
def _finalize_rows(
    moments: MomentColumns, scale: int, null_masks: NullMaskArray, start: int, stop: int
) -> int:
    """Return the union of the rows' null masks, or an ErrorCode."""
    null_mask_union = 0
    for row_index in range(start, stop, VECTOR_SIZE):
        row_count = min(VECTOR_SIZE, stop - row_index)
        vector = MomentColumns(
            view_array(get_address(moments.n, row_index), row_count, np.float64),
            view_array(get_address(moments.mean, row_index), row_count, np.float64),
            view_array(get_address(moments.variance, row_index), row_count, np.float64),
            view_array(get_address(moments.mean_low, row_index), row_count, np.float64),
            view_array(get_address(moments.mean_residual, row_index), row_count, np.float64),
        )
        result = finalize_vector(
            vector, scale, view_array(get_address(null_masks, row_index), row_count, np.uint16)
        )
        if result < 0:
            return result
        null_mask_union |= result
    return null_mask_union
