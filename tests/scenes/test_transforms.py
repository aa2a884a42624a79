"""Reading posed photographs, and the cameras that come of them."""

import json
import shutil

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import undula
from undula import Camera, Lens, UndulaError
from undula.fitting.scenes import photographs
from undula.fitting.scenes.photographs import Photographs
from undula.formats.scenes import held_out_frames, read_cameras, training_frames
from undula.geometry.cameras import focus, look_at, orbit


@pytest.fixture
def edited(ball, tmp_path):
    """A copy of the ball's folder, after `change(document, folder)`."""

    def edit(change):
        folder = shutil.copytree(ball.folder, tmp_path / "scene")
        document = json.loads((file := folder / "transforms_train.json").read_text())
        change(document, folder)
        file.write_text(json.dumps(document))
        return folder

    return edit


def read(folder):
    return Photographs(training_frames(folder), 1)


def with_extensions_and_backslashes(document, _):
    for frame in document["frames"]:
        frame["file_path"] = frame["file_path"].replace("/", "\\") + ".png"


def with_focal_lengths_of_larger_originals(document, _):
    focal = 80 / np.tan(document.pop("camera_angle_x") / 2)
    document |= {"w": 160.0, "h": 128.0, "fl_x": focal, "fl_y": focal, "cx": 80, "cy": 64}


def with_each_frame_its_own_angle(document, _):
    for frame in document["frames"]:
        frame["camera_angle_x"] = document["camera_angle_x"]
    document["fl_x"] = document["fl_y"] = 1000


def with_scaled_three_by_four_poses(document, _):
    for frame in document["frames"]:
        frame["transform_matrix"] = (np.array(frame["transform_matrix"]) * [2, 2, 2, 1])[
            :3
        ].tolist()


def with_the_held_out_frames_listed_too(document, folder):
    document["frames"] += json.loads((folder / "transforms_test.json").read_text())["frames"]


def with_copies_of_the_held_out_images(document, folder):
    shutil.copytree(folder / "test", folder / "all")
    for frame in json.loads((folder / "transforms_test.json").read_text())["frames"]:
        document["frames"].append(frame | {"file_path": frame["file_path"].replace("test", "all")})


def with_nerfstudios_splits(document, folder):
    with_the_held_out_frames_listed_too(document, folder)
    (folder / "transforms_test.json").unlink()
    document |= {"test_filenames": ["test/r_0.png", "test/r_2.png"], "val_filenames": ["test/r_1"]}


def with_a_list_to_train_on(document, folder):
    document["train_filenames"] = [frame["file_path"] for frame in document["frames"]]
    with_the_held_out_frames_listed_too(document, folder)
    (folder / "transforms_test.json").unlink()


def with_a_path_to_render_through_the_same_poses(document, folder):
    frames = [frame | {"file_path": "none"} for frame in document["frames"]]
    (folder / "transforms_test.json").write_text(json.dumps(document | {"frames": frames}))


def with_each_frame_its_own_degrees(document, _):
    for frame in document["frames"]:
        frame |= {"x_fov": np.degrees(document["camera_angle_x"]), "mask_path": ""}
    document["fl_y"] = 1000


def with_a_blurred_image_deleted(document, _):
    document["frames"].insert(3, document["frames"][0] | {"file_path": "gone.jpg", "sharpness": 2})


def with_sixteen_bits(_, folder):
    pixels = np.array(Image.open(path := folder / "train/r_0.png"))
    path.write_bytes(imagecodecs.png_encode(pixels * np.uint16(257)))


def with_orientation_tags_that_the_poses_ignore(_, folder):
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        Image.open(path := folder / f"train/r_{orientation}.png").save(path, exif=exif)


def with_an_orientation_tag_that_the_size_follows(document, folder):
    (exif := Image.Exif())[0x0112] = 6
    Image.open(path := folder / "train/r_0.png").rotate(90, expand=True).save(path, exif=exif)
    document |= {"w": 40, "h": 32}


@pytest.mark.parametrize(
    "change",
    [
        with_extensions_and_backslashes,
        with_focal_lengths_of_larger_originals,
        with_each_frame_its_own_angle,
        with_scaled_three_by_four_poses,
        with_the_held_out_frames_listed_too,
        with_copies_of_the_held_out_images,
        with_nerfstudios_splits,
        with_a_list_to_train_on,
        with_a_path_to_render_through_the_same_poses,
        with_each_frame_its_own_degrees,
        with_a_blurred_image_deleted,
        with_sixteen_bits,
        with_orientation_tags_that_the_poses_ignore,
        with_an_orientation_tag_that_the_size_follows,
    ],
)
def test_other_spellings_give_the_same_rays(ball, edited, change):
    ours, theirs = read(ball.folder), read(edited(change))
    assert len(ours.pixels) == len(theirs.pixels)
    pixels = np.arange(0, len(ours.pixels), 37)
    for one, other in zip(ours.rays(pixels), theirs.rays(pixels), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-9)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_changes_nothing(tmp_path, encoding):
    (file := tmp_path / "a.json").write_text('{"frames": [{"file_path": "é"}]}', encoding)
    assert training_frames(file)[0].entries == {"file_path": "é"}


@pytest.mark.parametrize(("mode", "suffix"), [("L", "jpg"), ("LA", "png"), ("P", "bmp")])
def test_grey_and_paletted_images_are_as_pillow_shows_them(tmp_path, mode, suffix):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 4), np.uint8)
    Image.fromarray(pixels).convert(mode).save(path := tmp_path / f"a.1.{suffix}")
    (tmp_path / "transforms.json").write_text('{"frames": [{"file_path": "a.1"}]}')
    (frame,) = training_frames(tmp_path)
    np.testing.assert_array_equal(frame.photograph(), Image.open(path).convert("RGBA"))


def test_nerfstudios_test_split_is_the_one_to_score(edited):
    folder = edited(with_nerfstudios_splits)
    for source in (folder, folder / "transforms_train.json"):
        assert [frame.path().stem for frame in held_out_frames(source)] == ["r_0", "r_2"]


def test_each_frame_keeps_its_own_size_and_lens(edited):
    def change(document, folder):
        Image.open(path := folder / "train/r_1.png").crop((0, 0, 30, 20)).save(path)
        document["frames"][1] |= {"fl_x": 50, "cx": 20, "cy": 16, "k1": 0.1}
        document["frames"][2]["distortion_params"] = [0.04, 0.03, 0.02, 0.01, 0.002, 0.001]

    found = read(edited(change))
    assert found.cameras[1].lens == Lens(30, 20, 50, 50, 20, 16, 0.1)
    assert (found.cameras[2].lens.k4, found.cameras[2].lens.p2) == (0.01, 0.001)
    for camera, start in zip(found.cameras[:3], found.starts, strict=False):
        pixels = np.arange(np.prod(camera.shape))
        directions = found.rays(start + pixels).directions
        np.testing.assert_allclose(directions, camera.directions(pixels), atol=1e-4)


@pytest.mark.parametrize(
    "marked", [np.True_, np.uint16(1), np.uint8([0, 9, 0]), np.uint8([255, 255])]
)
def test_masked_pixels_have_no_weight(edited, marked):
    def change(document, folder):
        mask = np.multiply.outer(np.arange(40)[None].repeat(32, 0) >= 10, marked)
        Image.fromarray(mask).save(folder / "mask.png")
        for frame in document["frames"]:
            frame["mask_path"] = "mask.png"

    pixels, weights = read(edited(change)).draw(np.linspace(0, 1, 503))
    np.testing.assert_array_equal(weights > 0, pixels % 40 >= 10)


def test_space_that_few_cameras_see_is_empty_among_them_or_about_a_lone_subject(ball, tmp_path):
    def noisy(pixels):
        return np.random.default_rng(0).integers(0, 256, (*pixels.shape[:2], 3), np.uint8)

    alone, crowded = read(ball.folder), read(ball.write(tmp_path / "crowded", noisy))
    camera = alone.cameras[0]
    points = camera.position + np.outer([1, 7, 40], camera.forward)  # Near it, on the ball, afar.
    assert alone.may_hold(points, np.zeros(3)).tolist() == [False, True, False]
    assert crowded.may_hold(points, np.zeros(3)).tolist() == [False, True, True]


def test_ground_under_a_clear_sky_may_reach_where_few_cameras_look(ball, tmp_path):
    def grounded(pixels):
        pixels[-6:] = 255
        return pixels

    found = read(ball.write(tmp_path / "ground", grounded))
    assert (found.pixels[:, 3] == 0).mean() > 0.5
    assert found.may_hold(found.cameras[0].position + 40 * found.cameras[0].forward, np.zeros(()))


def test_a_stray_translucent_pixel_leaves_photographs_opaque(edited, caplog):
    def change(_, folder):
        pixels = np.random.default_rng(0).integers(0, 256, (32, 40, 4), np.uint8)
        pixels[1:, :, 3] = pixels[0, 1:, 3] = 255
        for path in (folder / "train").iterdir():
            Image.fromarray(pixels).save(path)

    assert read(edited(change)).sky
    assert not caplog.messages


def test_poses_in_opencvs_axes_are_refused(edited):
    def change(document, _):
        for frame in document["frames"]:
            frame["transform_matrix"] = np.multiply(
                frame["transform_matrix"], [1, -1, -1, 1]
            ).tolist()

    with pytest.raises(UndulaError, match="OpenCV's axes"):
        read(edited(change))


def test_a_large_set_is_scaled_down_with_its_lenses(ball, monkeypatch):
    whole = read(ball.folder).cameras[0]
    monkeypatch.setattr(photographs, "MOST_PIXELS", 30 * 16 * 20)
    assert read(ball.folder).cameras[0].lens == whole.lens.resized(20, 16)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"transform_matrix": None}, "transform_matrix is missing"),
        ({"transform_matrix": [[1, 0], [0, 1]]}, "not 4x4"),
        ({"transform_matrix": np.full((4, 4), np.nan).tolist()}, "finite"),
        ({"transform_matrix": np.diag([1, 1, -1, 1]).tolist()}, "mirrors"),
        ({"transform_matrix": np.diag([1, 2, 1, 1]).tolist()}, "not a rotation"),
        ({"transform_matrix": (np.eye(4) + np.eye(4, k=-3)).tolist()}, "0, 0, 0, 1"),
        ({"transform_matrix": (np.eye(4) + 1e5 * np.eye(4, k=3)).tolist()}, "as far out"),
        ({"file_path": "train/r_7.jpg"}, "no image at .*r_7.jpg"),
        ({"mask_path": "none.png"}, "correct its mask_path"),
        ({"w": 32, "h": 40}, "its image is 40x32"),
        ({"fl_x": 0}, "positive focal length"),
        ({"camera_angle_x": 45}, "radians"),
        ({"camera_model": "EQUIRECTANGULAR"}, "EQUIRECTANGULAR"),
    ],
)
def test_a_bad_frame_is_named(edited, entries, cause):
    folder = edited(lambda document, _: document["frames"][7].update(entries))
    with pytest.raises(UndulaError, match=rf"Frame 7 \(.*r_7.*transforms_train.json.*{cause}"):
        undula.fit_files(folder)


def test_one_image_cannot_have_two_poses(edited):
    folder = edited(lambda document, _: document["frames"][7].update(file_path="train/r_2.png"))
    with pytest.raises(UndulaError, match=r"Frame 7 .* frame 2's image another pose"):
        read(folder)


def test_held_out_views_are_never_an_input(ball):
    with pytest.raises(UndulaError, match="only held-out views"):
        undula.fit_files(ball.folder / "transforms_test.json")


def test_a_test_split_that_lists_every_view_is_named(edited):
    folder = edited(
        lambda _, at: shutil.copy(at / "transforms_train.json", at / "transforms_test.json")
    )
    with pytest.raises(UndulaError, match=r"Every view .* held out; remove .*transforms_test.json"):
        read(folder)


def test_names_that_clash_keep_their_folders_and_stay_in_the_output(tmp_path):
    paths = "../left/a.png", "/right/a.png"
    frames = [{"file_path": path, "transform_matrix": np.eye(4).tolist()} for path in paths]
    (file := tmp_path / "path.json").write_text(json.dumps({"fl_x": 9, "frames": frames}))
    cameras = read_cameras(file, (6, 8))
    assert [(each.name, each.shape) for each in cameras] == [
        ("left_a", (6, 8)),
        ("right_a", (6, 8)),
    ]


@given(st.floats(-0.15, 0.2), st.floats(-0.03, 0.03), st.floats(-0.005, 0.005), st.booleans())
def test_a_pixels_ray_projects_back_onto_it(k1, k2, p, fisheye):
    """By the equations of OpenCV's manual."""
    p1, p2 = (0, 0) if fisheye else (p, -p / 2)
    lens = Lens(640, 480, 520, 500, 330, 235, k1, k2, 0.01, 0, p1, p2, fisheye)
    rows, columns = np.indices((13, 17)) * 39.9
    right, up, back = np.moveaxis(lens.directions(columns, rows), -1, 0)
    x, y = right / -back, up / back
    if fisheye:
        x, y = np.array([x, y]) * np.arctan(np.hypot(x, y)) / np.hypot(x, y)
    r2 = x * x + y * y
    gain = 1 + k1 * r2 + k2 * r2**2 + 0.01 * r2**3
    u = x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
    v = y * gain + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y
    np.testing.assert_allclose([520 * u + 329.5, 500 * v + 234.5], [columns, rows], atol=0.02)


def test_a_pixels_ray_does_not_depend_on_its_batch():
    lens, pixels = Lens(640, 480, 520, 500, 330, 235, 0.2, -0.03), np.arange(0, 480, 40)
    singly = [lens.directions(each, each) for each in pixels[:, None]]
    np.testing.assert_array_equal(np.concatenate(singly), lens.directions(pixels, pixels))


def test_parallel_cameras_look_at_something_ahead():
    lens, shifts = Lens(8, 8, 8, 8, 4, 4), np.linspace(-1, 1, 5)
    centre, radius = focus([Camera(np.eye(4) + x * np.eye(4, k=3), lens) for x in shifts])
    assert -radius <= centre[2] < -1


@pytest.mark.parametrize(("span", "least", "most"), [(6.0, 5.9, 6.3), (1.5, 1, 1.5)])
def test_the_orbit_keeps_to_the_photographed_side(span, least, most):
    lens, bearings = Lens(8, 8, 8, 8, 4, 4), np.linspace(-span / 2, span / 2, 12)
    places = np.c_[np.cos(bearings), np.sin(bearings), np.zeros(12)]
    path = orbit([Camera(look_at(p, np.zeros(3), np.eye(3)[2]), lens) for p in places], 60)
    x, y, _ = np.transpose([camera.position for camera in path])
    assert least < np.ptp(np.arctan2(y, x)) < most
    np.testing.assert_allclose([each.position + each.forward for each in path], 0, atol=0.1)
