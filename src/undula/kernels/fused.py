"""The kernel's entry points: train, evaluate or differentiate a tile. All release the GIL."""

from functools import cache
from typing import Any

import numpy as np
from numba import float32, float64, from_dtype, int32, int64, none, uint8

from undula.kernels import passes, rounding, soap
from undula.kernels.compiling import compile_kernel
from undula.kernels.matrices import ADD, SET, row
from undula.kernels.network import (
    LAYER_STRIDE,
    MEAN_DECAY,
    NOISE,
    NOISE_STARTS,
    OBSERVE_EVERY,
    REFRESH_EVERY,
    SQUARE_DECAY,
    STEP_STRIDE,
    Job,
    Network,
    Points,
    Rounding,
)
from undula.kernels.simd import LANES, routine
from undula.kernels.workspace import LAYER, Workspace

_LAYERS, _WEIGHTS, _TABLE = from_dtype(LAYER)[::1], float32[::1], float32[:, ::1]
_LIST, _NONE = float64[::1], np.empty(0)
_UNROUNDED = Rounding(_NONE, _NONE, _NONE.astype(np.float32), _NONE, _NONE, _NONE)


def train(job: Job, stop: np.ndarray, space: Workspace | None = None) -> int:
    """Take the job's steps, or fewer if another thread sets `stop[0]`. Returns how many."""
    points, targets, rows, lanes = job.training_set
    space = space or Workspace(job.network, len(points.rows), rows.shape[1], lanes.shape[1])
    training_set, schedule = (
        (*points, targets, rows, lanes),
        (job.gains, job.rates, job.layer_rates),
    )
    terms = *(job.rounding or _UNROUNDED), NOISE, NOISE_STARTS
    return trainer()(space.layers, job.weights, *training_set, *schedule, *terms, stop)


def evaluate(network: Network, weights: np.ndarray, points: Points) -> np.ndarray:
    """The tile's values, as float32 (rows, lanes, components)."""
    rows, lanes = points.rows.shape[1], points.lanes.shape[1]
    out = np.empty((rows, lanes, network.components), np.float32)
    if not network.widths:
        out[:] = weights
        return out
    space, gains = _one_pass(network, points, training=False)
    evaluator()(space.layers, weights, *points, gains, out, None)
    return out


def gradient(
    network: Network, weights: np.ndarray, points: Points, output_gradient: np.ndarray
) -> np.ndarray:
    """A loss's gradient by the flat weights, from its gradient by what `evaluate` gives."""
    shape = points.rows.shape[1], points.lanes.shape[1], network.components
    if output_gradient.shape != shape:
        raise ValueError(f"The output gradient has the shape {output_gradient.shape}, not {shape}.")
    if not network.widths:
        return output_gradient.sum((0, 1), np.float64).astype(np.float32)
    (space, gains), sums = _one_pass(network, points, training=True), np.zeros(network.size)
    given = np.require(output_gradient, np.float32, ["C", "W"])
    differentiator()(space.layers, weights, *points, gains, given, sums)
    return sums.astype(np.float32)


def _one_pass(network: Network, points: Points, training: bool) -> tuple[Workspace, np.ndarray]:
    """A workspace for going over the points once, and gains that leave the basis as it is."""
    rows = points.rows.shape[1]
    batch = (min(rows, LANES), LANES) if rows > 1 else (1, 4 * LANES)
    gains = np.ones((len(network.harmonics), max(network.harmonics)), np.float32)
    return Workspace(network, len(points.rows), *batch, training=training), gains


@routine
def _pick(picks: np.ndarray, first: int, count: int) -> None:
    """The points from `first` on. A ragged last batch repeats its last point."""
    for i in range(len(picks)):
        picks[i] = min(first + i, count - 1)


@routine
def _exchange(layers: Any, weights: np.ndarray, inward: bool) -> None:
    """Copy the flat weights into the padded matrices, or back."""
    at = 0
    for index in range(len(layers) - 1):
        matrix = layers[index].weight
        for i in range(matrix.rows):
            line = row(matrix, i)
            for j in range(matrix.columns):
                if inward:
                    line[j] = weights[at + j]
                else:
                    weights[at + j] = line[j]
            at += matrix.columns


@routine
def _enter(layers: Any, axes: int, weights: np.ndarray) -> None:
    _exchange(layers, weights, np.bool_(True))
    for index in range(axes - 1, len(layers) - 1):
        inputs = layers[index].input
        ones = row(inputs, inputs.rows - 1)
        for j in range(inputs.columns):
            ones[j] = 1.0


@cache
def trainer() -> Any:
    """The compiled training loop. Call it before starting a clock or a thread."""

    def run(
        layers: Any,
        weights: np.ndarray,
        rows: np.ndarray,
        lanes: np.ndarray,
        targets: np.ndarray,
        row_batches: np.ndarray,
        lane_batches: np.ndarray,
        gains: np.ndarray,
        rates: np.ndarray,
        layer_rates: np.ndarray,
        step_sizes: np.ndarray,
        widest: np.ndarray,
        units: np.ndarray,
        rate_weights: np.ndarray,
        step_size_rates: np.ndarray,
        radii: np.ndarray,
        noise: np.ndarray,
        starts: np.ndarray,
        stop: np.ndarray,
    ) -> int:
        split, axes = len(rows), len(rows) + len(lanes)
        _enter(layers, axes, weights)
        longest, at, rounded = 0, np.int64(0), len(step_sizes) > 0
        for index in range(len(layers) - 1):
            if rounded:
                at = rounding.start(layers[index], weights, units, at)
            soap.start(layers[index])
            longest = max(longest, layers[index].weight.rows, layers[index].weight.columns)
        orders = np.empty((2, longest), np.int64)
        step, mean_bias, square_bias = 0, 1.0, 1.0
        while step < len(rates) and not stop[0]:
            for index in range(len(step_sizes)):
                spread = step_sizes[index] if step_size_rates[step] else 0.0
                if not spread:
                    step_sizes[index] = rounding.freeze(
                        layers[index], step_sizes[index], radii[step]
                    )
                key = step * STEP_STRIDE + index * LAYER_STRIDE
                rounding.perturb(layers[index], spread, noise, starts, key)
            batch = step % len(row_batches)
            passes.fill_bases(layers, np.int64(0), rows, row_batches[batch], gains)
            passes.fill_bases(layers, split, lanes, lane_batches[batch], gains)
            passes.forward(layers, axes, split)
            passes.compare(layers[-2].output, targets, row_batches[batch], lane_batches[batch])
            passes.backward(layers, axes)
            mean_bias, square_bias = mean_bias * MEAN_DECAY, square_bias * SQUARE_DECAY
            rate = rates[step] * np.sqrt(1 - square_bias) / (1 - mean_bias)
            early = step & (step - 1) == 0
            for index in range(len(layers) - 1):
                layer = layers[index]
                if rounded:
                    evidence = rounding.penalise(layer, step_sizes[index], rate_weights[step])
                    step_size = step_sizes[index] * np.exp(-step_size_rates[step] * evidence)
                    step_sizes[index] = (
                        min(step_size, widest[index]) if step_size_rates[step] else step_size
                    )
                if early or step % REFRESH_EVERY == 0:
                    soap.refresh(layer, orders)
                if early or step % OBSERVE_EVERY == 0:
                    soap.observe(layer)
                if rounded:
                    soap.step(layer, rate * layer_rates[index], layer.slope, SET)
                    rounding.move(layer)
                else:
                    soap.step(layer, rate * layer_rates[index], layer.weight, ADD)
            step += 1
        for index in range(len(step_sizes)):
            rounding.perturb(layers[index], np.float64(0), noise, starts, np.int64(0))
        _exchange(layers, weights, np.bool_(False))
        return step

    training_set = _TABLE, _TABLE, float32[:, :, ::1], int32[:, ::1], int32[:, ::1]
    schedule = _TABLE, _LIST, _LIST
    terms = _LIST, _LIST, _WEIGHTS, _LIST, _LIST, _LIST, _WEIGHTS, int64[::1]
    return compile_kernel(
        "training", run, _LAYERS, _WEIGHTS, *training_set, *schedule, *terms, uint8[::1]
    )


@cache
def evaluator() -> Any:
    """The compiled forward pass. Call it before starting a clock or a thread."""
    return _compile_pass("rendering", none)


@cache
def differentiator() -> Any:
    """The compiled forward and backward passes. Call it before starting a clock or a thread."""
    return _compile_pass("gradient", _LIST)


def _compile_pass(what: str, type_of_sums: Any) -> Any:
    """With no `sums`, it fills `table` with the outputs. Else `table` is the gradient by them.

    Numba compiles only the branch that the type of `sums` selects.
    """

    def run(
        layers: Any,
        weights: np.ndarray,
        rows: np.ndarray,
        lanes: np.ndarray,
        gains: np.ndarray,
        table: np.ndarray,
        sums: np.ndarray | None,
    ) -> None:
        split, axes = len(rows), len(rows) + len(lanes)
        _enter(layers, axes, weights)
        row_picks = np.empty(layers[-1].output.columns, np.int32)
        lane_picks = np.empty(layers[axes - 1].output.columns, np.int32)
        for first_lane in range(0, table.shape[1], len(lane_picks)):
            _pick(lane_picks, first_lane, table.shape[1])
            passes.fill_bases(layers, split, lanes, lane_picks, gains)
            for first_row in range(0, table.shape[0], len(row_picks)):
                _pick(row_picks, first_row, table.shape[0])
                passes.fill_bases(layers, np.int64(0), rows, row_picks, gains)
                passes.forward(layers, axes, split)
                if sums is None:
                    for component in range(table.shape[2]):
                        values = row(layers[-2].output, component)
                        for i in range(len(row_picks)):
                            for j in range(len(lane_picks)):
                                value = values[i * len(lane_picks) + j]
                                table[row_picks[i], lane_picks[j], component] = value
                else:
                    part = table[first_row:, first_lane:]
                    passes.take_gradient(layers[-2].output, part, len(row_picks), len(lane_picks))
                    passes.backward(layers, axes)
                    at = 0
                    for index in range(len(layers) - 1):
                        matrix = layers[index].gradient
                        for i in range(matrix.rows):
                            for j in range(matrix.columns):
                                sums[at + j] += row(matrix, i)[j]
                            at += matrix.columns

    run.__qualname__ = what  # Each has its own files in the cache.
    arguments = _LAYERS, _WEIGHTS, _TABLE, _TABLE, _TABLE, float32[:, :, ::1], type_of_sums
    return compile_kernel(what, run, *arguments)
