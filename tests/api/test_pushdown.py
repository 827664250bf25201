"""Filters above a lazy `fit` or `merge`."""

import pickle

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import gaussmle

ROWS = pl.DataFrame(
    {"day": [1, 1, 2, 2, 3, 3, 3, None], "k": list("abababab"), "x": [1.0, 2, 4, 8, 16, 32, 64, 128]}
)
DAY = pl.col("day")
X = pl.col("x")


@pytest.fixture
def scan_with_unreadable_day(tmp_path):
    """A scan of daily partitions, which fails if it reads day 2."""

    def create_scan(frame):
        frame.drop_nulls("day").write_parquet(tmp_path, partition_by="day")
        for path in tmp_path.glob("day=2/*"):
            path.write_bytes(b"not Parquet")
        return pl.scan_parquet(tmp_path, hive_partitioning=True)

    return create_scan


@pytest.mark.parametrize(
    "by", [["day", "k"], [DAY, pl.col("k").str.to_uppercase()]], ids=["names", "expressions"]
)
@pytest.mark.parametrize(
    "predicate", [DAY == 3, DAY.is_in([1, 3]) & (pl.col("n") > 1)], ids=["key", "key and field"]
)
def test_key_filter_after_fit_reaches_the_scan(scan_with_unreadable_day, polars_engine, by, predicate):
    fits = scan_with_unreadable_day(ROWS).gauss.fit(2 * X, by)
    expected = ROWS.gauss.fit(2 * X, by).filter(predicate)
    assert_frame_equal(fits.filter(predicate).collect(engine=polars_engine), expected, check_row_order=False)
    with pytest.raises(pl.exceptions.ComputeError):
        fits.collect()


def test_key_filter_after_merge_reaches_the_scan(scan_with_unreadable_day):
    scan = scan_with_unreadable_day(ROWS.gauss.fit("x", ["day", "k"]))
    assert scan.gauss.merge("day").filter(day=3).select("n").collect().item() == 3
    assert gaussmle.merge([scan, scan], "day").filter(day=3).select("n").collect().item() == 6


@pytest.mark.rotate("predicate")
@pytest.mark.parametrize(
    "predicate",
    [
        DAY == 3,
        DAY.is_null(),
        DAY.mean() < DAY,
        DAY.is_unique(),
        pl.col("n") > 1,
        pl.col("mean") < DAY,
        pl.lit(False),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("value", "by", "weights"),
    [
        ("x", "day", None),
        (X - X.mean(), "day", None),
        (X.diff(), "day", None),
        ("x", "day", X / X.sum()),
        ("x", ["day", X.rank() // 3], None),
        ("x", DAY + 1, None),
        ("x", DAY.shift(), None),
        (["x", "day"], "day", None),
    ],
)
def test_filter_gives_the_eager_result(polars_engine, value, by, weights, predicate):
    query = ROWS.lazy().gauss.fit(value, by, weights=weights).filter(predicate)
    expected = ROWS.gauss.fit(value, by, weights=weights).filter(predicate)
    assert_frame_equal(query.collect(engine=polars_engine), expected, check_row_order=False)


def test_one_reduction_serves_several_queries(polars_engine):
    def build_queries(fits):
        return [
            fits.filter(day=1).select("mean"),
            fits.filter(day=3).select(pl.len()),
            fits.select("n", "day"),
            fits.filter(DAY > 1).head(1).select(pl.len()),
            fits.filter(pl.col("n") > 2).head(1).select("day"),
            fits.filter(day=1).join(fits.filter(day=2), how="cross"),
        ]

    queries = build_queries(ROWS.lazy().gauss.fit("x", "day"))
    for query, expected in zip(queries, build_queries(ROWS.gauss.fit("x", "day")), strict=True):
        for copy in (query, pickle.loads(pickle.dumps(query))):
            assert_frame_equal(copy.collect(engine=polars_engine), expected, check_row_order=False)
