"""How many parameters each tile needs, predicted from its spectrum before any training.

This is reverse water-filling. At a *threshold* t, a cosine coefficient of energy e asks for
PARAMETERS_PER_NAT * log(1 + e / t) parameters and leaves an error of e t / (e + t). Both forms, and
the constant, were matched to trained tiles. Measured errors correct them tile by tile.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.fft import dctn

from undula.fields.tiling import Tiling
from undula.signals.windows import Samples

PARAMETERS_PER_NAT = 0.3
_ENERGIES = 2.0 ** np.arange(-56, 24, 0.5)
_OCTAVES = np.arange(-56, 55)
"""Of the thresholds that are tabulated."""
_RATIOS = _ENERGIES[:, None] / 2.0**_OCTAVES
_SIZES, _ERRORS = PARAMETERS_PER_NAT * np.log1p(_RATIOS), _ENERGIES[:, None] / (1 + _RATIOS)


class RateDistortion:
    def __init__(self, targets: Samples, tiling: Tiling, most: int | None = None) -> None:
        """Of every tile, or of a sample of `most`, which is good for `density` alone."""
        self.tiling, chosen = tiling, np.arange(len(tiling))
        if most and len(chosen) > most:
            chosen = np.sort(np.random.default_rng(0).choice(chosen, most, replace=False))
        self.share = len(chosen) / len(tiling)
        # Logarithms, which run nearly straight from one octave to the next.
        self._sizes, self._errors = np.empty((2, len(chosen), len(_OCTAVES)), np.float32)
        for row, index in enumerate(chosen.tolist()):
            counts = _spectrum(targets[tuple(slice(s.start, s.stop) for s in tiling[index])])
            self._sizes[row] = np.log(counts @ _SIZES + 1e-60)
            self._errors[row] = np.log(counts @ _ERRORS + 1e-60)

    def sizes(self, threshold: np.ndarray | float) -> np.ndarray:
        """Each tile's parameters, at one threshold or at its own."""
        return _look_up(self._sizes, threshold)

    def errors(self, threshold: np.ndarray | float) -> np.ndarray:
        """Each tile's sum of squared errors."""
        return _look_up(self._errors, threshold)

    def threshold(self, error: float) -> float:
        """That leaves this sum of squared errors."""
        return float(bisect(lambda t: self.errors(t).sum() < error * self.share)[0])

    def density(self, threshold: float, budget: float = np.inf) -> float:
        """Parameters a sample, empty background aside."""
        sizes = self.sizes(threshold)
        occupied = max(float(np.mean(self._errors[:, -1] > -100)), 1 / len(sizes))
        total = min(float(sizes.sum()) / self.share, budget)
        return total / (occupied * math.prod(self.tiling.shape))

    def crowding(self, threshold: float) -> float:
        """Parameters a sample in the tile where a typical parameter lies."""
        sizes = self.sizes(threshold)
        return float(sizes @ sizes / sizes.sum()) * len(self.tiling) / math.prod(self.tiling.shape)

    def thresholds(self, sizes: np.ndarray) -> np.ndarray:
        """The inverse of `sizes`."""
        return bisect(lambda threshold: self.sizes(threshold) > sizes)[1]


class InverseLaw(RateDistortion):
    """Each tile's error is its `difficulty` squared, over its size."""

    def __init__(self, tiling: Tiling, difficulty: np.ndarray) -> None:
        self.tiling, self.share = tiling, 1
        logs, roots = np.log(difficulty + 1e-60)[:, None], np.log(2) * _OCTAVES / 2
        self._sizes, self._errors = logs - roots, logs + roots


def _spectrum(patch: np.ndarray) -> np.ndarray:
    """How many of its cosine coefficients have each of the energies."""
    flat = patch.reshape(-1, patch.shape[-1]).astype(float)
    if (flat == flat[0]).all():
        return np.zeros(len(_ENERGIES))
    flat -= flat.mean(0)
    decorrelated = (flat @ np.linalg.eigh(flat.T @ flat)[1]).reshape(patch.shape)
    energies = np.square(dctn(decorrelated, axes=range(patch.ndim - 1), norm="ortho"))
    bins = np.rint(2 * np.log2(energies[energies > _ENERGIES[0]] / _ENERGIES[0]))
    return np.bincount(bins.clip(0, len(_ENERGIES) - 1).astype(int), minlength=len(_ENERGIES))


def _look_up(table: np.ndarray, threshold: np.ndarray | float) -> np.ndarray:
    place = (np.log2(np.maximum(threshold, 1e-300)) - _OCTAVES[0]).clip(0, len(_OCTAVES) - 1.001)
    rows, below = np.arange(len(table)), place.astype(int)
    low, high = table[rows, below].astype(float), table[rows, below + 1]
    return np.exp(low + (high - low) * (place - below))


def bisect(too_low: Callable[[np.ndarray], np.ndarray | np.bool_]) -> tuple[np.ndarray, np.ndarray]:
    """Bracket the threshold, or one for each tile, where `too_low` turns false."""
    low, high = np.array(_ENERGIES[0]), np.array(_ENERGIES[-1] * 2.0**30)
    for _ in range(18):
        middle = np.sqrt(low * high)
        below = too_low(middle)
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low, high
