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

    def density(self, error: float, budget: float = np.inf) -> float:
        """Parameters a sample that leave this sum of squared errors, empty background aside."""
        sizes = self.sizes(bisect(lambda t: self.errors(t).sum() < error)[0])
        occupied = max(float(self._counts.any(1).mean()), 1 / len(sizes))
        return min(float(sizes.sum()), budget) / (occupied * math.prod(self.tiling.shape))

    def thresholds(self, sizes: np.ndarray) -> np.ndarray:
        """The inverse of `sizes`."""
        return bisect(lambda threshold: self.sizes(threshold) > sizes)[1]


def bisect(too_low: Callable[[np.ndarray], np.ndarray | np.bool_]) -> tuple[np.ndarray, np.ndarray]:
    """Bracket the threshold, or one for each tile, where `too_low` turns false."""
    low, high = np.array(_ENERGIES[0]), np.array(_ENERGIES[-1] * 2.0**30)
    for _ in range(18):
        middle = np.sqrt(low * high)
        below = too_low(middle)
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low, high
