"""Running tiles' jobs on threads or on a device, against a clock if there is one."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from undula.fitting.samplers import Source
from undula.fitting.tiles import Task, Tile
from undula.fitting.training_sets import BATCH
from undula.kernels import fused
from undula.kernels.network import Job
from undula.nn import batched

USUAL_SPEED = 8e7
"""Cost a second on one core, to plan with before anything has been timed."""
MAX_STEPS = 1_000_000
"""Of one tile in one round."""
MARGIN = 0.04
"""Seconds before the deadline at which the plan ends: a tile that misses it learns nothing."""
BAND = 2048
HOST_BYTES = 2 << 30
"""For a batch on a device that shares the host's memory. Any batch is staged on the host."""


class Outcome(NamedTuple):
    number: int
    tile: Tile
    steps: int


class Pacer:
    """Scales tasks' steps so that the last tile ends its schedule at the deadline.

    It learns as it goes: the kernel's speed, and what a tile costs besides.
    """

    def __init__(self, workers: int) -> None:
        self._workers, self._lock = workers, threading.Lock()
        self._busy_until: dict[int, float] = {}
        # A guess, which the first tile outweighs.
        self._cost, self._seconds = 1e4, 1e4 / USUAL_SPEED
        self._overheads: deque[float] = deque([1e-3], maxlen=15)

    def begin(self, tasks: Sequence[Task], seconds: float) -> None:
        self._deadline = time.perf_counter() + seconds - min(0.1 * seconds, MARGIN)
        self._waiting_cost, self._waiting = sum(task.cost for task in tasks), len(tasks)

    def claim(self, group: Sequence[Task], most: float) -> float:
        """The factor on these tasks' steps."""
        with self._lock:
            now, cost = time.perf_counter(), sum(task.cost for task in group)
            left, overhead = self._deadline - now, median(self._overheads)
            taken = sum(max(until - now, 0) for until in self._busy_until.values())
            # If overheads would eat the time, it is better to train most tiles than to touch all.
            free = self._workers * left - taken
            free = max(free - overhead * self._waiting, 0.4 * free)
            share = min(free * cost / max(self._waiting_cost, cost), 0.97 * left - overhead)
            needed = cost * self._seconds / self._cost
            pace = min(max(share, 0) / needed, most)
            self._waiting_cost, self._waiting = (
                self._waiting_cost - cost,
                self._waiting - len(group),
            )
            self._busy_until[threading.get_ident()] = now + pace * needed + overhead * len(group)
            return pace

    def record(self, cost: float, seconds: float, overhead: float) -> None:
        with self._lock:
            self._cost, self._seconds = 0.8 * self._cost + cost, 0.8 * self._seconds + seconds
            self._overheads.append(overhead)
            self._busy_until.pop(threading.get_ident(), None)


class Executor:
    """Each tile's result depends on its task alone, never on the threads, unless a clock runs."""

    def __init__(self, device: torch.device, threads: int, batched: bool | None = None) -> None:
        self._device, self._batched = device, device.type != "cpu" if batched is None else batched
        self.workers = 1 if self._batched else threads
        self._pacer, self._stop = Pacer(self.workers), np.zeros(1, np.uint8)
        fused.evaluator()
        if not self._batched:
            fused.trainer()

    def run(
        self, tasks: Sequence[Task], source: Source, seconds: float | None, stretch: bool
    ) -> Generator[Outcome, None, None]:
        """Yield outcomes as they come.

        Given `seconds`, steps shrink to fit into them. With `stretch`, they also grow to fill them.
        """

        def work(group: Sequence[Task]) -> list[Outcome]:
            if self.halted:
                return []
            start = time.perf_counter()
            pace = 1 if seconds is None else self._pacer.claim(group, math.inf if stretch else 1)
            paced = [t._replace(steps=min(max(t.steps * pace // 1, 1), MAX_STEPS)) for t in group]
            attempts = [source.attempt(task) for task in paced]
            prepared = time.perf_counter()
            self._train([job for job, _ in attempts])
            training = time.perf_counter() - prepared
            outcomes = [
                Outcome(task.number, finish(), len(job.rates))
                for task, (job, finish) in zip(group, attempts, strict=True)
            ]
            overhead = (time.perf_counter() - start - training) / len(group)
            self._pacer.record(sum(task.cost for task in paced), training, overhead)
            return outcomes

        self._pacer.begin(tasks, seconds or 0)
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(self.workers) as pool:
            try:
                for band in bands(tasks, BAND):
                    size = self._batch_size(band, source) if self._batched else 1
                    for future in as_completed([pool.submit(work, g) for g in bands(band, size)]):
                        yield from future.result()
            except BaseException:
                self.halt()
                raise

    @property
    def halted(self) -> bool:
        return bool(self._stop[0])

    def halt(self) -> None:
        """End the running jobs within a step, and skip all later ones."""
        self._stop[0] = 1

    def _batch_size(self, band: Sequence[Task], source: Source) -> int:
        """As many tiles like the largest as fit in half of the device's free memory."""
        job, _ = source.attempt(band[0])
        room = HOST_BYTES
        if self._device.type == "cuda":
            room = min(torch.cuda.mem_get_info(self._device)[0] // 2, 4 * HOST_BYTES)
        activations = BATCH * sum(job.network.widths)
        needed = sum(part.nbytes for part in job.training_set[1:]) + 40 * len(job.rates)
        return max(room // (2 * needed + 32 * activations + 128 * job.network.size), 1)

    def _train(self, jobs: Sequence[Job]) -> None:
        if not self._batched:
            fused.train(jobs[0], self._stop)
            return
        alike = defaultdict(list)
        for job in jobs:
            points, _, rows, lanes = job.training_set
            alike[len(points.rows), rows.shape[1], lanes.shape[1]].append(job)
        for batch in alike.values():
            batched.train(batch, self._stop, self._device)


def bands(tasks: Sequence[Task], size: int) -> list[list[Task]]:
    """Runs of neighbouring tiles, so that a mapped file is read a part at a time.

    Within each, the largest come first, so that the threads finish together.
    """
    runs = (tasks[start : start + size] for start in range(0, len(tasks), size))
    return [sorted(run, key=lambda task: -task.cost) for run in runs]
