"""A signal made ready for any model: normalised, with its gaps filled and its goal fixed."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from undula.config import DEFAULT_PSNR, DEFAULT_SNR, FitOptions
from undula.errors import UndulaError
from undula.fields.alpha import AlphaPins
from undula.fields.field import Field, Frame
from undula.fitting.filling import filled
from undula.fitting.statistics import Statistics
from undula.signals import Grid, to_values
from undula.signals.metrics import decibels, differences
from undula.signals.windows import Block, Samples, Windowed, blocks


@dataclass(frozen=True)
class Goal:
    """Limits on the mean squared error, in units of the squared peak."""

    overall: float
    by_channel: np.ndarray

    def excess(self, errors: np.ndarray) -> float:
        """By what factor the channels' errors are too large: at most 1 once the goal is met."""
        return max(float(errors.mean()) / self.overall, float((errors / self.by_channel).max()))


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
        offset = statistics.low / 2 + statistics.high / 2

        def normalised(block: Block) -> np.ndarray:
            values = to_values(statistics.samples[block])
            if statistics.measured is not None:
                values[~statistics.measured[block]] = offset
            return ((values - offset) / peak).astype(np.float32)

        psnr = options.psnr or DEFAULT_PSNR
        overall, by_channel = 10 ** (-psnr / 10), np.full(description.channels, np.inf)
        shape = (*description.shape, description.components)
        if options.default_goal and statistics.samples.dtype.itemsize > 1:
            sums = (
                np.sum([_moments(normalised(block)) for block in blocks(shape)], 0)
                / statistics.count
            )
            variances = (sums[1] - sums[0] ** 2).reshape(description.channels, -1).sum(1)
            by_channel[variances > 0] = variances[variances > 0] * 10 ** (-DEFAULT_SNR / 10)
        # A channel with a stricter limit is magnified, so that one level of error suits them all.
        allowed = np.minimum(by_channel, overall)
        parts = description.components // description.channels
        shrink = np.sqrt(allowed / allowed.max()).repeat(parts)
        gains = (varies / shrink).astype(np.float32)
        targets = Windowed(
            shape, gains.dtype, len(shape) - 1, lambda b: normalised(b) * gains
        ).held()
        if statistics.measured is not None:
            targets = filled(targets, statistics.measured)

        pins = AlphaPins.of(statistics.samples, statistics.measured) if description.alpha else None
        frame = Frame(description, offset, peak * shrink * varies, pins)
        wanted = options.psnr is not None or options.default_goal
        goal = Goal(overall, by_channel) if wanted else None
        return cls(
            statistics, frame, targets, goal, float(allowed.max()) / parts, options.max_error
        )

    def whole(self) -> Self:
        """With its arrays in memory, however large."""
        measured = self.measured if self.measured is None else np.asarray(self.measured)
        statistics = replace(self.statistics, samples=np.asarray(self.samples), measured=measured)
        return replace(self, statistics=statistics, targets=np.asarray(self.targets))

    @property
    def samples(self) -> Samples:
        return self.statistics.samples

    @property
    def measured(self) -> Samples:
        return self.statistics.measured

    @property
    def count(self) -> int:
        return self.statistics.count

    @property
    def peak(self) -> float:
        return self.statistics.peak

    def errors(self, rendered: Samples) -> np.ndarray:
        """Each channel's mean squared error on the measured samples, over the squared peak."""
        return differences(self.samples, rendered, self.peak, self.measured).errors

    def render(self, field: Field, threads: int | None = None) -> Samples:
        """The field where the samples are, in their dtype."""
        return field.windows(Grid.of(field.description.shape), threads).held()

    def errors_of(self, field: Field, threads: int | None = None) -> np.ndarray:
        return self.errors(self.render(field, threads))

    def assess(self, field: Field, threads: int | None = None) -> dict[str, Any]:
        """The field's quality, for its report."""
        rendered = self.render(field, threads)
        errors, worst, ssim = differences(self.samples, rendered, self.peak, self.measured, True)
        met = [self.goal.excess(errors) <= 1] if self.goal else []
        met += [] if self.bound is None else [worst <= self.bound]
        return {
            "psnr": decibels(1.0, float(errors.mean())),
            "ssim": ssim,
            "max_error": worst,
            "reached": all(met) if met else None,
            "filled": math.prod(self.samples.shape[:-1]) - self.count,
        }

    def estimate_psnr(self, target_error: float) -> float | None:
        """From a mean squared error of the targets, for a progress bar."""
        gain = np.square(self.frame.scale / self.peak).sum() / self.frame.description.channels
        return decibels(1.0, target_error * float(gain))


def _moments(values: np.ndarray) -> np.ndarray:
    """Each component's sum and sum of squares."""
    flat = values.reshape(-1, values.shape[-1]).astype(np.float64)
    return np.stack([np.einsum("ij->j", flat), np.einsum("ij,ij->j", flat, flat)])
