"""Plans a tree of operations as a Polars expression, once the types of its inputs are known.

Polars has no reduction that Python can define. So an aggregate collects each group into a list, and an
elementwise UDF passes a batch of those lists to the kernel. A UDF that is not elementwise would be called
once per group. Windows and `over` are planned likewise: their UDFs return lists, which are then exploded.

`import gaussmle` loads neither numpy nor pyarrow, and planning loads no numba. The imports that would are
inside the functions, which Polars calls on its own threads.
"""

from collections.abc import Sequence
from functools import partial
from itertools import count, repeat

import polars as pl

from gaussmle.core.ir import ResultFields
from gaussmle.core.schema import FINALIZE_PROGRAM
from gaussmle.core.specs import HolisticAggregateSpec, ParameterType
from gaussmle.polars.analysis import Shape, TypedExpr, analyze_expression, can_run_over_on_kernel, hoist_over
from gaussmle.polars.operations import (
    Call,
    ExponentialWindow,
    FitValues,
    FunctionCall,
    MergeFits,
    Operation,
    RangeWindow,
    Udf,
    Window,
)

type PolarsInputs = list[tuple[pl.Expr, pl.DataType]]

# A UDF can have a hint as an extra input, which it ignores. Each relies on a detail of Polars' optimizer, and
# tests/polars/test_plans.py checks that it still has its effect.
#
# For `over`, the streaming engine would join each group's unordered list to all of the group's rows, which
# takes quadratic memory. It does not choose that plan for an expression with a constant aggregate.
_NO_JOIN_HINT = pl.lit(0).max()
# Polars assumes that an elementwise UDF cannot fail, so it would evaluate one in a filter on rows that an
# earlier filter or join drops. It treats `list.get` as fallible.
_FALLIBLE_HINT = pl.concat_list(pl.lit(0)).list.get(0)


def build_expression(call: Call[pl.Expr]) -> pl.Expr:
    """Apply `call` to each column that its inputs expand to. A result has the name of its first input."""
    return pl.pipe_with_dtype(call.get_leaves(), partial(_resolve_schema, call.replace_leaves(repeat(None))))


def _resolve_schema(template: Call[None], inputs: PolarsInputs) -> pl.Expr:
    """Defer planning once more, to obtain the types of the columns that `inputs` read."""
    column_names = dict.fromkeys(name for expr, _ in inputs for name in expr.meta.root_names())
    if not column_names:
        return _plan_tree(template, inputs, pl.Schema())

    def plan_with_schema(packed_columns: PolarsInputs) -> pl.Expr:
        ((_, struct_type),) = packed_columns
        return _plan_tree(template, inputs, pl.Schema(struct_type))  # type: ignore[arg-type]

    return pl.pipe_with_dtype([pl.struct(pl.selectors.by_name(*column_names))], plan_with_schema)


def _plan_tree(template: Call[None], inputs: PolarsInputs, schema: pl.Schema) -> pl.Expr:
    call = template.replace_leaves(analyze_expression(expr, dtype, schema) for expr, dtype in inputs)
    return _plan_call(call, schema).expr


def _plan_call(call: Call[TypedExpr], schema: pl.Schema) -> TypedExpr:
    inputs = [_plan_call(item, schema) if isinstance(item, Call) else item for item in call.arguments]
    result_type = _check_types(call.operation, inputs)
    if can_run_over_on_kernel(window_call := hoist_over(call)):
        result = _map_rows(window_call.replace_leaves(count()), window_call.get_leaves(), result_type)
    else:
        result = _plan_operation(call.operation, inputs, result_type)
        if call.partition_keys:
            result = result.over(key.expr for key in call.partition_keys)
    return analyze_expression(result.alias(inputs[0].name), result_type, schema)


def _plan_operation(operation: Operation, inputs: Sequence[TypedExpr], result_type: pl.DataType) -> pl.Expr:
    match operation:
        case FitValues():
            return _map_values(operation, inputs, result_type)
        case MergeFits():
            return _map_lists(operation, inputs, result_type)
        case FunctionCall() if operation.is_scalar:
            # Within groups, Polars would call a UDF of an aggregate and a column once per group.
            packed_inputs = pl.struct(column.expr.alias(str(index)) for index, column in enumerate(inputs))
            return _map_batches(Udf(operation), [packed_inputs], result_type, hint=_FALLIBLE_HINT)
        case FunctionCall():
            spec = operation.resolve_overload([column.dtype for column in inputs])
            map_aggregate = _map_values if isinstance(spec, HolisticAggregateSpec) else _map_lists
            return map_aggregate(operation, inputs, result_type)
        case _:
            if all(column.shape == Shape.CONSTANT for column in inputs):
                values = inputs[0]._replace(expr=pl.repeat(inputs[0].expr, pl.len()), shape=Shape.OTHER)
                inputs = [values, *inputs[1:]]
            return _map_rows(operation, inputs, result_type)


def _map_values(operation: Operation, inputs: Sequence[TypedExpr], result_type: pl.DataType) -> pl.Expr:
    """Plan an aggregate of numbers. An ordered list would send a `group_by` to the in-memory engine.

    Several inputs need ordered lists: unordered ones may differ in order, and one of structs is very slow.
    """
    if len(inputs) > 1 or inputs[0].is_broadcast:
        return _map_lists(operation, inputs, result_type)
    values = inputs[0].expr.implode(maintain_order=False)
    return _map_batches(Udf(operation, is_broadcast=(False,)), [values], result_type, hint=_NO_JOIN_HINT)


def _map_rows(
    operation: Window | Call[int], inputs: Sequence[TypedExpr], result_type: pl.DataType
) -> pl.Expr:
    return _map_lists(operation, inputs, pl.List(result_type)).explode(empty_as_null=False)


def _map_lists(
    operation: Operation | Call[int], inputs: Sequence[TypedExpr], result_type: pl.DataType
) -> pl.Expr:
    udf = Udf(operation, is_broadcast=tuple(column.is_broadcast for column in inputs))
    return _map_batches(udf, [column.expr.implode() for column in inputs], result_type)


def _map_batches(
    udf: Udf, inputs: Sequence[pl.Expr], result_type: pl.DataType, hint: pl.Expr | None = None
) -> pl.Expr:
    function = partial(_execute_udf, udf, len(inputs))
    return pl.map_batches(
        [*inputs] if hint is None else [*inputs, hint], function, result_type, is_elementwise=True
    )


def _execute_udf(udf: Udf, input_count: int, columns: Sequence[pl.Series]) -> pl.Series:
    from gaussmle.polars import udfs

    return udfs.execute_udf(udf, columns[:input_count])


def _check_types(operation: Operation, inputs: Sequence[TypedExpr]) -> pl.DataType:
    """Raise an error unless `operation` accepts `inputs`, and return the type of its result."""
    fit_type = _build_result_type(FINALIZE_PROGRAM.fields)
    match operation:
        case FitValues(field=field):
            _require_numbers(inputs)
            return pl.Float64() if field else fit_type
        case MergeFits():
            _require_type(inputs[0], ParameterType.FIT)
        case FunctionCall():
            spec = operation.resolve_overload([column.dtype for column in inputs])
            for parameter, column in zip(operation.get_column_parameters(spec), inputs, strict=True):
                _require_type(column, parameter.type)
            return _build_result_type(spec.fields)
        case _:
            _check_window_types(operation, inputs)
    return fit_type


def _check_window_types(window: Window, inputs: Sequence[TypedExpr]) -> None:
    from gaussmle.adapters.polars_series import is_fit
    from gaussmle.polars import temporal

    values, *weights = inputs
    match window:
        case RangeWindow():
            by = weights.pop(0)
            temporal.validate_window_size(window, by.name, by.dtype)
        case ExponentialWindow(has_by=True):
            by = weights.pop(0)
            temporal.validate_half_life(window.half_life, by.name, by.dtype)
    if weights or not is_fit(values.dtype):
        _require_numbers([values, *weights])


def _require_type(column: TypedExpr, parameter_type: ParameterType) -> None:
    from gaussmle.adapters.polars_series import require_fit, require_numeric

    if parameter_type == ParameterType.FIT:
        require_fit(column.name, column.dtype)
    else:
        require_numeric(column.name, column.dtype)


def _require_numbers(columns: Sequence[TypedExpr]) -> None:
    for column in columns:
        _require_type(column, ParameterType.NUMBER)


def _build_result_type(fields: ResultFields) -> pl.DataType:
    if not fields:
        return pl.Float64()
    return pl.Struct({name: pl.Int64 if is_integer else pl.Float64 for name, is_integer in fields.items()})
