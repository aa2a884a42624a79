"""Every kind of file, chosen by extension. Each imports its library only when it is used."""

import tempfile
from pathlib import Path

import numpy as np

from undula.errors import UndulaError, reading
from undula.files import replacing, writing
from undula.formats import heic, nifti, photos, sound, tiff
from undula.signals import arrays
from undula.signals.format import Format, quietly
from undula.signals.limits import check_output_size
from undula.signals.signal import Description, Grid, Signal, check_samples
from undula.signals.windows import Windowed, blocks, is_large

FORMATS = (
    *(photos.PNG, photos.JPEG, photos.WEBP, photos.AVIF, photos.BMP),
    heic.HEIC,
    tiff.TIFF,
    nifti.NIFTI,
    *(sound.WAV, sound.FLAC),
    *(arrays.NPY, arrays.NPZ),
)
_BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes}
SUFFIXES = tuple(_BY_SUFFIX)
"""The extensions that can be read and written, in lower case."""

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
    format = _BY_SUFFIX.get(_suffix(path))
    with reading(path, format.name if format else "a signal"), quietly():
        if format is None:
            raise UndulaError(
                f"{path} is not a kind of file that Undula reads; give {_either(SUFFIXES)}."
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
    format = _BY_SUFFIX.get(_suffix(path))
    if format is None:
        problem = f"{path} has no extension that Undula writes"
    elif obstacle := format.obstacle(description, grid):
        problem = f"{path} cannot be written, as {format.name} cannot hold {obstacle}"
    else:
        return _left_out(format, description)
    able = tuple(f.suffixes[0] for f in FORMATS if f.obstacle(description, grid) is None)
    raise UndulaError(f"{problem}; use {_either(able)}.")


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
    format = _BY_SUFFIX[_suffix(path)]
    if isinstance(samples, np.ma.MaskedArray):
        mask = np.ma.getmaskarray(samples)  # A file's mask is one for all channels.
        if "masked" not in format.keeps or (mask != mask[..., :1]).any():
            samples = samples.filled(np.nan if samples.dtype.kind in "fc" else None)
    with replacing(path) as scratch, quietly():
        try:
            format.write(scratch, samples, description, grid)
        except (UndulaError, OSError):
            raise
        except Exception as error:  # Encoders share no base class for what they refuse.
            cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
            raise UndulaError(
                f"{path} cannot be written as {format.name} ({cause}); use another format."
            ) from error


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
        # A full disk is an error to these writes, but would be a crash to the map's.
        file.writelines(bytes(min(size - at, 1 << 24)) for at in range(0, size, 1 << 24))
        file.flush()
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
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), "")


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
