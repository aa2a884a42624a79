"""The solid that a mesh encloses: where its winding number is above one half in magnitude.

The winding number (Jacobson et al., "Robust Inside-Outside Segmentation using Generalized Winding
Numbers") counts how often the surface wraps a point. So overlapping parts unite, an inside-out mesh
encloses the same, and a hole closes with the smooth cap on which the number is one half.
"""

import itertools

import numpy as np
from scipy import sparse

from undula.geometry.mesh import Mesh
from undula.geometry.voxels import BRICK, FULL, Voxels

NUDGE = np.array([0.0011, 0.0007, 0.0005])
"""Added to every query, so that a face through a layer of cells puts them all on one side."""
OCTANTS = np.array(list(itertools.product((0, 1), repeat=3)), np.int32)
CHUNK = 1 << 19


class Solid:
    """Give it a mesh in a grid's index coordinates: libigl sums winding numbers in float32."""

    def __init__(self, mesh: Mesh) -> None:
        import igl

        self.mesh, parts = _oriented(_welded(mesh))
        self._winding, self._faces = igl.FastWindingNumberBVH(), igl.AABB()
        self._winding.init(*self.mesh)
        self._faces.init(*self.mesh)
        self._rim, self._rim_edges = igl.AABB(), _open_edges(self.mesh)
        if len(self._rim_edges):
            self._rim.init(self.mesh.vertices, self._rim_edges)
        self.simple = parts == 1 and not len(self._rim_edges)
        """One closed part: its faces are the solid's boundary, all of it and nothing else."""

    def contains(self, points: np.ndarray) -> np.ndarray:
        return self._margins(points) > 0

    def nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's distance from the faces, and the nearest point on them."""
        squares, _, closest = self._faces.squared_distance(*self.mesh, points.astype(np.float64))
        return np.sqrt(squares), closest

    def voxels(self, shape: tuple[int, ...]) -> Voxels:
        """Walk down an octree, splitting only the cubes that the boundary may cross."""
        blank = Voxels.from_blocks(shape, [])
        index, bricks = blank.index, blank.bricks
        corners, side = np.zeros((1, 3), np.int32), max(1 << (max(shape) - 1).bit_length(), BRICK)
        while True:
            chunks = np.array_split(corners, len(corners) // CHUNK + 1)
            verdicts = [self._judge(chunk, side, shape) for chunk in chunks]
            inside, unsure = (np.concatenate(part) for part in zip(*verdicts, strict=True))
            full, corners = corners[inside], corners[unsure]
            if side >= BRICK:
                count = side // BRICK
                for i, j, k in full // BRICK:
                    index[i : i + count, j : j + count, k : k + count] = FULL
            else:
                cubes = bricks.reshape(len(bricks), *(BRICK // side, side) * 3)
                i, j, k = full.T % BRICK // side
                cubes[index[tuple(full.T // BRICK)], i, :, j, :, k, :] = True
            if side == BRICK:
                index[tuple(corners.T // BRICK)] = len(bricks) + np.arange(len(corners))
                bricks = np.pad(bricks, [(0, len(corners)), (0, 0), (0, 0), (0, 0)])
            if side == 1:
                return Voxels(shape, index, bricks)
            side //= 2
            corners = (corners[:, None] + side * OCTANTS).reshape(-1, 3)
            corners = corners[(corners < shape).all(1)]

    def _margins(self, points: np.ndarray) -> np.ndarray:
        if not len(points):
            return np.empty(0)
        # Without holes the number is whole, and a rougher, quicker estimate of it will do.
        accuracy = 2.0 if len(self._rim_edges) else 1.5
        return np.abs(self._winding.winding_number(points + NUDGE, accuracy)) - 0.5

    def _judge(
        self, corners: np.ndarray, side: int, shape: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which cubes of cells are wholly inside, and which must be split to tell."""
        centres, radius = corners + (side - 1) / 2, (side - 1) * 3**0.5 / 2 + NUDGE.sum()
        if side == 1 or not len(corners):
            return self.contains(centres), np.zeros(len(corners), bool)
        clear = self.nearest(centres)[0] > radius
        margins = np.zeros(len(corners))
        margins[clear] = self._margins(centres[clear])
        if len(self._rim_edges):
            # Away from the faces, the number changes only near the rims of holes, by about the
            # angle through which the nearest rim is seen to move.
            squares = self._rim.squared_distance(self.mesh.vertices, self._rim_edges, centres)[0]
            clear &= np.abs(margins) * (np.sqrt(squares) - radius) > 0.6 * radius
        clear &= (margins < 0) | (corners + side <= shape).all(1)
        return clear & (margins > 0), ~clear


def _welded(mesh: Mesh) -> Mesh:
    """With one vertex at each place, and without the faces that this leaves no area."""
    vertices, numbers = np.unique(mesh.vertices.round(6) + 0.0, axis=0, return_inverse=True)
    faces = numbers.reshape(-1)[mesh.faces]
    proper = (faces != np.roll(faces, 1, 1)).all(1)
    return Mesh(vertices, faces[proper] if proper.any() else faces)


def _oriented(mesh: Mesh) -> tuple[Mesh, int]:
    """With stray faces turned the way that most of their part faces; and the number of parts."""
    import igl

    faces, parts = igl.bfs_orient(mesh.faces)
    parts, before, after = parts.ravel(), mesh.normals(), Mesh(mesh.vertices, faces).normals()
    agreement = np.sign((before * after).sum(1)) * np.linalg.norm(before, axis=1)
    turned = (np.bincount(parts, agreement) < 0)[parts, None]
    faces = np.where(turned, faces[:, ::-1], faces)
    return Mesh(mesh.vertices, np.ascontiguousarray(faces, np.int64)), int(parts.max()) + 1


def _open_edges(mesh: Mesh) -> np.ndarray:
    """The edges (n, 2) that the faces run along more often one way than the other."""
    starts, ends = mesh.faces.ravel(), np.roll(mesh.faces, 1, 1).ravel()
    runs = sparse.csr_array((np.ones(len(starts)), (starts, ends)), (len(mesh.vertices),) * 2)
    return np.stack(((runs - runs.T) > 0).nonzero(), 1).astype(np.int64)
