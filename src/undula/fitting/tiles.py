"""One tile's training: from the network it has to a larger or better one."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from undula.fields.tiled import on_lattice
from undula.fields.tiling import Tiling
from undula.fitting.ladder import grow, harmonic_gains
from undula.fitting.lessons import interpolate, lines_of, make_lesson, on_samples
from undula.fitting.problem import Problem
from undula.fitting.tune import T
from undula.kernels.network import Job, Lesson, Network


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
    return T["lr"] * np.minimum(np.minimum((step + 1) / T["warm"], 1), (1 - step / steps) / 0.75)


def prepare(
    tile: Tile,
    network: Network,
    lesson: Lesson,
    steps: int,
    rng: np.random.Generator,
    measure: Callable[[Network, np.ndarray], float],
) -> Attempt:
    """A job that grows the tile to `network` and trains it. It rescales the lesson's targets.

    The optimiser sees targets of about unit size and a gained basis. Both are folded into the
    weights afterwards, so the stored network is the plain one.
    """
    values, shares = lesson.targets[..., :-1], lesson.targets[..., -1]
    flat = values.reshape(-1, network.components)
    mean = shares.ravel() @ flat / shares.sum()
    values -= mean
    spread = 1.4 * np.sqrt(np.square(values).mean()) + np.float32(1e-12)
    values /= spread

    gains, scales = harmonic_gains(network), np.ones(network.size, np.float32)
    for matrix, line, count in zip(network.matrices(scales), gains, network.harmonics, strict=False):
        matrix[: 2 * count] = line[:count].repeat(2)[:, None]
    network.matrices(scales)[-1][:] = spread
    weights = grow(tile.network, tile.weights, network, rng)
    weights[-network.components :] -= mean
    weights /= scales
    layer_rates = np.ones(len(network.shapes))
    layer_rates[: len(network.harmonics)], layer_rates[-1] = 2.5, 0.5

    def finish() -> Tile:
        with np.errstate(all="ignore"):
            trained = weights * scales
            trained[-network.components :] += mean
            error = measure(network, trained)
        if error < tile.error and np.isfinite(trained).all():
            return Tile(network, trained, error, tile.caution)
        return tile._replace(caution=tile.caution / 2)

    rates = schedule(steps) * tile.caution * (T["relr"] if tile.network.widths else 1)
    return Attempt(Job(network, weights, lesson, gains, rates, layer_rates), finish)


class GridTiles:
    """The tiles of a sampled signal."""

    def __init__(self, problem: Problem, tiling: Tiling) -> None:
        self.problem, self.tiling = problem, tiling

    def _patch(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The targets on the tile's samples, and its share in each."""
        spans = self.tiling[index]
        cut = tuple(slice(span.samples.start, span.samples.stop) for span in spans)
        shares = reduce(np.multiply.outer, [span.fade(np.array(span.samples)) for span in spans])
        if self.problem.measured is not None:
            shares = shares * np.where(self.problem.measured[cut], 1, T["fill"])
        return self.problem.targets[cut], shares

    def constant(self, index: int, network: Network) -> Tile:
        values, shares = self._patch(index)
        flat = values.reshape(shares.size, -1)
        mean = (shares.ravel() @ flat / shares.sum()).astype(np.float32)
        return Tile(network, mean, float(shares.ravel() @ np.square(flat - mean).sum(1)))

    def attempt(
        self, index: int, tile: Tile, network: Network, steps: int, rng: np.random.Generator
    ) -> Attempt:
        problem, axes = self.problem, len(self.tiling.shape)
        lines = [lines_of(*pair) for pair in zip(self.tiling[index], self.tiling.shape, strict=True)]
        values, shares = self._patch(index)
        weights = reduce(np.multiply.outer, [line.fade ** T["fadepow"] * np.where(np.arange(len(line.fade))%2,1,T["ow"]) for line in lines])
        if problem.measured is not None:
            weights *= T["fill"] if True else 1
            on_samples(weights, axes)[:] = shares

        def measure(network: Network, trained: np.ndarray) -> float:
            outputs = on_lattice(network, trained, [line.local[1::2] for line in lines])
            return float(shares.ravel() @ np.square(outputs - values).sum(-1).ravel())

        lesson = make_lesson(lines, interpolate(problem.targets, lines), weights)
        return prepare(tile, network, lesson, steps, rng, measure)
