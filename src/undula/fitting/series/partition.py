"""Halving a sharp series' roots where that saves bits: every block is tried, smallest first."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from undula.fields.series.layout import AXES, Layout
from undula.fields.series.transform import fold_borders, transform

KNEE = 0.7
"""In steps. A coefficient costs log(1 + (its size / KNEE)^2): its square if it is small enough to
drop, and its digits if not."""
BLOCK_COST, MEAN_COST = 4.0, 0.26
"""Of naming a block, and of its first coefficient for each doubling of its volume."""
MOST_ASPECT = 3, 2
"""How many more halvings one axis may have than another: with two axes, and with more."""
BATCH = 1 << 16
Halvings = tuple[int, ...]
UNHALVED = (0,) * AXES


def costs(coefficients: np.ndarray) -> np.ndarray:
    """In place, of coefficients in units of KNEE steps."""
    np.square(coefficients, out=coefficients)
    coefficients += 1
    return np.log(coefficients, out=coefficients)


@cache
def _matrix(length: int, halvings: int) -> np.ndarray:
    """(samples, coefficients), along an axis of a root that is halved so often."""
    layout, values = (
        Layout.of([length], [length >> halvings]),
        np.eye(length).reshape(-1, 1, 1, 1, length),
    )
    return (
        transform(values, layout, 0, layout.roots(0), "analysis")
        .reshape(length, -1)
        .astype(np.float32)
    )


def _transforms(
    values: np.ndarray, allowed: list[Halvings], axis: int
) -> Iterator[tuple[Halvings, np.ndarray]]:
    """The coefficients of (roots, components, *axes) under each of the halvings."""
    length = values.shape[2 + axis]
    for halvings, group in itertools.groupby(allowed, lambda each: each[axis]):
        lines = values.reshape(-1, length, math.prod(values.shape[3 + axis :]))
        matrix = _matrix(length, halvings)
        if axis == AXES - 1:
            yield next(group), (lines[..., 0] @ matrix).reshape(values.shape)
        else:
            found = (matrix.T @ lines).reshape(values.shape) if length > 1 else values
            yield from _transforms(found, list(group), axis + 1)


def _block_costs(coefficients: np.ndarray, halvings: Halvings) -> np.ndarray:
    """(roots, *blocks along each axis)"""
    roots, components, *lengths = coefficients.shape
    sides = [length >> count for length, count in zip(lengths, halvings, strict=True)]
    coefficients[:, :, *(slice(None, None, side) for side in sides)] = 0
    sums, before = costs(coefficients), roots
    for side, count in zip([components, *sides], [0, *halvings], strict=True):
        before <<= count
        if side > 1:
            lines, ones = sums.reshape(before, side, -1), np.ones(side, np.float32)
            sums = ones @ lines if lines.shape[2] > 1 else lines[..., 0] @ ones
    fixed = BLOCK_COST + components * MEAN_COST * math.log2(math.prod(sides))
    return sums.reshape(roots, *(1 << count for count in halvings)) + fixed


def _roots(values: np.ndarray, layout: Layout, step: float) -> np.ndarray:
    """(roots, components, *four axes), folded across their edges, in units of KNEE steps."""
    lengths = layout.four(layout.lengths, 1).tolist()
    short = [(0, -size % length) for size, length in zip(values.shape[1:], lengths, strict=True)]
    values = np.pad(values, [(0, 0), *short], "edge")
    counts, zeros = np.floor_divide(values.shape[1:], lengths).tolist(), (0,) * AXES
    apart = replace(Layout.of(values.shape[1:], lengths), chunks=tuple(counts))
    fold_borders(values, tuple(map(slice, zeros, apart.shape)), apart, "analysis")
    roots = values.reshape(len(values), *np.c_[counts, lengths].ravel()).transpose(
        1, 3, 5, 7, 0, 2, 4, 6, 8
    )
    roots = np.multiply(roots, 1 / (KNEE * step), dtype=np.float32, order="C")
    return roots.reshape(-1, len(values), *lengths)


def _tabulate(roots: np.ndarray, depths: list[int]) -> dict[Halvings, np.ndarray]:
    """The cost of every block that a root may have. It is zero in a root that is flat."""
    moving, flat = np.flatnonzero(depths), roots.reshape(*roots.shape[:2], -1)
    table = {
        each: np.zeros((len(roots), *(1 << count for count in each)), np.float32)
        for each in itertools.product(*(range(depth + 1) for depth in depths))
        if np.ptp([each[axis] for axis in moving] or 0) <= MOST_ASPECT[len(moving) > 2]
    }
    busy, count = np.flatnonzero(np.ptp(flat, 2).max(1) > 1e-3), max(BATCH // roots[0].size, 1)
    for start in range(0, len(busy), count):
        for each, coefficients in _transforms(roots[busy[start : start + count]], list(table), 0):
            table[each][busy[start : start + count]] = _block_costs(coefficients, each)
    return table


def _prune(table: dict[Halvings, np.ndarray], depths: list[int]) -> np.ndarray:
    """Give each block the cost of its best halves, if that is less. Returns the choices."""
    splits = np.zeros((len(table[UNHALVED]), *(2 << depth for depth in depths)), np.uint8)
    for each, own in reversed(table.items()):
        chosen = splits[:, *(slice(1 << count, 2 << count) for count in each)]
        for axis in range(AXES):
            halves = table.get((*each[:axis], each[axis] + 1, *each[axis + 1 :]))
            if halves is not None:
                first, second = ((slice(None),) * (1 + axis) + (slice(n, None, 2),) for n in (0, 1))
                both = halves[first] + halves[second]
                chosen[both < own] = 1 + axis
                np.minimum(own, both, out=own)
    return splits.reshape(len(splits), -1)


def choose_splits(values: np.ndarray, layout: Layout, step: float) -> np.ndarray:
    """For a chunk (components, *four axes), as `code_partition` takes them."""
    depths = layout.four(layout.depths, 0).tolist()
    return _prune(_tabulate(_roots(values, layout, step), depths), depths)


def halving_gain(values: np.ndarray, layout: Layout, step: float, halvings: Halvings) -> float:
    """On a sample of the roots: the cost of the best blocks over that of equal ones."""
    roots, depths = _roots(values, layout, step), layout.four(layout.depths, 0).tolist()
    picks = np.random.default_rng(0).permutation(len(roots))[: max(4 * BATCH // roots[0].size, 4)]
    table = _tabulate(roots[picks], depths)
    equal = table[halvings].sum()
    _prune(table, depths)
    return float((table[UNHALVED].sum() + 1e-9) / (equal + 1e-9))
