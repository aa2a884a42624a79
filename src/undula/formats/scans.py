"""Where a scan's voxels lie. Every scan is described as NIfTI would: (x, y, z, time), RAS, mm."""

from typing import Any

import numpy as np

from undula.signals.metadata import MILLIMETRES
from undula.signals.signal import Description, Grid, Signal

LPS = np.diag([-1.0, -1, 1, 1])
"""Between DICOM's left-posterior-superior space and NIfTI's right-anterior-superior, either way."""
MILLIMETRE, SECOND = 2, 8
"""In NIfTI's xyzt_units."""
_SCANNER = 1
_LABEL, _VECTOR = 1002, 1007
COLOUR_DATATYPES = {3: 128, 4: 2304}
"""NIfTI's, by the number of channels."""


def scan(
    samples: np.ndarray,
    affine: np.ndarray,
    metadata: dict[str, Any],
    *,
    interval: float | None = None,
    colour: bool = False,
    millimetres: bool = True,
) -> Signal:
    """From samples (x, y, z, time, channels), or fewer axes. `interval` is in seconds."""
    from nibabel.nifti1 import data_type_codes

    *shape, channels = samples.shape
    colour = colour and samples.dtype == np.uint8 and channels in COLOUR_DATATYPES
    sizes = np.linalg.norm(affine[:3, :3], axis=0)
    nifti = {
        "version": 1,
        "datatype": COLOUR_DATATYPES[channels] if colour else data_type_codes[samples.dtype],
        "sform": affine.tolist(),
        "sform_code": _SCANNER,
        "xyzt_units": MILLIMETRE * millimetres + SECOND * bool(interval),
        "intent_code": _LABEL
        if metadata.get("labels")
        else _VECTOR * (channels > 1 and not colour),
    }
    directions = affine[:3, :3] / sizes
    if np.allclose(directions.T @ directions, np.eye(3), atol=1e-4):  # A qform holds no shear.
        nifti |= {"qform": affine.tolist(), "qform_code": _SCANNER}
    spacing = [*sizes.tolist(), interval or 1.0][: len(shape)]
    unit = {"unit": "mm"} if millimetres else {}
    description = Description(
        kind="volume",
        shape=tuple(shape),
        channels=channels,
        channel_axis=len(shape) if channels > 1 else None,
        dtype=samples.dtype.name,
        alpha=colour and channels == 4,
        time_axes=tuple(range(3, len(shape))),
        metadata={"nifti": nifti, "spacing": spacing} | unit | metadata,
    )
    return Signal(samples, description)


def to_source(grid: Grid) -> np.ndarray:
    """The affine from a grid's indices in space to the source's."""
    space, affine = min(len(grid.shape), 3), np.eye(4)
    affine[range(space), range(space)] = grid.step[:space]
    affine[:space, 3] = grid.origin[:space]
    return affine


def affine_on(description: Description, grid: Grid) -> np.ndarray | None:
    """From the indices of `grid` to RAS, in millimetres if there is a unit."""
    nifti = description.metadata.get("nifti", {})
    if (affine := nifti.get("sform") or nifti.get("qform")) is None:
        return None
    size = MILLIMETRES[description.metadata.get("unit", "mm")]
    return np.diag([size, size, size, 1]) @ affine @ to_source(grid)
