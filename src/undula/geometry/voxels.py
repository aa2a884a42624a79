"""An occupancy grid whose memory follows the surface: only bricks that it crosses hold cells."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

BRICK = 16
EMPTY, FULL = 0, 1
NEIGHBOURS = np.concatenate([np.eye(3, dtype=np.int16), -np.eye(3, dtype=np.int16)])


@dataclass(frozen=True)
class Voxels:
    shape: tuple[int, ...]
    index: np.ndarray
    """For each brick of the grid, its row in `bricks`."""
    bricks: np.ndarray
    """bool (n, 16, 16, 16), starting with EMPTY and FULL. Cells beyond `shape` are false."""

    @classmethod
    def from_blocks(
        cls, shape: tuple[int, ...], blocks: Iterable[tuple[Sequence[int], np.ndarray]]
    ) -> Self:
        """From dense blocks, each with its first cell, which is a brick's. The rest is empty."""
        index = np.zeros([-(-size // BRICK) for size in shape], np.int32)
        kept, count = [np.stack([np.full((BRICK,) * 3, state, bool) for state in (0, 1)])], 2
        for corner, block in blocks:
            if any(size % BRICK for size in block.shape):
                block = np.pad(block, [(0, -size % BRICK) for size in block.shape])
            a, b, c = (size // BRICK for size in block.shape)
            bricks = block.reshape(a, BRICK, b, BRICK, c, BRICK).transpose(0, 2, 4, 1, 3, 5).copy()
            rows = np.where(bricks.all((3, 4, 5)), FULL, EMPTY)
            mixed = bricks.any((3, 4, 5)) & (rows != FULL)
            kept.append(bricks[mixed])
            rows[mixed] = count + np.arange(len(kept[-1]))
            count += len(kept[-1])
            i, j, k = (start // BRICK for start in corner)
            index[i : i + a, j : j + b, k : k + c] = rows
        return cls(shape, index, np.concatenate(kept))

    @classmethod
    def from_dense(cls, grid: np.ndarray) -> Self:
        slabs = (((i, 0, 0), grid[i : i + BRICK]) for i in range(0, len(grid), BRICK))
        return cls.from_blocks(grid.shape, slabs)

    def adding(self, cells: np.ndarray) -> "Voxels":
        """With these cells (n, 3) of the grid set too."""
        index, (bricks, within) = self.index.copy(), np.divmod(cells.T, BRICK)
        fresh = np.unique(bricks[:, index[tuple(bricks)] == EMPTY], axis=1)
        index[tuple(fresh)] = len(self.bricks) + np.arange(fresh.shape[1])
        grown = np.pad(self.bricks, [(0, fresh.shape[1]), (0, 0), (0, 0), (0, 0)])
        grown[index[tuple(bricks)], *within] = True
        return Voxels(self.shape, index, grown)

    def dense(self) -> np.ndarray:
        grid = np.empty(self.shape, bool)
        for i in range(0, len(grid), BRICK):
            slab = grid[i : i + BRICK]
            slab[:] = self.window((i, 0, 0), (i + len(slab), *self.shape[1:]))
        return grid

    def _rows(self, low: Iterable[int], high: Iterable[int]) -> np.ndarray:
        """The rows of the bricks that cover the cells `low` to `high` - 1, in the grid or not."""
        lines = [np.arange(a // BRICK, -(-b // BRICK)) for a, b in zip(low, high, strict=True)]
        safe = [line.clip(0, size - 1) for line, size in zip(lines, self.index.shape, strict=True)]
        x, y, z = map(np.equal, lines, safe)
        return self.index[np.ix_(*safe)] * (x[:, None, None] & y[:, None] & z)

    def window(self, low: Sequence[int], high: Sequence[int]) -> np.ndarray:
        """The cells `low` to `high` - 1 as a dense array. Those beyond the grid are false."""
        rows = self._rows(low, high)
        cells = self.bricks[rows].transpose(0, 3, 1, 4, 2, 5)
        cut = (slice(a % BRICK, a % BRICK + b - a) for a, b in zip(low, high, strict=True))
        return cells.reshape(np.multiply(rows.shape, BRICK))[tuple(cut)]

    def state(self, low: Sequence[int], high: Sequence[int]) -> bool | None:
        """What all the cells of a window hold, or None if they differ."""
        rows = self._rows(low, high)
        if rows.min() == rows.max() <= FULL:
            return bool(rows.max())
        cells = self.window(low, high)
        return None if cells.any() != cells.all() else bool(cells.any())

    def at(self, cells: np.ndarray) -> np.ndarray:
        """The occupancy of whole-numbered cells (n, 3). Those beyond the grid are false."""
        brick, within, inside = 0, 0, True
        for line, size, count in zip(cells.T, self.shape, self.index.shape, strict=True):
            safe = line.clip(0, size - 1)
            brick, within = brick * count + safe // BRICK, within * BRICK + (safe & (BRICK - 1))
            inside = inside & (safe == line)
        return self.bricks.take(self.index.take(brick).astype(np.intp) * BRICK**3 + within) & inside

    def windows(self, side: int, margin: int) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        """Cubes of cells that the surface comes near: the first cell, and a window around each."""
        for corner in itertools.product(*(range(0, size, side) for size in self.shape)):
            low = [start - margin for start in corner]
            high = [min(a + side, n) + margin for a, n in zip(corner, self.shape, strict=True)]
            if self.state(low, high) is None:
                yield np.array(corner), self.window(low, high)

    @cached_property
    def surface(self) -> np.ndarray:
        """int32 (n, 3): the cells that differ from one of their six neighbours, brick by brick."""
        index = np.pad(self.index, 1)
        beside = [np.roll(index, -step, (0, 1, 2))[1:-1, 1:-1, 1:-1] for step in NEIGHBOURS]
        places = np.argwhere((self.index > FULL) | (np.array(beside) != self.index).any(0))
        found = []
        for group in np.array_split(places, len(places) // 256 + 1):
            at = tuple(group.T)
            cells = self.bricks[self.index[at]]
            differs = np.zeros(cells.shape, bool)
            for axis in range(3):
                own, out, all_ = (
                    np.moveaxis(a, axis + 1, 0) for a in (cells, differs, self.bricks)
                )
                steps = own[1:] != own[:-1]
                out[1:] |= steps
                out[:-1] |= steps
                out[-1] |= own[-1] != all_[0][beside[axis][at]]
                out[0] |= own[0] != all_[-1][beside[axis + 3][at]]
            brick, *within = np.unravel_index(np.flatnonzero(differs), differs.shape)
            band = group[brick] * BRICK + np.stack(within, 1)
            found.append(band[(band < self.shape).all(1)])
        return np.concatenate(found, dtype=np.int32)

    def count(self) -> int:
        return int(_counts(self.bricks)[self.index].sum())

    def iou(self, other: "Voxels") -> float:
        """Intersection over union, with another occupancy of the same grid."""
        pairs = self.index.astype(np.int64) * len(other.bricks) + other.index
        pairs, repeats = np.unique(pairs, return_counts=True)
        mine, theirs = np.divmod(pairs, len(other.bricks))
        intersection = int(_counts(self.bricks[mine] & other.bricks[theirs]) @ repeats)
        return intersection / max(self.count() + other.count() - intersection, 1)


def _counts(bricks: np.ndarray) -> np.ndarray:
    return np.bitwise_count(np.packbits(bricks.reshape(len(bricks), -1), 1)).sum(1, np.int64)
