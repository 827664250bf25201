"""Builds the macro for a function of the catalog.

No argument appears inside a lambda, so each may be any expression, including a subquery.
"""

from collections.abc import Mapping, Sequence

from gaussmle.core.ir import Check, Node, Program, walk_postorder
from gaussmle.core.specs import FunctionSpec, Parameter, ParameterType
from gaussmle.sql.checks import SqlCheck, guard_with_cast
from gaussmle.sql.fits import NON_EMPTY_FITS, SqlFit, extract_fit, format_fit_value, read_fit_argument
from gaussmle.sql.lists import ROW, find_max_n_index, forbid_window, sum_list, transform_list
from gaussmle.sql.printer import BINDING_PREFIX, Definitions, ExpressionPrinter, Macro
from gaussmle.sql.syntax import Sql, format_case, format_let, format_literal, format_struct

# The SQL for each argument, by parameter name.
type Arguments = Mapping[str, Sql]
# The SQL for the program inputs of each parameter.
type Inputs = Mapping[Parameter, Sequence[Sql]]

# An aggregate's list of fits.
_FITS = "_arguments['fit']"


def build_function_macro(overloads: Sequence[FunctionSpec]) -> Macro:
    """Build one macro for the `overloads` of a name, whose parameters have equal names and defaults."""
    spec = overloads[0]
    arguments = {parameter.name: f'"{parameter.name}"' for parameter in spec.parameters}
    bound_arguments = {name: f"_arguments['{name}']" for name in arguments}
    if spec.is_aggregate:
        values = format_struct(arguments | {"fit": NON_EMPTY_FITS})
        body = forbid_window(format_let("_arguments", values, _print_call(spec, bound_arguments)))
    elif len(overloads) > 1:
        body = format_let("_arguments", format_struct(arguments), _print_dispatch(overloads, bound_arguments))
    else:
        body = _print_call(spec, arguments)
    if not spec.is_aggregate:
        body = format_case(_print_struct_checks(overloads, arguments), body)
    signature = ", ".join(map(_print_parameter, spec.parameters))
    return Macro(f"gauss_{spec.name}", spec.doc or "", {signature: body})


def _print_parameter(parameter: Parameter) -> Sql:
    default = "" if parameter.default is None else f" := {format_literal(parameter.default)}"
    return f'"{parameter.name}"{default}'


def _print_struct_checks(overloads: Sequence[FunctionSpec], arguments: Arguments) -> Sql:
    """Check the type of each argument that is a fit in all `overloads`."""
    return "\nAND ".join(
        f"_gauss_check_struct({argument}, {format_literal(name)})"
        for index, (name, argument) in enumerate(arguments.items())
        if all(spec.parameters[index].type == ParameterType.FIT for spec in overloads)
    )


def _print_dispatch(overloads: Sequence[FunctionSpec], arguments: Arguments) -> Sql:
    """Select between two overloads, in which one parameter is a fit or a number.

    DuckDB's typed macro overloads cannot resolve the type of an aggregate argument, so this tests `typeof`.
    """
    first, second = overloads
    pairs = zip(first.parameters, second.parameters, strict=True)
    parameter = next(left for left, right in pairs if left.type != right.type)
    fit_spec, number_spec = overloads if parameter.type == ParameterType.FIT else reversed(overloads)
    return format_case(
        f"typeof({arguments[parameter.name]}) LIKE 'STRUCT%'",
        _print_call(fit_spec, arguments, overloaded_name=parameter.name),
        _print_call(number_spec, arguments),
    )


def _print_call(spec: FunctionSpec, arguments: Arguments, overloaded_name: str | None = None) -> Sql:
    """Convert the arguments and evaluate `spec`. The fit argument `overloaded_name` may be a number."""
    parameters = spec.parameters[1:] if spec.is_aggregate else spec.parameters
    inputs = {
        parameter: _convert_argument(parameter, arguments[parameter.name], parameter.name == overloaded_name)
        for parameter in parameters
    }
    inline_body = _print_guarded_result(spec, inputs)
    # For a short formula, repeating the conversions costs less per row than a lambda.
    if not inputs or not (spec.program.special_functions or BINDING_PREFIX in inline_body):
        return inline_body
    fields: dict[str, Sql] = {}
    bound_inputs = {}
    for parameter, values in inputs.items():
        names = [f"{parameter.name}_{index}" for index in range(len(values))]
        fields.update(zip(names, values, strict=True))
        bound_inputs[parameter] = [f"_inputs['{name}']" for name in names]
    return format_let("_inputs", format_struct(fields), _print_guarded_result(spec, bound_inputs))


def _convert_argument(parameter: Parameter, argument: Sql, is_overloaded: bool) -> Sequence[Sql]:
    """Convert `argument` to the DOUBLE inputs of the program."""
    high = f"_gauss_high({argument}, {format_literal(parameter.name)})"
    match parameter.type:
        case ParameterType.FIT:
            fit = read_fit_argument(argument, may_be_number=is_overloaded)
            return fit._replace(n=f"coalesce({fit.n}, 0e0)") if parameter.is_null_empty else fit
        case ParameterType.DOUBLE_DOUBLE:
            return [high, f"_gauss_low({argument})"]
        case ParameterType.NUMBER:
            return [high]
        case ParameterType.FLAG:
            return [_convert_flag(parameter, argument)]
        case ParameterType.CHOICE:
            return [_convert_choice(parameter, argument)]


def _convert_flag(parameter: Parameter, argument: Sql) -> Sql:
    """Convert a flag to 0 or 1. For a null `argument`, the message and so the result are null."""
    flag = f"TRY_CAST({argument} AS BOOLEAN)"
    check = SqlCheck(f"{flag} IS NULL", f"{parameter.name} must be true or false", f"{argument}::VARCHAR")
    return guard_with_cast([check], f"{flag}::DOUBLE")


def _convert_choice(parameter: Parameter, argument: Sql) -> Sql:
    """Convert a choice to its index. For a null `argument`, the message and so the index are null."""
    position = f"list_position([{', '.join(map(format_literal, parameter.choices))}], {argument}::VARCHAR)"
    check = SqlCheck(f"{position} IS NULL", parameter.message, f"{argument}::VARCHAR")
    return guard_with_cast([check], f"{position} - 1e0")


def _print_guarded_result(spec: FunctionSpec, inputs: Inputs) -> Sql:
    """Print the result. A null argument gives null, and an invalid one an error."""
    program_inputs = [value for values in inputs.values() for value in values]
    if spec.is_aggregate:
        # `_gauss_read_fit` has validated the fits, and options have no further checks.
        printer = ExpressionPrinter([*extract_fit(ROW), *program_inputs])
        checks = []
    else:
        printer = ExpressionPrinter(program_inputs)
        checks = [_print_check(printer, check, inputs) for check in spec.program.checks]
    body = guard_with_cast(checks, _print_passes(printer, spec.program))
    # A fit or a double-double is null if its first input is.
    conditions = [f"{values[0]} IS NOT NULL" for values in inputs.values()]
    return format_case("\nAND ".join(conditions), body) if conditions else body


def _print_check(printer: ExpressionPrinter, check: Check, inputs: Inputs) -> SqlCheck:
    """Print a check. If it reads only one argument, its message shows that argument."""
    input_parameters = [parameter for parameter, values in inputs.items() for _ in values]
    input_nodes = (node for node in walk_postorder(check.condition) if node.operation == "input")
    parameter, *other_parameters = {input_parameters[node.label] for node in input_nodes}
    if other_parameters:
        value = None
    elif parameter.type == ParameterType.FIT:
        value = format_fit_value(SqlFit(*inputs[parameter]))
    else:
        value = inputs[parameter][0]
    return SqlCheck(printer.print_value(check.condition), check.error.message, value)


def _print_passes(printer: ExpressionPrinter, program: Program) -> Sql:
    """Bind the reductions of each pass over the fits, and print the result."""
    passes = iter(program.passes)

    def define_pass(printer: ExpressionPrinter) -> Definitions:
        return {id(reduction): _print_reduction(printer, reduction) for reduction in next(passes, [])}

    return printer.bind_in_stages(program.result, define_pass, lambda inner: inner.print_result(program))


def _print_reduction(printer: ExpressionPrinter, reduction: Node) -> Sql:
    operand, _ = reduction.operands
    term = printer.print_value(operand)
    if reduction.operation == "sum":
        return sum_list(_FITS, term)
    return f"coalesce({transform_list(_FITS, term)}[{find_max_n_index(_FITS)}], 0e0)"
