"""The selection of cases and engines that `tests/conftest.py` describes, on a miniature test module."""

import sys
from collections import Counter

import pytest

from tests.support.paths import PROJECT_ROOT
from tests.support.processes import run_command
from tests.support.sql import SQL_RUNNERS

TEST_MODULE = """
import pytest

@pytest.mark.parametrize("case", range(100))
def test_cases(run_sql, case): ...

@pytest.mark.every_engine
def test_every_engine(run_sql): ...

@pytest.mark.slow
def test_slow(): ...

@pytest.mark.rotate("dtype")
@pytest.mark.parametrize("dtype", range(3))
def test_rotated(polars_engine, dtype): ...

@pytest.mark.engines("shell-*", exclude="*1.4")
def test_patterns(run_sql): ...

@pytest.mark.engines(when=lambda engine_name, name: engine_name == name)
@pytest.mark.parametrize("name", ["plain"])
def test_predicate(run_sql, name): ...

@pytest.mark.requires_functions("cdf")
def test_functions(run_sql): ...
"""

pytestmark = pytest.mark.slow


@pytest.fixture
def collect_test_ids(tmp_path):
    path = tmp_path / "test_miniature.py"
    path.write_text(TEST_MODULE)

    def collect_with_options(*options):
        configuration = ["-c", PROJECT_ROOT / "pyproject.toml", "-p", "tests.conftest", "--rootdir", tmp_path]
        command = [sys.executable, "-m", "pytest", *configuration, "--collect-only", "-q", *options, path]
        lines = run_command(command, cwd=PROJECT_ROOT).stdout.splitlines()
        return [line.partition("::test_")[2] for line in lines if "::" in line]

    return collect_with_options


def test_full_tier_has_every_applicable_combination(collect_test_ids):
    test_ids = collect_test_ids("--full")
    counts = Counter(test_id.partition("[")[0] for test_id in test_ids[:-4])
    assert counts == {
        "cases": 100 * len(SQL_RUNNERS),
        "every_engine": len(SQL_RUNNERS),
        "slow": 1,
        "rotated": 6,
    }
    assert test_ids[-4:] == [
        "patterns[shell-2]",
        "predicate[plain-plain]",
        "functions[native]",
        "functions[registered]",
    ]


def test_quick_tier_has_each_case_once_and_is_deterministic(collect_test_ids):
    test_ids = collect_test_ids()
    counts = Counter(test_id.partition("[")[0] for test_id in test_ids)
    assert counts == {
        "cases": 100,
        "every_engine": len(SQL_RUNNERS),
        "rotated": 1,
        "patterns": 1,
        "predicate": 1,
        "functions": 1,
    }
    engine_counts = Counter(test_id.removeprefix("cases[").rpartition("-")[0] for test_id in test_ids[:100])
    assert engine_counts.keys() == SQL_RUNNERS.keys()
    assert engine_counts["shell-2"] < engine_counts["plain"]
    assert collect_test_ids() == test_ids
