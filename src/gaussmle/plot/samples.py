"""The rows of the groups that `density` and `qq` show."""

import math
from collections.abc import Sequence
from decimal import Decimal
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from gaussmle.api.materialized import (
    FitArrays,
    Float64Array,
    FloatArrays,
    Int64Array,
    collect_rows,
    fit_groups,
    to_float_arrays,
)
from gaussmle.api.operations import FitRequest
from gaussmle.api.reducers import ValueReader
from gaussmle.plot.axes import choose_origin
from gaussmle.plot.groups import select_largest_groups
from gaussmle.plot.keys import export_keys

_SUBSAMPLE_SIZE = 10_000
_ORIGIN_SUBSAMPLE_SIZE = 1000
_FLOAT_DIGITS = 15


class GroupFit(NamedTuple):
    n: float
    mean: float
    variance: float
    mean_correction: float

    @classmethod
    def from_arrays(cls, fits: FitArrays, index: int) -> GroupFit:
        return cls(*(float(field[index]) for field in fits))

    @property
    def corrected_mean(self) -> Decimal:
        return Decimal(self.mean) + Decimal(self.mean_correction)

    @property
    def is_constant(self) -> bool:
        return self.variance == 0

    def format_summary(self) -> str:
        if self.n == 0:
            return "no values"
        size = f"n = {self.n:,.0f}" if 1 <= self.n < 1e15 and self.n.is_integer() else f"n = {self.n:,.6g}"
        if math.isnan(self.variance):
            return f"{size}, no fit: NaN or infinite values"
        mean = self.corrected_mean
        if self.is_constant:
            value = f"{mean.normalize():f}" if self.mean_correction else self.mean
            return f"{size}, all equal to {value}".removesuffix(".0")
        std = math.sqrt(self.variance)
        # The mean is shown down to the third significant digit of the standard deviation.
        digits = mean.adjusted() - Decimal(std).adjusted() + 3
        mean_text = f"{mean:.{digits}g}" if digits > _FLOAT_DIGITS else f"{float(mean):.{max(digits, 5)}g}"
        return f"{size}, mean {mean_text}, sd {std:.3g}"


class Group(NamedTuple):
    """One variable in one group. It has only the rows with a finite value and a positive weight."""

    label: str
    fit: GroupFit
    values: FloatArrays
    weights: Float64Array | None

    @property
    def is_empty(self) -> bool:
        return len(self.values.high) == 0

    def compute_offsets(self, origin: float) -> Float64Array:
        """Subtract `origin` from the values. Wide integers and decimals keep their last digits."""
        with np.errstate(over="ignore"):
            offsets = self.values.high - origin
            return offsets if self.values.low is None else offsets + self.values.low


class Variable(NamedTuple):
    name: str
    groups: list[Group]


class ChartData(NamedTuple):
    variables: list[Variable]  # each has the same groups
    note: str  # see `ShownGroups`


class Sample:
    """A non-empty group as floats, relative to the origin of its axis."""

    def __init__(self, group: Group, origin: float) -> None:
        self.origin = origin
        self.values = group.compute_offsets(origin)
        self.weights = group.weights
        self.total_weight = len(self.values) if self.weights is None else float(self.weights.sum())
        self.is_constant = group.fit.is_constant
        self.distribution: NormalDist | None = None
        if group.fit.variance > 0:
            mean = float(group.fit.corrected_mean - Decimal(origin))
            self.distribution = NormalDist(mean, group.fit.variance**0.5)

    def subsample(self) -> tuple[Float64Array, Float64Array | None]:
        """Return a bounded number of values, and their weights, with about the same quantiles."""
        if len(self.values) <= _SUBSAMPLE_SIZE:
            return self.values, self.weights
        positions = np.sort(np.random.default_rng(0).random(_SUBSAMPLE_SIZE)) * self.total_weight
        if self.weights is None:
            return self.values[positions.astype(int)], None
        return self.values[self.weights[:-1].cumsum().searchsorted(positions)], None


def create_samples(groups: Sequence[Group]) -> list[Sample]:
    """Convert non-empty groups that share an axis, and so an origin."""
    origin = choose_origin(point for group in groups for point in _estimate_central_range(group))
    return [Sample(group, origin) for group in groups]


def _estimate_central_range(group: Group) -> list[Decimal]:
    """Return about the first and last deciles, or the extremes if those are equal."""
    first_value = group.values.high[0]
    offsets = group.compute_offsets(first_value)
    step = len(offsets) // _ORIGIN_SUBSAMPLE_SIZE + 1
    low, high = np.quantile(offsets[::step], [0.1, 0.9], method="nearest")
    bounds = (low, high) if low < high else (offsets.min(), offsets.max())
    return [Decimal(first_value) + Decimal(bound) for bound in bounds]


def read_chart_data(request: FitRequest, max_groups: int) -> ChartData:
    """Read and fit the data, and keep the rows of the largest groups."""
    columns = request.columns
    rows = collect_rows(request.source, columns.selection)
    variable_fits = fit_groups(rows, ValueReader.from_columns(columns))
    sizes = np.sum([fits.n for fits in variable_fits], axis=0)
    key_names = [key.name for key in columns.keys]
    shown = select_largest_groups(sizes, export_keys(rows.keys), max_groups, key_names)

    group_ids = rows.group_ids.astype(np.min_scalar_type(len(sizes)))  # a narrow type is faster to scan
    group_rows = [
        np.flatnonzero(group_ids == index) if columns.keys else slice(None) for index in shown.indices
    ]
    weights = None
    if columns.weights is not None:
        weights = to_float_arrays(rows.numbers.column(len(columns.values)), null_value=0).high

    variables = []
    for column, array, fits in zip(columns.values, rows.numbers.columns, variable_fits, strict=False):
        values = to_float_arrays(array, null_value=math.nan)
        groups = [
            _create_group(label, GroupFit.from_arrays(fits, index), values, weights, row_indices)
            for label, index, row_indices in zip(shown.labels, shown.indices, group_rows, strict=True)
        ]
        variables.append(Variable(str(column.name), groups))
    return ChartData(variables, shown.note)


def _create_group(
    label: str, fit: GroupFit, values: FloatArrays, weights: Float64Array | None, rows: Int64Array | slice
) -> Group:
    high = values.high[rows]
    is_drawn = np.isfinite(high)
    if weights is not None:
        is_drawn &= weights[rows] > 0
    drawn_rows = slice(None) if is_drawn.all() else is_drawn

    def select_rows(array: Float64Array | None) -> Float64Array | None:
        return None if array is None else array[rows][drawn_rows]

    return Group(label, fit, FloatArrays(high[drawn_rows], select_rows(values.low)), select_rows(weights))
