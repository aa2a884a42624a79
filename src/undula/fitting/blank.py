"""An untrained tiled FKAN, for any loss."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from undula.config import FitOptions
from undula.config.solving import parse_shape
from undula.errors import UndulaError
from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fields.tiled import TiledFKAN
from undula.fields.tiling import Tiling
from undula.fitting.tiled import tile_counts
from undula.fitting.tiles import grow, list_architectures
from undula.kernels.network import Network
from undula.signals.arrays import describe

PER_TILE, OVERLAP, DEPTH = 4000, 1 / 8, 2
"""Parameters; and the share of its side that a tile reaches into the next. Losses on derivatives
do best with few tiles and wide fades."""
OUTPUT_SCALE = 1e-2
"""Of the first output weights: near silence, but with a gradient for every layer."""


def blank_field(shape: Sequence[int], channels: int, params: int, seed: int) -> Field:
    options, shape = FitOptions(params=params, seed=seed), parse_shape(shape)
    (channels,) = parse_shape(channels, "channels")
    description = describe((*shape, channels), np.dtype(np.float32), -1, "The field", True)
    if channels == 1:
        description = replace(description, channel_axis=None)
    frame = Frame(description, np.zeros(channels), np.ones(channels))
    counts = tile_counts(shape, max(math.prod(shape) * PER_TILE / params, 1))
    sides = [size // count for size, count in zip(shape, counts, strict=True)]
    tiling = Tiling(shape, counts, tuple(max(OVERLAP * side, 0.5) for side in sides))
    # A loss may look between the samples, so their number does not limit a network.
    moving = max(sum(size > 1 for size in shape), 1)
    finer = max(params / len(tiling) / math.prod(sides), 1) ** (1 / moving)
    extents = [side * finer if size > 1 else 1 for side, size in zip(sides, shape, strict=True)]
    constant, *architectures = list_architectures(extents, channels, DEPTH)
    if not (fitting := [n for n in architectures if n.size * len(tiling) + frame.size <= params]):
        least = architectures[0].size * len(tiling) + frame.size
        raise UndulaError(f"params is {params:,}; give at least {least:,} for this shape.")
    network, random = fitting[-1], np.random.default_rng(seed)
    weights = np.concatenate([_first_weights(constant, network, random) for _ in tiling])
    field = Field(frame, TiledFKAN(tiling, [network] * len(tiling), weights))
    field.report = options.identity() | {"epochs": 0, "interrupted": False}
    field.report |= {"reached": None, "fingerprint": None, "modified": True}
    return field


def _first_weights(constant: Network, network: Network, random: np.random.Generator) -> np.ndarray:
    """Smoother than a fit's: a loss on derivatives would never undo their ripples."""
    weights = grow(constant, np.zeros(network.components), network, random)
    matrices = network.matrices(weights)
    for matrix, count in zip(matrices, network.harmonics, strict=False):
        matrix[: 2 * count] *= 0.5 * np.arange(1, count + 1).repeat(2)[:, None] ** -1.5
    phases, outputs = matrices[len(network.harmonics) - 1][-1], matrices[-1][:-1]
    phases[:] = random.uniform(-np.pi, np.pi, phases.shape)
    outputs[:] = random.normal(0, OUTPUT_SCALE, outputs.shape)
    return weights
