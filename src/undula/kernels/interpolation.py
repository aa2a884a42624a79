"""Smooth values between samples: at scattered points, and on another grid.

Between two samples the curve is the quintic with their values, slopes and curvatures, which central
differences give. So it passes through the samples and has two continuous derivatives. *Taps* are
the samples that a point reads on an axis. With n, it is exact on polynomials up to min(n - 2, 5).
"""

import itertools
import math
from functools import cache, lru_cache
from typing import Any

import numpy as np

from undula.kernels.compiling import entry_point
from undula.kernels.simd import DOUBLE_LANES, inlined, load, pointer, prefetch, store, total

MOST_TAPS = 2 * DOUBLE_LANES
CACHED = 1 << 21
"""Samples that a processor's cache is likely to hold."""
_HERMITE = np.array(
    [
        [[1, 0, 0, -10, 15, -6], [0, 1, 0, -6, 8, -3], [0, 0, 0.5, -1.5, 1.5, -0.5]],
        [[0, 0, 0, 10, -15, 6], [0, 0, 0, -4, 7, -3], [0, 0, 0, 0.5, -1, 0.5]],
    ]
)
"""By end and derivative: the quintic with 1 there and 0 for the others, lowest power first."""
Orders = tuple[tuple[int, ...], ...]
"""Partial derivatives, each as its order along every axis."""


@cache
def polynomials(taps: int) -> np.ndarray:
    """(derivatives, powers, MOST_TAPS): each tap's weight, by the distance past a sample."""
    reach, table = taps // 2 - 1, np.zeros((7, 6, MOST_TAPS))
    steps = np.arange(1, reach + 1)
    shares = [math.comb(2 * reach, reach + k) / math.comb(2 * reach, reach) for k in steps]
    slope = -((-1.0) ** steps) * shares / steps
    curvature = 2 * slope / steps
    stencils = np.array(
        [
            np.arange(-reach, reach + 1) == 0,
            np.r_[-slope[::-1], 0, slope],
            np.r_[curvature[::-1], -2 * curvature.sum(), curvature],
        ]
    )
    for end in range(2):
        table[0, :, end : end + taps - 1] += _HERMITE[end].T @ stencils
    for order in range(1, 6):
        table[order, :-1] = table[order - 1, 1:] * np.arange(1, 6)[:, None]
    return table


def weights_at(positions: np.ndarray, taps: int, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Each position's first sample, and the weights (positions, taps) from there on."""
    below = np.floor(positions)
    powers = (positions - below)[:, None] ** np.arange(6)
    return below.astype(np.int64) + 1 - taps // 2, powers @ polynomials(taps)[order, :, :taps]


@entry_point
def _resample(values: Any, starts: Any, weights: Any, out: Any) -> None:
    (_, _, width), taps = values.shape, weights.shape[1]
    for i in range(len(values)):
        for j in range(len(starts)):
            source, target, own = (
                pointer(values[i, starts[j]]),
                pointer(out[i, j]),
                pointer(weights[j]),
            )
            whole = width - width % DOUBLE_LANES
            for m in range(0, whole, DOUBLE_LANES):
                sums = load(source, m) * own[0]
                for n in range(1, taps):
                    sums = sums + load(source, n * width + m) * own[n]
                store(target, m, sums)
            for m in range(whole, width):
                found = 0.0
                for n in range(taps):
                    found += source[n * width + m] * own[n]
                target[m] = found


def resample(values: np.ndarray, axis: int, starts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along an axis, output j is the sum of `weights[j]` times the values from `starts[j]` on."""
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    lines = np.require(values, float, ["C", "W"]).reshape(math.prod(before), -1, math.prod(after))
    out = np.empty((len(lines), len(starts), lines.shape[2]))
    _resample(lines, starts, np.require(weights, float, ["C", "W"]), out)
    return out.reshape(*before, len(starts), *after)


@lru_cache(64)
def _plan(shape: tuple[int, ...], taps: int, orders: Orders) -> tuple[np.ndarray, np.ndarray]:
    """Sums over one axis after another, on vectors along the last. Derivatives share what they can.

    A row of the first table makes a vector from `taps` others: it has the row of their weights, and
    the first one's offset and their stride, among the samples on axis 0 and else among the vectors.
    A row of the second has a derivative's last weights and its vector.
    """
    strides, last = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))], len(shape) - 1
    sums: list[tuple[int, int, int]] = []
    firsts: dict[tuple[int, ...], int] = {}
    for axis in range(last):
        for prefix in sorted({order[: axis + 1] for order in orders}):
            firsts[prefix], row = len(sums), 7 * axis + min(prefix[-1], 6)
            lines = list(itertools.product(range(taps), repeat=last - 1 - axis))
            for number, line in enumerate(lines):
                if axis:
                    source = firsts[prefix[:-1]] + number
                    sums.append((row, DOUBLE_LANES * source, DOUBLE_LANES * len(lines)))
                else:
                    sums.append((row, int(np.dot(line, strides[1:last])), strides[0]))
    ends = [(7 * last + min(order[-1], 6), firsts.get(order[:-1], -1)) for order in orders]
    return np.array(sums, np.int64).reshape(-1, 3), np.array(ends, np.int64)


@inlined
def _below(position: float, size: int, taps: int) -> float:
    """The sample before a position, such that all its taps lie among `size` padded ones."""
    return min(max(np.floor(position if position == position else 0.0), -1.0), size - taps - 1.0)


@inlined
def _request(samples: Any, point: Any, shape: Any, taps: int, sums: Any) -> None:
    """Start to load what a later point reads. Scattered points otherwise wait on memory."""
    offset = 0
    for axis in range(len(shape)):
        offset = offset * shape[axis] + np.int64(_below(point[axis], shape[axis], taps)) + 1
    for component in range(len(samples)):
        plane = pointer(samples[component])
        for index in range(taps ** (len(shape) - 2) if len(sums) else 0):
            for tap in range(taps):
                at = offset + sums[index, 1] + tap * sums[index, 2]
                prefetch(plane, at)
                prefetch(plane, at + DOUBLE_LANES - 1)


@inlined
def _locate(point: Any, shape: Any, table: Any, taps: int, deepest: int, weights: Any) -> int:
    """Fill in the weights of each axis and derivative, and return the first tap's offset."""
    offset = 0
    for axis in range(len(shape)):
        below = _below(point[axis], shape[axis], taps)
        offset, part = offset * shape[axis] + np.int64(below) + 1, point[axis] - below
        for order in range(deepest + 1):
            for lane in range(0, taps, DOUBLE_LANES):
                at = order * 6 * MOST_TAPS + lane
                value = load(table, at + 5 * MOST_TAPS)
                for power in range(4, -1, -1):
                    value = value * part + load(table, at + power * MOST_TAPS)
                store(weights, (7 * axis + order) * MOST_TAPS + lane, value)
    return offset


@entry_point
def _gather(samples: Any, points: Any, stencil: Any, plan: Any, scratch: Any, out: Any) -> None:
    (shape, table, taps, deepest), (sums, ends) = stencil, plan
    weights, vectors = pointer(scratch[0]), pointer(scratch[1])
    for n in range(len(points)):
        if samples.size > CACHED:
            _request(samples, points[min(n + 2, len(points) - 1)], shape, taps, sums)
        offset = _locate(points[n], shape, table, taps, deepest, weights)
        for component in range(len(samples)):
            plane = pointer(samples[component])
            for lane in range(0, taps, DOUBLE_LANES):
                for index in range(len(sums)):
                    row, at, stride = sums[index, 0], sums[index, 1], sums[index, 2]
                    source, at = (plane, at + offset + lane) if row < 7 else (vectors, at)
                    even = load(source, at) * weights[row * MOST_TAPS]
                    odd = load(source, at + stride) * weights[row * MOST_TAPS + 1]
                    for tap in range(2, taps, 2):
                        even = (
                            even + load(source, at + tap * stride) * weights[row * MOST_TAPS + tap]
                        )
                        after = at + (tap + 1) * stride
                        odd = odd + load(source, after) * weights[row * MOST_TAPS + tap + 1]
                    store(vectors, index * DOUBLE_LANES, even + odd)
                for k in range(len(ends)):
                    line = load(plane, offset + lane)
                    if len(sums):
                        line = load(vectors, ends[k, 1] * DOUBLE_LANES)
                    found = total(line * load(weights, ends[k, 0] * MOST_TAPS + lane))
                    out[n, k, component] = found + (out[n, k, component] if lane else 0.0)


@entry_point
def _scatter(samples: Any, points: Any, stencil: Any, plan: Any, scratch: Any, given: Any) -> None:
    """The steps of `_gather`, backwards."""
    (shape, table, taps, deepest), (sums, ends) = stencil, plan
    weights, vectors = pointer(scratch[0]), pointer(scratch[1])
    for n in range(len(points)):
        offset = _locate(points[n], shape, table, taps, deepest, weights)
        for component in range(len(samples)):
            plane = pointer(samples[component])
            for lane in range(0, taps, DOUBLE_LANES):
                for index in range(len(sums) * DOUBLE_LANES):
                    vectors[index] = 0
                for k in range(len(ends)):
                    target, at = (
                        (vectors, ends[k, 1] * DOUBLE_LANES)
                        if len(sums)
                        else (plane, offset + lane)
                    )
                    share = load(weights, ends[k, 0] * MOST_TAPS + lane) * given[n, k, component]
                    store(target, at, load(target, at) + share)
                for index in range(len(sums) - 1, -1, -1):
                    row, at, stride = sums[index, 0], sums[index, 1], sums[index, 2]
                    target, at = (plane, at + offset + lane) if row < 7 else (vectors, at)
                    for tap in range(taps):
                        share = load(vectors, index * DOUBLE_LANES) * weights[row * MOST_TAPS + tap]
                        store(target, at + tap * stride, load(target, at + tap * stride) + share)


class Padded:
    """Samples (components, *axes) with `taps` / 2 more at both ends of each axis."""

    def __init__(self, components: int, shape: tuple[int, ...], taps: int) -> None:
        self.shape, self.taps = tuple(size + taps for size in shape), taps
        # A vector that starts at the last tap reaches past it.
        self._flat = np.zeros((components, math.prod(self.shape) + MOST_TAPS))
        self.samples = self._flat[:, :-MOST_TAPS].reshape(components, *self.shape)

    def gather(self, points: np.ndarray, orders: Orders, out: np.ndarray) -> None:
        """At points (n, axes), where 0 is the first inner sample, into (n, orders, components)."""
        _gather(self._flat, *self._arguments(points, orders), out)

    def scatter(self, points: np.ndarray, orders: Orders, given: np.ndarray) -> None:
        """Add the transpose of `gather`, applied to `given`, to the samples."""
        _scatter(self._flat, *self._arguments(points, orders), np.require(given, float, ["C", "W"]))

    def _arguments(self, points: np.ndarray, orders: Orders) -> tuple[Any, ...]:
        plan, deepest = _plan(self.shape, self.taps, orders), min(max(map(max, orders)), 6)
        stencil = np.array(self.shape), polynomials(self.taps), self.taps, deepest
        room = max(7 * MOST_TAPS * len(self.shape), DOUBLE_LANES * len(plan[0]))
        return np.require(points, float, ["C", "W"]), stencil, plan, np.empty((2, room))
