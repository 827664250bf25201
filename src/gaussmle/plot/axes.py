"""Numeric axes. Values that differ only in their last digits are drawn as offsets from an origin."""

import math
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from gaussmle.plot.text import escape_text, format_label

# A part of a Vega-Lite specification, such as a mark or an encoding channel.
type Spec = dict[str, object]

_PADDING_FRACTION = 0.02
# An axis gets an origin if its values are this many times larger than their range.
_MAX_MAGNITUDE_TO_RANGE_RATIO = 10**5


class Axis(NamedTuple):
    name: str
    low: float
    high: float
    origin: float = 0  # has been subtracted from `low`, `high` and the drawn values

    @classmethod
    def from_points(cls, name: str, points: Iterable[float], origin: float = 0) -> Axis:
        """Create an axis that covers the finite `points`, with some padding."""
        finite_points = [float(point) for point in points if math.isfinite(point)] or [0.0]
        low = min(finite_points)
        high = max(finite_points)
        # `high - low` could overflow.
        padding = _PADDING_FRACTION * high - _PADDING_FRACTION * low if low < high else abs(low) / 10 or 1
        return cls(name, low - padding, high + padding, origin)

    @property
    def title(self) -> str:
        if self.origin == 0:
            return format_label(self.name)
        magnitude = abs(self.origin)
        digits = f"{int(magnitude):,}" if magnitude < 1e22 and magnitude.is_integer() else f"{magnitude:,}"
        sign = "-" if self.origin > 0 else "+"
        return f"{format_label(self.name)} {sign} {digits}"

    def build_channel(self, field: str, title_suffix: str = "") -> Spec:
        axis: Spec = {"tickCount": 5, "labelFlush": False, "labelSeparation": 6}
        if not 1e-4 <= max(abs(self.low), abs(self.high)) < 1e7:
            axis["format"] = "~e"
        return {
            "field": field,
            "type": "quantitative",
            "title": escape_text(self.title + title_suffix),
            "scale": {"domain": [self.low, self.high], "zero": False},
            "axis": axis,
        }


def choose_origin(points: Iterable[Decimal]) -> float:
    """Return a round number near `points` if their tick labels would need over six digits, or else 0."""
    finite_points = [point for point in points if math.isfinite(point)]
    low = min(finite_points, default=Decimal())
    high = max(finite_points, default=Decimal())
    if not 0 < (high - low) * _MAX_MAGNITUDE_TO_RANGE_RATIO < abs(low):
        return 0
    unit = Decimal(10) ** ((high - low).adjusted() + 1)
    return float(round((low + high) / 2 / unit) * unit)
