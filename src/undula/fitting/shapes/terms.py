"""Choosing one level's whole numbers by least squares at points of the surface, counting bits."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from undula.fields.bricks import Bricks
from undula.fields.rendering import in_parallel
from undula.kernels.brick_terms import FARTHEST, classify, descend
from undula.kernels.bricks import SIDE, VOLUME

SLAB = 100_000
"""The points that are solved together. Each takes about 450 bytes meanwhile."""
BITS = (2 + 16 * (np.arange(0.5, FARTHEST + 1) / 6 - 0.4).clip(0, 1)).astype(np.float32)
"""What a term is taken to cost, by its node's class. It keeps most in one layer of nodes."""

Prior = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""For the bricks at some places (n, 3): the numbers that nodes are pulled towards, and the whole
ones that they get if no point reads them."""


class Samples(NamedTuple):
    points: np.ndarray
    """In nodes, ascending in x."""
    density: float
    """For each square node of surface."""
    trust: np.ndarray | None = None
    """A factor on each point's error."""


def level_rate(level: int) -> float:
    """A coarser level gets its bits more cheaply, as each of its terms moves more surface."""
    return 0.035 * 2 ** (-0.6 * level)


def choose_terms(
    samples: Samples,
    errors: np.ndarray,
    own: np.ndarray,
    surface: Bricks,
    rate: float,
    pull: float,
    prior: Prior,
    threads: int,
) -> Bricks:
    """Numbers in the bricks where `own` is true, which cancel the `errors`, given in steps.

    Against a squared step over a square node of surface, a bit weighs `rate`, and a squared step
    from the prior `pull`. The terms keep near the zeros of `surface`.
    """
    (points, density, trust), numbers = samples, Bricks.filled(own)
    firsts = 2 + np.r_[0, own.sum((1, 2)).cumsum()]

    def solve(slab: tuple[int, int]) -> np.ndarray:
        places = np.add(np.argwhere(own[slice(*slab)]), [slab[0], 0, 0], order="C")
        classes, (wanted, found) = np.empty((len(places), VOLUME), np.uint8), prior(places)
        classify(surface[:], places, np.empty(1000, np.float32), classes)
        near = slice(*points[:, 0].searchsorted(SIDE * np.array(slab) + [-1.5, 0.5]))
        (columns, weights), residuals = numbers.stencils(points[near]), errors[near].astype("f4")
        # The nodes of other slabs are gathered in a first and a last column.
        columns -= VOLUME * int(firsts[slab[0]]) - 1
        columns.clip(0, found.size + 1, out=columns)
        borders = (columns[:, 0] == 0) | (columns[:, -1] > found.size)
        residuals[borders] += numbers.at(points[near][borders])[:, 0]
        if trust is not None:
            weights *= trust[near, None]
            residuals *= trust[near]
        entries = weights.ravel(), columns.ravel(), np.arange(0, weights.size + 1, 27, dtype="i4")
        by_node = sparse.csr_array(entries, (len(columns), found.size + 2)).tocsc()
        starts, rows = (np.asarray(x, np.int32) for x in (by_node.indptr[1:-1], by_node.indices))
        pulls, bits = (pull * density, wanted.ravel()), BITS[classes.ravel()]
        matrix, active = (starts, rows, by_node.data), np.empty(found.size, np.int32)
        descend(matrix, residuals, pulls, rate * density, bits, active, found.ravel())
        return found

    edges = np.unique([0, *(points[SLAB::SLAB, 0] // SIDE).astype(int), len(own)])
    slabs = list(pairwise(edges.tolist()))
    for turn in (slabs[::2], slabs[1::2]):  # The slabs of one turn share no points.
        for (first, last), found in zip(turn, in_parallel(solve, turn, threads), strict=True):
            numbers.values[firsts[first] : firsts[last]] = found
    return numbers
