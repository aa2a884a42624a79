"""Light of a high dynamic range: the sinh of a series, so that its errors are relative."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from undula.fields.model import Contents
from undula.fields.orders import Orders
from undula.fields.sampled import SampledModel
from undula.fields.series.model import Series
from undula.signals import Description, Grid
from undula.signals.windows import Block
from undula.storage.container import Container

LARGEST = 200.0
"""Of the sinh's argument, so that no weights overflow it."""


class Light(SampledModel):
    """Its outputs are sinh(offset + scale * series). The sun then leaves no dark ring."""

    kind = "light"

    def __init__(self, series: Series, line: np.ndarray) -> None:
        """`line` is (2, components): the offset and the scale."""
        self.series, self.line = series, line
        super().__init__(series.shape, series.components)

    def _argument(self, outputs: np.ndarray) -> np.ndarray:
        return (self.line[0] + self.line[1] * outputs).clip(-LARGEST, LARGEST)

    def samples(self, block: Block, threads: int) -> np.ndarray:
        outputs = np.moveaxis(self.series.samples(block, threads), 0, -1)
        return np.moveaxis(np.sinh(self._argument(outputs)), -1, 0)

    def add_to(
        self,
        out: np.ndarray,
        grid: Grid,
        block: Block,
        threads: int,
        orders: Sequence[int] | None = None,
    ) -> None:
        if orders or max(grid.step) > 1:  # Scaling down averages the light itself.
            super().add_to(out, grid, block, threads, orders)
        else:
            self.series.add_to(outputs := np.zeros_like(out), grid, block, threads)
            out += np.sinh(self._argument(outputs))

    def derivatives(self, indices: np.ndarray, orders: Orders) -> np.ndarray:
        found = self._sinh_and_cosh(indices, orders)
        return np.stack([found[order][0] for order in orders], 1)

    def weight_gradient(self, indices: np.ndarray, orders: Orders, given: np.ndarray) -> np.ndarray:
        found = self._sinh_and_cosh(indices, orders)
        inner = {order: np.zeros_like(given[:, 0], float) for order in found}
        for number, order in enumerate(orders):
            for count, part, rest in _leibniz(order):
                inner[part] += count * given[:, number] * found[rest][1] * self.line[1]
        return self.series.weight_gradient(indices, tuple(inner), np.stack([*inner.values()], 1))

    def _sinh_and_cosh(self, indices: np.ndarray, orders: Orders) -> dict[Any, np.ndarray]:
        """Their derivatives (2, n, components), of these orders and all lower ones."""
        lower = tuple(sorted({part for order in orders for _, part, _ in _leibniz(order)}))
        outputs = self.series.derivatives(indices, lower).swapaxes(0, 1)
        inner, argument = dict(zip(lower, outputs, strict=True)), self._argument(outputs[0])
        found = {lower[0]: np.array([np.sinh(argument), np.cosh(argument)])}
        for order in lower[1:]:  # The slope of each is the other times that of the argument.
            one = np.eye(len(order), dtype=int)[np.argmax(order)]
            found[order] = self.line[1] * sum(
                count * inner[tuple(one + part)] * found[rest][::-1]
                for count, part, rest in _leibniz(tuple(order - one))
            )
        return found

    @property
    def weights(self) -> np.ndarray:
        return self.series.weights

    def with_weights(self, weights: np.ndarray) -> Self:
        return type(self)(self.series.with_weights(weights), self.line)

    @property
    def size(self) -> int:
        return self.series.size + self.line.size

    def contents(self) -> Contents:
        header, arrays = self.series.contents()
        return header, arrays | {"light": self.line}

    @classmethod
    def read(cls, container: Container, description: Description) -> Self:
        line = container.arrays["light"].astype(np.float64).reshape(2, description.components)
        return cls(Series.read(container, description), line)


def _leibniz(order: tuple[int, ...]) -> list[tuple[int, tuple[int, ...], tuple[int, ...]]]:
    """The terms of a product's derivative: each one's count, and the orders of its two factors."""
    return [
        (math.prod(map(math.comb, order, part)), part, tuple(np.subtract(order, part).tolist()))
        for part in itertools.product(*(range(n + 1) for n in order))
    ]
