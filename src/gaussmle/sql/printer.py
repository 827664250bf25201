"""Prints IR nodes as SQL expressions, and macros as SQL statements."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gaussmle.core.ir import Node, Program, Value
from gaussmle.sql.syntax import Sql, format_case, format_let, format_literal, format_struct, indent_sql

# Prefixes the names of the Python functions that `register` creates for `scipy.special`.
SPECIAL_PREFIX = "_gauss_special_"
# Prefixes the comment of each public macro, by which `register` distinguishes it from a user's macro.
MACRO_COMMENT_PREFIX = "gaussmle: "
# Prefixes the lambda parameters that hold common subexpressions.
BINDING_PREFIX = "_common"

_PRECEDENCE = {
    "OR": 0,
    "AND": 1,
    **dict.fromkeys(("<", "<=", ">", ">=", "=", "<>"), 2),
    **dict.fromkeys(("+", "-"), 3),
    **dict.fromkeys(("*", "/"), 4),
}
# The cast of the whole result converts an "integer" field.
_FUNCTION_NAMES = {"abs": "abs", "log": "ln", "sqrt": "sqrt", "integer": ""}
# These raise an error outside their domains, so they cannot be hoisted out of a conditional branch.
_PARTIAL_OPERATIONS = ("log", "sqrt", "special")
# Binding a node of at most this many operations never pays for its struct field.
_MAX_TRIVIAL_COST = 2

# The SQL that computes or reads each of some nodes, by the node's id.
type Definitions = Mapping[int, Sql]


def _find_reads(root: Value, definitions: Definitions) -> Iterator[int]:
    """Yield the id of each node in `definitions` that `root` reads, other than through another such node."""
    visited_ids = set()
    stack = [root]
    while stack:
        value = stack.pop()
        if not isinstance(value, Node) or id(value) in visited_ids:
            continue
        visited_ids.add(id(value))
        if id(value) in definitions:
            yield id(value)
        else:
            stack.extend(reversed(value.operands))


class ExpressionPrinter(NamedTuple):
    """Prints the nodes of one program, with common subexpression elimination."""

    # The SQL for each input of the program.
    inputs: Sequence[Sql]
    # The nodes that are bound by enclosing lambdas.
    bindings: Mapping[int, Sql] = {}
    # The cost per row of one lambda, in arithmetic operations.
    binding_cost: float = 16

    def print_result(self, program: Program) -> Sql:
        """Print the result with a cast to its declared type, since a NULL literal has no type."""
        fields = [
            f'"{name}" {"BIGINT" if is_integer else "DOUBLE"}' for name, is_integer in program.fields.items()
        ]
        result_type = f"STRUCT({', '.join(fields)})" if fields else "DOUBLE"
        return f"CAST({self.print_value(program.result)}\nAS {result_type})"

    def print_value(self, value: Value) -> Sql:
        def define_common_subexpressions(printer: ExpressionPrinter) -> Definitions:
            return {
                id(node): printer.print_value(node) for node in printer._find_common_subexpressions(value)
            }

        return self.bind_in_stages(
            value, define_common_subexpressions, lambda printer: printer._print_inline(value)
        )

    def bind_in_stages(
        self,
        root: Value,
        define_stage: Callable[[ExpressionPrinter], Definitions],
        print_body: Callable[[ExpressionPrinter], Sql],
    ) -> Sql:
        """Bind nodes of `root` until `define_stage` returns none, and then print the body.

        Each stage maps a struct of the live bindings to the next. The lambdas are chained, since nesting them
        would take exponential time to plan.
        """
        name = f"{BINDING_PREFIX}{len(self.bindings)}"
        printer = self
        stages = []
        while definitions := define_stage(printer):
            available = {**printer.bindings, **definitions}
            stage_ids = [node_id for node_id in _find_reads(root, available) if node_id not in self.bindings]
            stages.append(format_struct({str(index): available[key] for index, key in enumerate(stage_ids)}))
            stage_bindings = {node_id: f"{name}['{index}']" for index, node_id in enumerate(stage_ids)}
            printer = self._replace(bindings={**self.bindings, **stage_bindings})
        body = print_body(printer)
        return format_let(name, *stages, body) if stages else body

    def _print_inline(self, value: Value, min_precedence: int = 0) -> Sql:
        """Print `value` without new bindings, except inside conditional branches."""
        if not isinstance(value, Node):
            return format_literal(value)
        if id(value) in self.bindings:
            return self.bindings[id(value)]
        match value.operation:
            case "input":
                input_index: int = value.label
                return self.inputs[input_index]
            case "where":
                condition, *branches = value.operands
                return format_case(self._print_inline(condition), *map(self.print_value, branches))
            case "struct":
                fields = map(self._print_inline, value.operands)
                return format_struct(dict(zip(value.label, fields, strict=True)))
            case operator if operator in _PRECEDENCE:
                return self._print_binary_operation(value, min_precedence)
            case "special":
                function_name = SPECIAL_PREFIX + value.label
            case operation:
                function_name = _FUNCTION_NAMES[operation]
        return f"{function_name}({', '.join(map(self._print_inline, value.operands))})"

    def _print_binary_operation(self, node: Node, min_precedence: int) -> Sql:
        left, right = node.operands
        if node.operation == "<>" and left is right:
            # DuckDB's NaN equals itself, and 1.4 folds comparisons with Parquet statistics that omit NaN.
            return f"isnan({self._print_inline(left)})"
        precedence = _PRECEDENCE[node.operation]
        left_sql = self._print_inline(left, precedence)
        # Float operators are not associative, so a right operand of equal precedence needs parentheses.
        right_sql = self._print_inline(right, precedence + 1)
        text = f"{left_sql} {node.operation} {right_sql}"
        return text if precedence >= min_precedence else f"({text})"

    def _find_common_subexpressions(self, value: Value) -> list[Node]:
        """Return the innermost nodes that are safe to hoist, and cost more to repeat than a lambda."""
        occurrences = list(self._walk_occurrences(value))
        use_counts = Counter(map(id, occurrences))
        unconditional_ids = set(map(id, self._walk_occurrences(value, include_branches=False)))
        selected: dict[int, Node] = {}
        for node_id, node in {id(node): node for node in occurrences}.items():
            subtree = list(self._walk_occurrences(node))
            cost = sum(self.binding_cost if child.operation == "special" else 1 for child in subtree)
            is_profitable = cost > _MAX_TRIVIAL_COST and cost * (use_counts[node_id] - 1) >= self.binding_cost
            can_raise = any(child.operation in _PARTIAL_OPERATIONS for child in subtree)
            is_innermost = not any(id(child) in selected for child in subtree)
            if is_profitable and is_innermost and (node_id in unconditional_ids or not can_raise):
                selected[node_id] = node
        return list(selected.values())

    def _walk_occurrences(self, value: Value, *, include_branches: bool = True) -> Iterator[Node]:
        """Yield the unbound operations in postorder, once for each time that the inline SQL has them."""
        if not isinstance(value, Node) or value.operation == "input" or id(value) in self.bindings:
            return
        is_condition_only = value.operation == "where" and not include_branches
        for operand in value.operands[:1] if is_condition_only else value.operands:
            yield from self._walk_occurrences(operand, include_branches=include_branches)
        yield value


class Macro(NamedTuple):
    """A public macro. `overloads` maps each parameter list to its body."""

    name: str
    comment: str
    overloads: Mapping[Sql, Sql]
    returns_table: bool = False


def print_public_macro(macro: Macro) -> Sql:
    keyword = "AS TABLE" if macro.returns_table else "AS"
    overloads = ",\n".join(f"({parameters}) {keyword} {body}" for parameters, body in macro.overloads.items())
    catalog_type = "MACRO TABLE" if macro.returns_table else "MACRO"
    comment = format_literal(MACRO_COMMENT_PREFIX + macro.comment)
    return (
        f"CREATE OR REPLACE TEMP MACRO {macro.name}\n{indent_sql(overloads)};\n"
        f"COMMENT ON {catalog_type} {macro.name} IS\n  {comment};\n"
    )


def print_internal_macro(signature: Sql, body: Sql, comment: str) -> Sql:
    return f"-- {comment}\nCREATE OR REPLACE TEMP MACRO {signature} AS\n{indent_sql(body)};\n"
