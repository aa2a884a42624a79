"""A fitted shape: a field of signed distances, read as occupancy."""

import itertools
import math
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from undula.blas import one_blas_thread
from undula.fields.arrays import Array, cast, like, namespace
from undula.fields.colours import Colours
from undula.fields.distances import SIDE, Sampler
from undula.fields.field import Field, Outputs
from undula.fields.frame import Frame
from undula.fields.grids import Region, View
from undula.fields.implicit import ImplicitSurface, interpolate
from undula.fields.model import Contents, Model, read_model
from undula.fields.networks import Networks
from undula.fields.orders import Orders, axes_of, degree_of, of_degree
from undula.fields.pyramid import Pyramid
from undula.fields.rendering import default_threads
from undula.fields.signed_distance import SignedDistance
from undula.fields.surface_files import export_surface
from undula.geometry.extraction import Surface, extract
from undula.geometry.mesh import Mesh
from undula.geometry.paint import Paint
from undula.geometry.voxels import Voxels
from undula.signals import Description, Grid
from undula.signals.windows import Block, Windowed
from undula.storage.container import Container

SOFTNESS = 0.5
"""Occupancy is the logistic function of the distance over this many cells."""
COARSE = 2.5
"""In cells. On longer edges than this, interpolation does not find the surface."""
NODES = 256
"""Networks are drawn from a spline with up to four nodes a cell, and so many along the box."""
_DISTANCES: WeakKeyDictionary[Model, SignedDistance] = WeakKeyDictionary()


def shape_frame(grid: Grid, offset: float = 0, scale: float = 1) -> Frame:
    """The frame of networks that give distances as offset + scale * output, on a placed grid."""
    description = Description("shape", grid.shape, 1, None, "bool")
    placement = np.array([grid.origin, grid.step], np.float64)
    return Frame(description, np.array([offset], float), np.array([scale], float), None, placement)


class ShapeField(Field, kind="shape"):
    """`field(points)` maps (..., 3), in the source's units, to occupancy (..., 1).

    Occupancy is above 0.5 inside, below it outside, and 0 beyond the field's box. Near the surface,
    its gradient points straight inward.
    """

    model: Networks | Pyramid

    def __init__(self, frame: Frame, model: Model, colours: Colours | None = None) -> None:
        super().__init__(frame, model)
        self.kind, self._colours = "shape", colours

    @classmethod
    def from_occupancy(cls, inner: Field, grid: Grid, colours: Colours | None) -> Self:
        """From a field that was fitted to zeros and ones. Its surface is where it passes 0.5."""
        offset, scale = float(inner.frame.offset[0]), float(inner.frame.scale[0])
        slope = 4 * SOFTNESS  # The logistic function then gives the same occupancy near 0.5.
        return cls(shape_frame(grid, slope * (offset - 0.5), slope * scale), inner.model, colours)

    @property
    def grid(self) -> Grid:
        """The cells that it was fitted on, in the source's units."""
        assert self.frame.placement is not None
        origin, step = self.frame.placement.tolist()
        return Grid(self.description.shape, tuple(origin), tuple(step))

    @property
    def parameter_count(self) -> int:
        return super().parameter_count + (self._colours.size if self._colours else 0)

    def _derivatives(self, points: Array, orders: Orders, outputs: Outputs) -> Array:
        jet, xp = of_degree(3, *range(degree_of(orders) + 1)), namespace(points)
        distances, cells = super()._derivatives(points, jet, outputs), self._unclipped(points) + 0.5
        # The box closes a shape that reaches it. A depth below a wall has a slope, and no more.
        walls = cast(xp.concatenate([cells, like(self.grid.shape, cells) - cells], 1), distances)
        depths, slopes = xp.amin(walls, 1)[:, None], np.diag(1 / np.array(self.grid.step))
        jets = np.pad(np.r_[slopes, -slopes], [(0, 0), (1, 6)])[:, : len(jet), None]
        box = like(jets, distances)[walls.argmin(1)]
        nearer = xp.where((depths < distances[:, 0])[:, None], box, distances) / SOFTNESS
        odds = xp.exp((-xp.minimum(distances[:, 0], depths) / SOFTNESS).clip(None, 40))
        occupancy = (depths >= 0) / (1 + odds)

        def derivative(order: tuple[int, ...]) -> Array:
            """By the chain rule, through the logistic function."""
            inner, along = nearer[:, jet.index(order)], axes_of(order)
            if len(along) == 2:
                inner = (
                    inner + (1 - 2 * occupancy) * nearer[:, 1 + along[0]] * nearer[:, 1 + along[1]]
                )
            return odds * occupancy * occupancy * inner if along else occupancy

        return xp.stack([derivative(order) for order in orders], 1)

    def distance(self, points: Any) -> np.ndarray:
        """(...): from the surface, in the source's units, negative inside. It holds anywhere."""
        return self._distances(points, 1)[..., 0]

    def normal(self, points: Any) -> np.ndarray:
        """(..., 3): the distance's gradient at unit length. On the surface, it faces outward."""
        gradient = self.distance_and_gradient(points)[..., 1:]
        return gradient / np.linalg.norm(gradient, axis=-1, keepdims=True).clip(1e-12)

    def distance_and_gradient(self, points: Any) -> np.ndarray:
        """(..., 4), in one pass. The first call derives the distances from the stored surface."""
        return self._distances(points, 4)

    def _distances(self, points: Any, columns: int) -> np.ndarray:
        points, grid = self._real(points), self.grid
        if self.model not in _DISTANCES:
            _DISTANCES[self.model] = SignedDistance(Sampler(self.frame, self.model), grid.shape)
        found = _DISTANCES[self.model](points.reshape(-1, 3), grid, columns)
        return found.reshape(*points.shape[:-1], columns)

    def colour(self, points: Any) -> np.ndarray | None:
        """(..., 3): sRGB from 0 to 1 at points of the surface, or None if the source had none."""
        cells = self._unclipped(self._real(points))
        return self._colours and self._colours.at(cells.reshape(-1, 3)).reshape(cells.shape)

    def voxels(self, grid: Grid | None = None, threads: int | None = None) -> Voxels:
        """Which cells of a grid, in index coordinates, have their centres inside."""
        grid = grid or Grid.of(self.description.shape)
        sampler, lines = (
            Sampler(self.frame, self.model),
            [grid.positions(axis) for axis in range(3)],
        )

        def inside(corner: tuple[int, ...]) -> np.ndarray | None:
            block = [line[at : at + SIDE] for line, at in zip(lines, corner, strict=True)]
            state = sampler.state(block)
            if state is None:
                return sampler.distances(block) > 0
            return np.broadcast_to(True, [len(line) for line in block]) if state else None

        def blocks(pool: ThreadPoolExecutor) -> Iterable[tuple[Sequence[int], np.ndarray]]:
            corners = itertools.product(*(range(0, size, SIDE) for size in grid.shape))
            while group := list(itertools.islice(corners, 64)):
                found = zip(group, pool.map(inside, group), strict=True)
                yield from ((corner, cells) for corner, cells in found if cells is not None)

        workers = threads or default_threads()
        with one_blas_thread(), ThreadPoolExecutor(workers) as pool:
            return Voxels.from_blocks(grid.shape, blocks(pool))

    def gapless(self, grid: Grid, threads: int | None = None) -> Windowed:
        voxels = self.voxels(grid, threads)

        def read(block: Block) -> np.ndarray:
            return voxels.window([c.start for c in block], [c.stop for c in block])[..., None]

        return self._windowed(grid, read)

    def mesh(self, resolution: int | None = None, region: Region | None = None) -> Mesh:
        """The surface as a closed mesh that faces outward, in the source's place and units.

        >>> mesh = field.mesh(resolution=256)
        >>> trimesh.Trimesh(*mesh, vertex_colors=mesh.colours).show()
        """
        grid = View(resolution=resolution, region=region).grid(self.description)
        return self._surface(grid).mesh()

    def _surface(self, grid: Grid) -> Surface:
        distances, threads = Sampler(self.frame, self.model).distances, default_threads()
        surface = extract(distances, self.voxels(), grid, self.grid, threads)
        if max(grid.step) > COARSE:
            halvings = 4 + math.ceil(math.log2(max(grid.step)))
            surface = surface.settled(lambda points: self(points) > 0.5, halvings)
        colours = self._colours and self._colours.at(surface.nodes * grid.step + grid.origin)
        return surface if colours is None else surface._replace(paint=Paint.plain(colours))

    def implicit(self) -> ImplicitSurface:
        """What a picture or the viewer shows."""
        if isinstance(self.model, Pyramid):
            return ImplicitSurface(self.model.bricks, 1, self.grid, self._colours)
        density = min(max(NODES // max(self.description.shape), 1), 4)
        bricks = interpolate(Sampler(self.frame, self.model).distances, self.voxels(), density)
        return ImplicitSurface(bricks, density, self.grid, self._colours)

    def export(self, path: Path, view: View) -> dict[str, Any]:
        """Write a mesh, a shaded picture or the occupancy grid, as the extension says."""
        if path.suffix.lower() in (".npy", ".npz"):
            return super().export(path, view)
        return export_surface(path, self._surface, self.implicit, view, self.description)

    def contents(self) -> Contents:
        header, arrays = self.model.contents()
        colours = self._colours.arrays() if self._colours else {}
        return header | {"inner": self.model.kind}, arrays | colours

    @classmethod
    def read(cls, container: Container, frame: Frame) -> Self:
        placement = frame.placement
        if placement is None or placement.shape != (2, 3) or (placement[1] <= 0).any():
            raise ValueError("its shape has no place in three dimensions")
        model = read_model(container.header["inner"], container, frame.description)
        if not isinstance(model, Networks | Pyramid):
            raise ValueError("its shape has neither networks nor a pyramid")
        return cls(frame, model, Colours.read(container, frame.description.shape))
