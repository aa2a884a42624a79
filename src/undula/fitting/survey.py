"""How many parameters each tile needs, judged from its spectrum before any training.

This is reverse water-filling. At a *threshold* t, a cosine coefficient of energy e asks for
PARAMETERS_PER_NAT * log(1 + e / t) parameters and leaves an error of e t / (e + t). Both forms, and
the constant, were matched to trained tiles. Measured errors correct them tile by tile.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.fft import dctn

from undula.fields.tiling import Tiling
from undula.fitting.tune import T

PARAMETERS_PER_NAT = 0.3
_ENERGIES = 2.0 ** np.arange(-56, 24, 0.5)


class Survey:
    def __init__(self, targets: np.ndarray, tiling: Tiling) -> None:
        self.tiling = tiling
        self._counts = np.zeros((len(tiling), len(_ENERGIES)))
        for counts, spans in zip(self._counts, tiling, strict=True):
            patch = targets[tuple(slice(span.start, span.stop) for span in spans)].astype(float)
            flat = patch.reshape(-1, patch.shape[-1])
            flat = flat - flat.mean(0)
            decorrelated = (flat @ np.linalg.eigh(flat.T @ flat)[1]).reshape(patch.shape)
            energies = np.square(dctn(decorrelated, axes=range(len(spans)), norm="ortho"))
            bins = np.rint(2 * np.log2(energies[energies > _ENERGIES[0]] / _ENERGIES[0]))
            counts += np.bincount(bins.clip(0, len(counts) - 1).astype(int), minlength=len(counts))

    def sizes(self, threshold: np.ndarray | float) -> np.ndarray:
        """Each tile's parameters, at one threshold or at its own."""
        nats = np.log1p(_ENERGIES / np.reshape(threshold, (-1, 1)))
        return PARAMETERS_PER_NAT * (self._counts * nats).sum(1)

    def errors(self, threshold: np.ndarray | float) -> np.ndarray:
        """Each tile's sum of squared errors."""
        return (self._counts / (1 / _ENERGIES + 1 / np.reshape(threshold, (-1, 1)))).sum(1)

    def thresholds(self, sizes: np.ndarray) -> np.ndarray:
        """The inverse of `sizes`."""
        return bisect(lambda threshold: self.sizes(threshold) > sizes)[1]


def bisect(too_low: Callable[[np.ndarray], np.ndarray | bool]) -> tuple[np.ndarray, np.ndarray]:
    """Bracket the threshold, or one for each tile, where `too_low` turns false."""
    low, high = np.array(_ENERGIES[0]), np.array(_ENERGIES[-1] * 2.0**30)
    for _ in range(18):
        middle = np.sqrt(low * high)
        below = too_low(middle)
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low, high


def choose_tiling(shape: tuple[int, ...], density: float) -> Tiling:
    """Tiles for a field with `density` parameters a sample.

    Small tiles train fastest, but each has a least useful size and borders to pay for. So sparser
    fields get larger tiles. They also overlap more, in step with the spacing of their parameters:
    that is the scale of their errors, and a fade must be as wide to hide the change of tile.
    """
    axes = max(1, sum(size > 1 for size in shape))
    sparsity = 1 / min(max(density, 1e-3), 1)
    side = {1: T["side1"], 2: T["side"], 3: T["side3"]}.get(axes, 8)
    samples = side**axes * min(sparsity ** (2 * T["sidepow"]), 8)
    counts = [1] * len(shape)
    for done, axis in enumerate(np.argsort(shape)):  # What a thin axis lacks goes to the others.
        side = samples ** (1 / (len(shape) - done))
        counts[axis] = max(1, round(shape[axis] / side))
        samples /= shape[axis] / counts[axis]
    overlap = max(1, round(2 * T["ov"] * sparsity ** (1 / axes))) / 2
    overlaps = [
        max(0.5, min(overlap, math.floor(size / count / T["ovmax"] * 2) / 2))
        for size, count in zip(shape, counts, strict=True)
    ]
    return Tiling(shape, tuple(counts), tuple(overlaps))
