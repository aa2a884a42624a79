"""From a scale, a shape or a region to the positions that a rendering samples."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from undula.errors import UndulaError
from undula.signals import Description, Grid

Region = Sequence[tuple[int | None, int | None] | slice]
"""Start and stop along each axis, in the source's samples. None stands for the axis's end."""


class View(NamedTuple):
    """A region, and at most one way to give its size."""

    scale: float | None = None
    shape: Sequence[int] | None = None
    resolution: int | None = None
    """Samples along the longest side."""
    region: Region | None = None
    fill_gaps: bool = False
    """Give the smooth fill where the source had no value, in place of its marker."""

    def grid(self, description: Description) -> Grid:
        """Spread samples evenly over the region, whose span stays the same at every size."""
        bounds = _bounds(description.shape, self.region)
        shape = self._shape([stop - start for start, stop in bounds], description.time_axes)
        steps = [(stop - start) / n for (start, stop), n in zip(bounds, shape, strict=True)]
        origin = [start - 0.5 + step / 2 for (start, _), step in zip(bounds, steps, strict=True)]
        return Grid(shape, tuple(origin), tuple(steps))

    def _shape(self, extents: list[int], time_axes: tuple[int, ...]) -> tuple[int, ...]:
        scale, shape, resolution = self.scale, self.shape, self.resolution
        if (scale is not None) + (shape is not None) + (resolution is not None) > 1:
            raise UndulaError("A scale, a shape and a resolution each set the size; give one.")
        if shape is not None:
            if len(shape) != len(extents) or not all(map(_is_size, shape)):
                raise UndulaError(
                    f"The shape is {format_shape(shape)}; give a positive whole size for each of "
                    f"the field's {len(extents)} axes."
                )
            return tuple(map(int, shape))
        if resolution is not None:
            if not _is_size(resolution):
                raise UndulaError(f"The resolution is {resolution}; give a positive whole number.")
            in_space = [n for axis, n in enumerate(extents) if axis not in time_axes]
            scale = resolution / max(in_space, default=1)
        scale = 1 if scale is None else scale
        if not isinstance(scale, Real) or not 0 < scale < 1e12:
            raise UndulaError(f"The scale is {scale}; give a positive number, such as 2 or 0.5.")
        return tuple(
            n if axis in time_axes else max(1, math.floor(n * scale + 0.5))
            for axis, n in enumerate(extents)
        )


def indexed(key: Any, shape: Sequence[int]) -> tuple[list[tuple[int, int]], tuple[Any, ...]]:
    """The box that a NumPy index touches, and the same index within that box."""
    key = key if isinstance(key, tuple) else (key,)
    for part in key:
        if isinstance(part, bool) or not isinstance(part, Integral | slice | EllipsisType | None):
            raise IndexError("A field takes integers, slices and ...; call it for other points.")
    np.broadcast_to(False, shape)[key]  # NumPy's own errors.
    spare = len(shape) - sum(part is not None and part is not ... for part in key)
    bounds: list[tuple[int, int]] = []
    within = []
    for part in key if ... in key else (*key, *[slice(None)] * spare):
        if part is ...:
            bounds += [(0, size) for size in shape[len(bounds) :][:spare]]
        elif part is not None:
            chosen = range(shape[len(bounds)])[part]
            part = slice(None, None, part.step) if isinstance(part, slice) else 0
            ends = [chosen] if isinstance(chosen, int) else [*chosen[:1], *chosen[-1:]]
            bounds.append((min(ends, default=0), max(ends, default=-1) + 1))
        within.append(part)
    return bounds, tuple(within)


def _is_size(value: object) -> bool:
    return isinstance(value, Integral) and 0 < int(value) < 2**63


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _bounds(source: tuple[int, ...], region: Region | None) -> list[tuple[int, int]]:
    if region is None:
        return [(0, size) for size in source]
    if len(region) != len(source):
        raise UndulaError(
            f"The region has {len(region)} ranges; give one for each axis of this "
            f"{format_shape(source)} field."
        )
    bounds = []
    for axis, (size, part) in enumerate(zip(source, region, strict=True)):
        if isinstance(part, slice) and part.step not in (None, 1):
            raise UndulaError("A region takes no step; use a scale for that.")
        start, stop = (part.start, part.stop) if isinstance(part, slice) else part
        start, stop = 0 if start is None else start, size if stop is None else stop
        if not 0 <= start < stop <= size or start % 1 or stop % 1:
            raise UndulaError(
                f"The region {start}:{stop} is not a range of samples on axis {axis}; "
                f"keep it within 0:{size}."
            )
        bounds.append((int(start), int(stop)))
    return bounds
