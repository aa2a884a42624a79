"""The single pictures that Pillow knows: PNG, JPEG, WebP, AVIF and BMP.

They share one reader, so a download that is named .jpg but holds WebP opens too.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from undula.errors import UndulaError
from undula.formats import avif, pictures, png
from undula.formats.pictures import Capacity
from undula.signals.format import Format
from undula.signals.limits import check_input_size
from undula.signals.signal import Description, Grid, Signal

if TYPE_CHECKING:
    from PIL import Image

JPEG_QUALITY = 98

_DEEP_DECODERS = {"PNG": png.decode, "AVIF": avif.decode}


def _read(path: Path, channel_axis: int | None) -> Signal:
    from PIL import ExifTags, Image

    try:
        image = Image.open(path, formats=("PNG", "JPEG", "WEBP", "AVIF", "BMP"))
    except Image.DecompressionBombError as error:
        raise UndulaError(
            f"{path} has more than {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels; "
            "crop it, or save it as TIFF."
        ) from error
    except Image.UnidentifiedImageError as error:
        raise ValueError("it has no valid image header") from error
    with image:
        check_input_size(image.size[::-1], len(image.getbands()), path)
        # The further frames of a camera's JPEG (MPO) are previews, gain maps and depth maps.
        if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
            raise UndulaError(
                f"{path} is an animation; save one frame, or all of them as a multi-page TIFF."
            )
        if decode := _DEEP_DECODERS.get(image.format or ""):
            pixels, bits, metadata = decode(path.read_bytes())
        else:
            pixels, bits, metadata = _decode(image)
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        metadata |= pictures.colour_metadata(image.info.get("icc_profile"))
        if "dpi" in image.info:
            metadata |= pictures.spacing_metadata(image.info["dpi"], "inch")
        elif aspect := image.info.get("aspect") or image.info.get("jfif_density"):
            metadata |= pictures.spacing_metadata(aspect, None)
    return pictures.picture(pixels, metadata, orientation, bits)


def _decode(image: "Image.Image") -> tuple[np.ndarray, int | None, dict[str, Any]]:
    if image.mode == "1":
        return np.array(image.convert("L")) >> 7, 1, {}
    pixels = np.array(image.convert("RGB") if image.mode == "P" else image)
    return pixels, None, {"cmyk": True} if image.mode == "CMYK" else {}


def _to_pillow(samples: np.ndarray, description: Description) -> "Image.Image":
    from PIL import Image

    rows, columns, channels = samples.shape
    cmyk = description.metadata.get("cmyk")
    mode = "CMYK" if cmyk else ("L", "LA", "RGB", "RGBA")[channels - 1]
    return Image.frombytes(mode, (columns, rows), pictures.narrow(samples, 8).tobytes())


def _jpeg(samples: np.ndarray, description: Description, grid: Grid) -> bytes:
    dpi = pictures.resolution_of(description, grid, "inch") or (0, 0)
    return pictures.saved(
        _to_pillow(samples, description),
        "JPEG",
        quality=JPEG_QUALITY,
        subsampling="4:4:4",
        icc_profile=pictures.icc_of(description),
        dpi=dpi if max(dpi) <= 0xFFFF else (0, 0),  # JFIF has 16 bits for it; 0 means unknown.
    )


def _webp(samples: np.ndarray, description: Description, grid: Grid) -> bytes:
    # `exact` keeps the colour under clear pixels.
    image, icc = _to_pillow(samples, description), pictures.icc_of(description)
    return pictures.saved(image, "WEBP", lossless=True, exact=True, icc_profile=icc)


def _bmp(samples: np.ndarray, description: Description, grid: Grid) -> bytes:
    image = _to_pillow(samples, description)
    if image.mode == "L" and pictures.bits_of(description) == 1:
        image = image.convert("1")
    return pictures.saved(
        image, "BMP", dpi=pictures.resolution_of(description, grid, "inch") or (0, 0)
    )


def _format(name: str, encode: Any, obstacle: Any, *keeps: str) -> Format:
    return Format(name, _read, pictures.writer(encode, flags_range=name == "PNG"), obstacle, keeps)


PNG = _format("PNG", png.encode, png.CAPACITY.obstacle, "icc", "cicp", "png", "spacing")
JPEG = _format("JPEG", _jpeg, Capacity(65_500, alpha=False, cmyk=True).obstacle, "icc", "spacing")
WEBP = _format("WebP", _webp, Capacity(16_383).obstacle, "icc")
AVIF = _format("AVIF", avif.encode, avif.obstacle, "icc", "cicp")
BMP = _format("BMP", _bmp, Capacity(32_767, alpha=False).obstacle, "spacing")
