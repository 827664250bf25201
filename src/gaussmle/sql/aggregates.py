"""The macros that compute a fit from a list, with the two-pass algorithm on shifted data.

A group's shift is its value with the largest weight. Subtracting it in the values' own type is exact, so the
two passes can run on DOUBLEs.
"""

from collections.abc import Iterator
from typing import NamedTuple

from gaussmle.core.moments import UNDERFLOW_SENTINEL
from gaussmle.core.schema import FIT_FIELDS
from gaussmle.sql.fits import NON_EMPTY_FITS, ShiftedMoments, extract_fit
from gaussmle.sql.lists import ROW, find_max_n_index, forbid_window, sum_list, transform_list
from gaussmle.sql.printer import Macro
from gaussmle.sql.syntax import Sql, format_case, format_let, format_literal, format_struct

_ROW_FIELDS = extract_fit(ROW)


class _ShiftedRow(NamedTuple):
    """The SQL for the parts of one element of `_shifted_rows`."""

    value: Sql
    weight: Sql | None = None
    variance: Sql | None = None

    def apply_weight(self, term: Sql) -> Sql:
        return f"{self.weight} * {term}" if self.weight else term


def _print_variance(row: _ShiftedRow, n: Sql) -> Sql:
    """Print the second pass. A variance that underflows to 0 is replaced by `UNDERFLOW_SENTINEL`."""
    deviation = f"({row.value} - _shifted_mean)"
    m2_term = row.apply_weight(f"{deviation} * {deviation}")
    if row.variance:
        m2_term += f" + {row.apply_weight(row.variance)}"
    has_spread = f"{row.weight or 1} > 0 AND ({row.value} <> 0 OR {row.variance or 0} > 0)"
    has_underflow = f"list_contains({transform_list('_shifted_rows', has_spread)}, true)"
    if_zero = format_case(has_underflow, format_literal(UNDERFLOW_SENTINEL), "0e0")
    variance = f"{sum_list('_shifted_rows', m2_term)} / {n}"
    return format_let("_variance", variance, format_case("_variance = 0", if_zero, "_variance"))


def _print_two_pass_fit(
    shifted_rows: Sql, row: _ShiftedRow, shift: Sql, shift_correction: Sql | None = None
) -> Sql:
    """Print the fit of `shifted_rows`, a list of the rows minus `shift + shift_correction`.

    Each lambda parameter in scope slows down a lambda over the rows, so `n` and `shift` are repeated instead.
    """
    n = (
        sum_list("_shifted_rows", row.weight)
        if row.weight
        else "coalesce(list_count(_shifted_rows), 0)::DOUBLE"
    )
    moments = ShiftedMoments(
        n=n,
        shift=shift,
        shifted_mean=f"{shift_correction} + _shifted_mean" if shift_correction else "_shifted_mean",
        variance=_print_variance(row, n),
    )
    shifted_mean = f"{sum_list('_shifted_rows', row.apply_weight(row.value))} / {n}"
    body = format_let("_shifted_mean", shifted_mean, format_struct(moments._asdict()))
    return f"_gauss_finalize(_gauss_convert_moments({format_let('_shifted_rows', shifted_rows, body)}))"


def _print_unweighted_fit(values: Sql) -> Sql:
    # Branching on the type once per list is faster than once per element.
    shifted_values = format_case(
        "_gauss_is_exact_double(_shift)",
        transform_list(values, f"{ROW}::DOUBLE - _shift::DOUBLE"),
        format_case(
            "_gauss_check(NOT _gauss_is_numeric(_shift), _gauss_format_type_error(_shift, 'the value'))",
            transform_list(values, f"_gauss_subtract({ROW}, _shift)"),
        ),
    )
    shift = f"list_any_value({values})"
    return _print_two_pass_fit(format_let("_shift", shift, shifted_values), _ShiftedRow(ROW), shift)


def _print_weighted_fit() -> Sql:
    # All sums read one list, so that they are consistent even for a volatile argument such as random().
    rows = "list({'x': x, 'w': w})"
    value = f"{ROW}['x']"
    weight = f"_gauss_read_list_weight({value}, {ROW}['w'])"
    included_values = transform_list(rows, format_case(f"{weight} > 0", value))
    shift = f"coalesce(arg_max(x, _gauss_read_weight(x, w)), list_any_value({included_values}))"
    shifted_row = format_struct({"n": weight, "mean": f"_gauss_subtract({value}, _shift)"})
    shifted_rows = format_let("_shift", shift, transform_list(rows, shifted_row))
    return _print_two_pass_fit(shifted_rows, _ShiftedRow(_ROW_FIELDS.mean, weight=_ROW_FIELDS.n), shift)


def _print_merge() -> Sql:
    fit = _ROW_FIELDS
    largest = extract_fit("_largest_fit")
    shifted_mean = f"({fit.mean} - {largest.mean}) + ({fit.mean_correction} - {largest.mean_correction})"
    shifted_fit = format_struct({"n": fit.n, "mean": shifted_mean, "variance": fit.variance})
    merged = _print_two_pass_fit(
        shifted_rows=transform_list("_fits", shifted_fit),
        row=_ShiftedRow(fit.mean, weight=fit.n, variance=fit.variance),
        shift=largest.mean,
        shift_correction=largest.mean_correction,
    )
    body = format_let("_largest_fit", f"_fits[{find_max_n_index('_fits')}]", merged)
    return format_let("_fits", NON_EMPTY_FITS, body)


def build_aggregate_macros() -> Iterator[Macro]:
    yield Macro(
        "gauss_fit_list",
        "The fit of a list, such as a short window frame.",
        {"xs": format_let("_values", "xs", _print_unweighted_fit("_values"))},
    )
    fit_overloads = {
        "x": forbid_window(_print_unweighted_fit("list(x)"), "_gauss_check_numeric(x, 'the value')"),
        "x, w": forbid_window(_print_weighted_fit()),
    }
    fit_comment = f"The fit of a group: {{{', '.join(FIT_FIELDS)}}}. Weights are frequencies."
    yield Macro("gauss_fit", fit_comment, fit_overloads)
    for field in ("mean", "variance", "loglik"):
        overloads = {parameters: f"gauss_fit({parameters})['{field}']" for parameters in fit_overloads}
        yield Macro(f"gauss_{field}", f"The {field} of gauss_fit.", overloads)
    merge_overloads = {"fit": forbid_window(_print_merge())}
    yield Macro("gauss_merge", "The fit of all rows of a group's fits.", merge_overloads)
