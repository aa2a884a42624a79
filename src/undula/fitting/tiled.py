"""The objective for a signal with samples: their squared error, on tiles that suit the budget."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from undula.config import FitOptions
from undula.errors import UndulaError
from undula.fields.field import Field
from undula.fields.tiling import Tiling
from undula.fitting import tuning
from undula.fitting.allocation import Allocator, RateDistortion, nearest_levels
from undula.fitting.checkpoint import Checkpoint
from undula.fitting.corrections import threshold_for_bound, threshold_for_room
from undula.fitting.driver import choose_threads
from undula.fitting.executor import Executor
from undula.fitting.interfaces import Objective, Target
from undula.fitting.planner import Planner
from undula.fitting.problem import Problem
from undula.fitting.samplers import GridSampler
from undula.fitting.sizing import bare_field, check_size, file_size
from undula.fitting.tiles import Tile, joined, list_architectures
from undula.signals.windows import Samples

SAMPLES, SAMPLES_ON_ONE_AXIS = 1024, 256
"""In the smallest tiles."""
LEAST_PER_TILE = 100
"""Parameters. A smaller budget gets fewer tiles."""
USEFUL_PER_TILE, MOST_SAMPLES = 250, 1 << 17
"""Tiles grow until even the most crowded need so many parameters, or have so many samples."""


def plan_samples(
    problem: Problem,
    options: FitOptions,
    executor: Executor | None = None,
    checkpoint: Checkpoint | None = None,
) -> Planner:
    """The tiled FKAN for a signal, ready to run."""
    executor = executor or Executor(choose_threads(options))
    objective = SquaredError(problem, options, executor.workers)
    return Planner(executor, objective, options, checkpoint)


class SquaredError(Objective):
    """A tile's error is the sum of its squared errors. Its spectrum predicts them."""

    schedule = tuning.SAMPLES

    def __init__(self, problem: Problem, options: FitOptions, workers: int) -> None:
        self.problem, self.options, self.samples = problem, options, problem.count
        *shape, components = problem.targets.shape
        self.has_goal = bool(problem.goal or problem.bounds is not None)
        self.calibrated = self.has_goal or bool(options.size)
        self.rounded = self.calibrated and options.rounds_weights
        budget, most = self._budget(1 + components, self.calibrated), math.inf
        if options.time:  # In a short time, fewer parameters and tiles learn more.
            trainable = options.time * workers * tuning.USUAL_SPEED / tuning.LEAST_STEPS
            budget = min(budget, problem.frame.size + 1 + components + trainable)
            most = options.time * tuning.TILES_PER_SECOND * LEAST_PER_TILE
        self._room = math.inf
        if options.size:
            check_size(least := file_size(bare_field(problem.frame), options), options)
            self._room = 8 * (options.size - least)

        weights = min(budget, self._room / tuning.BITS_PER_WEIGHT)
        most = min(weights / (1 + components / 25), most)
        self.model, density = lay_out(problem.targets, self._threshold, weights, most, self.rounded)
        tiling, self._expected = self.model.tiling, self._threshold(self.model)
        self.floor = 0 if problem.goal and problem.bounds is None else self._expected
        if not options.size and self.model.sizes(self._expected).sum() > budget:
            self.rounded = False  # Where parameters run out first, it would only cost quality.
        # A fourth sine layer pays in a sparse field, and with rounding only in an image.
        axes = sum(size > 1 for size in shape)
        deep = axes == 2 if self.rounded else axes > 1 and density < 0.4
        extents = np.divide(shape, tiling.counts).tolist()
        self.architectures = list_architectures(extents, components, 3 + deep)
        self.budget = budget - len(tiling)
        self.sampler = GridSampler(problem, tiling)

    def _budget(self, least: int, unlimited: bool) -> float:
        """The parameters beside the frame's, where one tile takes at `least` so many."""
        frame, params = self.problem.frame, self.options.params
        if params and params < (needed := frame.size + least):
            raise UndulaError(f"params is {params}; this signal needs at least {needed}.")
        usual = math.inf if unlimited else least + max(self.samples, 1000)
        return params - frame.size if params else usual

    def _threshold(self, model: RateDistortion) -> float:
        """The highest that serves the goals, or else the lowest that is of use."""
        problem, wanted = self.problem, []
        if problem.goal:
            wanted.append(model.threshold(problem.level * problem.targets.size))
        if problem.bounds is not None:
            wanted.append(threshold_for_bound(model, problem))
        return min(wanted) if wanted else threshold_for_room(model, problem, self._room)

    def assemble(self, tiles: Sequence[Tile]) -> Field:
        return Field(self.problem.frame, joined(self.sampler.tiling, tiles))

    def allowed(self, tiles: Sequence[Tile]) -> float | None:
        if not (problem := self.problem).goal:
            return None
        excess = problem.goal.excess(problem.errors_of(self.assemble(tiles), self.options.threads))
        error = float(np.sum([tile.error for tile in tiles]))
        return error / excess if excess else max(error, problem.level * problem.targets.size)

    def pilot(self, allocator: Allocator, affordable: float) -> tuple[np.ndarray, float]:
        threshold, sizes = max(self._expected, allocator.for_size(affordable)), allocator.sizes
        planned = allocator.levels(threshold)
        levels = nearest_levels(sizes, tuning.PILOT_SIZE * sizes[planned])
        return levels.clip(1).clip(max=planned), threshold

    def target(self, allocator: Allocator, tiles: Sequence[Tile], number: int) -> Target | None:
        if (allowed := self.allowed(tiles)) is None:
            return Target(self.floor, optional=True)
        if allocator.measured.sum() <= allowed:
            return None
        # Each round that falls short makes the next aim further.
        aim = min(self.schedule.margin, tuning.AIM ** min(1 + 2 * number, 20))
        return Target(allocator.for_error(aim * allowed), discount=3 if number > 1 else 1)

    def rate_weight(self, allocator: Allocator, threshold: float) -> float:
        return tuning.RATE_WEIGHT * threshold * allocator.bias * allocator.gain

    def estimate(self, error: float) -> dict[str, float | None]:
        return {"psnr": self.problem.estimate_psnr(error / self.problem.targets.size)}


def choose_tiling(
    shape: tuple[int, ...],
    density: float = 1,
    detail: float = 1,
    budget: float = math.inf,
    rounded: bool = False,
    crowding: float = 1,
) -> Tiling:
    """Tiles for `density` parameters a sample, where `detail` a sample would be near-exact.

    Small tiles train fastest, but each has borders to pay for and a least useful size, so a sparser
    field gets larger ones. Overlaps follow the spacing of the parameters that matter: that is the
    wavelength of the errors, and a narrower fade would show as a kink in the gradient.
    """
    axes = max(1, sum(size > 1 for size in shape))
    samples: float = SAMPLES if axes > 1 else SAMPLES_ON_ONE_AXIS
    samples /= math.sqrt(np.clip(density, 1 / 64, 1))
    samples *= 1.6 if rounded and axes < 3 else 1  # A larger network gets more from a bit.
    samples = max(samples, min(USEFUL_PER_TILE / crowding, MOST_SAMPLES))
    while math.prod(counts := tile_counts(shape, samples)) > max(budget / LEAST_PER_TILE, 1):
        samples *= 1.25
    spacing = np.clip(min(density, detail), 1e-4, 1) ** (-1 / axes)
    widths = (min(2.2 * spacing - 1, size / n / 2) for size, n in zip(shape, counts, strict=True))
    return Tiling(shape, counts, tuple(max(math.floor(width), 1) / 2 for width in widths))


def lay_out(
    targets: Samples,
    threshold: Callable[[RateDistortion], float],
    budget: float,
    most: float,
    rounded: bool = False,
) -> tuple[RateDistortion, float]:
    """The rate-distortion model of the tiles that suit, and the field's density.

    A model of the smallest tiles tells how dense the field will be: at the `threshold` chosen from
    it, or within `budget` parameters. There are no more tiles than `most` parameters can fill.
    """
    shape = targets.shape[:-1]
    model = RateDistortion(targets, choose_tiling(shape), most=2048)
    density = model.density(chosen := threshold(model), budget)
    means = targets.shape[-1] * len(model.tiling) / math.prod(shape)
    detail = model.density(model.threshold(1e-5 * targets.size))  # 50 dB
    tiling = choose_tiling(shape, density, detail, most, rounded, model.crowding(chosen) + means)
    if tiling.counts != model.tiling.counts or model.share < 1:
        model = RateDistortion(targets, tiling)
    model.tiling = tiling
    return model, density


def tile_counts(shape: tuple[int, ...], samples: float) -> tuple[int, ...]:
    """Tiles of about this many samples, as near to cubes as thin axes allow."""
    counts = [1] * len(shape)
    for done, axis in enumerate(np.argsort(shape, kind="stable")):
        side = samples ** (1 / (len(shape) - done))
        counts[axis] = max(1, round(shape[axis] / side))
        samples /= shape[axis] / counts[axis]
    return tuple(counts)
