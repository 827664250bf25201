"""One interface for evaluating the catalog's functions in Polars and in SQL."""

from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest

from gaussmle.core.catalog import AGGREGATES, FUNCTIONS
from tests.support.builders import build_fit_array, build_table
from tests.support.engines import POLARS_ENGINES
from tests.support.sql import SQL_FILE_ENGINES, SQL_RUNNERS

EVALUATOR_ENGINES = (*POLARS_ENGINES, *SQL_RUNNERS)
HOLISTIC_ENGINES = (*POLARS_ENGINES, "native")

# The functions that need special functions, which plain SQL lacks.
NOT_IN_SQL_FILE = {spec.name for spec in FUNCTIONS if spec.program.special_functions}


def supports_function(engine_name, function_name):
    return engine_name not in SQL_FILE_ENGINES or function_name not in NOT_IN_SQL_FILE


def format_sql_literal(value):
    if value is None:
        return "NULL"
    return str(value) if isinstance(value, Decimal) else repr(value)


class Evaluator:
    """Evaluates functions of fits on one of `EVALUATOR_ENGINES`.

    `fits` is anything that `build_fit_array` accepts. An argument that is a list of floats or an Arrow array
    becomes a column, and any other a literal. `by` holds the group keys for an aggregate.
    """

    def __init__(self, engine_name):
        self.engine_name = engine_name
        self.run_sql = SQL_RUNNERS.get(engine_name)

    def supports(self, function_name):
        return supports_function(self.engine_name, function_name)

    def evaluate(self, function_name, fits, *arguments, by=None):
        """Return the results as a list, in the order of the rows or of the keys."""
        return self.evaluate_array(function_name, fits, *arguments, by=by).to_pylist()

    def evaluate_groups(self, function_name, fit_groups, *options):
        """Return an aggregate's result for each list of fits in `fit_groups`."""
        keys = [key for key, fits in enumerate(fit_groups) for _ in fits]
        return self.evaluate(function_name, [fit for fits in fit_groups for fit in fits], *options, by=keys)

    def evaluate_array(self, function_name, fits, *arguments, by=None):
        """Return the results as an Arrow array."""
        if not self.supports(function_name):
            pytest.fail(f"{self.engine_name} lacks {function_name}; mark the test with `requires_functions`")
        is_aggregate = function_name in AGGREGATES or function_name == "merge"
        sort_keys = (by or [0] * len(fits)) if is_aggregate else range(len(fits))
        columns = {"i": pa.array(sort_keys, pa.int64()), "fit": build_fit_array(fits)}
        inputs = []
        for index, argument in enumerate(arguments):
            if isinstance(argument, list | pa.Array):
                columns[f"a{index}"] = (
                    pa.array(argument, pa.float64()) if isinstance(argument, list) else argument
                )
                inputs.append(f"a{index}")
            else:
                inputs.append(format_sql_literal(argument) if self.run_sql else argument)
        table = pa.table(columns)

        if self.run_sql:
            clauses = "GROUP BY i ORDER BY i" if by else "" if is_aggregate else "ORDER BY i"
            query = f"SELECT gauss_{function_name}({', '.join(['fit', *inputs])}) AS fit FROM t {clauses}"
            return self.run_sql(table, query)["fit"]
        frame = pl.DataFrame(table).lazy()
        expr = getattr(pl.col("fit").gauss, function_name)(*inputs)
        result = frame.group_by("i").agg(expr).sort("i") if by else frame.select(expr)
        return result.collect(engine=self.engine_name).to_arrow()["fit"]

    def fit(self, values, keys=None, weights=None):
        """Fit `values` on this engine, and return an Arrow array of the fits in key order."""
        table = build_table(values, weights, keys)
        if self.run_sql:
            call = "gauss_fit(x, w)" if weights else "gauss_fit(x)"
            fits = self.run_sql(table, f"SELECT {call} AS x FROM t GROUP BY k ORDER BY k")
        else:
            expr = pl.col("x").gauss.fit("w" if weights else None)
            query = pl.DataFrame(table).lazy().group_by("k").agg(expr).sort("k")
            fits = query.collect(engine=self.engine_name).to_arrow()
        return fits["x"].combine_chunks()


def convert_to_array(column):
    return pa.array(column) if isinstance(column, list) else column


def evaluate_holistic_aggregate(engine_name, function_name, *columns, by=None):
    """Evaluate an aggregate of raw values, such as `normality`. Return one dict per group, in key order."""
    column_names = [f"a{index}" for index in range(len(columns))]
    table = pa.table([convert_to_array(column) for column in columns], column_names)
    if by is not None:
        table = table.append_column("k", convert_to_array(by))

    if engine_name in SQL_RUNNERS:
        clauses = "" if by is None else "GROUP BY k ORDER BY k"
        query = f"SELECT gauss_{function_name}({', '.join(column_names)}) AS a0 FROM t {clauses}"
        return SQL_RUNNERS[engine_name](table, query)["a0"].to_pylist()
    frame = pl.DataFrame(table).lazy()
    expr = getattr(pl.col("a0").gauss, function_name)(*column_names[1:])
    result = frame.select(expr) if by is None else frame.group_by("k").agg(expr).sort("k")
    return result.collect(engine=engine_name)["a0"].to_list()
