"""A quadratic B-spline on a sparse grid, whose memory follows a surface."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from undula.fields.orders import Orders
from undula.geometry.voxels import Voxels
from undula.kernels import bricks, distances
from undula.kernels.bricks import HIGH, LOW, SIDE

VALUE = ((0, 0, 0),)


class Bricks(NamedTuple):
    """Points are in units of its nodes. Beyond the grid, the last node repeats."""

    rows: np.ndarray
    """int32: for each brick of the grid, its row in `values`."""
    values: np.ndarray
    """float32 (n, 8, 8, 8). The first two rows are shared, and are all -deep and all deep."""

    @classmethod
    def filled(cls, own: np.ndarray, deep: float = 0) -> Self:
        """With a row for each brick where `own` is true, all at `deep`. The others are LOW."""
        rows = np.zeros(own.shape, np.int32)
        rows[own] = 2 + np.arange(count := np.count_nonzero(own))
        values = np.full((2 + count, SIDE, SIDE, SIDE), deep, np.float32)
        values[LOW] *= -1
        return cls(rows, values)

    @classmethod
    def of_distances(
        cls,
        points: np.ndarray,
        normals: np.ndarray,
        voxels: Voxels,
        counts: Sequence[int],
        spacing: int,
        first: float,
        deep: float,
        aside: float,
    ) -> Self:
        """Signed distances in nodes, up to `deep`. Node i is at cell `first + spacing * i`.

        The points cover the surface of `voxels`, to within `aside` nodes. Normals face inward.
        """
        discs = ((points - first) / spacing).astype(np.float32), normals.astype(np.float32)
        marks = np.zeros(counts, np.int32)
        distances.splat((marks, np.empty((0,) * 4, np.float32)), *discs, deep + aside, aside)
        grid = cls.filled(marks > 0, deep)
        grid.values[2:] = deep**2
        distances.splat(grid[:], *discs, deep + aside, aside)
        doubt = 0.9 / spacing if first % 1 else 0.0
        distances.sign_roots(
            grid[:], (voxels.index, voxels.bricks), spacing, int(first // 1), doubt
        )
        return grid

    def take(self, places: np.ndarray) -> np.ndarray:
        """A copy of the bricks at `places` (n, 3)."""
        return self.values[self.rows[tuple(places.T)]]

    def at(self, points: np.ndarray, orders: Orders = VALUE) -> np.ndarray:
        """float64 (n, orders)"""
        out = np.empty((len(points), len(orders)))
        bricks.evaluate(self[:], np.require(points, float, ["C", "W"]), np.array(orders), out)
        return out

    def stencils(
        self, points: np.ndarray, order: tuple[int, ...] = VALUE[0]
    ) -> tuple[np.ndarray, np.ndarray]:
        """(n, 27) each: the places in the flat `values` that a point reads, and their weights."""
        found = np.empty((len(points), 27), np.int32), np.empty((len(points), 27), np.float32)
        bricks.stencils(self.rows, np.require(points, float, ["C", "W"]), np.array(order), *found)
        return found

    def subdivided(self, counts: Sequence[int]) -> Self:
        """Twice the function, clipped, on `counts` bricks. Nodes 1 and 2 become 0 to 3."""
        rows = self.rows[np.ix_(*(np.arange(count) // 2 for count in counts))]
        places = np.argwhere(_grown(rows != LOW) & _grown(rows != HIGH))
        values = np.empty((2 + len(places), SIDE, SIDE, SIDE), np.float32)
        values[:2], scratch = self.values[:2], np.empty((2, SIDE**3), np.float32)
        count = bricks.subdivide(self[:], np.ascontiguousarray(places), scratch, rows, values)
        return type(self)(rows, values[:count])

    def plus(self, other: "Bricks", factor: float) -> Self:
        """With `factor` times the own rows of `other` added, and clipped."""
        rows, own, deep = self.rows.copy(), other.rows > HIGH, self.values[HIGH, 0, 0, 0]
        fresh = own & (rows <= HIGH)
        values = np.concatenate([self.values, self.values[rows[fresh]]])
        rows[fresh] = np.arange(len(self.values), len(values))
        for mine, theirs in zip(rows, other.rows, strict=True):  # A layer stays in the cache.
            if (added := theirs > HIGH).any():
                sums = values[mine[added]] + np.float32(factor) * other.values[theirs[added]]
                values[mine[added]] = sums.clip(-deep, deep)
        return type(self)(rows, values)

    def on_lattice(self, lines: Sequence[np.ndarray]) -> np.ndarray:
        """float32. In a shared brick it gives that brick's value, which has the right sign."""
        out = np.empty([len(line) for line in lines], np.float32)
        bricks.on_lattice(self[:], *(np.array(line, float) for line in lines), out)
        return out

    def sign_within(self, lines: Sequence[np.ndarray]) -> int:
        """-1 or 1 if a lattice lies in shared bricks of that sign alone, and otherwise 0."""
        ends = ((line[[0, -1]] + 0.5).astype(int) // SIDE for line in lines)
        rows = self.rows[tuple(slice(first, last + 1) for first, last in ends)]
        return int((rows == HIGH).all()) - int((rows == LOW).all())


def _grown(marks: np.ndarray) -> np.ndarray:
    """By one in every direction."""
    for axis in range(3):
        lines = np.moveaxis(marks, axis, 0)
        lines[1:] |= lines[:-1].copy()
        lines[:-1] |= lines[1:].copy()
    return marks
