"""A reader for each mesh format, by a library that reads its ordinary files rightly.

Each gets the file's bytes and not its path, so it has no way to the materials and textures that the
file names. Each raises EOFError if the file has less than it says.
"""

import io
import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from undula.geometry.polygons import fans, strips


class Polygons(NamedTuple):
    vertices: np.ndarray
    faces: np.ndarray
    """Each polygon as a fan of triangles."""
    counts: np.ndarray
    """Of each polygon's corners."""


def _lines(data: bytes) -> list[str]:
    """Those that are not blank, with single spaces. Only names and comments are ever not ASCII."""
    text = data.decode("utf-8-sig", "replace").encode("ascii", "replace").decode()
    return [" ".join(words) for words in map(str.split, text.splitlines()) if words]


def _uncommented(data: bytes) -> list[str]:
    return _lines(re.sub(rb"#[^\r\n]*", b"", data))


def _scene(data: bytes, kind: str) -> Any:
    import trimesh

    return trimesh.load_scene(io.BytesIO(data), kind, process=False, skip_materials=True)


def _read_obj(data: bytes) -> Polygons:
    import tinyobjloader

    text = "\n".join(_uncommented(data)).replace("\\\n", " ")
    # The library would read such a coordinate as zero, or as far as its comma.
    if odd := re.search(r"(?m)^v (?!([-+]?\.?\d[-+.\deE]*( |$)){3}).*", text):
        raise ValueError(f"the vertex '{odd[0][:60]}' has NaN, or not three plain numbers")
    reader, config = tinyobjloader.ObjReader(), tinyobjloader.ObjReaderConfig()
    config.triangulate = False
    if not reader.ParseFromString(text, "", config):
        raise ValueError(reader.Error())
    # Its numpy_ methods repeat their first value under NumPy 2.
    meshes = [shape.mesh for shape in reader.GetShapes()]
    corners = np.fromiter((index.vertex_index for mesh in meshes for index in mesh.indices), int)
    counts = np.array([count for mesh in meshes for count in mesh.num_face_vertices], int)
    vertices = np.reshape(reader.GetAttrib().vertices, (-1, 3))
    return Polygons(vertices, fans(corners, counts), counts)


def _read_off(data: bytes) -> Polygons:
    import igl

    # The counts may share the first line. Colours and normals follow what is read of each row.
    lines = _uncommented(re.sub(rb"\b[A-Z]*OFF", b"", data, count=1))
    points, polygons = map(int, lines[0].split()[:2])
    rows = [line.split() for line in lines[1 : 1 + points + polygons]]
    counts = np.array([row[0] for row in rows[points:]], int)
    if len(rows) < points + polygons or (polygons and len(rows[-1]) <= counts[-1]):
        raise EOFError
    # libigl stops without a word at a decimal comma.
    vertices = np.array([row[:3] for row in rows[:points]], float).reshape(points, 3)
    with tempfile.TemporaryDirectory() as folder:
        text = "\n".join([f"OFF\n{points} {polygons} 0", *lines[1:], ""])
        (path := Path(folder, "mesh.off")).write_text(text)
        return Polygons(vertices, igl.read_triangle_mesh(path)[1], counts)


def _read_ply(data: bytes) -> Polygons:
    head, *body = re.split(rb"end_header[ \t]*(?:\r\n|\n|\r)", data, maxsplit=1)
    if not body:
        raise EOFError
    lines = [line for line in _lines(head) if not line.startswith(("comment", "obj_info"))]
    header = "\n".join([*lines, "end_header\n"]).encode()
    elements = (_text_ply if b"format ascii" in header else _binary_ply)(header, body[0])
    vertices = np.column_stack([elements["vertex"][axis] for axis in "xyz"])
    rows = elements.get("tristrips", elements.get("face", {"vertex_indices": []}))
    lists = rows["vertex_index" if "vertex_index" in rows else "vertex_indices"]
    if "tristrips" in elements:
        faces = strips(np.concatenate([np.append(strip, -1) for strip in lists]).astype(int))
        return Polygons(vertices, faces, np.full(len(faces), 3))
    counts = np.array([len(corners) for corners in lists], int)
    return Polygons(vertices, fans(np.concatenate([counts[:0], *lists]), counts), counts)


def _binary_ply(header: bytes, body: bytes) -> dict[str, dict[str, Any]]:
    import plyfile

    elements = plyfile.PlyData.read(io.BytesIO(header + body))
    return {e.name: {p.name: e[p.name] for p in e.properties} for e in elements if e.count}


def _text_ply(header: bytes, body: bytes) -> dict[str, dict[str, Any]]:
    """By trimesh: plyfile refuses the rows with extra numbers that MeshLab writes."""
    from trimesh.exchange.ply import load_ply

    rows = _lines(body)
    if len(rows) < sum(map(int, re.findall(rb"(?m)^element \S+ (\d+)", header))):
        raise EOFError
    text = io.BytesIO(header + "\n".join(rows).encode())
    elements = load_ply(text, fix_texture=False, skip_materials=True)["metadata"]["_ply_raw"]
    found = {name: element["data"] for name, element in elements.items() if element["length"]}
    if "face" in found and list(elements)[-1] == "face":
        count, *rest = rows[-1].split()
        if next(iter(found["face"])).startswith("vertex_ind") and len(rest) < int(count):
            raise EOFError
    return found


def _read_stl(data: bytes) -> Any:
    stated, (held, rest) = int.from_bytes(data[80:84], "little"), divmod(len(data) - 84, 50)
    if stated <= held:  # Text there would state more triangles than any file may hold.
        # Some writers pad the file, and some never go back to fill in the count.
        count = held if not rest and data[84 + 50 * stated :].strip(b"\0\x1a \r\n") else stated
        return _scene(bytes(80) + count.to_bytes(4, "little") + data[84 : 84 + 50 * count], "stl")
    if b"endsolid" not in data.rstrip(b"\0 \t\r\n")[-1024:].lower().rpartition(b"endfacet")[2]:
        raise EOFError
    return _scene("\n".join(_lines(data)).encode(), "stl")


READERS = {
    ".ply": _read_ply,
    ".obj": _read_obj,
    ".stl": _read_stl,
    ".off": _read_off,
    ".glb": lambda data: _scene(data, "glb"),
}
