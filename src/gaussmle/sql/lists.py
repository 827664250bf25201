"""Reductions over lists. SQL aggregates cannot nest, so a macro of several passes collects a list first."""

from gaussmle.sql.syntax import Sql, format_case

# The lambda parameter by which a term refers to the current element.
ROW = "_row"


def transform_list(rows: Sql, term: Sql) -> Sql:
    return rows if term == ROW else f"list_transform({rows}, lambda {ROW}: {term})"


def sum_list(rows: Sql, term: Sql) -> Sql:
    """Sum `term` with Kahan's compensation. The sum of no rows is 0."""
    return f"coalesce(list_aggregate({transform_list(rows, term)}, 'fsum'), 0e0)"


def find_max_n_index(fits: Sql) -> Sql:
    """Find the first fit with the largest n."""
    sizes = transform_list(fits, f"{ROW}['n']")
    return f"list_position({sizes}, list_max({sizes}))"


def forbid_window(body: Sql, count_argument: Sql = "*") -> Sql:
    """Add a second aggregate to `body`, so that DuckDB rejects OVER, which would take quadratic time."""
    return format_case(f"count({count_argument}) >= 0", body)
