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

FIRST, LAST = 1, 2
"""The ends of an axis at which a block may lie."""
_SHARP_PAIRS = [(-1, 0), (-2, 1), (0, 1), (-1, 0), (-2, 1)]
_SHARP_MIX = np.array([[1.25, 0.375], [-0.25, 1.125]])
"""On the differences across an edge. It widens them, so synthesis smooths what rounding leaves.
See Tran et al., "Lapped Transform via Time-Domain Pre- and Post-Filtering"."""


def _portable(values: np.ndarray) -> np.ndarray:
    return (values * (abs(values) > 1e-9)).astype(np.float32).astype(float)


def _cosines(length: int, odd: bool) -> np.ndarray:
    """(frequencies, samples): DCT-II, or DCT-IV if the block is `odd` at its end."""
    frequencies, places = np.arange(length)[:, None] + odd / 2, np.arange(length) + 0.5
    rows = np.cos(np.pi / length * (frequencies * places % (2 * length)))
    return rows * np.sqrt(np.where(frequencies, 2, 1) / length)


def _free_ended(length: int, ends: int, order: int, reach: int, window: int) -> np.ndarray:
    """The waves of a block at an end of the signal: as those of a beam whose end is free.

    Cosines are flat there, and need many terms for a slope. These are sorted by the size of their
    differences of this order, where cosines are by that of their first. `ends` has FIRST and LAST.
    """
    waves, (pairs, mixes) = (
        np.eye(length + reach * (ends != FIRST | LAST), length),
        _fold(False, reach, window, "synthesis"),
    )
    if ends == LAST:
        waves = np.roll(waves, reach, 0)
    if ends != FIRST | LAST:
        at = pairs + (reach if ends == LAST else length)
        waves[at] = mixes @ waves[at]
    tie = 0.1 * (np.pi / length) ** (order - 1)  # It orders the polynomials among themselves.
    rows = np.linalg.svd(np.vstack([np.diff(waves, order, 0), tie * np.diff(waves, 1, 0)]), False)[
        2
    ][::-1]
    outer = rows[:, 0] if ends & FIRST else rows[:, -1] * (-1) ** np.arange(length)
    return rows * np.copysign(1, outer)[:, None]


@lru_cache(256)
def _matrix(
    length: int, odd: bool, free: tuple[int, int, int, int] | None, inverse: bool
) -> np.ndarray:
    rows = _portable(_free_ended(length, *free) if free else _cosines(length, odd))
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


def _multiply(
    values: np.ndarray,
    layout: Layout,
    chunk: int,
    blocks: np.ndarray,
    inverse: bool,
    gains: np.ndarray,
) -> None:
    starts = blocks[:, :AXES] + layout.four([cut.start for cut in layout.box(chunk)], 0)
    lengths = blocks[:, AXES:]
    ends = FIRST * (starts == 0) + LAST * (starts + lengths == layout.four(layout.shape, 1))
    if max(layout.lengths) > LONGEST:
        axis = int(layout.four(layout.lengths, 1).argmax())
        kinds = 2 * lengths[:, axis] + (ends[:, axis] < LAST)
        _transform_lines(values.reshape(len(values), -1), blocks, kinds, inverse, gains)
        return
    kinds = (4 * lengths + (LAST if layout.sharp else ends)) * AXES + np.arange(AXES)
    used, matrices = np.flatnonzero(np.bincount(kinds.ravel())), []
    settings = [
        layout.four(each, 0).tolist() for each in (layout.orders, layout.reaches, layout.windows)
    ]
    for kind in used.tolist():
        (length, end), axis = divmod(kind // AXES, 4), kind % AXES
        order, reach, window = (each[axis] for each in settings)
        free = (end, order, reach, window) if end and 1 < order < length else None
        matrices.append(_matrix(length, end < LAST, free, inverse))
    series.multiply(values, blocks, matrices, used.searchsorted(kinds), gains)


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
    gains = np.ones((len(blocks), len(values))) if gains is None else gains
    if inverse:
        _multiply(values, layout, chunk, blocks, inverse, gains)
    axes = list(enumerate(layout.axes, AXES - len(layout.axes)))
    for own, axis in reversed(axes) if inverse else axes:
        if reach := layout.reaches[axis]:
            series.fold(
                values, blocks, own, _fold(layout.sharp, reach, layout.windows[axis], direction)
            )
    if not inverse:
        _multiply(values, layout, chunk, blocks, inverse, gains)
    return values
