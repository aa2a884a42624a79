"""A radiance field as numbers, and the rule that turns a ray into a colour.

Space is scaled so that the octree's root is the unit cube. A ray is o + t d, with d of length 1.

1. t starts at `near`, or where the ray enters the root. In a tile of side s, the samples are at
   t = (n + 1/2) s / `steps` for whole n. Those in cells that are not `occupied` are passed over,
   and so is all space without a tile.
2. A sample at u, from 0 to 1 along each axis of its tile, has the angles a = ARC (2 u - 1). Its
   features are cos a, sin a, cos 2a, sin 2a, ... up to `harmonics`, for x, then y, then z.
3. Each of the tile's `matrices` maps h to h W + b, where b is its last row. A sine follows all but
   the last, which gives 13 outputs y.
4. The sample's alpha is 1 - exp(-exp(y[0]) / `steps`). Its red is the logistic function of
   y[1] + y[2:5] . d, and green and blue follow from y[5:9] and y[9:13].
5. Front to back, from a transmittance T of 1: the colour gains T alpha times the sample's, and T
   shrinks by the factor 1 - alpha. A sample that would take T under 1/256 has an alpha of 1, and
   ends the ray. What is left of T shows the background. Colours are encoded as the photographs'.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from undula.fields.scenes.octree import Octree
from undula.kernels import rays as kernels
from undula.kernels.network import Network
from undula.kernels.radiance import BATCH, COLUMNS, OUTPUTS
from undula.kernels.simd import LANES
from undula.kernels.workspace import Workspace


@dataclass(frozen=True, eq=False)
class Volume:
    octree: Octree
    harmonics: int
    widths: tuple[int, ...]
    """Of the sine layers: multiples of 16, up to 112."""
    weights: np.ndarray
    """float32 (tiles, floats): each tile's matrices, with their rows padded to whole vectors."""
    steps: int
    """Samples along a tile's side."""
    near: float
    """In units of the root's side."""

    @cached_property
    def network(self) -> Network:
        """The kernel's shapes, in which the three axes are one."""
        return Network((3 * self.harmonics,), self.widths, OUTPUTS)

    @property
    def matrices(self) -> list[np.ndarray]:
        """A view (tiles, inputs + 1, outputs) of the weights for each layer."""
        return unpadded(self.weights, self.network.shapes)

    def rays(
        self, origins: np.ndarray, directions: np.ndarray, offsets: np.ndarray | float = 0.5
    ) -> np.ndarray:
        """The kernel's rows, from origins (n, 3) or (3,) in the world and unit directions."""
        rays = np.empty((len(directions), 8))
        rays[:, :3] = origins = (origins - self.octree.corner) / self.octree.side
        rays[:, 3:6], rays[:, kernels.OFFSET], rays[:, kernels.REACHED] = directions, offsets, 0
        if (np.abs(origins - 0.5) >= 0.5).any():
            with np.errstate(divide="ignore", invalid="ignore"):
                entries = np.fmin(-origins / directions, (1 - origins) / directions)
            rays[:, kernels.REACHED] = np.nan_to_num(entries).max(1).clip(None, 1e9) + 1e-8
        rays[:, kernels.REACHED] = rays[:, kernels.REACHED].clip(self.near)
        return rays


def unpadded(floats: np.ndarray, shapes: list[tuple[int, int]], rows: int = 1) -> list[np.ndarray]:
    """Views (tiles, *shape) of matrices that lie in a row, each padded to a multiple of `rows`."""
    views, at = [], 0
    for height, width in shapes:
        room = -(-height // rows) * rows, -(-width // LANES) * LANES
        block = floats[:, at : (at := at + room[0] * room[1])]
        views.append(block.reshape(len(floats), *room)[:, :height, :width])
    return views


def padded_zeros(tiles: int, shapes: list[tuple[int, int]], rows: int = 1) -> np.ndarray:
    """Room for `unpadded`'s matrices."""
    floats = sum(-(-height // rows) * rows * -(-width // LANES) * LANES for height, width in shapes)
    return aligned_zeros(tiles, floats)


def aligned_zeros(*shape: int) -> np.ndarray:
    """float32 that start on a cache line. A vector that straddles two loads at half the speed."""
    memory = np.zeros((size := int(np.prod(shape))) + LANES, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:size].reshape(shape)


class Gains(NamedTuple):
    """Factors on the harmonics and on the outputs. In training, they set how fast each learns."""

    harmonics: np.ndarray
    outputs: np.ndarray


class Tracer:
    """One thread's memory for tracing rays. It keeps the last rays' samples."""

    def __init__(self, volume: Volume, gains: Gains | None = None) -> None:
        self.space = Workspace(volume.network, 0, 1, BATCH, training=gains is not None)
        ones = np.ones(volume.harmonics, np.float32), np.ones(OUTPUTS, np.float32)
        self.gains = gains or Gains(*ones)
        self.samples, self.links = aligned_zeros(0, COLUMNS), np.empty((3, 0), np.int32)

    def attempt(self, volume: Volume, rays: np.ndarray, radius: float) -> np.ndarray | None:
        """What the rays find, or None if their samples need more room."""
        found, lists = np.zeros((len(rays), 8), np.float32), np.empty((3, len(rays)), np.int32)
        octree, self.lasts = volume.octree, lists[0]
        scene = octree.nodes, octree.occupied.reshape(-1), volume.steps, radius
        networks = self.space.layers, volume.weights, *self.gains
        room = lists, self.samples, self.links, np.empty(len(octree.tiles) + 2, np.int64)
        self.count = kernels.trace(*scene, *networks, rays.copy(), found, *room)
        return None if self.count < 0 else found

    def trace(self, volume: Volume, rays: np.ndarray, radius: float = 1.0) -> np.ndarray:
        while (found := self.attempt(volume, rays, radius)) is None:
            size = max(2 * len(self.samples), 32 * len(rays))
            self.samples, self.links = aligned_zeros(size, COLUMNS), np.empty((3, size), np.int32)
        return found
