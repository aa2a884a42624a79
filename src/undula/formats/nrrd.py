"""NRRD. Its first axis runs fastest, as NIfTI's does. Free text goes no further than the reader."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from undula.errors import UndulaError
from undula.formats import scans
from undula.formats.axes import for_scan
from undula.formats.extras import require
from undula.signals.format import Format, layout_of
from undula.signals.limits import check_input_size
from undula.signals.metadata import MILLIMETRES
from undula.signals.signal import Description, Grid, Signal

_TO_RAS = {"ras": (1, 1, 1), "las": (-1, 1, 1)}
"""Any other space is taken as LPS, as ITK does."""
_DOMAINS = ("domain", "space", "???", "none")
_COLOURS = {3: "RGB-color", 4: "RGBA-color"}
_WIDER = {"bool": "uint8", "float16": "float32"}


def _read(path: Path, channel_axis: int | None) -> Signal:
    nrrd = require("nrrd", "nrrd", path)
    with path.open("rb") as file:
        header = nrrd.read_header(file)
        for name in filter(None, map(header.get, ("data file", "datafile"))):
            data = (path.parent / name).resolve()
            if not (data.is_relative_to(path.parent.resolve()) and data.is_file()):
                raise UndulaError(
                    f"{path} names {name} for its data, which is no file in its folder; "
                    "put the data beside the header."
                )
        check_input_size(tuple(map(int, header["sizes"])), 1, path)
        array = nrrd.read_data(header, file, str(path))
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * array.ndim)]
    directions = _directions(header, array.ndim)
    placed = [axis for axis in range(array.ndim) if np.isfinite(directions[axis]).all()]
    space = (placed or [axis for axis, kind in enumerate(kinds) if kind in _DOMAINS])[:3]
    others = [axis for axis in range(array.ndim) if axis not in space]
    # A list of volumes comes last. Before the space, it holds the components of each voxel.
    time = [a for a in others if kinds[a] == "time" or (a > 2 and kinds[a] in (*_DOMAINS, "list"))]
    channels = [axis for axis in others if axis not in time]
    if not space or len(channels) > 1 or len(time) > (len(space) == 3):
        raise UndulaError(f"{path} has axes of the kinds {kinds}; save it as a volume.")
    samples = array.transpose(*space, *time, *channels).astype(array.dtype.name, copy=False)

    affine, spacings = np.eye(4), np.nan_to_num(header.get("spacings", np.ones(array.ndim)))
    if placed:
        affine[:3, : len(space)] = directions[space].T
        if len(space) == 2:
            affine[:3, 2] = (normal := np.cross(*directions[space])) / np.linalg.norm(normal)
    else:
        affine[range(len(space)), range(len(space))] = np.where(spacings, spacings, 1)[space]
    origin = np.nan_to_num(header.get("space origin", [])[:3])
    affine[: len(origin), 3] = origin
    units = header.get("space units") or [header.get("units", [""] * array.ndim)[space[0]]]
    unit = {"micron": "um", "microns": "um"}.get(units[0], units[0])
    name = header.get("space", "").lower()
    initials = "".join(word[0] for word in name.split("-")) if "-" in name else name
    signs = np.array(_TO_RAS.get(initials[:3], np.diag(scans.LPS)[:3]))
    affine[:3] *= signs[:, None] * MILLIMETRES.get(unit, 1)
    return scans.scan(
        samples if channels else samples[..., None],
        affine,
        {"labels": True} if "Segment0_ID" in header else {},
        interval=float(spacings[time[0]]) if time and "spacings" in header else None,
        colour=bool(channels) and "color" in kinds[channels[0]],
        millimetres=bool(name) or unit in MILLIMETRES,
    )


def _directions(header: dict[str, Any], axes: int) -> np.ndarray:
    """(axes, 3), with NaN for an axis that is not in space."""
    directions = np.full((axes, 3), np.nan)
    for axis, given in enumerate(header.get("space directions", [])):
        if given is not None and np.nan_to_num(given[:3]).any():
            directions[axis] = [*given, 0, 0][:3]
    return directions


def _write(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
    nrrd = require("nrrd", "nrrd", path.name)
    samples, description, grid = for_scan(samples, description, grid)
    metadata, space = description.metadata, min(len(grid.shape), 3)
    spacing = (description.spacing_on(grid) or [np.nan] * 4)[: len(grid.shape)]
    kinds, header = ["domain"] * space + ["list"] * (len(grid.shape) - space), {}
    if (affine := scans.affine_on(description, grid)) is not None:
        affine = scans.LPS @ affine
    elif "spacing" in metadata:
        sizes = np.multiply([*spacing, 1, 1][:3], MILLIMETRES[metadata.get("unit", "mm")])
        affine = np.diag([*sizes, 1]) @ scans.to_source(replace(grid, step=(1.0,) * 4))
        affine[:space, 3] /= grid.step[:space]
        affine = scans.LPS @ affine
    before, after = int(description.channels > 1), len(grid.shape) - space
    if before:
        colour = description.kind == "image" or (
            metadata.get("nifti", {}).get("datatype") in scans.COLOUR_DATATYPES.values()
        )
        kinds.insert(0, _COLOURS.get(description.channels * colour, "vector"))
    if affine is not None:
        directions = np.full((len(kinds), 3), np.nan)
        directions[before : before + space] = affine[:3, :space].T
        header = {"space": "left-posterior-superior", "space origin": affine[:3, 3]}
        header["space directions"] = directions
        if "unit" in metadata:
            header["space units"] = ["mm"] * 3
        time = {8: 1, 16: 1e-3, 24: 1e-6}.get(metadata.get("nifti", {}).get("xyzt_units", 0) & 56)
        if after and time and spacing[3]:
            header["spacings"] = [np.nan] * (len(kinds) - 1) + [spacing[3] * time]
    array = np.moveaxis(samples, -1, 0) if before else samples[..., 0]
    array = array.astype(_WIDER.get(description.dtype, description.dtype), copy=False)
    nrrd.write(str(path), array, header | {"kinds": kinds}, compression_level=6)


def _obstacle(description: Description, grid: Grid) -> str | None:
    if np.dtype(description.dtype).kind == "c":
        return "complex samples"
    if not 2 <= len(grid.shape) <= 4 or len(description.time_axes) > 1:
        return layout_of(description)
    return None


NRRD = Format("NRRD", _read, _write, _obstacle, ("nifti", "spacing"))
DETACHED = Format("NRRD", _read)
