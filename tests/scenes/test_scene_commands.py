"""Fitting, scoring and rendering a scene, judged against the ball that was photographed."""

import shutil

import av
import numpy as np
import pytest
import trimesh
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

import undula
from undula.fitting.scenes import fit as fitting
from undula.fitting.scenes.rounding import Rounder
from undula.formats.scenes import read_cameras


@pytest.fixture(autouse=True)
def few_probes(monkeypatch):
    """On so small a scene, measuring every pixel would take as long as the training."""
    monkeypatch.setattr(fitting, "PROBES", 4096)


def over(pixels, behind=255):
    alpha = pixels[..., 3:] / 255
    return np.rint(pixels[..., :3] * alpha + behind * (1 - alpha)).astype(np.uint8)


def test_held_out_views_are_rendered_and_scored(ball, fitted, cli, tmp_path):
    cameras = ball.folder / "transforms_test.json"
    assert cli("render", fitted, "--cameras", cameras, "-o", tmp_path / "views").status == 0
    scores = [
        peak_signal_noise_ratio(
            over(np.array(Image.open(ball.folder / "test" / path.name))),
            over(np.array(Image.open(path))),
        )
        for path in sorted((tmp_path / "views").iterdir())
    ]
    (result,) = cli("score", ball.folder, fitted, "--json").results
    assert [view["name"] for view in result["views"]] == ["test/r_0", "test/r_1", "test/r_2"]
    assert result["psnr"] == pytest.approx(np.mean(scores), abs=0.15)
    assert min(scores) > 32


def test_scoring_views_that_were_trained_on_says_so(ball, fitted, caplog):
    undula.score(ball.folder, fitted)
    assert not any("held out" in text for text in caplog.messages)
    undula.score(ball.folder / "transforms_train.json", fitted)
    assert "30 of the 30 views are not held out" in caplog.text


def test_depth_is_along_the_axis_in_the_poses_units(ball, fitted, cli, tmp_path):
    cameras = ball.folder / "transforms_test.json"
    cli("render", fitted, "--cameras", cameras, "--depth", "-o", tmp_path)
    truth, _ = ball.see(undula.open(fitted).read_cameras(cameras)[1].pose)
    depth = np.load(tmp_path / "r_1.npy")
    assert (np.isnan(depth) == np.isnan(truth)).mean() > 0.98
    assert np.nanmedian(np.abs(depth - truth)) < 0.3  # A pixel and a half.


def test_the_mesh_is_the_ball(ball, fitted, cli, tmp_path):
    assert cli("render", fitted, "-o", tmp_path / "ball.ply", "--resolution", 32).status == 0
    mesh = trimesh.load(tmp_path / "ball.ply")
    assert mesh.is_watertight
    np.testing.assert_allclose(mesh.center_mass, ball.centre, atol=0.1)
    assert (mesh.volume / (4 / 3 * np.pi)) ** (1 / 3) == pytest.approx(ball.radius, rel=0.08)
    colours = 0.5 + 0.4 * np.sin(3 * (mesh.vertices - ball.centre) / ball.radius)
    assert np.abs(mesh.visual.vertex_colors[:, :3] / 255 - colours).mean() < 0.06


def test_the_orbit_is_a_video_of_the_subject(fitted, cli, tmp_path):
    assert cli("render", fitted, "-o", tmp_path / "a.mp4", "--frames", 6, "--scale", 2).status == 0
    with av.open(str(tmp_path / "a.mp4")) as video:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode()], int)
    assert frames.shape == (6, 64, 80, 3)
    assert frames[:, 0, 0].min() > 245 > frames[:, 32, 40].max()
    assert np.abs(frames[0, 32, 40] - frames[3, 32, 40]).max() > 30


def test_views_replace_neither_other_files_nor_the_photographs(ball, fitted, cli, tmp_path):
    folder = shutil.copytree(ball.folder, tmp_path / "ball")
    render = "render", fitted, "--cameras", folder / "transforms_test.json", "-o"
    assert "is an input" in cli(*render, folder / "test", "--force").err
    assert "already exists" in cli(*render, folder / "train").err
    assert cli(*render, folder / "train", "--force").status == 0
    assert len(list((folder / "train").iterdir())) == 30
    assert "cannot hold 3 views" in cli(*render, tmp_path / "one.png").err


def test_info_describes_it_and_a_finished_fit_is_not_repeated(ball, fitted, cli):
    text = cli("info", fitted).out
    assert "scene from 30 photographs of 32x40" in text
    assert "on the training views" in text
    assert "already fitted" in cli("fit", ball.folder, "--epochs", 12).out


def test_saving_an_opened_scene_gives_the_same_bytes(fitted, tmp_path):
    undula.open(fitted).save(tmp_path / "again.und")
    assert (tmp_path / "again.und").read_bytes() == fitted.read_bytes()


def test_the_threads_change_no_byte(ball, tmp_path):
    for threads in (1, 3):
        undula.fit_files(ball.folder, tmp_path / f"{threads}.und", epochs=2, threads=threads)
    assert (tmp_path / "1.und").read_bytes() == (tmp_path / "3.und").read_bytes()


def test_opaque_photographs_fit_within_a_size(ball, tmp_path):
    folder, file = ball.write(tmp_path / "white", over), tmp_path / "white.und"
    scene = undula.fit(folder, output=file, epochs=10, size="40kB", threads=1)
    assert 30_000 < file.stat().st_size <= 40_000
    assert undula.score(folder, file)["psnr"] > 28
    assert scene.render(scene.cameras[0])[0, 0].tolist() == [255, 255, 255]


def test_a_distant_background_stays_behind_the_subject(ball, tmp_path):
    folder = shutil.copytree(ball.folder, tmp_path / "outdoors")
    for split in ("train", "test"):
        for camera in read_cameras(folder / f"transforms_{split}.json", (32, 40)):
            pixels = np.array(Image.open(path := folder / split / f"{camera.name}.png"))
            sky = 128 + 100 * np.sin(5 * camera.directions(np.arange(32 * 40))).reshape(32, 40, 3)
            Image.fromarray(over(pixels, sky)).save(path)
    scene = undula.fit(folder, epochs=8, threads=1)
    assert undula.score(folder, scene)["psnr"] > 26
    depths = np.array([scene.depth(camera) for camera in scene.orbit(6)])
    assert np.nanmin(depths) > 5
    assert np.nanmedian(depths[:, 0]) > 30


def test_a_frame_that_the_others_contradict_is_named(ball, tmp_path, caplog):
    folder = shutil.copytree(ball.folder, tmp_path / "swapped")
    shutil.copy(folder / "train/r_20.png", folder / "train/r_7.png")
    undula.fit(folder, epochs=5, threads=1)
    (warning,) = (text for text in caplog.messages if "worse" in text)
    assert warning.startswith("Frame 7 (./train/r_7)")


@pytest.mark.parametrize("after", [0, 0.3])
def test_ctrl_c_saves_the_scene_so_far(ball, tmp_path, after):
    def progress(status):
        if status.done >= after:
            raise KeyboardInterrupt

    with pytest.raises(undula.Interrupted) as caught:
        undula.fit(ball.folder, output=tmp_path / "a.und", epochs=12, progress=progress)
    assert undula.open(tmp_path / "a.und").report["interrupted"]
    assert undula.score(ball.folder, caught.value.field)["psnr"] > (22 if after else 5)


def test_ctrl_c_while_rounding_a_timed_fit_saves_it(ball, tmp_path, monkeypatch):
    def interrupt(*_):
        monkeypatch.setattr(fitting, "Rounder", Rounder)
        raise KeyboardInterrupt

    monkeypatch.setattr(fitting, "Rounder", interrupt)
    seen = []
    with pytest.raises(undula.Interrupted):
        undula.fit(ball.folder, output=tmp_path / "a.und", time=1e-6, progress=seen.append)
    assert [status.done for status in seen] == [1]
    assert undula.open(tmp_path / "a.und").report["interrupted"]


def test_an_array_for_a_mask_is_refused(ball):
    with pytest.raises(undula.UndulaError, match="mask does not apply"):
        undula.fit(ball.folder, mask=np.ones((32, 40)))


def test_requests_that_do_not_suit_a_scene_are_refused(ball, fitted, cli, tmp_path):
    (points := tmp_path / "points.csv").write_text("x,y,z\n0,0,0\n")
    fit = "fit", ball.folder, "-o", tmp_path / "a.und"
    for arguments, cause in [
        ((*fit, "--psnr", 30), "psnr does not apply"),
        ((*fit, "--size", "2kB"), "needs at least"),
        (("score", ball.folder / "test/r_0.png", fitted), "scored on its photographs"),
        (("render", fitted, "-o", tmp_path / "a.png", "--region", "0:4,0:4"), "no region"),
        (("render", fitted, "-o", tmp_path / "a.png", "--depth"), "float32"),
        (("sample", fitted, points, "-o", tmp_path / "a.csv"), "holds a scene"),
    ]:
        done = cli(*arguments)
        assert (done.status, cause in done.err) == (2, True), done.err
