"""A shape as the input of a fit: checked, put on its grid, and scored afterwards."""

import hashlib
import os
from dataclasses import replace
from functools import cached_property
from typing import Any

from undula import signals
from undula.config import FitOptions
from undula.errors import UndulaError
from undula.fields.field import Field
from undula.fields.shape import ShapeField, shape_frame
from undula.fitting.driver import Fit, Progress, complete
from undula.fitting.problem import Problem
from undula.fitting.shapes.tiled import plan_shape
from undula.fitting.statistics import Statistics
from undula.formats.meshes import read_shape
from undula.geometry.mesh import DEFAULT_RESOLUTION, Mesh
from undula.geometry.narrow_band import band_of_grid, band_of_mesh, coverage
from undula.geometry.solid import Solid
from undula.geometry.thin_parts import ThinParts
from undula.geometry.voxels import Voxels
from undula.signals import Description, Grid, Signal

DEFAULT_IOU = 0.999


class ShapeInput:
    def __init__(self, source: Any, mask: Any, options: FitOptions) -> None:
        given = {"mask": mask, "psnr": options.psnr, "channel_axis": options.channel_axis}
        for name, value in (
            given | {"max_error": options.max_error, "derivatives": options.derivatives}
        ).items():
            if value is not None:
                raise UndulaError(f"{name} does not apply to a shape; leave it out.")
        self.name = source if isinstance(source, str | os.PathLike) else "The shape"
        self.shape, self.options = read_shape(source), options
        self.goal = DEFAULT_IOU if options.default_goal else options.iou
        if isinstance(self.shape, Mesh):
            self.grid = self.shape.grid(options.resolution or DEFAULT_RESOLUTION)
            signals.check_input_size(self.grid.shape, 1, f"The grid of {self.name}")
        elif options.resolution is None:
            self.grid = Grid.of(self.shape.shape)
        else:
            raise UndulaError("resolution is for meshes, and a grid has its own; leave it out.")
        digest = hashlib.sha256(repr(self.grid).encode())
        for array in self.shape if isinstance(self.shape, Mesh) else [self.shape]:
            digest.update(array.tobytes())
        self.fingerprint = digest.hexdigest()[:24]

    @cached_property
    def _solid(self) -> Solid | None:
        return Solid(self.shape.on(self.grid)) if isinstance(self.shape, Mesh) else None

    @cached_property
    def _thin_parts(self) -> ThinParts | None:
        return ThinParts(self._solid, self._solid.voxels(self.grid.shape)) if self._solid else None

    @cached_property
    def voxels(self) -> Voxels:
        """The occupancy that a fit is scored against."""
        if not isinstance(self.shape, Mesh):
            return Voxels.from_dense(self.shape)
        assert self._thin_parts
        voxels = self._thin_parts.voxels()
        if not voxels.count():
            raise UndulaError(f"{self.name} has no face as large as a cell; raise the resolution.")
        return voxels

    def fit(self, progress: Progress | None, *unused: object) -> Field:
        """A shape is fitted by one process, and from the start: it takes minutes at the most."""
        return complete(self.start(), self.options, self.fingerprint, self, progress)

    def start(self) -> Fit:
        options, voxels = self.options, self.voxels
        if not options.fused:
            return _OccupancyFit(voxels, self.grid, replace(options, iou=self.goal))
        solid = self._solid
        band = band_of_mesh(solid, voxels, self._thin_parts) if solid else band_of_grid(voxels)
        return plan_shape(voxels, band, shape_frame(self.grid), options, self.goal)

    def excess(self, field: Field) -> float:
        scores = self.assess(field)
        return (1 - min(scores["iou"], scores["coverage"])) / (1 - (self.goal or 1) + 1e-100)

    def correct(self, field: Field) -> Field:
        return field

    def assess(self, field: Field) -> dict[str, Any]:
        assert isinstance(field, ShapeField)
        voxels = field.voxels(threads=self.options.threads)
        scores = {"iou": self.voxels.iou(voxels), "coverage": coverage(self.voxels, voxels)}
        return scores | {"reached": self.goal and min(scores.values()) >= self.goal}


class _OccupancyFit:
    """The published protocol, for any model: squared errors on the grid's zeros and ones."""

    rounded = False

    def __init__(self, voxels: Voxels, grid: Grid, options: FitOptions) -> None:
        from undula.fitting.modules import start_module_fit

        description = Description("array", grid.shape, 1, None, "bool")
        problem = Problem.pose(
            Statistics.take(Signal(voxels.dense()[..., None], description)), options
        )
        self._fit: Fit = start_module_fit(problem, options, occupancy=True)
        self._grid, self.start = grid, self._fit.start

    @property
    def epochs(self) -> float:
        return self._fit.epochs

    def run(self, progress: Progress) -> None:
        self._fit.run(progress)

    def field(self) -> ShapeField:
        return ShapeField.from_occupancy(self._fit.field(), self._grid)
