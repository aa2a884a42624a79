"""Shapes and scenes."""

import json

import numpy as np
import pytest
import trimesh
from PIL import Image

import undula
from undula.fields.scenes.octree import Octree
from undula.fields.scenes.scene import Scene, layout_of, with_weights
from undula.fields.scenes.volume import Volume
from undula.fields.shape import ShapeField
from undula.geometry.cameras import Camera, Lens, look_at
from undula.shapes import preview


def centred(viewer, picture):
    """The parts of the canvas and of a picture that lie on one another when it is centred."""
    canvas = viewer.canvas()
    sizes = np.array([canvas.shape[:2], picture.shape[:2]])
    corner = (sizes[0] - sizes[1] + 1) // 2
    starts, common = np.maximum([corner, -corner], 0), sizes.min(0)
    return [
        each[top : top + common[0], left : left + common[1]]
        for each, (top, left) in zip((canvas, picture), starts, strict=True)
    ]


def differences(viewer, picture):
    """In levels, from a shape's picture, whose background is white."""
    found, expected = centred(viewer, picture)
    assert (expected < 255).any(-1).mean() > 0.1
    return np.abs(found[..., :3] + 255 - found[..., 3:] - expected).max(-1)


def assert_is_rendering(viewer, cli, path, folder, scales):
    viewer.show(path)
    for scale in scales:
        cli("render", path, "-o", picture := folder / f"{scale}.png", "--scale", scale)
        found = differences(viewer.set({"Zoom": scale}), np.array(Image.open(picture)))
        # In float32, a rare ray grazes on the other side, or a pixel on an edge gets one ray less.
        assert np.mean(found > 2) < 0.0005


def point_at(viewer, right, down):
    """The surface's point at so many pixels from the canvas's centre."""
    stage = viewer.page.locator("main").bounding_box()
    viewer.page.mouse.move(
        stage["x"] + stage["width"] / 2 + right, stage["y"] + stage["height"] / 2 + down
    )
    return [float(text) for text in viewer.settle().text("#place").split()[1::3]]


@pytest.fixture
def viewer(viewer):
    """With few pixels, as each is a ray."""
    before = viewer.page.viewport_size
    viewer.page.set_viewport_size({"width": 200, "height": 414})
    yield viewer
    viewer.page.set_viewport_size(before)


@pytest.fixture(scope="module")
def ring():
    mesh = trimesh.creation.torus(2, 0.9, major_sections=192, minor_sections=96)
    return mesh.apply_translation([100, -40, 7])


def test_a_shape_is_its_rendering(viewer, fitted, ring, cli, tmp_path):
    ring = trimesh.Trimesh(ring.vertices[:, [1, 2, 0]], ring.faces)  # It hides its far side.
    ring.visual.vertex_colors = 0.55 + 0.35 * np.sin(ring.vertices)
    fitted(ring, resolution=40).save(path := tmp_path / "ring.und")
    assert_is_rendering(viewer, cli, path, tmp_path, (0.25, 1))
    # At scale 4, a thin rod is quick to render, and has both its edges on the canvas.
    fitted(trimesh.creation.cylinder(1, 80), resolution=128).save(path := tmp_path / "rod.und")
    assert_is_rendering(viewer, cli, path, tmp_path, [4])


def test_a_colours_terms_may_lie_far_beyond_white(viewer, fitted, ring):
    ring = ring.copy()
    ring.visual.vertex_colors = 0.5 + 0.5 * np.sin(2 * ring.vertices)
    colours = (field := fitted(ring, resolution=24)).implicit().colours
    field = ShapeField(field.frame, field.model, colours._replace(steps=20 * colours.steps))
    viewer.show(field).set({"Zoom": 0.25})
    assert np.mean(differences(viewer, preview(field, 192)) > 2) < 0.002


@pytest.mark.parametrize("name", ["0.1.0/mesh", "0.1.0/mesh-siren"])
def test_a_shape_of_networks(viewer, released, name, cli, tmp_path):
    field = undula.open(released(name))
    viewer.show(field)
    points = [point_at(viewer, *place) for place in [(0, 0), (20, -15), (-25, 10)]]
    assert field(points) == pytest.approx(0.5, abs=0.02)
    assert_is_rendering(viewer, cli, released(name), tmp_path, [0.25])


def test_a_shape_orbits_and_shows_how_far_its_reference_is(viewer, fitted, ring):
    field = fitted(ring, resolution=24)
    fatter = trimesh.Trimesh(ring.vertices + 0.03 * ring.vertex_normals, ring.faces)
    viewer.show(field, reference=fatter).set({"Zoom": 0.25})
    before = viewer.canvas()
    assert np.abs(viewer.press("ArrowLeft", "ArrowDown").canvas() - before).max() > 100
    assert field.distance(point_at(viewer, 0, -55)) == pytest.approx(0, abs=0.03)
    error = float(viewer.set({"Error": True}).text("#value").split()[1])
    assert error * field.grid.step[0] == pytest.approx(-0.03, abs=0.01)
    viewer.show(field, reference=field).set({"Zoom": 0.25, "Reference": True})
    assert np.quantile(differences(viewer, preview(field.mesh(), 192)), 0.9) <= 2


def test_a_boolean_volume_has_slices_and_a_surface(viewer, fitted):
    cells = np.zeros((9, 10, 11), bool)
    cells[:5, 2:8, 3:9] = True
    viewer.show(fitted(cells)).set({"Zoom": 1})
    assert (viewer.picture()[..., 0] == 255 * cells[4]).all()
    assert point_at(viewer.set({"Show": "Surface"}), -15, 0)[2] == 8.5
    assert np.mean(differences(viewer.set({"Zoom": 0.25}), preview(cells, 192)) > 2) < 0.0005


@pytest.fixture(scope="module")
def clouds():
    """Random networks in tiles of three sizes, some of whose cells are empty."""
    rng = np.random.default_rng(0)
    tiles = np.array([[1, 0, 0, 0], [1, 1, 1, 0], [2, 2, 1, 2], [2, 1, 2, 2], [3, 4, 4, 4]], "i4")
    octree = Octree(np.array([3.0, 4, 5]), 2.0, tiles, rng.random((len(tiles), 8, 8, 8)) < 0.9)
    volume = Volume(octree, 2, (16, 16), np.empty(0), 12, 0.1)
    volume = with_weights(volume, rng.normal(0, 0.3, layout_of(volume).sizes.sum()).astype("f4"))
    volume.matrices[-1][:, -1, 0] += 1.5
    centre, lens = np.array([4.0, 5, 6]), Lens(48, 40, 60, 64, 22, 21)
    places = ([5 * np.cos(turn), 5 * np.sin(turn), 2] for turn in np.arange(6))
    cameras = [Camera(look_at(centre + at, centre, np.eye(3)[2]), lens) for at in places]
    return Scene(volume, cameras, None, {})


def test_a_scene_is_its_rendering_from_any_side(viewer, clouds):
    def assert_shows(camera, scale):
        viewer.set({"Zoom": scale})
        found, pixels = centred(viewer, clouds.render(camera.resized(40 * scale, 48 * scale)))
        expected = np.dstack([pixels[..., :3] * (pixels[..., 3:] / 255), pixels[..., 3:]])
        assert expected[..., 3].mean() > 40
        # In float32, a rare sample falls on the other side of a cell's face.
        assert np.mean(np.abs(found - expected).max(-1) > 2) < 0.001

    viewer.show(clouds)
    for scale in (1, 4):
        assert_shows(clouds.orbit(1)[0], scale)
    stage, mouse = viewer.page.locator("main").bounding_box(), viewer.page.mouse
    viewer.set({"Zoom": 1})
    mouse.move(stage["x"] + 198, stage["y"] + 50), mouse.down()
    mouse.move(stage["x"] + 198 - np.pi / 2 / 0.008, stage["y"] + 50), mouse.up()
    assert_shows(clouds.orbit(4)[1], 1)


def test_a_scenes_reference_is_its_photographs(viewer, clouds, tmp_path):
    Image.new("RGB", (48, 40), (10, 200, 30)).save(tmp_path / "a.png")
    frames = [{"file_path": "a.png", "transform_matrix": clouds.cameras[2].pose.tolist()}]
    lens = dict(zip(Lens._fields[:6], clouds.cameras[2].lens, strict=False))
    (tmp_path / "transforms.json").write_text(json.dumps(lens | {"frames": frames}))
    viewer.show(clouds, reference=tmp_path).set({"Show": "Photographs"})
    shown = viewer.set({"Zoom": 1, "Wipe": True}).picture()[..., :3]
    assert (shown[:, :24] == (10, 200, 30)).all()
    assert (shown[:, 24:] == clouds.render(clouds.cameras[2], (1, 1, 1))[:, 24:]).all()
