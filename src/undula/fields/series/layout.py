"""Where a series' blocks and chunks lie.

Each axis is cut into *roots*. A *smooth* series has one block for each root, under windows that
overlap by half. A *sharp* one halves its roots around edges, and its blocks overlap by two samples.
A *chunk* is a box of roots that is coded on its own.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from undula.signals.windows import Block

AXES = 4
"""Along which a chunk may be longer than one sample."""
SHORTEST, LONGEST, LONGEST_LINE = 4, 256, 4096
"""Of the parts of a sharp root, of a root, and of one that is long on a single axis."""
CHUNK_VALUES, MOST_CHUNK_VALUES, MOST_ROOT = 1 << 19, 1 << 23, 1 << 18
"""What a chunk should hold, what a file may claim for one, and the samples of a root."""
MOST_CHUNKS, MOST_BLOCKS = 1 << 21, 1 << 20
"""That a file may claim, and that it may claim for one chunk."""
MOST_SLOPE, STEEPEST, MOST_ORDER = 256, 4, 4


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    sharp: bool
    lengths: tuple[int, ...]
    """Of a root. Smooth ones are as near to it as equal parts can be; the last sharp one is cut."""
    windows: tuple[int, ...]
    """Smooth only: from 0, the sine window, to STEEPEST, which leaks least to far frequencies."""
    orders: tuple[int, ...]
    """Smooth only. Above 1, the blocks at the signal's ends suit a slope and a curvature there."""
    slopes: tuple[int, ...]
    """How late each axis's high frequencies come in a block's order."""
    chunks: tuple[int, ...]
    """Along each axis."""

    @classmethod
    def of(
        cls,
        shape: Sequence[int],
        lengths: Sequence[int],
        windows: Sequence[int] | None = None,
        orders: Sequence[int] | None = None,
        components: int = 0,
    ) -> Self:
        """Sharp if there are no `windows`. With no `components`, it has as few chunks as it can."""
        ones = (1,) * len(shape)
        slopes, steepness = (MOST_SLOPE // 2,) * len(shape), tuple(windows or (0,) * len(shape))
        layout = cls(
            tuple(shape),
            windows is None,
            tuple(lengths),
            steepness,
            tuple(orders or ones),
            slopes,
            ones,
        )
        counts, roots = list(ones), [len(edges) - 1 for edges in layout.edges]
        flat = sorted((n for n in range(len(shape)) if lengths[n] == 1), key=shape.__getitem__)
        for axis in flat[: max(len(shape) - AXES, 0)]:
            counts[axis] = shape[axis]
        while math.prod(shape) * components > CHUNK_VALUES * math.prod(counts) and counts != roots:
            axis = max(
                range(len(shape)), key=lambda n: (counts[n] < roots[n], shape[n] / counts[n])
            )
            counts[axis] = min(2 * counts[axis], roots[axis])
        return replace(layout, chunks=tuple(counts))

    @cached_property
    def edges(self) -> list[np.ndarray]:
        """Of the roots, along each axis."""
        found = []
        for size, length in zip(self.shape, self.lengths, strict=True):
            count = max((2 * size + length) // (2 * length), 1)
            sharp = np.r_[0:size:length, size]
            found.append(sharp if self.sharp else np.arange(count + 1) * size // count)
        return found

    @cached_property
    def borders(self) -> list[list[int]]:
        """Of the chunks, along each axis."""
        along = zip(self.edges, self.chunks, strict=True)
        return [e[np.arange(count + 1) * (len(e) - 1) // count].tolist() for e, count in along]

    @cached_property
    def reaches(self) -> list[int]:
        """How many samples on each side of an edge are folded."""
        if self.sharp:
            return [SHORTEST // 2 * (length > 1) for length in self.lengths]
        return [size // (len(e) - 1) // 2 for size, e in zip(self.shape, self.edges, strict=True)]

    @cached_property
    def depths(self) -> list[int]:
        """How often a root may be halved along each axis."""
        return [(length // (2 * SHORTEST)).bit_length() * self.sharp for length in self.lengths]

    @cached_property
    def axes(self) -> list[int]:
        """A chunk's: all but the first of those on which every sample is a chunk of its own."""
        flat = [n for n, size in enumerate(self.shape) if self.chunks[n] == size]
        return [
            n for n in range(len(self.shape)) if n not in flat[: max(len(self.shape) - AXES, 0)]
        ]

    def four(self, values: Sequence[int], filler: int) -> np.ndarray:
        """From a value for each axis to one for each of a chunk's four."""
        return np.array([filler] * (AXES - len(self.axes)) + [values[n] for n in self.axes])

    def __len__(self) -> int:
        return math.prod(self.chunks)

    def box(self, chunk: int) -> Block:
        places = np.unravel_index(chunk, self.chunks)
        return tuple(slice(*b[at : at + 2]) for b, at in zip(self.borders, places, strict=True))

    def extent(self, chunk: int) -> np.ndarray:
        return self.four([cut.stop - cut.start for cut in self.box(chunk)], 1)

    def chunks_in(self, block: Block) -> Iterator[int]:
        places = (
            range(np.searchsorted(b, cut.start, "right") - 1, np.searchsorted(b, cut.stop))
            for b, cut in zip(self.borders, block, strict=True)
        )
        return (int(np.ravel_multi_index(at, self.chunks)) for at in itertools.product(*places))

    def roots(self, chunk: int) -> np.ndarray:
        """As blocks of the chunk, in row-major order. Sharp ones have their full length."""
        box, starts, lengths = self.box(chunk), [], []
        for axis in self.axes:
            edges = self.edges[axis]
            edges = edges[slice(*edges.searchsorted([box[axis].start, box[axis].stop + 1]))]
            starts.append(edges[:-1] - edges[0])
            lengths.append(
                np.full(len(edges) - 1, self.lengths[axis]) if self.sharp else np.diff(edges)
            )
        roots = np.empty((*map(len, starts), 2, AXES), np.int64)
        roots[..., 0, :], roots[..., 1, :] = 0, 1
        for n, (start, length) in enumerate(zip(np.ix_(*starts), np.ix_(*lengths), strict=True)):
            roots[..., 0, n - len(starts)], roots[..., 1, n - len(starts)] = start, length
        return roots.reshape(-1, 2 * AXES)

    def widened(self, block: Block) -> Block:
        """With the samples that are folded into it from across the chunks' borders."""
        cuts = []
        for cut, borders, reach, size in zip(
            block, self.borders, self.reaches, self.shape, strict=True
        ):
            near = [b for b in borders[1:-1] if cut.start - reach < b < cut.stop + reach]
            low, high = min([cut.start + reach, *near]), max([cut.stop - reach, *near])
            cuts.append(slice(low - reach, min(high + reach, size)))
        return tuple(cuts)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "shape"}

    @classmethod
    def from_json(cls, stored: dict[str, Any], shape: tuple[int, ...], components: int) -> Self:
        """Raises ValueError unless every chunk is one that can be decoded in bounded memory."""
        longest = LONGEST_LINE if math.prod(shape) == max(shape) else LONGEST
        ranges = {"lengths": (1, longest), "windows": (0, STEEPEST), "slopes": (0, MOST_SLOPE)}
        ranges["orders"] = (
            1,
            1 if stored["sharp"] or max(stored["lengths"]) > LONGEST else MOST_ORDER,
        )
        lists = {name: tuple(stored[name]) for name in (*ranges, "chunks")}
        for name, values in lists.items():
            low, high = ranges.get(name, (1, max(shape)))
            if len(values) != len(shape) or not all(
                type(n) is int and low <= n <= high for n in values
            ):
                raise ValueError(f"its series has impossible {name}")
        layout = cls(shape, stored["sharp"] is True, **lists)
        if (
            math.prod(layout.chunks) > MOST_CHUNKS
            or math.prod(shape) * components > MOST_CHUNK_VALUES * len(layout)
            or np.divide(shape, layout.lengths).max() > MOST_CHUNK_VALUES
            or (layout.sharp and not set(layout.lengths) <= {1, 4, 8, 16, 32, 64})
            or len(layout.axes) > AXES
            or any(count >= len(e) for count, e in zip(layout.chunks, layout.edges, strict=True))
            or math.prod(int(np.diff(e).max()) for e in layout.edges) > MOST_ROOT
            or math.prod(int(np.diff(b).max()) for b in layout.borders) * components
            > MOST_CHUNK_VALUES
            or math.prod(
                -(-(len(e) - 1) // count) << depth
                for e, count, depth in zip(layout.edges, layout.chunks, layout.depths, strict=True)
            )
            > MOST_BLOCKS
        ):
            raise ValueError("its series has impossible chunks")
        return layout
