"""Large signals, killed fits and several processes. "Large" is made small here."""

import subprocess
import sys

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

import undula
from undula import signals
from undula.config import FitOptions
from undula.fields.grids import View
from undula.fields.metrics import psnr, ssim
from undula.fitting import checkpoint
from undula.fitting.inputs import open_input
from undula.fitting.planner import Planner
from undula.signals import windows

NETWORKS = "--no-series", "--psnr", 34


@pytest.fixture
def shrink_limits(monkeypatch):
    def shrink():
        monkeypatch.setattr(windows, "HELD_VALUES", 1000)
        monkeypatch.setattr(windows, "BLOCK_VALUES", 3000)

    return shrink


@pytest.fixture
def volume(photo):
    return np.stack([np.roll(photo[:40, :48, 1], shift, 1) for shift in range(14)]).astype(np.int16)


def scaled_nifti(path, array):
    image = nibabel.Nifti1Image(array, np.eye(4))
    image.header.set_slope_inter(0.5, -100)
    nibabel.save(image, path)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.npy", np.save),
        ("a.npy", lambda path, array: np.save(path, np.asfortranarray(array).astype(">i2"))),
        ("a.tif", tifffile.imwrite),
        ("a.tif", lambda path, array: tifffile.imwrite(path, array, byteorder=">")),
        ("a.tif", lambda path, array: tifffile.imwrite(path, array, compression="zlib")),
        ("a.nii", scaled_nifti),
    ],
)
def test_a_mapped_file_gives_the_field_that_a_loaded_one_does(
    name, write, volume, shrink_limits, tmp_path
):
    write(path := tmp_path / name, volume)
    loaded, samples = (
        undula.fit(path, params=3000, epochs=10, full_precision=True),
        signals.read(path).samples,
    )
    shrink_limits()
    assert isinstance(signals.read(path, whole=False).samples, np.memmap | windows.Windowed)
    np.testing.assert_array_equal(signals.read(path).samples, samples)
    mapped = undula.fit(path, params=3000, epochs=10, full_precision=True)
    np.testing.assert_array_equal(mapped.weights.detach(), loaded.weights.detach())
    for key in ("psnr", "ssim"):
        assert mapped.report[key] == pytest.approx(loaded.report[key], rel=1e-4)


@pytest.mark.parametrize("suffix", [".npy", ".tif", ".png"])
@pytest.mark.parametrize("scale", [0.6, 1.7])
def test_a_large_output_is_written_in_blocks(photo, suffix, scale, shrink_limits, tmp_path):
    alpha = (np.hypot(*np.ogrid[-48:48, -64:64]) * -20 + 900).clip(0, 255).astype(np.uint8)
    Image.fromarray(np.dstack([photo, alpha])).save(tmp_path / "a.png")
    field = undula.fit(tmp_path / "a.png", params=3000, epochs=10)
    expected = field.render(scale)
    shrink_limits()
    field.export(path := tmp_path / f"b{suffix}", View(scale))
    written = signals.read(path).samples
    assert np.abs(written.astype(int) - expected).max() <= 1
    assert np.mean(written != expected) < 0.001
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("series", [None, False])
def test_channels_first_are_written_first(series, photo, shrink_limits, tmp_path):
    shrink_limits()
    field = undula.fit(
        np.moveaxis(photo, -1, 0), channel_axis=0, max_error=0, epochs=3, series=series
    )
    field.export(tmp_path / "a.npy", View())
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), np.moveaxis(photo, -1, 0))


@pytest.mark.parametrize("series", [None, False])
def test_gaps_in_a_large_signal_are_bridged(series, shrink_limits):
    y, x = np.ogrid[:200, :220]
    truth = np.sin(x / 60) + np.cos(y / 50)
    gaps = (np.hypot(y - 100, x - 110) < 45) | (np.random.default_rng(0).random(truth.shape) < 0.3)
    shrink_limits()
    field = undula.fit(np.where(gaps, np.nan, truth), psnr=50, series=series)
    assert field.report["reached"]
    assert field.report["filled"] == gaps.sum()
    assert np.abs(field.render(fill_gaps=True) - truth).max() < 0.2


def test_scores_do_not_depend_on_the_blocks(photo, shrink_limits):
    other = np.roll(photo, 1, 0)
    expected = psnr(photo, other), ssim(photo, other)
    shrink_limits()
    assert (psnr(photo, other), ssim(photo, other)) == pytest.approx(expected)


class Killed(BaseException):
    pass


@pytest.fixture
def killed(photo, cli, tmp_path, monkeypatch):
    """The source of a fit that died in its third round, in the middle of writing its checkpoint."""
    Image.fromarray(np.tile(photo, (1, 3, 1))).save(source := tmp_path / "a.png")
    train = Planner._train

    def dying(fit, *arguments, **options):
        if fit.rounds == 2:
            raise Killed
        train(fit, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(checkpoint, "FLUSH_SECONDS", 0)
        patch.setattr(Planner, "_train", dying)
        cli("fit", source, *NETWORKS)
    (path,) = tmp_path.glob(".*.resume")
    path.write_bytes(path.read_bytes()[:-50])
    return source


def test_a_killed_fit_resumes_to_the_same_bytes(killed, cli, tmp_path):
    resumed = cli("fit", killed, *NETWORKS, "--json")
    assert resumed.results[0]["resumed"] > 20
    assert "Resuming" in resumed.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "a.und"]
    cli("fit", killed, *NETWORKS, "-o", tmp_path / "b.und")
    assert (tmp_path / "a.und").read_bytes() == (tmp_path / "b.und").read_bytes()


@pytest.mark.parametrize("change", ["input", "options"])
def test_another_fit_does_not_resume(killed, cli, change):
    if change == "input":
        pixels = np.array(Image.open(killed))
        pixels[0, 0, 0] ^= 1
        Image.fromarray(pixels).save(killed)
    result = cli("fit", killed, "--no-series", "--psnr", 34 if change == "input" else 30, "--json")
    assert result.results[0]["resumed"] == 0


def test_a_resumed_fit_keeps_its_tiles_when_its_time_is_up(photo, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "FLUSH_SECONDS", 0)
    opened = open_input(photo, None, options := FitOptions(psnr=38, time=100, series=False))
    first = opened.fit(None, checkpoint.Checkpoint(tmp_path / "a.und", "photo", options, 2))
    late = checkpoint.Checkpoint(tmp_path / "a.und", "photo", options, 2)
    late.seconds = 100
    assert opened.fit(None, late).report == first.report


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*launcher, *local, "-m", "undula", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_two_processes_give_the_bytes_of_one(photo, cli, tmp_path):
    Image.fromarray(np.tile(photo, (1, 3, 1))).save(source := tmp_path / "a.png")
    cli("fit", source, *NETWORKS)
    shared = torchrun("fit", source, *NETWORKS, "-o", tmp_path / "b.und", "--json")
    assert (shared.returncode, len(shared.stdout.splitlines())) == (0, 1), shared.stderr
    assert (tmp_path / "a.und").read_bytes() == (tmp_path / "b.und").read_bytes()


def test_two_processes_share_a_folder_and_outlive_a_bad_file(photo, tmp_path):
    for number in range(1, 4):
        Image.fromarray(photo[:, number:]).save(tmp_path / f"{number}.png")
    (tmp_path / "0.png").write_bytes(b"not a picture")
    shared = torchrun("fit", tmp_path, "--psnr", 30, "--json")
    assert sorted(path.name for path in tmp_path.glob("*.und")) == ["1.und", "2.und", "3.und"]
    assert len(shared.stdout.splitlines()) == 4
    assert shared.returncode
    assert "1 of 4 inputs failed" in shared.stderr
