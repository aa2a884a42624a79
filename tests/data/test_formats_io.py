"""Real files are read, written, and compared with their source by the format's own library."""

import json
import os
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pytest
import soundfile
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from undula.signals import SUFFIXES, Description, Grid, check_writable, read, to_values, write

DATA = os.environ.get("UNDULA_DATA")
pytestmark = pytest.mark.skipif(not DATA, reason="UNDULA_DATA is not set")
FILES = sorted(
    path
    for folder in ("formats", "volumes", "audio")
    for path in (Path(DATA, folder).rglob("*") if DATA else ())
    if path.name.lower().endswith(SUFFIXES)
)
FILES += sorted(Path(DATA, "science").glob("*.tif")) if DATA else []


def same_png(source, copy):
    pixels = [imagecodecs.png_decode(path.read_bytes()) for path in (copy, source)]
    assert_array_equal(*pixels, strict=True)
    with Image.open(source) as before, Image.open(copy) as after:
        for key in ("gamma", "chromaticity", "srgb", "icc_profile", "dpi"):
            assert after.info.get(key) == before.info.get(key)
        ratios = [np.divide(*image.info.get("aspect", (1, 1))) for image in (before, after)]
        assert ratios[0] == ratios[1]
        if before.mode != "P" and "transparency" not in before.info:
            assert after.mode == before.mode


def same_photo(source, copy):
    if source.suffix.lower() == ".heic":
        pytest.importorskip("pillow_heif").register_heif_opener()
    with Image.open(source) as before, Image.open(copy) as after:
        upright = ImageOps.exif_transpose(before)
        assert (after.size, after.mode) == (upright.size, upright.mode)
        for key in ("icc_profile", "dpi"):
            assert after.info.get(key) == before.info.get(key)
        assert not after.getexif()
        error = np.asarray(after, np.float32) - np.asarray(upright)
        assert np.sqrt(np.square(error).mean()) <= (0 if after.format == "WEBP" else 2)


def same_tiff(source, copy):
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(copy) as after:
        assert_array_equal(after.asarray(), before.asarray(), strict=True)
        old, new = before.pages[0], after.pages[0]
        assert new.photometric == old.photometric
        if "XResolution" in old.tags:
            assert new.resolutionunit == old.resolutionunit
        assert_allclose(new.resolution, old.resolution)
        assert_array_equal(new.colormap, old.colormap)
        assert new.geotiff_tags == old.geotiff_tags
        fills = [np.float32(page.tags.valueof("GDAL_NODATA", "nan")) for page in (new, old)]
        assert_array_equal(*fills)


def same_nifti(source, copy):
    before, after = nibabel.load(source), nibabel.load(copy)
    assert_array_equal(np.asarray(after.dataobj), np.asarray(before.dataobj), strict=True)
    assert_allclose(after.get_sform(), before.get_sform())
    assert_allclose(after.get_qform(), before.get_qform(), atol=1e-4)
    assert after.header.get_zooms() == before.header.get_zooms()
    for name in ("datatype", "qform_code", "sform_code", "xyzt_units"):
        assert after.header[name] == before.header[name]


def same_array(source, copy):
    before, after = np.load(source), np.load(copy)
    if source.suffix == ".npz":
        (name,) = before.files
        before, after = before[name], after[name]
    assert_array_equal(after, before, strict=True)


def same_sound(source, copy):
    with soundfile.SoundFile(source) as before, soundfile.SoundFile(copy) as after:
        assert (after.samplerate, after.subtype) == (before.samplerate, before.subtype)
        assert_array_equal(after.read(), before.read(), strict=True)


CHECKS = {
    ".png": same_png,
    ".tif": same_tiff,
    ".gz": same_nifti,
    ".wav": same_sound,
    **dict.fromkeys((".jpg", ".webp", ".heic"), same_photo),
    **dict.fromkeys((".npy", ".npz"), same_array),
}


@pytest.mark.parametrize("source", FILES, ids=lambda path: path.name)
def test_a_real_file_comes_back_as_it_was(source, tmp_path, capfd):
    if source.suffix.lower() == ".heic":
        pytest.importorskip("pillow_heif")
    signal = read(source)
    stored = json.dumps(signal.description.to_json(), allow_nan=False)
    description = Description.from_json(json.loads(stored))
    copy = tmp_path / source.name
    assert check_writable(copy, description, description.shape) is None
    samples = description.cast(to_values(signal.samples))
    write(copy, samples, description, Grid.of(description.shape))
    assert capfd.readouterr() == ("", "")
    CHECKS[source.suffix.lower()](source, copy)
