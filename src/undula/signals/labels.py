"""Telling a map of classes from a photograph or a scan, by how it changes from sample to sample.

In a map of classes, a value holds up to a border and then jumps. In a measured signal, values pass
through those between, or change by the least step.
"""

import math
from typing import NamedTuple

import numpy as np

from undula.signals.windows import Samples, blocks

FEW = 32
"""A signal with no more values than this is not one to approximate."""
PROBES, MOST_BLOCKS = 1 << 14, 16


class Structure(NamedTuple):
    """Of three samples in a row, along any axis."""

    busy: float
    """The share that are not all equal. The others are shares of these."""
    borders: float
    """Two are equal."""
    slopes: float
    """The middle one lies between the others."""
    gentle: float
    """No step is more than the least or twice that."""

    def has_regions(self, few: bool) -> bool:
        """Few classes may well be nested in the order of their numbers."""
        sharp = self.borders > 0.6 and self.slopes < 0.1
        return sharp and (few or (self.gentle < 0.7 and self.busy < 0.7))


def few_values(samples: Samples, present: Samples) -> np.ndarray | None:
    """The distinct values, if they are few."""
    found = np.empty(0, samples.dtype)
    for block in blocks(samples.shape):
        part = samples[block].ravel() if present is None else samples[block][present[block]]
        # A few thousand values show most signals to have many, and spare sorting them all.
        for some in (part[:: len(part) // 4096 + 1], part):
            if len(found := np.union1d(found, some[~np.isin(some, found)])) > FEW:
                return None
    return found


def probe(samples: Samples, present: Samples) -> np.ndarray:
    """float64 (3, n, channels): samples in a row, at random places and along every axis."""
    every, rng = list(blocks(samples.shape)), np.random.default_rng(0)
    chosen = [every[i] for i in rng.permutation(len(every))[:MOST_BLOCKS]]
    rows = [np.empty((3, 0, samples.shape[-1]))]
    for block in chosen:
        part, known = samples[block], None if present is None else present[block]
        shape = part.shape[:-1]
        count = min(4 * PROBES // (len(chosen) * len(shape) * part.shape[-1]), 2 * math.prod(shape))
        for axis in (axis for axis, size in enumerate(shape) if size >= 3):
            at = [rng.integers(size - 2 * (n == axis), size=count) for n, size in enumerate(shape)]
            at[axis] = at[axis] + np.arange(3)[:, None]
            rows.append(part[*at] if known is None else part[*at][:, known[*at].all((0, 2))])
    return np.concatenate(rows, 1, dtype=float)


@np.errstate(over="ignore", invalid="ignore")
def structure_of(rows: np.ndarray) -> Structure:
    """From what `probe` gives."""
    steps = np.diff(rows, axis=0)
    sizes = np.abs(steps).max(-1)
    if not (busy := sizes.any(0)).any():
        return Structure(0, 0, 0, 0)
    steps, sizes = steps[:, busy], sizes[:, busy]
    borders, turns = (sizes == 0).any(0), (np.sign(steps).prod(0) < 0).any(-1)
    gentle = sizes.max(0) <= 2 * sizes[sizes > 0].min()
    return Structure(busy.mean(), borders.mean(), (~borders & ~turns).mean(), gentle.mean())
