"""Finished tiles and chunks, written down as they come, so that a fit that was killed can resume.

A fit is a function of its input, its options and its tiles' results. So it resumes by starting over
and taking from the checkpoint every result that is there. The file is a row of containers.
"""

import hashlib
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

import undula
from undula.config import FitOptions
from undula.errors import UndulaError
from undula.files import writing
from undula.fitting.tiles import Outcome, Task, Tile
from undula.kernels.network import Network
from undula.storage.container import Container, read_next, to_bytes
from undula.storage.parts import join, split

FLUSH_SECONDS = 2.0


def _private(path: str, flags: int) -> int:
    """The tiles show the input, which other users may have no right to read."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o600)


class Checkpoint:
    def __init__(self, output: Path, fingerprint: str, options: FitOptions, workers: int) -> None:
        name = hashlib.sha256(os.fsencode(output.name)).hexdigest()[:8]
        self.path = output.with_name(f".{output.stem[:48]}-{name}.resume")
        # Under a clock, the number of workers decides the tiles.
        identity = undula.__version__, fingerprint, options.recipe(), options.time and workers
        self._key = json.dumps(identity, sort_keys=True)
        self._known: dict[tuple[int, ...], Outcome] = {}
        self._pending: list[tuple[tuple[int, ...], Outcome]] = []
        self.chunks: dict[tuple[int, ...], tuple[bytes, int]] = {}
        """Of a series, by its pass and its number: the bytes, and the count of terms."""
        self._length, self._flushed = 0, time.perf_counter()
        self.seconds = 0.0
        """The training that its entries stand for."""
        self.recalled = 0
        with suppress(OSError, UndulaError), self.path.open("rb") as file:
            # It ends where a kill cut it off, or at once if it is of another fit.
            while (page := read_next(file, self.path)).header.get("key") == self._key:
                self._read(page)
                self._length = file.tell()

    def recall(self, tasks: Sequence[Task]) -> tuple[list[Outcome], list[Task]]:
        """The outcomes that are known, and the other tasks."""
        others = [task for task in tasks if task.seed not in self._known]
        known = [self._known.pop(task.seed) for task in tasks if task.seed in self._known]
        self.recalled += len(known)
        return known, others

    def has_round_after(self, number: int) -> bool:
        return any(seed[1] > number for seed in self._known)

    def note(self, task: Task, outcome: Outcome, seconds: float) -> None:
        self._pending.append((task.seed, outcome))
        if time.perf_counter() - self._flushed >= FLUSH_SECONDS:
            self._flush(seconds)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)

    def _flush(self, seconds: float) -> None:
        entries = [
            [seed, index, steps, *astuple(tile.network), *tile[2:]]
            for seed, (index, tile, steps, _) in self._pending
        ]
        weights = np.concatenate([outcome.tile.weights for _, outcome in self._pending])
        self._append({"tiles": entries}, {"weights": weights}, seconds)
        self._pending = []

    def note_chunks(self, chunks: dict[tuple[int, ...], tuple[bytes, int]], seconds: float) -> None:
        entries = [[key, count] for key, (_, count) in chunks.items()]
        terms = join("terms", [data for data, _ in chunks.values()])
        self._append({"chunks": entries}, terms, seconds)

    def _append(
        self, entries: dict[str, Any], arrays: dict[str, np.ndarray], seconds: float
    ) -> None:
        page = Container("checkpoint", entries | {"key": self._key, "seconds": seconds}, arrays)
        with writing(self.path), open(self.path, "ab", opener=_private) as file:
            file.truncate(self._length)
            self._length += file.write(to_bytes(page))
        self._flushed = time.perf_counter()

    def _read(self, page: Container) -> None:
        self.seconds, at = page.header["seconds"], 0
        if entries := page.header.get("chunks"):
            terms = split("terms", page.arrays, len(entries))
            for (key, count), data in zip(entries, terms, strict=True):
                self.chunks[tuple(key)] = data, count
        for entry in page.header.get("tiles", ()):
            seed, index, steps, harmonics, widths, components, *figures = entry
            network = Network(tuple(harmonics), tuple(widths), components)
            weights = page.arrays["weights"][at : (at := at + network.size)]
            self._known[tuple(seed)] = Outcome(index, Tile(network, weights, *figures), steps)
