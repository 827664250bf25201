"""One interface to every implementation of fit and merge.

`fit` takes a table with the columns k, x and optionally w. `merge` takes a table with k and the fields of a
fit. Both return a dict from k to the fit.
"""

import polars as pl
import pyarrow as pa

import gaussmle
from tests.support.builders import build_uneven_stream, index_by_key
from tests.support.sql import SQL_RUNNERS

POLARS_ENGINES = ("in-memory", "streaming")


def get_weight_column(table):
    return "w" if "w" in table.column_names else None


def get_fit_columns(table):
    return [name for name in table.column_names if name != "k"]


class TableApiEngine:
    """Calls `module.fit` and `module.merge` on the table type that `from_arrow` returns."""

    def __init__(self, from_arrow=lambda table: table, to_arrow=pa.table, module=gaussmle):
        self.from_arrow = from_arrow
        self.to_arrow = to_arrow
        self.module = module

    def fit(self, table):
        fits = self.module.fit(self.from_arrow(table), "x", "k", weights=get_weight_column(table))
        return index_by_key(self.to_arrow(fits))

    def merge(self, table):
        fits = self.module.merge(self.from_arrow(table), "k")
        return index_by_key(self.to_arrow(fits))


def aggregate_in_select(frame, expr):
    partitions = frame.collect().partition_by("k", as_dict=True)
    return pl.concat(
        partition.lazy().select(k=pl.lit(key, pl.Int64), fit=expr) for (key,), partition in partitions.items()
    )


def aggregate_in_group_by(frame, expr):
    return frame.group_by("k").agg(fit=expr)


def aggregate_in_over(frame, expr):
    return frame.select("k", fit=expr.over("k")).unique("k")


def aggregate_in_rolling(frame, expr):
    """Aggregate overlapping windows. The window at the last row of a group contains the whole group."""
    indexed = frame.with_columns(i=pl.int_range(pl.len()).over("k"))
    windows = indexed.rolling("i", period="1000000i", group_by="k").agg(fit=expr)
    return windows.sort("i").unique("k", keep="last")


def aggregate_in_group_by_dynamic(frame, expr):
    return frame.sort("k", maintain_order=True).group_by_dynamic("k", every="1i").agg(fit=expr)


POLARS_CONTEXTS = {
    "select": aggregate_in_select,
    "group_by": aggregate_in_group_by,
    "over": aggregate_in_over,
    "rolling": aggregate_in_rolling,
    "dynamic": aggregate_in_group_by_dynamic,
}


class PolarsExpressionEngine:
    """Evaluates the `.gauss` expressions in one Polars context, on one Polars engine."""

    def __init__(self, aggregate, polars_engine):
        self.aggregate = aggregate
        self.polars_engine = polars_engine

    def collect_fits(self, table, expr):
        fits = self.aggregate(pl.DataFrame(table).lazy(), expr).select("k", "fit").unnest("fit")
        return index_by_key(fits.collect(engine=self.polars_engine).to_arrow())

    def fit(self, table):
        return self.collect_fits(table, pl.col("x").gauss.fit(get_weight_column(table)))

    def merge(self, table):
        return self.collect_fits(table, pl.struct(get_fit_columns(table)).gauss.merge())


GROUP_BY_QUERY = "SELECT k, unnest({call}) FROM t GROUP BY k"
WINDOW_QUERY = "SELECT DISTINCT k, unnest(fit) FROM (SELECT k, {call} OVER (PARTITION BY k) AS fit FROM t)"
MOVING_WINDOW_QUERY = """SELECT k, unnest(arg_max(fit, i)) FROM (
    SELECT k, i, {call} OVER (PARTITION BY k ORDER BY i ROWS 1000000 PRECEDING) AS fit
    FROM (SELECT *, row_number() OVER () AS i FROM t)) GROUP BY k"""
TABLE_MACRO_QUERY = "SELECT key AS k, * EXCLUDE (key) FROM gauss_fit_table('t', x, k{weights})"


class SqlEngine:
    """Runs `gauss_fit` and `gauss_merge` in query templates, on one of `SQL_RUNNERS`."""

    def __init__(self, runner_name, fit_query=GROUP_BY_QUERY, merge_query=None):
        self.run_sql = SQL_RUNNERS[runner_name]
        self.fit_query = fit_query
        self.merge_query = merge_query or fit_query

    def fit(self, table):
        weights = ", w" if get_weight_column(table) else ""
        query = self.fit_query.format(call=f"gauss_fit(x{weights})", weights=weights)
        return index_by_key(self.run_sql(table, query))

    def merge(self, table):
        call = f"gauss_merge(struct_pack({', '.join(get_fit_columns(table))}))"
        return index_by_key(self.run_sql(table, self.merge_query.format(call=call)))


ENGINES = {
    "kernel": TableApiEngine(),
    "kernel-stream": TableApiEngine(build_uneven_stream),
    "kernel-polars": TableApiEngine(pl.DataFrame),
    "kernel-lazy": TableApiEngine(
        from_arrow=lambda table: pl.DataFrame(table).lazy(), to_arrow=lambda fits: fits.collect().to_arrow()
    ),
    **{
        f"polars-{context}-{polars_engine}": PolarsExpressionEngine(aggregate, polars_engine)
        for context, aggregate in POLARS_CONTEXTS.items()
        for polars_engine in POLARS_ENGINES
    },
    "sql-native": SqlEngine("native"),
    "sql-native-window": SqlEngine("native", WINDOW_QUERY),
    "sql-native-moving": SqlEngine("native", MOVING_WINDOW_QUERY),
    "sql-plain": SqlEngine("plain"),
    "sql-plain-table-macro": SqlEngine("plain", TABLE_MACRO_QUERY, GROUP_BY_QUERY),
    "sql-shell-2": SqlEngine("shell-2"),
    "sql-shell-1.4": SqlEngine("shell-1.4"),
    "sql-shell-1.4-table-macro": SqlEngine("shell-1.4", TABLE_MACRO_QUERY, GROUP_BY_QUERY),
}
