"""The entry point of the UDFs, which Polars calls on a batch of Series. Importing this module loads numba."""

import os
from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from gaussmle.adapters.polars_series import Segments, flatten_lists
from gaussmle.core.specs import FunctionSpec
from gaussmle.jit.types import Int64Array
from gaussmle.kernels.evaluate import evaluate_aggregate, evaluate_function
from gaussmle.kernels.parallel import ThreadPool
from gaussmle.kernels.segmented import fit_segments
from gaussmle.polars.arguments import export_arguments, export_inputs
from gaussmle.polars.operations import Call, FitValues, FunctionCall, MergeFits, Operation, Udf
from gaussmle.polars.over import evaluate_over
from gaussmle.polars.windows import evaluate_window


def execute_udf(udf: Udf, columns: Sequence[pl.Series]) -> pl.Series:
    """A scalar function gets one struct of its inputs. Any other operation gets a list column per input."""
    pool = ThreadPool(min(pl.thread_pool_size(), os.process_cpu_count() or 1))
    if isinstance(udf.operation, FunctionCall) and udf.operation.is_scalar:
        return pl.Series(_call_scalar_function(udf.operation, columns[0], pool))
    return pl.Series(_evaluate_segments(udf.operation, flatten_lists(columns, udf.is_broadcast), pool))


def _call_scalar_function(call: FunctionCall, packed_inputs: pl.Series, pool: ThreadPool) -> pa.Array:
    columns = packed_inputs.struct.unnest().get_columns()
    spec = call.resolve_overload([column.dtype for column in columns])
    assert isinstance(spec, FunctionSpec)
    return evaluate_function(spec, export_arguments(call, spec, columns), len(packed_inputs), pool)


def _evaluate_segments(operation: Operation | Call[int], segments: Segments, pool: ThreadPool) -> pa.Array:
    """Return a result per segment: an aggregate, or a list with an item per row."""
    columns, offsets = segments
    match operation:
        case FitValues(field=str(field)):
            return fit_segments(export_inputs(*columns), offsets, pool).field(field)
        case FitValues() | MergeFits():
            return fit_segments(export_inputs(*columns), offsets, pool)
        case FunctionCall():
            spec = operation.resolve_overload([column.dtype for column in columns])
            return evaluate_aggregate(spec, export_arguments(operation, spec, columns), offsets, pool)
        case Call():
            return _build_list_array(evaluate_over(operation, segments, pool), offsets)
        case _:
            return _build_list_array(evaluate_window(operation, segments, pool), offsets)


def _build_list_array(items: pa.Array, offsets: Int64Array) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(pa.large_list(items.type), len(offsets) - 1, buffers, children=[items])
