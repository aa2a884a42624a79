"""Networks for a signal's structure, plus a series for what they leave."""

from typing import Self

import numpy as np

from undula.fields.model import Contents, Model, Part, read_model
from undula.fields.orders import Orders
from undula.fields.series.model import Series
from undula.signals import Description, Grid
from undula.signals.windows import Block
from undula.storage.container import Container


class Sum(Model):
    kind, precision = "sum", np.float64

    def __init__(self, networks: Model, series: Series) -> None:
        self.networks, self.series, self.tiles = networks, series, networks.tiles
        self.components = series.components

    def add_to(self, out: np.ndarray, grid: Grid, block: Block, threads: int) -> None:
        self.networks.add_to(
            own := np.zeros(out.shape, self.networks.precision), grid, block, threads
        )
        self.series.add_to(out, grid, block, threads)
        out += own

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.networks, self.series

    def derivatives(self, indices: np.ndarray, orders: Orders) -> np.ndarray:
        return self.networks.derivatives(indices, orders) + self.series.derivatives(indices, orders)

    @property
    def weights(self) -> np.ndarray:
        return np.concatenate([self.networks.weights, self.series.weights])

    def with_weights(self, weights: np.ndarray) -> Self:
        first, second = np.split(weights, [len(self.networks.weights)])
        return type(self)(self.networks.with_weights(first), self.series.with_weights(second))

    @property
    def size(self) -> int:
        return self.networks.size + self.series.size

    def contents(self) -> Contents:
        (header, arrays), (more_header, more_arrays) = (
            self.networks.contents(),
            self.series.contents(),
        )
        return header | more_header, arrays | more_arrays

    @classmethod
    def read(cls, container: Container, description: Description) -> Self:
        return cls(read_model("tiled", container, description), Series.read(container, description))
