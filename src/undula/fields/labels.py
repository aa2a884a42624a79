"""A label map as a field. Between two labels there is no third, so it takes the nearest sample."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from undula.errors import UndulaError
from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fields.grids import Region, View
from undula.fields.kept import nearest
from undula.fields.shape import SURFACE_SUFFIXES, export_surface
from undula.fields.tiling import Tiling
from undula.geometry.extraction import Surface, surface_of_grid
from undula.geometry.mesh import Mesh
from undula.geometry.voxels import Voxels
from undula.signals import Grid
from undula.signals.signal import saturate
from undula.signals.windows import Block, Windowed
from undula.storage.container import Container


class LabelField(Field):
    kind = "labels"

    def __init__(self, frame: Frame, labels: np.ndarray, choices: np.ndarray) -> None:
        """`choices` (*axes) are places in `labels`, which are samples: (n,) or (n, channels)."""
        super().__init__(frame, Tiling.whole(choices.shape))
        self.labels, self.choices = labels, choices
        values = torch.tensor(saturate(labels.astype(float), np.dtype(np.float32)))
        self.values = nn.Parameter(values, requires_grad=False)

    @property
    def model_size(self) -> int:
        """The labels, and a length and a choice for each run of equal samples."""
        flat = self.choices.ravel()
        return self.labels.size + 2 * (1 + int(np.count_nonzero(flat[1:] != flat[:-1])))

    def tiles_at(self, tiles: Sequence[int], local: Sequence[Tensor]) -> Iterable[Tensor]:
        (points,) = local
        along = zip(self.tiling[0], points.numpy(force=True).astype(float).T, strict=True)
        at = tuple(nearest(span.position(x), span.stop) for span, x in along)
        found = points.new_tensor(self._samples(at).astype(np.float64))
        yield found + 0 * points[:, :1]  # The zero keeps derivatives defined.

    def gapless(self, grid: Grid, threads: int | None = None) -> Windowed:
        def read(block: Block) -> np.ndarray:
            lines = (grid.positions(*cut) for cut in enumerate(block))
            return self._samples(np.ix_(*map(nearest, lines, self.choices.shape)))

        return self._windowed(grid, read)

    def _samples(self, at: tuple[np.ndarray, ...]) -> np.ndarray:
        return self.labels.reshape(len(self.labels), -1)[self.choices[at]]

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

    def export(self, path: Path, view: View) -> dict[str, Any]:
        if self.is_solid and path.suffix.lower() in SURFACE_SUFFIXES:
            return export_surface(path, self._surface, view.grid(self.description))
        return super().export(path, view)

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {}, {"labels": self.labels, "choices": self.choices}

    @classmethod
    def from_contents(
        cls, frame: Frame, tiling: Tiling, container: Container, wanted: np.ndarray | None
    ) -> Self:
        description = frame.description
        labels, choices = container.arrays["labels"], container.arrays["choices"]
        if (
            (labels.dtype, labels.size) != (description.dtype, len(labels) * description.components)
            or (choices.shape, choices.dtype.kind) != (description.shape, "u")
            or choices.max() >= len(labels)
        ):
            raise ValueError("its labels do not match its samples")
        return cls(frame, labels, choices)
