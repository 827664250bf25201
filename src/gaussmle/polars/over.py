"""Evaluates a tree of fits and scalar functions over partition keys.

The keys are factorized once. A result stays at one row per group for as long as possible: a scalar function
reads it through each row's group id, and only the root of the tree is gathered to the rows.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from gaussmle.adapters.polars import export_key
from gaussmle.adapters.polars_series import Segments
from gaussmle.core.specs import FunctionSpec
from gaussmle.kernels.arrow import from_numpy, to_chunked_array
from gaussmle.kernels.evaluate import GroupLookup, evaluate_function
from gaussmle.kernels.factorize.group_ids import GroupIds, compute_group_ids
from gaussmle.kernels.finalize import finalize_fits
from gaussmle.kernels.gather import gather_results
from gaussmle.kernels.groupby import aggregate_by_key
from gaussmle.kernels.parallel import ThreadPool
from gaussmle.polars.arguments import export_arguments, export_inputs
from gaussmle.polars.operations import Call, FitValues, FunctionCall


class _Result(NamedTuple):
    array: pa.Array
    is_per_group: bool


class _Operand(NamedTuple):
    series: pl.Series
    is_per_group: bool


def evaluate_over(call: Call[int], segments: Segments, pool: ThreadPool) -> pa.Array:
    """Return a result per row. The leaves of `call` are indices of `segments.columns`.

    Several segments are the groups of an enclosing `group_by` or `over`, which the partitions subdivide.
    """
    key_columns = [segments.columns[index] for index in call.partition_keys]
    keys = [export_key(column, column.name) for column in key_columns]
    segment_lengths = np.diff(segments.offsets)
    if len(segment_lengths) > 1:
        segment_ids = np.repeat(np.arange(len(segment_lengths), dtype=np.uint32), segment_lengths)
        keys.append(to_chunked_array(from_numpy(segment_ids)))
    groups = compute_group_ids(keys, pool)
    result = _TreeEvaluator(segments.columns, groups, pool).evaluate_call(call)
    return gather_results(result.array, groups.ids, pool) if result.is_per_group else result.array


class _TreeEvaluator:
    def __init__(self, columns: list[pl.Series], groups: GroupIds, pool: ThreadPool) -> None:
        self._columns = columns
        self._groups = groups
        self._pool = pool

    def evaluate_call(self, call: Call[int]) -> _Result:
        operands = [self._evaluate_operand(node) for node in call.arguments]
        if isinstance(call.operation, FunctionCall):
            return self._call_function(call.operation, operands)
        fits = self._fit_groups(operands)
        field = call.operation.field if isinstance(call.operation, FitValues) else None
        return _Result(fits.field(field) if field else fits, is_per_group=True)

    def _evaluate_operand(self, node: Call[int] | int) -> _Operand:
        if isinstance(node, int):
            return _Operand(self._columns[node], is_per_group=False)
        result = self.evaluate_call(node)
        name = self._columns[node.get_leaves()[0]].name
        return _Operand(pl.Series(name, result.array), result.is_per_group)

    def _fit_groups(self, operands: list[_Operand]) -> pa.StructArray:
        """Return a fit per group, in the order of the group ids."""
        group_ids = self._groups.ids
        # A per-group operand, as in `x.fit(weights=w.mean())`, is broadcast to the group's rows.
        inputs = export_inputs(
            *(series.gather(group_ids) if is_per_group else series for series, is_per_group in operands)
        )
        grouped = aggregate_by_key([to_chunked_array(from_numpy(group_ids))], [inputs], self._pool)
        fits = finalize_fits(grouped.moments[0], inputs.scale, self._pool)
        result_ids = grouped.keys[0].to_numpy()
        if (result_ids[1:] > result_ids[:-1]).all():
            return fits
        return fits.take(from_numpy(np.argsort(result_ids)))

    def _call_function(self, call: FunctionCall, operands: list[_Operand]) -> _Result:
        columns = [operand.series for operand in operands]
        spec = call.resolve_overload([column.dtype for column in columns])
        assert isinstance(spec, FunctionSpec)
        arguments = export_arguments(call, spec, columns)
        if all(operand.is_per_group for operand in operands):
            results = evaluate_function(spec, arguments, self._groups.group_count, self._pool)
            return _Result(results, is_per_group=True)
        parameters = zip(call.get_column_parameters(spec), operands, strict=True)
        per_group_names = {parameter.name for parameter, operand in parameters if operand.is_per_group}
        lookup = GroupLookup(self._groups.ids, per_group_names)
        results = evaluate_function(spec, arguments, len(self._groups.ids), self._pool, lookup)
        return _Result(results, is_per_group=False)
