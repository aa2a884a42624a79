"""Convolution, and sampling more coarsely."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from scipy.fft import next_fast_len
from scipy.ndimage import rank_filter
from torch import Tensor
from torch.nn import functional

from undula.config.solving import FILTERS, MODES
from undula.errors import UndulaError
from undula.operators.base import Operator, Setup, Shape, extremes, numbers, space_axes

PADDING: dict[str, Any] = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
}
"""SciPy's modes, and NumPy's names for them."""


class Blur(Operator):
    """As `scipy.ndimage.convolve(samples, kernel, mode=mode)`, on each channel and slice.

    Without a `mode`, a call reflects, and `solve` also solves for what lies beyond the edges,
    unless the measurements wrap around.
    """

    by_channel = True

    def __init__(self, kernel: Any, mode: str | None = None) -> None:
        self.kernel, self.mode = numbers(kernel, "the kernel").astype(float), mode
        if not self.kernel.ndim or not self.kernel.any():
            raise UndulaError("The kernel has no axes or is all zero; give the blur of one point.")
        if mode not in (None, *MODES):
            raise UndulaError(f"mode is {mode!r}; choose one of {', '.join(MODES)}.")
        self._spectra: dict[Any, Tensor] = {}

    def _sizes(self, shape: Shape) -> list[int]:
        """The kernel's, with 1 for the signal's other axes."""
        axes, own = len(space_axes(shape)), self.kernel.ndim
        if own > len(shape):
            raise UndulaError(
                f"The kernel has {own} axes and the signal {len(shape)}; give one with no more."
            )
        return ([1] * (axes - own) + [*self.kernel.shape, 1])[: len(shape)]

    def forward(self, samples: Tensor) -> Tensor:
        sizes = self._sizes(samples.shape)
        for axis, (length, size) in enumerate(zip(samples.shape, sizes, strict=True)):
            if self.mode == "constant":
                later = [0, 0] * (samples.ndim - 1 - axis)
                samples = functional.pad(samples, [*later, *_margin(size)])
            elif size > 1:
                picks = np.pad(np.arange(length), _margin(size), PADDING[self.mode or "reflect"])
                samples = samples.index_select(axis, torch.tensor(picks, device=samples.device))
        return self._inside(samples, sizes)

    def _inside(self, samples: Tensor, sizes: list[int]) -> Tensor:
        """The convolution, where the whole kernel lies on the samples."""
        if samples.is_complex():
            return torch.complex(*(self._inside(p, sizes) for p in (samples.real, samples.imag)))
        axes = [axis for axis, size in enumerate(sizes) if size > 1] or [0]
        lengths = [next_fast_len(samples.shape[axis], True) for axis in axes]
        if (key := (samples.shape, samples.dtype, samples.device)) not in self._spectra:
            kernel = torch.tensor(self.kernel.reshape(sizes)).to(samples)
            self._spectra = {key: torch.fft.rfftn(kernel, lengths, axes)}
        spectrum = torch.fft.rfftn(samples, lengths, axes) * self._spectra[key]
        inside = [slice(size - 1, n) for size, n in zip(sizes, samples.shape, strict=True)]
        return torch.fft.irfftn(spectrum, lengths, axes)[*inside]

    def setup(self, measurements: np.ndarray, shape: Shape) -> Setup:
        setup, sizes = super().setup(measurements, shape), self._sizes(shape)
        if measurements.shape != shape:
            return setup
        setup = setup._replace(measured=~self._hot_pixels(measurements, sizes))
        if self.mode:
            return setup
        if all(_wraps(measurements, axis) for axis, size in enumerate(sizes) if size > 1):
            return setup._replace(forward=Blur(self.kernel, "wrap"))
        margins = [*map(_margin, sizes)]
        return setup._replace(forward=lambda wide: self._inside(wide, sizes), margins=margins)

    def _hot_pixels(self, measurements: np.ndarray, sizes: list[int]) -> np.ndarray:
        """Extreme values that stand far more alone than the blur of any point does."""
        if (found := extremes(measurements)).any():
            window = np.minimum(sizes, 3).tolist()

            def spread(values: np.ndarray) -> np.ndarray:
                """The second largest around each."""
                return rank_filter(values, -min(2, np.prod(window)), window, mode="constant")

            kernel, values = abs(self.kernel.reshape(sizes)), measurements.real
            heights = np.nan_to_num(abs(values - np.nanmedian(values)))
            found &= (
                spread(heights)
                < 0.25 * heights * spread(kernel).flat[kernel.argmax()] / kernel.max()
            )
        return found


def _wraps(values: np.ndarray, axis: int) -> bool:
    """Whether opposite edges are as alike as neighbours are. A few values cannot tell."""
    lines = values.take([-2, -1, 0, 1], axis, mode="wrap").swapaxes(0, axis).reshape(4, -1)
    before, across, after = np.mean(abs(np.diff(lines.astype(complex), axis=0)) ** 2, 1)
    return lines.shape[1] >= 32 and across < 0.7 * (before + after)


def _margin(size: int) -> tuple[int, int]:
    return (size - 1) // 2, size // 2


class Downsample(Operator):
    """Coarser by a whole factor, or by one for each axis but the channels.

    "area" takes each block's mean, as a sensor does. "bicubic" is Pillow's antialiased resize.
    """

    by_channel = True

    def __init__(self, factor: Any, filter: str = "area") -> None:
        self.factors, self.filter = np.ravel(factor).tolist(), filter
        if not all(isinstance(each, Integral) and int(each) > 0 for each in self.factors):
            raise UndulaError(f"factor is {factor!r}; give whole numbers above 0.")
        if filter not in FILTERS:
            raise UndulaError(f"filter is {filter!r}; choose one of {', '.join(FILTERS)}.")

    def _factors(self, shape: Shape) -> list[int]:
        axes = len(space_axes(shape))
        if len(self.factors) not in (1, axes, len(shape)):
            raise UndulaError(
                f"There are {len(self.factors)} factors for {axes} axes; give one, or one for each."
            )
        return [*self.factors * (axes if len(self.factors) == 1 else 1), 1][: len(shape)]

    def shape_for(self, measurements: Shape) -> Shape:
        return tuple(np.multiply(measurements, self._factors(measurements)).tolist())

    def forward(self, samples: Tensor) -> Tensor:
        for axis, factor in enumerate(self._factors(samples.shape)):
            if samples.shape[axis] % factor:
                raise UndulaError(
                    f"Axis {axis} has {samples.shape[axis]} samples; give a multiple of {factor}."
                )
            if factor > 1 and self.filter == "area":
                samples = samples.unflatten(axis, (-1, factor)).mean(axis + 1)
            elif factor > 1:
                lines = samples.movedim(axis, -1)
                whole = _cubic(lines.new_ones(lines.shape[-1]), factor)
                samples = (_cubic(lines, factor) / whole).movedim(-1, axis)
        return samples


def _cubic(lines: Tensor, factor: int) -> Tensor:
    """Sums along the last axis, under Keys' kernel stretched by the factor."""
    t = abs((np.arange(5 * factor) + 0.5) / factor - 2.5).reshape(5, factor).T
    taps = np.where(t < 1, (1.5 * t - 2.5) * t * t + 1, -0.5 * (t - 1) * (t - 2) ** 2 * (t < 2))
    blocks = functional.pad(lines, [2 * factor] * 2).unflatten(-1, (-1, factor))
    parts = blocks @ torch.tensor(taps).to(lines)
    return torch.stack([parts[..., k : k + blocks.shape[-2] - 4, k] for k in range(5)]).sum(0)
