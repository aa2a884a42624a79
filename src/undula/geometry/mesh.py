"""Triangle meshes, and the grid that a mesh is fitted on."""

from typing import NamedTuple

import numpy as np

from undula.geometry.paint import Paint, to_bytes
from undula.signals import Grid

DEFAULT_RESOLUTION = 512
MARGIN = 2
"""Empty cells on each side of a mesh, so that the field has a slope on both sides of every face."""


class _Arrays(NamedTuple):
    vertices: np.ndarray
    """float64 (n, 3)"""
    faces: np.ndarray
    """Integers (m, 3), anticlockwise as seen from outside."""


class Mesh(_Arrays):
    """It unpacks as `vertices, faces`."""

    paint: Paint | None = None

    @property
    def colours(self) -> np.ndarray | None:
        """uint8 (n, 3): each vertex's in sRGB, if it has any and no texture."""
        return to_bytes(self.paint.colours) if self.paint and not self.paint.textures else None

    def painted(self, paint: Paint | None) -> "Mesh":
        (mesh := Mesh(*self)).paint = paint
        return mesh

    @property
    def bounds(self) -> np.ndarray:
        return np.stack([self.vertices.min(0), self.vertices.max(0)])

    def normals(self, picks: np.ndarray | slice = np.s_[:]) -> np.ndarray:
        """Of the picked faces. Each is twice as long as its face's area."""
        a, b, c = (self.vertices[corner] for corner in self.faces[picks].T)
        return np.cross(b - a, c - a)

    def grid(self, resolution: int = DEFAULT_RESOLUTION) -> Grid:
        """Cubic cells around the mesh, in its units: `resolution` along the longest side."""
        (low, high), margin = self.bounds, min(MARGIN, max(resolution // 8, 1))
        step = float((high - low).max()) / (resolution - 2 * margin)
        shape = np.ceil((high - low) / step - 1e-6).clip(1).astype(int) + 2 * margin
        origin = (low + high) / 2 - step * (shape - 1) / 2
        return Grid(tuple(shape.tolist()), tuple(origin.tolist()), (step,) * 3)

    def on(self, grid: Grid) -> "Mesh":
        """In the grid's index coordinates, which float32 holds well whatever the units were."""
        vertices = (self.vertices - grid.origin) / grid.step
        return Mesh(vertices, self.faces.astype(np.int64)).painted(self.paint)


def ranks(counts: np.ndarray) -> np.ndarray:
    """0, 1, ... up to each count in turn, in one array."""
    return np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)


def place(grid: Grid, cells: Grid) -> Grid:
    """A grid in the index coordinates of `cells`, in the units that `cells` has."""
    origin = np.add(cells.origin, np.multiply(cells.step, grid.origin))
    return Grid(grid.shape, tuple(origin.tolist()), tuple(np.multiply(cells.step, grid.step)))
