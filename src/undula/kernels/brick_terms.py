"""The whole numbers that a level of a pyramid adds to its guess: choosing and coding them.

Most lie in the one layer of nodes that is nearest to the guess's surface, as one number for each
patch of surface is enough. docs/format-shapes.md has the coder's steps in words.
"""

from typing import Any

import numpy as np

from undula.kernels.bricks import HIGH, VOLUME, copy_window
from undula.kernels.compiling import entry_point
from undula.kernels.range_coder import code_counted, code_raw
from undula.kernels.simd import inlined, pointer, routine

FARTHEST = 10
"""The last class of nodes, by their distance from the surface in sixths of a layer."""
_FLAGS, _ZEROS, _SIGNS, _SIZES, _WIDTHS, CONTEXTS = np.cumsum([0, 12, 176, 180, 144, 256]).tolist()
FREE_SWEEPS, ROUNDING_SWEEPS, WHOLE_SWEEPS = 3, 4, 1
BITS_PER_OCTAVE = 2.5


@inlined
def _centre(m: int) -> int:
    """A brick's node in the window of 10 x 10 x 10 around it."""
    return 111 + 100 * (m >> 6) + 10 * (m >> 3 & 7) + (m & 7)


@routine
def _remoteness(window: Any, at: int) -> Any:
    rise = max(
        abs(window[at + 100] - window[at - 100]),
        abs(window[at + 10] - window[at - 10]),
        abs(window[at + 1] - window[at - 1]),
    )
    return min(np.int64(12 * abs(np.float64(window[at])) / rise), FARTHEST) if rise else FARTHEST


@entry_point
def classify(grid: Any, places: Any, scratch: Any, out: Any) -> None:
    """The class of each node of the bricks at `places`."""
    window = pointer(scratch)
    for n in range(len(places)):
        x, y, z = places[n, 0], places[n, 1], places[n, 2]
        copy_window(grid, 8 * x - 1, 8 * y - 1, 8 * z - 1, np.int64(10), window)
        for m in range(VOLUME):
            out[n, m] = _remoteness(window, _centre(m))


@entry_point
def code_flags(stream: Any, counts: Any, kinds: Any, flags: Any) -> None:
    """Which bricks have terms, in place."""
    for x, y, z in np.ndindex(flags.shape):
        before = np.int64(x > 0 and flags[x - 1, y, z]) + (y > 0 and flags[x, y - 1, z])
        context = _FLAGS + 4 * kinds[x, y, z] + before + (z > 0 and flags[x, y, z - 1])
        flags[x, y, z] = code_counted(stream, counts, context, flags[x, y, z])


@routine
def _code_size(stream: Any, counts: Any, busy: int, remote: int, wanted: int) -> int:
    """In unary up to 4, and then the rest's width in unary and its bits."""
    size, context = 1, _SIZES + 9 * busy + 3 * min(remote // 2, 2) - 1
    while size < 4 and code_counted(stream, counts, context + size, wanted > size):
        size += 1
    if size < 4:
        return size
    width, context = 0, _WIDTHS + 16 * busy
    while width < 15 and code_counted(stream, counts, context + width, wanted - 3 >> width > 1):
        width += 1
    return 3 + (1 << width) + code_raw(stream, width, wanted - 3)


@entry_point
def code_terms(stream: Any, counts: Any, guess: Any, given: Any, done: Any, scratch: Any) -> None:
    """Code the numbers `given`, brick by brick. The grid `done` starts as zeros, and gets them."""
    index, guessed, known = done[0], pointer(scratch[0]), pointer(scratch[1])
    for x, y, z in np.ndindex(index.shape):
        row = index[x, y, z]
        if row <= HIGH:
            continue
        copy_window(guess, 8 * x - 1, 8 * y - 1, 8 * z - 1, np.int64(10), guessed)
        copy_window(done, 8 * x - 1, 8 * y - 1, 8 * z - 1, np.int64(10), known)
        for m in range(VOLUME):
            at, wanted = _centre(m), np.int64(pointer(given[row])[m])
            faces = edges = sizes = 0.0
            for gap in (1, 10, 100):
                faces, sizes = faces + known[at - gap], sizes + 2 * abs(known[at - gap])
            for gap in (9, 11, 90, 99, 101, 110):
                edges, sizes = edges + known[at - gap], sizes + abs(known[at - gap])
            busy, remote, rest = 0, _remoteness(guessed, at), np.int64(sizes)
            while rest and busy < 15:
                busy, rest = busy + 1, (2 * rest - 1) // 3
            if not code_counted(stream, counts, _ZEROS + 11 * busy + remote, wanted != 0):
                continue
            bend = -6.0 * guessed[at]
            for gap in (1, 10, 100):
                bend += guessed[at - gap] + guessed[at + gap]
            context = 3 * np.int64(np.sign(faces)) + np.int64(np.sign(edges)) + 4
            context = 5 * context + 2 + (bend > 0.25) + (bend > 0.06) - (bend < -0.06)
            context = 4 * (context - (bend < -0.25)) + 2 * (remote > 3) + (guessed[at] > 0)
            negative = code_counted(stream, counts, _SIGNS + context, wanted < 0)
            size = _code_size(stream, counts, busy, remote, abs(wanted))
            known[at] = pointer(done[1][row])[m] = -size if negative else size


@entry_point
def descend(
    matrix: Any, residuals: Any, prior: Any, rate: float, bits: Any, active: Any, numbers: Any
) -> None:
    """Coordinate descent on the squared `residuals` plus `rate` times the bits of the `numbers`.

    `matrix` is in compressed columns, one for each node. A node with none keeps its number. `prior`
    has a weight and the numbers that it pulls towards, and `bits` is what each costs if not zero.
    The numbers start free, under an L1 penalty, and are rounded in turn while the others adapt.
    """
    (starts, rows, weights), (pull, wanted), count = matrix, prior, 0
    rows, weights, errors = pointer(rows), pointer(weights), pointer(residuals)
    for n in range(len(numbers)):
        if starts[n] < starts[n + 1]:
            numbers[n], active[count], count = 0, n, count + 1
    for sweep in range(FREE_SWEEPS + ROUNDING_SWEEPS + WHOLE_SWEEPS):
        kept = 0
        for place in range(count):
            n = active[place]
            slope, stiffness = pull * (numbers[n] - wanted[n]), pull
            for entry in range(starts[n], starts[n + 1]):
                slope += weights[entry] * errors[rows[entry]]
                stiffness += weights[entry] * weights[entry]
            best, cost = numbers[n] - slope / stiffness, rate * bits[n] / stiffness
            size = abs(best)
            if (n * 2654435761 >> 13) % ROUNDING_SWEEPS > sweep - FREE_SWEEPS:
                found = max(size - 0.3 * cost / (1 + abs(numbers[n])), 0.0)
            elif size * size <= cost or size <= 0.5:
                found = 0.0
            else:
                found, octave = max(np.floor(size), 1.0), rate * BITS_PER_OCTAVE / stiffness
                found += 2 * (size - found) - 1 > octave * np.log2(1 + 1 / found)
                found *= (size - found) ** 2 + cost + octave * np.log2(found) < size * size
            change = np.float32(np.copysign(found, best)) - numbers[n]
            if change:
                numbers[n] = np.copysign(found, best)
                for entry in range(starts[n], starts[n + 1]):
                    errors[rows[entry]] += weights[entry] * change
            active[kept] = n
            kept += found != 0 or size * size > 0.02 * cost  # The rest are far from paying.
        count = kept
