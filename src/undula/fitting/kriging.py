"""Kriging onto a grid, in time that grows linearly with the points.

The variogram is ((1 + |L d|²)^p - 1) / p for an offset d, plus a nugget. It spans the Gaussian, the
multiquadric and the power laws up to the thin-plate spline's. L, p and the nugget are those of the
greatest restricted likelihood on small sets of neighbours. The grid is then solved in overlapping
patches, which fade into each other.
"""

import itertools
import math
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from undula.fields.rendering import in_parallel

SETS, SET_SIZE = 48, 40
THINNINGS = (1, 4, 16)
"""Sets come from all points and from these shares, to see across gaps such as between lines."""
PATCHES = {1: (128, 8), 2: (16, 2), 3: (6, 1), 4: (4, 1)}
"""By the number of axes: a patch's side, and how far it reaches into the next, in cells."""
NEAR, MOST_NEAR, FAR = 160, 700, 64


class Variogram(NamedTuple):
    stretch: np.ndarray
    """L, for offsets as rows."""
    power: float
    nugget: float

    def __call__(self, squares: np.ndarray) -> np.ndarray:
        """From squared, stretched distances."""
        return np.expm1(self.power * np.log1p(squares)) / self.power


def learn(points: np.ndarray, values: np.ndarray) -> Variogram:
    """From points (n, axes) that span about 1 on each axis, and values (n,)."""
    count, axes = points.shape
    density, rng = count ** (1 / axes), np.random.default_rng(0)
    if count < 4 + 2 * axes or not np.ptp(values):
        return Variogram(np.eye(axes) * density, 0.75, 1e-9)
    size, sets = min(SET_SIZE, count), []
    thinnings = [each for each in THINNINGS if count >= each * size]
    for thinning in thinnings:
        some = rng.permutation(count)[: count // thinning]
        centres = points[some[: min(SETS // len(thinnings), 2 * len(some) // size)]]
        sets.append(some[KDTree(points[some]).query(centres, size)[1]])
    members = np.concatenate(sets)
    offsets = points[members] - points[members[:, :1]]
    changes = (values[members[:, 1:]] - values[members[:, :1]]) / values.std()
    # Without a little noise, the rounding of very smooth values would decide the variogram.
    changes += 1e-3 * rng.normal(size=changes.shape)
    below = np.tril_indices(axes, -1)

    def unpacked(numbers: np.ndarray) -> Variogram:
        shear = np.eye(axes)
        shear[below] = numbers[axes + 2 :]
        stretch = density * np.exp(numbers[2 : axes + 2, None]) * shear
        return Variogram(stretch, numbers[0] or 1e-9, math.exp(3 * numbers[1]))

    def cost(numbers: np.ndarray) -> float:
        """Of the changes from each set's first point. Each set has a variance of its own."""
        at = offsets @ (variogram := unpacked(numbers)).stretch
        lengths = np.square(at).sum(-1)
        gamma = variogram((lengths[:, None] + lengths[..., None] - 2 * at @ at.mT).clip(0))
        gamma += (variogram.nugget + 1e-10 * gamma.max((1, 2), keepdims=True)) * (1 - np.eye(size))
        covariance = gamma[:, 1:, :1] + gamma[:, :1, 1:] - gamma[:, 1:, 1:]
        energy = (changes * np.linalg.solve(covariance, changes[..., None])[..., 0]).mean(1)
        # A flat set says nothing, and must not count as perfectly predicted.
        energy = np.abs(energy) + 1e-3 * np.abs(energy).mean() + 1e-300
        return float((np.log(energy) + np.linalg.slogdet(covariance)[1] / (size - 1)).mean())

    limits = [(-4, 0.95), (-7, 3), *[(-7, 6)] * axes, *[(-4, 4)] * len(below[0])]
    first = np.r_[0.5, -2, np.zeros(len(limits) - 2)]
    options = {"eps": 1e-3, "ftol": 1e-5, "maxiter": 50}
    return unpacked(minimize(cost, first, method="L-BFGS-B", bounds=limits, options=options).x)


def krige(
    points: np.ndarray, values: np.ndarray, variogram: Variogram, shape: list[int], threads: int
) -> np.ndarray:
    """Values on a grid whose corners are those of the unit box."""
    last, surface = np.subtract(shape, 1), np.zeros(shape)
    # Points in one cell count as their mean, so that no patch has more points than cells.
    cells = np.ravel_multi_index(tuple(np.rint(points * last).astype(int).T), shape, "clip")
    _, cells, counts = np.unique(cells, return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(cells, each) / counts for each in (*points.T, values)], 1)
    indices, values = means[:, :-1] * last, means[:, -1]
    stretch = variogram.stretch / last[:, None]
    order = np.random.default_rng(0).permutation(len(values))
    levels = [order[: max(len(order) // thinning, 1)] for thinning in (1, 8, 64)]
    trees = [KDTree(indices[level]) for level in levels]
    side, reach = PATCHES[len(shape)]

    def patch(starts: tuple[int, ...]) -> tuple[tuple[slice, ...], np.ndarray]:
        cuts = [
            slice(max(start - reach, 0), min(start + side + reach, size))
            for start, size in zip(starts, shape, strict=True)
        ]
        centre = [(cut.start + cut.stop - 1) / 2 for cut in cuts]
        inside = trees[0].query_ball_point(centre, side / 2 + reach, np.inf, return_length=True)
        wanted = int(np.clip(1.4 * inside, NEAR, MOST_NEAR)), FAR, FAR
        found = [
            level[np.ravel(tree.query(centre, min(k, tree.n), p=p)[1])]
            for level, tree, k, p in zip(levels, trees, wanted, (np.inf, 2, 2), strict=True)
        ]
        near = np.unique(np.concatenate(found))
        at, system = indices[near] @ stretch, np.ones((len(near) + 1,) * 2)
        system[:-1, :-1] = gamma = variogram(cdist(at, at, "sqeuclidean"))
        np.fill_diagonal(system, [*(-variogram.nugget / counts[near] - 1e-10 * gamma.max()), 0])
        weights = np.linalg.solve(system, np.r_[values[near], 0])
        nodes = np.mgrid[tuple(cuts)].reshape(len(shape), -1).T @ stretch
        found = variogram(cdist(nodes, at, "sqeuclidean")) @ weights[:-1] + weights[-1]
        fades = []
        for cut, start, size in zip(cuts, starts, shape, strict=True):
            line = (np.arange(cut.start, cut.stop) - start + reach + 0.5) / (2 * reach)
            rise = line.clip(0, 1) if start else np.ones_like(line)
            fades.append(rise - (line - side / (2 * reach)).clip(0, 1) * (start + side < size))
        fade = reduce(np.multiply.outer, fades)
        return tuple(cuts), fade * np.reshape(found, fade.shape)

    corners = list(itertools.product(*(range(0, size, side) for size in shape)))
    for cuts, part in in_parallel(patch, corners, threads):
        surface[cuts] += part
    return surface
