"""What a tile is taught: its samples, the points halfway between them, and an order of batches.

A network that sees only the samples invents patterns between them. So some lines of each batch move
half a step off the grid, where the target is the signal's Lanczos interpolation.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from undula.fields.rendering import LOBES, along, lanczos
from undula.fields.tiled import lane_split, lattice
from undula.fields.tiling import Span
from undula.fitting.tune import T
from undula.kernels.network import Lesson
from undula.kernels.simd import LANES

BATCH = 256
CYCLE = 512
"""Batches before the order repeats, at the least."""


class Lines(NamedTuple):
    """A span's lines, half a step apart. The odd ones are on the samples."""

    source: slice
    interpolation: np.ndarray
    """(lines, samples in `source`)"""
    local: np.ndarray
    fade: np.ndarray


@lru_cache(1024)
def lines_of(span: Span, size: int) -> Lines:
    first, stop = span.samples.start, span.samples.stop
    positions = np.arange(2 * first - 1, 2 * stop) / 2
    taps = np.arange(first - LOBES, stop + LOBES)
    weights = lanczos(positions[:, None] - taps)
    weights /= weights.sum(1, keepdims=True)
    source = slice(max(taps[0], 0), min(taps[-1] + 1, size))
    # Taps beyond the signal's edge repeat the edge sample.
    folding = taps.clip(0, size - 1)[:, None] == np.arange(source.start, source.stop)
    interpolation = (weights @ folding).astype(np.float32)
    return Lines(source, interpolation, span.local(positions), span.fade(positions))


def on_samples(table: np.ndarray, axes: int) -> np.ndarray:
    return table[(slice(1, None, 2),) * axes]


def interpolate(values: np.ndarray, lines: Sequence[Lines]) -> np.ndarray:
    """The signal's values (*axes, components) on a tile's lines."""
    values = values[tuple(line.source for line in lines)]
    for axis, line in enumerate(lines):
        values = along(axis, line.interpolation, values)
    return values


def make_lesson(lines: Sequence[Lines], targets: np.ndarray, weights: np.ndarray) -> Lesson:
    """From targets (*lines, components) and their weights (*lines) in the loss."""
    samples = tuple(len(line.local) // 2 for line in lines)
    split = lane_split(samples)
    points = lattice([line.local for line in lines], split)
    table = np.concatenate([targets, weights[..., None]], -1, dtype=np.float32)
    table = table.reshape(points.rows.shape[1], points.lanes.shape[1], -1)
    return Lesson(points, table, *_batches(samples, split))


@lru_cache(256)
def _batches(samples: tuple[int, ...], split: int) -> tuple[np.ndarray, np.ndarray]:
    """Epochs of batches: each pairs every hand of rows with every hand of lanes."""
    rng = np.random.default_rng(0)
    groups = samples[:split], samples[split:]
    rows = min(math.prod(groups[0]), LANES)
    sizes = rows, -(-BATCH // (rows * LANES)) * LANES
    hands = [-(-math.prod(group) // size) for group, size in zip(groups, sizes, strict=True)]
    epochs = -(-CYCLE // math.prod(hands))
    pairs = rng.permuted(np.tile(np.arange(math.prod(hands)), (epochs, 1)), axis=1)
    share = 1 - (1 - T["between"]) ** (2 / len(samples))
    batches = []
    for group, size, count, picks in zip(groups, sizes, hands, divmod(pairs, hands[1]), strict=True):
        # A hand takes one line from each of `size` strata, which makes a batch's gradient far less
        # noisy. Where the lines do not divide evenly, some are dealt twice.
        dealt = (np.arange(size * count) + rng.random((epochs, 1))) * math.prod(group)
        dealt = (dealt // (size * count)).astype(int).reshape(epochs, size, count)
        dealt = np.take_along_axis(rng.permuted(dealt, axis=2).swapaxes(1, 2), picks[..., None], 1)
        dealt, index, stride = dealt.reshape(-1, size), 0, 1
        for extent in reversed(group):
            dealt, sample = divmod(dealt, extent)
            shift = rng.choice([-1, 0, 1], sample.shape, p=[share / 2, 1 - share, share / 2])
            index, stride = index + (2 * sample + 1 + shift) * stride, stride * (2 * extent + 1)
        batches.append((index + 0 * dealt).astype(np.int32))
    return batches[0], batches[1]
