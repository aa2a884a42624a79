"""Fitting a shape's tiles: rounds that grow them where they misplace the most volume.

A tile's error falls about in proportion to its size. The sum of errors is then least where each
size is in proportion to the root of error times size, which every round aims for.
"""

import math
import time
from collections.abc import Sequence

import numpy as np

from undula.config import FitOptions
from undula.errors import UndulaError
from undula.fields.field import Frame
from undula.fields.shape import ShapeField
from undula.fields.tiled import TiledField
from undula.fields.tiling import Tiling
from undula.fitting.architectures import list_architectures
from undula.fitting.executor import Outcome
from undula.fitting.rounds import Rounds, joined
from undula.fitting.shapes.sampler import ShapeSampler, find_patches
from undula.fitting.sizing import LEAST_SHARE, check_size, file_size
from undula.fitting.tiles import Task, Tile
from undula.fitting.training_sets import BATCH
from undula.geometry.narrow_band import NarrowBand
from undula.geometry.voxels import Voxels
from undula.kernels.network import Network

SIDES, TILES_ALONG = (24, 48), 12
WIDEST = 80
"""A tile's side grows past this only if the budget demands it."""
SPARSENESS = 0.003
"""About the parameters for each cell of the shell, times the surface's mean offset in cells."""
OVERLAP = 1.5
LEAST_SIZE, SKETCH_SIZE, USEFUL_SIZE = 100, 300, 700
"""Parameters of a tile with surface. A budget with less than the last for each gets fewer tiles."""
GOAL_STEPS, PRICED_STEPS, BUDGET_STEPS = 1500, 2500, 10_000
"""For a tile of 1,000 parameters: in one round towards a goal, without a price and with one, and in
all under a budget alone."""
PLANS = (
    ((1, 1),),
    ((1, 0.7), (1, 1)),
    ((0.65, 0.2), (1, 0.6), (1, 1)),
    ((0.65, 0.17), (1, 0.4), (1, 0.6), (1, 1)),
    ((0.65, 0.17), (1, 0.4), (1, 0.5), (1, 0.6), (1, 1)),
)
"""The rounds after the sketch: each one's part of the parameters and share of what is left."""
ROUND_STEPS, ROUND_SKETCHES = 400, 2.5
"""What a round should have at the least, or preparing it and warming up would take most of it: a
tile's steps, and its time in multiples of the sketch's."""
PRICE = 0.06
"""Of a bit, as a share of a tile's loss for each of its weights."""
BITS_PER_WEIGHT, LEAST_BYTES = 7.0, 300
"""To plan a size with, and what the weights of a shape's smallest field may take."""
MAX_ROUNDS, MAX_CLEANINGS = 12, 3


def choose_tiling(
    shape: tuple[int, ...], band: NarrowBand, budget: float, expected: float
) -> Tiling:
    side = float(np.clip(max(shape) / TILES_ALONG, *SIDES))
    while True:
        counts = tuple(max(1, round(size / side)) for size in shape)
        tiling = Tiling(shape, counts, tuple(min(OVERLAP, size / 2) for size in shape))
        needed = 2 * len(tiling) + USEFUL_SIZE * len(find_patches(tiling, band.cells[::7]))
        if (needed <= budget and (needed <= expected or side > WIDEST)) or len(tiling) == 1:
            return tiling
        side *= 1.1


class ShapeFit(Rounds):
    source: ShapeSampler
    least_steps = 1

    def __init__(
        self,
        voxels: Voxels,
        band: NarrowBand,
        frame: Frame,
        options: FitOptions,
        goal: float | None,
    ) -> None:
        super().__init__(options, math.prod(voxels.shape) / BATCH)
        self.frame, self.goal, self.volume = frame, goal, voxels.count()
        self.priced = options.rounds_weights and bool(options.size or (goal and not options.params))
        usual = math.inf if options.size else 20_000 + len(band.cells) * (2 if goal else 0.5)
        budget, affordable = options.params or usual, math.inf
        if options.size:
            network, whole = Network((0, 0, 0), (), 1), Tiling.whole(voxels.shape)
            bare = ShapeField(frame, TiledField(frame, whole, [network], np.ones(1, np.float32)))
            check_size((header := file_size(bare, options)) + LEAST_BYTES, options)
            affordable = 8 * (options.size - header) / BITS_PER_WEIGHT
        expected = math.inf
        if self.priced and goal:
            # A loose goal needs few parameters, and few large tiles make better use of them.
            offset = (1 - goal + 1e-9) * self.volume / len(band.cells)
            expected = max(len(band.cells) * SPARSENESS / offset, 8 * USEFUL_SIZE)
        tiling = choose_tiling(voxels.shape, band, min(budget - frame.size, affordable), expected)
        self.source = ShapeSampler(voxels, band, tiling)
        self.active = np.array(list(self.source.records))
        """The tiles with surface. Each of the others is a constant."""
        # One sine layer follows a surface better than several do with as many parameters.
        self.architectures = list_architectures(
            np.divide(tiling.shape, tiling.counts).tolist(), 1, depth=1
        )
        self.sizes = np.array([network.size for network in self.architectures])
        self.least = min(int(self.sizes.searchsorted(LEAST_SIZE)), len(self.sizes) - 1)
        fixed = frame.size + 2 * len(tiling) - len(self.active)
        if budget < (needed := fixed + self.sizes[self.least] * len(self.active)):
            raise UndulaError(f"params is {budget}; this shape needs at least {needed}.")
        self.budget = budget - fixed
        self.tiles = [
            self.source.constant(index, self.architectures[0]) for index in range(len(tiling))
        ]
        self._wrong = {index: record.wrong for index, record in self.source.records.items()}
        self._all_wrong = sum(self._wrong.values())

    def _assemble(self, tiles: Sequence[Tile]) -> ShapeField:
        return ShapeField(self.frame, joined(self.frame, self.source.tiling, tiles))

    def _plan(self) -> None:
        if self.goal:
            self._reach(self.goal)
        else:
            self._spend()
            self._fill()

    def _spend(self) -> None:
        """The best that the budget allows."""
        before = time.perf_counter()
        self._sketch()
        sketching, seconds = time.perf_counter() - before, self._seconds_left()
        by_time = math.inf if seconds is None else seconds / (ROUND_SKETCHES * sketching)
        by_steps = self._steps_left() / (ROUND_STEPS * len(self.active))
        left = 1.0
        for part, share in PLANS[int(np.clip(min(by_time, by_steps), 1, len(PLANS))) - 1]:
            tasks = self._tasks(self._grown(part * self._affordable()), BUDGET_STEPS * share * left)
            share = min(share, 0.8) if self.options.size else share
            self._train(tasks, share, shown=share, stretch=True)
            left *= 1 - share

    def _fill(self) -> None:
        """While a size has room, grow the tiles that need it most, or make their bits cheaper."""
        size, discount, reach = self.options.size or 0, 1.0, 1.0
        for _ in range(MAX_ROUNDS if size else 0):
            if self._spare_bits(self.tiles) < 0:  # Go back, and take a smaller step.
                self.tiles, discount, reach = self._within_size(), 1, reach / 2
            used = 1 - self._spare_bits(self.tiles) / 8 / size
            if used > LEAST_SHARE + 0.01 or self.executor.halted or self._steps_left() < 1:
                return
            weights = self.sizes[current := self._rungs()].sum()
            rungs = self._grown(weights + reach * (self._affordable() - weights))
            if not (chosen := rungs > current).any():
                discount, chosen = discount * (used / 0.98) ** (10 * reach), ~chosen
            tasks = self._tasks(rungs, GOAL_STEPS, PRICE * discount)
            self._train([t for t, c in zip(tasks, chosen, strict=True) if c], 0.6, shown=0.5)

    def _affordable(self) -> float:
        """The most parameters for the tiles with surface."""
        if not self.options.size:
            return self.budget
        bits, weights = self._bits().sum(), self.sizes[self._rungs()].sum()
        spare = 0.98 * (self._spare_bits(self.tiles) + bits) - bits
        # A tile that grows also gets more precise, so its old weights take more bits too.
        return min(
            self.budget, weights + spare / (1.3 * bits / weights if bits else BITS_PER_WEIGHT)
        )

    def _sketch(self) -> None:
        """A small network for every tile with surface, which shows how hard each one is."""
        rungs = self._grown(min(SKETCH_SIZE * len(self.active), 0.4 * self._affordable()))
        # A tile that it fails is a hole in the shape.
        self._train(self._tasks(rungs, GOAL_STEPS / 2), 0.3, shown=0.1, vital=True)

    def _reach(self, goal: float) -> None:
        self._sketch()
        steps = PRICED_STEPS if self.priced else GOAL_STEPS
        price, before = PRICE, 0.0
        bounded, cleanings, stalls = not (self.options.time or self.options.epochs), 0, 0
        while not self.executor.halted and self._steps_left() >= len(self.active):
            if bounded and self.rounds == MAX_ROUNDS:
                return
            current, errors = self._rungs(), self._errors()
            allowed, iou = 1 - goal + 1e-9, self._iou(math.fsum(self._wrong.values()))
            sketched = self.rounds == 1  # Even if it meets the goal, a sketch's faces are rough.
            if 1 - iou < 2 * allowed and not sketched:  # Blending does better than tiles alone.
                iou = self.source.voxels.iou(
                    self._assemble(self.tiles).voxels(threads=self.threads)
                )
            if iou >= goal and not sketched:
                # A speck costs the goal next to nothing, but it would be seen.
                chosen = np.array([record.strays > 0 for record in self.source.records.values()])
                if not chosen.any() or (cleanings := cleanings + 1) > MAX_CLEANINGS:
                    return
                rungs = self._grown(min(1.1 * self.sizes[current].sum(), self._affordable()))
            else:
                growth = np.clip(((1 - iou) / allowed) ** 0.4, min(1.1 + stalls / 5, 2), 2.5)
                rungs = self._grown(min(growth * self.sizes[current].sum(), self._affordable()))
                chosen = (rungs > current) | (errors >= errors.mean() / 2) | sketched
                stalls += (rungs == current).all()
                if 1 - iou > 0.85 * (1 - before) and not self.options.size:
                    price /= 3  # Little was gained, so the rounding may be what is in the way.
                before = iou
            tasks = self._tasks(rungs, steps * (1 if bounded else 2 ** min(stalls, 8)), price)
            self._train([t for t, c in zip(tasks, chosen, strict=True) if c], 0.7, shown=0.5)

    def _grown(self, total: float) -> np.ndarray:
        """The active tiles' rungs for about `total` parameters in all. No tile ever shrinks."""
        current = self._rungs()
        needs = np.sqrt((self._errors() + 1e-3) * self.sizes[current])
        if not current.all():
            needs = np.array([len(r.members) for r in self.source.records.values()]) ** 0.6

        def rungs(factor: float) -> np.ndarray:
            wanted = self.sizes.searchsorted(factor * needs).clip(self.least, len(self.sizes) - 1)
            return np.maximum(wanted, current)

        low, high = 1e-6, 1e6
        for _ in range(40):
            middle = math.sqrt(low * high)
            low, high = (
                (middle, high) if self.sizes[rungs(middle)].sum() <= total else (low, middle)
            )
        return rungs(low)

    def _tasks(self, rungs: np.ndarray, steps: float, price: float = PRICE) -> list[Task]:
        """Larger networks have more surface to see, and get more steps."""
        networks = zip(
            self.active.tolist(), (self.architectures[rung] for rung in rungs), strict=True
        )
        return [
            self._task(index, n, steps * math.sqrt(n.size / 1000), price) for index, n in networks
        ]

    def _estimate(self, outcome: Outcome) -> dict[str, float | None]:
        wrong = self.source.records[outcome.number].wrong
        self._all_wrong += wrong - self._wrong[outcome.number]
        self._wrong[outcome.number] = wrong
        return {"iou": self._iou(self._all_wrong)}

    def _iou(self, wrong: float) -> float:
        """If half of the wrong cells are missing and half are extra."""
        return float(np.clip(2 * self.volume / (self.volume + wrong / 2) - 1, 0, 1))

    def _errors(self) -> np.ndarray:
        return np.array([self.tiles[index].error for index in self.active])

    def _rungs(self) -> np.ndarray:
        return self.sizes.searchsorted([self.tiles[index].network.size for index in self.active])
