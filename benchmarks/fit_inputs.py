"""A column of fits with arguments for their functions, in Polars, DuckDB and numpy."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial

import duckdb
import numpy as np
import polars as pl

import gaussmle
import gaussmle.duckdb
from benchmarks.comparison import Case, CaseSet
from benchmarks.datasets import draw_normal, draw_uniform_ids
from benchmarks.formulas import Fields, Fits
from benchmarks.peers import connect_duckdb
from benchmarks.results import Implementation

FIT = gaussmle.gauss("fit")
ENGINE_NAMES = ("Polars", "DuckDB")
_MIN_GROUP_SIZE = 3
_MEAN_GROUP_SIZE = 10


def build_fits(fit_count: int) -> pl.DataFrame:
    """Fit groups of unequal sizes, with the keys 0 to `fit_count - 1`."""
    random_ids = draw_uniform_ids((_MEAN_GROUP_SIZE - _MIN_GROUP_SIZE) * fit_count, fit_count)
    ids = np.concatenate([np.tile(np.arange(fit_count), _MIN_GROUP_SIZE), random_ids])
    return gaussmle.fit(pl.DataFrame({"k": ids, "x": draw_normal(len(ids))}), "x", "k").sort("k")


def to_numpy_fits(fits: pl.DataFrame) -> Fits:
    return Fits(*(fits[name].to_numpy() for name in Fits._fields))


def prepare_numpy(formula: Callable[..., Fields], *arguments: object, **options: object) -> Implementation:
    return Implementation(
        partial(formula, *arguments, **options),
        lambda fields: {name: np.atleast_1d(values) for name, values in fields.items()},
    )


class FitInputs:
    """The columns `fit`, `other` (a fit), `x` (a value) and `p` (a probability)."""

    def __init__(self, fit_count: int, engine: str) -> None:
        table = build_fits(fit_count).drop("k")
        other_table = table.reverse()
        self.fits = to_numpy_fits(table)
        self.other = to_numpy_fits(other_table)
        self.x = draw_normal(fit_count, 1)
        self.p = np.random.default_rng(0).uniform(size=fit_count)
        columns = {"fit": table.to_struct(), "other": other_table.to_struct(), "x": self.x, "p": self.p}
        self._frame = pl.DataFrame(columns).rechunk()
        self._engine = engine

    @cached_property
    def _connection(self) -> duckdb.DuckDBPyConnection:
        return connect_duckdb(t=self._frame.to_arrow())

    def prepare(self, build_expression: Callable[[], pl.Expr], sql: str) -> Implementation:
        """Return a call that builds and evaluates the expression or the SQL, depending on the engine."""
        if self._engine == "Polars":
            return Implementation(lambda: self._frame.select(build_expression()))
        # Storing the result keeps its transfer to Python out of the time.
        table_name = f"result_{abs(hash(sql))}"
        connection = self._connection
        return Implementation(
            partial(connection.execute, f"CREATE OR REPLACE TEMP TABLE {table_name} AS SELECT {sql} FROM t"),
            lambda _: connection.table(table_name).pl(),
        )


def create_engine_columns(
    create_cases: Callable[[int, str], Iterable[Case]], fit_counts: Iterable[int]
) -> dict[str, CaseSet]:
    return {
        f"{engine}, {fit_count:,} fits": CaseSet(create_cases, fit_count, (engine,))
        for fit_count in fit_counts
        for engine in ENGINE_NAMES
    }
