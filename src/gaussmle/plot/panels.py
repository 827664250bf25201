"""The panels of each type of chart."""

import math
from decimal import Decimal
from statistics import NormalDist
from typing import NamedTuple

import altair as alt
import numpy as np
import pyarrow as pa

from gaussmle.api.materialized import FitArrays, Float64Array, to_float_arrays
from gaussmle.api.operations import describe
from gaussmle.errors import format_value
from gaussmle.plot.axes import Axis, choose_origin
from gaussmle.plot.drawing import DATA_COLOR, FIT_COLOR, Panel, PanelSize, build_layer
from gaussmle.plot.fits import Differences, VariableEstimates
from gaussmle.plot.groups import select_largest_groups
from gaussmle.plot.histogram import Bins, Histogram, are_edges, compute_histograms
from gaussmle.plot.samples import Sample
from gaussmle.plot.text import escape_text, format_label

_BAR_MARK = {"type": "rect", "color": DATA_COLOR}
_RULE_MARK = {"type": "rule", "color": DATA_COLOR, "strokeWidth": 3}
_POINT_MARK = {"type": "circle", "color": DATA_COLOR, "opacity": 1}
_MEAN_MARK = _POINT_MARK | {"color": FIT_COLOR, "size": 40}
_ZERO_MARK = {"type": "rule", "color": "gray", "strokeDash": [4, 3]}
_LINE_MARK = {"type": "line", "color": FIT_COLOR, "clip": True, "interpolate": "monotone"}

_CURVE_ZSCORES = np.linspace(-4, 4, 25)
_CURVE_GRID_SIZE = 9
_MAX_QQ_POINTS = 200
_MIN_PROBABILITY = 1e-16
_DEFAULT_LEVEL = 0.95


def draw_density_panels(bins: Bins, variable_name: str, samples: list[Sample]) -> list[Panel]:
    histograms = compute_histograms(samples, bins)
    distributions = [sample.distribution for sample in samples if sample.distribution]

    low = min(histogram.low for histogram in histograms)
    high = max(histogram.high for histogram in histograms)
    x_points = [low, high]
    if not are_edges(bins) and not any(histogram.notes for histogram in histograms):
        max_extension = (high - low) / 4
        tails = [normal.mean + zscore * normal.stdev for normal in distributions for zscore in (-3, 3)]
        x_points += list(np.clip(tails, low - max_extension, high + max_extension))
    x_axis = Axis.from_points(variable_name, x_points, samples[0].origin)

    # The peak of a curve that is narrower than a bar must not flatten all the bars.
    heights = [histogram.bars.density.max(initial=0) for histogram in histograms if histogram.bars]
    max_height = max(heights, default=0) or math.inf
    peaks = [min(normal.pdf(normal.mean), 2 * max_height) for normal in distributions]
    y_axis = Axis.from_points("density", [0, max_height, *peaks])._replace(low=0)
    return [
        _draw_density_panel(sample, histogram, x_axis, y_axis)
        for sample, histogram in zip(samples, histograms, strict=True)
    ]


def _draw_density_panel(sample: Sample, histogram: Histogram, x_axis: Axis, y_axis: Axis) -> Panel:
    x = x_axis.build_channel("x")
    y = y_axis.build_channel("y")
    if histogram.bars is None:
        return Panel([build_layer(_RULE_MARK, {"x": sample.values[:1]}, x=x)])
    bars = {"x": histogram.bars.left, "x2": histogram.bars.right, "y": histogram.bars.density}
    layers = [build_layer(_BAR_MARK, bars, x=x, y=y, x2={"field": "x2"}, y2={"datum": 0})]
    if sample.distribution:
        layers.append(build_layer(_LINE_MARK, _compute_curve(sample.distribution, x_axis), x=x, y=y))
    return Panel(layers, histogram.notes)


def _compute_curve(distribution: NormalDist, axis: Axis) -> dict[str, list[float]]:
    near_mean = (distribution.mean + distribution.stdev * _CURVE_ZSCORES).clip(axis.low, axis.high)
    points = np.union1d(np.linspace(axis.low, axis.high, _CURVE_GRID_SIZE), near_mean).tolist()
    return {"x": points, "y": list(map(distribution.pdf, points))}


class _Quantiles(NamedTuple):
    fitted: Float64Array
    observed: Float64Array


def draw_qq_panels(variable_name: str, samples: list[Sample]) -> list[Panel]:
    sample_quantiles = [_compute_quantiles(sample) for sample in samples]
    origin = samples[0].origin
    all_fitted = np.concatenate([quantiles.fitted for quantiles in sample_quantiles])
    all_observed = np.concatenate([quantiles.observed for quantiles in sample_quantiles])
    x = Axis.from_points("fitted quantile", all_fitted, origin).build_channel("x")
    y = Axis.from_points(variable_name, all_observed, origin).build_channel("y")

    panels = []
    for sample, quantiles in zip(samples, sample_quantiles, strict=True):
        layers = [build_layer(_POINT_MARK, {"x": quantiles.fitted, "y": quantiles.observed}, x=x, y=y)]
        if sample.distribution:
            endpoints = quantiles.fitted[[0, -1]]
            layers.append(build_layer(_LINE_MARK, {"x": endpoints, "y": endpoints}, x=x, y=y))
        panels.append(Panel(layers))
    return panels


def _compute_quantiles(sample: Sample) -> _Quantiles:
    if not sample.distribution:
        constant = sample.values[: 1 if sample.is_constant else 0]
        return _Quantiles(constant, constant)
    row_count = float(max(round(sample.total_weight), len(sample.values)))
    probabilities = (_choose_ranks(row_count) + 0.5) / row_count
    if sample.weights is None:
        observed = np.sort(sample.values)[(probabilities * row_count).astype(np.int64)]
    else:
        order = np.argsort(sample.values)
        fractions = sample.weights[order] / sample.total_weight
        # An extreme value may have less weight than one rank.
        probabilities[0] = min(probabilities[0], fractions[0] / 2)
        probabilities[-1] = max(probabilities[-1], 1 - fractions[-1] / 2)
        observed = sample.values[order[np.searchsorted(np.cumsum(fractions[:-1]), probabilities, "right")]]
    probabilities = probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return _Quantiles(np.array(list(map(sample.distribution.inv_cdf, probabilities))), observed)


def _choose_ranks(row_count: float) -> Float64Array:
    """Choose zero-based ranks that are densest at both ends, where a poor fit shows."""
    if row_count <= _MAX_QQ_POINTS:
        return np.arange(row_count, dtype=np.float64)
    lower_ranks = np.floor(np.geomspace(1, (row_count + 1) / 2, _MAX_QQ_POINTS // 2)) - 1
    return np.union1d(lower_ranks, row_count - 1 - lower_ranks)


class _Intervals(NamedTuple):
    positions: dict[str, Float64Array]  # the estimate `x`, `low` and `high`, relative to the origin of `axis`
    axis: Axis
    title_suffix: str


def draw_intervals_panel(
    variable: VariableEstimates, level: float | None, max_groups: int, size: PanelSize
) -> alt.LayerChart:
    keys = variable.keys
    row_count = len(variable.estimates.n)
    if not keys and row_count > 1:
        keys = {"row": pa.chunked_array([np.arange(row_count)])}
    shown = select_largest_groups(variable.estimates.n, list(keys.values()), max_groups)
    estimates = variable.estimates.take(shown.indices)
    if isinstance(estimates, Differences):
        positions, x_axis, title_suffix = _get_difference_intervals(estimates, level)
    else:
        positions, x_axis, title_suffix = _compute_mean_intervals(estimates, level)

    labels = [escape_text(label) for label in shown.labels]
    y = alt.Y(
        field="label",
        type="nominal",
        title=escape_text(", ".join(map(format_label, keys))) if keys else None,
        scale=alt.Scale(domain=labels),
        axis=alt.Axis(labelLimit=0, maxExtent=1000),
    )
    data = {"label": labels} | positions
    layers = [
        build_layer(_RULE_MARK, data, x=x_axis.build_channel("low", title_suffix), y=y, x2={"field": "high"}),
        build_layer(_MEAN_MARK, data, x=x_axis.build_channel("x", title_suffix), y=y),
    ]
    if isinstance(estimates, Differences):
        layers.append(build_layer(_ZERO_MARK, {"x": [0]}, x=x_axis.build_channel("x", title_suffix)))
    title_lines = [] if variable.name is None else [escape_text(format_label(variable.name))]
    if shown.note:
        title_lines.append(shown.note)
    return alt.LayerChart(layer=layers, title=title_lines or "", **size)


def _get_difference_intervals(differences: Differences, level: float | None) -> _Intervals:
    if level is not None:
        raise ValueError(
            f"level cannot change the intervals of a readout, got {format_value(level)}; "
            "pass it to gaussmle.contrast instead"
        )
    positions = {"x": differences.difference, "low": differences.low, "high": differences.high}
    axis = Axis.from_points("difference from control", np.concatenate([[0], *positions.values()]))
    return _Intervals(positions, axis, ", with confidence interval")


def _compute_mean_intervals(fits: FitArrays, level: float | None) -> _Intervals:
    if level is None:
        level = _DEFAULT_LEVEL
    half_widths = _compute_half_widths(fits, level)
    origin = choose_origin(
        Decimal(mean) + sign * Decimal(half_width)
        for mean, half_width in zip(fits.mean, np.nan_to_num(half_widths), strict=True)
        for sign in (-1, 1)
    )
    with np.errstate(invalid="ignore", over="ignore"):
        means = fits.mean - origin + fits.mean_correction
        positions = {"x": means, "low": means - half_widths, "high": means + half_widths}
    axis = Axis.from_points("mean", np.concatenate(list(positions.values())), origin)
    return _Intervals(positions, axis, f", with {100 * level:g}% confidence interval")


def _compute_half_widths(fits: FitArrays, level: float) -> Float64Array:
    """Compute half the width of each mean's interval, or NaN. A mean of 0 avoids cancellation."""
    centered_fits = pa.table({"n": fits.n, "mean": np.zeros(len(fits.n)), "variance": fits.variance})
    return to_float_arrays(describe(centered_fits, level)["mean_high"], null_value=math.nan).high
