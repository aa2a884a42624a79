"""A shape as the input of a fit."""

import hashlib
import os
from dataclasses import replace
from functools import partial
from typing import Any

from undula import signals
from undula.config import FitOptions
from undula.errors import UndulaError
from undula.fields.field import Field
from undula.fields.shape import ShapeField, shape_frame
from undula.fitting.driver import Fit, Progress, choose_threads, complete
from undula.fitting.executor import Executor
from undula.fitting.planner import Planner
from undula.fitting.problem import Problem
from undula.fitting.shapes.colours import fit_colours
from undula.fitting.shapes.encoder import Encoder
from undula.fitting.shapes.objective import MisplacedVolume, Scores
from undula.fitting.shapes.pyramid import PyramidFit
from undula.fitting.statistics import Statistics
from undula.formats.meshes import read_shape
from undula.geometry.mesh import DEFAULT_RESOLUTION, Mesh
from undula.geometry.narrow_band import band_of_grid, band_of_mesh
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
        self.shape, self.options = read_shape(source, options.resolution), options
        self.goal = DEFAULT_IOU if options.default_goal else options.iou
        if isinstance(self.shape, Mesh):
            self.grid = self.shape.grid(options.resolution or DEFAULT_RESOLUTION)
            signals.check_input_size(self.grid.shape, 1, f"The grid of {self.name}")
        elif options.resolution is None:
            self.grid = Grid.of(self.shape.shape)
        else:
            raise UndulaError("resolution is for meshes, and a grid has its own; leave it out.")
        digest = hashlib.sha256(repr(self.grid).encode())
        arrays = [*self.shape] if isinstance(self.shape, Mesh) else [self.shape]
        if paint := getattr(self.shape, "paint", None):
            arrays += [*paint[:3], *paint.textures]
        for array in arrays:
            digest.update(array.tobytes())
        self.fingerprint = digest.hexdigest()[:24]

    def fit(self, progress: Progress | None, *unused: object) -> Field:
        """A shape is fitted by one process, and from the start: it takes minutes at the most."""
        return complete(self._start(), self.options, self.fingerprint, self, progress)

    def _start(self) -> Fit:
        options, solid = self.options, None
        if isinstance(self.shape, Mesh):
            solid = Solid(self.shape.on(self.grid))
            parts = ThinParts(solid, solid.voxels(self.grid.shape))
            voxels = parts.voxels()
        else:
            voxels = Voxels.from_dense(self.shape)
        if solid and not voxels.count():
            raise UndulaError(f"{self.name} has no face as large as a cell; raise the resolution.")
        self._scores, self._colours = Scores(voxels, options.threads), None
        if isinstance(self.shape, Mesh) and self.shape.paint:
            self._colours = fit_colours(self.shape.on(self.grid), voxels, options)
        shape = partial(ShapeField, shape_frame(self.grid), colours=self._colours)
        if not options.fused:  # The published protocol: squared errors on the zeros and ones.
            from undula.fitting.modules import start_module_fit

            description = Description("array", self.grid.shape, 1, None, "bool")
            signal = Signal(voxels.dense()[..., None], description)
            spent = self._colours.size if self._colours else 0
            options = replace(
                options, iou=self.goal, params=options.params and options.params - spent
            )
            problem = Problem.pose(Statistics.take(signal), options)
            return start_module_fit(problem, options, occupancy=True)
        band = band_of_mesh(solid, voxels, parts) if solid else band_of_grid(voxels)
        if options.uses_series and (self.goal or options.size):
            encoder = Encoder(voxels, band, choose_threads(options))
            return PyramidFit(encoder, shape, options, self.goal, self._scores)
        executor = Executor(choose_threads(options))
        objective = MisplacedVolume(self._scores, band, shape, options, self.goal)
        return Planner(executor, objective, options)

    def excess(self, field: Field) -> float:
        scores = self.assess(field)
        return (1 - min(scores["iou"], scores["coverage"])) / (1 - (self.goal or 1) + 1e-100)

    def correct(self, field: Field) -> ShapeField:
        """A field of zeros and ones becomes a shape."""
        if isinstance(field, ShapeField):
            return field
        return ShapeField.from_occupancy(field, self.grid, self._colours)

    def assess(self, field: Field) -> dict[str, Any]:
        scores = self._scores(self.correct(field))
        return scores | {"reached": self.goal and min(scores.values()) >= self.goal}
