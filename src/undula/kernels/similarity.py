"""The structural similarity of two arrays, in one pass that stays in the cache."""

import math
from typing import Any

import numpy as np

from undula.kernels.compiling import entry_point
from undula.kernels.simd import DOUBLE_LANES, load, pointer, store, total

WINDOW = 11
_GAUSSIAN = np.exp(-0.5 * ((np.arange(WINDOW) - WINDOW // 2) / 1.5) ** 2)
WEIGHTS = _GAUSSIAN / _GAUSSIAN.sum()


@entry_point
def _sum(arrays: Any, strides: Any, centre: float, count: int, maps: Any, length: int) -> float:
    """The arrays are flat, so a filter along any axis is one along a stride."""
    x, y, wanted = pointer(arrays[0]), pointer(arrays[1]), pointer(arrays[2])
    a, b, c, d = pointer(maps[0]), pointer(maps[1]), pointer(maps[2]), pointer(maps[3])
    halo, found = 0, 0.0
    for n in range(1, len(strides)):
        halo += (WINDOW - 1) * strides[n]
    for start in range(0, count, length):
        size = min(length, count - start)
        for i in range(0, size + halo, DOUBLE_LANES):
            p = q = squares = products = load(x, start + i) * 0.0
            for k in range(WINDOW):
                u, v = load(x, start + i + k * strides[0]), load(y, start + i + k * strides[0])
                p, q = p + u * WEIGHTS[k], q + v * WEIGHTS[k]
                squares, products = (
                    squares + (u * u + v * v) * WEIGHTS[k],
                    products + u * v * WEIGHTS[k],
                )
            for own, value in ((a, p), (b, q), (c, squares), (d, products)):
                store(own, i, value)
        left = size + halo
        for n in range(1, len(strides)):
            left -= (WINDOW - 1) * strides[n]
            for own in (a, b, c, d):
                for i in range(0, left, DOUBLE_LANES):
                    mean = load(own, i) * WEIGHTS[0]
                    for k in range(1, WINDOW):
                        mean = mean + load(own, i + k * strides[n]) * WEIGHTS[k]
                    store(own, i, mean)
        for i in range(0, size, DOUBLE_LANES):
            p, q = load(a, i), load(b, i)
            luminance = 1 - (p - q) * (p - q) / (
                (p + centre) * (p + centre) + (q + centre) * (q + centre) + 0.01**2
            )
            structure = (2 * (load(d, i) - p * q) + 0.03**2) / (
                load(c, i) - p * p - q * q + 0.03**2
            )
            counted = load(wanted, start + i)
            found += total(luminance * (structure * counted))
    return found


def similarity_sum(
    x: np.ndarray, y: np.ndarray, peak: float, axes: list[int], corners: np.ndarray
) -> float:
    """Over the Gaussian windows along `axes` whose first sample `corners` marks."""
    strides = np.array([math.prod(x.shape[axis + 1 :]) for axis in axes])
    halo, centre = (WINDOW - 1) * int(strides[1:].sum()), float(x.flat[corners.argmax()])
    arrays = np.zeros((3, x.size + 2 * DOUBLE_LANES))
    first, second, wanted = (own[: x.size].reshape(x.shape) for own in arrays)
    for given, own in (
        (x, first),
        (y, second),
    ):  # Without the centre, an offset drowns the variances.
        np.subtract(given, centre, out=own, dtype=float)
        own /= peak
    wanted[...], length = corners, DOUBLE_LANES * max(halo, 512)
    maps, count = (
        np.zeros((4, length + halo + 2 * DOUBLE_LANES)),
        x.size - (WINDOW - 1) * int(strides.sum()),
    )
    return _sum(arrays, strides, min(max(centre / peak, -1e100), 1e100), count, maps, length)
