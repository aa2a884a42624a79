"""Linear baselines: transform planes (3, height, width), keep a fixed set of coefficients, and
transform back. Each yields approximations at several latent sizes.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pywt
from scipy.fft import dctn, idctn

from undula.waves import dual_tree

BLOCK = 8
LEVELS = 3
WAVELET_BANDS = ("scale 3, LL", "scale 3, all", "scale 2, all")
"""Table 3b. Each keeps one more level of details than the one before."""


class Approximation(NamedTuple):
    method: str
    latent_size: int
    planes: np.ndarray


Method = Callable[[np.ndarray], Iterator[Approximation]]


def block_dct(planes: np.ndarray) -> Iterator[Approximation]:
    """Table 3a: the first 1, 3, 6 and 10 coefficients in zigzag order of each 8x8 block."""
    colours, height, width = planes.shape
    blocks = planes.reshape(colours, height // BLOCK, BLOCK, width // BLOCK, BLOCK)
    coefficients = dctn(blocks, axes=(2, 4), norm="ortho")
    diagonal = np.arange(BLOCK)[:, None, None] + np.arange(BLOCK)
    for diagonals in (1, 2, 3, 4):
        kept = diagonal < diagonals
        count = int(kept.sum())
        rebuilt = idctn(coefficients * kept, axes=(2, 4), norm="ortho").reshape(planes.shape)
        yield Approximation(f"block DCT ({count} of 64)", planes.size // BLOCK**2 * count, rebuilt)


def dwt(planes: np.ndarray) -> Iterator[Approximation]:
    """Table 3b. The paper names no wavelet; its sizes are those of a 6-tap filter such as db3."""
    lowpass, *details = pywt.wavedec2(planes, "db3", level=LEVELS)
    for levels, bands in enumerate(WAVELET_BANDS):
        dropped = [tuple(map(np.zeros_like, level)) for level in details[levels:]]
        size = lowpass.size + sum(band.size for level in details[:levels] for band in level)
        rebuilt = pywt.waverec2([lowpass, *details[:levels], *dropped], "db3")
        yield Approximation(f"DWT ({bands})", size, rebuilt)


def dual_tree_wavelet(planes: np.ndarray) -> Iterator[Approximation]:
    """Table 3b. A complex coefficient counts as two numbers."""
    lowpass, highpasses = dual_tree.forward(planes, LEVELS)
    for levels, bands in enumerate(WAVELET_BANDS):
        fine, kept = highpasses[: LEVELS - levels], highpasses[LEVELS - levels :]
        size = lowpass.size + 2 * sum(level.size for level in kept)
        truncated = dual_tree.DualTree(lowpass, (*map(np.zeros_like, fine), *kept))
        yield Approximation(f"dual tree ({bands})", size, dual_tree.inverse(truncated))


class WholeImageDct:
    """The fair baseline: one DCT over rows, columns and colours, cut by expected energy.

    The order of the coefficients is the same for every image, so it costs no latent numbers.
    """

    def __init__(self, energy: np.ndarray, sizes: Iterable[int]) -> None:
        order = np.argsort(-energy, axis=None, kind="stable")
        self._ranks = np.argsort(order).reshape(energy.shape)
        self._sizes = [min(size, energy.size) for size in sizes]

    def __call__(self, planes: np.ndarray) -> Iterator[Approximation]:
        coefficients = dctn(planes, norm="ortho")
        for size in self._sizes:
            rebuilt = idctn(coefficients * (self._ranks < size), norm="ortho")
            yield Approximation("whole-image DCT", size, rebuilt)


def measured_energy(images: Iterable[np.ndarray]) -> np.ndarray:
    """The energy of each DCT coefficient, summed over some training images' planes."""
    return np.asarray(sum(np.square(dctn(planes, norm="ortho")) for planes in images))


def natural_energy(height: int, width: int) -> np.ndarray:
    """A stand-in for `measured_energy`: a power law, fitted to the bundled model's training set."""
    frequency = 1.0 + 256 * (np.arange(height)[:, None] / height + np.arange(width) / width)
    return np.multiply.outer([1.0, 0.076, 0.02], frequency**-2.5)
