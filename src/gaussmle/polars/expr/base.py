"""The base class of the namespace's methods, and the parsing of their arguments."""

from decimal import Decimal

import polars as pl

from gaussmle.core.double_double import DoubleDouble
from gaussmle.core.specs import Parameter, ParameterType
from gaussmle.errors import format_value
from gaussmle.polars.call_expr import CallExpr
from gaussmle.polars.operations import Constant, FunctionCall, Operation, find_specs
from gaussmle.validation import is_number, validate_choice, validate_flag

# A string is a column name.
type IntoColumn = pl.Expr | str
type IntoExpr = IntoColumn | float | Decimal


class NamespaceBase:
    def __init__(self, expr: pl.Expr) -> None:
        self._expr = expr

    @property
    def expr(self) -> pl.Expr:
        """The expression that this namespace belongs to.

        For `gaussmle.gauss()`, it packs a frame's flat columns as a fit, in a struct named `fit`.

        Examples
        --------
        >>> flat = pl.DataFrame({"n": [2], "mean": [2.0], "variance": [1.0]})
        >>> flat.select(gaussmle.gauss().expr).to_dicts()
        [{'fit': {'n': 2, 'mean': 2.0, 'variance': 1.0}}]
        """
        return self._expr

    def _apply_operation(self, operation: Operation, *other_inputs: pl.Expr) -> pl.Expr:
        return CallExpr.from_operation(operation, [self._expr, *other_inputs])

    def _call_function(self, name: str, *arguments: object) -> pl.Expr:
        """Call a function of the catalog. This expression is its first argument."""
        constants = {}
        other_inputs = []
        # A function has several overloads only if a fit may also be a number, and that overload comes last.
        for parameter, argument in zip(find_specs(name)[-1].parameters[1:], arguments, strict=True):
            constant = _parse_constant(parameter, argument)
            if constant is None:
                other_inputs.append(parse_expression(parameter.name, argument))
            else:
                constants[parameter.name] = constant
        return self._apply_operation(FunctionCall(name, constants), *other_inputs)


def parse_weights(weights: IntoExpr | None) -> list[pl.Expr]:
    return [] if weights is None else [parse_expression("weights", weights)]


def parse_column(name: str, value: object) -> pl.Expr:
    if not isinstance(value, pl.Expr | str | pl.Series):
        raise TypeError(f"{name} must be a column name or an expression, got {format_value(value)}")
    return parse_expression(name, value)


def parse_expression(name: str, value: object) -> pl.Expr:
    if isinstance(value, pl.Expr):
        return value
    if isinstance(value, str):
        return pl.col(value)
    if value is None or isinstance(value, pl.Series):
        return pl.lit(value)
    if is_number(value):
        return pl.lit(float(value)).alias(name)
    raise TypeError(f"{name} must be a number, a column name or an expression, got {format_value(value)}")


def _parse_constant(parameter: Parameter, value: object) -> Constant | None:
    """Validate a constant argument and convert it for the kernel. Return None for any other `value`."""
    match parameter.type:
        case ParameterType.FLAG:
            return validate_flag(parameter.name, value)
        case ParameterType.CHOICE:
            return validate_choice(parameter.name, value, parameter.choices)
        case ParameterType.FIT:
            return None
        case ParameterType.DOUBLE_DOUBLE if isinstance(value, bool):
            value = int(value)
    if not is_number(value):
        return None
    if parameter.is_invalid and parameter.is_invalid(float(value)):
        raise ValueError(f"{parameter.message}, got {value!r}")
    return DoubleDouble.from_number(value)
