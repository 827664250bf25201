"""Static analysis: which rows an input reads, and whether the kernel can evaluate an `over`."""

from dataclasses import replace
from enum import Enum, IntEnum, auto
from typing import NamedTuple

import polars as pl
from polars.datatypes import unpack_dtypes

from gaussmle.polars.operations import Call, FitValues, FunctionCall, MergeFits, Operation


class Shape(Enum):
    CONSTANT = auto()  # one value, which reads no row
    AGGREGATE = auto()  # one value, which may read all rows
    ELEMENTWISE = auto()  # a value per row, which reads only that row
    OTHER = auto()


class TypedExpr(NamedTuple):
    expr: pl.Expr
    dtype: pl.DataType
    shape: Shape

    @property
    def name(self) -> str:
        return self.expr.meta.output_name(raise_if_undetermined=False) or ""

    @property
    def is_broadcast(self) -> bool:
        """Whether a single value stands for all rows, unlike a column that happens to have one row."""
        is_scalar = self.shape in (Shape.CONSTANT, Shape.AGGREGATE)
        return is_scalar or self.expr.meta.is_literal(allow_aliasing=True)


class _Granularity(IntEnum):
    """What a value depends on under `over`. A scalar function has the maximum of its arguments."""

    CONSTANT = auto()
    GROUP = auto()
    ROW = auto()
    UNSUPPORTED = auto()


_LEAF_GRANULARITIES = {Shape.CONSTANT: _Granularity.CONSTANT, Shape.ELEMENTWISE: _Granularity.ROW}


def analyze_expression(expr: pl.Expr, dtype: pl.DataType, schema: pl.Schema) -> TypedExpr:
    try:
        is_separable = expr.meta.is_row_separable(schema=schema)
        if expr.meta.is_scalar(schema=schema):
            shape = Shape.CONSTANT if is_separable else Shape.AGGREGATE
        elif is_separable and expr.meta.is_length_preserving(schema=schema):
            shape = Shape.ELEMENTWISE
        else:
            shape = Shape.OTHER
    except pl.exceptions.PolarsError:  # `pl.field` and `pl.element` cannot be resolved outside their context
        shape = Shape.OTHER
    return TypedExpr(expr, dtype, shape)


def hoist_over(call: Call[TypedExpr]) -> Call[TypedExpr]:
    """Rewrite `f(fit.over(keys), x)` as `f(fit, x).over(keys)`, or return `call` if it has another form.

    The two are equivalent if the result satisfies `can_run_over_on_kernel`.
    """
    if call.partition_keys or not _is_scalar_function(call.operation):
        return call
    arguments = [hoist_over(item) if isinstance(item, Call) else item for item in call.arguments]
    key_lists = [item.partition_keys for item in arguments if isinstance(item, Call)]
    if not key_lists or not all(keys and _are_same_keys(keys, key_lists[0]) for keys in key_lists):
        return call
    inner_arguments = (
        replace(item, partition_keys=()) if isinstance(item, Call) else item for item in arguments
    )
    return Call(call.operation, tuple(inner_arguments), key_lists[0])


def can_run_over_on_kernel(call: Call[TypedExpr]) -> bool:
    """The kernel gets inputs that are evaluated outside the groups, so none may read other rows."""
    if not call.partition_keys or not all(map(_is_supported_key, call.partition_keys)):
        return False
    return _infer_granularity(replace(call, partition_keys=())) in (_Granularity.GROUP, _Granularity.ROW)


def _infer_granularity(node: Call[TypedExpr] | TypedExpr) -> _Granularity:
    if not isinstance(node, Call):
        return _LEAF_GRANULARITIES.get(node.shape, _Granularity.UNSUPPORTED)
    if node.partition_keys:
        return _Granularity.UNSUPPORTED
    granularity = max(map(_infer_granularity, node.arguments))
    if _is_scalar_function(node.operation):
        return granularity
    is_fit = isinstance(node.operation, FitValues | MergeFits)
    return _Granularity.GROUP if is_fit and granularity == _Granularity.ROW else _Granularity.UNSUPPORTED


def _is_scalar_function(operation: Operation) -> bool:
    return isinstance(operation, FunctionCall) and operation.is_scalar


def _is_supported_key(key: TypedExpr) -> bool:
    """Python objects, and some maps, cannot be exported to Arrow."""
    nested_types = unpack_dtypes(key.dtype, include_compound=True)
    return key.shape in _LEAF_GRANULARITIES and not any(
        dtype in (pl.Object, pl.Map) for dtype in nested_types
    )


def _are_same_keys(left: tuple[TypedExpr, ...], right: tuple[TypedExpr, ...]) -> bool:
    return len(left) == len(right) and all(a.expr.meta.eq(b.expr) for a, b in zip(left, right, strict=True))
