"""What counts as a shape, and reading one: a mesh, points with normals, or a boolean grid."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from undula import signals
from undula.errors import UndulaError, reading
from undula.formats.materials import Folder, paint_of
from undula.formats.mesh_files import READERS, Polygons
from undula.geometry.mesh import Mesh
from undula.geometry.paint import Paint
from undula.geometry.polygons import unfolded
from undula.signals.format import quietly

MESH_SUFFIXES = tuple(READERS)
MAX_MESH_BYTES = 2**31
MAX_FACES = 20_000_000


def is_shape(source: Any, channel_axis: int | None = None) -> bool:
    """Whether `source` is a mesh, or a boolean array with three axes and no channels.

    Either may be in memory or in a file.
    """
    if is_mesh(source):
        return True
    if isinstance(source, str | os.PathLike):
        if Path(source).suffix.lower() not in (".npy", ".npz"):
            return False
        description = signals.read(Path(source), channel_axis, masked=True, whole=False).description
    elif str(getattr(source, "dtype", "")) in ("bool", "torch.bool"):
        description = _occupancy(source, channel_axis).description
    else:
        return False
    plain = description.channel_axis is None
    return plain and description.dtype == "bool" and len(description.shape) == 3


def read_shape(source: Any, resolution: int | None = None) -> Mesh | np.ndarray:
    """A mesh with some area, or a boolean grid with some cell set.

    A point cloud becomes a mesh, on a grid of at most that `resolution`.
    """
    in_file = isinstance(source, str | os.PathLike)
    if is_mesh(source):
        return _read_mesh(Path(source), resolution) if in_file else _checked(source, "The mesh")
    name = source if in_file else "The array"
    if not is_shape(source):
        raise UndulaError(f"{name} is no shape; give a mesh, or a boolean array with three axes.")
    grid = (signals.read(Path(source)) if in_file else _occupancy(source)).samples[..., 0]
    if not grid.any():
        raise UndulaError(f"{name} is false everywhere; set the cells that are inside the shape.")
    return grid


def is_mesh(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() in MESH_SUFFIXES
    homes = (kind.__module__.partition(".")[0] for kind in type(source).__mro__)
    return isinstance(source, Mesh) or "trimesh" in homes


def _occupancy(array: Any, channel_axis: int | None = None) -> signals.Signal:
    array = array.numpy(force=True) if hasattr(array, "numpy") else np.asarray(array)
    return signals.from_array(array, channel_axis)


def _read_mesh(path: Path, resolution: int | None) -> Mesh:
    kind = path.suffix.upper()[1:]
    with reading(path, f"a mesh in {kind} format"), quietly():
        if path.stat().st_size > MAX_MESH_BYTES:
            raise UndulaError(f"{path} is over the limit of 2 GiB for a mesh; simplify it.")
        try:
            found = READERS[path.suffix.lower()](path.read_bytes(), Folder(path))
        except EOFError:
            raise UndulaError(f"{path} is cut off, or is no {kind} file; copy it again.") from None
        if not (isinstance(found, Polygons) and _is_oriented_cloud(found)):
            return _checked(found, path, linear=kind.startswith("GL"))
    from undula.geometry.clouds import reconstruct  # It imports much of SciPy.

    colours = found.paint and found.paint.colours
    points, normals = (np.asarray(each, float) for each in (found.vertices, found.normals))
    return reconstruct(points, normals, colours, resolution, path)


def _is_oriented_cloud(found: Polygons) -> bool:
    oriented = found.normals is not None and found.normals.shape == found.vertices.shape
    return oriented and len(found.vertices) > 0 and not len(found.faces)


def _checked(source: Any, name: object, linear: bool = False) -> Mesh:
    """All the parts of a scene, each in its place, as one mesh."""
    parts = [(source, np.eye(4))]
    if hasattr(source, "graph"):
        placed = (source.graph[node] for node in source.graph.nodes_geometry)
        parts = [(source.geometry[key], transform) for transform, key in placed]
    meshes = [(part, at) for part, at in parts if len(getattr(part, "faces", ()))]
    if not meshes:
        if points := sum(len(getattr(part, "vertices", ())) for part, _ in parts):
            raise UndulaError(
                f"{name} has {points:,} points with no faces and no normals, so no inside; "
                "estimate outward normals, and save the point cloud as PLY or XYZ."
            )
        raise UndulaError(f"{name} has no faces; give a mesh of triangles or other polygons.")
    if sum(len(part.faces) for part, _ in meshes) > MAX_FACES:
        raise UndulaError(f"{name} is over the limit of {MAX_FACES:,} triangles; simplify it.")

    all_vertices, all_faces, paints, count = [], [], [], 0
    textures: dict[int, np.ndarray] = {}
    for part, transform in meshes:
        if getattr(getattr(part, "visual", None), "kind", None) == "face":
            corners, flat = part.triangles.reshape(-1, 3), part.visual.face_colors.repeat(3, 0)
            part = Polygons.of_corners(
                corners, np.full(len(part.faces), 3), Paint.plain(flat[:, :3] / 255)
            )
        used, faces = np.unique(np.asarray(part.faces), return_inverse=True)
        if used[0] < 0 or used[-1] >= len(part.vertices):
            raise UndulaError(f"{name} has faces whose vertices are missing; export it again.")
        vertices = np.asarray(part.vertices, np.float64)[used]
        if not np.isfinite(vertices).all():
            raise UndulaError(f"{name} has NaN or infinite vertices; remove them and their faces.")
        mirrored = np.linalg.det(transform[:3, :3]) < 0
        all_vertices.append(vertices @ transform[:3, :3].T + transform[:3, 3])
        all_faces.append(faces.reshape(-1, 3)[:, :: -1 if mirrored else 1] + count)
        paint = paint_of(part, linear, textures) if hasattr(part, "visual") else part.paint
        paints.append(paint.take(used) if paint else Paint.plain(np.ones_like(vertices)))
        count += len(vertices)
    mesh = Mesh(np.concatenate(all_vertices), np.concatenate(all_faces))
    if isinstance(source, Polygons):
        mesh = unfolded(mesh, source.counts)
    if not mesh.normals().any():
        raise UndulaError(
            f"{name} has no area, as each face is a line or a point; export it again."
        )
    paint = Paint.joined(paints)
    return mesh.painted(paint if paint.textures or paint.colours.min() < 1 - 1e-6 else None)
