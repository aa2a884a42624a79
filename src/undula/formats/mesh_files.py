"""A reader for each mesh format, by a library that reads its ordinary files rightly.

Each gets the file's bytes and its `Folder`, which is the only way to the materials and textures
that the file names. Each raises EOFError if the file has less than it says.
"""

import io
import json
import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from undula.errors import UndulaError
from undula.formats.extras import require
from undula.formats.materials import Folder, textured, unit_colours
from undula.formats.xyz import COLOURS, NORMALS, pick, read_columns
from undula.geometry.paint import Paint
from undula.geometry.polygons import fans, strips
from undula.signals.format import logs_of

_DRACO = "KHR_draco_mesh_compression"


class Polygons(NamedTuple):
    vertices: np.ndarray
    faces: np.ndarray
    """Each polygon as a fan of triangles."""
    counts: np.ndarray
    """Of each polygon's corners."""
    paint: Paint | None = None
    normals: np.ndarray | None = None
    """Of the vertices. They matter only if there are no faces."""

    @classmethod
    def of_corners(cls, corners: np.ndarray, counts: np.ndarray, paint: Paint) -> "Polygons":
        """With a vertex (n, 3) for each corner, as the paint differs between those that meet."""
        return cls(corners, fans(np.arange(len(corners)), counts), counts, paint)


def _plain(colours: Any) -> Paint | None:
    return None if colours is None else Paint.plain(unit_colours(colours))


def _lines(data: bytes, encoding: str = "ascii") -> list[str]:
    """Those that are not blank, with single spaces. Only names and comments are ever not ASCII."""
    text = data.decode("utf-8-sig", "replace").encode(encoding, "replace").decode()
    return [" ".join(words) for words in map(str.split, text.splitlines()) if words]


def _uncommented(data: bytes, encoding: str = "ascii") -> list[str]:
    return _lines(re.sub(rb"#[^\r\n]*", b"", data), encoding)


def _scene(data: bytes, kind: str, folder: Any = None) -> Any:
    import trimesh

    return trimesh.load_scene(io.BytesIO(data), kind, folder, process=False)


def _read_obj(data: bytes, folder: Folder) -> Polygons:
    import tinyobjloader

    text = "\n".join(_uncommented(data, "utf-8")).replace("\\\n", " ")
    # The library would read such a coordinate as zero, or as far as its comma.
    if odd := re.search(r"(?m)^v (?!([-+]?\.?\d[-+.\deE]*( |$)){3}).*", text):
        raise ValueError(f"the vertex '{odd[0][:60]}' has NaN, or not three plain numbers")
    reader, config = tinyobjloader.ObjReader(), tinyobjloader.ObjReaderConfig()
    config.triangulate = False
    materials: list[str] = []
    for name in dict.fromkeys(re.findall(r"(?m)^mtllib (.*)", text)):
        try:
            materials += _uncommented(folder[name], "utf-8")
        except OSError:
            folder.lacks(name)
    # A material that states no colour would be black.
    white = re.sub(r"(?m)^newmtl .*", r"\g<0>\nKd 1 1 1", "\n".join(materials))
    if not reader.ParseFromString(text, white, config):
        raise ValueError(reader.Error())
    # Its numpy_ methods repeat their first value under NumPy 2.
    meshes = [shape.mesh for shape in reader.GetShapes()]
    corners = np.fromiter((index.vertex_index for mesh in meshes for index in mesh.indices), int)
    counts = np.array([count for mesh in meshes for count in mesh.num_face_vertices], int)
    attributes, used = reader.GetAttrib(), reader.GetMaterials()
    vertices, normals = (
        np.reshape(each, (-1, 3)) for each in (attributes.vertices, attributes.normals)
    )
    coloured = re.search(r"(?m)^v( \S+){6}", text)
    paint = _plain(np.reshape(attributes.colors, (-1, 3)) if coloured else None)
    choices = np.repeat([number for mesh in meshes for number in mesh.material_ids], counts)
    if not (choices >= 0).any() or corners.min() < 0 or corners.max() >= len(vertices):
        return Polygons(vertices, fans(corners, counts), counts, paint, normals)
    places = np.fromiter((index.texcoord_index for mesh in meshes for index in mesh.indices), int)
    uvs = np.reshape([*attributes.texcoords, 0, 0], (-1, 2))[places]
    diffuse = np.array([*(material.diffuse for material in used), (1, 1, 1)]).clip(0, 1)
    textures = [folder.texture(m.diffuse_texname) if m.diffuse_texname else None for m in used]
    colours = paint.colours[corners] if paint else diffuse[choices]
    paint = textured(colours, uvs, np.where(places < 0, -1, choices), textures)
    return Polygons.of_corners(vertices[corners], counts, paint)


def _read_off(data: bytes, _: Folder) -> Polygons:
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
    kind = b"".join(re.findall(rb"(?m)^\W*([A-Z]*)OFF", data[:4096])[:1])
    first = 6 if b"N" in kind else 3
    normals = np.array([row[3:6] for row in rows[:points]], float) if b"N" in kind else None
    paint = _plain(
        np.array([r[first : first + 3] for r in rows[:points]], float) if b"C" in kind else None
    )
    with tempfile.TemporaryDirectory() as folder:
        text = "\n".join([f"OFF\n{points} {polygons} 0", *lines[1:], ""])
        (path := Path(folder, "mesh.off")).write_text(text)
        return Polygons(vertices, igl.read_triangle_mesh(path)[1], counts, paint, normals)


def _read_ply(data: bytes, folder: Folder) -> Polygons:
    head, *body = re.split(rb"end_header[ \t]*(?:\r\n|\n|\r)", data, maxsplit=1)
    if not body:
        raise EOFError
    lines = [line for line in _lines(head) if not line.startswith(("comment", "obj_info"))]
    header = "\n".join([*lines, "end_header\n"]).encode()
    elements = (_text_ply if b"format ascii" in header else _binary_ply)(header, body[0])
    own = elements["vertex"]
    vertices, paint = np.column_stack([own[axis] for axis in "xyz"]), _plain(pick(own, COLOURS))
    rows = elements.get("tristrips", elements.get("face", {"vertex_indices": []}))
    lists = rows["vertex_index" if "vertex_index" in rows else "vertex_indices"]
    if "tristrips" in elements:
        faces = strips(np.concatenate([np.append(strip, -1) for strip in lists]).astype(int))
        return Polygons(vertices, faces, np.full(len(faces), 3), paint)
    counts = np.array([len(corners) for corners in lists], int)
    corners = np.concatenate([counts[:0], *lists])
    normals = pick(own, NORMALS)
    whole = Polygons(vertices, fans(corners, counts), counts, paint, normals)
    if not len(corners) or corners.min() < 0 or corners.max() >= len(vertices):
        return whole
    names = re.findall(r"(?mi)^comment TextureFile (.*)", "\n".join(_lines(head, "utf-8")))
    textures, uvs = (
        [*map(folder.texture, names)],
        pick(own, ("s t", "u v", "texture_u texture_v")),
    )
    if any(texture is not None for texture in textures) and ("texcoord" in rows or uvs is not None):
        uvs = np.concatenate(rows["texcoord"]).reshape(-1, 2) if uvs is None else uvs[corners]
        choices = np.repeat(rows["texnumber"], counts).astype(int) if "texnumber" in rows else 0
        paint = textured(np.ones((len(corners), 3)), uvs, choices, textures)
        return Polygons.of_corners(vertices[corners], counts, paint)
    flat = _plain(pick(rows, COLOURS))
    if flat and not (paint and np.ptp(paint.colours, axis=0).any()):
        return Polygons.of_corners(
            vertices[corners], counts, flat.take(np.arange(len(counts)).repeat(counts))
        )
    return whole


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


def _read_stl(data: bytes, _: Folder) -> Any:
    stated, (held, rest) = int.from_bytes(data[80:84], "little"), divmod(len(data) - 84, 50)
    if stated <= held:  # Text there would state more triangles than any file may hold.
        # Some writers pad the file, and some never go back to fill in the count.
        count = held if not rest and data[84 + 50 * stated :].strip(b"\0\x1a \r\n") else stated
        return _scene(bytes(80) + count.to_bytes(4, "little") + data[84 : 84 + 50 * count], "stl")
    if b"endsolid" not in data.rstrip(b"\0 \t\r\n")[-1024:].lower().rpartition(b"endfacet")[2]:
        raise EOFError
    return _scene("\n".join(_lines(data)).encode(), "stl")


def _read_gltf(data: bytes, folder: Folder) -> Any:
    """trimesh passes over what it cannot decode, and would give a mesh with parts missing."""
    binary = data.startswith(b"glTF")
    length = 20 + int.from_bytes(data[12:16], "little")
    if binary and len(data) < max(length, int.from_bytes(data[8:12], "little")):
        raise EOFError
    tree = json.loads(data[20:length] if binary else data)
    primitives = [part for mesh in tree.get("meshes", []) for part in mesh["primitives"]]
    if any(part.get("mode") == 6 for part in primitives):
        raise UndulaError(f"{folder.mesh} has triangle fans; export it as triangles.")
    if any("meshopt" in name for name in tree.get("extensionsRequired", [])):
        raise UndulaError(
            f"{folder.mesh} is compressed with meshopt; export it plain or with Draco."
        )
    if compressed := any(_DRACO in part.get("extensions", {}) for part in primitives):
        require("DracoPy", "draco", folder.mesh)
    with logs_of("trimesh"):
        scene = _scene(data, "glb" if binary else "gltf", folder)
    if compressed and not all(part.vertices.any() for part in scene.geometry.values()):
        raise ValueError("its Draco data does not decode")
    for name in (image.get("uri", "data:") for image in tree.get("images", [])):
        if not name.startswith("data:") and not folder.find(name):
            folder.lacks(name)
    return scene


def _read_xyz(data: bytes, _: Folder) -> Polygons:
    (points, normals, colours), none = read_columns(data), np.empty((0, 3), int)
    return Polygons(points, none, none[:, 0], _plain(colours), normals)


READERS = {
    ".ply": _read_ply,
    ".obj": _read_obj,
    ".stl": _read_stl,
    ".off": _read_off,
    ".glb": _read_gltf,
    ".gltf": _read_gltf,
    ".xyz": _read_xyz,
    ".xyzn": _read_xyz,
}
