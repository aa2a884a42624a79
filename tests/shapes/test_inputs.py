import json
import subprocess
import sys

import numpy as np
import pytest
import trimesh

import undula
from undula.formats import meshes as inputs
from undula.formats.meshes import is_shape, read_shape

TEXTS = {
    "obj": ({}, b"", b"# caf\xe9\nmtllib gone.mtl\nusemtl \xe9\n"),
    "off": ({}, b"OFF\n", b"OFF\n# caf\xe9\n"),
    "ply": ({"encoding": "ascii"}, b"element vertex", b"comment caf\xe9\nelement vertex"),
    "stl_ascii": ({}, b"solid ", b"solid caf\xe9"),
}


def exported(mesh, kind, **options):
    data = mesh.export(file_type=kind, **options)
    return data.encode() if isinstance(data, str) else data


def volume(source):
    return trimesh.Trimesh(*read_shape(source)).volume


@pytest.mark.parametrize("kind", TEXTS)
def test_text_files_read_as_people_save_them(box, tmp_path, kind):
    options, plain, accented = TEXTS[kind]
    clean, path = exported(box, kind, **options), tmp_path / f"Box é.{kind[:3].upper()}"
    for data in (
        clean,
        clean.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + clean,
        clean.replace(plain, accented, 1),
        clean.replace(b"\n", b"\r"),
        clean.replace(b" ", b"\t"),
        clean.replace(b"\n", b" \n\n  "),
        clean.replace(b"\n", b" # box\n") if kind in ("obj", "off") else clean.rstrip(),
    ):
        path.write_bytes(data)
        assert volume(path) == pytest.approx(6)


@pytest.mark.parametrize("kind", ["ply", "ply_ascii", "stl", "stl_ascii", "off", "glb"])
@pytest.mark.parametrize("kept", [0.3, 0.9, 0.99993])
def test_a_cut_off_file_is_refused(ball, tmp_path, kind, kept):
    data = exported(ball, "ply", encoding="ascii") if kind == "ply_ascii" else exported(ball, kind)
    (path := tmp_path / f"ball.{kind[:3]}").write_bytes(data[: int(kept * len(data))])
    with pytest.raises(undula.UndulaError, match=r"cut off|whole"):
        read_shape(path)


def test_quads_are_split(tmp_path):
    corners = "".join(f"v {x} {y} {z}\n" for x in (0, 1) for y in (0, 2) for z in (0, 3))
    quads = "f 1 2 4 3\nf 5 7 8 6\nf 1 5 6 2\nf 3 4 8 7\nf 1 3 7 5\nf 2 6 8 4\n"
    (path := tmp_path / "box.obj").write_text(corners + quads)
    assert volume(path) == pytest.approx(6)


def prism_file(kind, outline):
    """One unit high, with each end as a single polygon."""
    n = len(outline)
    points = np.array([(x, y, z) for z in (0, 1) for x, y in outline], "<f8")
    faces = [[i, (i + 1) % n, (i + 1) % n + n, i + n] for i in range(n)]
    faces += [list(range(n))[::-1], list(range(n, 2 * n))]
    if kind == "obj":
        rows = [("v", *p) for p in points] + [("f", *np.add(f, 1)) for f in faces]
    else:
        rows = [*points, *([len(f), *f] for f in faces)]
    body = "".join(" ".join(map(str, row)) + "\n" for row in rows).encode()
    if kind == "ply_binary_little_endian":
        body = points.tobytes() + b"".join(np.array([len(f), *f], "<i4").tobytes() for f in faces)
    ply = (
        f"ply\nformat {kind[4:]} 1.0\nelement vertex {2 * n}\n"
        + "".join(f"property double {axis}\n" for axis in "xyz")
        + f"element face {n + 2}\nproperty list int int vertex_indices\nend_header\n"
    )
    return {"obj": "", "off": f"OFF {2 * n} {n + 2} 0\n"}.get(kind, ply).encode() + body + b"\n"


@pytest.mark.parametrize("kind", ["obj", "off", "ply_ascii", "ply_binary_little_endian"])
@pytest.mark.parametrize("teeth", [2, 70])
def test_polygons_that_are_not_convex_keep_their_outline(tmp_path, kind, teeth):
    comb = [
        (x, y)
        for i in range(teeth)
        for x, y in [(2 * i, 1), (2 * i, 3), (2 * i + 1, 3), (2 * i + 1, 1)]
    ]
    outline = np.array([(0, 0), *comb[1:-1], (2 * teeth - 1, 0)])[::-1]
    (path := tmp_path / f"comb.{kind[:3]}").write_bytes(prism_file(kind, outline))
    mesh, area = trimesh.Trimesh(*read_shape(path)), 4 * teeth - 1
    assert mesh.volume == pytest.approx(area)
    assert mesh.area_faces[abs(mesh.face_normals[:, 2]) > 0.5].sum() == pytest.approx(2 * area)


def test_obj_indices_may_count_back_and_lines_may_be_continued(box, tmp_path):
    faces = "".join("f {} \\\n{} {}\n".format(*face) for face in box.faces - 8)
    parts = ["".join("v {} {} {}\n".format(*v) for v in box.vertices + x) for x in (0, 4e6 + 0.01)]
    (path := tmp_path / "two.obj").write_text("".join(f"o a\n{part}{faces}" for part in parts))
    mesh = read_shape(path)
    assert mesh.vertices[mesh.faces[12:]] - 4e6 == pytest.approx(box.triangles + 0.01)
    assert mesh.vertices[mesh.faces[:12]] == pytest.approx(box.triangles)


def test_a_binary_stl_may_be_padded_or_lack_its_count(box, tmp_path):
    clean, path = exported(box, "stl"), tmp_path / "box.stl"
    padded = clean.ljust(1024, b"\0"), clean + bytes(100), clean + b"\n"
    for data in (*padded, clean[:80] + bytes(4) + clean[84:], b"solid" + clean[5:]):
        path.write_bytes(data)
        assert len(read_shape(path).faces) == 12
        assert volume(path) == pytest.approx(6)


def test_triangle_strips_are_read(tmp_path):
    (path := tmp_path / "corner.ply").write_text(
        "ply\nformat ascii 1.0\nelement vertex 4\n"
        + "".join(f"property float {axis}\n" for axis in "xyz")
        + "element tristrips 1\nproperty list int int vertex_indices\nend_header\n"
        + "1 1 1\n2 1 1\n1 2 1\n1 1 2\n10 0 2 1 3 -1 2 0 3 1 -1\n"
    )
    assert volume(path) == pytest.approx(1 / 6)


def test_a_scene_places_and_mirrors_its_parts(box, tmp_path):
    scene, mirror = trimesh.Scene(box), np.diag([-2.0, 1, 1, 1])
    mirror[0, 3] = 10
    scene.add_geometry(box, transform=mirror)
    scene.export(path := tmp_path / "two.glb")
    assert volume(path) == volume(scene) == pytest.approx(18)
    assert read_shape(path).bounds[:, 0] == pytest.approx([-1.5, 13])


CORNERS = "v 0 0 0\nv 1 0 0\nv 0 1 1\n"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.obj", CORNERS, "point cloud"),
        ("a.obj", "# nothing\n", "no faces"),
        ("a.obj", CORNERS + "f 1 2 2\n", "no area"),
        ("a.obj", CORNERS + "v 0,5 0 1\nf 1 2 3\nf 1 2 4\n", "0,5"),
        ("a.obj", CORNERS + "f 1 2 3\nf 1 2 3 9\n", "vertices are missing"),
        ("a.obj", CORNERS + "v nan 0 1\nf 1 2 3\nf 1 2 4\n", "NaN"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 7\n", "vertices are missing"),
        ("a.stl", "", "empty"),
    ],
)
def test_what_has_no_inside_gets_its_cause_named(cli, tmp_path, name, text, cause):
    (path := tmp_path / name).write_text(text)
    run = cli("fit", path, "--resolution", 16)
    assert run.status == 2
    assert cause in run.err
    assert list(tmp_path.iterdir()) == [path]


def test_limits_are_refused_at_once(box, monkeypatch):
    with pytest.raises(undula.UndulaError, match="over the limit"):
        undula.fit(box, resolution=4096)
    monkeypatch.setattr(inputs, "MAX_FACES", 11)
    with pytest.raises(undula.UndulaError, match="over the limit"):
        undula.fit(box)


def test_only_meshes_and_plain_boolean_volumes_are_shapes(box, ball_grid, tmp_path):
    np.save(tmp_path / "ball.npy", ball_grid)
    np.save(tmp_path / "scan.npy", ball_grid.astype(np.uint8))
    assert all(map(is_shape, [box, "A.STL", ball_grid, tmp_path / "ball.npy"]))
    others = ["a.png", ball_grid[0], ball_grid[..., :3], ball_grid * 1, tmp_path / "scan.npy"]
    assert not any(map(is_shape, others))
    assert not is_shape(ball_grid, channel_axis=0)
    with pytest.raises(undula.UndulaError, match="false everywhere"):
        undula.fit(ball_grid & False, iou=0.9)


def test_other_signals_do_not_import_the_mesh_libraries():
    code = (
        "import sys, undula.api, undula.fields.loading, undula.fitting.batch;"
        "sys.exit(bool({'trimesh', 'igl'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def gltf_of(folder, points, mode, **more):
    """With its buffer in a file beside it."""
    (folder / "my points.bin").write_bytes(data := np.array(points, "<f4").tobytes())
    tree = {
        "asset": {"version": "2.0"},
        "buffers": [{"uri": "my%20points.bin", "byteLength": len(data)}],
        "bufferViews": [{"buffer": 0, "byteLength": len(data)}],
        "accessors": [
            {"bufferView": 0, "componentType": 5126, "count": len(points), "type": "VEC3"}
        ],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "mode": mode}]}],
        "nodes": [{"mesh": 0}],
        "scenes": [{"nodes": [0]}],
    }
    (path := folder / "a.gltf").write_text(json.dumps(tree | more))
    return path


def test_a_gltf_strip_is_read_and_what_would_be_skipped_is_refused(tmp_path):
    strip = np.array([(1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 2)])[[0, 2, 1, 3, 0, 2]]
    assert volume(gltf_of(tmp_path, strip, 5)) == pytest.approx(1 / 6)
    with pytest.raises(undula.UndulaError, match="fans"):
        read_shape(gltf_of(tmp_path, strip, 6))
    with pytest.raises(undula.UndulaError, match="meshopt"):
        read_shape(gltf_of(tmp_path, strip, 5, extensionsRequired=["EXT_meshopt_compression"]))
    path = gltf_of(tmp_path, strip, 5)
    (tmp_path / "my points.bin").unlink()
    with pytest.raises(undula.UndulaError, match="not in its folder"):
        read_shape(path)


def test_draco_is_decoded_or_its_lack_is_named(ball, tmp_path, monkeypatch):
    data = trimesh.exchange.gltf.export_glb(trimesh.Scene(ball), extension_draco=True)
    assert b"KHR_draco_mesh_compression" in data
    (path := tmp_path / "ball.glb").write_bytes(data)
    assert volume(path) == pytest.approx(ball.volume, rel=1e-3)
    (damaged := tmp_path / "damaged.glb").write_bytes(data.replace(b"DRACO", b"DRAGO"))
    with pytest.raises(undula.UndulaError, match="Draco data"):
        read_shape(damaged)
    monkeypatch.setitem(sys.modules, "DracoPy", None)
    with pytest.raises(undula.UndulaError, match=r"undula\[draco\]"):
        read_shape(path)
