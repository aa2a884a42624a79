"""TIFF: pictures, stacks of pages, and the hyperstacks of ImageJ and OME.

Axes are named by tifffile's letters: Y and X are rows and columns, Z depth, T time, S the samples
of a pixel, and C channels on pages of their own.
"""

import logging
import math
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from undula.errors import UndulaError
from undula.formats import calibration, geotiff, pictures
from undula.formats.axes import for_picture
from undula.signals.arrays import channels_last, split_shape
from undula.signals.format import Format, layout_of, logs_of
from undula.signals.limits import check_input_size
from undula.signals.metadata import FORMS
from undula.signals.signal import Description, Grid, Levels, Signal, check_dtype, saturate
from undula.signals.windows import is_large

if TYPE_CHECKING:
    from tifffile import TiffFile

_IMAGEJ_DTYPES = ("uint8", "uint16", "int16", "float32")
_OME_DTYPES = (*_IMAGEJ_DTYPES, "int8", "int32", "uint32", "float64", "complex64", "complex128")
_PREMULTIPLIED, _STRAIGHT = 1, 2
_NIFTI_COLOURS = (128, 2304)  # The datatypes RGB24 and RGBA32.
_MASK = 4  # The bit of NewSubfileType.


def _read(path: Path, channel_axis: int | None) -> Signal:
    import tifffile

    with logs_of("tifffile") as records, tifffile.TiffFile(path) as file:
        signal = _read_file(file, path)
    # On meeting a broken chain of pages, tifffile logs it and returns the pages before.
    if any(record.levelno >= logging.ERROR for record in records):
        raise ValueError("some of its pages or tags are missing")
    return signal


def _read_file(file: "TiffFile", path: Path) -> Signal:
    series = _full_size_series(file, path)
    page = series[0].keyframe
    stacked = len(series) > 1
    array_shape = (len(series),) * stacked + series[0].shape
    axes = _name_axes("I" * stacked + series[0].axes, page)
    channel_axis = next((axes.index(letter) for letter in "SC" if letter in axes), None)
    shape, channels = split_shape(array_shape, channel_axis)
    if page.dtype is None:
        raise UndulaError(
            f"{path} packs signed or float samples in {page.bitspersample} bits; "
            "save it with 16 or 32."
        )
    check_dtype(series[0].dtype, path)
    mapped = is_large(array_shape) and not stacked
    check_input_size(shape, channels, path, mapped)
    photometric = _photometric(page, path)
    # What tifffile cannot map where it lies, it decodes into a temporary file.
    arrays = [part.asarray(out="memmap" if mapped else None) for part in series]
    samples = channels_last(np.stack(arrays) if stacked else arrays[0], channel_axis)

    letters = _without(axes, channel_axis)
    mask = _mask(file, samples.shape[:-1], path)
    metadata = pictures.colour_metadata(page.iccprofile)
    metadata |= calibration.metadata_of(file, page, letters) | geotiff.metadata_of(page)
    if samples.dtype == bool and "GDAL_NODATA" in page.tags:
        samples = samples.astype(np.uint8)
    fill = geotiff.fill_value_of(page, samples.dtype)
    # A map's values are measurements or classes, not shades, and GDAL never turns it.
    is_map = "geo" in metadata or fill is not None
    if is_map and channels == 1 and page.colormap is not None:
        photometric = "palette"  # GDAL leaves it as grey if the table was added later.
    if len(shape) > 1 and "geo" not in metadata:
        orientation = page.tags.valueof("Orientation")
        samples, metadata = pictures.upright(samples, metadata, orientation)
        mask = None if mask is None else pictures.upright(mask, {}, orientation)[0]
    bits, levels, layout = page.bitspersample, None, {}
    packed = samples.dtype.kind == "u" and isinstance(bits, int) and bits < 8 * samples.itemsize
    if photometric == "palette" and (is_map or _indices_are_values(file, page, samples)):
        samples = samples.astype(np.promote_types(samples.dtype, np.uint8), copy=False)
        unused = 256**samples.itemsize - page.colormap.shape[1]
        metadata["colormap"] = np.pad(page.colormap, ((0, 0), (0, unused))).tolist()
        metadata |= {"labels": True} if is_map else {}
        # Entries that no pixel uses are often black, so an overshoot must not reach them.
        levels = Levels(int(samples.min()), int(samples.max()))
    elif photometric == "palette":
        samples = _colours(page.colormap)[samples[..., 0].astype(np.uint16)]
        photometric, axes, channel_axis = "rgb", letters + "S", len(letters)
    elif bits in (2, 4) and not is_map:
        levels = pictures.levels_of(bits, samples.dtype)
        samples = saturate(levels.value(samples), samples.dtype)
    elif packed:
        levels, layout = Levels(0, 2**bits - 1), {"bits": bits}
    if photometric == "miniswhite" and not is_map:
        samples = _invert(samples, layout.get("bits"))
    if photometric == "separated":
        metadata["cmyk"] = True
    last = page.extrasamples[-1] if page.extrasamples else None
    if last == _PREMULTIPLIED:
        opaque = np.iinfo(samples.dtype).max if samples.dtype.kind in "iu" else 1
        samples = pictures.straighten(samples, 2**bits - 1 if layout else opaque)
    if fill is not None:
        if np.isinf(fill):
            samples = np.where(samples == fill, np.nan, samples)
        metadata["fill_value"] = fill if np.isfinite(fill) else "nan"
    if mask is not None and mask.any():
        samples = np.ma.MaskedArray(samples, mask.repeat(samples.shape[-1], -1), fill_value=0)
        metadata["masked"] = True
    flavour = series[0].kind if series[0].kind in ("imagej", "ome") and not stacked else "plain"
    metadata["tiff"] = layout | {"axes": axes, "photometric": photometric, "flavour": flavour}
    description = Description(
        kind="volume" if len(shape) > 2 else "image",
        shape=samples.shape[:-1],
        channels=samples.shape[-1],
        channel_axis=channel_axis,
        dtype=samples.dtype.name,
        alpha=last in (_PREMULTIPLIED, _STRAIGHT),
        time_axes=tuple(axis for axis, letter in enumerate(letters) if letter in "TC"),
        metadata=metadata,
        levels=levels,
    )
    return Signal(samples, description)


def _full_size_series(file: "TiffFile", path: Path) -> list[Any]:
    """The parts of the one signal in the file, without its thumbnails and masks."""
    series: list[Any] = [
        part for part in file.series if not (part.keyframe.is_reduced or part.keyframe.is_mask)
    ]
    if not series:
        raise ValueError("it has no pages")
    if len({(part.shape, part.dtype) for part in series}) > 1:
        raise UndulaError(f"{path} holds images of different sizes or types; save one on its own.")
    for part in series:
        if part.dataoffset is None and any(page is None or _is_cut(page) for page in part):
            raise EOFError("some of its pages are missing or cut off")
    return series


def _mask(file: "TiffFile", shape: tuple[int, ...], path: Path) -> np.ndarray | None:
    """Where the mask pages say that nothing was measured, as (*shape, 1)."""
    parts = [part for part in file.series if part.keyframe.subfiletype & (_MASK | 1) == _MASK]
    if not parts:
        return None
    pages = np.concatenate([part.asarray().reshape(-1, *part.shape[-2:]) for part in parts])
    if pages.shape[1:] != shape[-2:] or len(pages) not in (1, math.prod(shape[:-2])):
        raise UndulaError(f"{path} has a mask of another size than its image; save it without.")
    return (
        np.broadcast_to(pages[0] if len(pages) == 1 else pages.reshape(shape), shape)[..., None]
        == 0
    )


def _is_cut(page: Any) -> bool:
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
    return max(ends) > page.parent.filehandle.size


def _name_axes(given: str, page: Any) -> str:
    """Writers may name axes freely; make S mean the samples of a pixel and nothing else."""
    axes = [letter if "A" <= letter <= "Z" and letter != "S" else "Q" for letter in given.upper()]
    if page.samplesperpixel > 1:
        axes[given.index("S") if "S" in given else page.axes.index("S") - len(page.axes)] = "S"
    return "".join(axes)


def _without(axes: str, axis: int | None) -> str:
    return axes if axis is None else axes[:axis] + axes[axis + 1 :]


def _photometric(page: Any, path: Path) -> str:
    name = getattr(page.photometric, "name", "unknown").lower()
    if name == "ycbcr" and page.compression.name.endswith("JPEG"):
        return "rgb"  # The JPEG decoder converts it.
    if name not in FORMS["tiff"]["photometric"] or (name == "palette" and page.extrasamples):
        raise UndulaError(f"{path} has {name} colour; save it as grey, RGB or CMYK.")
    return name


def _indices_are_values(file: "TiffFile", page: Any, samples: np.ndarray) -> bool:
    """Whether a palette only displays measurements: in ImageJ, or as a grey ramp over a stack."""
    if page.bitspersample < 8:
        return False
    used = page.colormap[:, samples.min() : int(samples.max()) + 1].astype(int)
    is_ramp = (used == used[0]).all() and (np.diff(used[0]) >= 0).all()
    return file.is_imagej or bool(is_ramp and samples.ndim > 3)


def _colours(colormap: np.ndarray) -> np.ndarray:
    """A palette as 8-bit rows. Some writers fill its 16-bit entries with 8-bit values."""
    return (colormap >> 8 if colormap.max() > 255 else colormap).T.astype(np.uint8)


def _invert(samples: np.ndarray, bits: int | None) -> np.ndarray:
    """Swap black and white in the first channel. Floats have no white, and stay."""
    if samples.dtype.kind not in "bu":
        return samples
    first = samples[..., :1]
    return np.concatenate([2**bits - 1 - first if bits else ~first, samples[..., 1:]], axis=-1)


def _write(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
    import tifffile

    samples, description, grid = for_picture(samples, description, grid)
    layout = description.metadata.get("tiff") or _new_layout(description)
    axes, photometric, flavour = layout["axes"], layout["photometric"], layout["flavour"]
    channel_axis = next((axes.index(letter) for letter in "SC" if letter in axes), None)
    measured = ~np.ma.getmaskarray(samples)[..., 0] if np.ma.is_masked(samples) else None
    samples, bits = np.ma.getdata(samples), layout.get("bits")
    if measured is not None:
        flavour = "plain"  # The others have no place for a mask.
    if photometric == "miniswhite" and not description.metadata.keys() & {"geo", "fill_value"}:
        samples = _invert(samples, bits)
    bits = bits if flavour == "plain" else None  # ImageJ and OME want whole bytes.
    array = samples[..., 0] if channel_axis is None else np.moveaxis(samples, -1, channel_axis)

    options = calibration.options_for(description, grid, _without(axes, channel_axis), flavour)
    options["metadata"]["axes"] = axes
    if "S" in axes:
        options["planarconfig"] = "contig" if axes.endswith("S") else "separate"
        extras = [0] * (description.channels - {"rgb": 3, "separated": 4}.get(photometric, 1))
        if pictures.has_alpha(description):
            extras[-1] = _STRAIGHT
        options["extrasamples"] = extras or None
    if photometric == "palette":
        options["colormap"] = np.array(description.metadata["colormap"], np.uint16)
    if flavour == "ome":  # The default would hold this machine's network address.
        options["metadata"]["UUID"] = uuid.uuid4().urn
    # ImageJ opens large stacks only if they are uncompressed, and tifffile packs only such.
    if flavour != "imagej" and not bits:
        options["compression"] = "zlib"
    big = flavour != "imagej" and array.nbytes > 2**32 - 2**26
    with tifffile.TiffWriter(
        path, bigtiff=big, imagej=flavour == "imagej", ome=flavour == "ome"
    ) as file:
        extent = file.write(
            array,
            returnoffset=True,
            photometric=photometric,
            bitspersample=bits,
            iccprofile=pictures.icc_of(description),
            extratags=geotiff.tags_for(description, grid),
            **options,
        )
        if measured is not None:
            file.write(measured, photometric="mask", subfiletype=_MASK, compression="zlib")
    if extent and sum(extent) > path.stat().st_size:  # NumPy can miss a full disk.
        raise OSError("the disk took only a part of it")


def _new_layout(description: Description) -> dict[str, Any]:
    """How to store a signal that did not come from a TIFF."""
    count, dtype = len(description.shape), description.dtype
    scan = "nifti" in description.metadata
    axes = ("TZYX" if scan else "TYX" if description.kind == "video" else "ZYX")[-count:].rjust(
        count, "Q"
    )
    colour = description.channels - pictures.has_alpha(description) == 3
    if scan:  # The components of a vector are no colours.
        colour = description.metadata["nifti"].get("datatype") in _NIFTI_COLOURS
    # Plain TIFF has no tag for the distance between pages.
    calibrated = count > 2 and "Q" not in axes and "spacing" in description.metadata
    flavour = "ome" if calibrated and dtype in _OME_DTYPES else "plain"
    if flavour == "ome" and dtype in _IMAGEJ_DTYPES:
        flavour = "imagej"
    if description.channels > 1 and flavour != "plain" and not (colour and dtype == "uint8"):
        axes, colour = axes[:-2] + "CYX", False
    elif description.channels > 1:
        axes += "S"
    photometric = "rgb" if colour else "minisblack"
    if description.metadata.get("cmyk"):
        photometric = "separated"
    return {"axes": axes, "photometric": photometric, "flavour": flavour}


def _obstacle(description: Description, grid: Grid) -> str | None:
    if len(grid.shape) < 2:
        return layout_of(description)
    if description.dtype == "bool" and description.channels > 1 and description.kind == "array":
        return "several channels of booleans"
    return None


_KEEPS = ("icc", "colormap", "spacing", "geo", "bands", "fill_value", "masked")
TIFF = Format("TIFF", _read, _write, _obstacle, _KEEPS)
