"""One tile's training: from the network it has to a larger or better one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from undula.fitting.ladder import grow, harmonic_gains
from undula.kernels.network import Job, Lesson, Network

RATE = 0.05
"""For a run of 1,000 steps. Longer runs do better with less."""
FOURIER_RATE, OUTPUT_RATE = 2.5, 0.35
WARM_UP = 20


class Tile(NamedTuple):
    network: Network
    weights: np.ndarray
    error: float
    """The sum of its squared errors, each weighted by the tile's share in that sample."""
    caution: float = 1.0
    """A factor on its learning rate, halved whenever training leaves it worse."""


class Attempt(NamedTuple):
    job: Job
    finish: Callable[[], Tile]
    """Call once the job has run, in full or in part. The result is never worse than before."""


def schedule(steps: int) -> np.ndarray:
    """A short warm-up, a plateau, and a linear decay to zero over the last three quarters."""
    step = np.arange(steps)
    shape = np.minimum((step + 1) / WARM_UP, (1 - step / steps) / 0.75).clip(max=1)
    return RATE * (max(steps, 100) / 1000) ** -0.27 * shape


def prepare(
    tile: Tile,
    network: Network,
    lesson: Lesson,
    steps: int,
    rng: np.random.Generator,
    measure: Callable[[Network, np.ndarray], float],
    samples: float,
) -> Attempt:
    """A job that grows the tile to `network` and trains it. It rescales the lesson's targets.

    `measure` gives the error of a network with its weights, as a sum over so many `samples`.
    The optimiser sees targets of about unit size and a gained basis. Both are folded into the
    weights afterwards, so the stored network is the plain one.
    """
    table = lesson.targets.reshape(-1, network.components + 1)
    means = np.full(len(table), 1 / len(table), np.float32) @ table
    means[-1] = 0
    table -= means
    variance = float(np.einsum("ij,ij->j", table, table)[:-1].mean()) / len(table) + 1e-24
    spread, mean = 1.4 * variance**0.5, means[:-1]
    table *= np.array([1 / spread] * network.components + [1], np.float32)

    gains, scales = harmonic_gains(network), np.ones(network.size, np.float32)
    matrices = network.matrices(scales)
    for axis, count in enumerate(network.harmonics):
        matrices[axis][: 2 * count] = gains[axis, :count].repeat(2)[:, None]
    matrices[-1][:] = spread
    weights = grow(tile.network, tile.weights, network, rng)
    weights[-network.components :] -= mean
    weights /= scales

    # Large steps would throw away a fit that is already close.
    closeness = tile.error / (samples * network.components * variance)
    rates = schedule(steps) * tile.caution * min(1, (closeness / 0.02) ** 0.3)
    layer_rates = np.ones(len(matrices))
    layer_rates[: len(network.harmonics)], layer_rates[-1] = FOURIER_RATE, OUTPUT_RATE

    def finish() -> Tile:
        with np.errstate(all="ignore"):
            trained = weights * scales
            trained[-network.components :] += mean
            error = measure(network, trained)
        if error < tile.error and np.isfinite(trained).all():
            return Tile(network, trained, error, tile.caution)
        return tile._replace(caution=tile.caution / 2)

    return Attempt(Job(network, weights, lesson, gains, rates, layer_rates), finish)
