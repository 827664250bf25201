"""The operations that `.gauss` expressions perform. `planner` plans them, and `udfs` executes them.

An operation is plain data, so a query plan that holds it can be pickled, and building one loads no numba.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import polars as pl

from gaussmle.core.catalog import FUNCTIONS, HOLISTIC_AGGREGATES
from gaussmle.core.double_double import DoubleDouble
from gaussmle.core.specs import FunctionSpec, HolisticAggregateSpec, Parameter, ParameterType

type Spec = FunctionSpec | HolisticAggregateSpec
type Constant = DoubleDouble[float] | bool | str
type ClosedInterval = Literal["right", "left", "both", "none"]
# A distance along a `by` column, such as `timedelta(days=7)`, "7d", "7i" or 7.
type Interval = timedelta | str | float


@dataclass(frozen=True)
class FitValues:
    """Aggregate values to a fit, or to one `field` of it. The inputs are values and optional weights."""

    field: str | None = None


@dataclass(frozen=True)
class MergeFits:
    """Aggregate fits to one fit."""


@dataclass(frozen=True)
class FunctionCall:
    """Call a function of the catalog. The inputs are the arguments that are not in `constants`, in order."""

    name: str
    constants: Mapping[str, Constant]

    @property
    def is_scalar(self) -> bool:
        spec = find_specs(self.name)[0]
        return isinstance(spec, FunctionSpec) and not spec.is_aggregate

    def get_column_parameters(self, spec: Spec) -> list[Parameter]:
        return [parameter for parameter in spec.parameters if parameter.name not in self.constants]

    def resolve_overload(self, input_types: Sequence[pl.DataType]) -> Spec:
        """Return the overload whose fit parameters best match the inputs that are structs."""
        overloads = find_specs(self.name)
        inputs = zip(self.get_column_parameters(overloads[0]), input_types, strict=True)
        struct_names = {parameter.name for parameter, dtype in inputs if isinstance(dtype, pl.Struct)}

        def count_matches(spec: Spec) -> int:
            return sum(
                (parameter.type == ParameterType.FIT) == (parameter.name in struct_names)
                for parameter in spec.parameters
            )

        return max(overloads, key=count_matches)


@dataclass(frozen=True)
class RowWindow:
    """Fit a frame per row, as in `kernels.window.Frames`. The inputs are values and optional weights."""

    start_offset: int
    stop_offset: int
    min_samples: int = 0


@dataclass(frozen=True)
class RangeWindow:
    """Fit a range along `by` per row. The inputs are values, `by` and optional weights."""

    window_size: Interval
    closed: ClosedInterval
    min_samples: int
    center: bool


@dataclass(frozen=True)
class ExponentialWindow:
    """Fit all earlier rows per row, with decaying weights. The inputs are values and an optional `by`."""

    half_life: Interval
    has_by: bool


type Window = RowWindow | RangeWindow | ExponentialWindow
type Operation = FitValues | MergeFits | FunctionCall | Window


@dataclass(frozen=True, eq=False)
class Call[Leaf]:
    """A tree of operations. Its leaves are the input expressions, or placeholders for them."""

    operation: Operation
    arguments: tuple[Call[Leaf] | Leaf, ...]
    partition_keys: tuple[Leaf, ...] = ()  # of `over`

    def get_leaves(self) -> list[Leaf]:
        leaves: list[Leaf] = []
        for argument in self.arguments:
            leaves += argument.get_leaves() if isinstance(argument, Call) else [argument]
        return [*leaves, *self.partition_keys]

    def replace_leaves[NewLeaf](self, leaves: Iterator[NewLeaf]) -> Call[NewLeaf]:
        """Consume an item of `leaves` for each leaf, in the order of `get_leaves`."""
        arguments = [
            argument.replace_leaves(leaves) if isinstance(argument, Call) else next(leaves)
            for argument in self.arguments
        ]
        return Call(self.operation, tuple(arguments), tuple(next(leaves) for _ in self.partition_keys))


@dataclass(frozen=True)
class Udf:
    """What one UDF in a query plan executes: an operation, or a tree with partition keys."""

    operation: Operation | Call[int]
    is_broadcast: tuple[bool, ...] = ()  # for each list input, whether a list of one item stands for all rows


def find_specs(name: str) -> list[Spec]:
    """Return the overloads of a function or aggregate. They have the same parameter names."""
    specs: list[Spec] = [*FUNCTIONS, *HOLISTIC_AGGREGATES]
    return [spec for spec in specs if spec.name == name]
