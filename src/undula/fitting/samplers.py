"""Where tiles get their training sets from."""

from functools import reduce
from typing import Protocol

import numpy as np

from undula.fields.lattices import on_lattice
from undula.fields.tiling import Tiling
from undula.fitting.problem import Problem
from undula.fitting.tiles import Attempt, Task, Tile, prepare
from undula.fitting.training_sets import grid_training_set, interpolate, lines_of
from undula.kernels.network import Network


class Sampler(Protocol):
    tiling: Tiling

    def attempt(self, task: Task) -> Attempt: ...


class GridSampler:
    """The tiles of a signal on a grid."""

    def __init__(self, problem: Problem, tiling: Tiling) -> None:
        self.problem, self.tiling = problem, tiling

    def constant(self, index: int, network: Network) -> Tile:
        """The best tile that has only a bias."""
        values, shares = self._samples(index)
        mean = (shares @ values / shares.sum()).astype(np.float32)
        return Tile(network, mean, float(shares @ np.square(values - mean).sum(1)))

    def attempt(self, task: Task) -> Attempt:
        spans = self.tiling[task.number]
        lines, (values, shares) = lines_of(spans), self._samples(task.number)

        def measure(network: Network, weights: np.ndarray) -> float:
            outputs = on_lattice(network, weights, [line.local[line.on_samples] for line in lines])
            return float((shares @ np.square(outputs.reshape(values.shape) - values)).sum())

        # The root keeps a tile right where it fades out: there the fade's slope shows its errors.
        weights = reduce(np.multiply.outer, [np.sqrt(line.fade) for line in lines])
        training_set = grid_training_set(lines, interpolate(self.problem.targets, spans), weights)
        return prepare(task, training_set, measure, float(shares.sum()))

    def _samples(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The targets (samples, components) that the tile reaches, and its share in each."""
        spans = self.tiling[index]
        cut = tuple(slice(span.samples.start, span.samples.stop) for span in spans)
        fades = [line.fade[line.on_samples].astype(float) for line in lines_of(spans)]
        shares = reduce(np.multiply.outer, fades).ravel()
        return self.problem.targets[cut].reshape(len(shares), -1), shares
