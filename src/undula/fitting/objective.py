"""Scoring and correcting a field that was fitted to samples."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from undula.config import FitOptions
from undula.fields.field import Field
from undula.fitting.driver import choose_threads
from undula.fitting.problem import Problem
from undula.fitting.series.fit import SeriesFit
from undula.fitting.series.runner import ChunkRunner

NO_GOAL = 1e-100
"""A mean squared error that only an exact field reaches."""


@dataclass(frozen=True)
class SampleScorer:
    problem: Problem
    options: FitOptions
    corrects: bool = True

    def excess(self, field: Field) -> float:
        problem = self.problem
        errors = problem.errors_of(field, self.options.threads)
        return problem.goal.excess(errors) if problem.goal else float(errors.mean()) / NO_GOAL

    def correct(self, field: Field) -> Field:
        """Networks that only a budget steered get a series, if they miss the default goal."""
        problem, options = self.problem, self.options
        if not self.corrects:
            return field
        if not options.uses_series or problem.goal or problem.bounds is not None or options.size:
            from undula.fitting.corrections import correct

            return correct(field, problem, options)
        plain = replace(options, time=None, epochs=None)
        usual, threads = Problem.pose(problem.statistics, plain), choose_threads(options)
        assert usual.goal
        if usual.goal.excess(problem.errors_of(field, threads)) <= 1:
            return field
        shares = np.divide(
            usual.frame.scale,
            problem.frame.scale,
            where=problem.frame.scale > 0,
            out=usual.frame.scale * 0 + 1,
        )
        problem = replace(problem, goal=usual.goal, level=usual.level * float(shares.min()) ** 2)
        fit = SeriesFit(problem, plain, ChunkRunner(problem, threads), field)
        fit.run(lambda _: None)
        return fit.field()

    def assess(self, field: Field) -> dict[str, Any]:
        scores = self.problem.assess(field, self.options.threads)
        return scores if self.problem.frame.placement is None else scores | {"ssim": None}
