"""The paper preset's networks and training settings. docs/paper.md says where each comes from."""

import inspect
from bisect import bisect_right
from dataclasses import replace
from typing import Any, NamedTuple

from undula.config import FitOptions
from undula.errors import UndulaError
from undula.fitting.modules.variants import variant_config
from undula.fitting.problem import Problem
from undula.nn.modules import Blueprint
from undula.nn.registry import model_class

RATES = {"wire": 5e-3, "incode": 9e-4, "ffn": 1e-3}
USUAL_RATE = 1e-4
SHAPE_CONFIGS = {"wire": {"frequency": 10.0, "scale": 40.0}}
SIZES = ("harmonics", "latent", "hidden", "width")
"""The arguments that shrink, all in proportion, to meet a budget of parameters."""


class Schedule(NamedTuple):
    epochs: int
    batch: int
    first_rate: float

    def rate(self, epoch: int) -> float:
        """It falls tenfold over the published epochs, however many are run, and then stays."""
        return self.first_rate * 0.1 ** min(epoch / self.epochs, 1)


def published_schedule(model: str, samples: int, occupancy: bool) -> Schedule:
    rate = RATES.get(model, USUAL_RATE)
    if occupancy:
        # WIRE's code takes 200,000 voxels a step. A small grid would get too few steps from that.
        return Schedule(200, min(max(samples // 96, 4096), 200_000), rate)
    return Schedule(500, 4096, rate * min(4096 / samples, 1) if model == "wire" else rate)


def published_blueprint(problem: Problem, options: FitOptions, occupancy: bool) -> Blueprint:
    """The network to store: the published one, or the largest like it within `options.params`."""
    model, description = options.model, problem.frame.description
    config: dict[str, Any] = variant_config(options) | (
        SHAPE_CONFIGS.get(model, {}) if occupancy else {}
    )
    arguments = inspect.signature(model_class(model)).parameters
    if "complex_output" in arguments and description.components > description.channels:
        config["complex_output"] = True
    if "harmoniser" in arguments:
        config["harmoniser"] = False
    published = {name: arguments[name].default for name in SIZES if name in arguments}

    def scaled(factor: float) -> Blueprint:
        sizes = {name: _times(size, factor) for name, size in published.items()}
        return Blueprint(model, len(description.shape), description.components, config | sizes)

    if options.params is None or scaled(1).size + problem.frame.size <= options.params:
        return scaled(1)
    if (least := scaled(0).size + problem.frame.size) > options.params:
        raise UndulaError(f"params is {options.params}; {model} needs at least {least} here.")
    room = options.params - problem.frame.size
    return scaled((bisect_right(range(4096), room, key=lambda n: scaled(n / 4096).size) - 1) / 4096)


def in_training(stored: Blueprint) -> Blueprint:
    """INCODE trains with its harmoniser, of which a field keeps only the four numbers."""
    if "harmoniser" not in stored.config:
        return stored
    return replace(stored, config=stored.config | {"harmoniser": True})


def _times(size: Any, factor: float) -> Any:
    return (
        max(round(size * factor), 2) if isinstance(size, int) else [_times(s, factor) for s in size]
    )
