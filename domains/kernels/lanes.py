"""A numba type for 16 float32 values, called lanes, that a kernel treats as one number.

Each lane belongs to a different episode of the batch. The type compiles directly to an LLVM vector.
So a kernel reads like its scalar equation, is vectorised on any CPU, and has no scalar remainder
loop that could round differently. Arithmetic gives lanes, comparisons give masks, and scalars are
broadcast. "Lane bits" are a mask stored as a 16-bit integer, and a "lane group" is 16 consecutive
entries of the batch.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from domains.kernels.compiled import inline_kernel, kernel

LANES = 16

_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_MASK_VECTOR = ir.VectorType(ir.IntType(1), LANES)
_BITMASK_INTEGER = ir.IntType(LANES)


def round_up_to_lanes(count: int) -> int:
    """Return `count` rounded up to a multiple of LANES."""
    return -(-count // LANES) * LANES


def allocate_aligned(*shape: int) -> np.ndarray:
    """Return an uninitialised float32 array aligned to a cache line, which halves load costs."""
    buffer = np.empty(math.prod(shape) + LANES, np.float32)
    return np.ndarray(shape, np.float32, buffer, _compute_alignment_offset(buffer))


@kernel
def _compute_alignment_offset(array: np.ndarray) -> int:
    return int(-np.int64(array.ctypes.data) % 64)  # NumPy's own `ctypes` takes ten times as long


class _Vector(types.Type):
    """The numba type of an LLVM vector, which holds either lanes or a mask."""


_lanes_type = _Vector("lanes")
_mask_type = _Vector("mask")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _Vector) -> None:
        super().__init__(
            manager, vector_type, _FLOAT_VECTOR if vector_type == _lanes_type else _MASK_VECTOR
        )


def _make_codegen(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return a code generator that broadcasts numbers, then calls `emit(builder, *vectors)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def to_vector(value: Any, value_type: Any) -> Any:
            if isinstance(value_type, _Vector):
                return value
            number = context.cast(builder, value, value_type, types.float32)
            first = builder.insert_element(_FLOAT_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

        return emit(builder, *map(to_vector, values, signature.args, strict=True))

    return generate


def _register_binary_operator(
    symbol: Any, operand: _Vector, result: _Vector, emit: Callable[..., Any]
) -> None:
    type_callable(symbol)(lambda _: lambda a, b: result if operand in (a, b) else None)
    for operand_types in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(symbol, *operand_types)(_make_codegen(emit))


def _register_unary_operator(symbol: Any, operand: _Vector, emit: Callable[..., Any]) -> None:
    type_callable(symbol)(lambda _: lambda a: operand if a == operand else None)
    lower_builtin(symbol, _Vector)(_make_codegen(emit))


def _make_comparison_emitter(predicate: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(predicate, a, b)


def _make_intrinsic_emitter(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        function_type = ir.FunctionType(_FLOAT_VECTOR, [_FLOAT_VECTOR] * len(values))
        function = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.{name}.v{LANES}f32"
        )
        return builder.call(function, values)

    return emit


def _make_extremum_emitter(predicate: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(predicate, a, b), a, b)


for _symbols, _emit in {
    (operator.add, operator.iadd): ir.IRBuilder.fadd,
    (operator.sub, operator.isub): ir.IRBuilder.fsub,
    (operator.mul, operator.imul): ir.IRBuilder.fmul,
    (operator.truediv,): ir.IRBuilder.fdiv,
}.items():
    for _symbol in _symbols:
        _register_binary_operator(_symbol, _lanes_type, _lanes_type, _emit)
for _symbol, _predicate in {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
}.items():
    _register_binary_operator(
        _symbol, _lanes_type, _mask_type, _make_comparison_emitter(_predicate)
    )
_register_binary_operator(operator.and_, _mask_type, _mask_type, ir.IRBuilder.and_)
_register_binary_operator(operator.or_, _mask_type, _mask_type, ir.IRBuilder.or_)
_register_unary_operator(operator.invert, _mask_type, ir.IRBuilder.not_)
_register_unary_operator(operator.neg, _lanes_type, ir.IRBuilder.fneg)
_register_unary_operator(abs, _lanes_type, _make_intrinsic_emitter("fabs"))


def _define_intrinsic(typer: Callable[..., Any]) -> Any:
    """Apply numba's `intrinsic`. Kernels call the result without its first argument."""
    return intrinsic(typer)


@_define_intrinsic
def splat(_: Any, number: Any) -> Any:
    """Return lanes that all hold `number`."""
    return _lanes_type(number), _make_codegen(lambda _, vector: vector)


@_define_intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c, as a fused multiply-add if the CPU has one."""
    return _lanes_type(a, b, c), _make_codegen(_make_intrinsic_emitter("fmuladd"))


@_define_intrinsic
def sqrt(_: Any, a: Any) -> Any:
    """Return the square root of each lane."""
    return _lanes_type(a), _make_codegen(_make_intrinsic_emitter("sqrt"))


@_define_intrinsic
def _power_of_two(_: Any, exponent: Any) -> Any:
    """Return 2 ** `exponent` for integer values, by writing them into a float's exponent bits."""

    def emit(builder: Any, values: Any) -> Any:
        integers = ir.VectorType(ir.IntType(32), LANES)
        biased = builder.add(builder.fptosi(values, integers), integers([127] * LANES))
        return builder.bitcast(builder.shl(biased, integers([23] * LANES)), _FLOAT_VECTOR)

    return _lanes_type(exponent), _make_codegen(emit)


@inline_kernel
def exp(x: Any) -> Any:
    """Return e to the power of `x`, with `x` clipped to ±80. The relative error is under 1e-5."""
    log2_result = minimum(maximum(x, -80), 80) * math.log2(math.e)
    exponent = (log2_result + 1.5 * 2**23) - 1.5 * 2**23  # float32 rounds this sum to an integer
    remainder = (log2_result - exponent) * math.log(2)
    series = splat(1)
    for order in range(6, 0, -1):
        series = fma(series, remainder * (1 / order), 1)
    return series * _power_of_two(exponent)


@_define_intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """Return the smaller of `a` and `b` in each lane."""
    return _lanes_type(a, b), _make_codegen(_make_extremum_emitter("<"))


@_define_intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """Return the larger of `a` and `b` in each lane."""
    return _lanes_type(a, b), _make_codegen(_make_extremum_emitter(">"))


@_define_intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """Return `a` in the lanes where `mask` is set, and `b` in the others."""
    return _lanes_type(mask, a, b), _make_codegen(ir.IRBuilder.select)


@_define_intrinsic
def to_bitmask(_: Any, mask: Any) -> Any:
    """Return `mask` as lane bits, with lane 0 lowest. The result is 0 if no lane is set."""
    return types.uint16(mask), _make_codegen(
        lambda builder, flags: builder.bitcast(flags, _BITMASK_INTEGER)
    )


@_define_intrinsic
def from_bitmask(_: Any, number: Any) -> Any:
    """Return the mask for the lane bits `number`. This is the inverse of `to_bitmask`."""
    return _mask_type(types.uint16), lambda _, builder, __, args: builder.bitcast(
        args[0], _MASK_VECTOR
    )


@_define_intrinsic
def popcount(_: Any, number: Any) -> Any:
    """Return how many of the lane bits `number` are set."""
    return types.uint16(types.uint16), lambda _, builder, __, args: builder.ctpop(args[0])


def _emit_vector_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    # A function that uses lanes is vectorised already, so ask LLVM not to unroll its loops.
    # Unrolling would gain a few percent at most, and take twice as long to compile.
    builder.function.attributes.add("optsize")
    array_type = signature.args[0]
    index_types = signature.args[-1]
    index = [
        context.cast(builder, value, index_type, types.intp)
        for value, index_type in zip(
            cgutils.unpack_tuple(builder, values[-1]), index_types, strict=True
        )
    ]
    array = context.make_array(array_type)(context, builder, values[0])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, _FLOAT_VECTOR.as_pointer())


def _supports_lane_access(array: Any, index: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C" and array.ndim == len(index)


@_define_intrinsic
def load(_: Any, array: Any, *index: Any) -> Any:
    """Return the lanes that start at `array[index]` and run along the last axis."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_vector_pointer(context, builder, signature, values), align=4)

    signature = _lanes_type(array, types.StarArgTuple.from_types(index))
    return (signature, generate) if _supports_lane_access(array, index) else None


@_define_intrinsic
def store(_: Any, array: Any, value: Any, *index: Any) -> Any:
    """Write the lanes `value` along the last axis, starting at `array[index]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[1], _emit_vector_pointer(context, builder, signature, values), align=4)
        return context.get_dummy_value()

    signature = types.void(array, _lanes_type, types.StarArgTuple.from_types(index))
    return (signature, generate) if _supports_lane_access(array, index) else None
