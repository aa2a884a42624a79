"""The networks that a tile may have, smallest first, and growing from one to a larger."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from undula.kernels.network import Network

MAX_PARAMETERS = 12_000
"""Of a tile. Beyond it, the kernel's workspace outgrows the L2 cache."""
FIRST_WIDTH = 2.1
"""Of the first sine layer, beside the others."""
PER_UNIT = 0.22, 0.17
"""Harmonics an axis for each unit of the first sine layer: if it is the only one, and if not."""


def list_architectures(extents: Sequence[float], components: int, depth: int) -> list[Network]:
    """From a constant to a network with room for every value of a tile of these extents."""
    most = min(max(1.5 * math.prod(extents) * components, 200), MAX_PARAMETERS)
    moving = [extent for extent in extents if extent > 1]
    typical = math.prod(moving) ** (1 / max(len(moving), 1))
    # Across axes, the sine layers make most frequencies by mixing. On one, the series must.
    per_unit = PER_UNIT[depth > 1] if len(moving) > 1 else 3
    shares = np.array([FIRST_WIDTH if len(moving) > 1 else 1, *[1] * (depth - 1)])
    architectures, widths = [Network((0,) * len(extents), (), components)], [2] * depth
    while architectures[-1].size < most or len(architectures) < 8:
        harmonics = tuple(
            min(max(1, round(widths[0] * per_unit * extent / typical)), int(extent / 2))
            for extent in extents
        )
        architectures.append(Network(harmonics, tuple(widths), components))
        widths[np.argmin((np.array(widths) + 1) / shares)] += 1
    return architectures


def harmonic_gains(network: Network) -> np.ndarray:
    """Low harmonics start larger and learn faster, as natural spectra suggest."""
    gains = np.zeros((len(network.harmonics), max(network.harmonics)), np.float32)
    for line, count in zip(gains, network.harmonics, strict=True):
        envelope = np.arange(1, count + 1) ** -0.45
        line[:count] = envelope / np.linalg.norm(envelope)
    return gains


def grow(old: Network, weights: np.ndarray, new: Network, rng: np.random.Generator) -> np.ndarray:
    """Weights for the larger network. A grown one computes what the old one did.

    New units start with random inputs and silent outputs. The output layer of a first network
    starts at zero. A smaller network starts afresh.
    """
    if new.size < old.size:
        old, weights = replace(old, widths=()), np.zeros(old.components, np.float32)
    axes, gains = len(new.harmonics), harmonic_gains(new)
    grown = np.zeros(new.size, np.float32)
    matrices = new.matrices(grown)
    for axis, count in enumerate(new.harmonics):
        deviations = 1.1 * math.sqrt(2 / axes) * gains[axis, :count].repeat(2)[:, None]
        matrices[axis][: 2 * count] = deviations * rng.normal(size=(2 * count, new.widths[0]))
    for matrix in matrices[axes:-1]:
        matrix[:-1] = rng.normal(0, 0.5 / math.sqrt(len(matrix) - 1), matrix[:-1].shape)
    if not old.widths:
        matrices[-1][-1] = weights
        return grown
    for index, (matrix, kept) in enumerate(zip(matrices, old.matrices(weights), strict=True)):
        columns, biased = kept.shape[1], index >= axes - 1
        matrix[:, :columns] = 0
        matrix[: len(kept) - biased, :columns] = kept[: len(kept) - biased]
        if biased:
            matrix[-1, :columns] = kept[-1]
    return grown
