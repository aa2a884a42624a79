"""What a report shows of a signal and its reconstructions, as `data:` addresses."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image
from scipy.ndimage import uniform_filter

from undula.export.reports import data_uri
from undula.fitting.problem import Problem

CROP, LARGEST = 64, 512
"""Sides, in samples and in pixels."""
STRETCH = 400
"""Samples in the close view of a signal with one axis."""


def encode(pixels: np.ndarray, kind: str = "png") -> str:
    """uint8 (rows, columns, 3), shrunk to at most `LARGEST`."""
    picture = Image.fromarray(pixels)
    picture.thumbnail((LARGEST, LARGEST), Image.Resampling.BOX)
    return data_uri(picture, kind)


def section(samples: np.ndarray) -> np.ndarray:
    """The middle slice along the shortest axes, until one or two long ones are left."""
    while samples.ndim > 3 or (samples.ndim == 3 and min(samples.shape[:2]) == 1):
        axis = int(np.argmin(samples.shape[:-1]))
        samples = samples.take(samples.shape[axis] // 2, axis)
    return samples.astype(np.complex128 if samples.dtype.kind == "c" else np.float64)


def busiest(values: np.ndarray, side: int) -> tuple[slice, ...]:
    """The window with the most change from sample to sample."""
    shape = values.shape[:-1]
    steps = (np.diff(values, axis=a, prepend=values.take([0], a)) for a in range(len(shape)))
    change = np.sum([np.abs(step).sum(-1) for step in steps], 0)
    centre = np.unravel_index(uniform_filter(change, side, mode="constant").argmax(), shape)
    starts = (max(min(at - side // 2, n - side), 0) for at, n in zip(centre, shape, strict=True))
    return tuple(slice(int(start), int(start) + side) for start in starts)


@dataclass
class Gallery:
    """One input's views. Every model gets the same window and the same scale of error."""

    problem: Problem
    sections: dict[str, np.ndarray]
    """Each model's `section` of its rendering."""

    def __post_init__(self) -> None:
        self.source = section(self.problem.samples)
        self.window = busiest(self.source, CROP if self.source.ndim == 3 else STRETCH)

    def planes(self) -> dict[str, Any]:
        """The overview, the crops and the error maps of a signal with two or more axes."""
        errors = {name: self._error(values) for name, values in self.sections.items()}
        top = max(float(np.percentile(list(errors.values()), 99)), 1e-6 * self.problem.peaks.max())
        overview = self._pixels(self.source)
        inside = overview[self.window][2:-2, 2:-2].copy()
        overview[self.window] = 255, 214, 0
        overview[self.window][2:-2, 2:-2] = inside
        crops = {"source": self.source} | self.sections
        return {
            "overview": encode(overview, "jpeg"),
            "crops": {name: encode(self._pixels(v[self.window])) for name, v in crops.items()},
            "errors": {name: encode(_heat(error / top), "jpeg") for name, error in errors.items()},
            "scale": encode(_heat(np.linspace(0, 1, 128)[None])),
            "top": top,
        }

    def _error(self, values: np.ndarray) -> np.ndarray:
        error = np.sqrt(np.square(np.abs(values - self.source)).mean(-1))
        measured = self.problem.measured
        return error if measured is None else error * section(measured[..., None])[..., 0]

    def _pixels(self, values: np.ndarray) -> np.ndarray:
        """Three or more channels show as colours, fewer as the first in grey."""
        values, source = real_view(values), real_view(self.source)
        if self.problem.samples.dtype != np.uint8:
            values = 255 * (values - source.min()) / (np.ptp(source) or 1)
        shown = values[..., :3] if values.shape[-1] >= 3 else values[..., :1].repeat(3, -1)
        return np.rint(shown.clip(0, 255)).astype(np.uint8)


def real_view(values: np.ndarray) -> np.ndarray:
    return np.abs(values) if values.dtype.kind == "c" else values


def _heat(shares: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(colormaps["magma"](shares.clip(0, 1), bytes=True)[..., :3])
