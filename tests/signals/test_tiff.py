import nibabel
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from undula.errors import UndulaError
from undula.signals import Grid, from_array, read

RGB = {"photometric": "rgb"}
GREY = {"photometric": "minisblack"}


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in.TIF"


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "axes"),
    [
        ((1, 7), "uint16", {"byteorder": ">"}, (1, 7)),
        ((6, 1), "float32", {"compression": "lzw"}, (6, 1)),
        ((6, 7), "bool", {}, (6, 7)),
        ((6, 7), "complex64", {}, (6, 7)),
        ((6, 7), "uint8", {"photometric": "miniswhite"}, (6, 7)),
        ((6, 7, 2), "uint8", GREY | {"extrasamples": ["unassalpha"]}, (6, 7)),
        ((6, 7, 4), "uint16", RGB, (6, 7)),
        ((6, 7, 3), "uint8", RGB | {"metadata": {"axes": "YXC"}}, (6, 7)),
        ((3, 6, 7), "float16", RGB | {"planarconfig": "separate"}, (6, 7)),
        ((6, 7, 5), "int16", GREY | {"planarconfig": "contig"}, (6, 7)),
        ((3, 6, 4), "int32", GREY, (3, 6, 4)),
        ((5, 6, 7, 3), "uint8", RGB | {"metadata": None}, (5, 6, 7)),
        ((2, 6, 7), "uint16", {"imagej": True, "metadata": {"axes": "CYX"}}, (6, 7)),
        ((2, 6, 7, 3), "uint8", {"imagej": True, "metadata": {"axes": "TYXS"}}, (2, 6, 7)),
    ],
)
def test_layouts_come_back(source, noise, rewrite, shape, dtype, options, axes):
    array = noise(shape) > 127 if dtype == "bool" else noise(shape, dtype)
    tifffile.imwrite(source, array, **options)
    signal = read(source)
    assert signal.description.shape == axes
    with tifffile.TiffFile(source) as before, tifffile.TiffFile(rewrite(signal, "a.tif")) as after:
        assert_array_equal(after.asarray(), array, strict=True)
        for name in ("shape", "photometric", "extrasamples"):
            assert getattr(after.pages[0], name) == getattr(before.pages[0], name)


@pytest.mark.parametrize("shape", [(3, 4, 5), (2, 3, 1, 5), (5, 1, 2), (2, 5, 6, 3), (5, 6, 1, 1)])
def test_an_array_keeps_its_axes(noise, rewrite, shape):
    signal = from_array(noise(shape, "float32"))
    assert_array_equal(read(rewrite(signal, "out.tif")).samples, signal.samples, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "miniswhite"},
        {"photometric": "palette", "colormap": np.arange(768, dtype="uint16").reshape(3, -1) * 85},
        {"extratags": [(274, "H", 1, 6)]},
        {"extratags": [(274, "H", 1, 7)]},
    ],
    ids=["white is zero", "palette", "turned", "turned and mirrored"],
)
def test_samples_are_what_a_viewer_shows(source, noise, options):
    tifffile.imwrite(source, noise((6, 7)), compression="zlib", **options)
    with Image.open(source) as image:
        shown = image.convert("RGB") if image.mode == "P" else image
        assert_array_equal(read(source).samples, np.atleast_3d(np.asarray(shown)))


def test_jpeg_compression_gives_rgb(source):
    tifffile.imwrite(source, np.full((16, 16, 3), (200, 30, 90), np.uint8), compression="jpeg")
    assert_allclose(read(source).samples[8, 8].astype(int), (200, 30, 90), atol=2)


def test_premultiplied_alpha_is_undone(source):
    pixels = np.array([[[10, 20, 51, 51], [0, 0, 0, 0]]], np.uint8)
    tifffile.imwrite(source, pixels, extrasamples=["assocalpha"], **RGB)
    assert read(source).samples.tolist() == [[[50, 100, 255, 51], [0, 0, 0, 0]]]


def test_a_grey_ramp_over_a_stack_keeps_its_indices(source, noise, rewrite):
    colormap = np.zeros((3, 256), np.uint16)
    colormap[:, :64] = np.arange(64) * 1040
    tifffile.imwrite(source, noise((5, 16, 16)) // 4, photometric="palette", colormap=colormap)
    signal = read(source)
    assert signal.description.cast(np.array([70.0])) == 63
    with tifffile.TiffFile(rewrite(signal, "out.tif")) as copy:
        assert_array_equal(copy.asarray(), tifffile.imread(source))
        assert_array_equal(copy.pages[0].colormap, colormap)


@pytest.mark.parametrize(
    "options",
    [
        {
            "imagej": True,
            "resolution": (4, 2),
            "metadata": {"axes": "TZCYX", "unit": "micron", "spacing": 3, "finterval": 1.5},
        },
        {
            "ome": True,
            "metadata": {
                "axes": "TZCYX",
                **{"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "TimeIncrement": 1.5},
                **{"PhysicalSizeZ": 3000, "PhysicalSizeZUnit": "nm"},
            },
        },
    ],
    ids=["ImageJ", "OME"],
)
def test_a_hyperstack_keeps_its_calibration(source, noise, rewrite, options):
    tifffile.imwrite(source, noise((2, 5, 2, 6, 7), "uint16"), **options)
    signal = read(source)
    assert (signal.description.channels, signal.description.time_axes) == (2, (0,))
    grid = Grid((2, 10, 12, 14), (0, -0.25, -0.25, -0.25), (1, 0.5, 0.5, 0.5))
    metadata = read(rewrite(signal, "out.tif", grid)).description.metadata
    assert_allclose(metadata["spacing"], [1.5, 1.5, 0.25, 0.125])
    assert (metadata["unit"], metadata["tiff"]) == ("um", signal.description.metadata["tiff"])


def test_appended_pages_stack_unless_their_sizes_differ(source, noise):
    pages = noise((3, 6, 7))
    for page in pages:
        tifffile.imwrite(source, page, append=True)
    tifffile.imwrite(source, pages[0, ::2, ::2], append=True, subfiletype=1)  # A thumbnail.
    assert_array_equal(read(source).samples[..., 0], pages)
    tifffile.imwrite(source, noise((5, 5)), append=True)
    with pytest.raises(UndulaError, match="different sizes"):
        read(source)


@pytest.mark.parametrize(
    "options",
    [
        {"metadata": None},
        {"metadata": None, "compression": "jpeg"},
        {"imagej": True},
        {"ome": True},
    ],
    ids=str,
)
def test_a_cut_off_stack_never_loses_pages_in_silence(source, noise, options):
    tifffile.imwrite(source, noise((5, 16, 16)), **options)
    whole, data = read(source).samples, source.read_bytes()
    for length in range(1, len(data), len(data) // 40):
        source.write_bytes(data[:length])
        try:
            samples = read(source).samples
        except UndulaError:
            continue
        assert_array_equal(samples, whole)


@pytest.mark.parametrize("bits", [6, 10, 12, 14])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite", "rgb"])
def test_packed_samples_keep_their_values_and_depth(source, noise, rewrite, bits, photometric):
    dtype = np.min_scalar_type(2**bits - 1)
    array = noise((6, 7, 3) if photometric == "rgb" else (6, 7), dtype) % 2**bits
    tifffile.imwrite(source, array, bitspersample=bits, photometric=photometric)
    signal = read(source)
    assert signal.description.cast(np.array([-3.0, 7e4])).tolist() == [0, 2**bits - 1]
    with tifffile.TiffFile(rewrite(signal, "out.tif")) as copy:
        assert_array_equal(copy.asarray(), array, strict=True)
        assert copy.pages[0].bitspersample == bits


def ome_sizes(size, unit):
    return {f"PhysicalSize{a}{k}": v for a in "XYZ" for k, v in (("", size), ("Unit", unit))}


@pytest.mark.parametrize(
    ("flavour", "given", "seconds", "micrometres"),
    [
        ("imagej", {"zunit": "nm", "spacing": 200, "tunit": "ms"}, 0.05, (0.2, 0.5, 0.5)),
        ("imagej", {"yunit": "mm", "tunit": "min"}, 3000, (1, 500, 0.5)),
        ("imagej", {"unit": "\\u00C5", "tunit": "\\u00B5sec"}, 5e-5, (1e-4, 5e-5, 5e-5)),
        ("imagej", {"unit": "Microns", "tunit": "hours"}, 180_000, (1, 0.5, 0.5)),
        ("ome", ome_sizes(500, "pm") | {"TimeIncrementUnit": "\u00b5s"}, 5e-5, (5e-4,) * 3),
        ("ome", ome_sizes(2, "\u00c5") | {"TimeIncrementUnit": "d"}, 4_320_000, (2e-4,) * 3),
        ("ome", ome_sizes(2, "in") | {"TimeIncrementUnit": "ns"}, 5e-8, (50_800,) * 3),
    ],
)
def test_every_unit_is_converted(source, noise, rewrite, flavour, given, seconds, micrometres):
    usual = {"unit": "um", "finterval": 50} if flavour == "imagej" else {"TimeIncrement": 50}
    options = {flavour: True, "resolution": (2, 2), "metadata": {"axes": "TZYX"} | usual | given}
    tifffile.imwrite(source, noise((2, 5, 6, 7)), **options)
    header = nibabel.load(rewrite(read(rewrite(read(source), "a.tif")), "b.nii")).header
    assert header.get_xyzt_units() == ("mm", "sec")
    assert_allclose(header.get_zooms(), [*np.divide(micrometres[::-1], 1000), seconds], rtol=1e-6)


@pytest.mark.parametrize("axes", ["YX", "ZYX", "TYX", "TZYX", "ZCYX", "TZCYX"])
def test_columns_run_along_x_in_a_scan(source, noise, rewrite, axes):
    whole = noise([n if a in axes else 1 for a, n in zip("TZCYX", (2, 5, 3, 6, 7), strict=True)])
    metadata = {"axes": axes, "unit": "mm", "spacing": 3}
    tifffile.imwrite(source, whole.squeeze(), imagej=True, resolution=(4, 2), metadata=metadata)
    path = rewrite(read(source), "out.nii")
    scan, expected = nibabel.load(path), whole.transpose(4, 3, 1, 0, 2)
    assert scan.shape == expected.shape[: scan.ndim]
    assert_array_equal(scan.get_fdata().squeeze(), expected.squeeze())
    assert_allclose(np.diag(scan.affine)[: 2 + ("Z" in axes)], [0.25, 0.5, 3][: 2 + ("Z" in axes)])
    with tifffile.TiffFile(rewrite(read(path), "back.tif")) as back:
        assert back.series[0].axes == axes
        assert_array_equal(back.asarray(), whole.squeeze())


@pytest.mark.parametrize("dtype", ["int16", "float64"])
def test_a_scan_becomes_a_calibrated_stack(tmp_path, noise, rewrite, dtype):
    image = nibabel.Nifti1Image(noise((7, 6, 5, 2), dtype), np.eye(4))
    image.header.set_zooms((1, 2, 3, 800))
    image.header.set_xyzt_units("mm", "msec")
    nibabel.save(image, tmp_path / "in.nii")
    copy = rewrite(read(tmp_path / "in.nii"), "out.tif")
    assert_array_equal(tifffile.imread(copy), image.get_fdata().T)
    header = nibabel.load(rewrite(read(copy), "back.nii")).header
    assert_allclose(header.get_zooms(), (1, 2, 3, 0.8), rtol=1e-6)


def test_a_picture_crosses_to_a_scan_and_back(noise, rewrite):
    signal = read(rewrite(from_array(noise((6, 7))), "in.png"))
    scan = rewrite(signal, "out.nii")
    assert nibabel.load(scan).shape == (7, 6)
    assert_array_equal(read(rewrite(read(scan), "back.png")).samples, signal.samples)
