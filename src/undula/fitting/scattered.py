"""`undula.fit_points`: a field from scattered samples, or from a table of them.

Kriging gives a surface on a grid, which is then fitted like any signal. The goal and the report are
measured at the points.
"""

import hashlib
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial import KDTree

from undula.blas import one_blas_thread
from undula.config import FitOptions
from undula.errors import UndulaError
from undula.fields.exact import ExactSamples, Filter
from undula.fields.field import Field
from undula.fields.metrics import decibels
from undula.fields.rendering import banded
from undula.fitting import kriging
from undula.fitting.driver import Fit, Progress, choose_threads, complete
from undula.fitting.problem import Problem
from undula.fitting.series.fit import SeriesFit
from undula.fitting.series.runner import ChunkRunner
from undula.fitting.statistics import Statistics
from undula.formats.tables import points_in
from undula.signals import Description, Grid, Signal, to_values
from undula.signals.arrays import as_array

if TYPE_CHECKING:
    from undula.nn.field import Field as Module

OPTIONS = {
    *("psnr", "max_error", "size", "params", "time", "epochs", "series", "full_precision"),
    *("seed", "device"),
}
MAX_AXES = 4
CELLS_PER_POINT, LEAST_CELLS, MOST_CELLS = 3, 1024, 1 << 22
FINER, PULLS = 4, 24
"""Where the surface misses the points: how many times the cells each of two more tries has, and how
often each pulls it toward them."""
NEIGHBOURS = 9
STORAGE_SHARE = 0.3
"""Of the error allowed at the points, that storing the surface may add."""


def fit_points(
    points: Any, values: Any, *, progress: Progress | None = None, **options: Any
) -> "Module":
    """Fit a field to `values` (n,) or (n, channels) at `points` (n, axes), in any units.

    The field spans the points' bounding box and takes points in the same units. NaN, masked
    entries, fill values and lone outliers are left out. The options are those of `undula.fit`.
    """
    from undula.nn.field import Field as Module

    opened = PointInput(as_array(points), as_array(values), FitOptions.parse(options))
    return Module(opened.fit(progress))


def open_table(path: Path, mask: object, options: FitOptions) -> "PointInput":
    if mask is not None:
        raise UndulaError("A mask does not apply to a table; leave it out.")
    points, values, names = points_in(path, options.coordinates, options.variable)
    return PointInput(points, values[:, 0] if values.shape[1] == 1 else values, options, names)


class PointInput:
    """Scattered samples, checked against the options. It also scores a field at them."""

    def __init__(
        self,
        points: np.ndarray,
        values: np.ndarray,
        options: FitOptions,
        names: dict[str, list[str]] | None = None,
    ) -> None:
        for name in (
            options.recipe().keys() - OPTIONS - {*((names and ("coordinates", "variable")) or ())}
        ):
            raise UndulaError(f"{name} does not apply to scattered points; leave it out.")
        self.options, self.names = options, names or {}
        points, samples, self.bare = _checked(points, values)
        order = np.lexsort(points.T)  # So that the order of the rows changes nothing.
        points, samples = points[order], samples[order].astype(np.result_type(samples, np.float32))
        named = points.tobytes() + samples.tobytes() + repr(names).encode()
        self.fingerprint = hashlib.sha256(named).hexdigest()[:24]
        bounded = options.max_error is not None  # A bound holds for outliers too.
        inside = np.ones(len(points), bool) if bounded else ~_strays(points)
        self.points, samples = points[inside], samples[inside]

        # As a signal with one axis, the samples give the goal and the scale.
        listed = Description("array", (len(samples),), samples.shape[1], 1, samples.dtype.name)
        spared = samples if bounded else _without_outliers(self.points, Signal(samples, listed))
        statistics = Statistics.take(Signal(spared, listed), outliers=False)
        self.listed = Problem.pose(statistics, replace(options, max_error=None)).whole()
        self.samples, ordinary = np.asarray(statistics.samples), self.listed.ordinary
        self.known = np.ones(samples.shape, bool) if ordinary is None else ordinary
        self.left_out = int((~inside).sum() + (~self.known & ~np.isnan(samples)).any(1).sum())
        spans = np.where(statistics.counts, statistics.peaks, 0).tolist()
        self.bounds = np.array(options.error_bounds(spans, self.names.get("variables", ())))

    def fit(self, progress: Progress | None, *_: object) -> Field:
        start, options, threads = time.perf_counter(), self.options, choose_threads(self.options)
        with one_blas_thread():
            smooth = self._kriged(threads)
        pulled = next(self._pulled(smooth), None)
        # Storage is judged over the grid, and its error may gather where the points are.
        for share in STORAGE_SHARE / np.array([1, 2, 4, 16]):
            fit = self._storing(smooth if pulled is None else pulled, share)
            fit.start = start
            field = complete(fit, options, self.fingerprint, self, progress)
            budgeted = options.size or not options.uses_series
            if field.report["reached"] is not False or pulled is None or budgeted:
                break
        if options.max_error is not None and not options.size:
            self._check_bounds(field(self.points))
        return field

    def _storing(self, surface: np.ndarray, share: float) -> Fit:
        options, threads = self.options, choose_threads(self.options)
        description = self._describe(surface)
        statistics = Statistics.take(Signal(description.cast(surface), description), search=False)
        own = replace(options, psnr=None, max_error=None)
        if options.max_error is not None:
            own = replace(own, max_error=(share * self.bounds).tolist())
        if (goal := self.listed.goal) or (
            options.uses_series and not (options.size or own.max_error)
        ):
            allowed = np.minimum(goal.by_channel, goal.overall) if goal else self.listed.level
            shares = share**2 * allowed * (self.listed.peaks / statistics.peaks) ** 2
            own = replace(own, psnr=float(np.clip(-10 * np.log10(shares.min()), 1, 300)))
        if options.size:  # The report names other options than these, and the outliers.
            own = replace(own, size=max(options.size - len(str(options.recipe())), 1))
        problem = Problem.pose(statistics, own, float if options.uses_series else np.float32)
        placed = replace(problem.frame, placement=np.array(self._placement(surface)))
        problem = replace(problem, frame=placed)
        if options.uses_series:
            return SeriesFit(problem, own, ChunkRunner(problem, threads))
        from undula.fitting.tiled import plan_samples

        return plan_samples(problem, own)

    def excess(self, field: Field) -> float:
        return self._excess(field(self.points))

    def correct(self, field: Field) -> Field:
        return field

    def assess(self, field: Field) -> dict[str, Any]:
        found = field(self.points)
        mean = np.average(self._errors(found), weights=self.known.sum(0))
        judged = self.listed.goal or self.options.max_error is not None
        return {
            "psnr": decibels(1.0, float(mean)),
            "ssim": None,
            "max_error": float(self._misses(found).max()),
            "reached": self._excess(found) <= 1 if judged else None,
            "filled": 0,
        } | ({"outliers": self.left_out} if self.left_out else {})

    def _misses(self, found: np.ndarray) -> np.ndarray:
        return np.abs(found - self.samples) * self.known

    def _errors(self, found: np.ndarray) -> np.ndarray:
        return np.square(self._misses(found) / self.listed.peaks).sum(0) / self.known.sum(0).clip(1)

    def _excess(self, found: np.ndarray) -> float:
        """As a ratio of squared errors."""
        worst = (self._misses(found) / self.bounds.clip(1e-150)).max()
        goal = self.listed.goal
        return max(min(float(worst), 1e150) ** 2, goal.excess(self._errors(found)) if goal else 0)

    def _check_bounds(self, found: np.ndarray) -> None:
        if (beyond := self._misses(found) - self.bounds).max() > 0:
            row, channel = np.unravel_index(beyond.argmax(), beyond.shape)
            name = self.names["variables"][channel] if self.names else f"channel {channel}"
            raise UndulaError(
                f"max_error cannot hold for {name} at {self.points[row].tolist()}, where it is off "
                f"by {self._misses(found)[row, channel]:.3g}, as points lie too close for their "
                "values; give a larger bound, or average such points."
            )

    def _placement(self, surface: np.ndarray) -> list[list[float]]:
        extent, sides = np.ptp(self.points, axis=0), np.array(surface.shape[:-1])
        step = np.where(extent > 0, extent / (sides - 1).clip(1), 1)
        return [self.points.min(0).tolist(), step.tolist()]

    def _describe(self, surface: np.ndarray) -> Description:
        shape = surface.shape[:-1]
        return replace(
            self.listed.frame.description,
            shape=shape,
            channel_axis=None if self.bare else len(shape),
            metadata=self.names | {"placement": self._placement(surface)},
        )

    def _kriged(self, threads: int) -> np.ndarray:
        """(*axes, components). An axis along which the values change faster has more cells."""
        statistics, extent = self.listed.statistics, np.ptp(self.points, axis=0)
        values, long = to_values(self.samples), extent > 0
        known = statistics.by_component(self.known)
        means = (values * known).sum(0) / known.sum(0).clip(1)
        varying = np.flatnonzero((statistics.high > statistics.low) & known.any(0) & long.any())
        unit = (self.points - self.points.min(0))[:, long] / extent[long]
        scales = statistics.by_component(statistics.peaks)
        parts = [
            (unit[known[:, n]], (values[known[:, n], n] - means[n]) / scales[n]) for n in varying
        ]
        variograms = [kriging.learn(*part) for part in parts]
        shape = np.where(long, 2, 1)
        if variograms:
            rates = np.array([np.linalg.norm(each.stretch, axis=1) for each in variograms])
            rates = (rates / rates.max(1, keepdims=True)).max(0).clip(1 / 16)
            cells = max(CELLS_PER_POINT * len(unit), LEAST_CELLS)
            shape[long] = np.ceil(rates * (cells / rates.prod()) ** (1 / len(rates))).clip(6)
        surface = np.tile(means, (*shape, 1))
        for n, part, variogram in zip(varying, parts, variograms, strict=True):
            found = kriging.krige(*part, variogram, shape[long].tolist(), threads)
            surface[..., n] += scales[n] * found.reshape(shape)
        return surface

    def _pulled(self, surface: np.ndarray) -> Iterator[np.ndarray]:
        """Surfaces that leave room for storage under the goal, changed only beside the points."""
        values, known = to_values(self.samples), self.listed.statistics.by_component(self.known)
        room = (1 - STORAGE_SHARE) ** 2 if self.options.max_error is not None else 0.8
        smooth = _interpolant(surface)
        sides = np.array(surface.shape[:-1])
        for level in range(3):
            if level:
                growth = FINER ** (level / max((sides > 1).sum(), 1))
                finer = np.ceil((sides - 1) * growth).astype(int) + 1
                if finer.prod() > MOST_CELLS:
                    return
                step = (sides - 1).clip(1) / (finer - 1).clip(1)
                surface = np.zeros((*finer, values.shape[1]))
                grid = Grid(tuple(finer.tolist()), (0.0,) * len(finer), tuple(step.tolist()))
                smooth.add_to(surface, grid, tuple(map(slice, finer * 0, finer)), 1)
            origin, step = np.array(self._placement(surface))
            indices = (self.points - origin) / step
            spread = _multilinear(indices, surface.shape[:-1])
            crowding = (spread @ (spread.T @ known.astype(np.float32))).clip(1e-9)
            for _ in range(PULLS):
                found = _interpolant(surface).derivatives(indices, ((0,) * len(sides),))[:, 0]
                if self._excess(self.listed.frame.description.cast(found)) <= room:
                    yield surface
                change = spread.T @ ((values - found) * known / crowding)
                surface = surface + change.reshape(surface.shape)


def _interpolant(surface: np.ndarray) -> ExactSamples:
    *shape, components = surface.shape
    description, plain = (
        Description("array", tuple(shape), components, None, "float64"),
        Filter((), False),
    )
    return ExactSamples(description, plain.apply(surface), plain)


def _multilinear(indices: np.ndarray, shape: tuple[int, ...]) -> Any:
    """The sparse matrix that reads a grid at these indices."""
    below = np.floor(indices).astype(int)
    corners = [below + corner for corner in itertools.product((0, 1), repeat=len(shape))]
    weights = np.stack([(1 - np.abs(indices - at)).prod(1) for at in corners], 1)
    cells = np.stack([np.ravel_multi_index(at.T, shape, "clip") for at in corners], 1)
    return banded(weights, cells, math.prod(shape))


def _without_outliers(points: np.ndarray, signal: Signal) -> np.ndarray:
    """NaN for each extreme value that its neighbours do not lead up to, as they do to a peak."""
    samples, ordinary = np.array(signal.samples), Statistics.take(signal).ordinary
    if ordinary is None or not (far := ~np.asarray(ordinary) & ~np.isnan(samples)).any():
        return samples
    unit, (rows, channels) = points / np.ptp(points, axis=0).clip(1e-300), np.nonzero(far)
    near = KDTree(unit).query(unit[rows], min(NEIGHBOURS, len(unit)))[1].reshape(len(rows), -1)
    offsets = np.nan_to_num(np.abs(samples - np.nanmedian(samples.real, 0)))
    around = (offsets[near, channels[:, None]] * (near != rows[:, None])).max(1)
    lone = offsets[rows, channels] > 10 * around
    samples[rows[lone], channels[lone]] = np.nan
    return samples


def _strays(points: np.ndarray) -> np.ndarray:
    """The few points so far from all others that their box would leave those without cells."""
    few = min(len(points) // 30, 1 + len(points) // 2000)
    low, high = np.sort(points, 0)[[few, -1 - few]]
    beyond = np.maximum(low - points, points - high) > 10 * (high - low)
    return (beyond & (high > low)).any(1)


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
