"""Fitting tiles in rounds, within the budgets. Each round sizes some tiles and trains them.

1. A short *pilot* below the planned size gives a whole field, and measures how hard each tile is.
2. The *main* rounds train every tile at its planned size.
3. *Refinements* train a few tiles, until the goal is met or the size is just filled.
"""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from itertools import chain

import numpy as np

from undula.config import FitOptions
from undula.fields.field import Field
from undula.fitting import tuning
from undula.fitting.allocation import Allocator, nearest_levels
from undula.fitting.checkpoint import Checkpoint
from undula.fitting.driver import Progress, Status
from undula.fitting.interfaces import Objective, Trainer
from undula.fitting.sizing import choose_states, file_size
from undula.fitting.tiles import Task, Tile
from undula.fitting.training_sets import BATCH
from undula.fitting.tuning import AIM, BITS_PER_WEIGHT, SHRINKAGE


class Planner:
    def __init__(
        self,
        trainer: Trainer,
        objective: Objective,
        options: FitOptions,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.trainer, self.objective, self.options = trainer, objective, options
        self.checkpoint, self.schedule = checkpoint, objective.schedule
        self.start = trainer.start - (checkpoint.seconds if checkpoint else 0)
        self.steps, self.rounds = 0, 0
        self.sizes = np.array([network.size for network in objective.architectures])
        sampler, least = objective.sampler, objective.architectures[0]
        self.tiles: list[Tile] = [sampler.constant(i, least) for i in range(len(sampler.tiling))]
        self._earlier: dict[int, list[Tile]] = {}
        """Under a size, each tile's earlier states."""
        batch = BATCH * self.schedule.batch_share
        self._steps_per_epoch, self._rate_weight = max(objective.samples / batch, 1), 0.0
        self._active = int(np.count_nonzero(objective.least_level)) or len(self.tiles)
        self._fills = not objective.has_goal
        """Whether training takes all the time or epochs given."""

    @property
    def epochs(self) -> float:
        return self.steps / self._steps_per_epoch

    @property
    def rounded(self) -> bool:
        drafts = (tile.network.widths and not len(tile.exponents) for tile in self.tiles)
        return self.objective.rounded and not any(drafts)

    def field(self) -> Field:
        return self.objective.assemble(self._within_size())

    def run(self, progress: Progress) -> None:
        self._progress, self._shown = progress, 0.0
        deadline = threading.Timer(self._seconds_left() or 0, self.trainer.stop.fill, [1])
        if self.options.time:
            deadline.start()
        try:
            before, discount = time.perf_counter(), 1.0
            self._pilot()
            if self.objective.calibrated:
                self._train_in_groups()
                discount = tuning.REFINING_RATE_WEIGHT
            elif self._fills:
                self._train_in_stages(time.perf_counter() - before)
            if self.objective.has_goal or self.options.size:
                self._refine(discount * self._rate_weight)
        finally:
            deadline.cancel()

    def _pilot(self) -> None:
        options, objective = self.options, self.objective
        fixed_steps = self.schedule.pilot_steps
        # Towards a budget, a pilot is not worth its overhead if that takes much of the time.
        hurried = (options.time or math.inf) * tuning.TILES_PER_SECOND <= 2 * len(self.tiles)
        if not self.trainer.warm_starts or (hurried and not (objective.calibrated or fixed_steps)):
            return
        allocator, share = self._allocator(), tuning.PILOT_SHARE / (1 + objective.rounded)
        levels, threshold = objective.pilot(allocator, self._affordable())
        self._rate_weight = objective.rate_weight(allocator, threshold)
        tasks = self._tasks(levels, levels > 0, fixed_steps or share * self._steps(), strictness=0)
        if fixed_steps:
            self._train(tasks, 0.3, share, vital=True)
            return
        if options.time and tasks:
            # Errors compare only after like training, so the pace is set once, not tile by tile.
            seconds = share * options.time * min(self.trainer.workers, len(tasks))
            pace = seconds * tuning.USUAL_SPEED / sum(task.cost for task in tasks)
            pace = pace if self._fills and not options.epochs else min(pace, 1)
            tasks = [task._replace(steps=task.steps * pace) for task in tasks]
        fill = self._fills and bool(options.epochs)
        self._train(tasks, share if options.epochs else 0.4, share, fill)

    def _train_in_stages(self, pilot_seconds: float) -> None:
        """The best that the budgets allow: all tiles at once, resized before each stage."""
        seconds = self._seconds_left()
        by_time = math.inf if seconds is None else seconds / (tuning.STAGE_PILOTS * pilot_seconds)
        by_steps = self._steps_left() / (tuning.STAGE_STEPS * self._active)
        count, left = int(np.clip(min(by_time, by_steps), 1, self.schedule.stages)), 1.0
        for part, share in tuning.STAGES[count - 1]:
            allocator = self._allocator()
            levels = allocator.levels(allocator.for_size(part * self._affordable()))
            if self.sizes[levels].sum() > self.objective.budget:
                levels = allocator.current
            tasks = self._tasks(levels, levels > 0, self.schedule.budget_steps * share * left)
            share = min(share, 0.8) if self.options.size else share
            self._train(tasks, share, share, fill=True)
            left *= 1 - share

    def _train_in_groups(self) -> None:
        """Each group is a fair sample of the tiles, whose results correct the plan for the rest."""
        objective, sizes = self.objective, self.sizes
        allowed = objective.allowed(self.tiles)
        met = allowed is not None and self._errors().sum() <= allowed
        if not self._goes_on() or (met and not objective.rounded):
            return
        allocator = self._allocator(None if objective.rounded else 1)
        allocator.gain, bits_per_weight = tuning.PILOT_GAIN, BITS_PER_WEIGHT
        expected, waiting = np.zeros(len(self.tiles)), np.ones(len(self.tiles), bool)

        def threshold(among: np.ndarray, room: float) -> float:
            needed = objective.floor
            if allowed is not None:
                left = AIM * allowed - self._errors()[~among].sum()
                needed = min(allocator.for_error(left, among), needed or math.inf)
            weights = (room - self._bits()[~among].sum()) / bits_per_weight
            constants = sizes[0] * np.count_nonzero(self._levels() == 0)  # Paid for in the header.
            return max(needed, allocator.for_size(weights + constants, among))

        groups = np.zeros(len(waiting), int)
        if np.count_nonzero(allocator.current) >= 3 * len(tuning.GROUPS):
            order = np.argsort(-allocator.current, kind="stable")
            groups[order] = np.resize(tuning.GROUPS, len(groups))
        left = 0.9 if self._fills else 0.8
        for number in range(groups.max() + 1):
            group, current = groups == number, self._levels()
            room = AIM * (self._spare_bits(self.tiles) + self._bits().sum())
            # The rest make up for the groups before, but not so far that quality would differ.
            even, own = threshold(np.ones_like(waiting), room), threshold(waiting, room)
            lowest = allocator.for_size(objective.budget - sizes[current[~waiting]].sum(), waiting)
            chosen = max(min(max(own, even / 2), even * 2), lowest)
            levels = allocator.levels(chosen)
            self._rate_weight = objective.rate_weight(allocator, chosen)
            expected[group] = allocator.errors(chosen)[group] / allocator.gain
            if sizes[np.where(group, levels, current)].sum() > objective.budget:
                levels = np.minimum(levels, current)
            costs = (sizes[levels] + 250.0) * (levels > 0)
            part = costs[group].sum() / max(costs[waiting].sum(), 1)
            tasks = self._tasks(levels, group & (levels > 0), self._steps())
            self._train(tasks, left * part, left * part, self._fills)
            left, waiting = left * (1 - part) / (1 - left * part), waiting & ~group
            if (seen := ~waiting & (self._levels() > 0)).any():
                found, weights = self._errors()[seen].sum(), sizes[self._levels()[seen]].sum()
                allocator.gain = (found + 1e-30) / (expected[seen].sum() + 1e-30)
                bits_per_weight = max(self._bits()[seen].sum() / weights, 1)

    def _refine(self, most_rate_weight: float) -> None:
        """Further rounds, while the file is too large, or has room and misses the goal."""
        options, objective, schedule = self.options, self.objective, self.schedule
        bounded, stalls, reach = not (options.time or options.epochs), 0, 1.0
        limited = bounded or options.size or not self.trainer.warm_starts
        for number in range(schedule.refinements if limited else 10**6):
            if self.rounds and not self._goes_on():
                return
            spare, bits = self._spare_bits(self.tiles), self._bits().sum()
            change = AIM * (spare + bits) - bits
            if spare < 0:
                if objective.calibrated:
                    self._shrink(-change)
                else:  # Go back, and take a smaller step.
                    self.tiles, reach = self._within_size(), reach / 2
                continue
            allocator = self._allocator(schedule.least_growth)
            if spare < (1 - schedule.full) * (spare + bits):
                return
            if not (target := objective.target(allocator, self.tiles, number)):
                return
            lowest = allocator.for_size(self._affordable(reach))
            if target.optional and target.threshold >= lowest:
                return
            levels = allocator.levels(threshold := max(target.threshold, lowest))
            grown, errors = levels > allocator.current, allocator.measured
            chosen = grown if target.chosen is None else target.chosen
            stalls += not grown.any()
            most_rate_weight /= target.discount
            rate_weight = min(objective.rate_weight(allocator, threshold), most_rate_weight)
            if not chosen.any():
                # No room to grow: the worst tiles train longer, and their bits get cheaper.
                chosen = (levels > 0) & (errors >= errors.mean())
                growth = min(3 * change / max(self._bits()[chosen].sum(), 1), 1)
                rate_weight = most_rate_weight = most_rate_weight / (1 + reach * growth)
                if not chosen.any() or (bounded and stalls > 2 + objective.rounded):
                    return
            longer = 1 if bounded and self.trainer.warm_starts else 2 ** min(stalls, 8)
            tasks = self._tasks(levels, chosen, longer * self._steps(), rate_weight, strictness=0)
            if not self._train(tasks, 0.6 if options.size else schedule.share, 0.7, self._fills):
                return

    def _shrink(self, bits: float) -> None:
        """Retrain tiles at a higher rate weight, those first whose bits leave the least error."""
        own = self._bits()
        order = np.argsort(self._errors() / np.maximum(own, 1e-9), kind="stable")
        order = order[own[order] > 0]
        chosen = np.zeros(len(own), bool)
        chosen[order[: np.searchsorted(SHRINKAGE * own[order].cumsum(), bits) + 1]] = True
        higher = self._rate_weight * 2 ** (min(bits / max(own[chosen].sum(), 1), 0.5) / SHRINKAGE)
        tasks = self._tasks(self._levels(), chosen, self._steps(), higher, strictness=3)
        self._train(tasks, 0.6, 0.8, self._fills)
        if self._bits().sum() > own.sum() - bits / 2:
            self._rate_weight = higher

    def _tasks(
        self,
        levels: np.ndarray,
        chosen: np.ndarray,
        steps: float,
        rate_weight: float | None = None,
        strictness: float = 1,
    ) -> list[Task]:
        """For the next round, with `steps` for a tile of 1,000 parameters."""
        rate_weight = max(rate_weight or self._rate_weight, 1e-30) * self.objective.rounded
        tasks = []
        for i in np.flatnonzero(chosen).tolist():
            network = self.objective.architectures[levels[i]]
            seed = self.options.seed, self.rounds + 1, i
            own = steps * (network.size / 1000) ** self.schedule.exponent
            tasks.append(Task(i, self.tiles[i], network, own, seed, rate_weight, strictness))
        return tasks

    def _train(
        self, tasks: list[Task], share: float, shown: float, fill: bool = False, vital: bool = False
    ) -> bool:
        """One round, within `share` of the time and the epochs left; with `fill`, all of that.

        It fills `shown` of the progress bar's remainder. A `vital` round leaves out no tile.
        Returns whether the epochs left allowed any step.
        """
        self.rounds += 1
        if self.options.epochs and tasks:
            pace = share * self._steps_left() / sum(task.steps for task in tasks)
            pace, fill = pace if fill else min(pace, 1), False
            tasks = [task._replace(steps=max(task.steps * pace, vital)) for task in tasks]
        tasks = [task for task in tasks if task.steps >= 1]
        by_tile, checkpoint = {task.number: task for task in tasks}, self.checkpoint
        bar = shown * (1 - self._shown) / max(sum(task.cost for task in tasks), 1)
        known, tasks = checkpoint.recall(tasks) if checkpoint else ([], tasks)
        seconds, error = None if vital else self._seconds_left(), self._errors().sum()
        sampler = self.objective.sampler
        with closing(self.trainer.run(tasks, sampler, seconds and share * seconds, fill)) as new:
            for outcomes in filter(None, chain([known], new)):
                elapsed = time.perf_counter() - self.start
                for outcome in outcomes:
                    task = by_tile[number := outcome.number]
                    if checkpoint and outcomes is not known and not self.trainer.stop[0]:
                        checkpoint.note(task, outcome, elapsed)
                    if self.options.size:
                        self._earlier.setdefault(number, []).append(task.tile)
                    error += outcome.tile.error - self.tiles[number].error
                    self.tiles[number], self.steps = outcome.tile, self.steps + outcome.steps
                    self._shown += bar * task.cost * outcome.part
                quality = self.objective.estimate(max(error, 0))
                self._progress(Status(self._shown, elapsed, self.epochs, **quality))
        return bool(by_tile)

    def _steps(self) -> float:
        if self.objective.rounded:
            return self.schedule.size_steps if self._fills else self.schedule.rounded_steps
        return self.schedule.budget_steps if self._fills else self.schedule.goal_steps

    def _allocator(self, least_growth: float | None = 1) -> Allocator:
        model, least = self.objective.model, self.objective.least_level
        return Allocator(model, self.sizes, self._levels(), self._errors(), least, least_growth)

    def _affordable(self, reach: float = 1) -> float:
        """The most parameters for all tiles, if they take `reach` of the bits to spare."""
        levels, bits = self._levels(), self._bits().sum()
        spare, each = self._spare_bits(self.tiles), BITS_PER_WEIGHT
        if bits:  # A tile that grows also gets more precise, so its old weights take more bits too.
            spare = AIM * (spare + bits) - bits
            each = max(1.5 * each, 1.3 * bits / self.sizes[levels[levels > 0]].sum())
        return min(self.objective.budget, self.sizes[levels].sum() + reach * spare / each)

    def _within_size(self) -> list[Tile]:
        if not self.options.size:
            return self.tiles
        histories = [[*self._earlier.get(i, []), tile] for i, tile in enumerate(self.tiles)]
        return choose_states(histories, self._spare_bits)

    def _spare_bits(self, tiles: Sequence[Tile]) -> float:
        if not self.options.size:
            return math.inf
        return 8 * (self.options.size - file_size(self.objective.assemble(tiles), self.options))

    def _goes_on(self) -> bool:
        if self.checkpoint and self.checkpoint.has_round_after(self.rounds):
            return True  # Even if the time is up, those results cost nothing.
        return not self.trainer.stop[0] and self._steps_left() >= self._active

    def _seconds_left(self) -> float | None:
        limit = self.options.time
        return limit and max(limit - (time.perf_counter() - self.start), 0)

    def _steps_left(self) -> float:
        return (self.options.epochs or math.inf) * self._steps_per_epoch - self.steps

    def _levels(self) -> np.ndarray:
        return nearest_levels(self.sizes, [tile.network.size for tile in self.tiles])

    def _errors(self) -> np.ndarray:
        return np.array([tile.error for tile in self.tiles])

    def _bits(self) -> np.ndarray:
        return np.array([tile.bits for tile in self.tiles])
