"""Paths of the project's files and of the programs that the tests run."""

import sys
import sysconfig
from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[2]
SQL_FILE = PROJECT_ROOT / "sql" / "gauss.sql"
DUCKDB_SHELL = Path(sysconfig.get_path("scripts"), "duckdb")
DUCKDB_LTS_SHELL = Path(sys.prefix, "duckdb-lts", "bin", "duckdb")  # installed by the Makefile


def get_scripts_directory(environment_directory):
    """Return the directory of the executables in a virtual environment."""
    return Path(sysconfig.get_path("scripts", "venv", {"base": environment_directory}))
