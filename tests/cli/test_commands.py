"""fit, render, info and score, as a user meets them."""

import os
import pty
import shutil
import signal
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import soundfile
from PIL import Image

import undula


@pytest.fixture
def here(tmp_path, monkeypatch, photo):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(photo[:48, :64]).save("a.png")
    return tmp_path


def test_every_command_reports_the_same_figures(cli, here):
    (fitted,) = cli("fit", "a.png", "--json").results
    assert (fitted["reached"], fitted["output"]) == (True, "a.und")
    assert fitted["bytes"] == (here / "a.und").stat().st_size
    assert cli("render", "a.und", "-o", "b.png").status == 0
    for command in (["info", "a.und"], ["score", "a.png", "a.und"], ["score", "a.png", "b.png"]):
        (result,) = cli(*command, "--json").results
        assert (result["psnr"], result["ssim"]) == pytest.approx((fitted["psnr"], fitted["ssim"]))
    assert f"{fitted['parameters']:,} parameters" in cli("info", "a.und").out


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        ("--scale 2", (128, 96)),
        ("--shape 10x30", (30, 10)),
        ("--resolution 32", (32, 24)),
        ("--region 8:18,:20 --scale 3", (60, 30)),
    ],
)
def test_sizes_are_in_axis_order(cli, here, flags, size):
    cli("fit", "a.png", "--epochs", 3)
    cli("render", "a.und", "-o", "b.png", *flags.split())
    with Image.open("b.png") as image:
        assert image.size == size


@pytest.mark.parametrize(
    "command",
    [
        "",
        "fit missing.png",
        "fit empty.png",
        "fit cut.png",
        "fit a.und",
        "fit a.png -o a.png --force",
        "fit a.png -o nowhere/b.und",
        "fit a.png",
        "fit a.png -o b.und --psnr high",
        "fit a.png -o b.und --psnr -3",
        "fit a.png -o b.und --params 2",
        "fit a.png -o b.und --mask empty.png",
        "fit a.png cut.png -o b.und",
        "render a.png -o b.png",
        "render a.und -o a.png",
        "render a.und -o a.und --force",
        "render a.und -o b.wav",
        "render a.und -o b.png --scale 1e7",
        "render a.und -o b.png --region 5",
        "render a.und -o b.png --shape big",
        "info empty.png",
        "score a.png cut.png",
    ],
)
def test_a_mistake_gets_one_sentence_and_changes_nothing(cli, here, command):
    cli("fit", "a.png", "--epochs", 3)
    (here / "empty.png").touch()
    (here / "cut.png").write_bytes((here / "a.png").read_bytes()[:900])
    before = {path: path.read_bytes() for path in here.iterdir()}
    result = cli(*command.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert {path: path.read_bytes() for path in here.iterdir()} == before


def test_a_missed_goal_is_saved_and_said(cli, here):
    result = cli("fit", "a.png", "--psnr", 60, "--params", 300, "--json")
    assert (result.status, result.results[0]["reached"]) == (0, False)
    assert "did not reach" in result.err


def test_a_folder_survives_a_bad_file_and_resumes(cli, here):
    (here / "in/deep").mkdir(parents=True)
    shutil.copy("a.png", "in/deep/Été 1.PNG")
    np.save("in/row.npy", np.arange(50.0)[None])
    (here / "in/bad.png").write_bytes(b"not a picture")
    (here / "in/._row.npy").write_bytes(b"left by a Mac")
    (here / "in/notes.txt").write_text("not an input")
    command = "fit", "in", "-o", "out", "--json", "--psnr"

    first = cli(*command, 30)
    assert first.status == 2
    assert "1 of 3" in first.err.splitlines()[-1]
    assert "bad.png" in first.err.splitlines()[-1]
    assert [r.get("output") for r in first.results] == [None, "out/deep/Été 1.und", "out/row.und"]

    (here / "in/bad.png").unlink()
    assert [r["skipped"] for r in cli(*command, 30).results] == [True, True]
    assert all("--force" in r["error"] for r in cli(*command, 31).results)
    np.save("in/row.npy", np.arange(60.0)[None])
    assert ["error" in r for r in cli(*command, 30).results] == [False, True]
    assert [r["skipped"] for r in cli(*command, 30, "--force").results] == [False, False]


def test_clashing_outputs_are_caught_before_any_work(cli, here):
    np.save("a.npy", np.arange(9))
    result = cli("fit", "a.png", "a.npy")
    assert result.status == 2
    assert "both" in result.err
    assert not list(here.glob("*.und"))


def test_a_mask_file_is_reported(cli, here):
    Image.fromarray(np.arange(48 * 64).reshape(48, 64) % 4 > 0).save("mask.png")
    assert "(25.0%) not measured" in cli("fit", "a.png", "--mask", "mask.png").out
    assert "(25.0%) not measured" in cli("info", "a.und").out
    (score,) = cli("score", "a.png", "a.und", "--mask", "mask.png", "--json").results
    assert score["psnr"] == pytest.approx(undula.load("a.und").report["psnr"])


def test_a_scaled_scan_stays_in_place(cli, here):
    affine = np.array([[0, -2, 0, 30], [1, 0, 0, -8], [0, 0, 3, 5], [0, 0, 0, 1.0]])
    world = nibabel.affines.apply_affine(affine, np.moveaxis(np.mgrid[:20, :16, :9], 0, -1))
    nibabel.save(nibabel.Nifti1Image(world.sum(-1).astype("f4"), affine), "s.nii.gz")
    cli("fit", "s.nii.gz", "--psnr", 60)
    cli("render", "s.und", "-o", "t.nii", "--scale", 2, "--region", "2:12,4:14,1:8")
    scan = nibabel.load("t.nii")
    world = nibabel.affines.apply_affine(scan.affine, np.moveaxis(np.indices(scan.shape), 0, -1))
    assert np.abs(scan.get_fdata() - world.sum(-1)).mean() < 0.1


def test_scaled_sound_keeps_its_duration_and_pitch(cli, here):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * (np.arange(rate // 4) + 0.5) / rate) / 2

    soundfile.write("s.wav", tone(8000), 8000)
    cli("fit", "s.wav")
    cli("render", "s.und", "-o", "t.flac", "--scale", 3)
    sound, rate = soundfile.read("t.flac")
    assert rate == 24000
    assert np.std(sound - tone(24000)) < 0.02


def test_a_terminal_shows_a_bar_and_ctrl_c_saves(here, photo):
    Image.fromarray(photo).save("b.png")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "undula", "fit", "b.png", "--time", "20"]
    process = subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    screen = b""
    while b" dB" not in screen:
        screen += os.read(ours, 4096)
    process.send_signal(signal.SIGINT)
    while b"best field so far" not in screen:
        screen += os.read(ours, 4096)
    assert process.wait() == 130
    os.close(ours)
    assert undula.load("b.und").report["interrupted"]


def test_help_imports_nothing_heavy():
    program = "import sys, undula.cli as c; c.main(['fit']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "undula.cli.fit" in modules
    assert not {"torch", "numba", "numpy"} & set(modules.split())
