"""Window expressions. The expected frames come from Polars or DuckDB, and their fits from exact fractions."""

import datetime as dt
import math
import operator
from decimal import Decimal

import mpmath
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_series_equal
from scipy import stats

import gaussmle
from tests.support.oracles import EMPTY_FIT, approx_relative, assert_fit
from tests.support.sql import NATIVE_CONNECTION

X = gaussmle.gauss("x")
ROW_COUNT = 48  # small enough that a sum of 2**row_index is exact, and so is a bit mask of its rows


@pytest.fixture
def evaluate(polars_engine):
    return lambda frame, expr: frame.lazy().select(expr).collect(engine=polars_engine).to_series().to_list()


@pytest.fixture(params=[lambda expr: expr, lambda expr: expr.over("k")], ids=["ungrouped", "over"])
def apply_grouping(request):
    return request.param


def build_ill_conditioned_frame():
    """Build values with a large offset, nulls and outliers. `bit` is 2**row_index where `x` is not null."""
    rng = np.random.default_rng(0)
    values = (1e12 + rng.integers(0, 9, ROW_COUNT) / 8).tolist()
    for index, value in {3: 1e33, 11: None, 12: None, 20: math.nan, 33: math.inf}.items():
        values[index] = value
    columns = {"k": rng.integers(0, 3, ROW_COUNT), "x": values, "w": rng.choice([0.1, 1e-9, 3], ROW_COUNT)}
    bits = pl.Series(2.0 ** np.arange(ROW_COUNT))
    return pl.DataFrame(columns).with_columns(bit=pl.when(pl.col("x").is_not_null()).then(bits))


FRAME = build_ill_conditioned_frame()


def assert_window_fits(frame, fits, row_masks, *, is_weighted=False):
    """Assert that each fit is that of the rows in its mask, a sum of `bit`. A null mask means a null fit."""
    assert [fit is None for fit in fits] == [mask is None for mask in row_masks]
    values = frame["x"].to_list()
    weights = frame["w"].to_list()
    for fit, mask in zip(fits, row_masks, strict=True):
        if mask is not None:
            indices = [index for index in range(len(frame)) if round(mask) >> index & 1]
            window_weights = [weights[index] for index in indices] if is_weighted else None
            assert_fit(fit, [values[index] for index in indices], window_weights)


@pytest.mark.rotate("apply_grouping")
@pytest.mark.parametrize(
    ("window_size", "min_samples"), [(1, None), (2, None), (5, 2), (6, 0), (7, None), (100, 1)]
)
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("weights", [None, "w"])
def test_rolling_fit_matches_polars_frames(
    evaluate, apply_grouping, window_size, min_samples, center, weights
):
    options = {"window_size": window_size, "min_samples": min_samples, "center": center}
    fits = evaluate(FRAME, apply_grouping(X.rolling_fit(weights=weights, **options)))
    row_masks = evaluate(FRAME, apply_grouping(pl.col("bit").rolling_sum(**options)))
    assert_window_fits(FRAME, fits, row_masks, is_weighted=weights is not None)


def generate_range_cases():
    """Yield unsorted `by` columns with ties, each with a window size."""
    rng = np.random.default_rng(1)
    half_hours = pl.Series(rng.integers(0, 72, ROW_COUNT)).cast(pl.Duration("ms")) * 1_800_000
    quarter_days = pl.Series(rng.integers(0, 160, ROW_COUNT)).cast(pl.Duration("ms")) * 21_600_000
    datetimes = quarter_days + dt.datetime(2021, 2, 24)
    yield pl.Series(rng.integers(-9, 9, ROW_COUNT)), "3i"
    yield pl.Series(rng.integers(0, 30, ROW_COUNT), dtype=pl.UInt32), "7i"
    yield datetimes.dt.date(), "1mo"
    yield datetimes.dt.date(), "36h"
    yield datetimes.dt.cast_time_unit("ns"), "1mo"
    for start in (dt.datetime(2021, 3, 27, 20), dt.datetime(2021, 10, 30, 20)):  # before DST transitions
        local_times = (half_hours + start).dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Oslo")
        for window_size in ("1d", "24h", dt.timedelta(days=1), dt.timedelta(minutes=90)):
            yield local_times, window_size


@pytest.mark.rotate("apply_grouping", "is_sorted")
@pytest.mark.parametrize(
    ("times", "window_size"), list(generate_range_cases()), ids=lambda item: str(getattr(item, "dtype", item))
)
@pytest.mark.parametrize("closed", ["right", "left", "both", "none"])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_rolling_fit_by_has_the_rows_within_its_bounds(apply_grouping, times, window_size, closed, is_sorted):
    frame = FRAME.with_columns(t=times.sort() if is_sorted else times)
    options = {"by": "t", "window_size": window_size, "closed": closed, "min_samples": 2}
    fits, polars_masks, group_sizes = frame.select(
        apply_grouping(X.rolling_fit_by(**options)),
        apply_grouping(pl.col("bit").rolling_sum_by(**options)),
        apply_grouping(pl.repeat(pl.len(), pl.len())),
    )
    lower_bounds = compute_lower_bounds(frame["t"], window_size)
    if lower_bounds.gather(frame["t"].arg_sort()).is_sorted():
        assert_window_fits(frame, fits.to_list(), polars_masks.to_list())
        return
    # Polars never moves a window's start back, so here the frames come from their definition.
    keys = frame["k"].to_list() if group_sizes[0] < ROW_COUNT else [0] * ROW_COUNT
    times = frame["t"].to_physical().to_list()
    bounds = zip(lower_bounds.to_physical(), times, strict=True)
    row_masks = compute_row_masks(frame, keys, times, bounds, closed)
    assert_window_fits(frame, fits.to_list(), [mask if mask.bit_count() >= 2 else None for mask in row_masks])


def compute_lower_bounds(times, window_size):
    if times.dtype.is_integer():
        return times.cast(pl.Int64) - int(window_size.removesuffix("i"))
    if isinstance(window_size, dt.timedelta):
        window_size = f"{window_size.days}d{window_size.seconds}s"
    return times.dt.offset_by(f"-{window_size}")


def compute_row_masks(frame, keys, times, bounds, closed):
    """For each row, sum `bit` over the rows of its key whose times are within its (lower, upper) bounds."""
    is_after = operator.ge if closed in ("left", "both") else operator.gt
    is_before = operator.le if closed in ("right", "both") else operator.lt
    rows = list(zip(keys, times, frame["bit"].fill_null(0).cast(pl.Int64), strict=True))
    return [
        sum(
            bit
            for key, time, bit in rows
            if key == row_key and is_after(time, lower) and is_before(time, upper)
        )
        for row_key, (lower, upper) in zip(keys, bounds, strict=True)
    ]


@pytest.mark.parametrize(
    ("times", "time_zone", "window_size"),
    [
        (["2025-02-28 12:00", "2025-03-28 18:00", "2025-03-29 03:00"], "UTC", "1mo"),
        (["2025-03-30 03:20", "2025-03-31 02:40", "2025-03-31 03:00"], "Europe/Berlin", "1d"),
    ],
)
def test_window_start_moves_back_at_month_end_and_dst(evaluate, times, time_zone, window_size):
    frame = pl.DataFrame({"t": pl.Series(times).str.to_datetime(time_zone=time_zone), "x": [1, 2, 6]})
    assert [fit["mean"] for fit in evaluate(frame, X.rolling_fit_by("t", window_size))] == [1, 2, 3]


def test_row_with_null_time_is_in_no_window(evaluate, apply_grouping):
    frame = FRAME.with_columns(
        t=pl.when(pl.int_range(ROW_COUNT) % 5 > 0).then(pl.int_range(ROW_COUNT) * 7 % 11)
    )
    fits = evaluate(frame, apply_grouping(X.rolling_fit_by("t", "3i")))
    assert fits[0] is None
    assert_window_fits(frame, fits, evaluate(frame, apply_grouping(pl.col("bit").rolling_sum_by("t", "3i"))))
    no_times = frame.with_columns(t=pl.lit(None, pl.Date))
    assert evaluate(no_times, apply_grouping(X.rolling_fit_by("t", "3d"))) == [None] * ROW_COUNT


@pytest.mark.rotate("closed")
@pytest.mark.parametrize("closed", ["right", "left", "both", "none"])
@pytest.mark.parametrize("length", [1, 4, 7])
@pytest.mark.parametrize(("dtype", "unit"), [(pl.Int64, "i"), (pl.UInt64, "i"), (pl.Date, "d")])
def test_centered_window_extends_half_its_length_each_way(evaluate, dtype, unit, length, closed):
    times = [index * 7 % 23 for index in range(ROW_COUNT)]
    frame = FRAME.with_columns(t=pl.Series(times).cast(dtype))
    window = X.rolling_fit_by("t", f"{length}{unit}", center=True, closed=closed, min_samples=0)
    bounds = [(time - length / 2, time + length / 2) for time in times]
    row_masks = compute_row_masks(frame, frame["k"].to_list(), times, bounds, closed)
    assert_window_fits(frame, evaluate(frame, window.over("k")), row_masks)


def test_window_includes_the_smallest_time():
    for times in (pl.Series([0, 1, 2], dtype=pl.UInt64), pl.Series([-(2**63) + index for index in range(3)])):
        fits = pl.DataFrame({"t": times, "x": 1.0}).select(X.rolling_fit_by("t", 2))
        assert fits["x"].struct["n"].to_list() == [1, 2, 2]


def test_centered_day_is_24_hours_at_a_dst_transition():
    times = pl.Series(["2025-03-29 12:00", "2025-03-30 12:30"]).str.to_datetime(time_zone="Europe/Berlin")
    fits = pl.DataFrame({"t": times, "x": [1, 3]}).select(X.rolling_fit_by("t", "2d", center=True))
    assert fits["x"].struct["n"].to_list() == [2, 2]


@pytest.mark.parametrize(
    ("method", "options", "sql_frame"),
    [
        ("cum_fit", {}, "ORDER BY i ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"),
        ("cum_fit", {"reverse": True}, "ORDER BY i ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"),
        ("loo_fit", {}, "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE CURRENT ROW"),
        (
            "rolling_fit",
            {"window_size": 4, "min_samples": 0, "center": True},
            "ORDER BY i ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING",
        ),
        (
            "rolling_fit_by",
            {"by": "t", "window_size": "3i", "closed": "left", "min_samples": 0},
            "ORDER BY t RANGE BETWEEN 3 PRECEDING AND 1 PRECEDING",
        ),
    ],
)
def test_windows_of_values_weights_and_fits_match_duckdb_frames(evaluate, method, options, sql_frame):
    rows = FRAME.with_columns(
        i=pl.int_range(ROW_COUNT),
        t=pl.int_range(ROW_COUNT) * 7 % 11,
        x=pl.when((pl.col("k") > 0) & (pl.col("x") > 1e13)).then(5.0).otherwise("x"),
    )
    query = f"SELECT coalesce(sum(bit) OVER (PARTITION BY k {sql_frame}), 0) FROM rows ORDER BY i"
    row_masks = [mask for (mask,) in NATIVE_CONNECTION.sql(query).fetchall()]
    single_row_fits = gaussmle.gauss(
        pl.struct(n=pl.col("w") * pl.col("x").is_not_null(), mean="x", variance=0)
    )
    assert_window_fits(rows, evaluate(rows, getattr(X, method)(**options).over("k")), row_masks)
    for window in (getattr(X, method)(weights="w", **options), getattr(single_row_fits, method)(**options)):
        assert_window_fits(rows, evaluate(rows, window.over("k")), row_masks, is_weighted=True)


@pytest.mark.parametrize(
    "values",
    [
        pl.Series([17 * 10**17 + k for k in (100, 201, 400, 402, 7)]),
        pl.Series([Decimal(10**17) + Decimal(k) / 100 for k in (1, 3, 35, 35, 36)], dtype=pl.Decimal(38, 2)),
        pl.Series([2**100 + k for k in (0, 1, 2, 2, 9)], dtype=pl.Int128),
    ],
)
def test_values_wider_than_float64_in_nested_windows(values):
    pair_fits, cumulative_fits = pl.DataFrame({"x": values}).select(
        X.rolling_fit(2, min_samples=1), cumulative=X.rolling_fit(1).gauss.cum_fit()
    )
    for index in range(len(values)):
        assert_fit(pair_fits[index], values[max(index - 1, 0) : index + 1].to_list())
        assert_fit(cumulative_fits[index], values[: index + 1].to_list())


@pytest.mark.parametrize(
    ("window", "get_window_values"),
    [
        (X.rolling_fit(100_001), lambda values, index: values[index - 100_000 : index + 1]),
        (X.rolling_fit_by("t", "100001i"), lambda values, index: values[index - 100_000 : index + 1]),
        (X.cum_fit(), lambda values, index: values[: index + 1]),
        (X.loo_fit(), lambda values, index: values[:index] + values[index + 1 :]),
    ],
)
def test_long_windows_on_multiple_threads(window, get_window_values):
    """A quadratic algorithm would take many minutes here."""
    values = [40.0] + [1e9 + 0.1, 1e9 + 0.3] * 150_000
    fits = pl.DataFrame({"x": values, "t": range(len(values))}).select(window).to_series()
    for index in (100_000, 100_001, 149_999, 150_000, 300_000):
        assert_fit(fits[index], get_window_values(values, index))


def test_skipped_rows_do_not_count_towards_min_samples():
    frame = pl.DataFrame({"x": [1.0, 2.0, 3.0, 4.0, 5.0], "w": [9.0, 0.0, None, 0.5, 0.5]})
    fits = frame.select(X.rolling_fit(3, weights="w", min_samples=2)).to_series()
    assert fits.struct["mean"].to_list() == [None] * 4 + [4.5]


def test_invalid_weight_outside_every_frame_raises():
    frame = pl.DataFrame({"x": [1.0, 2.0], "w": [1, -1], "t": [1, 2]})
    with pytest.raises(ValueError, match="weights must be finite"):
        frame.select(X.rolling_fit_by("t", 5, weights="w", closed="left"))


@pytest.mark.parametrize(
    "window",
    [
        X.rolling_fit(2),
        X.rolling_fit_by("k", "2i"),
        X.cum_fit(),
        X.loo_fit(),
        X.ewm_fit(2),
        X.ewm_fit(2, by="k"),
    ],
)
def test_empty_sliced_chunked_and_grouped_input(evaluate, apply_grouping, window):
    frame = FRAME.filter(pl.col("x") < 1e13)
    assert evaluate(frame.clear(), apply_grouping(window)) == []
    expected = evaluate(pl.DataFrame(frame[5:].to_dict(as_series=False)), apply_grouping(window))
    assert evaluate(pl.concat([frame[5:9], frame[9:]], rechunk=False), apply_grouping(window)) == expected
    last_fits = frame.group_by("k").agg(window.last()).sort("k")["x"].to_list()
    assert last_fits == [frame.filter(k=key).select(window).to_series()[-1] for key in range(3)]


def assert_ewm_fit(fit, values, ages):
    """`ages` are in half-lives."""
    with mpmath.workdps(60):
        rows = [(x, mpmath.mpf(0.5) ** age) for x, age in zip(values, ages, strict=True) if x is not None]
        weight_sum = sum(weight for _, weight in rows)
        effective_size = float(weight_sum**2 / sum(weight * weight for _, weight in rows))
        mean = sum(weight * x for x, weight in rows) / weight_sum
        variance = float(sum(weight * (x - mean) ** 2 for x, weight in rows) / weight_sum)
        assert (fit["n"], fit["variance"]) == approx_relative((effective_size, variance))
        assert abs(mpmath.mpf(fit["mean"]) + fit["mean_correction"] - mean) <= 1e-12 * math.sqrt(variance)


@pytest.mark.parametrize("half_life", [0.3, 1, 7.5, 1e6])
def test_ewm_fit_by_row_index(evaluate, half_life):
    values = [None, *FRAME["x"][:20], *FRAME["x"][34:]] * 3
    fits = evaluate(pl.DataFrame({"x": values}), X.ewm_fit(half_life))
    assert fits[0] == EMPTY_FIT
    for index in range(2, len(values)):
        ages = [mpmath.mpf(index - earlier_index) / half_life for earlier_index in range(index + 1)]
        assert_ewm_fit(fits[index], values[: index + 1], ages)


@pytest.mark.parametrize("first_value", [1e100, math.nan])
def test_ewm_fit_on_multiple_threads_matches_one_thread(first_value):
    values = [first_value, *np.random.default_rng(0).normal(1e9, 1, 300_000)]
    frame = pl.DataFrame({"x": values, "t": range(len(values))})
    parallel_fits, serial_fits = frame.select(X.ewm_fit(2), serial=X.ewm_fit(2, by="t"))
    assert_series_equal(parallel_fits, serial_fits, check_names=False, rel_tol=1e-12, abs_tol=1e-12)


def test_ewm_weights_accumulate_no_rounding_error():
    """Multiplying by a rounded 0.5 ** (1 / half_life) at every row would give an error of 1e-11."""
    half_life = 9999
    values = np.zeros(400_000)
    values[0] = 1e30
    fits = pl.DataFrame({"x": values}).select(X.ewm_fit(half_life)).to_series()
    with mpmath.workdps(60):
        decay = mpmath.mpf(0.5) ** (mpmath.mpf(1) / half_life)
        for index in (199_999, 200_000, 399_999):
            outlier_weight = decay**index * (1 - decay) / (1 - decay ** (index + 1))
            expected = outlier_weight * (1 - outlier_weight) * mpmath.mpf(1e30) ** 2
            assert fits[index]["variance"] == approx_relative(float(expected))


@pytest.mark.parametrize(
    ("convert_time", "half_life"),
    [
        (lambda t: t, 3),
        (lambda t: t + 2**62, "3i"),
        (lambda t: t / 4, 0.75),
        (lambda t: t.cast(pl.Date), "72h"),
        (lambda t: t.cast(pl.Date).cast(pl.Datetime("ns", "Asia/Tokyo")), dt.timedelta(days=3)),
    ],
)
def test_ewm_fit_by_unsorted_times_with_ties(evaluate, convert_time, half_life):
    frame = FRAME.with_columns(t=pl.int_range(ROW_COUNT) * 7 % 20 * 9).filter(pl.col("x") < 1e13)
    fits = evaluate(frame.with_columns(convert_time(pl.col("t"))), X.ewm_fit(half_life, by="t").over("k"))
    rows = frame.with_row_index("i").to_dicts()
    for row, fit in zip(rows, fits, strict=True):
        history = [
            other
            for other in rows
            if other["k"] == row["k"] and (other["t"], other["i"]) <= (row["t"], row["i"])
        ]
        ages = [mpmath.mpf(row["t"] - other["t"]) / 3 for other in history]
        assert_ewm_fit(fit, [other["x"] for other in history], ages)


@pytest.mark.parametrize("by", [None, "day"])
def test_ewm_fit_of_fits_equals_that_of_their_rows(evaluate, by):
    days = [[1e9 + 0.25, 1e9 + 1], [], [1e9 - 3], [1e9 + index / 8 for index in range(20)], [1e9 + 40] * 3]
    fits = pl.DataFrame({"x": days}).select(
        pl.col("x").list.agg(pl.element().gauss.fit()), day=pl.row_index()
    )
    for today, fit in enumerate(evaluate(fits, X.ewm_fit(1.5, by=by))):
        values = [value for day in range(today + 1) for value in days[day]]
        ages = [mpmath.mpf(today - day) / 1.5 for day in range(today + 1) for _ in days[day]]
        assert_ewm_fit(fit, values, ages)


def test_ewm_variance_decays_to_zero_and_nan_persists():
    frame = pl.DataFrame(
        {"x": [9.0] + [0.1] * 3000, "y": [math.nan] + [0.1] * 3000, "t": [0, *range(9000, 12000)]}
    )
    fits = frame.select(X.ewm_fit(1), gaussmle.gauss("y").ewm_fit(1, by="t"))
    assert fits["x"].struct["variance"].is_finite().all()
    assert (fits["x"][-1]["mean"], fits["x"][-1]["variance"]) == (0.1, 0)
    assert fits["y"].struct["mean"].is_nan().all()


def test_ewm_confidence_interval_coverage():
    frame = pl.DataFrame({"x": stats.norm.rvs(size=200_000, random_state=0)})
    intervals = frame.select(X.ewm_fit(5).gauss.confint()).unnest("x")[100:]
    assert 0.95 < ((intervals["mean_low"] < 0) & (intervals["mean_high"] > 0)).mean() < 0.97


@pytest.mark.parametrize(
    ("build_window", "message"),
    [
        (lambda: X.rolling_fit(0), "window_size must be at least 1"),
        (lambda: X.rolling_fit("3d"), "window_size must be an integer"),
        (lambda: X.rolling_fit(2, min_samples=3), "min_samples must be at most 2"),
        (lambda: X.rolling_fit(2, center="yes"), "center must be True or False"),
        (lambda: X.rolling_fit(2, weights=-pl.col("k")), "weights must be finite"),
        (lambda: X.rolling_fit_by("k", "3d"), "'k' has type Int64, so window_size .* unit 'i'.* got '3d'"),
        (lambda: X.rolling_fit_by("k", "0i"), "window_size must be a positive integer"),
        *(
            (lambda size=size: X.rolling_fit_by("day", size), "window_size along dates")
            for size in (3, "3i", "0d", "-1d", "soon", -dt.timedelta(1))
        ),
        (lambda: X.rolling_fit_by("x", "3i"), "by must hold dates, datetimes or integers, but column 'x'"),
        (lambda: X.rolling_fit_by("day", "1ns"), "window_size '1ns' is too short"),
        (lambda: X.rolling_fit_by(pl.col("day").cast(pl.Datetime("ns")), "400y"), "'400y' is too long"),
        (
            lambda: X.rolling_fit_by("day", "1mo", center=True),
            "window_size must have a fixed length, got '1mo'",
        ),
        (lambda: X.rolling_fit_by("k", "3i", closed="open"), "closed must be one of right, left, both, none"),
        (lambda: X.rolling_fit_by(3, "3i"), "by must be a column name"),
        (lambda: X.cum_fit().gauss.loo_fit(weights="k"), "already holds fits"),
        (lambda: gaussmle.gauss(pl.struct(n=1, mean="x", variance=-1)).ewm_fit(2), "not a valid fit"),
        (lambda: gaussmle.gauss("day").cum_fit(), "'day' has type Date"),
        (lambda: gaussmle.gauss(pl.struct(n=-1, mean="x", variance=1)).cum_fit(), "not a valid fit"),
        *(
            (lambda half_life=half_life: X.ewm_fit(half_life), "half_life must be a positive number")
            for half_life in (0, math.nan, "1d")
        ),
        (lambda: X.ewm_fit("1mo", by="day"), "half_life must have a fixed length"),
        (lambda: X.ewm_fit(2, by="day"), "half_life along dates"),
        (
            lambda: X.ewm_fit(2, by="nullable"),
            "by must be finite and not null, got null in column 'nullable'",
        ),
    ],
)
def test_error_message_names_the_argument(build_window, message):
    frame = pl.DataFrame(
        {"x": [1.0, 2.0], "k": [1, 2], "nullable": [1, None], "day": [dt.date(2020, 1, 1)] * 2}
    )
    with pytest.raises((TypeError, ValueError), match=message):
        frame.select(build_window())
