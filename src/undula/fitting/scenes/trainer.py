"""Training a radiance field: steps on batches of rays, pruning empty cells, and splitting tiles.

A step has two halves. The threads first share the rays, to trace them and find each sample's
gradient, and then share the tiles, to train each on all its samples at once. Both keep the rays'
order, so the result does not depend on the threads.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from undula.fields.scenes.octree import Octree, eighths
from undula.fields.scenes.volume import Tracer, Volume, aligned_zeros, padded_zeros, unpadded
from undula.fitting.scenes import networks
from undula.fitting.scenes.networks import GAINS
from undula.fitting.scenes.photographs import Photographs
from undula.kernels import radiance
from undula.kernels import rays as kernels
from undula.kernels.radiance import COLUMNS, MISSED, RANGE, SEEN, STATE
from undula.kernels.rays import CELLS, DEPTH, OPACITY, Terms

RATE = 0.015
TERMS = Terms(
    distortion=0.01,
    occlusion=0.002,
    remoteness=0.002,
    faint=0.02,
    visible=0.015,
    least_thickness=0.002,
)
VIEW_DECAY = 5e-5
"""The cost of colour that changes with the view. Where few cameras look, nothing else bounds it."""
TILE_SAMPLES, LEAST_SAMPLES = 80, 8000
"""That a batch aims to train on: for each tile, and in all."""
STEP_SAMPLES = 128
"""That a tile gathers before it steps. A step costs about as much as they do."""
VISITS = 20
"""Samples for each occupied cell, between prunings."""
SETTLING = 100
"""Steps before the first pruning or split, while the fog gathers into shapes."""
TILE_PIXELS = 12
"""Tiles stay at least this wide in the photographs."""

Map = Callable[[Callable[[int], Any], Iterable[int]], Iterable[Any]]


class Trainer:
    def __init__(self, photographs: Photographs, seed: int, threads: int) -> None:
        self.photographs, self.random = photographs, np.random.default_rng(seed)
        self.volume = volume = networks.fog(
            photographs.centre, photographs.radius, self.random, photographs.sky
        )
        self.allowed = volume.octree.occupied.copy()
        self._confine(np.arange(len(self.allowed)))
        self.radius = photographs.radius / volume.octree.side
        self.tracers = [Tracer(volume, GAINS) for _ in range(threads)]
        self._make_room(1 << 12)
        roles = [role.split("_")[0] for role in STATE]
        self.state_shapes = [
            {"left": (rows, rows), "right": (columns, columns)}.get(role, (rows, columns))
            for rows, columns in volume.network.shapes
            for role in roles
        ]
        self.states = padded_zeros(len(volume.weights), self.state_shapes, 4)
        self.tallies = np.zeros((len(volume.weights), RANGE + 1))
        self.marks: Any = np.zeros((2, *volume.octree.occupied.shape), bool)
        """The cells that rays have seen something in, since the last pruning and the one before."""
        self.steps = self.rays = self._unpruned = 0
        self._samples_per_ray = 50.0

    def _confine(self, tiles: np.ndarray) -> None:
        """Empty these tiles' cells for good where the photographs allow nothing.

        Each split does so anew. A coarse cell that many cameras see has corners that few do, and
        finer tiles would grow floaters there.
        """
        octree, may_hold = self.volume.octree, self.photographs.may_hold
        centres, sides = octree.only(tiles).cells()
        doubtful = ~may_hold(centres.mean(1), -CELLS * sides[:, 0])
        cells = may_hold(centres[doubtful], sides[doubtful] / 2)
        self.allowed[tiles[doubtful]] &= cells.reshape(-1, *[CELLS] * 3)
        octree.occupied[tiles] &= self.allowed[tiles]

    def _make_room(self, size: int) -> None:
        """For the samples of all threads in one array, so that any of them can train any tile."""
        self.samples = aligned_zeros(len(self.tracers), size, COLUMNS)
        for tracer, samples in zip(self.tracers, self.samples, strict=True):
            tracer.samples, tracer.links = samples, np.empty((3, size), np.int32)

    def step(self, done: float, each: Map) -> None:
        """`done` is the share of the budget that is spent. `each` maps on the threads."""
        steps = round(networks.STEPS * min(0.6 + 0.8 * done, 1))
        if steps != self.volume.steps:
            self.volume = replace(self.volume, steps=steps)
        firm = min(done / 0.2, self.steps / (3 * SETTLING), 1.0)
        terms = TERMS._replace(
            distortion=TERMS.distortion * firm,
            visible=TERMS.visible * max(firm, 0.1),
            least_thickness=TERMS.least_thickness * max(1 - done / 0.7, 0.0),
        )
        wanted = max(TILE_SAMPLES * len(self.volume.weights), LEAST_SAMPLES)
        count = int(np.clip(wanted / self._samples_per_ray, 256, 1 << 17))
        kept, cells = self._trace(count, terms, each)
        self._learn(kept, cells, RATE * min(0.03 + (1 - done) / 0.6, 1.0), each)

        traced = sum(tracer.count for tracer in self.tracers)
        cost = max(len(kept), traced / 6, count) / count
        self._samples_per_ray += (cost - self._samples_per_ray) * 0.3
        self.steps, self.rays = self.steps + 1, self.rays + count
        self._unpruned += traced
        if self.settled and self._unpruned > VISITS * np.count_nonzero(self.volume.octree.occupied):
            self._prune()

    @property
    def settled(self) -> bool:
        return self.steps >= SETTLING and bool(self.marks.any())

    def _trace(self, count: int, terms: Terms, each: Map) -> tuple[np.ndarray, np.ndarray]:
        """Of new rays, the samples that now have gradients, and their cells."""
        volume, photographs, threads = self.volume, self.photographs, len(self.tracers)
        quantiles = (np.arange(count) + self.random.random(count)) / count
        offsets, behind = self.random.random(count), self.random.random((count, 3), np.float32)
        # Over a random background, only the right opacity gives the right colour.
        if photographs.backdrop is not None:
            behind[:] = photographs.backdrop
        pixels, slopes = np.empty(count, int), np.empty((count, 7), np.float32)
        cuts = np.linspace(0, count, threads + 1).astype(int)

        def trace(n: int) -> tuple[np.ndarray, np.ndarray] | None:
            part, tracer = slice(cuts[n], cuts[n + 1]), self.tracers[n]
            pixels[part], weights = photographs.draw(quantiles[part])
            origins, directions, targets = photographs.rays(pixels[part])
            rays, own = volume.rays(origins, directions, offsets[part]), slopes[part]
            if (found := tracer.attempt(volume, rays, self.radius)) is None:
                return None
            misses = found[:, :4] - targets
            misses = misses[:, :3] - misses[:, OPACITY, None] * behind[part]
            own[:, :3], own[:, 4] = misses * weights[:, None], weights
            own[:, OPACITY] = -np.einsum("ij,ij->i", own[:, :3], behind[part])
            own[:, 5], own[:, 6] = np.einsum("ij,ij->i", misses, misses) / 3, targets[:, OPACITY]
            if photographs.backdrop is not None:
                own[:, 6] = np.abs(targets[:, :3] - behind[part]).max(1) > 0.1
            room = self.marks[0].reshape(-1), tracer.samples, tracer.links
            kept = kernels.differentiate(rays, found, tracer.lasts, own, self.radius, terms, *room)
            chosen = tracer.links[2, :kept]
            return chosen + np.int32(n * len(tracer.samples)), tracer.links[0, chosen]

        while None in (traced := list(each(trace, range(threads)))):
            self._make_room(2 * self.samples.shape[1])
        photographs.note(pixels, slopes[:, 5])
        kept, cells = map(np.concatenate, zip(*traced, strict=True))
        return kept, cells

    def _learn(self, kept: np.ndarray, cells: np.ndarray, rate: float, each: Map) -> None:
        weights, threads = self.volume.weights, len(self.tracers)
        order, starts = np.empty_like(kept), np.empty(len(weights) + 2, np.int64)
        kernels.group(cells, order, starts)
        batch = self.samples.reshape(-1, COLUMNS), kept[order], starts
        counts = np.diff(starts[:-1])
        work = np.cumsum(counts + 2 * counts.clip(None, STEP_SAMPLES))
        cuts = work.searchsorted(work[-1] * np.arange(1, threads) / threads)
        shares = np.split(np.arange(len(weights)), cuts)

        def learn(n: int) -> None:
            state = self.tracers[n].space.layers, weights, self.states, self.tallies, *GAINS
            tiles, orders = shares[n][counts[shares[n]] > 0], np.empty((2, 128), np.int64)
            radiance.learn(*state, *batch, tiles, rate, VIEW_DECAY, STEP_SAMPLES, orders)

        list(each(learn, range(threads)))

    def _near_marks(self) -> np.ndarray:
        octree, marked = self.volume.octree, self.marks.any(0)
        cells = np.empty_like(marked)
        kernels.dilate(octree.nodes, octree.tiles, marked.reshape(-1), cells.reshape(-1))
        return cells & self.allowed

    def _prune(self) -> None:
        """Keep the cells that were marked lately, and their neighbours, for surfaces to move to."""
        self.volume = replace(
            self.volume, octree=replace(self.volume.octree, occupied=self._near_marks())
        )
        self.marks[1], self.marks[0], self._unpruned = self.marks[0], False, 0
        self.photographs.reweigh()

    def split(self, most: int) -> None:
        """Split the tiles with the most error, while at most `most` tiles show something.

        Empty tiles beside those stay too, and cost next to nothing unless a surface moves in.
        """
        octree, tallies, marked = self.volume.octree, self.tallies, self.marks.any(0)
        focal = np.median([camera.lens.fl_x for camera in self.photographs.cameras])
        pixels = 0.5 ** octree.tiles[:, 0] * focal * tallies[:, SEEN] / (tallies[:, RANGE] + 1e-30)
        costs = eighths(marked).any((2, 3, 4)).sum(1)
        able = (pixels >= 2 * TILE_PIXELS) & (octree.tiles[:, 0] < DEPTH) & (costs > 0)
        ranked = np.argsort(-tallies[:, MISSED] / costs.clip(1) ** 0.5, kind="stable")
        ranked, chosen = ranked[able[ranked]], np.zeros(len(tallies), bool)
        chosen[ranked[np.cumsum(costs[ranked] - 1) <= most - np.count_nonzero(costs)]] = True
        tallies[:, SEEN:] = 0
        finer, sources, octants = replace(octree, occupied=self._near_marks()).split(chosen)
        kept = np.asarray(finer.occupied.any((1, 2, 3)))
        sources, octants = sources[kept], octants[kept]
        self._rearrange(finer.only(kept), sources)
        new = np.flatnonzero(octants >= 0)
        self.marks[0, new], self.states[new], self.tallies[new] = False, 0, 0
        picks = np.arange(len(new)), octants[new]
        self.marks[1, new] = eighths(marked[sources[new]])[picks]
        self.allowed[new] = eighths(self.allowed[new])[picks]
        self._confine(new)
        networks.restrict(self.volume, new, octants[new])

    def _rearrange(self, octree: Octree, sources: np.ndarray) -> None:
        self.volume = replace(
            self.volume, octree=octree, weights=_take(self.volume.weights, sources)
        )
        self.states, self.tallies = _take(self.states, sources), self.tallies[sources]
        self.marks, self.allowed = self.marks.take(sources, 1), self.allowed[sources]

    def result(self) -> tuple[Volume, list[tuple[np.ndarray, np.ndarray]]]:
        """The tiles that show something, and for each layer SOAP's left and right covariances.

        It changes nothing, so it can be called again after Ctrl-C.
        """
        volume, shown = self.volume, np.arange(len(self.states))
        if self.marks.any():
            shown = np.flatnonzero(self.marks.any((0, 2, 3, 4)))
            octree = replace(volume.octree, occupied=volume.octree.occupied & self._near_marks())
            volume = replace(volume, octree=octree.only(shown), weights=volume.weights[shown])
        matrices = unpadded(self.states, self.state_shapes, 4)
        left, right = (
            matrices[STATE.index(f"{side}_covariance") :: len(STATE)] for side in ("left", "right")
        )
        return networks.without_gains(
            volume, [(a[shown], b[shown]) for a, b in zip(left, right, strict=True)]
        )


def _take(floats: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return floats.take(rows, 0, aligned_zeros(len(rows), floats.shape[1]), "clip")
