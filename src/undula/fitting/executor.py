"""The tiled FKAN's trainer: it runs tiles' jobs on threads, against any clock."""

import math
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from statistics import median

import numpy as np

from undula.blas import one_blas_thread
from undula.fields.coded import encode_matrices
from undula.fitting.samplers import Sampler
from undula.fitting.tiles import Outcome, Task
from undula.fitting.tuning import USUAL_SPEED
from undula.kernels import fused

MAX_STEPS = 1_000_000
"""Of one tile in one round."""
MARGIN = 0.04
"""Seconds before the deadline at which the plan ends: a tile that misses it learns nothing."""
BAND = 2048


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

    def claim(self, task: Task, most: float) -> float:
        """The factor on this task's steps."""
        with self._lock:
            now, cost = time.perf_counter(), task.cost
            left, overhead = self._deadline - now, median(self._overheads)
            taken = sum(max(until - now, 0) for until in self._busy_until.values())
            # If overheads would eat the time, it is better to train most tiles than to touch all.
            free = self._workers * left - taken
            free = max(free - overhead * self._waiting, 0.4 * free)
            share = min(free * cost / max(self._waiting_cost, cost), 0.97 * left - overhead)
            needed = cost * self._seconds / self._cost
            pace = min(max(share, 0) / needed, most)
            self._waiting_cost -= cost
            self._waiting -= 1
            self._busy_until[threading.get_ident()] = now + pace * needed + overhead
            return pace

    def record(self, cost: float, seconds: float, overhead: float) -> None:
        with self._lock:
            self._cost, self._seconds = 0.8 * self._cost + cost, 0.8 * self._seconds + seconds
            self._overheads.append(overhead)
            self._busy_until.pop(threading.get_ident(), None)


class Executor:
    """Each tile's result depends on its task alone, never on the threads, unless a clock runs."""

    warm_starts = True

    def __init__(self, threads: int) -> None:
        fused.trainer()
        fused.evaluator()
        encode_matrices([np.ones((1, 1))])  # The coder also compiles before the clock starts.
        self.workers = threads
        self._pacer, self.stop = Pacer(self.workers), np.zeros(1, np.uint8)
        self.start = time.perf_counter()

    def run(
        self, tasks: Sequence[Task], sampler: Sampler, seconds: float | None, stretch: bool
    ) -> Generator[list[Outcome], None, None]:
        def work(task: Task) -> list[Outcome]:
            if self.stop[0]:
                return []
            start = time.perf_counter()
            pace = 1 if seconds is None else self._pacer.claim(task, math.inf if stretch else 1)
            paced = task._replace(steps=min(max(task.steps * pace // 1, 1), MAX_STEPS))
            job, finish = sampler.attempt(paced)
            prepared = time.perf_counter()
            fused.train(job, self.stop)
            training = time.perf_counter() - prepared
            outcome = Outcome(task.number, finish(), len(job.rates))
            self._pacer.record(paced.cost, training, time.perf_counter() - start - training)
            return [outcome]

        self._pacer.begin(tasks, seconds or 0)
        with one_blas_thread(), ThreadPoolExecutor(self.workers) as pool:
            try:
                for band in bands(tasks, BAND):
                    for future in as_completed([pool.submit(work, task) for task in band]):
                        yield future.result()
            except BaseException:
                self.stop[0] = 1
                raise


def bands(tasks: Sequence[Task], size: int) -> list[list[Task]]:
    """Runs of neighbouring tiles, so that a mapped file is read a part at a time.

    Within each, the largest come first, so that the threads finish together.
    """
    runs = (tasks[start : start + size] for start in range(0, len(tasks), size))
    return [sorted(run, key=lambda task: -task.cost) for run in runs]
