"""The methods that aggregate values, and `merge`."""

import polars as pl

from gaussmle.polars.expr.base import IntoColumn, IntoExpr, NamespaceBase, parse_weights
from gaussmle.polars.operations import FitValues, MergeFits
from gaussmle.validation import is_number


class AggregateMethods(NamespaceBase):
    def fit(self, weights: IntoColumn | None = None) -> pl.Expr:
        """Aggregate values to their maximum-likelihood Gaussian fit.

        In SQL: `gauss_fit(x [, weights])`.

        Parameters
        ----------
        weights
            Finite, non-negative frequencies: an expression or a column name. A row with a null value, or with
            a null or zero weight, is skipped.

        Returns
        -------
        Expr
            A struct `{n, mean, variance, loglik, mean_correction}` of Float64, with ddof=0. Without rows, `n`
            is 0 and the other fields are null. A NaN or infinite value makes them NaN.

        See Also
        --------
        gaussmle.fit : The same for a whole table, with one state per group instead of all its values.

        Examples
        --------
        >>> df = pl.DataFrame({"k": ["a", "a", "b"], "x": [1.0, 3.0, 7.0]})
        >>> fits = df.group_by("k").agg(pl.col("x").gauss.fit()).unnest("x")
        >>> fits.sort("k").select("k", "n", "mean", "variance").rows()
        [('a', 2.0, 2.0, 1.0), ('b', 1.0, 7.0, 0.0)]
        """
        return self._fit_values(None, weights)

    def mean(self, weights: IntoColumn | None = None) -> pl.Expr:
        """Aggregate values to the `mean` of their fit.

        In SQL: `gauss_mean(x [, weights])`.

        Parameters
        ----------
        weights
            Frequencies, as in `fit`.

        Returns
        -------
        Expr
            Float64. Null if `fit` would skip every row.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 3.0], "w": [1, 3]})
        >>> df.select(pl.col("x").gauss.mean("w")).item()
        2.5
        """
        return self._fit_values("mean", weights)

    def variance(self, weights: IntoColumn | None = None) -> pl.Expr:
        """Aggregate values to the `variance` of their fit: the mean squared deviation, with ddof=0.

        In SQL: `gauss_variance(x [, weights])`.

        Parameters
        ----------
        weights
            Frequencies, as in `fit`. Unlike the first parameter of Polars' `var`, this is not `ddof`.

        Returns
        -------
        Expr
            Float64. Null if `fit` would skip every row.

        See Also
        --------
        std : The standard deviation of a fit, for any `ddof`.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 5.0]})
        >>> df.select(pl.col("x").gauss.variance()).item()
        4.0
        """
        return self._fit_values("variance", weights)

    def loglik(self, weights: IntoColumn | None = None) -> pl.Expr:
        """Aggregate values to their log-likelihood at the fitted mean and variance.

        In SQL: `gauss_loglik(x [, weights])`.

        Parameters
        ----------
        weights
            Frequencies, as in `fit`.

        Returns
        -------
        Expr
            Float64. Null if `fit` would skip every row, and +inf if all values are equal.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 3.0]})
        >>> df.select(pl.col("x").gauss.loglik().round(4)).item()
        -2.8379
        """
        return self._fit_values("loglik", weights)

    def merge(self) -> pl.Expr:
        """Aggregate fits to the fit of all their rows. Null and empty fits are skipped.

        In SQL: `gauss_merge(fit)`.

        Returns
        -------
        Expr
            A fit, which is empty if there are no others.

        See Also
        --------
        combine : Merge two columns of fits row by row.

        Examples
        --------
        >>> df = pl.DataFrame({"day": [1, 1, 2, 2], "x": [1.0, 3.0, 5.0, 7.0]})
        >>> daily = df.group_by("day").agg(fit=pl.col("x").gauss.fit())
        >>> daily.select(pl.col("fit").gauss.merge()).unnest("fit").select("n", "mean", "variance").row(0)
        (4.0, 4.0, 5.0)
        """
        return self._apply_operation(MergeFits())

    def normality(self) -> pl.Expr:
        """Aggregate values to their shape, and the Anderson-Darling test of normality.

        Use it before a method that assumes normal data, such as `predint`. It assumes independent values that
        are not coarsely rounded. With many rows it also rejects harmless deviations, so read `skewness` and
        `kurtosis` too.

        In SQL: `gauss_normality(x)`.

        Returns
        -------
        Expr
            A struct `{n, skewness, kurtosis, statistic, pvalue}`, with the moment skewness and the excess
            kurtosis. `pvalue` is null below 8 values, and constant values have only `n`.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [2.0**k for k in range(12)]})
        >>> df.select(pl.col("x").gauss.normality()).item()["pvalue"] < 0.001
        True
        """
        return self._call_function("normality")

    def censored_fit(self, high: IntoExpr | None, weights: IntoExpr | None = None) -> pl.Expr:
        """Aggregate normal values that are known only to lie between this column and `high`.

        It assumes that the limits were set without regard to the values.

        In SQL: `gauss_censored_fit(low, high [, weights])`.

        Parameters
        ----------
        high
            The upper bound: an expression, a column name or a number. Equal bounds are an exact value. A null
            or infinite bound is no bound, and a row with none is skipped. A lower bound above `high` is an
            error.
        weights
            Frequencies, as in `fit`.

        Returns
        -------
        Expr
            A struct `{rows, censored, mean, variance, loglik, mean_stderr, variance_stderr}`, which is not a
            fit: it has no `n`, so `merge` and `confint` refuse it. The estimates are null if the likelihood
            has no finite maximum, as when all values lie below one limit.

        Examples
        --------
        The first value is below a detection limit of 2.

        >>> df = pl.DataFrame({"low": [None, 3.0, 4.0, 6.0], "high": [2.0, 3.0, 4.0, 6.0]})
        >>> result = df.select(pl.col("low").gauss.censored_fit("high")).item()
        >>> result["rows"], result["censored"], round(result["mean"], 1)
        (4.0, 1.0, 3.5)
        """
        return self._call_function("censored_fit", high, 1 if weights is None else weights)

    def _fit_values(self, field: str | None, weights: IntoColumn | None) -> pl.Expr:
        if is_number(weights):  # most likely a ddof, as in Polars' `var(1)`
            raise TypeError(
                f"weights must be a column name or an expression, got {weights!r}; for degrees of freedom "
                "use .gauss.fit().gauss.std(ddof), and for a constant weight use pl.lit(weight)"
            )
        return self._apply_operation(FitValues(field), *parse_weights(weights))
