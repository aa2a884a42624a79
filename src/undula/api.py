"""`undula.fit`: from a file, an array or a tensor to a field."""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from undula import signals
from undula.config import FitOptions
from undula.errors import UndulaError
from undula.fields.field import Field
from undula.fields.grids import format_shape
from undula.fitting.checkpoint import Checkpoint
from undula.fitting.distributed import DistributedExecutor
from undula.fitting.driver import Fit, Progress, choose_threads, complete
from undula.fitting.labels import LabelFit, exactness
from undula.fitting.objective import SampleJudge
from undula.fitting.problem import Problem
from undula.fitting.shapes.objective import ShapeSubject
from undula.fitting.sizing import file_size
from undula.fitting.statistics import Statistics
from undula.fitting.tiled import plan_samples
from undula.formats.meshes import MESH_SUFFIXES, is_shape
from undula.runtime.processes import Processes
from undula.signals import Signal

Source = str | os.PathLike[str] | np.ndarray | torch.Tensor


class Runtime(NamedTuple):
    """What the tiled FKAN of a sampled signal may draw on. It changes no byte of the result."""

    checkpoint: Checkpoint | None = None
    processes: Processes | None = None


ALONE = Runtime()


class Subject(Protocol):
    """An input that has been read and checked against the options."""

    @property
    def fingerprint(self) -> str: ...

    def fit(self, progress: Progress | None, runtime: Runtime = ALONE) -> Field: ...


def fit(
    source: Source, *, mask: Source | None = None, progress: Progress | None = None, **options: Any
) -> Field:
    """Fit a field to a signal. The options are those of `undula fit`: see `FitOptions`.

    >>> field = undula.fit("photo.png", psnr=42)
    >>> field.report["psnr"], field.parameter_count

    Where `mask` is zero, the field fills in. NaN, masked entries and fill values come back.
    Ctrl-C raises `Interrupted`, which carries the best field so far.
    """
    return open_subject(source, mask, parse_options(options)).fit(progress)


def parse_options(options: dict[str, Any]) -> FitOptions:
    known = [option.name for option in fields(FitOptions)]
    if unknown := options.keys() - known:
        raise UndulaError(f"There is no option {min(unknown)}; choose from {', '.join(known)}.")
    return FitOptions(**options)


def open_subject(source: Source, mask: Source | None, options: FitOptions) -> Subject:
    if is_shape(source, options.channel_axis) and not _keeps_cells(source, mask, options):
        return ShapeSubject(source, mask, options)
    return SampledSubject(
        read_signal(source, options.channel_axis, mask is not None, whole=False), mask, options
    )


def _keeps_cells(source: Source, mask: Source | None, options: FitOptions) -> bool:
    """Whether a shape is a boolean volume to keep exactly: no option asks for a network of it."""
    if isinstance(source, str | os.PathLike):
        if Path(source).suffix.lower() in MESH_SUFFIXES:
            return False
    elif not hasattr(source, "dtype"):
        return False
    if (
        options.labels
        or options.max_error is not None
        or mask is not None
        or np.ma.is_masked(source)
    ):
        return True
    plain = options.default_goal and options.fused and not options.full_precision
    return plain and options.labels is None


class SampledSubject:
    def __init__(self, signal: Signal, mask: Source | None, options: FitOptions) -> None:
        for name in ("iou", "resolution"):
            if getattr(options, name) is not None:
                raise UndulaError(f"{name} is for shapes, and this is none; leave it out.")
        mask = None if mask is None else read_mask(mask, signal.description.shape)
        self.statistics, self.options = Statistics.take(signal, mask), options
        self.fingerprint = self.statistics.fingerprint
        self.exact = exactness(self.statistics, options)
        """How it comes back exact, though no bound says so."""

    def pose(self) -> Problem:
        options = self.options
        if self.exact and options.max_error is None:
            options = replace(options, max_error=0)
        return Problem.pose(self.statistics, options)

    def fit(self, progress: Progress | None, runtime: Runtime = ALONE) -> Field:
        options = self.options
        if self.exact == "labels":
            labels = LabelFit(self.statistics)
            if not options.size or (size := file_size(labels.field(), options)) <= options.size:
                return complete(labels, options, self.fingerprint, labels, progress)
            if options.labels:
                raise UndulaError(f"The labels take {size:,} bytes; give at least that size.")
        problem = self.pose()
        fit, judge = start_fit(problem, options, runtime), SampleJudge(problem, options)
        return complete(fit, options, self.fingerprint, judge, progress)


def start_fit(problem: Problem, options: FitOptions, runtime: Runtime = ALONE) -> Fit:
    if options.fused:
        threads, name = choose_threads(options), problem.statistics.fingerprint
        team = DistributedExecutor(runtime.processes, threads, name) if runtime.processes else None
        return plan_samples(problem, options, executor=team, checkpoint=runtime.checkpoint)
    from undula.fitting.modules import start_module_fit

    return start_module_fit(problem, options)


def as_array(source: Any) -> np.ndarray:
    if isinstance(source, torch.Tensor):
        return (source.float() if source.dtype == torch.bfloat16 else source).numpy(force=True)
    return source if isinstance(source, np.memmap | np.ma.MaskedArray) else np.asarray(source)


def read_signal(
    source: Source, channel_axis: int | None = None, masked: bool = False, whole: bool = True
) -> Signal:
    if isinstance(source, str | os.PathLike):
        return signals.read(Path(source), channel_axis, masked=masked, whole=whole)
    return signals.from_array(as_array(source), channel_axis, masked=masked)


def read_mask(source: Source, shape: tuple[int, ...]) -> np.ndarray:
    """True where the mask is not zero. In a mask with alpha, clear pixels count as zero."""
    mask = read_signal(source)
    marked, description = np.nan_to_num(np.ma.filled(mask.samples, 0)) != 0, mask.description
    if description.shape == shape:
        return marked[..., :-1].any(-1) & marked[..., -1] if description.alpha else marked.any(-1)
    if description.arrange(marked).shape == shape:
        return description.arrange(marked)
    raise UndulaError(
        f"The mask is {format_shape(description.shape)} and the signal {format_shape(shape)}; "
        "give a mask of the signal's size."
    )
