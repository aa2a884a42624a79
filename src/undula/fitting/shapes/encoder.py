"""Choosing every level of a shape's pyramid, for one step."""

import itertools
from typing import NamedTuple

import numpy as np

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
from undula.fitting.shapes.terms import Samples, choose_terms, level_rate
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
LEAST_STEP, LEAST_STEP_OF_A_GRID = 1 / 32, 1 / 4
"""Beyond these, it is cheaper to put the last wrong cells right one by one."""
MOST_REPAIRS = 200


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
