"""What every kind of fit shares: its interface, its threads, and surviving Ctrl-C."""

import math
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from undula.config import FitOptions
from undula.fields.field import Field
from undula.fields.rendering import default_threads

if TYPE_CHECKING:
    from undula.nn.field import Field as Module
MOST_LOSS = 10 ** (0.04 / 10) - 1
"""The share by which the error may grow: 0.04 dB."""
FIRST_FINENESS, TRIES = 2.0**-9, 5


class Status(NamedTuple):
    """Where a fit stands. The quality is an estimate from training, not of the saved file."""

    done: float
    """From 0 to 1."""
    seconds: float
    epochs: float
    psnr: float | None = None
    iou: float | None = None


Progress = Callable[[Status], None]


class Fit(Protocol):
    start: float
    """`time.perf_counter()` when its clock started, which is after any compiling."""

    @property
    def rounded(self) -> bool:
        """Whether its weights are rounded already."""

    @property
    def epochs(self) -> float: ...

    def run(self, progress: Progress) -> None:
        """Train until the goal is met or a budget is spent."""

    def field(self) -> Field:
        """The best so far. It is whole at any moment."""


class Scorer(Protocol):
    """Knows what a field should be."""

    def excess(self, field: Field) -> float:
        """In proportion to the field's error, and at most 1 only if that meets a goal."""

    def correct(self, field: Field) -> Field: ...

    def assess(self, field: Field) -> dict[str, Any]:
        """The field's quality, for its report."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a fit. `field` is the best so far, measured and ready to save."""

    def __init__(self, fitted: Any) -> None:
        super().__init__()
        self.fitted = fitted
        """The same field, with NumPy in and out."""

    @cached_property
    def field(self) -> "Module":
        from undula.nn.field import with_torch

        return with_torch(self.fitted)


def choose_threads(options: FitOptions) -> int:
    return options.threads or default_threads()


def complete(
    fit: Fit, options: FitOptions, fingerprint: str, scorer: Scorer, progress: Progress | None
) -> Field:
    """Run a fit, and give its field a report of how it was made and how good it is."""

    def measured() -> Field:
        seconds, field = time.perf_counter() - fit.start, fit.field()
        if options.rounds_weights and not fit.rounded:
            field = round_gently(field, scorer.excess)
        field = scorer.correct(field)
        field.seconds, field.report = seconds, scorer.assess(field)
        return field

    try:
        fit.run(progress or (lambda _: None))
        field, interrupted = measured(), False
    except KeyboardInterrupt:
        field, interrupted = measured(), True
    field.report |= options.identity() | {
        "epochs": round(fit.epochs, 2),
        "fingerprint": fingerprint,
        "interrupted": interrupted,
    }
    if interrupted:
        raise Interrupted(field)
    return field


def round_gently(field: Field, error: Callable[[Field], float]) -> Field:
    """As coarsely as MOST_LOSS allows. An `error` of at most 1, a goal that is met, stays so.

    If even a very fine rounding costs more, the field keeps its floats.
    """
    before = error(field)
    allowed = min(before * MOST_LOSS, 1 - before if before <= 1 else math.inf)
    best, fineness = field, FIRST_FINENESS
    for _ in range(TRIES):
        loss = error(candidate := field.rounded(fineness)) - before
        if loss <= allowed:
            best = candidate
        if best is not field and not 0 <= loss < 0.3 * allowed:
            break
        # The loss grows with the square of the fineness.
        fineness *= min(max(math.sqrt(0.75 * allowed / max(loss, 1e-300)), 1 / 16), 4)
    return best
