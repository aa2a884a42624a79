"""Fitting the tiled FKAN: rounds of giving out capacity, and training the tiles that got some.

A quick *sketch* below the planned size makes every tile presentable, and shows which are harder
than their spectra suggest. The *main* round grows and trains them all. While a goal is unmet,
further rounds work only on the tiles where more parameters buy the most.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import closing

import numpy as np

from undula.errors import UndulaError
from undula.fields.tiled import TiledField
from undula.fields.tiling import Tiling
from undula.fitting.allocation import Allocator
from undula.fitting.crew import USUAL_SPEED, Crew, Task
from undula.fitting.driver import Progress, Status, choose_device, choose_threads
from undula.fitting.ladder import build_ladder
from undula.fitting.layout import LEAST_PER_TILE, choose_tiling
from undula.fitting.lessons import BATCH
from undula.fitting.options import FitOptions
from undula.fitting.problem import Goal, Problem
from undula.fitting.sources import GridSource
from undula.fitting.survey import Survey
from undula.fitting.tiles import Attempt

GOAL_STEPS, BUDGET_STEPS = 1500, 4000
"""A round's steps for a tile of 1,000 parameters: towards a goal, and under `params` alone."""
SKETCH_SIZE, SKETCH_SHARE = 0.7, 0.12
MAIN_GAIN = 2.0
"""About how many times smaller full training makes a sketch's error, at the same size."""
LEAST_STEPS, TILES_PER_SECOND = 200, 320
"""What a time budget must allow: steps for every parameter, and each tile's own overhead."""
MAX_ROUNDS, MAX_ROUNDS_WITHOUT_GROWTH = 10, 2


class TiledFit:
    def __init__(
        self,
        problem: Problem,
        options: FitOptions,
        source: Callable[[Tiling], GridSource] | None = None,
    ) -> None:
        self.problem, self.options, self.threads = problem, options, choose_threads(options)
        self.crew = Crew(choose_device(options.device), self.threads)
        self.start = time.perf_counter()
        self.steps, self.rounds = 0, 0
        self._steps_per_epoch = max(problem.count / BATCH, 1)
        shape, components = problem.targets.shape[:-1], problem.targets.shape[-1]
        least = problem.frame.size + 1 + components
        budget = options.params or (math.inf if problem.goal else least + max(problem.count, 1000))
        if budget < least:
            raise UndulaError(f"params is {budget}; this signal needs at least {least}.")
        budget -= problem.frame.size
        most = math.inf
        if options.time:  # In a short time, fewer parameters and tiles learn more.
            affordable = options.time * self.threads * USUAL_SPEED / LEAST_STEPS
            budget = min(budget, least + affordable)
            most = options.time * TILES_PER_SECOND * LEAST_PER_TILE
        self.allowed = problem.level * problem.targets.size if problem.goal else 0.0

        # A survey of the smallest tiles tells how dense the field will be, and so which tiles suit.
        survey = Survey(problem.targets, choose_tiling(shape))
        density = survey.density(self.allowed, budget)
        detail = survey.density(1e-5 * problem.targets.size)  # 50 dB
        tiling = choose_tiling(shape, density, detail, min(budget / (1 + components / 25), most))
        if tiling.counts != survey.tiling.counts:
            survey = Survey(problem.targets, tiling)
        extents = [size / count for size, count in zip(shape, tiling.counts, strict=True)]
        depth = 4 if density < 0.4 and sum(size > 1 for size in shape) > 1 else 3
        self.ladder = build_ladder(extents, components, depth)
        self.allocator = Allocator(survey, self.ladder, budget - len(tiling))
        self.source = source(tiling) if source else GridSource(problem, tiling)
        self.tiles = [self.source.constant(index, self.ladder[0]) for index in range(len(tiling))]

    @property
    def epochs(self) -> float:
        return self.steps / self._steps_per_epoch

    def field(self) -> TiledField:
        networks, weights, *_ = zip(*self.tiles, strict=True)
        return TiledField(self.problem.frame, self.source.tiling, networks, np.concatenate(weights))

    def run(self, progress: Progress) -> None:
        self._progress, self._shown = progress, 0.0
        deadline = threading.Timer(self._seconds_left() or 0, self.crew.halt)
        if self.options.time:
            deadline.start()
        try:
            # Towards a budget, a sketch is not worth its overhead if that takes much of the time.
            seconds = self.options.time or math.inf
            if self.problem.goal or seconds * TILES_PER_SECOND > 2 * len(self.tiles):
                self._sketch()
            if self.problem.goal:
                self._reach(self.problem.goal)
            else:
                rungs = self.allocator.allocate(self._rungs(), self._errors(), 0)
                self._train(self._tasks(rungs, rungs > 0, BUDGET_STEPS, 1), 1, shown=1)
        finally:
            deadline.cancel()

    def _sketch(self) -> None:
        allocator, options = self.allocator, self.options
        planned = allocator.allocate(self._rungs(), self._errors(), self.allowed)
        rungs = allocator.nearest(SKETCH_SIZE * allocator.sizes[planned]).clip(1).clip(max=planned)
        steps = SKETCH_SHARE * (GOAL_STEPS if self.problem.goal else BUDGET_STEPS)
        tasks = self._tasks(rungs, rungs > 0, steps, SKETCH_SHARE)
        if options.time and tasks:
            # Errors compare only after like training, so the pace is set once, not tile by tile.
            affordable = SKETCH_SHARE * options.time * min(self.threads, len(tasks)) * USUAL_SPEED
            tasks = self._paced(tasks, affordable / sum(t.cost for t in tasks), self._fills_time)
        self._train(tasks, 0.4, shown=SKETCH_SHARE)

    def _reach(self, goal: Goal) -> None:
        stalls, bounded = 0, not (self.options.time or self.options.epochs)
        while not self.crew.halted and self._steps_left() >= len(self.tiles):
            rendered = self.problem.render(self.field(), self.threads)
            excess = goal.excess(self.problem.errors(rendered))
            if excess <= 1 or (bounded and self.rounds == MAX_ROUNDS):
                return
            current, errors, main = self._rungs(), self._errors(), self.rounds == 1
            allowed = errors.sum() / excess * (MAIN_GAIN if main else 0.98)
            rungs = self.allocator.allocate(current, errors, allowed, 1 if main else 1.15)
            chosen = rungs > (0 if main else current)
            if main and not chosen.any():
                self.rounds += 1
                continue
            if not chosen.any():
                # No room to grow: the worst tiles train longer.
                chosen, stalls = (current > 0) & (errors >= errors.mean()), stalls + 1
                if not chosen.any() or (bounded and stalls > MAX_ROUNDS_WITHOUT_GROWTH):
                    return
            share, steps = 0.8 if main else 1, GOAL_STEPS * (1 if bounded else 2 ** min(stalls, 8))
            self._train(self._tasks(rungs, chosen, steps, share), share, shown=0.8)

    def _tasks(
        self, rungs: np.ndarray, chosen: np.ndarray, steps: float, share: float
    ) -> list[Task]:
        """Larger networks converge later and get more steps, within `share` of the epochs left."""
        networks = {int(index): self.ladder[rungs[index]] for index in np.flatnonzero(chosen)}
        tasks = [Task(i, n, steps * (n.size / 1000) ** 0.3) for i, n in networks.items()]
        if self.options.epochs and tasks:
            pace = share * self._steps_left() / sum(task.steps for task in tasks)
            return self._paced(tasks, pace, self.problem.goal is None)
        return tasks

    @staticmethod
    def _paced(tasks: list[Task], pace: float, stretch: bool) -> list[Task]:
        return [t._replace(steps=t.steps * (pace if stretch else min(pace, 1))) for t in tasks]

    def _train(self, tasks: list[Task], share: float, shown: float) -> None:
        """One round, within `share` of the time left. It fills `shown` of the bar's remainder."""
        self.rounds += 1

        def attempt(task: Task) -> Attempt:
            rng = np.random.default_rng([self.options.seed, self.rounds, task.tile])
            tile = self.tiles[task.tile]
            return self.source.attempt(task.tile, tile, task.network, int(task.steps), rng)

        tasks = [task for task in tasks if task.steps >= 1]
        seconds, error = self._seconds_left(), self._errors().sum()
        bar = shown * (1 - self._shown) / max(sum(task.cost for task in tasks), 1)
        stretch = self._fills_time and share == 1
        with closing(
            self.crew.run(tasks, attempt, seconds and share * seconds, stretch)
        ) as outcomes:
            for task, tile, steps in outcomes:
                error += tile.error - self.tiles[task.tile].error
                self.tiles[task.tile] = tile
                self.steps += steps
                self._shown += bar * task.cost
                psnr = self.problem.estimate_psnr(max(error, 0) / self.problem.targets.size)
                elapsed = time.perf_counter() - self.start
                self._progress(Status(self._shown, elapsed, self.epochs, psnr))

    @property
    def _fills_time(self) -> bool:
        return self.problem.goal is None and not self.options.epochs

    def _errors(self) -> np.ndarray:
        return np.array([tile.error for tile in self.tiles])

    def _rungs(self) -> np.ndarray:
        return self.allocator.nearest([tile.network.size for tile in self.tiles])

    def _seconds_left(self) -> float | None:
        limit = self.options.time
        return limit and max(limit - (time.perf_counter() - self.start), 0)

    def _steps_left(self) -> float:
        return (self.options.epochs or math.inf) * self._steps_per_epoch - self.steps
