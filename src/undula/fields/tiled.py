"""The default field: a small FKAN for each tile, each as large as its tile needs."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fields.rendering import TileValues
from undula.fields.tiling import Tiling
from undula.fields.weights import read_weights, rounded, weight_arrays
from undula.kernels import fused
from undula.kernels.network import ARC, Network, Points
from undula.kernels.simd import LANES
from undula.nn import reference
from undula.storage.container import Container
from undula.storage.packing import check_claim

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
        self._ends = np.cumsum([0, *(network.size for network in self.networks)])

    @property
    def model_size(self) -> int:
        return len(self.networks) + self.weights.numel()

    def tiles_at(self, tiles: Sequence[int], local: Sequence[Tensor]) -> Iterable[Tensor]:
        first, ends = tiles[0], self._ends[tiles[0] : tiles[-1] + 2]
        # One split has one backward pass, where a slice for each tile would have one each.
        weights = self.weights[ends[0] : ends[-1]].to(local[0].dtype).split(np.diff(ends).tolist())
        for tile, points in zip(tiles, local, strict=True):
            yield reference.evaluate(self.networks[tile], weights[tile - first], ARC * points)

    def tile_values(self) -> TileValues:
        if not self.weights.is_cpu:
            return super().tile_values()
        fused.evaluator()
        weights, ends = self._flat_weights(), self._ends
        return lambda tile, local: on_lattice(
            self.networks[tile], weights[ends[tile] : ends[tile + 1]], local
        )

    def on_points(self, tile: int, angles: np.ndarray) -> np.ndarray:
        """A tile's output (n, components) at scattered angles (axes, n), by the fused kernel."""
        weights = self._flat_weights()[self._ends[tile] : self._ends[tile + 1]]
        return fused.evaluate(self.networks[tile], weights, Points.scattered(angles))[0]

    def _flat_weights(self) -> np.ndarray:
        return self.weights.detach().to("cpu", torch.float32).numpy()

    def rounded(self, fineness: float) -> "TiledField":
        weights, (groups, trained) = self._flat_weights().copy(), _layout(self.networks)
        weights[trained] = rounded(weights[trained], groups, fineness)
        return TiledField(self.frame, self.tiling, self.networks, weights)

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        table = sorted(set(self.networks), key=lambda n: (n.size, n.harmonics, n.widths))
        numbers = {network: number for number, network in enumerate(table)}
        chosen = np.array([numbers[n] for n in self.networks], np.min_scalar_type(len(table)))
        weights, (groups, trained) = self._flat_weights(), _layout(self.networks)
        arrays = weight_arrays(weights[trained], groups)
        if "weights" in arrays:
            arrays["weights"] = weights
        elif not trained.all():
            arrays["constants"] = weights[~trained]
        header = {"networks": [[network.harmonics, network.widths] for network in table]}
        return header, {"tile networks": chosen} | arrays

    @classmethod
    def from_contents(
        cls, frame: Frame, tiling: Tiling, container: Container, wanted: np.ndarray | None
    ) -> Self:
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
        arrays = container.arrays
        if arrays["tile networks"].shape != (len(tiling),):
            raise ValueError("its networks do not match its tiles")
        networks = [table[i] for i in arrays["tile networks"].tolist()]
        size = sum(network.size for network in networks)
        if "weights" in arrays:
            return cls(frame, tiling, networks, read_weights(arrays, np.array([size])))
        check_claim(arrays["packed weights"], sum(n.size for n in networks if n.widths))
        weights, (groups, trained) = np.zeros(size, np.float32), _layout(networks)
        if wanted is not None:
            wanted = wanted.repeat([len(n.groups) if n.widths else 0 for n in networks])
        weights[trained] = read_weights(arrays, groups, wanted)
        weights[~trained] = arrays.get("constants", np.empty(0))
        return cls(frame, tiling, networks, weights)


def _layout(networks: Sequence[Network]) -> tuple[np.ndarray, np.ndarray]:
    """The groups of the tiles that are not constant, and which weights are theirs."""
    groups = [length for network in networks if network.widths for length in network.groups]
    trained = np.repeat([bool(n.widths) for n in networks], [n.size for n in networks])
    return np.array(groups, np.int64), trained
