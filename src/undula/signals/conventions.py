"""What the CF and OME conventions say of a variable: its packing, its gaps and its axes."""

import posixpath
from dataclasses import replace
from typing import Any

import numpy as np

from undula.signals import arrays
from undula.signals.datasets import Tree, Variable
from undula.signals.signal import Description, Levels, Signal
from undula.signals.windows import Block, Windowed

_TIMES = {"t", "date", "day", "dayofyear", "hour", "month", "season", "step", "year", "frame"}
_MEMBERS = {"ens", "ensemble", "member", "member_id", "number", "realization"}
_CHANNELS = {"c", "band", "bands", "channel", "channels", "rgb", "rgba", "component"}
_WHOLE_NUMBERS = 2**53
"""Up to which a float holds them all."""


class Packing:
    """Between a variable's stored numbers and its values, which are in its units.

    Where the two differ, the first of the markers of a missing value becomes NaN.
    """

    def __init__(self, variable: Variable) -> None:
        self.stored = self.numbers = variable.values.dtype
        if self.stored.kind == "i" and variable.text("_Unsigned").lower() == "true":
            self.numbers = np.dtype(f"u{self.stored.itemsize}")
        given = variable.attributes
        self.slope = float([*_numbers(given.get("scale_factor")), 1][0]) or 1.0
        intercept = float([*_numbers(given.get("add_offset")), 0][0])
        self.levels = None
        if self.stored.kind in "iu" and (self.slope, intercept) != (1, 0):
            limits = np.iinfo(self.numbers)
            ends = max(limits.min, -_WHOLE_NUMBERS), min(limits.max, _WHOLE_NUMBERS)
            self.levels = Levels(*ends, self.slope, intercept)
        self.dtype = np.dtype(float) if self.levels else self.numbers

        # A format's own fill value is zero unless someone chose it, and zero is data.
        own = [fill for fill in _numbers(variable.encoding.get("fill")) if fill]
        marks = [*_numbers(given.get("_FillValue")), *_numbers(given.get("missing_value")), *own]
        self.markers = self._held(list(dict.fromkeys(marks)))
        low, high = (self._held(_numbers(given.get(key))) for key in ("valid_min", "valid_max"))
        self.valid = self._held(_numbers(given.get("valid_range")))
        if len(self.valid) != 2 and len(low) + len(high):
            info = (np.iinfo if self.numbers.kind in "iu" else np.finfo)(self.numbers)
            self.valid = np.array([[*low, info.min][0], [*high, info.max][0]], self.numbers)
        if len(self.valid) != 2 or self.valid[0] >= self.valid[1]:
            self.valid = self.valid[:0]

    def _held(self, numbers: list[Any]) -> np.ndarray:
        """Those that the stored type can hold."""
        if self.stored.kind not in "iuf":
            return np.empty(0)
        if self.stored.kind == "f":
            most = float(np.finfo(self.stored).max) * (1 + 1e-8)
            return np.array([n for n in numbers if abs(n) <= most], self.stored)
        low, high = np.iinfo(self.stored).min, np.iinfo(self.numbers).max
        whole = [int(n) for n in numbers if low <= n <= high and not n % 1]
        return np.array([n % 2**64 for n in whole], np.uint64).astype(self.numbers)

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        numbers = stored.view(self.numbers)
        if not self.levels:
            return numbers
        return np.where(np.isin(numbers, self.markers[:1]), np.nan, self.levels.value(numbers))

    def measured(self, stored: np.ndarray) -> np.ndarray:
        numbers = stored.view(self.numbers)
        found = np.isfinite(numbers) & ~np.isin(numbers, self.markers)
        if len(self.valid):
            found &= (self.valid[0] <= numbers) & (numbers <= self.valid[1])
        return found

    def pack(self, values: np.ndarray) -> np.ndarray:
        if self.levels:
            values = np.nan_to_num(self.levels.nearest(values), nan=[*self.markers, 0][0])
        return np.asarray(values, self.numbers).view(self.stored)

    def metadata(self) -> dict[str, Any]:
        """What marks a value as missing, for a `Description`."""
        value = self.levels.value if self.levels else np.asarray
        markers, found = value(self.markers).tolist(), {}
        if markers:
            found["fill_value"] = markers[0]
        if markers[1:]:
            found["missing_values"] = markers[1:]
        if len(self.valid):
            found["valid_range"] = sorted(value(self.valid).tolist())
        return found


def _numbers(value: Any) -> list[Any]:
    """The finite numbers in an attribute."""
    found = np.ravel(
        value if isinstance(value, np.generic | np.ndarray | int | float | list) else ()
    )
    return found[np.isfinite(found)].tolist() if found.dtype.kind in "iuf" else []


def is_channels(dimension: str) -> bool:
    return dimension.lower() in _CHANNELS


def is_unscaled(tree: Tree, path: str, dimension: str) -> bool:
    """Whether a scale leaves one of a variable's dimensions alone: time, or a list of things."""
    name = dimension.lower()
    if "time" in name or name in _TIMES | _MEMBERS | _CHANNELS:
        return True
    if not (found := tree.find(dimension, path)):
        return False
    coordinate = tree.variables[found]
    return (
        coordinate.values.dtype.kind not in "iuf"
        or " since " in coordinate.text("units")
        or coordinate.text("axis") == "T"
        or coordinate.text("standard_name") in ("time", "realization", "forecast_period")
    )


def ome_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """From version 0.5 on, they have a key of their own."""
    return inner if isinstance(inner := attributes.get("ome"), dict) else attributes


def variable_signal(tree: Tree, path: str, channel_axis: int | None = None) -> Signal:
    """A variable's values. Without names, its axes are told apart as a bare array's are."""
    variable = tree.variables[path]
    packing, stored, names = Packing(variable), variable.values, variable.dimensions
    values = Windowed(stored.shape, packing.dtype, stored.ndim, lambda b: packing.unpack(stored[b]))
    held = values.held()
    if names is None:
        description = arrays.describe(values.shape, values.dtype, channel_axis, path, True)
        if isinstance(held, np.ndarray):
            description = arrays.signal_of(held, channel_axis, path, True).description
    else:
        if channel_axis is None and len(names) > 1:
            short = (n for n, name in enumerate(names) if values.shape[n] <= arrays.MOST_BANDS)
            channel_axis = next((n for n in short if is_channels(names[n])), None)
        # A last axis of its own, which stands for no channels, keeps `describe` from guessing.
        spare = (1,) * (channel_axis is None)
        description = arrays.describe(
            values.shape + spare, values.dtype, -1 if spare else channel_axis, path, True
        )
        axis = None if spare else description.channel_axis
        others = [name for n, name in enumerate(names) if n != axis]
        unscaled = [n for n, name in enumerate(others) if is_unscaled(tree, path, name)]
        description = replace(description, channel_axis=axis, time_axes=tuple(unscaled))
    metadata, home = packing.metadata(), tree.groups.get(posixpath.dirname(path))
    if (
        variable.attributes.keys() & {"flag_values", "flag_masks"}
        or "enum" in variable.encoding
        or (home and "image-label" in ome_attributes(home.attributes))
    ):
        metadata["labels"] = True
    description = replace(description, metadata=metadata, levels=packing.levels)
    if isinstance(held, np.ndarray):
        return Signal(arrays.channels_last(held, description.channel_axis), description)
    return Signal(_channels_last(values, description), description)


def _channels_last(values: Windowed, description: Description) -> Windowed:
    axis = description.channel_axis

    def read(block: Block) -> np.ndarray:
        cuts = block if axis is None else (*block[:axis], slice(None), *block[axis:])
        return arrays.channels_last(values[cuts], axis)

    shape = (*description.shape, description.channels)
    return Windowed(shape, values.dtype, len(description.shape), read)
