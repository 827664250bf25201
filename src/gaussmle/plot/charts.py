"""The public chart functions."""

from functools import partial

import altair as alt

from gaussmle.api.operations import resolve_fit_request
from gaussmle.plot.drawing import build_grid, create_panel_size, make_axis_extensible
from gaussmle.plot.fits import read_estimates
from gaussmle.plot.histogram import Bins, validate_bins
from gaussmle.plot.panels import draw_density_panels, draw_intervals_panel, draw_qq_panels
from gaussmle.plot.samples import read_chart_data


def density(
    data: object,
    value: object = None,
    by: object = None,
    *,
    weights: object = None,
    bins: Bins = None,
    share_axes: bool = True,
    max_groups: int = 12,
    width: int = 240,
    height: int = 160,
) -> alt.LayerChart | alt.ConcatChart:
    """Draw a histogram with the fitted curve, for each group and variable.

    Parameters
    ----------
    data, value, by, weights
        As in `gaussmle.fit`: a table and its columns, or the values themselves.
    bins
        A number of bins, or their edges. Without edges, a long tail is left out and noted.
    share_axes
        Whether the panels of one variable have the same axes.
    max_groups
        How many of the largest groups to show.
    width, height
        The size of each panel, in pixels.

    Returns
    -------
    chart
        An Altair chart. A single panel is a `LayerChart`, to which `+` adds layers. A constant group is a
        single mark, and a group with a NaN or an infinity has no curve.

    See Also
    --------
    qq : Shows a poor fit in the tails more clearly.

    Examples
    --------
    >>> df = pl.DataFrame({"shop": ["a", "a", "b", "b"], "x": [1.0, 3.0, 4.0, 8.0]})
    >>> chart = gaussmle.plot.density(df, "x", by="shop")
    >>> [panel.title.subtitle for panel in chart.concat]
    [['n = 2, mean 2, sd 1'], ['n = 2, mean 6, sd 2']]
    """
    validate_bins(bins)
    size = create_panel_size(width, height)
    chart_data = read_chart_data(resolve_fit_request(data, value, by, weights), max_groups)
    return build_grid(
        chart_data, partial(draw_density_panels, bins), size, share_axes=share_axes, value_channel="x"
    )


def qq(
    data: object,
    value: object = None,
    by: object = None,
    *,
    weights: object = None,
    share_axes: bool = True,
    max_groups: int = 12,
    width: int = 240,
    height: int = 160,
) -> alt.LayerChart | alt.ConcatChart:
    """Draw observed against fitted quantiles (a Q-Q plot), for each group and variable.

    Normal data lies along the line. A panel has at most 200 points, which include the extremes.

    Parameters
    ----------
    data, value, by, weights
        As in `gaussmle.fit`: a table and its columns, or the values themselves.
    share_axes
        Whether the panels of one variable have the same axes.
    max_groups
        How many of the largest groups to show.
    width, height
        The size of each panel, in pixels.

    Returns
    -------
    chart
        An Altair chart. A single panel is a `LayerChart`, to which `+` adds layers. A constant group is a
        single point, and a group with a NaN or an infinity has no points.

    See Also
    --------
    density : A histogram with the fitted curve.
    GaussExpr.normality : A test of normality.

    Examples
    --------
    >>> chart = gaussmle.plot.qq([1.0, 2.0, 9.0])
    >>> [(round(point["x"], 1), point["y"]) for point in chart.layer[0].data.values]
    [(0.6, 1.0), (4.0, 2.0), (7.4, 9.0)]
    """
    size = create_panel_size(width, height)
    chart_data = read_chart_data(resolve_fit_request(data, value, by, weights), max_groups)
    return build_grid(chart_data, draw_qq_panels, size, share_axes=share_axes, value_channel="y")


def intervals(
    fits: object,
    level: float | None = None,
    *,
    by: object = None,
    max_groups: int = 30,
    width: int = 400,
    height: int | None = None,
) -> alt.LayerChart | alt.VConcatChart:
    """Draw means, or differences from a control, with their confidence intervals.

    Parameters
    ----------
    fits
        A table with flat fits or columns of fits, whose means are drawn. Or a result of `gaussmle.contrast`,
        whose differences are drawn about a line at zero.
    level
        The confidence level for means, between 0 and 1. By default, 0.95. It is an error with a result of
        `gaussmle.contrast`, whose intervals have the level of that call.
    by
        The columns that label the rows. By default, the table's keys.
    max_groups
        How many of the largest groups to show in each panel.
    width, height
        The size of each panel, in pixels. By default, the height follows the number of rows.

    Returns
    -------
    chart
        An Altair chart with a panel for each variable. A single panel is a `LayerChart`, to which `+` adds
        layers. A row with a null interval has only its point, and a row with no estimate only its label.

    See Also
    --------
    describe : The intervals of the means, as a table.
    contrast : Compare each group with a control.

    Examples
    --------
    >>> df = pl.DataFrame({"arm": ["new"] * 3 + ["old"] * 6, "x": [12, 13, 14, 7, 9, 10, 10, 11, 13]})
    >>> readout = gaussmle.contrast(gaussmle.fit(df, "x", by="arm"), "arm", control="old")
    >>> chart = gaussmle.plot.intervals(readout)
    >>> [(round(row["low"], 2), round(row["high"], 2)) for row in chart.layer[0].data.values]
    [(0.04, 5.96)]
    """
    size = create_panel_size(width, height)
    panels = [
        draw_intervals_panel(variable, level, max_groups, size) for variable in read_estimates(fits, by)
    ]
    return make_axis_extensible(panels[0], "x") if len(panels) == 1 else alt.VConcatChart(vconcat=panels)
