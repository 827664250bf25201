"""Synthetic functions, with every shape of signature that the catalog accepts, become native functions."""

import json

import pytest

from tests.support.processes import run_python

# The catalog is extended before `gaussmle.duckdb` is imported, which needs a new process.
SCRIPT = """
import json, sys, duckdb
from gaussmle.core import catalog
from gaussmle.core.ir import MAX_FIELDS, Node, to_integer, struct, where
from gaussmle.core.specs import FunctionSpec, Parameter, ParameterType

# DuckDB stores a string of up to twelve bytes inline.
CHOICES = ("a", "twelve bytes", "thirteen byte", "a choice far longer", "a choice far later", "é", "")
CHOICE = Parameter("choice", ParameterType.CHOICE, CHOICES[3], CHOICES)
FLAG = Parameter("flag", ParameterType.FLAG, True)
REQUIRED_FLAG = Parameter("required", ParameterType.FLAG)
X = Parameter("x", ParameterType.DOUBLE_DOUBLE)

def declare_number(name, default=None):
    return Parameter(name, ParameterType.NUMBER, default)

def declare_fit(name):
    return Parameter(name, ParameterType.FIT)

def get_choice_index(choice):
    return sum(where(choice[text], float(index), 0.0) for index, text in enumerate(CHOICES))

def echo_arguments(fit, flag, choice, a, b):
    return struct(flag=where(flag, 1.0, 0.0), choice=get_choice_index(choice), a=a, b=b)

def build_wide_struct(fit):
    fields = {f"f{index}": where(fit.n > index, fit.n + index) for index in range(MAX_FIELDS)}
    return struct(**fields | {"f1": to_integer(fit.n)})

def add_inputs(a, b, flag, c, x, y):
    return a.mean + 10 * b.mean + 100 * c.mean + where(flag, 1000 * x.low, y)

def count_rows(fits):
    return Node("sum", fits.n, fits.n)

def echo_options(fits, flag, choice, last):
    flags = {"flag": where(flag, 1.0, 0.0), "last": where(last, 1.0, 0.0)}
    return struct(n=count_rows(fits), choice=get_choice_index(choice), **flags)

def echo_number(fit, flag, other):
    return where(flag, other)

def negate_mean(fit, flag, other):
    return where(flag, -other.mean)

catalog.FUNCTIONS += (
    FunctionSpec(
        "defaults", echo_arguments, FLAG, CHOICE, declare_number("a", 2.5), declare_number("b", -1.0)
    ),
    FunctionSpec("wide", build_wide_struct),
    FunctionSpec(
        "many", add_inputs, declare_fit("b"), REQUIRED_FLAG, declare_fit("c"), X, declare_number("y")
    ),
    FunctionSpec("rows", count_rows, is_aggregate=True),
    FunctionSpec("options", echo_options, REQUIRED_FLAG, CHOICE, FLAG, is_aggregate=True),
    FunctionSpec("either", echo_number, REQUIRED_FLAG, declare_number("other")),
    FunctionSpec("either", negate_mean, REQUIRED_FLAG, declare_fit("other")),
)
import gaussmle.duckdb
connection = duckdb.connect()
connection.execute("CREATE MACRO f(k) AS {n: k, mean: k, variance: 1}")
print(json.dumps([connection.sql(f"SELECT {call}").fetchall()[0][0] for call in sys.argv[1:]]))
"""

THREE_ROWS = "FROM range(1, 4) t(i)"
EXPECTED_RESULTS = {
    "gauss_defaults(f(1))": {"flag": 1, "choice": 3, "a": 2.5, "b": -1},
    "gauss_defaults(f(1), false)": {"flag": 0, "choice": 3, "a": 2.5, "b": -1},
    "gauss_defaults(f(1), false, 'é', 7)": {"flag": 0, "choice": 5, "a": 7, "b": -1},
    "gauss_defaults(f(1), true, '', 7, 8)": {"flag": 1, "choice": 6, "a": 7, "b": 8},
    """list(gauss_defaults(f(1), true, unnest).choice) FROM unnest(['twelve bytes', NULL, 'thirteen byte',
        'a choice far later', 'a'])""": [1, None, 2, 4, 0],
    "gauss_wide(f(20)).f14": 34,
    "[gauss_wide(f(14)).f12, gauss_wide(f(14)).f14]": [26, None],
    "typeof(gauss_wide(f(1)).f1)": "BIGINT",
    "gauss_wide(f(20)).f13": 33,
    f"gauss_many(f(1), f(2), true, f(3), {2**60 + 4}, 0.5)": 4321,
    "gauss_many(f(1), f(2), false, f(3), 0, 0.5)": 321.5,
    "gauss_many(f(1), f(2), false, f(0), 0, 0.5)": None,
    f"gauss_rows(f(i)) {THREE_ROWS}": 6,
    f"gauss_options(f(i), false) {THREE_ROWS}": {"n": 6, "flag": 0, "choice": 3, "last": 1},
    f"gauss_options(f(i), true, 'thirteen byte', false) {THREE_ROWS}": {
        "n": 6,
        "flag": 1,
        "choice": 2,
        "last": 0,
    },
    f"gauss_options(f(i), true, NULL) {THREE_ROWS}": None,
    "[gauss_either(f(1), true, 2.5), gauss_either(f(1), true, f(3))]": [2.5, -3],
}


@pytest.fixture(scope="module")
def results():
    return dict(zip(EXPECTED_RESULTS, json.loads(run_python(SCRIPT, *EXPECTED_RESULTS)), strict=True))


@pytest.mark.parametrize("call", EXPECTED_RESULTS)
def test_synthetic_function(results, call):
    assert results[call] == EXPECTED_RESULTS[call]
