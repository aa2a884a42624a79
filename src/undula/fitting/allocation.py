"""Giving parameters to the tiles where they buy the most."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from undula.fitting.rate_distortion import RateDistortion, bisect
from undula.kernels.network import Network

TRUST = 0.85
"""The power on a tile's measured hardness, which also reflects its luck."""
PRICE = 0.34
"""In thresholds. A last parameter saves about two of them, and takes about five bits."""


class Allocator:
    """Chooses each tile's *rung*: its network's place in the ladder."""

    def __init__(
        self, survey: RateDistortion, architectures: Sequence[Network], budget: float
    ) -> None:
        self.survey, self.budget = survey, budget
        self.sizes = np.array([network.size for network in architectures])

    def nearest(self, sizes: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.searchsorted((self.sizes[1:] + self.sizes[:-1]) / 2, sizes)

    def allocate(self, current: np.ndarray, errors: np.ndarray, allowed: float) -> np.ndarray:
        """Rungs that should bring the sum of `errors` to `allowed`, or as near as the budget."""
        outlook = Outlook(self, current, errors)
        chosen = outlook.rungs(max(outlook.for_error(allowed), outlook.for_size(self.budget)))
        return chosen if self.sizes[chosen].sum() <= self.budget else current


class Outlook:
    """The tiles' rungs and errors at any threshold, judged from the errors that they have now.

    A tile grows by more than the factor `least_growth`, or stays. With None, it may also shrink.
    """

    def __init__(
        self,
        allocator: Allocator,
        current: np.ndarray,
        errors: np.ndarray,
        least_growth: float | None = 1,
    ) -> None:
        self._allocator, self._survey, self._sizes = allocator, allocator.survey, allocator.sizes
        self._current, self._errors, self._least_growth = current, errors, least_growth
        expected = self._survey.errors(self._survey.thresholds(self._sizes[current])) + 1e-30
        trained = current > 0
        self.handicap = float((errors[trained].sum() + 1e-30) / (expected[trained].sum() + 1e-30))
        """How many times larger the errors are than the survey says."""
        self._ratios = np.where(trained, (errors + 1e-30) / expected, self.handicap)
        self._hardness = (self._ratios / self.handicap) ** TRUST
        self.gain = 1.0
        """The factor by which training changes an error even at the same size."""

    def rungs(self, threshold: float) -> np.ndarray:
        asked = self._survey.sizes(threshold / self._hardness)
        # A slope asks for very little, but as a constant it would become a visible step.
        wanted = np.maximum(self._allocator.nearest(asked), asked > 0.5)
        if self._least_growth is None:
            return np.maximum(wanted, self._current > 0)
        grows = self._sizes[wanted] > self._least_growth * self._sizes[self._current]
        return np.where(grows, wanted, self._current)

    def errors(self, threshold: float) -> np.ndarray:
        rungs, left = self.rungs(threshold), self._survey.errors(threshold / self._hardness)
        errors = np.where(rungs == self._current, self._errors, self._ratios * left)
        errors = np.where(rungs > self._current, np.minimum(errors, self._errors), errors)
        return errors * np.where(rungs > 0, self.gain, 1)

    def for_error(self, allowed: float, among: Any = ...) -> float:
        """The highest threshold at which those tiles' errors sum to no more than `allowed`."""
        return float(bisect(lambda t: self.errors(float(t))[among].sum() < allowed)[0])

    def for_size(self, budget: float, among: Any = ...) -> float:
        """The lowest threshold at which those tiles have no more parameters than `budget`."""
        return float(bisect(lambda t: self._sizes[self.rungs(float(t))][among].sum() > budget)[1])

    def price(self, threshold: float) -> float:
        """The error that a bit must save, where parameters are given out at this threshold."""
        return PRICE * threshold * self.handicap * self.gain
