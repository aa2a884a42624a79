"""What counts as a shape, and reading one: a mesh, or a boolean grid."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from undula import signals
from undula.errors import UndulaError, reading
from undula.formats.mesh_files import READERS, Polygons
from undula.geometry.mesh import Mesh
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


def read_shape(source: Any) -> Mesh | np.ndarray:
    """A mesh with some area, or a boolean grid with some cell set."""
    in_file = isinstance(source, str | os.PathLike)
    if is_mesh(source):
        return _read_mesh(Path(source)) if in_file else _checked(source, "The mesh")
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


def _read_mesh(path: Path) -> Mesh:
    kind = path.suffix.upper()[1:]
    with reading(path, f"a mesh in {kind} format"), quietly():
        if path.stat().st_size > MAX_MESH_BYTES:
            raise UndulaError(f"{path} is over the limit of 2 GiB for a mesh; simplify it.")
        try:
            return _checked(READERS[path.suffix.lower()](path.read_bytes()), path)
        except EOFError:
            raise UndulaError(f"{path} is cut off, or is no {kind} file; copy it again.") from None


def _checked(source: Any, name: object) -> Mesh:
    """All the parts of a scene, each in its place, as one mesh."""
    parts = [(source, np.eye(4))]
    if hasattr(source, "graph"):
        placed = (source.graph[node] for node in source.graph.nodes_geometry)
        parts = [(source.geometry[key], transform) for transform, key in placed]
    meshes = [(part, at) for part, at in parts if len(getattr(part, "faces", ()))]
    if not meshes:
        if points := sum(len(getattr(part, "vertices", ())) for part, _ in parts):
            raise UndulaError(
                f"{name} has {points:,} points and no faces, so no inside; "
                "reconstruct a surface from the point cloud first."
            )
        raise UndulaError(f"{name} has no faces; give a mesh of triangles or other polygons.")
    if sum(len(part.faces) for part, _ in meshes) > MAX_FACES:
        raise UndulaError(f"{name} is over the limit of {MAX_FACES:,} triangles; simplify it.")

    all_vertices, all_faces, count = [], [], 0
    for part, transform in meshes:
        used, faces = np.unique(np.asarray(part.faces), return_inverse=True)
        if used[0] < 0 or used[-1] >= len(part.vertices):
            raise UndulaError(f"{name} has faces whose vertices are missing; export it again.")
        vertices = np.asarray(part.vertices, np.float64)[used]
        if not np.isfinite(vertices).all():
            raise UndulaError(f"{name} has NaN or infinite vertices; remove them and their faces.")
        mirrored = np.linalg.det(transform[:3, :3]) < 0
        all_vertices.append(vertices @ transform[:3, :3].T + transform[:3, 3])
        all_faces.append(faces.reshape(-1, 3)[:, :: -1 if mirrored else 1] + count)
        count += len(vertices)
    mesh = Mesh(np.concatenate(all_vertices), np.concatenate(all_faces))
    if isinstance(source, Polygons):
        mesh = unfolded(mesh, source.counts)
    if not mesh.normals().any():
        raise UndulaError(
            f"{name} has no area, as each face is a line or a point; export it again."
        )
    return mesh
