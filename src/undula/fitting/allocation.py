"""How many parameters each tile needs, predicted from its spectrum before any training.

This is reverse water-filling. At a *threshold* t, a cosine coefficient of energy e asks for
PARAMETERS_PER_NAT * log(1 + e / t) parameters and leaves an error of e t / (e + t). Both forms, and
the constant, were matched to trained tiles. Measured errors correct them tile by tile.

A tile's *level* is its network's place among the architectures, and level 0 is a constant. One
*threshold* of the rate-distortion model, corrected by each tile's measured error, sets all levels.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy.fft import dctn

from undula.fields.tiling import Tiling
from undula.fitting.tuning import TRUST
from undula.roots import bisect
from undula.signals.windows import Samples

PARAMETERS_PER_NAT = 0.3
_ENERGIES = 2.0 ** np.arange(-56, 24, 0.5)
_OCTAVES = np.arange(-56, 55)
"""Of the thresholds that are tabulated."""
_RATIOS = _ENERGIES[:, None] / 2.0**_OCTAVES
_SIZES, _ERRORS = PARAMETERS_PER_NAT * np.log1p(_RATIOS), _ENERGIES[:, None] / (1 + _RATIOS)
_LOWEST, _HIGHEST = _ENERGIES[0], _ENERGIES[-1] * 2**30
_bracket = partial(bisect, low=_LOWEST, high=_HIGHEST, halvings=18, geometric=True)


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
        return float(_bracket(lambda t: self.errors(t).sum() < error * self.share)[0])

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
        return _bracket(lambda threshold: self.sizes(threshold) > sizes)[1]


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


def nearest_levels(sizes: np.ndarray, wanted: Any) -> np.ndarray:
    return np.searchsorted((sizes[1:] + sizes[:-1]) / 2, wanted)


class Allocator:
    """The tiles' levels and errors at any threshold, predicted from those that they have now.

    A tile grows by more than the factor `least_growth`, or stays. With None, it may also shrink.
    """

    def __init__(
        self,
        model: RateDistortion,
        sizes: np.ndarray,
        current: np.ndarray,
        errors: np.ndarray,
        least_level: np.ndarray | int,
        least_growth: float | None,
    ) -> None:
        self.sizes, self.current, self.measured = sizes, current, errors
        self._model, self._least_level, self._least_growth = model, least_level, least_growth
        expected, trained = model.errors(model.thresholds(sizes[current])) + 1e-30, current > 0
        self.bias = float((errors[trained].sum() + 1e-30) / (expected[trained].sum() + 1e-30))
        """How many times larger the errors are than the model says."""
        self._ratios = np.where(trained, (errors + 1e-30) / expected, self.bias)
        self._hardness = (self._ratios / self.bias) ** TRUST
        self.gain = 1.0
        """The factor by which training changes an error even at the same size."""

    def levels(self, threshold: float) -> np.ndarray:
        asked = self._model.sizes(threshold / self._hardness)
        # A slope asks for very little, but as a constant it would become a visible step.
        wanted = np.maximum(nearest_levels(self.sizes, asked), asked > 0.5).clip(self._least_level)
        if self._least_growth is None:
            return np.maximum(wanted, self.current > 0)
        grows = self.sizes[wanted] > self._least_growth * self.sizes[self.current]
        return np.where(grows, wanted, self.current)

    def errors(self, threshold: float) -> np.ndarray:
        levels, left = self.levels(threshold), self._model.errors(threshold / self._hardness)
        errors = np.where(levels == self.current, self.measured, self._ratios * left)
        errors = np.where(levels > self.current, np.minimum(errors, self.measured), errors)
        return errors * np.where(levels > 0, self.gain, 1)

    def for_error(self, allowed: float, among: Any = ...) -> float:
        """The highest threshold at which those tiles' errors sum to no more than `allowed`."""
        return float(_bracket(lambda t: self.errors(float(t))[among].sum() < allowed)[0])

    def for_size(self, budget: float, among: Any = ...) -> float:
        """The lowest threshold at which those tiles have no more parameters than `budget`."""
        return float(_bracket(lambda t: self.sizes[self.levels(float(t))][among].sum() > budget)[1])
