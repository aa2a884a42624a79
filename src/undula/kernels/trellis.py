"""Trellis-coded quantisation: rounding a block's coefficients together, for the fewest bits.

A coefficient is a whole number of steps. In an even state it must be even, and in an odd state odd
or zero, so coding it costs what twice the step would. Its parity in that list picks the next state.
The Viterbi algorithm finds the path with the least error plus a weight times the bits.
See Marcellin and Fischer, "Trellis Coded Quantization of Memoryless and Gauss-Markov Sources".
"""

from typing import Any

import numpy as np

from undula.kernels.blocks import clear, exchange, fill_scan, log2, pad, same_shape, volume_of
from undula.kernels.compiling import entry_point
from undula.kernels.neighbours import LARGEST
from undula.kernels.simd import inlined, pointer, routine

STATES, FEEDBACK, INPUT = 8, 0o13, 0o04
"""Ungerboeck's code. With 32 states, files are less than 1% smaller."""
RATE_WEIGHT = 0.25
"""The squared error, in steps, that a bit must save."""
VISIBLE = 0.95
"""In steps. A smaller coefficient counts as zero for its neighbours, and never ends a block."""


def _costs() -> np.ndarray:
    """By `log2` of the neighbours' magnitude and the state's parity: of 0, of 1, and of each more.

    They are those of a Laplace law, and stand in for the context model.
    """
    scale = 2.0 ** (np.arange(512) / 16 - 8)[:, None] + 0.2
    edge, stay = np.array([1.2, 0.75]) / scale, np.exp(-np.array([2.0, 1.6]) / (scale + 0.3))
    bits = -np.log2(-np.expm1(-edge)), edge / np.log(2) - np.log2(1 - stay) + 1, -np.log2(stay)
    return RATE_WEIGHT * np.stack(bits, -1).round(4)


COSTS = _costs()


@routine
def next_state(state: int, number: int) -> int:
    return (state ^ (state & 1) * FEEDBACK ^ (number & 1) * INPUT) >> 1


@inlined
def is_odd_before(state: int) -> bool:
    return state >= STATES // 2


@inlined
def previous_state(state: int, parity: int) -> int:
    return 2 * state ^ is_odd_before(state) * FEEDBACK ^ parity * INPUT


@inlined
def advance(now: Any, then: Any, offers: Any) -> int:
    """One step of the Viterbi algorithm, from the states' costs `now` to those `then`.

    `offers` are by twice the state's parity plus the number's. Returns each new state's choice.
    """
    path = 0
    for state in range(STATES):
        odd, source = is_odd_before(state), previous_state(state, 0)
        even, other = now[source] + offers[2 * odd], now[source ^ INPUT] + offers[2 * odd + 1]
        then[state], path = min(even, other), path | (other < even) << state
    return path


@inlined
def _local_size(sizes: Any, at: int, strides: Any) -> int:
    """The row of COSTS, from the neighbours on both sides."""
    found, count = 0.0, 0
    for n in range(4):
        step = strides[n]
        if step:
            found += 2 * (sizes[at - step] + sizes[at + step])
            found, count = found + sizes[at - 2 * step] + sizes[at + 2 * step], count + 6
    return min(log2(np.int64(found * 256 / max(count, 1)) + 1), len(COSTS) - 1)


@routine
def _search(scan: Any, end: int, strides: Any, reals: Any, picks: Any, paths: Any) -> Any:
    """The best last position and its state. `paths` has each state's parity at each position."""
    values, sizes = pointer(reals[0]), pointer(reals[1])
    now, then, offers = pointer(reals[2]), pointer(reals[3]), pointer(reals[4])
    for state in range(STATES):
        now[state] = 1e30 * (state > 0)
    best, stop, final = 1e30, 0, 0
    for position in range(end):
        at = scan[position] >> 16
        size, row = abs(values[at]), _local_size(sizes, at, strides) if position else -1
        for odd in range(2):
            below, costs = int((size + odd) / 2), COSTS[row, odd]
            for number in (below, below + 1):
                value, slot = max(2 * number - odd, 0), 2 * odd + (number & 1)
                more = number - 1 - max(below - 16, 0)  # No number is dropped for its length.
                rate = costs[min(number, 1)] + max(more, 0) * costs[2]
                # Relative to a zero after the last position. The cap keeps the sums precise.
                offers[slot] = (size - value) ** 2 - min(size, 64.0) ** 2 + rate
                picks[4 * position + slot] = value
        paths[position], now, then, least = advance(now, then, offers), then, now, 1e30
        for state in range(STATES):
            least = min(least, now[state])
        if least < best:
            best, stop = least, position
            for state in range(STATES):
                final = state if now[state] == least else final
    return stop, final


@entry_point
def quantise(chunk: Any, blocks: Any, slopes: Any, steps: Any, out: Any, space: Any) -> None:
    """Round `chunk` (channels, *axes) into `out` with `steps` (blocks, channels)."""
    scans, reals, picks, numbers = space
    scan, paths, values, sizes = (
        pointer(scans[0]),
        pointer(scans[1]),
        pointer(reals[0]),
        pointer(reals[1]),
    )
    for index in range(len(blocks)):
        block = blocks[index]
        a, b, c, first, extent = pad(block)
        strides = (
            a * (block[4] > 1),
            b * (block[5] > 1),
            c * (block[6] > 1),
            np.int64(1) * (block[7] > 1),
        )
        if not same_shape(blocks, index - 1, index):
            fill_scan(block, slopes, scans)
            clear(values, extent)
        for channel in range(len(chunk)):
            exchange(chunk[channel], block, values, np.bool_(True))
            inverse, end = 1 / steps[index, channel], volume_of(block)
            for m in range(extent):
                values[m] = min(max(values[m] * inverse, -LARGEST), LARGEST)
                sizes[m] = abs(values[m]) if abs(values[m]) > VISIBLE else 0.0
            sizes[first] *= 0.25
            while end > 1 and not sizes[scan[end - 1] >> 16]:
                end -= 1
            stop, state = _search(scan, end, strides, reals, pointer(picks), paths)
            clear(pointer(numbers), extent)
            for position in range(stop, -1, -1):
                odd, parity = is_odd_before(state), paths[position] >> state & 1
                at, value = scan[position] >> 16, picks[4 * position + 2 * odd + parity]
                numbers[at] = value if values[at] > 0 else -value
                state = previous_state(state, parity)
            exchange(out[channel], block, pointer(numbers), np.bool_(False))
