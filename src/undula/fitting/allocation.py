"""Giving parameters to the tiles where they buy the most."""

from collections.abc import Sequence

import numpy as np

from undula.fitting.survey import Survey, bisect
from undula.kernels.network import Network

TRUST = 0.85
"""The power on a tile's measured hardness, which also reflects its luck."""


class Allocator:
    """Chooses each tile's *rung*: its network's place in the ladder. No tile ever shrinks."""

    def __init__(self, survey: Survey, ladder: Sequence[Network], budget: float) -> None:
        self.survey, self.budget = survey, budget
        self.sizes = np.array([network.size for network in ladder])

    def nearest(self, sizes: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.searchsorted((self.sizes[1:] + self.sizes[:-1]) / 2, sizes)

    def allocate(
        self, current: np.ndarray, errors: np.ndarray, allowed: float, least_growth: float = 1
    ) -> np.ndarray:
        """Rungs that should bring the sum of `errors` down to `allowed`, or as near as the budget.

        A tile grows by more than the factor `least_growth`, or not at all.
        """
        survey, sizes = self.survey, self.sizes
        expected = survey.errors(survey.thresholds(sizes[current]))
        ratio = np.where(current > 0, (errors + 1e-30) / (expected + 1e-30), 1)
        hardness = ratio**TRUST

        def rungs(threshold: np.ndarray) -> np.ndarray:
            asked = survey.sizes(threshold / hardness)
            # A slope asks for very little, but as a constant it would become a visible step.
            wanted = np.maximum(self.nearest(asked), asked > 0.5)
            return np.where(sizes[wanted] > least_growth * sizes[current], wanted, current)

        def error(threshold: np.ndarray) -> np.float64:
            left = np.minimum(ratio * survey.errors(threshold / hardness), errors)
            return np.where(rungs(threshold) > current, left, errors).sum()

        for_goal = bisect(lambda threshold: error(threshold) < allowed)[0] if allowed else 0
        for_budget = bisect(lambda threshold: sizes[rungs(threshold)].sum() > self.budget)[1]
        chosen = rungs(np.maximum(for_goal, for_budget))
        return chosen if sizes[chosen].sum() <= self.budget else current
