"""A tile on a lattice, by the fused kernel."""

import math
from collections.abc import Sequence

import numpy as np

from undula.kernels import fused
from undula.kernels.network import ARC, Network, Points
from undula.kernels.simd import LANES


def lane_split(shape: Sequence[int]) -> int:
    """How many leading axes go to the rows: all but the fewest that fill a vector's lanes."""
    return next((n for n in reversed(range(len(shape))) if math.prod(shape[n:]) > LANES / 2), 0)


def lattice(local: Sequence[np.ndarray], split: int) -> Points:
    """The kernel's points for the product of local coordinates along each axis."""

    def product(axes: Sequence[np.ndarray]) -> np.ndarray:
        angles = np.empty((len(axes), *map(len, axes)), np.float32)
        for index, line in enumerate(axes):
            angles[index] = ARC * line.reshape(-1, *[1] * (len(axes) - 1 - index))
        return angles.reshape(len(axes), math.prod(angles.shape[1:]))

    return Points(product(local[:split]), product(local[split:]))


def on_lattice(network: Network, weights: np.ndarray, local: Sequence[np.ndarray]) -> np.ndarray:
    """A tile's output (*lattice, components)."""
    shape = [len(line) for line in local]
    return fused.evaluate(network, weights, lattice(local, lane_split(shape))).reshape(*shape, -1)
