"""The default goal's local part: how coarse a step each block can bear.

One mean error would let a loud or busy part set the step everywhere, and erase a quiet passage, a
dark corner or a faint stroke. So the signal is cut into small *cells*, and a block's step follows
the least deviation of any cell that it reaches. It stops above the noise around the block and above
the dtype's resolution, since what lies below those is no part worth keeping.
"""

from typing import NamedTuple

import numpy as np

from undula.fields.series.layout import AXES, Layout
from undula.kernels.blocks import least_in_boxes
from undula.kernels.interpolation import resample
from undula.signals import Description
from undula.signals.windows import Block

CELL_SIDES = {1: 128, 2: 8}
"""By the number of axes. With more, a cell has 4 samples a side."""
SHARE, SOUND_SHARE = 0.25, 0.1
"""The step over a cell's deviation. The error is at most about half of the step."""
ABOVE_NOISE, ABOVE_UNIT = 4.0, 1.2
"""The least step: over the least noise nearby, and over the distance between two values."""
UNIT_NOISE = 0.04
"""Added to the noise, in distances between two values, so that a large margin lifts every step."""


def _pooled(values: np.ndarray, axes: list[int], sides: list[int], counts: list[int]) -> np.ndarray:
    """Means over so many cells on each of these axes. The last cell ends where its axis does."""
    for axis in axes:
        side = min(sides[axis], size := values.shape[1 + axis])
        if side > 1 or counts[axis] != size:
            starts = (side * np.arange(counts[axis])).clip(max=size - side)
            values = resample(values, 1 + axis, starts, np.full((len(starts), side), 1 / side))
    return values


class LocalGoal(NamedTuple):
    description: Description
    units: np.ndarray
    """The distance between two values of each component, or 0."""
    finest: float
    margin: float = ABOVE_NOISE

    @property
    def sides(self) -> list[int]:
        shape = self.description.shape
        return [min(CELL_SIDES.get(sum(n > 1 for n in shape), 4), size) for size in shape]

    def cells(self, values: np.ndarray, known: np.ndarray | None) -> np.ndarray:
        """Deviations and noise (2, components, *cells) from (components, *axes).

        The deviation is along time alone where that is less. It is infinite in a cell that has no
        part to keep: one that is constant, or that is not all `known`.
        """
        sides, times, shape = self.sides, list(self.description.time_axes), values.shape[1:]
        counts = [-(-size // side) for size, side in zip(shape, sides, strict=True)]
        others = [axis for axis in range(len(shape)) if axis not in times]
        squares = _pooled(np.square(values), times + others, sides, counts)
        still = _pooled(values, times, sides, counts)
        means = [np.square(_pooled(still, others, sides, counts))]
        means += [_pooled(np.square(still), others, sides, counts)] if times else []
        variances, noise = squares - np.array(means), np.zeros_like(squares)
        variances *= variances > 1e-13 * squares
        # Differences across all axes at once keep white noise, and little else. On one axis they
        # would keep tones too.
        if len(axes := [axis for axis, size in enumerate(shape) if size > 1]) > 1:
            for axis in axes:
                lines = np.moveaxis(values, 1 + axis, 0)
                values = np.moveaxis(lines[1::2] - lines[:-1:2], 0, 1 + axis)
            halves = [max(side // 2, 1) for side in sides]
            noise = _pooled(np.square(values), axes, halves, counts) / 2 ** len(axes)
        if self.description.shares_scale:
            variances[:], noise[:] = variances.mean(1, keepdims=True), noise.mean(0)
        found = np.array([np.where(variances > 0, variances, np.inf).min(0), noise])
        if known is not None:
            found[:, _pooled(known, times + others, sides, counts) < 0.999] = np.inf
        return np.sqrt(found)

    def least(
        self, cells: np.ndarray, wide: Block, layout: Layout, chunk: int, blocks: np.ndarray
    ) -> np.ndarray:
        """(2, blocks, components): of the cells that each block reaches, among a wide box's."""
        sides, counts = layout.four(self.sides, 1), layout.four(cells.shape[2:], 1)
        corner = [a.start - b.start for a, b in zip(layout.box(chunk), wide, strict=True)]
        starts, reaches = layout.four(corner, 0) + blocks[:, :AXES], layout.four(layout.reaches, 0)
        low, high = (starts - reaches) // sides, -(-(starts + blocks[:, AXES:] + reaches) // sides)
        out = np.empty((2, len(blocks), cells.shape[1]))
        # Noise is looked for a cell further, beside a stroke. So are the deviations of a deep
        # picture, where a cell may hold both the rim of a light and the dark beside it.
        deep = self.description.shares_scale and np.dtype(self.description.dtype).itemsize > 1
        for n, further in enumerate((deep, 1)):
            boxes = np.hstack([(low - further).clip(0), np.minimum(high + further, counts)])
            least_in_boxes(cells[n].reshape(-1, *counts).copy(), boxes, out[n])
        return out

    def steps(self, deviations: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The coarsest, from arrays (..., components)."""
        share = SOUND_SHARE if self.description.kind == "sound" else SHARE
        units = self.units.max() if self.description.shares_scale else self.units
        floors = np.maximum(self.margin * (noise + UNIT_NOISE * units), ABOVE_UNIT * units)
        return np.maximum(share * deviations, floors).clip(self.finest)
