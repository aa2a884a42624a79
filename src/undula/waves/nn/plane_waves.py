"""The paper's propagation in diagonal form, which thousands of equations can afford.

Take the C numbers of an initial condition as C / 2 complex amplitudes zeta. If a step along x turns
each by its own angle, and a step along y by another, the two steps commute and keep the norm:

    zeta_k(x, y) = zeta_k exp(i (u_k x + v_k y))

Each is then a plane wave over the whole map, which obeys its one-way wave equation exactly, at the
speed (exp(i u_k) - 1) / (exp(i v_k) - 1). The angles are learned. They start as those of a discrete
Fourier transform, so that the waves of a group can add up to any complex map.
"""

import math

import torch
from torch import Tensor, nn

from undula.waves.nn.propagation import Matrices


class PlaneWaves(nn.Module):
    """(patches, 1, C) -> (patches, size, size, C / size^2): each group of size^2 waves, summed."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.size, self.groups = size, channels // (2 * size**2)
        self.starts = [(size // 2, size // 2)]
        self.shifts = nn.Parameter(torch.zeros(channels))
        """What training has added to the frequencies, in cycles across the map."""

    def angles(self) -> Tensor:
        """v and u: (2, groups, size^2)."""
        # Half cycles leave no wave constant along an axis, whose speed would be 0 or infinite.
        cycles = torch.arange(self.size, device=self.shifts.device) + (1 - self.size) / 2
        start = torch.cartesian_prod(cycles, cycles).T[:, None]
        return (start + self.shifts.view(2, self.groups, -1)) * (2 * math.pi / self.size)

    def waves(self) -> Tensor:
        """Each wave of unit norm, starting in the centre: complex (groups, size^2, size, size)."""
        cells = torch.arange(self.size, device=self.shifts.device) - self.size // 2
        along_y, along_x = self.angles()[..., None] * cells
        phases = along_y[..., :, None] + along_x[..., None, :]
        return torch.complex(phases.cos(), phases.sin()) / self.size

    def amplitudes(self, numbers: Tensor) -> Tensor:
        """(patches, ...) -> complex (patches, groups, size^2)."""
        pairs = numbers.to(self.shifts.dtype).reshape(len(numbers), self.groups, -1, 2)
        return torch.complex(*pairs.unbind(-1))

    def matrices(self) -> Matrices:
        """The diagonals of the paper's four matrices: complex (C / 2,)."""
        v, u = self.angles().flatten(1)
        return Matrices(*((1j * angles).exp() - 1 for angles in (u, -u, v, -v)))

    def apart(self, initial_conditions: Tensor) -> Tensor:
        """The paper's map of every wave: complex (patches, size, size, C / 2)."""
        waves = self.amplitudes(initial_conditions)[..., None, None] * self.waves()
        return waves.flatten(1, 2).movedim(1, -1)

    def forward(self, initial_conditions: Tensor) -> Tensor:
        sums = torch.einsum("pgk,gkyx->pyxg", self.amplitudes(initial_conditions), self.waves())
        return torch.view_as_real(sums).flatten(3)


class WavePooling(PlaneWaves):
    """How much of each wave the features hold: (patches, size^2, features) -> (patches, 1, C)."""

    def __init__(self, features: int, channels: int, size: int) -> None:
        super().__init__(channels, size)
        self.project = nn.Linear(features, 2 * self.groups)

    def forward(self, features: Tensor) -> Tensor:
        maps = self.amplitudes(self.project(features).unflatten(2, (-1, 2)).transpose(1, 2))
        found = torch.einsum("pgc,gkc->pgk", maps, self.waves().flatten(2).conj())
        return torch.view_as_real(found).flatten(1)[:, None]
