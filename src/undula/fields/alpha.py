"""Which pixels are fully clear or fully opaque, kept beside the field so that they stay so."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from undula.signals import Grid
from undula.signals.windows import BLOCK_VALUES, Block, Samples

FREE, CLEAR, OPAQUE = 0, 1, 2


def opaque(dtype: np.dtype) -> int:
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


@dataclass(frozen=True)
class AlphaPins:
    runs: np.ndarray
    """Unsigned: each run of pixels in one state, in row-major order, as 4 * length + state."""

    @classmethod
    def of(cls, samples: Samples, measured: Samples) -> Self:
        """From a picture's samples, whose last channel is alpha."""
        shape, runs = samples.shape[:-1], []
        rows = max(BLOCK_VALUES // math.prod(shape[1:]), 1)
        for top in range(0, shape[0], rows):
            band = (slice(top, top + rows), *(slice(None) for _ in shape[1:]))
            alpha = samples[band][..., -1]
            states = (alpha == 0) * CLEAR + (alpha == opaque(alpha.dtype)) * OPAQUE
            states = (states if measured is None else states * measured[band]).ravel()
            starts = np.flatnonzero(np.diff(states, prepend=-1))
            runs.append(4 * np.diff(starts, append=len(states)) + states[starts])
        joined = np.concatenate(runs)
        return cls(joined.astype(np.min_scalar_type(joined.max())))

    @property
    def pixels(self) -> int:
        return sum((self.runs // 4).tolist())

    def apply(self, alpha: np.ndarray, shape: tuple[int, ...], grid: Grid, block: Block) -> None:
        """On a block of the grid, pin each pixel whose source pixels all share one state."""
        reaches = [max(math.ceil((step - 1) / 2), 0) for step in grid.step]
        lines = [grid.positions(n, cut).clip(0, shape[n] - 1) for n, cut in enumerate(block)]
        window = [
            slice(max(int(line[0]) - reach, 0), min(int(line[-1]) + reach + 2, size))
            for line, reach, size in zip(lines, reaches, shape, strict=True)
        ]
        states = self._band(shape, window[0])[:, *window[1:]]
        footprint = [2 * reach + 1 for reach in reaches]
        if any(reaches):
            from scipy.ndimage import maximum_filter, minimum_filter

            states[minimum_filter(states, footprint) != maximum_filter(states, footprint)] = FREE
        for axis, (line, cut) in enumerate(zip(lines, window, strict=True)):
            below, above = (
                states.take(nearest(line).astype(np.intp) - cut.start, axis)
                for nearest in (np.floor, np.ceil)
            )
            states = below * (below == above)
        alpha[states == CLEAR] = 0
        alpha[states == OPAQUE] = opaque(alpha.dtype)

    def _band(self, shape: tuple[int, ...], rows: slice) -> np.ndarray:
        first, stop = (row * math.prod(shape[1:]) for row in (rows.start, rows.stop))
        ends = (self.runs // 4).cumsum(dtype=np.int64).clip(first, stop)
        states = np.repeat((self.runs % 4).astype(np.uint8), np.diff(ends, prepend=first))
        return states.reshape(-1, *shape[1:])
