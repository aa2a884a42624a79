"""A model: the function inside a field, from index coordinates to outputs that span about 1."""

import copy
from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np

from undula.fields.orders import Orders
from undula.signals import Description, Grid
from undula.signals.windows import Block
from undula.storage.container import Container

Contents = tuple[dict[str, Any], dict[str, np.ndarray]]
"""Entries of a file: for the header, and as arrays."""

HOMES = {
    "series": "undula.fields.series.model",
    "light": "undula.fields.light",
    "sum": "undula.fields.summed",
    "samples": "undula.fields.exact",
    "tiled": "undula.fields.tiled",
    "corrected": "undula.fields.corrected",
    "labels": "undula.fields.labels",
    "shape": "undula.fields.shape",
    "modules": "undula.nn.modules",
}
"""The module that registers each stored kind. It is imported when a file needs it."""
_MODELS: dict[str, type["Model"]] = {}


class Part(ABC):
    """A function of index coordinates and of weights: a model, or one that a model adds up."""

    components: int

    @property
    def parts(self) -> tuple["Part", ...]:
        """Those whose sum it is. Their weights come end to end."""
        return (self,)

    @abstractmethod
    def derivatives(self, indices: np.ndarray, orders: Orders) -> np.ndarray:
        """A new float64 array (n, orders, components), at indices (n, axes) within the span.

        The value is the derivative of order zero. Every model has those up to the second.
        """

    def weight_gradient(self, indices: np.ndarray, orders: Orders, given: np.ndarray) -> np.ndarray:
        """Of the sum of `derivatives` times `given`. Ask a sum's `parts` for theirs."""
        raise NotImplementedError

    @property
    def weights(self) -> np.ndarray:
        """What training may change: flat, float32."""
        return np.empty(0, np.float32)

    def with_weights(self, weights: np.ndarray) -> Self:
        return self


class Model(Part):
    """It never changes once made, so threads may share it. A subclass registers its `kind`."""

    kind: ClassVar[str]
    precision: ClassVar[type[np.floating]] = np.float32
    """In which it is rendered."""
    device = "cpu"
    """Where it is rendered, if it has a way to render elsewhere."""

    tiles: tuple[int, ...] = ()
    """How many it has along each axis, if any."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _MODELS[cls.kind] = cls

    @abstractmethod
    def add_to(self, out: np.ndarray, grid: Grid, block: Block, threads: int) -> None:
        """Add its outputs on a block of a grid to `out` (*block, components), in that precision.

        Along an axis with a step above 1, they are filtered so that nothing aliases.
        """

    @property
    @abstractmethod
    def size(self) -> int:
        """The numbers that `contents` stands for."""

    @abstractmethod
    def contents(self) -> Contents: ...

    @classmethod
    @abstractmethod
    def read(cls, container: Container, description: Description) -> Self:
        """The inverse of `contents`. Raises ValueError if the entries disagree."""

    @property
    def base(self) -> "Model":
        """The model that holds the weights: itself, unless it adds to another."""
        return self

    def rounded(self, fineness: float) -> Self:
        """With weights rounded to about `fineness` times their size, to pack well."""
        return self

    def to(self, device: str) -> Self:
        moved = copy.copy(self)
        moved.device = device
        return moved


def read_model(kind: str, container: Container, description: Description) -> Model:
    if kind in HOMES:
        import_module(HOMES[kind])
    if kind not in _MODELS:
        raise ValueError(f"its model is of the unknown kind {kind!r}")
    return _MODELS[kind].read(container, description)
