"""Labels, fill values and extreme values in public data. UNDULA_DATA names its folder."""

import os
from pathlib import Path

import h5py
import imagecodecs
import nibabel
import numpy as np
import pytest
import tifffile
from scipy.io import netcdf_file

import undula
from undula.config import FitOptions
from undula.fitting.inputs import open_input

DATA = Path(os.environ.get("UNDULA_DATA", "/nonexistent"))
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="UNDULA_DATA is not set")

MEASURED = [
    *("kodak/*", "photos/val/*", "photos/train/*0.jpg", "volumes/*.*", "audio/*", "science/*.npy"),
    *("formats/*.*", "formats/exif/*.jpg", "inverse/set12/*", "inverse/*.npy"),
    *("scenes/lego/test/*", "scenes/fox/images/*"),
]


def is_plain(source):
    opened = open_input(source, None, FitOptions())
    return opened.exact is None and opened.statistics.kept is None


def psnr(truth, found, peak=None):
    truth = truth.astype(float)
    return 10 * np.log10((peak or np.ptp(truth)) ** 2 / np.mean((truth - found) ** 2))


def round_trip(source, tmp_path):
    if isinstance(source, np.ndarray):
        np.save(tmp_path / "a.npy", source)
        source = tmp_path / "a.npy"
    undula.fit(source).save(tmp_path / "a.und")
    return undula.load(tmp_path / "a.und").render()


@pytest.mark.parametrize("pattern", MEASURED)
def test_no_photograph_or_scan_has_labels_or_extreme_values(pattern):
    paths = [path for path in sorted(DATA.glob(pattern)) if path.name != "p3.png"]  # A drawing.
    assert paths
    assert [path.name for path in paths if not is_plain(path)] == []


def test_the_heavy_tails_of_a_cosmology_are_data():
    with h5py.File(DATA / "science/z255_32.h5") as file:
        assert [
            name for name, array in file["native_fields"].items() if not is_plain(array[:])
        ] == []


def test_the_sun_in_a_panorama_is_data():
    assert is_plain(imagecodecs.rgbe_decode((DATA / "hdr/venice_sunset_1k.hdr").read_bytes()))


def test_an_atlas_is_exact(tmp_path):
    path = DATA / "medical/aal.nii.gz"
    np.testing.assert_array_equal(round_trip(path, tmp_path), nibabel.load(path).dataobj)


def test_a_mask_of_basins_is_exact_with_its_fill(tmp_path):
    with h5py.File(DATA / "science/basin_mask.nc") as file:
        basins = file["basin"][:]
    np.testing.assert_array_equal(round_trip(basins, tmp_path), basins)


def test_sea_temperatures_meet_the_goal_beside_their_fill(tmp_path):
    with netcdf_file(DATA / "science/tos_O1_2001-2002.nc", mmap=False) as file:
        kelvin = file.variables["tos"][:2].astype(np.float32)
    rendered, land = round_trip(kelvin, tmp_path), kelvin > 1e19
    np.testing.assert_array_equal(rendered[land], kelvin[land])
    assert psnr(kelvin[~land], rendered[~land]) >= 40


def test_a_satellite_picture_keeps_its_nodata_and_gains_none(tmp_path):
    source = tifffile.imread(path := DATA / "science/RGB.byte.tif")
    rendered = round_trip(path, tmp_path)
    np.testing.assert_array_equal(rendered == 0, source == 0)
    assert psnr(source[source > 0], rendered[source > 0], 255) >= 40
