"""A field's weights in its file: packed if they were rounded, and otherwise as floats."""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from undula.errors import UndulaError
from undula.kernels.network import snap
from undula.storage.packing import NotRounded, Packed, pack


def rounded(weights: np.ndarray, groups: np.ndarray, fineness: float) -> np.ndarray:
    """Each group rounded to a spacing of about `fineness` times its root mean square."""
    members = np.repeat(np.arange(len(groups)), groups)
    squares = np.bincount(members, np.square(weights, dtype=float), len(groups))
    spacings = snap(fineness * np.sqrt(squares / np.maximum(groups, 1)) + 1e-30)[members]
    return (np.rint(weights / spacings) * spacings).astype(np.float32)


def weight_arrays(weights: np.ndarray, groups: np.ndarray) -> dict[str, np.ndarray]:
    try:
        return {"packed weights": pack(weights, groups)}
    except NotRounded:
        return {"weights": weights}


class PackedWeights:
    """Tiles' weights as an array to slice at their ends, decoded where it is read."""

    def __init__(
        self,
        arrays: Mapping[str, np.ndarray],
        groups: np.ndarray,
        sizes: np.ndarray,
        trained: np.ndarray,
    ) -> None:
        """The tiles that are not `trained` are constants, which are stored as floats."""
        self._packed = Packed(arrays["packed weights"], groups, np.float32)
        self._constants = arrays.get("constants", np.empty(0)).reshape(sizes[~trained].sum())
        self._sizes, self._trained = sizes, trained
        self._ends, self._packed_ends = (np.r_[0, n.cumsum()] for n in (sizes, sizes * trained))
        self._name = getattr(arrays, "name", "The field")

    def __getitem__(self, cut: slice) -> np.ndarray:
        first, last = self._ends.searchsorted([cut.start, cut.stop])
        low, high = self._packed_ends[[first, last]]
        trained = self._trained[first:last].repeat(self._sizes[first:last])
        weights = np.empty(len(trained), np.float32)
        try:
            weights[trained] = self._packed[low:high]
        except (ValueError, ArithmeticError, zlib.error) as error:
            raise UndulaError(
                f"{self._name} is damaged (in its weights: {error}); copy it again."
            ) from error
        weights[~trained] = self._constants[cut.start - low : cut.stop - high]
        return weights


def read_weights(
    arrays: Mapping[str, np.ndarray],
    groups: np.ndarray,
    sizes: Sequence[int],
    trained: Sequence[bool],
) -> np.ndarray | PackedWeights:
    if "packed weights" in arrays:
        return PackedWeights(arrays, groups, np.array(sizes), np.array(trained))
    if arrays["weights"].shape != (sum(sizes),):
        raise ValueError("its weights do not match its tiles")
    return arrays["weights"].astype(np.float32, copy=False)
