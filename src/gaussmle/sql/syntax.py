"""Formatters for SQL literals and expressions. Their operands are SQL text."""

import math
import textwrap
from collections.abc import Mapping

type Sql = str

_MAX_LINE_LENGTH = 100


def format_literal(value: float | str | None) -> Sql:
    """Format a constant. A number becomes a DOUBLE."""
    if value is None:
        return "NULL"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, bool):
        return str(value).lower()
    if not math.isfinite(value):
        return f"'{value}'::DOUBLE"
    # Without an exponent, DuckDB would parse a DECIMAL.
    digits = repr(float(value)).removesuffix(".0")
    return digits if "e" in digits else digits + "e0"


def indent_sql(text: Sql) -> Sql:
    return textwrap.indent(text, "  ")


def format_case(condition: Sql, if_true: Sql, if_false: Sql = "NULL") -> Sql:
    clauses = [f"WHEN {condition}", f"THEN {if_true}"]
    if if_false != "NULL":
        clauses.append(f"ELSE {if_false}")
    return _format_block("CASE", clauses, "END")


def format_struct(fields: Mapping[str, Sql]) -> Sql:
    *leading_fields, last_field = (f"{format_literal(name)}: {value}" for name, value in fields.items())
    return _format_block("{", [*(f"{field}," for field in leading_fields), last_field], "}")


def format_let(name: str, value: Sql, *bodies: Sql) -> Sql:
    """Evaluate `value` once, and bind it to `name` in a body, through a lambda over a one-element list.

    In each further body, `name` is the result of the one before. Each level of nested lambdas doubles the
    time that DuckDB 2.0 takes to plan a body. An argument that can be a subquery may not appear in a body.
    """
    result = f"[{value}]"
    for body in bodies:
        result = f"list_transform({result}, lambda {name}:\n{body})"
    return f"{result}[1]"


def _format_block(opening: str, parts: list[Sql], closing: str) -> Sql:
    """Join the parts on one line if it is short enough, and otherwise indent each on its own line."""
    line = " ".join([opening, *parts, closing])
    if len(line) <= _MAX_LINE_LENGTH and "\n" not in line:
        return line
    return "\n".join([opening, *map(indent_sql, parts), closing])
