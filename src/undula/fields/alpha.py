"""Which pixels are fully clear or fully opaque, kept beside the field so that they stay so."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter

from undula.signals import Grid

FREE, CLEAR, OPAQUE = 0, 1, 2


def _opaque(dtype: np.dtype) -> float:
    return np.iinfo(dtype).max if dtype.kind in "iu" else 1


@dataclass(frozen=True)
class AlphaPins:
    runs: np.ndarray
    """Unsigned: each run of pixels in one state, in row-major order, as 4 * length + state."""

    @classmethod
    def of(cls, alpha: np.ndarray, measured: np.ndarray) -> Self:
        states = (alpha == 0) * CLEAR + (alpha == _opaque(alpha.dtype)) * OPAQUE
        states = (states * measured).ravel()
        starts = np.flatnonzero(np.diff(states, prepend=-1))
        runs = 4 * np.diff(starts, append=len(states)) + states[starts]
        return cls(runs.astype(np.min_scalar_type(runs.max())))

    @property
    def pixels(self) -> int:
        return sum((self.runs // 4).tolist())

    def apply(self, alpha: np.ndarray, shape: tuple[int, ...], grid: Grid) -> None:
        """Pin each rendered pixel whose source pixels all share one state."""
        lengths = (self.runs // 4).astype(np.intp)
        states = np.repeat((self.runs % 4).astype(np.uint8), lengths).reshape(shape)
        footprint = [2 * int(np.ceil((step - 1) / 2)) + 1 if step > 1 else 1 for step in grid.step]
        states[minimum_filter(states, footprint) != maximum_filter(states, footprint)] = FREE
        for axis, size in enumerate(shape):
            positions = grid.positions(axis).clip(0, size - 1)
            below, above = (
                states.take(nearest(positions).astype(np.intp), axis)
                for nearest in (np.floor, np.ceil)
            )
            states = below * (below == above)
        alpha[states == CLEAR] = 0
        alpha[states == OPAQUE] = _opaque(alpha.dtype)
