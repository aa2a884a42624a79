"""Multi-path FINOLA: a feature map grown from a few vectors (Sections 2.1 to 2.6 of the paper).

x runs right along a row and y down a column. With z_n the vector z normalised over its C channels,

    z(x + 1, y) = z + A z_n        z(x - 1, y) = z + A- z_n
    z(x, y + 1) = z + B z_n        z(x, y - 1) = z + B- z_n        (Equation 2)

Each of M paths grows a whole map from its own initial condition, and the maps are summed.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from undula.waves.config import START_OFFSETS
from undula.waves.nn.weights import normal

EPSILON = 1e-6
"""Added to the variance, so that a constant vector stays where it is."""


class Matrices(NamedTuple):
    """The paper's A, A-, B and B-, each (C, C)."""

    right: Tensor
    left: Tensor
    down: Tensor
    up: Tensor


def normalise(z: Tensor) -> Tensor:
    """Zero mean and unit population deviation over the last axis."""
    return functional.layer_norm(z, z.shape[-1:], eps=EPSILON)


def start_cells(paths: int, shape: tuple[int, int], layout: str) -> list[tuple[int, int]]:
    """The (row, column) of each initial condition.

    Scattered starts are the centres of an even grid over the map. Where the grid has more places
    than paths, they are taken at even intervals: the diagonal for two, a ring for eight. The
    other layouts draw the same pattern closer to the centre or push it outwards.

    >>> start_cells(4, (64, 64), "scattered")
    [(16, 16), (16, 48), (48, 16), (48, 48)]
    """
    side = math.ceil(math.sqrt(paths))
    stretch = START_OFFSETS[layout] / START_OFFSETS["scattered"]

    def cell(place: int, length: int) -> int:
        offset = stretch * (place + 0.5 - side / 2) * length / side
        return min(max(math.floor(length / 2 + offset), 0), length - 1)

    places = (round(path * (side**2 - 1) / max(paths - 1, 1)) for path in range(paths))
    return [(cell(place // side, shape[0]), cell(place % side, shape[1])) for place in places]


def propagate(
    initial_conditions: Tensor,
    matrices: Matrices,
    starts: Sequence[tuple[int, int]],
    shape: tuple[int, int],
) -> Tensor:
    """Grow (batch, M, C) into the sum of the paths' maps, (batch, height, width, C).

    Steps along x and y do not commute, so a map is the mean of both orders: the start's row and
    then every column, and the start's column and then every row.
    """
    maps = []
    for origin, (row, column) in zip(initial_conditions.unbind(1), starts, strict=True):
        along_x = partial(_sweep, matrices.right, matrices.left, column, shape[1])
        along_y = partial(_sweep, matrices.down, matrices.up, row, shape[0])
        maps.append(along_y(along_x(origin)) + along_x(along_y(origin)).transpose(0, 1))
    return (sum(maps[1:], maps[0]) / 2).movedim(2, 0)


def _sweep(forward: Tensor, backward: Tensor, start: int, length: int, origin: Tensor) -> Tensor:
    """Extend (..., C) along a new first axis, from the cell `start` to both edges."""
    cells = [origin]
    for _ in range(start):
        cells.insert(0, cells[0] + normalise(cells[0]) @ backward.T)
    for _ in range(start + 1, length):
        cells.append(cells[-1] + normalise(cells[-1]) @ forward.T)
    return torch.stack(cells)


class Finola(nn.Module):
    """The learned matrices, constrained to give complex, real or all-one speeds (Section 2.5)."""

    def __init__(
        self,
        channels: int,
        paths: int,
        shape: tuple[int, int],
        starts: str = "centre",
        speeds: str = "complex",
    ) -> None:
        super().__init__()
        self.shape, self.speeds = shape, speeds
        self.starts = start_cells(paths, shape, starts)
        # A walk across the map then changes a unit vector by about the same amount at any size.
        deviation = min(0.5, 3 / max(shape)) / math.sqrt(channels)
        if speeds == "complex":
            self.free = normal(4, channels, channels, deviation=deviation)
        else:
            self.projection = normal(channels, channels, deviation=deviation)
        if speeds == "real":
            # Alpha and beta of each direction: away from zero, so that B starts invertible.
            signs = torch.randn(4, channels).sign()
            self.diagonals = nn.Parameter(signs * (0.5 + torch.rand(4, channels)))

    def matrices(self) -> Matrices:
        if self.speeds == "complex":
            return Matrices(*self.free)
        if self.speeds == "real":
            return Matrices(*(self.projection * self.diagonals[:, None, :]))  # Equation 9
        return Matrices(*self.projection.expand(4, -1, -1))  # Equation 10

    def forward(self, initial_conditions: Tensor) -> Tensor:
        """(batch, M, C) -> (batch, height, width, C)."""
        # Rounding errors add up along a walk, so a long one never takes steps in half precision.
        device = initial_conditions.device.type
        with torch.autocast(device, enabled=False) if max(self.shape) > 4 else nullcontext():
            matrices = self.matrices()
            origins = initial_conditions.to(matrices.right.dtype)
            return propagate(origins, matrices, self.starts, self.shape)
