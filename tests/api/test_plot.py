"""The charts, checked through their data and their rendered SVG."""

import calendar
import datetime as dt
import doctest
import itertools
import math
import os
import re
from decimal import Decimal
from xml.etree import ElementTree

import altair as alt
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import vl_convert
from scipy import stats

import gaussmle
from gaussmle import plot
from tests.support.oracles import approx_relative
from tests.support.processes import run_python

VALUES = np.random.default_rng(0).normal(5, 2, 100_000)
NOISE = np.random.default_rng(1).normal(size=600)
TWO_GROUPS = pl.DataFrame({"k": ["a", "b"] * 300, "x": NOISE + [0, 8] * 300, "y": 1000 + 50 * NOISE})
SPECIAL_VALUE_NAME = "a.b[\"c'] \\ <b>"
SPECIAL_KEY_NAME = "^k.*$"
EDGE_CASES = pl.DataFrame(
    {
        SPECIAL_KEY_NAME: ["constant"] * 2 + ["empty'\"\\"] + [None] * 3 + ["non-finite"] * 3,
        SPECIAL_VALUE_NAME: [3.0, 3.0, None, 1.0, 2.0, 4.5, 1.0, 2.0, math.nan],
    }
)
MONTHS = list(calendar.month_abbr)[1:]
DIGIT_WIDTH_PIXELS = 5.6
DATA_LAYER = 0
FIT_LAYER = 1
ZERO_LAYER = 2
# Segment "one row" has no interval, and segment "no control" has no difference either.
EXPERIMENT = pl.DataFrame(
    {
        "segment": ["full"] * 9 + ["one row"] * 3 + ["no control"] * 2,
        "arm": ["new"] * 3 + ["old"] * 6 + ["new", "old", "old", "new", "new"],
        "x": [12, 13, 14, 7, 9, 10, 10, 11, 13, 5, 6, 8, 1, 2],
    }
).with_columns(y=-100 * pl.col("x"))


def draw_intervals(data, value, by=None, **options):
    return plot.intervals(gaussmle.fit(data, value, by), **options)


def render_svg(chart):
    return ElementTree.fromstring(vl_convert.vegalite_to_svg(chart.to_json()))


def render_texts(chart):
    return [node.text for node in render_svg(chart).iter() if node.text]


def get_panels(chart):
    return getattr(chart, "concat", None) or getattr(chart, "vconcat", None) or [chart]


def get_layer_data(chart, layer_index, panel_index=0):
    return pl.DataFrame(get_panels(chart)[panel_index].layer[layer_index].data.values)


def get_domains(chart, channel):
    """Return each panel's domain. A single panel has that of its value axis in its last layer's data."""
    spec = chart.to_dict()
    panels = spec.get("concat") or spec.get("vconcat") or [spec]
    scales = [panel["layer"][DATA_LAYER]["encoding"][channel]["scale"] for panel in panels]
    return [scale.get("domain") or get_layer_data(chart, -1)["bound"].to_list() for scale in scales]


def get_titles(chart):
    return ["".join(panel.title.text).strip() for panel in get_panels(chart)]


def get_labels(chart):
    """Return the row labels of `intervals`, or the values of the key k in the titles of other charts."""
    if isinstance(get_panels(chart)[0].title, alt.Title):
        return [title.removeprefix("k = ") for title in get_titles(chart)]
    return [label.strip() for label in get_domains(chart, "y")[0]]


def get_interval_rows(chart):
    return {row["label"].strip(): row for row in chart.layer[DATA_LAYER].data.values}


def render_labels(chart):
    """Return the set of rendered texts, without the name of the key k in a title."""
    return {text.removeprefix("k = ") for text in render_texts(chart)}


def test_altair_is_loaded_on_first_use_of_plot():
    code = """
import inspect, sys, gaussmle
inspect.getmembers(gaussmle)
print("altair" in sys.modules, gaussmle.plot.qq.__name__, "altair" in sys.modules, hasattr(gaussmle, "plots"))
"""
    assert run_python(code).split() == ["False", "qq", "True", "False"]


@pytest.mark.parametrize("bins", [None, 7, [-20, 0, 4, 5, 30]])
def test_density_shows_the_histogram_and_the_fitted_curve(bins):
    chart = plot.density(pl.DataFrame({"x": VALUES}), "x", bins=bins)
    bars = get_layer_data(chart, DATA_LAYER)
    curve = get_layer_data(chart, FIT_LAYER)
    heights, edges = np.histogram(VALUES, bins or 80, density=True)
    assert list(bars["y"]) == approx_relative(list(heights[heights > 0]), 1e-9)
    assert list(bars["x"]) == approx_relative(list(edges[:-1][heights > 0]))
    expected_curve = stats.norm.pdf(curve["x"], VALUES.mean(), VALUES.std())
    assert list(curve["y"]) == approx_relative(list(expected_curve), 1e-9)
    assert len(chart.to_json(indent=None)) < 15_000


@pytest.mark.parametrize("encode", [pc.dictionary_encode, pc.run_end_encode])
def test_encoded_columns_give_the_same_chart(encode):
    table = pa.table(TWO_GROUPS.to_dict(as_series=False))
    encoded = pa.table({name: encode(table[name]) for name in ("k", "x")})
    assert plot.density(encoded[3:], "x", "k").to_dict() == plot.density(table[3:], "x", "k").to_dict()


def test_interval_keys_and_decimal256_values():
    keys = pa.array([(0, 2, 0), (0, 1, 0)], pa.month_day_nano_interval())
    texts = render_texts(
        plot.density(pa.table({"k": keys, "x": pa.array([7, 8], pa.decimal256(50))}), "x", "k")
    )
    assert [text for text in texts if "equal" in text] == ["n = 1, all equal to 8", "n = 1, all equal to 7"]


def test_each_integer_gets_a_bar():
    chart = plot.density(pl.DataFrame({"x": np.tile(np.arange(1, 7), 500)}), "x")
    expected = [(value - 0.5, value + 0.5, approx_relative(1 / 6)) for value in range(1, 7)]
    assert get_layer_data(chart, DATA_LAYER).rows() == expected


@pytest.mark.parametrize("bins", [0, -1, 2.5, True, "auto", [], [1], [2, 1], [1, 1], [0, math.inf]])
def test_invalid_bins(bins):
    with pytest.raises(ValueError, match="bins must be a number of bins, or a list of increasing edges"):
        plot.density(TWO_GROUPS, "x", bins=bins)


@pytest.mark.parametrize("values", [[-1e308, 0, 1e308], [5e-324, 1e-323]])
def test_density_outside_the_float_range_is_rejected(values):
    with pytest.raises(ValueError, match="rescale"):
        plot.density(pl.DataFrame({"x": values}), "x")


def test_qq_keeps_the_extremes():
    points = get_layer_data(plot.qq(pl.DataFrame({"x": VALUES}).to_arrow().to_reader(), "x"), DATA_LAYER)
    assert points["y"][0] == VALUES.min()
    assert points["y"][-1] == VALUES.max()
    assert len(points) <= 200
    assert points["x"][0] == approx_relative(stats.norm.ppf(0.5 / len(VALUES), VALUES.mean(), VALUES.std()))


@pytest.mark.parametrize("draw", [plot.density, plot.qq])
def test_weights_equal_repeated_rows(draw):
    counts = np.random.default_rng(2).integers(0, 5, len(TWO_GROUPS))
    frame = TWO_GROUPS.with_columns(w=counts, x=pl.when(pl.Series(counts > 0)).then("x").otherwise(1e6))
    weighted = draw(frame, "x", "k", weights="w")
    repeated = draw(frame[np.repeat(range(len(frame)), counts)], "x", "k")
    for layer_index, panel_index in itertools.product([DATA_LAYER, FIT_LAYER], [0, 1]):
        expected = get_layer_data(repeated, layer_index, panel_index).to_numpy()
        assert get_layer_data(weighted, layer_index, panel_index).to_numpy() == approx_relative(
            expected, 1e-9
        )
    assert render_texts(weighted) == render_texts(repeated)


def test_qq_keeps_the_extremes_with_fractional_weights():
    chart = plot.qq(pl.DataFrame({"x": [1, 2, 3, 9], "w": [0.001, 0.25, 0.248, 0.001]}), "x", weights="w")
    assert get_layer_data(chart, DATA_LAYER)["y"].to_list() == [1, 2, 3, 9]
    assert render_texts(chart)[-1].startswith("n = 0.5,")


@pytest.mark.parametrize("draw", [plot.density, plot.qq])
def test_panels_share_axes_within_a_variable(draw):
    chart = draw(TWO_GROUPS, ["x", "y"], "k")
    for channel in "xy":
        x_of_a, y_of_a, x_of_b, y_of_b = get_domains(chart, channel)
        assert x_of_a == x_of_b != y_of_a == y_of_b
    assert get_domains(draw(TWO_GROUPS, "x", "k"), "x")[0] == pytest.approx([-3, 11], abs=1)
    domain_of_a, domain_of_b = get_domains(draw(TWO_GROUPS, "x", "k", share_axes=False), "x")
    assert max(domain_of_a) < 4 < min(domain_of_b)


def test_intervals_give_each_variable_an_axis():
    struct_fits = TWO_GROUPS.group_by("k").agg(pl.col("x", "y").gauss.fit())
    for fits in (gaussmle.fit(TWO_GROUPS, ["x", "y"], "k"), struct_fits):
        chart = plot.intervals(fits)
        x_domain, y_domain = get_domains(chart, "x")
        assert x_domain == pytest.approx([0, 8], abs=1)
        assert y_domain == pytest.approx([1000, 1000], abs=20)
        assert [text for text in render_texts(chart) if text.isalpha()] == list("abkxabky")


def build_month_tables():
    names = MONTHS[::-1] * 2
    values = np.arange(24.0)
    frame = pl.DataFrame({"k": pl.Series(names, dtype=pl.Enum(MONTHS)), "x": values})
    dictionary = pa.DictionaryArray.from_arrays([MONTHS.index(name) for name in names], MONTHS, ordered=True)
    return [
        frame,
        frame.lazy(),
        pd.DataFrame({"k": pd.Categorical(names, MONTHS), "x": values}),
        pa.table({"k": pa.chunked_array([dictionary[:5], dictionary[5:]]), "x": values}),
    ]


@pytest.mark.rotate("draw")
@pytest.mark.parametrize("draw", [plot.density, draw_intervals])
@pytest.mark.parametrize("table", build_month_tables(), ids=lambda table: type(table).__name__)
def test_categories_keep_their_order(draw, table):
    assert get_labels(draw(table, "x", "k")) == MONTHS


def test_duckdb_enums_keep_their_order():
    relation = duckdb.connect().sql("SELECT unnest(['high', 'low'])::ENUM('low', 'high') AS k, 1 AS x")
    assert get_labels(plot.density(relation, "x", "k")) == ["low", "high"]


@pytest.mark.rotate("draw")
@pytest.mark.parametrize("draw", [plot.density, draw_intervals])
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ([10, None, 9, -1], ["-1", "9", "10", "null"]),
        (pa.array([10.1, 2.0], pa.float32()), ["2.0", "10.1"]),
        ([dt.date(2021, 1, 1), dt.date(2020, 2, 1)], ["2020-02-01", "2021-01-01"]),
        (pa.array([2 * 10**9, 10**9], pa.duration("ns")), ["0:00:01", "0:00:02"]),
        (pa.array(["b", "a"]).dictionary_encode(), ["a", "b"]),
        (pa.array(["b", None, "a"], pa.string_view()), ["a", "b", "null"]),
        (pa.array([10, None, 9], pa.decimal256(50)), ["9", "10", "null"]),
        ([[10], None, [9], [None]], ["[None]", "[9]", "[10]", "null"]),
        (["null", None], ["null (1)", "null (2)"]),
        (["a", "a ", "a\0"], ["a", '"a\\u0000"', '"a "']),
    ],
)
def test_other_keys_sort_by_value_and_have_distinct_labels(draw, keys, expected):
    assert get_labels(draw(pa.table({"k": keys, "x": range(len(keys))}), "x", "k")) == expected


@pytest.mark.parametrize(
    "dtype", [pl.Int128, pl.Decimal(10, 0), pl.Extension("example.unit", pl.Int64)], ids=str
)
def test_polars_keys_sort_by_value(dtype):
    keys = pl.Series([10, None, 9])
    keys = keys.ext.to(dtype) if dtype.is_extension() else keys.cast(dtype)
    assert get_labels(draw_intervals(pl.DataFrame({"k": keys, "x": 1}), "x", "k")) == ["9", "10", "null"]


def test_pandas_periods_and_bins_are_labeled_as_in_pandas():
    frame = pd.DataFrame({"month": pd.PeriodIndex(["2020-01"] * 3, freq="M"), "x": [11.0, 6.0, 2.0]})
    frame["bin"] = pd.cut(frame["x"], [0, 5, 10, 15])
    expected = [f"month = 2020-01, bin = {interval}" for interval in ("(0, 5]", "(5, 10]", "(10, 15]")]
    assert get_titles(plot.density(frame, "x", ["month", "bin"])) == expected


@pytest.mark.rotate("draw")
@pytest.mark.parametrize("draw", [plot.density, draw_intervals])
def test_long_labels_show_where_they_differ(draw):
    layouts = [("A", 8, 0), ("B", 8, 0), ("C", 30, 30), ("D", 30, 30), ("E", 60, 0), ("F", 60, 0)]
    names = [
        f"{'north ' * prefix_count}#{marker}{' dock' * suffix_count}"
        for marker, prefix_count, suffix_count in layouts
    ]
    texts = render_texts(draw(pl.DataFrame({"k": names, "x": range(len(names))}), "x", "k"))
    assert sorted(re.findall("#(.)", "".join(texts))) == list("ABCDEF")
    assert max(map(len, texts)) < 70


@pytest.mark.parametrize("is_weighted", [False, True])
def test_density_trims_long_tails_and_notes_them(is_weighted):
    values = np.append(np.exp(VALUES - 5), -5000)
    weights = np.where(values < 1, 3, 1) if is_weighted else np.ones(len(values))
    chart = plot.density(pl.DataFrame({"x": values, "w": weights}), "x", weights="w" if is_weighted else None)
    bars = get_layer_data(chart, DATA_LAYER)
    left_weight = weights[-1]
    right_weight = weights[values > bars["x2"].max()].sum()
    total_weight = weights.sum()
    assert 0.02 < right_weight / total_weight < 0.1
    assert max(get_domains(chart, "x")[0]) < 30
    area = (bars["y"] * (bars["x2"] - bars["x"])).sum()
    assert area == approx_relative(1 - (left_weight + right_weight) / total_weight, 1e-9)

    left_note, right_note = render_texts(chart)[-2:]
    assert re.fullmatch(rf"{left_weight:.0f} \(.*%\) off to the left, as far as -5,000", left_note)
    percentage = 100 * right_weight / total_weight
    assert (
        right_note
        == f"{right_weight:,.0f} ({percentage:.3g}%) off to the right, as far as {values.max():,.0f}"
    )


def test_values_outside_explicit_edges_are_noted():
    chart = plot.density(pl.DataFrame({"x": [1, 2, 3, 9]}), "x", bins=[0, 2, 4])
    assert get_layer_data(chart, DATA_LAYER)["y"].to_list() == [1 / 8, 2 / 8]
    assert "1 (25%) off to the right, as far as 9" in render_texts(chart)


@pytest.mark.rotate("draw")
@pytest.mark.parametrize("draw", [plot.density, plot.qq, draw_intervals])
@pytest.mark.parametrize(("mean", "std"), [(1e9, 0.01), (-1e5, 1), (3e12, 1e9), (0, 1e-12), (5e6, 1e6)])
def test_tick_labels_are_distinct_and_do_not_overlap(draw, mean, std):
    svg = render_svg(draw(pl.DataFrame({"x": mean + std * NOISE}), "x"))
    axis = next(node for node in svg.iter() if "role-axis-label" in node.get("class", ""))
    ticks = [
        (float(re.match(r"translate\((.*?),", node.get("transform"))[1]), node.text)
        for node in axis
        if node.get("opacity") == "1"
    ]
    assert len({text for _, text in ticks}) == len(ticks) >= 2
    for (left_center, left_text), (right_center, right_text) in itertools.pairwise(ticks):
        assert right_center - left_center > DIGIT_WIDTH_PIXELS * (len(left_text) + len(right_text)) / 2


def test_axis_title_names_the_subtracted_origin():
    values = 1e9 + 0.01 * NOISE
    chart = plot.qq(pl.DataFrame({"x": values}), "x")
    assert {"x - 1,000,000,000", "fitted quantile - 1,000,000,000"} <= set(render_texts(chart))
    assert get_layer_data(chart, DATA_LAYER)["y"][0] == values.min() - 1e9


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Int128, pl.Decimal(38, 2)])
def test_wide_values_keep_their_last_digits(dtype):
    frame = pl.DataFrame({"x": pl.Series([17 * 10**17 + offset for offset in (1, 2, 4)], dtype=dtype)})
    assert get_layer_data(plot.qq(frame, "x"), DATA_LAYER)["y"].to_list() == [1, 2, 4]


def test_decimals_keep_their_last_digits():
    values = [10**17 + Decimal(cents) / 100 for cents in (1, 2, 4)]
    assert get_layer_data(plot.qq(values), DATA_LAYER)["y"].to_list() == approx_relative([0.01, 0.02, 0.04])
    assert "n = 2, all equal to 100000000000000000.01" in render_texts(plot.qq([values[0]] * 2))


@pytest.mark.rotate("draw")
@pytest.mark.parametrize("draw", [plot.density, plot.qq])
def test_charts_accept_the_inputs_of_fit(draw):
    frame = TWO_GROUPS.select(key="k", values="x", weights=pl.col("y").round())
    expected = draw(frame, "values", "key", weights="weights").to_dict()
    for convert in (
        pl.Series.to_list,
        pl.Series.to_numpy,
        pl.Series.to_arrow,
        pl.Series.to_pandas,
        pl.Series,
    ):
        keys, values, weights = map(convert, frame)
        assert draw(values, by=keys, weights=weights).to_dict() == expected
    lazy_frame = TWO_GROUPS.lazy().rename({"k": "key"})
    chart = draw(lazy_frame, pl.col("x").alias("values"), pl.selectors.string(), weights=pl.col("y").round())
    assert chart.to_dict() == expected
    assert draw(frame["values"].to_list()).to_dict() == draw(frame.lazy(), "values").to_dict()
    assert "no values" in render_texts(draw([]))


@pytest.mark.parametrize("draw", [plot.density, plot.qq])
def test_invalid_weight_error_names_the_column(draw):
    with pytest.raises(ValueError, match=r"weights must .* in column 'x'"):
        draw(TWO_GROUPS, "y", "k", weights="x")


def test_described_fits_give_the_same_intervals():
    fits = TWO_GROUPS.gauss.fit("x", "k")
    assert plot.intervals(fits.gauss.describe()).to_dict() == plot.intervals(fits.lazy()).to_dict()


@pytest.mark.rotate("draw")
@pytest.mark.parametrize("draw", [plot.density, plot.qq, draw_intervals])
def test_keys_and_value_names_are_not_interpreted(draw):
    names = ["constructor", "valueOf", "if", "__proto__", "toString", "'\"", "\\", "datum.x", "*", ""]
    expected = {name or '""' for name in names}
    assert expected <= render_labels(draw(pl.DataFrame({"k": names * 2, "x": NOISE[:20]}), "x", "k"))
    assert expected <= set(render_texts(draw(pa.table(dict.fromkeys(names, NOISE[:5])), names)))


@pytest.mark.parametrize("name", ["constructor", "if", "", "*", "'\"\\"])
def test_key_names_are_not_interpreted(name):
    table = pa.table({name: ["a", "a"], "x": [1, 2]})
    assert {name or '""', "a"} <= set(render_texts(draw_intervals(table, "x", name)))
    assert f"{name or '""'} = a" in render_texts(plot.density(table, "x", name))


@pytest.mark.parametrize("draw", [plot.density, draw_intervals])
def test_label_cannot_close_the_script_element(draw):
    page = draw(pl.DataFrame({"k": ["</script><!--"], "x": [1]}), "x", "k").to_html()
    assert page.count("</script") == page.count("<script")
    assert "<!--" not in page


@pytest.mark.rotate("draw")
@pytest.mark.parametrize("draw", [plot.density, plot.qq])
@pytest.mark.parametrize("share_axes", [True, False])
def test_degenerate_groups_and_special_names(draw, share_axes):
    texts = render_texts(draw(EDGE_CASES, SPECIAL_VALUE_NAME, by=SPECIAL_KEY_NAME, share_axes=share_axes))
    assert {f"{SPECIAL_KEY_NAME} = {key}" for key in ("empty'\"\\", "null")} <= set(texts)
    assert {SPECIAL_VALUE_NAME, "no values", "n = 2, all equal to 3"} <= set(texts)
    assert "n = 3, no fit: NaN or infinite values" in texts
    assert "no rows" in render_texts(draw(EDGE_CASES.clear(), SPECIAL_VALUE_NAME, by=SPECIAL_KEY_NAME))


def test_intervals_of_flat_and_struct_fits():
    renamed = EDGE_CASES.rename({SPECIAL_KEY_NAME: "k", SPECIAL_VALUE_NAME: "x"})
    struct_fits = renamed.group_by("k").agg(pl.col("x").gauss.fit())
    flat_fits = gaussmle.fit(EDGE_CASES.to_pandas(), SPECIAL_VALUE_NAME, SPECIAL_KEY_NAME)
    minimal_fits = flat_fits[[SPECIAL_KEY_NAME, "variance", "mean", "n"]]
    expected_texts = {"constant", "empty'\"\\", "null", "mean, with 90% confidence interval"}
    expected_interval = stats.t.interval(0.9, 2, 2.5, stats.sem([1, 2, 4.5]))
    for fits in (
        flat_fits,
        minimal_fits,
        minimal_fits.assign(loglik=0.0),
        flat_fits.set_index(SPECIAL_KEY_NAME),
        struct_fits,
        struct_fits.to_pandas(),
    ):
        chart = plot.intervals(fits, level=0.9)
        assert expected_texts <= set(render_texts(chart))
        row = get_interval_rows(chart)["null"]
        assert (row["low"], row["high"]) == approx_relative(expected_interval)


def test_intervals_include_mean_correction():
    fits = {"k": ["a", "b"], "n": 3, "mean": 1.7e18, "variance": 1.0, "mean_correction": [2.5, None]}
    chart = plot.intervals(pl.DataFrame(fits))
    assert {label: row["x"] for label, row in get_interval_rows(chart).items()} == {"a": 2.5, "b": 0}
    assert "mean - 1,700,000,000,000,000,000, with 95% confidence interval" in render_texts(chart)


def test_intervals_are_labeled_by_keys_and_not_by_statistics():
    rows = TWO_GROUPS.with_columns(dose=pl.Series([0.5, 0.5, 2.0, 2.0] * 150))
    flat_fits = gaussmle.fit(rows, "x", ["k", "dose"])
    x = pl.col("x")
    bounds = pl.struct("n", "mean", "variance").gauss.confint()
    for fits in (
        flat_fits.with_columns(
            std=pl.col("variance").sqrt(), rank=pl.col("mean").rank(), status=pl.lit("ok")
        ),
        flat_fits.with_columns(bounds=bounds),
        flat_fits.with_columns(bounds=bounds).unnest("bounds"),
        flat_fits.select("k", "n", "mean", "variance", "dose"),
        rows.group_by("k", "dose").agg(median=x.median(), n=pl.len(), fit=x.gauss.fit(), max=x.max()),
    ):
        assert get_labels(plot.intervals(fits)) == ["a, 0.5", "a, 2.0", "b, 0.5", "b, 2.0"]
    assert get_labels(draw_intervals(rows, "x", "dose")) == ["0.5", "2.0"]
    assert get_labels(plot.intervals(flat_fits.filter(k="a"), by="dose")) == ["0.5", "2.0"]
    assert get_labels(plot.intervals(gaussmle.fit(rows, "x").with_columns(cv=0.3))) == ["all"]
    repeated_keys = flat_fits.drop("dose").filter(k="a").with_columns(cv=pl.col("variance") / pl.col("mean"))
    assert get_labels(plot.intervals(repeated_keys)) == ["a (1)", "a (2)"]


@pytest.mark.parametrize("draw", [plot.density, draw_intervals])
def test_max_groups_keeps_the_largest_and_notes_it(draw):
    keys = np.repeat(np.arange(50), np.arange(50) + 2)
    chart = draw(pl.DataFrame({"k": keys, "x": np.arange(len(keys))}), "x", "k", max_groups=2)
    assert "the 2 largest of 50 groups" in render_texts(chart)
    assert get_labels(chart) == ["48", "49"]


def test_max_groups_breaks_ties_by_key():
    table = pa.table({"k": ["d", None, "b", "z", "z", "c"], "x": range(6)})
    assert get_labels(draw_intervals(table, "x", "k", max_groups=3)) == ["b", "c", "z"]


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_charts_in_a_forked_process():
    code = """
import multiprocessing, warnings, numpy as np, pandas as pd, polars as pl, pyarrow as pa, gaussmle
warnings.simplefilter("ignore")
frame = pd.DataFrame({"k": ["a", "b"] * 5000, "c": pd.Categorical([1, 2] * 5000), "x": np.arange(10_000.0)})

def draw_charts():
    charts = []
    for table in (frame, pa.table(frame)):
        charts.append(gaussmle.plot.density(table, "x", ["k", "c"]))
        charts.append(gaussmle.plot.qq(table, "x", "k"))
        charts.append(gaussmle.plot.intervals(gaussmle.fit(table, ["x"], "k")))
    return [chart.to_dict() for chart in charts]

expected = draw_charts()
pl.LazyFrame({"x": [2, 1]}).sort("x").collect()  # starts the thread pool that a forked process lacks
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(draw_charts).get(60) == expected)
"""
    assert run_python(code) == "True"


def test_booleans_are_drawn_as_0_and_1():
    frame = pd.DataFrame({"x": [True, False, True, True]})
    assert get_layer_data(plot.density(frame, "x"), DATA_LAYER).rows() == [
        (-0.5, 0.5, 0.25),
        (0.5, 1.5, 0.75),
    ]
    assert get_layer_data(plot.qq(frame["x"].tolist()), DATA_LAYER)["y"].to_list() == [0, 1, 1, 1]


def get_svg_size(chart):
    svg = render_svg(chart)
    return np.array([float(svg.get("width")), float(svg.get("height"))])


@pytest.mark.parametrize("draw", [plot.density, plot.qq, draw_intervals])
def test_width_and_height_set_the_size_of_each_panel(draw):
    small = get_svg_size(draw(TWO_GROUPS, "x", width=300, height=100))
    large = get_svg_size(draw(TWO_GROUPS, "x", width=500, height=400))
    assert list(large - small) == pytest.approx([200, 300], abs=10)
    for panel in get_panels(draw(TWO_GROUPS, ["x", "y"], "k", width=123, height=45)):
        assert (panel.width, panel.height) == (123, 45)
    with pytest.raises(ValueError, match="height must be at least 1, got 0"):
        draw(TWO_GROUPS, "x", height=0)


@pytest.mark.parametrize(("draw", "channel"), [(plot.density, "x"), (plot.qq, "y"), (draw_intervals, "x")])
def test_single_panel_can_be_layered_with_a_limit_outside_its_data(draw, channel):
    chart = draw(TWO_GROUPS, "x")
    limit = alt.Chart().mark_rule(color="#123456").encode(**{channel: alt.datum(45)})
    layered = chart + limit
    assert "40" not in render_texts(chart)
    assert "40" in render_texts(layered)
    assert sum(node.get("stroke") == "#123456" for node in render_svg(layered).iter()) == 1


def test_single_panel_notes_the_other_groups():
    texts = render_texts(plot.density(TWO_GROUPS, "x", "k", max_groups=1))
    assert {"k = a", "the 1 largest of 2 groups"} <= set(texts)


def build_readout(data, value="x"):
    return gaussmle.contrast(gaussmle.fit(data, value, ["segment", "arm"]), "arm", "old", by="segment")


@pytest.mark.parametrize(
    "convert", [pl.DataFrame.clone, pl.DataFrame.lazy, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow]
)
def test_intervals_of_a_readout_show_differences(convert):
    chart = plot.intervals(build_readout(convert(EXPERIMENT)))
    positions = {
        label: [row["low"], row["x"], row["high"]] for label, row in get_interval_rows(chart).items()
    }
    treated = [12, 13, 14]
    control = [7, 9, 10, 10, 11, 13]
    low, high = stats.ttest_ind(treated, control).confidence_interval()  # wider than Welch's for these rows
    assert positions == {
        "full, new": pytest.approx([low, 3, high]),
        "no control, new": [None, None, None],
        "one row, new": [None, -2, None],
    }
    assert {*positions, "difference from control, with confidence interval"} <= set(render_texts(chart))


def test_readout_has_a_panel_per_column_whose_axis_includes_zero():
    chart = plot.intervals(build_readout(EXPERIMENT.filter(segment="full"), ["x", "y"]))
    assert [panel.title[0].strip() for panel in chart.vconcat] == ["x", "y"]
    assert [get_layer_data(chart, DATA_LAYER, index)["x"].item() for index in (0, 1)] == [3, -300]
    assert get_layer_data(chart, ZERO_LAYER)["x"].to_list() == [0]
    assert sum(node.get("stroke-dasharray") is not None for node in render_svg(chart).iter()) == 2

    distant = EXPERIMENT.filter(segment="full").with_columns(pl.col("x") + 1e9 * (pl.col("arm") == "new"))
    ((low, high),) = get_domains(plot.intervals(build_readout(distant)), "x")
    assert low < 0 < 1e9 < high


def test_readout_takes_by_and_max_groups():
    readout = build_readout(EXPERIMENT)
    assert get_labels(plot.intervals(readout, by="segment", max_groups=2)) == ["full", "no control"]


def test_readout_without_rows_is_drawn():
    chart = plot.intervals(build_readout(EXPERIMENT.filter(arm="old"), ["x", "y"]))
    assert "difference from control, with confidence interval" in render_texts(chart)


def test_difference_that_overflows_is_not_drawn():
    readout = gaussmle.contrast(gaussmle.fit([1e308, -1e308], by=["old", "new"]), "key", "old")
    assert get_interval_rows(plot.intervals(readout))["new"]["x"] is None


def test_readout_rejects_level():
    with pytest.raises(ValueError, match=r"level cannot change the intervals of a readout, got .*0\.9"):
        plot.intervals(build_readout(EXPERIMENT), level=0.9)


@pytest.mark.parametrize("name", plot.__all__)
def test_docstring_example_passes(name):
    namespace = {"pl": pl, "gaussmle": gaussmle}
    test = doctest.DocTestParser().get_doctest(getattr(plot, name).__doc__, namespace, name, None, None)
    result = doctest.DocTestRunner().run(test)
    assert result.attempted > 0
    assert result.failed == 0
