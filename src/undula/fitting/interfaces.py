"""What the planner is given: an objective that says what to train for, and a trainer."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from undula.fields.field import Field
from undula.fitting.allocation import Allocator, RateDistortion
from undula.fitting.tiles import Outcome, Task, Tile
from undula.fitting.tuning import Schedule


class Trainer(Protocol):
    start: float
    """`time.perf_counter()` when it was ready, which is after any compiling."""
    workers: int
    warm_starts: bool
    """Whether a tile goes on from the weights that it has."""
    stop: np.ndarray
    """Set its one element to end the training early."""

    def run(
        self, tasks: Sequence[Task], sampler: Any, seconds: float | None, stretch: bool
    ) -> Generator[list[Outcome], None, None]:
        """Steps shrink to fit into `seconds`. With `stretch`, they also grow to fill them."""


class Target(NamedTuple):
    """What the next round is for."""

    threshold: float
    chosen: np.ndarray | None = None
    """The tiles to train. By default, those that grow."""
    discount: float = 1
    """Divides the rate weight from now on."""
    optional: bool = False
    """Whether corrections will do the rest, so that only a tight budget calls for the round."""


class Objective(ABC):
    """The tiles of a signal, how far they are from the goal, and where parameters help."""

    sampler: Any
    samples: int
    schedule: Schedule
    model: RateDistortion
    architectures: Sequence[Any]
    least_level: np.ndarray | int = 0
    budget: float
    """The most parameters of all tiles together."""
    has_goal: bool
    """Whether good enough ends the fit, before the budgets do."""
    rounded = False
    """Whether training rounds the weights."""
    calibrated = False
    """Whether the model predicts what a round leaves, and an error can be traded for bits."""
    floor = 0.0
    """A threshold that the goal needs whatever the errors are, or 0."""

    def allowed(self, tiles: Sequence[Tile]) -> float | None:
        """The sum of these tiles' errors at which the goal is just met, if that can be said."""
        return None

    @abstractmethod
    def assemble(self, tiles: Sequence[Tile]) -> Field: ...

    @abstractmethod
    def pilot(self, allocator: Allocator, affordable: float) -> tuple[np.ndarray, float]:
        """The levels to start with, and the threshold that the fit is likely to end at."""

    @abstractmethod
    def target(self, allocator: Allocator, tiles: Sequence[Tile], number: int) -> Target | None:
        """For the refinement of this number, from 0. None once the goal is met."""

    @abstractmethod
    def rate_weight(self, allocator: Allocator, threshold: float) -> float: ...

    @abstractmethod
    def estimate(self, error: float) -> dict[str, float | None]:
        """The quality for a `Status`, from the sum of the tiles' errors."""
