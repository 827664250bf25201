"""The methods that compare or combine fits: two columns row by row, or all fits of one column."""

from typing import Literal

import polars as pl

from gaussmle.core.ir import NOT_GIVEN
from gaussmle.polars.expr.base import IntoColumn, IntoExpr, NamespaceBase
from gaussmle.polars.expr.distribution import Tail


class ComparisonMethods(NamespaceBase):
    def combine(self, other: IntoColumn, n: IntoExpr | None = None) -> pl.Expr:
        """Compute, row by row, the fit of the rows of both this fit and `other`.

        In SQL: `gauss_combine(fit, other [, n])`.

        Parameters
        ----------
        other
            A column of fits. A null or empty fit, on either side, adds nothing.
        n
            The number of rows that `other` counts as, instead of its own `n`. A small number shrinks a small
            or constant group towards `other`.

        Returns
        -------
        Expr
            A fit, as accurate as that of `merge`. It is empty if both fits are null or empty.

        See Also
        --------
        merge : Aggregate all fits of one column.

        Examples
        --------
        >>> fits = pl.DataFrame({"a": [1, 3], "b": [5, 7]}).select(pl.all().gauss.fit())
        >>> combined = fits.select(pl.col("a").gauss.combine("b")).item()
        >>> combined["n"], combined["mean"], combined["variance"]
        (4.0, 4.0, 5.0)
        """
        return self._call_function("combine", other, NOT_GIVEN if n is None else n)

    def ttest(
        self, other: IntoExpr, level: IntoExpr = 0.95, tail: Tail = "two-sided", pooled: bool = False
    ) -> pl.Expr:
        """Test whether this fit's mean equals that of another fit (Welch's t-test), or a number.

        Use it to compare two means. It assumes independent rows and nearly normal group means.

        In SQL: `gauss_ttest(fit, other [, level [, tail [, pooled]]])`.

        Parameters
        ----------
        other
            A column of fits, or for the one-sample test a number or a numeric column.
        level
            The confidence level of the interval, strictly between 0 and 1.
        tail
            "upper" tests that this mean is the larger, and "lower" that it is the smaller. The interval then
            has an infinite end.
        pooled
            Whether to use Student's test, which also assumes that both groups have the same variance.

        Returns
        -------
        Expr
            A struct `{difference, low, high, effect_size, statistic, df, pvalue}`, where `difference` is this
            mean minus the other, with its interval from `low` to `high`. `effect_size` divides it by the
            square root of the average unbiased variance. Null if either fit is null or has `n < 2`.

        See Also
        --------
        contrast : A more cautious comparison with a control, for groups that may be small.

        Examples
        --------
        >>> df = pl.DataFrame({"a": [12, 13, 14, None, None, None], "b": [7, 9, 10, 10, 11, 13]})
        >>> fits = df.select(pl.all().gauss.fit())
        >>> result = fits.select(pl.col("a").gauss.ttest("b")).item()
        >>> result["difference"], round(result["pvalue"], 3)
        (3.0, 0.02)
        """
        return self._call_function("ttest", other, level, tail, pooled)

    def contrast(self, control: IntoColumn, level: IntoExpr = 0.95) -> pl.Expr:
        """Compare this fit's mean with that of a control, as a difference and as a relative lift.

        Use it for the groups of an experiment. It reports the larger p-value and the wider interval of
        Welch's and Student's tests, so it does not rely on a small group's own variance. It assumes
        independent rows, and loses power where a small group truly varies much less than the control.

        In SQL: `gauss_contrast(fit, control [, level])`.

        Parameters
        ----------
        control
            A column of fits.
        level
            The confidence level, strictly between 0 and 1.

        Returns
        -------
        Expr
            A struct `{difference, low, high, lift, lift_low, lift_high, pvalue}`. `lift` is the difference
            over the absolute control mean, and its interval is Fieller's, which is null where it would be
            unbounded. With `n < 2` on either side, or two constant groups, only `difference` and `lift` are
            given. Null if either fit is null or empty.

        See Also
        --------
        gaussmle.contrast : All groups of a table against one control, with q-values.

        Examples
        --------
        >>> df = pl.DataFrame({"a": [12, 13, 14, None, None, None], "b": [7, 9, 10, 10, 11, 13]})
        >>> fits = df.select(pl.all().gauss.fit())
        >>> result = fits.select(pl.col("a").gauss.contrast("b")).item()
        >>> result["difference"], result["lift"], round(result["pvalue"], 4)
        (3.0, 0.3, 0.0479)
        """
        return self._call_function("contrast", control, level)

    def summary(self, pooled: bool = False) -> pl.Expr:
        """Aggregate one fit per group to the log-likelihood and information criteria of their joint model.

        In SQL: `gauss_summary(fit [, pooled])`.

        Parameters
        ----------
        pooled
            Whether all groups share one variance. By default, each has its own.

        Returns
        -------
        Expr
            A struct `{groups, degenerate, n, parameters, loglik, aic, bic}`. Null and empty fits are skipped.
            Constant groups are counted in `degenerate`, and scored at the pooled variance. If that is 0,
            `loglik` is +inf, and `aic` and `bic` are null. `groups`, `degenerate` and `parameters` are Int64.

        Examples
        --------
        >>> df = pl.DataFrame({"k": [1, 1, 1, 2, 2, 2], "x": [1, 2, 3, 5, 6, 7]})
        >>> fits = df.group_by("k").agg(fit=pl.col("x").gauss.fit())
        >>> result = fits.select(pl.col("fit").gauss.summary()).item()
        >>> result["groups"], result["parameters"], round(result["aic"], 2)
        (2, 4, 22.59)
        """
        return self._call_function("summary", pooled)

    def lrtest(self, equal: Literal["both", "means", "variances"] = "both") -> pl.Expr:
        """Aggregate one fit per group to a likelihood-ratio test that the groups share parameters.

        Use it to compare variances or whole distributions. It assumes independent rows.

        In SQL: `gauss_lrtest(fit [, equal])`.

        Parameters
        ----------
        equal
            The hypothesis. "means" is the classical F test, which assumes one variance. "variances" is
            Bartlett's test. That and "both" assume normal data, at any n.

        Returns
        -------
        Expr
            A struct `{statistic, df, df_denominator, pvalue}`. `pvalue` is null with fewer than two groups.
            Except for "means", it is also null if a group is constant or has `n < 2`. "means" needs only one
            row more than there are groups. `statistic` is twice the gain in log-likelihood. Null and empty
            fits are skipped.

        See Also
        --------
        anova : A test of equal means that allows unequal variances.

        Examples
        --------
        >>> df = pl.DataFrame({"k": [1, 1, 1, 2, 2, 2], "x": [1, 2, 3, 5, 6, 7]})
        >>> fits = df.group_by("k").agg(fit=pl.col("x").gauss.fit())
        >>> round(fits.select(pl.col("fit").gauss.lrtest("means")).item()["pvalue"], 4)
        0.008
        """
        return self._call_function("lrtest", equal)

    def anova(self, method: Literal["brown-forsythe", "welch", "pooled"] = "brown-forsythe") -> pl.Expr:
        """Aggregate one fit per group to a test that all groups have the same mean.

        Use it to compare more than two means. It assumes independent rows and nearly normal group means.

        In SQL: `gauss_anova(fit [, method])`.

        Parameters
        ----------
        method
            "brown-forsythe" and "welch" allow unequal variances. "welch" has more power where one group
            varies much more than those that differ. "pooled" is the classical F test, which assumes one
            variance. "brown-forsythe" has Mehrotra's degrees of freedom.

        Returns
        -------
        Expr
            A struct `{statistic, df, df_denominator, pvalue}`. `pvalue` is null with fewer than two groups,
            or if a group has `n < 2`; "pooled" needs only one row more than there are groups. For "welch", it
            is also null if a group is constant. Null and empty fits are skipped.

        Examples
        --------
        >>> df = pl.DataFrame({"k": [1, 1, 1, 2, 2, 2], "x": [1, 2, 3, 5, 6, 7]})
        >>> fits = df.group_by("k").agg(fit=pl.col("x").gauss.fit())
        >>> round(fits.select(pl.col("fit").gauss.anova()).item()["pvalue"], 4)
        0.008
        """
        return self._call_function("anova", method)
