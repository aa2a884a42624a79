"""What a tile is trained on: its samples, points between them, and an order of batches.

A network that sees only the samples invents patterns between them. So some lines of each batch move
off the grid, where the target is interpolated from the signal. Those lines are spaced unevenly: on
any regular grid, a unit can run up to a frequency that aliases, and look right only there.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from undula.fields.lattices import lane_split, lattice
from undula.fields.rendering import along, banded
from undula.fields.tiling import Span
from undula.kernels.network import Points, TrainingSet
from undula.kernels.simd import LANES

if TYPE_CHECKING:
    from scipy import sparse
from undula.signals.windows import Samples

BATCH = 256
BETWEEN = 0.18
"""The share of an image's lines that move off the grid. Other signals move as many points."""
CYCLE = 512
"""Batches before the order repeats, at the least."""
SPARSE = 12_000
"""A tile with more samples has too few parameters to invent anything between them."""
REACH = 5
"""Samples on each side of an interpolated line. Lagrange's polynomial through ten is about as sharp
as Lanczos's window, and unlike it is exact on a smooth signal."""


class Lines(NamedTuple):
    """A span's lines: its samples, one beyond each end, and those between."""

    interpolation: "sparse.csr_array"
    """(lines, its samples and REACH more on each side)"""
    local: np.ndarray
    fade: np.ndarray
    on_samples: slice


def _lines_per_sample(samples: Sequence[int]) -> int:
    """A training set grows with this to the power of the axes."""
    return 1 if math.prod(samples) > SPARSE else 3 if len(samples) <= 2 else 2


def lines_of(spans: Sequence[Span]) -> list[Lines]:
    """A tile's lines along each axis. They do not depend on where the tile lies."""
    moved = (span._replace(start=0, stop=span.stop - span.start) for span in spans)
    period = _lines_per_sample([len(span.samples) for span in spans])
    return [_lines(span, period) for span in moved]


@lru_cache(64)
def _lines(span: Span, period: int) -> Lines:
    first, stop = span.samples.start, span.samples.stop
    jitter = np.random.default_rng(0).uniform(-0.5, 0.5, (stop - first - 1, period))
    jitter[:, 0] = 0
    inner = np.arange(first, stop - 1)[:, None] + (np.arange(period) + jitter) / period
    positions = np.concatenate([[first - 0.5], inner.ravel(), [stop - 1, stop - 0.5]])

    nodes, below = np.arange(1 - REACH, REACH + 1), np.floor(positions).astype(int)[:, None]
    offsets = positions[:, None] - below
    weights = [((offsets - nodes[nodes != n]) / (n - nodes[nodes != n])).prod(1) for n in nodes]
    columns = below + nodes - first + REACH
    interpolation = banded(np.transpose(weights), columns, stop - first + 2 * REACH)
    local, fade = span.local(positions), span.fade(positions).astype(np.float32)
    return Lines(interpolation, local, fade, slice(1, -1, period))


def interpolate(values: Samples, spans: Sequence[Span]) -> np.ndarray:
    """The signal's values (*axes, components) on a tile's lines."""
    ends = [(span.samples.start - REACH, span.samples.stop + REACH) for span in spans]
    sizes, values = values.shape, values[tuple(slice(max(low, 0), high) for low, high in ends)]
    for axis, ((low, high), lines) in enumerate(zip(ends, lines_of(spans), strict=True)):
        if low < 0 or high > sizes[axis]:
            # Beyond the signal's edge, samples continue its slope: they mirror through the last.
            padding = [(0, 0)] * values.ndim
            padding[axis] = max(-low, 0), max(high - sizes[axis], 0)
            values = np.pad(values, padding, "reflect", reflect_type="odd")
        values = along(axis, lines.interpolation, values)
    return values


def grid_training_set(
    lines: Sequence[Lines], targets: np.ndarray, weights: np.ndarray
) -> TrainingSet:
    """From targets (*lines, components) and their weights (*lines) in the loss."""
    samples = tuple(len(line.local[line.on_samples]) for line in lines)
    split = lane_split(samples)
    points = lattice([line.local for line in lines], split)
    table = np.stack([*np.moveaxis(targets, -1, 0), weights], -1, dtype=np.float32)
    table = table.reshape(points.rows.shape[1], points.lanes.shape[1], -1)
    return TrainingSet(points, table, *_batches(samples, split))


def scattered_training_set(
    angles: np.ndarray, targets: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> TrainingSet:
    """From angles (axes, points), targets (points, components) and their weights in the loss."""
    table = np.concatenate([targets, weights[:, None]], 1, dtype=np.float32)[None]
    epochs = -(-64 * BATCH // len(weights)) + 1
    order = rng.permuted(np.tile(np.arange(len(weights), dtype=np.int32), (epochs, 1)), axis=1)
    lanes = order.ravel()[: order.size // BATCH * BATCH].reshape(-1, BATCH)
    return TrainingSet(Points.scattered(angles), table, np.zeros((len(lanes), 1), np.int32), lanes)


@lru_cache(256)
def _batches(samples: tuple[int, ...], split: int) -> tuple[np.ndarray, np.ndarray]:
    """Epochs of batches: each pairs every subset of rows with every subset of lanes."""
    rng, period = np.random.default_rng(0), _lines_per_sample(samples)
    groups = samples[:split], samples[split:]
    rows = min(math.prod(groups[0]), LANES)
    sizes = rows, -(-BATCH // (rows * LANES)) * LANES
    subsets = [-(-math.prod(group) // size) for group, size in zip(groups, sizes, strict=True)]
    epochs = -(-CYCLE // math.prod(subsets))
    pairs = rng.permuted(np.tile(np.arange(math.prod(subsets)), (epochs, 1)), axis=1)
    moved = 1 - (1 - BETWEEN) ** (2 / len(samples))
    batches = []
    for side, picks in enumerate(divmod(pairs, subsets[1])):
        # A subset takes one line from each stratum, which makes a batch's gradient less noisy.
        # Where the lines do not divide evenly, some are drawn twice.
        slots = sizes[side] * subsets[side]
        drawn = (np.arange(slots) + rng.random((epochs, 1))) * math.prod(groups[side]) // slots
        drawn = rng.permuted(drawn.astype(int).reshape(epochs, sizes[side], -1), axis=2)
        drawn = np.take_along_axis(drawn.swapaxes(1, 2), picks[..., None], 1)
        index, stride = np.zeros(drawn.shape, np.int32), 1
        for extent in reversed(groups[side]):
            drawn, sample = divmod(drawn, extent)
            draw = rng.random(sample.shape)
            line = 1 + period * sample + (draw > 1 - moved / 2) - (draw < moved / 2)
            index += line * stride
            stride *= period * (extent - 1) + 3
        batches.append(index.reshape(-1, sizes[side]))
    return batches[0], batches[1]
