"""The grouped count, mean and variance in each library, on its own kind of table.

A `prepare_*` function converts an Arrow table, which is not timed. It returns the call to time, or None if
the library does not support the input.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

# A process that measures memory loads only the library under test.
lazy import duckdb
lazy import numbagg

import gaussmle
from benchmarks.datasets import get_column_roles
from benchmarks.results import Implementation


def prepare_gaussmle(table: pa.Table) -> Implementation:
    keys, values, weights = get_column_roles(table)
    frame = pl.from_arrow(table, rechunk=False)
    if len(values) == 1:
        return Implementation(partial(gaussmle.fit, frame, "x", keys, weights=weights))
    call = partial(gaussmle.fit, frame, values, keys, weights=weights)
    return Implementation(call, lambda fits: fits.filter(column="x"))


def build_polars_aggregates(value: str = "x", weights: str | None = None) -> list[pl.Expr]:
    """With weights these use sums of squares, which are the fastest form."""
    suffix = value.removeprefix("x")
    x = pl.col(value)
    if weights:
        w = pl.col(weights)
        n = w.sum()
        mean = (x * w).sum() / n
        variance = (x * x * w).sum() / n - mean * mean
    else:
        n = x.count()
        mean = x.mean()
        variance = x.var(ddof=0)
    return [n.alias(f"n{suffix}"), mean.alias(f"mean{suffix}"), variance.alias(f"variance{suffix}")]


def prepare_polars(table: pa.Table, *, is_lazy: bool) -> Implementation:
    keys, values, weights = get_column_roles(table)
    frame = pl.from_arrow(table, rechunk=False)
    aggregates = [aggregate for value in values for aggregate in build_polars_aggregates(value, weights)]

    def aggregate() -> pl.DataFrame:
        source = frame.lazy() if is_lazy else frame
        result = source.group_by(keys).agg(aggregates) if keys else source.select(aggregates)
        return result.collect() if is_lazy else result

    return Implementation(aggregate)


def build_sql_aggregates(value: str = "x", weights: str | None = None, window: str = "") -> str:
    suffix = value.removeprefix("x")
    if weights:
        return (
            f"sum({weights}) AS n{suffix}, sum({value} * {weights}) / n{suffix} AS mean{suffix}, "
            f"sum({value} * {value} * {weights}) / n{suffix} - mean{suffix} * mean{suffix} "
            f"AS variance{suffix}"
        )
    return (
        f"count({value}) {window} AS n{suffix}, avg({value}) {window} AS mean{suffix}, "
        f"var_pop({value}) {window} AS variance{suffix}"
    )


def connect_duckdb(**tables: pa.Table) -> duckdb.DuckDBPyConnection:
    """Open an in-memory database with a copy of each table."""
    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    for name, table in tables.items():
        connection.from_arrow(table).create(name)
    return connection


def prepare_query(connection: duckdb.DuckDBPyConnection, query: str) -> Implementation:
    return Implementation(lambda: connection.sql(query).to_arrow_table())


def prepare_duckdb(table: pa.Table) -> Implementation:
    keys, values, weights = get_column_roles(table)
    connection = connect_duckdb(t=table)
    if keys and pa.types.is_dictionary(table["k"].type):
        connection.execute("CREATE TYPE label AS ENUM (SELECT DISTINCT k FROM t)")
        connection.execute("ALTER TABLE t ALTER k TYPE label")
    columns = ", ".join([*keys, *(build_sql_aggregates(value, weights) for value in values)])
    grouping = f"GROUP BY {', '.join(keys)}" if keys else ""
    return prepare_query(connection, f"SELECT {columns} FROM t {grouping}")


def prepare_pyarrow(table: pa.Table) -> Implementation | None:
    keys, values, weights = get_column_roles(table)
    if weights:
        return None
    aggregates = [(value, function) for value in values for function in ("count", "mean", "variance")]
    table[:1].group_by(keys).aggregate(aggregates)  # imports Acero, which the first timed call must not do
    return Implementation(
        lambda: table.group_by(keys).aggregate(aggregates),
        lambda result: result.rename_columns({"x_variance": "variance"}),
    )


def prepare_pandas(table: pa.Table) -> Implementation | None:
    keys, values, weights = get_column_roles(table)
    if weights or pa.types.is_decimal(table["x"].type):
        return None
    frame = table.to_pandas()

    def aggregate() -> dict[str, Any]:
        groups = (frame.groupby(keys, sort=False, observed=True) if keys else frame)[values]
        return {"n": groups.count(), "mean": groups.mean(), "variance": groups.var(ddof=0)}

    def get_variances(result: dict[str, Any]) -> Any:
        variances = result["variance"]["x"]
        return variances.rename("variance").reset_index() if keys else {"variance": [variances]}

    return Implementation(aggregate, get_variances)


def prepare_numbagg(table: pa.Table, *, other_statistics: Sequence[str]) -> Implementation | None:
    """numbagg takes only dense integer keys, and makes one pass per statistic."""
    keys, values, weights = get_column_roles(table)
    has_dense_key = keys == ["k"] and table["k"].type == pa.int64() and table["k"].to_numpy().min() >= 0
    if weights or not has_dense_key or pa.types.is_decimal(table["x"].type):
        return None
    ids = table["k"].to_numpy()
    label_count = int(ids.max()) + 1
    arrays = [table[value].to_numpy() for value in values]
    arrays = [array if array.dtype.kind == "f" else array.astype(float) for array in arrays]
    functions = [partial(numbagg.group_nanvar, ddof=0)]
    functions += [getattr(numbagg, f"group_nan{name}") for name in other_statistics]

    def aggregate() -> list[Any]:
        return [function(array, ids, num_labels=label_count) for array in arrays for function in functions]

    def get_variances(results: list[Any]) -> pl.DataFrame:
        frame = pl.DataFrame({"k": np.arange(label_count), "variance": results[0]})
        return frame.filter(np.bincount(ids) > 0)

    return Implementation(aggregate, get_variances)


type Preparer = Callable[[pa.Table], Implementation | None]

ENGINES: dict[str, Preparer] = {
    "Polars lazy": partial(prepare_polars, is_lazy=True),
    "DuckDB": prepare_duckdb,
    "Polars eager": partial(prepare_polars, is_lazy=False),
    "pyarrow": prepare_pyarrow,
    "pandas": prepare_pandas,
}
NUMBAGG = "numbagg"
NUMBAGG_VARIANCE = "numbagg, variance alone"
PEERS: dict[str, Preparer] = ENGINES | {
    NUMBAGG: partial(prepare_numbagg, other_statistics=["count", "mean"]),
    NUMBAGG_VARIANCE: partial(prepare_numbagg, other_statistics=[]),
}


def prepare_peers(table: pa.Table, names: Collection[str]) -> dict[str, Implementation]:
    return {name: implementation for name in names if (implementation := PEERS[name](table))}


def find_fastest_engine(seconds: dict[str, float]) -> str:
    return min((name for name in ENGINES if name in seconds), key=seconds.__getitem__)
