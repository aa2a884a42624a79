"""What commands leave on disk when something goes wrong."""

import io
import resource
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import undula
from undula.cli import fit, main
from undula.files import claiming

FIELDS = sorted((Path(__file__).parents[1] / "storage" / "golden" / "0.1.0").glob("*.und"))
PICTURES = ["png", "jpg", "webp", "avif", "bmp", "heic", "tif", "nii", "nii.gz", "npy", "npz"]


@pytest.fixture
def here(tmp_path, monkeypatch, photo):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(photo[:48, :64]).save("a.png")
    return tmp_path


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def during_the_fit(monkeypatch, action):
    @contextmanager
    def progress_bar(label):
        yield lambda done, status: action()

    monkeypatch.setattr(fit, "progress_bar", progress_bar)


@pytest.mark.parametrize("suffix", [*PICTURES, "wav", "flac", "ply", "obj", "stl", "glb"])
def test_a_full_disk_is_an_error_and_keeps_the_old_file(cli, here, suffix):
    commands = (("render", path, "-o", f"b.{suffix}", "--force") for path in FIELDS)
    command = next(command for command in commands if cli(*command).status == 0)
    before = {path: path.read_bytes() for path in here.iterdir()}
    size = len(before[here / f"b.{suffix}"])
    for room in (0, size // 2, size - 1):
        with room_for(room):
            result = cli(*command)
        assert (result.status, result.err.count("\n")) == (2, 1)
        assert {path: path.read_bytes() for path in here.iterdir()} == before


def test_a_second_fit_to_one_output_is_refused(cli, here):
    with claiming(here / "a.und"):
        result = cli("fit", "a.png", "--force")
    assert (result.status, "Another command" in result.err) == (2, True)


def test_a_file_that_appears_during_a_fit_is_kept(cli, here, monkeypatch):
    during_the_fit(monkeypatch, lambda: Path("a.und").write_text("theirs"))
    result = cli("fit", "a.png", "--epochs", 3)
    assert (result.status, Path("a.und").read_text()) == (2, "theirs")
    assert "a.2.und" in result.err
    assert undula.load("a.2.und").description.shape == (48, 64)


def test_ctrl_c_keeps_the_file_that_force_would_replace(cli, here, monkeypatch):
    cli("fit", "a.png", "--epochs", 3)
    Path("a.und").chmod(0o600)
    good, presses = Path("a.und").read_bytes(), [KeyboardInterrupt]

    def press():
        if presses:
            raise presses.pop()

    during_the_fit(monkeypatch, press)
    result = cli("fit", "a.png", "--force")
    assert (result.status, Path("a.und").read_bytes()) == (130, good)
    assert "a.2.und" in result.err
    assert undula.load("a.2.und").report["interrupted"]
    assert Path("a.2.und").stat().st_mode & 0o777 == 0o600


def test_a_name_that_stdout_cannot_encode_is_spelled_out(here, monkeypatch):
    np.save("é波.npy", np.linspace(0, 1, 50))
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["fit", "é波.npy", "--epochs", "3"]) == 0
    assert stream.buffer.getvalue().startswith(b"\xe9\\u6ce2.und")
