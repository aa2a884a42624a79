"""AVIF. libavif codes the pixels through imagecodecs, since Pillow cuts 10 and 12 bits to 8."""

import struct
from typing import Any

import numpy as np

from undula.formats import pictures
from undula.signals.signal import Description, Grid

_CAPACITY = pictures.Capacity(side=32_768, bits=12)
_TWELVE_BIT = 0x20


def decode(data: bytes) -> tuple[np.ndarray, int | None, dict[str, Any]]:
    """The pixels, their depth if it is over 8 bits, and the colour space as metadata."""
    import imagecodecs

    pixels = imagecodecs.avif_decode(data)
    # Neither binding reports the depth or the colour space, which are in these two boxes.
    flags = data[data.index(b"av1C") + 6]
    bits = None if pixels.dtype == np.uint8 else 12 if flags & _TWELVE_BIT else 10
    box = data.find(b"colrnclx")
    cicp = struct.unpack_from(">HH", data, box + 8) if box >= 0 else None
    return pixels, bits, pictures.colour_metadata(None, cicp)


def obstacle(description: Description, grid: Grid) -> str | None:
    found = _CAPACITY.obstacle(description, grid)
    if not found and pictures.bits_of(description) > 8 and "icc" in description.metadata:
        return "a colour profile with more than 8 bits a sample"
    return found


def encode(samples: np.ndarray, description: Description, grid: Grid) -> bytes:
    import imagecodecs
    from PIL import Image

    bits = max(pictures.bits_of(description), 8)
    pixels = np.ascontiguousarray(pictures.narrow(samples, bits))
    if description.channels == 1:
        pixels = pixels[..., 0]
    if icc := pictures.icc_of(description):  # Only Pillow can embed one.
        chroma = "4:0:0" if description.channels < 3 else "4:4:4"
        image = Image.fromarray(pixels)
        return pictures.saved(image, "AVIF", quality=100, subsampling=chroma, icc_profile=icc)
    primaries, transfer = description.metadata.get("cicp", (1, 13))
    return bytes(
        imagecodecs.avif_encode(
            pixels, level=100, speed=8, bitspersample=bits, primaries=primaries, transfer=transfer
        )
    )
