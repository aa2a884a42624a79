"""Small matrices that live in cache, and their products.

A matrix is a record that points into a workspace. Its rows are padded with zeros to whole vectors
and its row count to a multiple of four, so no loop here has a ragged end.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from undula.kernels import simd
from undula.kernels.simd import FLOAT, INT64, LANES, Typed, address, load, routine, shuffle, store

MATRIX = np.dtype([(name, np.int64) for name in ("address", "rows", "columns", "stride")])
Matrix = Any
"""A record of the dtype MATRIX."""

# How a product meets what its output holds. Numba would compile a copy for each Python literal.
SET, ADD, MULTIPLY = np.arange(3, dtype=np.int64)


def _registers() -> tuple[int, int]:
    """Floats in a vector register, and the number of such registers, where Numba compiles for."""
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    if "+avx512f" in features:
        return 16, 32
    if "+avx" in features:
        return 8, 16
    return 4, 16 if "+sse2" in features else 32


WIDTH, _REGISTERS = _registers()
# The largest blocks of sums that leave a few registers for the operands.
_BLOCK_VECTORS, _DOT_ROWS = (4, 4) if _REGISTERS == 32 else (2, 2)
_BLOCK_ROWS = 6


@intrinsic
def _pointer(_: Any, location: Any) -> Typed:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.inttoptr(args[0], FLOAT.as_pointer())

    return simd.type_of_pointer(types.int64), generate


@routine
def row(matrix: Matrix, index: int) -> Any:
    """A pointer to the start of a row."""
    return _pointer(matrix.address + 4 * index * matrix.stride)


@routine
def tail(array: np.ndarray, start: int) -> Any:
    """A pointer into a float32 array."""
    return _pointer(array.ctypes.data + 4 * start)


class _Emitter:
    """Shorthand for the LLVM code of blocked products, whose sums stay in registers."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def index(self, first: ir.Value, offset: int, stride: ir.Value, rest: ir.Value) -> ir.Value:
        """(first + offset) * stride + rest"""
        b = self.builder
        return b.add(b.mul(b.add(first, INT64(offset)), stride), rest)

    def read(self, pointer: ir.Value, index: ir.Value, width: int = WIDTH) -> ir.Value:
        return self.builder.load(address(self.builder, pointer, index, width), align=4)

    def write(self, pointer: ir.Value, index: ir.Value, value: ir.Value) -> None:
        self.builder.store(value, address(self.builder, pointer, index, value.type.count), align=4)

    def sums(self, rows: int, columns: int) -> list[list[ir.Value]]:
        zero = ir.Constant(ir.VectorType(FLOAT, WIDTH), None)
        slot = partial(cgutils.alloca_once_value, self.builder, zero)
        return [[slot() for _ in range(columns)] for _ in range(rows)]

    def accumulate(self, sums: list[ir.Value], left: ir.Value, rights: list[ir.Value]) -> None:
        b = self.builder
        for slot, right in zip(sums, rights, strict=True):
            b.store(simd.call(b, "fmuladd", left, right, b.load(slot)), slot)

    def blocks(self, count: ir.Value, sizes: list[int]) -> Any:
        """Cover range(count) with loops over blocks of each size in turn: yields (start, size)."""
        b, start = self.builder, INT64(0)
        for size in sizes:
            stop = b.sub(count, b.urem(b.sub(count, start), INT64(size)))
            with cgutils.for_range_slice(b, start, stop, INT64(size)) as (first, _):
                yield first, size
            start = stop

    def totals(self, vectors: list[ir.Value]) -> ir.Value:
        """One vector of the lane sums of many, by halving: far cheaper than summing each."""
        b, group = self.builder, WIDTH
        while group > 1:
            count = vectors[0].type.count
            pairs = list(zip(vectors[::2], vectors[1::2] or vectors, strict=True))
            lanes = range(count * min(len(vectors), 2))
            group //= 2
            low, high = ([i for i in lanes if i // group % 2 == half] for half in (0, 1))
            vectors = [b.fadd(shuffle(b, *p, low), shuffle(b, *p, high)) for p in pairs]
        while len(vectors) > 1:
            lanes = range(2 * vectors[0].type.count)
            pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
            vectors = [shuffle(b, *pair, list(lanes)) for pair in pairs]
        return vectors[0]


@intrinsic
def _product(_: Any, out: Any, a: Any, b: Any, sizes: Any) -> Typed:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        (out, a, b), sizes = args[:3], cgutils.unpack_tuple(builder, args[3])
        rows, columns, depth, out_stride, a_row, a_column, b_stride, mode = sizes
        emit = _Emitter(builder)
        widest = WIDTH * _BLOCK_VECTORS
        widths = [width for width in (64, 32, 16) if width < widest]
        for j, width in emit.blocks(columns, [widest, *widths]):
            starts = [builder.add(j, INT64(offset)) for offset in range(0, width, WIDTH)]
            for i, height in emit.blocks(rows, [_BLOCK_ROWS, 4, 2, 1]):
                sums = emit.sums(height, len(starts))
                with cgutils.for_range(builder, depth) as loop:
                    k = loop.index
                    rights = [emit.read(b, emit.index(k, 0, b_stride, start)) for start in starts]
                    for r in range(height):
                        at = emit.index(i, r, a_row, builder.mul(k, a_column))
                        left = simd.broadcast(builder, builder.load(builder.gep(a, [at])), WIDTH)
                        emit.accumulate(sums[r], left, rights)
                cells = [
                    (emit.index(i, r, out_stride, start), builder.load(slot))
                    for r in range(height)
                    for start, slot in zip(starts, sums[r], strict=True)
                ]
                for case, meet in ((SET, None), (ADD, builder.fadd), (MULTIPLY, builder.fmul)):
                    with builder.if_then(builder.icmp_signed("==", mode, INT64(int(case)))):
                        for at, value in cells:
                            emit.write(out, at, meet(value, emit.read(out, at)) if meet else value)

    return types.void(out, a, b, types.UniTuple(types.int64, 8)), generate


@intrinsic
def _dots(_: Any, out: Any, a: Any, b: Any, sizes: Any) -> Typed:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        (out, a, b), sizes = args[:3], cgutils.unpack_tuple(builder, args[3])
        rows, columns, depth, out_stride, a_stride, b_stride, mode = sizes
        emit = _Emitter(builder)
        adding = builder.icmp_signed("==", mode, INT64(int(ADD)))
        for j, _ in emit.blocks(columns, [4]):
            for i, height in emit.blocks(rows, [n for n in (4, 2, 1) if n <= _DOT_ROWS]):
                sums = emit.sums(height, 4)
                for k, _ in emit.blocks(depth, [WIDTH]):
                    rights = [emit.read(b, emit.index(j, c, b_stride, k)) for c in range(4)]
                    for r in range(height):
                        left = emit.read(a, emit.index(i, r, a_stride, k))
                        emit.accumulate(sums[r], left, rights)
                block = emit.totals([builder.load(slot) for line in sums for slot in line])
                for r in range(height):
                    at = emit.index(i, r, out_stride, j)
                    value = shuffle(builder, block, block, [*range(4 * r, 4 * r + 4)])
                    summed = builder.fadd(value, emit.read(out, at, 4))
                    emit.write(out, at, builder.select(adding, summed, value))

    return types.void(out, a, b, types.UniTuple(types.int64, 7)), generate


@routine
def padded(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@routine
def _multiply(out: Matrix, a: Matrix, b: Matrix, rows: int, steps: Any, mode: int) -> None:
    columns = padded(b.columns, LANES)
    sizes = (rows, columns, b.rows, out.stride, steps[0], steps[1], b.stride, mode)
    _product(row(out, 0), row(a, 0), row(b, 0), sizes)


@routine
def a_b(out: Matrix, a: Matrix, b: Matrix, mode: int) -> None:
    """out = a b, from as many rows of `a` as `out` has."""
    _multiply(out, a, b, out.rows, (a.stride, 1), mode)


@routine
def at_b(out: Matrix, a: Matrix, b: Matrix, mode: int) -> None:
    """out = a^T b"""
    _multiply(out, a, b, a.columns, (1, a.stride), mode)


@routine
def a_bt(out: Matrix, a: Matrix, b: Matrix, mode: int) -> None:
    """out = a b^T, with the mode SET or ADD."""
    columns, depth = padded(b.rows, 4), padded(b.columns, LANES)
    sizes = (a.rows, columns, depth, out.stride, a.stride, b.stride, mode)
    _dots(row(out, 0), row(a, 0), row(b, 0), sizes)


@routine
def scale(matrix: Matrix, factor: float) -> None:
    values = row(matrix, 0)
    for i in range(0, matrix.rows * matrix.stride, LANES):
        store(values, i, load(values, i) * factor)
