"""Fitting the tiled FKAN: rounds of giving out capacity, and training the tiles that got some.

A quick *sketch* at half the planned size makes every tile presentable, and shows which are harder
than their spectra suggest. The *main* round grows and trains them all. While a goal is unmet,
further rounds work only on the tiles where more parameters buy the most.
"""

import math
import threading
import time
from collections.abc import Callable

import numpy as np
import torch

from undula.errors import UndulaError
from undula.fields.tiled import TiledField
from undula.fields.tiling import Tiling
from undula.fitting.crew import Crew, Task
from undula.fitting.ladder import build_ladder
from undula.fitting.lessons import BATCH
from undula.fitting.options import FitOptions
from undula.fitting.problem import Problem
from undula.fitting.survey import Survey, bisect, choose_tiling
from undula.fitting.tiles import Attempt, GridTiles
from undula.fitting.tune import T
from undula.signals import Grid

Progress = Callable[[float, float | None], None]
"""Called with the fraction done and an estimate of the PSNR so far."""

MAX_ROUNDS = 10


class TiledFit:
    def __init__(
        self, problem: Problem, options: FitOptions, device: torch.device, threads: int
    ) -> None:
        self.crew = Crew(device, threads)
        self.start = time.perf_counter()
        self.problem, self.options, self.threads = problem, options, threads
        description = problem.frame.description
        self.samples = math.prod(description.shape)
        self.budget = options.params or (math.inf if problem.goal else max(self.samples, 1000))
        self.allowed = problem.level * problem.targets.size if problem.goal else 0.0
        self.survey = self._survey()
        tiling = self.survey.tiling
        extents = [size / count for size, count in zip(tiling.shape, tiling.counts, strict=True)]
        self.ladder = build_ladder(extents, description.components)
        self.sizes = np.array([network.size for network in self.ladder])
        self.source = GridTiles(problem, tiling)
        self.tiles = [self.source.constant(i, self.ladder[0]) for i in range(len(tiling))]
        self.budget -= problem.frame.size + len(tiling)
        self.steps, self.rounds = 0, 0

    def _survey(self) -> Survey:
        """Survey the smallest tiles to learn how dense the field will be, then those that suit."""
        problem, shape = self.problem, self.problem.frame.description.shape
        survey = Survey(problem.targets, choose_tiling(shape, 1))
        threshold = bisect(lambda t: survey.errors(t).sum() < self.allowed)[0]
        tiling = choose_tiling(shape, min(survey.sizes(threshold).sum(), self.budget) / self.samples)
        least = problem.frame.size + 1 + problem.frame.description.components
        if self.budget < least:
            raise UndulaError(f"params is {self.budget}; this signal needs at least {least}.")
        while self.budget - least < 100 * (len(tiling) - 1):
            counts = tuple(-(-count * 2 // 3) - (count == 2) for count in tiling.counts)
            tiling = Tiling(shape, counts, tiling.overlaps)
        return survey if tiling == survey.tiling else Survey(problem.targets, tiling)

    def field(self) -> TiledField:
        """The best so far. It is whole at any moment."""
        networks, weights, *_ = zip(*self.tiles, strict=True)
        return TiledField(self.problem.frame, self.survey.tiling, networks, np.concatenate(weights))

    def run(self, progress: Progress) -> None:
        timer = threading.Timer(self._seconds_left() or 0, self.crew.halt)
        if self.options.time:
            timer.start()
        try:
            self._run(progress)
        finally:
            timer.cancel()

    def _run(self, progress: Progress) -> None:
        options, goal = self.options, self.problem.goal
        planned = self._allocate(self.allowed, np.ones(len(self.tiles)))
        rungs = self._rungs(T["sketch_size"] * self.sizes[planned])
        rungs = np.minimum(np.maximum(rungs, 1), planned)
        self._round(rungs, rungs > 0, T["steps"] * T["sketch"], T["sketch"], progress, (0, T["sketch"]))
        if goal is None:
            rungs = self._allocate(0, None)
            self._round(rungs, rungs > 0, T["steps"] * 2, 1, progress, (T["sketch"], 1))
            return
        steps, shown = T["steps"], T["sketch"]
        while not self.crew.stop[0] and self._steps_left() >= 1:
            rendered = self.field().sample(Grid.of(self.survey.tiling.shape), self.threads)
            excess = goal.excess(self.problem.errors(rendered))
            if T.get("v"): print(self.rounds, excess, self.field().parameter_count, self.steps, time.perf_counter()-self.start)
            if excess <= 1 or (self.rounds >= MAX_ROUNDS and not (options.time or options.epochs)):
                return
            errors, current = self._errors(), self._current()
            gain = T["gain"] if self.rounds == 1 else 1.02
            rungs = self._allocate(errors.sum() / excess / gain, None)
            chosen = rungs > (0 if self.rounds == 1 else current)
            if not chosen.any():
                chosen = (errors >= errors.mean()) & (current > 0)
                if not chosen.any():
                    return
            until = shown + (1 - shown) * 0.8
            self._round(rungs, chosen, steps, 0.75, progress, (shown, until))
            shown = until

    def _errors(self) -> np.ndarray:
        return np.array([tile.error for tile in self.tiles])

    def _current(self) -> np.ndarray:
        return np.searchsorted(self.sizes, [tile.network.size for tile in self.tiles])

    def _rungs(self, sizes: np.ndarray) -> np.ndarray:
        return np.searchsorted((self.sizes[1:] + self.sizes[:-1]) / 2, sizes)

    def _allocate(self, allowed: float, hardness: np.ndarray | None) -> np.ndarray:
        """The rungs that are expected to bring the error to `allowed`, within the budget."""
        survey, current, errors = self.survey, self._current(), self._errors()
        if hardness is None:
            expected = survey.errors(survey.thresholds(self.sizes[current]))
            hardness = (errors + 1e-30) / (expected + 1e-30)
        step = 1.1 if self.rounds > 1 else 1.0

        def rungs(threshold: np.ndarray) -> np.ndarray:
            wanted = self._rungs(survey.sizes(threshold / hardness))
            return np.where(self.sizes[wanted] > step * self.sizes[current], wanted, current)

        def error(threshold: np.ndarray) -> float:
            left = np.minimum(hardness * survey.errors(threshold / hardness), errors)
            return np.where(rungs(threshold) > current, left, errors).sum()

        for_goal = bisect(lambda t: error(t) < allowed)[0]
        for_budget = bisect(lambda t: self.sizes[rungs(t)].sum() > self.budget)[1]
        chosen = rungs(np.maximum(for_goal, for_budget))
        return chosen if self.sizes[chosen].sum() <= self.budget else current

    def _seconds_left(self) -> float | None:
        limit = self.options.time
        return limit and max(limit - (time.perf_counter() - self.start), 0)

    def _steps_left(self) -> float:
        return (self.options.epochs or math.inf) * self.samples / BATCH - self.steps

    def _round(
        self,
        rungs: np.ndarray,
        chosen: np.ndarray,
        steps: float,
        share: float,
        progress: Progress,
        shown: tuple[float, float],
    ) -> None:
        """Train the chosen tiles for about `steps` each, within `share` of the budget left."""
        options, indices = self.options, np.flatnonzero(chosen)
        self.rounds += 1
        if len(indices) == 0:
            return
        sizes = self.sizes[rungs[indices]]
        planned = steps * (sizes / 1000) ** T["beta"]
        stretch = self.problem.goal is None
        if options.epochs:
            pace = share * self._steps_left() / planned.sum()
            planned *= pace if stretch else min(pace, 1)
        tasks = [Task(i, self.ladder[rungs[i]], n) for i, n in zip(indices, planned, strict=True)]

        def attempt(task: Task, steps: int) -> Attempt:
            rng = np.random.default_rng([options.seed, self.rounds, task.tile])
            return self.source.attempt(task.tile, self.tiles[task.tile], task.network, steps, rng)

        seconds = self._seconds_left()
        seconds = seconds and share * seconds
        total, done, error = sum(task.cost for task in tasks), 0.0, self._errors().sum()
        for task, tile, taken in self.crew.run(tasks, attempt, seconds, stretch and not options.epochs):
            error += tile.error - self.tiles[task.tile].error
            self.tiles[task.tile] = tile
            self.steps += taken
            done += task.cost
            psnr = self.problem.estimate_psnr(max(error, 0) / self.problem.targets.size)
            progress(shown[0] + (shown[1] - shown[0]) * done / total, psnr)
