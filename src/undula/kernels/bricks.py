"""Quadratic B-splines on a sparse grid: evaluating, subdividing, and distances from points.

A *grid* is (index, values). `values` (rows, 8, 8, 8) has bricks of coefficients, one for each
*node*, and `index` has the row of each of the grid's bricks. Past an end, the last node repeats.
"""

from typing import Any

import numpy as np

from undula.kernels.compiling import entry_point
from undula.kernels.simd import inlined, pointer, prefetch, routine

SIDE, VOLUME = 8, 512
LOW, HIGH = 0, 1
"""The two rows that are shared: all at the least value, and all at the greatest."""
GRAIN = 4096
"""Stored coefficients are whole multiples of its inverse, on which float32 is exact."""


@inlined
def address(index: Any, x: int, y: int, z: int) -> int:
    """Of a node, in the flat values."""
    a, b, c = index.shape
    x, y, z = min(max(x, 0), 8 * a - 1), min(max(y, 0), 8 * b - 1), min(max(z, 0), 8 * c - 1)
    row = pointer(index)[((x >> 3) * b + (y >> 3)) * c + (z >> 3)]
    return row * VOLUME + ((x & 7) << 6 | (y & 7) << 3 | z & 7)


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
def _line(grid: Any, x: int, y: int, z: int) -> Any:
    index, values = grid[0], pointer(grid[1])
    at = address(index, x, y, z)
    if 0 < at & 7 < 7:
        return _row(values, at)
    return values[address(index, x, y, z - 1)], values[at], values[address(index, x, y, z + 1)]


@inlined
def _row(values: Any, at: int) -> Any:
    return values[at - 1], values[at], values[at + 1]


@inlined
def _plane(grid: Any, x: int, y: int, z: int) -> Any:
    at, values = address(grid[0], x, y, z), pointer(grid[1])
    if 0 < at & 7 < 7 and 0 < at >> 3 & 7 < 7:
        return _row(values, at - SIDE), _row(values, at), _row(values, at + SIDE)
    return _line(grid, x, y - 1, z), _line(grid, x, y, z), _line(grid, x, y + 1, z)


@inlined
def _cube(grid: Any, x: int, y: int, z: int) -> Any:
    return _plane(grid, x - 1, y, z), _plane(grid, x, y, z), _plane(grid, x + 1, y, z)


@inlined
def _over_plane(plane: Any, v: Any, w: Any) -> float:
    return _dot((_dot(plane[0], w), _dot(plane[1], w), _dot(plane[2], w)), v)


@inlined
def _over_cube(cube: Any, u: Any, v: Any, w: Any) -> float:
    a, b, c = cube
    return _dot((_over_plane(a, v, w), _over_plane(b, v, w), _over_plane(c, v, w)), u)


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


@inlined
def _span(position: float, reach: float, count: int) -> Any:
    return max(np.int64(np.ceil(position - reach)), 0), min(
        np.int64(position + reach), 8 * count - 1
    )


@entry_point
def splat(grid: Any, points: Any, normals: Any, reach: float, aside: float) -> None:
    """Give each node its squared distance from the nearest point, signed by that point's normal.

    A point stands for a disc of radius `aside`. With no values, it marks the bricks within reach.
    """
    index, values = grid
    for n in range(len(points)):
        px, py, pz = points[n, 0], points[n, 1], points[n, 2]
        nx, ny, nz = normals[n, 0], normals[n, 1], normals[n, 2]
        (x0, x1), (y0, y1) = _span(px, reach, index.shape[0]), _span(py, reach, index.shape[1])
        z0, z1 = _span(pz, reach, index.shape[2])
        for y in range(y0 >> 3, (y1 >> 3) + 1):
            for z in range(z0 >> 3, (z1 >> 3) + 1):
                top, left = np.float32(8 * y) - py, np.float32(8 * z) - pz
                gap = max(top, -7 - top, 0) ** 2 + max(left, -7 - left, 0) ** 2
                for x in range(x0, x1 + 1):
                    dx = np.float32(x) - px
                    if gap + dx * dx > reach * reach:
                        continue
                    if not len(values):
                        index[x >> 3, y, z] = 1
                        continue
                    plane = pointer(values[index[x >> 3, y, z], x & 7])
                    rest = dx * dx - np.float32(aside * aside)
                    for m in range(64):
                        dy, dz = (
                            top + np.float32(np.int32(m >> 3)),
                            left + np.float32(np.int32(m & 7)),
                        )
                        height = dx * nx + dy * ny + dz * nz
                        square = max(height * height, rest + dy * dy + dz * dz)
                        nearer = square < abs(plane[m])
                        plane[m] = np.copysign(square, height) if nearer else plane[m]


@entry_point
def sign_roots(grid: Any, voxels: Any, spacing: int, first: int, doubt: float) -> None:
    """From `splat`'s squares to distances, which are positive at the cells that are inside.

    Node i lies at or next to cell `first + spacing * i`. Within `doubt` of zero, a sign stays.
    """
    (index, values), (rows, cells) = grid, voxels
    for place in np.ndindex(index.shape):
        row = index[place]
        for m in range(VOLUME if row > HIGH else 1):
            x = first + spacing * (8 * place[0] + (m >> 6))
            y = first + spacing * (8 * place[1] + (m >> 3 & 7))
            z = first + spacing * (8 * place[2] + (m & 7))
            inside = min(x, y, z) >= 0 and x >> 4 < rows.shape[0] and y >> 4 < rows.shape[1]
            inside = inside and z >> 4 < rows.shape[2]
            inside = inside and cells[rows[x >> 4, y >> 4, z >> 4], x & 15, y & 15, z & 15]
            if row <= HIGH:
                index[place] = HIGH if inside else LOW
                continue
            brick = pointer(values[row])
            root = np.sqrt(abs(brick[m]))
            brick[m] = root if (brick[m] > 0 if root < doubt else inside) else -root


@inlined
def _located(points: Any, n: int, first: int, scale: float) -> Any:
    x, y, z = points[3 * n] - first, points[3 * n + 1] - first, points[3 * n + 2] - first
    return x * scale, y * scale, z * scale


@inlined
def _nearest_node(point: Any) -> Any:
    """Rounding towards zero does no harm, as negative nodes are clamped."""
    return np.int64(point[0] + 0.5), np.int64(point[1] + 0.5), np.int64(point[2] + 0.5)


@entry_point
def blend(grid: Any, points: Any, spacing: float, first: int, fade: Any, work: Any) -> int:
    """Add one level of distances to some points' `state`, and keep those that want a coarser one.

    A row has the distance so far with its gradient, then the weight that is left with its gradient.
    This level's weight falls to zero where its value, in nodes, goes through the range `fade`.
    """
    (start, end), steepness = fade, 1 / (fade[1] - fade[0])
    (states, lists, count), scale, left, found = work, 1 / spacing, 0, 0
    values, flat, active, near = (
        pointer(grid[1]),
        pointer(points),
        pointer(lists[0]),
        pointer(lists[1]),
    )
    for place in range(count):  # Without a branch, so that the loads overlap.
        n = active[left] = near[found] = active[place]
        x, y, z = _nearest_node(_located(flat, n, first, scale))
        reached = address(grid[0], x, y, z) >= 2 * VOLUME
        left, found = left + (not reached), found + reached
    for place in range(found):
        x, y, z = _nearest_node(_located(flat, near[min(place + 6, found - 1)], first, scale))
        for i in range(-1, 2):
            prefetch(values, address(grid[0], x + i, y - 1, z - 1))
            prefetch(values, address(grid[0], x + i, y + 1, z + 1))
        n = active[left] = near[place]
        point, state = _located(flat, n, first, scale), pointer(states[n])
        (x, u), (y, v), (z, w) = _nearest(point[0]), _nearest(point[1]), _nearest(point[2])
        if abs(values[address(grid[0], x, y, z)]) > end + 0.9:
            left += 1
            continue
        cube, a, b, c = _cube(grid, x, y, z), _basis(u, 0), _basis(v, 0), _basis(w, 0)
        value, weight = _over_cube(cube, a, b, c), state[4]
        slopes = (
            _over_cube(cube, _basis(u, 1), b, c),
            _over_cube(cube, a, _basis(v, 1), c),
            _over_cube(cube, a, b, _basis(w, 1)),
        )
        t = min(max((abs(value) - start) * steepness, 0.0), 1.0)
        passed, rate = t * t * (3 - 2 * t), np.copysign(6 * t * (1 - t) * steepness * scale, value)
        for axis in range(3):
            before = state[5 + axis]
            state[5 + axis] = after = before * passed + weight * rate * slopes[axis]
            state[1 + axis] += (before - after) * value * spacing + weight * (1 - passed) * slopes[
                axis
            ]
        state[0], state[4] = state[0] + weight * (1 - passed) * value * spacing, weight * passed
        left += t > 0
    return left
