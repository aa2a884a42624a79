"""The values that a field keeps as they are, beside its model: gaps and extreme values."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from undula.signals import Description
from undula.signals.windows import Block

ORDINARY, MASKED, MISSING, FILL, OUTLIER, UNWANTED = range(6)
"""What a value is. MISSING is NaN or a declared fill value, and FILL an undeclared one. UNWANTED
lies outside the user's mask, and is never kept."""
_NAMES = "kept skips", "kept lengths", "kept kinds", "kept values"


def nearest(positions: np.ndarray, size: int) -> np.ndarray:
    """The index of the nearest sample along an axis."""
    return np.floor(np.nan_to_num(positions) + 0.5).clip(0, size - 1).astype(np.intp)


@dataclass(frozen=True)
class KeptValues:
    """Runs of one kind and value, in the row-major order of `shape`."""

    shape: tuple[int, ...]
    """(channels, *axes)."""
    starts: np.ndarray
    stops: np.ndarray
    kinds: np.ndarray
    values: np.ndarray

    @classmethod
    def of(
        cls, description: Description, parts: Iterable[tuple[Block, np.ndarray, np.ndarray]]
    ) -> Self | None:
        """From blocks, each with its samples and their kinds (*axes, channels)."""
        shape, found = (description.channels, *description.shape), []
        for block, samples, kinds in parts:
            at = np.nonzero(np.moveaxis((kinds != ORDINARY) & (kinds != UNWANTED), -1, 0))
            corner = (0, *(cut.start for cut in block))
            places = np.ravel_multi_index(at, shape) + np.ravel_multi_index(corner, shape)
            kinds, values = kinds[*at[1:], at[0]], samples[*at[1:], at[0]]
            values[kinds == MASKED] = 0
            if len(places):
                found.append(_joined(places, places + 1, kinds, values))
        if not found:
            return None
        columns = [np.concatenate(column) for column in zip(*found, strict=True)]
        order = columns[0].argsort(kind="stable")
        return cls(shape, *_joined(*(column[order] for column in columns)))

    def only(self, *kinds: int) -> Self | None:
        runs = np.isin(self.kinds, kinds)
        columns = (column[runs] for column in (self.starts, self.stops, self.kinds, self.values))
        return type(self)(self.shape, *columns) if runs.any() else None

    def on_lattice(self, lines: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The kinds and values (*lattice, channels) nearest to ascending positions on each axis."""
        *rows, last = map(nearest, lines, self.shape[1:])
        lattice: Any = np.ix_(np.arange(self.shape[0]), *rows, np.zeros(1, int))
        firsts = np.ravel_multi_index(lattice, self.shape).ravel()
        # Each row meets a range of runs, and each of those covers a range of its columns.
        low = self.stops.searchsorted(firsts + last[0], "right")
        counts = self.starts.searchsorted(firsts + last[-1], "right") - low
        runs, row = _ranges(low, counts), np.arange(len(firsts)).repeat(counts)
        left, right = (last.searchsorted(e[runs] - firsts[row]) for e in (self.starts, self.stops))
        places, runs = _ranges(row * len(last) + left, right - left), runs.repeat(right - left)
        shape = (self.shape[0], *map(len, lines))
        kinds, values = np.zeros(shape, np.uint8), np.zeros(shape, self.values.dtype)
        kinds.ravel()[places], values.ravel()[places] = self.kinds[runs], self.values[runs]
        return np.moveaxis(kinds, 0, -1), np.moveaxis(values, 0, -1)

    def at_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The kinds and values (n, channels) nearest to points (n, axes)."""
        at = (index[:, None] for index in map(nearest, points.T, self.shape[1:]))
        places = np.ravel_multi_index((np.arange(self.shape[0]), *at), self.shape)
        runs = self.stops.searchsorted(places, "right").clip(max=len(self.stops) - 1)
        within = (self.starts[runs] <= places) & (places < self.stops[runs])
        return self.kinds[runs] * within, self.values[runs]

    def arrays(self) -> dict[str, np.ndarray]:
        spans = self.starts - np.r_[0, self.stops[:-1]], self.stops - self.starts
        skips, lengths = (span.astype(np.min_scalar_type(span.max())) for span in spans)
        # As bytes, since a container holds no NaN.
        values = self.values.astype(self.values.dtype.newbyteorder("<")).view(np.uint8)
        return dict(zip(_NAMES, (skips, lengths, self.kinds, values), strict=True))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], description: Description) -> Self | None:
        if _NAMES[0] not in arrays:
            return None
        skips, lengths, kinds, raw = (arrays[name] for name in _NAMES)
        shape, dtype = (description.channels, *description.shape), np.dtype(description.dtype)
        values = raw.view(dtype.newbyteorder("<")).astype(dtype)
        if (
            {column.shape for column in (skips, lengths, kinds, values)} != {(len(skips),)}
            or any(column.dtype.kind != "u" for column in (skips, lengths, kinds))
            or skips.sum(dtype=float) + lengths.sum(dtype=float) > math.prod(shape)
            or not MASKED <= kinds.min() <= kinds.max() <= OUTLIER
        ):
            raise ValueError("its kept values do not match its samples")
        stops = skips.cumsum(dtype=np.int64) + lengths.cumsum(dtype=np.int64)
        return cls(shape, stops - lengths.astype(np.int64), stops, kinds, values)


def _joined(
    starts: np.ndarray, stops: np.ndarray, kinds: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, ...]:
    """With each run that continues the one before made part of it."""
    same = (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
    breaks = ~(same & (starts[1:] == stops[:-1]) & (kinds[1:] == kinds[:-1]))
    first = np.r_[True, breaks]
    return starts[first], stops[np.r_[breaks, True]], kinds[first], values[first]


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges of whole numbers with these starts and lengths, end to end."""
    return np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)
