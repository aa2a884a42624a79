"""Bisection over real numbers, for one question or for an array of them at once."""

from collections.abc import Callable
from typing import Any

import numpy as np


def bisect(
    too_low: Callable[[Any], Any], low: Any, high: Any, halvings: int, *, geometric: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Narrow the bracket in which `too_low` turns false: its width, or its `geometric` ratio."""
    for _ in range(halvings):
        middle = np.sqrt(low * high) if geometric else (low + high) / 2
        below = too_low(middle)
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low, high
