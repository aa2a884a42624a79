"""A scene's surface, fused from the depth that its cameras see.

A density has no level that is the surface, and it is arbitrary inside things. Depth has neither
fault.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from undula.errors import UndulaError
from undula.fields.rendering import default_threads
from undula.fields.scenes.volume import Tracer, Volume
from undula.geometry.cameras import Camera, focus
from undula.geometry.extraction import Surface, extract
from undula.geometry.mesh import Mesh
from undula.geometry.paint import Paint
from undula.geometry.voxels import Voxels
from undula.kernels.fusion import fuse
from undula.kernels.rays import OPACITY
from undula.signals import Grid

RESOLUTION, MOST_RESOLUTION = 256, 768
VIEWS, PIXELS = 48, 1 << 19
"""The most depth maps to fuse, and the most pixels in each."""
REACH = 3
"""In cells or in pixels, whichever are larger: where the distances are cut off."""


def surface(
    volume: Volume,
    cameras: Sequence[Camera],
    depth: Callable[[Camera], np.ndarray],
    resolution: int | None,
) -> Surface:
    """Of what lies nearer to the cameras' focus than they do."""
    resolution = RESOLUTION if resolution is None else resolution
    if not 8 <= resolution <= MOST_RESOLUTION:
        raise UndulaError(f"The resolution is {resolution}; give 8 to {MOST_RESOLUTION} cells.")
    centre, radius = focus(cameras)
    picks = np.unique(np.linspace(0, len(cameras) - 1, VIEWS).round().astype(int))
    views = [_pinhole(cameras[n]) for n in picks]
    depths = [np.nan_to_num(depth(view), nan=np.inf) for view in views]
    points = np.concatenate([_points(*pair) for pair in zip(views, depths, strict=True)])
    if not len(points := points[np.linalg.norm(points - centre, axis=1) < radius]):
        raise UndulaError("The scene has no surface near its subject; fit it for longer.")
    low, high = np.percentile(points, [0.02, 99.98], axis=0)
    margin = 0.03 * (high - low).max()
    cell = float((high - low).max() + 2 * margin) / resolution
    shape = tuple(np.rint((high - low + 2 * margin) / cell).astype(int).clip(2).tolist())
    placed = Grid(shape, tuple((low - margin + cell / 2).tolist()), (cell,) * 3)
    to_world = np.r_[np.c_[cell * np.eye(3), placed.origin], [[0, 0, 0, 1]]]
    sums, reach = np.zeros((*shape, 2), np.float32), REACH * max(cell, radius / views[0].lens.fl_x)
    for view, own in zip(views, depths, strict=True):
        lens = view.lens
        intrinsics = np.array([[lens.fl_x, 0, -lens.cx], [0, -lens.fl_y, -lens.cy], [0, 0, -1]])
        fuse(own, intrinsics @ (np.linalg.inv(view.pose) @ to_world)[:3], reach, sums)
    inside = (sums[..., 0] - 1e-6) / (sums[..., 1] + 1e-6)

    def distances(lines: Sequence[np.ndarray]) -> np.ndarray:
        along = (x.astype(int).clip(0, size - 1) for x, size in zip(lines, shape, strict=True))
        return REACH * inside[np.ix_(*along)]

    voxels = Voxels.from_dense(inside > 0)
    found = extract(distances, voxels, Grid.of(shape), placed, default_threads())
    return found._replace(paint=Paint.plain(_colours(volume, found.mesh(), reach)))


def _colours(volume: Volume, mesh: Mesh, reach: float) -> np.ndarray:
    """What each vertex looks like from `reach` above it. It is grey if nothing is there."""
    normals, faces = np.zeros(mesh.vertices.shape), mesh.normals()
    for corners in mesh.faces.T:
        np.add.at(normals, corners, faces)
    normals[~normals.any(1)] = 1
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    volume, tracer = replace(volume, near=0), Tracer(volume)
    rays = np.array_split(volume.rays(mesh.vertices + reach * normals, -normals), 32)
    found = np.concatenate([tracer.trace(volume, part) for part in rays]).astype(float)
    return (found[:, :3] + 0.005) / (found[:, OPACITY, None] + 0.01)


def _pinhole(camera: Camera) -> Camera:
    scale = min((PIXELS / np.prod(camera.shape)) ** 0.5, 1)
    return replace(camera, lens=camera.lens.ideal()).resized(
        *(round(scale * n) for n in camera.shape)
    )


def _points(camera: Camera, depths: np.ndarray) -> np.ndarray:
    """Some of those that it sees, in the world."""
    pixels = np.flatnonzero(np.isfinite(depths))[::7]
    directions = camera.directions(pixels)
    return (
        camera.position
        + directions * (depths.flat[pixels] / (directions @ camera.forward))[:, None]
    )
