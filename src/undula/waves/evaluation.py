"""Mean PSNR and SSIM over a set of photos, for models and for linear baselines.

A baseline transforms planes (3, height, width), keeps a fixed set of coefficients, and transforms
back. It yields approximations at several latent sizes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pywt
from scipy.fft import dctn, idctn

from undula.errors import UndulaError
from undula.fields.metrics import ssim
from undula.signals import from_array
from undula.waves import dual_tree
from undula.waves.latent import stored_latent
from undula.waves.model import HiddenWaves
from undula.waves.photos import Photos
from undula.waves.pixels import capped_psnr, centre_square
from undula.waves.windows import decode_samples

BLOCK = 8
LEVELS = 3
WAVELET_BANDS = ("scale 3, LL", "scale 3, all", "scale 2, all")
"""Table 3b. Each keeps one more level of details than the one before."""
PAPER_LATENT_SIZES = (2048, 4096, 8192, 16384)
ENERGY_PHOTOS = 4096
"""At most this many training photos, evenly spaced, order the whole-image DCT."""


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
        self._sizes = sorted({min(size, energy.size) for size in sizes})

    def __call__(self, planes: np.ndarray) -> Iterator[Approximation]:
        coefficients = dctn(planes, norm="ortho")
        for size in self._sizes:
            rebuilt = idctn(coefficients * (self._ranks < size), norm="ortho")
            yield Approximation("whole-image DCT", size, rebuilt)


def measured_energy(images: Iterable[np.ndarray]) -> np.ndarray:
    """The energy of each DCT coefficient, summed over some training images' planes."""
    return np.asarray(sum(np.square(dctn(planes, norm="ortho")) for planes in images))


def natural_energy(side: int) -> np.ndarray:
    """A stand-in for `measured_energy`: a power law, fitted to the bundled model's training set."""
    frequency = 1.0 + np.arange(side)[:, None] + np.arange(side)
    return np.multiply.outer([1.0, 0.076, 0.02], frequency**-2.5)


@dataclass(frozen=True)
class Score:
    method: str
    latent_size: int
    psnr: float
    ssim: float


def evaluate(
    photos: Photos,
    models: Mapping[str, HiddenWaves],
    *,
    with_baselines: bool = True,
    training_photos: Photos | None = None,
    refine_steps: int = 0,
    progress: Callable[[float], None] | None = None,
) -> list[Score]:
    """Score named models, and then the baselines, on each photo's centre square, in 8 bits.

    The square is resized to 256 pixels, or to the models' largest patch if that is larger.
    """
    side = max((model.config.image_side for model in models.values()), default=256)
    methods = [_through_file(name, model, refine_steps) for name, model in models.items()]
    if with_baselines:
        sizes = [model.config.latent_size(side, side) for model in models.values()]
        energy = natural_energy(side)
        if training_photos is not None:
            every = -(-len(training_photos) // ENERGY_PHOTOS)
            squares = _squares(training_photos, side, range(0, len(training_photos), every))
            energy = measured_energy(_planes(square) for _, square in squares)
        whole_image = WholeImageDct(energy, [*PAPER_LATENT_SIZES, *sizes])
        methods += [whole_image, block_dct, dwt, dual_tree_wavelet]

    figures = defaultdict(list)
    for index, square in _squares(photos, side, range(len(photos))):
        for method in methods:
            for name, size, planes in method(_planes(square)):
                rebuilt = np.moveaxis(planes, 0, -1).round().clip(0, 255).astype(np.uint8)
                figures[name, size].append((capped_psnr(square, rebuilt), ssim(square, rebuilt)))
        if progress:
            progress((index + 1) / len(photos))
    return [Score(*key, *np.mean(np.array(pairs), 0).tolist()) for key, pairs in figures.items()]


def _through_file(name: str, model: HiddenWaves, refine_steps: int) -> Method:
    """What `undula waves encode` and `undula render` give, with the latent rounded as stored."""

    def method(planes: np.ndarray) -> Iterator[Approximation]:
        image = from_array(np.moveaxis(planes, 0, -1).astype(np.uint8))
        latent = stored_latent(model, image, refine_steps)
        rebuilt = decode_samples(model, latent.float(), image.description)
        yield Approximation(name, latent.numel(), np.moveaxis(rebuilt, -1, 0))

    return method


def _planes(square: np.ndarray) -> np.ndarray:
    return np.moveaxis(square, -1, 0).astype(np.float64, order="C")


def _squares(photos: Photos, side: int, indices: range) -> Iterator[tuple[int, np.ndarray]]:
    for index in indices:
        if (photo := photos.get(index)) is not None:
            yield index, centre_square(photo, side)
    if all(index in photos.skipped for index in indices):
        reason = photos.skipped[indices[0]]
        raise UndulaError(f"No image could be read, for example: {reason}")
