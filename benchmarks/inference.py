"""Tests, contrasts and scores, against their vectorized numpy and scipy forms."""

from collections.abc import Iterator
from functools import partial

import gaussmle
from benchmarks import formulas
from benchmarks.comparison import Case, create_group_columns, print_grid
from benchmarks.datasets import DATASETS
from benchmarks.fit_inputs import (
    FIT,
    FitInputs,
    build_fits,
    create_engine_columns,
    prepare_numpy,
    to_numpy_fits,
)
from benchmarks.options import Options
from benchmarks.scan_scoring import print_scan_scores


def run_section(options: Options) -> None:
    columns = create_engine_columns(create_function_cases, [options.row_count // 5, 1000])
    print_grid("function", columns, options)
    row_count = options.row_count // 5
    group_counts = options.get_group_counts([100, 10_000, 100_000])
    columns = create_group_columns(create_table_function_cases, row_count, group_counts)
    print_grid(f"table function, scoring {row_count:,} rows", columns, options)
    if options.measures_memory:
        print_scan_scores(options)


def create_function_cases(fit_count: int, engine: str) -> Iterator[Case]:
    inputs = FitInputs(fit_count, engine)
    fits = inputs.fits
    other = inputs.other
    yield Case(
        "sf",
        inputs.prepare(lambda: FIT.sf("x"), "gauss_sf(fit, x)"),
        [prepare_numpy(formulas.compute_sf, fits, inputs.x)],
        "sf",
    )
    yield Case(
        "combine",
        inputs.prepare(lambda: FIT.combine("other"), "gauss_combine(fit, other)"),
        [prepare_numpy(formulas.compute_combine, fits, other)],
        "variance",
    )
    yield Case(
        "contrast",
        inputs.prepare(lambda: FIT.contrast("other"), "gauss_contrast(fit, other)"),
        [prepare_numpy(formulas.compute_contrast, fits, other)],
        "pvalue",
    )
    yield Case(
        "ttest, upper tail",
        inputs.prepare(lambda: FIT.ttest("other", tail="upper"), "gauss_ttest(fit, other, 0.95, 'upper')"),
        [prepare_numpy(formulas.compute_ttest, fits, other, is_upper_tail=True)],
        "pvalue",
    )
    yield Case(
        "ttest, pooled",
        inputs.prepare(
            lambda: FIT.ttest("other", pooled=True), "gauss_ttest(fit, other, 0.95, 'two-sided', true)"
        ),
        [prepare_numpy(formulas.compute_ttest, fits, other, pooled=True)],
        "pvalue",
    )
    for method, formula in [
        ("welch", formulas.compute_welch_anova),
        ("pooled", formulas.compute_pooled_anova),
    ]:
        ours = inputs.prepare(partial(FIT.anova, method=method), f"gauss_anova(fit, '{method}')")
        yield Case(f"anova, {method}", ours, [prepare_numpy(formula, fits)], "statistic")


def create_table_function_cases(row_count: int, group_count: int) -> Iterator[Case]:
    """The keys are dense and the fits are sorted by them, so numpy needs no join."""
    group_count = min(group_count, row_count)
    fits = build_fits(group_count)
    numpy_fits = to_numpy_fits(fits)
    treatment_ids = fits["k"].to_numpy()[1:]
    peer = prepare_numpy(lambda: {"k": treatment_ids} | formulas.compute_contrast_table(numpy_fits))
    yield Case("gaussmle.contrast", lambda: gaussmle.contrast(fits, "k", 0), [peer], "lift_low")

    frame = DATASETS["dense integers"].build_frame(row_count, group_count)
    ids = frame["k"].to_numpy()
    values = frame["x"].to_numpy()
    peer = prepare_numpy(lambda: {"k": ids} | formulas.compute_scores(numpy_fits.take(ids), values))
    yield Case("gaussmle.score", lambda: gaussmle.score(frame, fits, "x", "k"), [peer], "pvalue")
