"""Signed distances in the B-splines of `bricks`: building them from points, and reading them."""

from typing import Any

import numpy as np

from undula.kernels.bricks import HIGH, LOW, VOLUME, copy_window, jet
from undula.kernels.compiling import entry_point
from undula.kernels.simd import inlined, pointer, prefetch

WIDE = 10
"""The side of a brick with its apron, which repeats one layer of its neighbours' nodes."""
MARGIN = 0.9
"""In nodes: the most by which a distance differs from that of the nearest node."""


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
                        # Every node is written: a masked store is slow on some processors.
                        old = plane[m]
                        sign = height if square < abs(old) else old
                        plane[m] = np.copysign(min(square, abs(old)), sign)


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


@entry_point
def add_aprons(grid: Any, places: Any, out: Any) -> None:
    """Copy the bricks at `places` with their aprons, so that a query reads only one."""
    for n in range(len(places)):
        x, y, z = 8 * places[n, 0] - 1, 8 * places[n, 1] - 1, 8 * places[n, 2] - 1
        copy_window(grid, x, y, z, np.int64(WIDE), pointer(out[n]))


@inlined
def _located(points: Any, n: int, first: int, scale: float) -> Any:
    x, y, z = points[3 * n] - first, points[3 * n + 1] - first, points[3 * n + 2] - first
    return x * scale, y * scale, z * scale


@inlined
def _address(index: Any, point: Any) -> int:
    """Of the nearest node, in bricks with aprons."""
    brick = within = 0
    for axis in range(3):
        node = int(min(max(0.0, point[axis] + 0.5), 8 * index.shape[axis] - 1.0))
        brick, within = brick * index.shape[axis] + (node >> 3), within * WIDE + (node & 7) + 1
    return pointer(index)[brick] * WIDE**3 + within


@inlined
def _line(values: Any, at: int) -> Any:
    return values[at - 1], values[at], values[at + 1]


@inlined
def _plane(values: Any, at: int) -> Any:
    return _line(values, at - WIDE), _line(values, at), _line(values, at + WIDE)


@inlined
def _offset(position: float) -> float:
    return position - np.floor(position + 0.5)


@entry_point
def blend(grid: Any, points: Any, spacing: float, first: int, fade: Any, work: Any) -> int:
    """Add one level of distances to some points' `sums`, and keep those that want a coarser one.

    Rows of `sums`, and of the `weights` that are left, have a value and perhaps its gradient.
    This level's weight falls to zero where its value, in nodes, goes through the range `fade`.
    """
    (start, end), steepness = fade, 1 / (fade[1] - fade[0])
    (sums, weights, lists, count), scale, left, found = work, 1 / spacing, 0, 0
    active, near, addresses = pointer(lists[0]), pointer(lists[1]), pointer(lists[2])
    values, flat, columns = pointer(grid[1]), pointer(points), sums.shape[1]
    # In loops as short as these, the cache misses of many points overlap. As one, it is far slower.
    for place in range(count):
        addresses[place] = _address(grid[0], _located(flat, active[place], first, scale))
    for place in range(count):
        near[place] = abs(values[addresses[place]]) <= end + MARGIN
    for place in range(count):
        reached, near[found], addresses[found] = near[place], active[place], addresses[place]
        found += reached
    for place in range(found):
        n, at, ahead = near[place], addresses[place], addresses[min(place + 8, found - 1)]
        for i in range(9):  # In each plane, its first node, its middle one and its last.
            prefetch(values, ahead + (i // 3 - 1) * WIDE**2 + (i % 3 - 1) * (WIDE + 1))
        cube = _plane(values, at - WIDE**2), _plane(values, at), _plane(values, at + WIDE**2)
        x, y, z = _located(flat, n, first, scale)
        value, slopes = jet(cube, _offset(x), _offset(y), _offset(z))
        out, weight = pointer(sums[n]), pointer(weights[n])
        t = min(max((abs(value) - start) * steepness, 0.0), 1.0)
        passed, whole, distance = t * t * (3 - 2 * t), weight[0], value * spacing
        if columns > 1:
            rate = np.copysign(6 * t * (1 - t) * steepness * scale, value)
            for axis in range(3):
                before, slope = weight[1 + axis], whole * slopes[axis]
                weight[1 + axis] = after = before * passed + rate * slope
                out[1 + axis] += (before - after) * distance + (1 - passed) * slope
        out[0], weight[0] = out[0] + whole * (1 - passed) * distance, whole * passed
    for place in range(count):
        n = active[left] = active[place]
        left += pointer(weights)[columns * n] > 0
    return left
