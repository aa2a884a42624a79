"""Blending tiles onto a grid, a block at a time.

Fading and filtering are both linear and act on one axis at a time, so a tile's part in the output
is its values on a small lattice, passed through one operation for each axis.
"""

import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from undula.fields.tiling import Tiling
from undula.signals import Grid
from undula.signals.windows import Block, Windowed, blocks

TileValues = Callable[[int, Sequence[np.ndarray]], np.ndarray]
"""A tile's number and its local coordinates on each axis -> values (*lattice, components)."""

LOBES = 3


def default_threads() -> int:
    """As many as OMP_NUM_THREADS says, or as the process has cores."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (limit.isdecimal() and int(limit)) or cores or 1


def in_parallel(function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    """In order. Ctrl-C waits only for the calls that have begun."""
    if threads == 1 or len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def lanczos(offsets: np.ndarray) -> np.ndarray:
    return np.sinc(offsets) * np.sinc(offsets / LOBES) * (np.abs(offsets) < LOBES)


def banded(weights: np.ndarray, columns: np.ndarray, width: int) -> Any:
    """A sparse matrix from each row's weights and their columns, both (rows, taps)."""
    from scipy import sparse

    starts = np.arange(0, weights.size + 1, weights.shape[1])
    entries = weights.astype(np.float32).ravel(), columns.ravel(), starts
    return sparse.csr_array(entries, (len(weights), width))


def along(axis: int, matrix: Any, values: np.ndarray) -> np.ndarray:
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
    weights: Any
    """A fade for each position, or a matrix that fades and filters."""


def blend(
    tiling: Tiling,
    tile_values: TileValues,
    grid: Grid,
    block: Block,
    out: np.ndarray,
    pool: ThreadPoolExecutor,
) -> np.ndarray:
    """Add the field on one block of the grid to `out` (*block, components)."""

    def contribution(parts: tuple[_Part, ...]) -> np.ndarray:
        values = tile_values(sum(part.offset for part in parts), [part.local for part in parts])
        for axis, part in enumerate(parts):
            if part.weights.ndim == 2:
                values = along(axis, part.weights, values)
            elif part.weights.min() < 1:
                values *= part.weights.astype(out.dtype).reshape(-1, *[1] * (len(parts) - axis))
        return values

    tiles = itertools.product(*(_parts(tiling, grid, *item) for item in enumerate(block)))
    # Summed here, in order, so that the result does not depend on the threads.
    while group := list(itertools.islice(tiles, 64)):
        for parts, values in zip(group, pool.map(contribution, group), strict=True):
            out[tuple(part.target for part in parts)] += values
    return out


def reduced_by_alpha(
    render: Callable[[Grid], Windowed], shape: tuple[int, ...], grid: Grid, block: Block
) -> np.ndarray:
    """A picture's values on a block of a coarser grid, with colours weighted by their opacity.

    `render` gives its samples on any grid that is no coarser than the source's `shape`.
    """
    lines, filters = [], []
    for axis, (cut, step) in enumerate(zip(block, grid.step, strict=True)):
        at = outputs = grid.positions(axis, cut)
        matrix = banded(np.ones((len(at), 1)), np.arange(len(at)), len(at)).T
        if step > 1:
            first = max(np.ceil(outputs[0] - LOBES * step), 0)
            at = np.arange(first, min(outputs[-1] + LOBES * step, shape[axis]))
            matrix = _filter(at, np.ones(len(at)), outputs, step)
            matrix.data /= matrix.sum(1)[matrix.indices]
        lines.append((len(at), float(at[0]), min(step, 1)))
        filters.append(matrix)
    fine, sums = render(Grid(*zip(*lines, strict=True))), np.zeros(())
    for part in blocks(fine.shape):
        values = fine[part].astype(np.float32)
        values = np.concatenate([values[..., :-1] * values[..., -1:], values], -1)
        for axis, (matrix, cut) in enumerate(zip(filters, part, strict=True)):
            values = along(axis, matrix[:, cut], values)
        sums = sums + values
    weighted, plain = np.split(sums, [fine.shape[-1] - 1], -1)
    visible = plain[..., -1:] > (0.5 if fine.dtype.kind in "iu" else 1e-3)
    np.divide(weighted, plain[..., -1:], out=plain[..., :-1], where=visible)
    return plain


def _parts(tiling: Tiling, grid: Grid, axis: int, cut: slice) -> list[_Part]:
    step, spans = grid.step[axis], tiling.spans[axis]
    positions = grid.positions(axis, cut)
    reach = LOBES * step if step > 1 else 0
    parts, filters, totals = [], [], np.zeros(len(positions))
    for index, target in tiling.along(axis, positions, reach):
        span = spans[index]
        if reach:  # Scaling down reads the field at the source's samples, and filters them.
            at = np.array(span.samples, float)
            filters.append(weights := _filter(at, span.fade(at), positions[target], step))
            totals[target] += weights.sum(1)
        else:
            at = positions[target].clip(-0.5, tiling.shape[axis] - 0.5)
            weights = span.fade(at)
        parts.append(_Part(index * tiling.strides[axis], span.local(at), target, weights))
    for part, matrix in zip(parts, filters, strict=False):
        matrix.data /= totals[part.target][matrix.indices]
    return parts


def _filter(at: np.ndarray, fade: np.ndarray, outputs: np.ndarray, step: float) -> Any:
    """Lanczos's window, widened by `step`, from faded samples to the outputs near each."""
    offsets = (at[:, None] - outputs[0]) / step
    near = np.floor(offsets).astype(int) + np.arange(1 - LOBES, LOBES + 1)
    kept = near.clip(0, len(outputs) - 1)
    return banded(lanczos(offsets - near) * fade[:, None] * (near == kept), kept, len(outputs)).T
