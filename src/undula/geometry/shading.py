"""A shaded picture of a mesh, by casting rays: it needs no display."""

import math

import numpy as np

from undula.geometry.mesh import Mesh

CLAY, BACKGROUND = np.array([0.80, 0.68, 0.54]), 1.0
LIGHTS = np.array([[-0.45, 0.6, 0.66], [0.8, 0.1, 0.59], [0.0, 0.0, 1.0]])
"""Towards each light, in the camera's axes: right, up, and out of the picture."""
POWERS, AMBIENT = np.array([0.72, 0.16, 0.1]), 0.05
_SUBPIXELS = np.array([[-0.125, -0.375], [0.375, -0.125], [0.125, 0.375], [-0.375, 0.125]])


def shade(
    mesh: Mesh,
    size: int = 768,
    azimuth: float = 30,
    elevation: float = 20,
    bounds: np.ndarray | None = None,
) -> np.ndarray:
    """uint8 (size, size, 3): an orthographic view with y up. At zero degrees it looks down -z.

    It frames the mesh, or `bounds` (2, 3) if several pictures are to match. Faces are shaded flat,
    so that nothing is smoothed over.
    """
    import igl

    turn, tilt = math.radians(azimuth), math.radians(elevation)
    right = np.array([math.cos(turn), 0, -math.sin(turn)])
    out = np.array([math.sin(turn), math.tan(tilt), math.cos(turn)]) * math.cos(tilt)
    camera = np.stack([right, np.cross(out, right), out], 1)
    framed = mesh.vertices if bounds is None else np.stack(np.meshgrid(*bounds.T), -1)
    low, high = Mesh(framed.reshape(-1, 3) @ camera, mesh.faces).bounds
    scale = 0.94 * size / (high - low)[:2].max()
    seen = Mesh((mesh.vertices @ camera - (low + high) / 2) * scale, mesh.faces.astype(np.int64))
    tree, front = igl.AABB(), seen.vertices[:, 2].max() + 1
    tree.init(*seen)

    def colours(pixels: np.ndarray) -> np.ndarray:
        rows, columns = (pixels - (size - 1) / 2).T
        origins = np.stack([columns, -rows, np.full(len(pixels), front)], 1)
        # Slightly askew: libigl's test of a ray against a box divides by its direction.
        rays = np.tile([1e-7, 1e-7, -1.0], (len(pixels), 1))
        faces, _, uvs = tree.intersect_ray_first(*seen, origins, rays)
        normals = seen.normals(faces[faces >= 0])
        normals /= np.copysign(np.linalg.norm(normals, axis=1) + 1e-30, normals[:, 2])[:, None]
        light = np.full((len(pixels), 3), BACKGROUND)
        light[faces >= 0] = (AMBIENT + (normals @ LIGHTS.T).clip(0) @ POWERS)[:, None]
        corners, shares = seen.faces[faces[faces >= 0]], np.c_[1 - uvs.sum(1), uvs][faces >= 0]
        light[faces >= 0] *= mesh.paint.at(corners, shares).clip(0) ** 2.2 if mesh.paint else CLAY
        return light

    picture = colours(np.indices((size, size)).reshape(2, -1).T).reshape(size, size, 3)
    edges = np.argwhere(np.hypot(*np.gradient(picture[..., 2])) > 0.04)
    if len(edges):
        picture[tuple(edges.T)] = np.mean([colours(edges + shift) for shift in _SUBPIXELS], 0)
    return np.rint(255 * picture.clip(0, 1) ** (1 / 2.2)).astype(np.uint8)
