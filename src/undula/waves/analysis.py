"""From the learned matrices to one-way wave equations (Sections 2.2 and 2.4 of the paper).

A step along x adds A z_n and a step along y adds B z_n, so dz/dx = A B^-1 dz/dy. With
A B^-1 = V Lambda V^-1, each coordinate of zeta = V^-1 z obeys its own equation,

    d zeta_k / dx = lambda_k d zeta_k / dy.        (Equation 5)

A *quadrant* is the part of a map on one side of a start along both axes, and has its own pair of
matrices. Derivatives are taken away from the start. Everything here is in float64.

A latent is as `HiddenWaves.encode` gives it, or its initial conditions.
"""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.linalg import helmert
from torch import Tensor

from undula.errors import UndulaError
from undula.runtime.threads import seeded
from undula.waves.model import HiddenWaves
from undula.waves.nn.plane_waves import PlaneWaves
from undula.waves.nn.pooling import join_patches
from undula.waves.nn.propagation import Finola, normalise, propagate

QUADRANTS = {f"{y}-{x}": (y, x) for y in ("up", "down") for x in ("left", "right")}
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
        conditions = _condition(b), _condition(eigenvectors)
        return cls(a, b, speeds, eigenvectors, zero_mean_speeds, *conditions)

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

    def increments(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What a step along x and one along y add to z."""
        z_n = normalise(torch.from_numpy(z)).numpy()
        return z_n @ self.a.T, z_n @ self.b.T


class DiagonalEquations(WaveEquations):
    """Of plane waves, whose z is zeta already. `a` and `b` are diagonals, in the waves' order."""

    @classmethod
    def of(cls, a: np.ndarray, b: np.ndarray) -> Self:
        identity = np.eye(len(a), dtype=bool)
        return cls(a, b, a / b, identity, a / b, float(abs(b).max() / abs(b).min()), 1.0)

    @property
    def h_x(self) -> np.ndarray:
        return np.diag(self.a)

    @property
    def h_y(self) -> np.ndarray:
        return np.diag(self.b)

    def waves(self, z: np.ndarray) -> np.ndarray:
        return z

    def increments(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return z * self.a, z * self.b


def wave_equations(model: HiddenWaves) -> dict[str, WaveEquations]:
    """The equations of each of the `QUADRANTS`."""
    generator = exact_generator(model)
    kind = DiagonalEquations if isinstance(generator, PlaneWaves) else WaveEquations
    steps = {way: matrix.numpy() for way, matrix in generator.matrices()._asdict().items()}
    return {name: kind.of(steps[x], steps[y]) for name, (y, x) in QUADRANTS.items()}


@torch.no_grad()
def controls(model: HiddenWaves) -> dict[str, HiddenWaves]:
    """The model with matrices as they are before training, and with their entries shuffled."""
    untrained, shuffled = copy.deepcopy(model), copy.deepcopy(model)
    with seeded(0):
        untrained.generator = HiddenWaves(model.config).generator.to(next(model.parameters()))
        if isinstance(waves := shuffled.generator, PlaneWaves):
            angles = waves.angles().flatten()
            moves = angles[torch.randperm(len(angles))] - angles
            waves.shifts.add_(moves * waves.size / math.tau)
        else:
            for weight in waves.parameters():
                weight.copy_(weight.flatten()[torch.randperm(weight.numel())].view_as(weight))
    return {"untrained": untrained, "shuffled": shuffled}


def exact_generator(model: HiddenWaves) -> Finola | PlaneWaves:
    """A frozen float64 copy of the model's propagation, on the CPU."""
    if not isinstance(model.generator, Finola | PlaneWaves):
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


@dataclass(frozen=True)
class Residual:
    """How far each wave of a quadrant is from dx = lambda dy: arrays (C,), in the speeds' order.

    Each is |dx - lambda dy| / sqrt(|dx|^2 + |lambda dy|^2), with norms over all cells. It is 0 if
    the equation holds, and about 1 if its two sides have nothing to do with each other.
    """

    increments: np.ndarray
    """With A z_n and B z_n as dx and dy. The equation is exact for them, up to rounding."""
    paths: np.ndarray
    """With the differences between neighbouring cells of each path's map."""
    summed: np.ndarray | None
    """Likewise on the sum of the paths, if they share a start and so their quadrants."""


def path_maps(model: HiddenWaves, latent: Tensor) -> Tensor:
    """Each path's own map, in float64: (M, batch, rows, columns, map_size, map_size, C).

    Plane waves give C / 2 complex channels.
    """
    waves = exact_generator(model)
    paths = model.unpacked(latent).detach().cpu().double().flatten(0, 2).split(1, dim=1)
    if isinstance(waves, PlaneWaves):
        return waves.apart(paths[0])[None].unflatten(1, latent.shape[:3])
    starts = zip(paths, waves.starts, strict=True)
    maps = [propagate(path, waves.matrices(), [start], waves.shape) for path, start in starts]
    return torch.stack(maps).unflatten(1, latent.shape[:3])


def wave_maps(model: HiddenWaves, latent: Tensor, equations: WaveEquations) -> np.ndarray:
    """The summed map in one quadrant's basis, zeta = V^-1 z: complex (batch, C, height, width)."""
    z = join_patches(path_maps(model, latent).sum(0)).permute(0, 2, 3, 1)
    return np.moveaxis(equations.waves(z.numpy()), -1, 1)


@torch.no_grad()
def path_images(model: HiddenWaves, latent: Tensor) -> Tensor:
    """What each path contributes: (M, batch, 3, height, width).

    The decoder has only ever seen sums of M paths, so the others are not left out. They are
    replaced by those of a plain grey image.
    """
    latent = model.unpacked(latent)
    grey, paths = grey_latent(model, latent), model.config.paths
    chosen = torch.eye(paths, dtype=torch.bool, device=latent.device)[:, :, None]
    return torch.stack([model.decode(torch.where(path, latent, grey)) for path in chosen])


@torch.no_grad()
def grey_latent(model: HiddenWaves, like: Tensor) -> Tensor:
    """The initial conditions of a plain grey image of the same size."""
    height, width = (patches * model.config.patch for patches in like.shape[1:3])
    with model.evaluating():
        return model.unpacked(model.encode(like.new_full((1, 3, height, width), 0.5)))


@torch.no_grad()
def interpolate(model: HiddenWaves, first: Tensor, second: Tensor, count: int = 7) -> Tensor:
    """Images along the line between two latents' initial conditions: (count, batch, 3, y, x)."""
    if first.shape != second.shape:
        raise UndulaError(
            f"Got latents of shapes {tuple(first.shape)} and {tuple(second.shape)}; "
            "encode two images of the same size."
        )
    first, second = model.unpacked(first), model.unpacked(second)
    return torch.stack([model.decode(first.lerp(second, t)) for t in np.linspace(0, 1, count)])


def residuals(
    model: HiddenWaves, latent: Tensor, equations: Mapping[str, WaveEquations]
) -> dict[str, Residual]:
    """Measure each quadrant that has cells beside its start: a 2x2 map has none."""
    starts = exact_generator(model).starts
    maps = path_maps(model, latent).flatten(1, 3).numpy()
    found = {}
    for name, quadrant in equations.items():
        cells = [_stencil(path, start, name) for path, start in zip(maps, starts, strict=True)]
        z, dx, dy = np.concatenate(cells, axis=1)
        if not len(z):
            continue
        summed = np.sum(cells, axis=0) if len(set(starts)) == 1 else None
        found[name] = Residual(
            increments=_residual(quadrant, *quadrant.increments(z)),
            paths=_residual(quadrant, dx, dy),
            summed=None if summed is None else _residual(quadrant, summed[1], summed[2]),
        )
    return found


def _stencil(maps: np.ndarray, start: tuple[int, int], quadrant: str) -> np.ndarray:
    """z and its outward differences along x and y, in a quadrant of (patches, y, x, C) maps.

    The start is left out: its differences are the increments, which obey the equation by design.
    """
    y, x = (1 if direction in ("down", "right") else -1 for direction in QUADRANTS[quadrant])
    outward = maps[:, start[0] :: y, start[1] :: x]
    z = outward[:, :-1, :-1]
    stencil = np.stack([z, outward[:, :-1, 1:] - z, outward[:, 1:, :-1] - z])
    cells = stencil.reshape(3, len(maps), -1, maps.shape[-1])[:, :, 1:]
    return cells.reshape(3, -1, maps.shape[-1])


def _residual(equations: WaveEquations, dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
    left, right = equations.waves(dx), equations.speeds * equations.waves(dy)
    error, *sides = (np.linalg.norm(side, axis=0) for side in (left - right, left, right))
    return error / np.hypot(*sides).clip(min=np.finfo(float).tiny)
