"""Layers and panels. Users' names appear only as titles and values, never as field names or expressions."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import altair as alt
import numpy as np
from altair.utils.schemapi import debug_mode
from numpy.typing import ArrayLike

from gaussmle.api.arguments import validate_count
from gaussmle.plot.samples import ChartData, Group, Sample, create_samples
from gaussmle.plot.text import escape_text

DATA_COLOR = "#7fa8d1"
FIT_COLOR = "#c2410c"

_INVISIBLE_MARK = {"type": "rule", "opacity": 0, "aria": False}
_TITLE_LINE_LENGTH = 34
_DEFAULT_COLUMN_COUNT = 3


class PanelSize(TypedDict):
    """In pixels."""

    width: int
    height: NotRequired[int]


def create_panel_size(width: int, height: int | None) -> PanelSize:
    size = PanelSize(width=validate_count("width", width))
    if height is not None:
        size["height"] = validate_count("height", height)
    return size


class Panel(NamedTuple):
    layers: list[alt.Chart]
    notes: Sequence[str] = ()


# Draws a panel for each of the samples that share their axes. It also gets the name of their variable.
type PanelDrawer = Callable[[str, list[Sample]], list[Panel]]


def build_layer(mark: Mapping[str, Any], columns: Mapping[str, ArrayLike], **channels: Any) -> alt.Chart:
    """Build a chart with inline data. A NaN or an infinity becomes a null, since JSON has neither."""
    value_lists = [np.asarray(column, object).tolist() for column in columns.values()]
    rows = [
        {name: _replace_non_finite(value) for name, value in zip(columns, row, strict=True)}
        for row in zip(*value_lists, strict=True)
    ]
    # By default, Vega-Lite describes a mark with an expression that contains the axis titles.
    encoding = alt.FacetedEncoding(description=alt.value("mark"), **channels)
    return alt.Chart(alt.InlineData(values=rows), mark=alt.MarkDef(**mark), encoding=encoding)


def _replace_non_finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


@debug_mode(False)  # Altair validates the whole chart when it is shown, so it need not validate each part
def build_grid(
    data: ChartData, draw_panels: PanelDrawer, size: PanelSize, *, share_axes: bool, value_channel: str
) -> alt.LayerChart | alt.ConcatChart:
    """Build a panel for each group and variable. `value_channel` is the axis that shows the values."""
    group_count = len(data.variables[0].groups)
    if group_count == 0:
        return alt.LayerChart(layer=_create_blank_panel().layers, title="no rows", **size)

    charts_by_variable = []
    for name, groups in data.variables:
        group_sets = [groups] if share_axes else [[group] for group in groups]
        panels = [panel for group_set in group_sets for panel in _draw_groups(name, group_set, draw_panels)]
        charts_by_variable.append(
            [_build_panel_chart(group, panel, size) for group, panel in zip(groups, panels, strict=True)]
        )
    charts = [chart for row in zip(*charts_by_variable, strict=True) for chart in row]
    if len(charts) == 1:
        (chart,) = charts
        if data.note:
            chart["title"]["subtitle"].append(data.note)
        return make_axis_extensible(chart, value_channel)
    # Each of several variables gets a column, so that the panels to compare are aligned vertically.
    variable_count = len(data.variables)
    column_count = variable_count if variable_count > 1 and group_count > 1 else _DEFAULT_COLUMN_COUNT
    return alt.ConcatChart(concat=charts, columns=column_count, title=data.note)


def make_axis_extensible(chart: alt.LayerChart, channel: str) -> alt.LayerChart:
    """Let an axis grow to include the layers that a user adds, such as a specification limit.

    An explicit domain would ignore them, so an invisible layer spans it instead.
    """
    encodings = [
        layer.encoding[channel] for layer in chart.layer if layer.encoding[channel] is not alt.Undefined
    ]
    if encodings:
        domain = encodings[0]["scale"]["domain"]
        for encoding in encodings:
            encoding["scale"] = {"zero": False, "nice": False}
        span_channel = encodings[0] | {"field": "bound"}
        chart.layer.append(build_layer(_INVISIBLE_MARK, {"bound": domain}, **{channel: span_channel}))
    return chart


def _draw_groups(variable_name: str, groups: list[Group], draw_panels: PanelDrawer) -> list[Panel]:
    """Draw groups that share their axes."""
    samples = create_samples([group for group in groups if not group.is_empty])
    panels = iter(draw_panels(variable_name, samples) if samples else [])
    return [_create_blank_panel() if group.is_empty else next(panels) for group in groups]


def _create_blank_panel() -> Panel:
    return Panel([build_layer({"type": "point"}, {})])


def _build_panel_chart(group: Group, panel: Panel, size: PanelSize) -> alt.LayerChart:
    lines = [escape_text(line) for line in textwrap.wrap(group.label, _TITLE_LINE_LENGTH)]
    title = alt.Title(lines, subtitle=[group.fit.format_summary(), *panel.notes], subtitleFontSize=11)
    return alt.LayerChart(layer=panel.layers, title=title, **size)
