"""Rounding the weights of a field that was trained at full precision, at next to no cost."""

import math
from collections.abc import Callable

from undula.fields.field import Field

MOST_LOSS = 10 ** (0.04 / 10) - 1
"""The share by which the error may grow: 0.04 dB."""
FIRST_FINENESS, TRIES = 2.0**-9, 5


def round_gently(field: Field, error: Callable[[Field], float]) -> Field:
    """As coarsely as MOST_LOSS allows. An `error` of at most 1, a goal that is met, stays so.

    If even a very fine rounding costs more, the field keeps its floats.
    """
    before = error(field)
    allowed = min(before * MOST_LOSS, 1 - before if before <= 1 else math.inf)
    best, fineness = field, FIRST_FINENESS
    for _ in range(TRIES):
        loss = error(candidate := field.rounded(fineness)) - before
        if loss <= allowed:
            best = candidate
        if best is not field and not 0 <= loss < 0.3 * allowed:
            break
        # The loss grows with the square of the fineness.
        fineness *= min(max(math.sqrt(0.75 * allowed / max(loss, 1e-300)), 1 / 16), 4)
    return best
