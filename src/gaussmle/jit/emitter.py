"""Lowering of the expression IR to LLVM instructions."""

from collections import ChainMap
from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir
from numba.core import cgutils

from gaussmle.core.ir import MAX_FIELDS, Check, Node, Value, get_result_fields, walk_postorder
from gaussmle.jit.intrinsics import FLOAT64
from gaussmle.jit.special import emit_special_call

# Each result has a 16-bit null mask. Bit k marks field k as null, and this bit marks the whole result.
NULL_RESULT = 1 << MAX_FIELDS

I16 = ir.IntType(16)
_BINARY_INSTRUCTIONS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv", "AND": "and_", "OR": "or_"}
_LLVM_INTRINSICS = {"abs": "llvm.fabs", "sqrt": "llvm.sqrt"}
# An unordered comparison is true for NaN, which makes NaN greater than every number.
_ORDERED_COMPARISONS = {"<": "<", "<=": "<=", "=": "=="}
_UNORDERED_COMPARISONS = {">": ">", ">=": ">=", "<>": "!="}


class EmittedValue(NamedTuple):
    fields: list[ir.Value]  # one item for a scalar
    null_mask: ir.Value


class Emitter:
    """Emits nodes for given inputs, with common subexpression elimination within each branch."""

    def __init__(
        self, builder: ir.IRBuilder, inputs: Sequence[ir.Value], parent: Emitter | None = None
    ) -> None:
        """The values that `parent` has emitted must dominate the builder's position."""
        self._builder = builder
        self._inputs = inputs
        self._values: ChainMap[int, EmittedValue] = parent._values.new_child() if parent else ChainMap()

    def create_child(self) -> Emitter:
        """Create an emitter for a branch, whose values are not visible after it."""
        return Emitter(self._builder, self._inputs, self)

    def bind_scalar(self, node: Node, value: ir.Value) -> None:
        """Use a precomputed `value` for `node`."""
        self._values[id(node)] = EmittedValue([value], I16(0))

    def emit_scalar(self, value: Value) -> ir.Value:
        return self.emit_value(value).fields[0]

    def emit_value(self, value: Value, field_count: int = 1) -> EmittedValue:
        if value is None:
            return EmittedValue([FLOAT64(0)] * field_count, I16(NULL_RESULT))
        if not isinstance(value, Node):
            return EmittedValue([FLOAT64(value)], I16(0))
        if id(value) not in self._values:
            self._values[id(value)] = self._emit_node(value)
        return self._values[id(value)]

    def emit_checks(self, checks: Sequence[Check]) -> ir.Value:
        """Emit a mask in which bit k is set if check k fails."""
        mask = I16(0)
        for index, check in enumerate(checks):
            bit = self._builder.select(self.emit_scalar(check.condition), I16(1 << index), I16(0))
            mask = self._builder.or_(mask, bit)
        return mask

    def emit_conditional(
        self, condition: ir.Value, if_true: Value, if_false: Value, field_count: int
    ) -> EmittedValue:
        """Emit a branch around function calls, and otherwise a select, which keeps a loop vectorizable."""
        nodes = walk_postorder(if_true, if_false)
        if any(node.operation in ("special", "log") and id(node) not in self._values for node in nodes):
            return self._emit_branch(condition, if_true, if_false, field_count)
        true_value = self.emit_value(if_true, field_count)
        false_value = self.emit_value(if_false, field_count)
        field_pairs = zip(true_value.fields, false_value.fields, strict=True)
        return EmittedValue(
            [self._builder.select(condition, *pair) for pair in field_pairs],
            self._builder.select(condition, true_value.null_mask, false_value.null_mask),
        )

    def _emit_branch(
        self, condition: ir.Value, if_true: Value, if_false: Value, field_count: int
    ) -> EmittedValue:
        builder = self._builder
        values = []
        blocks = []
        with builder.if_else(condition) as branches:
            for branch, value in zip(branches, (if_true, if_false), strict=True):
                with branch:
                    values.append(self.create_child().emit_value(value, field_count))
                    blocks.append(builder.block)

        def emit_phi(incoming_values: Sequence[ir.Value]) -> ir.Value:
            phi = builder.phi(incoming_values[0].type)
            for incoming_value, block in zip(incoming_values, blocks, strict=True):
                phi.add_incoming(incoming_value, block)
            return phi

        field_pairs = zip(*(value.fields for value in values), strict=True)
        return EmittedValue(list(map(emit_phi, field_pairs)), emit_phi([value.null_mask for value in values]))

    def _emit_node(self, node: Node) -> EmittedValue:
        if node.operation == "where":
            condition, if_true, if_false = node.operands
            field_count = len(get_result_fields(node)) or 1
            return self.emit_conditional(self.emit_scalar(condition), if_true, if_false, field_count)
        if node.operation == "struct":
            return self._emit_struct(node)
        operands = [self.emit_scalar(operand) for operand in node.operands]
        return EmittedValue([self._emit_operation(node, operands)], I16(0))

    def _emit_struct(self, node: Node) -> EmittedValue:
        fields = [self.emit_value(field) for field in node.operands]
        null_mask = I16(0)
        for index, field in enumerate(fields):
            # Moves the field's NULL_RESULT bit to bit `index`.
            null_mask = self._builder.or_(
                null_mask, self._builder.lshr(field.null_mask, I16(MAX_FIELDS - index))
            )
        return EmittedValue([field.fields[0] for field in fields], null_mask)

    def _emit_operation(self, node: Node, operands: list[ir.Value]) -> ir.Value:
        builder = self._builder
        operation = node.operation
        if operation in _BINARY_INSTRUCTIONS:
            return getattr(builder, _BINARY_INSTRUCTIONS[operation])(*operands)
        if operation in _ORDERED_COMPARISONS:
            return builder.fcmp_ordered(_ORDERED_COMPARISONS[operation], *operands)
        if operation in _UNORDERED_COMPARISONS:
            return builder.fcmp_unordered(_UNORDERED_COMPARISONS[operation], *operands)
        if operation in _LLVM_INTRINSICS:
            return builder.call(
                builder.module.declare_intrinsic(_LLVM_INTRINSICS[operation], [FLOAT64]), operands
            )
        if operation == "log":
            # The C library's function. LLVM would hoist its intrinsic above the guard, and log(0) is slow.
            function_type = ir.FunctionType(FLOAT64, [FLOAT64])
            return builder.call(
                cgutils.get_or_insert_function(builder.module, function_type, "log"), operands
            )
        if operation == "special":
            return emit_special_call(builder, node.label, operands)
        if operation == "input":
            return self._inputs[node.label]
        return operands[0]  # "integer": the value stays a float until it is stored
