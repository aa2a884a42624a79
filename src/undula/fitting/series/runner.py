"""Coding a large signal's chunks on threads and on torchrun's processes, with a checkpoint."""

import time
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from undula.fields.rendering import in_parallel
from undula.fitting.checkpoint import Checkpoint
from undula.fitting.problem import Problem
from undula.fitting.series.encoder import ChunkJob, Targets

if TYPE_CHECKING:
    from undula.runtime.processes import Processes

CHUNKS_EACH = 16
"""For a thread, between two entries in the checkpoint."""


class ChunkOrder(NamedTuple):
    fingerprint: str
    job: ChunkJob
    chunks: list[int]

    def assist(self, problem: Problem, processes: "Processes", threads: int) -> dict[int, Any]:
        """Code this process's share. Returns everyone's results."""
        own = self.chunks[processes.rank :: processes.count]
        results = in_parallel(
            partial(self.job.code, Targets(problem.targets, problem.ordinary, {})), own, threads
        )
        shares = processes.gather(dict(zip(own, results, strict=True)))
        return {chunk: result for share in shares for chunk, result in share.items()}


class ChunkRunner:
    """Its results depend on the jobs alone."""

    def __init__(
        self,
        problem: Problem,
        threads: int,
        checkpoint: Checkpoint | None = None,
        processes: "Processes | None" = None,
    ) -> None:
        self.problem, self.threads, self.checkpoint, self.processes = (
            problem,
            threads,
            checkpoint,
            processes,
        )
        self.passes, self.start = 0, time.perf_counter() - (checkpoint.seconds if checkpoint else 0)

    def __call__(self, job: ChunkJob, targets: Targets) -> list[tuple[bytes, int]]:
        self.passes += 1
        checkpoint, processes, every = self.checkpoint, self.processes, range(len(job.basis.layout))
        known = checkpoint.chunks if checkpoint else {}
        found = {n: known.pop((self.passes, n)) for n in every if (self.passes, n) in known}
        waiting = [n for n in every if n not in found]
        if checkpoint:
            checkpoint.recalled += len(found)
        size = CHUNKS_EACH * self.threads * (processes.count if processes else 1)
        for chunks in (waiting[at : at + size] for at in range(0, len(waiting), size)):
            if processes:
                order = processes.from_leader(
                    ChunkOrder(self.problem.statistics.fingerprint, job, chunks)
                )
                found |= order.assist(self.problem, processes, self.threads)
            else:
                found |= zip(
                    chunks,
                    in_parallel(partial(job.code, targets), chunks, self.threads),
                    strict=True,
                )
            if checkpoint:
                done: dict[tuple[int, ...], Any] = {(self.passes, n): found[n] for n in chunks}
                checkpoint.note_chunks(done, time.perf_counter() - self.start)
        return [found[n] for n in every]
