from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from undula.signals import Grid, check_writable, from_array, read, write, write_windows
from undula.signals.windows import Windowed

SCALE = (33550, "d", 3, (30.0, 20.0, 0.0))
TIEPOINT = (33922, "d", 6, (2.0, 1.0, 0.0, 5e5, 4e6, 0.0))
MATRIX = (34264, "d", 16, (3.0, 1, 0, 5e5, 2, -4, 0, 4e6, 0, 0, 0, 0, 0, 0, 0, 1))
POINTS = (33922, "d", 18, (0.0, 0, 0, 10, 50, 0, 7, 0, 0, 12, 51, 0, 0, 6, 0, 9, 47, 0))


def keys(raster_type=1):
    return (34735, "H", 12, (1, 1, 0, 2, 1025, 0, 1, raster_type, 3072, 0, 1, 32633))


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in.tif"


def tags_of(path):
    with tifffile.TiffFile(path) as file:
        return {tag.code: tag.value for tag in file.pages[0].tags}


def place(path, column, row):
    """The map coordinates of raster coordinates."""
    tags = tags_of(path)
    if 34264 in tags:
        return (np.reshape(tags[34264], (4, 4)) @ (column, row, 0, 1))[:2]
    points = np.reshape(tags[33922], (-1, 6))
    if 33550 in tags:
        return points[0, 3:5] + ((column, row) - points[0, :2]) * tags[33550][:2] * (1, -1)
    return (column, row, 1) @ np.linalg.solve(np.c_[points[:, :2], np.ones(3)], points[:, 3:5])


def test_georeferencing_and_scaling_come_back_without_free_text(source, noise, rewrite):
    items = (
        '<GDALMetadata><Item name="SURVEYOR">Ada</Item>'
        '<Item name="SCALE" sample="0" role="scale">0.1</Item>'
        '<Item name="DESCRIPTION" sample="0" role="description">Ada</Item></GDALMetadata>'
    )
    geo = [SCALE, TIEPOINT, keys(), (34736, "d", 1, (298.25,)), (34737, "s", 0, "UTM 33N|WGS 84|")]
    tifffile.imwrite(source, noise((6, 7)), extratags=[*geo, (42112, "s", 0, items)])
    signal = read(source)
    before, after = tags_of(source), tags_of(rewrite(signal, "out.tif"))
    assert [after[code] for code, *_ in geo] == [before[code] for code, *_ in geo]
    assert 'role="scale">0.1<' in after[42112]
    assert "Ada" not in str(signal.description)
    assert "georeferencing" in check_writable(Path("a.png"), signal.description, (6, 7))


@pytest.mark.parametrize("tags", [[SCALE, TIEPOINT], [MATRIX], [POINTS]])
@pytest.mark.parametrize(("raster_type", "centre"), [(1, 0.5), (2, 0.0)], ids=["area", "point"])
def test_georeferencing_follows_the_grid(source, noise, rewrite, tags, raster_type, centre):
    tifffile.imwrite(source, noise((6, 7)), extratags=[*tags, keys(raster_type)])
    copy = rewrite(read(source), "out.tif", Grid((4, 9), (1.25, 2.0), (0.5, 0.25)))
    for row, column in [(0, 0), (3, 8)]:
        expected = place(source, 2 + column / 4 + centre, 1.25 + row / 2 + centre)
        assert_allclose(place(copy, column + centre, row + centre), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("dtype", "text", "expected"),
    [
        ("int16", "-9999", -9999),
        ("uint8", "0.0", 0),
        ("uint8", "-9999", None),
        ("uint64", str(2**64 - 1), 2**64 - 1),
        ("float32", "1e36", float(np.float32(1e36))),
        ("float32", "-3.40282e+38", float(np.finfo("float32").min)),
        ("float64", "-1.7976931348623157e+308", np.finfo("float64").min),
        ("float32", "nan", "nan"),
        ("float32", "-inf", "nan"),
    ],
)
def test_a_fill_value_is_declared_as_the_samples_hold_it(source, rewrite, dtype, text, expected):
    tifffile.imwrite(source, np.ones((6, 7), dtype), extratags=[(42113, "s", 0, text)])
    signal = read(source)
    assert signal.description.metadata.get("fill_value") == expected
    assert read(rewrite(signal, "out.tif")).description.metadata.get("fill_value") == expected


def test_the_colour_table_of_a_map_declares_classes(source, noise, rewrite):
    classes, colormap = noise((6, 7)), noise((3, 256), "uint16")
    tifffile.imwrite(source, classes, colormap=colormap, extratags=[SCALE, TIEPOINT, keys()])
    signal = read(source)
    assert signal.description.metadata["labels"]
    copy = rewrite(signal, "out.tif")
    assert_array_equal(tifffile.imread(copy), classes)
    assert_array_equal(tags_of(copy)[320], colormap)


@pytest.mark.parametrize("shape", [(32, 48), (32, 48, 3)])
def test_a_mask_page_says_what_was_measured(source, noise, tmp_path, shape):
    pixels, measured = noise(shape), noise((32, 48)) > 80
    with tifffile.TiffWriter(source) as file:
        for step, reduced in ((1, 0), (2, 1)):
            file.write(pixels[::step, ::step], subfiletype=reduced, metadata=None)
            mask = measured[::step, ::step]
            file.write(mask, photometric="mask", subfiletype=4 + reduced, metadata=None)
    signal = read(source)
    write(tmp_path / "out.tif", signal.samples, signal.description, Grid.of((32, 48)))
    for samples in (signal.samples, read(tmp_path / "out.tif").samples):
        assert_array_equal(samples.data, np.atleast_3d(pixels))
        assert_array_equal(samples.mask[..., -1], ~measured)


@pytest.mark.parametrize("held", [1, 1 << 24])
def test_a_mask_becomes_nan_where_it_has_no_place(tmp_path, noise, monkeypatch, held):
    monkeypatch.setattr("undula.signals.windows.HELD_VALUES", held)
    array = np.ma.masked_less(noise((5, 6, 7), "float32"), -1)
    signal, grid = from_array(array), Grid.of(array.shape)
    assert "written as NaN" in check_writable(tmp_path / "a.npy", signal.description, grid)
    windows = Windowed(signal.samples.shape, array.dtype, 3, signal.samples.__getitem__)
    for name in ("a.npy", "a.tif"):
        write_windows(tmp_path / name, windows, signal.description, grid)
    assert_array_equal(np.load(tmp_path / "a.npy"), array.filled(np.nan))
    assert_array_equal(read(tmp_path / "a.tif").samples.mask[..., 0], array.mask)


def test_a_map_of_one_bit_keeps_its_fill_value(source, noise, rewrite):
    bits = noise((6, 7)) > 99
    tifffile.imwrite(source, bits, photometric="minisblack", extratags=[(42113, "s", 0, "0")])
    copy = rewrite(read(source), "out.tif")
    assert_array_equal(tifffile.imread(copy), bits)
    assert tags_of(copy)[42113] == "0"
