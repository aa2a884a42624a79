"""A first look at a signal: its gaps, its extreme values, the range of the rest, and its name."""

import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from undula.errors import UndulaError
from undula.fields.kept import FILL, MASKED, MISSING, ORDINARY, OUTLIER, UNWANTED, KeptValues
from undula.fields.metrics import Differences, decibels, differences, peak_of
from undula.signals import Description, Signal, to_values
from undula.signals.extremes import Extremes, find_extremes, is_highlight
from undula.signals.signal import check_finite
from undula.signals.windows import Block, Samples, Windowed, blocks

SUBSAMPLE = 1 << 14
"""Samples in which extreme values are first looked for."""


@dataclass(frozen=True)
class Statistics:
    """A value is *present* unless it is missing or masked, and *ordinary* unless also extreme."""

    description: Description
    samples: Samples
    """The source's, with zeros where a value is not present."""
    present: Samples
    ordinary: Samples
    """bool (*axes, channels), or None if every value is."""
    kept: KeptValues | None
    """The markers of missing values, and the extreme values."""
    count: int
    """The samples that have an ordinary value."""
    counts: np.ndarray
    """The ordinary values of each channel."""
    filled: int
    """The samples that lack a value."""
    low: np.ndarray
    high: np.ndarray
    """Of each component's ordinary values."""
    peaks: np.ndarray
    """Of each channel."""
    fingerprint: str
    """Names a fit's input. Values that the user's mask hides have no part in it."""

    @classmethod
    def take(
        cls,
        signal: Signal,
        mask: np.ndarray | None = None,
        outliers: bool = True,
        search: bool = True,
    ) -> Self:
        """`mask` is (*axes), and false where the field should fill in.

        Without `search`, no value is extreme. Without `outliers`, only fill values are.
        """
        description, shape = signal.description, signal.samples.shape
        source = _Source(signal, mask)
        digest = hashlib.sha256(json.dumps(description.to_json(), sort_keys=True).encode())
        tally, some, rng = _Tally(description), [], np.random.default_rng(0)
        for block in blocks(shape):
            part, kinds = source.read(block)
            if kinds is not None:
                digest.update(np.ascontiguousarray(kinds).data)
            check_finite(part := np.ascontiguousarray(_zeroed(part, kinds)), "The signal")
            digest.update(part.data)
            tally.add(part, kinds)
            rows = math.prod(part.shape[:-1])
            wanted = SUBSAMPLE * rows // math.prod(shape[:-1])
            picks = rng.integers(rows, size=wanted + 1) if wanted < rows else np.arange(rows)
            at = np.unravel_index(picks, part.shape[:-1])
            some.append(np.ma.array(part[at].real, mask=kinds is not None and kinds[at] > 0))
        if not tally.count:
            raise UndulaError("Every sample is masked or NaN; leave some to fit.")

        def windowed(read: Any, dtype: Any = bool) -> Samples:
            return Windowed(shape, np.dtype(dtype), len(shape) - 1, read).held()

        filled, gaps = tally.incomplete, source
        samples = windowed(lambda block: _zeroed(*gaps.read(block)), description.dtype)
        ordinary = present = windowed(gaps.ordinary) if filled else None
        extremes = _extremes(gaps, np.ma.concatenate(some), tally) if search else {}
        if not outliers:
            extremes = {channel: Extremes(found.fills) for channel, found in extremes.items()}
        if extremes:
            source, tally = _Source(signal, mask, extremes), _Tally(description)
            ordinary = windowed(source.ordinary)

        def parts() -> Iterator[tuple[Block, np.ndarray, np.ndarray]]:
            for block in blocks(shape):
                part, kinds = source.read(block)
                if extremes:
                    tally.add(part, kinds)
                if kinds is not None:
                    yield block, part, kinds

        kept = None if ordinary is None else KeptValues.of(description, parts())
        counted = tally.count, tally.counts, filled, *tally.range()
        return cls(description, samples, present, ordinary, kept, *counted, digest.hexdigest()[:24])

    @cached_property
    def measured(self) -> Samples:
        """bool (*axes): whether a sample has an ordinary value. None if every sample has."""
        shape, ordinary = self.description.shape, self.ordinary
        if self.count == math.prod(shape):
            return None
        return Windowed(shape, np.dtype(bool), len(shape), lambda b: ordinary[b].any(-1)).held()

    @property
    def offset(self) -> np.ndarray:
        """The middle of each component's range."""
        return self.low / 2 + self.high / 2

    def normalised(self, block: Block) -> np.ndarray:
        """float64 (values - offset) / peak, and zero where a value is not ordinary."""
        samples = self.samples[block]
        values = np.moveaxis(to_values(samples) if samples.dtype.kind == "c" else samples, -1, 0)
        # Each component lies in one piece, as NumPy is slow along a sample's few values.
        values = np.moveaxis(values.astype(float, order="C"), 0, -1)
        values -= self.offset
        values /= self.by_component(self.peaks)
        if self.ordinary is not None:
            np.copyto(values, 0, where=~self.by_component(self.ordinary[block]))
        return values

    def by_component(self, by_channel: np.ndarray) -> np.ndarray:
        parts = self.description.components // self.description.channels
        return by_channel if parts == 1 else by_channel.repeat(parts, -1)

    @cached_property
    def variances(self) -> np.ndarray:
        """Of each channel's ordinary values, over the squared peak."""
        sums = np.zeros((2, self.description.components))
        for block in blocks(self.samples.shape):
            flat = self.normalised(block).reshape(-1, sums.shape[1])
            sums += np.einsum("ij->j", flat), np.einsum("ij,ij->j", flat, flat)
        mean, square = sums / self.by_component(self.counts).clip(1)
        return (square - mean**2).reshape(self.description.channels, -1).sum(1)

    def score(self, other: Samples) -> tuple[dict[str, Any], Differences]:
        """Figures for a report, and each channel's errors, over the ordinary values."""
        found = differences(self.samples, other, self.peaks, self.ordinary, structure=True)
        psnr, worst = decibels(1.0, found.mean), float(found.worst.max())
        return {"psnr": psnr, "ssim": found.ssim, "max_error": worst}, found


@dataclass(frozen=True)
class _Source:
    signal: Signal
    mask: np.ndarray | None
    extremes: dict[int, Extremes] | None = None

    def read(self, block: Block) -> tuple[np.ndarray, np.ndarray | None]:
        """A block's samples, and each value's kind, or None if all are plainly ordinary."""
        description, given = self.signal.description, self.signal.samples[block]
        part = np.asarray(given, description.dtype)
        tests: list[tuple[int, Any, Any]] = []
        for channel, (fills, low, high) in (self.extremes or {}).items():
            plane = part[..., channel].real
            tests += [(OUTLIER, channel, (plane < np.float64(low)) | (plane > np.float64(high)))]
            tests += [
                (OUTLIER if is_highlight(fill, description) else FILL, channel, plane == fill)
                for fill in fills
            ]
        if part.dtype.kind in "fc":
            tests.append((MISSING, slice(None), np.isnan(part)))
        if description.fill_value is not None:
            tests.append((MISSING, slice(None), part == description.fill_value))
        for fill in description.metadata.get("missing_values", ()):
            tests.append((MISSING, slice(None), part == fill))
        if valid := description.metadata.get("valid_range"):
            tests.append((MISSING, slice(None), (part < valid[0]) | (part > valid[1])))
        tests.append((MASKED, slice(None), np.ma.getmask(given)))
        if self.mask is not None:
            tests.append((UNWANTED, slice(None), ~self.mask[block][..., None]))
        if not (tests := [test for test in tests if test[2].any()]):
            return part, None
        kinds = np.zeros(part.shape, np.uint8)
        for kind, channels, where in tests:
            np.copyto(kinds[..., channels], kind, where=where)
        return part, kinds

    def ordinary(self, block: Block) -> np.ndarray:
        part, kinds = self.read(block)
        return np.ones(part.shape, bool) if kinds is None else kinds == ORDINARY

    def planes(self, channel: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for block in blocks(self.signal.samples.shape):
            part, kinds = self.read(block)
            plane = part[..., channel].real
            yield plane, np.True_ if kinds is None else kinds[..., channel] == ORDINARY  # type: ignore[misc]


class _Tally:
    """Counts and ranges of the ordinary values."""

    def __init__(self, description: Description) -> None:
        self.description, self.count, self.incomplete = description, 0, 0
        self.magnitudes = np.zeros(description.channels)
        self.counts = np.zeros(description.channels, np.int64)
        self.ends: list[list[Any]] = [[] for _ in range(description.components)]

    def add(self, part: np.ndarray, kinds: np.ndarray | None) -> None:
        planes = part.reshape(-1, part.shape[-1]).T
        known = None if kinds is None else (kinds.reshape(-1, len(planes)).T == ORDINARY).copy()
        self.count += planes.shape[1] if known is None else int(known.any(0).sum())
        self.incomplete += 0 if known is None else int((~known.all(0)).sum())
        for channel, plane in enumerate(planes):
            plane = np.ascontiguousarray(plane if known is None else plane[known[channel]])
            self.counts[channel] += len(plane)
            parts = [plane] * (len(plane) > 0)
            if parts and plane.dtype.kind == "c":
                parts = [plane.real, plane.imag]
                self.magnitudes[channel] = max(self.magnitudes[channel], np.abs(plane).max())
            for number, values in enumerate(parts, channel * len(parts)):
                self.ends[number] += [values.min(), values.max()]

    def range(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each component's least and greatest value, and each channel's peak."""
        every = np.array([end for ends in self.ends for end in ends])
        low, high = np.array([[f(e or every[:1]) for e in self.ends] for f in (min, max)], float)
        overall = float(self.magnitudes.max()) or peak_of(every) or 1
        with np.errstate(over="ignore"):
            own = high - low if len(low) == len(self.magnitudes) else self.magnitudes
        return low, high, np.where((own > 0) & (not self.description.shares_scale), own, overall)


def _zeroed(part: np.ndarray, kinds: np.ndarray | None) -> np.ndarray:
    return part if kinds is None else np.where(kinds == ORDINARY, part, part.dtype.type(0))


def _extremes(source: _Source, some: np.ma.MaskedArray, tally: _Tally) -> dict[int, Extremes]:
    """Of the channels that have any. An 8-bit picture has no room for them."""
    description, found = source.signal.description, {}
    picture = description.kind == "image" or description.channels in (3, 4)
    if description.dtype == "bool" or (description.dtype == "uint8" and picture):
        return {}
    for channel in range(description.channels - description.alpha):
        if len(values := some[:, channel].compressed()):
            ends = tally.ends[channel * description.components // description.channels]
            found[channel] = find_extremes(
                values,
                np.array([min(ends), max(ends)]),
                int(tally.counts[channel]),
                partial(source.planes, channel),
            )
    return {channel: extremes for channel, extremes in found.items() if extremes.found}
