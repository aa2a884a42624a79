"""A shape's colours: a mean, plus B-splines on each level of a pyramid, near the surface."""

from typing import NamedTuple, Self

import numpy as np

from undula.fields.bricks import Bricks
from undula.fields.pyramid import TermCoder, count_bricks, count_levels, read_steps, to_nodes
from undula.fields.rendering import default_threads, in_parallel
from undula.kernels.bricks import GRAIN
from undula.storage import parts
from undula.storage.container import Container

AXES = np.array([[1, 1, 1], [1, 0, -1], [-1, 2, -1]]) / np.sqrt([[3], [2], [6]])
"""Brightness and two hues, in red, green and blue."""


def no_guess(shape: tuple[int, ...], level: int) -> Bricks:
    return Bricks.filled(np.zeros(count_bricks(shape, level), bool))


class Colours(NamedTuple):
    mean: np.ndarray
    """uint8 (3,), in sRGB."""
    steps: np.ndarray
    """uint16 (axes, levels), in parts of GRAIN."""
    streams: list[bytes]
    numbers: list[Bricks]
    """Both for each of the `steps`, in row-major order."""

    def at(self, cells: np.ndarray) -> np.ndarray:
        """sRGB (n, 3), from 0 to 1. Away from the surface it fades to the mean."""

        def along(axis: int) -> np.ndarray:
            total, count = np.zeros(len(cells)), self.steps.shape[1]
            for level, numbers in enumerate(self.numbers[axis * count : (axis + 1) * count]):
                if len(numbers.values) > 2:
                    total += numbers.at(to_nodes(cells, level))[:, 0] * self.steps[axis, level]
            return total / GRAIN

        found = np.transpose(in_parallel(along, range(len(self.steps)), default_threads()))
        return (self.mean / 255 + found @ AXES).clip(0, 1)

    @property
    def size(self) -> int:
        terms = sum(int(np.count_nonzero(numbers.values)) for numbers in self.numbers)
        return self.mean.size + (terms and terms + self.steps.size)

    def arrays(self) -> dict[str, np.ndarray]:
        detail = {"colour steps": self.steps} | parts.join("colour terms", self.streams)
        return {"colour": self.mean} | (detail if any(self.streams) else {})

    @classmethod
    def uniform(cls, mean: np.ndarray) -> Self:
        return cls(mean, np.zeros((3, 0), np.uint16), [], [])

    @classmethod
    def read(cls, container: Container, shape: tuple[int, ...]) -> Self | None:
        if "colour" not in container.arrays:
            return None
        mean, count = container.arrays["colour"].astype(np.uint8).reshape(3), count_levels(shape)
        if "colour steps" not in container.arrays:
            return cls.uniform(mean)
        steps = read_steps(container, "colour steps", (3, count))
        streams, numbers = parts.split("colour terms", container.arrays, steps.size), []
        for first in range(0, steps.size, count):
            coder, levels = TermCoder(), reversed(range(count))
            numbers += [coder.decode(no_guess(shape, n), streams[first + n]) for n in levels][::-1]
        return cls(mean, steps, streams, numbers)
