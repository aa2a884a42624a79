"""What every fitted field shares: points in, values out; rendering; saving."""

import itertools
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from undula import signals
from undula.errors import UndulaError
from undula.fields.frame import Frame
from undula.fields.grids import Region, View
from undula.fields.kept import FILL
from undula.fields.rendering import TileValues, blend, reduced_by_alpha, tiles_near
from undula.fields.tiling import Tiling
from undula.signals import Description, Grid
from undula.signals.windows import Block, Windowed
from undula.storage.container import Container, write_container

CHUNK = 8192
"""Points that go through a network at once."""
FIGURES = "psnr", "ssim", "max_error", "iou", "chamfer"
"""The entries of a report that hold only for the weights that they were measured on."""


def as_points(points: Any, device: torch.device) -> Tensor:
    """Python's floats are float64, which PyTorch would round to its default dtype."""
    if not isinstance(points, Tensor):
        points = torch.tensor(np.ascontiguousarray(points).reshape(np.shape(points)))
    narrow = device.type == "mps" and points.dtype == torch.float64
    return points.to(device, torch.float32 if narrow else None)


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
        self._report: dict[str, Any] = {}
        self._reported_weights: int | None = None
        self.seconds: float | None = None
        """How long the fit took. It is not saved, so that equal fits give equal bytes."""

    @property
    def report(self) -> dict[str, Any]:
        """How it was made and its measured quality, as `undula info` shows them.

        Once the weights have changed, it has `modified` in place of the quality.
        """
        if self._reported_weights in (None, self._checksum()):
            return self._report
        rest = {key: value for key, value in self._report.items() if key not in FIGURES}
        return rest | {"reached": None, "fingerprint": None, "modified": True}

    @report.setter
    def report(self, report: dict[str, Any]) -> None:
        self._report, self._reported_weights = report, self._checksum()

    def _checksum(self) -> int:
        total = 0
        for weights in self.state_dict().values():
            total = zlib.crc32(weights.to("cpu", torch.float32).contiguous().numpy().data, total)
        return total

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
        points = as_points(points, weights.device)
        axes = len(self.tiling.shape)
        if points.ndim == 0 or points.shape[-1] != axes or points.is_complex():
            raise UndulaError(
                f"The points have shape {tuple(points.shape)}; give real ones as (..., {axes})."
            )
        dtype = torch.float64 if points.dtype == torch.float64 else weights.dtype
        # Past 2^24 samples, float32 cannot tell neighbouring indices apart.
        exact = torch.float32 if points.device.type == "mps" else torch.float64
        indices = self.indices(points.reshape(-1, axes).to(exact))
        values = self._values(indices, dtype)
        if self.frame.kept:
            kinds, kept = self.frame.kept.at_points(indices.numpy(force=True))
            extreme = torch.as_tensor(kinds >= FILL, device=values.device)
            kept = kept.astype(np.result_type(kept, float))
            values = torch.where(extreme, values.new_tensor(kept), values)
        return values.reshape(*points.shape[:-1], self.description.channels)

    def _values(self, indices: Tensor, dtype: torch.dtype) -> Tensor:
        """The model's values (n, channels) at index coordinates (n, axes)."""
        outputs = self._blend(indices, dtype)
        offset, scale = (outputs.new_tensor(a) for a in (self.frame.offset, self.frame.scale))
        values = offset + scale * outputs
        if self.description.components != self.description.channels:
            return torch.complex(values[:, 0::2], values[:, 1::2])
        return values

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
        fill_gaps: bool = False,
    ) -> np.ndarray:
        """Sample the field, in the source's dtype, units and layout.

        `region` is a (start, stop) for each axis, in the source's samples. The size is set by
        `scale`, `shape`, or `resolution` along the longest side. Scaling down filters, so that
        nothing aliases. Missing values come back as they were marked, unless `fill_gaps`.
        """
        grid = View(scale, shape, resolution, region).grid(self.description)
        return self.description.arrange(self.sample(grid, fill_gaps=fill_gaps))

    def export(self, path: Path, view: View) -> dict[str, Any]:
        """Render to a file. Returns its `shape`, and a `notice` of what its format cannot keep."""
        grid = view.grid(self.description)
        notice = signals.check_writable(path, self.description, grid)
        if self.frame.masks and not view.fill_gaps:
            signals.write(path, self.sample(grid), self.description, grid)
        else:
            samples = self.windows(grid, fill_gaps=view.fill_gaps)
            signals.write_windows(path, samples, self.description, grid)
        return {"shape": grid.shape, "notice": notice}

    def sample(self, grid: Grid, threads: int | None = None, fill_gaps: bool = False) -> np.ndarray:
        """Samples (*grid.shape, channels). Memory beyond the result's own is bounded."""
        signals.check_output_size(grid.shape, self.description.channels)
        samples = np.asarray(self.windows(grid, threads, fill_gaps))
        if fill_gaps or not self.frame.masks:
            return samples
        mask = Windowed(
            samples.shape, np.dtype(bool), len(grid.shape), partial(self.frame.mask, grid)
        )
        return np.ma.MaskedArray(samples, np.asarray(mask))

    def windows(self, grid: Grid, threads: int | None = None, fill_gaps: bool = False) -> Windowed:
        """The samples, rendered where they are read. They carry markers, but no mask."""
        smooth = self.gapless(grid, threads)
        return self._windowed(grid, lambda b: self.frame.restore(smooth[b], grid, b, fill_gaps))

    def gapless(self, grid: Grid, threads: int | None = None) -> Windowed:
        """The samples as the model gives them, without the values that the frame keeps."""
        frame = self.frame
        if self.description.alpha and max(grid.step) > 1:
            fine = partial(self.gapless, threads=threads)
            values = partial(reduced_by_alpha, fine, self.description.shape, grid)
            return self._windowed(grid, lambda block: frame.cast(values(block), grid, block))
        outputs = self.outputs(grid, threads)
        return self._windowed(
            grid, lambda block: frame.cast(frame.offset + frame.scale * outputs[block], grid, block)
        )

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
