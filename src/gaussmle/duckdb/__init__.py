'''Importing this package adds the gauss_* functions to every DuckDB database that is opened afterwards.

For a database that was opened earlier, call `register`. Each function is documented by the Polars method of
the same name: for `gauss_ttest`, read `help(gaussmle.GaussExpr.ttest)`. Arguments are positional, and those
in brackets are optional. A fit is a struct `{n, mean, variance, loglik, mean_correction}`. `unnest` expands a
struct to columns, and `struct_pack(n, mean, variance, mean_correction)` packs flat columns as a fit.

- Aggregates of values, which also take OVER and FILTER: `gauss_fit(x [, weights])`,
  `gauss_mean(x [, weights])`, `gauss_variance(x [, weights])`, `gauss_loglik(x [, weights])`,
  `gauss_normality(x)`, `gauss_censored_fit(low, high [, weights])`.
- Aggregates of fits: `gauss_merge(fit)`, `gauss_summary(fit [, pooled])`, `gauss_anova(fit [, method])`,
  `gauss_lrtest(fit [, equal])`.
- Estimates and intervals: `gauss_std(fit [, ddof])`, `gauss_stderr(fit)`, `gauss_confint(fit [, level])`,
  `gauss_predint(fit [, level])`, `gauss_quantile(fit, p)`, `gauss_variance_at(fit, mean)`,
  `gauss_loglik_at(fit, mean, variance)`.
- Scores of a value: `gauss_zscore(fit, x)`, `gauss_logpdf(fit, x)`, `gauss_cdf(fit, x)`, `gauss_sf(fit, x)`,
  `gauss_pvalue(fit, x [, tail])`.
- Two fits: `gauss_combine(fit, other [, n])`, `gauss_contrast(fit, control [, level])`,
  `gauss_ttest(fit, other [, level [, tail [, pooled]]])`.
- Macros that `register` adds: `gauss_fit_list(xs)`,
  `gauss_fit_table(source, value, grouping_key [, weights])`.

Examples
--------
Store daily fits, and roll them up. `gauss_fit` keeps one small state per group, so its source may be a scan
larger than memory, such as `FROM 'sales/*.parquet'`.

>>> import duckdb, gaussmle.duckdb
>>> db = duckdb.connect()
>>> _ = db.execute("CREATE TABLE sales AS SELECT i % 2 AS day, i // 4 AS shop, i AS x FROM range(12) t(i)")
>>> _ = db.execute("CREATE TABLE daily AS SELECT day, shop, gauss_fit(x) AS fit FROM sales GROUP BY ALL")
>>> _ = db.execute("CREATE TABLE fits AS SELECT shop, gauss_merge(fit) AS fit FROM daily GROUP BY ALL")
>>> db.sql("SELECT shop, fit.n, fit.mean FROM fits ORDER BY shop").fetchall()
[(0, 4.0, 1.5), (1, 4.0, 5.5), (2, 4.0, 9.5)]

Score today's rows.

>>> _ = db.execute("CREATE TABLE today AS SELECT 0 AS shop, 9 AS x")
>>> db.sql("""
...     SELECT round(gauss_pvalue(fit, x), 3)
...     FROM today LEFT JOIN fits ON today.shop IS NOT DISTINCT FROM fits.shop
... """).fetchall()
[(0.014,)]

Read out an experiment whose control is shop 0, with Benjamini and Hochberg's q-values. This leaves out the
groups that cannot be tested, such as those of one row.

>>> db.sql("""
...     WITH readout AS (
...         SELECT shop, unnest(gauss_contrast(fit, control))
...         FROM fits, (SELECT fit AS control FROM fits WHERE shop = 0) WHERE shop IS DISTINCT FROM 0
...     ), ranked AS (
...         SELECT *, pvalue * count(*) OVER () / count(*) OVER (ORDER BY pvalue) AS adjusted
...         FROM readout WHERE isfinite(pvalue)
...     )
...     SELECT shop, difference, round(min(adjusted) OVER (ORDER BY pvalue DESC), 4) AS qvalue
...     FROM ranked ORDER BY shop
... """).fetchall()
[(1, 4.0, 0.0047), (2, 8.0, 0.0002)]
'''

# The native functions are numba-compiled callbacks of DuckDB's C API. To follow a query through them, read
# `records`, `callbacks`, `arguments`, and then `fit_aggregate` or `buffering`.

import warnings

from gaussmle.duckdb.macros import register

__all__ = ["register"]

try:
    from gaussmle.duckdb.extension import install_extension

    install_extension()
except Exception as error:  # the macros work with any C API, and without numba
    warnings.warn(
        f"gaussmle cannot add its native functions to this DuckDB ({error}). "
        "Call gaussmle.duckdb.register(connection) to get them as macros.",
        RuntimeWarning,
        stacklevel=2,
    )
