"""Whole multiples of step sizes, in chunks that decode apart.

Each group has one *step size*, 1 or 3 times a power of two, which its *exponent* names.
"""

from bisect import bisect
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from undula.storage import coding

CHUNK = 1 << 15
"""A chunk has the groups that start in one run of this many values."""
GROUP_BITS = 6
"""About what a group's spread and step size take."""
FREE_CLAIM, WEIGHTS_PER_BYTE = 1 << 23, 512
"""What a file may claim. A trained network has a few weights in a byte, and zeros pack tighter."""


class Chunk(NamedTuple):
    values: slice
    groups: np.ndarray
    lengths: np.ndarray


def step_sizes(exponents: np.ndarray) -> np.ndarray:
    """Exponents 0, 1, 2, 3, ... stand for 1, 1.5, 2, 3, ..."""
    return np.ldexp(1 + (exponents & 1) / 2, exponents >> 1)


def nearest_exponents(sizes: np.ndarray) -> np.ndarray:
    return np.rint(2 * np.log2(sizes)).astype(np.int64)


class Chunked:
    """Multiples times their step sizes, to slice. A chunk is decoded when it is first read.

    Its numbers are an exponent, what each group's exponent has over that, and the multiples.
    """

    def __init__(
        self, chunks: Sequence[Chunk], decode: Callable[[int], np.ndarray], dtype: type[np.floating]
    ) -> None:
        self._chunks, self._stops = chunks, [chunk.values.stop for chunk in chunks]
        self._decode, self._dtype, self._decoded = decode, dtype, dict[int, np.ndarray]()

    def __getitem__(self, cut: slice) -> np.ndarray:
        start, stop, _ = cut.indices(self._stops[-1] if self._stops else 0)
        parts = [np.empty(0, self._dtype)]
        for n in range(bisect(self._stops, start), bisect(self._stops, stop - 1) + (start < stop)):
            first = self._chunks[n].values.start
            parts.append(self._chunk(n)[max(start - first, 0) : stop - first])
        return np.concatenate(parts)

    def _chunk(self, n: int) -> np.ndarray:
        if n not in self._decoded:  # Threads that meet here store the same values.
            lengths = self._chunks[n].lengths
            middle, exponents, multiples = np.split(self._decode(n), [1, len(lengths) + 1])
            with np.errstate(all="raise", under="ignore"):
                values = multiples * step_sizes(middle + exponents).repeat(lengths)
                self._decoded[n] = values.astype(self._dtype)
        return self._decoded[n]


def read_packed(packed: np.ndarray, lengths: np.ndarray, dtype: type[np.floating]) -> Chunked:
    """Version 1's form: the byte counts of all chunks but the last, and then the chunks."""
    check_claim(packed.nbytes, int(lengths.sum()), CHUNK // 4)
    chunks, data = chunks_of(lengths), packed.tobytes()
    sizes = np.frombuffer(data, "<u4", max(len(chunks) - 1, 0))
    edges = [*(sizes.nbytes + np.r_[0, sizes].cumsum()).tolist(), len(data)]
    if chunks and min(np.diff(edges)) <= 0:
        raise ValueError("its coded numbers have the wrong length")
    return Chunked(chunks, partial(_unpack, data, edges, chunks), dtype)


def _unpack(data: bytes, edges: list[int], chunks: Sequence[Chunk], n: int) -> np.ndarray:
    lengths = chunks[n].lengths
    return coding.decode(data[edges[n] : edges[n + 1]], np.r_[1, len(lengths), lengths])


def check_claim(size: int, count: int, per_byte: int = WEIGHTS_PER_BYTE) -> None:
    """Refuse a count that so few bytes cannot hold, before anything that long is allocated."""
    if count > FREE_CLAIM + size * per_byte:
        raise ValueError("it claims more numbers than it holds")


def estimate_bits(multiples: np.ndarray, lengths: np.ndarray) -> float:
    """About what they take in a file: the entropy of a two-sided geometric law for each group."""
    groups = np.repeat(np.arange(len(lengths)), lengths)
    means = np.bincount(groups, np.abs(multiples), len(lengths)) / np.maximum(lengths, 1) + 1e-9
    decay = np.arcsinh(1 / means)  # The law with mean m has the ratio exp(-asinh(1 / m)).
    nats = float(lengths @ (means * decay - np.log(np.tanh(decay / 2))))
    return nats / np.log(2) + GROUP_BITS * len(lengths)


def chunks_of(lengths: np.ndarray) -> list[Chunk]:
    """Empty groups are in none."""
    groups = np.flatnonzero(lengths)
    starts = (lengths.cumsum() - lengths)[groups]
    firsts = np.flatnonzero(np.diff(starts // CHUNK, prepend=-1))
    return [
        Chunk(slice(start, start + lengths[members].sum()), members, lengths[members])
        for start, members in zip(starts[firsts], np.split(groups, firsts[1:]), strict=False)
    ]
