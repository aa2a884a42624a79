"""A model with a network for each tile, blended into one function."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cached_property, partial
from importlib import import_module
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np

from undula.blas import one_blas_thread
from undula.fields.arrays import Array, add_rows, cast, like, namespace, split, to_numpy
from undula.fields.model import Model
from undula.fields.rendering import blend
from undula.fields.tiling import Tiling
from undula.fields.weights import Layout, PackedWeights, Rounded, weight_arrays
from undula.signals import Grid
from undula.signals.windows import Block

CHUNK = 4096
"""Points that go through a network at once, so that its activations stay in the cache."""


def layout_of(networks: Sequence[Any]) -> Layout:
    trained = np.array([network.size > network.components for network in networks])
    groups = [length for network in compress(networks, trained) for length in network.groups]
    columns = [count for network in compress(networks, trained) for count in network.columns]
    sizes = np.array([network.size for network in networks])
    return Layout(np.array(groups, int), np.array(columns, int), sizes, trained)


class Networks(Model):
    fused_degree: ClassVar[int] = -1
    """The highest order of the derivatives that a kernel gives, if it has one."""

    def __init__(
        self,
        tiling: Tiling,
        networks: Sequence[Any],
        weights: np.ndarray | PackedWeights,
        whole: Rounded | None = None,
    ) -> None:
        """Each network has a `size`, `components`, and `groups` with their `columns`.

        Their weights come end to end. If they were rounded, `whole` has them as whole numbers.
        """
        self.tiling, self.networks, self._weights = tiling, list(networks), weights
        self.tiles, self.whole = tiling.counts, whole
        self.components = self.networks[0].components
        self._ends = np.cumsum([0, *(network.size for network in self.networks)])

    @abstractmethod
    def evaluate(self, network: Any, weights: Array, *local: Array) -> Array:
        """A network's output (..., components) from each axis's local coordinates (...)."""

    @cached_property
    def weights(self) -> np.ndarray:
        return self._weights[0 : self._ends[-1]]

    def with_weights(self, weights: np.ndarray) -> Self:
        return type(self)(self.tiling, self.networks, weights)

    def rounded(self, fineness: float) -> Self:
        weights, layout = self.weights.copy(), layout_of(self.networks)
        whole = Rounded.relative(weights[layout.mask()], layout.groups, fineness)
        weights[layout.mask()] = whole.values(layout.groups)
        return type(self)(self.tiling, self.networks, weights, whole)

    def weight_arrays(self) -> dict[str, np.ndarray]:
        return dict(self._arrays)

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return weight_arrays(self._weights, layout_of(self.networks), self.whole)

    def tile_weights(self, tile: int) -> np.ndarray:
        weights = vars(self).get("weights", self._weights)  # All of them, if they are decoded.
        return weights[self._ends[tile] : self._ends[tile + 1]]

    def constants(self) -> np.ndarray:
        """Each tile's single output, or NaN if it varies."""
        constant = (
            self.tile_weights(t)[0] if n.size == 1 else np.nan for t, n in enumerate(self.networks)
        )
        return np.fromiter(constant, float).reshape(self.tiling.counts)

    def twin(self, indices: Array, weights: Array) -> Array:
        """Its outputs (n, components) in plain operations, which PyTorch can differentiate."""
        total = like(np.zeros((len(indices), self.components)), weights)
        if not (members := self.tiling.members(np.nan_to_num(to_numpy(indices)))):
            return total
        first, xp, rows = min(members), namespace(weights), np.concatenate([*members.values()])
        ends, faded = self._ends[first : max(members) + 2], []
        parts = split(weights[ends[0] : ends[-1]], np.diff(ends).tolist())
        inside = split(indices[rows], [len(own) for own in members.values()])
        for tile, points in zip(members, inside, strict=True):
            for start in range(0, len(points), 4 * CHUNK):
                along = list(
                    zip(self.tiling[tile], points[start : start + 4 * CHUNK].T, strict=True)
                )
                local = (cast(span.local(x), weights) for span, x in along)
                fade = cast(math.prod(span.fade(x[:, None]) for span, x in along), weights)
                faded.append(self.evaluate(self.networks[tile], parts[tile - first], *local) * fade)
        return add_rows(total, rows, xp.concatenate(faded))

    def on_lattice(
        self, tile: int, local: Sequence[np.ndarray], dtype: Any = np.float32
    ) -> np.ndarray:
        """A tile's output (*lattice, components) on the product of local coordinates."""
        evaluate = partial(self.evaluate, self.networks[tile])
        if self.device != "cpu":
            evaluate = partial(import_module("undula.nn.devices").run, self.device, evaluate)
        first, *rest = np.ix_(*(line.astype(dtype) for line in local))
        weights = self.tile_weights(tile).astype(dtype)
        rows = max(CHUNK // math.prod(map(len, local[1:])), 1)
        bands = (first[top : top + rows] for top in range(0, len(first), rows))
        return np.concatenate([evaluate(weights, band, *rest) for band in bands])

    def add_to(self, out: np.ndarray, grid: Grid, block: Block, threads: int) -> None:
        limit = one_blas_thread() if out.dtype == np.float64 else nullcontext()
        with limit, ThreadPoolExecutor(threads) as pool:
            blend(self.tiling, partial(self.on_lattice, dtype=out.dtype), grid, block, out, pool)
