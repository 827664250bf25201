"""The expressions that `.gauss` methods return."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import polars as pl
from polars._typing import IntoExpr, WindowMappingStrategy

from gaussmle.polars.operations import Call, Operation
from gaussmle.polars.planner import build_expression


class CallExpr(pl.Expr):
    """An expression that keeps its tree of operations, so that `over` can pass its keys to the kernel.

    Any other method of Polars returns a plain expression.
    """

    def __init__(self, call: Call[pl.Expr]) -> None:
        self._call = call
        self._pyexpr = build_expression(call)._pyexpr

    @classmethod
    def from_operation(cls, operation: Operation, inputs: Iterable[pl.Expr]) -> Self:
        arguments = (expr._call if isinstance(expr, CallExpr) else expr for expr in inputs)
        return cls(Call(operation, tuple(arguments)))

    @classmethod
    def _from_pyexpr(cls, pyexpr: Any) -> pl.Expr:
        return pl.Expr._from_pyexpr(pyexpr)

    def __reduce__(self) -> tuple[type[Self], tuple[Call[pl.Expr]]]:
        return type(self), (self._call,)

    def over(
        self,
        partition_by: IntoExpr | Iterable[IntoExpr] | None = None,
        *more_exprs: IntoExpr,
        order_by: IntoExpr | Iterable[IntoExpr] | None = None,
        mapping_strategy: WindowMappingStrategy = "group_to_rows",
        **options: Any,
    ) -> pl.Expr:
        """Compute this expression over the given groups, with the parameters and results of `Expr.over`."""
        keys = _parse_keys(partition_by, more_exprs)
        is_plain_over = order_by is None and mapping_strategy == "group_to_rows" and not options
        if keys and is_plain_over and not self._call.partition_keys:
            return CallExpr(replace(self._call, partition_keys=keys))
        return super().over(
            partition_by, *more_exprs, order_by=order_by, mapping_strategy=mapping_strategy, **options
        )


def _parse_keys(partition_by: object, more_keys: tuple[object, ...]) -> tuple[pl.Expr, ...]:
    """Return the keys if all are names or expressions. Polars parses any other form."""
    is_sequence = isinstance(partition_by, list | tuple) and not more_keys
    items = partition_by if is_sequence else (partition_by, *more_keys)
    keys = [pl.col(item) if isinstance(item, str) else item for item in items]  # type: ignore[attr-defined]
    return tuple(keys) if all(isinstance(key, pl.Expr) for key in keys) else ()
