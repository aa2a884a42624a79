"""The networks of a scene's tiles in training: how they start, split, and end."""

from dataclasses import replace
from functools import cache

import numpy as np

from undula.fields.scenes.octree import OCTANTS, Octree
from undula.fields.scenes.volume import Gains, Volume, aligned_zeros, padded_zeros
from undula.kernels.radiance import ARC
from undula.kernels.rays import CELLS

HARMONICS, WIDTHS = 7, (32, 32)
"""Seven harmonics and a bias are 43 inputs, which nearly fill three vectors."""
STEPS = 20
"""Along a tile's side: between three and four to the shortest wave."""
GAINS = Gains(
    np.arange(1, HARMONICS + 1, dtype=np.float32) ** -0.5,
    np.array([3, *[1, 0.5, 0.5, 0.5] * 3], np.float32),
)
"""Coarse detail learns before fine, and shape before colours that change with the view."""
_INPUT_GAINS = np.r_[np.tile(GAINS.harmonics.repeat(2), 3), 1].astype(np.float32)[:, None]
SHELLS, SKY_SHELLS = 3, 5
"""The root reaches 2^SHELLS times as far from the subject as the cameras are. A sky needs to
be farther, to show no parallax."""
FOG, SKY = -3.0, 2.5
"""Logarithms of the optical thickness of a tile at the start."""
NEAR = 0.1
"""Of the cameras' distance from the subject. Nothing is seen nearer."""


def fog(
    centre: np.ndarray, radius: float, random: np.random.Generator, sky: bool = False
) -> Volume:
    """Thin and grey, in 4x4x4 tiles among the cameras and shells of ever larger ones outside.

    With `sky`, the outermost shell is opaque. Rays that must end somewhere would otherwise paint
    the distance on the nearest fog, where it floats in front of other cameras.
    """
    block = np.indices((4, 4, 4)).reshape(3, -1).T
    shell = block[(np.abs(block - 1.5) > 1).any(1)]
    shells = SKY_SHELLS if sky else SHELLS
    levels = enumerate([*[shell] * shells, block], 2)
    tiles = np.concatenate([np.insert(at + 2 ** (n - 1) - 2, 0, n, 1) for n, at in levels])
    side, occupied = radius * 2 ** (shells + 1), np.ones((len(tiles), *[CELLS] * 3), bool)
    octree = Octree(centre - side / 2, side, tiles.astype(np.int32), occupied)
    volume = Volume(octree, HARMONICS, WIDTHS, np.empty(0), STEPS, NEAR * radius / side)
    volume = replace(volume, weights=padded_zeros(len(tiles), volume.network.shapes))
    first, *hidden, last = volume.matrices
    first[:] = random.normal(0, 0.3, first.shape[1:]) * _INPUT_GAINS**2
    first[:, -1] *= 4
    for matrix in hidden:
        matrix[:] = random.normal(0, matrix.shape[1] ** -0.5, matrix.shape[1:])
    last[:] = random.normal(0, 0.01, last.shape[1:])
    last[:, -1, 0] = np.where(sky & (tiles[:, 0] == 2), SKY, FOG) / GAINS.outputs[0]
    return volume


def restrict(volume: Volume, tiles: np.ndarray, octants: np.ndarray) -> None:
    """Make tiles that hold their parents' weights show what those did in these octants."""
    first, *_, last = volume.matrices
    first[tiles] = _restrictions()[octants] @ first[tiles]
    last[tiles, -1, 0] -= np.log(2) / GAINS.outputs[0]


def without_gains(
    volume: Volume, covariances: list[tuple[np.ndarray, np.ndarray]]
) -> tuple[Volume, list[tuple[np.ndarray, np.ndarray]]]:
    """The same function with the gains in its weights, and its gradients' covariances then."""
    (weights := aligned_zeros(*volume.weights.shape))[:] = volume.weights
    volume = replace(volume, weights=weights, steps=STEPS)
    volume.matrices[0][:] *= _INPUT_GAINS
    volume.matrices[-1][:] *= GAINS.outputs
    first, *hidden, last = covariances
    first = first[0] / (_INPUT_GAINS * _INPUT_GAINS.T), first[1]
    last = last[0], last[1] / np.outer(GAINS.outputs, GAINS.outputs)
    # The two share one trace, and the rounding reads it from the left one.
    traces = [np.einsum("nii->n", each)[:, None, None] for each in last]
    return volume, [first, *hidden, (last[0] * (traces[1] / (traces[0] + 1e-30)), last[1])]


@cache
def _restrictions() -> np.ndarray:
    """(8, inputs, inputs): from a tile's Fourier layer to each octant's.

    The layer is a sum of one series for each axis, and half of a series is fitted by another.
    """

    def basis(u: np.ndarray) -> np.ndarray:
        angles = ARC * (2 * u[:, None] - 1) * np.arange(1, HARMONICS + 1)
        waves = np.stack([np.cos(angles), np.sin(angles)], -1) * GAINS.harmonics[:, None]
        return np.c_[waves.reshape(len(u), -1), np.ones(len(u))]

    u, size = np.linspace(0, 1, 128), 2 * HARMONICS
    own = basis(u)
    inverse = np.linalg.solve(own.T @ own + 1e-3 * np.eye(size + 1), own.T)
    maps = np.zeros((8, 3 * size + 1, 3 * size + 1), np.float32)
    for octant, axis in np.ndindex(8, 3):
        half, rows = basis((u + OCTANTS[octant, axis]) / 2), np.arange(size) + axis * size
        maps[octant][np.ix_([*rows, -1], rows)] = inverse @ half[:, :-1]
    maps[:, -1, -1] = 1
    return maps
