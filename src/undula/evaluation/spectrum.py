"""The spectrum that a field's Fourier layers learned, in the signal's own frequencies."""

import math
from collections.abc import Iterator

import numpy as np

from undula.fields.field import Field
from undula.fields.model import Model
from undula.fields.tiled import TiledFKAN
from undula.fields.tiling import Span
from undula.kernels.network import ARC
from undula.nn import FKAN
from undula.nn.modules import Modules

BINS = 40


def learned_spectrum(field: Field) -> list[dict[str, list[float]]]:
    """For each axis, `frequency` in cycles a sample and the harmonics' RMS `amplitude` there.

    The mean is over the layer's outputs and over tiles. A field with no Fourier layer gives [].
    """
    found: dict[int, list[np.ndarray]] = {}
    for span, axis, fundamental, powers in _series(field.model.base):
        step = fundamental / (math.pi * (span.high - span.low))
        found.setdefault(axis, []).append(np.stack([step * np.arange(1, len(powers) + 1), powers]))
    return [_binned(*np.hstack(found[axis])) for axis in sorted(found)]


def _series(model: Model) -> Iterator[tuple[Span, int, float, np.ndarray]]:
    """Each series' span, axis, first frequency in radians a local unit, and mean a^2 + b^2."""
    if isinstance(model, TiledFKAN):
        for tile, network in enumerate(model.networks):
            matrices = network.matrices(model.tile_weights(tile))
            for axis, count in enumerate(network.harmonics):
                if count:
                    powers = np.square(matrices[axis][: 2 * count]).mean(1).reshape(count, 2).sum(1)
                    yield model.tiling[tile][axis], axis, ARC, powers
    if isinstance(model, Modules):
        for tile, module in enumerate(model.assemble()):
            if isinstance(module, FKAN) and (layer := module.fourier).a.any():
                squares = (layer.a.square() + layer.b.square()).mean(0).numpy(force=True)
                for axis, powers in enumerate(squares):
                    yield model.tiling[tile][axis], axis, layer.fundamental, powers


def _binned(frequencies: np.ndarray, powers: np.ndarray) -> dict[str, list[float]]:
    bins = np.rint(frequencies / frequencies.max() * BINS).astype(int)
    counts = np.bincount(bins)
    frequency, power = (
        np.bincount(bins, values)[counts > 0] / counts[counts > 0]
        for values in (frequencies, powers)
    )
    return {"frequency": frequency.tolist(), "amplitude": np.sqrt(power).tolist()}
