"""The paper preset: one network for the whole signal, Adam, and epochs of shuffled samples.

After each epoch the weights are scored on a fixed *probe* of samples, and the best are kept.
Scoring them on every sample would add a third to the epoch. docs/paper.md gives each setting.
"""

import inspect
import math
import time
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch

from undula.config import MODELS, FitOptions
from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fields.metrics import decibels, iou_of
from undula.fields.tiling import Tiling
from undula.fitting.driver import Progress, Status, choose_threads
from undula.fitting.modules.gradients import DEVICE_CHUNK
from undula.fitting.modules.recipes import check_budget, variant_config
from undula.fitting.modules.steps import Steps, host_steps, stacked_steps
from undula.fitting.problem import Problem
from undula.nn.blueprint import Blueprint, stored_state
from undula.nn.modules import Modules
from undula.nn.registered import Registered
from undula.nn.registry import model_class
from undula.runtime.devices import choose_device
from undula.runtime.threads import seeded
from undula.signals import to_values

RATES = {"wire": 5e-3, "wire:complex": 1e-3, "ffn": 1e-3, "ffn:gaussian": 1e-3, "siren:tuned": 2e-4}
USUAL_RATE = 1e-4
"""INCODE's too: at its authors' 9e-4, it ends at a photograph's mean colour."""
WIRE_SIZE = 528_643 / 96
"""Off shapes, WIRE's rate falls in proportion beyond so many parameters, or it would not learn.
At the published size that is the rate of WIRE's code on a Kodak image, which has 96 batches."""
CONFIGS: dict[str, dict[str, Any]] = {
    "siren:tuned": {"width": 328, "hidden_layers": 4, "first_frequency": 120.0},
    "wire:complex": {"hidden_layers": 2},
}
SHAPE_CONFIGS = {
    "wire": {"hidden_layers": 2, "frequency": 10.0, "scale": 10.0},
    "wire:complex": {"frequency": 10.0, "scale": 40.0},
}
"""The second is from WIRE's code. Real layers with so narrow an envelope learn no shape."""
SIZES = ("harmonics", "latent", "hidden", "width")
"""The arguments that shrink, all in proportion, to meet a budget of parameters."""
PROBE = 1 << 15
CHECK_EVERY = 128
"""Steps, where an epoch has more."""
NEAR = 1.1
"""Within this factor of the goal's error on the probe, every sample is scored."""
POINT_BYTES, VALUE_BYTES, GUIDE_BYTES = 1 << 16, 24, 1 << 28
"""Ample room on a device: for a point in a step, for a number of a signal, and for a harmoniser."""


class Schedule(NamedTuple):
    epochs: int
    batch: int
    first_rate: float
    decay: float

    def rate(self, epoch: int) -> float:
        """It falls by `decay` over the published epochs, however many are run, and then stays."""
        return self.first_rate * self.decay ** min(epoch / self.epochs, 1)


def first_rate(variant: str, blueprint: Blueprint, occupancy: bool) -> float:
    if isinstance(blueprint, Registered):
        return blueprint.learning_rate or USUAL_RATE
    share = min(WIRE_SIZE / blueprint.size, 1) if variant == "wire" and not occupancy else 1
    return share * RATES.get(variant, USUAL_RATE)


def published_schedule(rate: float, samples: int, occupancy: bool) -> Schedule:
    if occupancy:
        # WIRE's code takes 200,000 voxels a step. A small grid would get too few steps from that.
        return Schedule(200, min(max(samples // 96, 4096), 200_000), rate, 0.2)
    return Schedule(500, 4096, rate, 0.1)


def published_blueprint(problem: Problem, options: FitOptions, occupancy: bool) -> Blueprint:
    """The network to store: the published one, or the largest like it within `options.params`."""
    model, description = options.model, problem.frame.description
    config = variant_config(options) | CONFIGS.get(options.variant, {})
    config |= SHAPE_CONFIGS.get(options.variant, {}) if occupancy else {}
    arguments = inspect.signature(model_class(model)).parameters
    if "complex_output" in arguments and description.components > description.channels:
        config["complex_output"] = True
    if "harmoniser" in arguments:
        config["harmoniser"] = False
    published = {
        name: config.get(name, arguments[name].default) for name in SIZES if name in arguments
    }

    def scaled(factor: float) -> Blueprint:
        sizes = {name: _times(size, factor) for name, size in published.items()}
        if model == "wire" and not occupancy and (share := sizes["width"] / published["width"]) < 1:
            # A few wavelets as narrow as the published ones would cover too little to learn.
            sizes |= {name: share * arguments[name].default for name in ("frequency", "scale")}
        return Blueprint(model, len(description.shape), description.components, config | sizes)

    if options.params is None or scaled(1).size + problem.frame.size <= options.params:
        return scaled(1)
    check_budget(options, scaled(0), problem.frame.size)
    room = options.params - problem.frame.size
    return scaled((bisect_right(range(4096), room, key=lambda n: scaled(n / 4096).size) - 1) / 4096)


def registered_blueprint(problem: Problem, options: FitOptions) -> Registered:
    """The model as its author sized it, or else the widest within `options.params`."""
    description, room = problem.frame.description, (options.params or math.inf) - problem.frame.size
    variant_config(options)
    own = Registered.named(options.model, len(description.shape), description.components)
    if own.size <= room:
        return own
    widths = range(1, own.width or 1)

    def at_least(width: int) -> Registered:
        return own.resized(range(width, widths.stop)) or own

    check_budget(options, at_least(1), problem.frame.size)
    return at_least(bisect_right(widths, room, key=lambda width: at_least(width).size))


def in_training(stored: Blueprint) -> Blueprint:
    """INCODE trains with its harmoniser, of which a field keeps only the four numbers."""
    if "harmoniser" not in stored.config:
        return stored
    return replace(stored, config=stored.config | {"harmoniser": True})


def _times(size: Any, factor: float) -> Any:
    if isinstance(size, int):
        return max(round(size * factor), 2)
    return [_times(each, factor) for each in size]


def stack_size(problem: Problem, options: FitOptions, occupancy: bool = False) -> int:
    """How many such fits a device can hold at once, with their samples. With none, the host does.

    A graph would replay a registered model without its Python, which may count steps or branch.
    """
    device = choose_device(options.device)
    if device.type != "cuda" or options.model not in MODELS:
        return 0
    *shape, components = problem.targets.shape
    points = min(published_schedule(0, problem.count, occupancy).batch, DEVICE_CHUNK)
    values = math.prod(shape) * (len(shape) + components)
    each = POINT_BYTES * points + VALUE_BYTES * values + GUIDE_BYTES
    return torch.cuda.get_device_properties(device).total_memory * 3 // 4 // each


class PaperFit:
    rounded = False

    def __init__(self, problem: Problem, options: FitOptions, occupancy: bool = False) -> None:
        self.problem, self.options, self.occupancy = problem, options, occupancy
        self.threads, self.device = choose_threads(options), choose_device(options.device)
        own = None if options.model in MODELS else registered_blueprint(problem, options)
        self.blueprint = own or published_blueprint(problem, options, occupancy)
        rate = first_rate(options.variant, self.blueprint, occupancy)
        self.schedule = published_schedule(rate, problem.count, occupancy)
        self.frame, self.shift = _from_zero(problem)
        with seeded(options.seed):
            self.network = in_training(self.blueprint).build().to(self.device)

        self.rng = np.random.default_rng(options.seed)
        total = problem.samples[..., 0].size
        self.order = np.arange(total, dtype=np.min_scalar_type(total))
        if problem.measured is not None:
            self.order = self.order[problem.measured.ravel()]
        # A shape's errors lie in the few voxels at its surface, so it takes more to find them.
        probed = min(max(PROBE, 4 * self.schedule.batch), problem.count)
        self.probe = self.rng.choice(self.order, probed, replace=False)
        self.truth = problem.samples[np.unravel_index(self.probe, problem.targets.shape[:-1])]
        self.visits, self.best, self.ended = 0, (math.inf, self._weights()), False
        self.start = time.perf_counter()

    @property
    def epochs(self) -> float:
        return self.visits / self.problem.count

    @property
    def batch(self) -> int:
        return self.schedule.batch

    def field(self) -> Field:
        return self._field(self.best[1])

    def run(self, progress: Progress) -> None:
        if not self.ended:
            train([self], [progress])

    def done(self) -> float:
        by_time = (time.perf_counter() - self.start) / (self.options.time or math.inf)
        return min(max(self.epochs / (self.options.epochs or self.schedule.epochs), by_time), 1)

    def check(self, outputs: np.ndarray, seconds: float) -> Status:
        """Score the weights by their outputs on the probe. The goal ends it, as does diverging."""
        weights, truth = self._weights(), self.truth
        if not (np.isfinite(outputs).all() and weights.isfinite().all()):
            return Status(1, seconds, self.epochs)
        description = self.frame.description
        found = description.cast(self.frame.offset + self.frame.scale * outputs)
        peaks = self.problem.statistics.by_component(self.problem.peaks)
        squares = np.square((to_values(found) - to_values(truth)) / peaks)
        error = float(squares.sum()) / truth.size
        iou = iou_of(found, truth) if self.occupancy else None
        reached = self._reached(weights, error, iou)
        if reached or error <= self.best[0]:
            self.best = (-math.inf if reached else error), weights
        done = 1 if reached else self.done()
        return Status(done, seconds, self.epochs, decibels(1, error) if iou is None else None, iou)

    def _reached(self, weights: torch.Tensor, error: float, iou: float | None) -> bool:
        problem, goal, wanted = self.problem, self.problem.goal, self.options.iou
        if iou is not None and wanted and 1 - iou <= NEAR * (1 - wanted):
            found = problem.render(self._field(weights), self.threads)
            return iou_of(found, problem.samples) >= wanted
        if goal and error <= NEAR * goal.overall:
            return goal.excess(problem.errors_of(self._field(weights), self.threads)) <= 1
        return False

    def _weights(self) -> torch.Tensor:
        """A copy in the stored order, which stays on the device."""
        state = stored_state(self.network)
        return torch.cat([state[name].detach().flatten() for name in self.blueprint.shapes]).float()

    def _field(self, weights: torch.Tensor) -> Field:
        tiling = Tiling.whole(self.frame.description.shape)
        return Field(self.frame, Modules(tiling, [self.blueprint], weights.numpy(force=True)))


def train(fits: Sequence[PaperFit], progress: Sequence[Progress]) -> None:
    """Run fits of one blueprint and count of samples to their ends, at most `stack_size` of them.

    They step together, and each is charged an equal share of the time.
    """
    first, running = fits[0], dict(enumerate(fits))

    def check(steps: Steps) -> dict[int, Status]:
        outputs, seconds = steps.predict(), (time.perf_counter() - first.start) / len(fits)
        return {number: fit.check(outputs[number], seconds) for number, fit in running.items()}

    stacked = stack_size(first.problem, first.options, first.occupancy) > 0
    stepping = stacked_steps(fits) if stacked else host_steps(first)
    with seeded(first.options.seed, 1), stepping as steps:
        checked = 0
        for fit in fits:
            fit.start = time.perf_counter()
        sizes = (size for epoch in count() for size in steps.epoch(first.schedule.rate(epoch)))
        try:
            for step, size in enumerate(sizes, 1):
                for fit in running.values():
                    fit.visits += size
                if fit.done() >= 1 or fit.epochs.is_integer() or step - checked >= CHECK_EVERY:
                    checked = step
                    for number, status in check(steps).items():
                        progress[number](status)
                        if status.done >= 1:
                            running.pop(number).ended = True
                    if not running:
                        return
        except KeyboardInterrupt:
            check(steps)
            raise


def _from_zero(problem: Problem) -> tuple[Frame, np.ndarray]:
    """The paper's values lie in [0, 1]. Returns their frame, and what to add to the targets."""
    frame, targets = problem.frame, problem.targets
    if problem.samples.dtype == np.uint8 or problem.samples.dtype.kind == "c":
        shift = frame.offset / problem.statistics.by_component(problem.peaks)
    else:
        shift = -targets.min(tuple(range(targets.ndim - 1)))
    shift = shift.astype(np.float32)
    return replace(frame, offset=frame.offset - frame.scale * shift), shift
