"""The kernel's twin in plain PyTorch: the reference, and the path for derivatives and devices.

It trains many tiles as one batch, each padded with zeros to the largest. A padded unit reads
nothing and feeds nothing, so it has no gradient and stays zero.
"""

import math
from collections.abc import Sequence

import numpy as np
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
    Job,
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


class Soap:
    """Adam in the eigenbases of the gradient's covariances, for a batch of matrices."""

    def __init__(self, weight: Tensor) -> None:
        self.weight, self.count = weight, 0
        self.mean, self.square = torch.zeros_like(weight), torch.zeros_like(weight)
        self.bases = [torch.eye(n).to(weight).repeat(len(weight), 1, 1) for n in weight.shape[1:]]
        self.covariances = [torch.zeros_like(basis) for basis in self.bases]

    @torch.no_grad()
    def step(self, gradient: Tensor, rate: Tensor | float) -> None:
        early = self.count & (self.count - 1) == 0
        # Bases that had seen this gradient would rotate parts of it to zero, and the division
        # below would blow their rounding errors up to full steps.
        if early or self.count % REFRESH_EVERY == 0:
            self._refresh()
        if early or self.count % OBSERVE_EVERY == 0:
            self.covariances[0] += gradient @ gradient.mT
            self.covariances[1] += gradient.mT @ gradient
        self.count += 1
        left, right = self.bases
        rotated = left.mT @ gradient @ right
        self.mean.lerp_(rotated, 1 - MEAN_DECAY)
        self.square.lerp_(rotated.square() + TINY, 1 - SQUARE_DECAY)
        update = self.mean.lerp(rotated, FRESH_SHARE) / self.square.sqrt()
        debias = math.sqrt(1 - SQUARE_DECAY**self.count) / (1 - MEAN_DECAY**self.count)
        self.weight -= rate * debias * (left @ update @ right.mT)

    def _refresh(self) -> None:
        """One power iteration on each side, with the moments carried along."""
        mean = self.bases[0] @ self.mean @ self.bases[1].mT
        for side, (covariance, basis) in enumerate(zip(self.covariances, self.bases, strict=True)):
            trace = covariance.diagonal(0, 1, 2).sum(1)[:, None, None] + TINY
            image = covariance @ basis / trace + SHIFT * basis
            order = (basis * image).sum(1).argsort(dim=1, descending=True, stable=True)
            self.square = self.square.take_along_dim(order.unsqueeze(2 - side), 1 + side)
            self.bases[side] = torch.linalg.qr(image.take_along_dim(order[:, None], 2)).Q
            covariance *= MEMORY
        self.mean = self.bases[0].mT @ mean @ self.bases[1]


def _stack(arrays: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Stack arrays, each padded with zeros at its ends."""
    shape = np.max([array.shape for array in arrays], axis=0)
    out = np.zeros((len(arrays), *shape), arrays[0].dtype)
    for padded, array in zip(out, arrays, strict=True):
        padded[tuple(map(slice, array.shape))] = array
    return torch.from_numpy(out).to(device)


class Batch:
    """Jobs as tensors. They agree in their axes, depth and batch shape, and in nothing else."""

    def __init__(self, jobs: Sequence[Job], device: torch.device) -> None:
        self.jobs = jobs
        self.split, self.axes = len(jobs[0].lesson.points.rows), len(jobs[0].network.harmonics)
        self.angles = [_stack([job.lesson.points[i] for job in jobs], device) for i in (0, 1)]
        self.targets = _stack([job.lesson.targets for job in jobs], device)
        self.rows = _stack([job.lesson.row_batches for job in jobs], device).long()
        self.lanes = _stack([job.lesson.lane_batches for job in jobs], device).long()
        self.cycles = torch.tensor([len(job.lesson.row_batches) for job in jobs], device=device)
        self.tiles = torch.arange(len(jobs), device=device)
        self.gains, self.matrices = [], []
        for index, group in enumerate(zip(*self._views(), strict=True)):
            if index < self.axes:
                gains = [j.gains[index, : j.network.harmonics[index]].repeat(2) for j in jobs]
                self.gains.append(_stack(gains, device)[:, None])
            if index < self.axes - 1:
                matrix = _stack(group, device)
            else:  # The bias stays the last row, below the padding.
                parts = [m[:-1] for m in group], [m[-1:] for m in group]
                matrix = torch.cat([_stack(part, device) for part in parts], 1)
            self.matrices.append(matrix.requires_grad_())

    def _views(self) -> list[list[np.ndarray]]:
        return [job.network.matrices(job.weights) for job in self.jobs]

    def loss(self, step: int) -> Tensor:
        """Half the weighted sum of squared errors on each job's batch for this step."""
        picks = [batches[self.tiles, step % self.cycles] for batches in (self.rows, self.lanes)]
        values = self.matrices[self.axes - 1][:, -1, None, None]
        for axis, gains in enumerate(self.gains):
            side = int(axis >= self.split)
            angles = self.angles[side][:, axis - side * self.split].gather(1, picks[side])
            basis = harmonics(angles, gains.shape[2] // 2) * gains
            values = values + (basis @ self.matrices[axis][:, : gains.shape[2]]).unsqueeze(2 - side)
        values = values.flatten(1, 2)
        for matrix in self.matrices[self.axes :]:
            values = values.sin() @ matrix[:, :-1] + matrix[:, -1:]
        rows, lanes = picks
        targets = self.targets[self.tiles[:, None, None], rows[:, :, None], lanes[:, None]]
        targets = targets.flatten(1, 2)
        return ((values - targets[..., :-1]).square() * targets[..., -1:]).sum() / 2

    def write_back(self) -> None:
        for index, group in enumerate(zip(*self._views(), strict=True)):
            trained = self.matrices[index].detach().cpu().numpy()
            for view, padded in zip(group, trained, strict=True):
                view[:] = padded[: len(view), : view.shape[1]]
                if index >= self.axes - 1:
                    view[-1] = padded[-1, : view.shape[1]]


def train(jobs: Sequence[Job], stop: np.ndarray, device: torch.device) -> int:
    """Take each job's steps, or fewer if another thread sets `stop[0]`. Returns the most taken."""
    batch = Batch(jobs, device)
    rates = _stack([np.outer(j.rates, j.layer_rates).astype(np.float32) for j in jobs], device)
    optimisers = [Soap(matrix) for matrix in batch.matrices]
    step = 0
    while step < rates.shape[1] and not stop[0]:
        with torch.enable_grad():
            gradients = torch.autograd.grad(batch.loss(step), batch.matrices)
        for index, (optimiser, gradient) in enumerate(zip(optimisers, gradients, strict=True)):
            optimiser.step(gradient, rates[:, step, index, None, None])
        step += 1
    batch.write_back()
    return step
