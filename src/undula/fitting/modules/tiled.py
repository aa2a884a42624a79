"""Any model on tiles, with what the tiled FKAN has: its tiling, its sizes by detail, and SOAP."""

import math
import time
from collections.abc import Generator, Sequence
from itertools import groupby

import numpy as np
import torch

from undula.config import FitOptions
from undula.fields.field import Field
from undula.fitting import tuning
from undula.fitting.driver import choose_threads
from undula.fitting.layout import lay_out
from undula.fitting.modules.recipes import choose_recipe, list_architectures
from undula.fitting.modules.tile_batch import TileBatch, tile_table
from undula.fitting.problem import Problem
from undula.fitting.rate_distortion import RateDistortion
from undula.fitting.samplers import GridSampler
from undula.fitting.tiled import SquaredError
from undula.fitting.tiles import WARM_UP, Outcome, Task, Tile
from undula.fitting.training_sets import BATCH
from undula.nn.modules import Modules
from undula.runtime.devices import choose_device
from undula.runtime.threads import seeded, workers


class ModuleTrainer:
    """Trains fresh networks for a round's tiles, all in step, so that it can end at any moment."""

    warm_starts = False

    def __init__(self, options: FitOptions) -> None:
        self.workers, self.device = choose_threads(options), choose_device(options.device)
        self.recipe, self.stop = choose_recipe(options), np.zeros(1, np.uint8)
        self.flips: dict[int, float] = {}
        """For each trained tile, its samples on the wrong side of zero: a shape's wrong voxels."""
        list_architectures(options, [2], 1, 8)  # PyTorch loads its lazy parts before the clock.
        self.start = time.perf_counter()

    def run(
        self, tasks: Sequence[Task], sampler: GridSampler, seconds: float | None, stretch: bool
    ) -> Generator[list[Outcome], None, None]:
        """Yields all tiles up to 40 times. Until the last, their errors are estimates."""
        if not tasks:
            return
        steps = math.inf if stretch and seconds is not None else int(tasks[0].steps)
        batches, begun = self._batches(tasks, sampler), time.perf_counter()
        step, done, last_step, last_done = 0, 0.0, 0, 0.0
        with workers(self.workers, self.workers) as pool:
            while done < 1:
                paces = [pace(step, done, steps)] * len(batches)
                list(pool.map(TileBatch.step, batches, paces))
                step += 1
                # The clock looks ahead, so that one more step and the scoring end in time.
                elapsed = (time.perf_counter() - begun) * (step + 3) / step
                late = 0 if seconds is None else elapsed / max(seconds, 1e-9)
                done = min(max(step / steps, late), 1)
                if done == 1 or (step % 12 == 0 and done > last_done + 1 / 40):
                    rows = None if done == 1 else 2 * BATCH
                    progress = step - last_step, done - last_done
                    yield [
                        Outcome(task.number, self._better(task, *found), *progress)
                        for b, members in batches.items()
                        for task, *found in zip(members, b.weights(), *b.measure(rows), strict=True)
                    ]
                    last_step, last_done = step, done

    def _better(self, task: Task, weights: np.ndarray, error: float, flips: float) -> Tile:
        if not (error < task.tile.error and np.isfinite(weights).all()):
            return task.tile
        self.flips[task.number] = float(flips)
        return Tile(task.network, weights, float(error))

    def _batches(self, tasks: Sequence[Task], sampler: GridSampler) -> dict[TileBatch, list[Task]]:
        """Widest first, so that the threads finish together. On a CPU they stay in the cache."""
        most, batches = 64 if self.device.type == "cpu" else 4096, {}
        targets = np.asarray(sampler.problem.targets)
        ordered = sorted(tasks, key=lambda task: -task.network.size)
        for network, group in groupby(ordered, lambda task: task.network):
            alike = list(group)
            for part in np.array_split(range(len(alike)), -(-len(alike) // most)):
                members = [alike[i] for i in part]
                rng = np.random.default_rng(members[0].seed)
                tables = [tile_table(targets, sampler.tiling[t.number], rng) for t in members]
                with seeded(*members[0].seed), workers(1, 1):
                    batches[TileBatch(network, self.recipe, tables, rng, self.device)] = members
        return batches


class ModuleError(SquaredError):
    """The squared error, for tiles that hold modules."""

    schedule = tuning.MODULES

    def __init__(self, problem: Problem, options: FitOptions) -> None:
        self.problem, self.options, self.samples = problem, options, problem.count
        *shape, components = problem.targets.shape
        self.has_goal = bool(problem.goal or options.iou)
        least = list_architectures(options, shape, components, 8)[0].size + 1
        budget = self._budget(least, self.has_goal)
        self.model, _ = lay_out(problem.targets, self._threshold, budget, budget / (1 + least / 25))
        tiling = self.model.tiling
        # Each width is a batch of its own, so only a few tiles can afford finely spaced ones.
        extents, growth = np.divide(shape, tiling.counts).tolist(), 1.3 if len(tiling) > 8 else 1.05
        self.architectures = list_architectures(options, extents, components, growth)
        self.budget, self.sampler = budget - len(tiling), GridSampler(problem, tiling)

    def _threshold(self, model: RateDistortion) -> float:
        return model.threshold(self.schedule.margin * self._first_allowed(model))

    def _first_allowed(self, model: RateDistortion) -> float:
        return self.problem.level * self.problem.targets.size if self.problem.goal else 0

    def assemble(self, tiles: Sequence[Tile]) -> Field:
        def weights(tile: Tile) -> torch.Tensor:
            if len(tile.weights) == tile.network.size:
                return torch.from_numpy(tile.weights)
            state = {name: torch.zeros(shape) for name, shape in tile.network.shapes.items()}
            return tile.network.flatten(state | {"output.bias": torch.from_numpy(tile.weights)})

        networks, flat = [tile.network for tile in tiles], [weights(tile) for tile in tiles]
        return Field(
            self.problem.frame, Modules(self.sampler.tiling, networks, torch.cat(flat).numpy())
        )


class OccupancyError(ModuleError):
    """The same on a shape's zeros and ones, where the goal is an IoU."""

    def __init__(self, problem: Problem, options: FitOptions, flips: dict[int, float]) -> None:
        super().__init__(problem, options)
        self._flips, self._inside = flips, np.asarray(problem.samples) != 0

    def _first_allowed(self, model: RateDistortion) -> float:
        """A seventh of what constants leave."""
        return float(model.errors(1e9).sum()) / model.share / 7 if self.options.iou else 0

    def allowed(self, tiles: Sequence[Tile]) -> float:
        found = np.asarray(self.problem.render(self.assemble(tiles), self.options.threads)) != 0
        miss = (found ^ self._inside).sum() / max((found | self._inside).sum(), 1)
        # Wrong voxels fall much faster than the squared error does.
        excess = min(miss / (1 - (self.options.iou or 0) + 1e-12), 2)
        if excess > 1 and not self._flips:
            return self._first_allowed(self.model)
        return sum(tile.error for tile in tiles) / max(float(excess), 0.5)

    def estimate(self, error: float) -> dict[str, float | None]:
        inside, half = int(np.count_nonzero(self._inside)), sum(self._flips.values()) / 2
        return {"iou": max(inside - half, 0) / (inside + half)}


def pace(step: int, done: float, steps: float) -> float:
    """The tiled FKAN's schedule, for a round whose length may be known only from the clock."""
    length = step / done if done else min(steps, 1000)
    return (max(length, 100) / 1000) ** -0.27 * min((step + 1) / WARM_UP, (1 - done) / 0.75, 1)
