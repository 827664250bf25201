"""Checks what `help()` and tab completion show, and the reference that is generated from the same text."""

import doctest
import re

import duckdb
import polars as pl
import pytest

import gaussmle
import gaussmle.duckdb
import gaussmle.plot
from gaussmle.sql.macros import get_public_macros
from scripts.generate_reference import REFERENCE_PATH, build_sections, find_sql_forms, generate_reference
from tests.support.processes import run_python

ENTRIES = {entry.qualified_name: entry for section in build_sections() for entry in section.entries}
SPARK_NAMES = [name for name in ENTRIES if name.startswith("gaussmle.spark.")]
TOP_LEVEL_NAMES = ["GaussExpr", "compare", "contrast", "describe", "fit", "gauss", "merge", "score"]


def run_examples(name, docstring):
    test = doctest.DocTestParser().get_doctest(docstring, {"pl": pl, "gaussmle": gaussmle}, name, None, None)
    result = doctest.DocTestRunner(verbose=False).run(test)
    assert result.attempted > 0, f"{name} has no example"
    assert result.failed == 0


@pytest.mark.parametrize("name", [name for name in ENTRIES if name not in SPARK_NAMES])
def test_example_passes(name):
    run_examples(name, ENTRIES[name].member.docstring.value)


@pytest.mark.spark
@pytest.mark.parametrize("name", SPARK_NAMES)
def test_spark_example_passes(spark, name):
    run_examples(name, ENTRIES[name].member.docstring.value)


@pytest.mark.parametrize("module", [gaussmle, gaussmle.duckdb], ids=lambda module: module.__name__)
def test_overview_example_passes(module):
    run_examples(module.__name__, module.__doc__)


def test_every_public_callable_has_an_entry():
    names_by_prefix = {
        "gaussmle": set(gaussmle.__all__) - {"GaussExpr"},
        "gaussmle.duckdb": gaussmle.duckdb.__all__,
        "gaussmle.plot": gaussmle.plot.__all__,
        "gaussmle.spark": ["fit", "merge"],
        "expr.gauss": dir(pl.col("x").gauss),
        "frame.gauss": dir(pl.DataFrame().gauss),
    }
    assert set(ENTRIES) == {
        f"{prefix}.{name}" for prefix, names in names_by_prefix.items() for name in names if name[0] != "_"
    }


def test_every_expression_method_names_its_sql_form():
    for name, entry in ENTRIES.items():
        if name.startswith("expr.") and entry.member.is_function:
            assert "\nIn SQL: " in entry.member.docstring.value, name


def test_duckdb_overview_lists_every_macro():
    assert [name for name in get_public_macros() if f"`{name}(" not in gaussmle.duckdb.__doc__] == []


def test_sql_forms_of_windows_run():
    forms = [form for entry in ENTRIES.values() for form in find_sql_forms(entry) if " OVER " in form]
    query = f"SELECT {', '.join(forms)} FROM (SELECT 1.0 AS x, DATE '2026-01-01' AS t)"
    assert [fit["n"] for fit in duckdb.connect().execute(query).fetchone()] == [1, 1, 1, 0]


def test_reference_is_up_to_date():
    assert REFERENCE_PATH.read_text(encoding="utf-8") == generate_reference(), "run `make reference`"


def test_dir_lists_only_the_public_api():
    assert run_python("import gaussmle; print(*dir(gaussmle))").split() == sorted([*TOP_LEVEL_NAMES, "plot"])


def test_help_works_without_altair():
    text = run_python("import sys; sys.modules['altair'] = None; import gaussmle; help(gaussmle)")
    assert re.search(r"^ +contrast\(", text, re.MULTILINE)
    assert "zscore(self" in text
    assert "In SQL: `gauss_zscore(fit, x)`" in text
