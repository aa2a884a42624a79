import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageCms, ImageOps

from undula.errors import UndulaError
from undula.formats import heic
from undula.signals import Grid, check_writable, from_array, read

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def raw_png(width, height, bits, rows, **extra):
    """A grey PNG from packed rows."""
    chunks = {
        b"IHDR": struct.pack(">IIB4x", width, height, bits),
        **{name.encode(): body for name, body in extra.items()},
        b"IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks.items()
    )


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("shape", [(1, 7), (5, 1), (5, 7, 2), (1, 7, 3), (5, 7, 4)])
def test_png_keeps_depth_and_alpha(tmp_path, noise, rewrite, shape, dtype):
    pixels = noise(shape, dtype)
    (tmp_path / "été 1.PNG").write_bytes(imagecodecs.png_encode(pixels))
    signal = read(tmp_path / "été 1.PNG")
    assert signal.description.alpha == (shape[2:] in ((2,), (4,)))
    copy = imagecodecs.png_decode(rewrite(signal, "été 2.PNG").read_bytes())
    assert_array_equal(copy, pixels, strict=True)


@pytest.mark.parametrize(
    ("bits", "row", "grey"),
    [(1, b"\xa0", [255, 0, 255]), (2, b"\x6c", [85, 170, 255]), (4, b"\x1f\x20", [17, 255, 34])],
)
def test_shallow_grey_spans_the_range_and_stays_shallow(tmp_path, rewrite, bits, row, grey):
    (tmp_path / "in.png").write_bytes(raw_png(3, 2, bits, [row, row]))
    signal = read(tmp_path / "in.png")
    assert signal.samples[1, :, 0].tolist() == grey
    assert_array_equal(signal.description.cast(signal.samples - 5.0), signal.samples)
    copy = rewrite(signal, "out.png").read_bytes()
    assert (copy[24], imagecodecs.png_decode(copy).tolist()) == (bits, [grey, grey])


@pytest.mark.parametrize(("name", "options"), [("a.png", {"transparency": 0}), ("a.bmp", {})])
def test_a_palette_becomes_colour(tmp_path, noise, name, options):
    Image.fromarray(noise((6, 5, 3))).quantize(7).save(tmp_path / name, **options)
    with Image.open(tmp_path / name) as image:
        expected = image.convert("RGBA" if options else "RGB")
    assert_array_equal(read(tmp_path / name).samples, expected)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied(tmp_path, noise, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"in{suffix}"
    Image.fromarray(noise((4, 6, 3))).save(path, exif=exif, quality=100, subsampling="4:4:4")
    with Image.open(path) as image:
        assert_allclose(read(path).samples.astype(int), ImageOps.exif_transpose(image), atol=2)


def test_location_is_left_behind_and_resolution_turns_with_the_picture(tmp_path, noise):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (48.0, 51.0, 30.0)}
    image = Image.fromarray(noise((4, 6, 3)))
    image.save(tmp_path / "in.jpg", exif=exif, xmp=b"<place/>", comment="home", dpi=(100, 200))
    metadata = read(tmp_path / "in.jpg").description.metadata
    assert metadata == {"spacing": [1 / 100, 1 / 200], "unit": "inch"}


@pytest.mark.parametrize("suffix", [".png", ".webp", ".avif", ".heic", ".tif"])
def test_profile_and_alpha_cross_formats(tmp_path, noise, rewrite, suffix):
    if suffix == ".heic":
        pytest.importorskip("pillow_heif")
    pixels = noise((16, 24, 4))
    pixels[:4, :, 3], pixels[-4:, :, 3] = 0, 255
    Image.fromarray(pixels).save(tmp_path / "in.png", icc_profile=PROFILE)
    signal = read(tmp_path / "in.png")
    copy = read(rewrite(signal, f"out{suffix}"))
    assert copy.description.alpha
    assert copy.description.metadata["icc"] == signal.description.metadata["icc"]
    assert_array_equal(copy.samples[..., 3], pixels[..., 3])
    assert_allclose(copy.samples.astype(int), pixels, atol=3 * (suffix in (".avif", ".heic")))


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_cmyk_stays_cmyk(tmp_path, rewrite, suffix):
    Image.new("CMYK", (8, 8), (10, 80, 160, 240)).save(tmp_path / "in.jpg", quality=100)
    signal = read(tmp_path / "in.jpg")
    with Image.open(rewrite(signal, f"out{suffix}")) as copy:
        assert copy.mode == "CMYK"
        assert_allclose(copy.getpixel((3, 3)), (10, 80, 160, 240), atol=1)
    with pytest.raises(UndulaError, match=r"CMYK colour; use \.jpg, \.tif"):
        rewrite(signal, "out.png")


@pytest.mark.parametrize("suffix", [".avif", ".heic"])
@pytest.mark.parametrize(("bits", "shape"), [(10, (16, 24, 3)), (12, (16, 24, 4)), (10, (16, 24))])
def test_deep_photos_keep_depth_and_colour_space(tmp_path, noise, rewrite, suffix, bits, shape):
    if suffix == ".heic":
        pytest.importorskip("pillow_heif")
    pixels = noise(shape, "uint16") >> (16 - bits)
    data = imagecodecs.avif_encode(pixels, 100, bitspersample=bits, primaries=9, transfer=16)
    (tmp_path / "in.avif").write_bytes(data)
    signal = read(tmp_path / "in.avif")
    step = 65535 / (2**bits - 1)
    assert_allclose(signal.samples, np.atleast_3d(pixels) * step, atol=0.5)
    copy = read(rewrite(signal, f"out{suffix}"))
    assert copy.description.metadata == {"bits": bits, "cicp": [9, 16]}
    assert_allclose(copy.samples / step, signal.samples / step, atol=2.1 * (suffix == ".heic"))
    assert read(rewrite(signal, "out.png")).description.metadata == {"cicp": [9, 16]}


def test_gamma_and_pixel_aspect_are_kept_or_reported(tmp_path, rewrite):
    chunks = {"gAMA": struct.pack(">I", 35_000), "pHYs": struct.pack(">IIB", 1, 4, 0)}
    (tmp_path / "in.png").write_bytes(raw_png(2, 8, 8, [b"ab"] * 8, **chunks))
    signal = read(tmp_path / "in.png")
    with Image.open(rewrite(signal, "out.png")) as copy:
        assert (copy.info["gamma"], np.divide(*copy.info["aspect"])) == (0.35, 0.25)
    assert "gamma" in check_writable(tmp_path / "out.jpg", signal.description, (8, 2))


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif"])
def test_a_rescaled_picture_prints_at_the_same_size(tmp_path, noise, rewrite, suffix):
    Image.fromarray(noise((4, 6))).save(tmp_path / "in.jpg", dpi=(300, 150))
    grid = Grid((8, 18), (-1 / 4, -1 / 3), (1 / 2, 1 / 3))
    with Image.open(rewrite(read(tmp_path / "in.jpg"), f"out{suffix}", grid)) as copy:
        assert_allclose(np.array(copy.info["dpi"], float), (900, 300), atol=0.1)


@pytest.mark.parametrize("suffix", [".png", ".webp", ".avif", ".bmp", ".tif"])
def test_an_array_is_written_as_a_picture(noise, rewrite, suffix):
    array = noise((3, 1, 7))
    with Image.open(rewrite(from_array(array, channel_axis=0), f"rgb{suffix}")) as copy:
        assert_array_equal(copy, array.transpose(1, 2, 0))
    for shape in ((1, 1), (1, 6), (6, 1)):
        thin = from_array(noise(shape))
        assert_array_equal(read(rewrite(thin, f"thin{suffix}")).samples[..., :1], thin.samples)
    mask = noise((5, 9)) > 127
    with Image.open(rewrite(from_array(mask), f"mask{suffix}")) as copy:
        assert_array_equal(copy.convert("L"), mask * 255)


@pytest.mark.parametrize("suffix", [".png", ".webp", ".avif"])
def test_an_animation_is_refused(tmp_path, noise, suffix):
    first, second = (Image.fromarray(noise((8, 8, 3))) for _ in range(2))
    first.save(tmp_path / f"in{suffix}", save_all=True, append_images=[second])
    with pytest.raises(UndulaError, match="animation"):
        read(tmp_path / f"in{suffix}")


def test_a_misnamed_download_opens(tmp_path, noise):
    pixels = noise((4, 6, 3))
    Image.fromarray(pixels).save(tmp_path / "in.jpg", "WEBP", lossless=True)
    assert_array_equal(read(tmp_path / "in.jpg").samples, pixels)


def test_a_huge_picture_is_refused_from_its_header(tmp_path):
    (tmp_path / "in.png").write_bytes(raw_png(100_000, 100_000, 8, []))
    with pytest.raises(UndulaError, match=r"more than [\d,]+ pixels"):
        read(tmp_path / "in.png")


def test_heic_without_its_extra_says_how_to_get_it(tmp_path, monkeypatch, noise, rewrite):
    monkeypatch.setattr(heic, "find_spec", lambda name: None)
    (tmp_path / "in.heic").write_bytes(b"ftyp")
    with pytest.raises(UndulaError, match="pillow-heif"):
        read(tmp_path / "in.heic")
    with pytest.raises(UndulaError, match="pillow-heif"):
        rewrite(from_array(noise((4, 4))), "out.heic")


@pytest.mark.parametrize("transfer", [1, 13])
def test_narrow_range_is_flagged_or_stretched(tmp_path, rewrite, transfer):
    flags = bytes([1, transfer, 0, 0])
    rows = [bytes([16] * 8 + [235] * 8)] * 8
    (tmp_path / "in.png").write_bytes(raw_png(16, 8, 8, rows, cICP=flags))
    signal = read(tmp_path / "in.png")
    copy = rewrite(signal, "out.png")
    assert b"cICP" + flags in copy.read_bytes()
    assert_allclose(read(copy).samples, signal.samples)
    for name in ("out.avif", "out.webp", "out.jpg", "out.bmp"):
        assert read(rewrite(signal, name)).samples[0, [0, -1], 0].tolist() == [0, 255]


@pytest.mark.parametrize("mode", ["L", "LA", "RGB"])
@pytest.mark.parametrize("suffix", [".avif", ".heic"])
def test_a_narrow_range_photo_is_read_as_it_is_shown(tmp_path, mode, suffix):
    shades = np.repeat(np.uint8([0, 128, 255]), 64 * 32).reshape(-1, 64)
    image, path = Image.fromarray(shades).convert(mode), tmp_path / f"in{suffix}"
    if suffix == ".avif":
        chroma = "4:4:4" if mode == "RGB" else "4:0:0"
        image.save(path, quality=100, range="limited", subsampling=chroma)
    else:
        if mode != "RGB":  # libheif stores grey as it is given.
            image = Image.fromarray(np.uint8(16.5 + shades / 255 * 219)).convert(mode)
        pytest.importorskip("pillow_heif").from_pillow(image).save(
            path, quality=-1, matrix_coefficients=6, full_range_flag=0
        )
    assert_allclose(read(path).samples[16::32, 0, 0].astype(int), [0, 128, 255], atol=2)
