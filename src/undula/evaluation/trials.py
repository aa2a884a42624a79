"""A *trial* is one model on one input. It is kept on disk, so that a comparison can resume."""

import hashlib
import json
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

import undula
from undula.config import FitOptions
from undula.evaluation.dct import CosineBands
from undula.fields.field import Field
from undula.fields.metrics import decibels, ssim
from undula.fields.model import Model
from undula.fields.tiled import TiledFKAN
from undula.fields.tiling import Span
from undula.files import replacing
from undula.fitting.driver import Progress, Status, choose_threads, complete
from undula.fitting.inputs import Input, SignalInput, finished_field, open_input
from undula.fitting.modules.paper import (
    PaperFit,
    in_training,
    published_blueprint,
    stack_size,
    train,
)
from undula.fitting.modules.recipes import variant_config
from undula.fitting.objective import SampleScorer
from undula.fitting.problem import Problem
from undula.kernels.network import ARC
from undula.nn import FKAN
from undula.nn.blueprint import stored_state
from undula.nn.modules import Modules
from undula.nn.registered import Registered

Record = dict[str, Any]
"""A trial's entry in results.json."""
CURVE_POINTS = 120
BINS = 40


@dataclass(frozen=True)
class Contender:
    name: str
    """A model, or a model and its activation, as in "wire:complex"."""
    options: FitOptions

    @classmethod
    def parse(cls, name: str, options: FitOptions) -> Self:
        options = replace(options, model=name, series=False)
        variant_config(options)
        return cls(name, options)

    def key(self, fingerprint: str) -> str:
        """Names everything that decides a trial's result."""
        threads = choose_threads(self.options) if self.options.time else None
        return digest([undula.__version__, fingerprint, self.options.recipe(), threads])


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def run_trial(
    contender: Contender, opened: Input, folder: Path, progress: Progress | None
) -> tuple[Record, Field]:
    """Fit and save, unless `folder` has this very trial. The field is the saved one."""
    if kept := _kept_trial(contender, opened, folder):
        return kept
    statuses: list[Status] = []
    fitted = opened.fit(partial(_observe, statuses, progress))
    return _keep_trial(contender, fitted, statuses, _trial_path(contender, opened, folder))


def find_stacks(contender: Contender, paths: Sequence[Path], folder: Path) -> list[list[Path]]:
    """The signals that are still to fit, in groups of two or more that can train as one.

    A budget of time is for one input, so under it each has the device to itself.
    """
    options, alike = contender.options, dict[tuple[int, str], list[Path]]()
    if options.preset != "paper" or options.time or len(paths) < 2:
        return []
    for path in paths:
        opened = open_trial(contender, path)
        if not isinstance(opened, SignalInput) or _kept_trial(contender, opened, folder):
            continue
        if (most := stack_size(problem := opened.pose(), options)) > 1:
            network = published_blueprint(problem, options, occupancy=False)
            alike.setdefault((most, f"{problem.count} {network}"), []).append(path)
    stacks = (own[i : i + n] for (n, _), own in alike.items() for i in range(0, len(own), n))
    return [stack for stack in stacks if len(stack) > 1]


def run_stack(
    contender: Contender, paths: Sequence[Path], folder: Path, progress: Progress | None
) -> list[str]:
    """Fit and save one of `find_stacks`, for `run_trial` to find. Returns each record's output."""
    options, inputs = contender.options, [open_trial(contender, path) for path in paths]
    fits = [PaperFit(cast(SignalInput, opened).pose().whole(), options) for opened in inputs]
    histories: list[list[Status]] = [[] for _ in fits]
    train(fits, [partial(_observe, statuses, progress) for statuses in histories])
    records = []
    for opened, fit, statuses in zip(inputs, fits, histories, strict=True):
        scorer, path = SampleScorer(fit.problem, options), _trial_path(contender, opened, folder)
        fitted = complete(fit, options, opened.fingerprint, scorer, None)
        fitted.seconds = statuses[-1].seconds
        records.append(_keep_trial(contender, fitted, statuses, path)[0])
    return [record["output"] for record in records]


def open_trial(contender: Contender, path: Path) -> Input:
    opened = open_input(path, None, contender.options)
    if isinstance(opened, SignalInput):
        opened.exact = None  # It is the networks that are compared.
    return opened


def _observe(statuses: list[Status], progress: Progress | None, status: Status) -> None:
    statuses.append(status)
    if progress:
        progress(status)


def _trial_path(contender: Contender, opened: Input, folder: Path) -> Path:
    return folder / f"{contender.options.model}-{contender.key(opened.fingerprint)}.und"


def _kept_trial(contender: Contender, opened: Input, folder: Path) -> tuple[Record, Field] | None:
    path = _trial_path(contender, opened, folder)
    try:
        record = json.loads(path.with_suffix(".json").read_text())
    except (OSError, ValueError):
        return None
    field = record and finished_field(path, opened.fingerprint, opened.options)
    if isinstance(field, Field) and record.get("start") == _start(field):
        return record | {"model": contender.name, "reused": True}, field
    return None


def _keep_trial(
    contender: Contender, fitted: Field, statuses: list[Status], path: Path
) -> tuple[Record, Field]:
    fitted.save(path)
    field = undula.open(path)
    assert isinstance(field, Field)
    scores = ("psnr", "ssim", "iou", "reached", "epochs")
    record = {key: field.report[key] for key in scores if key in field.report} | {
        "model": contender.name,
        "parameters": field.parameter_count,
        "trained_parameters": _trained_parameters(field, contender.options),
        "bytes": path.stat().st_size,
        "seconds": round(fitted.seconds or 0, 3),
        "output": f"{path.parent.name}/{path.name}",
        "curve": _curve(statuses),
        "spectrum": learned_spectrum(field),
    }
    if start := _start(field):
        record["start"] = start
    # The record comes last, so its presence says that the trial ended.
    with replacing(path.with_suffix(".json")) as scratch:
        scratch.write_text(json.dumps(record, allow_nan=False))
    return record | {"reused": False}, field


def dct_trial(
    problem: Problem, options: FitOptions, rivals: list[Record]
) -> tuple[Record, np.ndarray]:
    """With no goal and no `params`, it may keep as many numbers as the largest of its rivals."""
    start = time.perf_counter()
    usual = math.inf if problem.goal else max(rival["parameters"] for rival in rivals)
    bands = CosineBands(problem)
    kept = bands.choose(options.params or usual)
    seconds, rendered = time.perf_counter() - start, bands.render(kept)
    errors = problem.errors(rendered)
    record = {
        "model": "dct",
        "psnr": decibels(1.0, float(errors.mean())),
        "ssim": ssim(problem.samples, rendered, problem.peaks, problem.ordinary),
        "reached": problem.goal and problem.goal.excess(errors) <= 1,
        "parameters": int(bands.sizes[kept]),
        "trained_parameters": 0,
        "seconds": round(seconds, 3),
    }
    return record, rendered


def _start(field: Field) -> str | None:
    """Names how a registered model starts training now, as its author may have edited it."""
    networks = model.networks if isinstance(model := field.model.base, Modules) else []
    if not (own := next((each for each in networks if isinstance(each, Registered)), None)):
        return None
    weights = own.flatten(stored_state(own.skeleton)).numpy()
    usual = Registered.named(own.model, own.axes, own.components).width
    return digest([hashlib.sha256(weights.tobytes()).hexdigest(), usual, own.learning_rate])


def _trained_parameters(field: Field, options: FitOptions) -> int:
    if not isinstance(model := field.model.base, Modules):
        return model.weights.size
    networks = [in_training(model.networks[0])] if options.preset == "paper" else model.networks
    states = (stored_state(network.skeleton).values() for network in networks)
    return sum(tensor.numel() for state in states for tensor in state if tensor.requires_grad)


def _curve(statuses: list[Status]) -> dict[str, list[float]]:
    """The estimates made while training, thinned out."""
    points = [(s.seconds, s.epochs, s.psnr if s.iou is None else s.iou) for s in statuses]
    known = np.array([point for point in points if point[2] is not None], float).reshape(-1, 3)
    picks = np.linspace(0, len(known) - 1, min(len(known), CURVE_POINTS)).round().astype(int)
    seconds, epochs, quality = known[picks].round(6).T.tolist()
    return {"seconds": seconds, "epochs": epochs, "quality": quality}


def learned_spectrum(field: Field) -> list[dict[str, list[float]]]:
    """For each axis, `frequency` in cycles a sample and the harmonics' RMS `amplitude` there.

    The mean is over the layer's outputs and over tiles. A field with no Fourier layer gives [].
    """
    found: dict[int, list[np.ndarray]] = {}
    for span, axis, fundamental, powers in _series(field.model.base):
        step = fundamental / (math.pi * (span.high - span.low))
        found.setdefault(axis, []).append(np.stack([step * np.arange(1, len(powers) + 1), powers]))
    return [_binned(*np.hstack(found[axis])) for axis in sorted(found)]


def _series(model: Model) -> Iterator[tuple[Span, int, float, np.ndarray]]:
    """Each series' span, axis, first frequency in radians a local unit, and mean a^2 + b^2."""
    if isinstance(model, TiledFKAN):
        for tile, network in enumerate(model.networks):
            matrices = network.matrices(model.tile_weights(tile))
            for axis, count in enumerate(network.harmonics):
                if count:
                    powers = np.square(matrices[axis][: 2 * count]).mean(1).reshape(count, 2).sum(1)
                    yield model.tiling[tile][axis], axis, ARC, powers
    if isinstance(model, Modules):
        for tile, module in enumerate(model.assemble()):
            if isinstance(module, FKAN) and (layer := module.fourier).a.any():
                squares = (layer.a.square() + layer.b.square()).mean(0).numpy(force=True)
                for axis, powers in enumerate(squares):
                    yield model.tiling[tile][axis], axis, layer.fundamental, powers


def _binned(frequencies: np.ndarray, powers: np.ndarray) -> dict[str, list[float]]:
    bins = np.rint(frequencies / frequencies.max() * BINS).astype(int)
    _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
    frequency, power = (np.bincount(bins, values) / counts for values in (frequencies, powers))
    return {"frequency": frequency.tolist(), "amplitude": np.sqrt(power).tolist()}
