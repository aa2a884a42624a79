"""The regulariser: patches that look alike are sparse together, in a transform across them all."""

import math

import numpy as np
from scipy.fft import dct

from undula.fields.rendering import in_parallel
from undula.kernels.groups import LANES, SIDE, shrinker

STRIDE = 4
"""Between the patches that each lead a group."""
REACH, SLICE_REACH = 12, 3
"""The rows that a search covers to either side: in a patch's own slice, and in the next ones."""
BAND = 1024
"""Groups that a thread takes at once. It is fixed, so that the threads change no sum."""
WINDOW = np.outer(*[np.kaiser(SIDE, 2)] * 2).astype(np.float32).ravel()


def _haar(size: int) -> np.ndarray:
    if size == 1:
        return np.ones((1, 1))
    halves = np.kron(_haar(size // 2), [1, 1]), np.kron(np.eye(size // 2), [1, -1])
    return np.concatenate(halves) / math.sqrt(2)


def _cosines(size: int) -> np.ndarray:
    return dct(np.eye(size, dtype=np.float32), axis=0, norm="ortho")


def _with_inverse(matrix: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray([matrix, matrix.T], np.float32)


ALONG = _with_inverse(_cosines(SIDE)), _with_inverse(_haar(SIDE))
"""Within a patch, for every other group: one suits texture and the other edges."""
ACROSS = _with_inverse(_haar(LANES).T)


def shrink(noisy: np.ndarray, threshold: float, turn: int, threads: int) -> np.ndarray:
    """Remove the coefficients below a threshold from (components, *axes).

    Patches lie in the two longest axes. Each `turn` moves their grid, so that no block shows.
    """
    order = [0, *1 + np.argsort(noisy.shape[1:], kind="stable")]
    colours, ordered = _cosines(len(noisy)), noisy.transpose(order)
    shape = [size for size in ordered.shape[1:] if size > 1] or [1]
    sides = [SIDE, SIDE] if len(shape) > 1 else [SIDE * SIDE]
    margins = [1] * (len(shape) - len(sides)) + [LANES + side for side in sides]
    values = np.tensordot(colours / np.float32(threshold), ordered, 1).reshape(-1, *shape)
    padded = np.pad(values, [(0, 0), *zip(margins, margins, strict=True)], "reflect")
    starts, patch, search = _places(padded.shape[1:], margins, sides, turn)
    flat, kernel = padded.reshape(len(padded), -1), shrinker()

    def filter_band(own: np.ndarray) -> tuple[slice, np.ndarray]:
        cut = slice(own[0] + search.min(), own[-1] + search.max() + LANES + patch[-1])
        out = np.zeros((2, *(part := np.ascontiguousarray(flat[:, cut])).shape), np.float32)
        for number, along in enumerate(ALONG):
            some = own[(number + turn) % 2 :: 2] - cut.start
            kernel(part, some, patch, search, along, ACROSS, WINDOW, *out)
        return cut, out

    bands = np.array_split(starts, math.ceil(len(starts) / BAND))
    totals = np.zeros((2, *flat.shape), np.float32)
    for first in range(0, len(bands), 16 * threads):
        for cut, out in in_parallel(filter_band, bands[first : first + 16 * threads], threads):
            totals[..., cut] += out
    inside = (slice(None), slice(None), *(slice(margin, -margin) for margin in margins))
    sums, weights = totals.reshape(2, *padded.shape)[inside]
    values = np.tensordot(colours.T * np.float32(threshold), sums / weights, 1)
    return values.reshape(ordered.shape).transpose(np.argsort(order))


def _places(
    shape: tuple[int, ...], margins: list[int], sides: list[int], turn: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As flat offsets: the leading patches' starts, a patch's samples, and a search's shifts."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]

    def offsets(*lines: range) -> np.ndarray:
        """Of the product of positions along the last axes."""
        steps = zip(lines, strides[-len(lines) :], strict=True)
        return np.ravel(sum(np.ix_(*(np.array(line) * stride for line, stride in steps))))

    lines = [range(margin, size - margin) for size, margin in zip(shape, margins, strict=True)]
    for axis, side, phase in zip((-1, -2), sides, (turn, turn // STRIDE + 3 * turn), strict=False):
        first, last = lines[axis].start - side // 2, lines[axis].stop - side // 2
        lines[axis] = range(first - phase % STRIDE, last + STRIDE // 2, STRIDE)
    rows = [range(-REACH, REACH + 1)] * (len(sides) - 1)
    search = [*sorted(offsets(*rows, range(-LANES, LANES, LANES)), key=abs)]  # Near ones first.
    for stride in strides[:-2]:
        near = offsets(range(-SLICE_REACH, SLICE_REACH + 1), range(1)) - LANES // 2
        search += [*near - stride, *near + stride]
    return offsets(*lines), offsets(*map(range, sides)), np.array(search)
