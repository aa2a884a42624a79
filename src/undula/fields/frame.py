"""From any model's outputs to the source's samples: units, rounding, and what is kept exactly."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from undula.fields.alpha import AlphaPins
from undula.fields.kept import MASKED, MISSING, OUTLIER, KeptValues
from undula.signals import Description, Grid
from undula.signals.windows import Block
from undula.storage.container import Container


@dataclass(frozen=True)
class Frame:
    """What lies between a field's model and the source: values = offset + scale * output."""

    description: Description
    offset: np.ndarray
    scale: np.ndarray
    """float64, one for each component, so that the networks' float32 is spent on the detail."""
    pins: AlphaPins | None = None
    placement: np.ndarray | None = None
    """float64 (2, axes), if points have units of their own: point = [0] + [1] * index."""
    kept: KeptValues | None = None

    def arrays(self) -> dict[str, np.ndarray]:
        return self._parameters() | (self.kept.arrays() if self.kept else {})

    def _parameters(self) -> dict[str, np.ndarray]:
        arrays = {"offset": self.offset, "scale": self.scale, "placement": self.placement}
        arrays["alpha runs"] = self.pins.runs if self.pins else None
        return {name: array for name, array in arrays.items() if array is not None}

    @property
    def size(self) -> int:
        """Its parameters. An outlier has a place and a value; gaps describe no value."""
        outliers = int(np.count_nonzero(self.kept.kinds == OUTLIER)) if self.kept else 0
        return sum(array.size for array in self._parameters().values()) + 2 * outliers

    def samples(
        self, outputs: np.ndarray, grid: Grid, block: Block, fill_gaps: bool = False
    ) -> np.ndarray:
        """From a model's outputs (*block, components) on a block of the grid."""
        samples = self.cast(self.offset + self.scale * outputs, grid, block)
        return self.restore(samples, grid, block, fill_gaps)

    def cast(self, values: np.ndarray, grid: Grid, block: Block) -> np.ndarray:
        """From values in the source's units to samples without gaps."""
        if valid := self.description.metadata.get("valid_range"):
            values = values.clip(*valid)
        samples = self.description.cast(values)
        if (fill := self.description.fill_value) is not None and samples.dtype.kind in "iuf":
            hit = samples == fill  # A measured value must not turn into the marker.
            below, above = _neighbours(self.description, fill)
            upward = (values[hit] >= fill) & (above != fill) | (below == fill)
            samples[hit] = np.where(upward, above, below)
        if self.pins:
            self.pins.apply(samples[..., -1], self.description.shape, grid, block)
        return samples

    def restore(
        self, samples: np.ndarray, grid: Grid, block: Block, fill_gaps: bool = False
    ) -> np.ndarray:
        """Put back, in place, the markers and extreme values of the nearest source samples."""
        if self.kept:
            kinds, values = self.kept.on_lattice([grid.positions(*cut) for cut in enumerate(block)])
            np.copyto(samples, values, where=kinds >= (OUTLIER if fill_gaps else MISSING))
        return samples

    @property
    def masks(self) -> bool:
        """Whether the source was a masked array with masked entries."""
        return self.kept is not None and bool((self.kept.kinds == MASKED).any())

    def mask(self, grid: Grid, block: Block) -> np.ndarray:
        """Where the nearest source value was masked (*block, channels)."""
        assert self.kept
        return self.kept.on_lattice([grid.positions(*cut) for cut in enumerate(block)])[0] == MASKED

    @classmethod
    def from_container(cls, container: Container) -> Self:
        description = Description.from_json(container.header["description"])
        offset, scale = (
            container.arrays[name].astype(np.float64).reshape(description.components)
            for name in ("offset", "scale")
        )
        runs = container.arrays.get("alpha runs")
        pins = None if runs is None else AlphaPins(runs)
        if pins and (pins.runs.dtype.kind != "u" or pins.pixels != np.prod(description.shape)):
            raise ValueError("its alpha runs do not cover the image")
        placement = container.arrays.get("placement")
        if placement is not None:
            placement = placement.astype(np.float64).reshape(2, len(description.shape))
        kept = KeptValues.from_arrays(container.arrays, description)
        return cls(description, offset, scale, pins, placement, kept)


@np.errstate(over="ignore")
def _neighbours(description: Description, value: np.generic) -> np.ndarray:
    """The next values below and above that the source can hold. At an end, the value itself."""
    if value.dtype.kind == "f" and not description.levels:
        return description.cast(np.nextafter(value, np.array([-np.inf, np.inf], value.dtype)))
    return description.cast(value.item() + np.array([-1, 1]) * description.unit)
