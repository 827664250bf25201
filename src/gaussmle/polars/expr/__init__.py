"""The `.gauss` namespace of expressions. Each module of this package has one family of its methods."""

import polars as pl

from gaussmle.core.schema import JOIN_SUFFIX, REQUIRED_FIELDS, Fit, find_flat_fields
from gaussmle.polars.expr.aggregates import AggregateMethods
from gaussmle.polars.expr.base import parse_expression
from gaussmle.polars.expr.comparisons import ComparisonMethods
from gaussmle.polars.expr.distribution import DistributionMethods
from gaussmle.polars.expr.windows import WindowMethods
from gaussmle.polars.planner import PolarsInputs


@pl.api.register_expr_namespace("gauss")
class GaussExpr(AggregateMethods, WindowMethods, DistributionMethods, ComparisonMethods):
    """Fits of a numeric column, and functions of a column of fits: the `.gauss` namespace of expressions.

    A fit is a struct of five Float64 fields, which is also the stored format on every engine. `n` is the
    number of values, or the sum of their weights. `mean` is their mean, and `variance` their mean squared
    deviation (ddof=0). `loglik` is their log-likelihood at those two, and `mean_correction` is the rounding
    error of `mean`. A fit is empty if `n` is 0. A constant fit with `n >= 2` is a point mass.

    Unless it says otherwise, a function of a fit is null if the fit is null or empty, or if an argument is
    null. Booleans count as 0 and 1 wherever a value is taken. Results keep the column's name.
    """


def gauss(column: str | pl.Expr | None = None) -> GaussExpr:
    """Return the `.gauss` namespace of a column or an expression, in a form that type checkers can see.

    Parameters
    ----------
    column
        A column name or an expression. By default, the fit that a frame holds in its flat columns `n`,
        `mean`, `variance` and, if present, `mean_correction`. The query then raises a ValueError if only some
        of the first three also exist with the suffix `_right`, since a join may have mixed two tables.

    Returns
    -------
    GaussExpr
        Its `expr` is the column itself, or the flat columns packed as a struct named `fit`.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [1.0, 3.0]})
    >>> df.select(gaussmle.gauss("x").mean()).item()
    2.0
    >>> df.gauss.fit("x").select(gaussmle.gauss().zscore(5)).item()
    3.0
    """
    if column is not None:
        return GaussExpr(parse_expression("column", column))
    field_pattern = f"^({'|'.join(Fit._fields)})({JOIN_SUFFIX})?$"
    inputs = [pl.struct(*REQUIRED_FIELDS), pl.struct(pl.selectors.matches(field_pattern))]
    return GaussExpr(pl.pipe_with_dtype(inputs, _pack_flat_fit).alias("fit"))


def _pack_flat_fit(inputs: PolarsInputs) -> pl.Expr:
    _, (_, candidates_type) = inputs
    assert isinstance(candidates_type, pl.Struct)
    return pl.struct(find_flat_fields(list(candidates_type.to_schema())))
