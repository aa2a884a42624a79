"""Signed distances in the B-splines of `bricks`: building them from points, and reading them."""

from typing import Any

import numpy as np

from undula.kernels.bricks import (
    HIGH,
    LOW,
    VOLUME,
    address,
    nearest_node,
    prefetch_cube,
    value_and_slopes,
)
from undula.kernels.compiling import entry_point
from undula.kernels.simd import inlined, pointer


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
        x, y, z = nearest_node(_located(flat, n, first, scale))
        reached = address(grid[0], x, y, z) >= 2 * VOLUME
        left, found = left + (not reached), found + reached
    for place in range(found):
        x, y, z = nearest_node(_located(flat, near[min(place + 6, found - 1)], first, scale))
        prefetch_cube(grid, x, y, z)
        n = active[left] = near[place]
        point, state = _located(flat, n, first, scale), pointer(states[n])
        x, y, z = nearest_node(point)
        if abs(values[address(grid[0], x, y, z)]) > end + 0.9:
            left += 1
            continue
        (value, slopes), weight = value_and_slopes(grid, point), state[4]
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
