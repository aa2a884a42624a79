"""The cells inside a closed surface, from where it crosses each line of cells along the first axis.

Its winding number is whole, and changes by one at each crossing. Two faces compute the edge that
they share alike, so no line slips between them or crosses both.
"""

from collections.abc import Iterator

import numpy as np

from undula.geometry.mesh import Mesh, ranks
from undula.geometry.voxels import BRICK, Voxels

ROWS = 1 << 17
"""Of faces, at a time."""


def scan(mesh: Mesh, shape: tuple[int, ...]) -> Voxels:
    """Where the winding number is not zero, for a mesh in index coordinates with no open edge."""
    layers, lines, signs = map(np.concatenate, zip(*_crossings(mesh, shape), strict=True))
    order = layers.argsort(kind="stable")
    ends = layers[order].searchsorted(np.arange(shape[0] + 1))

    def slabs() -> Iterator[tuple[tuple[int, int, int], np.ndarray]]:
        numbers = np.zeros(shape[1:], np.int16)
        for first in range(0, shape[0], BRICK):
            slab = np.empty((min(BRICK, shape[0] - first), *shape[1:]), bool)
            for layer, cells in enumerate(slab, first):
                crossed = order[ends[layer] : ends[layer + 1]]
                np.add.at(numbers.ravel(), lines[crossed], signs[crossed])
                np.not_equal(numbers, 0, out=cells)
            yield (first, 0, 0), slab

    return Voxels.from_blocks(shape, slabs())


def _crossings(mesh: Mesh, shape: tuple[int, ...]) -> Iterator[tuple[np.ndarray, ...]]:
    """Batches of crossings: the first layer beyond each, the number of its line, and its sign."""
    ys = mesh.vertices[mesh.faces, 1]
    order = ys.argsort(1)
    corners = np.take_along_axis(mesh.faces, order, 1)
    turns = np.where((order[:, 1] - order[:, 0]) % 3 == 1, 1, -1)
    low, high = np.ceil([ys.min(1), ys.max(1)]).clip(0, shape[1]).astype(int)
    totals = np.cumsum(high - low) // ROWS
    for batch in np.split(np.arange(len(corners)), np.flatnonzero(np.diff(totals)) + 1):
        rows = (high - low)[batch]
        face = batch.repeat(rows)
        y, (a, b, c) = low[face] + ranks(rows), mesh.vertices[corners[face].T]
        below = (y < b[:, 1])[:, None]
        x0, z0 = _along(a, c, y)
        x1, z1 = _along(np.where(below, a, b), np.where(below, b, c), y)
        start, stop = np.ceil(np.sort([z0, z1], 0)).clip(0, shape[2]).astype(int)
        row = np.arange(len(y)).repeat(stop - start)
        z, spans = start[row] + ranks(stop - start), (z1 - z0)[row]
        x = x0[row] + (x1 - x0)[row] * (z - z0[row]) / spans
        signs = (turns[face[row]] * np.sign(spans)).astype(np.int16)
        yield np.ceil(x).clip(0, shape[0]).astype(np.int32), y[row] * shape[2] + z, signs


def _along(lower: np.ndarray, upper: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The x and z at which edges reach each y."""
    shares = (y - lower[:, 1]) / (upper[:, 1] - lower[:, 1])
    return lower[:, ::2].T + shares * (upper - lower)[:, ::2].T
