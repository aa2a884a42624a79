"""The default model: a small FKAN for each tile, each as large as its tile needs."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from undula.fields import reference
from undula.fields.arrays import Array
from undula.fields.model import Contents
from undula.fields.networks import Networks, layout_of
from undula.fields.orders import Orders, axes_of, degree_of, of_degree
from undula.fields.rendering import default_threads, in_parallel
from undula.fields.tiling import Tiling
from undula.fields.weights import read_weights
from undula.kernels.network import ARC, Network, Points
from undula.signals import Description
from undula.storage.container import Container

MAX_WIDTH, MAX_HARMONICS, MAX_DEPTH = 1024, 1024, 16
"""Limits on what a file may claim for a tile, far above what fitting makes."""
SHARE = 1 << 16
"""Points that a thread sorts into tiles at once."""


class TiledFKAN(Networks):
    kind, fused_degree = "tiled", 2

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

    def derivatives(self, indices: np.ndarray, orders: Orders) -> np.ndarray:
        from undula.kernels.queries import LANES, add_jets

        jet, tiles = of_degree(indices.shape[1], *range(degree_of(orders) + 1)), self._tables
        pairs, picks = np.array([[*axes_of(o), -1, -1][:2] for o in jet]), [*map(jet.index, orders)]
        out, room = np.empty((len(indices), len(orders), self.components)), 2 * tiles[2].max()

        def fill(start: int) -> None:
            points = np.array(indices[start : start + SHARE], float, order="C")
            members = self.tiling.members(np.nan_to_num(points))
            ends, rows = np.cumsum([0, *map(len, members.values())]), [*members.values()]
            activations = np.zeros((2, len(jet), room * LANES))
            scratch = np.zeros((points.shape[1], LANES)), *activations, np.zeros(len(jet))
            jets = np.zeros((len(points), len(jet), self.components))
            groups = np.array([*members]), ends, np.concatenate(rows)
            add_jets(points, groups, tiles, pairs, scratch, jets)
            jets.take(picks, 1, out[start : start + SHARE], "clip")

        in_parallel(fill, range(0, len(indices), SHARE), default_threads())
        return out

    @cached_property
    def _tables(self) -> tuple[np.ndarray, ...]:
        """The tiles, as `add_jets` takes them. A constant is a Fourier layer without harmonics."""
        axes, depth = len(self.tiles), max(len(network.widths) for network in self.networks)
        rows = {
            n: [*(n.harmonics if n.widths else [0] * axes), *n.widths, n.components]
            + [0] * (depth - len(n.widths))
            for n in set(self.networks)
        }
        lines = (np.array([(s.low, s.high, *s[2:]) for s in line]) for line in self.tiling.spans)
        places = np.indices(self.tiles).reshape(axes, -1)
        spans = np.stack([line[at] for line, at in zip(lines, places, strict=True)], 1)
        sizes = np.array([rows[network] for network in self.networks])
        return self.weights.astype(float), self._ends, sizes, spans

    def weight_gradient(self, indices: np.ndarray, orders: Orders, given: np.ndarray) -> np.ndarray:
        """The kernel has it for values alone."""
        from undula.kernels import fused

        assert not (degree_of(orders) and len(indices))
        members, out = self.tiling.members(np.nan_to_num(indices)), np.zeros_like(self.weights)

        def fill(tile: int) -> None:
            along = list(zip(self.tiling[tile], indices[members[tile]].T, strict=True))
            points = Points.scattered(ARC * np.array([span.local(x) for span, x in along]))
            faded = given[members[tile], 0] * math.prod(span.fade(x[:, None]) for span, x in along)
            weights = np.array(self.tile_weights(tile), np.float32)
            found = fused.gradient(self.networks[tile], weights, points, faded[None])
            out[self._ends[tile] : self._ends[tile + 1]] = found

        if members:
            fused.differentiator()
        in_parallel(fill, [*members], default_threads())
        return out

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
