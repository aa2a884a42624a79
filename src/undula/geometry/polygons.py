"""Cutting polygons into triangles."""

import numpy as np

from undula.geometry.mesh import Mesh, ranks


def fans(corners: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Triangles from the first corner of each polygon. `corners` lists them one after another."""
    sizes = (counts - 2).clip(0)
    firsts, steps = (counts.cumsum() - counts).repeat(sizes), ranks(sizes)
    return corners[np.stack([firsts, firsts + steps + 1, firsts + steps + 2], 1)]


def unfolded(mesh: Mesh, counts: np.ndarray) -> Mesh:
    """Given the fans of polygons with `counts` corners, cut anew those that leave their outline."""
    from mapbox_earcut import triangulate_float64

    if counts.max() <= 3:
        return mesh
    sizes, normals = counts[counts > 2] - 2, mesh.normals()
    starts, faces = sizes.cumsum() - sizes, mesh.faces.copy()
    planes = np.add.reduceat(normals, starts)
    folded = np.logical_or.reduceat(np.vecdot(normals, planes.repeat(sizes, 0)) < 0, starts)
    for start, size, plane in zip(starts[folded], sizes[folded], planes[folded], strict=True):
        fan = faces[start : start + size]
        ring = np.concatenate([fan[0, :2], fan[:, 2]])
        outline = np.delete(mesh.vertices[ring] - mesh.vertices[ring[0]], abs(plane).argmax(), 1)
        cut = ring[triangulate_float64(outline.copy(), np.array([len(ring)], np.uint32))]
        cut = cut.reshape(-1, 3)
        backward = Mesh(mesh.vertices, cut).normals().sum(0) @ plane < 0
        fan[:] = ring[0]  # Corners in a line leave fewer triangles; the rest have no area.
        fan[: len(cut)] = cut[:, ::-1] if backward else cut
    return Mesh(mesh.vertices, faces)


def strips(corners: np.ndarray) -> np.ndarray:
    """The triangles of strips that are parted by -1. Every other one is listed backward."""
    at = np.arange(len(corners))
    odd = (at - np.maximum.accumulate(np.where(corners < 0, at + 1, 0)))[:-2, None] % 2
    faces = np.lib.stride_tricks.sliding_window_view(corners, 3)
    return np.where(odd, faces[:, ::-1], faces)[(faces >= 0).all(1)]
