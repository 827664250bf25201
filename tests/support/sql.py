"""The SQL engines: each runs a query on an Arrow table named `t`, and returns an Arrow table."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from tests.support.paths import DUCKDB_LTS_SHELL, DUCKDB_SHELL, SQL_FILE

# These two are opened before `gaussmle.duckdb` is imported, so they have no native functions.
PLAIN_CONNECTION = duckdb.connect()
PLAIN_CONNECTION.execute(SQL_FILE.read_text())
REGISTERED_CONNECTION = duckdb.connect()

import gaussmle.duckdb  # noqa: E402

assert gaussmle.duckdb.register(REGISTERED_CONNECTION) == "macros"
NATIVE_CONNECTION = duckdb.connect()


def run_in_process(connection, table, query):
    connection.register("t", table)
    return connection.sql(query).to_arrow_table()


def run_in_shell(executable, table, query):
    """Run `query` in a DuckDB command-line shell that has loaded only the SQL file."""
    script = f".read '{SQL_FILE}'\nCREATE VIEW t AS FROM 'in.parquet';\nCOPY ({query}) TO 'out.parquet';"
    with tempfile.TemporaryDirectory() as directory:
        pq.write_table(table, Path(directory, "in.parquet"))
        process = subprocess.run(
            [executable, "-bail"], input=script, text=True, capture_output=True, cwd=directory
        )
        if process.returncode != 0:
            raise duckdb.Error(process.stderr)
        return pq.read_table(Path(directory, "out.parquet"))


SQL_RUNNERS = {
    "native": partial(run_in_process, NATIVE_CONNECTION),
    "registered": partial(run_in_process, REGISTERED_CONNECTION),
    "plain": partial(run_in_process, PLAIN_CONNECTION),
    "shell-2": partial(run_in_shell, DUCKDB_SHELL),
    "shell-1.4": partial(run_in_shell, DUCKDB_LTS_SHELL),
}

# The engines that have only the macros of `sql/gauss.sql`.
SQL_FILE_ENGINES = ("plain", "shell-2", "shell-1.4")
