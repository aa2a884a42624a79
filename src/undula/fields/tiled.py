"""The default field: a small FKAN for each tile, each as large as its tile needs."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from undula.fields.field import Field, Frame
from undula.fields.rendering import TileValues
from undula.fields.tiling import Tiling
from undula.kernels import fused, reference
from undula.kernels.network import ARC, Network, Points
from undula.kernels.simd import LANES
from undula.storage.container import Container

MAX_WIDTH, MAX_HARMONICS, MAX_DEPTH = 1024, 1024, 16
"""Limits on what a file may claim for a tile, far above what fitting makes."""


def lane_split(shape: Sequence[int]) -> int:
    """How many leading axes go to the rows: all but the fewest that fill a vector's lanes."""
    return next((n for n in reversed(range(len(shape))) if math.prod(shape[n:]) > LANES / 2), 0)


def lattice(local: Sequence[np.ndarray], split: int) -> Points:
    """The kernel's points for the product of local coordinates along each axis."""

    def product(axes: Sequence[np.ndarray]) -> np.ndarray:
        angles = np.empty((len(axes), *map(len, axes)), np.float32)
        for index, line in enumerate(axes):
            angles[index] = ARC * line.reshape(-1, *[1] * (len(axes) - 1 - index))
        return angles.reshape(len(axes), math.prod(angles.shape[1:]))

    return Points(product(local[:split]), product(local[split:]))


def on_lattice(network: Network, weights: np.ndarray, local: Sequence[np.ndarray]) -> np.ndarray:
    """A tile's output (*lattice, components)."""
    shape = [len(line) for line in local]
    return fused.evaluate(network, weights, lattice(local, lane_split(shape))).reshape(*shape, -1)


class TiledField(Field):
    kind = "tiled"

    def __init__(
        self, frame: Frame, tiling: Tiling, networks: Sequence[Network], weights: np.ndarray
    ) -> None:
        super().__init__(frame, tiling)
        self.networks = list(networks)
        self.weights = nn.Parameter(torch.from_numpy(weights))
        """Every tile's weights, end to end."""

    def tiles_at(self, tiles: Sequence[int], local: Sequence[Tensor]) -> Iterable[Tensor]:
        weights = self.weights.to(local[0].dtype).split([n.size for n in self.networks])
        for tile, points in zip(tiles, local, strict=True):
            yield reference.evaluate(self.networks[tile], weights[tile], ARC * points)

    def tile_values(self) -> TileValues:
        fused.evaluator()
        weights, ends = self._flat_weights(), np.cumsum([0, *(n.size for n in self.networks)])
        return lambda tile, local: on_lattice(
            self.networks[tile], weights[ends[tile] : ends[tile + 1]], local
        )

    def _flat_weights(self) -> np.ndarray:
        return self.weights.detach().to("cpu", torch.float32).numpy()

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        numbers = {network: i for i, network in enumerate(dict.fromkeys(self.networks))}
        header = {"networks": [[network.harmonics, network.widths] for network in numbers]}
        chosen = np.array([numbers[n] for n in self.networks], np.min_scalar_type(len(numbers)))
        return header, {"tile networks": chosen, "weights": self._flat_weights()}

    @classmethod
    def from_contents(cls, frame: Frame, tiling: Tiling, container: Container) -> Self:
        table = [
            Network(tuple(map(int, harmonics)), tuple(map(int, widths)), len(frame.offset))
            for harmonics, widths in container.header["networks"]
        ]
        for network in table:
            if (
                len(network.harmonics) != len(tiling.shape)
                or len(network.widths) > MAX_DEPTH
                or not all(0 <= count <= MAX_HARMONICS for count in network.harmonics)
                or not all(0 < width <= MAX_WIDTH for width in network.widths)
            ):
                raise ValueError("a tile's network has impossible sizes")
        networks = [table[i] for i in container.arrays["tile networks"].tolist()]
        weights = container.arrays["weights"].astype(np.float32, copy=False)
        if len(networks) != len(tiling) or weights.shape != (sum(n.size for n in networks),):
            raise ValueError("its weights do not match its tiles")
        return cls(frame, tiling, networks, weights)
