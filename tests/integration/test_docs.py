"""Runs every example in the manual. A `text` block is the expected output of the block before it."""

import re

import pytest

from tests.support.markdown import read_code_blocks
from tests.support.paths import DUCKDB_SHELL, PROJECT_ROOT
from tests.support.processes import run_command

PAGES = [PROJECT_ROOT / "README.md", *sorted((PROJECT_ROOT / "docs").glob("*.md"))]


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run_page(page, capsys):
    """Run the code blocks of `page` in one namespace, and return it. SQL runs on the page's `db`."""
    namespace = {}
    for language, code in read_code_blocks(page):
        previous_output = capsys.readouterr().out
        if language == "text":
            assert previous_output == code
        elif language == "python":
            exec(code, namespace)
        elif code.startswith(".read"):
            run_command([DUCKDB_SHELL, "-bail"], input=code, cwd=PROJECT_ROOT)
        elif language == "sql":
            for statement in code.split(";")[:-1]:
                rows = namespace["db"].execute(statement).fetchall()
                assert rows
            print(rows)
    return namespace


# test_clients.py runs the page on clients.
@parametrize_pages([page for page in PAGES if page.stem not in ("clients", "spark")])
def test_examples_run(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    run_page(page, capsys)


@pytest.mark.spark
def test_spark_examples_run(spark, capsys):
    run_page(PROJECT_ROOT / "docs/spark.md", capsys)


@parametrize_pages(PAGES)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
