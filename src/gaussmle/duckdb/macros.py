"""Adds the functions to a connection as macros, for a database that has no native ones."""

from collections.abc import Callable, Container
from functools import cache
from inspect import Parameter, Signature
from typing import Literal

import duckdb
import pyarrow as pa
from duckdb.func import PythonUDFType

from gaussmle.core.catalog import FUNCTIONS
from gaussmle.sql.macros import generate_script, get_public_macros
from gaussmle.sql.printer import MACRO_COMMENT_PREFIX, SPECIAL_PREFIX

# These have no native implementation, so every connection gets them.
_MACRO_ONLY_NAMES = ("gauss_fit_list", "gauss_fit_table")

_LIST_FUNCTIONS_QUERY = """
SELECT lower(function_name), function_type, comment FROM duckdb_functions()
WHERE function_name ILIKE '%gauss%' AND in_search_path(database_name, schema_name)
"""


def register(connection: duckdb.DuckDBPyConnection | None = None) -> Literal["native", "macros"]:
    """Ensure that a connection has the gauss_* functions.

    A database that was opened before `gaussmle.duckdb` was imported gets temporary macros. They belong to
    this connection alone, and take neither OVER nor FILTER. Every connection gets `gauss_fit_list` and
    `gauss_fit_table`, which exist only as macros.

    In SQL: `gauss_fit_list(xs)` fits a list. `gauss_fit_table(source, value, grouping_key [, weights])` is a
    table function for groups larger than memory. `source` is the quoted name of a table or view, and the
    other arguments are expressions of its columns. It returns `key` and the five fields of a fit.

    Parameters
    ----------
    connection
        The connection. The default is DuckDB's default connection.

    Returns
    -------
    str
        "native" if the database has the native functions, and otherwise "macros".

    Raises
    ------
    ValueError
        If a user-defined function or macro has the name of one of gaussmle's. Nothing is changed.

    Examples
    --------
    >>> import duckdb, gaussmle.duckdb
    >>> gaussmle.duckdb.register(duckdb.connect())
    'native'
    """
    connection = connection or duckdb.default_connection()
    functions = connection.execute(_LIST_FUNCTIONS_QUERY).fetchall()
    is_native = any(name == "gauss_fit" and kind == "aggregate" for name, kind, _ in functions)
    macro_names = _MACRO_ONLY_NAMES if is_native else tuple(get_public_macros())
    other_names = {
        name
        for name, kind, comment in functions
        if not (comment or "").startswith(MACRO_COMMENT_PREFIX)
        and (name in macro_names or kind.endswith("macro") or not is_native)  # not a native function
    }
    if conflicts := sorted(other_names.intersection(get_public_macros())):
        raise ValueError(
            f"gaussmle's functions conflict with this connection's own {', '.join(conflicts)}; "
            "drop each of them, or give it another name"
        )
    if not is_native:
        _register_special_functions(connection, other_names)
    connection.execute(generate_script(macro_names))
    return "native" if is_native else "macros"


def _register_special_functions(
    connection: duckdb.DuckDBPyConnection, existing_names: Container[str]
) -> None:
    """Add the functions of scipy.special that the macros call, as Python UDFs."""
    double = connection.sqltype("DOUBLE")
    arities = {name: arity for spec in FUNCTIONS for name, arity in spec.program.special_functions.items()}
    for name, arity in arities.items():
        sql_name = SPECIAL_PREFIX + name
        if sql_name not in existing_names:
            udf = _create_special_udf(name, arity)
            connection.create_function(sql_name, udf, [double] * arity, double, type=PythonUDFType.ARROW)


@cache  # keeps the UDF alive, since the database calls it after the registering connection is closed
def _create_special_udf(name: str, arity: int) -> Callable[..., pa.Array]:
    import scipy.special

    def evaluate_columns(*columns: pa.ChunkedArray) -> pa.Array:
        # A tail probability that underflows to 0 is correct, whatever the user's error state says.
        with scipy.special.errstate(all="ignore"):
            return pa.array(getattr(scipy.special, name)(*(column.to_numpy() for column in columns)))

    # DuckDB checks the number of parameters.
    parameters = [Parameter(f"x{index}", Parameter.POSITIONAL_ONLY) for index in range(arity)]
    evaluate_columns.__dict__["__signature__"] = Signature(parameters)
    return evaluate_columns
