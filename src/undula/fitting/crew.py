"""Running tiles' jobs on threads or on a device, against a clock if there is one."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple

import numpy as np
import torch

from undula.fitting.tiles import Attempt, Tile
from undula.kernels import fused, reference
from undula.kernels.network import Network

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


class Crew:
    """Each tile's result depends on its task alone, never on the threads, unless a clock runs."""

    def __init__(self, device: torch.device, threads: int) -> None:
        self.device, self.workers = device, threads if device.type == "cpu" else 1
        self.stop = np.zeros(1, np.uint8)
        self._speed = 5e7  # Cost a second for one worker: a guess until the first tile is done.
        self._lock = threading.Lock()
        fused.evaluator()
        if device.type == "cpu":
            fused.trainer()

    def run(
        self,
        tasks: Sequence[Task],
        attempt: Callable[[Task, int], Attempt],
        seconds: float | None = None,
        stretch: bool = False,
    ) -> Iterator[Outcome]:
        """Yield outcomes as they come.

        Given `seconds`, steps shrink so that every tile ends its schedule in that time. With
        `stretch`, they also grow to use it.
        """
        tasks = sorted(tasks, key=lambda task: -task.cost)
        size = 1 if self.device.type == "cpu" else DEVICE_BATCH
        deadline = time.perf_counter() + (seconds or 0)
        waiting, spent, done = sum(task.cost for task in tasks), 0.0, 0.0
        busy_until: dict[int, float] = {}

        def work(group: Sequence[Task]) -> list[Outcome]:
            nonlocal waiting, spent, done
            start, pace, cost = time.perf_counter(), 1.0, sum(task.cost for task in group)
            if self.stop[0]:
                return []
            if seconds is not None:
                with self._lock:
                    left = deadline - start
                    taken = sum(max(until - start, 0) for until in busy_until.values())
                    share = min((self.workers * left - taken) * cost / waiting, 0.98 * left)
                    pace = max(share * self._speed / cost, 0)
                    pace = pace if stretch else min(pace, 1)
                    waiting = max(waiting - cost, 1)
                    busy_until[threading.get_ident()] = start + pace * cost / self._speed
            steps = [min(max(round(task.steps * pace), 1), MAX_STEPS) for task in group]
            attempts = [attempt(*pair) for pair in zip(group, steps, strict=True)]
            self._train(attempts)
            outcomes = [Outcome(t, a.finish(), n) for t, a, n in zip(group, attempts, steps, strict=True)]
            with self._lock:
                spent = 0.9 * spent + time.perf_counter() - start
                done = 0.9 * done + sum(o.task._replace(steps=o.steps).cost for o in outcomes)
                self._speed = done / spent
                busy_until.pop(threading.get_ident(), None)
            return outcomes

        with ThreadPoolExecutor(self.workers) as pool:
            try:
                groups = (tasks[i : i + size] for i in range(0, len(tasks), size))
                for future in as_completed([pool.submit(work, group) for group in groups]):
                    yield from future.result()
            except BaseException:
                self.halt()
                raise

    def halt(self) -> None:
        """End the running jobs within a step, and skip all later ones."""
        self.stop[0] = 1

    def _train(self, attempts: Sequence[Attempt]) -> None:
        if self.device.type == "cpu":
            fused.train(attempts[0].job, self.stop)
            return
        alike: dict[tuple[int, ...], list] = {}
        for job, _ in attempts:
            points, _, rows, lanes = job.lesson
            alike.setdefault((len(points.rows), rows.shape[1], lanes.shape[1]), []).append(job)
        for jobs in alike.values():
            reference.train(jobs, self.stop, self.device)
