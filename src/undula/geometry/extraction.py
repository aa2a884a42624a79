"""From a field to a closed mesh: marching cubes, in the blocks that the surface passes through.

The grid gets a ring of nodes that are outside, so the surface closes. Blocks share the nodes on
their borders, take the same values there, and name each vertex by the edge that it lies on.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from undula.blas import one_blas_thread
from undula.errors import UndulaError
from undula.geometry.mesh import Mesh, place
from undula.geometry.paint import Paint
from undula.geometry.voxels import Voxels
from undula.roots import bisect
from undula.signals import Grid

BLOCK = 32
MAX_RESOLUTION = 2048
GAP = 0.004
"""Of an edge: the least between a vertex and a node, so that no two vertices meet."""

Block = tuple[int, ...]
Distances = Callable[[Sequence[np.ndarray]], np.ndarray]
"""From the coordinates along each axis to the distances on their lattice."""
_BORDERS = [side for side in itertools.product((-1, 0, 1), repeat=3) if any(side)]


class Surface(NamedTuple):
    nodes: np.ndarray
    """float64 (n, 3): the vertices, in the index coordinates of `grid`."""
    faces: np.ndarray
    grid: Grid
    """In the source's units."""
    paint: Paint | None = None

    def mesh(self, gap: float = GAP) -> Mesh:
        whole, part = np.divmod(self.nodes, 1)
        whole += np.where(part > 0, part.clip(gap, 1 - gap), 0)
        return Mesh(whole * self.grid.step + self.grid.origin, self.faces).painted(self.paint)

    def settled(self, inside: Callable[[np.ndarray], np.ndarray], halvings: int) -> "Surface":
        """With each vertex moved along its edge to where `inside`, of points in units, changes.

        Interpolation misses that place on a coarse grid, as distances are true only near zero.
        """
        starts, edges = np.floor(self.nodes), np.ceil(self.nodes) - np.floor(self.nodes)

        def side(along: np.ndarray | float) -> np.ndarray:
            return inside((starts + along * edges) * self.grid.step + self.grid.origin)

        first = side(0)
        along = np.mean(bisect(lambda at: side(at) == first, 0.0, 1.0, halvings), 0)
        return self._replace(nodes=np.where(first != side(1), starts + along * edges, self.nodes))


def extract(
    distances: Distances, voxels: Voxels, grid: Grid, placed: Grid, threads: int
) -> Surface:
    """The surface on `grid`, which is in the coordinates of the field's own cells.

    `voxels` is the occupancy of those cells, and `placed` says where they are.
    """
    if max(grid.shape) > max(MAX_RESOLUTION, *voxels.shape):
        raise UndulaError(
            f"The mesh's grid would have {max(grid.shape):,} cells along a side; "
            f"ask for at most {MAX_RESOLUTION:,}."
        )
    marcher = _Marcher(distances, grid)
    counts = [-(-(size + 1) // BLOCK) for size in grid.shape]
    blocks = itertools.product(*map(range, counts))
    front = [block for block in blocks if marcher.may_cross(block, voxels)]
    seen = set(front)
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        # Detail finer than the field's cells can lead into other blocks. Follow it there.
        while front:
            group, front = front[:64], front[64:]
            for block, values in zip(group, pool.map(marcher.values, group), strict=True):
                fresh = [other for other in marcher.march(block, values) if other not in seen]
                seen.update(fresh)
                front += fresh
    if not marcher.nodes:
        raise UndulaError(
            "No cell of the grid is inside the shape; raise the resolution or move the region."
        )
    return Surface(*marcher.joined(), place(grid, placed))


def surface_of_grid(voxels: Voxels, placed: Grid) -> Surface:
    """The surface halfway between the cells that are inside and those that are not."""

    def distances(lines: Sequence[np.ndarray]) -> np.ndarray:
        low, high = [int(x[0]) for x in lines], [int(x[-1]) + 1 for x in lines]
        return voxels.window(low, high) - np.float32(0.5)

    return extract(distances, voxels, Grid.of(voxels.shape), placed, 1)


class _Marcher:
    """Block (0, 0, 0) starts at the node (-1, -1, -1)."""

    def __init__(self, distances: Distances, grid: Grid) -> None:
        self.distances, self.grid = distances, grid
        self.nodes: list[np.ndarray] = []
        self.faces: list[np.ndarray] = []
        self._borders: dict[Block, np.ndarray] = {}
        self._count = 0

    def _nodes(self, block: Block) -> list[np.ndarray]:
        return [
            np.arange(at * BLOCK - 1, min((at + 1) * BLOCK, size + 1))
            for at, size in zip(block, self.grid.shape, strict=True)
        ]

    def _lines(self, block: Block) -> list[np.ndarray]:
        along = zip(self.grid.origin, self.grid.step, self._nodes(block), strict=True)
        return [origin + step * nodes for origin, step, nodes in along]

    def may_cross(self, block: Block, voxels: Voxels) -> bool:
        lines = self._lines(block)
        low, high = [math.floor(x[0]) for x in lines], [math.ceil(x[-1]) + 1 for x in lines]
        state = voxels.state(low, high)
        ends = zip(self._nodes(block), self.grid.shape, strict=True)
        return state is None or (state and any(x[0] < 0 or x[-1] == size for x, size in ends))

    def values(self, block: Block) -> np.ndarray:
        """Distances in the grid's own cells, none of them near zero."""
        values = self.distances(self._lines(block)) / np.float32(max(self.grid.step))
        for axis, nodes in enumerate(self._nodes(block)):
            layers = np.moveaxis(values, axis, 0)
            for ring, next_in, node in ((0, 1, -1), (-1, -2, self.grid.shape[axis])):
                if nodes[ring] == node:  # A region cuts through the shape: close it halfway.
                    own, inner = layers[ring], layers[next_in]
                    layers[ring] = np.where(own > 0, -abs(inner), np.minimum(own, -inner))
        return np.where(values > 0, values.clip(1e-3, 4), values.clip(-4, -1e-3))

    def march(self, block: Block, values: np.ndarray) -> list[Block]:
        """Add the block's triangles, and return the neighbours that they lead into."""
        from skimage.measure import marching_cubes

        # Rounding may differ between two evaluations of a node. The first one stands.
        for side in _BORDERS:
            cut = tuple({-1: slice(1), 0: slice(1, -1), 1: slice(-1, None)}[s] for s in side)
            key = tuple(2 * at + s for at, s in zip(block, side, strict=True))
            values[cut] = self._borders.setdefault(key, values[cut].copy())
        if values.min() > 0 or values.max() < 0:
            return []
        # Lewiner's variant can put four triangles on one edge; the classic table never does.
        nodes, faces, *_ = marching_cubes(values, 0, gradient_direction="ascent", method="lorensen")
        self.nodes.append(nodes + (np.array(block, np.float64) * BLOCK - 1))
        self.faces.append(faces + self._count)
        self._count += len(nodes)
        return [
            (*block[:axis], block[axis] + step, *block[axis + 1 :])
            for axis in range(3)
            for step, end in ((-1, 0), (1, values.shape[axis] - 1))
            if (nodes[:, axis] == end).any()
        ]

    def joined(self) -> tuple[np.ndarray, np.ndarray]:
        nodes, edges = np.concatenate(self.nodes), np.zeros(self._count, np.int64)
        for line, size in zip(nodes.T, self.grid.shape, strict=True):
            edges = edges * (2 * size + 4) + (np.floor(line) + np.ceil(line) + 2).astype(np.int64)
        _, firsts, numbers = np.unique(edges, return_index=True, return_inverse=True)
        return nodes[firsts], numbers.astype(np.int32)[np.concatenate(self.faces)]
