"""Quadratic B-splines on a sparse grid: evaluating and subdividing them.

A *grid* is (index, values). `values` (rows, 8, 8, 8) has bricks of coefficients, one for each
*node*, and `index` has the row of each of the grid's bricks. Past an end, the last node repeats.
"""

from typing import Any

import numpy as np

from undula.kernels.compiling import entry_point
from undula.kernels.simd import inlined, pointer, routine

SIDE, VOLUME = 8, 512
LOW, HIGH = 0, 1
"""The two rows that are shared: all at the least value, and all at the greatest."""
GRAIN = 4096
"""Stored coefficients are whole multiples of its inverse, on which float32 is exact."""


@inlined
def _split(index: Any, axis: int, node: int) -> tuple[int, int]:
    """What a node's place along an axis adds to its brick's number, and to its own in the brick."""
    node, (_, b, c) = min(max(node, 0), 8 * index.shape[axis] - 1), index.shape
    return (node >> 3) * (b * c, c, 1)[axis], (node & 7) << 3 * (2 - axis)


@inlined
def _joined(index: Any, x: Any, y: Any, z: Any) -> int:
    return pointer(index)[x[0] + y[0] + z[0]] * VOLUME + (x[1] + y[1] + z[1])


@inlined
def address(index: Any, x: int, y: int, z: int) -> int:
    """Of a node, in the flat values."""
    return _joined(index, _split(index, 0, x), _split(index, 1, y), _split(index, 2, z))


@routine
def copy_window(grid: Any, x: int, y: int, z: int, side: int, out: Any) -> None:
    """The cube of nodes from (x, y, z) on."""
    for i in range(side):
        for j in range(side):
            for k in range(side):
                found = pointer(grid[1])[address(grid[0], x + i, y + j, z + k)]
                out[(i * side + j) * side + k] = found


@inlined
def _nearest(position: float) -> Any:
    node = np.floor(position + 0.5) if abs(position) < 1e9 else 0.0
    return np.int64(node), position - node


@inlined
def _basis(t: float, order: int) -> tuple[float, float, float]:
    """The weights of the nearest node and its neighbours, or a derivative of them."""
    if order == 0:
        return 0.5 * (0.5 - t) ** 2, 0.75 - t * t, 0.5 * (0.5 + t) ** 2
    if order == 1:
        return t - 0.5, -2 * t, t + 0.5
    return (1.0, -2.0, 1.0) if order == 2 else (0.0, 0.0, 0.0)


@inlined
def _dot(a: Any, b: Any) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _three(index: Any, axis: int, node: int) -> Any:
    return _split(index, axis, node - 1), _split(index, axis, node), _split(index, axis, node + 1)


@inlined
def _line(grid: Any, x: Any, y: Any, zs: Any) -> Any:
    index, values = grid[0], pointer(grid[1])
    first, last = _joined(index, x, y, zs[0]), _joined(index, x, y, zs[2])
    return values[first], values[_joined(index, x, y, zs[1])], values[last]


@inlined
def _plane(grid: Any, x: Any, ys: Any, zs: Any) -> Any:
    return _line(grid, x, ys[0], zs), _line(grid, x, ys[1], zs), _line(grid, x, ys[2], zs)


@inlined
def _cube(grid: Any, x: int, y: int, z: int) -> Any:
    """The 27 coefficients around a node. It has no branch, so that their loads overlap."""
    xs, ys, zs = _three(grid[0], 0, x), _three(grid[0], 1, y), _three(grid[0], 2, z)
    return _plane(grid, xs[0], ys, zs), _plane(grid, xs[1], ys, zs), _plane(grid, xs[2], ys, zs)


@inlined
def _over_plane(plane: Any, v: Any, w: Any) -> float:
    return _dot((_dot(plane[0], w), _dot(plane[1], w), _dot(plane[2], w)), v)


@inlined
def _over_cube(cube: Any, u: Any, v: Any, w: Any) -> float:
    a, b, c = cube
    return _dot((_over_plane(a, v, w), _over_plane(b, v, w), _over_plane(c, v, w)), u)


@inlined
def jet(cube: Any, u: float, v: float, w: float) -> Any:
    """The value and the slopes, at an offset from the middle one of 27 coefficients."""
    a, b, c = _basis(u, 0), _basis(v, 0), _basis(w, 0)
    return _over_cube(cube, a, b, c), (
        _over_cube(cube, _basis(u, 1), b, c),
        _over_cube(cube, a, _basis(v, 1), c),
        _over_cube(cube, a, b, _basis(w, 1)),
    )


@inlined
def value_and_slopes(grid: Any, point: Any) -> Any:
    (x, u), (y, v), (z, w) = _nearest(point[0]), _nearest(point[1]), _nearest(point[2])
    return jet(_cube(grid, x, y, z), u, v, w)


@inlined
def nearest_node(point: Any) -> Any:
    """Rounding towards zero does no harm, as negative nodes are clamped."""
    return np.int64(point[0] + 0.5), np.int64(point[1] + 0.5), np.int64(point[2] + 0.5)


@entry_point
def evaluate(grid: Any, points: Any, orders: Any, out: Any) -> None:
    """Partial derivatives (n, orders), at points in units of nodes."""
    for n in range(len(points)):
        (x, u), (y, v), (z, w) = (
            _nearest(points[n, 0]),
            _nearest(points[n, 1]),
            _nearest(points[n, 2]),
        )
        cube = _cube(grid, x, y, z)
        for m in range(len(orders)):
            i, j, k = orders[m, 0], orders[m, 1], orders[m, 2]
            out[n, m] = _over_cube(cube, _basis(u, i), _basis(v, j), _basis(w, k))


@entry_point
def on_lattice(grid: Any, xs: Any, ys: Any, zs: Any, out: Any) -> None:
    """Values, except that a point in a shared brick gets that brick's, whatever lies beside it."""
    for i in range(len(xs)):
        for j in range(len(ys)):
            (x, u), (y, v) = _nearest(xs[i]), _nearest(ys[j])
            a, b = _basis(u, 0), _basis(v, 0)
            for k in range(len(zs)):
                z, w = _nearest(zs[k])
                at = address(grid[0], x, y, z)
                if at < 2 * VOLUME:
                    out[i, j, k] = pointer(grid[1])[at]
                else:
                    out[i, j, k] = _over_cube(_cube(grid, x, y, z), a, b, _basis(w, 0))


@entry_point
def repair(grid: Any, numbers: Any, nodes: Any, signs: Any, step: float, margin: float) -> int:
    """Where the function lacks its sign by `margin`, add whole steps to the node's coefficient.

    `numbers` counts them. It returns how many nodes it changed.
    """
    changed, values, basis = 0, pointer(grid[1]), _basis(0.0, 0)
    for n in range(len(nodes)):
        x, y, z = nodes[n, 0], nodes[n, 1], nodes[n, 2]
        lack = margin - signs[n] * _over_cube(_cube(grid, x, y, z), basis, basis, basis)
        at = address(grid[0], x, y, z)
        room = np.floor((values[HIGH * VOLUME] - signs[n] * values[at]) / step)
        count = min(np.ceil(lack / (0.75**3 * step)), room)
        if count > 0:
            values[at] += signs[n] * count * step
            pointer(numbers[1])[address(numbers[0], x, y, z)] += signs[n] * count
            changed += 1
    return changed


@entry_point
def stencils(index: Any, points: Any, order: Any, addresses: Any, weights: Any) -> None:
    """The 27 coefficients that a partial derivative reads at each point, and their weights."""
    for n in range(len(points)):
        (x, u), (y, v), (z, w) = (
            _nearest(points[n, 0]),
            _nearest(points[n, 1]),
            _nearest(points[n, 2]),
        )
        a, b, c = _basis(u, order[0]), _basis(v, order[1]), _basis(w, order[2])
        for i in range(3):
            for j in range(3):
                for k in range(3):
                    addresses[n, 9 * i + 3 * j + k] = address(
                        index, x + i - 1, y + j - 1, z + k - 1
                    )
                    weights[n, 9 * i + 3 * j + k] = a[i] * b[j] * c[k]


@routine
def _halve(source: Any, count: int, width: int, out: Any) -> None:
    """Chaikin's rule: from (count, 6, width) to four times the (count, 8, width) between them."""
    for n in range(count):
        for i in range(SIDE):
            own = (6 * n + 1 + (i >> 1)) * width
            other = own + (width if i & 1 else -width)
            for m in range(width):
                out[(SIDE * n + i) * width + m] = (
                    np.float32(3) * source[own + m] + source[other + m]
                )


@entry_point
def subdivide(grid: Any, places: Any, scratch: Any, index: Any, out: Any) -> int:
    """Twice the same function, on nodes half as far apart, within the shared rows' values.

    Node i becomes 2 i - 2 and 2 i - 1. It writes the bricks at `places` into `index` and `out`,
    and returns how many rows are used.
    """
    count, deep = 2, grid[1][HIGH, 0, 0, 0]
    one, two = pointer(scratch[0]), pointer(scratch[1])
    for n in range(len(places)):
        x, y, z = places[n, 0], places[n, 1], places[n, 2]
        copy_window(grid, 4 * x, 4 * y, 4 * z, np.int64(6), one)
        lows = highs = 0
        for m in range(216):
            lows, highs = lows + (2 * one[m] <= -deep), highs + (2 * one[m] >= deep)
        if lows == 216 or highs == 216:
            index[x, y, z] = HIGH if highs else LOW
            continue
        _halve(one, np.int64(36), np.int64(1), two)
        _halve(two, np.int64(6), np.int64(8), one)
        _halve(one, np.int64(1), np.int64(64), two)
        brick, lows, highs = pointer(out[count]), 0, 0
        for m in range(VOLUME):
            value = np.floor(two[m] * np.float32(GRAIN / 32) + np.float32(0.5)) / np.float32(GRAIN)
            brick[m] = min(max(value, -deep), deep)
            lows, highs = lows + (value <= -deep), highs + (value >= deep)
        index[x, y, z] = LOW if lows == VOLUME else HIGH if highs == VOLUME else count
        count += max(lows, highs) < VOLUME
    return count
