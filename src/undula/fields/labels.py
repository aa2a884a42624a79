"""A label map as a field. Between two labels there is no third, so it takes the nearest sample."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from undula.errors import UndulaError
from undula.fields.field import Field
from undula.fields.grids import Region, View
from undula.fields.implicit import ImplicitSurface
from undula.fields.kept import nearest
from undula.fields.model import Contents, Model
from undula.fields.orders import Orders
from undula.fields.surface_files import SURFACE_SUFFIXES, export_surface
from undula.geometry.extraction import Surface, surface_of_grid
from undula.geometry.mesh import Mesh
from undula.geometry.voxels import Voxels
from undula.signals import Description, Grid
from undula.signals.signal import saturate
from undula.signals.windows import Block, Windowed
from undula.storage.container import Container


class Labels(Model):
    kind = "labels"

    def __init__(self, labels: np.ndarray, choices: np.ndarray) -> None:
        """`choices` (*axes) are places in `labels`, which are samples: (n,) or (n, channels)."""
        self.labels, self.choices = labels, choices
        self.components = labels.size // len(labels)

    @property
    def weights(self) -> np.ndarray:
        return saturate(self.labels.astype(float), np.dtype(np.float32)).ravel()

    @property
    def size(self) -> int:
        """The labels, and a length and a choice for each run of equal samples."""
        flat = self.choices.ravel()
        return self.labels.size + 2 * (1 + int(np.count_nonzero(flat[1:] != flat[:-1])))

    def derivatives(self, indices: np.ndarray, orders: Orders) -> np.ndarray:
        found = self._samples(tuple(map(nearest, indices.T, self.choices.shape)))
        return found[:, None] * ~np.any(orders, 1)[:, None] + 0 * indices[:, :1, None]  # For NaN.

    def weight_gradient(self, indices: np.ndarray, orders: Orders, given: np.ndarray) -> np.ndarray:
        """Labels do not train."""
        return np.zeros_like(self.weights)

    def add_to(self, out: np.ndarray, grid: Grid, block: Block, threads: int) -> None:
        out += self.on_block(grid, block)

    def on_block(self, grid: Grid, block: Block) -> np.ndarray:
        lines = (grid.positions(*cut) for cut in enumerate(block))
        return self._samples(np.ix_(*map(nearest, lines, self.choices.shape)))

    def _samples(self, at: tuple[np.ndarray, ...]) -> np.ndarray:
        return self.labels.reshape(len(self.labels), -1)[self.choices[at]]

    def contents(self) -> Contents:
        return {}, {"labels": self.labels, "choices": self.choices}

    @classmethod
    def read(cls, container: Container, description: Description) -> Self:
        labels, choices = container.arrays["labels"], container.arrays["choices"]
        if (
            (labels.dtype, labels.size) != (description.dtype, len(labels) * description.components)
            or (choices.shape, choices.dtype.kind) != (description.shape, "u")
            or choices.max() >= len(labels)
        ):
            raise ValueError("its labels do not match its samples")
        return cls(labels, choices)


class LabelField(Field, kind="labels"):
    model: Labels

    def gapless(self, grid: Grid, threads: int | None = None) -> Windowed:
        return self._windowed(grid, lambda block: self.model.on_block(grid, block))

    @property
    def is_solid(self) -> bool:
        """Whether it is a boolean volume, which has a surface."""
        held = self.description
        return (held.dtype, len(held.shape), held.channel_axis) == ("bool", 3, None)

    def mesh(self, resolution: int | None = None, region: Region | None = None) -> Mesh:
        """A boolean volume's surface, as a closed mesh in index coordinates."""
        if not self.is_solid:
            raise UndulaError("This label map has no one surface; give a boolean volume.")
        return self._surface(
            View(resolution=resolution, region=region).grid(self.description)
        ).mesh()

    def _surface(self, grid: Grid) -> Surface:
        cells = self.sample(grid, fill_gaps=True)[..., 0]
        if not cells.any():
            raise UndulaError("No cell is set there, so there is no surface; ask for more cells.")
        return surface_of_grid(Voxels.from_dense(cells), grid)

    def implicit(self) -> ImplicitSurface:
        """What a picture or the viewer shows of a boolean volume."""
        return ImplicitSurface.of_voxels(Voxels.from_dense(self.render(fill_gaps=True)))

    def export(self, path: Path, view: View) -> dict[str, Any]:
        if self.is_solid and path.suffix.lower() in SURFACE_SUFFIXES:
            return export_surface(path, self._surface, self.implicit, view, self.description)
        return super().export(path, view)
