"""Public scans, light and video through a default fit and back, judged by their own libraries."""

import os
import shutil
from pathlib import Path

import av
import imagecodecs
import nibabel
import nrrd
import numpy as np
import OpenEXR
import pandas as pd
import pydicom
import pytest
from scipy.interpolate import RBFInterpolator, griddata
from skimage.metrics import peak_signal_noise_ratio

import undula

DATA = Path(os.environ.get("UNDULA_DATA", "/nonexistent"))
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="UNDULA_DATA is not set")


@pytest.fixture
def back(cli, tmp_path):
    def run(name, suffix):
        assert cli("fit", DATA / name, "-o", tmp_path / "a.und", "--json").results[0]["reached"]
        assert cli("render", tmp_path / "a.und", "-o", tmp_path / f"a{suffix}").status == 0
        return str(tmp_path / f"a{suffix}")

    return run


def psnr(source, other):
    return peak_signal_noise_ratio(source, other, data_range=float(np.ptp(source)))


def test_a_tilted_uneven_ct_series(back, tmp_path):
    """Of the slices around the place where their spacing changes."""
    paths = sorted(DATA.glob("medical/ct_head_ge/*.dcm"))[10:18]
    (folder := tmp_path / "series").mkdir()
    files = [pydicom.dcmread(shutil.copy(path, folder)) for path in paths]
    scan = nibabel.load(back(folder, ".nii"))
    source, fitted = np.array([f.pixel_array for f in files]).T, undula.open(tmp_path / "a.und")[:]
    np.testing.assert_array_equal(fitted == -1500, padded := source == -1500)
    assert psnr(source[~padded], fitted[~padded]) >= 40
    for at in (0, -1):
        down = np.multiply(files[at].ImageOrientationPatient[3:], files[at].PixelSpacing[0])
        place = scan.affine @ [0, 500, at % scan.shape[2], 1] * [-1, -1, 1, 1]
        np.testing.assert_allclose(
            place[:3], files[at].ImagePositionPatient + 500 * down, atol=0.01
        )
        np.testing.assert_array_equal(scan.dataobj[..., at], fitted[..., at])


def test_an_oblique_nrrd(back):
    source, header = nrrd.read(str(DATA / "medical/FLAIR.nrrd"))
    values, written = nrrd.read(back("medical/FLAIR.nrrd", ".nrrd"))
    assert psnr(source, values) >= 40
    assert (written["space"], values.dtype) == (header["space"], source.dtype)
    for name in ("space directions", "space origin"):
        np.testing.assert_allclose(written[name], header[name])


def test_an_atlas(back):
    name = "medical/aal.nii.gz"
    source, written = nibabel.load(DATA / name), nibabel.load(back(name, ".nii"))
    np.testing.assert_array_equal(written.dataobj, source.dataobj)
    np.testing.assert_allclose(written.affine, source.affine)


@pytest.mark.parametrize("name", ["hdr/Cannon.exr", "hdr/venice_sunset_1k.hdr"])
def test_light(back, name):
    def read(path):
        if name.endswith(".exr"):
            return OpenEXR.File(path).channels()["RGB"].pixels.astype(float)
        return imagecodecs.rgbe_decode(Path(path).read_bytes())

    light = np.array([read(str(DATA / name)), read(back(name, Path(name).suffix))])
    assert light.min() >= 0
    for exposure in (0.25, 1, 16):
        assert psnr(*(exposure * light / (1 + exposure * light)) ** (1 / 2.2)) >= 40


def test_a_video(back):
    def read(path):
        with av.open(path) as container:
            stream = container.streams.video[0]
            frames = [frame.to_ndarray(format="yuv420p") for frame in container.decode(stream)]
            return np.array(frames), stream.average_rate, stream.sample_aspect_ratio

    name = "video/carphone_pristine.mp4"
    source, written = read(str(DATA / name)), read(back(name, ".mp4"))
    assert written[1:] == source[1:]
    assert psnr(source[0], written[0]) >= 40


def test_held_out_flight_lines_are_no_worse_than_with_scipy():
    table = pd.read_csv(DATA / "science/rio-magnetic.csv").drop_duplicates(
        ["longitude", "latitude"]
    )
    held = table.line_number.isin(table.line_number.unique()[5::10]).to_numpy()
    points, values = table.iloc[:, :2].to_numpy(), table.total_field_anomaly_nt.to_numpy()
    given, wanted = (points[~held], values[~held]), points[held]
    found = [undula.fit_points(*given).numpy()(wanted)[:, 0], RBFInterpolator(*given, 200)(wanted)]
    found += [griddata(*given, wanted, method) for method in ("linear", "cubic")]
    errors = np.square(found - values[held])
    assert errors[:, np.isfinite(errors).all(0)].mean(1).argmin() == 0
