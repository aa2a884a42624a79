"""A shape's default model: a pyramid of quadratic B-splines, with terms only at the surface.

Level l has a node every 2^l cells. It subdivides the level above, which gives its *guess*, and adds
whole numbers of its step. Values are in nodes and clipped to DEEP, so each level is a narrow band.
Level 0 is the whole function: a distance in cells, positive inside.
"""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from undula.fields.bricks import Bricks
from undula.fields.model import Contents, Model
from undula.fields.orders import Orders
from undula.fields.rendering import default_threads, in_parallel
from undula.fields.sampled import SHARE
from undula.kernels import range_coder
from undula.kernels.brick_terms import CONTEXTS, code_flags, code_terms
from undula.kernels.bricks import GRAIN, HIGH, SIDE
from undula.signals import Description, Grid, check_input_size
from undula.signals.windows import Block
from undula.storage import parts
from undula.storage.container import Container

DEEP = 4.0
PADDING = 2
"""Nodes of every level beyond each end of the box."""


def count_levels(shape: Sequence[int]) -> int:
    """The top one is a single brick."""
    return 1 + ((max(shape) - 1) // (SIDE - 2 * PADDING)).bit_length()


def count_bricks(shape: Sequence[int], level: int) -> list[int]:
    return [math.ceil((size / 2**level + 2 * PADDING) / SIDE) for size in shape]


def to_nodes(cells: np.ndarray, level: int) -> np.ndarray:
    return cells / 2**level + (0.5 / 2**level + PADDING - 0.5)


class TermCoder:
    """Codes one level after another, from the top. Each starts from what the last has learnt."""

    def __init__(self) -> None:
        self.terms = 0
        """The numbers so far that were not zero."""
        self._counts = np.zeros(2 * CONTEXTS, np.int64)

    def encode(self, guess: Bricks, numbers: Bricks) -> tuple[bytes, Bricks]:
        """The bytes, and the numbers as `decode` will give them."""
        flags = np.asarray(numbers.values.any((1, 2, 3)))[numbers.rows]
        if not flags.any():
            return b"", Bricks.filled(flags)
        given = numbers.values[np.r_[0, 1, numbers.rows[flags]]]
        stream = range_coder.writer(2 * int(np.count_nonzero(given)) + 8 * len(given))
        done = self._code(stream, guess, flags, given)
        return range_coder.written(stream) or b"\0", done

    def decode(self, guess: Bricks, data: bytes) -> Bricks:
        flags = np.zeros(guess.rows.shape, bool)
        if not data:
            return Bricks.filled(flags)
        return self._code(range_coder.reader(data), guess, flags)

    def _code(
        self, stream: np.ndarray, guess: Bricks, flags: np.ndarray, given: np.ndarray | None = None
    ) -> Bricks:
        self._counts >>= 2
        near = (np.abs(guess.values) < 0.5).any((1, 2, 3))[guess.rows]
        code_flags(stream, self._counts, np.where(guess.rows > HIGH, 1 + near, 0), flags)
        done, scratch = Bricks.filled(flags), np.empty((2, 1000), np.float32)
        given = done.values if given is None else given
        code_terms(stream, self._counts, guess[:], given, done[:], scratch)
        self.terms += int(np.count_nonzero(done.values))
        return done


def synthesise(
    shape: Sequence[int], steps: np.ndarray, numbers: Callable[[int, Bricks], Bricks]
) -> Bricks:
    """Level 0. `numbers` gives a level's own, from its number and its guess."""
    bricks = Bricks.filled(np.ones((1, 1, 1), bool), DEEP)
    bricks.values[2] = 0
    for level in reversed(range(len(steps))):
        if level < len(steps) - 1:
            bricks = bricks.subdivided(count_bricks(shape, level))
        bricks = bricks.plus(numbers(level, bricks), steps[level] / GRAIN)
    return bricks


def read_steps(container: Container, name: str, shape: tuple[int, ...]) -> np.ndarray:
    steps = container.arrays[name]
    if steps.shape != shape or steps.dtype != np.uint16:
        raise ValueError(f"its {name} do not match its levels")
    return steps


class Pyramid(Model):
    """Its weights are the coefficients of level 0's own bricks."""

    kind, components = "pyramid", 1

    def __init__(self, steps: np.ndarray, streams: list[bytes], terms: int, bricks: Bricks) -> None:
        self.steps, self.streams, self.terms = steps, streams, terms
        """For each level from 0 up: its step as uint16 parts of GRAIN, and its coded numbers."""
        self.bricks = bricks
        """Level 0, in which cell i is node i + PADDING."""
        self._changed = False

    def derivatives(self, indices: np.ndarray, orders: Orders) -> np.ndarray:
        chunks = np.array_split(indices, len(indices) // (4 * SHARE) + 1)
        found = in_parallel(
            lambda x: self.bricks.at(x + PADDING, orders), chunks, default_threads()
        )
        return np.concatenate(found)[..., None]

    def add_to(self, out: np.ndarray, grid: Grid, block: Block, threads: int) -> None:
        lines = [grid.positions(*cut) + PADDING for cut in enumerate(block)]
        out[..., 0] += self.bricks.on_lattice(lines)

    @property
    def weights(self) -> np.ndarray:
        return self.bricks.values[2:].ravel()

    def with_weights(self, weights: np.ndarray) -> Self:
        changed, (rows, values) = copy.copy(self), self.bricks
        values = np.concatenate([values[:2], weights.reshape(values[2:].shape)], dtype=np.float32)
        changed.bricks, changed._changed = Bricks(rows, values), True
        return changed

    def weight_gradient(self, indices: np.ndarray, orders: Orders, given: np.ndarray) -> np.ndarray:
        total = np.zeros_like(self.bricks.values)
        for order, column in zip(orders, given.swapaxes(0, 1), strict=True):
            places, weights = self.bricks.stencils(indices + PADDING, order)
            np.add.at(total.ravel(), places.ravel(), (weights * column).astype(np.float32).ravel())
        return total[2:].ravel()

    @property
    def size(self) -> int:
        return len(self.steps) + self.terms + self._changed * len(self.weights)

    def contents(self) -> Contents:
        arrays = {"steps": self.steps} | parts.join("terms", self.streams)
        return {}, arrays | ({"changed terms": self.weights} if self._changed else {})

    @classmethod
    def read(cls, container: Container, description: Description) -> Self:
        shape, coder = description.shape, TermCoder()
        check_input_size(shape, 1, "The shape's grid")
        steps = read_steps(container, "steps", (count_levels(shape),))
        streams = parts.split("terms", container.arrays, len(steps))
        bricks = synthesise(shape, steps, lambda level, guess: coder.decode(guess, streams[level]))
        model, changed = cls(steps, streams, coder.terms, bricks), "changed terms"
        return (
            model.with_weights(container.arrays[changed]) if changed in container.arrays else model
        )
