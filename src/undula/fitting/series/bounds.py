"""Corrections that bring every sample of a series within an error bound."""

import numpy as np

from undula.fields.rendering import in_parallel
from undula.fields.series.chunks import correction_blocks
from undula.fields.series.model import Corrections, Series
from undula.fitting.problem import Problem
from undula.kernels.series import encode_plain
from undula.signals import to_values
from undula.signals.windows import Block, is_large

USUAL, SPARSE = 0.4, 0.05
"""A series' first step over its corrections', and the most corrections that suit one term."""
NOISY, DENSE = 0.25, 0.95
"""With more terms than this for each value, a coarse step and many corrections may be better."""
FINEST = 2.0**-45
"""Of a correction's step, where the signal spans about 1."""


def correction_steps(problem: Problem, bounds: np.ndarray) -> np.ndarray | None:
    """Of each output. None if the source's own rounding leaves no room within the bounds."""
    statistics, scale = problem.statistics, problem.frame.scale
    steps = problem.widest_steps(bounds)
    largest = np.maximum(np.abs(statistics.low), np.abs(statistics.high))
    if (steps < FINEST * np.maximum(largest, scale))[scale > 0].any():
        return None
    return np.where(scale, problem.in_outputs(steps), 1)


def _counts(problem: Problem, outputs: np.ndarray, box: Block, steps: np.ndarray) -> np.ndarray:
    frame, column = problem.frame, (-1, *[1] * len(box))
    wanted = np.moveaxis(to_values(problem.samples[box]), -1, 0) - frame.offset.reshape(column)
    wanted /= np.where(frame.scale, frame.scale, np.inf).reshape(column)
    counts = np.rint((wanted - outputs) / steps.reshape(column))
    if problem.ordinary is not None:
        counts *= np.moveaxis(problem.statistics.by_component(problem.ordinary[box]), -1, 0)
    return counts.astype(np.int32, order="C")


class Misses:
    """A series' corrections. Unless it is large, they are coded only once it is chosen."""

    def __init__(self, problem: Problem, series: Series, steps: np.ndarray, threads: int) -> None:
        self.series, self.steps, self.threads = series, steps, threads
        layout, large = series.basis.layout, is_large(problem.samples.shape)
        whole = tuple(slice(0, size) for size in layout.shape)
        held = None if large else series.samples(whole, threads)

        def of_chunk(chunk: int) -> tuple[np.ndarray | bytes, int]:
            box = layout.box(chunk)
            outputs = series.samples(box, 1) if held is None else held[:, *box]
            counts = _counts(problem, outputs, box, steps)
            return self._code(chunk, counts) if large else counts, int(np.count_nonzero(counts))

        self._chunks, missed = zip(*in_parallel(of_chunk, range(len(layout)), threads), strict=True)
        self.count = sum(missed)

    def _code(self, chunk: int, counts: np.ndarray | bytes) -> bytes:
        if isinstance(counts, bytes):
            return counts
        extent = self.series.basis.layout.extent(chunk)
        return encode_plain(counts.reshape(-1, *extent), correction_blocks(extent))

    def corrected(self) -> Series:
        series = self.series
        if not self.count:
            return series
        coded = in_parallel(
            lambda item: self._code(*item), list(enumerate(self._chunks)), self.threads
        )
        corrections = Corrections(self.steps, coded, self.count)
        return Series(series.basis, series.coded(self.threads), series.count, corrections)


def corrected(problem: Problem, series: Series, steps: np.ndarray, threads: int) -> Series:
    return Misses(problem, series, steps, threads).corrected()
