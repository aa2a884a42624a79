"""Corrections that bring every sample of a series within an error bound."""

import math

import numpy as np

from undula.fields.rendering import in_parallel
from undula.fields.series.chunks import encode_corrections
from undula.fields.series.model import Corrections, Series
from undula.fitting.problem import Problem
from undula.signals import to_values
from undula.signals.windows import Block, is_large

USUAL, COARSE, FOR_NOISE = 0.7, (2.0,), (4.0, 30.0)
"""A series' step over its corrections'."""
SPARSE, DENSE, MANY = 0.03, 0.1, 0.25
"""Few and many terms for each value, and many corrections for each term."""
LEAST_GAIN = 0.98
"""Many corrections are slower to decode, so they must save this much."""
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


def coarser_factors(usual: Series, whole: bool) -> tuple[float, ...]:
    """That may give a smaller file than the usual one. Noise in `whole` numbers often does."""
    share = usual.count / (math.prod(usual.shape) * usual.components)
    misses = usual.corrections.nonzero if usual.corrections else 0
    if whole and share > DENSE:
        return FOR_NOISE
    return COARSE if share < SPARSE or misses > MANY * usual.count else ()


def _counts(problem: Problem, outputs: np.ndarray, box: Block, steps: np.ndarray) -> np.ndarray:
    frame, column = problem.frame, (-1, *[1] * len(box))
    wanted = np.moveaxis(to_values(problem.samples[box]), -1, 0) - frame.offset.reshape(column)
    wanted /= np.where(frame.scale, frame.scale, np.inf).reshape(column)
    counts = np.rint((wanted - outputs) / steps.reshape(column))
    if problem.ordinary is not None:
        counts *= np.moveaxis(problem.statistics.by_component(problem.ordinary[box]), -1, 0)
    return counts.astype(np.int32, order="C")


def corrected(problem: Problem, series: Series, steps: np.ndarray, threads: int) -> Series:
    layout, large = series.basis.layout, is_large(problem.samples.shape)
    held = None if large else series.samples(tuple(slice(0, n) for n in layout.shape), threads)

    def of_chunk(chunk: int) -> tuple[bytes, int]:
        box, extent = layout.box(chunk), layout.extent(chunk)
        outputs = series.samples(box, 1) if held is None else held[:, *box]
        counts = _counts(problem, outputs, box, steps).reshape(-1, *extent)
        return encode_corrections(counts), int(np.count_nonzero(counts))

    coded, missed = zip(*in_parallel(of_chunk, range(len(layout)), threads), strict=True)
    if not any(missed):
        return series
    corrections = Corrections(steps, list(coded), sum(missed))
    return Series(series.basis, series.coded(threads), series.count, corrections)
