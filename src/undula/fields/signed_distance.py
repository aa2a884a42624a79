"""The distance from a shape's surface, anywhere. It is derived from the surface, and not stored.

Points of the surface give exact distances to the nodes around them, on levels whose nodes are each
twice as far apart. A query reads the finest level that reaches it, and fades into the next.
"""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np

from undula.blas import one_blas_thread
from undula.errors import UndulaError
from undula.fields.arrays import scaled
from undula.fields.bricks import Bricks
from undula.fields.distances import SIDE, Sampler
from undula.fields.rendering import default_threads, in_parallel
from undula.geometry.voxels import Voxels
from undula.kernels.distances import MARGIN, WIDE, add_aprons, blend
from undula.signals import Grid

DEPTHS, FAR_DEPTH = (6, 7, 8, 10, 12), 18
"""How far each level reaches, in its nodes; and those with at most 32 nodes along the box."""
SPARE = 2
"""Nodes of that reach which a spline reads beyond a point."""
CHUNK = 1 << 15


class SignedDistance:
    def __init__(self, sampler: Sampler, shape: tuple[int, ...]) -> None:
        threads, corners = (
            default_threads(),
            [*itertools.product(*(range(0, n, SIDE) for n in shape))],
        )
        with one_blas_thread():
            blocks = in_parallel(partial(_scan, sampler, shape), corners, threads)
        voxels = Voxels.from_blocks(
            shape, zip(corners, (cells for cells, _ in blocks), strict=True)
        )
        discs = np.concatenate([found for _, found in blocks])
        del blocks
        if not len(discs):
            raise UndulaError("The shape is empty, so it has no distance; fit it for longer.")
        self._centre, plans, gap = np.subtract(shape, 1) / 2, [], 1
        for level in range(max((max(shape) - 1).bit_length(), 3)):
            spacing, deep = 2**level, DEPTHS[min(level, len(DEPTHS) - 1)]
            deep = FAR_DEPTH if 32 * spacing >= max(shape) else deep
            if 2 * gap <= min(spacing, max(max(shape) / 64, spacing / 8)):
                discs = _thinned(discs, gap := 2 * gap, self._centre)
            if 4 * spacing < max(shape) or level < 2:
                plans.append((discs, spacing, deep, 0.75 * gap / spacing))
            else:  # From afar it is a point, whose squared distance the spline raises by a half.
                plans.append((discs * [1, 1, 1, 0, 0, 0], spacing, deep, 0.5**0.5))
        self._radius = (_fade(deep)[0] - 2) * spacing

        def build(plan: tuple[np.ndarray, int, int, float]) -> tuple[Any, ...]:
            discs, spacing, deep, aside = plan
            counts = [math.ceil((size / spacing + 2 * deep + 1) / 8) for size in shape]
            grid = counts, spacing, -deep * spacing, float(deep), aside
            bricks = Bricks.of_distances(discs[:, :3], discs[:, 3:], voxels, *grid)
            fade = _fade(deep)
            return _with_aprons(bricks, fade[1] + MARGIN), float(spacing), -deep * spacing, fade

        self._levels = in_parallel(build, plans, threads)

    def __call__(self, points: np.ndarray, grid: Grid, columns: int) -> np.ndarray:
        """(n, 1 or 4): the distance and perhaps its gradient, in the units that place `grid`."""
        out, origin, step = np.empty((len(points), columns)), np.array(grid.origin), grid.step[0]

        def fill(cut: slice) -> None:
            cells = scaled(points[cut].copy(), np.full(3, 1 / step), -origin / step)
            self._query(cells, out[cut])
            scaled(out[cut], np.array([-step, -1, -1, -1][:columns]), np.zeros(columns))

        cuts = [slice(start, start + CHUNK) for start in range(0, len(points), CHUNK)]
        in_parallel(fill, cuts, default_threads())
        return out

    @np.errstate(invalid="ignore")
    def _query(self, cells: np.ndarray, out: np.ndarray) -> None:
        """Positive inside. Past the last level, it is that at a sphere, less the way there."""
        far = np.empty(0, int)
        if not -self._radius / 2 < cells.min() <= cells.max() < self._radius / 2:
            lengths = np.hypot.reduce(cells - self._centre, 1)
            far = np.flatnonzero(~(lengths <= self._radius))
            lengths = lengths[far, None]
            ways = (cells[far] - self._centre) / lengths
            cells[far] = self._centre + self._radius * np.nan_to_num(ways)
        weights, lists = np.zeros(out.shape), np.tile(np.arange(count := len(cells)), (3, 1))
        out[:], weights[:, 0] = 0, 1
        for grid, *level in self._levels:
            if not (count := blend(grid, cells, *level, (out, weights, lists, count))):
                break
        if len(far):
            out[far, :1] -= lengths - self._radius
        if len(far) and out.shape[1] > 1:
            across = out[far, 1:] - ways * np.vecdot(out[far, 1:], ways)[:, None]
            out[far, 1:] = across * self._radius / lengths - ways


def _fade(deep: int) -> tuple[float, float]:
    return deep - SPARE - deep / 4, float(deep - SPARE)


def _with_aprons(bricks: Bricks, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """A grid of the bricks that come within `reach` of the surface. The rest share row 0."""
    kept = (np.abs(bricks.values).min((1, 2, 3)) <= reach)[bricks.rows]
    places = np.ascontiguousarray(np.argwhere(kept))
    values = np.full((1 + len(places), WIDE, WIDE, WIDE), np.inf, np.float32)
    add_aprons(bricks[:], places, values[1:])
    return kept * kept.cumsum(dtype=np.int32).reshape(kept.shape), values


def _scan(
    sampler: Sampler, shape: tuple[int, ...], corner: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """A block's cells, and rows of where the surface passes between two, with its inward normal."""
    sizes = np.minimum(SIDE, np.subtract(shape, corner))
    lines = [np.arange(at - 2.0, at + size + 2) for at, size in zip(corner, sizes, strict=True)]
    if (state := sampler.state(lines)) is not None:
        return np.broadcast_to(state, sizes), np.empty((0, 6), np.float32)
    values = sampler.distances(lines)
    inside, core, found = values > 0, np.zeros(values.shape, bool), []
    core[1:-2, 1:-2, 1:-2] = True
    flat, strides = values.ravel(), np.array(inside.strides)
    for axis, stride in enumerate(strides):
        changes = inside.ravel()[:-stride] != inside.ravel()[stride:]
        ends = np.flatnonzero(changes & core.ravel()[:-stride]) + np.array([[0], [stride]])
        (first, last), slopes = (
            flat[ends],
            flat[ends[..., None] + strides] - flat[ends[..., None] - strides],
        )
        share = first / (first - last)
        normals = (slopes[0] + share[:, None] * (slopes[1] - slopes[0])) / 2
        # The central difference would span both sides of a thin part.
        thin = normals[:, axis] * (last - first) < 0.7 * (last - first) ** 2
        normals[thin, axis] = (last - first)[thin]
        points = np.stack(np.unravel_index(ends[0], values.shape), 1) + np.subtract(corner, 2.0)
        points[:, axis] += share
        found.append(np.c_[points, normals / np.linalg.norm(normals, axis=1, keepdims=True)])
    return inside[2:-2, 2:-2, 2:-2], np.concatenate(found, dtype=np.float32)


def _thinned(discs: np.ndarray, gap: int, centre: np.ndarray) -> np.ndarray:
    """One for each cube. It is the outermost, as tips decide the distances far away."""
    cubes = np.ravel_multi_index(tuple(((discs[:, :3] + 1) // gap).astype(int).T), (1 << 20,) * 3)
    order = (
        np.lexsort((-np.square(discs[:, :3] - centre).sum(1), cubes))
        if gap > 2
        else cubes.argsort()
    )
    return discs[order[np.diff(cubes[order], prepend=-1) != 0]]
