"""`undula solve` on files as people save them."""

import h5py
import nibabel
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import undula
from undula.operators import Fourier, Radon

ANGLES = np.arange(32) * 5.625


@pytest.fixture
def solve(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(source, operator, *flags):
        done = cli("solve", source, "--operator", operator, *flags, "-o", "out.und", "--threads", 1)
        assert done.status == 0, done.err
        return undula.open("out.und")

    return run


def test_raw_counts_about_an_axis_off_the_middle(solve, phantom, error):
    truth = np.pad(np.stack([phantom, phantom.T, phantom]), [(0, 0), (6, 6), (6, 6)]) / 10
    random = np.random.default_rng(0)
    beam = random.uniform(2e4, 4e4, (3, 60))
    counts = random.poisson(beam * np.exp(-np.moveaxis(Radon(ANGLES, 26.6)(truth), -1, 0))) + 900
    counts[4, 1, 30] = 0
    with h5py.File("scan.h5", "w") as file:
        file["exchange/data"], file["exchange/theta"] = np.uint16(counts), np.deg2rad(ANGLES)
        file["exchange/theta"].attrs["units"] = "radians"
        file["exchange/data_white"] = beam[None] + 900
        file["exchange/data_dark"] = np.full((2, 3, 60), 900)
    field = solve("scan.h5", "ct", "--every", 2, "--slices", "1:")
    assert field.report["solved"]["center"] == pytest.approx(26.6, abs=0.1)
    assert error(field.render(), truth[1:]) < 0.25 * truth.std()


def test_a_sinogram_with_a_view_in_each_row(solve, phantom, noisy, error):
    np.save("views.npy", noisy(Radon(ANGLES)(phantom).T, 0.1))
    assert error(solve("views.npy", "ct", "--angles", 32).render(), phantom) < 0.25 * phantom.std()


@pytest.mark.parametrize("views", [32, 48])
def test_a_stack_of_views_in_rows_and_a_spreadsheets_angles(solve, phantom, error, tmp_path, views):
    angles, truth = np.arange(views) * 180 / views, np.stack([phantom, phantom.T])
    np.save("views.npy", Radon(angles)(truth).mT)
    row = ";".join(map(str, angles)).replace(".", ",")
    (tmp_path / "angles.csv").write_text(f"\ufeffAngles in degrees\r\n{row};\r\n", "utf-8")
    found = solve("views.npy", "ct", "--angles", "angles.csv", "--time", 1e-9).render()
    assert error(found, truth) < 0.8 * truth.std()


def test_kspace_alone_with_its_coils_last(solve, coils, noisy, error):
    image, maps, mask = coils
    np.save("kspace.npy", np.moveaxis(noisy(Fourier(mask, maps)(image), 0.01) * mask, 0, -1))
    assert error(abs(solve("kspace.npy", "mri").render()), abs(image)) < 0.02


@pytest.mark.parametrize("name", ["kernel.png", "kernel.csv"])
def test_a_photograph_stays_one(solve, cli, photo, noisy, error, name):
    truth, kernel = photo[20:60, 30:78], np.uint8(np.triu(np.full((4, 5), 200)))
    Image.fromarray(kernel).save("kernel.png")
    np.savetxt("kernel.csv", kernel, delimiter=",")
    blurred = ndimage.convolve(truth * 1.0, kernel[..., None] / kernel.sum())
    opaque = np.dstack([noisy(blurred, 2).round().clip(0, 255), np.full((40, 48), 255)])
    Image.fromarray(np.uint8(opaque)).save("blurred.png")
    solve("blurred.png", "blur", "--kernel", name)
    assert cli("render", "out.und", "-o", "sharp.png").status == 0
    sharp = np.array(Image.open("sharp.png"), float)
    assert error(sharp[..., :3], truth) < 0.5 * error(blurred, truth)
    assert (sharp[..., 3] == 255).all()


def test_a_finer_scan_lies_where_the_coarse_one_did(solve, cli, noisy):
    affine = np.diag([2.0, 3, 4, 1])
    affine[:3, 3] = 10
    ramp = noisy(np.indices((8, 8, 5))[0] * 2.0 + 10, 0.05)  # Each voxel holds its own x.
    nibabel.save(nibabel.Nifti1Image(np.float32(ramp), affine), "coarse.nii")
    solve("coarse.nii", "downsample", "--factor", 2)
    assert cli("render", "out.und", "-o", "fine.nii").status == 0
    fine = nibabel.load("fine.nii")
    assert (fine.shape, fine.header.get_zooms()) == ((16, 16, 10), (1, 1.5, 2))
    np.testing.assert_allclose(fine.affine[:3, 3], [9.5, 9.25, 9])
    x = 9.5 + np.arange(16)
    np.testing.assert_allclose(fine.get_fdata().mean((1, 2))[2:-2], x[2:-2], atol=0.3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "no --operator"),
        ("--operator blur", "needs --kernel"),
        ("--operator denoise --factor 2", "not for denoise"),
        ("--operator ct", "give --angles"),
        ("--operator ct --angles 7", "for 7 angles"),
        ("--operator ct --angles 0:180", "START:STOP:STEP"),
        ("--operator ct --angles 12 --slices 3:4", "none of those slices"),
        ("--operator blur --kernel gone.txt", "does not exist"),
        ("--operator blur --kernel kernels.mat", "numpy.save"),
        ("--operator mri", "complex numbers"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(cli, tmp_path, flags, message):
    np.save(tmp_path / "in.npy", np.ones((10, 12)))
    done = cli("solve", tmp_path / "in.npy", *flags.split(), "-o", tmp_path / "out.und")
    assert (done.status, message in done.err) == (2, True), done.err
    assert [path.name for path in tmp_path.iterdir()] == ["in.npy"]


def test_only_force_replaces_an_output(cli, tmp_path):
    np.save(tmp_path / "in.npy", np.full((10, 12), 3.0))
    (output := tmp_path / "out.und").write_text("mine")
    line = "solve", tmp_path / "in.npy", "--operator", "denoise", "-o", output, "--json"
    assert (cli(*line).status, output.read_text()) == (2, "mine")
    assert cli(*line, "--force").results[0]["solved"]["operator"] == "Identity"
