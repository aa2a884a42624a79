"""Smooth values where nothing was measured.

A tile inside a hole has nothing to learn from, so holes are filled first: with the surface of least
bending, under a little tension so that it does not overshoot, solved from coarse to fine.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.ndimage import laplace
from scipy.sparse.linalg import LinearOperator, cg
from skimage.measure import block_reduce
from skimage.transform import resize

TENSION = 0.15
ITERATIONS = 40
"""Few suffice, since a coarser level has settled what they would be slow to move."""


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
