"""PSNR and SSIM of samples (*axes, channels).

They count the samples that are `measured`: by default, those where the reference is not NaN.
"""

import math

import numpy as np
from scipy.ndimage import gaussian_filter, minimum_filter

from undula.signals import to_values

SSIM_WINDOW = 11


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


def psnr(
    reference: np.ndarray,
    other: np.ndarray,
    peak: float | None = None,
    measured: np.ndarray | None = None,
) -> float | None:
    """Peak signal-to-noise ratio in dB, or None for an exact match."""
    measured = ~np.isnan(reference).any(-1) if measured is None else measured
    reference, other = reference[measured], other[measured]
    peak = (peak_of(reference) if peak is None else peak) or 1.0
    squares = np.square((to_values(reference) - to_values(other)) / peak)
    return decibels(1.0, float(squares.sum()) / reference.size)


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
    axes = [axis for axis, size in enumerate(reference.shape[:-1]) if size >= SSIM_WINDOW]
    measured = ~np.isnan(reference).any(-1) if measured is None else measured
    peak = (peak_of(reference[measured]) if peak is None else peak) or 1.0
    whole = minimum_filter(measured, SSIM_WINDOW, mode="constant", axes=axes)
    if not axes or not whole.any():
        return None
    if reference.dtype.kind == "c":
        reference, other = np.abs(reference), np.abs(other)

    def local_mean(values: np.ndarray) -> np.ndarray:
        return gaussian_filter(values, 1.5, radius=SSIM_WINDOW // 2, axes=axes)[whole]

    scores = []
    for channel in range(reference.shape[-1]):
        x, y = (to_values(samples[..., channel]) / peak for samples in (reference, other))
        centre = x[measured][0]  # Without it, a large offset would drown the variances.
        x, y = x - centre, y - centre
        mean_x, mean_y = local_mean(x), local_mean(y)
        variances = local_mean(x * x + y * y) - mean_x**2 - mean_y**2
        covariance = local_mean(x * y) - mean_x * mean_y
        size = np.hypot(np.hypot(mean_x + centre, mean_y + centre), 0.01)
        luminance = 1 - ((mean_x - mean_y) / size) ** 2
        scores.append(np.mean(luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)))
    return float(np.mean(scores))
