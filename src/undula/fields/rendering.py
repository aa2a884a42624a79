"""Blending tiles onto a grid, a block at a time.

Fading and filtering are both linear and act on one axis at a time, so a tile's part in the output
is its values on a small lattice, passed through one operation for each axis.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from undula.fields.tiling import Span, Tiling
from undula.signals import Grid

TileValues = Callable[[int, Sequence[np.ndarray]], np.ndarray]
"""A tile's number and its local coordinates on each axis -> values (*lattice, components)."""

BLOCK_VALUES = 1 << 22
LOBES = 3


def lanczos(offsets: np.ndarray) -> np.ndarray:
    return np.sinc(offsets) * np.sinc(offsets / LOBES) * (np.abs(offsets) < LOBES)


def along(axis: int, matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Apply a matrix (new, old) to one axis."""
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    flat = values.reshape(math.prod(before), values.shape[axis], -1)
    return (matrix @ flat).reshape(*before, len(matrix), *after)


class _Part(NamedTuple):
    """What one tile gives to one block, along one axis."""

    offset: int
    """This axis's term of the tile's number."""
    local: np.ndarray
    target: slice
    weights: np.ndarray
    """A fade for each position, or a matrix that fades and filters."""


def blocks(grid: Grid, components: int) -> Iterator[tuple[slice, ...]]:
    """Cut a grid into blocks of bounded size."""
    sizes = list(grid.shape)
    while math.prod(sizes) * components > BLOCK_VALUES and max(sizes) > 1:
        longest = sizes.index(max(sizes))
        sizes[longest] = -(-sizes[longest] // 2)
    return itertools.product(
        *(
            [slice(start, min(start + size, whole)) for start in range(0, whole, size)]
            for size, whole in zip(sizes, grid.shape, strict=True)
        )
    )


def blend(
    tiling: Tiling,
    tile_values: TileValues,
    grid: Grid,
    block: tuple[slice, ...],
    components: int,
    pool: ThreadPoolExecutor,
) -> np.ndarray:
    """The field on one block of the grid, as float32 (*block, components)."""

    def contribution(parts: tuple[_Part, ...]) -> np.ndarray:
        values = tile_values(sum(part.offset for part in parts), [part.local for part in parts])
        for axis, part in enumerate(parts):
            if part.weights.ndim == 2:
                values = along(axis, part.weights, values)
            elif part.weights.min() < 1:
                values *= part.weights.reshape(-1, *[1] * (len(parts) - axis))
        return values

    out = np.zeros((*(cut.stop - cut.start for cut in block), components), np.float32)
    tiles = itertools.product(*(_parts(tiling, grid, *item) for item in enumerate(block)))
    # Summed here, in order, so that the result does not depend on the threads.
    while group := list(itertools.islice(tiles, 64)):
        for parts, values in zip(group, pool.map(contribution, group), strict=True):
            out[tuple(part.target for part in parts)] += values
    return out


def _parts(tiling: Tiling, grid: Grid, axis: int, cut: slice) -> list[_Part]:
    step, size = grid.step[axis], tiling.shape[axis]
    positions = grid.origin[axis] + step * np.arange(cut.start, cut.stop)
    reach = LOBES * step if step > 1 else 0
    lows, highs = np.array([(span.low, span.high) for span in tiling.spans[axis]]).T
    starts = np.searchsorted(positions, lows - reach)
    stops = np.searchsorted(positions, highs + reach)
    parts, totals = [], np.zeros(len(positions))
    for index in np.flatnonzero(starts < stops):
        span: Span = tiling.spans[axis][index]
        target = slice(starts[index], stops[index])
        # Scaling down reads the field at the source's samples and filters out what would alias.
        at = np.array(span.samples, float) if reach else positions[target].clip(-0.5, size - 0.5)
        weights = span.fade(at).astype(np.float32)
        if reach:
            weights = weights * lanczos((positions[target, None] - at) / step).astype(np.float32)
            totals[target] += weights.sum(1)
        parts.append(_Part(int(index) * tiling.strides[axis], span.local(at), target, weights))
    for part in parts if reach else ():
        part.weights[:] /= totals[part.target, None]
    return parts
