"""A sampled signal, and what must be remembered to give it back as it came.

Inside Undula, samples always have the shape (*axes, channels). *Values* are the same samples as
real floats in the source's units, with a complex channel split into two: (*axes, components).
"""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from undula.errors import UndulaError
from undula.signals.limits import check_input_size
from undula.signals.metadata import FORMS, matches
from undula.signals.windows import Samples, blocks

KINDS = {"image", "video", "volume", "sound", "array", "shape"}
DTYPES = {
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
}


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

    def positions(self, axis: int, cut: slice = slice(None)) -> np.ndarray:
        return self.origin[axis] + self.step[axis] * np.arange(*cut.indices(self.shape[axis]))


@dataclass(frozen=True)
class Levels:
    """The values intercept + slope * k, for whole k from `low` to `high`.

    A scaled scan, 24-bit sound and a 10-bit photo hold fewer values than their dtype does.
    """

    low: int
    high: int
    slope: float = 1.0
    intercept: float = 0.0

    def nearest(self, values: np.ndarray) -> np.ndarray:
        """The k of the nearest level, as float64."""
        steps = (np.asarray(values, np.float64) - self.intercept) / self.slope
        return np.rint(steps).clip(float(self.low), float(self.high))

    def value(self, k: np.ndarray) -> np.ndarray:
        return np.asarray(k, np.float64) * self.slope + self.intercept


@dataclass(frozen=True)
class Description:
    """Everything about a signal but its samples. It is stored in the `.und` header."""

    kind: str
    """One of "image", "video", "volume", "sound", "array" and "shape"."""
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
    levels: Levels | None = None
    """The values that the source can hold, where they are fewer than those of `dtype`."""

    @property
    def components(self) -> int:
        """Real numbers a sample."""
        return self.channels * (2 if np.dtype(self.dtype).kind == "c" else 1)

    @property
    def fill_value(self) -> np.generic | None:
        """The number that the source declares to mean "not measured", if a sample can hold it."""
        fill, dtype = self.metadata.get("fill_value"), np.dtype(self.dtype)
        if fill is None or isinstance(fill, str) or dtype.kind == "b":
            return None
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            return dtype.type(fill) if limits.min <= fill <= limits.max and not fill % 1 else None
        return (
            self.cast(np.array([fill, 0.0]))[0]
            if dtype.kind == "c"
            else saturate(np.array([fill], float), dtype)[0]
        )

    @property
    def unit(self) -> float:
        """The distance between two values that the source can hold, or 0 if they are floats."""
        return abs(self.levels.slope) if self.levels else float(np.dtype(self.dtype).kind in "biu")

    @property
    def is_light(self) -> bool:
        return bool(self.metadata.get("light"))

    @property
    def shares_scale(self) -> bool:
        """Whether its channels are scored together, as the colours of a picture are."""
        bands = self.metadata.get("tiff", {}).get("photometric", "").startswith("minis")
        picture = self.kind in ("image", "video") and not bands
        return self.alpha or np.dtype(self.dtype).itemsize == 1 or picture

    def cast(self, values: np.ndarray) -> np.ndarray:
        """Round values (..., components) to the samples (..., channels) the source could hold."""
        dtype = np.dtype(self.dtype)
        if self.metadata.get("nonnegative"):
            values = np.maximum(values, 0)
        if self.levels:
            values = self.levels.value(self.levels.nearest(values))
        if dtype.kind == "c":
            parts = saturate(values, np.finfo(dtype).dtype)
            return np.ascontiguousarray(parts).view(dtype)
        return saturate(values, dtype)

    def spacing_on(self, grid: Grid) -> list[float] | None:
        """The distance between the samples of `grid` along each axis, if the source gave one."""
        if "spacing" not in self.metadata:
            return None
        return [float(a * b) for a, b in zip(self.metadata["spacing"], grid.step, strict=True)]

    def arrange(self, samples: np.ndarray) -> np.ndarray:
        """Put the channels back where the source had them."""
        if self.channel_axis is None:
            return samples[..., 0]
        return np.moveaxis(samples, -1, self.channel_axis)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Rebuild a description from an untrusted header, or raise `ValueError`."""
        given = {"alpha": False, "time_axes": (), "metadata": {}, "levels": None}
        given |= stored if isinstance(stored, dict) else {}

        def require(name: str, form: Any) -> Any:
            if name not in given or not matches(given[name], form):
                raise ValueError(f"the signal's {name} is missing or invalid")
            return given[name]

        shape = tuple(require("shape", [range(2**63)]))
        channels = require("channels", range(2**63))
        check_input_size(shape, channels, mapped=True)
        axes = len(shape)
        channel_axis = range(axes + 1) if given.get("channel_axis") is not None else {None}
        description = cls(
            kind=require("kind", KINDS),
            shape=shape,
            channels=channels,
            channel_axis=require("channel_axis", channel_axis),
            dtype=require("dtype", DTYPES),
            alpha=require("alpha", bool),
            time_axes=tuple(require("time_axes", [range(axes)])),
            metadata=require("metadata", dict),
            levels=None if given["levels"] is None else _levels_from_json(given["levels"]),
        )
        if description.channel_axis is None and channels > 1:
            raise ValueError("the signal has several channels but no channel axis")
        sized = {"spacing": (float,) * axes, "placement": ((float,) * axes,) * 2}
        # Entries that a later version adds are carried along unread.
        for name, form in (FORMS | sized).items():
            if name in description.metadata and not matches(description.metadata[name], form):
                raise ValueError(f"the signal's {name} metadata is invalid")
        if (slices := description.metadata.get("slices")) and shape[2:3] != (len(slices),):
            raise ValueError("the signal's slices metadata is invalid")
        return description


def _levels_from_json(stored: Any) -> Levels:
    whole = range(-(2**63), 2**64)
    form = {"low": whole, "high": whole, "slope": float, "intercept": float}
    complete = matches(stored, form) and len(stored) == len(form)
    if not complete or stored["slope"] == 0 or stored["low"] > stored["high"]:
        raise ValueError("the signal's levels are invalid")
    return Levels(**stored)


@dataclass(frozen=True)
class Signal:
    samples: Samples
    """(*axes, channels), in the source's dtype and units. NaN means "not measured"."""
    description: Description


def to_values(samples: np.ndarray) -> np.ndarray:
    """Samples (..., channels) as float64 values (..., components)."""
    if samples.dtype.kind == "c":
        return np.array(samples, np.complex128, order="C").view(np.float64)
    return samples.astype(np.float64)


def saturate(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The nearest numbers of a real `dtype`; those beyond its range become its extremes."""
    if dtype.kind == "b":
        return values > 0.5
    values = values.astype(np.result_type(values, np.float32), copy=False)
    if dtype.kind == "f":
        largest = min(float(np.finfo(dtype).max), float(np.finfo(values.dtype).max))
        return values.clip(-largest, largest).astype(dtype)
    limits = np.iinfo(dtype)
    if dtype.itemsize <= 2:
        return np.rint(values).clip(limits.min, limits.max).astype(dtype)
    # As a float, the largest wide integer rounds up to one that overflows, so clip below it.
    whole = np.rint(values, dtype=np.float64)
    below = whole.clip(limits.min, np.nextafter(float(limits.max), 0)).astype(dtype)
    return np.where(whole >= float(limits.max), dtype.type(limits.max), below)


def check_dtype(dtype: np.dtype, name: object) -> None:
    if dtype.name not in DTYPES:
        raise UndulaError(f"{name} holds {dtype}; give booleans or numbers of up to 64 bits.")


def check_samples(samples: Samples, name: object) -> None:
    """Refuse infinities, and a signal that was measured nowhere."""
    if samples.dtype.kind not in "fc":
        return
    measured = False
    for block in blocks(samples.shape):
        check_finite(part := samples[block], name)
        measured = measured or not np.isnan(part).all()
    if not measured:
        raise UndulaError(f"{name} has NaN at every sample; give at least one measured sample.")


def check_finite(samples: np.ndarray, name: object) -> None:
    if samples.dtype.kind in "fc" and np.isinf(samples).any():
        raise UndulaError(
            f"{name} holds infinite values; clip them, or set them to NaN for 'not measured'."
        )
