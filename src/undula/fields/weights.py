"""A field's weights in its file: coded if they were rounded, and otherwise as floats.

Floats are the array `weights`. Coded ones are in chunks (storage.packing), joined as `coded
weights` and `weights lengths` (storage.parts), with the tiles that are constants in `constants`.
A chunk is these matrices (fields.coded): an exponent, 1 x 1; what each group's exponent has over
that, 1 x groups; and each group's multiples. A group of an FKAN is a layer's matrix, with the last
bias apart. That of a module is a tensor, whose last axis gives the columns.

Weights that were read from version 1's `packed weights` are saved as they came.
"""

import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from undula.errors import UndulaError
from undula.storage.packing import (
    CHUNK,
    Chunk,
    Chunked,
    check_claim,
    chunks_of,
    nearest_exponents,
    read_packed,
    step_sizes,
)
from undula.storage.parts import join, split

MOST_BYTES = 3
"""For each coded weight. Beyond that, floats serve as well."""
_NAMES = "weights", "packed weights", "coded weights", "weights lengths"


class Layout(NamedTuple):
    groups: np.ndarray
    """The lengths of the runs of weights that share a step size, in the trained tiles."""
    columns: np.ndarray
    """Of each group, as a matrix."""
    sizes: np.ndarray
    trained: np.ndarray
    """For each tile. The others are constants, which stay floats."""

    def mask(self, tiles: slice = slice(None)) -> np.ndarray:
        return self.trained[tiles].repeat(self.sizes[tiles])

    def shapes(self, chunk: Chunk) -> list[tuple[int, int]]:
        columns = self.columns[chunk.groups]
        return list(zip((chunk.lengths // columns).tolist(), columns.tolist(), strict=True))


class Rounded(NamedTuple):
    """The trained weights, as whole multiples of a step size for each group."""

    multiples: np.ndarray
    exponents: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray, groups: np.ndarray, exponents: np.ndarray) -> Self:
        return cls(np.rint(weights / step_sizes(exponents).repeat(groups)).astype(int), exponents)

    @classmethod
    def relative(cls, weights: np.ndarray, groups: np.ndarray, fineness: float) -> Self:
        """With step sizes of about `fineness` times each group's root mean square."""
        members = np.repeat(np.arange(len(groups)), groups)
        squares = np.bincount(members, np.square(weights, dtype=float), len(groups))
        sizes = fineness * np.sqrt(squares / np.maximum(groups, 1)) + 1e-30
        return cls.of(weights, groups, nearest_exponents(sizes))

    def values(self, groups: np.ndarray) -> np.ndarray:
        return self.multiples * step_sizes(self.exponents).repeat(groups)

    def encode(self, layout: Layout, chunk: Chunk) -> bytes:
        from undula.fields.coded import encode_matrices  # Numba is slow to import.

        multiples, own = self.multiples[chunk.values], self.exponents[chunk.groups]
        starts = chunk.lengths.cumsum() - chunk.lengths
        used = np.logical_or.reduceat(multiples != 0, starts)
        middle = int(np.median(own[used])) if used.any() else 0
        matrices = map(np.reshape, np.split(multiples, starts[1:]), layout.shapes(chunk))
        return encode_matrices([np.full((1, 1), middle), (own - middle)[None] * used, *matrices])


def _decode(streams: list[bytes], layout: Layout, chunks: Sequence[Chunk], n: int) -> np.ndarray:
    from undula.fields.coded import decode_matrices

    shapes = layout.shapes(chunks[n])
    return np.concatenate(decode_matrices(streams[n], [(1, 1), (1, len(shapes)), *shapes]), None)


class PackedWeights:
    """Tiles' weights as an array to slice at their ends, decoded where it is read."""

    def __init__(self, arrays: Mapping[str, np.ndarray], layout: Layout) -> None:
        self.arrays = {key: arrays[key] for key in (*_NAMES, "constants") if key in arrays}
        if "packed weights" in arrays:
            self._packed = read_packed(arrays["packed weights"], layout.groups, np.float32)
        else:
            check_claim(weight_bytes(arrays), int(layout.groups.sum()), CHUNK // 4)
            chunks = chunks_of(layout.groups)
            decode = partial(_decode, split("weights", arrays, len(chunks)), layout, chunks)
            self._packed = Chunked(chunks, decode, np.float32)
        self._layout, (*_, sizes, trained) = layout, layout
        self._constants = arrays.get("constants", np.empty(0)).reshape(sizes[~trained].sum())
        self._ends, self._packed_ends = (np.r_[0, n.cumsum()] for n in (sizes, sizes * trained))
        self._name = getattr(arrays, "name", "The field")

    def __getitem__(self, cut: slice) -> np.ndarray:
        first, last = self._ends.searchsorted([cut.start, cut.stop])
        low, high = self._packed_ends[[first, last]]
        trained = self._layout.mask(slice(first, last))
        weights = np.empty(len(trained), np.float32)
        try:
            weights[trained] = self._packed[low:high]
        except (ValueError, ArithmeticError, zlib.error) as error:
            raise UndulaError(
                f"{self._name} is damaged (in its weights: {error}); copy it again."
            ) from error
        weights[~trained] = self._constants[cut.start - low : cut.stop - high]
        return weights


def weight_arrays(
    weights: np.ndarray | PackedWeights, layout: Layout, rounded: Rounded | None
) -> dict[str, np.ndarray]:
    if isinstance(weights, PackedWeights):
        return dict(weights.arrays)
    if rounded and np.abs(rounded.multiples).max(initial=0) < 1 << 30:
        arrays = join("weights", [rounded.encode(layout, c) for c in chunks_of(layout.groups)])
        if weight_bytes(arrays) <= MOST_BYTES * len(rounded.multiples) + 64:
            return arrays | ({} if layout.trained.all() else {"constants": weights[~layout.mask()]})
    return {"weights": weights}


def weight_bytes(arrays: Mapping[str, np.ndarray]) -> int:
    """In the file, which bounds how much it may claim."""
    return sum(arrays[name].nbytes for name in _NAMES if name in arrays)


def read_weights(arrays: Mapping[str, np.ndarray], layout: Layout) -> np.ndarray | PackedWeights:
    if "weights" not in arrays:
        return PackedWeights(arrays, layout)
    if arrays["weights"].shape != (layout.sizes.sum(),):
        raise ValueError("its weights do not match its tiles")
    return arrays["weights"].astype(np.float32, copy=False)
