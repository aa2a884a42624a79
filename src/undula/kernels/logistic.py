"""Whole numbers under logistic distributions, through the range coder, in integer arithmetic.

A number is coded as whether it is the one nearest its mean, on which side it lies, and then one
step outwards after another until it is reached. Each decision has the odds that the tails give it.
"""

from decimal import Decimal, localcontext
from functools import cache
from typing import Any

import numpy as np

from undula.kernels.compiling import entry_point
from undula.kernels.range_coder import CERTAIN, code_bit, code_raw
from undula.kernels.simd import inlined

ONE = 1 << 8
"""Means are in parts of this."""
SHARPNESS_ONE = 1 << 16
"""Sharpnesses, the reciprocals of the scales, are in parts of this."""
FURTHEST = 1 << 14
"""That a number may lie from its mean."""
_FAR = 8
"""So many scales out, a number is an outlier, and its distance is coded plainly."""
_UNIT, _STEPS, _REACH = ONE * SHARPNESS_ONE, 32, 16
"""The tail is tabulated up to `_REACH` scales, in `_STEPS` steps to a scale."""


@cache
def _tails() -> np.ndarray:
    """In parts of 2^40. Decimal's exponential is correctly rounded, so it is the same anywhere."""
    with localcontext(prec=20):
        odds = ((Decimal(step) / _STEPS).exp() for step in range(_REACH * _STEPS + 2))
        return np.array([int(2**40 / (1 + each)) for each in odds], np.int64)


@inlined
def _tail(tails: Any, scales: int) -> int:
    """The probability beyond so many scales from the mean, which are in parts of `_UNIT`."""
    place = min(scales, _REACH * _UNIT) * _STEPS
    at = place // _UNIT
    return tails[at] - (tails[at] - tails[at + 1]) * (place - at * _UNIT) // _UNIT


@inlined
def _share(part: int, whole: int) -> int:
    return min(max(CERTAIN * part // whole, 1), CERTAIN - 1)


@inlined
def _code_outlier(stream: Any, number: int) -> int:
    """In Elias's gamma code, which makes it cost no more than twice its length."""
    length = 0
    while 1 << length < FURTHEST and not code_raw(stream, 1, np.int64(number + 1 < 2 << length)):
        length += 1
    return (1 << length) + code_raw(stream, length, number + 1) - 1


@entry_point
def _code(stream: Any, numbers: Any, means: Any, sharpnesses: Any, tails: Any) -> None:
    for i in range(len(numbers)):
        nearest, sharpness = (means[i] + ONE // 2) // ONE, sharpnesses[i]
        edge_above = (nearest * ONE + ONE // 2 - means[i]) * sharpness
        edge_below = ONE * sharpness - edge_above
        above, below = _tail(tails, edge_above), _tail(tails, edge_below)
        off, numbers[i] = numbers[i] - nearest, nearest
        if code_bit(stream, CERTAIN - _share(above + below, 2 * tails[0]), off == 0):
            continue
        rises = code_bit(stream, _share(above, above + below), off > 0)
        edge, distance = edge_above if rises else edge_below, 1
        while edge < _FAR * _UNIT and distance < FURTHEST:
            onward = _share(_tail(tails, edge + ONE * sharpness), _tail(tails, edge))
            if code_bit(stream, CERTAIN - max(onward, CERTAIN // 8), distance == abs(off)):
                break
            edge, distance = edge + ONE * sharpness, distance + 1
        else:
            distance += _code_outlier(stream, abs(off) - distance)
        numbers[i] += distance if rises else -distance


def code_logistic(
    stream: np.ndarray, numbers: np.ndarray, means: np.ndarray, sharpnesses: np.ndarray
) -> None:
    """All are flat int64 arrays. The numbers are replaced by those that the stream holds."""
    _code(stream, numbers, means, sharpnesses, _tails())
