"""The signatures and documentation of the table functions. The first call loads pyarrow and the kernels."""

from collections.abc import Sequence
from typing import Any, Literal, overload

import polars as pl

lazy from gaussmle.api import operations, readout, scoring

type IntoColumn = str | pl.Expr
type IntoColumns = IntoColumn | Sequence[IntoColumn] | None
# A table or array of any supported library. The type of a result follows that of the input.
type AnyTable = Any
type Tail = Literal["two-sided", "lower", "upper"]


@overload
def fit[Frame: (pl.DataFrame, pl.LazyFrame)](
    data: Frame,
    value: IntoColumn | Sequence[IntoColumn],
    by: IntoColumns = ...,
    *,
    weights: IntoColumn | None = ...,
    threads: int | None = ...,
    progress: bool = ...,
) -> Frame: ...
@overload
def fit(
    data: object,
    value: object = ...,
    by: object = ...,
    *,
    weights: object = ...,
    threads: int | None = ...,
    progress: bool = ...,
) -> AnyTable: ...
def fit(
    data: object,
    value: object = None,
    by: object = None,
    *,
    weights: object = None,
    threads: int | None = None,
    progress: bool = False,
) -> AnyTable:
    """Fit a normal distribution to each group by maximum likelihood.

    A LazyFrame, a Dataset, a RecordBatchReader or a DuckDB relation is read in batches, so it may be larger
    than memory. A LazyFrame gives a LazyFrame, so call `collect` on the result.

    In SQL: `gauss_fit(x [, weights])` with GROUP BY.

    Parameters
    ----------
    data
        A pyarrow Table, RecordBatch, RecordBatchReader or Dataset, a Polars DataFrame or LazyFrame, a pandas
        DataFrame, a DuckDB relation, or any object with `__arrow_c_stream__`. Or the values themselves, as a
        list, array or Series; `by` and `weights` are then arrays too.
    value
        A numeric or boolean column. A list gives a row per group and column, with the name in `column`.
        On Polars frames, expressions and selectors can stand for column names, here and below.
    by
        The key column or columns. Null is a key like any other. On a pandas frame, this and `weights` also
        take a Series, which is aligned on the index.
    weights
        A column of frequencies. Fractions are allowed.
    threads
        The number of threads. By default, the number of cores that the process may use.
    progress
        Whether to show a progress bar.

    Returns
    -------
    table
        The keys, then `n`, `mean`, `variance` (ddof=0), `loglik` and `mean_correction`, in unspecified row
        order. A Polars or pandas input gives a frame of that library, and any other a pyarrow Table.
        Null values are skipped. A group without values has an `n` of 0, and its other fields are null. A NaN
        or an infinity makes its group's fit NaN, except that a NaN in pandas is a null.

    See Also
    --------
    merge : Combine fits.
    describe : Add confidence intervals to fits.

    Examples
    --------
    >>> df = pl.DataFrame({"shop": ["a", "a", "b"], "x": [1.0, 3.0, 5.0]})
    >>> gaussmle.fit(df, "x", by="shop").sort("shop").select("shop", "n", "mean", "variance").rows()
    [('a', 2.0, 2.0, 1.0), ('b', 1.0, 5.0, 0.0)]
    """
    return operations.fit(data, value, by, weights, threads, progress)


@overload
def merge[Frame: (pl.DataFrame, pl.LazyFrame)](
    fits: Frame | Sequence[Frame], by: IntoColumns = ..., *, threads: int | None = ..., progress: bool = ...
) -> Frame: ...
@overload
def merge(fits: object, by: object = ..., *, threads: int | None = ..., progress: bool = ...) -> AnyTable: ...
def merge(fits: object, by: object = None, *, threads: int | None = None, progress: bool = False) -> AnyTable:
    """Combine fits into one fit per group, as if fitted to all of their rows.

    In SQL: `gauss_merge(fit)` with GROUP BY.

    Parameters
    ----------
    fits
        A table with flat fits or one column of fits, or a list of such tables of one library.
    by
        The key column or columns. A column named `column` is always a key.
    threads, progress
        As in `fit`.

    Returns
    -------
    table
        Flat fits, as from `fit`. Null and empty fits are skipped. A group without others has an `n` of 0,
        and its other fields are null. A NaN fit makes its group's merge NaN.

    Examples
    --------
    >>> monday = pl.DataFrame({"x": [1.0, 3.0]}).gauss.fit("x")
    >>> tuesday = pl.DataFrame({"x": [5.0, 7.0]}).gauss.fit("x")
    >>> gaussmle.merge([monday, tuesday]).select("n", "mean", "variance").rows()
    [(4.0, 4.0, 5.0)]
    """
    return operations.merge(fits, by, threads, progress)


@overload
def score[Frame: (pl.DataFrame, pl.LazyFrame)](
    data: Frame, fits: object, value: IntoColumn, by: IntoColumns = ..., *, tail: Tail = ...
) -> Frame: ...
@overload
def score(data: object, fits: object, value: object, by: object = ..., *, tail: Tail = ...) -> AnyTable: ...
def score(
    data: object, fits: object, value: object, by: object = None, *, tail: Tail = "two-sided"
) -> AnyTable:
    """Score each row against the stored fit of its group.

    In SQL: join the fits to the rows, and call `gauss_zscore(fit, x)`, `gauss_logpdf(fit, x)` or
    `gauss_pvalue(fit, x [, tail])`.

    Parameters
    ----------
    data
        The rows to score: any table that `fit` takes. A LazyFrame stays lazy, and streams.
    fits
        Anything that `merge` takes, of any library. It is first merged by `by`, so daily fits will do. If it
        has a column named `column`, the rows for `value` are used.
    value
        The numeric column of `data` to score.
    by
        The key column or columns, which both tables have. Null keys match each other.
    tail
        For `pvalue`: "two-sided", "lower" to flag only low values, or "upper" to flag only high ones.

    Returns
    -------
    table
        `data`, with its row order and pandas index, followed by `zscore`, `logpdf` and `pvalue`. They are
        null if the value is null, or if its key has no fit or a fit of one row. `pvalue` assumes normal
        data, and allows for the fit being an estimate. Against a constant fit, any other value has an
        infinite `zscore` and a `pvalue` of 0.

    See Also
    --------
    GaussExpr.pvalue : The same scores as expressions.

    Examples
    --------
    >>> fits = gaussmle.fit(pl.DataFrame({"shop": "a", "x": [1.0, 3.0]}), "x", by="shop")
    >>> today = pl.DataFrame({"shop": ["a", "new"], "x": [5.0, 5.0]})
    >>> gaussmle.score(today, fits, "x", by="shop").select("shop", "zscore", pl.col("pvalue").round(2)).rows()
    [('a', 3.0, 0.33), ('new', None, None)]

    A pandas frame gives a pandas frame.

    >>> gaussmle.score(today.to_pandas(), fits, "x", by="shop")["zscore"].tolist()
    [3.0, nan]
    """
    return scoring.score(data, fits, value, by, tail)


@overload
def contrast[Frame: (pl.DataFrame, pl.LazyFrame)](
    fits: Frame | Sequence[Frame], group: str, control: object, by: IntoColumns = ..., *, level: float = ...
) -> Frame: ...
@overload
def contrast(
    fits: object, group: object, control: object, by: object = ..., *, level: float = ...
) -> AnyTable: ...
def contrast(
    fits: object, group: object, control: object, by: object = None, *, level: float = 0.95
) -> AnyTable:
    """Compare each group with a control: the readout of an experiment.

    It assumes independent rows and nearly normal group means. Each p-value is the larger of Welch's and
    Student's, which guards against false discoveries in small, skewed or binary groups. That loses power
    where a small group truly varies much less than the control.

    In SQL: join the fits to the control's, and call `gauss_contrast(fit, control [, level])`. The overview of
    `gaussmle.duckdb` adds `qvalue`.

    Parameters
    ----------
    fits
        Anything that `merge` takes. It is first merged by `by` and `group`, so daily fits will do.
    group
        The column that names the groups.
    control
        The value of `group` that the others are compared with. It is an error if it occurs nowhere.
    by
        The key column or columns of segments, each of which has its own control. A column named `column` is
        always such a key.
    level
        The confidence level of the intervals, between 0 and 1.

    Returns
    -------
    table
        A row for each group other than the control, sorted by the keys. It has the keys, `n`, `mean`,
        `control_n` and `control_mean`; `difference`, with its interval from `low` to `high`; `lift`, the
        difference over the absolute control mean, from `lift_low` to `lift_high`; `pvalue`; and `qvalue`,
        the Benjamini-Hochberg adjustment over all of the table's p-values. With n < 2 on either side, or two
        constant groups, the intervals, `pvalue` and `qvalue` are null. A segment without the control gets
        nulls. A NaN fit gives NaN, and a null `qvalue`.

    See Also
    --------
    GaussExpr.contrast : One pair of fits, as an expression.
    plot.intervals : Draw the result.

    Examples
    --------
    >>> df = pl.DataFrame({"arm": ["new"] * 3 + ["old"] * 6, "x": [12, 13, 14, 7, 9, 10, 10, 11, 13]})
    >>> readout = gaussmle.contrast(gaussmle.fit(df, "x", by="arm"), "arm", control="old")
    >>> readout.select("arm", "difference", "lift", pl.col("qvalue").round(3)).rows()
    [('new', 3.0, 0.3, 0.048)]

    A pandas frame gives a pandas frame.

    >>> gaussmle.contrast(gaussmle.fit(df.to_pandas(), "x", by="arm"), "arm", "old")["lift"].tolist()
    [0.3]
    """
    return readout.contrast(fits, group, control, by, level)


@overload
def describe[Frame: (pl.DataFrame, pl.LazyFrame)](fits: Frame, level: float = ...) -> Frame: ...
@overload
def describe(fits: object, level: float = ...) -> AnyTable: ...
def describe(fits: object, level: float = 0.95) -> AnyTable:
    """Add the standard deviation and exact confidence intervals to a table of fits.

    In SQL: `gauss_std(fit [, ddof])` and `gauss_confint(fit [, level])`.

    Parameters
    ----------
    fits
        A table with flat fits or one column of fits.
    level
        The confidence level, between 0 and 1.

    Returns
    -------
    table
        `fits`, followed by `std` (ddof=1), `mean_low`, `mean_high`, `variance_low` and `variance_high`.
        The intervals are null unless n >= 2.

    Examples
    --------
    >>> fits = pl.DataFrame({"x": [1.0, 3.0, 5.0]}).gauss.fit("x")
    >>> gaussmle.describe(fits).select(pl.col("std", "mean_low", "mean_high").round(2)).rows()
    [(2.0, -1.97, 7.97)]
    """
    return operations.describe(fits, level)


def compare(
    data: object,
    value: object,
    groupings: Sequence[object],
    *,
    weights: object = None,
    threads: int | None = None,
) -> AnyTable:
    """Rank groupings of the data by a corrected BIC, in one pass over the rows.

    In SQL: `gauss_summary(fit [, pooled])` on the fits of each grouping, which lacks `bic_corrected`.

    Parameters
    ----------
    data, value, weights, threads
        As in `fit`, for a table and one value column.
    groupings
        A list whose items are None, a column name or a list of names.

    Returns
    -------
    table
        Two rows of `summary` per grouping, labeled by `grouping` and `pooled`. The last column,
        `bic_corrected`, multiplies BIC's penalty by `n / (n - parameters - 1)`, and is null unless that is
        positive. The lowest comes first, and nulls last.

    Examples
    --------
    >>> df = pl.DataFrame({"shop": ["a"] * 3 + ["b"] * 3, "x": [1, 2, 3, 11, 12, 13]})
    >>> gaussmle.compare(df, "x", [None, "shop"]).select("grouping", "pooled").row(0)
    ('shop', True)
    """
    return operations.compare(data, value, groupings, weights, threads)
