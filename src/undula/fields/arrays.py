"""The few operations that NumPy and PyTorch spell differently.

With them a field's function is written once: on arrays it needs no PyTorch, and on tensors it is
differentiable to any order.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

Array = Any
"""An array or a tensor."""
_ROWS = 128
"""Short rows that NumPy is given as one."""


def namespace(x: Array) -> Any:
    return np if isinstance(x, np.ndarray) else sys.modules["torch"]


def like(values: Any, x: Array) -> Array:
    """Constants with the dtype and the device of `x`."""
    return np.asarray(values, x.dtype) if isinstance(x, np.ndarray) else x.new_tensor(values)


def cast(values: Array, x: Array) -> Array:
    return values.astype(x.dtype, copy=False) if isinstance(x, np.ndarray) else values.to(x.dtype)


def to_numpy(x: Array) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.numpy(force=True)


def clamped(x: Array, low: float, highs: Sequence[float]) -> Array:
    """Of rows (n, columns), with an upper bound for each column. It may give `x` itself."""
    # NumPy is slow to clip short rows, and PyTorch keeps a copy for the backward pass.
    if (
        len(x) > 32 * _ROWS
        and x.min() >= low
        and all(x[:, n].max() <= h for n, h in enumerate(highs))
    ):
        return x
    return x.clip(like(low, x), like(highs, x))


def scaled(x: Array, scale: np.ndarray, offset: np.ndarray) -> Array:
    """`offset + scale * x`, with both in the shape of a row of `x`. An array changes in place."""
    if not isinstance(x, np.ndarray):
        return like(offset, x) + like(scale, x) * x
    flat, whole = x.reshape(-1), len(x) // _ROWS * _ROWS * scale.size
    for part, count in ((flat[:whole], _ROWS), (flat[whole:], 1)):
        rows = part.reshape(-1, count * scale.size)
        rows *= scale[None].repeat(count, 0).ravel()
        rows += offset[None].repeat(count, 0).ravel()
    return flat.reshape(x.shape)


def split(x: Array, lengths: list[int]) -> list[Array]:
    """One split has one backward pass, where slices would have one each."""
    return (
        np.split(x, np.cumsum(lengths[:-1], dtype=int)) if namespace(x) is np else x.split(lengths)
    )


def add_rows(total: Array, rows: np.ndarray, values: Array) -> Array:
    if isinstance(total, np.ndarray):
        np.add.at(total, rows, values)
        return total
    return total.index_add(0, namespace(total).as_tensor(rows, device=total.device), values)
