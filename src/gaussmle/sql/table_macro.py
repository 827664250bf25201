"""`gauss_fit_table`, which uses the shifted-data algorithm and builds no lists.

The first scan selects a shift for each group: its value with the largest weight. The second sums the
deviations from it and their squares. If any shift is an outlier, a third scan repeats the sums about the
means. Only the last scan contributes to the fits, so a source that changes cannot make them inconsistent.
"""

import math

from gaussmle.core.moments import UNDERFLOW_SENTINEL
from gaussmle.core.schema import FINALIZE_PROGRAM, MIN_VARIANCE
from gaussmle.sql.checks import SqlCheck, guard_with_error, print_checks
from gaussmle.sql.fits import FinalizeInputs, ShiftedMoments, convert_moments
from gaussmle.sql.printer import ExpressionPrinter, Macro
from gaussmle.sql.syntax import Sql, format_case, format_literal

# The mean square about the shift may be this many times the variance, so their subtraction loses 8 bits.
_MAX_CANCELLATION = 256
_SOURCE_CHANGED_MESSAGE = "the source of gauss_fit_table changed between its scans; store it in a table first"
_NEEDS_THIRD_SCAN = "(SELECT bool_or(is_inaccurate) FROM gauss_second_scan)"
# Without a key, no rows give one empty fit, as an ungrouped aggregate does. The join only binds the key, and
# reads no row of `source`.
_EMPTY_UNGROUPED_MOMENTS = """SELECT 0e0 AS n
    FROM (SELECT typeof(grouping_key) AS key_type FROM (SELECT 0) LEFT JOIN query_table(source) ON false)
    WHERE key_type = '"NULL"' AND NOT EXISTS (FROM gauss_second_scan)"""


def _print_scan(*, is_third_scan: bool) -> Sql:
    """Print the query for each group's moments about `shift + shift_correction`.

    `is_inaccurate` is true if the variance has too much cancellation, or if the shift is not from this scan's
    rows: the value with the largest weight is within `sqrt(row_count * variance)` of the mean.
    """
    if is_third_scan:
        shifts = "gauss_corrected_shifts"
        deviation = "_gauss_subtract(x, shift) - shift_correction"
        correction_columns = "any_value(shift_correction) AS shift_correction, count(w) AS row_count"
        where_clause = f"\n      WHERE {_NEEDS_THIRD_SCAN}"
    else:
        shifts = "gauss_shifts"
        deviation = "_gauss_subtract(x, shift)"
        correction_columns = "0e0 AS shift_correction, 1 AS row_count"
        where_clause = ""
    min_m2 = format_literal(MIN_VARIANCE / _MAX_CANCELLATION)
    return f"""\
  SELECT key, n, shift, has_spread, shift_correction + deviation_sum / n AS shifted_mean,
    square_sum / n - (deviation_sum / n) * (deviation_sum / n) AS variance,
    greatest(square_sum / n / {_MAX_CANCELLATION}, shift_correction * shift_correction / row_count / 2)
      AS min_variance,
    n > 0 AND (deviation_sum IS NULL OR variance < min_variance
      AND isfinite(square_sum) AND n * min_variance > {min_m2}) AS is_inaccurate
  FROM (
    SELECT gauss_key AS key, coalesce(fsum(w), 0) AS n,
      fsum(w * deviation) AS deviation_sum, fsum(w * deviation * deviation) AS square_sum,
      any_value(shift) AS shift, max(abs(deviation)) > 0 AS has_spread,
      {correction_columns}
    FROM (
      SELECT *, CASE WHEN w IS NOT NULL THEN {deviation} END AS deviation
      FROM gauss_rows LEFT JOIN {shifts} ON gauss_key IS NOT DISTINCT FROM key{where_clause}
    ) GROUP BY gauss_key
  )"""


def _print_finalize_columns() -> Sql:
    variance = format_case("variance <= 0 AND has_spread", format_literal(UNDERFLOW_SENTINEL), "variance")
    variance = guard_with_error([SqlCheck("is_inaccurate", _SOURCE_CHANGED_MESSAGE)], variance)
    inputs = convert_moments(ShiftedMoments("n", "shift", "shifted_mean", variance))
    return ",\n    ".join(f"{value} AS {name}" for name, value in inputs._asdict().items())


def build_table_macro() -> Macro:
    # Over plain columns, repeating a subexpression is faster than binding it.
    printer = ExpressionPrinter(FinalizeInputs._fields, binding_cost=math.inf)
    fit = guard_with_error(print_checks(printer, FINALIZE_PROGRAM), printer.print_result(FINALIZE_PROGRAM))
    query = f"""\
WITH gauss_rows AS NOT MATERIALIZED (
  SELECT gauss_key, gauss_x AS x, _gauss_read_weight(gauss_x, gauss_w) AS w
  FROM (SELECT grouping_key AS gauss_key, value AS gauss_x, weights AS gauss_w FROM query_table(source))
), gauss_shifts AS (
  SELECT key, CASE WHEN isfinite(x::DOUBLE) THEN x ELSE cast_to_type(0, replace_type(x, NULL, 0)) END AS shift
  FROM (SELECT gauss_key AS key, arg_max(x, w) AS x FROM gauss_rows GROUP BY gauss_key)
), gauss_second_scan AS MATERIALIZED (
{_print_scan(is_third_scan=False)}
), gauss_corrected_shifts AS (
  SELECT key, shift, CASE WHEN isfinite(shifted_mean) THEN shifted_mean ELSE 0e0 END AS shift_correction
  FROM gauss_second_scan
), gauss_third_scan AS (
{_print_scan(is_third_scan=True)}
), gauss_moments AS (
  SELECT key, {_print_finalize_columns()}
  FROM (
    FROM gauss_second_scan WHERE NOT {_NEEDS_THIRD_SCAN}
    UNION ALL FROM gauss_third_scan
    UNION ALL BY NAME {_EMPTY_UNGROUPED_MOMENTS}
  )
)
SELECT key, unnest({fit})
FROM gauss_moments"""
    return Macro(
        "gauss_fit_table",
        "The fit for each key, computed without lists, for groups larger than memory.",
        {"source, value, grouping_key, weights := 1": query},
        returns_table=True,
    )
