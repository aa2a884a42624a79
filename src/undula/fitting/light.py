"""The default fit of linear light, made on a nearly logarithmic scale as it is seen."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from undula.config import FitOptions
from undula.fields.field import Field
from undula.fields.light import Light
from undula.fields.sampled import Interpolation
from undula.fields.series.model import Series
from undula.fitting.driver import Progress, choose_threads
from undula.fitting.problem import Problem
from undula.fitting.series.exact import exact_field
from undula.fitting.series.fit import SeriesFit
from undula.fitting.series.runner import ChunkRunner
from undula.fitting.statistics import Statistics
from undula.signals import Signal

DARKEST = 0.05
"""The share of the lit values below which errors are no longer relative."""
TRIES = 4


class LightFit:
    """It meets the default goal on both scales, or else fits the linear values as they are."""

    epochs, rounded = 0.0, True

    def __init__(self, problem: Problem, options: FitOptions) -> None:
        self.problem, self.options, self.start = problem.whole(), options, time.perf_counter()
        self.threads, statistics = choose_threads(options), self.problem.statistics
        lit = np.abs(some := statistics.samples[::3, ::3].astype(float))[some != 0]
        self.knee = float(np.quantile(lit, DARKEST)) if lit.size else 1.0
        values = np.arcsinh(statistics.samples.astype(float) / self.knee)
        if statistics.ordinary is not None:
            values[~statistics.ordinary] = np.nan
        description = replace(statistics.description, dtype="float64", metadata={})
        seen = Statistics.take(Signal(values, description), search=False)
        self._start(Problem.pose(seen, options, float))

    @staticmethod
    def suits(problem: Problem, options: FitOptions) -> bool:
        plain = options.default_goal and options.uses_series and not options.derivatives
        return plain and problem.bounds is None and problem.frame.description.is_light

    def _start(self, problem: Problem) -> None:
        self._fit = SeriesFit(problem, self.options, ChunkRunner(problem, self.threads))

    def run(self, progress: Progress) -> None:
        for attempt in range(TRIES):
            self._fit.run(progress)
            seen, excess = self._fit.problem, self.excess(self.field())
            if excess <= 1 or seen is self.problem:
                return
            assert seen.goal
            error = float(seen.errors_of(self._fit.field(), self.threads).mean()) / (1.2 * excess)
            tighter = replace(seen, goal=replace(seen.goal, overall=error), level=error)
            self._start(tighter if attempt < TRIES - 2 and error else self.problem)

    def field(self) -> Field:
        inner, frame = self._fit.field(), self.problem.frame
        if self._fit.problem is self.problem:
            return inner
        if not isinstance(inner.model, Series):  # The exact samples cost less than any series.
            return exact_field(self.problem, Interpolation.of(frame.description.shape, False))
        line = np.array([inner.frame.offset, inner.frame.scale])
        frame = replace(frame, offset=frame.offset * 0, scale=np.full_like(frame.scale, self.knee))
        return Field(frame, Light(inner.model, line))

    def excess(self, field: Field) -> float:
        assert self.problem.goal
        return self.problem.goal.excess(self.problem.errors_of(field, self.threads))

    def correct(self, field: Field) -> Field:
        return field

    def assess(self, field: Field) -> dict[str, Any]:
        return self.problem.assess(field, self.threads)
