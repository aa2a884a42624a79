"""Telling undeclared fill values and hot pixels from the data that they would drown.

A *fill value* repeats, or is a customary one, and stands alone far from the rest. *Outliers* are a
few scattered values that no tail leads up to. A heavy tail, a burst, a background and clipping are
none of these: values lead up to them, or lie side by side.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from undula.signals.signal import Description

MOST_FILLS = 8
CLUSTER = 16
"""More far values than this, side by side, are a feature of the signal."""
_CUSTOMARY = [sign * (10.0**digits - 1) for digits in range(3, 10) for sign in (1, -1)]
_CUSTOMARY += [-99.0, -(2.0**15), 1 - 2.0**15, 2.0**15 - 1, 2.0**16 - 1]


class Extremes(NamedTuple):
    """Of one channel."""

    fills: np.ndarray
    low: float = -np.inf
    high: float = np.inf
    """Other values beyond these are outliers."""

    @property
    def found(self) -> bool:
        return len(self.fills) > 0 or self.high < np.inf


@np.errstate(over="ignore", invalid="ignore")
def find_extremes(
    some: np.ndarray,
    ends: np.ndarray,
    count: int,
    parts: Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]],
) -> Extremes:
    """From a random subsample of a channel's `count` values, and their least and greatest.

    `parts` yields all values, in blocks, with where they were measured. It is called only if some
    lie far out.
    """
    levels, counts = np.unique(np.concatenate([some, ends]), return_counts=True)
    filling = _are_fills(levels, counts)
    fills, levels, counts = levels[filling], levels[~filling].astype(float), counts[~filling]
    weights = _weights(counts) * ~np.isin(levels, np.setdiff1d(ends, some))
    if np.count_nonzero(weights) < 3 or some.itemsize == 1:
        return Extremes(fills)
    low, high = _quantiles(levels, weights, [0.05, 0.95])
    width = high - low
    if not width or (not len(fills) and low - 4 * width <= ends[0] <= ends[1] <= high + 4 * width):
        return Extremes(fills)

    def reach(values: np.ndarray) -> np.ndarray:
        """1 at the edge of the bulk, and 1 more for each of its widths beyond."""
        values = values.astype(float)
        return 1 + np.maximum(low - values, values - high) / width

    tails, crowds = [], []
    for values, measured in parts():
        far = (values < np.float64(low - width)) | (values > np.float64(high + width))
        far &= measured & ~np.isin(values, fills)
        tails.append(values[far])
        crowds.append(_side_by_side(values, np.nonzero(far), reach))
    tail, crowded = np.concatenate(tails), np.concatenate(crowds)

    # A fill value that is too rare for the subsample shows among the far values.
    rare, repeats = np.unique(tail, return_counts=True)
    likely = (_is_customary(rare) | (repeats > CLUSTER)) & (reach(rare) > 5) & (rare != 0)
    if likely.sum() <= MOST_FILLS:
        middle = low / 2 + high / 2
        alone = [i for i in np.flatnonzero(likely) if _alone(i, rare, repeats, likely, middle, 0.5)]
        fills = np.concatenate([fills, rare[alone]])
    others = ~np.isin(tail, fills)
    reaches, crowded = reach(tail[others]), crowded[others]

    # The heavier the tail, the wider the gap that must follow it.
    steps = np.r_[1, np.sort(reaches)]
    gaps = np.flatnonzero(steps[1:] > steps[:-1] * steps[:-1].clip(5, 100))
    limits = [5.0] * bool((reaches > 5).sum() > 3 * (reaches <= 5).sum())
    for limit in sorted([*limits, *np.maximum(2 * steps[gaps], 4)]):
        beyond = crowded[reaches > limit]
        few = len(beyond) <= max(0.1 * weights.sum() * count / len(some), 1)
        # A small, bright object such as the sun is data, unless it is absurdly bright.
        absurd = len(beyond) <= CLUSTER and reaches[reaches > limit].min() > 1e3
        if few and (absurd or len(beyond) <= 4 or beyond.mean() < 0.3):
            return Extremes(fills, low - (limit - 1) * width, high + (limit - 1) * width)
    return Extremes(fills)


def is_highlight(value: np.generic, description: Description) -> bool:
    """Whether a repeated, far value is a light in a picture, such as a clipped sun, and no gap."""
    colours = description.channels in (3, 4) and len(description.shape) == 2
    plausible = (
        value.dtype.kind == "f" and 0 < float(value) < 1e9 and float(value) not in _CUSTOMARY
    )
    return description.is_light or (colours and plausible and "geo" not in description.metadata)


def _are_fills(levels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    values, weights = levels.astype(float), _weights(counts)
    customary = _is_customary(levels)
    likely = customary.copy()
    likely[counts.argsort(kind="stable")[-MOST_FILLS:]] = True
    likely &= customary | (counts > max(4, counts.sum() / 2000))
    middle = _quantiles(values, weights * (~customary | customary.all()), 0.5)
    distances = np.abs(values - middle)
    order = distances.argsort()
    typical = _quantiles(distances[order], weights[order], 0.5)
    rest = order[~likely[order]]
    widest = max(typical, _quantiles(distances[rest], counts[rest], 0.9) if len(rest) else 0)
    # Zero is more often a background, so it must lie further out.
    least = np.where(customary, 2 * typical, np.where(values == 0, 60, 10) * widest)
    if levels.dtype.kind in "iu":  # At a limit of the dtype, values may simply be clipped.
        clipped = customary & (np.abs(values) >= np.iinfo(levels.dtype).max)
        least[clipped] = 4 * widest
        likely &= ~clipped | (counts > CLUSTER) | (distances > 30 * widest)
    far = likely & (distances > least) & (typical > 0)
    fills = far.copy()
    for i in np.flatnonzero(far):
        fills[i] = _alone(i, levels, counts, far, middle, 0.15 if customary[i] else 0.5)
    # What is left must be more than a background, or these values are the signal.
    return fills & (customary | (np.count_nonzero(~fills) > MOST_FILLS))


def _alone(
    i: Any, levels: np.ndarray, counts: np.ndarray, likely: np.ndarray, middle: float, share: float
) -> bool:
    """Whether it far outnumbers what lies within a share of its distance from the middle."""
    values = levels.astype(float)
    near = np.abs(values - values[i]) < share * abs(values[i] - middle)
    return bool(20 * counts[near & ~likely].sum() < counts[i])


def _is_customary(levels: np.ndarray) -> np.ndarray:
    limits = np.finfo(levels.dtype) if levels.dtype.kind == "f" else np.iinfo(levels.dtype)
    at_limit = np.isin(levels, [limits.min, limits.min + 1, limits.max]) & (np.abs(levels) != 1)
    named = np.isin(levels, _CUSTOMARY)
    return (named | at_limit) & (levels != 0)


def _weights(counts: np.ndarray) -> np.ndarray:
    """Counts in which no fill value or background outweighs the data."""
    return counts.clip(max=np.sort(counts)[-MOST_FILLS - 1] if len(counts) > MOST_FILLS else 1)


def _quantiles(ascending: np.ndarray, weights: np.ndarray, shares: float | list[float]) -> Any:
    sums = weights.cumsum()
    return ascending[sums.searchsorted(np.multiply(shares, sums[-1]))]


def _side_by_side(
    values: np.ndarray, at: tuple[np.ndarray, ...], reach: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Whether each of these values has a neighbour about as far out, along every axis."""
    crowded, own = np.ones(len(at[0]), bool), reach(values[at])
    for axis, size in enumerate(values.shape):
        if size > 1:
            beside = np.where(at[axis] + 1 < size, at[axis] + 1, size - 2)
            crowded &= reach(values[*at[:axis], beside, *at[axis + 1 :]]) > np.maximum(own / 30, 2)
    return crowded
