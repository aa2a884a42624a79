"""Parallel projections of a square image, and their adjoint. Both release the GIL.

A ray's value is the sum of bilinear samples one pixel apart. `rays` has a row for each view: the
first ray's first sample, the step along a ray, and the step between rays, each as (row, column).
The image must have room for every sample.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import boolean, float32, int64

from undula.kernels.compiling import compile_kernel
from undula.kernels.simd import pointer, routine


@routine
def _locate(ray: Any, depth: float, width: int, places: Any, shares: Any) -> None:
    """Where each ray's sample at this depth lies. Apart from the sums, this loop is vectorised."""
    at, down, right = pointer(places), pointer(shares[0]), pointer(shares[1])
    first_row, first_column = ray[0] + depth * ray[2], ray[1] + depth * ray[3]
    row_step, column_step = ray[4], ray[5]
    for j in range(len(places)):
        row = first_row + float32(np.int32(j)) * row_step
        column = first_column + float32(np.int32(j)) * column_step
        top, left = np.int32(row), np.int32(column)
        at[j], down[j], right[j] = top * width + left, row - float32(top), column - float32(left)


@cache
def projector() -> Any:
    """It adds to the views (views, detectors), or with `back`, to the image."""

    def run(
        image: np.ndarray, views: np.ndarray, rays: np.ndarray, length: int, back: bool
    ) -> None:
        detectors, width = views.shape[1], image.shape[1]
        places, shares = np.empty(detectors, np.int32), np.empty((2, detectors), np.float32)
        at, down, right = pointer(places), pointer(shares[0]), pointer(shares[1])
        upper, lower = pointer(image), pointer(image[1:])
        for view in range(len(views)):
            sums, ray = pointer(views[view]), rays[view]
            for i in range(length):
                _locate(ray, float32(i), np.int32(width), places, shares)
                if back:
                    for j in range(detectors):
                        k, share, low = at[j], right[j], sums[j] * down[j]
                        high = sums[j] - low
                        upper[k] += high - high * share
                        upper[k + 1] += high * share
                        lower[k] += low - low * share
                        lower[k + 1] += low * share
                else:
                    for j in range(detectors):
                        k, share = at[j], right[j]
                        high = upper[k] + (upper[k + 1] - upper[k]) * share
                        low = lower[k] + (lower[k + 1] - lower[k]) * share
                        sums[j] += high + (low - high) * down[j]

    table = float32[:, ::1]
    return compile_kernel("projection", run, table, table, table, int64, boolean)
