"""A report's pictures and charts, as `data:` addresses. No text of the user's goes into them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from scipy.ndimage import uniform_filter

from undula.evaluation.trials import Record
from undula.export.reports import data_uri
from undula.fitting.problem import Problem

CROP, LARGEST = 64, 512
"""Sides, in samples and in pixels."""
STRETCH = 400
"""Samples in the close view of a signal with one axis."""
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4bb2", "#8c6d31")
GREY = "#555555"
DASHES = ("-", "--", ":", "-.")
LEGEND: dict[str, Any] = {"loc": "outside upper left", "ncols": 9, "frameon": False}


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


def colours(models: Sequence[str]) -> dict[str, str]:
    return {model: COLOURS[i % len(COLOURS)] for i, model in enumerate(models)} | {"dct": GREY}


def convergence(records: Sequence[Record]) -> str:
    """Quality by time and by epoch, and beside them the spectra that Fourier layers learned."""
    spectra = [record for record in records if record.get("spectrum")]
    figure, panels = _figure(3 if spectra else 2)
    score, colour = "iou" if "iou" in records[0] else "psnr", colours([r["model"] for r in records])
    for panel, by in zip(panels, ("seconds", "epochs"), strict=False):
        for record in records:
            name, final = record["model"], record[score]
            if curve := record.get("curve"):
                panel.plot(curve[by], curve["quality"], c=colour[name], label=name)
                panel.plot(record[by], np.array(final, float), "o", c=colour[name], ms=5)
            elif final is not None:
                panel.axhline(final, c=colour[name], ls="--", lw=1, label=name)
        panel.set(xlabel=by, ylabel="IoU" if score == "iou" else "PSNR (dB)", xlim=(0, None))
        if score == "iou":  # Models differ in the last digits, which a linear axis would hide.
            _near_one(panel)
    figure.legend(*panels[0].get_legend_handles_labels(), **LEGEND)
    for record in spectra:
        for axis, line in enumerate(record["spectrum"]):
            style = {"c": colour[record["model"]], "ls": DASHES[axis % len(DASHES)]}
            label = f"{record['model']}, axis {axis}"
            panels[2].semilogy(line["frequency"], line["amplitude"], label=label, **style)
    if spectra:
        panels[2].set(xlabel="cycles a sample", ylabel="learned amplitude (RMS)", xlim=(0, None))
        panels[2].legend(frameon=False, fontsize="small")
    return data_uri(figure)


def waveforms(gallery: Gallery) -> str:
    """For one axis, what crops and error maps are for two. It shows the first channel."""
    figure, (close, errors) = _figure(2)
    source, (window,) = gallery.source[:, 0], gallery.window
    at, colour = np.arange(len(source)), colours(list(gallery.sections))
    starts = at[:: -(-len(at) // 200)]
    close.plot(at[window], real_view(source[window]), c="#cccccc", lw=4, label="source")
    for name, values in gallery.sections.items():
        close.plot(at[window], real_view(values[window, 0]), c=colour[name], lw=0.8, label=name)
        worst = np.maximum.reduceat(np.abs(values[:, 0] - source), starts)
        errors.plot(starts, worst, c=colour[name], lw=0.8)
    close.set(xlabel="sample", ylabel="value")
    errors.set(xlabel="sample", ylabel="largest error nearby")
    figure.legend(**LEGEND)
    return data_uri(figure)


def _near_one(panel: Axes) -> None:
    ticks = [0, 0.5, 0.9, 0.99, 0.999, 0.9999, 1]
    scale = (lambda x: -np.log10(1.00001 - np.minimum(x, 1))), (lambda y: 1.00001 - 10**-y)
    panel.set_yscale("function", functions=scale)
    panel.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    panel.set_ylim(0, 1)
    for line in panel.lines:
        line.set_clip_on(False)


def _figure(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((11.5, 3.4), layout="constrained")
    panels = [figure.add_subplot(1, count, index + 1) for index in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, panels
