"""Fixtures, markers and the two tiers of the test suite.

Engine fixtures
    A test that requests one of these is generated once per engine.

    engine, engine_name     `fit` and `merge` of every implementation (`support/engines.py`)
    evaluator               functions of fits, on the Polars and SQL engines (`support/evaluation.py`)
    evaluate_holistic       aggregates of raw values: in-memory, streaming, native
    run_sql, sql_engine     a query: native, registered, plain, shell-2, shell-1.4 (`support/sql.py`)
    polars_engine           the argument for `collect(engine=...)`: in-memory, streaming

    A fixture that builds on these inherits their behavior. For another list of engines, use
    `parametrize("engine_name", [...])`. The rules below do not see engines in parameters of other names.

Applicability
    These markers go on a module, a test or a `pytest.param`. A combination that fails one is not generated,
    so no test needs to skip. Engine names are matched with shell-style patterns.

    engines("plain", "shell-*")                     only these engines
    engines(exclude=["sql-*", "spark"])             all but these
    engines(when=lambda engine_name, dtype: ...)    a predicate; it gets the test's parameters by name
    requires_functions("cdf", "ttest")              only engines that have these functions
    requires_functions(parameter="name")            the same for the function (name or spec) in a parameter

Tiers
    The full tier (`pytest --full`, `make test-all`) runs every case on every applicable engine.

    The quick tier (`pytest`, `make test`) runs every case on one applicable engine. A stable hash of the node
    id chooses it, so the cases of a test rotate through the engines, and those that start a shell are chosen
    less often. The choice is made after `-k` and `-m`: `pytest -k shell-1.4` runs all cases on that engine.

    slow                Only the full tier runs the test. Its feature needs another test that is not slow.
    rotate("dtype")     The quick tier runs each case with only one value of these parameters or fixtures.
    every_engine        The quick tier runs the test on every applicable engine.
"""

import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support.engines import ENGINES, POLARS_ENGINES, TableApiEngine  # noqa: E402
from tests.support.evaluation import (  # noqa: E402
    EVALUATOR_ENGINES,
    HOLISTIC_ENGINES,
    Evaluator,
    evaluate_holistic_aggregate,
)
from tests.support.selection import is_applicable, select_quick_tier  # noqa: E402
from tests.support.sql import SQL_RUNNERS  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=8,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run every case on every engine, and the slow tests")


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    """Drop the combinations of case and engine that do not apply."""
    items = yield
    if not isinstance(items, list) or not items:
        return items
    applicable_items = [item for item in items if is_applicable(item)]
    if not applicable_items:
        raise pytest.UsageError(f"the markers of {items[0].nodeid} exclude every engine")
    return applicable_items


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("full"):
        return
    selected = select_quick_tier(items)
    config.hook.pytest_deselected(items=[item for item in items if item not in selected])
    items[:] = [item for item in items if item in selected]


@pytest.fixture(params=[*ENGINES, pytest.param("spark", marks=pytest.mark.spark)])
def engine_name(request):
    return request.param


@pytest.fixture
def engine(engine_name, request):
    if engine_name != "spark":
        return ENGINES[engine_name]
    import gaussmle.spark

    session = request.getfixturevalue("spark")
    return TableApiEngine(
        from_arrow=lambda table: session.createDataFrame(table).repartition(3),
        to_arrow=lambda frame: frame.toArrow(),
        module=gaussmle.spark,
    )


@pytest.fixture(params=EVALUATOR_ENGINES)
def evaluator(request):
    return Evaluator(request.param)


@pytest.fixture(params=HOLISTIC_ENGINES)
def evaluate_holistic(request):
    """A function `(function_name, *columns, by=None)` that returns one dict per group, in key order."""
    return partial(evaluate_holistic_aggregate, request.param)


@pytest.fixture(params=SQL_RUNNERS)
def sql_engine(request):
    return request.param


@pytest.fixture
def run_sql(sql_engine):
    """A function `(table, query)` that runs `query` on the Arrow table as `t`, and returns an Arrow table."""
    return SQL_RUNNERS[sql_engine]


@pytest.fixture(params=POLARS_ENGINES)
def polars_engine(request):
    return request.param


@pytest.fixture(scope="session")
def spark():
    from benchmarks.spark import create_local_session

    session = create_local_session()
    yield session
    session.stop()


@pytest.fixture(scope="session")
def read_nist():
    """A function that reads a NIST reference file, and returns its header and its rows of numbers."""
    if "GAUSSMLE_NIST_DIR" not in os.environ:
        pytest.skip("GAUSSMLE_NIST_DIR is not set")

    def read_file(name, parse_number=float):
        text = Path(os.environ["GAUSSMLE_NIST_DIR"], f"{name}.dat").read_text()
        header, data = text.rsplit("Data:", 1)
        lines = [line.split() for line in data.splitlines()[1:] if line.strip(" -\t\r")]
        return header, [[parse_number(item) for item in line] for line in lines]

    return read_file
