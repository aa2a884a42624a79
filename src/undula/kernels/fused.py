"""The kernel's entry points: train a tile, or evaluate it. Both release the GIL."""

import hashlib
import logging
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import float32, float64, from_dtype, int32, int64, njit, uint8
from numba.core import event

from undula.kernels import passes, rounding, soap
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

_log = logging.getLogger("undula")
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
    rounded = *(job.rounding or _UNROUNDED), NOISE, NOISE_STARTS
    return trainer()(space.layers, job.weights, *training_set, *schedule, *rounded, stop)


def evaluate(network: Network, weights: np.ndarray, points: Points) -> np.ndarray:
    """The tile's values, as float32 (rows, lanes, components)."""
    rows, lanes = points.rows.shape[1], points.lanes.shape[1]
    out = np.empty((rows, lanes, network.components), np.float32)
    if not network.widths:
        out[:] = weights
        return out
    batch = (min(rows, LANES), LANES) if rows > 1 else (1, 4 * LANES)
    space = Workspace(network, len(points.rows), *batch, training=False)
    gains = np.ones((len(network.harmonics), max(network.harmonics)), np.float32)
    evaluator()(space.layers, weights, *points, gains, out)
    return out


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


class _Notice(event.Listener):
    """Says why a call takes long. Numba raises the event only when its cache has no answer."""

    def __init__(self, what: str, how_often: str) -> None:
        self.text = f"Compiling the {what} kernel for this processor; {how_often}."

    def on_start(self, _: Any) -> None:
        if self.text:
            _log.warning(self.text)
        self.text = ""

    def on_end(self, _: Any) -> None:
        pass


def compile_kernel(what: str, function: Any, *arguments: Any, **options: Any) -> Any:
    """Compile for these argument types, and keep the result if Numba has a folder for it.

    A shared temporary folder is no stand-in: whoever can write to a cache can run code here.
    """
    kernel, how_often = (
        njit(nogil=True, error_model="numpy", **options)(function),
        "this is done once",
    )
    try:
        kernel.enable_caching()
    except RuntimeError:
        how_often = "set NUMBA_CACHE_DIR to a folder that you can write to do this only once"
    with event.install_listener("numba:compile", _Notice(what, how_often)):
        try:
            kernel.compile(arguments)
        except OSError:  # A full disk stops the cache's write, which comes last.
            if not kernel.signatures:
                raise
    kernel.disable_compile()
    return kernel


def _source_digest() -> str:
    """Numba's cache watches an entry point's own file and its closure, but not what it calls.

    So each entry point closes over this digest of the whole kernel.
    """
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@cache
def trainer() -> Any:
    """The compiled training loop. Call it before starting a clock or a thread."""
    digest = _source_digest()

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
        spacings: np.ndarray,
        widest: np.ndarray,
        units: np.ndarray,
        prices: np.ndarray,
        spacing_rates: np.ndarray,
        radii: np.ndarray,
        noise: np.ndarray,
        starts: np.ndarray,
        stop: np.ndarray,
    ) -> int:
        _ = digest
        split, axes = len(rows), len(rows) + len(lanes)
        _enter(layers, axes, weights)
        longest, at, priced = 0, np.int64(0), len(spacings) > 0
        for index in range(len(layers) - 1):
            if priced:
                at = rounding.start(layers[index], weights, units, at)
            soap.start(layers[index])
            longest = max(longest, layers[index].weight.rows, layers[index].weight.columns)
        orders = np.empty((2, longest), np.int64)
        step, mean_bias, square_bias = 0, 1.0, 1.0
        while step < len(rates) and not stop[0]:
            for index in range(len(spacings)):
                spread = spacings[index] if spacing_rates[step] else 0.0
                if not spread:
                    spacings[index] = rounding.freeze(layers[index], spacings[index], radii[step])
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
                if priced:
                    pull = rounding.charge(layer, spacings[index], prices[step])
                    spacing = spacings[index] * np.exp(-spacing_rates[step] * pull)
                    spacings[index] = (
                        min(spacing, widest[index]) if spacing_rates[step] else spacing
                    )
                if early or step % REFRESH_EVERY == 0:
                    soap.refresh(layer, orders)
                if early or step % OBSERVE_EVERY == 0:
                    soap.observe(layer)
                if priced:
                    soap.step(layer, rate * layer_rates[index], layer.slope, SET)
                    rounding.move(layer)
                else:
                    soap.step(layer, rate * layer_rates[index], layer.weight, ADD)
            step += 1
        for index in range(len(spacings)):
            rounding.perturb(layers[index], np.float64(0), noise, starts, np.int64(0))
        _exchange(layers, weights, np.bool_(False))
        return step

    training_set = _TABLE, _TABLE, float32[:, :, ::1], int32[:, ::1], int32[:, ::1]
    schedule = _TABLE, _LIST, _LIST
    rounded = _LIST, _LIST, _WEIGHTS, _LIST, _LIST, _LIST, _WEIGHTS, int64[::1]
    return compile_kernel(
        "training", run, _LAYERS, _WEIGHTS, *training_set, *schedule, *rounded, uint8[::1]
    )


@cache
def evaluator() -> Any:
    """The compiled forward pass. Call it before starting a clock or a thread."""
    digest = _source_digest()

    def run(
        layers: Any,
        weights: np.ndarray,
        rows: np.ndarray,
        lanes: np.ndarray,
        gains: np.ndarray,
        out: np.ndarray,
    ) -> None:
        _ = digest
        split, axes = len(rows), len(rows) + len(lanes)
        _enter(layers, axes, weights)
        row_picks = np.empty(layers[-1].output.columns, np.int32)
        lane_picks = np.empty(layers[axes - 1].output.columns, np.int32)
        for first_lane in range(0, out.shape[1], len(lane_picks)):
            for j in range(len(lane_picks)):  # A ragged last batch repeats its last point.
                lane_picks[j] = min(first_lane + j, out.shape[1] - 1)
            passes.fill_bases(layers, split, lanes, lane_picks, gains)
            for first_row in range(0, out.shape[0], len(row_picks)):
                for i in range(len(row_picks)):
                    row_picks[i] = min(first_row + i, out.shape[0] - 1)
                passes.fill_bases(layers, np.int64(0), rows, row_picks, gains)
                passes.forward(layers, axes, split)
                for component in range(out.shape[2]):
                    values = row(layers[-2].output, component)
                    for i in range(len(row_picks)):
                        for j in range(len(lane_picks)):
                            value = values[i * len(lane_picks) + j]
                            out[row_picks[i], lane_picks[j], component] = value

    return compile_kernel(
        "rendering", run, _LAYERS, _WEIGHTS, _TABLE, _TABLE, _TABLE, float32[:, :, ::1]
    )
