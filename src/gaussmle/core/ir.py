"""An expression IR for formulas. `jit.codegen` compiles it with LLVM, and `sql.printer` prints it as SQL.

A formula never computes with a null. It guards a division or a logarithm with `where`, which evaluates only
the selected branch. NaN compares greater than every number, as it does in DuckDB.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from gaussmle.errors import ErrorCode

# The back ends allocate fixed buffers for this many inputs and result fields.
MAX_INPUTS = 16
MAX_FIELDS = 15

# Operations that reduce their first operand over the fits of a group. The second operand is a fit's n.
REDUCTIONS = ("sum", "arg_max")

# The default of a numeric parameter that is optional, and that has no meaningful default.
NOT_GIVEN = -math.inf

# An operand: a node, a constant, or None for null.
type Value = Node | float | None
# The name of each field of a struct, and whether it is an int64 rather than a float64.
type ResultFields = dict[str, bool]


def _create_operator(symbol: str) -> Callable[[Node, object], Node]:
    return lambda self, other: Node(symbol, self, other)


def _create_reflected_operator(symbol: str) -> Callable[[Node, object], Node]:
    return lambda self, other: Node(symbol, other, self)


class Node:
    """An operation on operands.

    `label` is an input's index, a struct's field names, or the name of a special function.
    """

    def __init__(self, operation: str, *operands: Any, label: Any = None) -> None:
        self.operation = operation
        self.operands: tuple[Value, ...] = operands
        self.label = label

    __add__ = _create_operator("+")
    __sub__ = _create_operator("-")
    __mul__ = _create_operator("*")
    __truediv__ = _create_operator("/")
    __radd__ = _create_reflected_operator("+")
    __rsub__ = _create_reflected_operator("-")
    __rmul__ = _create_reflected_operator("*")
    __rtruediv__ = _create_reflected_operator("/")
    __lt__ = _create_operator("<")
    __le__ = _create_operator("<=")
    __gt__ = _create_operator(">")
    __ge__ = _create_operator(">=")
    __eq__ = _create_operator("=")  # type: ignore[assignment]
    __ne__ = _create_operator("<>")  # type: ignore[assignment]
    __and__ = _create_operator("AND")
    __or__ = _create_operator("OR")

    def __neg__(self) -> Node:
        return -1.0 * self

    def __abs__(self) -> Node:
        return Node("abs", self)


def input_node(index: int) -> Node:
    """Build a reference to a program's input. All inputs are float64."""
    return Node("input", label=index)


def where(condition: Node, if_true: Value, if_false: Value = None) -> Node:
    return Node("where", condition, if_true, if_false)


def struct(**fields: Value) -> Node:
    return Node("struct", *fields.values(), label=tuple(fields))


def log(x: Value) -> Node:
    return Node("log", x)


def sqrt(x: Value) -> Node:
    return Node("sqrt", x)


def to_integer(x: Value) -> Node:
    """Mark a result field as an int64."""
    return Node("integer", x)


def call_special(name: str, *arguments: Value) -> Node:
    """Build a call of `scipy.special.<name>`."""
    return Node("special", *arguments, label=name)


def maximum(a: Node, b: Node | float) -> Node:
    """Build the larger operand. `b` must not be NaN unless `a` is."""
    return where(a < b, b, a)


def minimum(a: Node, b: Node) -> Node:
    """Build the smaller operand. Neither may be NaN unless both are."""
    return where(b < a, b, a)


def is_non_finite(x: Node) -> Node:
    return abs(x) >= math.inf


def walk_postorder(*roots: Value) -> Iterator[Node]:
    """Yield each node once, after its operands."""
    visited_ids = set()

    def visit_node(value: Value) -> Iterator[Node]:
        if isinstance(value, Node) and id(value) not in visited_ids:
            visited_ids.add(id(value))
            for operand in value.operands:
                yield from visit_node(operand)
            yield value

    for root in roots:
        yield from visit_node(root)


def get_result_fields(value: Value) -> ResultFields:
    """Return the fields of a struct, or no fields for a scalar."""
    if not isinstance(value, Node) or value.operation not in ("where", "struct"):
        return {}
    if value.operation == "where":
        _, if_true, if_false = value.operands
        return get_result_fields(if_true) or get_result_fields(if_false)
    is_integer = (isinstance(field, Node) and field.operation == "integer" for field in value.operands)
    return dict(zip(value.label, is_integer, strict=True))


class Check(NamedTuple):
    """A condition on one row's inputs, and the error that it causes."""

    condition: Node
    error: ErrorCode


class CheckedResult(NamedTuple):
    """What a formula returns if it can fail for valid arguments."""

    result: Node
    check: Check


@dataclass(frozen=True, eq=False)
class Program:
    """A result and its checks. Where an input is null, the result is null and no check applies."""

    name: str
    input_count: int
    result: Node
    checks: tuple[Check, ...] = ()

    @cached_property
    def fields(self) -> ResultFields:
        return get_result_fields(self.result)

    @cached_property
    def output_count(self) -> int:
        return len(self.fields) or 1

    @cached_property
    def special_functions(self) -> dict[str, int]:
        """The arity of each special function that the result calls."""
        nodes = walk_postorder(self.result)
        return {node.label: len(node.operands) for node in nodes if node.operation == "special"}

    @cached_property
    def passes(self) -> list[list[Node]]:
        """The reductions, grouped by pass over the fits. A pass depends only on the passes before it."""
        depths: dict[int, int] = {}
        passes: dict[int, list[Node]] = {}
        for node in walk_postorder(self.result):
            depth = max((depths.get(id(operand), 0) for operand in node.operands), default=0)
            if node.operation in REDUCTIONS:
                passes.setdefault(depth, []).append(node)
                depth += 1
            depths[id(node)] = depth
        return [passes[depth] for depth in sorted(passes)]
