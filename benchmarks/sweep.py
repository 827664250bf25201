"""`gaussmle.fit` against the fastest engine at every group count, as tables, a summary and a chart."""

import statistics
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import altair as alt
import polars as pl

from benchmarks import datasets
from benchmarks.comparison import OURS, time_implementations
from benchmarks.options import Options
from benchmarks.peers import ENGINES, NUMBAGG_VARIANCE, find_fastest_engine, prepare_gaussmle, prepare_peers
from benchmarks.report import FAILED_CELL, MarkdownTable, format_ratio, format_speedup, record_failure

_GROUP_COUNTS = (*(digit * 10**power for power in range(7) for digit in (1, 3)), 5_000_000)
_SMALL_TABLE_DIVISOR = 8
_KEY_KINDS = {
    "dense": datasets.create_dense_keys,
    "sparse": datasets.create_sparse_keys,
    "string": datasets.create_string_keys,
}
_DISTRIBUTIONS = {"uniform": datasets.draw_uniform_ids, "skewed": datasets.draw_skewed_ids}
# An engine is skipped at the next group count if it exceeds both this multiple of the fastest time and this
# time, which is too long to be noise.
_MIN_SKIPPED_SLOWDOWN = 3
_MIN_SKIPPED_SECONDS = 0.1


class Point(NamedTuple):
    row_count: int
    group_count: int
    key_kind: str
    distribution: str
    peer: str
    ratio: float


class Series:
    """One key kind and distribution at one table size, measured at increasing group counts."""

    def __init__(self, row_count: int, key_kind: str, distribution: str) -> None:
        self.name = f"{key_kind}, {distribution}"
        self.points: list[Point] = []
        self._row_count = row_count
        self._key_kind = key_kind
        self._distribution = distribution
        self._dataset = datasets.Dataset(_KEY_KINDS[key_kind], draw_ids=_DISTRIBUTIONS[distribution])
        self._skipped_engines: set[str] = set()

    def measure_cell(self, group_count: int, max_rounds: int) -> str:
        with record_failure(f"{self.name}, {self._row_count:,} rows, {group_count:,} groups"):
            table = self._dataset.build_table(self._row_count, group_count)
            engines = [name for name in ENGINES if name not in self._skipped_engines]
            unranked = [NUMBAGG_VARIANCE] if self._key_kind == "dense" else []
            peers = prepare_peers(table, engines + unranked)
            seconds = time_implementations(prepare_gaussmle(table), peers, max_rounds, unranked=unranked)
            fastest = find_fastest_engine(seconds)
            cutoff_seconds = max(_MIN_SKIPPED_SLOWDOWN * seconds[fastest], _MIN_SKIPPED_SECONDS)
            self._skipped_engines = {name for name in engines if seconds[name] > cutoff_seconds}
            for peer in (fastest, *unranked):
                ratio = seconds[peer] / seconds[OURS]
                point = Point(self._row_count, group_count, self._key_kind, self._distribution, peer, ratio)
                self.points.append(point)
            return format_speedup(seconds[OURS], seconds[fastest])
        return FAILED_CELL


def run_section(options: Options) -> None:
    row_counts = (options.row_count // _SMALL_TABLE_DIVISOR, options.row_count)
    points = [point for row_count in row_counts for point in _print_sweep(row_count, options)]
    _print_summary(points)
    # A partial sweep must not replace the published chart.
    if not options.name_pattern.pattern and options.group_counts is None:
        _save_chart(points, options.chart_path)


def _print_sweep(row_count: int, options: Options) -> list[Point]:
    candidates = [Series(row_count, *names) for names in product(_KEY_KINDS, _DISTRIBUTIONS)]
    selected = [series for series in candidates if options.is_selected(f"{series.name}, {row_count:,} rows")]
    table = MarkdownTable(f"groups, {row_count:,} rows", *(series.name for series in selected))
    for group_count in options.get_group_counts(_GROUP_COUNTS):
        if selected and group_count <= row_count:
            cells = [series.measure_cell(group_count, options.max_rounds) for series in selected]
            table.print_row(f"{group_count:,}", *cells)
    return [point for series in selected for point in series.points]


def _get_label(point: Point) -> str:
    return point.key_kind if point.peer in ENGINES else f"{point.key_kind}, against {point.peer}"


def _print_summary(points: Sequence[Point]) -> None:
    table = MarkdownTable(
        "keys", "median ratio", "worst ratio", "its rows", "its groups", "its group sizes", "its peer"
    )
    for label in dict.fromkeys(map(_get_label, points)):
        selected = [point for point in points if _get_label(point) == label]
        worst = min(selected, key=lambda point: point.ratio)
        table.print_row(
            label,
            format_ratio(statistics.median(point.ratio for point in selected)),
            format_ratio(worst.ratio),
            f"{worst.row_count:,}",
            f"{worst.group_count:,}",
            worst.distribution,
            worst.peer,
        )


def _save_chart(points: Sequence[Point], path: Path) -> None:
    frame = pl.DataFrame([point._asdict() for point in points if point.peer in ENGINES])
    lines = (
        alt.Chart(width=340, height=260)
        .mark_line()
        .encode(
            alt.X("group_count:Q", title="groups")
            .scale(type="log", nice=False)
            .axis(format="~s", values=[10**power for power in range(7)]),
            alt.Y("ratio:Q", title="time of the fastest engine / time of gaussmle").scale(type="log", base=2),
            alt.Color("key_kind:N", title="keys"),
            alt.StrokeDash("distribution:N", title="group sizes", sort=list(_DISTRIBUTIONS)),
        )
    )
    parity = alt.Chart().mark_rule(color="gray").encode(y=alt.datum(1))
    panels = alt.Column("row_count:O", title=None).header(labelExpr="format(datum.value, ',') + ' rows'")
    alt.layer(lines, parity, data=frame).facet(column=panels).save(path)
