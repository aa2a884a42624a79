"""Raw X-ray projections in Data Exchange, the HDF5 layout of synchrotrons and TomoPy."""

from pathlib import Path

import numpy as np

from undula.errors import UndulaError
from undula.formats.datasets import format_of, open_dataset
from undula.signals import check_input_size

DATA, DARK, WHITE, THETA = (f"exchange/{n}" for n in ("data", "data_dark", "data_white", "theta"))


def read_projections(path: Path, slices: slice) -> tuple[np.ndarray, np.ndarray | None] | None:
    """The attenuation (slices, detectors, views), and any angles in degrees. None for other files.

    A count that is no brighter than the dark field is not measured, nor is a dead detector.
    """
    if not format_of(path):
        return None
    with open_dataset(path) as tree:
        if DATA not in (found := tree.variables):
            return None
        shape = found[DATA].values.shape
        for name in {DATA, DARK, WHITE} & found.keys():
            if len(shape) != 3 or found[name].values.shape[1:] != shape[1:]:
                raise UndulaError(
                    f"{path} has {name} of shape {found[name].values.shape}; "
                    "give the projections and their fields as (frames, rows, detectors)."
                )
        if WHITE not in found:
            raise UndulaError(
                f"{path} has no {WHITE} to divide by; add it, or give the sinogram as an array."
            )
        rows = range(shape[1])[slices]
        check_input_size((shape[0], len(rows), shape[2]), 1, f"The chosen part of {path}")

        def frames(name: str) -> np.ndarray:
            cut = slice(None), slice(rows.start, rows.stop), slice(None)
            return found[name].values[cut].astype(np.float32)

        dark = frames(DARK).mean(0) if DARK in found else 0
        counts, white = frames(DATA) - dark, frames(WHITE).mean(0) - dark
        angles = found[THETA].whole().astype(float).ravel() if THETA in found else None
        if angles is not None and found[THETA].text("units").lower().startswith("rad"):
            angles = np.rad2deg(angles)
    with np.errstate(all="ignore"):
        attenuation = np.where((counts > 0) & (white > 0), np.log(white / counts), np.nan)
    return np.moveaxis(attenuation, 0, -1), angles
