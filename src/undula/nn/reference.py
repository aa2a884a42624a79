"""The kernel's forward pass and optimiser in plain PyTorch. `batched` trains with them."""

import math

import torch
from torch import Tensor

from undula.kernels.network import (
    FRESH_SHARE,
    MEAN_DECAY,
    MEMORY,
    OBSERVE_EVERY,
    REFRESH_EVERY,
    SHIFT,
    SQUARE_DECAY,
    TINY,
    Network,
)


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


def is_due(step: int, every: int) -> bool:
    return step % every == 0 or step & (step - 1) == 0


def debias(step: int) -> float:
    """Adam's correction for its moments' start at zero."""
    return math.sqrt(1 - SQUARE_DECAY ** (step + 1)) / (1 - MEAN_DECAY ** (step + 1))


def gram_schmidt(matrices: Tensor) -> Tensor:
    """Orthonormal columns from plain products, which any device can record and replay."""
    matrices = matrices.clone()
    for j in range(matrices.shape[2]):
        column, later = matrices[:, :, j : j + 1], matrices[:, :, j + 1 :]
        column *= (column.square().sum(1, True) + 1e-30).rsqrt()
        later -= column * (column * later).sum(1, True)
    return matrices


class Soap:
    """Adam in the eigenbases of the gradient's covariances, for a batch of matrices.

    Its state changes in place, so that a recorded step can be replayed.
    """

    def __init__(self, weight: Tensor) -> None:
        self.weight, self.count = weight, 0
        self.mean, self.square = torch.zeros_like(weight), torch.zeros_like(weight)
        self.bases = [torch.eye(n).to(weight).repeat(len(weight), 1, 1) for n in weight.shape[1:]]
        self.covariances = [torch.zeros_like(basis) for basis in self.bases]

    @torch.no_grad()
    def step(self, gradient: Tensor, rate: float) -> None:
        # Bases that had seen this gradient would rotate parts of it to zero, and the division
        # by its size would blow their rounding errors up to full steps.
        if is_due(self.count, REFRESH_EVERY):
            self.refresh()
        direction = self.direction(gradient, is_due(self.count, OBSERVE_EVERY))
        self.weight -= rate * debias(self.count) * direction
        self.count += 1

    def direction(self, gradient: Tensor, observe: bool) -> Tensor:
        if observe:
            self.covariances[0] += gradient @ gradient.mT
            self.covariances[1] += gradient.mT @ gradient
        left, right = self.bases
        rotated = left.mT @ gradient @ right
        self.mean.lerp_(rotated, 1 - MEAN_DECAY)
        self.square.lerp_(rotated.square() + TINY, 1 - SQUARE_DECAY)
        return left @ (self.mean.lerp(rotated, FRESH_SHARE) / self.square.sqrt()) @ right.mT

    def refresh(self) -> None:
        """One power iteration on each side, with the moments carried along."""
        mean = self.bases[0] @ self.mean @ self.bases[1].mT
        for side, (covariance, basis) in enumerate(zip(self.covariances, self.bases, strict=True)):
            trace = covariance.diagonal(0, 1, 2).sum(1)[:, None, None] + TINY
            image = covariance @ basis / trace + SHIFT * basis
            order = (basis * image).sum(1).argsort(dim=1, descending=True, stable=True)
            self.square.copy_(self.square.take_along_dim(order.unsqueeze(2 - side), 1 + side))
            image = image.take_along_dim(order[:, None], 2)
            basis.copy_(torch.linalg.qr(image).Q if image.is_cpu else gram_schmidt(image))
            covariance *= MEMORY
        self.mean.copy_(self.bases[0].mT @ mean @ self.bases[1])
