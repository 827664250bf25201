"""Importing and installing the package."""

import sys

import pytest

from tests.support.environments import create_environment
from tests.support.markdown import read_code_blocks
from tests.support.paths import PROJECT_ROOT
from tests.support.processes import run_command, run_python

ALL_INTERFACES_SCRIPT = """
import importlib.resources, duckdb, polars as pl, gaussmle
frame = pl.DataFrame({"x": [1, 3]})
plain_connection = duckdb.connect()
plain_connection.execute(importlib.resources.files("gaussmle.sql").joinpath("gauss.sql").read_text())
import gaussmle.duckdb
assert importlib.resources.files("gaussmle").joinpath("py.typed").is_file()
print(
    gaussmle.fit(frame.to_arrow(), "x")["mean"][0],
    frame.select(pl.col("x").gauss.mean()).item(),
    *duckdb.connect().sql("SELECT gauss_mean(x) OVER () FROM frame").fetchall()[0],
    *plain_connection.sql("SELECT gauss_mean(x) FROM frame").fetchall()[0],
)
"""


def test_import_defers_slow_dependencies():
    output = run_python("import sys, gaussmle; print(*{name.split('.')[0] for name in sys.modules})")
    assert not {"numba", "pyarrow", "scipy", "duckdb", "pandas"} & set(output.split())


@pytest.mark.parametrize(("extra", "dependency"), [("plot", "altair"), ("spark", "pyspark")])
def test_import_error_names_the_missing_extra(extra, dependency):
    code = f"""
import sys
sys.modules["{dependency}"] = None
try:
    import gaussmle.{extra}
except ImportError as error:
    print(error)
"""
    assert f"its '{extra}' extra" in run_python(code)


def build_wheel(output_directory):
    """Build the sdist and, from it, the wheel. Return the path of the wheel."""
    run_command([sys.executable, "-m", "build", "--outdir", output_directory, PROJECT_ROOT])
    return next(output_directory.glob("*.whl"))


@pytest.mark.package
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_every_interface_and_the_readme_work_in_a_clean_environment(tmp_path, source):
    requirement = build_wheel(tmp_path) if source == "wheel" else f"git+{PROJECT_ROOT.as_uri()}"
    scripts_directory = create_environment(tmp_path / "env", requirement)
    # Under `-c`, DuckDB would print a progress bar while the first query compiles.
    (tmp_path / "check.py").write_text(ALL_INTERFACES_SCRIPT)
    process = run_command([scripts_directory / "python", "-I", "-W", "error", "check.py"], cwd=tmp_path)
    assert process.stdout.split() == ["2.0"] * 4

    blocks = read_code_blocks(PROJECT_ROOT / "README.md")
    (tmp_path / "readme.py").write_text("".join(block.code for block in blocks if block.language == "python"))
    process = run_command([scripts_directory / "python", "-I", "-W", "error", "readme.py"], cwd=tmp_path)
    assert process.stdout == "".join(block.code for block in blocks if block.language == "text")
