"""Signals, and the files that they come from and go to."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from undula.errors import reading
from undula.files import replacing
from undula.signals.arrays import from_array
from undula.signals.signal import Description, Grid, Signal, to_values

__all__ = ["Description", "Grid", "Signal", "from_array", "read", "to_values", "write"]


def read(path: Path, channel_axis: int | None = None) -> Signal:
    with reading(path, "a signal"):
        if path.suffix.lower() == ".npy":
            return from_array(np.load(path), channel_axis)
        return from_array(np.asarray(ImageOps.exif_transpose(Image.open(path))))


def write(path: Path, samples: np.ndarray, description: Description, grid: Grid) -> None:
    """Write samples (*grid.shape, channels) atomically, in the format of the extension."""
    with replacing(path) as scratch:
        if path.suffix.lower() == ".npy":
            np.save(scratch, description.arrange(samples))
        else:
            Image.fromarray(description.arrange(samples)).save(scratch)
