"""The regularisation path, from a heavy weight to a light one, and where on it to stop.

It is half-quadratic splitting with momentum. Each step moves the estimate towards the measurements,
then shrinks it, by a threshold that falls from step to step. A twin follows the same path for
measurements with a random nudge, and how far it follows that nudge gives the degrees of freedom
(Ramani, Blu and Unser 2008). Those and the residual estimate the error, with no truth at hand.
"""

import math
import time
from typing import NamedTuple

import numpy as np

from undula.config.solving import SolveOptions
from undula.errors import UndulaError
from undula.fields.rendering import default_threads
from undula.fitting.driver import Progress, Status
from undula.fitting.inverse.data import DataTerm, dot, rms
from undula.fitting.inverse.noise import estimate_noise
from undula.fitting.inverse.prior import shrink
from undula.operators.base import without_extremes

RATIO, MOMENTUM, LINEAR_STEPS = 0.9, 0.8, 6
"""From one threshold to the next; on the shrunk estimate; of conjugate gradients in each step."""
SPREADS, JUMPS = 4, 24
"""The first threshold is at most so many times the spread, and the jump between neighbours."""
FLOOR, LEAST_FLOOR = 5e-4, 1e-7
"""The last threshold over what the first would be without extreme values, and over the first.
Only measurements without noise get there."""
NUDGE = 0.12
"""The nudge over the threshold, as the measurements see it."""
USUAL_END = 0.9
"""About the best threshold over the noise, as the measurements see it. It only paces the path."""
PATIENCE, RISE = 4, 0.03
"""A risk is past its least once so many steps have gone by, and it is higher by this share."""
SETTLING = 12
"""The steps in which the residual may still rise, as the first estimate is forgotten."""
LEVELS, LEVEL_SIZE = 6, 500
"""Into which measurements are sorted by value, and about the fewest in one."""
DOUBT = 20
"""A point with far more freedom than the best must win by more than the nudge's luck."""
INFLATION = 1.02
"""On the degrees of freedom, as cross-validation is erratic where nearly all are spent."""


class Point(NamedTuple):
    """On the path. The squared residual and the degrees of freedom are means by measurement."""

    step: int
    threshold: float
    residual: float
    freedom: float
    estimate: np.ndarray

    @property
    def noise(self) -> float:
        return math.sqrt(self.residual / max(1 - self.freedom, 1e-3))

    def cross_validation(self) -> float:
        """Generalised cross-validation, which needs no noise level."""
        left = 1 - INFLATION * self.freedom
        return self.residual / left**2 if left > 0 else math.inf

    def stein(self, noise: float) -> float:
        """Stein's unbiased estimate of the risk, plus the noise's variance."""
        return self.residual + 2 * noise**2 * self.freedom


def _first_threshold(rough: np.ndarray, support: np.ndarray) -> float:
    """Above any noise. A higher one would cut a smooth signal into steps, which then persist."""
    values = rough[:, support]
    spread = rms(values - values.mean(1, keepdims=True))
    jumps = (
        np.diff(rough, axis=axis, append=rough.take([-1], axis)) for axis in range(1, rough.ndim)
    )
    return max(min(SPREADS * spread, JUMPS * max(map(rms, jumps))), 4e-4 * rms(values)) or 1e-20


def _residual_and_freedom(
    predicted: np.ndarray, errors: np.ndarray, following: np.ndarray
) -> tuple[float, float]:
    """Noise may grow with the value, so each level's freedom is weighted by its own noise.

    That never lowers the freedom: a level that is fitted closely only seems to have less noise.
    """
    count = min(math.ceil(len(errors) / LEVEL_SIZE), LEVELS)
    levels = np.searchsorted(np.quantile(predicted, np.arange(1, count) / count), predicted)
    squares, freedoms = (
        np.bincount(levels, each) for each in (np.square(errors, dtype=float), following)
    )
    shares = freedoms / np.maximum(np.bincount(levels), 1)
    variances = squares / np.maximum(1 - shares, 0.1)
    weighted = variances @ shares / (variances.sum() or 1)
    return float(squares.sum()) / len(errors), float(max(weighted, following.mean()))


class Path:
    def __init__(self, data: DataTerm, options: SolveOptions, start: np.ndarray | None) -> None:
        self.data, self.options, self.began = data, options, time.perf_counter()
        self.threads, self.steps = options.threads or default_threads(), 0
        self.noise = options.noise or 0.0
        if options.noise is None:
            self.noise = estimate_noise(np.where(data.measured, data.values, np.nan))
        self._random = np.random.default_rng(options.seed)
        self._start = self._flat() if start is None else start
        self.pull = self._gain(self._start)
        """Towards the shrunk estimate. It is a measurement's mean squared sensitivity."""
        if not 0 < self.pull < math.inf:
            raise UndulaError(
                "The operator has no finite, nonzero gradient at the first estimate; "
                "give a start near the solution."
            )
        self.best: Point | None = None
        self._highest, self._least_stein = 0.0, math.inf

    def _signs(self, where: np.ndarray) -> np.ndarray:
        return (2 * self._random.integers(2, size=where.shape, dtype=np.int8) - 1) * where.astype(
            "f"
        )

    def _flat(self) -> np.ndarray:
        """For each component, the constant that explains the measurements best, if they see it."""
        data, flat = self.data, np.zeros(self.data.support.shape, np.float32)
        if not math.isfinite(self._gain(flat)):  # As of a logarithm or a root.
            flat += data.support
        for component, support in enumerate(data.support):
            predicted, jacobian, _ = data.linearise(flat)
            ones, left = np.zeros_like(flat), data.values - predicted
            ones[component] = support
            seen, rough = jacobian(ones), jacobian(self._signs(ones))
            if dot(seen, seen) > 0.1 * dot(rough, rough):
                moved = flat + ones * (dot(seen, left) / dot(seen, seen))
                flat = moved if rms(data.values - data.predict(moved)) < rms(left) else flat
        return flat

    def _gain(self, at: np.ndarray) -> float:
        *_, transpose = self.data.linearise(at)
        found = transpose(self._signs(self.data.measured))
        return dot(found, found) / self.data.count

    def _first(self, targets: np.ndarray) -> np.ndarray:
        """The estimate, the last two shrunk ones, and a running mean of those."""
        data, weak = self.data, self.pull / 100
        rough = data.approach(self._start, targets, self._start, weak, LINEAR_STEPS)
        rough = data.extend(rough[data.inside()])
        rough = data.approach(rough, targets, rough, weak, LINEAR_STEPS)
        return np.stack([rough] * 4)

    def _advance(self, state: np.ndarray, targets: np.ndarray, threshold: float) -> None:
        estimate, shrunk, before, mean = state
        anchor = shrunk + MOMENTUM * (shrunk - before)
        estimate[:] = self.data.approach(estimate, targets, anchor, self.pull, LINEAR_STEPS)
        before[:] = shrunk
        shrunk[:] = shrink(estimate, threshold, self.steps, self.threads) * self.data.support
        mean += (shrunk - mean) / min(self.steps + 1, 2)

    def run(self, progress: Progress, limit: float) -> None:
        """For at most `limit` seconds since it began."""
        data = self.data
        state, signs = self._first(data.values), self._signs(data.measured)
        self.pull = self._gain(state[0]) or self.pull
        gain, first = math.sqrt(self.pull), _first_threshold(state[0], data.support[0])
        usual = without_extremes(state[0].reshape(len(state[0]), -1)).reshape(state[0].shape)
        threshold, last = first, FLOOR * _first_threshold(usual, data.support[0])
        last = min(max(last, LEAST_FLOOR * first), FLOOR * first)
        twin = self._first(data.values + NUDGE * gain * threshold * signs)
        while threshold > last:
            stepped, nudge = time.perf_counter(), NUDGE * gain * threshold
            self._advance(state, data.values, threshold)
            self._advance(twin, data.values + nudge * signs, threshold)
            predicted = data.predict(state[3])
            following = signs * (data.predict(twin[3]) - predicted) / nudge
            parts = predicted, predicted - data.values, following
            residual, freedom = _residual_and_freedom(*(part[data.measured] for part in parts))
            point = Point(self.steps, threshold, residual, freedom, state[3].copy())
            self.steps += 1
            if self._is_past_best(point):
                return
            end = USUAL_END * float(np.fmin(self.noise, point.noise)) / gain
            end = min(max(end, last), RATIO**PATIENCE * threshold)
            now = time.perf_counter()
            done = math.log(threshold / first) / math.log(end / first)
            progress(Status(done, now - self.began, self.steps))
            if (affordable := (self.began + limit - now) / (now - stepped)) < 1:
                return
            ratio = min(RATIO, (end / threshold) ** (1 / affordable))
            threshold *= ratio
            twin = state + ratio * (twin - state)

    def _risk(self, point: Point) -> float:
        return point.cross_validation() if self.options.noise is None else point.stein(self.noise)

    def _is_past_best(self, point: Point) -> bool:
        """Keep the best point, and say whether the path has left it behind.

        Cross-validation can be flat at heavy weights. But the patches' noise is seldom too low, so
        no point is best before the one that Stein's estimate favours at that noise.
        """
        if not math.isfinite(point.residual + point.freedom):
            raise UndulaError("The operator gives values that are not finite; guard against that.")
        settling = point.residual > self._highest and point.step < SETTLING
        self._highest, stein = max(self._highest, point.residual), point.stein(self.noise)
        if not self.best or settling or stein < self._least_stein:
            self.best, self._least_stein = point, stein
        doubt = DOUBT * max(point.freedom - self.best.freedom, 0) ** 2 / math.sqrt(self.data.count)
        if (1 + doubt) * self._risk(point) < self._risk(self.best):
            self.best = point
        rose = self._risk(point) >= (1 + RISE) * self._risk(self.best)
        return rose and point.step >= max(self.best.step + PATIENCE, SETTLING)
