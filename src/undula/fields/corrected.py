"""A field with corrections at the samples that its networks miss by too much.

A correction is a whole number of steps. It fades out towards the neighbouring samples as tiles do,
so the sum stays smooth. Rendering is in float64, where machines differ by far less than MARGIN.
Any sample that would still miss, on any machine, is stored as it is: a *patch*.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fields.tiling import Tiling, rise
from undula.signals import Grid
from undula.signals.windows import Block, Windowed
from undula.storage.container import Container
from undula.storage.packing import pack, unpack

MARGIN = 2.0**-40
"""In the networks' units, where the signal spans about 1."""
GROUP, PART = 256, 1 << 22
"""Corrections that are coded alike, and that are packed at once."""


class Patches(NamedTuple):
    places: np.ndarray
    """Ascending indices into the flattened samples (*axes, channels)."""
    values: np.ndarray


class CorrectedField(Field):
    kind = "corrected"
    precision = torch.float64

    def __init__(
        self, inner: Field, steps: np.ndarray, counts: np.ndarray, patches: Patches | None = None
    ) -> None:
        """`counts` (*axes, components) times `steps` (components) add to the networks' outputs."""
        super().__init__(inner.frame, inner.tiling)
        self.inner, self.steps, self.counts = inner, steps, counts
        self.patches = patches or Patches(np.empty(0, int), np.empty(0, self.description.dtype))

    @property
    def model_size(self) -> int:
        """A correction or a patch has a place and a value."""
        own = int(np.count_nonzero(self.counts)) + len(self.patches.places)
        return self.inner.model_size + len(self.steps) + 2 * own

    def tiles_at(self, tiles: Sequence[int], local: Sequence[Tensor]) -> Iterable[Tensor]:
        for tile, points, outputs in zip(
            tiles, local, self.inner.tiles_at(tiles, local), strict=True
        ):
            spans = self.tiling[tile]
            if self.counts[tuple(slice(max(int(s.low), 0), int(s.high) + 2) for s in spans)].any():
                outputs = outputs + self._between(tile, points)
            yield outputs

    def _between(self, tile: int, local: Tensor) -> Tensor:
        """The corrections at a tile's local points."""
        sides = []
        for span, x, size in zip(self.tiling[tile], local.T, self.tiling.shape, strict=True):
            first = max(math.floor(span.low), 0)  # Counting from it keeps float32 precise.
            moved = span._replace(start=span.start - first, stop=span.stop - first)
            position = moved.position(x).clamp(0, size - 1 - first)
            below = position.detach().nan_to_num().floor()
            share, index = rise(position - below), below.long().numpy(force=True) + first
            pair = (index, 1 - share), (np.minimum(index + 1, size - 1), share)
            sides.append([(at, part) for at, part in pair if part.requires_grad or part.any()])
        total = local.new_zeros(len(local), len(self.steps))
        for corner in itertools.product(*sides):
            at, shares = zip(*corner, strict=True)
            total = total + torch.stack(shares, 1).prod(1, True) * local.new_tensor(
                self.counts[at] * self.steps
            )
        return total

    def _values(self, indices: Tensor, dtype: torch.dtype) -> Tensor:
        """A patch adds what its sample lacks, and fades out as a correction does."""
        values, (places, patches) = super()._values(indices, dtype), self.patches
        if not len(places):
            return values
        shape, channels = self.description.shape, self.description.channels
        inside = indices.clamp(indices.new_zeros(1), indices.new_tensor(shape) - 1)
        below = inside.detach().nan_to_num().floor()
        rises, first = rise(inside - below).to(dtype), below.long().numpy(force=True)
        for corner in itertools.product((0, 1), repeat=len(shape)):
            share = torch.where(rises.new_tensor(corner) > 0, rises, 1 - rises).prod(1, True)
            at = np.minimum(first + corner, np.subtract(shape, 1))
            flat = np.ravel_multi_index(at.T, shape)[:, None] * channels + np.arange(channels)
            found = places.searchsorted(flat).clip(max=len(places) - 1)
            hit = (places[found] == flat) & (share.numpy(force=True) > 0)
            if len(rows := np.flatnonzero(hit.any(1))):
                wanted = values.new_tensor(
                    patches[found[rows]].astype(np.result_type(patches, float))
                )
                lack = wanted - super()._values(indices.new_tensor(at[rows]), dtype)
                lack = lack * share[rows] * share.new_tensor(hit[rows])
                values = values.index_add(0, torch.as_tensor(rows, device=values.device), lack)
        return values

    def gapless(self, grid: Grid, threads: int | None = None) -> Windowed:
        smooth, (places, values) = super().gapless(grid, threads), self.patches
        if any(step > 1 for step in grid.step) or not len(places):
            return smooth
        shape = (*self.description.shape, self.description.channels)

        def read(block: Block) -> np.ndarray:
            samples, lines = smooth[block], [grid.positions(n, cut) for n, cut in enumerate(block)]
            rows = np.array([lines[0][0], lines[0][-1] + 1]) * math.prod(shape[1:])
            near = slice(*places.searchsorted(rows.astype(np.int64)))
            *indices, channels = np.unravel_index(places[near], shape)
            pairs = list(zip(lines, indices, strict=True))
            at = [line.searchsorted(index).clip(max=len(line) - 1) for line, index in pairs]
            hit = np.all([line[i] == index for (line, index), i in zip(pairs, at, strict=True)], 0)
            samples[*(i[hit] for i in at), channels[hit]] = values[near][hit]
            return samples

        return self._windowed(grid, read)

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        (header, arrays), flat = self.inner.contents(), self.counts.ravel()
        arrays["correction steps"] = self.steps
        for number, start in enumerate(range(0, flat.size, PART)):
            if (part := flat[start : start + PART]).any():
                arrays[f"corrections {number}"] = pack(part.astype(float), _groups(len(part)))
        if len(self.patches.places):
            gaps = np.diff(self.patches.places, prepend=0)
            arrays["patch gaps"] = gaps.astype(np.min_scalar_type(gaps.max()))
            arrays["patches"] = self.patches.values
        return header | {"inner": self.inner.kind, "counts": self.counts.dtype.name}, arrays

    @classmethod
    def from_contents(
        cls, frame: Frame, tiling: Tiling, container: Container, wanted: np.ndarray | None
    ) -> Self:
        from undula.fields.loading import open_networks

        description, arrays = frame.description, container.arrays
        inner = open_networks(frame, tiling, container, wanted)
        steps = arrays["correction steps"].astype(np.float64).reshape(description.components)
        if np.dtype(container.header["counts"]).kind != "i":
            raise ValueError("its corrections are not whole numbers")
        counts = np.zeros((*description.shape, len(steps)), container.header["counts"])
        for number, start in enumerate(range(0, counts.size, PART)):
            if (packed := arrays.get(f"corrections {number}")) is not None:
                part = counts.ravel()[start : start + PART]
                part[:] = unpack(packed, _groups(len(part)), np.float64)
        if "patches" not in arrays:
            return cls(inner, steps, counts)
        places, values = arrays["patch gaps"].cumsum(dtype=np.int64), arrays["patches"]
        size = math.prod(description.shape) * description.channels
        if (values.shape, values.dtype) != (places.shape, description.dtype) or not (
            0 <= places.min() <= places.max() < size
        ):
            raise ValueError("its patches do not match its samples")
        return cls(inner, steps, counts, Patches(places, values))


def _groups(count: int) -> np.ndarray:
    return np.diff(np.arange(0, count, GROUP), append=count)
