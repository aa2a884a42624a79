"""A field with corrections at the samples that its model misses by too much.

A correction is a whole number of steps. It fades out towards the neighbouring samples as tiles do,
so the sum stays smooth. Rendering is in float64, where machines differ by far less than MARGIN.
Any sample that would still miss, on any machine, is stored as it is: a *patch*.

The counts are an array of the header's dtype `counts` (fields.coded), whose streams are joined as
`coded corrections` and `corrections lengths` (storage.parts). Version 1 has `corrections N`.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial import Polynomial

from undula.fields.arrays import Array, add_rows, cast, like, namespace, to_numpy
from undula.fields.field import Field, Outputs
from undula.fields.frame import Frame
from undula.fields.model import Contents, Model, Part, read_model
from undula.fields.orders import Orders, of_degree
from undula.fields.rendering import blend
from undula.fields.tiling import Tiling, rise
from undula.signals import Description, Grid
from undula.signals.windows import Block, Windowed
from undula.storage.container import Container
from undula.storage.packing import read_packed
from undula.storage.parts import join, split

MARGIN = 2.0**-40
"""In the model's units, where the signal spans about 1."""
GROUP, PART = 256, 1 << 22
"""In version 1: corrections that are coded alike, and that are packed at once."""
PIECE = 1 << 16
"""Samples whose corrections are rendered at once."""


class Patches(NamedTuple):
    places: np.ndarray
    """Ascending indices into the flattened samples (*axes, channels)."""
    values: np.ndarray


class Corrections(Part):
    def __init__(self, steps: np.ndarray, counts: np.ndarray) -> None:
        self.steps, self.counts, self.components = steps, counts, len(steps)

    def derivatives(self, indices: np.ndarray, orders: Orders) -> np.ndarray:
        out = np.zeros((len(indices), len(orders), self.components))
        for at, share in _corners(indices, self.counts.shape[:-1], orders):
            out += share * (self.counts[at] * self.steps)[:, None]
        return out


class Corrected(Model):
    kind = "corrected"
    precision = np.float64

    def __init__(self, inner: Model, steps: np.ndarray, counts: np.ndarray) -> None:
        """`counts` (*axes, components) times `steps` (components) add to the inner outputs."""
        self.inner, self.steps, self.counts = inner, steps, counts
        self.corrections, self.components = Corrections(steps, counts), len(steps)

    @property
    def base(self) -> Model:
        return self.inner.base

    @property
    def weights(self) -> np.ndarray:
        return self.inner.weights

    def with_weights(self, weights: np.ndarray) -> Self:
        return type(self)(self.inner.with_weights(weights), self.steps, self.counts)

    def to(self, device: str) -> Self:
        return type(self)(self.inner.to(device), self.steps, self.counts)

    @property
    def size(self) -> int:
        """A correction has a place and a value."""
        return self.inner.size + len(self.steps) + 2 * int(np.count_nonzero(self.counts))

    @property
    def parts(self) -> tuple[Part, ...]:
        return *self.inner.parts, self.corrections

    def derivatives(self, indices: np.ndarray, orders: Orders) -> np.ndarray:
        found = self.inner.derivatives(indices, orders)
        return found + self.corrections.derivatives(indices, orders)

    def add_to(self, out: np.ndarray, grid: Grid, block: Block, threads: int) -> None:
        self.inner.add_to(out, grid, block, threads)
        shape = self.counts.shape[:-1]  # In pieces, so that scaling down needs little memory.
        counts = tuple(math.ceil(size / PIECE ** (1 / len(shape))) for size in shape)
        pieces = Tiling(shape, counts, (0.5,) * len(shape))

        def on_lattice(piece: int, local: Sequence[np.ndarray]) -> np.ndarray:
            along = zip(pieces[piece], local, shape, strict=True)
            sides = [_sides(span.position(line).round(10), size) for span, line, size in along]
            values = self.counts[*(slice(a[0], b[-1] + 1) for (a, _), (b, _) in sides)]
            for axis, ((below, _), (above, share)) in enumerate(sides):
                low, high = (values.take(at - below[0], axis) for at in (below, above))
                share = share.reshape(-1, *[1] * (len(shape) - axis))
                values = low * (1 - share) + high * share if share.any() else low
            return values * self.steps

        with ThreadPoolExecutor(threads) as pool:
            blend(pieces, on_lattice, grid, block, out, pool)

    def contents(self) -> Contents:
        from undula.fields.coded import encode_array  # Numba is slow to import.

        header, arrays = self.inner.contents()
        arrays |= {"correction steps": self.steps} | join("corrections", encode_array(self.counts))
        return header | {"inner": self.inner.kind, "counts": self.counts.dtype.name}, arrays

    @classmethod
    def read(cls, container: Container, description: Description) -> Self:
        header, arrays = container.header, container.arrays
        if header["inner"] == cls.kind or np.dtype(header["counts"]).kind != "i":
            raise ValueError("its corrections are not whole numbers that add to a model")
        inner = read_model(header["inner"], container, description)
        steps = arrays["correction steps"].astype(np.float64).reshape(description.components)
        counts = np.zeros((*description.shape, len(steps)), header["counts"])
        if "coded corrections" in arrays:
            from undula.fields.coded import count_streams, decode_array

            decode_array(split("corrections", arrays, count_streams(counts)), counts)
        for number, start in enumerate(range(0, counts.size, PART)):
            if (packed := arrays.get(f"corrections {number}")) is not None:
                part = counts.ravel()[start : start + PART]
                part[:] = read_packed(packed, _groups(len(part)), np.float64)[:]
        return cls(inner, steps, counts)


class CorrectedField(Field, kind="corrected"):
    model: Corrected

    def __init__(self, frame: Frame, model: Model, patches: Patches | None = None) -> None:
        super().__init__(frame, model)
        self.patches = patches or Patches(np.empty(0, int), np.empty(0, self.dtype))

    @property
    def parameter_count(self) -> int:
        return super().parameter_count + 2 * len(self.patches.places)

    def _values(self, indices: Array, orders: Orders, outputs: Outputs) -> Array:
        """A patch adds what its sample lacks, and fades out as a correction does."""
        values, (places, patches) = super()._values(indices, orders, outputs), self.patches
        shape, channels = self.description.shape, self.description.channels
        for at, share in _corners(indices, shape, orders) if len(places) else ():
            flat = np.ravel_multi_index(at, shape)[:, None] * channels + np.arange(channels)
            found = places.searchsorted(flat).clip(max=len(places) - 1)
            hit = (places[found] == flat) & to_numpy(share).any(1)
            if len(rows := np.flatnonzero(hit.any(1))):
                wanted = like(patches[found[rows]].astype(np.result_type(patches, float)), values)
                samples = like(np.stack(at, 1)[rows], indices)
                lack = wanted - super()._values(samples, of_degree(len(shape), 0), outputs)[:, 0]
                lack = (lack * like(hit[rows], values))[:, None] * cast(share[rows], values)
                values = add_rows(values, rows, lack)
        return values

    def gapless(self, grid: Grid, threads: int | None = None) -> Windowed:
        smooth, (places, values) = super().gapless(grid, threads), self.patches
        if any(step > 1 for step in grid.step) or not len(places):
            return smooth
        shape = (*self.description.shape, self.description.channels)

        def read(block: Block) -> np.ndarray:
            samples, lines = smooth[block], [grid.positions(n, cut) for n, cut in enumerate(block)]
            rows = np.array([lines[0][0], lines[0][-1] + 1]) * math.prod(shape[1:])
            near = slice(*places.searchsorted(rows.astype(np.int64)))
            *indices, channels = np.unravel_index(places[near], shape)
            pairs = list(zip(lines, indices, strict=True))
            at = [line.searchsorted(index).clip(max=len(line) - 1) for line, index in pairs]
            hit = np.all([line[i] == index for (line, index), i in zip(pairs, at, strict=True)], 0)
            samples[*(i[hit] for i in at), channels[hit]] = values[near][hit]
            return samples

        return self._windowed(grid, read)

    def contents(self) -> Contents:
        header, arrays = self.model.contents()
        if len(self.patches.places):
            gaps = np.diff(self.patches.places, prepend=0)
            arrays["patch gaps"] = gaps.astype(np.min_scalar_type(gaps.max()))
            arrays["patches"] = self.patches.values
        return header, arrays

    @classmethod
    def read(cls, container: Container, frame: Frame) -> Self:
        description, arrays = frame.description, container.arrays
        model = Corrected.read(container, description)
        if "patches" not in arrays:
            return cls(frame, model)
        places, values = arrays["patch gaps"].cumsum(dtype=np.int64), arrays["patches"]
        size = math.prod(description.shape) * description.channels
        if (values.shape, values.dtype) != (places.shape, description.dtype) or not (
            0 <= places.min() <= places.max() < size
        ):
            raise ValueError("its patches do not match its samples")
        return cls(frame, model, Patches(places, values))


def _sides(positions: Array, size: int, order: int = 0) -> list[tuple[np.ndarray, Array]]:
    """Along an axis, the samples below and above each position, and their shares' derivatives."""
    inside = positions.clip(0, size - 1)
    below = np.nan_to_num(to_numpy(inside)).astype(np.intp)
    part = inside - like(below, inside)
    share = rise(part)
    if order:
        slope = rise(Polynomial([0, 1])).deriv(order).coef.tolist()
        share = sum(c * part**power for power, c in enumerate(slope)) * (inside == positions)
    return [(below, int(not order) - share), (np.minimum(below + 1, size - 1), share)]


def _corners(
    indices: Array, shape: Sequence[int], orders: Orders
) -> Iterator[tuple[tuple[np.ndarray, ...], Array]]:
    """The samples around each point (n, axes), and their shares' derivatives (n, orders, 1)."""
    sides, stack = [], namespace(indices).stack
    for positions, size, along in zip(indices.T, shape, zip(*orders, strict=True), strict=True):
        found = {order: _sides(positions, size, order) for order in set(along)}
        ends = zip(*(found[order] for order in along), strict=True)
        sides.append([(end[0][0], stack([share for _, share in end], 1)) for end in ends])
    for corner in itertools.product(*sides):
        at, shares = zip(*corner, strict=True)
        yield at, math.prod(share[..., None] for share in shares)


def _groups(count: int) -> np.ndarray:
    return np.diff(np.arange(0, count, GROUP), append=count)
