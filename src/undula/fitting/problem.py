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
from undula.fields.metrics import decibels, differences
from undula.fitting.statistics import Statistics
from undula.signals import Grid
from undula.signals.windows import Block, Samples, Windowed


@dataclass(frozen=True)
class Goal:
    """Limits on the mean squared error, in units of each channel's squared peak."""

    overall: float
    by_channel: np.ndarray
    counts: np.ndarray | None = None
    """The values in each channel, which weigh its error in the overall one."""
    local: bool = False
    """Whether quiet parts must be kept too."""

    def excesses(self, errors: np.ndarray) -> np.ndarray:
        """By what factor each channel's error is too large: at most 1 once the goal is met."""
        own = errors / self.by_channel
        if (self.by_channel <= self.overall).all():
            return own
        return np.maximum(own, np.average(errors, weights=self.counts) / self.overall)

    def excess(self, errors: np.ndarray) -> float:
        return float(self.excesses(errors).max())


@dataclass(frozen=True)
class Problem:
    statistics: Statistics
    frame: Frame
    targets: Samples
    """(*axes, components): what the model should put out, gaps filled."""
    goal: Goal | None
    level: float
    """The targets' mean squared error at about the goal, or at 40 dB without one."""
    bounds: np.ndarray | None
    """The most that a value of each channel may be off."""

    @classmethod
    def pose(cls, statistics: Statistics, options: FitOptions, dtype: type = np.float32) -> Self:
        description, peaks = statistics.description, statistics.peaks
        if not np.isfinite(peaks).all():
            raise UndulaError("The values span more than a float64 can hold; scale them down.")
        overall = 10 ** (-(options.psnr or DEFAULT_PSNR) / 10)
        by_channel = np.full(description.channels, np.inf if description.shares_scale else overall)
        if options.default_goal and statistics.samples.dtype.itemsize > 1:
            own = statistics.variances * 10 ** (-DEFAULT_SNR / 10)
            by_channel = np.minimum(by_channel, np.where(own > 0, own, np.inf))
        bounds, allowed = None, np.minimum(by_channel, overall)
        ranges = statistics.high - statistics.low
        if options.max_error is not None:
            spans = ranges if len(ranges) == len(peaks) else peaks
            bounds = np.array(options.error_bounds(spans.tolist()))
        # A channel with a stricter limit is magnified, so that one level of error suits them all.
        shrink = np.sqrt(allowed / allowed.max())
        if bounds is not None and bounds.all() and not options.psnr:
            shrink = (shares := (bounds / peaks).clip(2.0**-16, 1)) / shares.max()
        scale, shape = statistics.by_component(peaks * shrink), (*description.shape, len(ranges))
        gains = (ranges > 0) / statistics.by_component(shrink)

        def read(block: Block) -> np.ndarray:
            values = statistics.normalised(block)
            return np.asarray(
                values if (gains == 1).all() else values * gains,
                dtype,
                "K" if dtype is float else "C",
            )

        targets = Windowed(shape, np.dtype(dtype), len(shape) - 1, read).held()
        if (ordinary := statistics.ordinary) is not None:
            from undula.fitting.filling import filled  # SciPy is slow to import.

            known = Windowed(
                shape,
                ordinary.dtype,
                len(shape) - 1,
                lambda b: statistics.by_component(ordinary[b]),
            )
            targets = filled(targets, known)

        pins = AlphaPins.of(statistics.samples, statistics.measured) if description.alpha else None
        frame = Frame(
            description, statistics.offset, scale * (ranges > 0), pins, kept=statistics.kept
        )
        wanted = options.psnr or options.derivatives or options.default_goal
        local = options.default_goal and not options.derivatives
        goal = Goal(overall, by_channel, statistics.counts, local) if wanted else None
        return cls(
            statistics,
            frame,
            targets,
            goal,
            float(allowed.max()) * len(peaks) / len(ranges),
            bounds,
        )

    def in_outputs(self, distances: np.ndarray | float) -> np.ndarray:
        """From the source's units to each component's. A constant one has none."""
        return distances / np.where(self.frame.scale, self.frame.scale, np.inf)

    def limits(self) -> np.ndarray:
        """The magnitude of the outputs beyond which each component leaves the source's range."""
        frame, low, high = self.frame, self.statistics.low, self.statistics.high
        limits = self.in_outputs(high / 2 - low / 2)
        beyond = (frame.offset - frame.scale * limits < low) | (
            frame.offset + frame.scale * limits > high
        )
        return (limits - beyond * self.in_outputs(4 * np.spacing(np.maximum(-low, high)))).clip(0)

    def widest_steps(self, bounds: np.ndarray) -> np.ndarray:
        """For each component, in the source's units: rounding to it keeps the bounds.

        It is not positive where the source's own rounding takes all of that room.
        """
        statistics, dtype = self.statistics, self.samples.dtype
        bounds = statistics.by_component(np.minimum(bounds, 2 * statistics.peaks))
        if unit := self.frame.description.unit:
            return (2 * np.floor(bounds / unit) + 1) * unit * (1 - 2**-12)
        rounding = float(np.finfo(dtype).eps) * np.maximum(-statistics.low, statistics.high)
        rounding += float(np.finfo(dtype).smallest_subnormal)
        return 2 * bounds / math.sqrt(2 if dtype.kind == "c" else 1) * (1 - 2**-12) - rounding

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
    def peaks(self) -> np.ndarray:
        return self.statistics.peaks

    def errors(self, rendered: Samples) -> np.ndarray:
        """Each channel's mean squared error on the ordinary values, over the squared peak."""
        return differences(self.samples, rendered, self.peaks, self.ordinary).errors

    def render(self, field: Field, threads: int | None = None) -> Samples:
        """The field where the samples are, in their dtype and with its gaps filled."""
        return field.windows(Grid.of(field.description.shape), threads, fill_gaps=True).held()

    def errors_of(self, field: Field, threads: int | None = None) -> np.ndarray:
        return self.errors(self.render(field, threads))

    def assess(self, field: Field, threads: int | None = None) -> dict[str, Any]:
        """The field's quality, for its report."""
        figures, found = self.statistics.score(self.render(field, threads))
        met = [self.goal.excess(found.errors) <= 1] if self.goal else []
        met += [] if self.bounds is None else [bool((found.worst <= self.bounds).all())]
        return figures | {"reached": all(met) if met else None, "filled": self.statistics.filled}

    def estimate_psnr(self, target_error: float) -> float | None:
        """From a mean squared error of the targets, for a progress bar."""
        gain = np.square(self.frame.scale / self.statistics.by_component(self.peaks)).sum()
        return decibels(1.0, target_error * float(gain) / len(self.peaks))
