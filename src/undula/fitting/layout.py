"""How to cut a signal into tiles, given how many parameters its field will have."""

import math
from collections.abc import Callable

import numpy as np

from undula.fields.tiling import Tiling
from undula.fitting.rate_distortion import RateDistortion
from undula.signals.windows import Samples

SAMPLES, SAMPLES_ON_ONE_AXIS = 1024, 256
"""In the smallest tiles."""
LEAST_PER_TILE = 100
"""Parameters. A smaller budget gets fewer tiles."""
USEFUL_PER_TILE, MOST_SAMPLES = 250, 1 << 17
"""Tiles grow until even the most crowded need so many parameters, or have so many samples."""


def choose_tiling(
    shape: tuple[int, ...],
    density: float = 1,
    detail: float = 1,
    budget: float = math.inf,
    rounded: bool = False,
    crowding: float = 1,
) -> Tiling:
    """Tiles for `density` parameters a sample, where `detail` a sample would be near-exact.

    Small tiles train fastest, but each has borders to pay for and a least useful size, so a sparser
    field gets larger ones. Overlaps follow the spacing of the parameters that matter: that is the
    wavelength of the errors, and a narrower fade would show as a kink in the gradient.
    """
    axes = max(1, sum(size > 1 for size in shape))
    samples: float = SAMPLES if axes > 1 else SAMPLES_ON_ONE_AXIS
    samples /= math.sqrt(np.clip(density, 1 / 64, 1))
    samples *= 1.6 if rounded and axes < 3 else 1  # A larger network gets more from a bit.
    samples = max(samples, min(USEFUL_PER_TILE / crowding, MOST_SAMPLES))
    while math.prod(counts := _counts(shape, samples)) > max(budget / LEAST_PER_TILE, 1):
        samples *= 1.25
    spacing = np.clip(min(density, detail), 1e-4, 1) ** (-1 / axes)
    overlaps = (
        max(math.floor(min(2.2 * spacing - 1, size / count / 2)), 1) / 2
        for size, count in zip(shape, counts, strict=True)
    )
    return Tiling(shape, counts, tuple(overlaps))


def lay_out(
    targets: Samples,
    threshold: Callable[[RateDistortion], float],
    budget: float,
    most: float,
    rounded: bool = False,
) -> tuple[RateDistortion, float]:
    """The rate-distortion model of the tiles that suit, and the field's density.

    A model of the smallest tiles tells how dense the field will be: at the `threshold` chosen from
    it, or within `budget` parameters. There are no more tiles than `most` parameters can fill.
    """
    shape = targets.shape[:-1]
    model = RateDistortion(targets, choose_tiling(shape), most=2048)
    density = model.density(chosen := threshold(model), budget)
    means = targets.shape[-1] * len(model.tiling) / math.prod(shape)
    detail = model.density(model.threshold(1e-5 * targets.size))  # 50 dB
    tiling = choose_tiling(shape, density, detail, most, rounded, model.crowding(chosen) + means)
    if tiling.counts != model.tiling.counts or model.share < 1:
        model = RateDistortion(targets, tiling)
    model.tiling = tiling
    return model, density


def _counts(shape: tuple[int, ...], samples: float) -> tuple[int, ...]:
    """Tiles of about this many samples, as near to cubes as thin axes allow."""
    counts = [1] * len(shape)
    for done, axis in enumerate(np.argsort(shape, kind="stable")):
        side = samples ** (1 / (len(shape) - done))
        counts[axis] = max(1, round(shape[axis] / side))
        samples /= shape[axis] / counts[axis]
    return tuple(counts)
