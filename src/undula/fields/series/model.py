"""The series as a model: terms in chunks, and corrections at the samples that they miss."""

import copy
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from undula.fields.model import Contents
from undula.fields.rendering import default_threads, in_parallel
from undula.fields.sampled import Interpolation, SampledModel
from undula.fields.series.chunks import Terms, decode, decode_corrections, encode, steps_of
from undula.fields.series.layout import Layout
from undula.fields.series.transform import fold_borders, transform
from undula.signals import Description
from undula.signals.windows import Block, lengths_of, within
from undula.storage.container import Container
from undula.storage.parts import join, split

CACHED_BYTES = 1 << 28
"""Of the decoded terms that are kept."""
LARGEST = float(np.finfo(np.float32).max)
"""Of a stored factor, so that no sum overflows."""


class Basis(NamedTuple):
    """All that gives a series' numbers their meaning."""

    layout: Layout
    means: np.ndarray
    mixing: np.ndarray | None
    """(components, outputs): the outputs are the components times this, plus the means."""
    steps: np.ndarray
    """Of each component. All three are float32."""
    limits: np.ndarray | None = None
    """float64: at the samples, each output is clipped to this magnitude, the source's range."""


class Corrections(NamedTuple):
    steps: np.ndarray
    """Of each output, float64."""
    chunks: Sequence[bytes]
    nonzero: int


def mixed(planes: np.ndarray, matrix: np.ndarray | None) -> np.ndarray:
    """(components, ...) times a matrix, summed in an order that no library chooses."""
    if matrix is None:
        return planes
    out = np.empty_like(planes)
    for plane, column in zip(out, matrix.T.tolist(), strict=True):
        np.multiply(planes[0], column[0], out=plane)
        for part, weight in zip(planes[1:], column[1:], strict=True):
            plane += part * weight
    return out


class Series(SampledModel):
    kind = "series"

    def __init__(
        self,
        basis: Basis,
        chunks: Sequence[bytes | Terms],
        count: int,
        corrections: Corrections | None = None,
    ) -> None:
        """`count` is the number of terms."""
        self.basis, self.chunks, self.count = basis, chunks, count
        self.corrections = corrections
        self.changes: np.ndarray | None = None
        """What further training added to each term."""
        super().__init__(basis.layout.shape, len(basis.means))

    @cached_property
    def _terms(self) -> Callable[[int], Terms]:
        layout, components, chunks = self.basis.layout, self.components, self.chunks
        kept, lock, held = dict[int, Terms](), threading.Lock(), 0

        def terms(chunk: int) -> Terms:
            nonlocal held
            if not isinstance(stored := kept.get(chunk, chunks[chunk]), bytes):
                return stored
            found = decode(layout, chunk, components, stored)
            with lock:  # A chunk's coded size says little of this one: a byte may hold every term.
                held += found.nbytes * (kept.setdefault(chunk, found) is found)
                while held > CACHED_BYTES:
                    held -= kept.pop(next(iter(kept))).nbytes
            return found

        return terms

    @cached_property
    def _firsts(self) -> np.ndarray:
        """Where each chunk's terms start among all."""
        counts = in_parallel(
            lambda n: len(self._terms(n).places), range(len(self.chunks)), default_threads()
        )
        return np.cumsum([0, *counts])

    def _units(self, chunk: int) -> np.ndarray:
        """Each term's step."""
        terms, extent = self._terms(chunk), self.basis.layout.extent(chunk)
        levels = np.zeros((self.components, *extent), np.int8)
        for block, own in (
            zip(terms.blocks.tolist(), terms.levels, strict=True) if terms.levels.any() else ()
        ):
            box = (slice(block[n], block[n] + block[4 + n]) for n in range(4))
            levels[:, *box] = own.reshape(-1, 1, 1, 1, 1)
        return steps_of(
            self.basis.steps[terms.places // extent.prod()], levels.ravel()[terms.places]
        )

    def finest_step(self) -> float:
        level = max(self._terms(chunk).levels.max(initial=0) for chunk in range(len(self.chunks)))
        return float(steps_of(self.basis.steps.min(), level))

    def _synthesis(
        self, block: Block, threads: int, changes: np.ndarray | None = None
    ) -> np.ndarray:
        """The sum of the terms on a block, or else of their changes."""
        layout, wide = self.basis.layout, self.basis.layout.widened(block)
        values = np.empty((self.components, *lengths_of(wide)))

        def place(chunk: int) -> None:
            box, terms = layout.box(chunk), self._terms(chunk)
            if not len(terms.places):
                values[:, *within(box, wide)] = 0
                return
            numbers, steps = terms.numbers, steps_of(self.basis.steps, terms.levels)
            if changes is not None:
                numbers, steps = (
                    changes[slice(*self._firsts[chunk : chunk + 2])],
                    np.ones_like(steps),
                )
            part = terms.dense(layout.extent(chunk), numbers.astype(float))
            transform(part, layout, chunk, terms.blocks, "synthesis", steps)
            values[:, *within(box, wide)] = part.reshape(-1, *lengths_of(box))[
                :, *within(wide, box)
            ]

        in_parallel(place, list(layout.chunks_in(wide)), threads)
        fold_borders(values, wide, layout, "synthesis")
        return mixed(values[:, *within(block, wide)], self.basis.mixing)

    def samples(self, block: Block, threads: int) -> np.ndarray:
        (layout, means, _, _, limits), column = self.basis, (-1, *[1] * len(block))
        values = self._synthesis(block, threads)
        values += means.reshape(column)
        if limits is not None:
            values.clip(-limits.reshape(column), limits.reshape(column), out=values)

        def correct(chunk: int) -> None:
            if self.corrections and (data := self.corrections.chunks[chunk]):
                box, extent = layout.box(chunk), layout.extent(chunk)
                counts = decode_corrections(data, self.components, extent)
                counts = counts.reshape(-1, *lengths_of(box))[:, *within(block, box)]
                values[:, *within(box, block)] += counts * self.corrections.steps.reshape(column)

        in_parallel(correct, list(layout.chunks_in(block)) if self.corrections else [], threads)
        if self.changes is not None:
            values += self._synthesis(block, threads, self.changes)
        return values

    def pull_back(self, gradient: np.ndarray) -> np.ndarray:
        layout, mixing = self.basis.layout, self.basis.mixing

        def of_chunk(chunk: int) -> np.ndarray:
            terms, box = self._terms(chunk), layout.box(chunk)
            values = gradient[:, *(wide := layout.widened(box))]
            if not len(terms.places) or not values.any():
                return np.zeros(len(terms.places))
            values = np.ascontiguousarray(
                mixed(values.copy(), None if mixing is None else mixing.T)
            )
            fold_borders(values, wide, layout, "gradient")
            values = values[:, *within(box, wide)].copy().reshape(-1, *layout.extent(chunk))
            return transform(values, layout, chunk, terms.blocks, "gradient").ravel()[terms.places]

        return np.concatenate(in_parallel(of_chunk, range(len(layout)), default_threads()))

    @cached_property
    def _stored(self) -> np.ndarray:
        """The terms' coefficients as they were coded."""

        def of_chunk(chunk: int) -> np.ndarray:
            return (self._terms(chunk).numbers * self._units(chunk)).astype(np.float32)

        return np.concatenate(in_parallel(of_chunk, range(len(self.chunks)), default_threads()))

    @property
    def weights(self) -> np.ndarray:
        return self._stored if self.changes is None else self._stored + self.changes

    def with_weights(self, weights: np.ndarray) -> Self:
        changed = copy.copy(self)
        vars(changed).update(_terms=self._terms, _firsts=self._firsts, _stored=self._stored)
        changed.changes = weights.astype(np.float32) - self._stored
        return changed

    @property
    def size(self) -> int:
        """A term and a correction have a place and a value."""
        fixed = sum(part.size for part in self.basis[1:] if part is not None)
        return fixed + 2 * (self.count + (self.corrections.nonzero if self.corrections else 0))

    def coded(self, threads: int) -> list[bytes]:
        def of_chunk(chunk: int) -> bytes:
            stored = self.chunks[chunk]
            return stored if isinstance(stored, bytes) else encode(self.basis.layout, chunk, stored)

        if "_coded" not in vars(self):
            self._coded = in_parallel(of_chunk, range(len(self.chunks)), threads)
        return self._coded

    def contents(self) -> Contents:
        layout, means, mixing, steps, limits = self.basis
        numbers = [means, steps] if mixing is None else [means, steps, *mixing]
        arrays = {"basis": np.array(numbers, np.float32)} | join(
            "terms", self.coded(default_threads())
        )
        entry: dict[str, Any] = (
            layout.to_json() | {"terms": self.count} | self._interpolation_entry()
        )
        if limits is not None:
            arrays["limits"] = limits
        if self.corrections:
            arrays |= join("corrections", self.corrections.chunks)
            arrays["correction steps"], entry["corrections"] = (
                self.corrections.steps,
                self.corrections.nonzero,
            )
        if self.changes is not None:
            arrays["changed weights"] = self.changes
        return {"series": entry}, arrays

    @classmethod
    def read(cls, container: Container, description: Description) -> Self:
        entry, arrays, components = (
            container.header["series"],
            container.arrays,
            description.components,
        )
        layout = Layout.from_json(entry, description.shape, components)
        means, steps, *mixing = numbers = arrays["basis"].astype(np.float32)
        if (
            numbers.shape not in ((2, components), (2 + components, components))
            or not (steps > 0).all()
        ):
            raise ValueError("its series does not match its channels")
        limits = arrays["limits"].astype(float).reshape(components) if "limits" in arrays else None
        basis = Basis(layout, means, np.array(mixing) if mixing else None, steps, limits)
        series = cls(basis, split("terms", arrays, len(layout)), int(entry["terms"]))
        series.interpolation = Interpolation.of(series.shape, bool(entry.get("derivatives")))
        if "corrections" in entry:
            steps = arrays["correction steps"].astype(float).reshape(components)
            chunks = split("corrections", arrays, len(layout))
            series.corrections = Corrections(steps, chunks, int(entry["corrections"]))
        if "changed weights" in arrays:
            series.changes = (
                arrays["changed weights"].astype(np.float32).reshape(series._firsts[-1])
            )
        factors = numbers, limits, series.changes, series.corrections and series.corrections.steps
        if min(series.count, entry.get("corrections", 0)) < 0 or not all(
            f is None or (abs(f) <= LARGEST).all() for f in factors
        ):
            raise ValueError("its series has impossible numbers")
        return series
