"""The function catalog. Each engine builds its functions from these declarations."""

import math

from gaussmle.core import combination, distribution, inference, model_comparison
from gaussmle.core.ir import NOT_GIVEN
from gaussmle.core.schema import is_invalid_weight
from gaussmle.core.specs import FunctionSpec, HolisticAggregateSpec, Parameter, ParameterType
from gaussmle.errors import ErrorCode


def _declare_choice(name: str, *choices: str) -> Parameter:
    """The first choice is the default."""
    return Parameter(name, ParameterType.CHOICE, choices[0], choices)


_X = Parameter("x", ParameterType.DOUBLE_DOUBLE)
_MEAN = Parameter("mean", ParameterType.DOUBLE_DOUBLE)
_LEVEL = Parameter(
    "level",
    ParameterType.NUMBER,
    default=0.95,
    is_invalid=lambda level: (level <= 0) | (level >= 1) | (level != level),
    error=ErrorCode.INVALID_LEVEL,
)
_PROBABILITY = Parameter(
    "p",
    ParameterType.NUMBER,
    is_invalid=lambda p: (p < 0) | (p > 1) | (p != p),
    error=ErrorCode.INVALID_PROBABILITY,
)
_VARIANCE = Parameter(
    "variance",
    ParameterType.NUMBER,
    is_invalid=lambda variance: variance < 0,
    error=ErrorCode.NEGATIVE_VARIANCE,
)
_DDOF = Parameter(
    "ddof",
    ParameterType.NUMBER,
    default=0.0,
    is_invalid=lambda ddof: (ddof < 0) | (ddof > 2**53) | (ddof != ddof),
    error=ErrorCode.INVALID_DDOF,
)
_ROW_COUNT = Parameter(
    "n",
    ParameterType.NUMBER,
    default=NOT_GIVEN,
    is_invalid=lambda n: is_invalid_weight(n) & (n != NOT_GIVEN),
    error=ErrorCode.INVALID_ROW_COUNT,
)
_OTHER_FIT = Parameter("other", ParameterType.FIT)
_OTHER_NUMBER = Parameter("other", ParameterType.DOUBLE_DOUBLE)
_METHOD = _declare_choice("method", "brown-forsythe", "welch", "pooled")
_TAIL = _declare_choice("tail", "two-sided", "lower", "upper")
_EQUAL = _declare_choice("equal", "both", "means", "variances")
_POOLED = Parameter("pooled", ParameterType.FLAG, default=False)

# Two overloads may share a name if they differ only in whether one parameter is a fit or a number.
FUNCTIONS = (
    FunctionSpec("std", distribution.std, _DDOF),
    FunctionSpec("loglik_at", distribution.loglik_at, _MEAN, _VARIANCE),
    FunctionSpec("variance_at", distribution.variance_at, _MEAN),
    FunctionSpec("stderr", distribution.stderr),
    FunctionSpec("confint", distribution.confint, _LEVEL),
    FunctionSpec("predint", distribution.predint, _LEVEL),
    FunctionSpec("logpdf", distribution.logpdf, _X),
    FunctionSpec("zscore", distribution.zscore, _X),
    FunctionSpec("cdf", distribution.cdf, _X),
    FunctionSpec("sf", distribution.sf, _X),
    FunctionSpec("quantile", distribution.quantile, _PROBABILITY),
    FunctionSpec("pvalue", distribution.pvalue, _X, _TAIL),
    FunctionSpec("combine", combination.combine, _OTHER_FIT, _ROW_COUNT, is_null_empty=True),
    FunctionSpec("ttest", inference.ttest_two_sample, _OTHER_FIT, _LEVEL, _TAIL, _POOLED),
    FunctionSpec("ttest", inference.ttest_one_sample, _OTHER_NUMBER, _LEVEL, _TAIL, _POOLED),
    FunctionSpec("contrast", inference.contrast, Parameter("control", ParameterType.FIT), _LEVEL),
    FunctionSpec("summary", model_comparison.summary, _POOLED, is_aggregate=True),
    FunctionSpec("lrtest", model_comparison.lrtest, _EQUAL, is_aggregate=True),
    FunctionSpec("anova", model_comparison.anova, _METHOD, is_aggregate=True),
)

HOLISTIC_AGGREGATES = (
    HolisticAggregateSpec(
        "normality",
        parameters=(_X,),
        if_null=(None,),
        field_names=("n", "skewness", "kurtosis", "statistic", "pvalue"),
    ),
    HolisticAggregateSpec(
        "censored_fit",
        parameters=(
            Parameter("low", ParameterType.DOUBLE_DOUBLE),
            Parameter("high", ParameterType.DOUBLE_DOUBLE),
            Parameter("weights", ParameterType.DOUBLE_DOUBLE, default=1.0),
        ),
        if_null=(-math.inf, math.inf, None),
        field_names=("rows", "censored", "mean", "variance", "loglik", "mean_stderr", "variance_stderr"),
    ),
)

AGGREGATES: dict[str, FunctionSpec | HolisticAggregateSpec] = {
    **{spec.name: spec for spec in FUNCTIONS if spec.is_aggregate},
    **{spec.name: spec for spec in HOLISTIC_AGGREGATES},
}


def get_overloads(name: str) -> list[FunctionSpec]:
    return [spec for spec in FUNCTIONS if spec.name == name]
