"""Seeded simulations behind the error rates and powers that the manual states."""

import numpy as np
import polars as pl
import pytest

import gaussmle

TRIAL_COUNT = 2000
COMPARISON_COUNT = 20
FIT = gaussmle.gauss("fit")

DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "binary": lambda rng, shape: 1.0 * (rng.random(shape) < 0.1),
    "mostly zero": lambda rng, shape: (rng.random(shape) < 0.1) * rng.lognormal(size=shape),
    "log-normal": lambda rng, shape: rng.lognormal(size=shape),
}
# Rows per group, and rows of the control.
DESIGNS = [(3, 3), (30, 30), (3, 300), (10, 1000), (30, 300), (100, 900), (300, 30), (300, 5)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_fits(samples):
    """Return a Series with the fit of each row of the matrix `samples`."""
    fields = {"mean": samples.mean(axis=1), "variance": samples.var(axis=1)}
    return pl.DataFrame(fields).with_columns(n=samples.shape[1]).to_struct()


def compute_rejection_rate(frame, test):
    """A null p-value is no rejection."""
    return frame.select((test.struct["pvalue"] < 0.05).fill_null(False).mean()).item()


def simulate_null_experiments(rng, distribution, group_size, control_size):
    """Return TRIAL_COUNT experiments of COMPARISON_COUNT groups that do not differ from their control."""
    draw_sample = DISTRIBUTIONS[distribution]
    trial_indices = np.repeat(np.arange(TRIAL_COUNT), COMPARISON_COUNT)
    controls = build_fits(draw_sample(rng, (TRIAL_COUNT, control_size)))
    fits = build_fits(draw_sample(rng, (len(trial_indices), group_size)))
    return pl.DataFrame({"trial": trial_indices, "fit": fits, "control": controls.gather(trial_indices)})


def compute_false_discovery_rate(experiments, test):
    """Return the fraction of trials in which Benjamini and Hochberg's procedure rejects anything at 5%."""
    pvalues = pl.col("pvalue").drop_nulls().sort()
    has_discovery = (pvalues * pvalues.len() / pvalues.cum_count() < 0.05).any()
    results = experiments.select("trial", test.struct["pvalue"])
    return results.group_by("trial").agg(has_discovery)["pvalue"].mean()


@pytest.mark.rotate("design")
@pytest.mark.parametrize("design", DESIGNS, ids=str)
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_contrast_keeps_false_positives_near_or_below_5_percent(rng, distribution, design):
    experiments = simulate_null_experiments(rng, distribution, *design)
    assert compute_rejection_rate(experiments, FIT.contrast("control")) < 0.06
    assert compute_false_discovery_rate(experiments, FIT.contrast("control")) < 0.05


@pytest.mark.parametrize(
    ("distribution", "design", "expected"), [("normal", (3, 300), 0.25), ("binary", (30, 300), 0.6)]
)
def test_welch_ttest_makes_false_discoveries_in_small_groups(rng, distribution, design, expected):
    experiments = simulate_null_experiments(rng, distribution, *design)
    assert compute_false_discovery_rate(experiments, FIT.ttest("control")) == pytest.approx(
        expected, abs=0.03
    )


def simulate_pairs(rng, size, other_size, mean=0, std=1):
    fits = build_fits(rng.normal(mean, std, (5 * TRIAL_COUNT, size)))
    return pl.DataFrame({"fit": fits, "other": build_fits(rng.normal(size=(5 * TRIAL_COUNT, other_size)))})


@pytest.mark.parametrize(("size", "expected"), [(2, 0.12), (10, 0.05), (30, 0.05)])
def test_ttest_level_against_30_rows(rng, size, expected):
    pairs = simulate_pairs(rng, size, 30)
    assert compute_rejection_rate(pairs, FIT.ttest("other")) == pytest.approx(expected, abs=0.01)


def test_contrast_has_nearly_the_power_of_ttest_at_equal_variances(rng):
    pairs = simulate_pairs(rng, 100, 900, mean=0.3)
    assert compute_rejection_rate(pairs, FIT.contrast("other")) == pytest.approx(0.80, abs=0.015)
    assert compute_rejection_rate(pairs, FIT.ttest("other")) == pytest.approx(0.81, abs=0.015)


def test_contrast_loses_power_where_the_small_group_varies_less(rng):
    pairs = simulate_pairs(rng, 100, 900, mean=0.15, std=0.3)
    assert compute_rejection_rate(pairs, FIT.contrast("other")) == pytest.approx(0.16, abs=0.02)
    assert compute_rejection_rate(pairs, FIT.ttest("other")) == pytest.approx(0.92, abs=0.02)


def test_welch_anova_has_more_power_beside_one_noisy_group(rng):
    groups = [rng.normal(mean, std, (2 * TRIAL_COUNT, 30)) for mean, std in [(0, 1), (1, 1), (0, 10)]]
    fits = pl.concat(build_fits(samples).to_frame("fit").with_row_index("trial") for samples in groups)
    tests = fits.group_by("trial").agg(welch=FIT.anova("welch"), default=FIT.anova())
    assert compute_rejection_rate(tests, pl.col("welch")) == pytest.approx(0.93, abs=0.015)
    assert compute_rejection_rate(tests, pl.col("default")) == pytest.approx(0.07, abs=0.015)


@pytest.mark.parametrize(("step", "expected"), [(7 / 1000**0.5, 0.06), (1, 1.0)])
def test_normality_rejects_coarsely_rounded_heights(rng, step, expected):
    heights = np.round(rng.normal(170, 7, 1000 * 500) / step) * step
    samples = pl.DataFrame({"trial": np.repeat(np.arange(500), 1000), "x": heights})
    tests = samples.group_by("trial").agg(gaussmle.gauss("x").normality())
    assert compute_rejection_rate(tests, pl.col("x")) == pytest.approx(expected, abs=0.025)
    moments = tests.unnest("x").select("skewness", "kurtosis").mean().row(0)
    assert moments == pytest.approx((0, 0), abs=0.03)
