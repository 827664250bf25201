"""The range and the bars of a histogram."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaussmle.api.materialized import Float64Array
from gaussmle.plot.samples import Sample
from gaussmle.plot.text import format_number

# A number of bins, their edges, or None for the default.
type Bins = int | Sequence[float] | None

_MAX_DEFAULT_BINS = 80


class Range(NamedTuple):
    low: float
    high: float


class Bars(NamedTuple):
    """The non-empty bins."""

    left: Float64Array
    right: Float64Array
    density: Float64Array  # relative to the whole sample, including values outside the bins


class Histogram(NamedTuple):
    low: float
    high: float
    bars: Bars | None  # None for a constant sample
    notes: list[str]  # on the values outside the bins


def validate_bins(bins: Bins) -> None:
    if bins is None:
        return
    array = np.asarray(bins)
    is_count = array.ndim == 0 and array.dtype.kind in "iu" and array >= 1
    is_numeric_list = are_edges(bins) and array.dtype.kind in "iuf" and len(array) > 1
    if not (is_count or (is_numeric_list and np.isfinite(array).all() and (array[1:] > array[:-1]).all())):
        raise ValueError(f"bins must be a number of bins, or a list of increasing edges, got {bins!r}")


def are_edges(bins: Bins) -> bool:
    return np.asarray(bins).ndim == 1


def compute_histograms(samples: Sequence[Sample], bins: Bins) -> list[Histogram]:
    """Compute the histograms of samples that share an axis."""
    if are_edges(bins):
        return [_compute_histogram(sample, np.asarray(bins, float) - sample.origin) for sample in samples]
    sample_ranges = [_compute_trimmed_range(sample) for sample in samples]
    low = min(sample_range.low for sample_range in sample_ranges)
    high = max(sample_range.high for sample_range in sample_ranges)
    if low < high and not 1e-300 < high - low < 1e300:
        raise ValueError(f"cannot draw a density from {low:g} to {high:g}; rescale the values first")
    bin_count = None if bins is None else int(np.asarray(bins))
    return [
        _compute_histogram(sample, _choose_edges(sample, sample_range, Range(low, high), bin_count))
        for sample, sample_range in zip(samples, sample_ranges, strict=True)
    ]


def _compute_histogram(sample: Sample, edges: Float64Array) -> Histogram:
    if sample.is_constant or len(edges) < 2:
        return Histogram(sample.values[0], sample.values[0], None, [])
    low = edges[0]
    high = edges[-1]
    widths = np.diff(edges)
    # Given their number instead of their edges, numpy counts equal bins without sorting.
    is_uniform = np.array_equal(edges, np.linspace(low, high, len(edges)))
    bins = len(widths) if is_uniform else edges
    counts, _ = np.histogram(sample.values, bins, (low, high), weights=sample.weights)
    densities = counts / sample.total_weight / widths
    is_filled = counts > 0
    bars = Bars(edges[:-1][is_filled], edges[1:][is_filled], densities[is_filled])
    return Histogram(low, high, bars, _describe_outliers(sample, low, high))


def _describe_outliers(sample: Sample, low: float, high: float) -> list[str]:
    notes = []
    for side, is_outside, find_extreme in (
        ("left", sample.values < low, np.min),
        ("right", sample.values > high, np.max),
    ):
        if is_outside.any():
            weight = is_outside.sum() if sample.weights is None else sample.weights[is_outside].sum()
            percentage = 100 * weight / sample.total_weight
            extreme = format_number(find_extreme(sample.values[is_outside]))
            notes.append(
                f"{format_number(float(weight))} ({percentage:.3g}%) off to the {side}, as far as {extreme}"
            )
    return notes


def _compute_trimmed_range(sample: Sample) -> Range:
    """Return the range of the values, without any tail that would compress the others into a few bars."""
    values = sample.values
    low = float(values.min())
    high = float(values.max())
    subsample, weights = sample.subsample()
    # Where one value is very common, the inner quantiles are equal.
    for tail in (0.1, 0.01, 0.001):
        lower, upper = np.quantile(
            subsample, [tail, 1 - tail], weights=weights, method="inverted_cdf"
        ).tolist()
        if width := upper - lower:
            # For a normal distribution, these fences are 6.4 and 3.8 standard deviations from the mean.
            if low < lower - 2 * width:
                low = values.min(where=values >= lower - width, initial=lower)
            if high > upper + 2 * width:
                high = values.max(where=values <= upper + width, initial=upper)
            break
    return Range(low, high)


def _choose_edges(
    sample: Sample, sample_range: Range, axis_range: Range, bin_count: int | None
) -> Float64Array:
    """Divide `axis_range` into bins. By default they follow Rice's rule, but are wide enough to see."""
    low, high = axis_range
    if bin_count is None and low < high:
        values = sample.values
        spread = sample_range.high - sample_range.low
        rice_count = int(2 * max(sample.total_weight, len(values)) ** (1 / 3))
        width = max(spread / rice_count, (high - low) / _MAX_DEFAULT_BINS)
        if spread and max(-low, high) < 2**50 and (values == np.floor(values)).all():
            # Integers get bins of integer width, or the bars would alternate in height.
            return np.arange(np.floor(low) - 0.5, high + np.ceil(width), np.ceil(width))
        bin_count = round((high - low) / width)
    return np.unique(np.linspace(low, high, (bin_count or 1) + 1))
