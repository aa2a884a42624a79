"""The default fit: a cosine series whose step size just meets the goal, the bound or the size."""

import math
import time
from functools import partial

import numpy as np

from undula.config import FitOptions
from undula.fields.field import Field
from undula.fields.metrics import decibels
from undula.fields.series.model import Basis, Series
from undula.fields.summed import Sum
from undula.fitting.driver import Progress, Status, choose_threads
from undula.fitting.problem import Goal, Problem
from undula.fitting.series import bounds, exact
from undula.fitting.series.encoder import ChunkJob, Encoder, RunJobs, Targets
from undula.fitting.series.excerpts import Excerpts
from undula.fitting.series.local import ABOVE_NOISE, LocalGoal
from undula.fitting.series.steps import solve
from undula.fitting.sizing import check_size, file_size
from undula.signals import Grid
from undula.signals.windows import Windowed, is_large

ERROR_SLACK, SIZE_SLACK, LARGE_SLACK = 0.01, 0.006, 0.03
"""The share of the error or the size that may go unused. Each try at a large signal takes long."""
FINEST, COARSEST = 2.0**-21, 2.0**12
"""Of a step, where the signal spans 1. A coefficient is then still a number of 30 bits."""
LOCAL_COARSEST = 8.0
"""The default goal's largest step, over the error that it allows."""
RATION, FREE_TERMS, NO_MARGIN = 1.15, 2500, 1e4
"""The terms of 8-bit data with its quiet parts: this many times those without, and this many more.
The margin over the noise grows until they suffice. At the last, no step is made finer."""
NEARLY_EXACT = 0.9
"""In distances between two whole values: the step from which the exact samples may cost less."""


class SeriesFit:
    """It has nothing to train. With `networks`, the series takes what that field leaves."""

    epochs, rounded = 0.0, True

    def __init__(
        self, problem: Problem, options: FitOptions, run: RunJobs, networks: Field | None = None
    ) -> None:
        self.problem, self.options, self.run_jobs, self.networks = problem, options, run, networks
        self.threads, self.targets = choose_threads(options), problem.targets
        if networks:
            outputs = networks.outputs(Grid.of(networks.description.shape), self.threads)
            self.targets = Windowed(
                outputs.shape,
                np.dtype(float),
                outputs.axes,
                lambda b: problem.targets[b] - outputs[b],
            ).held()
        self.start, self._large = time.perf_counter(), is_large(self.targets.shape)
        self._excerpts, self._tries = Excerpts(self.targets), 0
        means = self._excerpts.means
        layout = self._excerpts.plain_layout()
        self._best = self._field(
            Series(Basis(layout, means, None, means * 0 + 1), [b""] * len(layout), 0)
        )
        self._psnr: float | None = None
        self._least = file_size(self._best, options)
        check_size(self._least, options)

    def field(self) -> Field:
        return self._best

    def run(self, progress: Progress) -> None:
        self._progress, size = progress, self.options.size
        found = self._meet() if self.problem.goal or self.problem.bounds is not None else None
        if found is None or (size and self._size(found) > size):
            found = self._fill(size or 0)
        self._best = found

    def _meet(self) -> Field:
        """The smallest field that meets the goal and the bounds."""
        problem, goal, limits = self.problem, self.problem.goal, self.problem.bounds
        series = self._for_goal(goal) if goal else None
        if goal and series is None:  # Then every value is brought within the goal's error.
            errors = problem.peaks * np.sqrt(np.minimum(goal.by_channel, goal.overall))
            limits = errors if limits is None else np.minimum(limits, errors)
        if limits is not None:
            if (steps := bounds.correction_steps(problem, limits)) is None:
                return exact.exact_field(problem)
            own = self._for_bounds(steps)
            if (
                goal
                and series
                and goal.excess(problem.errors_of(self._field(own), self.threads)) > 1
            ):
                own = bounds.Misses(problem, series, steps, self.threads).corrected()
            series = own
        assert series
        return self._exact(series, self._size(field := self._field(series)) - 1) or field

    def _fill(self, size: int) -> Field:
        """The best field of at most this size."""
        encoder = self._encoder(steps := self._excerpts.step_for_bytes(max(size - self._least, 1)))

        def attempt(steps: np.ndarray) -> tuple[Series, np.ndarray]:
            used = self._size(self._field(series := encoder.series(steps))) / size
            self._tried(series if used <= 1 else None)
            return series, np.array([used])

        slack = LARGE_SLACK if self._large else SIZE_SLACK
        series = solve(attempt, steps, (encoder.finest, COARSEST), -0.8, slack)
        return (self._exact(series, size) or self._field(series)) if series else self._best

    def _for_goal(self, goal: Goal) -> Series | None:
        """None if even the finest step misses it."""
        problem, description = self.problem, self.problem.frame.description
        apart = self._excerpts.mixing is None and not description.shares_scale
        parts = description.components // description.channels if apart else 1
        steps = self._excerpts.steps_for_error(problem.level, apart)[::parts]
        # Most of a photograph is quiet, and keeping all of that would double its size.
        rationed = goal.local and problem.samples.dtype.itemsize == 1
        encoder = self._encoder(steps, goal.local and not self.networks, problem.bounds is not None)

        def attempt(steps: np.ndarray, margin: float) -> tuple[Series, np.ndarray]:
            series = encoder.series(steps.repeat(parts), margin)
            self._tried(None if self.options.size else series)
            errors = problem.errors_of(self._field(series), self.threads)
            self._psnr = decibels(1, float(errors.mean()))
            return series, errors / goal.by_channel if apart else np.array([goal.excess(errors)])

        coarsest = LOCAL_COARSEST * math.sqrt(problem.level) if goal.local else COARSEST
        slack = LARGE_SLACK if self._large or goal.local else ERROR_SLACK
        tries = partial(attempt, margin=NO_MARGIN if rationed else ABOVE_NOISE)
        plain = solve(tries, steps, (encoder.finest, max(coarsest, encoder.finest)), 1.5, slack)
        if not (rationed and plain and encoder.job.local):
            return plain

        def ration(margins: np.ndarray) -> tuple[Series, np.ndarray]:
            series = encoder.series(plain.basis.steps, float(margins[0]))
            return series, np.array([series.count / (RATION * plain.count + FREE_TERMS)])

        found = solve(ration, np.full(1, 3 * ABOVE_NOISE), (ABOVE_NOISE, NO_MARGIN), -0.4, 0.05)
        kept = found and goal.excess(problem.errors_of(self._field(found), self.threads)) <= 1
        return found if kept else plain

    def _for_bounds(self, corrections: np.ndarray) -> Series:
        """With corrections of these steps."""
        varies = self.problem.frame.scale > 0
        apart, least = self._excerpts.mixing is None, corrections[varies].min(initial=1)
        steps = (corrections if apart else np.full(1, least)).clip(max=1)
        encoder = self._encoder(bounds.USUAL * steps, portable=True)
        tried: list[bounds.Misses] = []

        def attempt(factor: np.ndarray) -> tuple[bounds.Misses, np.ndarray]:
            series = encoder.series(np.maximum(factor * steps, encoder.finest))
            self._tried(None if self.options.size else series)
            tried[:] = [misses := bounds.Misses(self.problem, series, corrections, self.threads)]
            return misses, np.array([misses.count / (bounds.SPARSE * series.count + 16)])

        first = np.full(1, bounds.USUAL)
        found = [solve(attempt, first, (first / 8, first * 4), 4, 0.8) or tried[0]]
        if found[0].series.count > bounds.NOISY * self.targets.size:
            found.append(attempt(np.full(1, bounds.DENSE))[0])
        return min((each.corrected() for each in found), key=lambda s: self._size(self._field(s)))

    def _exact(self, series: Series, size: int) -> Field | None:
        """The smallest exact field of at most this size, if a quick look finds one."""
        problem, found = self.problem, []
        if self.networks:
            return None
        unit = problem.in_outputs(problem.frame.description.unit)
        if not series.corrections and (series.basis.steps < NEARLY_EXACT * unit).any():
            steps = bounds.correction_steps(problem, np.zeros(len(problem.peaks)))
            found += [] if steps is None else [self._field(self._for_bounds(steps))]
        if not self._large and exact.may_be_smaller(problem, size - self._least):
            found.append(exact.exact_field(problem))
        return min((f for f in found if self._size(f) <= size), key=self._size, default=None)

    def _encoder(self, steps: np.ndarray, local: bool = False, portable: bool = False) -> Encoder:
        """With the blocks that suit about these steps."""
        excerpts, problem, limits = self._excerpts, self.problem, self.problem.limits()
        finest = FINEST * max(float(limits.max()), 1)
        typical, goal = max(float(np.exp(np.log(steps).mean())), finest), None
        if local:
            units = problem.in_outputs(problem.frame.description.unit)
            goal = LocalGoal(problem.frame.description, units, finest)
            if problem.samples.dtype.itemsize > 1:
                cells = np.moveaxis(goal.cells(excerpts.values[:, 0], None), 1, -1)
                typical = min(typical, max(float(np.median(goal.steps(*cells))), finest))
        layout, clip = excerpts.layout(typical, portable), None if self.networks else limits
        job = ChunkJob(Basis(layout, excerpts.means, excerpts.mixing, steps, clip), typical, goal)
        return Encoder(
            Targets(self.targets, problem.ordinary), job, finest, self.threads, self.run_jobs
        )

    def _field(self, series: Series) -> Field:
        return Field(
            self.problem.frame, Sum(self.networks.model, series) if self.networks else series
        )

    def _size(self, field: Field) -> int:
        if isinstance(series := getattr(field.model, "series", field.model), Series):
            series.coded(self.threads)
        return file_size(field, self.options)

    def _tried(self, series: Series | None) -> None:
        """Ctrl-C keeps the last series that may be saved."""
        self._best, self._tries = self._field(series) if series else self._best, self._tries + 1
        self._progress(
            Status(1 - 0.6**self._tries, time.perf_counter() - self.start, 0, self._psnr)
        )
