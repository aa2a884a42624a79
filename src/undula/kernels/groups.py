"""Shrinking groups of like patches in a transform across all of them (Dabov et al. 2007).

Arrays are flat (components, samples), and a patch is the offsets of its samples from its start. A
group is (samples, LANES), with a patch in each lane. The arrays must have room for every search.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import float32, int64

from undula.kernels.compiling import compile_kernel
from undula.kernels.simd import LANES, load, pointer, routine, splat, store, total

SIDE = 8
"""A patch has SIDE x SIDE samples."""


@routine
def _match(noisy: Any, start: int, patch: Any, search: Any, found: Any, scratch: Any) -> None:
    """The starts of the nearest patches, in order, its own first. A search is for LANES starts."""
    distances, best = pointer(scratch), pointer(scratch[LANES:])
    for i in range(LANES):
        found[i], best[i] = start, np.inf if i else -1
    for shift in search:
        even = odd = splat(0.0)
        for component in range(len(noisy)):
            values = pointer(noisy[component, start:])
            for k in range(0, len(patch), 2):
                a = load(values, patch[k] + shift) - values[patch[k]]
                b = load(values, patch[k + 1] + shift) - values[patch[k + 1]]
                even, odd = even + a * a, odd + b * b
        store(distances, 0, even + odd)
        for lane in range(LANES):
            if distances[lane] < best[LANES - 1] and shift + lane:
                i = LANES - 1
                while best[i - 1] > distances[lane]:
                    best[i], found[i] = best[i - 1], found[i - 1]
                    i -= 1
                best[i], found[i] = distances[lane], start + shift + lane


@routine
def _transform(group: Any, spare: Any, along: Any, across: Any) -> None:
    """In place: by `along` on both axes of the patches, and by `across` from patch to patch."""
    source, target, side = pointer(group), pointer(spare), SIDE
    for _ in range(2):  # Each turn also swaps the axes.
        for i in range(side):
            for j in range(side):
                value = splat(0.0)
                for k in range(side):
                    value = value + load(source, (i * side + k) * LANES) * along[j, k]
                store(target, (j * side + i) * LANES, value)
        source, target = target, source
    for at in range(0, side * side * LANES, LANES):
        value = splat(0.0)
        for k in range(LANES):
            value = value + load(across, k * LANES) * source[at + k]
        store(source, at, value)


@cache
def shrinker() -> Any:
    """It adds each group's weighted patches to `sums`, and their weights to `weights`.

    Values are in thresholds, and a coefficient c has the gain c^8 / (c^8 + 1): a smooth step. A
    group's mean is kept. `along` and `across` are each a matrix and its inverse.
    """

    def run(
        noisy: np.ndarray,
        starts: np.ndarray,
        patch: np.ndarray,
        search: np.ndarray,
        along: np.ndarray,
        across: np.ndarray,
        window: np.ndarray,
        sums: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        size, found = len(patch) * LANES, np.empty(LANES, np.int64)
        room = np.empty(2 * size + LANES, np.float32)
        room = room[-np.int64(room.ctypes.data) % 64 // 4 :]  # On a cache line.
        group, spare = room[:size], room[size:]
        for start in starts:
            _match(noisy, start, patch, search, found, spare)
            for component in range(len(noisy)):
                lanes, values = pointer(group), pointer(noisy[component])
                for i in range(LANES):
                    for k in range(len(patch)):
                        lanes[k * LANES + i] = values[found[i] + patch[k]]
                _transform(group, spare, along[0], across[0])
                mean, kept = group[0], splat(0.0)
                for at in range(0, size, LANES):
                    power = load(group, at) * load(group, at)
                    gain = 1 - 1 / ((power * power) * (power * power) + 1)
                    store(group, at, load(group, at) * gain)
                    kept = kept + gain * gain
                group[0], weight = mean, float32(1 / (1 + total(kept)))
                _transform(group, spare, along[1], across[1])
                shares = pointer(window)
                added, counted = pointer(sums[component]), pointer(weights[component])
                for i in range(LANES):
                    for k in range(len(patch)):
                        added[found[i] + patch[k]] += weight * shares[k] * lanes[k * LANES + i]
                        counted[found[i] + patch[k]] += weight * shares[k]

    table, places, pair = float32[:, ::1], int64[::1], float32[:, :, ::1]
    arguments = table, places, places, places, pair, pair, float32[::1]
    return compile_kernel("shrinkage", run, *arguments, table, table)
