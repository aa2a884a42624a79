"""Mean PSNR and SSIM over a set of photos, for each model and baseline."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from undula.errors import UndulaError
from undula.fields.metrics import ssim
from undula.signals import from_array
from undula.waves.evaluation import baselines
from undula.waves.evaluation.baselines import Approximation
from undula.waves.latent import stored_latent
from undula.waves.model import HiddenWaves
from undula.waves.photos import Photos
from undula.waves.pixels import capped_psnr, centre_square
from undula.waves.windows import decode_samples

PAPER_LATENT_SIZES = (2048, 4096, 8192, 16384)
ENERGY_PHOTOS = 4096
"""At most this many training photos, evenly spaced, order the whole-image DCT."""

Method = Callable[[np.ndarray], Iterator[Approximation]]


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
        energy = baselines.natural_energy(side)
        if training_photos is not None:
            every = -(-len(training_photos) // ENERGY_PHOTOS)
            squares = _squares(training_photos, side, range(0, len(training_photos), every))
            energy = baselines.measured_energy(_planes(square) for _, square in squares)
        whole_image = baselines.WholeImageDct(energy, [*PAPER_LATENT_SIZES, *sizes])
        methods += [whole_image, baselines.block_dct, baselines.dwt, baselines.dual_tree_wavelet]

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
