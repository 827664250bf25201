"""Grouped Gaussian maximum-likelihood fits, for Polars, pandas, Arrow, DuckDB and Spark.

A fit summarizes a group's values as `n`, `mean`, `variance` (ddof=0), `loglik` and `mean_correction`. Fits
can be stored and merged later, and they give intervals, scores and tests without the rows.

- `fit` fits each group of a table, or of a scan that is larger than memory.
- `merge` rolls stored fits up, and `describe` adds confidence intervals to them.
- `score` scores new rows against stored fits.
- `contrast` reads out an experiment, and `compare` ranks groupings.
- Importing gaussmle adds `.gauss` to Polars. Frames get the functions above except `compare`, and
  expressions get the methods of `GaussExpr`.
- `import gaussmle.duckdb` adds SQL functions to DuckDB. `help(gaussmle.duckdb)` then lists them.
- `gaussmle.plot` draws charts, and `import gaussmle.spark` adds Spark. Each needs the extra of its name.

All examples assume `import gaussmle` and `import polars as pl`.

Examples
--------
Fit each day, and roll the fits up. They are an ordinary frame, which `write_parquet` can store.

>>> sales = pl.DataFrame({"day": [1, 1, 2, 2], "shop": "a", "x": [1.0, 3.0, 5.0, 7.0]})
>>> daily = gaussmle.fit(sales, "x", by=["day", "shop"])
>>> gaussmle.merge(daily, by="shop").select("shop", "n", "mean", "variance").rows()
[('a', 4.0, 4.0, 5.0)]

Score today's rows against them.

>>> today = pl.DataFrame({"shop": "a", "x": [4.0, 30.0]})
>>> gaussmle.score(today, daily, "x", by="shop").filter(pl.col("pvalue") < 0.01)["x"].to_list()
[30.0]

Fit a scan in batches. For files, pass `pl.scan_parquet("sales/*.parquet")`.

>>> gaussmle.fit(sales.lazy(), "x", by="shop").collect()["mean"].to_list()
[4.0]
"""

from importlib.util import find_spec

from gaussmle.api.functions import compare, contrast, describe, fit, merge, score
from gaussmle.polars.expr import GaussExpr, gauss
from gaussmle.polars.frame import GaussFrame
lazy from gaussmle import plot as plot  # Altair is optional, and slow to import

# Reading these classes registers them as `.gauss`, even if `-X lazy_imports=all` has deferred their import.
_NAMESPACES = (GaussExpr, GaussFrame)

__all__ = ["GaussExpr", "compare", "contrast", "describe", "fit", "gauss", "merge", "score"]


def __dir__() -> list[str]:
    """List the public API, without the imports and the internal subpackages."""
    names = [*__all__, *(name for name in ("duckdb", "spark") if name in globals())]
    # `help` reads every listed attribute, and reading `plot` fails without Altair.
    if find_spec("altair") is not None:
        names.append("plot")
    return names
