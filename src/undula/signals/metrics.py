"""PSNR and SSIM of samples (*axes, channels), a block at a time so that float64 costs no memory.

They count what is `measured`, by sample or by value: by default, the reference's values but NaN.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter, minimum_filter

from undula.signals.windows import Samples, blocks

SSIM_WINDOW = 11


class Differences(NamedTuple):
    errors: np.ndarray
    """Each channel's mean squared error over the squared peak."""
    mean: float
    """The same over all values."""
    worst: float
    """The largest error of any value."""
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
    return np.abs(np.subtract(reference, other, dtype=np.result_type(reference, np.float64)))


def differences(
    reference: Samples, other: Samples, peak: float, measured: Samples, structure: bool = False
) -> Differences:
    """None for `measured` means all. SSIM is measured only with `structure`."""
    axes = [n for n, size in enumerate(reference.shape[:-1]) if structure and size >= SSIM_WINDOW]
    margins = [(SSIM_WINDOW - 1) * (axis in axes) for axis in range(reference.ndim - 1)]
    channels = reference.shape[-1]
    squares, counts = np.zeros(channels), np.zeros(channels, np.int64)
    worst, similarity, windows = 0.0, 0.0, 0
    for block in blocks(reference.shape):
        wide = tuple(slice(cut.start, cut.stop + m) for cut, m in zip(block, margins, strict=True))
        core = tuple(slice(cut.stop - cut.start) for cut in block)
        x, y, known = reference[wide], other[wide], None
        if measured is None:
            counts += x[core].size // channels
        else:
            known = np.broadcast_to(measured[wide].reshape(*x.shape[:-1], -1), x.shape)
            x, y = (np.where(known, samples, samples.dtype.type(0)) for samples in (x, y))
            counts += np.einsum("ij->j", known[core].reshape(-1, channels), dtype=np.int64)
        if not (same := np.array_equal(x, y)):
            errors = deviations(x[core], y[core]).reshape(-1, channels)
            worst = max(worst, float(errors.max()))
            errors /= peak
            squares += np.einsum("ij,ij->j", errors, errors)
        for channel in range(channels if axes else 0):
            whole = _whole_windows(
                x.shape[:-1], known if known is None else known[..., channel], axes
            )
            windows += (count := int(np.count_nonzero(whole)))
            if same or not count:
                similarity += count
            else:
                pair = (_real(samples[..., channel]) / peak for samples in (x, y))
                similarity += float(_similarities(next(pair), next(pair), whole, axes).sum())
    mean = float(squares.sum() / counts.sum())
    return Differences(
        squares / counts.clip(1), mean, worst, similarity / windows if windows else None
    )


def _whole_windows(shape: tuple[int, ...], known: np.ndarray | None, axes: list[int]) -> np.ndarray:
    """The centres of the windows that hold only measured samples."""
    if known is not None:
        return minimum_filter(known, SSIM_WINDOW, mode="constant", axes=axes)
    whole, half = np.zeros(shape, bool), SSIM_WINDOW // 2
    whole[*(slice(half, -half) if n in axes else slice(None) for n in range(len(shape)))] = True
    return whole


def psnr(
    reference: np.ndarray,
    other: np.ndarray,
    peak: float | None = None,
    measured: np.ndarray | None = None,
) -> float | None:
    """Peak signal-to-noise ratio in dB, or None for an exact match."""
    peak, measured = _defaults(reference, peak, measured)
    return decibels(1.0, differences(reference, other, peak, measured).mean)


def ssim(
    reference: np.ndarray,
    other: np.ndarray,
    peak: float | None = None,
    measured: np.ndarray | None = None,
) -> float | None:
    """Mean structural similarity (Wang et al. 2004) over channels; of magnitudes if complex.

    The Gaussian window spans every axis that is long enough for it. Without such an axis, or
    without one window of measured samples, the result is None.
    """
    return differences(reference, other, *_defaults(reference, peak, measured), True).ssim


def _real(samples: np.ndarray) -> np.ndarray:
    return (np.abs(samples) if samples.dtype.kind == "c" else samples).astype(np.float64)


def _similarities(x: np.ndarray, y: np.ndarray, where: np.ndarray, axes: list[int]) -> np.ndarray:
    def local_mean(values: np.ndarray) -> np.ndarray:
        return gaussian_filter(values, 1.5, radius=SSIM_WINDOW // 2, axes=axes)[where]

    centre = x.flat[where.argmax()]  # Without it, a large offset would drown the variances.
    x, y = x - centre, y - centre
    mean_x, mean_y = local_mean(x), local_mean(y)
    variances = local_mean(x * x + y * y) - mean_x**2 - mean_y**2
    covariance = local_mean(x * y) - mean_x * mean_y
    size = np.hypot(np.hypot(mean_x + centre, mean_y + centre), 0.01)
    luminance = 1 - ((mean_x - mean_y) / size) ** 2
    return luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)


def _defaults(
    reference: np.ndarray, peak: float | None, measured: np.ndarray | None
) -> tuple[float, np.ndarray]:
    measured = ~np.isnan(reference) if measured is None else measured
    if peak is None:
        peak = peak_of(reference if measured.all() else reference[measured])
    return peak or 1.0, measured


def iou_of(first: np.ndarray, second: np.ndarray) -> float:
    """Intersection over union. Two empty sets agree fully."""
    union = np.count_nonzero(first | second)
    return float(np.count_nonzero(first & second) / union) if union else 1.0
