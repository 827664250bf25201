"""Runs the example scripts, the notebook and the benchmarks."""

import runpy
import sys

import nbclient
import nbformat
import pytest

from tests.support.paths import PROJECT_ROOT
from tests.support.processes import TIMEOUT_SECONDS, run_command

NOTEBOOK = PROJECT_ROOT / "examples/tour.ipynb"


@pytest.mark.parametrize(
    ("name", "last_line"), [("penguins", "All three match."), ("flights", "Polars and SQL agree.")]
)
def test_script_runs(capsys, name, last_line):
    runpy.run_path(PROJECT_ROOT / "examples" / f"{name}.py")
    assert capsys.readouterr().out.strip().endswith(last_line)


def assert_cells_have_outputs(notebook):
    # The first two cells are the introduction and the imports.
    assert all(cell.outputs for cell in notebook.cells[2:] if cell.cell_type == "code")


def test_stored_notebook_has_outputs_and_is_small():
    assert_cells_have_outputs(nbformat.read(NOTEBOOK, as_version=4))
    assert NOTEBOOK.stat().st_size < 150_000


def test_notebook_runs():
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    assert_cells_have_outputs(nbclient.execute(notebook, timeout=TIMEOUT_SECONDS))


@pytest.mark.slow
def test_benchmarks_run():
    suites = ["tables", "engines", "functions"]
    options = ["--rows", "2000", "--rounds", "0", "--no-memory"]
    process = run_command([sys.executable, "-m", "benchmarks", *suites, *options], cwd=PROJECT_ROOT)
    assert "| 36-character strings |" in process.stdout
