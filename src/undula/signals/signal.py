"""A sampled signal, and what must be remembered to give it back as it came.

Inside Undula, samples always have the shape (*axes, channels). *Values* are the same samples as
real floats in the source's units, with a complex channel split into two: (*axes, components).
"""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Grid:
    """Evenly spaced positions, in the source's index coordinates: origin + step * index."""

    shape: tuple[int, ...]
    origin: tuple[float, ...]
    step: tuple[float, ...]

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> Self:
        """The source's own sample positions."""
        return cls(shape, (0.0,) * len(shape), (1.0,) * len(shape))

    def positions(self, axis: int) -> np.ndarray:
        return self.origin[axis] + self.step[axis] * np.arange(self.shape[axis])


@dataclass(frozen=True)
class Description:
    """Everything about a signal but its samples. It is stored in the `.und` header."""

    kind: str
    """One of "image", "volume", "sound" and "array"."""
    shape: tuple[int, ...]
    """Samples along each axis, without the channels."""
    channels: int
    channel_axis: int | None
    """Where the source's array has its channels, counted from 0, or None if it has no such axis."""
    dtype: str
    alpha: bool = False
    """Whether the last channel is opacity."""
    time_axes: tuple[int, ...] = ()
    """Axes that a scale leaves alone."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """What the writers need, as JSON values: a colour profile, an affine, a sample rate."""

    @property
    def components(self) -> int:
        """Real numbers a sample."""
        return self.channels * (2 if np.dtype(self.dtype).kind == "c" else 1)

    def cast(self, values: np.ndarray) -> np.ndarray:
        """Round values (..., components) to the samples (..., channels) the source could hold."""
        dtype = np.dtype(self.dtype)
        if dtype.kind == "c":
            return (values[..., 0::2] + 1j * values[..., 1::2]).astype(dtype)
        if dtype.kind == "b":
            return values > 0.5
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            return np.rint(values).clip(limits.min, limits.max).astype(dtype)
        return values.astype(dtype)

    def arrange(self, samples: np.ndarray) -> np.ndarray:
        """Put the channels back where the source had them."""
        if self.channel_axis is None:
            return samples[..., 0]
        return np.moveaxis(samples, -1, self.channel_axis)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        tuples = {name: tuple(stored[name]) for name in ("shape", "time_axes")}
        return cls(**stored | tuples)


@dataclass(frozen=True)
class Signal:
    samples: np.ndarray
    """(*axes, channels), in the source's dtype and units. NaN means "not measured"."""
    description: Description


def to_values(samples: np.ndarray) -> np.ndarray:
    """Samples (..., channels) as float64 values (..., components)."""
    if samples.dtype.kind == "c":
        return np.ascontiguousarray(samples, np.complex128).view(np.float64)
    return samples.astype(np.float64)
