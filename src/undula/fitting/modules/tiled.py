"""Any model on tiles, with what the tiled FKAN has: its tiling, its sizes by detail, and SOAP.

A round trains fresh networks for some tiles, all in step, so that it can end at any moment. While a
goal is unmet, further rounds give larger networks to the tiles where they buy the most.
"""

import math
import time

import numpy as np
import torch

from undula.config import FitOptions
from undula.errors import UndulaError
from undula.evaluation.overlap import iou_of
from undula.fields.modules import ModuleField
from undula.fitting.allocation import Allocator
from undula.fitting.driver import Progress, Status, choose_threads
from undula.fitting.layout import lay_out
from undula.fitting.modules.recipes import choose_recipe, list_architectures
from undula.fitting.modules.tile_batch import Tile, TileBatch, tile_table
from undula.fitting.problem import Problem
from undula.fitting.rate_distortion import RateDistortion
from undula.fitting.tiled import BUDGET_STEPS, GOAL_STEPS, MAX_ROUNDS, MAX_ROUNDS_WITHOUT_GROWTH
from undula.fitting.tiles import WARM_UP
from undula.fitting.training_sets import BATCH
from undula.runtime.devices import choose_device
from undula.runtime.threads import seeded, workers

CPU_COHORT, DEVICE_COHORT = 64, 4096
"""Tiles in a batch."""
MARGIN = 0.7
"""A round costs as much as the first, so each aims at this share of the error allowed."""
SHAPE_ERROR = 0.1
"""The share of its constant tiles' squared error at which a shape's first round aims."""
REPORTS = 40
"""Of progress, in a round."""


class TiledModuleFit:
    priced = False

    def __init__(self, problem: Problem, options: FitOptions, occupancy: bool = False) -> None:
        self.problem, self.options, self.occupancy = problem, options, occupancy
        self.threads, self.device = choose_threads(options), choose_device(options.device)
        self.has_goal = bool(problem.goal or (occupancy and options.iou))
        targets, shape = problem.targets, problem.targets.shape[:-1]
        # This first ladder also has PyTorch load its lazy parts before the clock starts.
        least = list_architectures(options, shape, targets.shape[-1], 8)[0].size + 1
        self.start, self.visits = time.perf_counter(), 0
        usual = math.inf if self.has_goal else problem.frame.size + max(problem.count, 1000)
        budget = (options.params or usual + least) - problem.frame.size
        if budget < least:
            needed = least + problem.frame.size
            raise UndulaError(f"params is {options.params}; this signal needs at least {needed}.")

        def allowed(survey: RateDistortion) -> float:
            if occupancy and options.iou:
                return SHAPE_ERROR * float(survey.errors(1e9).sum()) / survey.share
            return MARGIN * problem.level * targets.size if problem.goal else 0.0

        most = budget / (1 + least / 25)
        survey, _ = lay_out(
            targets, lambda glimpse: glimpse.threshold(allowed(glimpse)), budget, most
        )
        self.allowed, self.tiling = allowed(survey), (tiling := survey.tiling)
        extents = [size / count for size, count in zip(shape, tiling.counts, strict=True)]
        # Each width is a batch of its own, so only a few tiles can afford finely spaced ones.
        growth = 1.3 if len(tiling) > 8 else 1.05
        self.architectures = list_architectures(options, extents, targets.shape[-1], growth)
        self.allocator = Allocator(survey, self.architectures, budget - len(tiling))  # type: ignore[arg-type]
        self.tiles = [self._constant(index) for index in range(len(tiling))]

    @property
    def epochs(self) -> float:
        return self.visits / self.problem.count

    def field(self) -> ModuleField:
        blueprints, weights, *_ = zip(*self.tiles, strict=True)
        return ModuleField(self.problem.frame, self.tiling, blueprints, weights)

    def run(self, progress: Progress) -> None:
        options, rungs, stalls = self.options, np.zeros(len(self.tiles), int), 0
        self._progress, self._shown = progress, 0.0
        if not self.has_goal:
            rungs = self.allocator.allocate(rungs, self._errors(), 0)
            self._round(
                0, rungs, rungs > 0, math.inf if options.time or options.epochs else BUDGET_STEPS
            )
            return
        allowed = self.allowed
        for number in range(MAX_ROUNDS):
            errors, before = self._errors(), rungs
            rungs = self.allocator.allocate(before, errors, allowed)
            chosen = rungs > before
            if number and not chosen.any():  # No room to grow: the worst tiles train longer.
                chosen, stalls = (rungs > 0) & (errors >= errors.mean()), stalls + 1
            if stalls > MAX_ROUNDS_WITHOUT_GROWTH:
                return
            self._round(number, rungs, chosen, GOAL_STEPS * 2**stalls)
            if self._seconds_left() <= 0 or (excess := self._excess()) <= 1:
                return
            allowed = MARGIN * self._errors().sum() / excess

    def _round(self, number: int, rungs: np.ndarray, chosen: np.ndarray, steps: float) -> None:
        visits_left = (self.options.epochs or math.inf) * self.problem.count - self.visits
        visits = BATCH * int(chosen.sum())
        if not visits or visits > visits_left:
            return
        steps = min(steps, np.floor(visits_left / visits))
        cohorts = self._cohorts(number, rungs, chosen)
        begun, seconds = time.perf_counter(), max(self._seconds_left(), 1e-9)
        step, done, reported, shown = 0, 0.0, 0, self._shown
        try:
            with workers(self.threads, self.threads) as pool:
                while done < 1:
                    paces = [pace(step, done, steps)] * len(cohorts)
                    list(pool.map(TileBatch.step, cohorts.values(), paces))
                    step, self.visits = step + 1, self.visits + visits
                    # The clock looks ahead, so that one more step and the scoring end in time.
                    elapsed = (time.perf_counter() - begun) * (step + 3) / step
                    done = min(max(step / steps, elapsed / seconds), 1)
                    if int(done * REPORTS) > reported and (step % 12 == 0 or done == 1):
                        reported = int(done * REPORTS)
                        self._shown = shown + (1 - shown) * done * (0.7 if self.has_goal else 1)
                        self._report(cohorts)
        finally:
            with workers(1, 1):
                for members, cohort in cohorts.items():
                    for index, tile in zip(members, cohort.tiles(), strict=True):
                        if tile.error < self.tiles[index].error and tile.weights.isfinite().all():
                            self.tiles[index] = tile

    def _cohorts(
        self, number: int, rungs: np.ndarray, chosen: np.ndarray
    ) -> dict[tuple[int, ...], TileBatch]:
        """Widest first, so that the threads finish together."""
        most, cohorts = CPU_COHORT if self.device.type == "cpu" else DEVICE_COHORT, {}
        for rung in np.unique(rungs[chosen])[::-1]:
            alike = np.flatnonzero(chosen & (rungs == rung))
            for members in np.array_split(alike, -(-len(alike) // most)):
                keys = self.options.seed, number, int(members[0])
                rng, recipe = np.random.default_rng(keys), choose_recipe(self.options)
                tables = [tile_table(self.problem.targets, self.tiling[i], rng) for i in members]
                with seeded(*keys), workers(1, 1):
                    cohort = TileBatch(self.architectures[rung], recipe, tables, rng, self.device)
                cohorts[tuple(members)] = cohort
        return cohorts

    def _report(self, cohorts: dict[tuple[int, ...], TileBatch]) -> None:
        faults = np.array([(tile.error, tile.flips) for tile in self.tiles]).T
        for members, cohort in cohorts.items():
            faults[:, members] = np.fmin(faults[:, members], cohort.measure(2 * BATCH))
        error, flips = faults.sum(1).tolist()
        status = Status(self._shown, time.perf_counter() - self.start, self.epochs)
        if self.occupancy:
            inside = int(np.count_nonzero(self.problem.samples))
            self._progress(status._replace(iou=max(inside - flips / 2, 0) / (inside + flips / 2)))
        else:
            psnr = self.problem.estimate_psnr(error / self.problem.targets.size)
            self._progress(status._replace(psnr=psnr))

    def _constant(self, index: int) -> Tile:
        """The least network, with nothing but an output bias."""
        blueprint, owned = (
            self.architectures[0],
            (slice(s.start, s.stop) for s in self.tiling[index]),
        )
        values = self.problem.targets[tuple(owned)].reshape(-1, blueprint.components)
        mean = values.mean(0, dtype=np.float64)
        state = {name: torch.zeros(shape) for name, shape in blueprint.shapes.items()}
        weights = blueprint.flatten(state | {"output.bias": torch.from_numpy(mean)})
        flips = int(np.count_nonzero((values > 0) != (mean > 0)))
        return Tile(blueprint, weights, float(np.square(values - mean).sum()), flips)

    def _excess(self) -> float:
        """By what factor the error is too large."""
        problem, rendered = self.problem, self.problem.render(self.field(), self.threads)
        if problem.goal:
            return problem.goal.excess(problem.errors(rendered))
        assert self.options.iou
        # Wrong voxels fall much faster than the squared error does.
        return min((1 - iou_of(rendered, problem.samples)) / (1 - self.options.iou + 1e-12), 2)

    def _errors(self) -> np.ndarray:
        return np.array([tile.error for tile in self.tiles])

    def _seconds_left(self) -> float:
        return (self.options.time or math.inf) - (time.perf_counter() - self.start)


def pace(step: int, done: float, steps: float) -> float:
    """The tiled FKAN's schedule, for a round whose length may be known only from the clock."""
    length = step / done if done else min(steps, 1000)
    return (max(length, 100) / 1000) ** -0.27 * min((step + 1) / WARM_UP, (1 - done) / 0.75, 1)
