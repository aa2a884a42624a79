"""A chunk of a series as its terms, and as bytes."""

import itertools
from typing import NamedTuple, Self

import numpy as np

from undula.errors import UndulaError
from undula.fields.series.layout import AXES, Layout
from undula.kernels import range_coder, series
from undula.kernels.coefficients import SHARP, SMOOTH

CORRECTION_BLOCK = 1 << 15
"""About the samples in a block of corrections."""
SPARSE = 0.18
"""Corrections are few if their magnitudes have at most this mean."""


class Terms(NamedTuple):
    """A coefficient is its number, times the series' step, times about 2^(-level / 2)."""

    blocks: np.ndarray
    levels: np.ndarray
    """int8 (blocks, components)"""
    places: np.ndarray
    """Of the numbers that are not zero, in the flattened chunk."""
    numbers: np.ndarray
    splits: np.ndarray = series.NO_SPLITS
    """How the roots were halved. Only encoding needs it."""

    @classmethod
    def of(
        cls, blocks: np.ndarray, levels: np.ndarray, dense: np.ndarray, splits: np.ndarray
    ) -> Self:
        places = np.flatnonzero(dense != 0)
        return cls(blocks, levels, places.astype(np.int32), dense.ravel()[places], splits)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes + 128 for part in self)

    def dense(self, extent: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The chunk (components, *four axes) that has these numbers in the terms' places."""
        out = np.zeros((self.levels.shape[1], *extent), numbers.dtype)
        out.ravel()[self.places] = numbers
        return out


def steps_of(step: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.ldexp(step * np.where(levels % 2, 181 / 256, 1), -(levels // 2))


def blocks_of(
    layout: Layout, chunk: int, splits: np.ndarray, stream: np.ndarray | None = None
) -> np.ndarray:
    extent = layout.extent(chunk)
    stream = range_coder.writer(extent.prod()) if stream is None else stream
    return series.partition(
        stream, extent, layout.roots(chunk), layout.four(layout.depths, 0), splits
    )


def encode(layout: Layout, chunk: int, terms: Terms, trace: np.ndarray = series.NO_TRACE) -> bytes:
    """A chunk without terms takes no bytes."""
    if not len(terms.places):
        return b""
    numbers = terms.dense(layout.extent(chunk), terms.numbers)
    blocks_of(layout, chunk, terms.splits, stream := range_coder.writer(numbers.size))
    series.code(stream, *_settings(layout), terms.blocks, terms.levels, numbers, trace)
    return range_coder.written(stream) or b"\0"


def decode(layout: Layout, chunk: int, components: int, data: bytes) -> Terms:
    if not data:
        nothing = np.empty(0, np.int32)
        return Terms(
            np.empty((0, 2 * AXES), np.int64), np.empty((0, components), np.int8), nothing, nothing
        )
    blocks = blocks_of(layout, chunk, series.NO_SPLITS, stream := range_coder.reader(data))
    levels = np.zeros((len(blocks), components), np.int8)
    numbers = np.zeros((components, *layout.extent(chunk)), np.int32)
    series.code(stream, *_settings(layout), blocks, levels, numbers)
    return Terms.of(blocks, levels, numbers, series.NO_SPLITS)


def correction_blocks(extent: np.ndarray) -> np.ndarray:
    """The chunk with its longest axis halved, the first of equals, until the blocks are small."""
    sides = extent.tolist()
    while np.prod(sides) > CORRECTION_BLOCK:
        sides[np.argmax(sides)] = (max(sides) + 1) // 2
    starts = np.array(list(itertools.product(*map(range, [0] * AXES, extent, sides))))
    return np.hstack([starts, np.minimum(sides, extent - starts)])


def encode_corrections(counts: np.ndarray) -> bytes:
    """Of a chunk (components, *four axes). If they are few, their distances are coded instead."""
    places = np.flatnonzero(counts != 0)
    found = counts.ravel()[places]
    if not len(places):
        return b""
    if np.abs(found).sum(dtype=np.int64) > SPARSE * counts.size:
        return bytes(4) + series.encode_plain(counts, correction_blocks(np.array(counts.shape[1:])))
    units = np.abs(found)
    runs = (np.diff(places.repeat(units), prepend=0) + 1) * np.sign(found).repeat(units)
    line = np.array([1, 1, 1, len(runs)])
    coded = series.encode_plain(runs.reshape(1, *line), correction_blocks(line))
    return len(runs).to_bytes(4, "little") + coded


def decode_corrections(data: bytes, components: int, extent: np.ndarray) -> np.ndarray:
    count, size = int.from_bytes(data[:4], "little"), components * int(extent.prod())
    if not count:
        return series.decode_plain(data[4:], (components, *extent), correction_blocks(extent))
    if count <= size:
        line = np.array([1, 1, 1, count])
        runs = series.decode_plain(data[4:], (1, *line), correction_blocks(line)).ravel()
        places = (np.abs(runs) - 1).cumsum(dtype=np.int64)
        if runs.all() and places[-1] < size:
            return np.bincount(places, np.sign(runs), size)
    raise UndulaError("The file is damaged (a correction lies outside its chunk); copy it again.")


def _settings(layout: Layout) -> tuple[int, np.ndarray]:
    return SHARP if layout.sharp else SMOOTH, layout.four(layout.slopes, 0)
