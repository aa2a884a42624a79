"""Fitting the tiled FKAN: rounds of giving out capacity, and training the tiles that got some.

A quick *sketch* below the planned size makes every tile presentable, and shows which are harder
than their spectra suggest. The *main* round resizes and trains them all. Towards a goal or a size
it goes in *waves*, each a fair sample of the tiles, whose results correct the plan for the rest.
Further rounds work on a few tiles, until the goal is met or the size is just filled.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from undula.config import FitOptions
from undula.errors import UndulaError
from undula.fields.tiled import TiledField
from undula.fields.tiling import Tiling
from undula.fitting.allocation import Allocator, Outlook
from undula.fitting.architectures import list_architectures
from undula.fitting.checkpoint import Checkpoint
from undula.fitting.corrections import threshold_for_bound, threshold_for_room
from undula.fitting.executor import USUAL_SPEED, Executor, Outcome
from undula.fitting.layout import LEAST_PER_TILE, lay_out
from undula.fitting.problem import Problem
from undula.fitting.rate_distortion import RateDistortion
from undula.fitting.rounds import Rounds, joined
from undula.fitting.samplers import GridSampler
from undula.fitting.sizing import BITS_PER_WEIGHT, check_size, file_size
from undula.fitting.tiles import Task, Tile
from undula.fitting.training_sets import BATCH
from undula.kernels.network import Network

GOAL_STEPS, BUDGET_STEPS, PRICED_STEPS, SIZE_STEPS = 1500, 4000, 5000, 10_000
"""A round's steps for a tile of 1,000 parameters: towards a goal at full precision, under `params`
alone, towards a goal with rounding, and under `size` alone."""
SKETCH_SIZE, SKETCH_SHARE = 0.7, 0.12
MAIN_GAIN = 0.5
"""About what full training leaves of a sketch's error, at the same size."""
WAVES, LEAST_PER_WAVE = (0, 1, 2, 0, 1, 3, 2, 1), 3
"""The wave of each tile in turn, in order of size, and the fewest tiles that make waves useful."""
AIM, NEAR = 0.992, 0.975
"""Of the error or the bits allowed: where a round aims, and what is near enough."""
LEAST_STEPS, TILES_PER_SECOND = 280, 560
"""What a time budget must allow: steps for every parameter, and each tile's own overhead."""
DEEP_BELOW = 0.4
"""The density below which tiles get a fourth sine layer. Under a price, only images do."""
TOP_UP = 0.6
"""A factor on the price in further rounds, without which few tiles would change."""
SHRINKAGE = 0.1
"""About the share of a tile's bits that it sheds when their price doubles."""
MAX_ROUNDS, MAX_ROUNDS_WITHOUT_GROWTH = 10, 2


class TiledFit(Rounds):
    def __init__(
        self,
        problem: Problem,
        options: FitOptions,
        source: Callable[[Tiling], GridSampler] | None = None,
        executor: Executor | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        super().__init__(options, max(problem.count / BATCH, 1), executor, checkpoint)
        self.problem, (*shape, components) = problem, problem.targets.shape
        self.steered = bool(problem.goal or options.size or problem.bound is not None)
        self.allowed = problem.level * problem.targets.size if problem.goal else 0.0
        least = problem.frame.size + 1 + components
        budget = options.params or (math.inf if self.steered else least + max(problem.count, 1000))
        if budget < least:
            raise UndulaError(f"params is {budget}; this signal needs at least {least}.")
        budget, most = budget - problem.frame.size, math.inf
        if options.time:  # In a short time, fewer parameters and tiles learn more.
            budget = min(
                budget, least + options.time * self.executor.workers * USUAL_SPEED / LEAST_STEPS
            )
            most = options.time * TILES_PER_SECOND * LEAST_PER_TILE
        self._room = self._bare_room(components) if options.size else math.inf

        self.priced = self.steered and options.rounds_weights
        weights = min(budget, self._room / BITS_PER_WEIGHT)
        most = min(weights / (1 + components / 25), most)
        survey, density = lay_out(problem.targets, self._threshold, weights, most, self.priced)
        if not options.size and survey.sizes(self._threshold(survey)).sum() > budget:
            self.priced = False  # Where parameters run out first, a price would only cost quality.
        tiling = survey.tiling
        extents = [size / count for size, count in zip(shape, tiling.counts, strict=True)]
        axes = sum(size > 1 for size in shape)
        deep = axes == 2 if self.priced else axes > 1 and density < DEEP_BELOW
        self.architectures = list_architectures(extents, components, 3 + deep)
        self.allocator = Allocator(survey, self.architectures, budget - len(tiling))
        self.source = grid = source(tiling) if source else GridSampler(problem, tiling)
        self.tiles = [grid.constant(index, self.architectures[0]) for index in range(len(tiling))]
        self._error, self._price = self._errors().sum(), 0.0

    def _bare_room(self, components: int) -> float:
        """The bits that the size leaves beside a field of one constant."""
        shape, size = self.problem.frame.description.shape, self.options.size or 0
        network = Network((0,) * len(shape), (), components)
        weights = np.random.default_rng(0).random(components, np.float32)
        bare = TiledField(self.problem.frame, Tiling.whole(shape), [network], weights)
        check_size(least := file_size(bare, self.options), self.options)
        return 8 * (size - least)

    def _threshold(self, survey: RateDistortion) -> float:
        """The highest that serves the goals, or else the lowest that is of use."""
        problem, wanted = self.problem, []
        if problem.goal:
            wanted.append(survey.threshold(self.allowed))
        if problem.bound is not None:
            wanted.append(threshold_for_bound(survey, problem))
        return min(wanted) if wanted else threshold_for_room(survey, problem, self._room)

    def _assemble(self, tiles: Sequence[Tile]) -> TiledField:
        return joined(self.problem.frame, self.source.tiling, tiles)

    def _estimate(self, outcome: Outcome) -> dict[str, float | None]:
        self._error += outcome.tile.error - self.tiles[outcome.number].error
        return {"psnr": self.problem.estimate_psnr(max(self._error, 0) / self.problem.targets.size)}

    def _plan(self) -> None:
        # Towards a budget, a sketch is not worth its overhead if that takes much of the time.
        if self.steered or (self.options.time or math.inf) * TILES_PER_SECOND > 2 * len(self.tiles):
            self._sketch()
        if not self.steered:
            rungs = self.allocator.allocate(self._rungs(), self._errors(), 0)
            self._train(self._tasks(rungs, rungs > 0), 1, shown=1, stretch=True)
            return
        excess = self._excess()
        if self._goes_on() and (excess > 1 or self.priced):
            self._main(AIM * self._errors().sum() / excess if excess else self.allowed)
            self._settle()

    def _sketch(self) -> None:
        allocator, options = self.allocator, self.options
        outlook = Outlook(allocator, self._rungs(), self._errors())
        weights = min(
            allocator.budget, self._spare_bits(self.tiles) / BITS_PER_WEIGHT + self._fixed()
        )
        threshold = max(self._threshold(allocator.survey), outlook.for_size(weights))
        planned = outlook.rungs(threshold)
        rungs = allocator.nearest(SKETCH_SIZE * allocator.sizes[planned]).clip(1).clip(max=planned)
        self._price = outlook.price(threshold)
        share = SKETCH_SHARE / (1 + self.priced)
        tasks = [t._replace(worth=0) for t in self._tasks(rungs, rungs > 0, self._price, share)]
        if options.time and tasks:
            # Errors compare only after like training, so the pace is set once, not tile by tile.
            affordable = share * options.time * min(self.executor.workers, len(tasks)) * USUAL_SPEED
            pace = affordable / sum(task.cost for task in tasks)
            pace = pace if self._fills and not options.epochs else min(pace, 1)
            tasks = [task._replace(steps=task.steps * pace) for task in tasks]
        self._train(
            tasks, share if options.epochs else 0.4, share, self._fills and bool(options.epochs)
        )

    def _main(self, allowed: float) -> None:
        """`allowed` is the sum of the tiles' errors at the goal."""
        allocator, floor = self.allocator, self._threshold(self.allocator.survey)
        outlook = Outlook(allocator, self._rungs(), self._errors(), None if self.priced else 1)
        outlook.gain, bits_per_weight = MAIN_GAIN, BITS_PER_WEIGHT
        expected, waiting = np.zeros(len(self.tiles)), np.ones(len(self.tiles), bool)

        def threshold(among: np.ndarray, allowed: float, room: float) -> float:
            needed = [outlook.for_error(allowed, among)] if self.problem.goal else []
            needed += [] if self.problem.goal and self.problem.bound is None else [floor]
            return max(min(needed), outlook.for_size(room / bits_per_weight + self._fixed(), among))

        waves, left = self._waves(), 0.9 if self._fills else 0.8
        for number, wave in enumerate(waves):
            done, errors, bits = ~waiting, self._errors(), self._bits()
            room = AIM * (self._spare_bits(self.tiles) + bits.sum())
            # The rest make up for the waves before, but not so far that quality would differ.
            even = threshold(done | waiting, allowed, room)
            own = threshold(waiting, allowed - errors[done].sum(), room - bits[done].sum())
            budget = allocator.budget - allocator.sizes[self._rungs()[done]].sum()
            chosen = max(min(max(own, even / 2), even * 2), outlook.for_size(budget, waiting))
            rungs, self._price = outlook.rungs(chosen), outlook.price(chosen)
            expected[wave] = outlook.errors(chosen)[wave] / outlook.gain
            others = allocator.sizes[np.where(wave, rungs, self._rungs())].sum()
            rungs = rungs if others <= allocator.budget else np.minimum(rungs, self._rungs())
            sizes = (allocator.sizes[rungs] + 250.0) * (rungs > 0)
            part = (
                sizes[wave].sum() / max(sizes[waiting].sum(), 1) if number + 1 < len(waves) else 1
            )
            self._train(
                self._tasks(rungs, wave & (rungs > 0), self._price),
                left * part,
                left * part,
                self._fills,
            )
            left, waiting = left * (1 - part) / (1 - left * part), waiting & ~wave
            if (seen := ~waiting & (self._rungs() > 0)).any():
                outlook.gain = (self._errors()[seen].sum() + 1e-30) / (expected[seen].sum() + 1e-30)
                weights = allocator.sizes[self._rungs()[seen]].sum()
                bits_per_weight = max(self._bits()[seen].sum() / weights, 1)

    def _waves(self) -> list[np.ndarray]:
        rungs = self._rungs()
        if np.count_nonzero(rungs) < LEAST_PER_WAVE * len(WAVES):
            return [np.ones(len(rungs), bool)]
        waves = np.empty(len(rungs), int)
        waves[np.argsort(-rungs, kind="stable")] = np.resize(WAVES, len(rungs))
        return [waves == number for number in range(max(WAVES) + 1)]

    def _settle(self) -> None:
        """Further rounds, while the file is too large, or has room and misses the goal."""
        bounded, stalls = not (self.options.time or self.options.epochs), 0
        sizes, usual = self.allocator.sizes, TOP_UP * self._price
        for number in range(MAX_ROUNDS if bounded or self.options.size else 10**6):
            spare, bits = self._spare_bits(self.tiles), self._bits().sum()
            change = AIM * (spare + bits) - bits
            if not self._goes_on():
                return
            if spare < 0:
                self._shrink(-change)
                continue
            if spare < (1 - NEAR) * (spare + bits) or (excess := self._excess()) <= 1:
                return
            current, errors = self._rungs(), self._errors()
            outlook = Outlook(self.allocator, current, errors, 1.15)
            room = sizes[current].sum() + change / BITS_PER_WEIGHT / 1.5
            lowest = outlook.for_size(min(self.allocator.budget, room))
            needed = self._threshold(self.allocator.survey)
            if self.problem.goal:  # Each round that falls short makes the next aim further.
                needed = outlook.for_error(errors.sum() / excess * AIM ** min(1 + 2 * number, 20))
                usual /= 3 if number > 1 else 1
            elif needed >= lowest:
                return
            rungs = outlook.rungs(threshold := max(needed, lowest))
            chosen, price = rungs > current, min(outlook.price(threshold), usual)
            if not chosen.any():
                # No room to grow: the worst tiles train longer, and their bits get cheaper.
                chosen, stalls = (current > 0) & (errors >= errors.mean()), stalls + 1
                price = usual = usual / (
                    1 + min(3 * change / max(self._bits()[chosen].sum(), 1), 1)
                )
                if not chosen.any() or (
                    bounded and stalls > MAX_ROUNDS_WITHOUT_GROWTH + self.priced
                ):
                    return
            tasks = self._tasks(rungs, chosen, price, 1 if bounded else 2 ** min(stalls, 8))
            tasks = [task._replace(worth=0) for task in tasks]
            self._train(tasks, 0.6 if self.options.size else 1, 0.8, self._fills)

    def _shrink(self, bits: float) -> None:
        """Retrain tiles at a higher price, those first whose bits leave the least error."""
        own = self._bits()
        order = np.argsort(self._errors() / np.maximum(own, 1e-9), kind="stable")
        order = order[own[order] > 0]
        chosen = np.zeros(len(own), bool)
        chosen[order[: np.searchsorted(SHRINKAGE * own[order].cumsum(), bits) + 1]] = True
        price = self._price * 2 ** (min(bits / max(own[chosen].sum(), 1), 0.5) / SHRINKAGE)
        tasks = [task._replace(worth=3) for task in self._tasks(self._rungs(), chosen, price)]
        self._train(tasks, 0.6, 0.8, self._fills)
        if self._bits().sum() > own.sum() - bits / 2:
            self._price = price

    def _tasks(
        self, rungs: np.ndarray, chosen: np.ndarray, price: float = 0, factor: float = 1
    ) -> list[Task]:
        """Larger networks converge later, and get more steps."""
        steps = GOAL_STEPS if self.steered else BUDGET_STEPS
        if self.priced:
            steps = SIZE_STEPS if self._fills else PRICED_STEPS
        networks = ((i, self.architectures[rungs[i]]) for i in np.flatnonzero(chosen).tolist())
        return [
            self._task(index, n, factor * steps * (n.size / 1000) ** 0.3, max(price, 1e-30))
            for index, n in networks
        ]

    @property
    def _fills(self) -> bool:
        """Whether training takes all the time or epochs given, since no goal ends it."""
        return self.problem.goal is None and self.problem.bound is None

    def _goes_on(self) -> bool:
        if self._journal and self._journal.has_round_after(self.rounds):
            return True  # Even if the time is up, those results cost nothing.
        return not self.executor.halted and self._steps_left() >= len(self.tiles)

    def _excess(self) -> float:
        """By what factor the rendered field's error is too large."""
        if not self.problem.goal:
            return math.inf
        errors = self.problem.errors_of(self._assemble(self.tiles), self.threads)
        return self.problem.goal.excess(errors)

    def _fixed(self) -> int:
        """The parameters of the constant tiles, whose bits are counted with the header's."""
        return self.architectures[0].size * int(np.count_nonzero(self._rungs() == 0))

    def _errors(self) -> np.ndarray:
        return np.array([tile.error for tile in self.tiles])

    def _rungs(self) -> np.ndarray:
        return self.allocator.nearest([tile.network.size for tile in self.tiles])
