"""From samples to a chunk's cosine coefficients, and back.

Arrays here are float64 (components, *axes). Samples are folded across the chunks' borders first,
and then across the edges within a chunk, so that a chunk decodes without its neighbours' blocks.
Every constant is rounded to float32, which hides how machines differ in the last bits of a cosine.
"""

import math
from functools import lru_cache
from typing import Literal

import numpy as np

from undula.fields.series.layout import AXES, LONGEST, STEEPEST, Layout
from undula.kernels import series
from undula.kernels.series import Fold
from undula.kernels.simd import DOUBLE_LANES
from undula.signals.windows import Block

Direction = Literal["analysis", "synthesis", "gradient"]
"""The gradient's is the transpose of synthesis. For a smooth series that is analysis."""

_SHARP_PAIRS = [(-1, 0), (-2, 1), (0, 1), (-1, 0), (-2, 1)]
_SHARP_MIX = np.array([[1.25, 0.375], [-0.25, 1.125]])
"""On the differences across an edge. It widens them, so synthesis smooths what rounding leaves.
See Tran et al., "Lapped Transform via Time-Domain Pre- and Post-Filtering"."""


def _portable(values: np.ndarray) -> np.ndarray:
    return (values * (abs(values) > 1e-9)).astype(np.float32).astype(float)


@lru_cache(256)
def _cosines(length: int, odd: bool, inverse: bool) -> np.ndarray:
    """DCT-II, or DCT-IV if the block is `odd` at its end."""
    frequencies, places = np.arange(length)[:, None] + odd / 2, np.arange(length) + 0.5
    rows = np.cos(np.pi / length * (frequencies * places % (2 * length)))
    rows = _portable(rows * np.sqrt(np.where(frequencies, 2, 1) / length))
    return np.pad(rows if inverse else rows.T, [(0, 0), (0, -length % DOUBLE_LANES)])


@lru_cache(256)
def _fold(sharp: bool, reach: int, window: int, direction: Direction) -> Fold:
    if sharp:
        sums = np.array([[1, 1], [1, -1]])
        pairs, mixes = (
            np.array(_SHARP_PAIRS),
            np.array([sums, sums, _SHARP_MIX, sums / 2, sums / 2]),
        )
        undone = np.linalg.inv(mixes)
    else:
        t = (np.arange(reach) + reach + 0.5) / (2 * reach)
        angles = np.pi / 2 * (t - window / STEEPEST * np.sin(2 * np.pi * t) / (2 * np.pi))
        pairs, sines, cosines = (
            np.arange(reach)[:, None] * [-1, 1] - [1, 0],
            np.sin(angles),
            np.cos(angles),
        )
        mixes = np.array([[sines, -cosines], [cosines, sines]]).transpose(2, 0, 1)
        undone = mixes.mT
    if direction == "synthesis":
        return Fold(pairs[::-1].copy(), _portable(undone[::-1]).copy())
    return Fold(pairs, _portable(mixes if direction == "analysis" else undone.mT).copy())


def _transform_lines(
    lines: np.ndarray, blocks: np.ndarray, kinds: np.ndarray, inverse: bool, gains: np.ndarray
) -> None:
    """Matrices this long would not fit in the cache. The last bits may differ between machines."""
    from scipy.fft import dct, idct

    for kind in np.unique(kinds).tolist():
        at = blocks[kinds == kind, :AXES].sum(1)[:, None] + np.arange(kind // 2)
        given = lines[:, at] * gains[kinds == kind].T[..., None]
        lines[:, at] = (idct if inverse else dct)(given, 2 + 2 * (kind % 2), norm="ortho")


def fold_borders(values: np.ndarray, block: Block, layout: Layout, direction: Direction) -> None:
    """In place, on the samples of a block from `Layout.widened`."""
    axes = range(len(block))
    for axis in reversed(axes) if direction == "synthesis" else axes:
        cut, reach, (before, after) = (
            block[axis],
            layout.reaches[axis],
            np.split(values.shape, [axis + 1]),
        )
        lines = values.reshape(1, 1, math.prod(before), after[0], -1)
        borders = [
            b for b in layout.borders[axis][1:-1] if cut.start + reach <= b <= cut.stop - reach
        ]
        if reach and borders:
            faces = [
                [0, 0, b - cut.start, 0, 1, lines.shape[2], reach, lines.shape[4]] for b in borders
            ]
            series.fold(
                lines,
                np.array(faces),
                2,
                _fold(layout.sharp, reach, layout.windows[axis], direction),
            )


def transform(
    values: np.ndarray,
    layout: Layout,
    chunk: int,
    blocks: np.ndarray,
    direction: Direction,
    gains: np.ndarray | None = None,
) -> np.ndarray:
    """In place, on a chunk with four axes. Each block is also multiplied by its `gains`."""
    inverse = direction == "synthesis"
    folds = zip(
        layout.four(layout.reaches, 0).tolist(),
        layout.four(layout.windows, 0).tolist(),
        strict=True,
    )
    steps = [(n, _fold(layout.sharp, *fold, direction)) for n, fold in enumerate(folds) if fold[0]]
    for axis, fold in () if inverse else steps:
        series.fold(values, blocks, axis, fold)
    left = layout.four(
        [n - cut.start for n, cut in zip(layout.shape, layout.box(chunk), strict=True)], 1
    )
    kinds = 2 * blocks[:, AXES:] + (blocks[:, :AXES] + blocks[:, AXES:] < left) * (not layout.sharp)
    used = np.flatnonzero(np.bincount(kinds.ravel()))
    gains = np.ones((len(blocks), len(values))) if gains is None else gains
    if max(layout.lengths) > LONGEST:
        _transform_lines(values.reshape(len(values), -1), blocks, kinds.max(1), inverse, gains)
    else:
        matrices = [_cosines(kind // 2, bool(kind % 2), inverse) for kind in used.tolist()]
        series.multiply(values, blocks, matrices, used.searchsorted(kinds), gains)
    for axis, fold in reversed(steps) if inverse else ():
        series.fold(values, blocks, axis, fold)
    return values
