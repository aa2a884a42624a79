"""The tiled FKAN at scattered points, with its first and second derivatives by forward mode.

A *jet* is a value and its partial derivatives. Entry k is along the axes `pairs[k]`, where -1 is
none: first the value, then each axis, then pairs of axes. A vector holds eight points of one tile,
in float64, and a layer's activations are (entries, features) of those.
"""

import math
from typing import Any

from undula.kernels.compiling import entry_point
from undula.kernels.network import ARC
from undula.kernels.simd import DOUBLE_LANES as LANES
from undula.kernels.simd import inlined, load, pointer, routine, store

_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(8)))
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in reversed(range(9)))
_ROUNDER = 1.5 * 2**52  # Adding it rounds to a whole number.


@inlined
def _sincos(angle: Any) -> tuple[Any, Any]:
    """To about 1e-15: Taylor's series at a quarter of the angle, which is then doubled twice."""
    turns = angle * (0.5 / math.pi)
    quarter = (turns - ((turns + _ROUNDER) - _ROUNDER)) * (math.pi / 2)
    square = quarter * quarter
    sine, cosine = square * _SINE[0] + _SINE[1], square * _COSINE[0] + _COSINE[1]
    for n in range(2, len(_SINE)):
        sine, cosine = sine * square + _SINE[n], cosine * square + _COSINE[n]
    sine, cosine = sine * quarter, cosine * square + 1.0
    for _ in range(2):
        sine, cosine = sine * cosine * 2.0, (cosine - sine) * (cosine + sine)
    return sine, cosine


@routine
def _add_product(out: Any, inputs: Any, weights: Any, rows: int, columns: int) -> None:
    """Add the vectors `inputs` times a matrix to the vectors `out`."""
    matrix, whole = pointer(weights), columns - columns % 4
    for j in range(0, whole, 4):
        at = j * LANES
        a, b = load(out, at), load(out, at + LANES)
        c, d = load(out, at + 2 * LANES), load(out, at + 3 * LANES)
        for i in range(rows):
            x, w = load(inputs, i * LANES), i * columns + j
            a, b = a + x * matrix[w], b + x * matrix[w + 1]
            c, d = c + x * matrix[w + 2], d + x * matrix[w + 3]
        store(out, at, a)
        store(out, at + LANES, b)
        store(out, at + 2 * LANES, c)
        store(out, at + 3 * LANES, d)
    for j in range(whole, columns):
        a = load(out, j * LANES)
        for i in range(rows):
            a = a + load(inputs, i * LANES) * matrix[i * columns + j]
        store(out, j * LANES, a)


@routine
def _start(out: Any, bias: Any, columns: int) -> None:
    """The jets of constants."""
    for k in range(len(out)):
        line = pointer(out[k])
        for j in range(columns):
            value = bias[j] if k == 0 else 0.0
            for lane in range(LANES):
                line[j * LANES + lane] = value


@routine
def _activate(out: Any, angles: Any, pairs: Any, width: int) -> None:
    """The jets of the sines, by the chain rule."""
    for at in range(0, width * LANES, LANES):
        sine, cosine = _sincos(load(angles[0], at))
        store(out[0], at, sine)
        for k in range(1, len(pairs)):
            value = cosine * load(angles[k], at)
            if pairs[k, 1] >= 0:
                first, second = angles[1 + pairs[k, 0]], angles[1 + pairs[k, 1]]
                value = value - sine * load(first, at) * load(second, at)
            store(out[k], at, value)


@routine
def _forward(
    sizes: Any, weights: Any, spans: Any, pairs: Any, x: Any, sums: Any, sines: Any
) -> None:
    """Leave a network's jets at the positions `x` (axes, LANES) in `sums`."""
    axes, at = len(spans), 0
    width, bias = sizes[axes], 2 * sizes[:axes].sum() * sizes[axes]
    _start(sums, weights[bias:], width)
    for axis in range(axes):
        count, speed = sizes[axis], 2 * ARC / (spans[axis, 1] - spans[axis, 0])
        sine, cosine = _sincos((load(x[axis], 0) - spans[axis, 0]) * speed - ARC)
        for k in range(len(pairs) if count else 0):
            order = (pairs[k, 0] == axis) + (pairs[k, 1] == axis)
            if order < (pairs[k, 0] >= 0) + (pairs[k, 1] >= 0):  # The layer is a sum over axes.
                continue
            s, c = sine, cosine
            for n in range(count):
                even, odd, rate = c, s, (n + 1) * speed
                for _ in range(order):
                    even, odd = odd * -rate, even * rate
                store(sines[0], 2 * n * LANES, even)
                store(sines[0], (2 * n + 1) * LANES, odd)
                s, c = s * cosine + c * sine, c * cosine - s * sine
            _add_product(sums[k], sines[0], weights[at:], 2 * count, width)
        at += 2 * count * width
    at += width
    for columns in sizes[axes + 1 :]:
        if columns:
            _activate(sines, sums, pairs, width)
            _start(sums, weights[at + width * columns :], columns)
            for k in range(len(pairs)):
                _add_product(sums[k], sines[k], weights[at:], width, columns)
            at, width = at + (width + 1) * columns, columns


@routine
def _fade(x: float, span: Any, order: int) -> float:
    """A derivative of `Span.fade`. A tile's two ramps never meet."""
    for side in range(2):
        slope = (0.5 - side) / span[2 + side]
        t = (x - span[side]) * slope
        if span[2 + side] and t < 1:
            if order == 0:
                return t * t * t * (10 + t * (6 * t - 15))
            both = 30 * t * (1 - t) * slope
            return both * (t * (1 - t) if order == 1 else (2 - 4 * t) * slope)
    return 0 * x + (order == 0)


@entry_point
def add_jets(points: Any, members: Any, tiles: Any, pairs: Any, scratch: Any, out: Any) -> None:
    """Add the faded jets of tiles to `out` (n, entries, components).

    `members` is the tiles' numbers, and the points' rows with the ends of each tile's. `tiles` is
    the weights and where each tile's start; each tile's harmonics and its layers' outputs, padded
    with zeros; and its spans (axes, 4) as low, high, before and after.
    """
    (numbers, ends, rows), (weights, starts, sizes, spans) = members, tiles
    x, sums, sines, fades = scratch
    for index, tile in enumerate(numbers):
        own, span = weights[starts[tile] :], spans[tile]
        for first in range(ends[index], ends[index + 1], LANES):
            count = min(LANES, ends[index + 1] - first)
            for lane in range(count):
                for axis in range(len(span)):
                    x[axis, lane] = points[rows[first + lane], axis]
            _forward(sizes[tile], own, span, pairs, x, sums, sines)
            for lane in range(count):
                row = rows[first + lane]
                for k in range(len(pairs)):
                    i, j, fades[k] = pairs[k, 0], pairs[k, 1], 1.0
                    for axis in range(len(span)):
                        fades[k] *= _fade(x[axis, lane], span[axis], (i == axis) + (j == axis))
                    for component in range(out.shape[2]):  # The product rule.
                        at = component * LANES + lane
                        value = fades[0] * sums[k, at] + (fades[k] * sums[0, at] if k else 0.0)
                        if j >= 0:
                            value += fades[1 + i] * sums[1 + j, at] + fades[1 + j] * sums[1 + i, at]
                        out[row, k, component] += value
