"""Reading fits and weights in SQL, and finalizing moments into a fit."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gaussmle.core.ir import input_node
from gaussmle.core.schema import FINALIZE_PROGRAM, REQUIRED_FIELDS, is_invalid_fit, is_invalid_weight
from gaussmle.errors import ErrorCode
from gaussmle.sql.checks import SqlCheck, guard_with_cast, guard_with_error, print_checks
from gaussmle.sql.lists import ROW
from gaussmle.sql.printer import ExpressionPrinter, print_internal_macro
from gaussmle.sql.syntax import Sql, format_case, format_let, format_literal, format_struct

# The aggregate that collects the non-empty fits of the macro parameter `fit`.
NON_EMPTY_FITS = f"list_filter(list(_gauss_read_fit(fit)), lambda {ROW}: {ROW}['n'] > 0)"


class SqlFit(NamedTuple):
    """The SQL for each field of a `core.schema.Fit`."""

    n: Sql
    mean: Sql
    variance: Sql
    mean_correction: Sql


class ShiftedMoments(NamedTuple):
    """The moments of a group whose mean is `shift + shifted_mean`. `shift` has the type of the values."""

    n: Sql
    shift: Sql
    shifted_mean: Sql
    variance: Sql


class FinalizeInputs(NamedTuple):
    """The inputs of `FINALIZE_PROGRAM`, in order."""

    n: Sql
    mean_high: Sql
    variance: Sql
    mean_low: Sql
    unit: Sql


def extract_fields(struct: Sql, names: Sequence[str]) -> list[Sql]:
    return [f"{struct}['{name}']" for name in names]


def extract_fit(struct: Sql) -> SqlFit:
    """Extract the fields of a result of `_gauss_read_fit`, which are all DOUBLE."""
    return SqlFit(*extract_fields(struct, SqlFit._fields))


def read_fit_argument(argument: Sql, *, may_be_number: bool = False) -> SqlFit:
    """Read a user's struct by field name. A missing field is an error, except for `mean_correction`.

    Only `n` can be null. A null mean or variance is read as NaN, which pandas stores as null.
    """
    if may_be_number:
        # Unlike an extraction, a cast binds for a number too. It fails if no field name matches.
        n, mean, variance = (f"({argument}::STRUCT({name} DOUBLE))['{name}']" for name in REQUIRED_FIELDS)
    else:
        n, mean, variance = (f"{field}::DOUBLE" for field in extract_fields(argument, REQUIRED_FIELDS))
    # If one field name matches, a cast fills the missing fields with null.
    correction = f"({argument}::STRUCT(n DOUBLE, mean_correction DOUBLE))['mean_correction']"
    nan = format_literal(math.nan)
    return SqlFit(
        n, f"coalesce({mean}, {nan})", f"coalesce({variance}, {nan})", f"coalesce({correction}, 0e0)"
    )


def format_fit_value(fit: SqlFit) -> Sql:
    """Format an invalid fit for an error message."""
    return f"'n=' || {fit.n} || ', variance=' || {fit.variance}"


def convert_moments(moments: ShiftedMoments) -> FinalizeInputs:
    """Convert the mean to a double-double."""
    return FinalizeInputs(
        n=moments.n,
        mean_high=f"_gauss_high({moments.shift}, 'the value')",
        variance=moments.variance,
        mean_low=f"_gauss_low({moments.shift}) + {moments.shifted_mean}",
        unit=f"1 / _gauss_scale_factor({moments.shift})",
    )


def _print_weight_macros() -> tuple[Sql, Sql]:
    weight = "w::DOUBLE"
    is_invalid = ExpressionPrinter([weight]).print_value(is_invalid_weight(input_node(0)))
    checks = [SqlCheck(is_invalid, ErrorCode.INVALID_WEIGHT.message, weight)]
    is_included = f"x IS NOT NULL AND {weight} <> 0"
    is_numeric = "_gauss_check_numeric(x, 'the value') AND _gauss_check_numeric(w, 'the weight')"
    return (
        print_internal_macro(
            "_gauss_read_weight(x, w)",
            format_case(f"{is_numeric}\nAND {is_included}", guard_with_error(checks, weight)),
            "The validated weight of a row, or NULL if the row is skipped.",
        ),
        print_internal_macro(
            "_gauss_read_list_weight(x, w)",
            format_case(is_included, guard_with_cast(checks, weight)),
            "The same outside an aggregate, where error() would disallow the result's alias in HAVING.",
        ),
    )


def _print_read_fit_macro() -> Sql:
    fit = extract_fit("_fit")
    printer = ExpressionPrinter([fit.n, fit.variance])
    is_invalid = printer.print_value(is_invalid_fit(input_node(0), input_node(1)))
    check = SqlCheck(is_invalid, ErrorCode.INVALID_FIT.message, format_fit_value(fit))
    fields = format_struct(read_fit_argument("_struct")._asdict())
    converted = format_case("_gauss_check_struct(fit, 'fit')", format_let("_struct", "fit", fields))
    validated = format_case(f"{fit.n} IS NOT NULL", guard_with_error([check], "_fit"))
    return print_internal_macro(
        "_gauss_read_fit(fit)",
        format_let("_fit", converted, validated),
        "The validated fit with DOUBLE fields, or NULL for a null fit.",
    )


def _print_finalize_macros() -> tuple[Sql, Sql]:
    inputs = convert_moments(ShiftedMoments(*extract_fields("_moments", ShiftedMoments._fields)))
    printer = ExpressionPrinter(extract_fields("_inputs", FinalizeInputs._fields))
    fit = guard_with_cast(print_checks(printer, FINALIZE_PROGRAM), printer.print_result(FINALIZE_PROGRAM))
    return (
        print_internal_macro(
            "_gauss_convert_moments(moments)",
            format_let("_moments", "moments", format_struct(inputs._asdict())),
            "The argument of _gauss_finalize, in which the mean is the sum of two DOUBLEs.",
        ),
        print_internal_macro(
            "_gauss_finalize(inputs)", format_let("_inputs", "inputs", fit), "The fit in its stored format."
        ),
    )


def print_fit_macros() -> list[Sql]:
    """Print the internal macros that read weights and fits, and finalize moments."""
    return [*_print_weight_macros(), _print_read_fit_macro(), *_print_finalize_macros()]
