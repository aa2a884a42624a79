"""Truncated signed distances from depth maps, as in Curless and Levoy's range image fusion."""

import numpy as np

from undula.kernels.radiance import scene_kernel

HIDDEN = 0.05
"""The weight of a view in which a point lies deep behind the surface. It makes the inside solid."""


@scene_kernel
def fuse(depths: np.ndarray, projection: np.ndarray, reach: float, sums: np.ndarray) -> None:
    """Add one view's distances, in units of `reach` and positive inside, and their weights.

    `projection` takes an index (i, j, k, 1) of `sums` to (column, row, 1) times its depth.
    """
    p = projection
    for i in range(sums.shape[0]):
        for j in range(sums.shape[1]):
            for k in range(sums.shape[2]):
                depth = p[2, 0] * i + p[2, 1] * j + p[2, 2] * k + p[2, 3]
                column = (p[0, 0] * i + p[0, 1] * j + p[0, 2] * k + p[0, 3]) / depth
                row = (p[1, 0] * i + p[1, 1] * j + p[1, 2] * k + p[1, 3]) / depth
                if depth > 0 and 0 <= column < depths.shape[1] and 0 <= row < depths.shape[0]:
                    behind = (depth - depths[int(row), int(column)]) / reach
                    weight = 1.0 if behind < 1 else HIDDEN
                    sums[i, j, k, 0] += weight * min(max(behind, -1.0), 1.0)
                    sums[i, j, k, 1] += weight
