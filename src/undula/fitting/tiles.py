"""One tile's training: from the network it has to a larger or better one."""

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from undula.fields.networks import layout_of
from undula.fields.tiled import TiledFKAN
from undula.fields.tiling import Tiling
from undula.fields.weights import Rounded
from undula.fitting import tuning
from undula.fitting.architectures import grow, harmonic_gains
from undula.fitting.training_sets import BATCH
from undula.kernels.network import Job, Network, Rounding, TrainingSet
from undula.storage.packing import estimate_bits, nearest_exponents

OUTPUT_RATE, WARM_UP = 0.35, 20
"""A factor on the output layer's learning rate, and the steps over which all rates rise."""
FREEZE_FROM = 0.65
"""The share of the steps after which weights start to freeze on their rounded values."""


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
    return (
        tuning.LEARNING_RATE
        * (max(steps, 100) / 1000) ** -0.27
        * np.minimum((step + 1) / WARM_UP, decay)
    )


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


def _rounded(network: Network, weights: np.ndarray, sizes: np.ndarray) -> tuple[float, list[int]]:
    """Round the weights in place. Returns about how many bits they take, and the exponents."""
    groups = np.array(network.groups)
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
    table = training_set.targets.reshape(-1, network.components + 1)
    means = np.full(len(table), 1 / len(table), np.float32) @ table
    means[-1] = 0
    # NumPy is several times faster along whole rows than along a point's few values.
    rows, lanes = (
        training_set.targets.reshape(len(training_set.targets), -1),
        training_set.targets.shape[1],
    )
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
            bits, exponents = (
                _rounded(network, trained, rounding.step_sizes) if rounding else (0.0, [])
            )
            error = measure(network, trained)
        if (
            error + task.strictness * task.rate_weight * (bits - tile.bits) < tile.error
            and np.isfinite(trained).all()
        ):
            return Tile(network, trained, error, tile.damping, bits, exponents)
        return (
            tile if error < 2 * tile.error and rounded else tile._replace(damping=tile.damping / 2)
        )

    return Attempt(Job(network, weights, training_set, gains, rates, layer_rates, rounding), finish)
