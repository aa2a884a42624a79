"""One tile's networks and its training: from the one it has to a larger or better one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from undula.fields.networks import layout_of
from undula.fields.tiled import TiledFKAN
from undula.fields.tiling import Tiling
from undula.fields.weights import Rounded
from undula.fitting import tuning
from undula.fitting.training_sets import BATCH
from undula.kernels.network import Job, Network, Rounding, TrainingSet
from undula.storage.packing import estimate_bits, nearest_exponents

OUTPUT_RATE, WARM_UP = 0.35, 20
"""A factor on the output layer's learning rate, and the steps over which all rates rise."""
FREEZE_FROM = 0.65
"""The share of the steps after which weights start to freeze on their rounded values."""
MAX_PARAMETERS = 12_000
"""Of a tile. Beyond it, the kernel's workspace outgrows the L2 cache."""
FIRST_WIDTH = 2.1
"""Of the first sine layer, beside the others."""
PER_UNIT = 0.22, 0.17
"""Harmonics an axis for each unit of the first sine layer: if it is the only one, and if not."""


class Tile(NamedTuple):
    network: Any
    """A `Network`, or the blueprint of a module."""
    weights: np.ndarray
    error: float
    """The sum of its squared errors, each weighted by the tile's share in that sample."""
    damping: float = 1.0
    """A factor on its learning rate, halved whenever training goes wrong."""
    bits: float = 0.0
    """About what its weights take in the file, if training rounded them."""
    exponents: Sequence[int] = ()
    """Of each group's step size, if training rounded them."""


class Task(NamedTuple):
    """All that decides a tile's next state, given its sampler."""

    number: int
    tile: Tile
    network: Any
    steps: float
    seed: tuple[int, ...]
    """The fit's seed, the round and the tile."""
    rate_weight: float = 0.0
    """The error that a bit must save. With one, the weights end up rounded."""
    strictness: float = 1.0
    """A factor on the rate weight in deciding whether the result is better."""

    @property
    def cost(self) -> float:
        """In proportion to its time in the kernel."""
        return self.steps * (self.network.size + 250)


class Outcome(NamedTuple):
    number: int
    tile: Tile
    steps: int
    part: float = 1.0
    """Of its task, that it accounts for."""


class Attempt(NamedTuple):
    job: Job
    finish: Callable[[], Tile]
    """Call once the job has run, in full or in part. The result is never worse than before."""


def joined(tiling: Tiling, tiles: Sequence[Tile]) -> TiledFKAN:
    networks, weights, *_ = zip(*tiles, strict=True)
    flat, layout = np.concatenate(weights), layout_of(networks)
    exponents = [each for tile in compress(tiles, layout.trained) for each in tile.exponents]
    if len(exponents) != len(layout.groups):
        return TiledFKAN(tiling, networks, flat)
    whole = Rounded.of(flat[layout.mask()], layout.groups, np.array(exponents, int))
    return TiledFKAN(tiling, networks, flat, whole)


def schedule(steps: int, rounded: bool) -> np.ndarray:
    """A short warm-up, a plateau for a quarter of the steps, and a decay to zero."""
    step = np.arange(steps)
    knee = 0.15 if rounded else (1 - FREEZE_FROM) / 0.75
    decay = np.interp(step / steps, [0.25, FREEZE_FROM, 1], [1, knee, 0])
    peak = tuning.LEARNING_RATE * (max(steps, 100) / 1000) ** -0.27
    return peak * np.minimum((step + 1) / WARM_UP, decay)


def _rounding(task: Task, rate_weight: float, units: np.ndarray, spread: float) -> Rounding:
    """`rate_weight` is what a nat costs in the kernel's loss."""
    steps, sizes = int(task.steps), np.ones(len(task.network.shapes))
    sizes[-1] = spread
    step_sizes = min(0.5 * rate_weight**0.5, 0.5) * sizes
    step_sizes[-1] *= 0.4
    units = units.copy()
    units[-task.network.components :] = 0  # The bias has yet to get the tile's mean.
    step = np.arange(steps)
    frozen = (step / steps - FREEZE_FROM) / (1 - FREEZE_FROM)
    radii = 0.5 * frozen**2 * (frozen > 0) * (step % 8 == 0)
    # A silent network has no use for its weights yet, and the full penalty would erase them.
    rate_weights = rate_weight * np.minimum((step + 1) / (0.03 * steps), 1) ** 2
    step_size_rates = min(30 / steps, 0.03) * (frozen < 0)
    return Rounding(step_sizes, 0.5 * sizes, units, rate_weights, step_size_rates, radii)


def _rounded(network: Network, weights: np.ndarray, rounding: Rounding) -> tuple[float, list[int]]:
    """Round the weights in place. Returns about how many bits they take, and the exponents."""
    groups, sizes = np.array(network.groups), rounding.step_sizes
    whole = Rounded.of(weights, groups, nearest_exponents(np.append(sizes, sizes[-1] / 2)))
    weights[:] = whole.values(groups) + 0 * weights  # What is not finite stays so.
    return estimate_bits(whole.multiples, groups), whole.exponents.tolist()


def prepare(
    task: Task,
    training_set: TrainingSet,
    measure: Callable[[Network, np.ndarray], float],
    samples: float,
) -> Attempt:
    """A job that gives the tile the task's network and trains it. It rescales the targets.

    `measure` gives the error of a network with its weights, as a sum over so many `samples`.
    The optimiser sees targets of about unit size and a gained basis. Both are folded into the
    weights afterwards, so the stored network is the plain one.
    """
    tile, network, rounded = task.tile, task.network, task.rate_weight > 0
    targets = training_set.targets
    table = targets.reshape(-1, network.components + 1)
    means = np.full(len(table), 1 / len(table), np.float32) @ table
    means[-1] = 0
    # NumPy is several times faster along whole rows than along a point's few values.
    rows, lanes = targets.reshape(len(targets), -1), targets.shape[1]
    rows -= np.tile(means, lanes)
    variance = float(np.mean([part @ part for part in table.T[:-1]])) / len(table) + 1e-24
    spread, mean = 1.4 * variance**0.5, means[:-1]
    rows *= np.tile(np.array([1 / spread] * network.components + [1], np.float32), lanes)

    gains, scales = harmonic_gains(network), np.ones(network.size, np.float32)
    matrices = network.matrices(scales)
    for axis, count in enumerate(network.harmonics):
        matrices[axis][: 2 * count] = gains[axis, :count].repeat(2)[:, None]
    matrices[-1][:] = spread
    weights = grow(tile.network, tile.weights, network, np.random.default_rng(task.seed))
    weights[-network.components :] -= mean if network.size >= tile.network.size else 0
    weights /= scales

    # Large steps would throw away a fit that is already close.
    closeness = tile.error / (samples * network.components * variance)
    closeness = closeness if network.size >= tile.network.size else 1
    rates = schedule(int(task.steps), rounded) * tile.damping * min(1, (closeness / 0.02) ** 0.3)
    layer_rates, rounding = np.ones(len(matrices)), None
    layer_rates[: len(network.harmonics)], layer_rates[-1] = 2.5, OUTPUT_RATE
    if rounded:
        # The penalty keeps weights small, so they can learn faster.
        rates *= 1.4 * min((network.size / 1500) ** -0.3, 1)
        layer_rates[-1] = 0.6
        # Twice the task's, since freezing will undo about half of the noise's harm.
        rate_weight = 2 * task.rate_weight / math.log(2) * BATCH / (2 * spread**2 * samples)
        rounding = _rounding(task, min(max(rate_weight, 1e-14), 1e3), scales, spread)

    def finish() -> Tile:
        with np.errstate(all="ignore"):
            trained = weights * scales
            trained[-network.components :] += mean
            bits, exponents = _rounded(network, trained, rounding) if rounding else (0.0, [])
            error = measure(network, trained)
        penalty = task.strictness * task.rate_weight * (bits - tile.bits)
        if error + penalty < tile.error and np.isfinite(trained).all():
            return Tile(network, trained, error, tile.damping, bits, exponents)
        close = rounded and error < 2 * tile.error
        return tile if close else tile._replace(damping=tile.damping / 2)

    return Attempt(Job(network, weights, training_set, gains, rates, layer_rates, rounding), finish)


def list_architectures(extents: Sequence[float], components: int, depth: int) -> list[Network]:
    """From a constant to a network with room for every value of a tile of these extents."""
    most = min(max(1.5 * math.prod(extents) * components, 200), MAX_PARAMETERS)
    moving = [extent for extent in extents if extent > 1]
    typical = math.prod(moving) ** (1 / max(len(moving), 1))
    # Across axes, the sine layers make most frequencies by mixing. On one, the series must.
    per_unit = PER_UNIT[depth > 1] if len(moving) > 1 else 3
    shares = np.array([FIRST_WIDTH if len(moving) > 1 else 1, *[1] * (depth - 1)])
    architectures, widths = [Network((0,) * len(extents), (), components)], [2] * depth
    # The last layer's width bounds the rank of the outputs, however many parameters there are.
    least_width = 1.5 * min(components, math.prod(extents))
    while len(architectures) < 8 or architectures[-1].size < (
        MAX_PARAMETERS if widths[-1] <= least_width else most
    ):
        harmonics = tuple(
            min(max(1, round(widths[0] * per_unit * extent / typical)), int(extent / 2))
            for extent in extents
        )
        architectures.append(Network(harmonics, tuple(widths), components))
        widths[np.argmin((np.array(widths) + 1) / shares)] += 1
    return architectures


def harmonic_gains(network: Network) -> np.ndarray:
    """Low harmonics start larger and learn faster, as natural spectra suggest."""
    gains = np.zeros((len(network.harmonics), max(network.harmonics)), np.float32)
    for line, count in zip(gains, network.harmonics, strict=True):
        envelope = np.arange(1, count + 1) ** -0.45
        line[:count] = envelope / np.linalg.norm(envelope)
    return gains


def grow(old: Network, weights: np.ndarray, new: Network, rng: np.random.Generator) -> np.ndarray:
    """Weights for the larger network. A grown one computes what the old one did.

    New units start with random inputs and silent outputs. The output layer of a first network
    starts at zero. A smaller network starts afresh.
    """
    if new.size < old.size:
        old, weights = replace(old, widths=()), np.zeros(old.components, np.float32)
    axes, gains = len(new.harmonics), harmonic_gains(new)
    grown = np.zeros(new.size, np.float32)
    matrices = new.matrices(grown)
    for axis, count in enumerate(new.harmonics):
        deviations = 1.1 * math.sqrt(2 / axes) * gains[axis, :count].repeat(2)[:, None]
        matrices[axis][: 2 * count] = deviations * rng.normal(size=(2 * count, new.widths[0]))
    for matrix in matrices[axes:-1]:
        matrix[:-1] = rng.normal(0, 0.5 / math.sqrt(len(matrix) - 1), matrix[:-1].shape)
    if not old.widths:
        matrices[-1][-1] = weights
        return grown
    for index, (matrix, kept) in enumerate(zip(matrices, old.matrices(weights), strict=True)):
        columns, biased = kept.shape[1], index >= axes - 1
        matrix[:, :columns] = 0
        matrix[: len(kept) - biased, :columns] = kept[: len(kept) - biased]
        if biased:
            matrix[-1, :columns] = kept[-1]
    return grown
