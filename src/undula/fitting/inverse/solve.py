"""From an operator and its measurements to a field."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from undula.blas import one_blas_thread
from undula.config import FitOptions
from undula.config.solving import SolveOptions, parse_shape
from undula.errors import UndulaError
from undula.fields.field import Field
from undula.fields.rendering import default_threads
from undula.fitting.driver import Interrupted, Progress, round_gently
from undula.fitting.inputs import SignalInput
from undula.fitting.inverse.data import DataTerm, rms
from undula.fitting.inverse.networks import train_together
from undula.fitting.inverse.noise import estimate_noise, usual_values
from undula.fitting.inverse.path import Path, Point
from undula.fitting.objective import SampleScorer
from undula.kernels.groups import shrinker
from undula.operators.base import Operator, Setup, numbers
from undula.operators.radon import Radon
from undula.runtime.threads import workers
from undula.signals import Description, Signal
from undula.signals.arrays import as_array, channels_last, describe
from undula.signals.signal import check_dtype, check_finite

MOST_VALUES = 1 << 26
"""Of a solution, which is in memory some thirty times over."""
STORAGE_ERROR, PSNR_RANGE = 0.025, (45, 140)
"""What storing the solution may add, in thresholds: about a tenth of its own error."""
MAGNITUDES, FILL = (1e-32, 1e32), 1e19
"""Between which float32 can solve; and the least of the fill values that files leave undeclared."""
PATH_SHARE = 0.6
"""Of the time, if networks follow. Half of the rest fits them, and half trains them together."""


def solve_field(
    operator: Any,
    measurements: Any,
    shape: Sequence[int] | None,
    options: SolveOptions,
    *,
    start: Any = None,
    progress: Progress | None = None,
    like: Description | None = None,
) -> Field:
    """Given `like`, the field is described so, and the operator's last axis holds channels."""
    given = _read(measurements)
    start = None if start is None else numbers(start, "the start", "biufc")
    shape = _shape(operator, given, shape, start)
    setup = operator.setup(given, shape) if isinstance(operator, Operator) else Setup(operator)
    dtype = np.dtype("F" if setup.is_complex or np.iscomplexobj(start) else "f")
    description = describe(shape, dtype, -1 if like else None, "The signal", False)
    shrinker()
    with workers(options.threads or default_threads(), 1), one_blas_thread():
        apart = setup.by_channel and description.channels > 1 and options.noise is None
        data = DataTerm(setup, given, description, _units(given) if apart else 1.0)
        if start is not None:
            start = data.estimate(channels_last(start, description.channel_axis))
        path, interrupted = Path(data, options, start), False
        try:
            limit = (options.time or math.inf) * (PATH_SHARE if options.params else 1)
            path.run(progress or (lambda _: None), limit)
        except KeyboardInterrupt:
            if not (interrupted := path.best is not None):
                raise
        best = path.best
        assert best
        field = _store(path, best, like or data.description)
    field.seconds = time.perf_counter() - path.began
    unit = rms(np.atleast_1d(data.units))
    field.report["interrupted"] |= interrupted
    field.report["solved"] = {
        "operator": type(operator).__name__ if isinstance(operator, Operator) else "a function",
        "noise": (best.noise if options.noise is None else options.noise) * unit,
        "residual": math.sqrt(best.residual) * unit,
        "threshold": best.threshold * unit,
        "steps": path.steps,
    }
    if isinstance(operator, Radon):
        field.report["solved"]["center"] = operator.center
    if interrupted:
        raise Interrupted(field)
    return field


def _read(measurements: Any) -> np.ndarray:
    """As floats, with NaN for what was not measured."""
    given = as_array(measurements)
    check_dtype(given.dtype, "The array of measurements")
    given = np.ma.filled(given.astype(np.result_type(given, np.float32)), np.nan)
    check_finite(given, "The array of measurements")
    if (sizes := abs(given[abs(given) > 0])).size:
        given[abs(given) >= max(FILL, 1e9 * float(np.quantile(sizes, 0.1)))] = np.nan
        if not MAGNITUDES[0] < (largest := np.nanmax(abs(given))) < MAGNITUDES[1]:
            raise UndulaError(
                f"The largest measurement is {largest:.3g}, which a solve in float32 cannot "
                "hold; give them in units nearer to 1."
            )
    return np.asarray(given)


def _shape(operator: Any, given: np.ndarray, shape: Any, start: Any) -> tuple[int, ...]:
    if not callable(operator):
        raise UndulaError("The operator cannot be called; give a function of a tensor of samples.")
    if shape is None and start is None and not isinstance(operator, Operator):
        raise UndulaError("The signal's shape is unknown; give it.")
    if shape is None:
        shape = operator.shape_for(given.shape) if start is None else start.shape
    shape = parse_shape(shape)
    if start is not None and start.shape != shape:
        raise UndulaError(f"The start has shape {start.shape}; give one of {shape}.")
    if math.prod(shape) > MOST_VALUES:
        raise UndulaError(
            f"The signal has {math.prod(shape):,} values, over the limit of {MOST_VALUES:,} for a "
            "solve; take fewer slices at once, or bin the measurements."
        )
    return shape


def _units(measurements: np.ndarray) -> np.ndarray:
    """For each channel, about its noise, so that one threshold suits them all."""
    channels = [own.real for own in np.moveaxis(measurements, -1, 0)]
    known = map(usual_values, channels)
    spreads = [0.01 * (own.std() or 0.01 * abs(own[0])) if own.size else 0 for own in known]
    units = np.fmax([estimate_noise(own) for own in channels], spreads)
    return np.where(units > 0, units, units.max() or 1)


def _store(path: Path, best: Point, description: Description) -> Field:
    data, options = path.data, path.options
    samples = data.signal(best.estimate)
    error = STORAGE_ERROR * best.threshold
    span = float(np.ptp(best.estimate.reshape(len(best.estimate), -1), axis=1).max())
    psnr = round(float(np.clip(20 * math.log10(max(span / error, 1)), *PSNR_RANGE)), 1)
    fit = FitOptions(psnr=psnr, seed=options.seed, threads=options.threads)
    if options.params:
        share = options.time and options.time * (1 - PATH_SHARE) / 2
        fit = replace(fit, psnr=None, params=options.params, time=share)
    if description != data.description:
        samples = description.cast(samples.view(samples.real.dtype))
    solution = SignalInput(Signal(samples, description), None, fit)
    if options.params:
        fitted, scorer = solution.fit(None), SampleScorer(solution.pose(), fit)
        deadline = path.began + (options.time or math.inf)
        field = train_together(fitted, data, best.estimate, path.pull, deadline)
        field = round_gently(field, scorer.excess)
        field.report = fitted.report | scorer.assess(field)
        return field
    return solution.fit(None)
