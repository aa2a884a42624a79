"""The deviation of white noise in an array, from its patches (Chen, Zhu and Heng 2015)."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from undula.operators.base import without_extremes

PATCH, MOST_PATCHES, LEAST_PATCHES = 64, 1 << 16, 4 * 64
"""Samples in a patch, and the patches that give a covariance."""
EXTREME = 20
"""Times the range of the patch at the 90th percentile: one with more holds a hot pixel."""


def usual_values(values: np.ndarray) -> np.ndarray:
    """Flat float64, without gaps, and without extremes unless nothing else varies."""
    known = values[~np.isnan(values)].astype(float)
    return usual if known.size and np.ptp(usual := without_extremes(known)) else known


def estimate_noise(values: np.ndarray) -> float:
    """A signal's patches lie near a subspace, so the smallest eigenvalues are the noise's alone.

    Those are the longest tail of eigenvalues whose mean is no more than its median. Detail that
    fills every dimension counts too. Gaps (NaN) and flat parts do not. With too few patches, NaN.
    """
    values, sides = np.atleast_1d(values), [1] * max(values.ndim, 1)
    for axis in np.argsort(values.shape, kind="stable")[-2:]:
        sides[axis] = min(values.shape[axis], math.isqrt(PATCH))
    sides[axis] = min(values.shape[axis], PATCH * sides[axis] // math.prod(sides))
    windows = sliding_window_view(values, sides)
    count = math.prod(places := windows.shape[: values.ndim])
    picks = np.random.default_rng(0).choice(count, min(count, MOST_PATCHES), replace=False)
    patches = windows[np.unravel_index(picks, places)].reshape(len(picks), -1)
    whole = patches[np.isfinite(patches).all(1)]
    varying = whole[np.ptp(whole, axis=1) > 0]
    if len(varying) < LEAST_PATCHES:
        return math.nan
    ranges = np.ptp(varying, axis=1)
    varying = varying[ranges <= EXTREME * np.quantile(ranges, 0.9)]
    tail = np.linalg.eigvalsh(np.cov(varying.T, dtype=float))
    while len(tail) > 2 and tail.mean() > np.median(tail):
        tail = tail[:-1]
    return math.sqrt(max(tail.mean(), 0))
