"""The solid that a mesh encloses: where its winding number is above one half in magnitude.

The winding number (Jacobson et al., "Robust Inside-Outside Segmentation using Generalized Winding
Numbers") counts how often the surface wraps a point. So overlapping parts unite, an inside-out mesh
encloses the same, and a hole closes with the smooth cap on which the number is one half. A sheet
that stands free encloses nothing, and is left out of the number.
"""

import itertools

import numpy as np

from undula.geometry.mesh import Mesh
from undula.geometry.repair import free_standing, open_edges, repaired
from undula.geometry.voxels import BRICK, FULL, Voxels

NUDGE = np.array([0.0011, 0.0007, 0.0005])
"""Added to every query, so that a face through a layer of cells puts them all on one side."""
OCTANTS = np.array(list(itertools.product((0, 1), repeat=3)), np.int32)
CHUNK = 1 << 19
FLAT = 0.6
"""A sheet's summed normals are over this share of its area. A hemisphere's are half of it."""
SPECK = 0.5
"""In cells: a sheet with less area than this is a stray face, not a part."""


class Solid:
    """Give it a mesh in a grid's index coordinates: libigl sums winding numbers in float32."""

    def __init__(self, mesh: Mesh) -> None:
        import igl

        self.mesh, parts = repaired(mesh)
        normals = self.mesh.normals() / 2
        areas = np.linalg.norm(normals, axis=1)
        totals = np.bincount(parts, areas)
        sheets = np.linalg.norm([np.bincount(parts, n) for n in normals.T], axis=0) > FLAT * totals
        specks = sheets & (totals < SPECK)
        self.significant = np.flatnonzero((areas > 1e-9) & ~(specks[parts] & ~specks.all()))
        """The faces that stand for some of the shape."""
        if sheets.any():
            sheets &= free_standing(self.mesh, parts)
        # The dips of a cloth are no holes to cap, and the numbers of stacked fins would add up.
        self._enclosing = Mesh(self.mesh.vertices, self.mesh.faces[~sheets[parts]])
        self._winding, self._faces, self._rim = igl.FastWindingNumberBVH(), igl.AABB(), igl.AABB()
        self._faces.init(*self.mesh)
        if len(self._enclosing.faces):
            self._winding.init(*self._enclosing)
        self._rim_edges = open_edges(self._enclosing)
        if len(self._rim_edges):
            self._rim.init(self.mesh.vertices, self._rim_edges)
        self.simple = not (parts.any() or sheets.any() or len(self._rim_edges))
        """One closed part: its faces are the solid's boundary, all of it and nothing else."""

    def contains(self, points: np.ndarray) -> np.ndarray:
        return self._margins(points) > 0

    def nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's distance from the faces, and the nearest point on them."""
        squares, _, closest = self._faces.squared_distance(*self.mesh, points.astype(np.float64))
        return np.sqrt(squares), closest

    def cast(self, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """From points on the faces, how far it is to the next face, or infinity."""
        if not len(points):
            return np.empty(0)
        # Slightly askew: libigl's test of a ray against a box divides by its direction.
        starts, rays = points + 0.01 * directions, directions + 1e-7
        faces, lengths, _ = self._faces.intersect_ray_first(*self.mesh, starts, rays)
        return np.where(faces >= 0, lengths + 0.01, np.inf)

    def voxels(self, shape: tuple[int, ...]) -> Voxels:
        """Walk down an octree, splitting only the cubes that the boundary may cross."""
        blank = Voxels.from_blocks(shape, [])
        index, bricks = blank.index, blank.bricks
        corners, side = np.zeros((1, 3), np.int32), max(1 << (max(shape) - 1).bit_length(), BRICK)
        while True:
            chunks = np.array_split(corners, len(corners) // CHUNK + 1)
            classes = [self._classify(chunk, side, shape) for chunk in chunks]
            inside, unsure = (np.concatenate(part) for part in zip(*classes, strict=True))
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
        if not len(self._enclosing.faces) or not len(points):
            return np.full(len(points), -0.5)
        # Without holes the number is whole, and a rougher, quicker estimate of it will do.
        accuracy = 2.0 if len(self._rim_edges) else 1.5
        return np.abs(self._winding.winding_number(points + NUDGE, accuracy)) - 0.5

    def _classify(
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
