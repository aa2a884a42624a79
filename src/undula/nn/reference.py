"""The kernel's forward pass in plain PyTorch."""

import torch
from torch import Tensor

from undula.kernels.network import Network


def harmonics(angles: Tensor, count: int) -> Tensor:
    """(..., points) -> (..., points, 2 count): cos t, sin t, cos 2t, ..."""
    multiples = angles[..., None] * torch.arange(1, count + 1, device=angles.device)
    return torch.stack([multiples.cos(), multiples.sin()], -1).flatten(-2)


def evaluate(network: Network, weights: Tensor, angles: Tensor) -> Tensor:
    """One tile at scattered angles: (points, axes) -> (points, components)."""
    if not network.widths:
        return weights + 0 * angles[:, :1]  # The zero keeps derivatives by the points defined.
    axes, matrices = len(network.harmonics), network.matrices(weights)
    values = matrices[axes - 1][-1]
    for axis, count in enumerate(network.harmonics):
        values = values + harmonics(angles[:, axis], count) @ matrices[axis][: 2 * count]
    for matrix in matrices[axes:]:
        values = values.sin() @ matrix[:-1] + matrix[-1]
    return values
