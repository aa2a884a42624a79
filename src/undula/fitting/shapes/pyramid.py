"""Fitting a shape's pyramid: nothing is trained, and the fit is a search for its step."""

import itertools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from undula.config import FitOptions
from undula.fields.bricks import Bricks
from undula.fields.orders import of_degree
from undula.fields.pyramid import (
    PADDING,
    Pyramid,
    TermCoder,
    count_bricks,
    count_levels,
    synthesise,
    to_nodes,
)
from undula.fields.shape import ShapeField
from undula.fitting.driver import Progress, Status
from undula.fitting.shapes.terms import Samples, choose_terms, level_rate
from undula.fitting.sizing import LEAST_SHARE, check_size, file_size
from undula.geometry.narrow_band import CELLS_PER_AREA, NarrowBand
from undula.geometry.voxels import Voxels
from undula.kernels.bricks import GRAIN, HIGH, SIDE, repair

POINTS = 5
"""For each square node of surface, on the finer levels. The coarser ones can afford more."""
OFF_SURFACE = 0.15
"""In nodes. With points on the surface alone, a flatter function would always fit better."""
PULL = 0.0003
"""Of a coefficient towards its node's distance, which decides those that the points hardly read."""
FINEST_RATE, FINEST_PULL = 0.07, 0.01
"""Level 0 has few points a node: its terms gain less than they seem, and would overshoot edges."""
SHARP = 0.7
"""In steps: the bend at which a point's weight halves."""
CLEAR = 0.6
"""In nodes: the least that a node away from the surface must have, so that no speck appears."""
MOST_STEP, USEFUL_STEP = 0.3, 1.2
"""In nodes. Beyond the first, bits get dearer instead. Beyond the second, a level gets no terms."""
TOP_STEPS = (0.1, 0.05)
"""The largest of the last two levels, which start from next to nothing."""
DEFAULT_STEP = 0.2
"""The largest under the default goal: it keeps faces smooth and edges sharp on bulky shapes."""
LEAST_STEP, LEAST_STEP_OF_A_GRID = 1 / 32, 1 / 4
"""Beyond these, it is cheaper to put the last wrong cells right one by one."""
STEP_PER_OFFSET = 7.3
"""On a scanned surface: the step that leaves it one cell off, on average."""
MOST_TRIES, MOST_REPAIRS = 10, 200


class _Level(NamedTuple):
    distances: Bricks
    samples: Samples
    targets: np.ndarray
    bends: np.ndarray
    """By how much the spline of the distances misses the surface at each point."""


def level_distances(
    points: np.ndarray, normals: np.ndarray, voxels: Voxels, level: int
) -> tuple[np.ndarray, Bricks]:
    """Which of the narrow band's points a level needs, and the distances from them at its nodes."""
    spacing, draws = 2**level, np.random.default_rng(level).random(len(points))
    share = POINTS / CELLS_PER_AREA / spacing**2 * max(spacing / 2, 1) ** 0.7
    picks = np.flatnonzero(draws < share + 2000 / len(points))
    grid = count_bricks(voxels.shape, level), spacing, (0.5 - PADDING) * spacing - 0.5
    return picks, Bricks.of_distances(points[picks], normals[picks], voxels, *grid, 3.0, 0.5)


class Encoder:
    def __init__(self, voxels: Voxels, band: NarrowBand, threads: int) -> None:
        self.voxels, self.band, self._threads = voxels, band, threads
        self.least_step = LEAST_STEP_OF_A_GRID if band.closest is None else LEAST_STEP
        self._points, self._normals = _oriented_points(voxels, band)
        self.depth = voxels.count() * CELLS_PER_AREA / len(band.cells)
        """The volume over the area: an offset of this many cells misplaces the whole volume."""
        self._levels: dict[int, _Level] = {}

    def _level(self, level: int) -> _Level:
        if level not in self._levels:
            picks, distances = level_distances(self._points, self._normals, self.voxels, level)
            on, normals = to_nodes(self._points[picks], level), self._normals[picks]
            rng, area = (
                np.random.default_rng([level, 1]),
                len(self._points) / CELLS_PER_AREA / 4**level,
            )
            off = on + normals * rng.choice([-OFF_SURFACE, OFF_SURFACE], (len(on), 1)).astype("f4")
            # Across a part that is too thin for this level, the distance has a lesser slope.
            order, bends = off[:, 0].argsort(kind="stable"), distances.at(on)[:, 0]
            targets = distances.at(off)[:, 0] - bends
            if not level:
                rows, within = np.divmod(self.band.cells.T + PADDING, SIDE)
                own = distances.rows[tuple(rows)]
                distances.values[own, *within] = self.band.distances
            samples = Samples(off[order], len(on) / area)
            self._levels[level] = _Level(
                distances, samples, targets[order], bends[order].astype("f4")
            )
        return self._levels[level]

    def encode(self, fineness: float) -> Pyramid:
        """With a step of `fineness` cells. Under the least step, fewer cells may stay wrong."""
        step, count = max(fineness, self.least_step), count_levels(self.voxels.shape)
        tolerance = max(1.5 * step, 0.3) * (fineness / step) ** 3
        sizes = step / 2.0 ** np.arange(count)
        sizes[-2:] = sizes[-2:].clip(max=TOP_STEPS[-count:])
        steps = np.rint(GRAIN * sizes.clip(1 / GRAIN, MOST_STEP)).astype(np.uint16)
        coder, streams = TermCoder(), [b""] * count

        def numbers(level: int, guess: Bricks) -> Bricks:
            if sizes[level] > USEFUL_STEP:
                return coder.decode(guess, b"")
            found = self._choose(level, guess, int(steps[level]) / GRAIN, sizes[level])
            if not level:
                self._repair(guess, found, int(steps[0]) / GRAIN, tolerance)
            streams[level], found = coder.encode(guess, found)
            return found

        bricks = synthesise(self.voxels.shape, steps, numbers)
        return Pyramid(steps, streams, coder.terms, bricks)

    def _choose(self, level: int, guess: Bricks, step: float, size: float) -> Bricks:
        distances, samples, targets, bends = self._level(level)
        lows, highs = (ends((1, 2, 3))[guess.rows] for ends in (guess.values.min, guess.values.max))
        own = (distances.rows > HIGH) | (np.where(distances.rows == HIGH, lows, -highs) < CLEAR)

        least = max(size / MOST_STEP, 1)

        def prior(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            true, guessed = distances.take(places), guess.take(places)
            unclear, forced = _unclear(guessed, true, least), np.zeros_like(true)
            forced[unclear] = np.rint((true[unclear] - guessed[unclear]) / step)
            return (true - guessed) / np.float32(step), forced

        errors = (guess.at(samples.points)[:, 0] - targets) / step
        rate, pull = (level_rate(level), PULL) if level else (FINEST_RATE, FINEST_PULL)
        rate *= (size / step) ** 2
        if level:  # An edge that is too sharp for this level would ripple the faces beside it.
            weights = 1 / (1 + (bends / (SHARP * step)) ** 2)
            samples = samples._replace(trust=np.sqrt(weights / weights.mean() ** 0.5))
        return choose_terms(samples, errors, own, guess, rate, pull, prior, self._threads)

    def _repair(self, guess: Bricks, numbers: Bricks, step: float, tolerance: float) -> None:
        """Put right the cells of thin parts, and all that are `tolerance` from the surface."""
        distances, bricks = self._level(0).distances, guess.plus(numbers, step)
        places, thin = np.argwhere(numbers.rows > HIGH), self.band.thin
        watched = [self.band.cells[slice(0) if thin is None else thin].astype(np.int64)]
        for group in np.array_split(places, len(places) // 2048 + 1):
            unclear = _unclear(bricks.take(group), distances.take(group), tolerance)
            brick, *within = np.unravel_index(np.flatnonzero(unclear), unclear.shape)
            watched.append(SIDE * group[brick] + np.stack(within, 1) - PADDING)
        cells = np.concatenate(watched)
        cells = cells[((cells >= 0) & (cells < self.voxels.shape)).all(1)]
        nodes, signs = np.add(cells, PADDING, order="C"), np.where(self.voxels.at(cells), 1.0, -1.0)
        for _ in range(MOST_REPAIRS):
            if not repair(bricks[:], numbers[:], nodes, signs, step, 0.002):
                break

    def miss(self, model: Pyramid) -> float:
        """About 1 - IoU, from the narrow band alone."""
        inside = model.bricks.at(self.band.cells + PADDING)[:, 0] > 0
        return np.count_nonzero(inside != (self.band.distances > 0)) / self.voxels.count()

    def miss_between_cells(self, model: Pyramid) -> float:
        """The same from the surface's offsets. A flat face can move far and pass no cell."""
        if self.band.closest is None:
            return 0
        points = self._points[:: len(self._points) // 50_000 + 1] + PADDING
        values, *slopes = model.bricks.at(points, of_degree(3, 0, 1)).T
        return float(np.mean(abs(values) / np.linalg.norm(slopes, axis=0).clip(0.3))) / self.depth


def _unclear(found: np.ndarray, distances: np.ndarray, least: float) -> np.ndarray:
    """The nodes, of those at least so far from the surface, whose coefficient is not CLEAR."""
    return (np.abs(distances) >= least) & (found * np.sign(distances) < CLEAR)


def _oriented_points(voxels: Voxels, band: NarrowBand) -> tuple[np.ndarray, np.ndarray]:
    """A point of the surface for each cell of the band, and its inward normal."""
    if band.closest is None:
        steps = np.array([*itertools.product((-1, 0, 1), repeat=3)])
        normals = sum(np.outer(voxels.at(band.cells + s), s / 2 ** abs(s).sum()) for s in steps)
    else:
        normals = (band.cells - band.closest) * np.sign(band.distances)[:, None]
    normals = (normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-3)).astype("f4")
    if band.closest is None:
        return band.cells.astype(np.float32) - band.distances[:, None] * normals, normals
    return band.closest, normals


def search(
    excess: Callable[[float], float], first: float, slope: float, ends: tuple[float, float]
) -> None:
    """Try values within `ends` until `excess`, about their `slope`th power, is just under 1."""
    tries: list[tuple[float, float]] = []
    passed, failed = math.copysign(math.inf, -slope), math.copysign(math.inf, slope)
    at, (low, high) = math.log(first), np.log(ends).tolist()
    for number in range(MOST_TRIES):
        at = min(max(at, low), high)
        if any(abs(at - old) < 0.004 for old, _ in tries):
            return
        found = math.log(max(excess(math.exp(at)), 0.02))
        if math.log(LEAST_SHARE) - 0.01 * max(number - 2, 0) <= found <= 0:
            return
        passed, failed = (at, failed) if found <= 0 else (passed, at)
        rise = (found - tries[-1][1]) / (at - tries[-1][0]) if tries else slope
        tries.append((at, found))
        at -= (found - math.log(LEAST_SHARE) / 2) / (slope * min(max(rise / slope, 0.4), 2.5))
        if not min(passed, failed) < at < max(passed, failed):
            at = (passed + failed) / 2


class PyramidFit:
    """The smallest pyramid that meets the goal, or else the best that has the size."""

    rounded, epochs = True, 0.0

    def __init__(
        self,
        encoder: Encoder,
        shape: Callable[[Pyramid], ShapeField],
        options: FitOptions,
        goal: float | None,
        scores: Callable[[ShapeField], dict[str, float]],
    ) -> None:
        self._encoder, self._shape, self._options = encoder, shape, options
        self._goal, self._scores, self._tries = goal, scores, 0
        self._coarsest = max(encoder.voxels.shape) / 16
        self._best = self._least()
        check_size(file_size(self._best, options), options)
        self.start = time.perf_counter()

    def _least(self) -> ShapeField:
        return self._shape(self._encoder.encode(self._coarsest))

    def field(self) -> ShapeField:
        return self._best

    def run(self, progress: Progress) -> None:
        encoder, size, self._progress = self._encoder, self._options.size, progress
        area = len(encoder.band.cells) / CELLS_PER_AREA
        if self._goal:
            self._reach(self._goal)
        if size and (not self._goal or file_size(self._best, self._options) > size):
            self._best = self._least() if self._goal else self._best
            header = file_size(self._best, self._options)

            def excess(fineness: float) -> float:
                field = self._shape(model := encoder.encode(fineness))
                if (taken := file_size(field, self._options)) <= size:
                    self._best = field
                self._report(1 - encoder.miss(model))
                return (taken - header) / max(size - header, 1)

            search(excess, 0.033 * area / max(size - header, 1), -0.9, (1e-3, self._coarsest))
        progress(
            Status(1, time.perf_counter() - self.start, 0, iou=self._scores(self._best)["iou"])
        )

    def _reach(self, goal: float) -> None:
        encoder, allowed, met = self._encoder, 1 - goal + 1e-12, False

        def excess(fineness: float) -> float:
            nonlocal met
            model = encoder.encode(fineness)
            field, miss = self._shape(model), encoder.miss(model)
            between = min(
                encoder.miss_between_cells(model) / allowed, fineness / encoder.least_step
            )
            if max(miss / allowed, between) <= 1:
                miss = 1 - min(self._scores(field).values())
            if (found := max(miss / allowed, between)) <= 1 or not met:
                self._best, met = field, found <= 1
            self._report(1 - miss)
            return found

        if goal < 1:
            most = DEFAULT_STEP if self._options.default_goal else self._coarsest
            first = max(STEP_PER_OFFSET * encoder.depth * allowed, encoder.least_step)
            search(excess, first, 0.75, (1e-3, most))
        if not met:
            excess(0)

    def _report(self, iou: float) -> None:
        self._tries += 1
        seconds = time.perf_counter() - self.start
        self._progress(Status(1 - 0.6**self._tries, seconds, 0, iou=max(iou, 0)))
