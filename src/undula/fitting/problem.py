"""A signal made ready for any model: normalised, with its gaps filled and its goal fixed."""

import hashlib
import json
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from undula.errors import UndulaError
from undula.evaluation.metrics import channel_errors, decibels, peak_of, slabs, ssim
from undula.fields.alpha import AlphaPins
from undula.fields.field import Field, Frame
from undula.fitting.filling import fill
from undula.fitting.options import DEFAULT_PSNR, DEFAULT_SNR, FitOptions
from undula.signals import Grid, Signal, to_values
from undula.signals.signal import check_samples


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
    samples: np.ndarray
    """The source's, with zeros where nothing was measured."""
    measured: np.ndarray | None
    """bool (*axes), or None if every sample was."""
    frame: Frame
    targets: np.ndarray
    """float32 (*axes, components): what the networks should put out, gaps filled."""
    peak: float
    goal: Goal | None
    level: float
    """The targets' mean squared error at about the goal, or at 40 dB without one."""

    @classmethod
    def pose(cls, signal: Signal, options: FitOptions, mask: np.ndarray | None = None) -> Self:
        description = signal.description
        samples, measured = _without_gaps(signal, mask)
        complete = bool(measured.all())
        known = samples.reshape(-1, description.channels) if complete else samples[measured]
        peak = peak_of(known) or 1.0
        low, high = (to_values(extreme) for extreme in _extremes(known))
        offset = low / 2 + high / 2
        if not math.isfinite(peak):
            raise UndulaError("The values span more than a float64 can hold; scale them down.")
        targets = np.empty((*description.shape, description.components), np.float32)
        for slab in slabs(samples):
            gaps = ~measured[slab, ..., None]
            targets[slab] = (np.where(gaps, offset, to_values(samples[slab])) - offset) / peak

        psnr = options.psnr or DEFAULT_PSNR
        overall, by_channel = 10 ** (-psnr / 10), np.full(description.channels, np.inf)
        if options.default_goal and samples.itemsize > 1:
            variances = targets[measured].var(0, dtype=np.float64)
            variances = variances.reshape(description.channels, -1).sum(1)
            by_channel[variances > 0] = variances[variances > 0] * 10 ** (-DEFAULT_SNR / 10)
        # A channel with a stricter limit is magnified, so that one level of error suits them all.
        allowed = np.minimum(by_channel, overall)
        parts = description.components // description.channels
        shrink = np.sqrt(allowed / allowed.max()).repeat(parts)
        targets *= ((high > low) / shrink).astype(np.float32)
        if not complete:
            targets = fill(targets, measured)

        pins = AlphaPins.of(samples[..., -1], measured) if description.alpha else None
        frame = Frame(description, offset, peak * shrink * (high > low), pins)
        wanted = options.psnr is not None or options.default_goal
        goal = Goal(overall, by_channel) if wanted else None
        level = float(allowed.max()) / parts
        return cls(samples, None if complete else measured, frame, targets, peak, goal, level)

    @property
    def count(self) -> int:
        """How many samples were measured."""
        return self.samples[..., 0].size if self.measured is None else int(self.measured.sum())

    def errors(self, rendered: np.ndarray) -> np.ndarray:
        """Each channel's mean squared error on the measured samples, over the squared peak."""
        return channel_errors(self.samples, rendered, self.peak, self.measured)

    def render(self, field: Field, threads: int | None = None) -> np.ndarray:
        """The field where the samples are, in their dtype."""
        return field.sample(Grid.of(field.description.shape), threads)

    def assess(self, field: Field, threads: int | None = None) -> dict[str, Any]:
        """The field's quality, for its report."""
        rendered = self.render(field, threads)
        errors = self.errors(rendered)
        return {
            "psnr": decibels(1.0, float(errors.mean())),
            "ssim": ssim(self.samples, rendered, self.peak, self.measured),
            "reached": self.goal and self.goal.excess(errors) <= 1,
            "filled": self.samples[..., 0].size - self.count,
        }

    def estimate_psnr(self, target_error: float) -> float | None:
        """From a mean squared error of the targets, for a progress bar."""
        gain = np.square(self.frame.scale / self.peak).sum() / self.frame.description.channels
        return decibels(1.0, target_error * float(gain))


def fingerprint(signal: Signal, mask: np.ndarray | None) -> str:
    """Names a fit's input. Values that were not measured have no part in it."""
    digest = hashlib.sha256(json.dumps(signal.description.to_json(), sort_keys=True).encode())
    for array in _without_gaps(signal, mask):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]


def _without_gaps(signal: Signal, mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The samples with zeros where nothing was measured, and where something was."""
    measured = ~np.isnan(signal.samples).any(-1) & (True if mask is None else mask)
    if not measured.any():
        raise UndulaError("Every sample is masked or NaN; leave some to fit.")
    samples = signal.samples.copy()
    samples[~measured] = 0
    check_samples(samples, "The signal")
    return samples, measured


def _extremes(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if samples.dtype.kind == "c":
        samples = to_values(samples)
    return samples.min(0), samples.max(0)
