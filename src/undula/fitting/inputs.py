"""Opening an input, checking it against the options, and picking the kind of fit that suits it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from undula import signals
from undula.config import FitOptions
from undula.errors import UndulaError
from undula.fields.dataset import Dataset
from undula.fields.field import Field
from undula.fields.grids import format_shape
from undula.fields.loading import open_any
from undula.fitting.checkpoint import Checkpoint
from undula.fitting.driver import Fit, Progress, choose_threads, complete
from undula.fitting.labels import LabelFit, exactness
from undula.fitting.light import LightFit
from undula.fitting.objective import SampleScorer
from undula.fitting.problem import Problem
from undula.fitting.series.fit import SeriesFit
from undula.fitting.series.runner import ChunkRunner
from undula.fitting.sizing import file_size
from undula.fitting.statistics import Statistics
from undula.formats.datasets import format_of, open_dataset
from undula.formats.meshes import MESH_SUFFIXES, is_shape
from undula.formats.tables import is_table
from undula.signals import Signal
from undula.signals.arrays import as_array
from undula.signals.conventions import variable_signal
from undula.signals.datasets import Tree, listed
from undula.storage.container import read_container

if TYPE_CHECKING:
    from undula.fields.scenes.scene import Scene
    from undula.fitting.scattered import PointInput
    from undula.fitting.shapes.inputs import ShapeInput
    from undula.runtime.processes import Processes

Source: TypeAlias = Any
"""A path, an array, a tensor or a mesh."""


def open_input(source: Source, mask: Source | None, options: FitOptions) -> "Input":
    if is_table(source):
        from undula.fitting.scattered import open_table

        return open_table(Path(source), mask, options)
    if is_shape(source, options.channel_axis) and not _keeps_cells(source, mask, options):
        from undula.fitting.shapes.inputs import ShapeInput  # It imports much of SciPy.

        return ShapeInput(source, mask, options)
    return SignalInput(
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


class SignalInput:
    """Samples on a grid, read and checked against the options."""

    def __init__(self, signal: Signal, mask: Source | None, options: FitOptions) -> None:
        for name in ("iou", "resolution"):
            if getattr(options, name) is not None:
                raise UndulaError(f"{name} is for shapes, and this is none; leave it out.")
        if options.variable:
            raise UndulaError(
                "variable is for datasets and tables, and this is neither; leave it out."
            )
        mask = None if mask is None else read_mask(mask, signal.description.shape)
        self.statistics, self.options = Statistics.take(signal, mask), options
        self.fingerprint = self.statistics.fingerprint
        self.exact = exactness(self.statistics, options)
        """How it comes back exact, though no bound says so."""

    def pose(self) -> Problem:
        options = self.options
        if self.exact and options.max_error is None:
            options = replace(options, max_error=0)
        return Problem.pose(self.statistics, options, float if self._series_alone else np.float32)

    @property
    def _series_alone(self) -> bool:
        """Whether a goal or a size decides the fit, and not a budget for training."""
        options = self.options
        steered = (
            options.default_goal
            or options.derivatives
            or options.psnr
            or options.size
            or options.max_error is not None
        )
        # Beyond 2^53, only the networks' patches tell neighbouring whole numbers apart.
        wide = (
            self.statistics.description.unit
            and max(-self.statistics.low.min(), self.statistics.high.max()) > 2**52
        )
        return options.uses_series and bool(steered or self.exact) and not wide

    def fit(
        self,
        progress: Progress | None,
        checkpoint: Checkpoint | None = None,
        processes: "Processes | None" = None,
    ) -> Field:
        """The checkpoint and the processes change no byte of the result."""
        options = self.options
        if self.exact == "labels":
            labels = LabelFit(self.statistics)
            if not options.size or (size := file_size(labels.field(), options)) <= options.size:
                return complete(labels, options, self.fingerprint, labels, progress)
            if options.labels:
                raise UndulaError(f"The labels take {size:,} bytes; give at least that size.")
        problem = self.pose()
        if LightFit.suits(problem, options):
            light = LightFit(problem, options)
            return complete(light, options, self.fingerprint, light, progress)
        if self._series_alone:
            run = ChunkRunner(problem, choose_threads(options), checkpoint, processes)
            series = SeriesFit(problem, options, run)
            return complete(series, options, self.fingerprint, series, progress)
        fit = start_networks(problem, options, checkpoint, processes)
        return complete(fit, options, self.fingerprint, SampleScorer(problem, options), progress)


Input: TypeAlias = "SignalInput | PointInput | ShapeInput"


def finished_field(
    path: Path, fingerprint: str, options: FitOptions
) -> "Field | Dataset | Scene | None":
    """The field at `path`, if it is a completed fit of the same input and options."""
    try:
        field = open_any(path, read_container(path))
    except UndulaError:
        return None
    same = [field.report.get(key) for key in ("fingerprint", "options", "interrupted")]
    return field if same == [fingerprint, options.recipe(), False] else None


def start_networks(
    problem: Problem,
    options: FitOptions,
    checkpoint: Checkpoint | None = None,
    processes: "Processes | None" = None,
) -> Fit:
    """Their planners import much that a series does without."""
    if not options.fused:
        from undula.fitting.modules import start_module_fit

        return start_module_fit(problem, options)
    from undula.fitting.distributed import DistributedExecutor
    from undula.fitting.tiled import plan_samples

    threads, name = choose_threads(options), problem.statistics.fingerprint
    executor = DistributedExecutor(processes, threads, name) if processes else None
    return plan_samples(problem, options, executor=executor, checkpoint=checkpoint)


def read_signal(
    source: Source, channel_axis: int | None = None, masked: bool = False, whole: bool = True
) -> Signal:
    if isinstance(source, Tree) or format_of(source):
        with open_dataset(source) as tree:
            if len(tree.data) != 1:
                raise UndulaError(
                    f"The dataset has {len(tree.data)} arrays ({listed(tree.data)}); give one."
                )
            signal = variable_signal(tree, tree.data[0], channel_axis)
            return Signal(np.asarray(signal.samples), signal.description)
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


def spread_mask(mask: Source, shape: tuple[int, ...]) -> np.ndarray | None:
    """A mask over a variable's last axes holds all along the others."""
    own = read_signal(mask).description.shape
    return np.broadcast_to(read_mask(mask, own), shape) if own == shape[-len(own) :] else None
