"""A *trial* is one model on one input. It is kept on disk, so that a comparison can resume."""

import hashlib
import json
import math
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

import undula
from undula.config import FitOptions
from undula.evaluation.dct import CosineBands
from undula.evaluation.spectrum import learned_spectrum
from undula.fields.field import Field
from undula.fields.metrics import decibels, ssim
from undula.files import replacing
from undula.fitting.driver import Progress, Status, choose_threads
from undula.fitting.inputs import Input, finished_field
from undula.fitting.modules.published import in_training
from undula.fitting.modules.variants import variant_config
from undula.fitting.problem import Problem
from undula.nn.modules import Modules

Record = dict[str, Any]
"""A trial's entry in results.json."""
CURVE_POINTS = 120


@dataclass(frozen=True)
class Contender:
    name: str
    """A model, or a model and its activation, as in "wire:complex"."""
    options: FitOptions

    @classmethod
    def parse(cls, name: str, options: FitOptions) -> Self:
        model, _, activation = name.partition(":")
        options = replace(options, model=model, activation=activation or None, series=False)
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
    path = folder / f"{contender.options.model}-{contender.key(opened.fingerprint)}.und"
    if finished := _finished(path, contender, opened):
        return finished
    statuses: list[Status] = []

    def observe(status: Status) -> None:
        statuses.append(status)
        if progress:
            progress(status)

    fitted = opened.fit(observe)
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
        "output": f"{folder.name}/{path.name}",
        "curve": _curve(statuses),
        "spectrum": learned_spectrum(field),
    }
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


def _finished(path: Path, contender: Contender, opened: Input) -> tuple[Record, Field] | None:
    try:
        record = json.loads(path.with_suffix(".json").read_text())
    except (OSError, ValueError):
        return None
    field = finished_field(path, opened.fingerprint, opened.options)
    record |= {"model": contender.name, "reused": True}
    return (record, field) if isinstance(field, Field) else None


def _trained_parameters(field: Field, options: FitOptions) -> int:
    if not isinstance(model := field.model.base, Modules):
        return model.weights.size
    networks = [in_training(model.networks[0])] if options.preset == "paper" else model.networks
    return sum(p.numel() for network in networks for p in network.skeleton.parameters())


def _curve(statuses: list[Status]) -> dict[str, list[float]]:
    """The estimates made while training, thinned out."""
    points = [(s.seconds, s.epochs, s.psnr if s.iou is None else s.iou) for s in statuses]
    known = np.array([point for point in points if point[2] is not None], float).reshape(-1, 3)
    picks = np.linspace(0, len(known) - 1, min(len(known), CURVE_POINTS)).round().astype(int)
    return dict(
        zip(("seconds", "epochs", "quality"), known[picks].round(6).T.tolist(), strict=True)
    )
