"""The scalar functions of one fit: estimates, intervals and scores.

In the scores, a constant fit with n >= 2 is a point mass.
"""

from typing import Literal

import polars as pl

from gaussmle.polars.expr.base import IntoExpr, NamespaceBase

type Tail = Literal["two-sided", "lower", "upper"]


class DistributionMethods(NamespaceBase):
    def std(self, ddof: IntoExpr = 0) -> pl.Expr:
        """Compute the standard deviation: `sqrt(variance * n / (n - ddof))`.

        In SQL: `gauss_std(fit [, ddof])`.

        Parameters
        ----------
        ddof
            The delta degrees of freedom. 0 gives the maximum-likelihood estimate, and 1 that of Polars'
            `std`.

        Returns
        -------
        Expr
            Float64. Null if the fit is null, or unless `n > ddof`.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 3.0, 5.0]})
        >>> df.select(pl.col("x").gauss.fit().gauss.std(1)).item()
        2.0
        """
        return self._call_function("std", ddof)

    def loglik_at(self, mean: IntoExpr, variance: IntoExpr) -> pl.Expr:
        """Compute the log-likelihood of the fitted rows under another normal distribution.

        In SQL: `gauss_loglik_at(fit, mean, variance)`.

        Parameters
        ----------
        mean
            Its mean: an expression, a column name or a number.
        variance
            Its variance, which must be non-negative.

        Returns
        -------
        Expr
            Float64. Null if an argument is null, if `variance` is 0, or if the fit is null or empty.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 3.0]})
        >>> df.select(pl.col("x").gauss.fit().gauss.loglik_at(0, 1).round(4)).item()
        -6.8379
        """
        return self._call_function("loglik_at", mean, variance)

    def variance_at(self, mean: IntoExpr) -> pl.Expr:
        """Compute the maximum-likelihood variance for a known mean: the mean squared deviation from it.

        In SQL: `gauss_variance_at(fit, mean)`.

        Parameters
        ----------
        mean
            The known mean: an expression, a column name or a number.

        Returns
        -------
        Expr
            Float64. Null if `mean` is null, or if the fit is null or empty.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 3.0]})
        >>> df.select(pl.col("x").gauss.fit().gauss.variance_at(0)).item()
        5.0
        """
        return self._call_function("variance_at", mean)

    def stderr(self) -> pl.Expr:
        """Compute the standard errors of the fitted mean and variance, from the Fisher information.

        In SQL: `gauss_stderr(fit)`.

        Returns
        -------
        Expr
            A struct `{mean, variance}`. Null if the fit is null or empty.

        See Also
        --------
        confint : Intervals that are exact for small samples too.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [0.0, 0.0, 4.0, 4.0]})
        >>> df.select(pl.col("x").gauss.fit().gauss.stderr()).item()
        {'mean': 1.0, 'variance': 2.8284271247461903}
        """
        return self._call_function("stderr")

    def confint(self, level: IntoExpr = 0.95) -> pl.Expr:
        """Compute the t interval for the mean, and the chi-square interval for the variance.

        Both assume independent rows. The interval for the variance also assumes normal data, at any n.

        In SQL: `gauss_confint(fit [, level])`.

        Parameters
        ----------
        level
            The confidence level, strictly between 0 and 1.

        Returns
        -------
        Expr
            A struct `{mean_low, mean_high, variance_low, variance_high}`. Null if the fit is null or has
            `n < 2`.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 2.0, 3.0, 4.0, 5.0]})
        >>> interval = df.select(pl.col("x").gauss.fit().gauss.confint()).item()
        >>> round(interval["mean_low"], 2), round(interval["mean_high"], 2)
        (1.04, 4.96)
        """
        return self._call_function("confint", level)

    def predint(self, level: IntoExpr = 0.95) -> pl.Expr:
        """Compute the prediction interval for a new value: where `pvalue` exceeds `1 - level`.

        It assumes independent, normal data, at any n.

        In SQL: `gauss_predint(fit [, level])`.

        Parameters
        ----------
        level
            The confidence level, strictly between 0 and 1.

        Returns
        -------
        Expr
            A struct `{low, high}`. Null if the fit is null or has `n < 2`.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 2.0, 3.0, 4.0, 5.0]})
        >>> interval = df.select(pl.col("x").gauss.fit().gauss.predint()).item()
        >>> round(interval["low"], 2), round(interval["high"], 2)
        (-1.81, 7.81)
        """
        return self._call_function("predint", level)

    def logpdf(self, x: IntoExpr) -> pl.Expr:
        """Compute the log-density of the fitted distribution at `x`.

        In SQL: `gauss_logpdf(fit, x)`.

        Parameters
        ----------
        x
            The value to score: an expression, a column name or a number.

        Returns
        -------
        Expr
            Float64. Null if `x` is null, or if the fit is null, empty, or constant with `n < 2` (one row).

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 3.0]})
        >>> df.select(pl.col("x").gauss.fit().gauss.logpdf(2).round(4)).item()
        -0.9189
        """
        return self._call_function("logpdf", x)

    def zscore(self, x: IntoExpr) -> pl.Expr:
        """Compute the standard score of `x`: `(x - mean) / sqrt(variance)`, with ddof=0.

        In SQL: `gauss_zscore(fit, x)`.

        Parameters
        ----------
        x
            The value to score: an expression, a column name or a number.

        Returns
        -------
        Expr
            Float64. Null if `x` is null, or if the fit is null, empty, or constant with `n < 2` (one row).

        See Also
        --------
        pvalue : A tail probability that accounts for the uncertainty of the fit.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 3.0]})
        >>> df.select(pl.col("x").gauss.fit().gauss.zscore(5)).item()
        3.0
        """
        return self._call_function("zscore", x)

    def cdf(self, x: IntoExpr) -> pl.Expr:
        """Compute the probability of at most `x` under the fitted distribution.

        In SQL: `gauss_cdf(fit, x)`.

        Parameters
        ----------
        x
            The value to score: an expression, a column name or a number.

        Returns
        -------
        Expr
            Float64. Null if `x` is null, or if the fit is null, empty, or constant with `n < 2` (one row).

        See Also
        --------
        sf : The probability of more than `x`, which is accurate in the upper tail.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 3.0]})
        >>> df.select(pl.col("x").gauss.fit().gauss.cdf(3).round(4)).item()
        0.8413
        """
        return self._call_function("cdf", x)

    def sf(self, x: IntoExpr) -> pl.Expr:
        """Compute the probability of more than `x` under the fitted distribution (the survival function).

        Unlike `1 - cdf(x)`, it is accurate far into the upper tail.

        In SQL: `gauss_sf(fit, x)`.

        Parameters
        ----------
        x
            The value to score: an expression, a column name or a number.

        Returns
        -------
        Expr
            Float64. Null if `x` is null, or if the fit is null, empty, or constant with `n < 2` (one row).

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 3.0]})
        >>> print(f"{df.select(pl.col('x').gauss.fit().gauss.sf(12)).item():.4e}")
        7.6199e-24
        """
        return self._call_function("sf", x)

    def quantile(self, p: IntoExpr) -> pl.Expr:
        """Compute the value below which the fitted distribution has the probability `p`.

        In SQL: `gauss_quantile(fit, p)`.

        Parameters
        ----------
        p
            A probability from 0 to 1: an expression, a column name or a number.

        Returns
        -------
        Expr
            Float64. Null if `p` is null, or if the fit is null, empty, or constant with `n < 2` (one row).

        See Also
        --------
        predint : An interval that accounts for the uncertainty of the fit.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 3.0]})
        >>> df.select(pl.col("x").gauss.fit().gauss.quantile(0.975).round(2)).item()
        3.96
        """
        return self._call_function("quantile", p)

    def pvalue(self, x: IntoExpr, tail: Tail = "two-sided") -> pl.Expr:
        """Compute the tail probability of a new value `x`, under the Student-t predictive distribution.

        Use it to detect outliers. It assumes independent, normal data, and that `x` is not one of the fitted
        rows.

        In SQL: `gauss_pvalue(fit, x [, tail])`.

        Parameters
        ----------
        x
            The value to score: an expression, a column name or a number.
        tail
            "lower" tests for a small value, "upper" for a large one, and "two-sided" for either.

        Returns
        -------
        Expr
            Float64. Null if `x` is null, or if the fit is null or has `n < 2`.

        See Also
        --------
        loo_fit : For each row, a fit that leaves it out.

        Examples
        --------
        >>> df = pl.DataFrame({"x": [1.0, 2.0, 3.0, 4.0, 5.0]})
        >>> df.select(pl.col("x").gauss.fit().gauss.pvalue(9).round(4)).item()
        0.0257
        """
        return self._call_function("pvalue", x, tail)
