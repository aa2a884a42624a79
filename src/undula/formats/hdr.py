"""Pictures of linear light: OpenEXR and Radiance HDR. EXR's colours stay premultiplied."""

import io
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from undula.errors import UndulaError
from undula.formats.axes import for_picture
from undula.formats.extras import require
from undula.signals.format import Format, layout_of
from undula.signals.limits import check_input_size
from undula.signals.signal import Description, Grid, Signal, saturate

_FORMAT = b"FORMAT=32-bit_rle_rgbe\n\n"
_USUAL = {1: "Y", 2: "YA", 3: "RGB", 4: "RGBA"}


def _light(samples: np.ndarray, metadata: dict[str, Any], colours: bool = True) -> Signal:
    channels = samples.shape[-1]
    metadata = metadata | {"light": colours, "nonnegative": not (samples < 0).any()}
    description = Description(
        kind="image" if colours else "array",
        shape=samples.shape[:2],
        channels=channels,
        channel_axis=2 if channels > 1 else None,
        dtype=samples.dtype.name,
        metadata=metadata,
    )
    return Signal(samples, description)


@contextmanager
def _muted() -> Iterator[None]:
    """OpenEXR prints what is wrong with a file, from C too, besides failing."""
    with tempfile.TemporaryFile() as sink, redirect_stdout(io.StringIO()):
        saved = os.dup(2)
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


@_muted()
def _read_exr(path: Path, channel_axis: int | None) -> Signal:
    exr = require("OpenEXR", "exr", path)
    parts = exr.File(str(path), header_only=True).parts
    header = parts[0].header
    if len(parts) > 1 or "deep" in str(header.get("type")):
        raise UndulaError(f"{path} is deep or has several parts; save one flat image.")
    (left, top), (right, bottom) = (corner.tolist() for corner in header["dataWindow"])
    check_input_size((bottom - top + 1, right - left + 1), len(header["channels"]), path)
    if any(each.xSampling * each.ySampling > 1 for each in header["channels"]):
        raise UndulaError(f"{path} has subsampled chroma; save it as RGB.")
    file = exr.File(str(path), separate_channels=True)
    if not file.parts:
        raise ValueError("its pixels do not decode")
    planes = {name: channel.pixels for name, channel in file.channels().items()}
    names = [*(name for name in "RGBYA" if name in planes)]
    names += sorted(planes.keys() - names)
    display = np.concatenate(header["displayWindow"]).tolist()
    metadata: dict[str, Any] = {"exr": {"channels": names, "origin": [left, top]}}
    metadata["exr"]["display"] = display
    if "chromaticities" in header:
        metadata["chromaticities"] = list(map(float, header["chromaticities"]))
    if (aspect := float(header["pixelAspectRatio"])) != 1:
        metadata["spacing"] = [1.0, aspect]
    samples = np.stack([planes[name] for name in names], -1)
    return _light(samples, metadata, "".join(names) in _USUAL.values())


def _write_exr(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
    exr = require("OpenEXR", "exr", path.name)
    samples, description, grid = for_picture(samples, description, grid)
    source, metadata = description.metadata.get("exr", {}), description.metadata
    header = {"compression": exr.ZIP_COMPRESSION, "type": exr.scanlineimage}
    if {"origin", "display"} <= source.keys():
        step = np.array(grid.step[::-1])
        corner = np.rint((np.add(source["origin"], grid.origin[::-1]) + 0.5) / step - 0.5)
        low, high = np.rint((np.reshape(source["display"], (2, 2)) + np.array([[0], [1]])) / step)
        windows = {"data": (corner, corner + grid.shape[::-1]), "display": (low, high)}
        for name, (start, stop) in windows.items():
            header[f"{name}Window"] = start.astype("i4"), np.maximum(stop - 1, start).astype("i4")
    if "chromaticities" in metadata:
        header["chromaticities"] = tuple(map(float, metadata["chromaticities"]))
    if spacing := description.spacing_on(grid):
        header["pixelAspectRatio"] = spacing[1] / spacing[0]
    if description.alpha:
        samples = np.concatenate([samples[..., :-1] * samples[..., -1:], samples[..., -1:]], -1)
    if samples.dtype == np.float64:
        samples = saturate(samples, np.dtype(np.float32))
    names = source.get("channels") or _USUAL[description.channels]
    planes = dict(zip(names, np.moveaxis(samples, -1, 0).copy(), strict=True))
    exr.File(header, planes).write(encoded := io.BytesIO())
    path.write_bytes(encoded.getvalue())


def _exr_obstacle(description: Description, grid: Grid) -> str | None:
    return None if "exr" in description.metadata else _obstacle(description, grid, tuple(_USUAL))


def _obstacle(
    description: Description, grid: Grid, channels: tuple[int, ...] = (1, 3)
) -> str | None:
    if len(grid.shape) != 2:
        return layout_of(description)
    if np.dtype(description.dtype).kind != "f":
        return f"{description.dtype} samples"
    return None if description.channels in channels else f"{description.channels} channels"


def _read_radiance(path: Path, channel_axis: int | None) -> Signal:
    import imagecodecs

    data = path.read_bytes()
    text, _, rest = data.partition(b"\n\n")
    size = re.match(rb"-Y (\d+) \+X (\d+)\n", rest)
    if not text.startswith(b"#?") or b"xyze" in text or not size:
        raise ValueError("it has no header for RGBE rows from the top")
    check_input_size((int(size[1]), int(size[2])), 3, path)
    metadata: dict[str, Any] = {}
    if exposures := re.findall(rb"^EXPOSURE=(.+)", text, re.MULTILINE):
        metadata["exposure"] = float(np.prod(list(map(float, exposures))))
    primaries = re.search(rb"^PRIMARIES=(.+)", text, re.MULTILINE)
    if primaries and any(values := list(map(float, primaries[1].split()))):
        metadata["chromaticities"] = values
    return _light(imagecodecs.rgbe_decode(b"#?RADIANCE\n" + _FORMAT + rest), metadata)


def _write_radiance(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
    import imagecodecs

    samples, description, grid = for_picture(samples, description, grid)
    if not (samples >= 0).all():
        raise ValueError("it holds no negative or missing values")
    colours = np.broadcast_to(samples, (*grid.shape, 3)).astype(np.float32, order="C")
    # The encoder cuts each mantissa down, so half of its step is added first.
    largest = colours.max(-1, keepdims=True)
    colours += np.ldexp(largest > 0, np.frexp(largest)[1] - 9, dtype=np.float32)
    lines = ["#?RADIANCE"]
    for key, name in {"exposure": "EXPOSURE", "chromaticities": "PRIMARIES"}.items():
        if key in description.metadata:
            lines.append(f"{name}={' '.join(map(str, np.ravel(description.metadata[key])))}")
    rows = bytes(imagecodecs.rgbe_encode(colours, header=True)).partition(b"\n\n")[2]
    path.write_bytes("\n".join(lines).encode() + b"\n" + _FORMAT + rows)


EXR = Format("EXR", _read_exr, _write_exr, _exr_obstacle, ("chromaticities",))
RADIANCE = Format(
    "Radiance HDR", _read_radiance, _write_radiance, _obstacle, ("chromaticities", "exposure")
)
