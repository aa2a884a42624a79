"""The samples themselves, for signals that repeat more than they wave, or that must be exact."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from undula.fields.model import Contents
from undula.fields.sampled import Interpolation, SampledModel
from undula.signals import Description, to_values
from undula.signals.windows import Block
from undula.storage.container import Container


class Filter(NamedTuple):
    """What makes samples (*axes, channels) easier for the container to compress."""

    axes: tuple[int, ...]
    """Along each in turn, a sample has the one before taken from its bits, as unsigned numbers."""
    planes: bool
    """Whether all first bytes come first, then all second bytes, and so on."""

    def apply(self, samples: np.ndarray) -> np.ndarray:
        width = min(samples.itemsize, 8)
        words = np.ascontiguousarray(samples, samples.dtype.newbyteorder("<")).view(f"<u{width}")
        for axis in self.axes:
            words = np.diff(words, axis=axis, prepend=words.dtype.type(0))
        data = words.reshape(-1, 1).view(np.uint8)
        return (data.T if self.planes else data).ravel()

    def undo(self, data: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        width = min(dtype.itemsize, 8)
        data = np.ascontiguousarray(data.reshape(width, -1).T) if self.planes else data
        words = data.view(f"<u{width}").reshape(*shape, -1)
        for axis in self.axes:
            words = words.cumsum(axis, words.dtype)
        return words.view(dtype.newbyteorder("<")).astype(dtype, copy=False)


def described(source: Description, dtype: str) -> Description:
    """A source's components in another dtype."""
    if dtype not in ("float64", "uint8", "uint16", "uint32"):
        raise ValueError("its samples have an unknown dtype")
    return Description("array", source.shape, source.components, None, dtype)


class ExactSamples(SampledModel):
    """Its outputs are the source's values, or whole numbers of a step. Training adds to them."""

    kind = "samples"

    def __init__(
        self,
        description: Description,
        data: np.ndarray,
        filter: Filter,
        palette: np.ndarray | None = None,
    ) -> None:
        """With a `palette` (entries, channels), the data are places in it."""
        self.data, self.filter, self.palette, self.dtype = data, filter, palette, description.dtype
        super().__init__(description.shape, description.components)

    @cached_property
    def _samples(self) -> np.ndarray:
        if self.palette is None:
            return self.filter.undo(self.data, self.shape, np.dtype(self.dtype))
        places = self.filter.undo(self.data, self.shape, np.min_scalar_type(len(self.palette) - 1))
        return self.palette.take(places[..., 0], 0, mode="clip")

    def samples(self, block: Block, threads: int) -> np.ndarray:
        return np.moveaxis(np.nan_to_num(to_values(self._samples[block]), copy=False), -1, 0)

    def pull_back(self, gradient: np.ndarray) -> np.ndarray:
        return np.moveaxis(gradient, 0, -1).ravel()

    @cached_property
    def _weights(self) -> np.ndarray:
        return to_values(self._samples).ravel().clip(-3e38, 3e38).astype(np.float32)

    @property
    def weights(self) -> np.ndarray:
        return self._weights

    def with_weights(self, weights: np.ndarray) -> Self:
        values = to_values(self._samples) + (weights - self.weights).reshape(*self.shape, -1)
        description = Description("array", self.shape, self.components, None, "float64")
        changed = type(self)(description, (plain := Filter((), True)).apply(values), plain)
        changed.interpolation = self.interpolation
        changed._weights = weights.astype(np.float32)
        return changed

    @property
    def size(self) -> int:
        return int(np.prod(self.shape)) * self.components

    def contents(self) -> Contents:
        entry: dict[str, Any] = (
            self.filter._asdict() | {"dtype": self.dtype} | self._interpolation_entry()
        )
        arrays = {"samples": self.data} | (
            {} if self.palette is None else {"palette": self.palette}
        )
        return {"samples": entry}, arrays

    @classmethod
    def read(cls, container: Container, description: Description) -> Self:
        entry, arrays = container.header["samples"], container.arrays
        if entry["dtype"] != description.dtype:
            description = described(description, entry["dtype"])
        axes = tuple(axis for axis in range(len(description.shape)) if axis in entry["axes"])
        filter, palette = Filter(axes, bool(entry["planes"])), arrays.get("palette")
        model = cls(description, arrays["samples"].view(np.uint8), filter, palette)
        if (model._samples.shape, model._samples.dtype) != (
            (*description.shape, description.channels),
            description.dtype,
        ):
            raise ValueError("its samples do not match their description")
        model.interpolation = Interpolation.of(model.shape, bool(entry.get("derivatives")))
        return model
