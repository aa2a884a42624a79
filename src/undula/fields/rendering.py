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
from scipy import sparse

from undula.fields.tiling import Tiling
from undula.signals import Grid

TileValues = Callable[[int, Sequence[np.ndarray]], np.ndarray]
"""A tile's number and its local coordinates on each axis -> values (*lattice, components)."""

BLOCK_VALUES = 1 << 22
LOBES = 3


def lanczos(offsets: np.ndarray) -> np.ndarray:
    return np.sinc(offsets) * np.sinc(offsets / LOBES) * (np.abs(offsets) < LOBES)


def banded(weights: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
    """A sparse matrix from each row's weights and their columns, both (rows, taps)."""
    starts = np.arange(0, weights.size + 1, weights.shape[1])
    entries = weights.astype(np.float32).ravel(), columns.ravel(), starts
    return sparse.csr_array(entries, (len(weights), width))


def along(axis: int, matrix: sparse.sparray, values: np.ndarray) -> np.ndarray:
    """Apply a matrix (new, old) to one axis."""
    values = values.swapaxes(0, axis)
    product = matrix @ values.reshape(len(values), -1)
    return product.reshape(-1, *values.shape[1:]).swapaxes(0, axis)


class _Part(NamedTuple):
    """What one tile gives to one block, along one axis."""

    offset: int
    """This axis's term of the tile's number."""
    local: np.ndarray
    target: slice
    weights: np.ndarray | sparse.sparray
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
    step, spans = grid.step[axis], tiling.spans[axis]
    positions = grid.origin[axis] + step * np.arange(cut.start, cut.stop)
    reach = LOBES * step if step > 1 else 0
    starts = np.searchsorted(positions, [span.low - reach for span in spans])
    stops = np.searchsorted(positions, [span.high + reach for span in spans])
    parts, filters, totals = [], [], np.zeros(len(positions))
    for index in np.flatnonzero(starts < stops).tolist():
        span, target = spans[index], slice(starts[index], stops[index])
        if reach:  # Scaling down reads the field at the source's samples, and filters them.
            at = np.array(span.samples, float)
            filters.append(weights := _filter(at, span.fade(at), positions[target], step))
            totals[target] += weights.sum(1)
        else:
            at = positions[target].clip(-0.5, tiling.shape[axis] - 0.5)
            weights = span.fade(at).astype(np.float32)
        parts.append(_Part(index * tiling.strides[axis], span.local(at), target, weights))
    for part, matrix in zip(parts, filters, strict=False):
        matrix.data /= totals[part.target][matrix.indices]
    return parts


def _filter(at: np.ndarray, fade: np.ndarray, outputs: np.ndarray, step: float) -> sparse.csc_array:
    """Lanczos's window, widened by `step`, from faded samples to the outputs near each."""
    offsets = (at[:, None] - outputs[0]) / step
    near = np.floor(offsets).astype(int) + np.arange(1 - LOBES, LOBES + 1)
    kept = near.clip(0, len(outputs) - 1)
    return banded(lanczos(offsets - near) * fade[:, None] * (near == kept), kept, len(outputs)).T
