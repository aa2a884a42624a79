"""The default fit: a cosine series whose step size just meets the goal, the bound or the size."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from undula.blas import one_blas_thread
from undula.config import FitOptions
from undula.fields.field import Field
from undula.fields.metrics import decibels
from undula.fields.sampled import Interpolation
from undula.fields.series.layout import LONGEST, LONGEST_LINE
from undula.fields.series.model import Basis, Series
from undula.fields.summed import Sum
from undula.fitting.driver import Progress, Status, choose_threads
from undula.fitting.problem import Goal, Problem
from undula.fitting.series import bounds, exact
from undula.fitting.series.derivatives import DerivativeGoal
from undula.fitting.series.encoder import ChunkJob, Encoder, RunJobs, Targets
from undula.fitting.series.excerpts import Excerpts
from undula.fitting.series.local import ABOVE_NOISE, LocalGoal
from undula.fitting.sizing import check_size, file_size
from undula.roots import secants
from undula.signals import Grid
from undula.signals.windows import Samples, is_large

ERROR_SLACK, SIZE_SLACK, LARGE_SLACK = 0.01, 0.006, 0.03
"""The share of the error or the size that may go unused. Each try at a large signal takes long."""
FINEST, COARSEST = 2.0**-29, 2.0**12
"""Of a step, over the largest coefficient that there can be: a number has 30 bits."""
LOCAL_COARSEST = 8.0
"""The default goal's largest step, over the error that it allows."""
WORST_ERROR = 4.0
"""In deep data under the default goal: the largest error, over the root mean square allowed."""
RATION, FREE_TERMS, NO_MARGIN = 1.15, 2500, 1e4
"""The terms of 8-bit data with its quiet parts: this many times those without, and this many more.
The margin over the noise grows until they suffice. At the last, no step is made finer."""
FINER_PER_ORDER = 30
"""About how many times finer a step must be for each order of derivatives."""
ROUNDED_SHARE, LIKE_ERROR = 0.8, 1.8
"""Rounded samples make a rougher function, so they must take at most this share of the bytes. Their
step is this many of a series' for the same error."""
NEARLY_EXACT = 0.7
"""In distances between two whole values: the step from which the exact samples may cost less."""


class SeriesFit:
    """It has nothing to train. With `networks`, the series takes what that field leaves."""

    epochs, rounded = 0.0, True

    def __init__(
        self, problem: Problem, options: FitOptions, run: RunJobs, networks: Field | None = None
    ) -> None:
        self.problem, self.options, self.run_jobs, self.networks = problem, options, run, networks
        self.start, self.threads = time.perf_counter(), choose_threads(options)
        self.targets = _residuals(problem, networks, self.threads) if networks else problem.targets
        order, shape = options.derivatives, problem.frame.description.shape
        self._derivatives = DerivativeGoal(problem, order, self.threads) if order else None
        self._interpolation = Interpolation.of(shape, bool(order))
        self._large, self._excerpts = is_large(self.targets.shape), Excerpts(self.targets)
        layout, means = self._excerpts.plain_layout(), self._excerpts.means
        flat = Series(Basis(layout, means, None, np.ones_like(means)), [b""] * len(layout), 0)
        self._best, self._status = self._field(flat), Status(0, 0, 0)
        self._least = file_size(self._best, options)
        check_size(self._least, options)

    def field(self) -> Field:
        return self._best

    @one_blas_thread()
    def run(self, progress: Progress) -> None:
        self._progress, size = progress, self.options.size
        found = self._meet() if self.problem.goal or self.problem.bounds is not None else None
        if found is None or (size and self._size(found) > size):
            found = self._fill(size or 0)
        self._best = found

    def excess(self, field: Field) -> float:
        return float(self._excesses(field).max())

    def correct(self, field: Field) -> Field:
        return field

    def assess(self, field: Field) -> dict[str, Any]:
        scores = self.problem.assess(field, self.threads)
        if self._derivatives:
            figures, met = self._derivatives.figures(field)
            scores |= figures | {"reached": scores["reached"] and met}
        return scores

    def _excesses(self, field: Field) -> np.ndarray:
        """By what factor each channel's squared errors are too large for the goal."""
        assert self.problem.goal
        errors = self.problem.errors_of(field, self.threads)
        self._status = self._status._replace(psnr=decibels(1, float(errors.mean())))
        found = self.problem.goal.excesses(errors)
        return np.maximum(found, self._derivatives.excesses(field)) if self._derivatives else found

    def _meet(self) -> Field:
        """The smallest field that meets the goal and the bounds."""
        problem, goal, limits = self.problem, self.problem.goal, self.problem.bounds
        series, steps = self._for_goal(goal) if goal else None, None
        if goal:
            errors = problem.peaks * np.sqrt(np.minimum(goal.by_channel, goal.overall))
            if series is None:  # Then every value is brought within the goal's error.
                limits = errors if limits is None else np.minimum(limits, errors)
            elif goal.local and not self.networks and problem.samples.dtype.itemsize > 1:
                series = self._within(series, WORST_ERROR * errors)
        if limits is not None:
            steps = bounds.correction_steps(problem, limits)
            if steps is None or (self._derivatives and series is None):
                return exact.exact_field(problem, self._interpolation)
            own = self._for_bounds(steps)
            if series and self.excess(self._field(own)) > 1:
                own = bounds.corrected(problem, series, steps, self.threads)
            series = own
        assert series
        field = self._exact(series, self._size(self._field(series)) - 1) or self._field(series)
        return self._rounded(series, steps, ROUNDED_SHARE * self._size(field)) or field

    def _within(self, series: Series, limits: np.ndarray) -> Series:
        """A mean lets errors gather at a jump or at an end, so those that do are corrected."""
        steps = bounds.correction_steps(self.problem, limits)
        if steps is None:
            return series
        return bounds.corrected(self.problem, series, steps, self.threads)

    def _fill(self, size: int) -> Field:
        """The best field of at most this size."""
        encoder = self._encoder(steps := self._excerpts.step_for_bytes(max(size - self._least, 1)))

        def attempt(steps: np.ndarray) -> tuple[Series, np.ndarray]:
            used = self._size(self._field(series := encoder.series(steps))) / size
            self._tried(series if used <= 1 else None)
            return series, np.array([used])

        slack = LARGE_SLACK if self._large else SIZE_SLACK
        series = secants(attempt, steps, (encoder.finest, COARSEST), -0.8, slack)
        if series is None:
            return self._best
        if found := self._exact(series, size):
            return found
        if series.basis.steps.max() < 1.001 * encoder.finest:
            series = self._refine(series, size, slack) or series
        return self._field(series)

    def _refine(self, series: Series, size: int, slack: float) -> Series | None:
        """With corrections that fill the size, where no finer step can."""

        def attempt(steps: np.ndarray) -> tuple[Series, np.ndarray]:
            steps = steps.repeat(series.components)
            finer = bounds.corrected(self.problem, series, steps, self.threads)
            return finer, np.array([self._size(self._field(finer)) / size])

        step = series.basis.steps[:1].astype(float)
        finest = np.maximum(step * 2.0**-27, 2.0**-52)  # A count too has 30 bits.
        return secants(attempt, step / 8, (finest, 8 * step), -0.1, slack)

    def _for_goal(self, goal: Goal, steps: np.ndarray | None = None) -> Series | None:
        """From these steps on, or else an estimate. None if even the finest misses the goal."""
        problem, description, guessed = self.problem, self.problem.frame.description, steps is None
        apart = self._excerpts.mixing is None and not description.shares_scale
        parts = description.components // description.channels if apart else description.components
        if steps is None:
            steps = self._excerpts.steps_for_error(problem.level, apart)[::parts]
            steps /= FINER_PER_ORDER ** (self.options.derivatives or 0)
        local = goal.local and not self.networks
        encoder = self._encoder(steps, local, problem.bounds is not None)
        # Most of a photograph is quiet, and keeping all of that would double its size.
        rationed = local and problem.samples.dtype.itemsize == 1

        def attempt(steps: np.ndarray) -> tuple[Series, np.ndarray]:
            series = encoder.series(steps.repeat(parts), NO_MARGIN if rationed else ABOVE_NOISE)
            excesses = self._excesses(self._field(series))
            self._tried(None if self.options.size else series)
            return series, excesses if apart else excesses.max(keepdims=True)

        coarsest = LOCAL_COARSEST * math.sqrt(problem.level) if local else COARSEST
        slack = 0.2 if self._derivatives else LARGE_SLACK if self._large or local else ERROR_SLACK
        found = secants(attempt, steps, (encoder.finest, max(coarsest, encoder.finest)), 1.5, slack)
        if found and guessed and self._derivatives:  # Other blocks may suit the true steps.
            again = self._for_goal(goal, found.basis.steps[::parts].astype(float)) or found
            return min(found, again, key=lambda series: self._size(self._field(series)))
        return self._ration(encoder, found) if found and rationed else found

    def _ration(self, encoder: Encoder, plain: Series) -> Series:
        """With as many quiet parts as its ration of terms allows."""

        def attempt(margins: np.ndarray) -> tuple[Series, np.ndarray]:
            series = encoder.series(plain.basis.steps, float(margins[0]))
            return series, np.array([series.count / (RATION * plain.count + FREE_TERMS)])

        found = secants(attempt, np.full(1, 3 * ABOVE_NOISE), (ABOVE_NOISE, NO_MARGIN), -0.4, 0.05)
        return found if found and self.excess(self._field(found)) <= 1 else plain

    def _for_bounds(self, corrections: np.ndarray) -> Series:
        """With corrections of these steps."""
        varies = self.problem.frame.scale > 0
        apart, least = self._excerpts.mixing is None, corrections[varies].min(initial=1)
        steps = (corrections if apart else np.full(1, least)).clip(max=1)
        encoder = self._encoder(bounds.USUAL * steps, portable=True)

        def attempt(factor: float) -> Series:
            series = encoder.series(np.maximum(factor * steps, encoder.finest))
            return bounds.corrected(self.problem, series, corrections, self.threads)

        best = attempt(bounds.USUAL)
        self._tried(None if self.options.size else best)
        for factor in bounds.coarser_factors(best, self.problem.samples.dtype.kind in "iu"):
            size = self._size(self._field(coarse := attempt(factor)))
            if size >= bounds.LEAST_GAIN * self._size(self._field(best)):
                break
            best = coarse
        return best

    def _exact(self, series: Series, size: int) -> Field | None:
        """The smallest exact field of at most this size, if a quick look finds one."""
        problem, found = self.problem, []
        if self.networks or self._derivatives:
            return None
        unit = problem.in_outputs(problem.frame.description.unit)
        if not series.corrections and (series.basis.steps < NEARLY_EXACT * unit).any():
            steps = bounds.correction_steps(problem, np.zeros(len(problem.peaks)))
            found += [] if steps is None else [self._field(self._for_bounds(steps))]
        if not self._large and exact.may_be_smaller(problem, size - self._least):
            found.append(exact.exact_field(problem, self._interpolation))
        return min((f for f in found if self._size(f) <= size), key=self._size, default=None)

    def _rounded(self, series: Series, widest: np.ndarray | None, size: float) -> Field | None:
        """The samples rounded to one step, if that serves as well in at most this size."""
        problem, goal = self.problem, self.problem.goal
        if self.networks or self._derivatives or self._large or size <= self._least:
            return None
        steps = np.full(series.components, math.sqrt(12 * problem.level) if goal else np.inf)
        if goal and goal.local:
            if problem.frame.description.shares_scale:  # A picture would show bands.
                return None
            steps = steps.clip(max=LIKE_ERROR * series.finest_step())
        if widest is not None:
            steps = np.minimum(steps, widest)
        for share in (1, 0.95, 0.57) if goal else (1,):  # The errors may all be half a step.
            field = exact.rounded_field(problem, share * steps, size - self._least)
            if field is None or self._size(field) > size:
                break
            if problem.assess(field, self.threads)["reached"]:
                return field
        return None

    def _encoder(self, steps: np.ndarray, local: bool = False, portable: bool = False) -> Encoder:
        """With the blocks that suit about these steps."""
        excerpts, problem, limits = self._excerpts, self.problem, self.problem.limits()
        finest = FINEST * max(float(limits.max()), 1)
        typical, goal = float(np.exp(np.log(steps).mean())), None
        if local:
            units = problem.in_outputs(problem.frame.description.unit)
            goal = LocalGoal(problem.frame.description, units, finest * 2**9)
            if problem.samples.dtype.itemsize > 1:
                cells = np.moveaxis(goal.cells(excerpts.values[:, 0], None), 1, -1)
                typical = min(typical, float(np.median(goal.steps(*cells))))
        # Derivatives need the ends' own waves, which the longest blocks lack, and no clipping.
        longest = LONGEST if self._derivatives else LONGEST_LINE
        layout = excerpts.layout(typical := max(typical, finest), longest, portable)
        clip = None if self.networks or self._derivatives else limits
        job = ChunkJob(Basis(layout, excerpts.means, excerpts.mixing, steps, clip), typical, goal)
        finest *= math.sqrt(
            math.prod(layout.lengths) * len(limits) ** (excerpts.mixing is not None)
        )
        return Encoder(
            Targets(self.targets, problem.ordinary, {}), job, finest, self.threads, self.run_jobs
        )

    def _field(self, series: Series) -> Field:
        series.interpolation, networks = self._interpolation, self.networks
        return Field(self.problem.frame, Sum(networks.model, series) if networks else series)

    def _size(self, field: Field) -> int:
        if isinstance(series := getattr(field.model, "series", field.model), Series):
            series.coded(self.threads)
        return file_size(field, self.options)

    def _tried(self, series: Series | None) -> None:
        """Ctrl-C keeps the last series that may be saved."""
        self._best = self._field(series) if series else self._best
        done, seconds = 0.4 + 0.6 * self._status.done, time.perf_counter() - self.start
        self._status = self._status._replace(done=done, seconds=seconds)
        self._progress(self._status)


def _residuals(problem: Problem, networks: Field, threads: int) -> Samples:
    outputs = networks.outputs(Grid.of(networks.description.shape), threads)
    left = replace(outputs, dtype=np.dtype(float), read=lambda b: problem.targets[b] - outputs[b])
    return left.held()
