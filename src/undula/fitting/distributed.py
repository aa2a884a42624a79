"""Sharing one signal's tiles among the processes that torchrun started.

The first process leads: it alone plans the rounds. The others train the tiles that it sends them,
from their own copy of the input.
"""

import time
from collections.abc import Generator, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from undula.fields.tiling import Tiling
from undula.fitting.executor import Executor, bands
from undula.fitting.problem import Problem
from undula.fitting.samplers import GridSampler, Sampler
from undula.fitting.tiles import Outcome, Task

if TYPE_CHECKING:
    from undula.runtime.processes import Processes

TASKS_EACH = 128
"""In one order. Results come back, and reach the checkpoint, once an order."""


_executor = cache(Executor)


class Order(NamedTuple):
    fingerprint: str
    tiling: Tiling
    tasks: list[Task]
    seconds: float | None
    stretch: bool

    def assist(self, problem: Problem, processes: "Processes", threads: int) -> None:
        executor = _executor(threads)
        self.carry_out(executor, GridSampler(problem, self.tiling), processes)

    def carry_out(
        self, executor: Executor, sampler: Sampler, processes: "Processes"
    ) -> list[Outcome]:
        """Train this process's share. Returns everyone's outcomes."""
        own = self.tasks[processes.rank :: processes.count]
        shares = processes.gather(list(executor.run(own, sampler, self.seconds, self.stretch)))
        return [outcome for share in shares for outcomes in share for outcome in outcomes]


class DistributedExecutor(Executor):
    """The leader's executor."""

    def __init__(self, processes: "Processes", threads: int, fingerprint: str) -> None:
        super().__init__(threads)
        self._own, self._processes = Executor(threads), processes
        self._own.stop, self._fingerprint = self.stop, fingerprint
        self.workers *= processes.count

    def run(
        self, tasks: Sequence[Task], sampler: Sampler, seconds: float | None, stretch: bool
    ) -> Generator[list[Outcome], None, None]:
        end, left = time.perf_counter() + (seconds or 0), sum(task.cost for task in tasks)
        for band in bands(tasks, TASKS_EACH * self._processes.count):
            if self.stop[0]:
                return
            cost = sum(task.cost for task in band)
            share = seconds and max(end - time.perf_counter(), 0) * cost / max(left, cost)
            order = Order(self._fingerprint, sampler.tiling, band, share, stretch)
            left -= cost
            yield self._processes.from_leader(order).carry_out(self._own, sampler, self._processes)
