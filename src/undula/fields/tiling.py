"""Overlapping tiles over any number of axes, and the fades that blend them into one function."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

MAX_TILES = 1 << 24
"""That a file may claim: the largest signal in the smallest tiles."""


def rise(t: Any) -> Any:
    """From 0 to 1, with no slope or curvature at either end."""
    return t**3 * (10 + t * (6 * t - 15))


class Span(NamedTuple):
    """A tile along one axis. Its methods take positions as arrays or as tensors."""

    start: int
    stop: int
    """It owns the samples start to stop - 1."""
    before: float
    after: float
    """How far it reaches into each neighbour: 0 at the signal's edge."""

    @property
    def low(self) -> float:
        return self.start - 0.5 - self.before

    @property
    def high(self) -> float:
        return self.stop - 0.5 + self.after

    @property
    def samples(self) -> range:
        """Every sample where its fade is not zero."""
        return range(math.floor(self.low) + 1, math.ceil(self.high))

    def local(self, positions: Any) -> Any:
        """From index coordinates to -1 to 1 over its reach."""
        return (positions - self.low) * (2 / (self.high - self.low)) - 1

    def position(self, local: Any) -> Any:
        """The inverse of `local`."""
        return (local + 1) * ((self.high - self.low) / 2) + self.low

    def fade(self, positions: Any) -> Any:
        """Its share in the blend. Shares sum to one and have two continuous derivatives."""
        share = positions * 0 + 1
        depths = positions - self.low, self.high - positions
        for depth, overlap in zip(depths, (self.before, self.after), strict=True):
            if overlap:
                share = share * rise((depth / (2 * overlap)).clip(0, 1))
        return share


@dataclass(frozen=True)
class Tiling:
    """Each axis is cut into near-equal parts. Tiles are numbered in row-major order."""

    shape: tuple[int, ...]
    counts: tuple[int, ...]
    overlaps: tuple[float, ...]
    """Along each axis, how far a tile reaches past its border, in samples."""

    def __post_init__(self) -> None:
        for size, count, overlap in zip(self.shape, self.counts, self.overlaps, strict=True):
            if not 1 <= count <= size or not 0 < 2 * overlap <= size // count:
                raise ValueError(f"{count} tiles that overlap by {overlap} do not fit {size}")

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> Self:
        return cls(shape, (1,) * len(shape), (0.5,) * len(shape))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def __iter__(self) -> Iterator[tuple[Span, ...]]:
        return itertools.product(*self.spans)

    def __getitem__(self, tile: int) -> tuple[Span, ...]:
        spans = zip(self.spans, self.strides, strict=True)
        return tuple(along[tile // stride % len(along)] for along, stride in spans)

    @cached_property
    def strides(self) -> list[int]:
        return [math.prod(self.counts[axis + 1 :]) for axis in range(len(self.counts))]

    @cached_property
    def spans(self) -> list[list[Span]]:
        """For each axis, the spans of the tiles along it."""
        spans = []
        for size, n, overlap in zip(self.shape, self.counts, self.overlaps, strict=True):
            ends = itertools.pairwise(i * size // n for i in range(n + 1))
            spans.append([Span(a, b, overlap * (a > 0), overlap * (b < size)) for a, b in ends])
        return spans

    @cached_property
    def _reaches(self) -> list[np.ndarray]:
        return [np.array([(span.low, span.high) for span in spans]).T for spans in self.spans]

    def along(self, axis: int, line: np.ndarray, reach: float = 0) -> list[tuple[int, slice]]:
        """Each span within `reach` of some ascending positions: its place, and which those are."""
        lows, highs = self._reaches[axis]
        starts, stops = line.searchsorted(lows - reach), line.searchsorted(highs + reach, "right")
        return [(n, slice(starts[n], stops[n])) for n in np.flatnonzero(starts < stops).tolist()]

    def members(self, points: np.ndarray, *, sort: bool = True) -> dict[int, np.ndarray]:
        """For each tile that reaches any of the points (n, axes), in order, their rows.

        Those ascend too, unless `sort` is off, which is quicker.
        """
        rows, tiles = np.arange(len(points)), np.zeros(len(points), np.int64)
        for (lows, highs), stride, x in zip(self._reaches, self.strides, points.T, strict=True):
            first = highs[:-1].searchsorted(x[rows], "right")
            two = lows[1:].searchsorted(x[rows]) > first  # Along an axis there are at most two.
            tiles += first * stride
            rows, tiles = np.r_[rows, rows[two]], np.r_[tiles, tiles[two] + stride]
        order = np.lexsort((rows, tiles)) if sort else tiles.argsort(kind="stable")
        used, starts = np.unique(tiles[order], return_index=True)
        return dict(zip(used.tolist(), np.split(rows[order], starts[1:]), strict=False))

    def to_json(self) -> dict[str, Any]:
        return {"counts": self.counts, "overlaps": self.overlaps}

    @classmethod
    def from_json(cls, stored: dict[str, Any], shape: tuple[int, ...]) -> Self:
        counts = tuple(map(int, stored["counts"]))
        if math.prod(counts) > MAX_TILES:
            raise ValueError(f"it claims more than {MAX_TILES:,} tiles")
        return cls(shape, counts, tuple(map(float, stored["overlaps"])))
