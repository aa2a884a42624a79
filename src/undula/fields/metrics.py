"""PSNR and SSIM of samples (*axes, channels), a block at a time so that float64 costs no memory.

They count what is `measured`, by sample or by value: by default, the reference's values but NaN.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from undula.kernels.similarity import WINDOW, similarity_sum
from undula.signals.windows import Samples, blocks, lengths_of


class Differences(NamedTuple):
    errors: np.ndarray
    """Each channel's mean squared error over the squared peak."""
    mean: float
    """The same over all values."""
    worst: np.ndarray
    """The largest error of each channel."""
    ssim: float | None


def peak_of(reference: np.ndarray) -> float:
    """255 for 8-bit data, the largest magnitude for complex data, else max - min."""
    if reference.dtype in (np.uint8, np.int8):
        return 255.0
    if reference.dtype.kind == "c":
        return float(np.nanmax(np.abs(reference)))
    return float(np.nanmax(reference)) - float(np.nanmin(reference))


def decibels(peak: float, mean_square: float) -> float | None:
    """PSNR from a mean squared error. None stands for an exact match."""
    if mean_square == 0:
        return None
    return 20 * math.log10(peak or 1.0) - 10 * math.log10(mean_square)


def deviations(reference: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The magnitudes of the errors, as float64."""
    if reference.dtype == other.dtype and reference.dtype in (np.int64, np.uint64):
        # Beyond 2^53, neighbours would be one float.
        spans = np.maximum(reference, other) - np.minimum(reference, other)
        return spans.view(np.uint64).astype(np.float64)
    errors = np.subtract(reference, other, dtype=np.result_type(reference, np.float64))
    return np.abs(errors, out=None if errors.dtype.kind == "c" else errors)


def differences(
    reference: Samples, other: Samples, peak: Any, measured: Samples, structure: bool = False
) -> Differences:
    """With one peak, or each channel's. None for `measured` means all. SSIM needs `structure`."""
    *shape, channels = reference.shape
    axes = [axis for axis, size in enumerate(shape) if structure and size >= WINDOW]
    peaks, (squares, worst, counts) = np.broadcast_to(peak, channels), np.zeros((3, channels))
    similarity, windows = 0.0, 0
    for block in blocks(reference.shape):
        wide = tuple(
            slice(c.start, c.stop + (WINDOW - 1) * (n in axes)) for n, c in enumerate(block)
        )
        core, pair = tuple(map(slice, lengths_of(block))), (reference[wide], other[wide])
        marks = None if measured is None else measured[wide].reshape(*pair[0].shape[:-1], -1)
        for channel in range(channels):
            x, y = (samples[..., channel] for samples in pair)
            known = None if marks is None else marks[..., channel % marks.shape[-1]]
            if known is not None:
                x, y = (np.where(known, samples, samples.dtype.type(0)) for samples in (x, y))
            errors = deviations(x[core], y[core]).ravel("K")
            counts[channel] += errors.size if known is None else np.count_nonzero(known[core])
            worst[channel] = max(worst[channel], largest := errors.max())
            errors /= peaks[channel]
            squares[channel] += np.einsum("i,i", errors, errors)
            if axes and (
                count := np.count_nonzero(corners := _whole_windows(x.shape, known, axes))
            ):
                windows += int(count)
                if not largest and np.array_equal(x, y):
                    similarity += int(count)
                else:
                    x, y = (np.abs(s) if s.dtype.kind == "c" else s for s in (x, y))
                    similarity += similarity_sum(x, y, float(peaks[channel]), axes, corners)
    mean = float(squares.sum() / counts.sum())
    return Differences(
        squares / counts.clip(1), mean, worst, similarity / windows if windows else None
    )


def _whole_windows(shape: tuple[int, ...], known: np.ndarray | None, axes: list[int]) -> np.ndarray:
    """The first samples of the windows that hold only measured ones."""
    whole = np.ones(shape, bool) if known is None else known.copy()
    for lines in (np.moveaxis(whole, axis, 0) for axis in axes):
        for step in () if known is None else (1, 2, 4, 3):
            lines[:-step] &= lines[step:]
        lines[1 - WINDOW :] = False
    return whole


def psnr(
    reference: np.ndarray,
    other: np.ndarray,
    peak: Any = None,
    measured: np.ndarray | None = None,
) -> float | None:
    """Peak signal-to-noise ratio in dB, or None for an exact match."""
    peak, measured = _defaults(reference, peak, measured)
    return decibels(1.0, differences(reference, other, peak, measured).mean)


def ssim(
    reference: np.ndarray,
    other: np.ndarray,
    peak: Any = None,
    measured: np.ndarray | None = None,
) -> float | None:
    """Mean structural similarity (Wang et al. 2004) over channels; of magnitudes if complex.

    The Gaussian window spans every axis that is long enough for it. Without such an axis, or
    without one window of measured samples, the result is None.
    """
    return differences(reference, other, *_defaults(reference, peak, measured), True).ssim


def _defaults(
    reference: np.ndarray, peak: Any, measured: np.ndarray | None
) -> tuple[Any, np.ndarray]:
    measured = ~np.isnan(reference) if measured is None else measured
    if peak is None:
        peak = peak_of(reference if measured.all() else reference[measured])
    return np.where(peak, peak, 1.0), measured


def iou_of(first: np.ndarray, second: np.ndarray) -> float:
    """Intersection over union. Two empty sets agree fully."""
    union = np.count_nonzero(first | second)
    return float(np.count_nonzero(first & second) / union) if union else 1.0
