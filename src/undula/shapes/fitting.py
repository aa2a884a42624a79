"""Fitting a shape's tiles: rounds that grow them where they misplace the most volume."""

import math
import threading
import time
from contextlib import closing

import numpy as np

from undula.errors import UndulaError
from undula.fields.field import Frame
from undula.fields.tiled import TiledField
from undula.fields.tiling import Tiling
from undula.fitting.crew import Crew, Task
from undula.fitting.driver import Progress, Status, choose_device, choose_threads
from undula.fitting.ladder import build_ladder
from undula.fitting.lessons import BATCH
from undula.fitting.options import FitOptions
from undula.fitting.tiles import Attempt
from undula.shapes.field import ShapeField
from undula.shapes.lessons import ShapeSource, find_patches, P
from undula.shapes.shell import Shell
from undula.shapes.voxels import Voxels

P.update(side=32, overlap=1.0, depth=2, harm=1.0, beta=1.0, steps=1000, plan=[(0.3,0.08),(0.65,0.17),(1,0.4),(1,0.5),(1,0.6),(1,1)])
LEAST_PER_TILE = 150
DEFAULT_PARAMETERS = 500_000
MAX_ROUNDS = 12


class ShapeFit:
    def __init__(
        self, voxels: Voxels, shell: Shell, frame: Frame, options: FitOptions, goal: float | None
    ) -> None:
        self.frame, self.options, self.goal = frame, options, goal
        self.threads, self.volume = choose_threads(options), voxels.count()
        self.crew = Crew(choose_device(options.device), self.threads)
        self.start = time.perf_counter()
        self.steps, self.rounds = 0, 0
        budget = options.params or (math.inf if goal else DEFAULT_PARAMETERS)
        side = P["side"]
        while True:
            counts = tuple(max(1, round(size / side)) for size in voxels.shape)
            tiling = Tiling(voxels.shape, counts, tuple(min(P["overlap"], n / 2) for n in voxels.shape))
            self.source = ShapeSource(voxels, shell, tiling)
            self.budget = budget - frame.size - 2 * len(tiling) + len(self.source.patches)
            if self.budget >= LEAST_PER_TILE * len(self.source.patches):
                break
            if len(tiling) == 1:
                raise UndulaError(f"params is {budget}; a shape needs at least {frame.size + 1 + LEAST_PER_TILE}.")
            side *= 1.25
        self.ladder = build_ladder([side] * 3, 1, P["depth"])
        from dataclasses import replace
        self.ladder = self.ladder[:1] + [replace(n, harmonics=(max(1, round(P["harm"] * 0.22 * n.widths[0] + P.get("h0", 0))),) * 3) for n in self.ladder[1:]]
        self.sizes = np.array([network.size for network in self.ladder])
        self.tiles = [self.source.constant(index, self.ladder[0]) for index in range(len(tiling))]
        self.active = list(self.source.patches)

    @property
    def epochs(self) -> float:
        return self.steps * BATCH / math.prod(self.source.tiling.shape)

    def field(self) -> ShapeField:
        networks, weights, *_ = zip(*self.tiles, strict=True)
        inner = TiledField(self.frame, self.source.tiling, networks, np.concatenate(weights))
        return ShapeField(self.frame, inner)

    def run(self, progress: Progress) -> None:
        self._progress = progress
        areas = np.array([len(self.source.patches[index]) for index in self.active], float)
        budget = min(self.budget, 300_000)
        budget = self.budget if self.budget < 1e9 else budget
        left = (self.options.epochs or 4) * math.prod(self.source.tiling.shape) / BATCH
        for part, share in P["plan"]:
            current = np.array([self.tiles[index].network.size for index in self.active])
            errors = np.array([self.tiles[index].error for index in self.active])
            need = (errors * current ** P["beta"]) ** (1 / (1 + P["beta"])) if self.rounds else areas**0.6
            low, high = 0.0, 1e6
            def rungs(f): return np.maximum(self.sizes.searchsorted(np.maximum(f * need, P.get("least", 60))).clip(1, len(self.sizes) - 1), self.sizes.searchsorted(current))
            for _ in range(50):
                mid = (low + high) / 2
                low, high = (mid, high) if self.sizes[rungs(mid)].sum() <= part * budget else (low, mid)
            r = rungs(low)
            steps = self.sizes[r] ** P.get("sp", 0.5)
            steps *= share * left / steps.sum()
            left -= steps.sum()
            self._train([Task(i, self.ladder[k], s) for i, k, s in zip(self.active, r, steps)])
            progress(Status(1 - left, time.perf_counter() - self.start, self.epochs, iou=1 - sum(t.error for t in self.tiles) / self.volume))

    def _train(self, tasks: list[Task]) -> None:
        self.rounds += 1

        def attempt(task: Task) -> Attempt:
            rng = np.random.default_rng([self.options.seed, self.rounds, task.tile])
            tile = self.tiles[task.tile]
            return self.source.attempt(task.tile, tile, task.network, int(task.steps), rng)

        with closing(self.crew.run(tasks, attempt)) as outcomes:
            for task, tile, steps in outcomes:
                self.tiles[task.tile] = tile
                self.steps += steps
