"""Any shape as the zeros of one B-spline, at which pictures and the viewer cast their rays."""

import itertools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from undula.fields.bricks import Bricks
from undula.fields.colours import Colours
from undula.fields.distances import Lines
from undula.fields.pyramid import DEEP, PADDING
from undula.fields.rendering import default_threads, in_parallel
from undula.geometry.shading import Hits
from undula.geometry.voxels import Voxels
from undula.kernels import casting
from undula.kernels.bricks import HIGH, SIDE
from undula.signals import Grid

BLOCK = 32
"""The nodes that are sampled together along an axis."""


class ImplicitSurface(NamedTuple):
    bricks: Bricks
    """About the distance in nodes, positive inside. Cell 0 is at node PADDING."""
    density: int
    """Nodes to a cell."""
    grid: Grid
    """The cells, in the source's units. Their box closes a shape that reaches it."""
    colours: Colours | None = None

    @classmethod
    def of_voxels(cls, voxels: Voxels) -> Self:
        def halves(lines: Lines) -> np.ndarray:
            low, high = (
                [int(line[end]) + past for line in lines] for end, past in ((0, 0), (-1, 1))
            )
            return voxels.window(low, high) - np.float32(0.5)

        return cls(interpolate(halves, voxels, 1), 1, Grid.of(voxels.shape))

    @property
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """In the source's units: where node 0 lies, and how far apart nodes are."""
        side = np.divide(self.grid.step, self.density)
        return self.grid.origin - PADDING * side, side

    def box(self, part: Grid | None = None) -> np.ndarray:
        """(2, 3), in nodes: the span of a grid in index coordinates, by default of all cells."""
        part = part or Grid.of(self.grid.shape)
        ends = np.outer([0, 1], part.shape) - 0.5
        return PADDING + self.density * (part.origin + ends * part.step)

    def cast(self, points: np.ndarray, way: np.ndarray, part: Grid | None = None) -> Hits:
        """A `Caster`, in the source's units."""
        (corner, side), threads = self.nodes, default_threads()
        origins, box = (points - corner) / side, self.box(part)
        depths, normals = np.empty(len(points)), np.empty(points.shape)

        def follow(cut: slice) -> None:
            casting.cast(self.bricks[:], origins[cut], way, box, depths[cut], normals[cut])

        in_parallel(follow, [slice(at, at + 4096) for at in range(0, len(points), 4096)], threads)
        met = ~np.isnan(depths)
        cells = (origins[met] + np.outer(depths[met], way) - PADDING) / self.density
        return met, normals[met], self.colours and self.colours.at(cells)


def interpolate(distances: Callable[[Lines], np.ndarray], voxels: Voxels, density: int) -> Bricks:
    """The spline through a function's values near the surface of its voxels, to the third order."""
    counts = [-(-(density * size + 2 * PADDING) // BLOCK) for size in voxels.shape]
    rows, per = np.zeros(np.multiply(counts, BLOCK // SIDE), np.int32), BLOCK // SIDE
    values, count = [Bricks.filled(np.zeros(0, bool), DEEP).values], 2
    for block in itertools.product(*map(range, counts)):
        lines = [(at * BLOCK + np.arange(-1, BLOCK + 1) - PADDING) / density for at in block]
        own = rows[*(slice(at * per, (at + 1) * per) for at in block)]
        inside = voxels.state([int(x[0]) - 2 for x in lines], [int(x[-1]) + 3 for x in lines])
        if inside is not None:
            own[...] = HIGH * inside
            continue
        found = distances(lines) * density
        for _ in range(3):
            found = np.moveaxis(1.25 * found[1:-1] - 0.125 * (found[:-2] + found[2:]), 0, -1)
        reach = np.lib.stride_tricks.sliding_window_view(
            np.pad(found > 0, 2, "edge"), [SIDE + 4] * 3
        )
        signs = reach[::SIDE, ::SIDE, ::SIDE].sum((3, 4, 5))
        mixed = (signs > 0) & (signs < (SIDE + 4) ** 3)
        own[...] = np.where(mixed, count - 1 + mixed.cumsum().reshape(own.shape), signs > 0)
        bricks = found.reshape([per, SIDE] * 3).transpose(0, 2, 4, 1, 3, 5)
        values.append(bricks[mixed].clip(-DEEP, DEEP))
        count += len(values[-1])
    return Bricks(rows, np.concatenate(values))
