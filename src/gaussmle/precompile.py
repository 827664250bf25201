"""Compiles all machine code ahead of time.

numba compiles an entry point for the types of its arguments. So each step makes small calls that reach the
entry points of one feature with every combination of those types.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
from tqdm.auto import tqdm

from gaussmle.api.functions import fit, merge
from gaussmle.duckdb.linking import get_compile_steps
from gaussmle.polars.expr import gauss

# Enough rows and keys for two threads, and for hash tables that grow and are merged.
_ROW_COUNT = 1 << 18


def compile_all() -> None:
    indices = np.arange(_ROW_COUNT)
    frame = pl.DataFrame({"x": 1.0 * indices, "integer": indices, "key": indices % 7})
    steps: list[tuple[str, Callable[[], object]]] = [
        ("fit", partial(_compile_group_by, frame)),
        ("hashed keys", partial(_compile_hashing, frame)),
        ("expressions", partial(_compile_expressions, frame.head(100))),
        ("windows", partial(_compile_windows, frame.head(100))),
        # These include the catalog's functions, which all interfaces share.
        *get_compile_steps(),
    ]
    with tqdm(steps, "gaussmle", unit=" steps") as progress_bar:
        for name, run_step in progress_bar:
            progress_bar.set_postfix_str(name)
            run_step()


def _compile_group_by(frame: pl.DataFrame) -> None:
    fit(frame, "x", "key")
    merge(fit(frame, "integer", "key", weights="x"))


def _compile_hashing(frame: pl.DataFrame) -> None:
    fit(frame, "x", pl.col("integer").cast(pl.String), threads=2)


def _compile_expressions(frame: pl.DataFrame) -> None:
    x = gauss("x")
    frame.select(
        fit=x.fit(),
        window=x.fit().over("key"),
        zscore=gauss(x.fit()).zscore("x").over("key"),
        normality=x.normality(),
    )


def _compile_windows(frame: pl.DataFrame) -> None:
    x = gauss("x")
    frame.select(
        rows=x.rolling_fit(2),
        ranges=x.rolling_fit_by("integer", 2),
        ewm=x.ewm_fit(2),
        ewm_by_integers=x.ewm_fit(2, by="integer"),
        ewm_by_floats=x.ewm_fit(2, by="x"),
    )
