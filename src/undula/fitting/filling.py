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
    sums = np.zeros((*cells, components + 1), np.float32)
    for block in blocks(values.shape):
        known = measured[block][..., None]
        part = np.concatenate([values[block] * known, known], -1)
        places = [np.arange(cut.start, cut.stop) // side for cut in block]
        for axis, place in enumerate(places):
            part = np.add.reduceat(part, np.flatnonzero(np.diff(place, prepend=-1)), axis)
        sums[tuple(slice(place[0], place[-1] + 1) for place in places)] += part
    covered = sums[..., -1] > 0
    coarse = np.moveaxis(fill(sums[..., :-1] / sums[..., -1:].clip(1), covered), -1, 0)

    def read(block: Block) -> np.ndarray:
        part, known = values[block], measured[block]
        if known.all():
            return part
        at = np.mgrid[block]
        deep = ~covered[tuple(at // side)]
        centres = (at[:, deep] + 0.5) / side - 0.5
        part[deep] = np.transpose(
            [map_coordinates(c, centres, order=1, mode="nearest") for c in coarse]
        )
        return fill(part, known | deep) if (known | deep).any() else part

    return replace(values, read=read)


def fill(values: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Replace `values` (*axes, components) where `measured` (*axes) is false."""
    components = np.moveaxis(values, -1, 0)
    return np.stack([_fill(np.where(measured, part, 0), measured) for part in components], -1)


def surface_through(reading: sparse.csr_array, values: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Refine `guess` (*axes, components) so that `reading @ surface` is near `values`."""

    def force(surface: np.ndarray) -> np.ndarray:
        pull = reading.T @ (reading @ surface.ravel())
        return pull.reshape(surface.shape) + 0.003 * _bending(surface)

    surfaces = [
        part + _solve(force, (reading.T @ known).reshape(part.shape) - force(part), 4 * ITERATIONS)
        for part, known in zip(np.moveaxis(guess, -1, 0), values.T, strict=True)
    ]
    return np.stack(surfaces, -1, dtype=np.float32)


def _fill(values: np.ndarray, measured: np.ndarray) -> np.ndarray:
    if measured.all():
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
