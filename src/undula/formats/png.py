"""PNG. libpng codes the pixels, since Pillow cuts 16-bit colour to 8 bits."""

import struct
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Any

import numpy as np

from undula.formats import pictures
from undula.signals.metadata import PNG_COLOUR_CHUNKS
from undula.signals.signal import Description, Grid

CAPACITY = pictures.Capacity(side=1_000_000, bits=16)

_SIGNATURE_BYTES = 8
_HEADER_END = 33
_GREY = 0


def decode(data: bytes) -> tuple[np.ndarray, int | None, dict[str, Any]]:
    """The pixels, their depth if it is under 8 bits, and the colour chunks as metadata.

    A palette becomes colour, and a transparent colour becomes alpha.
    """
    import imagecodecs

    chunks = dict(_chunks(data))
    pixels = imagecodecs.png_decode(data)
    metadata = pictures.colour_metadata(None, chunks.get("cICP"))
    if chunks.get("cICP", b"")[3:] == b"\0":
        metadata |= {"cicp": list(chunks["cICP"][:2]), "narrow_range": True}
    if kept := {n: b64encode(chunks[n]).decode() for n in PNG_COLOUR_CHUNKS if n in chunks}:
        metadata["png"] = kept
    bits, colour_type = chunks["IHDR"][8:10]
    if bits < 8 and colour_type == _GREY and pixels.ndim == 2:
        return pixels >> (8 - bits), bits, metadata
    return pixels, None, metadata


def encode(samples: np.ndarray, description: Description, grid: Grid) -> bytes:
    import imagecodecs

    bits = pictures.bits_of(description)
    if bits not in (1, 2, 4) or description.channels > 1:
        bits = 8 * samples.itemsize
    pixels = pictures.narrow(samples, bits)
    if bits < 8:
        # PNG filters work on bytes, so packed rows encode as a narrower 8-bit image would.
        planes = np.unpackbits(pixels, axis=-1)[..., -bits:]
        pixels = np.packbits(planes.reshape(len(pixels), -1), axis=-1)
    # The encoder wants plain strides even on axes of length 1, which only a copy ensures.
    data = bytes(imagecodecs.png_encode(pixels.copy()))
    _, encoded_header = next(_chunks(data))
    header = struct.pack(">IIB", grid.shape[1], grid.shape[0], bits) + encoded_header[9:]
    parts = [data[:_SIGNATURE_BYTES]]
    for name, body in {"IHDR": header, **_appearance(description, grid)}.items():
        named = name.encode() + body
        parts += [struct.pack(">I", len(body)), named, struct.pack(">I", zlib.crc32(named))]
    return b"".join([*parts, data[_HEADER_END:]])


def _chunks(data: bytes) -> Iterator[tuple[str, bytes]]:
    start, name = _SIGNATURE_BYTES, b""
    while name != b"IEND":
        length, name = struct.unpack(">I4s", data[start : start + 8].ljust(8))
        if start + length + 12 > len(data):
            raise EOFError("it ends early")
        yield name.decode("latin-1"), data[start + 8 : start + 8 + length]
        start += length + 12


def _appearance(description: Description, grid: Grid) -> dict[str, bytes]:
    """The chunks that tell a viewer the colours and the size of the pixels."""
    metadata = description.metadata
    chunks = {name: b64decode(body) for name, body in metadata.get("png", {}).items()}
    if icc := pictures.icc_of(description):
        chunks["iCCP"] = b"ICC profile\0\0" + zlib.compress(icc)
    if "cicp" in metadata:
        chunks["cICP"] = bytes([*metadata["cicp"], 0, not metadata.get("narrow_range")])  # RGB.
    if resolution := pictures.resolution_of(description, grid, "m"):
        if "unit" not in metadata:
            resolution = (resolution[0] / resolution[1] * 100_000, 100_000)
        x, y = (min(max(round(pixels), 1), 2**31 - 1) for pixels in resolution)
        chunks["pHYs"] = struct.pack(">IIB", x, y, "unit" in metadata)
    return chunks
