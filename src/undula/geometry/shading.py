"""A shaded picture of a surface, by casting rays: it needs no display."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from undula.geometry.mesh import Mesh

SIZE, AZIMUTH, ELEVATION, FILL = 768, 30.0, 20.0, 0.94
"""The usual view: its pixels, its angles in degrees, and the share that a shape spans."""
CLAY, GAMMA = np.array([0.80, 0.68, 0.54]), 2.2
LIGHTS = np.array([[-0.45, 0.6, 0.66], [0.8, 0.1, 0.59], [0.0, 0.0, 1.0]])
"""Towards each light, in the camera's axes: right, up, and out of the picture."""
POWERS, AMBIENT = np.array([0.72, 0.16, 0.1]), 0.05
SUBPIXELS = np.array([[-0.375, -0.125], [-0.125, 0.375], [0.375, 0.125], [0.125, -0.375]])
EDGE = 0.12
"""A pixel gets a ray at each of those, if blue and coverage change by so much across it."""
CHUNK = 1 << 17

Hits = tuple[np.ndarray, np.ndarray, np.ndarray | None]
"""Which rays meet the surface, and for those its normals, of any length, and any sRGB colours."""
Caster = Callable[[np.ndarray, np.ndarray], Hits]
"""Takes points (n, 3) and one direction, and follows each whole line that way."""


class Framing(NamedTuple):
    """An orthographic view with y up. At zero degrees it looks down -z."""

    axes: np.ndarray
    """Its columns are right, up and back."""
    centre: np.ndarray
    width: float

    @classmethod
    def of(cls, points: np.ndarray, azimuth: float = AZIMUTH, elevation: float = ELEVATION) -> Self:
        turn, tilt = math.radians(azimuth), math.radians(elevation)
        right = np.array([math.cos(turn), 0, -math.sin(turn)])
        back = np.array([math.sin(turn), math.tan(tilt), math.cos(turn)]) * math.cos(tilt)
        seen = points @ (axes := np.stack([right, np.cross(back, right), back], 1))
        low, high = seen.min(0), seen.max(0)
        return cls(axes, axes @ (low + high) / 2, float((high - low)[:2].max()) / FILL)


def shade(cast: Caster, framing: Framing, size: int = SIZE) -> np.ndarray:
    """uint8 (size, size, 3), over white."""
    right, up, back = framing.axes.T
    across, way = np.stack([right, -up]) * framing.width / size, np.where(back, -back, 1e-9)

    def pixels(numbers: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """sRGB, then the share of the rays that meet the surface."""
        places = np.stack([numbers % size, numbers // size], 1) - (size - 1) / 2
        lights, counts = np.zeros((len(places), 3), np.float32), np.zeros((len(places), 1), "f4")
        for shift in shifts:
            met, normals, colours = cast(framing.centre + (places + shift) @ across, way)
            normals = normals @ framing.axes
            normals /= np.copysign(np.linalg.norm(normals, axis=1) + 1e-300, normals[:, 2])[:, None]
            light = AMBIENT + (normals @ LIGHTS.T).clip(0) @ POWERS
            lights[met] += light[:, None] * (CLAY if colours is None else colours**GAMMA)
            counts += met[:, None]
        return np.hstack([(lights / counts.clip(1)) ** (1 / GAMMA), counts / len(shifts)])

    def draw(numbers: np.ndarray, shifts: np.ndarray) -> None:
        for chunk in np.split(numbers, range(CHUNK, len(numbers), CHUNK)):
            picture.reshape(-1, 4)[chunk] = pixels(chunk, shifts)

    picture = np.empty((size, size, 4), np.float32)
    draw(np.arange(size**2), np.zeros((1, 2)))
    padded = np.pad(picture[..., 2:], [(1, 1), (1, 1), (0, 0)], "edge")
    change = (padded[2:, 1:-1] - padded[:-2, 1:-1]) ** 2
    change += (padded[1:-1, 2:] - padded[1:-1, :-2]) ** 2
    draw(np.flatnonzero(change.sum(-1) >= EDGE**2), SUBPIXELS)
    return np.rint(255 - 255 * (1 - picture[..., :3].clip(0, 1)) * picture[..., 3:]).astype("u1")


def at_mesh(mesh: Mesh) -> Caster:
    """Faces are flat, so that nothing is smoothed over."""
    import igl

    low, high = mesh.bounds
    centre, reach = (low + high) / 2, np.linalg.norm(high - low)
    unit, tree = Mesh((mesh.vertices - centre) / reach, mesh.faces.astype(np.int64)), igl.AABB()
    tree.init(*unit)

    def cast(points: np.ndarray, way: np.ndarray) -> Hits:
        points = (points - centre) / reach
        origins, ways = points - np.outer(points @ way + 1, way), np.tile(way, (len(points), 1))
        faces, _, uvs = tree.intersect_ray_first(*unit, origins, ways)
        faces, uvs = faces[met := faces >= 0], uvs[met]
        colours = mesh.paint and mesh.paint.at(unit.faces[faces], np.c_[1 - uvs.sum(1), uvs])
        return met, unit.normals(faces), None if colours is None else colours.clip(0)

    return cast
