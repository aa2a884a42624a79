import numpy as np
import pytest
import trimesh
from PIL import Image

import undula
from undula import shapes


@pytest.fixture(scope="module")
def folder(ball, ball_field, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ball")
    ball.export(folder / "ball.obj")
    ball_field.save(folder / "ball.und")
    return folder


def test_fit_reports_what_score_measures_on_the_saved_file(cli, box, tmp_path):
    turned = box.copy().apply_transform(trimesh.transformations.euler_matrix(0.3, 0.5, 0.7))
    turned.export(tmp_path / "box.STL")
    (fitted,) = cli("fit", tmp_path, "--resolution", 32, "--iou", 0.99, "--json").results
    (scored,) = cli("score", tmp_path / "box.STL", tmp_path / "box.und", "--json").results
    assert fitted["reached"]
    assert scored["iou"] == fitted["iou"] >= 0.99
    assert 0 < scored["chamfer"] < 0.01
    shown = cli("info", tmp_path / "box.und").out
    assert "cells" in shown
    assert "B-splines" in shown


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".STL", ".glb"])
def test_every_mesh_format_reloads_closed(cli, folder, ball, tmp_path, suffix):
    output = tmp_path / f"ball{suffix}"
    (result,) = cli("render", folder / "ball.und", "-o", output, "--scale", 1.5, "--json").results
    mesh = trimesh.load_mesh(output)
    assert mesh.is_volume
    assert (len(mesh.vertices), len(mesh.faces)) == (result["vertices"], result["faces"])
    assert mesh.volume == pytest.approx(ball.volume, rel=0.003)


def test_a_rendered_grid_scores_as_its_field_does(cli, folder, ball_field, tmp_path):
    cli("render", folder / "ball.und", "-o", grid := tmp_path / "ball.npy")
    assert cli("score", grid, folder / "ball.und", "--json").results[0]["iou"] == 1
    (scored,) = cli("score", folder / "ball.obj", grid, "--json").results
    assert scored["iou"] == pytest.approx(ball_field.report["iou"], abs=1e-4)


def test_score_counts_what_lies_beyond_the_fields_box(ball, ball_field):
    scores = shapes.score(ball_field, ball.copy().apply_translation([2, 0, 0]))
    assert scores["iou"] == pytest.approx(5 / 27, rel=0.02)  # The lens is 5/16 of either ball.


def test_the_preview_shows_a_lit_disc(cli, folder, tmp_path):
    cli("render", folder / "ball.und", "-o", tmp_path / "ball.png")
    picture = np.array(Image.open(tmp_path / "ball.png"))[..., 2]
    assert (picture < 250).mean() == pytest.approx(np.pi / 4 * 0.94**2, rel=0.02)
    assert picture[250, 250] > picture[520, 520] + 30


def test_a_picture_takes_a_scale_a_region_or_a_meshs_resolution(cli, folder, tmp_path):
    def picture(*flags):
        cli("render", folder / "ball.und", "-o", tmp_path / "a.png", "--force", *flags)
        return np.array(Image.open(tmp_path / "a.png"))

    field = undula.open(folder / "ball.und")
    assert np.array_equal(picture("--scale", 0.125), shapes.preview(field, 96))
    assert np.array_equal(picture("--resolution", 8), shapes.preview(field.mesh(8)))
    cut = picture("--scale", 0.125, "--region", f":,:,:{field.shape[2] // 2}")[..., 2]
    assert np.ptp(cut[35:60, 35:60]) == 0
    assert cut[48, 48] < 250


def test_the_preview_has_y_up_and_x_to_the_right():
    grid = np.zeros((20, 20, 20), bool)
    grid[12:18, 12:18, 5:15] = True
    bounds = np.array([[0, 0, 0], [19, 19, 19]])
    rows, columns = np.nonzero(
        shapes.preview(grid, 64, azimuth=0, elevation=0, bounds=bounds)[..., 2] < 250
    )
    assert rows.max() < 32 < columns.min()


def test_threads_do_not_change_the_bytes(ball, tmp_path):
    for threads in (1, 3):
        undula.fit(ball, resolution=40, epochs=8, threads=threads).save(tmp_path / f"{threads}.und")
    assert (tmp_path / "1.und").read_bytes() == (tmp_path / "3.und").read_bytes()


@pytest.mark.parametrize("params", [200, 3000])
def test_budgets_hold(ball, params):
    statuses = []
    field = undula.fit(ball, resolution=48, params=params, epochs=10, progress=statuses.append)
    assert 0.8 * params < field.parameter_count <= params
    assert field.report["epochs"] <= 10
    assert field.report["reached"] is None
    assert field.report["iou"] > 0.97
    assert statuses[-1].iou == pytest.approx(field.report["iou"], abs=0.005)
    assert statuses[-1].done == pytest.approx(1)


def test_epochs_end_a_fit_that_has_time_to_spare(ball):
    field = undula.fit(ball, resolution=32, time=1000, epochs=30)
    assert field.report["iou"] > 0.998
    assert 29 < field.report["epochs"] <= 30


@pytest.mark.parametrize("series", [None, False])
def test_a_missed_goal_and_ctrl_c_both_leave_a_field(ball, series):
    assert undula.fit(ball, resolution=48, iou=1, params=150, epochs=1).report["reached"] is False

    def press(status):
        if status.done > 0.3:
            raise KeyboardInterrupt

    with pytest.raises(undula.Interrupted) as caught:
        undula.fit(ball, resolution=32, series=series, progress=press)
    assert caught.value.field.report["iou"] > 0.95


@pytest.mark.parametrize("stop_at", [0.35, 2])
def test_drafts_are_not_saved_as_floats(ball, tmp_path, stop_at):
    def press(status):
        if status.done > stop_at:
            raise KeyboardInterrupt

    try:
        field = undula.fit(ball, resolution=64, series=False, progress=press)
    except undula.Interrupted as interrupted:
        field = interrupted.field
    assert field.report["interrupted"] == (stop_at < 1)
    field.save(path := tmp_path / "ball.und")
    assert path.stat().st_size < 2.5 * field.parameter_count
    assert undula.score(ball, path)["iou"] == field.report["iou"]


@pytest.mark.parametrize(
    ("model", "preset"),
    [("siren", "tiled"), *((m, "paper") for m in ("fkan", "siren", "wire", "incode", "ffn"))],
)
def test_any_model_gives_a_shape_in_the_meshs_units(ball, tmp_path, model, preset):
    options = {"model": model, "preset": preset, "resolution": 12, "epochs": 2, "params": 3000}
    fitted = undula.fit(ball, **options)
    fitted.save(tmp_path / "ball.und")
    field = undula.load(tmp_path / "ball.und")
    centres = np.stack(np.meshgrid(*map(field.grid.positions, range(3)), indexing="ij"), -1)
    truth, grid = np.linalg.norm(centres - [5, -3, 1], axis=-1) < 2, field.render()
    assert np.array_equal(field(centres)[..., 0] > 0.5, grid)
    assert fitted.report["iou"] == (truth & grid).sum() / (truth | grid).sum()


@pytest.mark.parametrize(
    "options", [{"psnr": 40}, {"channel_axis": 0}, {"mask": np.ones((8, 8, 8))}, {"params": 50}]
)
def test_options_that_cannot_apply_are_refused(box, options):
    with pytest.raises(undula.UndulaError, match=next(iter(options))):
        undula.fit(box, resolution=8, **options)


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("a.wav", [], "cannot hold a shape"),
        ("a.ply", ["--resolution", 100_000], "at most"),
        ("a.png", ["--scale", 100], "at most 8"),
        ("a.npy", ["--resolution", 100_000], "over the limit"),
        ("a.ply", ["--region", "0:2,0:2,0:2"], "No cell"),
    ],
)
def test_impossible_renderings_are_refused(cli, folder, tmp_path, name, flags, cause):
    run = cli("render", folder / "ball.und", "-o", tmp_path / name, *flags)
    assert run.status == 2
    assert cause in run.err


def test_the_field_of_a_boolean_volume_is_scored_and_shown(ball_grid, tmp_path):
    undula.fit(ball_grid).save(path := tmp_path / "ball.und")
    scores = shapes.score(ball_grid, path)
    assert scores["iou"] > 0.999
    assert scores["coverage"] == 1
    assert (shapes.preview(path, 32)[..., 2] < 250).mean() == pytest.approx(0.69, abs=0.06)


def test_a_comparison_reports_a_model_that_learned_no_shape(folder, tmp_path):
    budget = {"preset": "paper", "resolution": 8, "params": 600, "epochs": 1}
    results = undula.compare(folder / "ball.obj", models=["wire"], output=tmp_path, **budget)
    assert results["tables"]["shapes"][0]["iou"]["mean"] == 0
