"""HEIC, through pillow-heif: an extra, because its wheels are under the GPL."""

import io
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from undula.errors import UndulaError
from undula.formats import pictures
from undula.signals.format import Format
from undula.signals.limits import check_input_size
from undula.signals.signal import Description, Grid, Signal

_CAPACITY = pictures.Capacity(side=16_384, bits=12)
_INSTALL = "pip install pillow-heif"


def _read(path: Path, channel_axis: int | None) -> Signal:
    if find_spec("pillow_heif") is None:
        raise UndulaError(f"{path} needs the HEIC extra; install it with: {_INSTALL}.")
    import pillow_heif

    file = pillow_heif.open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    if len(file) > 1:
        raise UndulaError(f"{path} holds {len(file)} images; export the one to fit.")
    check_input_size(file.size[::-1], 3 + file.has_alpha, path)
    pixels, bits = np.array(file), file.info["bit_depth"]  # libheif has turned them upright.
    pixels, nclx = np.atleast_3d(pixels), file.info.get("nclx_profile")
    if nclx and not nclx["full_range_flag"] and "chroma" not in file.info:
        colours = pixels[..., : pixels.shape[-1] - file.has_alpha]  # libheif leaves grey narrow.
        colours[:] = pictures.stretch(colours, bits)
    if file.premultiplied_alpha:
        pixels = pictures.straighten(pixels, 2**bits - 1)
    cicp = (nclx["color_primaries"], nclx["transfer_characteristics"]) if nclx else None
    metadata = pictures.colour_metadata(file.info.get("icc_profile"), cicp)
    return pictures.picture(pixels, metadata, bits=bits)


def _encode(samples: np.ndarray, description: Description, grid: Grid) -> bytes:
    import pillow_heif

    bits = max(pictures.bits_of(description), 8)
    pixels = pictures.narrow(samples, bits)
    if description.channels == 2:
        pixels = pixels[..., [0, 0, 0, 1]]
    mode = {1: "L", 3: "RGB", 4: "RGBA"}[pixels.shape[-1]]
    if bits > 8:  # pillow-heif takes deep samples in the top bits of 16.
        mode, pixels = f"{mode};16", pixels << (16 - bits)
    primaries, transfer = description.metadata.get("cicp", (1, 13))
    encoded = io.BytesIO()
    pillow_heif.encode(
        mode,
        (grid.shape[1], grid.shape[0]),
        pixels.tobytes(),
        encoded,
        quality=-1,  # Lossless, but for rounding to YCbCr.
        chroma=444,
        bit_depth=bits,
        icc_profile=pictures.icc_of(description),
        color_primaries=primaries,
        transfer_characteristics=transfer,
    )
    return encoded.getvalue()


def _obstacle(description: Description, grid: Grid) -> str | None:
    if find_spec("pillow_heif") is None:
        return f"anything until its extra is installed ({_INSTALL})"
    return _CAPACITY.obstacle(description, grid)


HEIC = Format("HEIC", _read, pictures.writer(_encode), _obstacle, ("icc", "cicp"))
