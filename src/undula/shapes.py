"""Comparing and showing shapes of any kind: meshes, boolean grids and fitted fields."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from undula.errors import UndulaError
from undula.fields import loading
from undula.fields.field import Field, without_torch
from undula.fields.grids import View, format_shape
from undula.fields.implicit import ImplicitSurface
from undula.fields.shape import ShapeField
from undula.formats.materials import unit_colours
from undula.formats.meshes import read_shape
from undula.geometry.clouds import reconstruct
from undula.geometry.extraction import surface_of_grid
from undula.geometry.mesh import Mesh, place
from undula.geometry.narrow_band import coverage
from undula.geometry.shading import AZIMUTH, ELEVATION, SIZE, Caster, Framing, at_mesh, shade
from undula.geometry.solid import Solid
from undula.geometry.thin_parts import ThinParts
from undula.geometry.voxels import Voxels
from undula.signals import Grid

Shape = Mesh | np.ndarray | ShapeField
CHAMFER_POINTS = 100_000
MAX_CELLS = 2**33
"""Of the grid that covers two shapes."""


def score(reference: Any, other: Any) -> dict[str, float | None]:
    """The `iou` of two shapes, the `coverage` of the reference, and their `chamfer` distance.

    Each is a mesh, a boolean grid or a field, in memory or in a file. IoU counts the cells of a
    boolean grid if there is one, else of a field, else of the reference's default grid. Coverage is
    the share of the reference's surface that lies within a cell of the other shape. The Chamfer
    distance is the mean distance from either surface to the other, in the reference's units, or
    None if one has no surface.
    """
    shapes = _open(reference), _open(other)
    grid = _common_grid(*shapes)
    first, second = (_voxels(shape, grid) for shape in shapes)
    if not first.count() or not second.count():
        return {"iou": 0.0, "coverage": 0.0, "chamfer": None}
    distance = chamfer(*(_mesh(shape, grid) for shape in shapes))
    return {"iou": first.iou(second), "coverage": coverage(first, second), "chamfer": distance}


def preview(
    shape: Any,
    size: int = SIZE,
    *,
    azimuth: float = AZIMUTH,
    elevation: float = ELEVATION,
    bounds: np.ndarray | None = None,
) -> np.ndarray:
    """A shaded view of a mesh, a boolean grid or a field, as uint8 (size, size, 3).

    The y axis is up, and angles are in degrees. Equal `bounds` (2, 3) give equal framing.
    """
    if isinstance(shape := _open(shape), np.ndarray):
        cast: Caster = ImplicitSurface.of_voxels(Voxels.from_dense(shape)).cast
    else:
        cast = at_mesh(shape) if isinstance(shape, Mesh) else shape.implicit().cast
    framed = _mesh(shape).vertices if bounds is None else np.stack(np.meshgrid(*bounds.T), -1)
    return shade(cast, Framing.of(framed.reshape(-1, 3), azimuth, elevation), size)


def from_points(points: Any, normals: Any, colours: Any = None) -> Mesh:
    """A closed mesh through points with outward normals, each (n, 3), to give to `undula.fit`.

    Colours are sRGB, as bytes or from 0 to 1.
    """
    arrays = [np.asarray(each) for each in (points, normals, colours) if each is not None]
    if any(each.shape != (len(arrays[0]), 3) for each in arrays):
        shapes = ", ".join(str(each.shape) for each in arrays)
        raise UndulaError(f"The arrays have the shapes {shapes}; give each as (points, 3).")
    own = None if colours is None else unit_colours(arrays[2])
    return reconstruct(arrays[0].astype(float), arrays[1].astype(float), own)


def chamfer(first: Mesh, second: Mesh) -> float:
    """From points spread evenly over each mesh to the other's faces: the mean of the two means."""
    import igl

    rng, means = np.random.default_rng(0), []
    for source, target in ((first, second), (second, first)):
        areas = np.linalg.norm(source.normals(), axis=1).cumsum()
        picks = areas.searchsorted((np.arange(CHAMFER_POINTS) + 0.5) / CHAMFER_POINTS * areas[-1])
        shares = rng.dirichlet(np.ones(3), CHAMFER_POINTS)
        points = np.einsum("nc,ncx->nx", shares, source.vertices[source.faces[picks]])
        faces = target.faces.astype(np.int64)
        squares = igl.point_mesh_squared_distance(points, target.vertices, faces)[0]
        means.append(np.sqrt(squares).mean())
    return float(np.mean(means))


def _open(source: Any) -> Shape:
    stored = isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".und"
    shape = loading.open_samples(source) if stored else without_torch(source)
    if isinstance(shape, ShapeField):
        return shape
    if not isinstance(shape, Field):
        return read_shape(shape)
    held = shape.description
    if held.dtype != "bool" or len(held.shape) != 3 or held.channel_axis is not None:
        name = source if stored else "The field"
        raise UndulaError(f"{name} holds no shape; give the field of a mesh or a boolean volume.")
    return shape.render()


def _common_grid(reference: Shape, other: Shape) -> Grid:
    """In the shapes' units. A boolean grid has no units, and takes the place of the other."""
    array, rest = (reference, other) if isinstance(reference, np.ndarray) else (other, reference)
    if isinstance(array, np.ndarray):
        if isinstance(rest, ShapeField):
            grid = place(View(resolution=max(array.shape)).grid(rest.description), rest.grid)
        elif isinstance(rest, Mesh):
            grid = rest.grid(max(array.shape)) if rest is reference else Grid.of(array.shape)
        else:
            grid = Grid.of(rest.shape)
        if grid.shape != array.shape:
            raise UndulaError(
                f"One shape's grid is {format_shape(array.shape)} and the other's "
                f"{format_shape(grid.shape)}; give two of the same size."
            )
        return grid
    fields = [shape for shape in (reference, other) if isinstance(shape, ShapeField)]
    grid = fields[0].grid if fields else _mesh(reference).grid()
    corners = np.concatenate([_bounds(reference), _bounds(other)])
    cells = np.rint((corners - grid.origin) / grid.step)
    low, high = cells.min(0), cells.max(0)
    if np.prod(high - low + 1) > MAX_CELLS:
        raise UndulaError(
            "The two shapes differ too much in place or size to compare; give both in one frame."
        )
    origin = grid.origin + low * grid.step
    return Grid(tuple(int(size) for size in high - low + 1), tuple(origin), grid.step)


def _bounds(shape: Shape) -> np.ndarray:
    if isinstance(shape, ShapeField):
        return np.stack([shape.grid.positions(axis)[[0, -1]] for axis in range(3)], 1)
    return _mesh(shape).bounds


def _voxels(shape: Shape, grid: Grid) -> Voxels:
    if isinstance(shape, Mesh):
        solid = Solid(shape.on(grid))
        return ThinParts(solid, solid.voxels(grid.shape)).voxels()
    if isinstance(shape, np.ndarray):
        return Voxels.from_dense(shape)
    origin = np.subtract(grid.origin, shape.grid.origin) / shape.grid.step
    step = np.divide(grid.step, shape.grid.step)
    return shape.voxels(Grid(grid.shape, tuple(origin.round(9)), tuple(step)))


def _mesh(shape: Shape, grid: Grid | None = None) -> Mesh:
    if isinstance(shape, np.ndarray):
        return surface_of_grid(Voxels.from_dense(shape), grid or Grid.of(shape.shape)).mesh()
    return shape.mesh() if isinstance(shape, ShapeField) else shape
