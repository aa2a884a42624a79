"""Scoring and correcting a field that was fitted to samples."""

from dataclasses import dataclass
from typing import Any

from undula.config import FitOptions
from undula.fields.field import Field
from undula.fitting.corrections import correct
from undula.fitting.problem import Problem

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
        return correct(field, self.problem, self.options) if self.corrects else field

    def assess(self, field: Field) -> dict[str, Any]:
        scores = self.problem.assess(field, self.options.threads)
        return scores if self.problem.frame.placement is None else scores | {"ssim": None}
