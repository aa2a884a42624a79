"""What the waves of given images look like, and how closely they obey their equations.

Every function takes a latent as `HiddenWaves.encode` gives it: (batch, rows, columns, M, C).
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from undula.errors import UndulaError
from undula.waves.analysis.equations import QUADRANTS, WaveEquations, exact_generator
from undula.waves.model import HiddenWaves
from undula.waves.nn.pooling import join_patches
from undula.waves.nn.propagation import normalise, propagate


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
    """Each path's own map, in float64: (M, batch, rows, columns, map_size, map_size, C)."""
    waves = exact_generator(model)
    paths = latent.detach().cpu().double().flatten(0, 2).split(1, dim=1)
    maps = [
        propagate(path, waves.matrices(), [start], waves.shape)
        for path, start in zip(paths, waves.starts, strict=True)
    ]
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
    grey, paths = grey_latent(model, latent), model.config.paths
    chosen = torch.eye(paths, dtype=torch.bool, device=latent.device)[:, :, None]
    return torch.stack([model.decode(torch.where(path, latent, grey)) for path in chosen])


@torch.no_grad()
def grey_latent(model: HiddenWaves, like: Tensor) -> Tensor:
    """The initial conditions of a plain grey image of the same size."""
    height, width = (patches * model.config.patch for patches in like.shape[1:3])
    with model.evaluating():
        return model.encode(like.new_full((1, 3, height, width), 0.5))


@torch.no_grad()
def interpolate(model: HiddenWaves, first: Tensor, second: Tensor, count: int = 7) -> Tensor:
    """Images along the straight line between two latents: (count, batch, 3, height, width)."""
    if first.shape != second.shape:
        raise UndulaError(
            f"Got latents of shapes {tuple(first.shape)} and {tuple(second.shape)}; "
            "encode two images of the same size."
        )
    return torch.stack([model.decode(first.lerp(second, t)) for t in np.linspace(0, 1, count)])


def residuals(
    model: HiddenWaves, latent: Tensor, equations: Mapping[str, WaveEquations]
) -> dict[str, Residual]:
    """Measure each quadrant that has cells: a start in a corner has only one."""
    starts = exact_generator(model).starts
    maps = path_maps(model, latent).flatten(1, 3).numpy()
    found = {}
    for name, quadrant in equations.items():
        cells = [_stencil(path, start, name) for path, start in zip(maps, starts, strict=True)]
        z, dx, dy = np.concatenate(cells, axis=1)
        if not len(z):
            continue
        z_n = normalise(torch.from_numpy(z)).numpy()
        summed = np.sum(cells, axis=0) if len(set(starts)) == 1 else None
        found[name] = Residual(
            increments=_residual(quadrant, z_n @ quadrant.a.T, z_n @ quadrant.b.T),
            paths=_residual(quadrant, dx, dy),
            summed=None if summed is None else _residual(quadrant, summed[1], summed[2]),
        )
    return found


def _stencil(maps: np.ndarray, start: tuple[int, int], quadrant: str) -> np.ndarray:
    """z and its outward differences along x and y, in a quadrant of (patches, y, x, C) maps."""
    y, x = (1 if direction in ("down", "right") else -1 for direction in QUADRANTS[quadrant])
    outward = maps[:, start[0] :: y, start[1] :: x]
    z = outward[:, :-1, :-1]
    stencil = np.stack([z, outward[:, :-1, 1:] - z, outward[:, 1:, :-1] - z])
    return stencil.reshape(3, -1, maps.shape[-1])


def _residual(equations: WaveEquations, dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
    left, right = equations.waves(dx), equations.speeds * equations.waves(dy)
    error, *sides = (np.linalg.norm(side, axis=0) for side in (left - right, left, right))
    return error / np.hypot(*sides).clip(min=np.finfo(float).tiny)
