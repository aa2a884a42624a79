"""The parts of a graph that read tables of samples.

`indices` are index coordinates (n, axes) within the span. They and the results are float64.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from undula.export.onnx.graph import Value
from undula.fields.bricks import Bricks
from undula.fields.exact import ExactSamples
from undula.fields.kept import KeptValues
from undula.fields.rendering import default_threads
from undula.fields.sampled import SampledModel
from undula.fields.tiling import rise
from undula.kernels.bricks import SIDE
from undula.kernels.interpolation import polynomials
from undula.signals import to_values
from undula.signals.windows import blocks


def nearest(indices: Value, shape: Sequence[int]) -> Value:
    """The nearest sample's index along each axis."""
    return (indices + 0.5).clip(0, np.subtract(shape, 1)).cast(np.int64)


def flat(at: Value, shape: Sequence[int]) -> Value:
    """From indices (..., axes) to places (...) in row-major order."""
    return (at * [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]).reduce("Sum", -1)


def interpolated(indices: Value, model: SampledModel) -> Value:
    """The model's samples are decoded here, and the graph interpolates them."""
    taps, long = model.taps, np.greater(model.shape, 1)
    # float32 would lose a wide sample's last digits, and a polynomial at an end magnifies rounding.
    wide = isinstance(model, ExactSamples) and np.dtype(model.dtype).itemsize > 2
    dtype = np.dtype(np.float64 if wide or model.interpolation.degree else np.float32)
    shape = (*(model.shape + taps * long).tolist(), model.components)
    indices.graph.check_room(math.prod(shape) * dtype.itemsize)
    table, margins = np.zeros(shape, dtype), (taps // 2 * long).tolist()
    inner = table[*(slice(m, m + size) for m, size in zip(margins, model.shape, strict=True))]
    for block in blocks(inner.shape):
        inner[block] = np.moveaxis(model.samples(block, default_threads()), 0, -1)
    for axis, margin in enumerate(margins):
        for beyond, within, matrix in model.interpolation.ends(table, axis, (margin, margin)):
            beyond[:] = within @ matrix.T

    first = (indices + 1).cast(np.int64)  # In the table, the sample after the one below.
    part, weights = _each(indices + 1 - first.cast(float)), indices.like(0)
    for coefficients in polynomials(taps)[0, ::-1, :taps]:
        weights = weights * part + coefficients
    return _weighted_sum(table, first * long, weights, taps)


def faded(indices: Value, table: np.ndarray) -> Value:
    """Values (*axes, components), each of which fades out towards its neighbours."""
    shape = np.array(table.shape[:-1])
    inside = indices.clip(0, shape - 1)
    first = inside.minimum(np.maximum(shape - 2, 0)).cast(np.int64)
    share = rise(_each(inside - first.cast(float)))
    return _weighted_sum(table, first, (1 - share).join(share, axis=-1), 2)


def spline(nodes: Value, bricks: Bricks) -> Value:
    """`Bricks.at`, (n, 1)."""
    graph, counts = nodes.graph, bricks.rows.shape
    middle = (nodes + 0.5).cast(np.int64)
    t = _each(nodes - middle.cast(float))
    weights = ((0.5 - t) ** 2 / 2).join(0.75 - t**2, (0.5 + t) ** 2 / 2, axis=-1)
    around = middle.reshape(0, 1, 3) + np.argwhere(np.ones((3, 3, 3))) - 1
    graph.needs(27 * 3)
    at = around.clip(0, SIDE * np.array(counts) - 1)
    rows = graph.constant(bricks.rows.ravel()).take(flat(brick := at // SIDE, counts))
    places = rows.cast(np.int64) * SIDE**3 + flat(at - SIDE * brick, (SIDE,) * 3)
    return _contracted(graph.constant(bricks.values.ravel()).take(places), weights, range(3), 3)


def with_kept(values: Value, indices: Value, kept: KeptValues) -> Value:
    """`values` (n, components), but the kept value where the nearest sample has one."""
    graph, (channels, *shape) = values.graph, kept.shape
    table = to_values(kept.values[:, None])
    channel, part = np.indices((channels, table.shape[1])).reshape(2, -1)
    places = _each(flat(nearest(indices, shape), shape)) + channel * math.prod(shape)
    # A bisection, over an empty run, the real ones, and empty ones up to a power of two.
    bits = len(kept.starts).bit_length()
    spare = (1 << bits) - 1 - len(kept.starts)
    starts = graph.constant(np.r_[0, kept.starts, [math.prod(kept.shape)] * spare], np.int64)
    run = places * 0
    for bit in reversed(range(bits)):
        later = run + (1 << bit)
        run = run.where(starts.take(later) <= places, later)
    within = places < graph.constant(np.r_[0, kept.stops], np.int64).take(run)
    found = values.like(np.pad(table, [(1, 0), (0, 0)]).ravel()).take(run * table.shape[1] + part)
    return values.where(within, found)


def _each(x: Value) -> Value:
    return x.apply("Unsqueeze", [-1])


def _weighted_sum(table: np.ndarray, first: Value, weights: Value, taps: int) -> Value:
    """Of `taps` entries from `first` (n, axes) on, along each axis that has several.

    `weights` are (n, axes, taps).
    """
    (*shape, components), graph = table.shape, first.graph
    box = [taps if size > 1 else 1 for size in shape]
    offsets = np.ravel_multi_index(tuple(np.indices(box)), shape).ravel()
    graph.needs(len(offsets) * components)
    rows = graph.constant(table.reshape(-1, components))
    found = rows.take(_each(flat(first, shape)) + offsets)
    return _contracted(found, weights, np.flatnonzero(np.greater(box, 1)), taps)


def _contracted(found: Value, weights: Value, axes: Iterable[int], taps: int) -> Value:
    """From a box of entries for each point, in row-major order, to (n, components)."""
    found = found.cast(float)
    for axis in axes:
        found = weights.take([axis], 1) @ found.reshape(0, taps, -1)
    return found.reshape(0, -1)
