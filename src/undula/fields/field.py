"""What every fitted field shares: points in, values out; rendering; saving."""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from undula import signals
from undula.errors import UndulaError
from undula.fields.alpha import AlphaPins
from undula.fields.grids import Region, View
from undula.fields.rendering import TileValues, blend, tiles_near
from undula.fields.tiling import Tiling
from undula.signals import Description, Grid
from undula.signals.windows import Block, Windowed
from undula.storage.container import Container, write_container

CHUNK = 8192
"""Points that go through a network at once."""


@dataclass(frozen=True)
class Frame:
    """What lies between a field's networks and the source: values = offset + scale * output."""

    description: Description
    offset: np.ndarray
    scale: np.ndarray
    """float64, one for each component, so that the networks' float32 is spent on the detail."""
    pins: AlphaPins | None = None
    placement: np.ndarray | None = None
    """float64 (2, axes), if points have units of their own: point = [0] + [1] * index."""

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {"offset": self.offset, "scale": self.scale, "placement": self.placement}
        arrays["alpha runs"] = self.pins.runs if self.pins else None
        return {name: array for name, array in arrays.items() if array is not None}

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays().values())

    def samples(self, outputs: np.ndarray, grid: Grid, block: Block) -> np.ndarray:
        """From the networks' outputs on a block of the grid."""
        samples = self.description.cast(self.offset + self.scale * outputs)
        if self.pins:
            self.pins.apply(samples[..., -1], self.description.shape, grid, block)
        return samples

    @classmethod
    def from_container(cls, container: Container) -> Self:
        description = Description.from_json(container.header["description"])
        offset, scale = (
            container.arrays[name].astype(np.float64).reshape(description.components)
            for name in ("offset", "scale")
        )
        runs = container.arrays.get("alpha runs")
        pins = None if runs is None else AlphaPins(runs)
        if pins and (pins.runs.dtype.kind != "u" or pins.pixels != np.prod(description.shape)):
            raise ValueError("its alpha runs do not cover the image")
        placement = container.arrays.get("placement")
        if placement is not None:
            placement = placement.astype(np.float64).reshape(2, len(description.shape))
        return cls(description, offset, scale, pins, placement)


class Field(nn.Module, ABC):
    """A signal as a continuous function: `field(points)` maps (..., axes) to (..., channels).

    Coordinates are the source's array indices and values are in its units. The result is
    differentiable in the points and in the weights.
    """

    kind: ClassVar[str]
    """The name under which it is stored."""
    precision: ClassVar[torch.dtype] = torch.float32
    """In which it is rendered."""

    def __init__(self, frame: Frame, tiling: Tiling) -> None:
        super().__init__()
        self.frame, self.tiling = frame, tiling
        self.report: dict[str, Any] = {}
        """How it was made and its measured quality, as `undula info` shows them."""
        self.seconds: float | None = None
        """How long the fit took. It is not saved, so that equal fits give equal bytes."""

    @abstractmethod
    def tiles_at(self, tiles: Sequence[int], local: Sequence[Tensor]) -> Iterable[Tensor]:
        """Each tile's output (points, components) at its own local points (points, axes)."""

    def tile_values(self) -> TileValues:
        """The tiles on lattices, for rendering. Several threads call the result at once."""
        device = next(self.parameters()).device

        @torch.no_grad()
        def on_lattice(tile: int, local: Sequence[np.ndarray]) -> np.ndarray:
            lattice = torch.from_numpy(np.stack(np.meshgrid(*local, indexing="ij"), -1))
            chunks = lattice.to(self.precision).to(device).flatten(0, -2).split(CHUNK)
            values = torch.cat([v for chunk in chunks for v in self.tiles_at([tile], [chunk])])
            return values.reshape(*lattice.shape[:-1], -1).cpu().numpy()

        return on_lattice

    @abstractmethod
    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The model's own entries in the file: for the header, and as arrays."""

    @classmethod
    @abstractmethod
    def from_contents(
        cls, frame: Frame, tiling: Tiling, container: Container, wanted: np.ndarray | None
    ) -> Self:
        """The inverse of `contents`. Raises ValueError if the entries disagree.

        Tiles that are not `wanted` will never be evaluated, and need not be decoded.
        """

    @property
    @abstractmethod
    def model_size(self) -> int:
        """The numbers that `contents` stands for."""

    def rounded(self, fineness: float) -> "Field":
        """A copy whose weights are rounded to about `fineness` times their size, to pack well."""
        return self

    @property
    def description(self) -> Description:
        return self.frame.description

    @property
    def parameter_count(self) -> int:
        """Every stored number that depends on the signal."""
        return self.frame.size + self.model_size

    def forward(self, points: Tensor | np.ndarray) -> Tensor:
        weights = next(self.parameters())
        points = torch.as_tensor(points, device=weights.device)
        axes = len(self.tiling.shape)
        if points.ndim == 0 or points.shape[-1] != axes or points.is_complex():
            raise UndulaError(
                f"The points have shape {tuple(points.shape)}; give real ones as (..., {axes})."
            )
        dtype = torch.float64 if points.dtype == torch.float64 else weights.dtype
        # Past 2^24 samples, float32 cannot tell neighbouring indices apart.
        exact = torch.float32 if points.device.type == "mps" else torch.float64
        outputs = self._blend(self.indices(points.reshape(-1, axes).to(exact)), dtype)
        offset, scale = (outputs.new_tensor(a) for a in (self.frame.offset, self.frame.scale))
        values = offset + scale * outputs
        if self.description.components != self.description.channels:
            values = torch.complex(values[:, 0::2], values[:, 1::2])
        return values.reshape(*points.shape[:-1], self.description.channels)

    def indices(self, points: Tensor) -> Tensor:
        """Points (n, axes) as index coordinates within the field's span."""
        if self.frame.placement is not None:
            origin, step = points.new_tensor(self.frame.placement)
            points = (points - origin) / step
        low = points.new_full(points.shape[1:], -0.5)
        return points.clamp(low, low + points.new_tensor(self.tiling.shape))

    def _blend(self, points: Tensor, dtype: torch.dtype) -> Tensor:
        outputs = points.new_zeros(len(points), self.description.components, dtype=dtype)
        if len(points) == 0:
            return outputs
        members, tiles = self._memberships(points.detach().nan_to_num())
        tiles, order = tiles.sort(stable=True)
        members = members[order]
        used, counts = (t.tolist() for t in tiles.unique_consecutive(return_counts=True))
        local, fades = [], []
        for tile, inside in zip(used, points[members].split(counts), strict=True):
            along = list(zip(self.tiling[tile], inside.unbind(1), strict=True))
            local.append(torch.stack([span.local(x) for span, x in along], 1).to(dtype))
            fades.append(torch.stack([span.fade(x) for span, x in along], 1).prod(1, True))
        faded = torch.cat(list(self.tiles_at(used, local))) * torch.cat(fades).to(dtype)
        return outputs.index_add(0, members, faded)

    def _memberships(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Every pair of a point and a tile that reaches it. Along an axis there are at most two."""
        choices = []
        for spans, stride, x in zip(self.tiling.spans, self.tiling.strides, points.T, strict=True):
            x = x.contiguous()
            first = torch.bucketize(x, x.new_tensor([s.high for s in spans[:-1]]), right=True)
            last = torch.bucketize(x, x.new_tensor([s.low for s in spans[1:]]))
            choices.append([(first * stride, first >= 0), (last * stride, last > first)])
        members, tiles = [], []
        for corner in itertools.product(*choices):
            terms, valid = (torch.stack(part) for part in zip(*corner, strict=True))
            members.append(valid.all(0).nonzero()[:, 0])
            tiles.append(terms.sum(0)[members[-1]])
        return torch.cat(members), torch.cat(tiles)

    def render(
        self,
        scale: float | None = None,
        shape: Sequence[int] | None = None,
        region: Region | None = None,
        resolution: int | None = None,
    ) -> np.ndarray:
        """Sample the field, in the source's dtype, units and layout.

        `region` is a (start, stop) for each axis, in the source's samples. The size is set by
        `scale`, `shape`, or `resolution` along the longest side. Scaling down filters, so that
        nothing aliases.
        """
        grid = View(scale, shape, resolution, region).grid(self.description)
        return self.description.arrange(self.sample(grid))

    def export(self, path: Path, view: View) -> dict[str, Any]:
        """Render to a file. Returns its `shape`, and a `notice` of what its format cannot keep."""
        grid = view.grid(self.description)
        notice = signals.check_writable(path, self.description, grid)
        signals.write_windows(path, self.windows(grid), self.description, grid)
        return {"shape": grid.shape, "notice": notice}

    def sample(self, grid: Grid, threads: int | None = None) -> np.ndarray:
        """Samples (*grid.shape, channels). Memory beyond the result's own is bounded."""
        signals.check_output_size(grid.shape, self.description.channels)
        return np.asarray(self.windows(grid, threads))

    def windows(self, grid: Grid, threads: int | None = None) -> Windowed:
        """The samples, rendered where they are read."""
        outputs = self.outputs(grid, threads)
        return self._windowed(grid, lambda block: self.frame.samples(outputs[block], grid, block))

    def outputs(self, grid: Grid, threads: int | None = None) -> Windowed:
        """The blend of the tiles' outputs (*grid.shape, components), where it is read."""
        tile_values, components = self.tile_values(), self.description.components
        dtype = np.dtype(np.float64 if self.precision == torch.float64 else np.float32)

        def read(block: Block) -> np.ndarray:
            out = np.zeros((*(cut.stop - cut.start for cut in block), components), dtype)
            workers = threads or torch.get_num_threads()
            with threadpool_limits(1, "blas"), ThreadPoolExecutor(workers) as pool:
                return blend(self.tiling, tile_values, grid, block, out, pool)

        return Windowed((*grid.shape, components), dtype, len(grid.shape), read)

    def _windowed(self, grid: Grid, read: Callable[[Block], np.ndarray]) -> Windowed:
        shape, dtype = (*grid.shape, self.description.channels), np.dtype(self.description.dtype)
        return Windowed(shape, dtype, len(grid.shape), read)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.und` file atomically, replacing any file at `path`."""
        write_container(Path(path), self.to_container(self.report))

    def to_container(self, report: dict[str, Any]) -> Container:
        header, arrays = self.contents()
        header |= {
            "description": self.description.to_json(),
            "tiling": self.tiling.to_json(),
            "report": report,
        }
        return Container(self.kind, header, self.frame.arrays() | arrays)

    @classmethod
    def from_container(cls, container: Container, view: View | None = None) -> Self:
        """Given a view, the field is good for rendering that view alone."""
        frame = Frame.from_container(container)
        tiling = Tiling.from_json(container.header["tiling"], frame.description.shape)
        wanted = tiles_near(tiling, view.grid(frame.description)) if view and view.region else None
        field = cls.from_contents(frame, tiling, container, wanted)
        field.report = dict(container.header["report"])
        return field
