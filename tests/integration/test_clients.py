"""Runs the examples of docs/clients.md, each in an environment with that client."""

import os
import shutil

import duckdb
import pytest

from tests.support.environments import create_environment
from tests.support.markdown import read_code_blocks
from tests.support.paths import PROJECT_ROOT, SQL_FILE
from tests.support.processes import run_command

pytestmark = pytest.mark.package

# A version range or the path of an interpreter. dbt-core 1.11 fails to import on Python 3.14 and later.
DBT_PYTHON = os.environ.get("DBT_PYTHON", ">=3.11,<3.14")
# Installing dbt-core 1.12 downloads a binary from outside the package index.
DBT_REQUIREMENTS = ["dbt-duckdb==1.12.*", "dbt-core==1.11.*"]
DBT_PROJECT = "name: demo\nprofile: demo\nflags: {send_anonymous_usage_stats: false}"


@pytest.fixture
def examples():
    """The code blocks of the page, by the name of the file that each is saved as."""
    file_names = ["query.py", "gauss_plugin.py", "profiles.yml", "models/fits.sql"]
    blocks = read_code_blocks(PROJECT_ROOT / "docs/clients.md")
    return {name: block.code for name, block in zip(file_names, blocks, strict=True)}


def test_sqlalchemy_example(examples, tmp_path):
    scripts_directory = create_environment(tmp_path / "env", PROJECT_ROOT, "duckdb-engine==0.17.*")
    # Under `-c`, DuckDB would print a progress bar while the first query compiles.
    (tmp_path / "query.py").write_text(examples["query.py"])
    assert run_command([scripts_directory / "python", "-I", "query.py"], cwd=tmp_path).stdout == "0.25\n"


def test_dbt_example(examples, tmp_path):
    scripts_directory = create_environment(tmp_path / "env", *DBT_REQUIREMENTS, python=DBT_PYTHON)
    (tmp_path / "models").mkdir()
    for name in ("gauss_plugin.py", "profiles.yml", "models/fits.sql"):
        (tmp_path / name).write_text(examples[name])
    (tmp_path / "dbt_project.yml").write_text(DBT_PROJECT)
    shutil.copy(SQL_FILE, tmp_path)

    run_command([scripts_directory / "dbt", "run"], cwd=tmp_path)
    with duckdb.connect(tmp_path / "demo.duckdb") as connection:
        assert connection.sql("SELECT fit.mean FROM fits ORDER BY k").fetchall() == [(1.0,), (2.0,)]
