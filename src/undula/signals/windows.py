"""Signals too large to copy: they are read, converted and rendered a block at a time."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

BLOCK_VALUES = 1 << 21
HELD_VALUES = 1 << 24
"""An array with more values than this is mapped from its file, or computed where it is read."""

Block = tuple[slice, ...]
"""A start and a stop on each axis but the channels'."""
Samples = Any
"""An array (*axes, channels), or a `Windowed` one."""


def is_large(shape: Sequence[int]) -> bool:
    return math.prod(shape) > HELD_VALUES


def lengths_of(block: Block) -> list[int]:
    return [cut.stop - cut.start for cut in block]


def within(block: Block, outer: Block) -> Block:
    """The part of a block that lies in another, counted from that one's first sample."""
    return tuple(
        slice(max(a.start, b.start) - b.start, min(a.stop, b.stop) - b.start)
        for a, b in zip(block, outer, strict=True)
    )


def blocks(shape: Sequence[int]) -> Iterator[Block]:
    """Cut (*axes, channels) into blocks of bounded size."""
    *sizes, channels = shape
    while math.prod(sizes) * channels > BLOCK_VALUES and max(sizes) > 1:
        longest = sizes.index(max(sizes))
        sizes[longest] = -(-sizes[longest] // 2)
    return itertools.product(
        *(
            [slice(start, min(start + size, whole)) for start in range(0, whole, size)]
            for size, whole in zip(sizes, shape, strict=False)
        )
    )


@dataclass(frozen=True)
class Windowed:
    """Stands in for an array where only slices of it are taken. `np.asarray` makes it whole."""

    shape: tuple[int, ...]
    dtype: np.dtype
    axes: int
    read: Callable[[Block], np.ndarray]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, block: Block) -> np.ndarray:
        cuts = zip(block, self.shape[: self.axes], strict=True)
        return self.read(tuple(slice(*cut.indices(size)[:2]) for cut, size in cuts))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if self.size <= BLOCK_VALUES:  # One block needs no copy.
            return np.array(self[(slice(None),) * self.axes], dtype or self.dtype, copy=copy)
        return self.into(np.empty(self.shape, dtype or self.dtype))

    def into(self, out: np.ndarray) -> np.ndarray:
        for block in blocks((*self.shape, 1)[: self.axes + 1]):
            out[block] = self.read(block)
        return out

    def held(self) -> Samples:
        """As an array, unless it is large."""
        return self if is_large(self.shape) else np.asarray(self)
