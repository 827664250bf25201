"""The methods that give a fit per row. Their input is a column of values, or of fits, which are merged."""

import math
from datetime import timedelta
from typing import get_args

import polars as pl

from gaussmle.polars.expr.base import IntoColumn, IntoExpr, NamespaceBase, parse_column, parse_weights
from gaussmle.polars.operations import ClosedInterval, ExponentialWindow, RangeWindow, RowWindow
from gaussmle.validation import is_number, validate_choice, validate_flag, validate_integer

# More rows than any frame has, yet small enough to add to a row index in an int64.
_UNBOUNDED = 2**62


class WindowMethods(NamespaceBase):
    def rolling_fit(
        self,
        window_size: int,
        *,
        weights: IntoExpr | None = None,
        min_samples: int | None = None,
        center: bool = False,
    ) -> pl.Expr:
        """For each row, fit the values or fits that Polars' `rolling_mean` would average.

        In SQL: `gauss_fit(x) OVER (ORDER BY t ROWS 6 PRECEDING)` for 7 rows. It also fits incomplete windows.

        Parameters
        ----------
        window_size
            The number of rows in a window.
        weights
            A column of frequencies for the values, as in `fit`.
        min_samples
            The number of rows that must count. A null, a zero weight or an empty fit does not. By default,
            `window_size`.
        center
            Whether the window is centered on its row, instead of ending there.

        Returns
        -------
        Expr
            A fit per row. Null if fewer than `min_samples` rows count.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 3.0, 9.0]})
        >>> df.select(pl.col("x").gauss.rolling_fit(2).struct.field("mean"))["mean"].to_list()
        [None, 2.0, 6.0]
        """
        window_size = validate_integer("window_size", window_size, 1, _UNBOUNDED)
        if min_samples is None:
            min_samples = window_size
        min_samples = validate_integer("min_samples", min_samples, 0, window_size)
        stop_offset = (window_size + 1) // 2 if validate_flag("center", center) else 1
        window = RowWindow(stop_offset - window_size, stop_offset, min_samples)
        return self._apply_operation(window, *parse_weights(weights))

    def rolling_fit_by(
        self,
        by: IntoColumn,
        window_size: timedelta | str | int,
        *,
        weights: IntoExpr | None = None,
        min_samples: int = 1,
        closed: ClosedInterval = "right",
        center: bool = False,
    ) -> pl.Expr:
        """For each row, fit the values or fits whose `by` is within `window_size` before its own.

        In SQL: `gauss_fit(x) OVER (ORDER BY t RANGE INTERVAL 7 DAYS PRECEDING)` for "7d" with
        `closed="both"`.

        Parameters
        ----------
        by
            Dates, datetimes or integers, in any order. A row with a null is in no window.
        window_size
            A timedelta or a Polars duration such as "30d" or "1mo". Along integers, 7 or "7i".
        weights
            A column of frequencies for the values, as in `fit`.
        min_samples
            The number of rows that must count. A null, a zero weight or an empty fit does not.
        closed
            Which bounds of the window are inclusive: "right", "left", "both" or "none".
        center
            Whether the window extends from half of `window_size` before the row to half after it. A day is
            then 24 hours, and months are an error.

        Returns
        -------
        Expr
            A fit per row. Null if `by` is null, or if fewer than `min_samples` rows count.

        Examples
        --------
        >>> df = pl.DataFrame({"day": [1, 2, 5], "x": [1.0, 3.0, 9.0]})
        >>> df.select(pl.col("x").gauss.rolling_fit_by("day", 3).struct.field("mean"))["mean"].to_list()
        [1.0, 2.0, 9.0]
        """
        validate_choice("closed", closed, get_args(ClosedInterval.__value__))
        min_samples = validate_integer("min_samples", min_samples, 0, _UNBOUNDED)
        window = RangeWindow(window_size, closed, min_samples, validate_flag("center", center))
        return self._apply_operation(window, parse_column("by", by), *parse_weights(weights))

    def cum_fit(self, *, weights: IntoExpr | None = None, reverse: bool = False) -> pl.Expr:
        """For each row, fit all values or fits up to and including its own.

        In SQL: `gauss_fit(x) OVER (ORDER BY t ROWS UNBOUNDED PRECEDING)`.

        Parameters
        ----------
        weights
            A column of frequencies for the values, as in `fit`.
        reverse
            Whether to fit the rows from this one to the last instead.

        Returns
        -------
        Expr
            A fit per row. It is never null, but is empty until a row counts.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 3.0, 8.0]})
        >>> df.select(pl.col("x").gauss.cum_fit().struct.field("mean"))["mean"].to_list()
        [1.0, 2.0, 4.0]
        """
        if validate_flag("reverse", reverse):
            window = RowWindow(start_offset=0, stop_offset=_UNBOUNDED)
        else:
            window = RowWindow(start_offset=-_UNBOUNDED, stop_offset=1)
        return self._apply_operation(window, *parse_weights(weights))

    def loo_fit(self, *, weights: IntoExpr | None = None) -> pl.Expr:
        """For each row, fit all the other values or fits (leave one out).

        Score a row against this fit, so that an outlier does not widen its own baseline.

        In SQL: exclude the row from its frame, as in
        `gauss_fit(x) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE CURRENT ROW)`.

        Parameters
        ----------
        weights
            A column of frequencies for the values, as in `fit`.

        Returns
        -------
        Expr
            A fit per row. It is never null, but is empty if no other row counts.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 3.0, 9.0]})
        >>> df.select(pl.col("x").gauss.loo_fit().struct.field("mean"))["mean"].to_list()
        [6.0, 5.0, 2.0]
        """
        window = RowWindow(start_offset=1, stop_offset=0)  # a circular frame
        return self._apply_operation(window, *parse_weights(weights))

    def ewm_fit(self, half_life: float | timedelta | str, *, by: IntoColumn | None = None) -> pl.Expr:
        """For each row, fit all values or fits so far, weighted by `0.5 ** (age / half_life)`.

        The fit includes the row itself, so `shift()` it before scoring that row. An input fit stands for its
        rows, all of its age.

        In SQL: there is no equivalent.

        Parameters
        ----------
        half_life
            A number of rows, or a distance along `by`. A day is 24 hours, and months are an error.
        by
            Dates, datetimes or finite numbers, in any order and without nulls. Ties keep their row order.

        Returns
        -------
        Expr
            A fit per row, whose `n` is the effective sample size `sum(w) ** 2 / sum(w ** 2)`. It is never
            null, but is empty until a row counts. A null value repeats the previous fit.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [0.0, 3.0]})
        >>> df.select(pl.col("x").gauss.ewm_fit(1)).unnest("x").select("n", "mean").rows()
        [(1.0, 0.0), (1.8, 2.0)]
        """
        window = ExponentialWindow(half_life, has_by=by is not None)
        if by is not None:
            return self._apply_operation(window, parse_column("by", by))
        if not is_number(half_life) or not 0 < float(half_life) < math.inf:
            raise ValueError(
                f"half_life must be a positive number of rows unless by is given, got {half_life!r}"
            )
        return self._apply_operation(window)
