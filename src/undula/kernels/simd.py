"""A vector of 64 bytes as a Numba type.

LLVM's vectoriser gives up on loops as short as a tile's, so the kernel says what it wants. LLVM
splits the vector into as many registers as the processor needs: one with AVX-512, two with AVX2,
four with NEON.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.polynomial import Chebyshev, Polynomial

LANES, DOUBLE_LANES = 16, 8
FLOAT, INT32, INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)

type_of_pointer = types.CPointer(types.float32)
Typed = tuple[Any, Callable[..., Any]]
"""What an intrinsic returns: its signature and its code generator."""

# Inner routines allocate nothing, so they do without reference counts and Python wrappers.
_OPTIONS = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
routine = njit(error_model="numpy", **_OPTIONS)
inlined = njit(error_model="numpy", forceinline=True, **_OPTIONS)


class _VectorType(types.Type):
    def __init__(self, element: Any) -> None:
        self.element, self.lanes = element, 512 // element.bitwidth
        super().__init__(f"undula.vector({element})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        element = manager.lookup(numba_type.element).get_value_type()
        super().__init__(manager, numba_type, ir.VectorType(element, numba_type.lanes))


_vector = _VectorType(types.float32)


def shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, picks: list[int]) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(INT32, len(picks)), picks))


def broadcast(builder: ir.IRBuilder, scalar: ir.Value, width: int) -> ir.Value:
    empty = ir.Constant(ir.VectorType(scalar.type, width), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, scalar, INT32(0)), empty, [0] * width)


def call(builder: ir.IRBuilder, name: str, *vectors: ir.Value) -> ir.Value:
    """Apply one of LLVM's elementwise intrinsics."""
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    name = f"llvm.{name}.v{kind.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


def address(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, width: int) -> ir.Value:
    """The address of the `width` floats from pointer[index] on."""
    return builder.bitcast(builder.gep(pointer, [index]), ir.VectorType(FLOAT, width).as_pointer())


def _as_vectors(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> list[ir.Value]:
    element, lanes = signature.return_type.element, signature.return_type.lanes
    return [
        value
        if isinstance(kind, _VectorType)
        else broadcast(builder, context.cast(builder, value, kind, element), lanes)
        for value, kind in zip(args, signature.args, strict=True)
    ]


def _place(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
    """The address of a vector, from a pointer or a contiguous array, and a flat index."""
    kind, start = signature.args[0], args[0]
    if isinstance(kind, types.Array):
        start = context.make_array(kind)(context, builder, start).data
    lanes = context.get_value_type(_VectorType(kind.dtype))
    return builder.bitcast(builder.gep(start, [args[1]]), lanes.as_pointer())


@intrinsic
def splat(_: Any, scalar: Any) -> Typed:
    return _vector(scalar), lambda *call_site: _as_vectors(*call_site)[0]


@intrinsic
def load(_: Any, source: Any, index: Any) -> Typed:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.load(_place(context, builder, signature, args), align=4)

    return _VectorType(source.dtype)(source, types.int64), generate


@intrinsic
def store(_: Any, target: Any, index: Any, value: Any) -> Typed:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        builder.store(args[2], _place(context, builder, signature, args), align=4)

    return types.void(target, types.int64, value), generate


@intrinsic
def prefetch(_: Any, source: Any, index: Any) -> Typed:
    """Ask for the cache line with source[index], without waiting for it."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        place = builder.bitcast(_place(context, builder, signature, args), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [place.type, INT32, INT32, INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [place.type], kind)
        builder.call(function, [place, INT32(0), INT32(2), INT32(1)])  # To read, as data, in L2.

    return types.void(source, types.int64), generate


@intrinsic
def pointer(_: Any, array: Any) -> Typed:
    """To a contiguous array's data. Indexing it skips the test for negative indices."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def relu(_: Any, value: Any) -> Typed:
    """Of whole numbers."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        zero = ir.Constant(args[0].type, None)
        return builder.select(builder.icmp_signed(">", args[0], zero), args[0], zero)

    return value(value), generate


@intrinsic
def sqrt(_: Any, value: Any) -> Typed:
    return _vector(value), lambda _, builder, __, args: call(builder, "sqrt", *args)


@intrinsic
def total(_: Any, value: Any) -> Typed:
    """The sum of the lanes."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        (part,) = args
        add = builder.fadd if isinstance(value.element, types.Float) else builder.add
        while (half := part.type.count // 2) > 0:
            low, high = (shuffle(builder, part, part, [*range(i, i + half)]) for i in (0, half))
            part = add(low, high)
        return builder.extract_element(part, INT32(0))

    return value.element(value), generate


def _define(operation: Callable[..., Any], on_floats: str, on_integers: str) -> None:
    """Give vectors an arithmetic operator. Scalars broadcast.

    In float32, a * b + c may fuse. In float64 it may not, so that every processor agrees.
    """

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Typed:
        result = a if isinstance(a, _VectorType) else b
        instruction = on_floats if isinstance(result.element, types.Float) else on_integers

        def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
            operands = _as_vectors(context, builder, signature, args)
            return getattr(builder, instruction)(
                *operands, flags=["contract"] * (result == _vector)
            )

        return result(a, b), generate

    @overload(operation, inline="always", strict=False)
    def _(a: Any, b: Any) -> Any:
        takes_vector = isinstance(a, _VectorType) or isinstance(b, _VectorType)
        return (lambda a, b: apply(a, b)) if takes_vector else None


_define(operator.add, "fadd", "add")
_define(operator.sub, "fsub", "sub")
_define(operator.mul, "fmul", "mul")
_define(operator.truediv, "fdiv", "")
_define(operator.rshift, "", "ashr")


def _in_squares(function: Callable[[np.ndarray], np.ndarray]) -> list[float]:
    """Coefficients, highest first, of a quartic in x^2 that follows an even function to pi/2."""
    series = Chebyshev.interpolate(lambda u: function(np.sqrt(u)), 4, (0, (math.pi / 2) ** 2))
    return series.convert(kind=Polynomial).coef[::-1].tolist()


_SINE, _COSINE = _in_squares(lambda x: np.sin(x) / x), _in_squares(np.cos)
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in a float's low bits.
_PI_HIGH = 3.140625  # Few enough bits that its multiples are exact.


def _constant(value: float) -> ir.Value:
    return ir.Constant(_FLOATS, [float(np.float32(value))] * LANES)


def _horner(builder: ir.IRBuilder, coefficients: list[float], x: ir.Value) -> ir.Value:
    value = _constant(coefficients[0])
    for coefficient in coefficients[1:]:
        value = call(builder, "fmuladd", value, x, _constant(coefficient))
    return value


@intrinsic
def sincos(_: Any, angle: Any) -> Typed:
    """Sine and cosine to about 2e-7: take off whole half-turns, and flip the sign for each."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        def signed(value: ir.Value) -> ir.Value:
            return builder.bitcast(builder.xor(builder.bitcast(value, _INTS), sign), _FLOATS)

        shifted = call(builder, "fmuladd", args[0], _constant(1 / math.pi), _constant(_ROUNDER))
        turns = builder.fsub(shifted, _constant(_ROUNDER))
        sign = builder.shl(builder.bitcast(shifted, _INTS), ir.Constant(_INTS, [31] * LANES))
        rest = call(builder, "fmuladd", turns, _constant(-_PI_HIGH), args[0])
        rest = call(builder, "fmuladd", turns, _constant(_PI_HIGH - math.pi), rest)
        square = builder.fmul(rest, rest)
        sine, cosine = _horner(builder, _SINE, square), _horner(builder, _COSINE, square)
        pair = signed(builder.fmul(sine, rest)), signed(cosine)
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(_vector, 2)(angle), generate


@intrinsic
def exp(_: Any, power: Any) -> Typed:
    """Of powers clamped to +-20, to about 3e-6: take off whole octaves, which are the exponent."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        clamped = call(builder, "minnum", args[0], _constant(20))
        clamped = call(builder, "maxnum", clamped, _constant(-20))
        shifted = call(builder, "fmuladd", clamped, _constant(1 / math.log(2)), _constant(_ROUNDER))
        octaves = builder.fsub(shifted, _constant(_ROUNDER))
        rest = call(builder, "fmuladd", octaves, _constant(-math.log(2)), clamped)
        value = _horner(builder, [1 / math.factorial(n) for n in range(5, -1, -1)], rest)
        exponent = builder.shl(builder.bitcast(shifted, _INTS), ir.Constant(_INTS, [23] * LANES))
        return builder.bitcast(builder.add(builder.bitcast(value, _INTS), exponent), _FLOATS)

    return _vector(power), generate
