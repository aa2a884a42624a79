"""The FKANs of `fields.scenes.volume`, on samples that are grouped by tile.

A workspace holds the activations of BATCH samples. Its weights and SOAP's state are pointed at one
tile's after another, so nothing is copied. The three axes' harmonics are the rows of one matrix,
which lets SOAP see how a surface ties them together.
"""

from functools import partial
from typing import Any

import numpy as np

from undula.kernels import soap
from undula.kernels.compiling import entry_point
from undula.kernels.matrices import ADD, MULTIPLY, SET, a_b, a_bt, at_b, padded, row, scale
from undula.kernels.network import MEAN_DECAY, OBSERVE_EVERY, REFRESH_EVERY, SQUARE_DECAY
from undula.kernels.passes import activate
from undula.kernels.simd import LANES, exp, load, prefetch, routine, sincos, store

BATCH = 64
ARC = 2.5
"""The angle at a tile's faces. It is far enough from pi that half a tile's series is one again."""
OUTPUTS = 13
"""The logarithm of the density, then for each colour a constant and a factor on each direction."""

POINT, DIRECTION, DISTANCE, THICKNESS, COLOUR, ALPHA, LIGHT, WEIGHT, ERROR = (
    0, 3, 6, 7, 8, 11, 12, 13, 14,
)  # fmt: skip
COLUMNS = 16
"""A sample is a row of floats, a cache line long. Its point is from 0 to 1 in its tile, and LIGHT
is the transmittance in front of it. For training, the loss's gradients by the logarithm of the
optical THICKNESS and by the COLOUR's logits take their places."""

STATE = (
    "gradient", "mean", "square", "left_covariance", "left_basis",
    "right_covariance", "right_basis", "right_scratch",
)  # fmt: skip
"""The matrices of each layer that a tile keeps between steps, in their order in memory."""
STEPS, PENDING, SEEN, MISSED, RANGE = range(5)
"""A tile's tallies: its steps, the samples since the last, and the sums of its samples' weights,
alone, times their rays' errors, and times their distances."""
WARM_UP = 12
"""Steps, while a new tile's optimiser finds its bases."""

scene_kernel = partial(entry_point, what="scene")


@routine
def _place(matrix: Any, address: int) -> int:
    matrix.address = address
    return address + 4 * padded(matrix.rows, 4) * matrix.stride


@routine
def _enter(layers: Any, weights: np.ndarray, tile: int) -> None:
    address = np.int64(weights.ctypes.data) + tile * weights.strides[0]
    for index in range(len(layers) - 1):
        matrix = layers[index].weight
        matrix.address = address
        address += 4 * matrix.rows * matrix.stride


@routine
def _enter_state(layers: Any, states: np.ndarray, tile: int) -> None:
    at = np.int64(states.ctypes.data) + tile * states.strides[0]
    for index in range(len(layers) - 1):
        layer = layers[index]
        at = _place(layer.square, _place(layer.mean, _place(layer.gradient, at)))
        at = _place(layer.left_basis, _place(layer.left_covariance, at))
        at = _place(layer.right_basis, _place(layer.right_covariance, at))
        at = _place(layer.right_scratch, at)


@routine
def _forward(
    layers: Any, samples: Any, order: Any, first: int, count: int, gains: np.ndarray
) -> None:
    """Run the samples order[first : first + count]. Their first columns are left by lane in
    `layers[-1].input`, where a ragged last vector repeats the last sample."""
    lanes, staged = padded(count, LANES), layers[-1].input
    columns = row(staged, 0)
    for i in range(lanes):
        at = order[first + min(i, count - 1)]
        prefetch(samples, order[min(first + count + i, len(order) - 1)] * COLUMNS)
        for column in range(WEIGHT + 1):
            columns[column * BATCH + i] = samples[at, column]
    basis = layers[0].input
    for axis in range(3):
        for i in range(0, lanes, LANES):
            sine, cosine = sincos(load(row(staged, POINT + axis), i) * (2 * ARC) - ARC)
            s, c = sine, cosine
            for k in range(len(gains)):
                store(row(basis, 2 * (axis * len(gains) + k)), i, c * gains[k])
                store(row(basis, 2 * (axis * len(gains) + k) + 1), i, s * gains[k])
                s, c = s * cosine + c * sine, c * cosine - s * sine
    for index in range(len(layers) - 1):
        layer = layers[index]
        layer.input.columns, layer.output.columns = lanes, lanes
        ones = row(layer.input, layer.input.rows - 1)
        for i in range(lanes):
            ones[i] = 1.0
        at_b(layer.output, layer.weight, layer.input, SET)
        if index < len(layers) - 2:
            activate(layer.output, layers[index + 1].input)


@routine
def shade(
    layers: Any,
    weights: np.ndarray,
    gains: np.ndarray,
    scales: np.ndarray,
    steps: int,
    samples: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Give each sample its thickness, alpha and colour. `scales` are factors on the outputs."""
    staged, outputs = layers[-1].input, layers[-2].output
    for tile in range(len(starts) - 1):
        for first in range(starts[tile], starts[tile + 1], BATCH):
            count = min(BATCH, starts[tile + 1] - first)
            _enter(layers, weights, tile)
            _forward(layers, samples, order, first, count, gains)
            for i in range(0, count, LANES):
                thickness = exp(load(row(outputs, 0), i) * scales[0]) * (1 / steps)
                store(row(staged, THICKNESS), i, thickness)
                store(row(staged, ALPHA), i, 1 - exp(0 - thickness))
                for channel in range(3):
                    at = 1 + 4 * channel
                    logit = load(row(outputs, at), i) * scales[at]
                    for axis in range(3):
                        factor = load(row(outputs, at + 1 + axis), i) * scales[at + 1 + axis]
                        logit = logit + factor * load(row(staged, DIRECTION + axis), i)
                    store(row(staged, COLOUR + channel), i, 1 / (1 + exp(0 - logit)))
            columns = row(staged, 0)
            for i in range(count):
                for column in range(THICKNESS, ALPHA + 1):
                    samples[order[first + i], column] = columns[column * BATCH + i]


@routine
def _backward(layers: Any, count: int, scales: np.ndarray, view_decay: float) -> None:
    """Add the staged samples' part to each layer's gradient."""
    staged, outputs = layers[-1].input, layers[-2].output
    for column in range(THICKNESS, WEIGHT + 1):
        slopes = row(staged, column)  # Numba drops a store through a pointer that has no name.
        for i in range(count, padded(count, LANES)):
            slopes[i] = 0.0
    for i in range(0, count, LANES):
        store(row(outputs, 0), i, load(row(staged, THICKNESS), i) * scales[0])
        cost = load(row(staged, WEIGHT), i) * view_decay
        for channel in range(3):
            at, slope = 1 + 4 * channel, load(row(staged, COLOUR + channel), i)
            store(row(outputs, at), i, slope * scales[at])
            for axis in range(3):
                factors, gain = row(outputs, at + 1 + axis), scales[at + 1 + axis]
                along = slope * load(row(staged, DIRECTION + axis), i)
                store(factors, i, (along + cost * load(factors, i) * gain) * gain)
    for index in range(len(layers) - 2, -1, -1):
        layer = layers[index]
        a_bt(layer.gradient, layer.input, layer.output, ADD)
        if index:
            a_b(layers[index - 1].output, layer.weight, layer.output, MULTIPLY)


@routine
def _step(layers: Any, step: int, rate: float, orders: np.ndarray) -> None:
    early, count = step & (step - 1) == 0, step + 1.0
    share = min(count / WARM_UP, 1.0) * np.sqrt(1 - SQUARE_DECAY**count) / (1 - MEAN_DECAY**count)
    for index in range(len(layers) - 1):
        layer = layers[index]
        if step == 0:
            soap.start(layer)
        if early or step % REFRESH_EVERY == 0:
            soap.refresh(layer, orders)
        if early or step % OBSERVE_EVERY == 0:
            soap.observe(layer)
        soap.step(layer, share * rate, layer.weight, ADD)
        scale(layer.gradient, np.float64(0))


@scene_kernel
def learn(
    layers: Any,
    weights: np.ndarray,
    states: np.ndarray,
    tallies: np.ndarray,
    gains: np.ndarray,
    scales: np.ndarray,
    samples: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    tiles: np.ndarray,
    rate: float,
    view_decay: float,
    least: int,
    orders: np.ndarray,
) -> None:
    """Add the samples' gradients to their tiles'. One that has gathered `least` takes a step.

    The loss gains `view_decay` times half the squared factors of the direction, by sample weight.
    """
    for tile in tiles:
        _enter(layers, weights, tile)
        _enter_state(layers, states, tile)
        tally = tallies[tile]
        for first in range(starts[tile], starts[tile + 1], BATCH):
            count = min(BATCH, starts[tile + 1] - first)
            _forward(layers, samples, order, first, count, gains)
            _backward(layers, count, scales, view_decay)
            for i in range(first, first + count):
                weight = samples[order[i], WEIGHT]
                tally[SEEN] += weight
                tally[MISSED] += weight * samples[order[i], ERROR]
                tally[RANGE] += weight * samples[order[i], DISTANCE]
            tally[PENDING] += count
        if tally[PENDING] >= least:
            _step(layers, np.int64(tally[STEPS]), rate, orders)
            tally[STEPS], tally[PENDING] = tally[STEPS] + 1, 0
