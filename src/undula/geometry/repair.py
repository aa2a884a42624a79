"""Making a mesh's faces fit for winding numbers: welded, each one once, and turned one way."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from undula.geometry.mesh import Mesh, ranks


def repaired(mesh: Mesh) -> tuple[Mesh, np.ndarray]:
    """The mesh, and for each face the number of its part: the faces that manifold edges join."""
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
    keys, faces = np.unique(
        parts[:, None].astype(np.int64) * count + mesh.faces, return_inverse=True
    )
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
