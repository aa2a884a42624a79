import json
import stat

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

import undula
from undula import UndulaError
from undula.config import FitOptions
from undula.fitting import checkpoint
from undula.waves.latent import LatentImage

QUICK = {"psnr": 30, "threads": 1}


@pytest.fixture
def picture(photo, tmp_path):
    Image.fromarray(photo[:48, :64]).save(path := tmp_path / "a.png")
    return path


def test_a_finished_output_is_read_back_and_another_is_kept(photo, tmp_path):
    path, steps = tmp_path / "a.und", []
    field = undula.fit(photo, output=str(path), **QUICK)
    saved = path.read_bytes()
    again = undula.fit(photo, output=path, progress=steps.append, **QUICK)
    assert not steps
    assert np.array_equal(again.render(), field.render())
    with pytest.raises(UndulaError, match="already exists"):
        undula.fit(photo[::-1], output=path, **QUICK)
    assert path.read_bytes() == saved
    undula.fit(photo[::-1], output=path, force=True, **QUICK)
    assert undula.score(photo[::-1], path)["psnr"] >= 30


def test_an_interrupted_fit_leaves_a_private_checkpoint_and_resumes(photo, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "FLUSH_SECONDS", 0)
    path, options, ended = tmp_path / "a.und", {"psnr": 38, "threads": 1, "series": False}, []
    Image.fromarray(photo).save(source := tmp_path / "a.png")

    def press_ctrl_c(_):
        if any(tmp_path.glob(".*.resume")):
            raise KeyboardInterrupt

    with pytest.raises(undula.Interrupted):
        undula.fit(source, output=path, progress=press_ctrl_c, **options)
    (resume,) = tmp_path.glob(".*.resume")
    assert stat.S_IMODE(resume.stat().st_mode) == 0o600
    undula.fit_files(source, force=True, done=lambda _, saved: ended.append(saved), **options)
    assert ended[0].resumed
    assert not resume.exists()
    assert np.array_equal(undula.load(path).render(), undula.fit(source, **options).render())


def test_one_bad_file_does_not_stop_a_folder(picture, tmp_path):
    (tmp_path / "0.png").write_text("no picture")
    with pytest.raises(UndulaError, match="1 of 2 inputs failed"):
        undula.fit_files(tmp_path, tmp_path / "out", **QUICK)
    assert undula.score(picture, tmp_path / "out/a.und")["psnr"] >= 30


def test_a_signal_scores_alike_in_every_form(picture, tmp_path):
    source = np.array(Image.open(picture))
    field = undula.fit(picture, output=tmp_path / "a.und", **QUICK)
    rendered = np.array(field.render())
    wanted = peak_signal_noise_ratio(source, rendered)
    for reference in (picture, str(picture), source, torch.from_numpy(source)):
        for other in (field, tmp_path / "a.und", rendered):
            assert undula.score(reference, other)["psnr"] == pytest.approx(wanted, abs=0.01)
    assert undula.score(tmp_path / "a.und", rendered)["psnr"] is None
    (mask := np.zeros((48, 64), bool))[:10] = True
    wanted = peak_signal_noise_ratio(source[:10], rendered[:10])
    assert undula.score(source, field, mask=mask)["psnr"] == pytest.approx(wanted, abs=0.01)
    with pytest.raises(UndulaError, match="same shape"):
        undula.score(source[1:], field)


def test_a_hidden_waves_image_scores_in_memory_and_in_a_file(cli, picture, tmp_path):
    wanted = cli("waves", "encode", picture, "--json").results[0]["psnr"]
    for other in (tmp_path / "a.und", LatentImage.load(tmp_path / "a.und")):
        assert undula.score(picture, other)["psnr"] == pytest.approx(wanted, abs=0.01)


def test_shapes_score_by_their_overlap(cli, tmp_path):
    first, second = np.zeros((2, 12, 12, 12), bool)
    first[2:10, 2:10, 2:10] = second[2:6, 2:10, 2:10] = True
    assert undula.score(first, second)["iou"] == 0.5
    with pytest.raises(UndulaError, match="does not apply to shapes"):
        undula.score(first, trimesh.creation.box(), mask=first)
    np.save(path := tmp_path / "a.npy", first)
    assert "IoU 1.00000, coverage 1.00000" in cli("score", path, path).out


def test_a_comparison_returns_what_it_writes(picture, tmp_path):
    budget = {"params": 600, "epochs": 2, "threads": 1, "output": tmp_path / "out"}
    results = undula.compare([picture], models=["fkan", "siren"], **budget)
    assert results == json.loads((tmp_path / "out/results.json").read_text())
    assert [row["model"] for row in results["tables"]["signals"]] == ["fkan", "siren", "dct"]
    with pytest.raises(UndulaError, match="does not apply to a comparison"):
        undula.compare(picture, model="siren", **budget)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (None, [np.inf, np.inf]),
        (0, [0, 0]),
        ("0.5", [0.5, 0.5]),
        ("0.1%", [0.01, 0.2]),
        ("1=2%, 0=0.05", [0.05, 4]),
        ("T=0.05,U=2 %", [0.05, 4]),
        ({"U": "2%", 0: 0.05}, [0.05, 4]),
        ((0.05, "2%"), [0.05, 4]),
        (np.array([1, 2]), [1, 2]),
    ],
)
def test_an_error_bound_resolves_for_each_channel(given, wanted):
    options = FitOptions(max_error=given)
    assert options.error_bounds([10, 200], ["T", "U"]) == pytest.approx(wanted)
    assert FitOptions(**json.loads(json.dumps(options.recipe()))) == options


@pytest.mark.parametrize(
    "given",
    [-1, "nan", np.inf, True, "", "%", "0,5", [], [[1]], "0=1,0=2", "0=1", "T=1,0=1", "T=1,V=1"],
)
def test_a_senseless_error_bound_is_refused(given):
    with pytest.raises(UndulaError, match="max_error"):
        FitOptions(max_error=given).error_bounds([10, 200], ["T", "U"])


def test_a_relative_bound_holds_and_its_fit_is_recognised(cli, picture):
    command = "fit", picture, "--max-error", "2%", "--no-series", "--threads", 1, "--json"
    assert not cli(*command).results[0]["skipped"]
    rendered = np.array(undula.load(picture.with_suffix(".und")).render(), int)
    assert 0 < abs(rendered - np.array(Image.open(picture))).max() <= 0.02 * 255
    assert cli(*command).results[0]["skipped"]


@pytest.mark.parametrize(
    "options",
    [
        {"params": 500},
        {"model": "siren"},
        {"preset": "paper"},
        {"activation": "sine"},
        {"full_precision": True},
    ],
)
def test_options_for_networks_rule_out_the_series(options):
    assert FitOptions().uses_series
    assert not FitOptions(series=False).uses_series
    assert not FitOptions(**options).uses_series
    with pytest.raises(UndulaError, match="series"):
        FitOptions(series=True, **options)
