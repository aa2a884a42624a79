"""A field's weights in its file: packed if they were rounded, and otherwise as floats."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from undula.errors import UndulaError
from undula.storage.coding import LARGEST
from undula.storage.packing import Packed, nearest_exponents, pack, step_sizes

MOST_BYTES = 3
"""For each packed weight. Beyond that, floats serve as well."""


class Layout(NamedTuple):
    groups: np.ndarray
    """The lengths of the runs of weights that share a step size, in the trained tiles."""
    sizes: np.ndarray
    trained: np.ndarray
    """For each tile. The others are constants, which stay floats."""

    def mask(self, tiles: slice = slice(None)) -> np.ndarray:
        return self.trained[tiles].repeat(self.sizes[tiles])


class Rounded(NamedTuple):
    """The trained weights, as whole multiples of a step size for each group."""

    multiples: np.ndarray
    exponents: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray, groups: np.ndarray, exponents: np.ndarray) -> Self:
        return cls(np.rint(weights / step_sizes(exponents).repeat(groups)).astype(int), exponents)

    @classmethod
    def relative(cls, weights: np.ndarray, groups: np.ndarray, fineness: float) -> Self:
        """With step sizes of about `fineness` times each group's root mean square."""
        members = np.repeat(np.arange(len(groups)), groups)
        squares = np.bincount(members, np.square(weights, dtype=float), len(groups))
        sizes = fineness * np.sqrt(squares / np.maximum(groups, 1)) + 1e-30
        return cls.of(weights, groups, nearest_exponents(sizes))

    def values(self, groups: np.ndarray) -> np.ndarray:
        return self.multiples * step_sizes(self.exponents).repeat(groups)


class PackedWeights:
    """Tiles' weights as an array to slice at their ends, decoded where it is read."""

    def __init__(self, arrays: Mapping[str, np.ndarray], layout: Layout) -> None:
        self.arrays = {key: arrays[key] for key in ("packed weights", "constants") if key in arrays}
        self._packed = Packed(arrays["packed weights"], layout.groups, np.float32)
        self._layout, (_, sizes, trained) = layout, layout
        self._constants = arrays.get("constants", np.empty(0)).reshape(sizes[~trained].sum())
        self._ends, self._packed_ends = (np.r_[0, n.cumsum()] for n in (sizes, sizes * trained))
        self._name = getattr(arrays, "name", "The field")

    def __getitem__(self, cut: slice) -> np.ndarray:
        first, last = self._ends.searchsorted([cut.start, cut.stop])
        low, high = self._packed_ends[[first, last]]
        trained = self._layout.mask(slice(first, last))
        weights = np.empty(len(trained), np.float32)
        try:
            weights[trained] = self._packed[low:high]
        except (ValueError, ArithmeticError, zlib.error) as error:
            raise UndulaError(
                f"{self._name} is damaged (in its weights: {error}); copy it again."
            ) from error
        weights[~trained] = self._constants[cut.start - low : cut.stop - high]
        return weights


def weight_arrays(
    weights: np.ndarray | PackedWeights, layout: Layout, rounded: Rounded | None
) -> dict[str, np.ndarray]:
    if isinstance(weights, PackedWeights):
        return dict(weights.arrays)
    if rounded and np.abs(rounded.multiples).max(initial=0) < LARGEST:
        arrays = {"packed weights": pack(rounded.multiples, layout.groups, rounded.exponents)}
        if arrays["packed weights"].nbytes <= MOST_BYTES * len(rounded.multiples) + 64:
            return arrays | ({} if layout.trained.all() else {"constants": weights[~layout.mask()]})
    return {"weights": weights}


def read_weights(arrays: Mapping[str, np.ndarray], layout: Layout) -> np.ndarray | PackedWeights:
    if "packed weights" in arrays:
        return PackedWeights(arrays, layout)
    if arrays["weights"].shape != (layout.sizes.sum(),):
        raise ValueError("its weights do not match its tiles")
    return arrays["weights"].astype(np.float32, copy=False)
