"""PSNR and SSIM of samples (*axes, channels), a slab at a time so that float64 costs no memory.

They count the samples that are `measured`: by default, those where the reference is not NaN.
"""

import math

import numpy as np
from scipy.ndimage import gaussian_filter, minimum_filter

from undula.signals import to_values

SSIM_WINDOW = 11
SLAB_VALUES = 1 << 21


def slabs(samples: np.ndarray, least: int = 1) -> list[slice]:
    """Cuts along the first axis that hold a bounded number of values, or `least` rows."""
    rows = max(SLAB_VALUES // samples[0].size, least)
    return [slice(start, start + rows) for start in range(0, len(samples), rows)]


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


def channel_errors(
    reference: np.ndarray, other: np.ndarray, peak: float, measured: np.ndarray | None
) -> np.ndarray:
    """Each channel's mean squared error over the squared peak. None for `measured` means all."""
    channels, sums, count = reference.shape[-1], 0.0, 0
    for slab in slabs(reference):
        errors = to_values(reference[slab]) - to_values(other[slab])
        errors = (
            errors.reshape(-1, errors.shape[-1]) if measured is None else errors[measured[slab]]
        )
        errors /= peak
        sums, count = sums + np.einsum("ij,ij->j", errors, errors), count + len(errors)
    return np.reshape(sums, (channels, -1)).sum(1) / count


def psnr(
    reference: np.ndarray,
    other: np.ndarray,
    peak: float | None = None,
    measured: np.ndarray | None = None,
) -> float | None:
    """Peak signal-to-noise ratio in dB, or None for an exact match."""
    peak, measured = _defaults(reference, peak, measured)
    return decibels(1.0, float(channel_errors(reference, other, peak, measured).mean()))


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
    peak, measured = _defaults(reference, peak, measured)
    axes = [axis for axis, size in enumerate(measured.shape) if size >= SSIM_WINDOW]
    if reference.dtype.kind == "c":
        reference, other = np.abs(reference), np.abs(other)
    total, count, margin = 0.0, 0, (SSIM_WINDOW - 1) * (0 in axes)
    for slab in slabs(reference, 4 * margin + 1) if axes else ():
        cut = slice(slab.start, slab.stop + margin)
        whole = minimum_filter(measured[cut], SSIM_WINDOW, mode="constant", axes=axes)
        for channel in range(reference.shape[-1]) if whole.any() else ():
            x, y = (to_values(samples[cut, ..., channel]) / peak for samples in (reference, other))
            similarities = _similarities(x, y, whole, axes)
            total, count = total + float(similarities.sum()), count + similarities.size
    return total / count if count else None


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
    measured = ~np.isnan(reference).any(-1) if measured is None else measured
    if peak is None:
        peak = peak_of(reference if measured.all() else reference[measured])
    return peak or 1.0, measured
