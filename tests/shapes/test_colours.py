"""Colours from each format, through a field, and back onto a mesh."""

import numpy as np
import pytest
import trimesh
from PIL import Image

import undula
from undula import shapes
from undula.fields.field import Field
from undula.fields.grids import View
from undula.formats.meshes import read_shape
from undula.geometry.paint import to_bytes, to_linear, to_srgb

QUARTERS = np.array([[[220, 40, 40], [40, 200, 60]], [[30, 60, 210], [128, 128, 128]]], np.uint8)
TEXTURE = Image.fromarray(QUARTERS.repeat(128, 0).repeat(128, 1))


def gradient(vertices):
    return np.clip(128 + 60 * (vertices - [5, -3, 1]), 0, 255)


@pytest.fixture(scope="module")
def painted(ball):
    return trimesh.Trimesh(
        ball.vertices, ball.faces, vertex_colors=gradient(ball.vertices).round().astype("u1")
    )


@pytest.fixture(scope="module")
def painted_field(painted, tmp_path_factory):
    undula.fit(painted, resolution=32).save(path := tmp_path_factory.mktemp("paint") / "ball.und")
    return undula.open(path)


@pytest.fixture(scope="module")
def textured(box):
    """The texture lies upright on the faces across z."""
    visual = trimesh.visual.TextureVisuals(box.vertices[:, :2] / [3, 2] + 0.5, image=TEXTURE)
    visual.material = trimesh.visual.material.PBRMaterial(baseColorTexture=TEXTURE)
    return trimesh.Trimesh(box.vertices, box.faces, visual=visual, process=False)


def quarters(source):
    mesh = read_shape(source)
    points = np.array([(x, y, 0.5) for y in (0.4, -0.4) for x in (-0.9, 0.9)])
    faces = trimesh.proximity.closest_point_naive(trimesh.Trimesh(*mesh, process=False), points)[2]
    shares = trimesh.triangles.points_to_barycentric(mesh.vertices[mesh.faces[faces]], points)
    return to_bytes(mesh.paint.at(mesh.faces[faces], shares)).reshape(2, 2, 3)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb"])
def test_vertex_colours_come_back_on_the_mesh(painted_field, tmp_path, suffix):
    painted_field.export(path := tmp_path / f"ball{suffix}", View(scale=1.5))
    mesh, again = trimesh.load_mesh(path), read_shape(path)
    colours = mesh.visual.vertex_colors[:, :3] / 255
    errors = 255 * (to_srgb(colours) if suffix == ".glb" else colours) - gradient(mesh.vertices)
    assert np.sqrt(np.mean(errors**2)) < 2.5
    assert np.abs(again.colours - gradient(again.vertices)).mean() < 2


def test_colours_leave_the_shape_and_its_unpacking_alone(painted_field, ball):
    plain = undula.fit(ball, resolution=32)
    vertices, faces = mesh = painted_field.mesh()
    assert np.array_equal(faces, plain.mesh().faces)
    assert np.abs(255 * painted_field.colour(vertices) - mesh.colours).max() < 1
    assert plain.mesh().colours is plain.colour(vertices) is None
    left, right = shapes.preview(painted_field, 32, azimuth=0)[16, [8, 24], 0]
    assert right > left + 50


@pytest.mark.parametrize("name", ["a.glb", "a.gltf", "a.obj"])
def test_a_texture_is_read_the_right_way_up(textured, tmp_path, name):
    trimesh.Scene(textured).export(tmp_path / name)
    assert np.array_equal(quarters(tmp_path / name), QUARTERS)


@pytest.mark.parametrize("named", ["tëx ture.png", "C:\\scans\\tëx ture.png"])
def test_a_plys_texture_lies_beside_it(textured, tmp_path, named):
    TEXTURE.save(tmp_path / "tëx ture.png")
    faces = (
        f"3 {' '.join(map(str, f))} 6 {' '.join(map(str, textured.visual.uv[f].ravel()))}\n"
        for f in textured.faces
    )
    (path := tmp_path / "a.ply").write_text(
        f"ply\nformat ascii 1.0\ncomment TextureFile {named}\nelement vertex 8\n"
        + "".join(f"property float {axis}\n" for axis in "xyz")
        + "element face 12\nproperty list uchar int vertex_indices\n"
        + "property list uchar float texcoord\nend_header\n"
        + "".join("{} {} {}\n".format(*vertex) for vertex in textured.vertices)
        + "".join(faces),
        "utf-8",
    )
    assert np.array_equal(quarters(path), QUARTERS)


@pytest.mark.parametrize("options", [{}, {"size": "8kB"}, {"params": 6000, "epochs": 5}])
def test_a_texture_comes_back_as_vertex_colours(textured, tmp_path, options):
    undula.fit(textured, resolution=32, **options).save(path := tmp_path / "box.und")
    mesh = (field := undula.open(path)).mesh()
    x, y, _ = mesh.vertices[clear := (abs(mesh.vertices[:, :2]) > 0.3).all(1)].T
    errors = mesh.colours[clear] - QUARTERS[(y < 0) * 1, (x > 0) * 1].astype(float)
    assert np.abs(errors).mean() < (6 if options else 3)
    assert path.stat().st_size <= 8000 or "size" not in options
    assert field.parameter_count <= options.get("params", np.inf)


def test_colours_of_faces_and_materials_are_kept(box, tmp_path):
    flat, colours = box.copy(), np.where(box.face_normals[:, 2:] > 0.5, [200, 10, 10], [0, 0, 90])
    flat.visual.face_colors = colours
    flat.export(tmp_path / "a.ply")
    for source in (flat, tmp_path / "a.ply"):
        assert (quarters(source) == [200, 10, 10]).all()
    light = [*to_linear(np.array([200, 100, 60]) / 255), 1]
    flat.visual = trimesh.visual.TextureVisuals(
        material=trimesh.visual.material.PBRMaterial(baseColorFactor=light)
    )
    flat.export(tmp_path / "a.glb")
    back = undula.fit(tmp_path / "a.glb", resolution=16).mesh().colours
    assert np.abs(back.astype(int) - [200, 100, 60]).max() <= 1


def test_a_texture_that_is_missing_or_outside_the_folder_is_named(textured, tmp_path, caplog):
    (folder := tmp_path / "model").mkdir()
    textured.export(path := folder / "a.obj")
    (texture,), (materials,) = folder.glob("*.png"), folder.glob("*.mtl")
    texture.rename(tmp_path / texture.name)
    materials.write_text(materials.read_text().replace(texture.name, f"../{texture.name}"))
    paint = read_shape(path).paint
    assert not (paint and paint.textures)
    assert texture.name in caplog.text


@pytest.mark.parametrize("name", ["coded terms", "coded colour terms", "steps"])
def test_any_bytes_decode_to_a_finite_field(painted_field, name):
    rng, container = np.random.default_rng(0), painted_field.to_container({})
    points = rng.normal([5, -3, 1], size=(50, 3))
    for _ in range(5):
        own = container.arrays[name] = container.arrays[name].copy()
        own[rng.integers(len(own), size=3)] = rng.integers(256, size=3)
        field = Field.from_container(container)
        assert np.isfinite(np.hstack([field(points), field.colour(points)])).all()
