"""Fits without `mean_correction`, as release 0.1.0 stored them."""

import math
import re

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

import gaussmle
from tests.support.oracles import approx_relative, assert_fit
from tests.support.paths import PROJECT_ROOT

GROUPS = [[1.5, 2.25, 4.0], [5.1, 6.3, 9.7, 7.2], [3.0, 3.0], []]
ALL_VALUES = [x for group in GROUPS for x in group]
# The output of release 0.1.0 for GROUPS.
FOUR_FIELD_FITS = pa.table(
    {
        "n": [3.0, 4.0, 2.0, 0.0],
        "mean": [2.583333333333333, 7.074999999999999, 3.0, None],
        "variance": [1.0972222222222223, 2.8518749999999993, 0.0, None],
        "loglik": [-4.395988199790468, -7.77170747821775, math.inf, None],
    }
)
LARGE_VALUES = [2**60 + 1, 2**60 + 2, 2**60 + 6]  # their mean_correction is 3


def convert_to_layout(flat_table, layout):
    return flat_table if layout == "flat" else pa.table({"fit": flat_table.to_struct_array()})


def get_fit_array(table):
    return (table["fit"] if "fit" in table.column_names else table.to_struct_array()).combine_chunks()


@pytest.fixture(params=["struct", "flat"])
def layout(request):
    return request.param


@pytest.fixture
def four_field_table(layout):
    return convert_to_layout(FOUR_FIELD_FITS, layout)


@pytest.fixture
def five_field_table(layout):
    return convert_to_layout(gaussmle.fit(pa.table({"x": LARGE_VALUES}), "x"), layout)


@pytest.fixture(params=["Parquet", "DuckDB table"])
def stored_table(request, four_field_table, tmp_path):
    """The four-field fits after a round trip through storage."""
    if request.param == "Parquet":
        pq.write_table(four_field_table, tmp_path / "fits.parquet")
        return pq.read_table(tmp_path / "fits.parquet")
    with duckdb.connect(tmp_path / "fits.duckdb") as connection:
        connection.from_arrow(four_field_table).create("fits")
    with duckdb.connect(tmp_path / "fits.duckdb") as connection:
        return connection.table("fits").to_arrow_table()


def test_functions_accept_four_field_fits(evaluator, stored_table):
    fits = get_fit_array(stored_table)
    assert_fit(evaluator.evaluate("merge", fits)[0], ALL_VALUES)
    zscores = [stats.zmap(3, group)[0] for group in GROUPS[:2]]
    assert evaluator.evaluate("zscore", fits, 3) == [*map(approx_relative, zscores), 0, None]
    if evaluator.supports("lrtest"):
        (result,) = evaluator.evaluate("lrtest", fits, "means")
        assert result["pvalue"] == approx_relative(stats.f_oneway(*GROUPS[:3]).pvalue)


def test_functions_accept_mixed_formats(evaluator):
    old_fits = get_fit_array(FOUR_FIELD_FITS)
    new_fits = evaluator.fit([1.0, 2.0, 6.0])
    mixed_fits = pa.array(old_fits.to_pylist() + new_fits.to_pylist(), new_fits.type)
    assert_fit(evaluator.evaluate("merge", mixed_fits)[0], [*ALL_VALUES, 1, 2, 6])
    if evaluator.supports("ttest"):
        expected = approx_relative(stats.ttest_ind(GROUPS[1], [1, 2, 6], equal_var=False).pvalue)
        assert evaluator.evaluate("ttest", old_fits[1:2], new_fits)[0]["pvalue"] == expected
        assert evaluator.evaluate("ttest", new_fits, old_fits[1:2])[0]["pvalue"] == expected
        assert evaluator.evaluate("anova", mixed_fits.take([1, 4]))[0]["pvalue"] == expected


def test_table_merge_accepts_four_field_fits(stored_table):
    assert_fit(gaussmle.merge(stored_table).to_pylist()[0], ALL_VALUES)
    merged = gaussmle.merge([stored_table, gaussmle.fit([1.0, 2.0, 6.0])])
    assert_fit(merged.to_pylist()[0], [*ALL_VALUES, 1, 2, 6])


def read_upgrade_steps(language):
    """Return the code blocks in `language` of the changelog's section on stored fits."""
    changelog = (PROJECT_ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    section = changelog.split("# Upgrading stored fits\n")[1].split("\n#")[0]
    return re.findall(rf"^```{language}\n(.*?)^```$", section, re.DOTALL | re.MULTILINE)


def assert_all_fits_preserved(table):
    """Assert that `table` has the four-field fits, and then the fit of LARGE_VALUES twice."""
    fits = get_fit_array(table).to_pylist()
    assert fits[:4] == [fit | {"mean_correction": None} for fit in FOUR_FIELD_FITS.to_pylist()]
    assert len(fits) == 6
    for fit in fits[4:]:
        assert_fit(fit, LARGE_VALUES)


def test_upgrade_file_in_polars(four_field_table, five_field_table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(four_field_table, "fits.parquet")
    (step,) = read_upgrade_steps("python")
    for _ in range(2):  # the second run must preserve mean_correction
        exec(step, {"pl": pl, "new": pl.DataFrame(five_field_table)})
    assert_all_fits_preserved(pq.read_table("fits.parquet"))


def test_upgrade_table_in_duckdb(four_field_table, five_field_table, layout):
    struct_step, flat_step, _ = read_upgrade_steps("sql")
    with duckdb.connect() as connection:
        connection.from_arrow(four_field_table).create("fits")
        connection.register("new", five_field_table)
        for _ in range(2):
            connection.execute(flat_step if layout == "flat" else struct_step)
        assert_all_fits_preserved(connection.table("fits").to_arrow_table())


def test_read_files_of_both_formats_in_duckdb(four_field_table, five_field_table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fits").mkdir()
    for index, table in enumerate([four_field_table, five_field_table, five_field_table]):
        pq.write_table(table, f"fits/{index}.parquet")
    _, _, query = read_upgrade_steps("sql")
    with duckdb.connect() as connection:
        assert_all_fits_preserved(connection.sql(query).to_arrow_table())
