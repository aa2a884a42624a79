"""The cells on either side of a shape's surface, and how far from it each one lies."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import ndtri

from undula.geometry.solid import CHUNK, Solid
from undula.geometry.thin_parts import SLACK, ThinParts
from undula.geometry.voxels import NEIGHBOURS, Voxels
from undula.roots import bisect

CELLS_PER_AREA = 1.7
"""Of the band, for a unit of surface, averaged over its directions."""
BLUR = 1.2
"""In cells. It turns a grid's staircase back into a slope."""


class NarrowBand(NamedTuple):
    cells: np.ndarray
    """int32 (n, 3): those that differ from one of their six neighbours."""
    distances: np.ndarray
    """float32 (n,)"""
    closest: np.ndarray | None
    """float32 (n, 3): for each cell, a point of the surface near it. A grid gives none."""
    thin: np.ndarray | None = None
    """bool (n,): the cells that hold a thin part together."""


def band_of_mesh(solid: Solid, voxels: Voxels, parts: ThinParts | None = None) -> NarrowBand:
    """`voxels` are those of the solid, with its thin `parts` if they are given."""
    cells = voxels.surface
    chunks = np.array_split(cells, len(cells) // CHUNK + 1)
    measured = zip(*(_measure(solid, voxels, parts, chunk) for chunk in chunks), strict=True)
    return NarrowBand(cells, *map(np.concatenate, measured))


def coverage(source: Voxels, other: Voxels) -> float:
    """The share of the cells at the source's surface that `other` has, or has a cell next to.

    A thin part has next to no volume, so IoU does not miss it. This does. It is rounded down.
    """
    lost = cells = source.surface[source.at(source.surface)]
    for step in itertools.product((0, -1, 1), repeat=3):
        lost = lost[~other.at(lost + step)]
    return math.floor(1e5 * (len(cells) - len(lost)) / max(len(cells), 1)) / 1e5


def band_of_grid(voxels: Voxels) -> NarrowBand:
    """A blurred half-space is the normal distribution function of the distance, so invert that."""
    all_cells, all_distances, reach = [], [], 3
    for corner, window in voxels.windows(32, reach):
        blurred = gaussian_filter(window.astype(np.float32), BLUR, radius=reach)
        cells = np.argwhere(_on_surface(window[(slice(reach - 1, 1 - reach),) * 3]))
        at = tuple(cells.T + reach)
        signs = np.where(window[at], 1, -1)
        all_cells.append(corner + cells)
        all_distances.append(signs * (signs * BLUR * ndtri(blurred[at].clip(0, 1))).clip(0.02, 1))
    cells = np.concatenate(all_cells, dtype=np.int32)
    return NarrowBand(cells, np.concatenate(all_distances, dtype=np.float32), None)


def _on_surface(window: np.ndarray) -> np.ndarray:
    """For all but the window's outer layer, whether a cell differs from a neighbour."""
    inner = window[1:-1, 1:-1, 1:-1]
    differs = np.zeros(inner.shape, bool)
    for step in NEIGHBOURS.tolist():
        cut = (slice(1 + s, 1 + s + size) for s, size in zip(step, inner.shape, strict=True))
        differs |= window[tuple(cut)] != inner
    return differs


def _measure(
    solid: Solid, voxels: Voxels, parts: ThinParts | None, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Signed distances, closest points, and which cells hold a thin part together."""
    inside, (distances, closest) = voxels.at(cells), solid.nearest(cells)
    thin = np.zeros(len(cells), bool)
    if parts:
        depths, on_parts = parts.measure(cells)
        thin = depths > np.where(parts.body.at(cells), distances, -distances)
        distances[thin], closest[thin] = np.abs(depths[thin]), on_parts[thin]
    if not solid.simple:
        # The nearest face may be buried in another part, and the cap of a hole has no faces.
        beyond = closest + 0.02 * (closest - cells) / np.maximum(distances, 1e-9)[:, None]
        off_faces = ~thin & ((distances > 1) | (solid.contains(beyond) == inside))
        found = _crossings(solid, voxels, cells[off_faces], inside[off_faces])
        distances[off_faces], closest[off_faces] = found
    signed = np.where(inside, 1, -1) * np.maximum(distances, 1e-6)
    return signed.astype(np.float32), closest.astype(np.float32), thin & (signed > 0.8 * SLACK)


def _crossings(
    solid: Solid, voxels: Voxels, cells: np.ndarray, inside: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The nearest place where the solid ends on the way to a neighbour, found by bisection."""
    ways, crossed = np.nonzero([voxels.at(cells + step) != inside for step in NEIGHBOURS])
    starts, steps, sides = cells[crossed], NEIGHBOURS[ways], inside[crossed, None]
    ends = bisect(lambda at: solid.contains(starts + at * steps)[:, None] == sides, 0.0, 1.0, 8)
    lengths = np.full((len(NEIGHBOURS), len(cells)), np.inf)
    lengths[ways, crossed] = np.mean(ends, 0)[:, 0]
    shortest = lengths.min(0)
    return shortest, cells + shortest[:, None] * NEIGHBOURS[lengths.argmin(0)]
