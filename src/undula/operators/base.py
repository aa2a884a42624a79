"""What the bundled operators share, and what they tell the solver beyond their map."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from undula.errors import UndulaError
from undula.signals.arrays import as_array, describe

Shape = tuple[int, ...]


class Setup(NamedTuple):
    """How to solve through an operator."""

    forward: Callable[[Tensor], Tensor]
    margins: list[tuple[int, int]] | None = None
    """For each axis, the unknown samples before and after the signal that `forward` also takes."""
    measured: np.ndarray | bool = True
    """Which measurements were taken."""
    support: np.ndarray | bool = True
    """Where the unknown may differ from zero."""
    is_complex: bool = False
    by_channel: bool = False
    """Whether it is linear, and each channel's measurements are that channel's alone."""


class Operator(ABC):
    """Call it on a tensor or an array, and it gives the same kind back."""

    by_channel = False
    """As in `Setup`."""

    def __call__(self, samples: Any) -> Any:
        if not isinstance(samples, Tensor):
            return self(torch.from_numpy(np.array(samples))).numpy()
        whole = not (samples.is_floating_point() or samples.is_complex())
        return self.forward(samples.float() if whole else samples)

    @abstractmethod
    def forward(self, samples: Tensor) -> Tensor: ...

    def shape_for(self, measurements: Shape) -> Shape:
        """Of the signal that gives measurements of this shape."""
        return measurements

    def setup(self, measurements: np.ndarray, shape: Shape) -> Setup:
        return Setup(self, is_complex=np.iscomplexobj(measurements), by_channel=self.by_channel)


class Identity(Operator):
    """The samples themselves: to solve through it is to denoise them, and to fill any NaN."""

    by_channel = True

    def forward(self, samples: Tensor) -> Tensor:
        return samples


def space_axes(shape: Shape) -> list[int]:
    """All but a last one of channels."""
    return [*range(len(describe(tuple(shape), np.dtype(float), None, "The signal", False).shape))]


def without_extremes(values: np.ndarray) -> np.ndarray:
    """Clipped along the last axis, where a few values lie far beyond the range of the rest."""
    low, high = np.quantile(values, [0.01, 0.99], -1, keepdims=True).astype(values.dtype)
    return values.clip(2 * low - high, 2 * high - low)


def extremes(measurements: np.ndarray) -> np.ndarray:
    """Which those few are."""
    found, known = np.zeros(measurements.shape, bool), ~np.isnan(measurements)
    if known.any():
        found[known] = without_extremes(values := measurements.real[known]) != values
    return found


def numbers(given: Any, name: str, kinds: str = "biuf") -> np.ndarray:
    array = np.array(as_array(given))
    if array.dtype.kind not in kinds or not array.size or not np.isfinite(array).all():
        raise UndulaError(
            f"Not every entry of {name} is a finite {'real ' * ('c' not in kinds)}number; "
            "give one or more that are."
        )
    return array
