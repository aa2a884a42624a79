"""From a signal to its series at any step size, a chunk at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from undula.fields.rendering import in_parallel
from undula.fields.series.chunks import Terms, blocks_of, encode, steps_of
from undula.fields.series.model import Basis, Series, mixed
from undula.fields.series.transform import fold_borders, transform
from undula.fitting.series.local import ABOVE_NOISE, LocalGoal
from undula.fitting.series.partition import choose_splits
from undula.kernels import series
from undula.kernels.coefficients import MOST_LEVEL
from undula.signals.windows import Samples, is_large, within


class Targets(NamedTuple):
    values: Samples
    """(*axes, components), with gaps filled."""
    ordinary: Samples
    """bool (*axes, channels), or None if there are no gaps."""
    splits: dict[int, np.ndarray]
    """Each chunk's, once they are chosen: they are small, and take most of an analysis."""


class Analysed(NamedTuple):
    splits: np.ndarray
    blocks: np.ndarray
    coefficients: np.ndarray
    quietest: np.ndarray | None
    """(2, blocks, components): the least deviation and noise, for the local goal."""


class ChunkJob(NamedTuple):
    """All that decides a chunk's terms, given the targets. Any process can run it."""

    basis: Basis
    typical: float
    """The step for which sharp roots are split."""
    local: LocalGoal | None

    def analyse(self, targets: Targets, chunk: int) -> Analysed:
        layout, means, mixing, _, _ = self.basis
        wide, cells = layout.widened(box := layout.box(chunk)), None
        means = means.astype(float).reshape(-1, *[1] * len(box))
        values = np.subtract(np.moveaxis(targets.values[wide], -1, 0), means, order="C")
        if self.local:
            known = (
                targets.ordinary
                if targets.ordinary is None
                else np.moveaxis(targets.ordinary[wide], -1, 0)
            )
            cells = self.local.cells(
                values, known if known is None else known.repeat(len(values) // len(known), 0)
            )
        values = mixed(values, None if mixing is None else np.linalg.inv(mixing.astype(float)))
        fold_borders(values, wide, layout, "analysis")
        values = np.ascontiguousarray(values[:, *within(box, wide)]).reshape(
            -1, *layout.extent(chunk)
        )
        if layout.sharp and chunk not in targets.splits:
            targets.splits[chunk] = choose_splits(values, layout, self.typical)
        splits = targets.splits.get(chunk, series.NO_SPLITS)
        blocks = blocks_of(layout, chunk, splits)
        if self.local and cells is not None:
            cells = self.local.least(cells, wide, layout, chunk, blocks)
        return Analysed(splits, blocks, transform(values, layout, chunk, blocks, "analysis"), cells)

    def quantise(self, analysed: Analysed) -> Terms:
        (splits, blocks, coefficients, quietest), (layout, _, mixing, steps, _) = (
            analysed,
            self.basis,
        )
        levels = np.zeros((len(blocks), len(steps)), np.int8)
        if self.local and quietest is not None:
            coarsest = self.local.steps(*quietest)
            coarsest = coarsest if mixing is None else coarsest.min(1, keepdims=True)
            levels[:] = np.rint(2 * np.log2((steps / coarsest).clip(1))).clip(max=MOST_LEVEL)
        numbers = series.quantise(
            coefficients, blocks, layout.four(layout.slopes, 0), steps_of(steps, levels)
        )
        return Terms.of(blocks, levels, numbers, splits)

    def code(self, targets: Targets, chunk: int) -> tuple[bytes, int]:
        """The chunk's bytes, and how many terms they hold."""
        terms = self.quantise(self.analyse(targets, chunk))
        return encode(self.basis.layout, chunk, terms), len(terms.places)


RunJobs = Callable[[ChunkJob, Targets], list[Any]]
"""Runs a job on each chunk of these targets."""


class Encoder:
    """It keeps a signal's coefficients for the next step size, unless the signal is large."""

    def __init__(
        self, targets: Targets, job: ChunkJob, finest: float, threads: int, run: RunJobs
    ) -> None:
        """`run` codes the chunks of a large signal."""
        self.targets, self.job, self.threads, self.run = targets, job, threads, run
        self.finest = finest
        self._analysed: dict[int, Analysed] = {}

    def series(self, steps: np.ndarray, margin: float = ABOVE_NOISE) -> Series:
        """With one step or one for each component, and a local goal's margin over the noise."""
        steps = np.broadcast_to(steps, len(self.job.basis.means)).astype(np.float32)
        job = self.job._replace(basis=self.job.basis._replace(steps=steps))
        job = job._replace(local=job.local and job.local._replace(margin=margin))
        every = range(len(job.basis.layout))
        if is_large(self.targets.values.shape):
            coded, counts = zip(*self.run(job, self.targets), strict=True)
            return Series(job.basis, coded, sum(counts))

        def terms_of(chunk: int) -> Terms:
            if chunk not in self._analysed:
                self._analysed[chunk] = job.analyse(self.targets, chunk)
            return job.quantise(self._analysed[chunk])

        chunks = in_parallel(terms_of, every, self.threads)
        return Series(job.basis, chunks, sum(len(terms.places) for terms in chunks))
