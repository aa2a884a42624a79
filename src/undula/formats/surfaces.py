"""Writing a surface as a mesh file in which no two vertices fall together."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from undula.errors import UndulaError
from undula.files import replacing
from undula.geometry.extraction import GAP, Surface
from undula.geometry.mesh import Mesh
from undula.geometry.paint import to_bytes, to_linear


def write_surface(path: Path, surface: Surface) -> None:
    """Write atomically. The extension picks the format."""
    with replacing(path) as scratch:
        WRITERS[path.suffix.lower()](scratch, surface)


def _float32_gap(surface: Surface) -> float:
    """The share of an edge that float32 can resolve where the surface lies."""
    grid = surface.grid
    farthest = (np.abs(grid.origin) + np.multiply(grid.step, grid.shape)).max()
    return max(GAP, 2 * float(np.spacing(np.float32(farthest))) / min(grid.step))


def _trimesh(mesh: Mesh) -> Any:
    import trimesh

    return trimesh.Trimesh(*mesh, process=False)


def _write_ply(path: Path, surface: Surface) -> None:
    """trimesh writes only float32, which is too coarse far from the origin."""
    mesh = surface.mesh()
    name, code = ("float", "<f4") if _float32_gap(surface) == GAP else ("double", "<f8")
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(mesh.vertices)}",
        *(f"property {name} {axis}" for axis in "xyz"),
        *(f"property uchar {colour}" for colour in ("red", "green", "blue") if mesh.paint),
        f"element face {len(mesh.faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    faces = np.empty(len(mesh.faces), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, mesh.faces
    rows = mesh.vertices.astype(code, order="C").view(np.uint8)
    rows = rows if mesh.colours is None else np.hstack([rows, mesh.colours])
    with path.open("wb") as file:
        file.writelines(["\n".join(header).encode(), rows.data, faces.data])


def _write_obj(path: Path, surface: Surface) -> None:
    """In pieces: trimesh would hold the whole text in memory, several times over."""
    mesh = surface.mesh()
    digits = max(0, math.ceil(-math.log10(GAP * min(surface.grid.step))) + 1)
    vertices = np.hstack([mesh.vertices, mesh.paint.colours]) if mesh.paint else mesh.vertices
    vertex = "v" + f" %.{digits}f" * 3 + " %.3f" * (vertices.shape[1] - 3) + "\n"
    lines = (vertex, vertices), ("f %d %d %d\n", mesh.faces + 1)
    with path.open("w", newline="\n") as file:
        for line, rows in lines:
            for piece in np.array_split(rows, len(rows) // 50_000 + 1):
                file.write(line * len(piece) % tuple(piece.ravel().tolist()))


def _write_stl(path: Path, surface: Surface) -> None:
    gap = _float32_gap(surface)
    if gap > 0.25:
        raise UndulaError(
            "The shape is too far from the origin for STL's 32-bit numbers at this resolution; "
            "use .ply, .obj or .glb."
        )
    path.write_bytes(_trimesh(surface.mesh(gap)).export(file_type="stl"))


def _write_glb(path: Path, surface: Surface) -> None:
    """Far from the origin, the scene's transform holds the place that float32 cannot."""
    import trimesh

    mesh, transform = surface.mesh(), np.eye(4)
    if _float32_gap(surface) > GAP:
        transform[:3, 3] = mesh.bounds.mean(0)
    scene = trimesh.Scene()
    centred = _trimesh(Mesh(mesh.vertices - transform[:3, 3], mesh.faces))
    if mesh.paint:  # glTF's are linear.
        centred.visual.vertex_colors = to_bytes(to_linear(mesh.paint.colours))
    scene.add_geometry(centred, node_name="shape", geom_name="shape", transform=transform)
    path.write_bytes(trimesh.exchange.gltf.export_glb(scene, include_normals=False))


WRITERS = {".ply": _write_ply, ".obj": _write_obj, ".stl": _write_stl, ".glb": _write_glb}
