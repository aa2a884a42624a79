"""Smooth values where nothing was measured.

A tile inside a hole has nothing to learn from, so holes are filled first: with the surface of least
bending, under a little tension so that it does not overshoot, solved from coarse to fine.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.ndimage import map_coordinates
from scipy.sparse.linalg import LinearOperator, cg

from undula.blas import one_blas_thread
from undula.signals.windows import BLOCK_VALUES, Block, Samples, Windowed, blocks

TENSION = 0.15
ITERATIONS = 40
"""Few suffice, since a coarser level has settled what they would be slow to move."""


def filled(values: Samples, measured: Samples) -> Samples:
    """As `fill`. A large signal is filled where it is read, and a coarse copy bridges its holes."""
    if not isinstance(values, Windowed):
        return fill(values, np.asarray(measured))
    *shape, components = values.shape
    side = 2
    while math.prod(cells := [-(-size // side) for size in shape]) * components > BLOCK_VALUES:
        side *= 2
    sums = np.zeros((*cells, 2 * components), np.float32)
    for block in blocks(values.shape):
        known = measured[block]
        part = np.concatenate([values[block] * known, known], -1)
        places = [np.arange(cut.start, cut.stop) // side for cut in block]
        for axis, place in enumerate(places):
            part = np.add.reduceat(part, np.flatnonzero(np.diff(place, prepend=-1)), axis)
        sums[tuple(slice(place[0], place[-1] + 1) for place in places)] += part
    sums, counts = np.split(sums, 2, -1)
    covered, coarse = counts > 0, fill(sums / counts.clip(1), counts > 0)

    def read(block: Block) -> np.ndarray:
        part, known = values[block], measured[block]
        if known.all():
            return part
        at = np.mgrid[block]
        deep = ~covered[tuple(at // side)]
        for component in range(components):
            centres = (at[:, deep[..., component]] + 0.5) / side - 0.5
            part[deep[..., component], component] = map_coordinates(
                coarse[..., component], centres, order=1, mode="nearest"
            )
        return fill(part, known | deep)

    return replace(values, read=read)


def fill(values: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Replace `values` (*axes, components) where `measured`, of the same shape, is false."""
    pairs = zip(np.moveaxis(values, -1, 0), np.moveaxis(measured, -1, 0), strict=True)
    with one_blas_thread():  # Its threads would only wait on short dot products.
        return np.stack([_fill(np.where(known, part, 0), known) for part, known in pairs], -1)


def _fill(values: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """In place, from zeros in the gaps. The work of solving grows with the gaps alone."""
    if measured.all() or not measured.any():
        return values
    counts, at = _halved(measured.astype(np.float32)), np.nonzero(~measured)
    coarse = _fill(_halved(values) / np.maximum(counts, 1), counts > 0)
    values[at] = map_coordinates(
        coarse, np.array(at, np.float32) / 2 - 0.25, order=1, mode="nearest"
    )
    curvature, own = _curvature_from(at, values.shape)
    transposed = curvature.T

    def force(change: np.ndarray) -> np.ndarray:
        bent = curvature @ change
        return transposed @ bent - TENSION * bent[own]

    values[at] += _solve(force, -_bending(values)[at], ITERATIONS)
    return values


def _halved(values: np.ndarray) -> np.ndarray:
    """Sums over pairs of samples along every axis."""
    for axis in range(values.ndim):
        lines = values.swapaxes(0, axis)
        sums = lines[::2].copy(order="K")
        sums[: len(lines) // 2] += lines[1::2]
        values = sums.swapaxes(0, axis)
    return values


def _curvature_from(
    at: tuple[np.ndarray, ...], shape: tuple[int, ...]
) -> tuple[sparse.csc_array, np.ndarray]:
    """`_laplacian` as a matrix from these samples to those they affect, and their own rows."""
    own = np.ravel_multi_index(at, shape)
    cells = [own]
    for axis, index in enumerate(at):
        stride = math.prod(shape[axis + 1 :])
        cells += [own - stride * (index > 0), own + stride * (index < shape[axis] - 1)]
    affected = np.zeros(math.prod(shape), bool)
    for some in cells:
        affected[some] = True
    numbers = affected.cumsum(dtype=np.int32) - 1
    rows = np.stack([numbers[some] for some in cells], 1)
    weights = np.ones(rows.shape, np.float32)
    weights[:, 0] = -2 * len(shape)
    entries = weights.ravel(), rows.ravel(), np.arange(0, rows.size + 1, len(cells), dtype=np.int32)
    return sparse.csc_array(entries, (numbers[-1] + 1, len(own))), rows[:, 0].copy()


def _laplacian(surface: np.ndarray) -> np.ndarray:
    """With each edge continued level."""
    total = np.zeros_like(surface)
    for axis in range(surface.ndim):
        slopes, lines = np.diff(surface, axis=axis).swapaxes(0, axis), total.swapaxes(0, axis)
        lines[:-1] += slopes
        lines[1:] -= slopes
    return total


def _bending(surface: np.ndarray) -> np.ndarray:
    curvature = _laplacian(surface)
    return _laplacian(curvature) - TENSION * curvature


def _solve(force: Callable[[np.ndarray], np.ndarray], load: np.ndarray, steps: int) -> np.ndarray:
    operator = LinearOperator(
        (load.size, load.size), lambda flat: force(flat.reshape(load.shape)), dtype=load.dtype
    )
    return cg(operator, load.ravel(), rtol=1e-4, atol=1e-12, maxiter=steps)[0].reshape(load.shape)
