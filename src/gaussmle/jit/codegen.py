"""Compilation of a `Program` to a loop over rows, or to passes over the fits of a group.

The generated functions take and return int64s. They return a null mask, or the `ErrorCode` of the first check
that fails.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gaussmle.core.double_double import two_sum
from gaussmle.core.ir import Node, Program, input_node, log, walk_postorder, where
from gaussmle.core.schema import Fit
from gaussmle.jit.decorators import CompiledCallback, compile_callback
from gaussmle.jit.emitter import I16, Emitter
from gaussmle.jit.intrinsics import FLOAT64, I64, define_intrinsic
from gaussmle.jit.special import bind_special_function
from gaussmle.jit.types import Address

type RowLoop = Callable[[int, Address, Address, Address], int]
type GroupPasses = Callable[[Address, int, Address, Address], int]

type _Accumulator = _SumAccumulator | _ArgMaxAccumulator

_TILE_SIZE = 128  # rows whose results are buffered on the stack
_FIT_INPUT_COUNT = len(Fit._fields)


@cache
def compile_program(program: Program) -> CompiledCallback:
    """Compile a program to a C function.

    A scalar program has the signature of `create_row_loop`, and an aggregate that of `kernels.holistic`.
    """
    function = _wrap_group_passes(program) if program.passes else _wrap_row_loop(program)
    # The name identifies the cache file.
    return compile_callback(function, f"{program.name}_{_compute_digest(program)}", is_quiet=True)


def create_row_loop(program: Program) -> RowLoop:
    """Create the intrinsic `evaluate_rows(row_count, inputs, outputs, null_masks)`.

    `inputs` and `outputs` point to arrays of column addresses. `null_masks` points to a uint16 per row, which
    the caller sets to NULL_RESULT for a row with a null input, and otherwise to 0. On success, the intrinsic
    returns the union of the rows' null masks.
    """
    _bind_special_functions(program)

    @define_intrinsic(types.int64, *[types.int64] * 4)
    def evaluate_rows(builder: ir.IRBuilder, row_count: ir.Value, *addresses: ir.Value) -> ir.Value:
        return _RowLoopBuilder(builder, program, *addresses).emit_loop(row_count)

    return evaluate_rows


def _create_group_passes(program: Program) -> GroupPasses:
    """Create the intrinsic `evaluate_group(fits, fit_count, options, output)`.

    `fits` points to the `Fit` fields of each fit, and `options` to the program's other inputs. Each result
    field takes 8 bytes at `output`.
    """
    _bind_special_functions(program)

    @define_intrinsic(types.int64, *[types.int64] * 4)
    def evaluate_group(
        builder: ir.IRBuilder, fits: ir.Value, fit_count: ir.Value, options: ir.Value, output: ir.Value
    ) -> ir.Value:
        option_values = _load_items(builder, options, program.input_count - _FIT_INPUT_COUNT, FLOAT64)
        group = Emitter(builder, [None] * _FIT_INPUT_COUNT + option_values)
        failed_checks = cgutils.alloca_once_value(builder, I16(0))
        for pass_index, reductions in enumerate(program.passes):
            accumulators = [_ACCUMULATOR_CLASSES[node.operation](builder) for node in reductions]
            with cgutils.for_range(builder, fit_count) as loop:
                fit_address = builder.add(fits, builder.mul(loop.index, I64(8 * _FIT_INPUT_COUNT)))
                fields = Fit(*_load_items(builder, fit_address, _FIT_INPUT_COUNT, FLOAT64))
                fit = Emitter(builder, [*fields, *option_values], group)
                if pass_index == 0:
                    _set_bits(builder, failed_checks, fit.emit_checks(program.checks))
                with builder.if_then(builder.fcmp_ordered(">", fields.n, FLOAT64(0))):
                    for node, accumulator in zip(reductions, accumulators, strict=True):
                        _emit_reduction_step(builder, fit, node, accumulator)
            for node, accumulator in zip(reductions, accumulators, strict=True):
                group.bind_scalar(node, accumulator.emit_result())
        result = group.emit_value(program.result)
        pointers = [_get_pointer(builder, output, I64(index)) for index in range(program.output_count)]
        _store_fields(builder, program, result.fields, pointers)
        return _emit_return_value(builder, program, builder.load(failed_checks), result.null_mask)

    return evaluate_group


def _emit_reduction_step(
    builder: ir.IRBuilder, fit: Emitter, reduction: Node, accumulator: _Accumulator
) -> None:
    """A sum of `where(condition, term, 0)` gets a branch, so that an unused option costs nothing."""
    term, n = reduction.operands
    if reduction.operation == "sum" and isinstance(term, Node) and term.operation == "where":
        condition, if_true, if_false = term.operands
        if isinstance(if_false, float) and if_false == 0:
            with builder.if_then(fit.emit_scalar(condition)):
                branch = fit.create_child()
                accumulator.emit_update(branch.emit_scalar(if_true), branch.emit_scalar(n))
            return
    accumulator.emit_update(fit.emit_scalar(term), fit.emit_scalar(n))


def _wrap_row_loop(program: Program) -> RowLoop:
    evaluate_rows = create_row_loop(program)
    return lambda row_count, inputs, outputs, null_masks: evaluate_rows(
        row_count, inputs, outputs, null_masks
    )


def _wrap_group_passes(program: Program) -> Callable[[Address, int, Address, Address, Address], int]:
    evaluate_group = _create_group_passes(program)
    return lambda fits, fit_count, _scratch, options, output: evaluate_group(fits, fit_count, options, output)


class _Tile(NamedTuple):
    start: ir.Value
    row_count: ir.Value


class _RowLoopBuilder:
    """Emits a tiled loop whose main part can be vectorized.

    That part writes to stack buffers, which cannot alias an input. Logarithms are computed in a loop before
    it, and the masks are reduced in a loop after it (loop fission).
    """

    def __init__(
        self,
        builder: ir.IRBuilder,
        program: Program,
        inputs: ir.Value,
        outputs: ir.Value,
        null_masks: ir.Value,
    ) -> None:
        self._builder = builder
        self._program = program
        self._input_columns = _load_items(builder, inputs, program.input_count, I64)
        self._output_columns = _load_items(builder, outputs, program.output_count, I64)
        self._null_masks = null_masks
        self._log_nodes = [node for node in walk_postorder(program.result) if node.operation == "log"]
        self._log_buffers = [self._allocate_buffer(FLOAT64) for _ in self._log_nodes]
        self._output_buffers = [self._allocate_buffer(FLOAT64) for _ in self._output_columns]
        self._check_buffer = self._allocate_buffer(I16)
        self._null_mask_union = cgutils.alloca_once_value(builder, I16(0))
        self._failed_checks = cgutils.alloca_once_value(builder, I16(0))

    def emit_loop(self, row_count: ir.Value) -> ir.Value:
        builder = self._builder
        with cgutils.for_range_slice(builder, I64(0), row_count, I64(_TILE_SIZE)) as (start, _):
            remaining_rows = builder.sub(row_count, start)
            is_partial = builder.icmp_signed("<", remaining_rows, I64(_TILE_SIZE))
            tile = _Tile(start, builder.select(is_partial, remaining_rows, I64(_TILE_SIZE)))
            self._emit_logarithms(tile)
            self._emit_results(tile)
            self._emit_mask_reduction(tile)
            self._emit_output_copy(tile)
        failed_checks = builder.load(self._failed_checks)
        return _emit_return_value(builder, self._program, failed_checks, builder.load(self._null_mask_union))

    def _allocate_buffer(self, item_type: ir.Type) -> ir.Value:
        return cgutils.alloca_once(self._builder, ir.ArrayType(item_type, _TILE_SIZE))

    @contextmanager
    def _loop_over_rows(self, tile: _Tile) -> Iterator[tuple[ir.Value, Emitter]]:
        """Provide a row's index in the tile, and an emitter for its inputs."""
        builder = self._builder
        with cgutils.for_range(builder, tile.row_count) as loop:
            row_index = builder.add(tile.start, loop.index)
            inputs = [
                builder.load(_get_pointer(builder, column, row_index)) for column in self._input_columns
            ]
            yield loop.index, Emitter(builder, inputs)

    def _get_null_mask_pointer(self, tile: _Tile, index: ir.Value) -> ir.Value:
        return _get_pointer(self._builder, self._null_masks, self._builder.add(tile.start, index), I16)

    def _emit_logarithms(self, tile: _Tile) -> None:
        # These run outside the formula's guards, and the logarithm of a non-positive number is slow.
        arguments = [Node("<=", node.operands[0], 0) for node in self._log_nodes]
        guarded_nodes = [log(where(test, 1.0, test.operands[0])) for test in arguments]
        with self._loop_over_rows(tile) as (index, row):
            for node, buffer in zip(guarded_nodes, self._log_buffers, strict=True):
                self._builder.store(row.emit_scalar(node), _get_pointer(self._builder, buffer, index))

    def _emit_results(self, tile: _Tile) -> None:
        builder = self._builder
        program = self._program
        with self._loop_over_rows(tile) as (index, row):
            for node, buffer in zip(self._log_nodes, self._log_buffers, strict=True):
                row.bind_scalar(node, builder.load(_get_pointer(builder, buffer, index)))
            null_mask_pointer = self._get_null_mask_pointer(tile, index)
            is_valid = builder.icmp_unsigned("==", builder.load(null_mask_pointer), I16(0))
            failed_checks = builder.select(is_valid, row.emit_checks(program.checks), I16(0))
            builder.store(failed_checks, _get_pointer(builder, self._check_buffer, index, I16))
            result = row.emit_conditional(is_valid, program.result, None, program.output_count)
            pointers = [_get_pointer(builder, buffer, index) for buffer in self._output_buffers]
            _store_fields(builder, program, result.fields, pointers)
            builder.store(result.null_mask, null_mask_pointer)

    def _emit_mask_reduction(self, tile: _Tile) -> None:
        builder = self._builder
        with cgutils.for_range(builder, tile.row_count) as loop:
            failed_checks = builder.load(_get_pointer(builder, self._check_buffer, loop.index, I16))
            _set_bits(builder, self._failed_checks, failed_checks)
            null_mask = builder.load(self._get_null_mask_pointer(tile, loop.index))
            _set_bits(builder, self._null_mask_union, null_mask)

    def _emit_output_copy(self, tile: _Tile) -> None:
        builder = self._builder
        for column, buffer in zip(self._output_columns, self._output_buffers, strict=True):
            target = _get_pointer(builder, column, tile.start)
            cgutils.raw_memcpy(builder, target, _get_pointer(builder, buffer, I64(0)), tile.row_count, 8)


class _SumAccumulator:
    """Compensated summation: the rounding errors from TwoSum are summed apart, and added at the end."""

    _TOTAL, _ERROR = two_sum(input_node(0), input_node(1))

    def __init__(self, builder: ir.IRBuilder) -> None:
        self._builder = builder
        self._total = cgutils.alloca_once_value(builder, FLOAT64(0))
        self._error = cgutils.alloca_once_value(builder, FLOAT64(0))

    def emit_update(self, value: ir.Value, _n: ir.Value) -> None:
        builder = self._builder
        addition = Emitter(builder, [builder.load(self._total), value])
        builder.store(addition.emit_scalar(self._TOTAL), self._total)
        builder.store(builder.fadd(builder.load(self._error), addition.emit_scalar(self._ERROR)), self._error)

    def emit_result(self) -> ir.Value:
        return self._builder.fadd(self._builder.load(self._total), self._builder.load(self._error))


class _ArgMaxAccumulator:
    """The value of the first fit with the largest n."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self._builder = builder
        self._value = cgutils.alloca_once_value(builder, FLOAT64(0))
        self._max_n = cgutils.alloca_once_value(builder, FLOAT64(0))

    def emit_update(self, value: ir.Value, n: ir.Value) -> None:
        builder = self._builder
        max_n = builder.load(self._max_n)
        is_larger = builder.fcmp_ordered(">", n, max_n)
        builder.store(builder.select(is_larger, value, builder.load(self._value)), self._value)
        builder.store(builder.select(is_larger, n, max_n), self._max_n)

    def emit_result(self) -> ir.Value:
        return self._builder.load(self._value)


_ACCUMULATOR_CLASSES: dict[str, type[_Accumulator]] = {
    "sum": _SumAccumulator,
    "arg_max": _ArgMaxAccumulator,
}


def _compute_digest(program: Program) -> str:
    nodes = list(walk_postorder(program.result, *(check.condition for check in program.checks)))
    indices = {id(node): index for index, node in enumerate(nodes)}
    structure = [
        (node.operation, node.label, [indices.get(id(operand), repr(operand)) for operand in node.operands])
        for node in nodes
    ]
    errors = [check.error for check in program.checks]
    return hashlib.sha256(repr((structure, errors)).encode()).hexdigest()[:8]


def _bind_special_functions(program: Program) -> None:
    """Code that is loaded from the cache needs the symbols too, and is not emitted again."""
    for name, arity in program.special_functions.items():
        bind_special_function(name, arity)


def _store_fields(
    builder: ir.IRBuilder, program: Program, values: Sequence[ir.Value], pointers: Sequence[ir.Value]
) -> None:
    for value, pointer, is_integer in zip(values, pointers, program.fields.values() or [False], strict=True):
        builder.store(builder.bitcast(builder.fptosi(value, I64), FLOAT64) if is_integer else value, pointer)


def _emit_return_value(
    builder: ir.IRBuilder, program: Program, failed_checks: ir.Value, null_mask: ir.Value
) -> ir.Value:
    value = builder.zext(null_mask, I64)
    for index, check in reversed(list(enumerate(program.checks))):
        has_failed = builder.icmp_unsigned("!=", builder.and_(failed_checks, I16(1 << index)), I16(0))
        value = builder.select(has_failed, I64(check.error.value), value)
    return value


def _get_pointer(
    builder: ir.IRBuilder, base: ir.Value, index: ir.Value, item_type: ir.Type = FLOAT64
) -> ir.Value:
    """Emit a pointer to an item of the array at `base`, which is an int64 address or a pointer."""
    cast_to_pointer = builder.inttoptr if base.type == I64 else builder.bitcast
    return builder.gep(cast_to_pointer(base, item_type.as_pointer()), [index])


def _load_items(builder: ir.IRBuilder, base: ir.Value, count: int, item_type: ir.Type) -> list[ir.Value]:
    return [builder.load(_get_pointer(builder, base, I64(index), item_type)) for index in range(count)]


def _set_bits(builder: ir.IRBuilder, pointer: ir.Value, bits: ir.Value) -> None:
    builder.store(builder.or_(builder.load(pointer), bits), pointer)
