"""Searches over real numbers, for one question or for an array of them at once."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")
MOST_TRIES = 10


def bisect(
    too_low: Callable[[Any], Any], low: Any, high: Any, halvings: int, *, geometric: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Narrow the bracket in which `too_low` turns false: its width, or its `geometric` ratio."""
    for _ in range(halvings):
        middle = np.sqrt(low * high) if geometric else (low + high) / 2
        below = too_low(middle)
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low, high


def secants(
    attempt: Callable[[np.ndarray], tuple[Result, np.ndarray]],
    steps: np.ndarray,
    limits: tuple[np.ndarray | float, np.ndarray | float],
    power: float,
    slack: float,
) -> Result | None:
    """The result whose ratios are just under 1, or None if no steps within the limits give one.

    `attempt` gives a ratio for each step, which depends on that step alone, at first thought as its
    `power`. The search is by secants through the logarithms, and ends within `slack` of 1.
    """
    sign = np.sign(power)  # With it, a ratio rises with x.
    least, most = np.sort(
        np.broadcast_arrays(*(sign * np.log(end) for end in limits), steps)[:2], 0
    )
    x, slopes = (sign * np.log(steps)).clip(least, most), np.full(len(steps), abs(power))
    good, bad, before = np.full(len(x), -np.inf), np.full(len(x), np.inf), None
    steepest = max(2.5, 4 * abs(power))
    best: tuple[Result, np.ndarray] | None = None
    for tries in range(1, 4 * MOST_TRIES):
        result, ratios = attempt(np.exp(sign * x))
        y = np.log(np.maximum(ratios, 1e-9))
        if (passed := y <= 0).all() and (x >= good).all():
            best = result, x
        good, bad = (
            np.where(passed, np.maximum(x, good), good),
            np.where(passed, bad, np.minimum(x, bad)),
        )
        if (~passed & (x <= least)).any():
            return best and best[0]
        if before is not None:
            moves, rises = x - before[0], y - before[1]
            found = rises / np.where(moves, moves, np.inf)
            slopes = np.where(np.abs(moves) > 0.01, found.clip(slopes / 4, steepest), slopes)
        near = passed & (y > -slack)
        ended = (
            near
            | (good >= most)
            | (bad - good < slack / 8)
            | (np.isfinite(good) & (tries >= MOST_TRIES))
        )
        if ended.all() and best and (best[1] == good).all():
            return best[0]
        # The more often it has failed, the further a try aims to the safe side.
        aim = -slack / 2 * np.where(np.isfinite(good), 1, 2.0 ** max(tries - 2, 0))
        guess = x + ((aim - y) / slopes).clip(-3, 3)
        with np.errstate(invalid="ignore"):
            guess = np.where((good < guess) & (guess < bad), guess, (good + bad) / 2)
        before, x = (x, y), np.where(ended, good, guess.clip(least, most))
    return best and best[0]


def secant(
    ratio: Callable[[float], float],
    step: float,
    limits: tuple[float, float],
    power: float,
    slack: float,
) -> float | None:
    """As `secants`, for one step, which it returns."""

    def attempt(steps: np.ndarray) -> tuple[float, np.ndarray]:
        return (tried := float(steps[0])), np.array([ratio(tried)])

    return secants(attempt, np.array([step]), limits, power, slack)
