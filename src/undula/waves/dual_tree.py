"""The 2-D dual-tree complex wavelet transform, with mirrored borders.

In Kingsbury's Q-shift design ("A dual-tree complex wavelet transform with improved orthogonality
and symmetry properties", 2000), the second tree's filters are the first's reversed. So one
periodic wavelet transform of the image mirrored along both axes holds all four trees, one in each
quarter. The trees' samples interleave if the low-pass filter is centred on a sample at the first
level, and a quarter of a sample further at the others.

The filters are defined by their frequency response, which gives them those delays exactly, and
orthonormality with them: the transform keeps energy and reconstructs to rounding error.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

ORDER = 4
"""Of the half-band Butterworth response: the wavelets' vanishing moments."""


class DualTree(NamedTuple):
    lowpass: np.ndarray
    """Real: (..., 2 * height / 2**levels, 2 * width / 2**levels), a tree in each quarter."""
    highpasses: tuple[np.ndarray, ...]
    """Finest level first. Complex, for six orientations: (6, ..., height, width) / 2**level."""


def forward(image: np.ndarray, levels: int) -> DualTree:
    """Transform the last two axes, whose lengths must be multiples of 2**levels."""
    if any(length % 2**levels for length in image.shape[-2:]):
        raise ValueError(f"Got the shape {image.shape}; give sides divisible by {2**levels}.")
    low, highpasses = _mirror(image, image, image, image) / 2, []
    for level in range(levels):
        low, *bands = (b for half in _split(low, -2, level) for b in _split(half, -1, level))
        highpasses.append(np.concatenate([_to_complex(band) for band in bands]))
    return DualTree(low, tuple(highpasses))


def inverse(transform: DualTree) -> np.ndarray:
    low = transform.lowpass
    for level, highpass in reversed(list(enumerate(transform.highpasses))):
        first, second, third = (_to_real(pair) for pair in np.split(highpass, 3))
        halves = _merge(low, first, -1, level), _merge(second, third, -1, level)
        low = _merge(*halves, -2, level)
    return np.sum(_quarters(low), axis=0) / 2


def _filters(length: int, level: int) -> tuple[np.ndarray, np.ndarray]:
    """The low-pass and high-pass responses at the frequencies of an FFT of this even length."""
    frequency = 2 * np.pi * fft.fftfreq(length)
    passed, stopped = np.cos(frequency / 2) ** (2 * ORDER), np.sin(frequency / 2) ** (2 * ORDER)
    delay = 0.25 if level else 0.0
    low = np.sqrt(2 * passed / (passed + stopped)) * np.exp(1j * delay * frequency)
    return low, np.exp(1j * frequency) * np.roll(low, length // 2).conj()


def _split(signal: np.ndarray, axis: int, level: int) -> list[np.ndarray]:
    """Filter one axis, and keep every other sample: the low band and the high band."""
    spectrum = fft.rfft(signal.swapaxes(axis, -1))
    return [
        fft.irfft(spectrum * response[: spectrum.shape[-1]])[..., ::2].swapaxes(axis, -1)
        for response in _filters(signal.shape[axis], level)
    ]


def _merge(low: np.ndarray, high: np.ndarray, axis: int, level: int) -> np.ndarray:
    """The inverse of `_split`. Putting zeros between samples repeats their spectrum."""
    half = low.shape[axis]
    spectra = [
        fft.fft(band.swapaxes(axis, -1))[..., np.arange(half + 1) % half]
        * response[: half + 1].conj()
        for band, response in zip((low, high), _filters(2 * half, level), strict=True)
    ]
    return fft.irfft(spectra[0] + spectra[1]).swapaxes(axis, -1)


def _mirror(aa: np.ndarray, ab: np.ndarray, ba: np.ndarray, bb: np.ndarray) -> np.ndarray:
    """Lay out four trees, named by their rows' and columns' tree. Tree b runs backwards."""
    return np.block([[aa, ab[..., ::-1]], [ba[..., ::-1, :], bb[..., ::-1, ::-1]]])


def _quarters(band: np.ndarray) -> list[np.ndarray]:
    """The inverse of `_mirror`."""
    height, width = (length // 2 for length in band.shape[-2:])
    return [band[..., ::y, ::x][..., :height, :width] for y in (1, -1) for x in (1, -1)]


def _to_complex(band: np.ndarray) -> np.ndarray:
    """Four real trees as two complex subbands of opposite orientation."""
    aa, ab, ba, bb = _quarters(band)
    return np.stack([aa - bb + 1j * (ab + ba), aa + bb + 1j * (ab - ba)]) / np.sqrt(2)


def _to_real(pair: np.ndarray) -> np.ndarray:
    total, difference = (pair[0] + pair[1]) / np.sqrt(2), (pair[0] - pair[1]) / np.sqrt(2)
    return _mirror(total.real, total.imag, difference.imag, -difference.real)
