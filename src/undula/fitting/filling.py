"""Smooth values for the samples that were not measured.

A tile inside a hole has nothing to learn from, so holes are filled first: with the surface of least
bending, under a little tension so that it does not overshoot, solved from coarse to fine.
"""

import numpy as np
from scipy.ndimage import laplace
from skimage.measure import block_reduce
from skimage.transform import resize

TENSION = 0.15
ITERATIONS = 40


def fill(values: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Replace `values` (*axes, components) where `measured` (*axes) is false."""
    components = np.moveaxis(values, -1, 0)
    return np.stack([_fill(np.where(measured, part, 0), measured) for part in components], -1)


def _fill(values: np.ndarray, measured: np.ndarray) -> np.ndarray:
    if measured.all():
        return values
    block = tuple(min(size, 2) for size in values.shape)
    counts = block_reduce(measured.astype(np.float32), block)
    coarse = _fill(block_reduce(values, block) / np.maximum(counts, 1), counts > 0)
    guess = resize(coarse, np.multiply(coarse.shape, block), order=1, mode="edge")
    values = np.where(measured, values, guess[tuple(map(slice, values.shape))])

    def force(surface: np.ndarray) -> np.ndarray:
        curvature = laplace(surface, mode="nearest")
        return (laplace(curvature, mode="nearest") - TENSION * curvature) * ~measured

    # Conjugate gradients. The coarser levels have settled what it would be slow to move.
    direction = residual = -force(values)
    energy = np.square(residual).sum(dtype=np.float64)
    for _ in range(ITERATIONS):
        pushed = force(direction)
        stiffness = (direction * pushed).sum(dtype=np.float64)
        if stiffness < 1e-20:
            break
        values = values + float(energy / stiffness) * direction
        residual = residual - float(energy / stiffness) * pushed
        energy, previous = np.square(residual).sum(dtype=np.float64), energy
        direction = residual + float(energy / previous) * direction
    return values
