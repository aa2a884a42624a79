"""Fins, sheets, walls and wires that slip between the cells' centres, made about a cell thick.

A cell is |n|₁ wide along a unit vector n. The cells within half of that of a surface are those
that it touches, and they are joined face to face at any angle: conservative voxelisation. A part
that is thinner than this gets those cells, around the surface midway between its two sides.
"""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import grey_opening, maximum_filter
from scipy.spatial import KDTree

from undula.geometry.mesh import Mesh, ranks
from undula.geometry.solid import CHUNK, Solid
from undula.geometry.voxels import BRICK, NEIGHBOURS, Voxels

SPACING = 0.7
"""In cells, between the points at which the faces are probed."""
SLACK = 0.1
"""Added to each side of a thin part, so that the cells which join it up are clearly inside."""
ROOT = 4.5
"""In cells: how far a thin part is followed from where it would be lost, towards its root."""


class ThinParts:
    """What must be added to `body`, the cells whose centres the solid contains."""

    def __init__(self, solid: Solid, body: Voxels) -> None:
        import igl

        self.body, mesh = body, solid.mesh
        found = (_thin(solid, body, *probes) for probes in _probes(mesh, solid.significant))
        points, normals, faces = map(np.concatenate, zip(*found, strict=True))
        # Every sharp edge is thin at the very end. It stays as it is unless it reaches far out.
        kept = _far_from_bulk(body, np.rint(points).astype(int))
        kept[~kept] = KDTree(points[kept]).query(points[~kept], distance_upper_bound=ROOT)[0] < ROOT
        self._points, self._normals = KDTree(points[kept]), normals[kept]
        self._middles = _middles(solid, points[kept], self._normals)
        self._mesh = Mesh(mesh.vertices, mesh.faces[np.unique(faces[kept])])
        self._faces = igl.AABB()
        if kept.any():
            self._faces.init(*self._mesh)

    def voxels(self) -> Voxels:
        """The body with the thin parts."""
        shape, cells = self.body.shape, np.rint(self._middles).astype(int)
        for step in np.eye(3, dtype=int):
            grown = np.concatenate([cells - step, cells, cells + step])
            numbers = np.unique(np.ravel_multi_index(tuple(grown.T), shape, "clip"))
            cells = np.stack(np.unravel_index(numbers, shape), 1)
        cells = cells[self.measure(cells)[0] > 0]
        # One cell alone just off the body is the tip of a corner, and would show as a speck.
        whole, beside = self.body.adding(cells), np.zeros(len(cells), bool)
        for step in NEIGHBOURS:
            beside |= whole.at(cells + step)
        for lone in np.flatnonzero(~beside):
            beside[lone] = self.body.state(cells[lone] - 3, cells[lone] + 4) is False
        return self.body.adding(cells[beside])

    def measure(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Signed distances from the thickened parts, -inf far from them; and closest points."""
        distances, closest = np.full(len(cells), -np.inf), cells.astype(np.float64)
        near = self._points.query(closest, distance_upper_bound=3)[0] < 3
        if not near.any():
            return distances, closest
        centres = closest[near]
        on_faces = self._faces.squared_distance(*self._mesh, centres)[2]
        gaps, probes = self._points.query(on_faces)
        # Only some of a large face may be thin.
        on_faces[gaps > SPACING] = self._points.data[probes[gaps > SPACING]]
        normals = self._normals[probes]
        middles = on_faces - normals * np.vecdot(on_faces - self._middles[probes], normals)[:, None]
        outward = centres - middles + 1e-6 * normals
        lengths = np.linalg.norm(outward, axis=1, keepdims=True).clip(1e-12)
        radii = _widths(outward / lengths) / 2 + SLACK
        distances[near] = (radii - lengths)[:, 0]
        closest[near] = middles + outward / lengths * radii
        return distances, closest


def _widths(directions: np.ndarray) -> np.ndarray:
    return np.abs(directions).sum(1, keepdims=True)


def _probes(mesh: Mesh, faces: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Batches of points all over these faces, however narrow, with their normals and faces.

    They stand in columns on each face's longest edge.
    """
    for group in np.array_split(faces, len(faces) // CHUNK + 1):
        corners, normals = mesh.vertices[mesh.faces[group]], mesh.normals(group)
        edges = np.linalg.norm(np.roll(corners, -1, 1) - corners, axis=2)
        a, b, c = (corners[np.arange(len(group)), (edges.argmax(1) + i) % 3] for i in range(3))
        bases, areas = edges.max(1), np.linalg.norm(normals, axis=1)
        normals, apexes = normals / areas[:, None], np.vecdot(c - a, b - a) / bases**2
        rises, columns = c - a - apexes[:, None] * (b - a), np.ceil(bases / SPACING).astype(int)
        totals = np.cumsum(columns * (1 + areas / bases / SPACING)) // CHUNK
        for batch in np.split(np.arange(len(group)), np.flatnonzero(np.diff(totals)) + 1):
            face = batch.repeat(columns[batch])
            along, apex = (ranks(columns[batch]) + 0.5) / columns[face], apexes[face]
            tops = np.minimum(along / apex.clip(1e-9), (1 - along) / (1 - apex).clip(1e-9))
            rows = np.ceil(tops * (areas / bases)[face] / SPACING).astype(int)
            up = (ranks(rows) + 0.5) * (tops / rows).repeat(rows)
            face, along = face.repeat(rows), along.repeat(rows)
            points = a[face] + along[:, None] * (b - a)[face] + up[:, None] * rises[face]
            yield points, normals[face], group[face]


def _thin(
    solid: Solid, body: Voxels, points: np.ndarray, normals: np.ndarray, faces: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The probes that have no solid at a cell's width on either side."""
    steps, left = normals * _widths(normals), np.arange(len(points))
    for side in (-1, 1):  # The cells settle most of them, and are quicker to ask.
        cells = (np.rint(points[left] + side * at * steps[left]).astype(int) for at in (0.5, 1.5))
        left = left[~np.logical_and(*map(body.at, cells))]
    for side in (-1, 1):
        # Solid at that depth may be another thin part, with a gap on the way to it.
        depths = (solid.contains(points[left] + side * at * steps[left]) for at in (0.5, 1))
        left = left[~np.logical_and(*depths)]
    return points[left], normals[left], faces[left]


def _far_from_bulk(body: Voxels, cells: np.ndarray) -> np.ndarray:
    """Which cells have none of the body beside them, or no 2x2x2 block of it within two cells."""
    far, bricks = np.zeros(len(cells), bool), cells // BRICK
    order = np.lexsort(bricks.T)
    for group in np.split(order, np.flatnonzero(np.diff(bricks[order], axis=0).any(1)) + 1):
        if len(group):
            low = bricks[group[0]] * BRICK - 4
            window = body.window(low, low + BRICK + 8)
            near = maximum_filter(window, 3) & maximum_filter(grey_opening(window, 2), 5)
            far[group] = ~near[tuple((cells[group] - low).T)]
    return far


def _middles(solid: Solid, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Halfway through the solid behind each point. A sheet has none, and is its own middle."""
    middles = points.copy()
    for directions in (normals, -normals):
        depths = solid.cast(points, directions)
        walls = np.flatnonzero(depths < _widths(normals)[:, 0])
        halfway = points[walls] + directions[walls] * depths[walls, None] / 2
        inside = solid.contains(halfway)
        middles[walls[inside]] = halfway[inside]
    return middles
