"""The moments of many groups as columns, which are finalized in place into the fields of fits."""

from typing import NamedTuple

import numpy as np

from gaussmle.core.moments import Moments, clamp_underflow
from gaussmle.core.schema import FINALIZE_PROGRAM
from gaussmle.jit.buffers import fill_array
from gaussmle.jit.codegen import create_row_loop
from gaussmle.jit.decorators import jit_function, jit_inline
from gaussmle.jit.intrinsics import allocate_on_stack, get_address
from gaussmle.jit.types import Float64Array, NullMaskArray
from gaussmle.kernels.conversion import POWERS_OF_TEN, divide_by_power_of_ten

_evaluate_finalize_program = create_row_loop(FINALIZE_PROGRAM)


class MomentColumns(NamedTuple):
    """One row per group, with the mean unrounded in three parts. An empty group has an `n` of 0.

    The columns are in the order of FINALIZE_PROGRAM's inputs.
    """

    n: Float64Array
    mean: Float64Array
    variance: Float64Array
    mean_low: Float64Array
    mean_residual: Float64Array


@jit_inline
def write_moments(columns: MomentColumns, group_index: int, moments: Moments) -> None:
    index = np.uint64(group_index)
    columns.n[index] = moments.n
    columns.mean[index] = moments.mean
    columns.variance[index] = clamp_underflow(moments.m2 / moments.n, moments.m2) if moments.m2 else 0.0
    columns.mean_low[index] = moments.mean_low
    columns.mean_residual[index] = moments.mean_residual


@jit_function
def finalize_vector(columns: MomentColumns, scale: int, null_masks: NullMaskArray) -> int:
    """Overwrite `columns` with FIT_FIELDS, in order. The moments are in units of `10**-scale`.

    `null_masks` and the return value are those of `create_row_loop`.
    """
    power = POWERS_OF_TEN[scale, 0]
    if scale:
        for index in range(len(null_masks)):
            mean, mean_low = divide_by_power_of_ten(
                columns.mean[index], columns.mean_low[index], columns.mean_residual[index], scale
            )
            columns.mean[index] = mean
            columns.mean_low[index] = mean_low
            columns.variance[index] = columns.variance[index] / power / power
    fill_array(columns.mean_residual, 1 / power)  # the program's last input is the unit
    addresses = allocate_on_stack(len(columns), np.int64)
    for column_index in range(len(columns)):
        addresses[column_index] = get_address(columns[column_index], 0)
    address_table = get_address(addresses, 0)
    return _evaluate_finalize_program(
        len(null_masks), address_table, address_table, get_address(null_masks, 0)
    )
