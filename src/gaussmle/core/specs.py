"""The types with which `catalog` declares functions."""

from collections.abc import Callable, Iterator
from enum import Enum
from itertools import count, islice, pairwise
from typing import Any, NamedTuple

from gaussmle.core.distribution import Choice
from gaussmle.core.double_double import DoubleDouble
from gaussmle.core.ir import (
    MAX_FIELDS,
    MAX_INPUTS,
    REDUCTIONS,
    Check,
    CheckedResult,
    Node,
    Program,
    ResultFields,
    Value,
    input_node,
    where,
)
from gaussmle.core.model_comparison import FitSet
from gaussmle.core.schema import Fit, is_invalid_fit
from gaussmle.errors import ErrorCode

type Formula = Callable[..., Node | CheckedResult]


class ParameterType(Enum):
    """How an argument maps to a program's float64 inputs."""

    NUMBER = "number"  # its nearest float
    DOUBLE_DOUBLE = "double-double"  # the two floats of a `DoubleDouble`
    FIT = "fit"  # the four floats of a `Fit`
    FLAG = "flag"  # 0 or 1
    CHOICE = "choice"  # the index of a string in `choices`


_INPUT_COUNTS = {ParameterType.DOUBLE_DOUBLE: len(DoubleDouble._fields), ParameterType.FIT: len(Fit._fields)}


class Parameter(NamedTuple):
    name: str
    type: ParameterType
    default: float | str | None = None
    choices: tuple[str, ...] = ()
    is_invalid: Callable[[Any], Any] | None = None  # takes a float, a numpy array or a `Node`
    error: ErrorCode = ErrorCode.OK  # for a value that `is_invalid`
    is_null_empty: bool = False  # whether a null fit reads as the empty fit, which then reaches the formula

    @property
    def input_count(self) -> int:
        return _INPUT_COUNTS.get(self.type, 1)

    @property
    def message(self) -> str:
        """The requirement that an invalid number or an unknown choice violates."""
        if self.choices:
            return f"{self.name} must be one of {', '.join(self.choices)}"
        return self.error.message


class FunctionSpec:
    """A scalar function of a fit and further arguments, or an aggregate of fits with constant options.

    The program's inputs are those of `parameters`, in order, and the first parameter is the fit. An aggregate
    skips a null fit, which a back end may pass as all zeros. A scalar function of a null or empty fit is
    null, unless `is_null_empty`, which applies to each of its fits.
    """

    def __init__(
        self,
        name: str,
        formula: Formula,
        *parameters: Parameter,
        is_aggregate: bool = False,
        is_null_empty: bool = False,
    ) -> None:
        self.name = name
        self.is_aggregate = is_aggregate
        self.parameters = tuple(
            parameter._replace(is_null_empty=is_null_empty and parameter.type == ParameterType.FIT)
            for parameter in (Parameter("fit", ParameterType.FIT), *parameters)
        )
        self.doc = formula.__doc__
        self.program = self._build_program(formula)
        self.fields = self.program.fields
        validate_spec(self)

    def _build_program(self, formula: Formula) -> Program:
        inputs = map(input_node, count())
        arguments = [_build_argument(parameter, inputs) for parameter in self.parameters]
        fit, *other_arguments = arguments
        result = formula(FitSet(*fit) if self.is_aggregate else fit, *other_arguments)  # type: ignore[misc]
        result_checks = []
        if isinstance(result, CheckedResult):
            result_checks.append(result.check)
            result = result.result
        checks = []
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            if isinstance(argument, Fit):
                checks.append(Check(is_invalid_fit(argument.n, argument.variance), ErrorCode.INVALID_FIT))
                if not self.is_aggregate and not parameter.is_null_empty:
                    result = where(argument.n > 0, result)
            elif parameter.is_invalid:
                checks.append(Check(parameter.is_invalid(argument), parameter.error))
        input_count = sum(parameter.input_count for parameter in self.parameters)
        return Program(f"{self.name}_{formula.__name__}", input_count, result, (*checks, *result_checks))


class HolisticAggregateSpec(NamedTuple):
    """An aggregate that needs all of a group's values at once. `kernels.holistic` has its implementation.

    Each parameter is a column of double-doubles. A null is replaced by the column's entry in `if_null`; where
    that is None, the row is dropped. A column with a default is optional.
    """

    name: str
    parameters: tuple[Parameter, ...]
    if_null: tuple[float | None, ...]
    field_names: tuple[str, ...]

    @property
    def fields(self) -> ResultFields:
        return dict.fromkeys(self.field_names, False)


def validate_spec(spec: FunctionSpec) -> None:
    """Raise a ValueError if some back end could not run the function."""
    if violation := next(_find_violations(spec), None):
        raise ValueError(f"function {spec.name!r} cannot be declared: {violation}")


def _find_violations(spec: FunctionSpec) -> Iterator[str]:
    if spec.program.input_count > MAX_INPUTS or len(spec.fields) > MAX_FIELDS:
        yield f"it may have at most {MAX_INPUTS} inputs and {MAX_FIELDS} result fields"
    if any(left.default is not None and right.default is None for left, right in pairwise(spec.parameters)):
        yield "parameters with defaults must come last"
    for parameter in spec.parameters[1:]:
        if parameter.input_count > 1 and parameter.default is not None:
            yield f"{parameter.name} has type {parameter.type.name}, which takes no default"
        if parameter.type == ParameterType.CHOICE and parameter.default not in (None, *parameter.choices):
            yield f"the default of {parameter.name} is not one of its choices"
        if parameter.is_invalid and parameter.type != ParameterType.NUMBER:
            yield f"{parameter.name} has type {parameter.type.name}, which takes no is_invalid rule"
        if spec.is_aggregate and parameter.type not in (ParameterType.FLAG, ParameterType.CHOICE):
            yield "an aggregate takes only flags and choices"
    if spec.is_aggregate and _reads_fit_outside_reduction(spec.program.result):
        yield "an aggregate may read its fits only inside a reduction"


def _build_argument(parameter: Parameter, inputs: Iterator[Node]) -> Fit | DoubleDouble[Node] | Choice | Node:
    nodes = list(islice(inputs, parameter.input_count))
    match parameter.type:
        case ParameterType.FIT:
            return Fit(*nodes)
        case ParameterType.DOUBLE_DOUBLE:
            return DoubleDouble(*nodes)
        case ParameterType.CHOICE:
            return {choice: nodes[0] == index for index, choice in enumerate(parameter.choices)}
        case ParameterType.FLAG:
            return nodes[0] > 0
        case ParameterType.NUMBER:
            return nodes[0]


def _reads_fit_outside_reduction(value: Value) -> bool:
    if not isinstance(value, Node) or value.operation in REDUCTIONS:
        return False
    is_fit_field = value.operation == "input" and value.label < len(Fit._fields)
    return is_fit_field or any(map(_reads_fit_outside_reduction, value.operands))
