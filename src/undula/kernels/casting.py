"""Casting parallel rays at the zeros of a B-spline. The viewer's shape.frag is its twin."""

from typing import Any

import numpy as np

from undula.kernels.bricks import VOLUME, address, nearest_node, value_and_slopes
from undula.kernels.compiling import entry_point
from undula.kernels.simd import inlined, pointer


@inlined
def _through(origin: Any, way: Any, low: Any, high: Any) -> tuple[float, float, int]:
    """Where a ray enters and leaves a box, and the axis of the face that it enters by."""
    enter, leave, face = -np.inf, np.inf, 0
    for axis in range(3):
        a, b = (low[axis] - origin[axis]) / way[axis], (high[axis] - origin[axis]) / way[axis]
        if min(a, b) > enter:
            enter, face = min(a, b), axis
        leave = min(leave, max(a, b))
    return enter, leave, face


@inlined
def _meet(grid: Any, origin: Any, way: Any, box: Any, normal: Any) -> float:
    start, end, face = _through(origin, way, box[0], box[1])
    t = outside = inside = start
    refinements = 0
    while t < end:
        point = origin[0] + t * way[0], origin[1] + t * way[1], origin[2] + t * way[2]
        x, y, z = nearest_node(point)
        at = address(grid[0], x, y, z)
        # Far from the surface, one coefficient says how far the ray may go.
        stride = -1 - pointer(grid[1])[at]
        if not refinements and stride >= 0.5:
            low = (x & ~7) - 0.5, (y & ~7) - 0.5, (z & ~7) - 0.5
            across = _through(point, way, low, (low[0] + 8, low[1] + 8, low[2] + 8))[1]
            outside, t = t, t + (max(across, 0) + 0.01 if at < VOLUME else min(stride, 1.5))
            continue
        value, (u, v, w) = value_and_slopes(grid, point)
        if value > 0 and t == start:
            normal[0], normal[1], normal[2] = face == 0, face == 1, face == 2
            return t
        rise = u * way[0] + v * way[1] + w * way[2]
        newton = -value / rise if rise > 1e-6 else 1e6
        outside, inside = (outside, t) if value > 0 else (t, inside)
        if value > 0 or refinements:  # The surface is between the two.
            refinements += 1
            if abs(newton) < 0.002 or refinements > 12:
                normal[0], normal[1], normal[2] = u, v, w
                return t
            t = t + newton if outside < t + newton < inside else (outside + inside) / 2
        else:
            clear = -value / max(np.sqrt(u * u + v * v + w * w), 1)
            t += min(max(clear, min(newton + 0.02, 0.3), 0.02), 1)
    return np.nan


@entry_point
def cast(grid: Any, origins: Any, way: Any, box: Any, depths: Any, normals: Any) -> None:
    """How far along each whole line the spline first turns positive within a box (2, 3), or NaN.

    All are in nodes, and no part of `way` is zero. A normal has any length, and faces either way.
    """
    for n in range(len(origins)):
        depths[n] = _meet(grid, pointer(origins[n]), way, box, pointer(normals[n]))
