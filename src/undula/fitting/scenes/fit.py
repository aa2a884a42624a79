"""A scene as an input: its budget, the course of its training, and the file that comes of it."""

import logging
import math
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from undula.blas import one_blas_thread
from undula.config import FitOptions
from undula.errors import UndulaError
from undula.fields.metrics import decibels
from undula.fields.scenes.scene import Scene, layout_of, with_weights
from undula.fields.scenes.volume import Tracer, Volume
from undula.fields.weights import Rounded
from undula.fitting.driver import Interrupted, Progress, Status, choose_threads
from undula.fitting.scenes.photographs import Photographs
from undula.fitting.scenes.rounding import Rounder
from undula.fitting.scenes.trainer import Map, Trainer
from undula.formats.scenes import training_frames
from undula.kernels.rays import OPACITY
from undula.storage.container import to_bytes

OPTIONS = ("time", "epochs", "size", "seed", "threads")
EPOCHS, LEAST_RAYS, MOST_RAYS = 4, 3e6, 5e7
"""The budget if none is given: so many visits to each pixel, within these counts of rays."""
SPLITS, LAST_SPLIT = np.geomspace(0.04, 0.5, 8), 0.7
"""The shares of the budget after which tiles split, and the latest that a split can wait to."""
FIRST_TILES, MOST_TILES = 64, 4096
TILES_PER_ROOT_RAY = 0.12
"""Tiles grow with the root of the budget, so that more rays give each tile more steps too."""
BITS = 4.0
"""For each weight. Under a size, more tiles at fewer bits than this are worse."""
LEAST_TILES, LEAST_TILES_WITH_SKY = 12, 80
"""What the first, coarse tiles come to, roughly."""
LOSS = 10 ** (0.1 / 10) - 1
"""The share by which rounding may raise the error, unless a size says otherwise: 0.1 dB."""
PROBES = 1 << 17
"""The pixels on which the rounded field is measured."""

_log = logging.getLogger("undula")


class SceneInput:
    """Posed photographs, read and checked against the options."""

    def __init__(self, source: Any, mask: Any, options: FitOptions) -> None:
        given = options.recipe() | ({} if mask is None else {"mask": True})
        if other := [name for name in given if name not in OPTIONS and given[name] != "cpu"]:
            raise UndulaError(
                f"{other[0]} does not apply to a scene; give time, epochs or size instead."
            )
        self.options, self.threads = options, choose_threads(options)
        self.photographs = Photographs(training_frames(Path(source)), self.threads)
        self.fingerprint, pixels = self.photographs.fingerprint, len(self.photographs.pixels)
        self.rays = math.inf if options.time else np.clip(EPOCHS * pixels, LEAST_RAYS, MOST_RAYS)
        if options.epochs:
            self.rays = options.epochs * pixels

    def fit(self, progress: Progress | None, *_: object) -> Scene:
        """It keeps no checkpoint, and one process does it all."""
        trainer = Trainer(self.photographs, self.options.seed, self.threads)
        self._stage, self._seconds = 0, 0.0
        with one_blas_thread():
            try:
                self._train(trainer, progress or (lambda _: None))
                scene = self._finish(trainer, interrupted=False)
            except KeyboardInterrupt:
                raise Interrupted(self._finish(trainer, interrupted=True)) from None
        for frame, excess in self.photographs.outliers():
            _log.warning(f"{frame} fits {excess:.0f} dB worse than most; check its pose and image.")
        return scene

    def _train(self, trainer: Trainer, progress: Progress) -> None:
        most, seconds = self._most_tiles(trainer.volume), self.options.time or math.inf
        # Steps run off this thread, so that Ctrl-C never stops one halfway.
        with ThreadPoolExecutor(self.threads) as pool, ThreadPoolExecutor(1) as apart:
            apart.submit(trainer.step, 0.0, pool.map).result()  # It compiles.
            start, done = time.perf_counter(), 0.0
            while done < 1:
                apart.submit(self._advance, trainer, done, most, pool.map).result()
                self._seconds = time.perf_counter() - start
                psnr = decibels(1, self.photographs.error)
                done = min(max(trainer.rays / self.rays, self._seconds / seconds), 1.0)
                progress(Status(done, self._seconds, self._epochs(trainer), psnr))

    def _advance(self, trainer: Trainer, done: float, most: int, each: Map) -> None:
        """One step, after any split that is due."""
        stage = int(SPLITS.searchsorted(done))
        if stage > self._stage and trainer.settled and done < LAST_SPLIT:
            last = min(max(TILES_PER_ROOT_RAY * math.sqrt(trainer.rays / done), FIRST_TILES), most)
            first, self._stage = min(FIRST_TILES, last / 2), stage
            trainer.split(int(first * (last / first) ** (stage / len(SPLITS))))
        trainer.step(done, each)

    def _epochs(self, trainer: Trainer) -> float:
        return trainer.rays / len(self.photographs.pixels)

    def _most_tiles(self, volume: Volume) -> int:
        if (size := self.options.size) is None:
            return MOST_TILES
        cameras, tile = 1000 + 110 * len(self.photographs.cameras), volume.network.size * BITS / 8
        fewest = LEAST_TILES_WITH_SKY if self.photographs.sky else LEAST_TILES
        if size < (least := math.ceil(cameras + fewest * tile)):
            raise UndulaError(f"size is {size:,} bytes; this scene needs at least {least:,}.")
        return min(int((size - cameras) / tile), MOST_TILES)

    def _finish(self, trainer: Trainer, interrupted: bool) -> Scene:
        """Round the weights as coarsely as LOSS allows, or as finely as the size does."""
        photographs, size = self.photographs, self.options.size
        volume, covariances = trainer.result()
        rounder, probe = Rounder(volume.matrices, covariances), _Probe(photographs, volume)

        def scene_of(rounded: Rounded) -> Scene:
            scene = Scene.of(volume, photographs.cameras, photographs.background, rounded)
            scene.seconds = self._seconds
            scene.report = self.options.identity() | {
                "psnr": decibels(1, probe.error(scene.volume)),
                "reached": None,
                "epochs": round(self._epochs(trainer), 2),
                "fingerprint": self.fingerprint,
                "interrupted": interrupted,
            }
            return scene

        fineness, before = 2.0**-4, probe.error(volume)
        if size is None:
            for _ in range(2):  # The loss grows with the square of the fineness.
                weights = rounder.round(fineness).values(layout_of(volume).groups)
                loss = probe.error(with_weights(volume, weights)) - before
                fineness *= min(math.sqrt(LOSS * before / max(loss, 1e-30)), 2)
            return scene_of(rounder.round(fineness))
        best = None
        for attempt in range(24):
            scene = scene_of(rounder.round(fineness))
            spare = size - len(to_bytes(scene.to_container(scene.report)))
            best = scene if spare >= 0 else best
            if best and (0 <= spare < 0.03 * size or attempt >= 4):
                return best
            bits = 8 * (spare - 0.01 * size) / scene.parameter_count
            fineness /= 2 ** np.clip(bits * (1 + attempt / 4 * (best is None)), -4, 4)
        raise UndulaError(f"The scene takes {size - spare:,} bytes; give at least that size.")


class _Probe:
    """The mean squared error on some of the photographs' pixels, over white if they have alpha."""

    def __init__(self, photographs: Photographs, volume: Volume) -> None:
        count = len(photographs.pixels)
        pixels = np.unique(np.random.default_rng(0).integers(0, count, min(PROBES, 4 * count)))
        origins, directions, targets = photographs.rays(pixels[photographs.measured[pixels]])
        self.rays, self.tracer = volume.rays(origins, directions), Tracer(volume)
        self.behind = np.array(photographs.background or 1)
        self.targets = targets[:, :3] + (1 - targets[:, 3:]) * self.behind

    def error(self, volume: Volume) -> float:
        parts = np.array_split(self.rays, 16)
        found = np.concatenate([self.tracer.trace(volume, rays) for rays in parts])
        colours = found[:, :3] + (1 - found[:, OPACITY, None]) * self.behind
        return float(np.square(colours - self.targets).mean())
