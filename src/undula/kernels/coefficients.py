"""Entropy coding of a chunk's blocks of whole numbers, each from what was coded around it.

An adaptive linear filter predicts a number from its neighbours in the block, in the channels before
and in the blocks before. Their magnitudes tell the context model how far off that is likely to be.
Magnitudes and predictions are in sixteenths. docs/format-series.md has the same steps in words.
"""

from typing import Any

import numpy as np

from undula.kernels.blocks import (
    clear,
    exchange,
    fill_scan,
    log2,
    pad,
    same_shape,
    volume_of,
)
from undula.kernels.compiling import entry_point
from undula.kernels.context_model import (
    FEATURES,
    LAST,
    WEIGHTS,
    code_modelled,
    code_number,
    hidden_layer,
)
from undula.kernels.neighbours import (
    LARGEST,
    MEANS,
    MOST_SIZE,
    TAPS,
    add_neighbours,
    learn,
    list_neighbours,
    predict,
)
from undula.kernels.range_coder import DECODING, code_counted
from undula.kernels.simd import inlined, pointer, routine
from undula.kernels.trellis import next_state

PLAIN, SMOOTH, SHARP = range(3)
"""What the numbers are: any, or the trellis-coded coefficients of either transform."""
MOST_LEVEL = 60
QUIET_RUN = 12
"""After so many zeros, and with none but zeros near, counts stand in for the context model."""
BUFFERS = 8
TRACE = FEATURES + 5

_SCALARS = (
    "mode",
    "first",
    "sides",
    "fast",
    "slow",
    "prior_run",
    "beside_run",
    "prior_left",
    "beside_left",
    "run",
    "spread",
    "shift",
    "scale",
    "power",
)
STATE = np.dtype(
    [
        ("weights", np.int32, WEIGHTS.size),
        ("local", np.int32, (3, TAPS)),  # The filter, for channel 0, channel 1 and the others.
        ("shared", np.int32, (3, TAPS)),
        ("inputs", np.int32, TAPS),
        ("features", np.int32, FEATURES),
        ("offsets", np.int64, 64),
        ("ends", np.int64, 4),  # Of each ring of `offsets`.
        ("means", np.int64, 3),  # Of the first coefficient's misses.
        ("counts", np.int64, 256),
        *((name, np.int64) for name in _SCALARS),
    ],
    align=True,
)


@routine
def _code_level(stream: Any, counts: Any, context: int, guess: int, level: int) -> int:
    if not code_counted(stream, counts, context, level != guess):
        return guess
    sign = -1 if guess and code_counted(stream, counts, context + 1, level < guess) else 1
    found = guess + sign
    while 0 < found < MOST_LEVEL and code_counted(
        stream, counts, context + 2 + (abs(found - guess) > 1), level != found
    ):
        found += sign
    return min(found, MOST_LEVEL)


@inlined
def _ring(s: Any, sizes: Any, at: int, start: int, stop: int) -> int:
    """A coded entry of `sizes` is its magnitude << 8 | 1, so a sum also counts its terms."""
    found, offsets = 0, pointer(s.offsets)
    for n in range(start, stop):
        found += sizes[at - offsets[n]]
    return found


@inlined
def _around(s: Any, sizes: Any, at: int) -> int:
    found, offsets = 0, pointer(s.offsets)
    for n in range(s.ends[0]):
        found += sizes[at - offsets[n]] + sizes[at + offsets[n]]
    return found


@inlined
def _describe(s: Any, rings: Any, sizes: Any, entry: int, position: int, odd: int) -> None:
    """The features that change within a block: mostly logarithms of magnitudes over 2^shift."""
    features = pointer(s.features)
    for n in range(4):
        count = rings[n] & 255
        mean = (rings[n] >> 8) * MEANS[count] >> 16 if count else s.spread
        features[1 + n] = log2((mean >> s.shift) + 1) - 64
    for n in range(12):
        features[5 + n] = log2((sizes[n] >> s.shift) + 1) - 64
    features[17], features[18] = log2((entry >> 4 & 0xFFF) + 1) - 80, log2(position + 1) - 80 >> 1
    features[19], features[20] = 32 * (s.ends[0] - (rings[0] & 255)), 32 * odd
    features[21], features[22] = 16 * min(s.shift, 3), log2(s.run + 1) >> 1
    features[23] = 64 * (position == 0)


@routine
def _code_block(
    stream: Any, s: Any, channel: int, scan: Any, volume: int, last: int, buffers: Any, trace: Any
) -> int:
    """One channel of one block, from its lowest frequency to `last`. Returns its misses' sum."""
    given, prior, edges, sizes, beside, values, _, _ = buffers
    kind, coded, share = min(channel, 2), s.mode != PLAIN, MEANS[s.sides]
    axes, diagonals, seconds, others = s.ends[0], s.ends[1], s.ends[2], s.ends[3]
    s.fast = s.slow = s.prior_run = s.beside_run = s.run = state = misses = 0
    pending = True
    for position in range(volume):
        at, odd = scan[position] >> 16, state & 1
        wanted = given[at] + odd * np.sign(given[at]) >> 1 if coded else given[at]
        near, diagonal = (
            _ring(s, sizes, at, np.int64(0), axes),
            _ring(s, sizes, at, axes, diagonals),
        )
        second = _ring(s, sizes, at, diagonals, seconds)
        here, there = prior[at] * share >> 16, beside[at] >> 8
        around = (_around(s, prior, at) * share >> 16) * MEANS[2 * axes] >> 16
        across = _around(s, beside, at) >> 8 if channel else 0
        s.prior_left, s.beside_left = s.prior_left - prior[at], s.beside_left - there
        silent = (near + diagonal + second >> 8) + there + across == 0
        quiet = np.int64(silent and s.run >= QUIET_RUN and here + around < 6)
        if quiet:
            context = 16 + 8 * min(log2(s.run // QUIET_RUN) >> 4, 13) + 4 * (here + around > 0)
            if not code_counted(stream, s.counts, context + 2 * odd + (near < axes), wanted != 0):
                sizes[at], state, s.run = 1, next_state(state, np.int64(0)), s.run + 1
                s.fast, s.slow = s.fast - (s.fast >> 3), s.slow - (s.slow >> 6)
                continue

        far = _ring(s, sizes, at, seconds, others)
        own = 4 * near + 2 * (diagonal + second) + far
        total = (own >> 8) + (2 * (here + around) if s.sides else 4 * there)
        count = (own & 255) + 4 * (s.sides + channel > 0)
        s.spread = total * MEANS[count] >> 16 if position else s.means[kind]
        s.shift = max((log2(s.spread + 1) >> 4) - 4 - coded, 0) * (1 - quiet)
        expected = 0
        if not position:
            expected = edges[at] * share >> 12
        elif not quiet:
            expected = predict(s, kind, buffers, at, scan[position] & 15)
        centre = guess = expected + 8 >> 4
        if coded:
            guess = np.sign(expected) * (abs(expected) + 16 * odd + 14 >> 5)
            centre = 2 * guess - odd * np.sign(guess)
        lean, across = expected - 16 * centre, across * MEANS[2 * axes] >> 16
        found = (
            *(s.fast >> 3, s.slow >> 6, here, around, s.prior_run >> 4),
            *(there, across, s.beside_run >> 4, abs(lean), abs(expected)),
            *(s.prior_left * share >> 18, max(s.beside_left, 0) >> 2),
        )
        _describe(s, (near, diagonal, second, far), found, scan[position], position, odd)
        hidden, side = hidden_layer(s.weights, s.features), -1 if lean < 0 else 1
        error = code_number(stream, s.weights, hidden, s.shift, quiet, side * (wanted - guess))

        number = min(max(guess + side * error, -LARGEST), LARGEST)
        values[at] = value = 2 * number - odd * np.sign(number) if coded else number
        miss = min(16 * abs(value - centre), MOST_SIZE)
        state, s.run = next_state(state, number * coded), 0 if number else s.run + 1
        misses += miss
        if not position:
            s.means[kind] += miss - s.means[kind] >> 2
            s.fast, s.slow, miss = 2 * miss, 4 * miss, miss >> 2
        elif (value or expected) and not quiet:
            learn(s, kind, 16 * value - expected)
        sizes[at] = miss << 8 | 1
        s.fast, s.slow = s.fast + miss - (s.fast >> 3), s.slow + miss - (s.slow >> 6)
        s.prior_run += here - (s.prior_run >> 4)
        s.beside_run += there - (s.beside_run >> 4)

        pending |= number != 0
        question = (LAST + min(abs(number), 2)) * (pending and not s.shift)
        if len(trace):
            trace[0, 0] += 1
            row, bits = (
                trace[trace[0, 0]],
                (error, s.shift, quiet, question, 0 + (position >= last)),
            )
            for n in range(TRACE):
                row[n] = s.features[n] if n < FEATURES else bits[n - FEATURES]
        if question and code_modelled(stream, s.weights, hidden, question, position >= last):
            break
        pending &= not question
    return misses


@entry_point
def code_blocks(
    stream: Any, s: Any, slopes: Any, blocks: Any, levels: Any, chunk: Any, space: Any
) -> None:
    """Code `chunk` (channels, *axes) and, unless PLAIN, `levels` (blocks, channels), in place.

    A `trace` with rows gets each number's features and bits, to train the context model on.
    """
    owners, scans, rows, trace = space
    scan, given, prior, edges = (
        pointer(scans[0]),
        pointer(rows[0]),
        pointer(rows[1]),
        pointer(rows[2]),
    )
    features, coded = pointer(s.features), s.mode != PLAIN
    for index in range(len(blocks)):
        block = blocks[index]
        volume, (_, _, _, s.first, extent) = volume_of(block), pad(block)
        if not same_shape(blocks, index - 1, index):
            fill_scan(block, slopes, scans)
            list_neighbours(s, block)
        for n in range(3, BUFFERS):
            clear(pointer(rows[n]), extent)
        features[0], features[24], features[25] = 64, log2(volume) - 128 >> 1, 16 * (s.ends[0] - 2)
        features[26], s.beside_left = 64 * (s.mode - 1), 0
        for channel in range(len(chunk)):
            # Rows take turns, so that those of the channels before stay.
            sizes, beside = pointer(rows[3 + channel % 2]), pointer(rows[4 - channel % 2])
            values, one = pointer(rows[5 + channel % 3]), pointer(rows[5 + (channel + 2) % 3])
            buffers = (
                given,
                prior,
                edges,
                sizes,
                beside,
                values,
                one,
                pointer(rows[5 + (channel + 1) % 3]),
            )
            for buffer in (prior, edges, sizes, values):
                clear(buffer, extent)
            s.sides = s.prior_left = 0
            if coded:
                guess = (
                    levels[index, channel - 1] if channel else levels[index - 1, 0] * (index > 0)
                )
                context, level = 8 * (channel > 0) + 4 * (guess > 0), levels[index, channel]
                levels[index, channel] = _code_level(stream, s.counts, context, guess, level)
                slope = np.int64(s.mode == SHARP)
                add_neighbours(s, chunk, blocks, levels, owners, index, channel, slope, buffers)
            last = volume - 1
            if not stream[DECODING]:
                exchange(chunk[channel], block, given, np.bool_(True))
                while last and not given[scan[last] >> 16]:
                    last -= 1
            for n in range(s.ends[2]):
                s.local[min(channel, 2), n] = 0
            features[27] = 32 * min(channel, 2)
            s.beside_left = _code_block(stream, s, channel, scan, volume, last, buffers, trace)
            if stream[DECODING]:
                exchange(chunk[channel], block, values, np.bool_(False))
