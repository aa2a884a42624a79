"""From a scale, a shape or a region to the positions that a rendering samples."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

from undula.errors import UndulaError
from undula.signals import Description, Grid

Region = Sequence[tuple[int | None, int | None] | slice]
"""Start and stop along each axis, in the source's samples. None stands for the axis's end."""


def choose_grid(
    description: Description,
    scale: float | None = None,
    shape: Sequence[int] | None = None,
    region: Region | None = None,
) -> Grid:
    """Spread samples evenly over the region, whose span stays the same at every size."""
    source = description.shape
    bounds = _bounds(source, region)
    if scale is not None and shape is not None:
        raise UndulaError("A scale and a shape both set the size; give one of them.")
    if shape is None:
        scale = 1 if scale is None else scale
        if not isinstance(scale, Real) or not 0 < scale < 1e12:
            raise UndulaError(f"The scale is {scale}; give a positive number, such as 2 or 0.5.")
        shape = [
            stop - start
            if axis in description.time_axes
            else max(1, math.floor((stop - start) * scale + 0.5))
            for axis, (start, stop) in enumerate(bounds)
        ]
    elif len(shape) != len(source) or not all(isinstance(n, Integral) and n > 0 for n in shape):
        raise UndulaError(
            f"The shape is {format_shape(shape)}; give a positive whole size for each axis of "
            f"this {format_shape(source)} field."
        )
    steps = tuple((stop - start) / n for (start, stop), n in zip(bounds, shape, strict=True))
    origin = tuple(start - 0.5 + step / 2 for (start, _), step in zip(bounds, steps, strict=True))
    return Grid(tuple(map(int, shape)), origin, steps)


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
