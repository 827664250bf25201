"""The code cache, on really built artifacts: zip files, a frozen program and an installed directory."""

import os
import shutil
import sys
import zipfile

import pytest

from tests.support.paths import PROJECT_ROOT
from tests.support.processes import COMPILE_NOTICE_PREFIX, run_command

pytestmark = pytest.mark.package

PRINT_FIT = """
import gaussmle
print(gaussmle.__file__)
print(gaussmle.fit([1.0, 3.0]).to_pylist()[0]["variance"])
"""


def copy_package(directory):
    source = PROJECT_ROOT / "src" / "gaussmle"
    return shutil.copytree(source, directory / "gaussmle", ignore=shutil.ignore_patterns("__pycache__"))


def build_zip(package, path):
    with zipfile.ZipFile(path, "w") as archive:
        for module in sorted(package.rglob("*.py")):
            archive.write(module, module.relative_to(package.parent))
    return path


def build_environment(**variables):
    inherited = {name: os.environ[name] for name in os.environ.keys() - {"NUMBA_CACHE_DIR", "XDG_CACHE_HOME"}}
    return inherited | {name: str(value) for name, value in variables.items()}


def run_fit(import_path, **variables):
    """Return the variance of [1, 3], and whether the process compiled."""
    environment = build_environment(PYTHONPATH=import_path, **variables)
    process = run_command([sys.executable, "-c", PRINT_FIT], env=environment, cwd=import_path.parent)
    module_path, variance = process.stdout.splitlines()
    assert module_path.startswith(str(import_path))
    return float(variance), COMPILE_NOTICE_PREFIX in process.stderr


def test_replaced_zip_runs_its_own_code(tmp_path):
    package = copy_package(tmp_path / "source")
    archive = build_zip(package, tmp_path / "gaussmle.zip")
    assert run_fit(archive, HOME=tmp_path) == (1, True)
    assert run_fit(archive, HOME=tmp_path) == (1, False)

    # Another release, which differs only in a function that the entry points call.
    module = package / "kernels" / "moment_columns.py"
    module.write_text(module.read_text().replace("moments.m2 / moments.n", "7 * moments.m2 / moments.n"))
    assert run_fit(build_zip(package, archive), HOME=tmp_path) == (7, True)


@pytest.mark.parametrize("has_cache_directory", [False, True])
def test_zip_works_without_a_home_directory(tmp_path, has_cache_directory):
    archive = build_zip(copy_package(tmp_path / "source"), tmp_path / "gaussmle.zip")
    variables = {"HOME": os.devnull} | (
        {"NUMBA_CACHE_DIR": tmp_path / "cache"} if has_cache_directory else {}
    )
    assert run_fit(archive, **variables) == (1, True)
    assert any(tmp_path.rglob("*.nbc")) == has_cache_directory


def test_damaged_cache_files_are_replaced(tmp_path):
    package = copy_package(tmp_path / "site")
    assert run_fit(package.parent) == (1, True)
    for index, path in enumerate(sorted(package.rglob("*.nbc"))):
        content = bytearray(path.read_bytes())
        # Early bytes are machine code, where damage leaves the file readable as a pickle.
        content[400 + 100 * index : 2400] = b"\xcc" * (2000 - 100 * index)
        path.write_bytes(content)
    assert run_fit(package.parent) == (1, True)
    assert run_fit(package.parent) == (1, False)


FROZEN_PROGRAM = """
import polars as pl
import gaussmle

x = gaussmle.gauss("x")
frame = pl.DataFrame({"k": ["a", "a"], "x": [1.0, 3.0]})
print(gaussmle.fit(frame, "x", "k")["variance"].item())
print(frame.select(x.normality()).item()["kurtosis"], frame.select(x.censored_fit("x")).item()["mean"])
print(frame.select(gaussmle.gauss(x.fit()).cdf(2)).item())

import gaussmle.duckdb
import duckdb

print(duckdb.connect().sql("SELECT gauss_normality(x).n FROM range(3) t(x)").fetchall())
"""
UNUSED_PACKAGES = ["IPython", "altair", "matplotlib", "pandas", "pyspark", "pytest", "sklearn", "tkinter"]
# PyInstaller's bootloader needs a shared libpython, which many builds of Python lack. So the bundle gets
# another library in its place, and runs on this interpreter, with only the bundle on the import path.
BUILD_BUNDLE = """
import _duckdb
from PyInstaller.depend import bindepend
import PyInstaller.__main__

bindepend.get_python_library_path = lambda: _duckdb.__file__
PyInstaller.__main__.run()
"""
RUN_BUNDLE = """
import sys

bundle = sys.argv[1]
sys.path[:] = [bundle, f"{bundle}/base_library.zip", f"{bundle}/python3.15/lib-dynload"]
sys.frozen = True
sys._MEIPASS = bundle
exec(open("program.py").read())
"""


def test_pyinstaller_bundle_runs(tmp_path):
    (tmp_path / "program.py").write_text(FROZEN_PROGRAM)
    options = [f"--paths={PROJECT_ROOT / 'src'}", "--debug=noarchive"]
    options += [f"--exclude-module={name}" for name in UNUSED_PACKAGES]
    environment = build_environment(HOME=tmp_path)
    run_command([sys.executable, "-c", BUILD_BUNDLE, *options, "program.py"], cwd=tmp_path, env=environment)
    bundle = tmp_path / "dist" / "program" / "_internal"
    assert not any((bundle / "gaussmle").rglob("*.py"))
    for is_first_run in (True, False):
        command = [sys.executable, "-I", "-S", "-c", RUN_BUNDLE, bundle]
        process = run_command(command, cwd=tmp_path, env=environment)
        *lines, last_line = process.stdout.splitlines()
        assert lines[:3] == ["1.0", "-2.0 2.0", "0.5"]
        assert last_line == "[(3.0,)]"
        assert (COMPILE_NOTICE_PREFIX in process.stderr) == is_first_run


def list_cache_files(directory):
    return {path.name: path.stat().st_mtime_ns for path in directory.rglob("*.nbc")}


def test_nothing_compiles_after_the_compile_command(tmp_path):
    environment = build_environment(NUMBA_CACHE_DIR=tmp_path)
    process = run_command([sys.executable, "-m", "gaussmle", "compile"], env=environment)
    assert "100%" in process.stderr
    compiled_files = list_cache_files(tmp_path)
    assert compiled_files

    # The quick tier makes every documented call, on every input type. The catalog's tests declare functions.
    pytest_options = ["-q", "-p", "no:cacheprovider", "--numprocesses=2", "-k", "not test_catalog"]
    run_command([sys.executable, "-m", "pytest", *pytest_options], env=environment, cwd=PROJECT_ROOT)
    assert list_cache_files(tmp_path) == compiled_files
