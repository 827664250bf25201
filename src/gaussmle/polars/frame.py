"""The `.gauss` namespace of DataFrame and LazyFrame."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import polars as pl

from gaussmle.api import functions
from gaussmle.api.functions import IntoColumn, IntoColumns, Tail
from gaussmle.polars.expr import GaussExpr


@pl.api.register_dataframe_namespace("gauss")
@pl.api.register_lazyframe_namespace("gauss")
class GaussFrame[Frame: (pl.DataFrame, pl.LazyFrame)]:
    """The table functions as methods of a frame."""

    def __init__(self, frame: Frame) -> None:
        self._frame: Frame = frame

    def fit(
        self,
        value: IntoColumn | Sequence[IntoColumn],
        by: IntoColumns = None,
        *,
        weights: IntoColumn | None = None,
        threads: int | None = None,
        progress: bool = False,
    ) -> Frame:
        """Fit a normal distribution to each group of this frame, as `gaussmle.fit` does.

        Parameters
        ----------
        value, by, weights, threads, progress
            As in `gaussmle.fit`.

        Returns
        -------
        DataFrame or LazyFrame
            The keys, then `n`, `mean`, `variance`, `loglik` and `mean_correction`. A group without values has
            an `n` of 0, and its other fields are null.

        Examples
        --------
        >>> scan = pl.LazyFrame({"shop": ["a", "a", "b"], "x": [1.0, 3.0, 5.0]})
        >>> scan.gauss.fit("x", by="shop").sort("shop").select("shop", "n", "mean").collect().rows()
        [('a', 2.0, 2.0), ('b', 1.0, 5.0)]
        """
        return functions.fit(self._frame, value, by, weights=weights, threads=threads, progress=progress)

    def merge(self, by: IntoColumns = None, *, threads: int | None = None, progress: bool = False) -> Frame:
        """Combine this frame's fits into one fit per group, as `gaussmle.merge` does.

        Parameters
        ----------
        by, threads, progress
            As in `gaussmle.merge`.

        Returns
        -------
        DataFrame or LazyFrame
            Flat fits, as from `fit`. Null and empty fits are skipped.

        Examples
        --------
        >>> daily = pl.DataFrame({"day": [1, 1, 2, 2], "x": [1, 3, 5, 7]}).gauss.fit("x", by="day")
        >>> daily.gauss.merge().select("n", "mean", "variance").rows()
        [(4.0, 4.0, 5.0)]
        """
        return functions.merge(self._frame, by, threads=threads, progress=progress)

    def score(
        self, fits: object, value: IntoColumn, by: IntoColumns = None, *, tail: Tail = "two-sided"
    ) -> Frame:
        """Score each row of this frame against the fit of its group, as `gaussmle.score` does.

        Parameters
        ----------
        fits, value, by, tail
            As in `gaussmle.score`.

        Returns
        -------
        DataFrame or LazyFrame
            This frame, followed by `zscore`, `logpdf` and `pvalue`. They are null if the value is null, or if
            its key has no fit or a fit of one row.

        Examples
        --------
        >>> fits = pl.DataFrame({"x": [1.0, 3.0]}).gauss.fit("x")
        >>> pl.DataFrame({"x": [5.0, None]}).gauss.score(fits, "x")["zscore"].to_list()
        [3.0, None]
        """
        return functions.score(self._frame, fits, value, by, tail=tail)

    def contrast(self, group: str, control: object, by: IntoColumns = None, *, level: float = 0.95) -> Frame:
        """Compare each group of this frame's fits with a control, as `gaussmle.contrast` does.

        Parameters
        ----------
        group, control, by, level
            As in `gaussmle.contrast`.

        Returns
        -------
        DataFrame or LazyFrame
            A row for each group other than the control. With `n < 2` on either side, or two constant groups,
            the intervals, `pvalue` and `qvalue` are null.

        Examples
        --------
        >>> df = pl.DataFrame({"arm": ["new"] * 3 + ["old"] * 6, "x": [12, 13, 14, 7, 9, 10, 10, 11, 13]})
        >>> df.gauss.fit("x", by="arm").gauss.contrast("arm", "old").select("arm", "lift").rows()
        [('new', 0.3)]
        """
        return functions.contrast(self._frame, group, control, by, level=level)

    def describe(self, level: float = 0.95) -> Frame:
        """Add confidence intervals to this frame's fits, as `gaussmle.describe` does.

        Parameters
        ----------
        level
            As in `gaussmle.describe`.

        Returns
        -------
        DataFrame or LazyFrame
            This frame, followed by `std` (ddof=1), `mean_low`, `mean_high`, `variance_low` and
            `variance_high`. The intervals are null unless `n >= 2`.

        Examples
        --------
        >>> pl.DataFrame({"x": [1.0, 3.0, 5.0]}).gauss.fit("x").gauss.describe()["std"].item()
        2.0
        """
        return functions.describe(self._frame, level)

    if not TYPE_CHECKING:  # a type checker would accept every attribute

        def __getattr__(self, name: str) -> object:
            message = f"a frame's .gauss has fit, merge, score, contrast and describe, but no {name!r}"
            if not name.startswith("_") and hasattr(GaussExpr, name):
                message += (
                    f"; call it on flat fits with fits.select(gaussmle.gauss().{name}(...)), or on a column "
                    f'with pl.col("x").gauss.{name}(...). For intervals, there is also fits.gauss.describe()'
                )
            raise AttributeError(message)
