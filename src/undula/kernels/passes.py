"""A tile's forward and backward passes over one batch of rows x lanes.

Activations are (features, points), so that any width fills the vectors. `layers` is a workspace's:
one layer for each axis, the later layers, and a last entry that holds the Fourier layer's output by
row and its derivative by point.
"""

from typing import Any

import numpy as np

from undula.kernels.matrices import ADD, MULTIPLY, SET, Matrix, a_b, a_bt, at_b, padded, row
from undula.kernels.simd import LANES, load, routine, sincos, splat, store, total


@routine
def fill_bases(layers: Any, first: int, angles: np.ndarray, picks: np.ndarray, gains: Any) -> None:
    """Write the gained harmonics of the picked angles to the inputs of the axes from `first` on."""
    for axis in range(len(angles)):
        basis = layers[first + axis].input
        if basis.rows < 2:  # No harmonics: the tile is constant along this axis.
            continue
        staged = row(basis, 0)
        for i in range(len(picks)):
            staged[i] = angles[axis, picks[i]]
        for i in range(0, len(picks), LANES):
            angle = load(staged, i)
            for k in range(basis.rows // 2):
                sine, cosine = sincos(angle * (k + 1))
                store(row(basis, 2 * k), i, cosine * gains[first + axis, k])
                store(row(basis, 2 * k + 1), i, sine * gains[first + axis, k])


@routine
def activate(angles: Matrix, sines: Matrix) -> None:
    """Write the sines, and leave the cosines in place of the angles."""
    source, out = row(angles, 0), row(sines, 0)
    count, stride = padded(angles.columns, LANES), angles.stride
    for start in range(0, angles.rows * stride, stride):
        for i in range(start, start + count, LANES):
            sine, cosine = sincos(load(source, i))
            store(out, i, sine)
            store(source, i, cosine)


@routine
def forward(layers: Any, axes: int, split: int) -> None:
    """From the bases to the last layer's output."""
    for axis in range(axes):
        layer = layers[axis]
        at_b(layer.output, layer.weight, layer.input, SET if axis in (0, split) else ADD)
    by_row, by_lane = layers[-1], layers[axes - 1]
    if split == 0:
        for feature in range(by_row.output.rows):
            store(row(by_row.output, feature), 0, splat(0.0))
    activate(by_row.output, by_row.sine)
    activate(by_lane.output, by_lane.sine)

    # The angle sum formulas give each point's sine and cosine in four operations.
    rows, lanes = by_row.output.columns, by_lane.output.columns
    for feature in range(by_row.output.rows):
        row_sines, row_cosines = row(by_row.sine, feature), row(by_row.output, feature)
        sines, cosines = row(layers[axes].input, feature), row(by_row.input, feature)
        for j in range(0, lanes, LANES):
            sine = load(row(by_lane.sine, feature), j)
            cosine = load(row(by_lane.output, feature), j)
            for i in range(rows):
                s, c = row_sines[i], row_cosines[i]
                store(sines, i * lanes + j, cosine * s + sine * c)
                store(cosines, i * lanes + j, cosine * c - sine * s)

    for index in range(axes, len(layers) - 1):
        layer = layers[index]
        at_b(layer.output, layer.weight, layer.input, SET)
        if index < len(layers) - 2:
            activate(layer.output, layers[index + 1].input)


@routine
def compare(output: Matrix, targets: np.ndarray, rows: np.ndarray, lanes: np.ndarray) -> None:
    """Replace the output by the gradient of half the weighted sum of squared errors."""
    components = output.rows
    for component in range(components):
        values = row(output, component)
        for i in range(len(rows)):
            line, start = targets[rows[i]], i * len(lanes)
            for j in range(len(lanes)):
                lane = np.uint32(lanes[j])
                error = values[start + j] - line[lane, component]
                values[start + j] = error * line[lane, components]


@routine
def take_gradient(output: Matrix, gradient: np.ndarray, row_count: int, lane_count: int) -> None:
    """Replace the output by a gradient (rows, lanes, components), and by zero beyond its ends."""
    for component in range(output.rows):
        values = row(output, component)
        for i in range(row_count):
            for j in range(lane_count):
                inside = i < gradient.shape[0] and j < gradient.shape[1]
                values[i * lane_count + j] = gradient[i, j, component] if inside else 0.0


@routine
def backward(layers: Any, axes: int) -> None:
    """From the gradient by the output to every layer's gradient."""
    by_row, by_lane = layers[-1], layers[axes - 1]
    for index in range(len(layers) - 2, axes - 1, -1):
        layer = layers[index]
        a_bt(layer.gradient, layer.input, layer.output, SET)
        cosines = layers[index - 1].output if index > axes else by_row.input
        a_b(cosines, layer.weight, layer.output, MULTIPLY)

    rows, lanes = by_row.output.columns, by_lane.output.columns
    for feature in range(by_row.output.rows):
        deltas = row(by_row.input, feature)
        row_sums, lane_sums = row(by_row.delta, feature), row(by_lane.delta, feature)
        for j in range(0, lanes, LANES):
            column = splat(0.0)
            for i in range(rows):
                column = column + load(deltas, i * lanes + j)
            store(lane_sums, j, column)
        for i in range(rows):
            line = load(deltas, i * lanes)
            for j in range(LANES, lanes, LANES):
                line = line + load(deltas, i * lanes + j)
            row_sums[i] = total(line)
    for axis in range(axes):
        a_bt(layers[axis].gradient, layers[axis].input, layers[axis].delta, SET)
