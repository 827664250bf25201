"""Raising errors from SQL expressions.

There are two ways. `error()` gives the cleaner message, but it is volatile, so DuckDB rejects the alias of an
expression that contains it in WHERE and HAVING, unless the call is inside an aggregate. A failing cast has no
such restriction, and its message quotes ours.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gaussmle.core.ir import Program
from gaussmle.errors import NUMERIC_CAST_HINT, format_non_numeric_message
from gaussmle.sql.printer import ExpressionPrinter, print_internal_macro
from gaussmle.sql.syntax import Sql, format_case, format_literal

_ERROR_PREFIX = "gaussmle: "


class SqlCheck(NamedTuple):
    """An error that is raised where `condition` is true. `value` is evaluated only then, for the message."""

    condition: Sql
    requirement: str
    value: Sql | None = None

    @property
    def message(self) -> Sql:
        if self.value is None:
            return format_literal(_ERROR_PREFIX + self.requirement)
        return f"{format_literal(f'{_ERROR_PREFIX}{self.requirement}, got ')} || {self.value}"


def print_checks(printer: ExpressionPrinter, program: Program) -> list[SqlCheck]:
    """Print the checks of `program`, with messages that name no value."""
    return [SqlCheck(printer.print_value(check.condition), check.error.message) for check in program.checks]


def guard_with_error(checks: Sequence[SqlCheck], body: Sql) -> Sql:
    """Evaluate `body`, or call `error()` for the first check that fails."""
    for check in reversed(checks):
        body = format_case(check.condition, f"error({check.message})", body)
    return body


def guard_with_cast(checks: Sequence[SqlCheck], body: Sql) -> Sql:
    """Evaluate `body`, or cast the message of a check that fails to BOOLEAN."""
    calls = [f"_gauss_check({check.condition},\n  {check.message})" for check in checks]
    return format_case("\nAND ".join(calls), body) if checks else body


def _print_type_error_message() -> Sql:
    hint = f"{NUMERIC_CAST_HINT}, or convert a duration to seconds with epoch(x)"
    # The subject and the type are SQL expressions, so each interrupts the string literal.
    message = format_non_numeric_message("' || subject || '", "' || typeof(x)\n|| '", hint)
    return f"'{_ERROR_PREFIX}{message}'"


def _print_check_struct() -> Sql:
    """Print a check that runs during binding, before an extraction from `fit` can fail to bind.

    DuckDB evaluates the key of an extraction while it binds, and requires a constant. `typeof([fit])` is one
    even while the type of `fit` is unresolved, whereas `typeof(fit)` is not.
    """
    is_invalid = """NOT regexp_full_match(typeof([fit]), '(STRUCT.*|"NULL"|UNKNOWN)..')"""
    requirement = "must be a struct with the fields n, mean and variance, such as a result of gauss_fit"
    message = (
        f"'{_ERROR_PREFIX}' || subject || ' has type ' || typeof([fit])[:-3]\n  || ', but {requirement}'"
    )
    is_struct = f"{{'true': true}}[_gauss_check({is_invalid},\n  {message})::VARCHAR]"
    # Every function reads n and variance, but not every one would notice a missing mean.
    return f"{is_struct}\nAND typeof([fit['mean']]) IS NOT NULL"


CHECK_MACROS = (
    print_internal_macro(
        "_gauss_check(is_invalid, message)",
        format_case("is_invalid", "message::BOOLEAN", "true"),
        "True, or a conversion error. Unlike error(), it allows the result's alias in WHERE and HAVING.",
    ),
    print_internal_macro(
        "_gauss_is_numeric(x)",
        """regexp_full_match(typeof(x),
  'DOUBLE|FLOAT|BOOLEAN|[A-Z]+INT|U?INTEGER|BIGNUM|DECIMAL[(0-9,)]+|"NULL"')""",
        "Whether the type of x is valid for a value. A BOOLEAN is 0 or 1.",
    ),
    print_internal_macro(
        "_gauss_format_type_error(x, subject)",
        _print_type_error_message(),
        "The message for a non-numeric x, which subject names.",
    ),
    print_internal_macro(
        "_gauss_check_numeric(x, subject)",
        format_case("_gauss_is_numeric(x)", "true", "error(_gauss_format_type_error(x, subject))"),
        "True, or an error.",
    ),
    print_internal_macro(
        "_gauss_check_struct(fit, subject)",
        _print_check_struct(),
        "True, or an error during binding if fit is not a struct with a mean.",
    ),
)
