"""What every kind of fit shares: its interface, its device, and surviving Ctrl-C."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch

from undula.errors import UndulaError
from undula.fields.field import Field
from undula.fitting.options import FitOptions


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
    def epochs(self) -> float: ...

    def run(self, progress: Progress) -> None:
        """Train until the goal is met or a budget is spent."""

    def field(self) -> Field:
        """The best so far. It is whole at any moment."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a fit. `field` is the best so far, measured and ready to save."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.field = field


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cpu")
    if not torch.get_device_module(name).is_available():
        raise UndulaError(f"PyTorch finds no {name} device here; use the device cpu.")
    return torch.device(name)


def choose_threads(options: FitOptions) -> int:
    return options.threads or torch.get_num_threads()


def complete(
    fit: Fit,
    options: FitOptions,
    fingerprint: str,
    assess: Callable[[Field], dict[str, Any]],
    progress: Progress | None,
) -> Field:
    """Run a fit, and give its field a report of how it was made and how good it is."""

    def measured() -> Field:
        seconds, field = time.perf_counter() - fit.start, fit.field()
        field.seconds, field.report = seconds, assess(field)
        return field

    try:
        fit.run(progress or (lambda _: None))
        field, interrupted = measured(), False
    except KeyboardInterrupt:
        field, interrupted = measured(), True
    field.report |= {
        "model": options.model,
        "preset": options.preset,
        "options": options.recipe(),
        "epochs": round(fit.epochs, 2),
        "fingerprint": fingerprint,
        "interrupted": interrupted,
    }
    if interrupted:
        raise Interrupted(field)
    return field
