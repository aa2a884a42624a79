"""Giving parameters to the tiles where they buy the most.

A tile's *level* is its network's place among the architectures, and level 0 is a constant. One
*threshold* of the rate-distortion model, corrected by each tile's measured error, sets all levels.
"""

from typing import Any

import numpy as np

from undula.fitting.rate_distortion import RateDistortion, bisect
from undula.fitting.tuning import TRUST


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
        return float(bisect(lambda t: self.errors(float(t))[among].sum() < allowed)[0])

    def for_size(self, budget: float, among: Any = ...) -> float:
        """The lowest threshold at which those tiles have no more parameters than `budget`."""
        return float(bisect(lambda t: self.sizes[self.levels(float(t))][among].sum() > budget)[1])
