"""A signal made ready for any model: normalised, with its gaps filled and its goal fixed."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from undula.config import DEFAULT_PSNR, DEFAULT_SNR, FitOptions
from undula.errors import UndulaError
from undula.fields.alpha import AlphaPins
from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fitting.filling import filled
from undula.fitting.statistics import Statistics
from undula.signals import Grid
from undula.signals.metrics import decibels, differences
from undula.signals.windows import Samples, Windowed


@dataclass(frozen=True)
class Goal:
    """Limits on the mean squared error, in units of the squared peak."""

    overall: float
    by_channel: np.ndarray
    counts: np.ndarray | None = None
    """The values in each channel, which weigh its error in the overall one."""

    def excess(self, errors: np.ndarray) -> float:
        """By what factor the channels' errors are too large: at most 1 once the goal is met."""
        mean = float(np.average(errors, weights=self.counts))
        return max(mean / self.overall, float((errors / self.by_channel).max()))


@dataclass(frozen=True)
class Problem:
    statistics: Statistics
    frame: Frame
    targets: Samples
    """float32 (*axes, components): what the networks should put out, gaps filled."""
    goal: Goal | None
    level: float
    """The targets' mean squared error at about the goal, or at 40 dB without one."""
    bound: float | None
    """The most that any sample may be off."""

    @classmethod
    def pose(cls, statistics: Statistics, options: FitOptions) -> Self:
        description, peak, varies = (
            statistics.description,
            statistics.peak,
            statistics.high > statistics.low,
        )
        if not math.isfinite(peak):
            raise UndulaError("The values span more than a float64 can hold; scale them down.")
        psnr = options.psnr or DEFAULT_PSNR
        overall, by_channel = 10 ** (-psnr / 10), np.full(description.channels, np.inf)
        shape = (*description.shape, description.components)
        if options.default_goal and statistics.samples.dtype.itemsize > 1:
            variances = statistics.variances
            by_channel[variances > 0] = variances[variances > 0] * 10 ** (-DEFAULT_SNR / 10)
        # A channel with a stricter limit is magnified, so that one level of error suits them all.
        allowed = np.minimum(by_channel, overall)
        parts = description.components // description.channels
        shrink = np.sqrt(allowed / allowed.max()).repeat(parts)
        gains = (varies / shrink).astype(np.float32)
        targets = Windowed(
            shape, gains.dtype, len(shape) - 1, lambda b: statistics.normalised(b) * gains
        ).held()
        if (ordinary := statistics.ordinary) is not None:
            known = Windowed(
                shape,
                ordinary.dtype,
                len(shape) - 1,
                lambda b: statistics.by_component(ordinary[b]),
            )
            targets = filled(targets, known)

        pins = AlphaPins.of(statistics.samples, statistics.measured) if description.alpha else None
        frame = Frame(
            description, statistics.offset, peak * shrink * varies, pins, kept=statistics.kept
        )
        wanted = options.psnr is not None or options.default_goal
        goal = Goal(overall, by_channel, statistics.counts) if wanted else None
        bounds = options.error_bounds([peak] * description.channels)
        bound = None if options.max_error is None else min(bounds)
        return cls(statistics, frame, targets, goal, float(allowed.max()) / parts, bound)

    def whole(self) -> Self:
        """With its arrays in memory, however large."""
        arrays = {
            name: getattr(self.statistics, name) for name in ("samples", "present", "ordinary")
        }
        held: Any = {name: np.asarray(array) for name, array in arrays.items() if array is not None}
        statistics = replace(self.statistics, **held)
        return replace(self, statistics=statistics, targets=np.asarray(self.targets))

    @property
    def samples(self) -> Samples:
        return self.statistics.samples

    @property
    def measured(self) -> Samples:
        """bool (*axes): the samples with an ordinary value, or None for all."""
        return self.statistics.measured

    @property
    def ordinary(self) -> Samples:
        """bool (*axes, channels): the values that are fitted and scored, or None for all."""
        return self.statistics.ordinary

    @property
    def count(self) -> int:
        return self.statistics.count

    @property
    def peak(self) -> float:
        return self.statistics.peak

    def errors(self, rendered: Samples) -> np.ndarray:
        """Each channel's mean squared error on the ordinary values, over the squared peak."""
        return differences(self.samples, rendered, self.peak, self.ordinary).errors

    def render(self, field: Field, threads: int | None = None) -> Samples:
        """The field where the samples are, in their dtype and with its gaps filled."""
        return field.windows(Grid.of(field.description.shape), threads, fill_gaps=True).held()

    def errors_of(self, field: Field, threads: int | None = None) -> np.ndarray:
        return self.errors(self.render(field, threads))

    def assess(self, field: Field, threads: int | None = None) -> dict[str, Any]:
        """The field's quality, for its report."""
        figures, errors = self.statistics.score(self.render(field, threads))
        met = [self.goal.excess(errors) <= 1] if self.goal else []
        met += [] if self.bound is None else [figures["max_error"] <= self.bound]
        return figures | {"reached": all(met) if met else None, "filled": self.statistics.filled}

    def estimate_psnr(self, target_error: float) -> float | None:
        """From a mean squared error of the targets, for a progress bar."""
        gain = np.square(self.frame.scale / self.peak).sum() / self.frame.description.channels
        return decibels(1.0, target_error * float(gain))
