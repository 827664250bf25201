"""The functions of a fit, the holistic aggregates and the table functions.

A peer is the bare formula in the same engine or, where the engine lacks a function, in numpy and scipy.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from scipy import stats

import gaussmle
from benchmarks import formulas
from benchmarks.comparison import Case, CaseSet, print_grid
from benchmarks.datasets import DATASETS, VALUE_MEAN, draw_normal
from benchmarks.fit_inputs import ENGINE_NAMES, FIT, FitInputs, create_engine_columns, prepare_numpy
from benchmarks.options import Options
from benchmarks.peers import (
    build_polars_aggregates,
    connect_duckdb,
    prepare_duckdb,
    prepare_pandas,
    prepare_polars,
    prepare_pyarrow,
    prepare_query,
)
from benchmarks.results import Implementation

X = pl.col("x")
P = pl.col("p")
N = pl.col("fit").struct.field("n")
MEAN = pl.col("fit").struct.field("mean")
VARIANCE = pl.col("fit").struct.field("variance")

GROUP_SIZE = 60
# scipy fits only this many groups, and its time is scaled up to all of them.
_SCIPY_NORMALITY_GROUP_COUNT = 1000
_SCIPY_CENSORED_GROUP_COUNT = 10
_DETECTION_LIMIT = VALUE_MEAN - 0.5


def run_section(options: Options) -> None:
    row_count = options.row_count
    columns = create_engine_columns(create_function_cases, [row_count // 10, 1000])
    print_grid("function", columns, options)

    group_count = max(row_count // 500, 1)
    columns = {
        f"{engine}, {group_count:,} groups of {GROUP_SIZE}": CaseSet(
            create_holistic_cases, group_count * GROUP_SIZE, (GROUP_SIZE, engine)
        )
        for engine in ENGINE_NAMES
    }
    for engine in ENGINE_NAMES:
        size = row_count // 5
        columns[f"{engine}, one group of {size:,}"] = CaseSet(create_holistic_cases, size, (size, engine))
    print_grid("aggregate", columns, options)

    for title, create_cases in [
        ("table function", create_table_function_cases),
        ("chart", create_chart_cases),
    ]:
        print_grid(
            title, {f"{size:,} rows": CaseSet(create_cases, size) for size in (row_count, 1000)}, options
        )


def create_function_cases(fit_count: int, engine: str) -> Iterator[Case]:
    inputs = FitInputs(fit_count, engine)

    def create_case(name: str, arguments: list[str], peer: Implementation, field: str = "") -> Case:
        sql = f"gauss_{name}({', '.join(['fit', *arguments])})"
        return Case(name, inputs.prepare(partial(getattr(FIT, name), *arguments), sql), [peer], field or name)

    square_sql = "(x - fit.mean) * (x - fit.mean)"
    yield create_case("std", [], inputs.prepare(VARIANCE.sqrt, "sqrt(fit.variance)"))
    peer = inputs.prepare(
        lambda: -N / 2 * ((2 * np.pi * P).log() + (VARIANCE + (X - MEAN) ** 2) / P),
        f"-fit.n / 2 * (ln(2 * pi() * p) + (fit.variance + {square_sql}) / p)",
    )
    yield create_case("loglik_at", ["x", "p"], peer)
    peer = inputs.prepare(lambda: VARIANCE + (X - MEAN) ** 2, f"fit.variance + {square_sql}")
    yield create_case("variance_at", ["x"], peer)
    peer = inputs.prepare(
        lambda: pl.struct(mean=(VARIANCE / N).sqrt(), variance=VARIANCE * (2 / N).sqrt()),
        "{mean: sqrt(fit.variance / fit.n), variance: fit.variance * sqrt(2 / fit.n)}",
    )
    yield create_case("stderr", [], peer, "variance")
    peer = inputs.prepare(
        lambda: -0.5 * ((2 * np.pi * VARIANCE).log() + (X - MEAN) ** 2 / VARIANCE),
        f"-0.5 * (ln(2 * pi() * fit.variance) + {square_sql} / fit.variance)",
    )
    yield create_case("logpdf", ["x"], peer)
    peer = inputs.prepare(lambda: (X - MEAN) / VARIANCE.sqrt(), "(x - fit.mean) / sqrt(fit.variance)")
    yield create_case("zscore", ["x"], peer)

    fits = inputs.fits
    yield create_case("confint", [], prepare_numpy(formulas.compute_confint, fits), "variance_low")
    yield create_case("predint", [], prepare_numpy(formulas.compute_predint, fits), "low")
    yield create_case("cdf", ["x"], prepare_numpy(formulas.compute_cdf, fits, inputs.x))
    yield create_case("quantile", ["p"], prepare_numpy(formulas.compute_quantile, fits, inputs.p))
    yield create_case("pvalue", ["x"], prepare_numpy(formulas.compute_pvalue, fits, inputs.x))
    yield create_case("ttest", ["other"], prepare_numpy(formulas.compute_ttest, fits, inputs.other), "pvalue")
    yield create_case("merge", [], prepare_numpy(formulas.compute_merge, fits), "variance")
    yield create_case("summary", [], prepare_numpy(formulas.compute_summary, fits), "loglik")
    yield create_case("lrtest", [], prepare_numpy(formulas.compute_lrtest, fits), "statistic")
    yield create_case("anova", [], prepare_numpy(formulas.compute_brown_forsythe_anova, fits), "pvalue")


def create_holistic_cases(row_count: int, group_size: int, engine: str) -> Iterator[Case]:
    """About a third of the values are below the detection limit. scipy is timed only for many groups."""
    values = draw_normal(row_count)
    frame = pl.DataFrame({"k": np.arange(row_count) // group_size, "x": values})
    frame = frame.with_columns(low=pl.when(X.gt(_DETECTION_LIMIT)).then(X), high=X.clip(_DETECTION_LIMIT))
    if engine == "Polars":
        normality = partial(frame.group_by("k").agg, X.gauss.normality())
        censored_fit = partial(frame.group_by("k").agg, pl.col("low").gauss.censored_fit("high"))
    else:
        connection = connect_duckdb(t=frame.to_arrow())
        normality = prepare_query(connection, "SELECT k, gauss_normality(x) FROM t GROUP BY k")
        censored_fit = prepare_query(connection, "SELECT k, gauss_censored_fit(low, high) FROM t GROUP BY k")
    group_count = row_count // group_size
    if group_count <= 1:
        yield Case("normality", normality, field="statistic")
        yield Case("censored_fit", censored_fit)
        return

    # scipy's results are for a subset of the groups and from another test, so the unit tests compare them.
    groups = values[: group_count * group_size].reshape(group_count, group_size)
    tested = groups[:_SCIPY_NORMALITY_GROUP_COUNT]
    peer = Implementation(
        lambda: [stats.shapiro(group) for group in tested], time_factor=group_count / len(tested)
    )
    yield Case("normality", normality, [peer], field=None)
    fitted = [
        stats.CensoredData.left_censored(group.clip(_DETECTION_LIMIT), group <= _DETECTION_LIMIT)
        for group in groups[:_SCIPY_CENSORED_GROUP_COUNT]
    ]
    peer = Implementation(
        lambda: [stats.norm.fit(group) for group in fitted], time_factor=group_count / len(fitted)
    )
    yield Case("censored_fit", censored_fit, [peer], field=None)


def _get_table_group_count(row_count: int) -> int:
    return max(row_count // 1000, 10)


def create_table_function_cases(row_count: int) -> Iterator[Case]:
    """Each kind of table is compared with the aggregates of its own library."""
    table = DATASETS["dense integers"].build_table(row_count, _get_table_group_count(row_count))
    frame = pl.DataFrame(table)
    connection = connect_duckdb(t=table)
    fit = partial(gaussmle.fit, value="x", by="k")
    in_polars = prepare_polars(table, is_lazy=True)
    in_pyarrow = prepare_pyarrow(table)
    yield Case("fit, LazyFrame", lambda: fit(frame.lazy()).collect(), [in_polars])
    yield Case("fit, pyarrow Table", partial(fit, table), [in_pyarrow])
    yield Case("fit, RecordBatchReader", lambda: fit(table.to_reader(8192)), [in_pyarrow])
    yield Case("fit, pandas", partial(fit, table.to_pandas()), [prepare_pandas(table)])
    yield Case("fit, DuckDB relation", lambda: fit(connection.table("t")), [prepare_duckdb(table)])
    values = table["x"].to_numpy()
    peer = prepare_numpy(lambda: {"mean": values.mean(), "variance": values.var()})
    yield Case("fit, numpy array", partial(gaussmle.fit, values), [peer])
    yield Case(
        "compare",
        partial(gaussmle.compare, frame, "x", [None, "k"]),
        [lambda: (frame.select(build_polars_aggregates()), in_polars.call())],
        field=None,
    )
    fits = fit(frame)
    yield Case("merge", partial(gaussmle.merge, fits))
    yield Case("describe", partial(gaussmle.describe, fits), field="mean_low")


def create_chart_cases(row_count: int) -> Iterator[Case]:
    frame = DATASETS["dense integers"].build_frame(row_count, _get_table_group_count(row_count))
    yield Case("plot.density", partial(gaussmle.plot.density, frame, "x", "k"), field=None)
    yield Case("plot.qq", partial(gaussmle.plot.qq, frame, "x", "k"), field=None)
    yield Case("plot.intervals", partial(gaussmle.plot.intervals, gaussmle.fit(frame, "x", "k")), field=None)
