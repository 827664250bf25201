"""Invariants of every function in the catalog. A new declaration is tested without a change here."""

import inspect
import math

import pyarrow as pa
import pytest

import gaussmle.duckdb
from gaussmle.core.catalog import FUNCTIONS, HOLISTIC_AGGREGATES
from gaussmle.core.ir import NOT_GIVEN, struct
from gaussmle.core.schema import FIT_FIELDS
from gaussmle.core.specs import FunctionSpec, Parameter, ParameterType
from gaussmle.polars.expr import GaussExpr
from tests.support.builders import build_fit_array
from tests.support.evaluation import NOT_IN_SQL_FILE
from tests.support.oracles import approx_nested
from tests.support.paths import PROJECT_ROOT

pytestmark = pytest.mark.requires_functions(parameter="spec")

VALID_FIT = (5, 1, 2)
OTHER_FIT = (7, 2, 3)
NULL_AND_EMPTY_FITS = [None, (0, None, None), (0, 1, 1), (None, 1, 1), (None, None, None)]
INVALID_FITS = [(-1, 0, 1), (2, 0, -1), (0, 0, -1), (math.inf, 0, 1), (math.nan, 0, 1)]

SCALAR_FUNCTIONS = [spec for spec in FUNCTIONS if not spec.is_aggregate]
AGGREGATE_FUNCTIONS = [spec for spec in FUNCTIONS if spec.is_aggregate]


def parametrize_specs(specs):
    return pytest.mark.parametrize("spec", specs, ids=lambda spec: spec.program.name)


def evaluate_with_column(evaluator, spec, column, parameter_index=0):
    """Evaluate `spec` with `column` for one parameter, and with valid arguments for the others."""
    arguments = []
    for index, parameter in enumerate(spec.parameters):
        if parameter.type == ParameterType.FIT:
            fits = column if index == parameter_index else [OTHER_FIT] * len(column)
            arguments.append(build_fit_array(fits))
        elif parameter.type in (ParameterType.FLAG, ParameterType.CHOICE):
            arguments.append(parameter.default)
        else:
            arguments.append(column if index == parameter_index else 0.5)
    return evaluator.evaluate_array(spec.name, *arguments)


def find_parameter_indices(spec, *types):
    return [index for index, parameter in enumerate(spec.parameters) if parameter.type in types]


@parametrize_specs(SCALAR_FUNCTIONS)
def test_null_and_nan_arguments(evaluator, spec):
    fits = [*NULL_AND_EMPTY_FITS, VALID_FIT, (*VALID_FIT, None), (3, math.nan, math.nan)]
    for index in find_parameter_indices(spec, ParameterType.FIT):
        results = evaluate_with_column(evaluator, spec, fits, index).to_pylist()
        *null_results, valid_result, uncorrected_result, nan_result = results
        if spec.parameters[index].is_null_empty:
            assert null_results == [null_results[0]] * len(NULL_AND_EMPTY_FITS)
            assert null_results[0] is not None
            del nan_result["n"]
        else:
            assert null_results == [None] * len(NULL_AND_EMPTY_FITS)
        assert uncorrected_result == valid_result is not None
        assert all(map(math.isnan, nan_result.values() if spec.fields else [nan_result]))
    for index in find_parameter_indices(spec, ParameterType.NUMBER, ParameterType.DOUBLE_DOUBLE):
        results = evaluate_with_column(evaluator, spec, [None, 0.5], index)
        assert results.is_null().to_pylist() == [True, False]


@pytest.mark.slow  # test_stored_fits.py covers the rule on every engine
@parametrize_specs(FUNCTIONS)
def test_null_mean_or_variance_is_read_as_nan(evaluator, spec):
    """pandas stores NaN as null."""
    cases = [
        ((3, None, None, None), (3, math.nan, math.nan)),
        ((3, None, 1), (3, math.nan, 1)),
        ((3, 1, None), (3, 1, math.nan)),
    ]
    for index in find_parameter_indices(spec, ParameterType.FIT):
        for stored_fit, nan_fit in cases:
            expected = evaluate_with_column(evaluator, spec, [VALID_FIT, nan_fit], index).to_pylist()
            results = evaluate_with_column(evaluator, spec, [VALID_FIT, stored_fit], index).to_pylist()
            assert results == approx_nested(expected)


@parametrize_specs(AGGREGATE_FUNCTIONS)
def test_aggregates_skip_null_and_empty_fits(evaluator, spec):
    expected = evaluate_with_column(evaluator, spec, [VALID_FIT, OTHER_FIT])
    assert evaluate_with_column(evaluator, spec, [*NULL_AND_EMPTY_FITS, VALID_FIT, OTHER_FIT]) == expected


@parametrize_specs(FUNCTIONS)
def test_invalid_fit_raises(evaluator, spec):
    for index in find_parameter_indices(spec, ParameterType.FIT):
        for invalid_fit in INVALID_FITS:
            with pytest.raises(Exception, match="not a valid fit"):
                evaluate_with_column(evaluator, spec, [VALID_FIT, invalid_fit], index)


@parametrize_specs(FUNCTIONS)
def test_result_type(evaluator, spec):
    fields = {name: pa.int64() if is_integer else pa.float64() for name, is_integer in spec.fields.items()}
    expected_type = pa.struct(fields) if fields else pa.float64()
    assert evaluate_with_column(evaluator, spec, [VALID_FIT, OTHER_FIT]).type == expected_type


@pytest.mark.parametrize("spec", [*FUNCTIONS, *HOLISTIC_AGGREGATES], ids=lambda spec: spec.name)
def test_polars_method_matches_spec(spec):
    method = getattr(GaussExpr, spec.name)
    _, *method_parameters = inspect.signature(method).parameters.values()
    _, *spec_parameters = spec.parameters
    assert method.__doc__
    assert [p.name for p in method_parameters] == [p.name for p in spec_parameters]
    assert all(p.annotation is not p.empty for p in method_parameters)
    if isinstance(spec, FunctionSpec):
        for method_parameter, spec_parameter in zip(method_parameters, spec_parameters, strict=True):
            special_defaults = {None: method_parameter.empty, NOT_GIVEN: None}
            assert method_parameter.default == special_defaults.get(
                spec_parameter.default, spec_parameter.default
            )


@pytest.mark.parametrize("spec", [*FUNCTIONS, *HOLISTIC_AGGREGATES], ids=lambda spec: spec.name)
def test_docstring_matches_spec(spec):
    docstring = getattr(GaussExpr, spec.name).__doc__
    required = ", ".join(p.name for p in spec.parameters if p.default is None)
    optional = [f" [, {p.name}" for p in spec.parameters if p.default is not None]
    signature = f"`gauss_{spec.name}({required}{''.join(optional)}{']' * len(optional)})`"
    assert f"In SQL: {signature}" in docstring
    assert signature in gaussmle.duckdb.__doc__
    if spec.fields and tuple(spec.fields) != tuple(FIT_FIELDS):
        assert "{" + ", ".join(spec.fields) + "}" in docstring


@pytest.mark.parametrize("spec", [*FUNCTIONS, *HOLISTIC_AGGREGATES], ids=lambda spec: spec.name)
def test_reference_index_matches_spec(spec):
    lines = (PROJECT_ROOT / "docs/reference.md").read_text(encoding="utf-8").splitlines()
    (row,) = (line for line in lines if line.startswith(f"| [`expr.gauss.{spec.name}`]"))
    is_in_file = isinstance(spec, FunctionSpec) and spec.name not in NOT_IN_SQL_FILE
    assert f"`gauss_{spec.name}(" in row
    assert row.endswith("| yes |" if is_in_file else "| no |")


def get_mean(fit, *_):
    return fit.mean


def sum_n(fits, *_):
    return fits.sum(fits.n)


NUMBER = Parameter("a", ParameterType.NUMBER)


@pytest.mark.parametrize(
    ("formula", "parameters", "is_aggregate", "violation"),
    [
        (get_mean, [NUMBER] * 13, False, "at most 16 inputs"),
        (lambda fit: struct(**{f"f{index}": fit.n for index in range(16)}), [], False, "15 result fields"),
        (get_mean, [NUMBER._replace(default=1.0), NUMBER], False, "defaults must come last"),
        (get_mean, [Parameter("a", ParameterType.FIT, 1.0)], False, "takes no default"),
        (get_mean, [Parameter("a", ParameterType.DOUBLE_DOUBLE, 1.0)], False, "takes no default"),
        (get_mean, [Parameter("a", ParameterType.CHOICE, "c", ("a", "b"))], False, "not one of its choices"),
        (get_mean, [Parameter("a", ParameterType.FLAG, is_invalid=bool)], False, "takes no is_invalid rule"),
        (sum_n, [NUMBER], True, "only flags and choices"),
        (get_mean, [], True, "only inside a reduction"),
        (lambda fits: fits.sum(fits.n) + fits.mean, [], True, "only inside a reduction"),
    ],
)
def test_invalid_declaration_raises(formula, parameters, is_aggregate, violation):
    with pytest.raises(ValueError, match=f"'new' cannot be declared: .*{violation}"):
        FunctionSpec("new", formula, *parameters, is_aggregate=is_aggregate)
