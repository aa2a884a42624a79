"""Mean PSNR and SSIM over a set of photos, for models and for linear baselines."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from undula.errors import UndulaError
from undula.fields.metrics import ssim
from undula.signals import from_array
from undula.waves import baselines
from undula.waves.baselines import Approximation, Method, WholeImageDct
from undula.waves.latent import stored_latent
from undula.waves.model import HiddenWaves
from undula.waves.photos import Photos
from undula.waves.pixels import capped_psnr, centre_square
from undula.waves.windows import decode_samples

PAPER_LATENT_SIZES = (2048, 4096, 8192, 16384)
ENERGY_PHOTOS = 4096
"""At most this many training photos, evenly spaced, order the whole-image DCT."""
MULTIPLE = 16
"""The last pixels are repeated up to a multiple of this, as a model does to fill its patches."""


@dataclass(frozen=True)
class Score:
    method: str
    latent_size: int
    """The mean, where the photos differ in size."""
    psnr: float
    ssim: float


def evaluate(
    photos: Photos,
    models: Sequence[tuple[str, HiddenWaves]],
    *,
    side: int | str | None = None,
    with_baselines: bool = True,
    training_photos: Photos | None = None,
    refine_steps: int = 0,
    progress: Callable[[float], None] | None = None,
) -> list[Score]:
    """Score named models, and then the baselines, on each photo's centre square, in 8 bits.

    The square is resized to `side`: by default 256 pixels, or the models' largest patch if that is
    larger. If `side` is "whole", each photo is scored as it is.
    """
    side = side or max((model.config.image_side for _, model in models), default=256)
    methods = [_through_file(name, model, refine_steps) for name, model in models]
    if with_baselines:
        sizes = {model.config.latent_size(256, 256) for _, model in models}
        whole_image = _whole_image_dct(sorted({*PAPER_LATENT_SIZES, *sizes}), side, training_photos)
        methods += [whole_image, baselines.block_dct, baselines.dwt, baselines.dual_tree_wavelet]

    figures = defaultdict(list)
    for index, photo in _prepared(photos, side, range(len(photos))):
        found = (each for method in methods for each in method(_planes(photo)))
        for row, (name, size, planes) in enumerate(found):
            cut = np.moveaxis(planes, 0, -1)[: photo.shape[0], : photo.shape[1]]
            rebuilt = cut.round().clip(0, 255).astype(np.uint8)
            figures[row, name].append((size, capped_psnr(photo, rebuilt), ssim(photo, rebuilt)))
        if progress:
            progress((index + 1) / len(photos))
    means = [(name, np.array(rows).mean(0).tolist()) for (_, name), rows in figures.items()]
    return [Score(name, round(size), *quality) for name, (size, *quality) in means]


def _through_file(name: str, model: HiddenWaves, refine_steps: int) -> Method:
    """What `undula waves encode` and `undula render` give, with the latent rounded as stored."""

    def method(planes: np.ndarray) -> Iterator[Approximation]:
        image = from_array(np.moveaxis(planes, 0, -1).astype(np.uint8))
        latent = stored_latent(model, image, refine_steps)
        rebuilt = decode_samples(model, latent.float(), image.description)
        yield Approximation(name, latent.numel(), np.moveaxis(rebuilt, -1, 0))

    return method


def _whole_image_dct(sizes: list[int], side: int | str, training: Photos | None) -> Method:
    """`sizes` are for 256x256 pixels, and grow with a photo's area as a model's latent does."""
    if training is not None and side == "whole":
        raise UndulaError("Energies are measured at one size; give a --side, or no --train-data.")

    @lru_cache(1)
    def for_shape(height: int, width: int) -> WholeImageDct:
        energy = baselines.natural_energy(height, width)
        if training is not None:
            chosen = range(0, len(training), -(-len(training) // ENERGY_PHOTOS))
            squares = _prepared(training, side, chosen)
            energy = baselines.measured_energy(_planes(square) for _, square in squares)
        return WholeImageDct(energy, [size * height * width // 256**2 for size in sizes])

    return lambda planes: for_shape(*planes.shape[1:])(planes)


def _planes(photo: np.ndarray) -> np.ndarray:
    margins = [(0, 0), *((0, -length % MULTIPLE) for length in photo.shape[:2])]
    return np.pad(np.moveaxis(photo, -1, 0), margins, "edge").astype(np.float64, order="C")


def _prepared(photos: Photos, side: int | str, indices: range) -> Iterator[tuple[int, np.ndarray]]:
    for index in indices:
        if (photo := photos.get(index)) is not None:
            yield index, centre_square(photo, side) if isinstance(side, int) else photo
    if all(index in photos.skipped for index in indices):
        reason = photos.skipped[indices[0]]
        raise UndulaError(f"No image could be read, for example: {reason}")
