"""Connects each FUNCTION record to its compiled code."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from gaussmle.core.specs import FunctionSpec
from gaussmle.duckdb import buffering, fit_aggregate
from gaussmle.duckdb.arguments import read_arguments
from gaussmle.duckdb.error_messages import format_error
from gaussmle.duckdb.lazy_callbacks import Compiler, create_lazy_callback
from gaussmle.duckdb.overloads import Overload, Spec, get_specs
from gaussmle.duckdb.static_memory import keep_alive
from gaussmle.duckdb.strings import convert_strings
from gaussmle.jit.codegen import compile_program
from gaussmle.jit.decorators import CompiledCallback, compile_callback
from gaussmle.jit.types import Address
from gaussmle.kernels.conversion import compile_converter
from gaussmle.kernels.holistic import compile_holistic_aggregate


class CompileStep(NamedTuple):
    name: str
    run: Compiler


@cache
def compile_once(function: Callable[..., int], name: str = "") -> CompiledCallback:
    return keep_alive(compile_callback(function, name))


def get_compile_steps() -> list[CompileStep]:
    """List a step for each lazy callback. After all have run, no query compiles anything."""
    functions: list[Callable[..., int]] = [convert_strings]
    for module in (fit_aggregate, buffering):
        functions += [module.update, module.combine, module.finalize]
    return [
        CompileStep("convert_numbers", compile_converter),
        *(
            CompileStep(f"{function.__module__}.{function.__name__}", partial(compile_once, function))
            for function in functions
        ),
        *(CompileStep(f"gauss_{spec.name}", partial(_compile_spec, spec)) for spec in get_specs()),
    ]


def link_callbacks(overload: Overload) -> None:
    """Set the fields of `overload.record` that point to C functions and lazy callbacks."""
    record = overload.record
    record["read_arguments"] = compile_once(read_arguments).address
    record["format_error"] = compile_once(format_error).address
    record["convert_numbers"] = _get_lazy_callback(compile_converter)
    record["convert_strings"] = _get_lazy_callback(compile_once, convert_strings)
    if overload.spec:
        record["evaluate"] = _get_lazy_callback(_compile_spec, overload.spec)
    if not overload.is_scalar:
        module = buffering if overload.spec else fit_aggregate
        record["update"] = _get_lazy_callback(compile_once, module.update)
        record["combine"] = _get_lazy_callback(compile_once, module.combine)
        record["finalize"] = _get_lazy_callback(compile_once, module.finalize)


@cache
def _get_lazy_callback(compile_code: Callable[..., CompiledCallback], *arguments: object) -> Address:
    return create_lazy_callback(partial(compile_code, *arguments))


def _compile_spec(spec: Spec) -> CompiledCallback:
    return (
        compile_program(spec.program) if isinstance(spec, FunctionSpec) else compile_holistic_aggregate(spec)
    )
