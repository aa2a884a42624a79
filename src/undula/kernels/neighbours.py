"""What a coefficient's neighbours say of it: their magnitudes, and a linear prediction.

An edge or a burst at one place in a block makes the coefficients oscillate along the frequencies,
so those before predict the next. The filter learns that anew in each block, by normalised least
mean squares. `s` is a record of `coefficients.STATE`.
"""

import itertools
from typing import Any

import numpy as np

from undula.kernels.blocks import AXES, log2, pad, volume_of
from undula.kernels.context_model import POWERS
from undula.kernels.simd import LANES, inlined, load, pointer, routine, store, total

LARGEST, MOST_SIZE = (1 << 30) - 1, 1 << 21
"""Of a number, and of a magnitude in sixteenths."""
TAPS = 2 * LANES
"""The filter's inputs: rings 0 to 2, and last the two channels before and an edge for each axis."""
MEANS = (1 << 16) // np.arange(256).clip(1)

_RINGS = {(1,): 0, (1, 1): 1, (-1, 1): 1, (2,): 2, (1, 2): 3, (3,): 3}
_STEPS = (
    (*step, _RINGS[kind])
    for step in itertools.product(range(-1, 4), repeat=AXES)
    if (kind := tuple(sorted(filter(None, step)))) in _RINGS
)
NEIGHBOURS = np.array(sorted(_STEPS, key=lambda row: row[-1]))
"""Rows of a step back on each axis, and its ring."""


@routine
def list_neighbours(s: Any, block: Any) -> None:
    """Those along the axes on which the block is longer than 1."""
    (a, b, c, _, _), count = pad(block), 0
    for n in range(len(NEIGHBOURS)):
        step, inside = NEIGHBOURS[n], True
        for axis in range(AXES):
            inside &= step[axis] == 0 or block[AXES + axis] > 1
        s.offsets[count] = step[0] * a + step[1] * b + step[2] * c + step[3]
        s.ends[step[AXES]] = count = count + inside
    for n in range(TAPS):
        s.inputs[n] = 0


@routine
def _gain(exponent: int) -> int:
    """2^(8 + exponent / 32), within limits."""
    return POWERS[min(max(exponent, -224), 224) + 256] >> 30


@routine
def add_neighbours(
    s: Any,
    chunk: Any,
    blocks: Any,
    levels: Any,
    owners: Any,
    index: int,
    channel: int,
    slope: int,
    buffers: Any,
) -> None:
    """From the block before on each axis: its magnitudes, frequency for frequency, and its edge.

    The edge is what that block has where the two meet, as coefficients of this one. With `slope`,
    it is extrapolated from the next frequency. Blocks that share no whole face share only a mean.
    """
    block, (columns, prior, edges, _, _, _, _, _) = blocks[index], buffers
    a, b, c, first, _ = pad(block)
    for i in range(block[0], block[0] + block[4] * (channel == 0)):
        for j in range(block[1], block[1] + block[5]):
            for k in range(block[2], block[2] + block[6]):
                owner = pointer(owners[i, j, k])
                for m in range(block[3], block[3] + block[7]):
                    owner[m] = index
    for axis in range(AXES):
        if not block[axis]:
            continue
        di, dj, dk, dm = axis == 0, axis == 1, axis == 2, axis == 3
        before = owners[block[0] - di, block[1] - dj, block[2] - dk, block[3] - dm]
        other, finer = blocks[before], 16 * (levels[index, channel] - levels[before, channel])
        gain, edge_gain = (
            _gain(finer),
            _gain(finer + log2(volume_of(block)) - log2(volume_of(other))),
        )
        flush, tilt, added = True, slope * (other[AXES + axis] > 1), 0
        for n in range(AXES):
            flush &= n == axis or (block[n] == other[n] and block[AXES + n] == other[AXES + n])
        for m in range(block[7]):
            columns[m] = other[3] + m * other[7] // block[7]
        for i in range(block[4]):
            u = other[0] + i * other[4] // block[4]
            for j in range(block[5]):
                v = other[1] + j * other[5] // block[5]
                for k in range(block[6]):
                    w = other[2] + k * other[6] // block[6]
                    row, at = pointer(chunk[channel, u, v, w]), first + i * a + j * b + k * c
                    mean = other[3] if (u, v, w) == (other[0], other[1], other[2]) else -1
                    for m in range(block[7]):
                        size = min(abs(np.int64(row[columns[m]])) * gain >> 4, MOST_SIZE)
                        size *= columns[m] != mean
                        prior[at + m], added = prior[at + m] + size, added + size
                    if at == first or (flush and not (i * di + j * dj + k * dk)):
                        after = pointer(chunk[channel, u + tilt * di, v + tilt * dj, w + tilt * dk])
                        for m in range(block[7] if flush and not dm else 1):
                            edge = row[columns[m]] - tilt * after[columns[m] + tilt * dm]
                            edge = edges[at + m] + (edge * edge_gain + 128 >> 8)
                            edges[at + m] = min(max(edge, -LARGEST), LARGEST)
        s.sides, s.prior_left = s.sides + 1, s.prior_left + added


@inlined
def predict(s: Any, kind: int, buffers: Any, at: int, moved: int) -> int:
    """`moved` has a bit for each axis on which the frequency is not 0."""
    _, _, edges, _, _, values, one, two = buffers
    inputs, offsets = pointer(s.inputs), pointer(s.offsets)
    inputs[TAPS - 6], inputs[TAPS - 5] = one[at], two[at]
    for axis in range(AXES):
        inputs[TAPS - 4 + axis] = 0 if moved >> axis & 1 else edges[at]
    bits = abs(one[at]) | abs(two[at]) | abs(edges[at]) | 1
    for n in range(s.ends[2]):
        inputs[n] = value = values[at - offsets[n]] * (at - offsets[n] != s.first)
        bits |= abs(value)
    s.scale = max((log2(bits) >> 4) - 9, 0)
    low, high = load(inputs, 0) >> s.scale, load(inputs, LANES) >> s.scale
    s.power, local, shared = total(low * low + high * high), s.local[kind], s.shared[kind]
    low = low * (load(local, 0) + load(shared, 0) >> 3)
    high = high * (load(local, LANES) + load(shared, LANES) >> 3)
    expected = (np.int64(total(low + high)) << s.scale) + 256 >> 9
    return min(max(expected, -16 * LARGEST), 16 * LARGEST)


@inlined
def learn(s: Any, kind: int, residual: int) -> None:
    """After `predict`, from what it missed by."""
    residual = min(max(residual, -3 * s.spread - 32), 3 * s.spread + 32) >> s.scale
    floor = (s.spread >> 4 + s.scale) ** 2 + 2
    step = (residual << 21) // (s.power + 8 * floor + (residual * residual >> 8))
    for at in (0, LANES):
        move, local, shared = (load(s.inputs, at) >> s.scale) * step, s.local[kind], s.shared[kind]
        store(local, at, load(local, at) + (move + (1 << 11) >> 12))
        store(shared, at, load(shared, at) + (move + (1 << 16) >> 17))
