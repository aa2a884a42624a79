"""NIfTI-1 and NIfTI-2. Axes 0 to 2 are space, axis 3 is time, and axis 4 holds vector components.

A written header starts empty, so the source's free text and extensions, which may name a patient,
go no further than the reader.
"""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import recfunctions

from undula.errors import UndulaError
from undula.formats import scans
from undula.formats.axes import for_scan
from undula.signals.arrays import channels_last, split_shape
from undula.signals.format import Format, layout_of
from undula.signals.limits import check_input_size
from undula.signals.metadata import MILLIMETRES, NIFTI_FIELDS, NIFTI_SLICE_TIMING
from undula.signals.signal import Description, Grid, Levels, Signal, check_dtype, saturate
from undula.signals.windows import Block, Windowed, is_large

_UNITS = {1: "m", 2: "mm", 3: "um"}  # By the low three bits of xyzt_units.
_WIDER = {"bool": "uint8", "float16": "float32"}  # For the dtypes that NIfTI lacks.
_ALIGNED = 2
_LABEL_INTENTS = (1002, 1003)  # NIFTI_INTENT_LABEL and NIFTI_INTENT_NEURONAME.
_NIFTI1_SIDE = 32_767


def _read(path: Path, channel_axis: int | None) -> Signal:
    import nibabel

    compressed = path.suffix.lower() == ".gz"
    with gzip.open(path) if compressed else path.open("rb") as stream:
        version = 2 if nibabel.Nifti2Header.may_contain_header(stream.read(540)) else 1
        kind: Any = nibabel.Nifti2Image if version == 2 else nibabel.Nifti1Image
        stream.seek(0)
        image = kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False)
        colours = image.get_data_dtype().names or ()
        array_shape = (*map(int, image.shape), *([len(colours)] if colours else []))
        channel_axis = len(array_shape) - 1 if colours or len(array_shape) == 5 else None
        shape, channels = split_shape(array_shape, channel_axis)
        if len(shape) > 4:
            raise UndulaError(f"{path} has {len(shape)} axes; save a part with at most 4.")
        check_input_size(shape, channels, path, mapped=not compressed)
        proxy = image.dataobj
        array: np.ndarray
        if is_large(array_shape) and not compressed:
            array = np.memmap(path, proxy.dtype, "r", proxy.offset, proxy.shape, order="F")
        else:
            array = proxy.get_unscaled()
        stream.read(1)  # Only at the end does gzip compare its checksum.

    slope, intercept = (1, 0) if colours else (float(proxy.slope), float(proxy.inter))
    array = recfunctions.structured_to_unstructured(array) if colours else array
    check_dtype(array.dtype, path)
    stored, scaled, levels = channels_last(array, channel_axis), (slope, intercept) != (1, 0), None
    if scaled and array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        levels = Levels(limits.min, limits.max, slope, intercept)

    def read(block: Block) -> np.ndarray:
        return stored[block] * slope + intercept if scaled else stored[block]

    dtype = np.dtype(np.float64 if levels else array.dtype.name)
    samples = Windowed(stored.shape, dtype, len(shape), read).held()
    description = Description(
        kind="volume",
        shape=shape,
        channels=channels,
        channel_axis=channel_axis,
        dtype=samples.dtype.name,
        alpha=len(colours) == 4,
        time_axes=tuple(range(3, len(shape))),
        metadata=_metadata(image.header, version, len(shape)),
        levels=levels,
    )
    return Signal(samples, description)


def _metadata(header: Any, version: int, axes: int) -> dict[str, Any]:
    def plain(numbers: Any) -> Any:
        return np.nan_to_num(numbers, posinf=0, neginf=0).tolist()

    names = ("datatype", "qform_code", "sform_code", *NIFTI_FIELDS, *NIFTI_SLICE_TIMING)
    nifti = {"version": version} | {name: plain(header[name]) for name in names}
    if header["qform_code"]:
        nifti["qform"] = plain(header.get_qform())
    # Without either form, this is the affine that nibabel assumes.
    if header["sform_code"] or not header["qform_code"]:
        nifti["sform"] = plain(header.get_best_affine())
    unit = _UNITS.get(nifti["xyzt_units"] & 7)
    spacing = plain(np.abs(header.get_zooms()[:axes]))
    optional = {"unit": unit, "labels": nifti["intent_code"] in _LABEL_INTENTS}
    return {"nifti": nifti, "spacing": spacing} | {k: v for k, v in optional.items() if v}


def _write(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
    import nibabel

    samples, description, grid = for_scan(samples, description, grid)
    source = description.metadata.get("nifti", {})
    wide = source.get("version") == 2 or max(grid.shape) > _NIFTI1_SIDE
    kind: Any = nibabel.Nifti2Image if wide else nibabel.Nifti1Image
    header = kind.header_class()
    if source:
        header["datatype"] = source["datatype"]
    stored = np.dtype(_WIDER.get(description.dtype, description.dtype))
    stored = header.get_data_dtype() if source else stored
    levels = description.levels if source else None
    if levels:
        samples = saturate(levels.nearest(samples), stored)
    if stored.names:
        array = recfunctions.unstructured_to_structured(samples, stored)
    elif description.channels > 1 or (source and description.channel_axis is not None):
        array = samples.reshape(*grid.shape, *(1,) * (4 - len(grid.shape)), -1)
    else:
        array = samples[..., 0]
    header.set_data_dtype(stored)
    image = kind(array.astype(stored, copy=False), None, header)
    image.header.set_slope_inter(*((levels.slope, levels.intercept) if levels else (1, 0)))
    _place(image.header, description, grid)
    with path.open("wb") as file:
        if path.suffix.lower() != ".gz":
            image.to_stream(file)
            return
        with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as stream:
            image.to_stream(stream)


def _place(header: Any, description: Description, grid: Grid) -> None:
    """Fill in where and when the samples of `grid` lie."""
    axes, space = len(grid.shape), min(len(grid.shape), 3)
    spacing = np.array(description.metadata.get("spacing", [1.0] * axes))
    source = description.metadata.get("nifti")
    if source is None:
        unit = description.metadata.get("unit")
        spacing[:space] *= MILLIMETRES.get(unit or "", 1)
        affine = np.diag([*spacing[:space], *[1] * (4 - space)])
        timed = description.time_axes and "spacing" in description.metadata and spacing[3] > 0
        units = scans.MILLIMETRE * bool(unit) + scans.SECOND * bool(timed)
        source = {"sform": affine, "sform_code": _ALIGNED, "xyzt_units": units}
        source["intent_code"] = _LABEL_INTENTS[0] if description.metadata.get("labels") else 0

    to_source = scans.to_source(grid)
    moved = grid.shape[:3] != description.shape[:3] or not np.allclose(to_source, np.eye(4))
    for name in NIFTI_FIELDS if moved else NIFTI_FIELDS + NIFTI_SLICE_TIMING:
        header[name] = source.get(name, 0)
    if "qform" in source:
        header.set_qform(source["qform"] @ to_source, source["qform_code"])
    if "sform" in source and (source["sform_code"] or moved):
        header.set_sform(source["sform"] @ to_source, source["sform_code"] or _ALIGNED)
    header["pixdim"][1 : axes + 1] = spacing * grid.step
    if axes == 4:
        header["toffset"] += spacing[3] * grid.origin[3]


def _obstacle(description: Description, grid: Grid) -> str | None:
    if "nifti" in description.metadata:
        return None
    if not 2 <= len(grid.shape) <= 4:
        return layout_of(description)
    if description.kind == "image" and description.channels > 1:
        return "the channels of an image"
    if description.alpha:
        return "an alpha channel"
    if len(description.time_axes) > 1:
        return "several axes of time or channels"
    return None


NIFTI = Format("NIfTI", _read, _write, _obstacle, ("nifti", "spacing"))
