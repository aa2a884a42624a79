"""`undula.fit_points`: a field from scattered samples.

The points first give a smooth surface on a grid. That is planned like any signal, and in training
it stands in between the points, as interpolated lines do on a grid.
"""

import hashlib
import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.ndimage import map_coordinates

from undula.config import FitOptions
from undula.errors import UndulaError
from undula.fields.field import Field
from undula.fields.rendering import banded
from undula.fields.tiled import TiledFKAN
from undula.fields.tiling import Span, Tiling
from undula.fitting.driver import Progress, complete
from undula.fitting.filling import fill, surface_through
from undula.fitting.inputs import as_array
from undula.fitting.objective import SampleScorer
from undula.fitting.problem import Problem
from undula.fitting.samplers import GridSampler
from undula.fitting.statistics import Statistics
from undula.fitting.tiled import plan_samples
from undula.fitting.tiles import Attempt, Task, prepare
from undula.fitting.training_sets import scattered_training_set
from undula.kernels import fused
from undula.kernels.network import ARC, Network, Points
from undula.nn.field import Field as Module
from undula.signals import Description, Signal

OPTIONS = "psnr", "size", "params", "time", "epochs", "full_precision", "seed", "device"
MAX_AXES = 4
CELLS_PER_POINT = 3
SURFACE_WEIGHT = 0.08
"""Of a point on the smooth surface in the loss, where a measured one has 1."""


def fit_points(
    points: Any, values: Any, *, progress: Progress | None = None, **options: Any
) -> Module:
    """Fit a field to `values` (n,) or (n, channels) at `points` (n, axes), in any units.

    The field spans the points' bounding box and takes points in the same units. NaN, masked
    entries and fill values are left out. The options are those of `undula.fit`, for the tiled FKAN.
    """
    parsed = FitOptions.parse(options)
    for name in parsed.recipe().keys() - set(OPTIONS):
        raise UndulaError(f"{name} does not apply to scattered points; leave it out.")
    points, samples, bare = _checked(as_array(points), as_array(values))
    low, extent = points.min(0), np.ptp(points, axis=0)
    side = max(8, math.ceil((CELLS_PER_POINT * len(points)) ** (1 / max((extent > 0).sum(), 1))))
    shape = tuple(side if length > 0 else 1 for length in extent)
    step = np.where(extent > 0, extent / (side - 1), 1)

    # In the order of their cells, the points read the grid from the cache and not from all over.
    order = np.ravel_multi_index(((points - low) / step).astype(int).T, shape, "clip").argsort(
        kind="stable"
    )
    points, samples = points[order], samples[order]

    # As a signal with one axis, the samples give the goal and the normalisation.
    listed = Description("array", (len(samples),), samples.shape[1], 1, samples.dtype.name)
    statistics = Statistics.take(Signal(samples, listed), outliers=False)
    base = Problem.pose(statistics, parsed).whole()
    description = replace(listed, shape=shape, channel_axis=None if bare else len(shape))
    indices = (points - low) / step
    frame = replace(base.frame, description=description, placement=np.stack([low, step]), kept=None)
    known = np.ones(samples.shape, bool) if base.ordinary is None else base.ordinary
    surface, targets = _surface(indices, base.targets, statistics.by_component(known), shape)
    problem = _PointProblem(base.statistics, frame, surface, base.goal, base.level, None, indices)
    fit = plan_samples(problem, parsed, lambda t: _PointSampler(problem, t, indices, targets))
    fingerprint = hashlib.sha256(points.tobytes() + samples.tobytes()).hexdigest()[:24]
    objective = SampleScorer(problem, parsed, corrects=False)
    return Module(complete(fit, parsed, fingerprint, objective, progress))


def _checked(points: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Points (n, axes), samples (n, channels), and whether the values had no channel axis."""
    points, bare = points[:, None] if points.ndim == 1 else points, values.ndim == 1
    values = values[:, None] if bare else values
    if points.ndim != 2 or values.ndim != 2 or len(points) != len(values) or not values.size:
        raise UndulaError(
            f"The points have shape {points.shape} and the values {values.shape}; "
            "give (n, axes) and (n,) or (n, channels)."
        )
    if not 1 <= points.shape[1] <= MAX_AXES:
        raise UndulaError(f"The points have {points.shape[1]} axes; give 1 to {MAX_AXES}.")
    if points.dtype.kind not in "iuf" or not np.isfinite(points).all():
        raise UndulaError("The points are not all finite real numbers; remove the others.")
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(np.result_type(values, np.float32)), np.nan)
    if values.dtype.kind not in "biufc" or np.isinf(values).any():
        raise UndulaError("The values are not all finite numbers; mark the others with NaN.")
    measured = ~np.isnan(values).all(1)
    if not measured.any():
        raise UndulaError("Every value is NaN; leave some to fit.")
    return points[measured].astype(np.float64), values[measured], bare


def _surface(
    indices: np.ndarray, targets: np.ndarray, known: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Smooth values on the grid whose multilinear interpolation passes by the known targets.

    With them come the targets, where that interpolation stands in for those not known.
    """
    below = np.floor(indices).astype(int)
    corners = [below + corner for corner in itertools.product((0, 1), repeat=len(shape))]
    weights = np.stack([(1 - np.abs(indices - at)).prod(1) for at in corners], 1)
    cells = np.stack([np.ravel_multi_index(at.T, shape, "clip") for at in corners], 1)
    reading = banded(weights, cells, math.prod(shape))
    mass = (reading.T @ known.astype(np.float32)).reshape(*shape, -1)
    means = (reading.T @ (targets * known)).reshape(*shape, -1) / np.maximum(mass, 1e-9)
    surface = fill(means.astype(np.float32), mass > 1e-9)
    for n, rows in enumerate(known.T):
        surface[..., n] = surface_through(reading[rows], targets[rows, n], surface[..., n])
    between = reading @ surface.reshape(-1, targets.shape[1])
    return surface, np.where(known, targets, between.astype(np.float32))


@dataclass(frozen=True)
class _PointProblem(Problem):
    indices: np.ndarray

    def render(self, field: Field, threads: int | None = None) -> np.ndarray:
        frame, model = field.frame, field.model
        assert isinstance(model, TiledFKAN)
        outputs = np.zeros((len(self.indices), len(frame.offset)))
        for tile, rows in model.tiling.members(self.indices).items():
            angles, shares = _in_tile(model.tiling[tile], self.indices[rows])
            network, weights = model.networks[tile], model.tile_weights(tile)
            outputs[rows] += (
                shares[:, None] * fused.evaluate(network, weights, Points.scattered(angles))[0]
            )
        return field.description.cast(frame.offset + frame.scale * outputs)


def _in_tile(spans: tuple[Span, ...], indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A tile's angles (axes, n) at these points, and its share in each."""
    along = list(zip(spans, indices.T, strict=True))
    angles = np.array([ARC * span.local(x) for span, x in along], np.float32)
    return angles, np.prod([span.fade(x) for span, x in along], 0)


class _PointSampler(GridSampler):
    def __init__(
        self, problem: Problem, tiling: Tiling, indices: np.ndarray, targets: np.ndarray
    ) -> None:
        super().__init__(problem, tiling)
        self.indices, self.targets, self.near = indices, targets, tiling.members(indices)

    def _points(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Angles (axes, n), targets and shares: the tile's own points, then some on the surface."""
        spans, surface = self.tiling[index], self.problem.targets
        low, high = np.array([(span.low, span.high) for span in spans]).T
        near = self.near.get(index, np.empty(0, int))
        count = int(np.prod(high - low)) + 64
        extra = np.random.default_rng(index).uniform(low, high, (count, len(spans)))
        parts = np.moveaxis(surface, -1, 0)
        smooth = [map_coordinates(part, extra.T, order=1, mode="nearest") for part in parts]
        angles, shares = _in_tile(spans, np.concatenate([self.indices[near], extra]))
        shares[len(near) :] *= SURFACE_WEIGHT
        return angles, np.concatenate([self.targets[near], np.stack(smooth, 1)]), shares

    def _samples(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return self._points(index)[1:]

    def attempt(self, task: Task) -> Attempt:
        angles, values, shares = self._points(task.number)

        def measure(network: Network, weights: np.ndarray) -> float:
            outputs = fused.evaluate(network, weights, Points.scattered(angles))[0]
            return float((shares @ np.square(outputs - values)).sum())

        training_set = scattered_training_set(
            angles, values, shares, np.random.default_rng([*task.seed, 1])
        )
        return prepare(task, training_set, measure, float(shares.sum()))
