"""Models that give a value at each of the source's samples, and are smooth in between."""

import math
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from undula.fields.model import Model
from undula.fields.orders import Orders
from undula.fields.rendering import LOBES, default_threads, in_parallel, lanczos
from undula.kernels.interpolation import Padded, resample, weights_at
from undula.signals import Grid
from undula.signals.windows import HELD_VALUES, Block, blocks

PAGE_VALUES, CACHED_VALUES = 1 << 21, 1 << 25
"""Of a large signal: the samples that are decoded together for points, and how many are kept."""
SHARE = 1 << 14
"""Points that are worth a thread."""


class Interpolation(NamedTuple):
    taps: int
    """The samples that a point reads along each axis. More are sharper, and cost their power."""
    degree: int = 0
    """Of the polynomial that continues the samples beyond an end. With 0 they are mirrored through
    the last one, which keeps its slope and does not magnify noise."""

    @classmethod
    def of(cls, shape: tuple[int, ...], derivatives: bool = False) -> Self:
        axes = sum(size > 1 for size in shape)
        if derivatives:
            return cls({1: 16, 2: 12, 3: 8, 4: 8}.get(axes, 4), 5)
        return cls({1: 16, 2: 8, 3: 6, 4: 6}.get(axes, 4))

    @property
    def support(self) -> int:
        """The samples at an end from which those beyond it follow."""
        return max(self.taps // 2, self.degree) + 1

    def ends(self, padded: np.ndarray, axis: int, counts: tuple[int, int]) -> Iterator[Any]:
        """For each end of an axis: the samples beyond it, those that they follow from, and how."""
        lines = np.moveaxis(padded, axis, -1)
        size = min(lines.shape[-1] - sum(counts), self.support)
        for count, view in zip(counts, (lines, lines[..., ::-1]), strict=True):
            if count:
                yield (
                    view[..., :count],
                    view[..., count : count + size],
                    _beyond(self, size)[-count:],
                )


@cache
def _beyond(interpolation: Interpolation, size: int) -> np.ndarray:
    """(taps / 2, size): the samples before the first, from those after it."""
    reach, nodes = interpolation.taps // 2, np.arange(min(size, interpolation.degree + 1))
    if not interpolation.degree:
        return np.pad(np.eye(size), [(reach, 0), (0, 0)], "reflect", reflect_type="odd")[:reach]
    places = np.arange(-reach, 0)[:, None]
    columns = [((places - nodes[nodes != n]) / (n - nodes[nodes != n])).prod(1) for n in nodes]
    return np.pad(np.transpose(columns), [(0, 0), (0, size - len(nodes))])


class SampledModel(Model):
    precision = np.float64

    def __init__(self, shape: tuple[int, ...], components: int) -> None:
        self.shape, self.components, self.interpolation = shape, components, Interpolation.of(shape)
        self._forget()

    @property
    def taps(self) -> int:
        return self.interpolation.taps

    def _interpolation_entry(self) -> dict[str, bool]:
        return {"derivatives": True} if self.interpolation.degree else {}

    def _forget(self) -> None:
        self._pages: dict[tuple[int, ...], Padded] = {}
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts without what was decoded."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()

    @abstractmethod
    def samples(self, block: Block, threads: int) -> np.ndarray:
        """float64 (components, *block)"""

    def pull_back(self, gradient: np.ndarray) -> np.ndarray:
        """From a gradient by the samples (components, *axes) to one by the weights."""
        return np.zeros_like(self.weights)

    def _fill(self, out: np.ndarray, starts: list[int], threads: int) -> None:
        """With the samples from `starts` on, which may lie beyond the signal's ends."""
        ends = zip(starts, out.shape[1:], self.shape, strict=True)
        counts = [(max(-start, 0), max(start + length - size, 0)) for start, length, size in ends]
        inner = [slice(low, n - high) for (low, high), n in zip(counts, out.shape[1:], strict=True)]
        block = (
            slice(at + cut.start, at + cut.stop) for at, cut in zip(starts, inner, strict=True)
        )
        known, whole = out[:, *inner], tuple(block)
        for part in blocks((*known.shape[1:], self.components)):  # To bound what decoding takes.
            moved = (
                slice(w.start + p.start, w.start + p.stop) for w, p in zip(whole, part, strict=True)
            )
            known[:, *part] = self.samples(tuple(moved), threads)
        for axis, count in enumerate(counts, 1):
            for beyond, within, matrix in self.interpolation.ends(out, axis, count):
                beyond[:] = within @ matrix.T

    def add_to(
        self,
        out: np.ndarray,
        grid: Grid,
        block: Block,
        threads: int,
        orders: Sequence[int] | None = None,
    ) -> None:
        """With `orders`, that partial derivative, on a grid no coarser than the source's."""
        filters = [
            self._filter(grid, n, cut, orders[n] if orders else 0) for n, cut in enumerate(block)
        ]
        low, high = (
            [int(f[0][0]) for f in filters],
            [int(f[0][-1]) + f[1].shape[1] for f in filters],
        )
        if all(weights.shape[1] == 1 and (weights == 1).all() for _, weights in filters):
            values = self.samples(tuple(map(slice, low, high)), threads)
        elif math.prod(np.subtract(high, low).tolist()) * self.components > HELD_VALUES and (
            max(sizes := out.shape[:-1]) > 1
        ):
            axis = int(np.argmax(np.subtract(high, low) * np.greater(sizes, 1)))
            at, cut = sizes[axis] // 2, block[axis]
            halves = slice(cut.start, cut.start + at), slice(cut.start + at, cut.stop)
            for part, half in zip(np.split(out, [at], axis), halves, strict=True):
                self.add_to(part, grid, (*block[:axis], half, *block[axis + 1 :]), threads, orders)
            return
        else:
            reach = self.interpolation.support
            for axis, size in enumerate(self.shape):
                if low[axis] < 0 or high[axis] > size:
                    low[axis] = min(low[axis], max(size - reach, 0))
                    high[axis] = max(high[axis], min(reach, size))
            self._fill(values := np.zeros((self.components, *np.subtract(high, low))), low, threads)
            for axis, (starts, weights) in reversed(list(enumerate(filters))):
                values = resample(values, 1 + axis, starts - low[axis], weights)
        np.moveaxis(out, -1, 0)[...] += values

    def _filter(
        self, grid: Grid, axis: int, cut: slice, order: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each output's first sample, and the weights from there on."""
        size, step = self.shape[axis], grid.step[axis]
        positions = grid.positions(axis, cut).clip(-0.5, size - 0.5)
        if not order and (size == 1 or (step == 1 and not (positions % 1).any())):
            return np.rint(positions).astype(np.int64).clip(0, size - 1), np.ones(
                (len(positions), 1)
            )
        if step <= 1:
            return weights_at(positions, self.taps, order)
        taps = min(math.ceil(2 * LOBES * step) + 1, size)
        starts = np.ceil(positions - LOBES * step).astype(np.int64).clip(0, size - taps)
        weights = lanczos((starts[:, None] + np.arange(taps) - positions[:, None]) / step)
        return starts, weights / weights.sum(1, keepdims=True)

    def derivatives(self, indices: np.ndarray, orders: Orders) -> np.ndarray:
        out, threads = np.empty((len(indices), len(orders), self.components)), default_threads()
        for corner, members in self._group(indices):
            page, found = self._page(corner, threads), out[members]
            points, own, moves = self._squeezed(
                indices[members] - corner if any(corner) else indices[members], orders
            )
            cuts = [slice(at, at + SHARE) for at in range(0, len(points), SHARE)]
            in_parallel(lambda cut: page.gather(points[cut], own, found[cut]), cuts, threads)  # noqa: B023
            if not moves.all():
                found[:, ~moves] = 0
            out[members] = found
        return out

    def weight_gradient(self, indices: np.ndarray, orders: Orders, given: np.ndarray) -> np.ndarray:
        points, own, moves = self._squeezed(indices, orders)
        page, reach = self._blank(self.shape), self.taps // 2
        page.scatter(points, own, given * moves[:, None])
        for axis in range(1, page.samples.ndim):
            for beyond, within, matrix in self.interpolation.ends(
                page.samples, axis, (reach, reach)
            ):
                within += beyond @ matrix
        inner = page.samples[:, *[slice(reach, -reach)] * len(page.shape)]
        return self.pull_back(inner.reshape(self.components, *self.shape))

    @cached_property
    def _long(self) -> list[int]:
        """The axes along which it varies."""
        return [axis for axis, size in enumerate(self.shape) if size > 1] or [0]

    @cached_property
    def _sides(self) -> list[int]:
        """Of a page. A signal that is not large is one."""
        sides = list(self.shape)
        large = math.prod(sides) * self.components > HELD_VALUES
        while large and math.prod(sides) * self.components > PAGE_VALUES:
            sides[sides.index(max(sides))] = (max(sides) + 1) // 2
        return sides

    def _squeezed(
        self, points: np.ndarray, orders: Orders
    ) -> tuple[np.ndarray, Orders, np.ndarray]:
        """Without the other axes; and which derivatives are along none of those."""
        if len(self._long) == len(self.shape):
            return points, orders, np.ones(len(orders), bool)
        own = tuple(tuple(order[axis] for axis in self._long) for order in orders)
        return points[:, self._long], own, np.sum(own, 1) == np.sum(orders, 1)

    def _blank(self, shape: tuple[int, ...]) -> Padded:
        return Padded(self.components, tuple(shape[axis] for axis in self._long), self.taps)

    def _group(self, indices: np.ndarray) -> Iterator[tuple[tuple[int, ...], Any]]:
        """The first sample of each page that has points, and those points."""
        if self._sides == list(self.shape):
            yield (0,) * len(self.shape), slice(None)
            return
        places = (
            np.nan_to_num(indices).clip(0, np.subtract(self.shape, 1)).astype(int) // self._sides
        )
        numbers = np.ravel_multi_index(tuple(places.T), self.shape)
        order = numbers.argsort(kind="stable")
        for members in (
            np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else ()
        ):
            yield tuple((places[members[0]] * self._sides).tolist()), members

    def _page(self, corner: tuple[int, ...], threads: int) -> Padded:
        with self._lock:
            if (page := self._pages.pop(corner, None)) is None:
                page = self._blank(
                    tuple(np.minimum(self._sides, np.subtract(self.shape, corner)).tolist())
                )
                others = [1 + axis for axis in range(len(corner)) if axis not in self._long]
                starts = [at - self.taps // 2 * (n in self._long) for n, at in enumerate(corner)]
                self._fill(np.expand_dims(page.samples, others), starts, threads)
            while self._pages and (len(self._pages) + 1) * page.samples.size > CACHED_VALUES:
                del self._pages[next(iter(self._pages))]
            self._pages[corner] = page
            return page
