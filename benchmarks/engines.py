"""Fits in Polars expressions and in DuckDB, against each engine's own count, mean and variance."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import duckdb
import polars as pl

import gaussmle.duckdb
from benchmarks.comparison import Case, CaseSet, create_group_columns, print_grid
from benchmarks.datasets import DATASETS
from benchmarks.options import Options
from benchmarks.peers import build_polars_aggregates, build_sql_aggregates, connect_duckdb, prepare_query

X = pl.col("x")
_WINDOW_GROUP_COUNT = 10_000
_WINDOW_LENGTHS = (100, 100_000)
_GROUPED_QUERY = "SELECT k, {columns} FROM t GROUP BY k"
_TWO_PASS_QUERY = """
    SELECT k, count(x) AS n, any_value(center) AS mean, avg((x - center) * (x - center)) AS variance
    FROM t JOIN (SELECT k, avg(x) AS center FROM t GROUP BY k) USING (k) GROUP BY k
"""


def run_section(options: Options) -> None:
    row_count = options.row_count
    for title, create_cases in [
        ("Polars", create_polars_cases),
        ("DuckDB", create_duckdb_cases),
        ("DuckDB macros", create_macro_cases),
    ]:
        columns = create_group_columns(create_cases, row_count, options.get_group_counts())
        columns["1,000 rows"] = CaseSet(create_cases, 1000, (10,))
        print_grid(f"{title}, {row_count:,} rows", columns, options)
    columns = {
        f"{length:,} rows long": CaseSet(create_window_cases, row_count, (length,))
        for length in _WINDOW_LENGTHS
    }
    print_grid(f"Polars windows, {row_count:,} rows", columns, options)


def create_polars_cases(row_count: int, group_count: int) -> Iterator[Case]:
    frame = DATASETS["weights"].build_frame(row_count, group_count)

    def group_eagerly(expressions: list[pl.Expr]) -> pl.DataFrame:
        return frame.group_by("k").agg(expressions)

    def group_lazily(expressions: list[pl.Expr]) -> pl.DataFrame:
        return frame.lazy().group_by("k").agg(expressions).collect()

    for name, evaluate, weights in [
        ("fit in select", frame.select, None),
        ("fit in eager group_by", group_eagerly, None),
        ("fit in lazy group_by", group_lazily, None),
        ("weighted fit in eager group_by", group_eagerly, "w"),
    ]:
        peer = partial(evaluate, build_polars_aggregates("x", weights))
        yield Case(name, partial(evaluate, [X.gauss.fit(weights=weights)]), [peer])


def create_window_cases(row_count: int, length: int) -> Iterator[Case]:
    """The peers are Polars' matching pair of functions or, where it has none, sums of squares."""
    frame = DATASETS["dense integers"].build_frame(row_count, _WINDOW_GROUP_COUNT)
    frame = frame.with_columns(t=(pl.int_range(row_count) * 1000).cast(pl.Datetime("ms")))
    duration = f"{length}s"

    def create_case(name: str, fit: pl.Expr, mean: pl.Expr, variance: pl.Expr) -> Case:
        return Case(name, partial(frame.select, fit), [partial(frame.select, mean=mean, variance=variance)])

    windows = {
        "rolling_fit": (
            X.gauss.rolling_fit(length, min_samples=1),
            X.rolling_mean(length, min_samples=1),
            X.rolling_var(length, min_samples=1, ddof=0),
        ),
        "rolling_fit_by": (
            X.gauss.rolling_fit_by("t", duration),
            X.rolling_mean_by("t", duration),
            X.rolling_var_by("t", duration, ddof=0),
        ),
        "ewm_fit": (
            X.gauss.ewm_fit(length),
            X.ewm_mean(half_life=length),
            X.ewm_var(half_life=length, bias=True),
        ),
    }
    for name, expressions in windows.items():
        yield create_case(name, *expressions)
        grouped = [expression.over("k") for expression in expressions]
        yield create_case(f"{name}, over {_WINDOW_GROUP_COUNT:,} groups", *grouped)

    if length == _WINDOW_LENGTHS[0]:  # these two have no length
        counts = pl.int_range(1, pl.len() + 1)
        mean = X.cum_sum() / counts
        yield create_case("cum_fit", X.gauss.cum_fit(), mean, (X * X).cum_sum() / counts - mean**2)
        mean = (X.sum() - X) / (pl.len() - 1)
        yield create_case(
            "loo_fit", X.gauss.loo_fit(), mean, ((X * X).sum() - X * X) / (pl.len() - 1) - mean**2
        )


def create_duckdb_cases(row_count: int, group_count: int) -> Iterator[Case]:
    table = DATASETS["weights"].build_table(row_count, group_count)
    connection = connect_duckdb(t=table, tenth=table[: row_count // 10])
    connection.execute("CREATE TABLE decimals AS SELECT k, x::DECIMAL(18, 4) AS x FROM t")
    window = "OVER (PARTITION BY tenth.k ORDER BY rowid ROWS 99 PRECEDING)"
    built_ins = build_sql_aggregates()
    for name, query, ours, theirs in [
        ("gauss_fit", _GROUPED_QUERY, "gauss_fit(x)", built_ins),
        ("gauss_fit, weights", _GROUPED_QUERY, "gauss_fit(x, w)", build_sql_aggregates("x", "w")),
        ("gauss_fit, decimals", "SELECT k, {columns} FROM decimals GROUP BY k", "gauss_fit(x)", built_ins),
        ("gauss_fit, ungrouped", "SELECT {columns} FROM t", "gauss_fit(x)", built_ins),
        (
            "gauss_fit, moving window, a tenth of the rows",
            "SELECT rowid AS k2, {columns} FROM tenth",
            f"gauss_fit(x) {window}",
            build_sql_aggregates(window=window),
        ),
    ]:
        peer = prepare_query(connection, query.format(columns=theirs))
        yield Case(name, prepare_query(connection, query.format(columns=ours)), [peer])


def create_macro_cases(row_count: int, group_count: int) -> Iterator[Case]:
    connection = _connect_with_macros(row_count, group_count)
    fit_table = "SELECT key AS k, * EXCLUDE (key) FROM gauss_fit_table('t', x, k)"
    for name, ours, theirs in [
        (
            "macro gauss_fit",
            _GROUPED_QUERY.format(columns="gauss_fit(x)"),
            _GROUPED_QUERY.format(columns=build_sql_aggregates()),
        ),
        (
            "macro gauss_fit, weights",
            _GROUPED_QUERY.format(columns="gauss_fit(x, w)"),
            _GROUPED_QUERY.format(columns=build_sql_aggregates("x", "w")),
        ),
        ("macro gauss_fit_table, against a two-pass query", fit_table, _TWO_PASS_QUERY),
    ]:
        yield Case(name, prepare_query(connection, ours), [prepare_query(connection, theirs)])


def _connect_with_macros(row_count: int, group_count: int) -> duckdb.DuckDBPyConnection:
    """The macros hide the native functions. They come from the checkout that `gaussmle` is imported from."""
    connection = connect_duckdb(t=DATASETS["weights"].build_table(row_count, group_count))
    checkout = Path(gaussmle.__file__).parents[2]
    connection.execute((checkout / "sql/gauss.sql").read_text())
    return connection
