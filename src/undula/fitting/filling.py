"""Smooth values where nothing was measured.

A tile inside a hole has nothing to learn from, so holes are filled first: with the surface of least
bending, under a little tension so that it does not overshoot, solved from coarse to fine.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.ndimage import laplace, map_coordinates
from scipy.sparse.linalg import LinearOperator, cg
from skimage.measure import block_reduce
from skimage.transform import resize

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
    return np.stack([_fill(np.where(known, part, 0), known) for part, known in pairs], -1)


def surface_through(reading: sparse.csr_array, values: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Refine `guess` (*axes) so that `reading @ surface` is near `values`."""

    def force(surface: np.ndarray) -> np.ndarray:
        pull = reading.T @ (reading @ surface.ravel())
        return pull.reshape(surface.shape) + 0.003 * _bending(surface)

    load = (reading.T @ values).reshape(guess.shape) - force(guess)
    return guess + _solve(force, load, 4 * ITERATIONS)


def _fill(values: np.ndarray, measured: np.ndarray) -> np.ndarray:
    if measured.all() or not measured.any():
        return values
    block = tuple(min(size, 2) for size in values.shape)
    counts = block_reduce(measured.astype(np.float32), block)
    coarse = _fill(block_reduce(values, block) / np.maximum(counts, 1), counts > 0)
    guess = resize(coarse, np.multiply(coarse.shape, block), order=1, mode="edge")
    values, free = np.where(measured, values, guess[tuple(map(slice, values.shape))]), ~measured
    return values + _solve(lambda v: _bending(v) * free, -_bending(values) * free, ITERATIONS)


def _bending(surface: np.ndarray) -> np.ndarray:
    curvature = laplace(surface, mode="nearest")
    return laplace(curvature, mode="nearest") - TENSION * curvature


def _solve(force: Callable[[np.ndarray], np.ndarray], load: np.ndarray, steps: int) -> np.ndarray:
    operator = LinearOperator(
        (load.size, load.size), lambda flat: force(flat.reshape(load.shape)), dtype=load.dtype
    )
    return cg(operator, load.ravel(), rtol=1e-4, atol=1e-12, maxiter=steps)[0].reshape(load.shape)
