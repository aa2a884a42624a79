"""What counts as a shape, and reading one: a mesh, or a boolean grid."""

import io
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from undula import signals
from undula.errors import UndulaError, reading
from undula.geometry.mesh import Mesh
from undula.signals.format import quietly

MESH_SUFFIXES = (".ply", ".obj", ".stl", ".off", ".glb")
MAX_MESH_BYTES = 2**31
MAX_FACES = 20_000_000


def is_shape(source: Any, channel_axis: int | None = None) -> bool:
    """Whether `source` is a mesh, or a boolean array with three axes and no channels.

    Either may be in memory or in a file.
    """
    if _is_mesh(source):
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
    """A mesh that may enclose something, or a boolean grid with some cell set."""
    in_file = isinstance(source, str | os.PathLike)
    if _is_mesh(source):
        return _read_mesh(Path(source)) if in_file else _checked(source, "The mesh")
    name = source if in_file else "The array"
    if not is_shape(source):
        raise UndulaError(f"{name} is no shape; give a mesh, or a boolean array with three axes.")
    grid = (signals.read(Path(source)) if in_file else _occupancy(source)).samples[..., 0]
    if not grid.any():
        raise UndulaError(f"{name} is false everywhere; set the cells that are inside the shape.")
    return grid


def _is_mesh(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() in MESH_SUFFIXES
    homes = (kind.__module__.partition(".")[0] for kind in type(source).__mro__)
    return isinstance(source, Mesh) or "trimesh" in homes


def _occupancy(array: Any, channel_axis: int | None = None) -> signals.Signal:
    array = array.numpy(force=True) if hasattr(array, "numpy") else np.asarray(array)
    return signals.from_array(array, channel_axis)


def _read_mesh(path: Path) -> Mesh:
    import trimesh

    kind = path.suffix.lower()[1:]
    with reading(path, f"a mesh in {kind.upper()} format"), quietly():
        if path.stat().st_size > MAX_MESH_BYTES:
            raise UndulaError(f"{path} is over the limit of 2 GiB for a mesh; simplify it.")
        data = _with_clean_text(path.read_bytes(), kind)
        if _is_cut_off(data, kind):
            raise UndulaError(f"{path} is cut off, or is no {kind.upper()} file; copy it again.")
        if kind == "ply" and b"element tristrips" in data.partition(b"end_header")[0]:
            raise UndulaError(
                f"{path} loads with no faces, as it stores triangle strips; "
                "save it with plain triangles, for example from MeshLab."
            )
        # From memory, trimesh has no way to the materials and textures that a file names.
        scene = trimesh.load_scene(io.BytesIO(data), kind, process=False, skip_materials=True)
        return _checked(scene, path)


def _is_binary_stl(data: bytes) -> bool:
    return len(data) == 84 + 50 * int.from_bytes(data[80:84], "little")


def _with_clean_text(data: bytes, kind: str) -> bytes:
    """The file with its text in plain UTF-8. Only names and comments are ever anything else."""
    if kind == "glb" or (kind == "stl" and _is_binary_stl(data)):
        return data
    text, *rest = data.partition(b"end_header") if kind == "ply" else (data,)
    return b"".join([text.decode("utf-8-sig", "replace").encode(), *rest])


def _is_cut_off(data: bytes, kind: str) -> bool:
    """For the formats that state their length, where trimesh does not hold them to it."""
    if kind == "stl":
        return not _is_binary_stl(data) and b"endsolid" not in data[-1024:].lower()
    if kind == "ply":
        header, _, body = data.partition(b"end_header")
        rows = sum(map(int, re.findall(rb"(?m)^element +\S+ +(\d+)", header)))
        return b"format ascii" in header and len(body.strip().splitlines()) < rows
    if kind == "off":
        lines = [line for line in re.sub(rb"#.*|\w*OFF", b"", data).splitlines() if line.strip()]
        return len(lines) <= sum(map(int, lines[0].split()[:2]))
    return False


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
        raise UndulaError(f"{name} has no faces; give a mesh of triangles or quads.")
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
    spreads = np.linalg.svd(mesh.vertices - mesh.vertices.mean(0), compute_uv=False)
    if len(spreads) < 3 or not spreads[2] > 1e-6 * spreads[0]:
        raise UndulaError(f"{name} is a flat sheet with no inside; give it some thickness.")
    return mesh
