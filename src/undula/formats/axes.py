"""Pictures and TIFF stacks run (time, depth, rows, columns), and NIfTI scans (x, y, z, time).

A signal that crosses between them has its axes reordered, so that columns run along x. A bare
array has no such convention, and keeps its order.
"""

from dataclasses import replace

import numpy as np

from undula.signals.signal import Description, Grid

Placed = tuple[np.ndarray, Description, Grid]


def for_picture(samples: np.ndarray, description: Description, grid: Grid) -> Placed:
    if "nifti" not in description.metadata:
        return samples, description, grid
    return _reordered(samples, description, grid, list(range(len(grid.shape)))[::-1])


def for_scan(samples: np.ndarray, description: Description, grid: Grid) -> Placed:
    if "nifti" in description.metadata or description.kind == "array":
        return samples, description, grid
    time = list(description.time_axes)
    space = [axis for axis in range(len(grid.shape)) if axis not in time][::-1]
    missing = [-1] * (3 - len(space)) if time else []
    return _reordered(samples, description, grid, space + missing + time)


def _reordered(
    samples: np.ndarray, description: Description, grid: Grid, order: list[int]
) -> Placed:
    """With the axes in `order`, where -1 is a new axis of length 1."""

    def pick(values: tuple, new: float) -> tuple:
        return tuple((*values, new)[axis] for axis in order)

    metadata = dict(description.metadata)
    if "spacing" in metadata:
        metadata["spacing"] = pick(metadata["spacing"], metadata["spacing"][-1])
    time_axes = tuple(order.index(axis) for axis in description.time_axes)
    shape = pick(description.shape, 1)
    grid = Grid(pick(grid.shape, 1), pick(grid.origin, 0.0), pick(grid.step, 1.0))
    samples = samples.transpose(*(axis for axis in order if axis >= 0), -1)
    description = replace(description, shape=shape, time_axes=time_axes, metadata=metadata)
    return samples.reshape(*grid.shape, -1), description, grid
