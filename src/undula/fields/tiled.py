"""The default model: a small FKAN for each tile, each as large as its tile needs."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from undula.fields import reference
from undula.fields.arrays import Array
from undula.fields.model import Contents
from undula.fields.networks import Networks, layout_of
from undula.fields.tiling import Tiling
from undula.fields.weights import read_weights
from undula.kernels.network import ARC, Network
from undula.signals import Description
from undula.storage.container import Container

MAX_WIDTH, MAX_HARMONICS, MAX_DEPTH = 1024, 1024, 16
"""Limits on what a file may claim for a tile, far above what fitting makes."""


class TiledFKAN(Networks):
    kind = "tiled"

    @property
    def size(self) -> int:
        return len(self.networks) + int(self._ends[-1])

    def evaluate(self, network: Network, weights: Array, *local: Array) -> Array:
        return reference.evaluate(network, weights, [ARC * line for line in local])

    def on_lattice(
        self, tile: int, local: Sequence[np.ndarray], dtype: Any = np.float32
    ) -> np.ndarray:
        if self.device != "cpu" or dtype != np.float32:
            return super().on_lattice(tile, local, dtype)
        from undula.fields.lattices import on_lattice  # Numba is slow to import.

        return on_lattice(self.networks[tile], self.tile_weights(tile), local)

    def contents(self) -> Contents:
        table = sorted(set(self.networks), key=lambda n: (n.size, n.harmonics, n.widths))
        numbers = {network: number for number, network in enumerate(table)}
        chosen = np.array([numbers[n] for n in self.networks], np.min_scalar_type(len(table)))
        header = {"networks": [[network.harmonics, network.widths] for network in table]}
        return header | {"tiling": self.tiling.to_json()}, {
            "tile networks": chosen
        } | self.weight_arrays()

    @classmethod
    def read(cls, container: Container, description: Description) -> Self:
        tiling = Tiling.from_json(container.header["tiling"], description.shape)
        table = [
            Network(tuple(map(int, harmonics)), tuple(map(int, widths)), description.components)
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
        arrays = container.arrays
        if arrays["tile networks"].shape != (len(tiling),):
            raise ValueError("its networks do not match its tiles")
        networks = [table[i] for i in arrays["tile networks"].tolist()]
        return cls(tiling, networks, read_weights(arrays, layout_of(networks)))
