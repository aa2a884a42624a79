"""A field's weights in its file: packed if they were rounded, and otherwise as floats."""

from collections.abc import Mapping

import numpy as np

from undula.kernels.network import snap
from undula.storage.packing import NotRounded, pack, unpack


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


def read_weights(
    arrays: Mapping[str, np.ndarray], groups: np.ndarray, wanted: np.ndarray | None = None
) -> np.ndarray:
    if "packed weights" in arrays:
        return unpack(arrays["packed weights"], groups, np.float32, wanted)
    if arrays["weights"].shape != (groups.sum(),):
        raise ValueError("its weights do not match its tiles")
    return arrays["weights"].astype(np.float32, copy=False)
