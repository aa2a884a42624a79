"""Where a scene's tiles are: leaves of an octree over a cube, each with an occupancy grid."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from undula.kernels.rays import CELLS, DEPTH

OCTANTS = np.indices((2, 2, 2)).reshape(3, -1).T
"""(8, 3): octant 4 x + 2 y + z is the upper half along each axis whose bit is set."""


@dataclass(frozen=True, eq=False)
class Octree:
    corner: np.ndarray
    side: float
    """Of the root, in the world."""
    tiles: np.ndarray
    """int32 (tiles, 4): level, x, y, z. It spans [x, x + 1] / 2^level of the root, and so on."""
    occupied: np.ndarray
    """bool (tiles, CELLS, CELLS, CELLS), by x, y and z."""

    @cached_property
    def nodes(self) -> np.ndarray:
        """int32 (nodes, 8), the root first. Each octant holds 0 if it is empty, the number of its
        node if it is split, and -1 - n if it is tile n."""
        levels, places = self.tiles[:, 0], self.tiles[:, 1:]
        if ((levels < 1) | (levels > DEPTH)).any() or (places >> levels[:, None]).any():
            raise ValueError("a tile lies outside its octree")
        nodes, parents = np.zeros(8, np.int32), np.zeros(len(levels), np.int64)
        for level in range(1, levels.max(initial=0) + 1):
            below = np.flatnonzero(levels >= level)
            bits = places[below] >> (levels[below, None] - level) & 1
            slots, ends = 8 * parents[below] + bits @ [4, 2, 1], levels[below] == level
            if (np.bincount(slots)[slots[ends]] > 1).any():
                raise ValueError("its tiles overlap")
            split, numbers = np.unique(slots[~ends], return_inverse=True)
            nodes[slots[ends]] = -1 - below[ends]
            nodes[split] = len(nodes) // 8 + np.arange(len(split))
            parents[below[~ends]] = nodes[split][numbers]
            nodes = np.r_[nodes, np.zeros(8 * len(split), np.int32)]
        return nodes.reshape(-1, 8)

    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Their centres (tiles, CELLS^3, 3) and their sides (tiles, 1), in the world."""
        sides = self.side / (CELLS << self.tiles[:, :1])
        within = np.indices((CELLS,) * 3).reshape(3, -1).T + 0.5
        return self.corner + (CELLS * self.tiles[:, None, 1:] + within) * sides[..., None], sides

    def split(self, chosen: np.ndarray) -> tuple[Self, np.ndarray, np.ndarray]:
        """With the chosen tiles in eighths, and for each tile its source and its octant or -1."""
        sources = np.repeat(np.arange(len(chosen)), np.where(chosen, 8, 1))
        new, octants = chosen[sources], np.full(len(sources), -1)
        octants[new] = np.tile(np.arange(8), chosen.sum())
        tiles, occupied = self.tiles[sources], self.occupied[sources]
        tiles[new] = tiles[new] * [1, 2, 2, 2] + np.c_[np.ones(8, int), OCTANTS][octants[new]]
        occupied[new] = eighths(self.occupied[chosen]).reshape(-1, *occupied.shape[1:])
        return replace(self, tiles=tiles, occupied=occupied), sources, octants

    def only(self, kept: np.ndarray) -> Self:
        return replace(self, tiles=self.tiles[kept], occupied=self.occupied[kept])


def eighths(cells: np.ndarray) -> np.ndarray:
    """(tiles, 8, CELLS, CELLS, CELLS): each octant of some tiles' grids, twice as fine."""
    halves = cells.reshape(-1, *[2, CELLS // 2] * 3).transpose(0, 1, 3, 5, 2, 4, 6)
    return halves.reshape(-1, 8, *[CELLS // 2] * 3).repeat(2, 2).repeat(2, 3).repeat(2, 4)
