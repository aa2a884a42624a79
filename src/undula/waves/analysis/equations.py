"""From the learned matrices to one-way wave equations (Sections 2.2 and 2.4 of the paper).

A step along x adds A z_n and a step along y adds B z_n, so dz/dx = A B^-1 dz/dy. With
A B^-1 = V Lambda V^-1, each coordinate of zeta = V^-1 z obeys its own equation,

    d zeta_k / dx = lambda_k d zeta_k / dy.        (Equation 5)

A *quadrant* is the part of a map on one side of a start along both axes, and has its own pair of
matrices. Derivatives are taken away from the start. Everything here is in float64.
"""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import helmert

from undula.errors import UndulaError
from undula.waves.model import HiddenWaves
from undula.waves.nn.propagation import Finola

QUADRANTS = {
    "up-left": ("up", "left"),
    "up-right": ("up", "right"),
    "down-left": ("down", "left"),
    "down-right": ("down", "right"),
}
CONDITION_LIMIT = 1 / float(np.finfo(np.float32).eps)
"""Beyond this, rounding the float32 weights could make a matrix singular."""


@dataclass(frozen=True)
class WaveEquations:
    """One quadrant's equations. If B is not invertible, whatever needs its inverse is NaN."""

    a: np.ndarray
    b: np.ndarray
    speeds: np.ndarray
    """The paper's Lambda, the eigenvalues of A B^-1, by rising magnitude: complex (C,)."""
    eigenvectors: np.ndarray
    """V, with columns of unit length: complex (C, C)."""
    zero_mean_speeds: np.ndarray
    """The speeds of A and B restricted to vectors of zero mean: complex (C - 1,).

    z_n has zero mean, so adding one vector to every column of A changes `speeds` but no output of
    the model. These do not change.
    """
    b_condition: float
    eigenvector_condition: float

    @classmethod
    def of(cls, a: np.ndarray, b: np.ndarray) -> Self:
        speeds, eigenvectors = _diagonalise(a, b)
        basis = helmert(len(a))  # Orthonormal rows, each of zero mean.
        zero_mean_speeds, _ = _diagonalise(basis @ a @ basis.T, basis @ b @ basis.T)
        return cls(
            a, b, speeds, eigenvectors, zero_mean_speeds, _condition(b), _condition(eigenvectors)
        )

    @property
    def invertible(self) -> bool:
        return self.b_condition < CONDITION_LIMIT

    @property
    def diagonalisable(self) -> bool:
        return self.eigenvector_condition < CONDITION_LIMIT

    @property
    def h_x(self) -> np.ndarray:
        """V^-1 A (Equation 7)."""
        return self.waves(self.a.T).T

    @property
    def h_y(self) -> np.ndarray:
        """V^-1 B (Equation 7)."""
        return self.waves(self.b.T).T

    def waves(self, z: np.ndarray) -> np.ndarray:
        """zeta = V^-1 z, along the last axis."""
        if not self.diagonalisable:
            return np.full(z.shape, np.nan, complex)
        return z @ np.linalg.inv(self.eigenvectors).T


def wave_equations(model: HiddenWaves) -> dict[str, WaveEquations]:
    """The equations of each of the `QUADRANTS`."""
    matrices = exact_generator(model).matrices()._asdict()
    return {
        name: WaveEquations.of(matrices[along_x].numpy(), matrices[along_y].numpy())
        for name, (along_y, along_x) in QUADRANTS.items()
    }


def exact_generator(model: HiddenWaves) -> Finola:
    """A frozen float64 copy of the model's propagation, on the CPU."""
    if not isinstance(model.generator, Finola):
        raise UndulaError(
            f"This model is the {model.config.generator} control, which has no waves; "
            "give one trained with --generator waves."
        )
    return copy.deepcopy(model.generator).cpu().double().requires_grad_(False)


def _condition(matrix: np.ndarray) -> float:
    return float(np.linalg.cond(matrix)) if np.isfinite(matrix).all() else np.inf


def _diagonalise(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if _condition(b) >= CONDITION_LIMIT:
        return np.full(len(a), np.nan, complex), np.full(a.shape, np.nan, complex)
    # Solving for the difference from I makes A = B give exactly I, and so V = I, not noise.
    speeds, eigenvectors = np.linalg.eig(np.eye(len(a)) + np.linalg.solve(b.T, (a - b).T).T)
    order = np.lexsort((speeds.imag, np.abs(speeds)))
    return speeds[order].astype(complex), eigenvectors[:, order].astype(complex)
