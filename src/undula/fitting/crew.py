"""Running tiles' jobs on threads or on a device, against a clock if there is one."""

import math
import statistics
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from undula.fitting.tiles import Attempt, Tile
from undula.kernels import fused, reference
from undula.kernels.network import Job, Network

USUAL_SPEED = 8e7
"""Cost a second on one core, to plan with before anything has been timed."""
MAX_STEPS = 1_000_000
"""Of one tile in one round."""
DEVICE_BATCH = 512


class Task(NamedTuple):
    tile: int
    network: Network
    steps: float

    @property
    def cost(self) -> float:
        """In proportion to its time in the kernel."""
        return self.steps * (self.network.size + 250)


class Outcome(NamedTuple):
    task: Task
    tile: Tile
    steps: int


class Pacer:
    """Scales tasks' steps so that the last tile ends its schedule at the deadline.

    It learns as it goes: the kernel's speed, and what a tile costs besides.
    """

    def __init__(self, workers: int) -> None:
        self._workers, self._lock = workers, threading.Lock()
        self._busy_until: dict[int, float] = {}
        self._cost, self._seconds = (
            1e4,
            1e4 / USUAL_SPEED,
        )  # A guess, which the first tile outweighs.
        self._overheads: deque[float] = deque([0.0], maxlen=15)

    def begin(self, tasks: Sequence[Task], seconds: float) -> None:
        self._deadline = time.perf_counter() + seconds
        self._waiting_cost, self._waiting = sum(task.cost for task in tasks), len(tasks)

    def claim(self, group: Sequence[Task], most: float) -> float:
        """The factor on these tasks' steps."""
        with self._lock:
            now, cost = time.perf_counter(), sum(task.cost for task in group)
            left, overhead = self._deadline - now, statistics.median(self._overheads)
            taken = sum(max(until - now, 0) for until in self._busy_until.values())
            free = self._workers * left - taken - overhead * self._waiting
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


class Crew:
    """Each tile's result depends on its task alone, never on the threads, unless a clock runs."""

    def __init__(self, device: torch.device, threads: int) -> None:
        self._device, self._workers = device, threads if device.type == "cpu" else 1
        self._pacer, self._stop = Pacer(self._workers), np.zeros(1, np.uint8)
        fused.evaluator()
        if device.type == "cpu":
            fused.trainer()

    def run(
        self,
        tasks: Sequence[Task],
        attempt: Callable[[Task], Attempt],
        seconds: float | None = None,
        stretch: bool = False,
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
            attempts = [attempt(task) for task in paced]
            prepared = time.perf_counter()
            self._train([job for job, _ in attempts])
            training = time.perf_counter() - prepared
            outcomes = [
                Outcome(task, finish(), len(job.rates))
                for task, (job, finish) in zip(group, attempts, strict=True)
            ]
            overhead = (time.perf_counter() - start - training) / len(group)
            self._pacer.record(sum(task.cost for task in paced), training, overhead)
            return outcomes

        # Largest first, so that the threads finish together.
        tasks = sorted(tasks, key=lambda task: -task.cost)
        size = 1 if self._device.type == "cpu" else DEVICE_BATCH
        self._pacer.begin(tasks, seconds or 0)
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(self._workers) as pool:
            try:
                groups = (tasks[i : i + size] for i in range(0, len(tasks), size))
                for future in as_completed([pool.submit(work, group) for group in groups]):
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

    def _train(self, jobs: Sequence[Job]) -> None:
        if self._device.type == "cpu":
            fused.train(jobs[0], self._stop)
            return
        alike = defaultdict(list)
        for job in jobs:
            points, _, rows, lanes = job.lesson
            alike[len(points.rows), rows.shape[1], lanes.shape[1]].append(job)
        for batch in alike.values():
            reference.train(batch, self._stop, self._device)
