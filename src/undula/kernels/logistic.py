"""Trellis-coded whole numbers under logistic distributions, in integer arithmetic.

As in `trellis`, a state allows the even numbers, or zero and the odd ones. A number is coded as
whether it is zero, its sign, and then one step outwards after another until it is reached. Each
decision has the odds of the distribution's tails beyond two *edges*.

Each number has a row in the table of edges, which is (rows, the state's parity, 3): the edge around
zero, the next edge, and the distance between later ones, all in parts of `UNIT` of a scale.
"""

from decimal import Decimal, localcontext
from functools import cache
from typing import Any

import numpy as np

from undula.kernels.compiling import entry_point
from undula.kernels.range_coder import CERTAIN, code_bit, code_raw
from undula.kernels.simd import inlined, pointer
from undula.kernels.trellis import STATES, advance, is_odd_before, next_state, previous_state

UNIT = 1 << 17
FURTHEST = 1 << 14
"""Steps that a number may lie from zero."""
_FAR = 8
"""So many scales out, a number is an outlier, and its distance is coded plainly."""
_RAREST = 24
"""One more step outwards is never taken to be rarer than one time in so many."""
_STEPS, _REACH = 32, 16
"""The tail is tabulated up to `_REACH` scales, in `_STEPS` steps to a scale."""


@cache
def _tails() -> np.ndarray:
    """In parts of 2^40. Decimal's exponential is correctly rounded, so it is the same anywhere."""
    with localcontext(prec=20):
        odds = ((Decimal(step) / _STEPS).exp() for step in range(_REACH * _STEPS + 2))
        return np.array([int(2**40 / (1 + each)) for each in odds], np.int64)


@inlined
def _tail(tails: Any, scales: int) -> int:
    """The probability beyond so many scales from zero, which are in parts of `UNIT`."""
    place = min(scales, _REACH * UNIT) * _STEPS
    at = place // UNIT
    return tails[at] - (tails[at] - tails[at + 1]) * (place - at * UNIT) // UNIT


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
def _code(stream: Any, numbers: Any, rows: Any, edges: Any, tails: Any) -> None:
    state = 0
    for i in range(len(numbers)):
        number, numbers[i], row, odd = numbers[i], 0, rows[i], state & 1
        edge, wanted, steps = edges[row, odd, 0], abs(number) + 1 >> 1, 0
        if not code_bit(stream, CERTAIN - _share(_tail(tails, edge), tails[0]), number == 0):
            rises, steps = code_bit(stream, CERTAIN // 2, number > 0), 1
            beyond = edges[row, odd, 1]
            while edge < _FAR * UNIT and steps < FURTHEST:
                onward = max(_share(_tail(tails, beyond), _tail(tails, edge)), CERTAIN // _RAREST)
                if code_bit(stream, CERTAIN - onward, steps == wanted):
                    break
                edge, beyond, steps = beyond, beyond + edges[row, odd, 2], steps + 1
            else:
                steps += _code_outlier(stream, wanted - steps)
            numbers[i] = 2 * steps - odd if rises else odd - 2 * steps
        state = next_state(state, steps)


def code_logistic(
    stream: np.ndarray, numbers: np.ndarray, rows: np.ndarray, edges: np.ndarray
) -> None:
    """All are int64. The numbers are replaced by those that the stream holds."""
    _code(stream, numbers, rows, edges, _tails())


def bits(edges: np.ndarray, count: int) -> np.ndarray:
    """About what the first `count` numbers from -1 cost in each row. -1 is an odd state's zero."""
    later = edges[..., 1:2] + edges[..., 2:] * np.arange(count // 2 - 1)
    inner = np.concatenate([edges[..., :1], later], -1) / UNIT
    log_tails = np.pad(np.log(2) - np.logaddexp(0, inner), [(0, 0), (0, 0), (1, 0)])
    onward = np.exp(np.diff(log_tails))
    onward = onward.clip(1 / np.where(np.arange(count // 2), _RAREST, CERTAIN), 1 - 1 / CERTAIN)
    found = np.log2(onward / (1 - onward)) - np.log2(onward).cumsum(-1)
    found[..., 1:] += 1
    return found[:, ::-1].mT.reshape(len(edges), count)


@entry_point
def _quantise(values: Any, rows: Any, centres: Any, costs: Any, numbers: Any, space: Any) -> None:
    picks, reals = space
    now, then, offers = pointer(reals[0]), pointer(reals[1]), pointer(reals[2])
    for state in range(STATES):
        now[state] = 1e30 * (state > 0)
    for i in range(len(values)):
        row, below = rows[i], int(abs(values[i]))
        # A number beyond the tables is judged as a smaller one with the same remainder.
        skipped = max(below + 7 - costs.shape[1], 0) & ~3
        size, below = abs(values[i]) - skipped, below - skipped
        for slot in range(4):
            offers[slot] = 1e30
        for number in range(below - 1 if below > 3 else -1, below + 3):
            slot = 2 * (number & 1) + (number + 1 >> 1 & 1)
            offer = (size - centres[row, number + 1]) ** 2 + costs[row, number + 1]
            if offer < offers[slot]:
                offers[slot], picks[i, slot] = offer, number + skipped
        numbers[i], now, then = advance(now, then, offers), then, now
    state = 0
    for other in range(STATES):
        state = other if now[other] < now[state] else state
    for i in range(len(values) - 1, -1, -1):
        parity = numbers[i] >> state & 1
        numbers[i] = picks[i, 2 * is_odd_before(state) + parity]
        state = previous_state(state, parity)


def quantise(
    values: np.ndarray, rows: np.ndarray, centres: np.ndarray, costs: np.ndarray
) -> np.ndarray:
    """The numbers with the least squared error plus cost, for the magnitudes of float64 values.

    They start from -1, as in `bits`. So do `costs`, and `centres`, which they stand for.
    """
    numbers, picks = np.empty(len(values), np.int64), np.empty((len(values), 4), np.int32)
    _quantise(values, rows, centres, costs, numbers, (picks, np.empty((3, STATES))))
    return numbers
