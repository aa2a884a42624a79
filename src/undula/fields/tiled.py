"""The default model: a small FKAN for each tile, each as large as its tile needs."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from undula.fields import reference
from undula.fields.arrays import Array
from undula.fields.model import Contents
from undula.fields.networks import Networks
from undula.fields.tiling import Tiling
from undula.fields.weights import read_weights, rounded, weight_arrays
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

    def rounded(self, fineness: float) -> Self:
        weights, groups, trained = self.weights.copy(), _groups(self.networks), self._trained()
        weights[trained] = rounded(weights[trained], groups, fineness)
        return self.with_weights(weights)

    def _trained(self) -> np.ndarray:
        """Which weights belong to tiles that are not constant."""
        return np.repeat([bool(n.widths) for n in self.networks], np.diff(self._ends))

    def contents(self) -> Contents:
        table = sorted(set(self.networks), key=lambda n: (n.size, n.harmonics, n.widths))
        numbers = {network: number for number, network in enumerate(table)}
        chosen = np.array([numbers[n] for n in self.networks], np.min_scalar_type(len(table)))
        weights, groups, trained = self.weights, _groups(self.networks), self._trained()
        arrays = weight_arrays(weights[trained], groups)
        if "weights" in arrays:
            arrays["weights"] = weights
        elif not trained.all():
            arrays["constants"] = weights[~trained]
        header = {"networks": [[network.harmonics, network.widths] for network in table]}
        return header | {"tiling": self.tiling.to_json()}, {"tile networks": chosen} | arrays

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
        sizes, trained = [n.size for n in networks], [bool(n.widths) for n in networks]
        return cls(tiling, networks, read_weights(arrays, _groups(networks), sizes, trained))


def _groups(networks: Sequence[Network]) -> np.ndarray:
    """Those of the tiles that are not constant."""
    return np.array([length for n in networks if n.widths for length in n.groups], np.int64)
