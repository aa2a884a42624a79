"""Every kind of file, chosen by extension. A format is imported when it is first used."""

import tempfile
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from undula.errors import UndulaError, explaining, reading
from undula.files import replacing, reserve, writing
from undula.signals import arrays, slices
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
_DICOM = ".dcm", ".dicom", ".ima"
_FORMATS: dict[str, str | Format] = {
    **_PICTURES,
    **dict.fromkeys((".nii.gz", ".nii"), "undula.formats.nifti:NIFTI"),
    ".nrrd": "undula.formats.nrrd:NRRD",
    ".nhdr": "undula.formats.nrrd:DETACHED",
    **dict.fromkeys(_DICOM, "undula.formats.dicom:DICOM"),
    ".exr": "undula.formats.hdr:EXR",
    ".hdr": "undula.formats.hdr:RADIANCE",
    **dict.fromkeys((".mp4", ".mov", ".mkv", ".webm", ".avi"), "undula.formats.video:VIDEO"),
    **dict.fromkeys((".csv", ".tsv"), "undula.formats.tables:CSV"),
    ".wav": "undula.formats.sound:WAV",
    ".flac": "undula.formats.sound:FLAC",
    ".npy": "undula.formats.npy:NPY",
    ".npz": "undula.formats.npy:NPZ",
}
SUFFIXES = tuple(suffix for suffix in _FORMATS if suffix not in (*_DICOM, ".csv", ".tsv"))
PICTURE_SUFFIXES = tuple(_PICTURES)
"""The extensions of files that are each a signal, and of those of pictures, in lower case."""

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
    "chromaticities": "chromaticities",
    "exposure": "exposure",
    "video": "frame rate",
    "soundtrack": "sound",
    "slices": "slice positions",
    "placement": "coordinates",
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
    return bool((format := _format(_suffix(path))) and format.folder and format.write)


def is_dicom(path: Path) -> bool:
    """Whether it is a DICOM file, which often has no extension, or a folder that holds one."""
    with suppress(OSError):
        if path.is_dir():
            return any(map(is_dicom, filter(Path.is_file, path.iterdir())))
        if suffix := _suffix(path):
            return suffix in _DICOM and not path.name.startswith(".")
        if path.is_file() and path.name.upper() != "DICOMDIR":
            with path.open("rb") as file:
                return file.read(132)[128:] == b"DICM"
    return False


def stem(path: Path) -> str:
    """The file's name without its extension: "scan" for "scan.NII.GZ"."""
    suffix = _suffix(path)
    if suffix:
        return path.name[: -len(suffix)]
    return path.name if is_dicom(path) else path.stem


def read(
    path: Path, channel_axis: int | None = None, *, masked: bool = False, whole: bool = True
) -> Signal:
    """Read a signal, upright and in real units. Only arrays need `channel_axis`.

    With `masked`, any values pass: the caller checks those that its mask leaves. Unless they
    are wanted `whole`, the samples of a large file may be `Windowed`.
    """
    format = _format(_suffix(path) or (".dcm" if is_dicom(path) else "/" * path.is_dir()))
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
        notices = [_left_out(format, description)]
        if _evens(format, description):
            notices.append(slices.notice(description, grid))
        return " ".join(filter(None, notices)) or None
    able: dict[Format, str] = {}
    for suffix in _FORMATS:
        if (other := _format(suffix)) and other.write and not other.obstacle(description, grid):
            able.setdefault(other, suffix)
    raise UndulaError(f"{problem}; use {_either(tuple(able.values()))}.")


def written_shape(path: Path, description: Description, grid: Grid) -> tuple[int, ...]:
    """That of `grid`, unless the format needs uneven slices to be resampled."""
    evens = (format := _format(_suffix(path))) and _evens(format, description)
    return (slices.even_grid(description, grid) if evens else grid).shape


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
    if _evens(format, description):
        samples, grid = slices.evened(samples, description, grid)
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


def _evens(format: Format, description: Description) -> bool:
    """Whether it would state one distance between slices that are uneven."""
    return "slices" in description.metadata and "spacing" in format.keeps


def _left_out(format: Format, description: Description) -> str | None:
    present = set(description.metadata)
    if present & {"icc", "cicp"} or "sRGB" in description.metadata.get("png", {}):
        present.discard("png")  # Viewers then ignore the gamma and the chromaticities.
    if description.metadata.get("fill_value") == "nan":
        present.discard("fill_value")  # NaN needs no declaring.
    if "icc" in present:
        present.discard("cicp")
    if _evens(format, description):
        present.discard("slices")
    present -= set(format.keeps)
    lost = tuple(what for key, what in _NOTABLE.items() if key in present)
    if "masked" in present:
        marker = "NaN" if np.dtype(description.dtype).kind in "fc" else "a fill value"
        lost = (*lost[:-1], f"mask; masked samples are written as {marker}")
    return f"{format.name} does not keep the source's {_either(lost)}." if lost else None


def _either(words: tuple[str, ...]) -> str:
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))
