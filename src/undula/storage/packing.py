"""Packing whole multiples of step sizes, in chunks that unpack apart.

Each group has one *step size*, 1 or 3 times a power of two, which its *exponent* names.
"""

from bisect import bisect
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from undula.storage import coding

CHUNK = 1 << 15
"""A chunk has the groups that start in one run of this many values."""
GROUP_BITS = 6
"""About what a group's class and step size take."""
FREE_CLAIM, WEIGHTS_PER_BYTE = 1 << 23, 512
"""What a file may claim. A trained network has a few weights in a byte, and zeros pack tighter."""


class _Chunk(NamedTuple):
    values: slice
    groups: slice
    lengths: np.ndarray


def step_sizes(exponents: np.ndarray) -> np.ndarray:
    """Exponents 0, 1, 2, 3, ... stand for 1, 1.5, 2, 3, ..."""
    return np.ldexp(1 + (exponents & 1) / 2, exponents >> 1)


def nearest_exponents(sizes: np.ndarray) -> np.ndarray:
    return np.rint(2 * np.log2(sizes)).astype(np.int64)


def pack(
    numbers: np.ndarray, lengths: np.ndarray, exponents: np.ndarray | None = None
) -> np.ndarray:
    """Flat whole numbers, and their groups' exponents if the step sizes are not 1, as bytes."""
    coded, exponents = [], (0 * lengths if exponents is None else exponents)[lengths > 0]
    for chunk in _chunks(lengths):
        multiples, own = numbers[chunk.values].astype(np.int64), exponents[chunk.groups]
        used = np.logical_or.reduceat(multiples != 0, chunk.lengths.cumsum() - chunk.lengths)
        middle = int(np.median(own[used])) if used.any() else 0
        entries = np.concatenate([[middle], (own - middle) * used, multiples])
        coded.append(coding.encode(entries, np.r_[1, len(own), chunk.lengths]))
    sizes = np.array([len(part) for part in coded[:-1]], "<u4")
    return np.frombuffer(b"".join([sizes.tobytes(), *coded]), np.uint8)


class Packed:
    """What `pack` stored, times its step sizes, to slice. A chunk is decoded when first read."""

    def __init__(self, packed: np.ndarray, lengths: np.ndarray, dtype: type[np.floating]) -> None:
        check_claim(packed, int(lengths.sum()), CHUNK // 4)
        self._chunks, self._data = list(_chunks(lengths)), packed.tobytes()
        sizes = np.frombuffer(self._data, "<u4", max(len(self._chunks) - 1, 0))
        self._edges = [*(sizes.nbytes + np.r_[0, sizes].cumsum()).tolist(), len(self._data)]
        self._stops = [chunk.values.stop for chunk in self._chunks]
        self._dtype, self._decoded = dtype, dict[int, np.ndarray]()
        if self._chunks and min(np.diff(self._edges)) <= 0:
            raise ValueError("its coded numbers have the wrong length")

    def __getitem__(self, cut: slice) -> np.ndarray:
        start, stop, _ = cut.indices(self._stops[-1] if self._stops else 0)
        parts = [np.empty(0, self._dtype)]
        for n in range(bisect(self._stops, start), bisect(self._stops, stop - 1) + (start < stop)):
            first = self._chunks[n].values.start
            parts.append(self._chunk(n)[max(start - first, 0) : stop - first])
        return np.concatenate(parts)

    def _chunk(self, n: int) -> np.ndarray:
        if n not in self._decoded:  # Threads that meet here store the same values.
            lengths, data = self._chunks[n].lengths, self._data[self._edges[n] : self._edges[n + 1]]
            numbers = coding.decode(data, np.r_[1, len(lengths), lengths])
            middle, exponents, multiples = np.split(numbers, [1, len(lengths) + 1])
            with np.errstate(all="raise", under="ignore"):
                values = multiples * step_sizes(middle + exponents).repeat(lengths)
                self._decoded[n] = values.astype(self._dtype)
        return self._decoded[n]


def unpack(packed: np.ndarray, lengths: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
    return Packed(packed, lengths, dtype)[:]


def check_claim(packed: np.ndarray, count: int, per_byte: int = WEIGHTS_PER_BYTE) -> None:
    """Refuse a count that so few bytes cannot hold, before anything that long is allocated."""
    if count > FREE_CLAIM + packed.nbytes * per_byte:
        raise ValueError("it claims more numbers than it holds")


def estimate_bits(multiples: np.ndarray, lengths: np.ndarray) -> float:
    """About what `pack` needs for values that are these multiples of their step sizes."""
    return coding.estimate_bits(multiples, lengths) + GROUP_BITS * len(lengths)


def _chunks(lengths: np.ndarray) -> Iterator[_Chunk]:
    lengths = lengths[lengths > 0]
    starts = lengths.cumsum() - lengths
    firsts = np.flatnonzero(np.diff(starts // CHUNK, prepend=-1))
    for first, members in zip(firsts, np.split(lengths, firsts[1:]), strict=False):
        values = slice(starts[first], starts[first] + members.sum())
        yield _Chunk(values, slice(first, first + len(members)), members)
