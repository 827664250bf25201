"""The overloads of the native functions: their SQL signatures and FUNCTION records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import permutations

import numpy as np

from gaussmle.core import catalog
from gaussmle.core.ir import ResultFields
from gaussmle.core.schema import FINALIZE_PROGRAM, FIT_FIELDS
from gaussmle.core.specs import FunctionSpec, HolisticAggregateSpec, Parameter, ParameterType
from gaussmle.duckdb import capi, fit_aggregate, row_buffer
from gaussmle.duckdb.columns import build_column, build_columns
from gaussmle.duckdb.records import (
    COLUMN,
    FUNCTION,
    NULL_OPTION,
    ColumnKind,
)
from gaussmle.duckdb.static_memory import create_c_string, create_c_string_array, create_record, pin_array
from gaussmle.duckdb.strings import MAX_PARTS
from gaussmle.errors import ErrorCode
from gaussmle.jit.types import Address, RecordArray

type Spec = FunctionSpec | HolisticAggregateSpec

# The other parameters are ANY, since a cast to a declared type would round a decimal or drop a field.
_DECLARED_TYPES = {
    ParameterType.NUMBER: capi.DOUBLE,
    ParameterType.FLAG: capi.BOOLEAN,
    ParameterType.CHOICE: capi.VARCHAR,
}


@dataclass
class Overload:
    name: str
    parameter_types: list[int]  # type ids
    result_fields: ResultFields  # empty if the result is a DOUBLE
    record: RecordArray  # a FUNCTION; `extension` sets its callbacks
    spec: Spec | None = None  # None for an aggregate of `fit_aggregate`
    state_bytes: int = 0  # 0 for a scalar function
    is_declared: bool = True  # False if it is reached only as the `fit_overload` of another one

    @property
    def is_scalar(self) -> bool:
        return self.state_bytes == 0


def get_specs() -> list[Spec]:
    return [*catalog.FUNCTIONS, *catalog.HOLISTIC_AGGREGATES]


def build_overloads() -> list[Overload]:
    overloads = [*_build_fit_overloads(), _build_merge_overload()]
    for spec in get_specs():
        overloads += _build_catalog_overloads(spec)
    for fit_overload, number_overload in permutations(overloads, 2):
        if fit_overload.name == number_overload.name:
            _link_overloads(fit_overload, number_overload)
    return overloads


def _build_fit_overloads() -> Iterator[Overload]:
    """Build gauss_fit and the aggregates that return one of its fields, without and with weights."""
    value = build_column("the value", ColumnKind.VALUE, argument_index=0, input_index=0)
    weights = build_column(
        "weights",
        ColumnKind.NUMBER,
        argument_index=1,
        input_index=MAX_PARTS,
        error_code=ErrorCode.INVALID_WEIGHT,
    )
    for result in ("fit", "mean", "variance", "loglik"):
        name = f"gauss_{result}"
        fields = FINALIZE_PROGRAM.fields if result == "fit" else {}
        # The last is for weights that DuckDB does not cast to DOUBLE implicitly, such as booleans.
        for types in ([capi.ANY], [capi.ANY, capi.DOUBLE], [capi.ANY, capi.ANY]):
            is_weighted = len(types) > 1
            columns = [value, weights] if is_weighted else [value]
            record = _build_record(name, columns, len(types), MAX_PARTS + is_weighted, fields)
            record["fit_field_index"] = 0 if fields else FIT_FIELDS.index(result)
            state_bytes = (
                fit_aggregate.WEIGHTED_STATE_BYTES if is_weighted else fit_aggregate.UNWEIGHTED_STATE_BYTES
            )
            yield Overload(name, types, fields, record, state_bytes=state_bytes)


def _build_merge_overload() -> Overload:
    name = "gauss_merge"
    parameter = Parameter("fit", ParameterType.FIT)
    fields = FINALIZE_PROGRAM.fields
    record = _build_record(name, build_columns([parameter], [None]), 1, parameter.input_count, fields)
    return Overload(name, [capi.ANY], fields, record, state_bytes=fit_aggregate.MERGE_STATE_BYTES)


def _build_catalog_overloads(spec: Spec) -> Iterator[Overload]:
    """Build an overload for each number of arguments, since the C API has no default values."""
    name = f"gauss_{spec.name}"
    parameters = spec.parameters
    option_count = 0
    null_values: Sequence[float | None]
    state_bytes = row_buffer.STATE_BYTES
    if isinstance(spec, HolisticAggregateSpec):
        null_values = spec.if_null
    elif spec.is_aggregate:
        option_count = len(parameters) - 1
        null_values = [None] + [NULL_OPTION] * option_count
    else:
        null_values = [0.0 if parameter.is_null_empty else None for parameter in parameters]
        state_bytes = 0
    columns = build_columns(parameters, null_values)
    input_count = sum(parameter.input_count for parameter in parameters)
    types = [_DECLARED_TYPES.get(parameter.type, capi.ANY) for parameter in parameters]
    required_count = sum(parameter.default is None for parameter in parameters)
    for argument_count in range(required_count, len(parameters) + 1):
        record = _build_record(name, columns, argument_count, input_count, spec.fields)
        record["option_count"] = option_count
        yield Overload(name, types[:argument_count], spec.fields, record, spec, state_bytes)


def _link_overloads(fit_overload: Overload, number_overload: Overload) -> None:
    """If one overload takes a fit where the other takes a number, declare only one, with ANY there."""
    if not fit_overload.spec or not number_overload.spec:
        return
    if len(fit_overload.parameter_types) != len(number_overload.parameter_types):
        return
    parameter_pairs = zip(fit_overload.spec.parameters, number_overload.spec.parameters, strict=True)
    for index, (fit_parameter, number_parameter) in enumerate(parameter_pairs):
        if fit_parameter.type == ParameterType.FIT and number_parameter.type != ParameterType.FIT:
            number_overload.record["fit_overload"] = pin_array(fit_overload.record)
            number_overload.record["fit_argument_index"] = index
            number_overload.parameter_types[index] = capi.ANY
            fit_overload.is_declared = False


def _build_record(
    name: str, columns: list[RecordArray], argument_count: int, input_count: int, fields: ResultFields
) -> RecordArray:
    return create_record(
        FUNCTION,
        name=create_c_string(name),
        argument_count=argument_count,
        columns=pin_array(np.array(columns, COLUMN)),
        column_count=len(columns),
        input_count=input_count,
        field_count=len(fields),
        error_messages=_create_error_messages(),
    )


@cache
def _create_error_messages() -> Address:
    """Create the array of messages that a negated ErrorCode indexes."""
    messages = {-code: code.message for code in ErrorCode}
    return create_c_string_array(messages.get(index, "") for index in range(max(messages) + 1))
