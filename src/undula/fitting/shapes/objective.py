"""A shape's scores, and its networks' objective: the volume that the tiles misplace."""

import hashlib
import math
from collections.abc import Callable, Sequence

import numpy as np

from undula.config import FitOptions
from undula.errors import UndulaError
from undula.fields.model import Model
from undula.fields.shape import ShapeField, shape_frame
from undula.fields.tiling import Tiling
from undula.fitting import tuning
from undula.fitting.allocation import Allocator, InverseLaw
from undula.fitting.interfaces import Objective, Target
from undula.fitting.shapes.sampler import ShapeSampler
from undula.fitting.sizing import bare_field, check_size, file_size
from undula.fitting.tiles import Tile, joined, list_architectures
from undula.geometry.narrow_band import NarrowBand, coverage
from undula.geometry.voxels import Voxels
from undula.signals import Grid

LEAST_SIZE, PILOT_SIZE, USEFUL_SIZE = 100, 300, 700
"""Parameters of a tile with surface. A budget with less than the last for each gets fewer tiles."""
MOST_DRAFTS = 3
"""Rounds in floats after the pilot."""
GAIN = 1.45
"""The factor by which a round after the first draft cuts the miss, even if no tile grows."""


class Scores:
    """Of fields against an occupancy. The last is kept, as a fit ends on one that it has scored."""

    def __init__(self, voxels: Voxels, threads: int | None) -> None:
        self.voxels, self._threads = voxels, threads
        self._digest, self._scores = b"", dict[str, float]()

    def __call__(self, field: ShapeField) -> dict[str, float]:
        if (digest := hashlib.sha256(field.model.weights.data).digest()) != self._digest:
            found = field.voxels(threads=self._threads)
            self._scores = {"iou": self.voxels.iou(found), "coverage": coverage(self.voxels, found)}
            self._digest = digest
        return self._scores


def choose_tiling(
    shape: tuple[int, ...], band: NarrowBand, budget: float, expected: float
) -> Tiling:
    """A tile's side grows past 80 cells only if the budget demands it."""
    side = float(np.clip(max(shape) / 12, 24, 48))
    while True:
        counts = tuple(max(1, round(size / side)) for size in shape)
        tiling = Tiling(shape, counts, tuple(min(1.5, size / 2) for size in shape))
        needed = 2 * len(tiling) + USEFUL_SIZE * len(tiling.members(band.cells[::7], sort=False))
        if (needed <= budget and (needed <= expected or side > 80)) or len(tiling) == 1:
            return tiling
        side *= 1.1


class MisplacedVolume(Objective):
    """A tile's error is in cells, and falls about in proportion to its size.

    Towards a goal with no budget, the first rounds are drafts in floats, which converge sooner.
    """

    def __init__(
        self,
        scores: Scores,
        band: NarrowBand,
        shape: Callable[[Model], ShapeField],
        options: FitOptions,
        iou: float | None,
    ) -> None:
        self._shape, self.options, self.goal, self.has_goal = shape, options, iou, bool(iou)
        bare = shape(bare_field(shape_frame(Grid.of(scores.voxels.shape))).model)
        self.frame, fixed = bare.frame, bare.parameter_count - bare.model.size
        self._scores, voxels = scores, scores.voxels
        self.volume, self.samples = voxels.count(), math.prod(voxels.shape)
        self.rounded = options.rounds_weights and bool(options.size or (iou and not options.params))
        usual = math.inf if options.size else 20_000 + len(band.cells) * (2 if iou else 0.5)
        budget, affordable, expected = options.params or usual, math.inf, math.inf
        if options.size:  # The least network takes up to 300 bytes, and a weight about 7 bits.
            header = file_size(bare, options)
            check_size(header + 300, options)
            affordable = 8 * (options.size - header) / 7
        if self.rounded and iou:
            # A loose goal needs few parameters, and few large tiles make better use of them.
            offset = (1 - iou + 1e-9) * self.volume / len(band.cells)
            expected = max(len(band.cells) * 0.003 / offset, 8 * USEFUL_SIZE)
        self._drafting = self.rounded and not (options.size or options.time or options.epochs)
        self.schedule = tuning.DRAFTED_SHAPES if self._drafting else tuning.SHAPES
        self.rounded &= not self._drafting
        tiling = choose_tiling(voxels.shape, band, min(budget - fixed, affordable), expected)
        self.sampler = ShapeSampler(voxels, band, tiling, self.schedule.batch_share)
        cells = np.zeros(len(tiling))
        for index, record in self.sampler.records.items():
            cells[index] = len(record.members)
        self.model, self._active = InverseLaw(tiling, cells**0.6), cells > 0
        # One sine layer follows a surface better than several do with as many parameters.
        extents = np.divide(tiling.shape, tiling.counts).tolist()
        self.architectures = list_architectures(extents, 1, depth=1)
        sizes = np.array([network.size for network in self.architectures])
        self.least_level = self._active * min(int(sizes.searchsorted(LEAST_SIZE)), len(sizes) - 1)
        self.budget = budget - fixed - len(tiling)
        if (lacking := sizes[self.least_level].sum() - self.budget) > 0:
            raise UndulaError(f"params is {budget}; this shape needs at least {budget + lacking}.")
        self._last_miss, self._cleanings = 1.0, 0

    def assemble(self, tiles: Sequence[Tile]) -> ShapeField:
        return self._shape(joined(self.sampler.tiling, tiles))

    def pilot(self, allocator: Allocator, affordable: float) -> tuple[np.ndarray, float]:
        total = min(PILOT_SIZE * self._active.sum(), 0.4 * affordable)
        return allocator.levels(threshold := allocator.for_size(total, self._active)), threshold

    def target(self, allocator: Allocator, tiles: Sequence[Tile], number: int) -> Target | None:
        if not self.goal:
            return Target(0)
        allowed, miss = 1 - self.goal + 1e-9, 1 - self._iou()
        active, errors = self._active, allocator.measured
        total = allocator.sizes[allocator.current[active]].sum()
        if self._drafting:
            self._drafting = not number or (miss > 3 * allowed and number < MOST_DRAFTS)
            self.rounded, excess = not self._drafting, miss / allowed / (GAIN if number else 1)
            growth = np.clip(excess**0.7, 1, 3.1)
            return Target(allocator.for_size(growth * total, active), active)
        # Even if it meets the goal, the pilot's faces are rough.
        if number:
            # A speck costs the goal next to nothing, but it would be seen.
            specked = active.copy()
            specked[active] = [record.strays > 0 for record in self.sampler.records.values()]
            cleans = specked.any() and self._cleanings < 3
            if cleans:
                miss = 1 - self._iou(strays=False)
            # Blending does better than tiles alone. It is scored only where that can decide.
            if miss < 2 * allowed and (miss > allowed or not cleans):
                miss = 1 - min(self._scores(self.assemble(tiles)).values())
            if miss <= 1 - self.goal:
                self._cleanings += 1
                return Target(allocator.for_size(1.1 * total, active), specked) if cleans else None
        threshold = allocator.for_size(np.clip((miss / allowed) ** 0.4, 1.05, 2.5) * total, active)
        chosen = active & ((errors >= errors[active].mean() / 2) | (not number))
        chosen |= allocator.levels(threshold) > allocator.current
        # Where little was gained, the rounding may be what is in the way.
        stuck, self._last_miss = miss > 0.85 * self._last_miss and not self.options.size, miss
        return Target(threshold, chosen, discount=3 if stuck else 1)

    def rate_weight(self, allocator: Allocator, threshold: float) -> float:
        return tuning.SHAPE_RATE_WEIGHT

    def estimate(self, error: float) -> dict[str, float | None]:
        return {"iou": self._iou()}

    def _iou(self, strays: bool = True) -> float:
        """If half of the wrong cells are missing and half are extra."""
        records = self.sampler.records.values()
        wrong = math.fsum(max(each.wrong - each.strays * (not strays), 0) for each in records)
        return float(np.clip(2 * self.volume / (self.volume + wrong / 2) - 1, 0, 1))
