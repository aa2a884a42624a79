"""The few operations that NumPy and PyTorch spell differently.

With them a field's function is written once: on arrays it needs no PyTorch, and on tensors it is
differentiable to any order.
"""

import sys
from typing import Any

import numpy as np

Array = Any
"""An array or a tensor."""


def namespace(x: Array) -> Any:
    return np if isinstance(x, np.ndarray) else sys.modules["torch"]


def like(values: Any, x: Array) -> Array:
    """Constants with the dtype and the device of `x`."""
    return np.asarray(values, x.dtype) if isinstance(x, np.ndarray) else x.new_tensor(values)


def cast(values: Array, x: Array) -> Array:
    return values.astype(x.dtype, copy=False) if isinstance(x, np.ndarray) else values.to(x.dtype)


def to_numpy(x: Array) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.numpy(force=True)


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
