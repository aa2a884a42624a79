"""The classical baseline: a cosine transform of the whole signal, cut to its strongest bands.

It too is a continuous function. A *band* is a ring 1% of the Nyquist frequency wide in one
component of a cosine transform across the channels. Naming a band costs one number, where naming
single coefficients would cost one for each.
"""

import bisect
from functools import reduce

import numpy as np
from scipy.fft import dctn, idctn

from undula.fitting.problem import Problem

RINGS = 100
"""Up to the Nyquist frequency."""


class CosineBands:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.spectrum = problem, dctn(problem.targets, norm="ortho")
        *shape, components = self.spectrum.shape
        squares = [np.square(np.arange(n) / n, dtype=np.float32) for n in shape]
        rings = (RINGS * np.sqrt(reduce(np.add.outer, squares))).astype(np.int32)
        self.bands = rings[..., None] * components + np.arange(components, dtype=np.int32)
        counts = np.bincount(self.bands.ravel())
        energies = np.bincount(self.bands.ravel(), np.square(self.spectrum).ravel())
        present = np.flatnonzero(counts)
        self.order = present[np.argsort(-energies[present] / counts[present], kind="stable")]
        self.sizes = problem.frame.size + np.cumsum([0, *counts[self.order] + 1])
        """`sizes[n]` numbers hold the `n` strongest bands."""

    def render(self, kept: int) -> np.ndarray:
        """The samples from the `kept` strongest bands, in the source's dtype."""
        frame, spectrum = self.problem.frame, self.spectrum * np.isin(self.bands, self.order[:kept])
        return frame.description.cast(frame.offset + frame.scale * idctn(spectrum, norm="ortho"))

    def choose(self, budget: float) -> int:
        """The most bands within `budget` numbers, or fewer if they reach the problem's goal."""
        most = max(int(np.searchsorted(self.sizes, budget, "right")) - 1, 0)
        if (goal := self.problem.goal) is None:
            return most

        def reached(kept: int) -> bool:
            return goal.excess(self.problem.errors(self.render(kept))) <= 1

        return bisect.bisect_left(range(most), True, key=reached)
