"""How far a field's derivatives are from those of the spline through the samples themselves."""

import itertools
import math
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from undula.fields.field import DERIVATIVE_FIGURES, Field
from undula.fields.sampled import Interpolation, SampledModel
from undula.fitting.problem import Problem
from undula.signals import Grid
from undula.signals.windows import Block, Samples, Windowed, blocks, lengths_of

LOWER_ORDER = 0.2
"""A gradient's allowed error over that of the second derivatives, if those are asked for too."""


class _Spline(SampledModel):
    """Through any values (*axes, components). It is only rendered."""

    weights: Any = None
    with_weights: Any = None
    size: Any = None
    contents: Any = None
    read: Any = None

    def __init__(self, values: Samples) -> None:
        super().__init__(values.shape[:-1], values.shape[-1])
        self.values, self.interpolation = values, Interpolation.of(self.shape, derivatives=True)

    def samples(self, block: Block, threads: int) -> np.ndarray:
        return np.moveaxis(self.values[block], -1, 0)


def _energies(values: Samples, order: int) -> np.ndarray:
    """(orders, components): the mean squared norm of the gradient, and of the Hessian."""
    spline, (*shape, components) = _Spline(values), values.shape
    # A quarter of the way between samples, no frequency hides from a derivative of any order.
    steps = tuple(1 - 0.5 / max(size - 1, 1) for size in shape)
    grid, sums = Grid(tuple(shape), (0.25,) * len(shape), steps), np.zeros((order, components))
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    for block, count in itertools.product(blocks(values.shape), range(1, order + 1)):
        for picked, repeats in Counter(
            tuple(sorted(p)) for p in itertools.product(axes, repeat=count)
        ).items():
            out = np.zeros((components, *lengths_of(block)))
            spline.add_to(
                np.moveaxis(out, 0, -1),
                grid,
                block,
                1,
                np.bincount(picked, minlength=len(shape)).tolist(),
            )
            sums[count - 1] += repeats * np.square(out).reshape(components, -1).sum(1)
    return sums / math.prod(shape)


class DerivativeGoal:
    """An error is a root mean square, over that of the spline's derivative."""

    def __init__(self, problem: Problem, order: int, threads: int) -> None:
        self.problem, self.order, self.threads = problem, order, threads
        assert problem.goal
        self.allowed = math.sqrt(problem.goal.overall) * LOWER_ORDER ** np.arange(order)[::-1]

    def _by_channel(self, values: Samples) -> np.ndarray:
        return _energies(values, self.order).reshape(self.order, len(self.problem.peaks), -1).sum(2)

    @cached_property
    def _sizes(self) -> np.ndarray:
        """A plane has no curvature, so each is at least that of a faint bend across it all."""
        length = max(self.problem.targets.shape[:-1])
        return (
            self._by_channel(self.problem.targets)
            + (0.1 / float(length) ** np.arange(1, self.order + 1))[:, None] ** 2
        )

    def errors(self, field: Field) -> np.ndarray:
        """(orders, channels)"""
        problem, frame = self.problem, field.frame
        outputs = field.outputs(Grid.of(frame.description.shape), self.threads)
        shift, gain = (
            problem.in_outputs(frame.offset - problem.frame.offset),
            problem.in_outputs(frame.scale),
        )
        misses = Windowed(
            outputs.shape,
            np.dtype(float),
            outputs.axes,
            lambda b: shift + gain * outputs[b] - problem.targets[b],
        )
        return np.sqrt(self._by_channel(misses.held()) / self._sizes)

    def excesses(self, field: Field) -> np.ndarray:
        """For each channel, by what factor its squared errors are too large."""
        return np.square(self.errors(field) / self.allowed[:, None]).max(0)

    def figures(self, field: Field) -> tuple[dict[str, float], bool]:
        """For the report, and whether the goal is met."""
        errors = self.errors(field).max(1)
        return {
            key: float(f"{error:.3g}")
            for key, error in zip(DERIVATIVE_FIGURES, errors, strict=False)
        }, bool((errors <= self.allowed).all())
