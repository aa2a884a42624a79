"""What image formats share: orientation, bit depth, resolution, and what each can hold.

Pixels are upright, span the full range of their dtype, and have straight alpha.
"""

import io
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from undula.formats.axes import for_picture
from undula.signals.format import layout_of
from undula.signals.metadata import MILLIMETRES
from undula.signals.signal import Description, Grid, Levels, Signal, saturate


def picture(
    pixels: np.ndarray, metadata: dict[str, Any], orientation: object = 1, bits: int | None = None
) -> Signal:
    """A signal from decoded grey or colour pixels, with or without alpha, or CMYK.

    `bits` is their depth, if they do not fill their dtype.
    """
    samples, metadata = upright(np.atleast_3d(pixels), metadata, orientation)
    levels = None
    if bits and bits < 8 * samples.itemsize:
        levels = levels_of(bits, samples.dtype)
        samples = saturate(levels.value(samples), samples.dtype)
        metadata = metadata | {"bits": bits}
    channels = samples.shape[-1]
    description = Description(
        kind="image",
        shape=samples.shape[:2],
        channels=channels,
        channel_axis=2 if channels > 1 else None,
        dtype=samples.dtype.name,
        alpha=channels in (2, 4) and "cmyk" not in metadata,
        metadata=metadata,
        levels=levels,
    )
    return Signal(samples, description)


def writer(
    encode: Callable[[np.ndarray, Description, Grid], bytes], flags_range: bool = False
) -> Callable[[Path, np.ndarray, Description, Grid], None]:
    """Encode in memory and write from Python, since encoders can miss a full disk.

    Narrow-range samples are stretched, unless the format `flags_range`.
    """

    def write(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
        if description.metadata.get("narrow_range") and not flags_range:
            colours = samples.shape[-1] - description.alpha
            stretched = stretch(samples[..., :colours], 8 * samples.itemsize)
            samples = np.concatenate([stretched, samples[..., colours:]], axis=-1)
        path.write_bytes(encode(*for_picture(samples, description, grid)))

    return write


def saved(image: Any, kind: str, **options: Any) -> bytes:
    """The file that Pillow makes of an image."""
    encoded = io.BytesIO()
    image.save(encoded, kind, **options)
    return encoded.getvalue()


def stretch(samples: np.ndarray, bits: int) -> np.ndarray:
    """Narrow-range samples of `bits` bits at full range."""
    shades = (samples / 2 ** (bits - 8) - 16) / 219
    return saturate(shades.clip(0, 1) * (2**bits - 1), samples.dtype)


def upright(
    samples: np.ndarray, metadata: dict[str, Any], orientation: object
) -> tuple[np.ndarray, dict[str, Any]]:
    """Apply an EXIF orientation to samples (..., rows, columns, channels) and their spacing."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(-3, -2)
        if "spacing" in metadata:
            *others, rows, columns = metadata["spacing"]
            metadata = metadata | {"spacing": [*others, columns, rows]}
    if orientation in (3, 4, 7, 8):
        samples = np.flip(samples, -3)
    if orientation in (2, 3, 6, 7):
        samples = np.flip(samples, -2)
    return samples if isinstance(samples, np.memmap) else np.ascontiguousarray(samples), metadata


def levels_of(bits: int, dtype: np.dtype) -> Levels:
    """The values of `bits` bits, stretched over the range of an unsigned `dtype`."""
    return Levels(0, 2**bits - 1, np.iinfo(dtype).max / (2**bits - 1))


def narrow(samples: np.ndarray, bits: int) -> np.ndarray:
    """Full-range samples as numbers of `bits` bits."""
    if samples.dtype == bool:
        return samples * np.uint8(2**bits - 1)
    if bits == 8 * samples.itemsize:
        return samples
    return levels_of(bits, samples.dtype).nearest(samples).astype(samples.dtype)


def bits_of(description: Description) -> int:
    whole = 1 if description.dtype == "bool" else 8 * np.dtype(description.dtype).itemsize
    return description.metadata.get("bits", whole)


def straighten(samples: np.ndarray, opaque: float) -> np.ndarray:
    """Undo premultiplied alpha."""
    opacity = samples[..., -1:] / opaque
    colour = samples[..., :-1] / np.where(opacity > 0, opacity, 1)
    if samples.dtype.kind != "f":
        colour = colour.clip(max=opaque)
    return np.concatenate([saturate(colour, samples.dtype), samples[..., -1:]], axis=-1)


def has_alpha(description: Description) -> bool:
    """Whether an image file shows the last channel as opacity, as it does for bare arrays."""
    return description.alpha or (description.kind == "array" and description.channels in (2, 4))


def colour_metadata(icc: bytes | None, cicp: Sequence[int] | None = None) -> dict[str, Any]:
    metadata: dict[str, Any] = {"icc": b64encode(icc).decode()} if icc else {}
    # sRGB (1, 13) and "unspecified" (2) are what a viewer assumes anyway.
    if cicp and not (cicp[0] in (1, 2) and cicp[1] in (2, 13)):
        metadata["cicp"] = [int(cicp[0]), int(cicp[1])]
    return metadata


def icc_of(description: Description) -> bytes | None:
    return b64decode(description.metadata.get("icc", "")) or None


def spacing_metadata(resolution: Sequence[float], unit: str | None) -> dict[str, Any]:
    """The metadata for an (x, y) resolution in pixels a unit, if it says anything."""
    x, y = map(float, resolution)
    if not (0 < x < np.inf and 0 < y < np.inf) or (unit is None and x == y):
        return {}
    return {"spacing": [1 / y, 1 / x]} | ({"unit": unit} if unit else {})


def resolution_of(description: Description, grid: Grid, unit: str) -> tuple[float, float] | None:
    """Pixels a `unit` along (x, y) on `grid`. A bare pixel aspect is taken at 72 rows an inch."""
    spacing = description.spacing_on(grid)
    if spacing is None:
        return None
    y, x = spacing[-2:]
    own = description.metadata.get("unit")
    millimetres = MILLIMETRES[own] if own else MILLIMETRES["inch"] / 72 / y
    return MILLIMETRES[unit] / (x * millimetres), MILLIMETRES[unit] / (y * millimetres)


@dataclass(frozen=True)
class Capacity:
    """The pictures that a format holds, besides 8-bit grey and colour."""

    side: int
    bits: int = 8
    alpha: bool = True
    cmyk: bool = False

    def obstacle(self, description: Description, grid: Grid) -> str | None:
        dtype, cmyk = np.dtype(description.dtype), description.metadata.get("cmyk", False)
        if len(grid.shape) != 2:
            return layout_of(description)
        if dtype.kind not in "bu":
            return f"{dtype} samples"
        if bits_of(description) > self.bits:
            return f"{bits_of(description)} bits a sample"
        if has_alpha(description) and not self.alpha:
            return "an alpha channel"
        if cmyk and not self.cmyk:
            return "CMYK colour"
        if description.channels - has_alpha(description) not in ((4,) if cmyk else (1, 3)):
            return f"{description.channels} channels that are not grey or colour"
        if max(grid.shape) > self.side:
            return f"more than {self.side:,} pixels a side"
        return None
