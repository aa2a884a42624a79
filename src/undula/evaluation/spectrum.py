"""The spectrum that a field's Fourier layers learned, in the signal's own frequencies."""

import math
from collections.abc import Iterator

import numpy as np

from undula.fields.field import Field
from undula.fields.modules import ModuleField
from undula.fields.tiled import TiledField
from undula.kernels.network import ARC
from undula.nn import FKAN

BINS = 40


def learned_spectrum(field: Field) -> list[dict[str, list[float]]]:
    """For each axis, `frequency` in cycles a sample and the harmonics' RMS `amplitude` there.

    The mean is over the layer's outputs and over tiles. A field with no Fourier layer gives [].
    """
    found: dict[int, list[np.ndarray]] = {}
    for tile, axis, fundamental, powers in _series(field):
        span = field.tiling[tile][axis]
        step = fundamental / (math.pi * (span.high - span.low))
        found.setdefault(axis, []).append(np.stack([step * np.arange(1, len(powers) + 1), powers]))
    return [_binned(*np.hstack(found[axis])) for axis in sorted(found)]


def _series(field: Field) -> Iterator[tuple[int, int, float, np.ndarray]]:
    """Each series' tile, axis, first frequency in radians a local unit, and mean a^2 + b^2."""
    if isinstance(field, TiledField):
        weights = field.weights.detach().split([network.size for network in field.networks])
        for tile, network in enumerate(field.networks):
            matrices = network.matrices(weights[tile].cpu().numpy())
            for axis, count in enumerate(network.harmonics):
                if count:
                    powers = np.square(matrices[axis][: 2 * count]).mean(1).reshape(count, 2).sum(1)
                    yield tile, axis, ARC, powers
    if isinstance(field, ModuleField):
        for tile, module in enumerate(field.networks):
            if isinstance(module, FKAN) and (layer := module.fourier).a.any():
                squares = (layer.a.square() + layer.b.square()).mean(0).numpy(force=True)
                for axis, powers in enumerate(squares):
                    yield tile, axis, layer.fundamental, powers


def _binned(frequencies: np.ndarray, powers: np.ndarray) -> dict[str, list[float]]:
    bins = np.rint(frequencies / frequencies.max() * BINS).astype(int)
    counts = np.bincount(bins)
    frequency, power = (
        np.bincount(bins, values)[counts > 0] / counts[counts > 0]
        for values in (frequencies, powers)
    )
    return {"frequency": frequency.tolist(), "amplitude": np.sqrt(power).tolist()}
