"""Every kind of file, chosen by extension. A format is imported when it is first used."""

import tempfile
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from undula.errors import UndulaError, explaining, reading
from undula.files import replacing, reserve, writing
from undula.signals import arrays
from undula.signals.format import Format, quietly
from undula.signals.limits import check_output_size
from undula.signals.signal import Description, Grid, Signal, check_samples
from undula.signals.windows import Windowed, blocks, is_large

_PICTURES = {
    ".png": "undula.formats.photos:PNG",
    **dict.fromkeys((".jpg", ".jpeg", ".jfif"), "undula.formats.photos:JPEG"),
    ".webp": "undula.formats.photos:WEBP",
    ".avif": "undula.formats.photos:AVIF",
    ".bmp": "undula.formats.photos:BMP",
    **dict.fromkeys((".heic", ".heif", ".hif"), "undula.formats.heic:HEIC"),
    **dict.fromkeys((".tif", ".tiff"), "undula.formats.tiff:TIFF"),
}
_FORMATS: dict[str, str | Format] = {
    **_PICTURES,
    **dict.fromkeys((".nii.gz", ".nii"), "undula.formats.nifti:NIFTI"),
    ".wav": "undula.formats.sound:WAV",
    ".flac": "undula.formats.sound:FLAC",
    ".npy": "undula.formats.npy:NPY",
    ".npz": "undula.formats.npy:NPZ",
}
SUFFIXES, PICTURE_SUFFIXES = tuple(_FORMATS), tuple(_PICTURES)
"""The extensions of Undula's own formats, and of those that hold pictures, in lower case."""

# The metadata that changes how a file is shown or played, as a user would call it.
_NOTABLE = {
    "icc": "colour profile",
    "cicp": "colour space",
    "png": "gamma and chromaticities",
    "colormap": "colour table",
    "nifti": "affine",
    "spacing": "sample spacing",
    "rate": "sample rate",
    "channel_mask": "speaker positions",
    "geo": "georeferencing",
    "bands": "scale, offset and unit",
    "fill_value": "declared fill value",
    "masked": "mask",
}


def register_format(format: str | Format, *suffixes: str) -> None:
    """Use a `Format`, or the one named as "module:NAME", for `suffixes`, the usual one first.

    The suffix "/" stands for a folder with no known extension.
    """
    _FORMATS.update(dict.fromkeys(map(str.lower, suffixes), format))


def is_folder_format(path: Path) -> bool:
    """Whether the extension names a format whose outputs are folders."""
    return bool((format := _format(_suffix(path))) and format.folder)


def stem(path: Path) -> str:
    """The file's name without its extension: "scan" for "scan.NII.GZ"."""
    suffix = _suffix(path)
    return path.name[: -len(suffix)] if suffix else path.stem


def read(
    path: Path, channel_axis: int | None = None, *, masked: bool = False, whole: bool = True
) -> Signal:
    """Read a signal, upright and in real units. Only arrays need `channel_axis`.

    With `masked`, any values pass: the caller checks those that its mask leaves. Unless they
    are wanted `whole`, the samples of a large file may be `Windowed`.
    """
    format = _format(_suffix(path) or "/" * path.is_dir())
    name = format.name if format else "a signal"
    guard = reading(path, name)
    if format and format.folder and path.is_dir():
        guard = explaining(f"{path} cannot be read as {name}", "check that it is whole")
    with guard, quietly():
        if format is None:
            raise UndulaError(
                f"{path} is not a kind of file that Undula reads; give {_either(tuple(_FORMATS))}."
            )
        signal = format.read(path, channel_axis)
        # A damaged header must fail now, not when the fitted field is loaded.
        Description.from_json(signal.description.to_json())
    own, axes = signal.description.channel_axis, signal.samples.ndim
    if channel_axis is not None and (own is None or channel_axis not in (own, own - axes)):
        raise UndulaError(
            f"{path} says where its channels are; leave out --channel-axis, which is for arrays."
        )
    if not masked:
        check_samples(signal.samples, path)
    if whole and not np.ma.isMaskedArray(signal.samples):
        return Signal(np.asarray(signal.samples, signal.description.dtype), signal.description)
    return signal


def check_writable(
    path: Path, description: Description, shape: tuple[int, ...] | Grid
) -> str | None:
    """Refuse a format that cannot hold the samples, naming those that can. Touches no file.

    Returns a sentence for the user if the samples fit but some metadata has no place, as when a
    scan goes to `.npy`. Given the grid in place of its shape, this checks the sample rate too.
    """
    grid = shape if isinstance(shape, Grid) else Grid.of(tuple(shape))
    check_output_size(grid.shape, description.channels, description.shape)
    format = _format(_suffix(path))
    if format is None or format.write is None:
        problem = f"{path} has no extension that Undula writes"
    elif obstacle := format.obstacle(description, grid):
        problem = f"{path} cannot be written, as {format.name} cannot hold {obstacle}"
    else:
        return _left_out(format, description)
    able: dict[Format, str] = {}
    for suffix in _FORMATS:
        if (other := _format(suffix)) and other.write and not other.obstacle(description, grid):
            able.setdefault(other, suffix)
    raise UndulaError(f"{problem}; use {_either(tuple(able.values()))}.")


def write(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
    """Write samples (*grid.shape, channels) from `description.cast`, atomically.

    The extension picks the format. The affine, resolution or sample rate follows from `grid`.
    A mask that the format cannot hold becomes NaN, or in whole numbers the array's fill value.
    """
    if samples.shape != (*grid.shape, description.channels) or samples.dtype != description.dtype:
        raise ValueError(
            f"Got {samples.dtype} samples of shape {samples.shape}, where the grid and the "
            f"description call for {description.dtype} and {(*grid.shape, description.channels)}."
        )
    check_writable(path, description, grid)
    format: Any = _format(_suffix(path))
    if isinstance(samples, np.ma.MaskedArray):
        mask = np.ma.getmaskarray(samples)  # A file's mask is one for all channels.
        if "masked" not in format.keeps or (mask != mask[..., :1]).any():
            samples = samples.filled(np.nan if samples.dtype.kind in "fc" else None)
    guard = explaining(f"{path} cannot be written as {format.name}", "use another format")
    with guard, replacing(path, folder=format.folder) as scratch, quietly():
        format.write(scratch, samples, description, grid)


def write_windows(path: Path, samples: Windowed, description: Description, grid: Grid) -> None:
    """As `write`. Large samples are gathered in a nameless file beside `path`, not in memory."""
    if not is_large(samples.shape):
        write(path, samples[(slice(None),) * len(grid.shape)], description, grid)
        return
    axis, size = description.channel_axis, samples.size * samples.dtype.itemsize
    layout = list(grid.shape)
    if axis is not None:
        layout.insert(axis, description.channels)
    with writing(path), tempfile.TemporaryFile(dir=path.parent) as file:
        reserve(file, size)
        gathered = np.memmap(file, samples.dtype, "r+", shape=tuple(layout))
        write(path, _gather(samples, arrays.channels_last(gathered, axis)), description, grid)


def _gather(samples: Windowed, out: np.ndarray) -> np.ndarray:
    for block in blocks(samples.shape):
        part = samples[block]
        if np.ma.is_masked(part) and not np.ma.isMaskedArray(out):
            out = np.ma.MaskedArray(out, False, fill_value=np.ma.asarray(part).fill_value)
        out[block] = part
    return out


def _suffix(path: Path) -> str:
    return max(filter(path.name.lower().endswith, _FORMATS), key=len, default="")


def _format(suffix: str) -> Format | None:
    format = _FORMATS.get(suffix)
    return resolve_name(format) if isinstance(format, str) else format


def _left_out(format: Format, description: Description) -> str | None:
    present = set(description.metadata)
    if present & {"icc", "cicp"} or "sRGB" in description.metadata.get("png", {}):
        present.discard("png")  # Viewers then ignore the gamma and the chromaticities.
    if description.metadata.get("fill_value") == "nan":
        present.discard("fill_value")  # NaN needs no declaring.
    if "icc" in present:
        present.discard("cicp")
    present -= set(format.keeps)
    lost = tuple(what for key, what in _NOTABLE.items() if key in present)
    if "masked" in present:
        marker = "NaN" if np.dtype(description.dtype).kind in "fc" else "a fill value"
        lost = (*lost[:-1], f"mask; masked samples are written as {marker}")
    return f"{format.name} does not keep the source's {_either(lost)}." if lost else None


def _either(words: tuple[str, ...]) -> str:
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))
