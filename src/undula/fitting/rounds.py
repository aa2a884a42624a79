"""What fits of the tiled FKAN share: tiles that train in rounds, within the budgets."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from itertools import chain

import numpy as np

from undula.config import FitOptions
from undula.fields.field import Field, Frame
from undula.fields.tiled import TiledField
from undula.fields.tiling import Tiling
from undula.fitting.checkpoint import Checkpoint
from undula.fitting.driver import Progress, Status, choose_threads
from undula.fitting.executor import Executor, Outcome
from undula.fitting.samplers import Source
from undula.fitting.sizing import choose_states, file_size
from undula.fitting.tiles import Task, Tile
from undula.kernels.network import Network
from undula.runtime.devices import choose_device


def joined(frame: Frame, tiling: Tiling, tiles: Sequence[Tile]) -> TiledField:
    networks, weights, *_ = zip(*tiles, strict=True)
    return TiledField(frame, tiling, networks, np.concatenate(weights))


class Rounds(ABC):
    source: Source
    tiles: list[Tile]
    priced: bool
    """Whether training rounds the weights."""
    least_steps = 0
    """Of a tile in a round, however few epochs are left."""

    def __init__(
        self,
        options: FitOptions,
        steps_per_epoch: float,
        executor: Executor | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.options, self.threads, self._journal = options, choose_threads(options), checkpoint
        self.executor = executor or Executor(
            choose_device(options.device, fused=True), self.threads
        )
        self.start = time.perf_counter() - (checkpoint.seconds if checkpoint else 0)
        self.steps, self.rounds, self._steps_per_epoch = 0, 0, steps_per_epoch
        self._earlier: dict[int, list[Tile]] = {}
        """Under a size, each tile's earlier states."""

    @abstractmethod
    def _plan(self) -> None:
        """Run the rounds."""

    @abstractmethod
    def _assemble(self, tiles: Sequence[Tile]) -> Field: ...

    @abstractmethod
    def _estimate(self, outcome: Outcome) -> dict[str, float | None]:
        """The quality for a `Status`, once this outcome has replaced its tile."""

    @property
    def epochs(self) -> float:
        return self.steps / self._steps_per_epoch

    def run(self, progress: Progress) -> None:
        self._progress, self._shown = progress, 0.0
        deadline = threading.Timer(self._seconds_left() or 0, self.executor.halt)
        if self.options.time:
            deadline.start()
        try:
            self._plan()
        finally:
            deadline.cancel()

    def field(self) -> Field:
        return self._assemble(self._within_size())

    def _within_size(self) -> list[Tile]:
        if not self.options.size:
            return self.tiles
        histories = [[*self._earlier.get(i, []), tile] for i, tile in enumerate(self.tiles)]
        return choose_states(histories, self._spare_bits)

    def _spare_bits(self, tiles: Sequence[Tile]) -> float:
        if not self.options.size:
            return math.inf
        return 8 * (self.options.size - file_size(self._assemble(tiles), self.options))

    def _task(self, index: int, network: Network, steps: float, price: float) -> Task:
        """For the next round."""
        seed = self.options.seed, self.rounds + 1, index
        return Task(index, self.tiles[index], network, steps, seed, price * self.priced)

    def _train(
        self,
        tasks: list[Task],
        share: float,
        shown: float,
        stretch: bool = False,
        vital: bool = False,
    ) -> None:
        """One round, within `share` of the time and the epochs left; with `stretch`, filling it.

        It fills `shown` of the progress bar's remainder. A `vital` round is not paced by the clock.
        """
        self.rounds += 1
        if self.options.epochs and tasks:
            pace = share * self._steps_left() / sum(task.steps for task in tasks)
            pace, stretch = pace if stretch else min(pace, 1), False
            tasks = [
                task._replace(steps=max(task.steps * pace, self.least_steps)) for task in tasks
            ]
        waiting = {task.number: task for task in tasks if task.steps >= 1}
        bar = shown * (1 - self._shown) / max(sum(task.cost for task in waiting.values()), 1)
        tasks = list(waiting.values())
        known, tasks = self._journal.recall(tasks) if self._journal else ([], tasks)
        seconds = None if vital else self._seconds_left()
        with closing(
            self.executor.run(tasks, self.source, seconds and share * seconds, stretch)
        ) as new:
            for number, outcome in enumerate(chain(known, new)):
                task, elapsed = waiting.pop(outcome.number), time.perf_counter() - self.start
                if self._journal and number >= len(known) and not self.executor.halted:
                    self._journal.note(task, outcome, elapsed)
                if self.options.size:
                    self._earlier.setdefault(task.number, []).append(task.tile)
                quality = self._estimate(outcome)
                self.tiles[task.number] = outcome.tile
                self.steps += outcome.steps
                self._shown += bar * task.cost
                self._progress(Status(self._shown, elapsed, self.epochs, **quality))

    def _bits(self) -> np.ndarray:
        return np.array([tile.bits for tile in self.tiles])

    def _seconds_left(self) -> float | None:
        limit = self.options.time
        return limit and max(limit - (time.perf_counter() - self.start), 0)

    def _steps_left(self) -> float:
        return (self.options.epochs or math.inf) * self._steps_per_epoch - self.steps
