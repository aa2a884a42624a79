"""The solid that a mesh encloses: where its winding number is above one half in magnitude.

The winding number (Jacobson et al., "Robust Inside-Outside Segmentation using Generalized Winding
Numbers") counts how often the surface wraps a point. So overlapping parts unite, an inside-out mesh
encloses the same, and a hole closes with the smooth cap on which the number is one half. A sheet
that stands free encloses nothing, and is left out of the number.
"""

import itertools

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from undula.geometry.mesh import Mesh, ranks
from undula.geometry.scanlines import scan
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
        """With holes, it walks an octree, splitting only the cubes that the boundary may cross."""
        if not len(self._rim_edges):
            return scan(Mesh(self.mesh.vertices - NUDGE, self._enclosing.faces), shape)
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
        # Away from the faces, the number changes only near the rims of holes, by about the
        # angle through which the nearest rim is seen to move.
        squares = self._rim.squared_distance(self.mesh.vertices, self._rim_edges, centres)[0]
        clear &= np.abs(margins) * (np.sqrt(squares) - radius) > 0.6 * radius
        clear &= (margins < 0) | (corners + side <= shape).all(1)
        return clear & (margins > 0), ~clear


def repaired(mesh: Mesh) -> tuple[Mesh, np.ndarray]:
    """The mesh made fit for winding numbers: welded, each face once, and turned one way.

    And for each face, the number of its part: the faces that manifold edges join.
    """
    mesh = _welded(mesh)
    corners = np.sort(mesh.faces, 1)
    _, firsts, originals, copies = np.unique(
        corners.view("V24")[:, 0], return_index=True, return_inverse=True, return_counts=True
    )
    single, parts = _oriented(Mesh(mesh.vertices, mesh.faces[firsts]))
    if copies.max() == 1:
        return single, parts
    # Where two closed parts touch, each needs its own copy of the wall between them.
    runs = _runs(Mesh(mesh.vertices, single.faces[copies == 1]))
    on_closed = ((runs + runs.T)[_edges(single)] > 1).reshape(-1, 3).any(1)
    walls = (np.bincount(parts, copies == 1) == 0) & (np.bincount(parts, on_closed) > 0)
    kept, restored = ~walls[parts], walls[parts[originals]]
    faces = np.concatenate([single.faces[kept], mesh.faces[restored]])
    return Mesh(mesh.vertices, faces), np.concatenate([parts[kept], parts[originals[restored]]])


def open_edges(mesh: Mesh) -> np.ndarray:
    """The edges (n, 2) that the faces run along more often one way than the other."""
    runs = _runs(mesh)
    return np.stack(((runs - runs.T) > 0).nonzero(), 1).astype(np.int64)


def free_standing(mesh: Mesh, parts: np.ndarray) -> np.ndarray:
    """For each part, whether most of its rim is over a cell or so from every other part's rim.

    The patches of a surface with cracks are not: together they enclose something.
    """
    count = len(mesh.vertices)
    keys = parts[:, None].astype(np.int64) * count + mesh.faces
    keys, faces = np.unique(keys, return_inverse=True)
    apart = Mesh(mesh.vertices[keys % count], faces.reshape(-1, 3))
    starts, ends = open_edges(apart).T
    spans = apart.vertices[ends] - apart.vertices[starts]
    steps = np.ceil(2 * np.linalg.norm(spans, axis=1)).astype(int)
    edges = np.arange(len(steps)).repeat(steps)
    points = apart.vertices[starts[edges]] + (ranks(steps) / steps[edges])[:, None] * spans[edges]
    rims = np.unique(np.column_stack([keys[starts[edges]] // count, points.round()]), axis=0)
    owners, cells = rims[:, 0].astype(int), rims[:, 1:]
    near = KDTree(cells).query(cells, 8, distance_upper_bound=1.8)[1]
    others = np.append(owners, -1)[near]
    met = ((others >= 0) & (others != owners[:, None])).any(1)
    return np.bincount(owners, 0.5 - met, parts.max() + 1) > 0


def _edges(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    return mesh.faces.ravel(), np.roll(mesh.faces, 1, 1).ravel()


def _runs(mesh: Mesh) -> sparse.csr_array:
    """How often the faces run from each vertex to each other one."""
    return sparse.csr_array((np.ones(mesh.faces.size), _edges(mesh)), (len(mesh.vertices),) * 2)


def _welded(mesh: Mesh) -> Mesh:
    """With one vertex at each place, and without the faces that this leaves no area."""
    vertices, numbers = np.unique(mesh.vertices.round(6) + 0.0, axis=0, return_inverse=True)
    faces = np.ascontiguousarray(numbers.reshape(-1)[mesh.faces], np.int64)
    proper = (faces != np.roll(faces, 1, 1)).all(1)
    return Mesh(vertices, faces[proper] if proper.any() else faces)


def _oriented(mesh: Mesh) -> tuple[Mesh, np.ndarray]:
    """With stray faces turned the way that most of their part faces."""
    import igl

    faces, parts = igl.bfs_orient(mesh.faces)
    parts, before, after = parts.ravel(), mesh.normals(), Mesh(mesh.vertices, faces).normals()
    agreement = np.sign((before * after).sum(1)) * np.linalg.norm(before, axis=1)
    turned = (np.bincount(parts, agreement) < 0)[parts, None]
    faces = np.where(turned, faces[:, ::-1], faces)
    return Mesh(mesh.vertices, np.ascontiguousarray(faces, np.int64)), parts
