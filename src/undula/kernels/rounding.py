"""One layer's part in training towards rounded weights: see `network.Rounding`."""

from typing import Any

import numpy as np

from undula.kernels.matrices import row, tail
from undula.kernels.network import MOST_PULL, NOISE_ROWS, SOFTNESS, snap
from undula.kernels.simd import LANES, load, routine, splat, sqrt, store, total

_snap = routine(snap)


@routine
def start(layer: Any, weights: np.ndarray, units: np.ndarray, at: int) -> int:
    """Take the layer's part of the flat arrays, from `at` on. Returns where it ends."""
    for i in range(layer.weight.rows):
        for j in range(layer.weight.columns):
            row(layer.clean, i)[j], row(layer.free, i)[j] = weights[at], np.float32(1)
            row(layer.unit, i)[j] = units[at]
            row(layer.grain, i)[j] = 1 / units[at] if units[at] else 0.0
            at += 1
    return at


@routine
def freeze(layer: Any, spacing: float, radius: float) -> float:
    """Returns the spacing, snapped."""
    spacing = _snap(spacing)
    for i in range(layer.weight.rows if radius > 0 else 0):
        clean, free, units = row(layer.clean, i), row(layer.free, i), row(layer.unit, i)
        for j in range(layer.weight.columns):
            if free[j] and units[j]:
                multiple = clean[j] * units[j] / spacing
                if abs(multiple - np.rint(multiple)) < radius:
                    clean[j], free[j] = np.rint(multiple) * spacing / units[j], np.float32(0)
    return spacing


@routine
def perturb(layer: Any, spread: float, noise: np.ndarray, starts: np.ndarray, key: int) -> None:
    """Give the passes the clean weights, plus uniform noise of this spread."""
    for i in range(layer.weight.rows):
        draws = tail(noise, starts[(key + i) % NOISE_ROWS])
        out, clean, grains = row(layer.weight, i), row(layer.clean, i), row(layer.grain, i)
        for j in range(0, layer.weight.columns, LANES):
            store(out, j, load(clean, j) + load(draws, j) * load(grains, j) * spread)


@routine
def charge(layer: Any, spacing: float, price: float) -> float:
    """Add the code length's gradient. Returns the *pull*, which is positive for a finer spacing."""
    cells, size = layer.weight.rows * layer.weight.stride, layer.weight.rows * layer.weight.columns
    noisy, clean, units = row(layer.weight, 0), row(layer.clean, 0), row(layer.unit, 0)
    gradients, slopes, free = row(layer.gradient, 0), row(layer.slope, 0), row(layer.free, 0)
    magnitudes, savings, harm = splat(0.0), splat(0.0), splat(0.0)
    for i in range(0, cells, LANES):
        factor = load(units, i) * (1 / spacing)
        multiple = load(clean, i) * factor
        magnitude = sqrt(multiple * multiple + SOFTNESS**2)
        slope = multiple / magnitude
        store(slopes, i, slope * factor)
        magnitudes, savings = magnitudes + (magnitude - SOFTNESS), savings + slope * multiple
        harm = harm + load(gradients, i) * (load(noisy, i) - load(clean, i))
    price /= total(magnitudes) / max(size, 1) + SOFTNESS
    for i in range(0, cells, LANES):
        store(gradients, i, (load(gradients, i) + load(slopes, i) * price) * load(free, i))
    return min(max(total(harm) / (price * (total(savings) + 1)) - 1, -MOST_PULL), MOST_PULL)


@routine
def move(layer: Any) -> None:
    """Move the free weights by what the optimiser left in `slope`."""
    clean, moves, free = row(layer.clean, 0), row(layer.slope, 0), row(layer.free, 0)
    for i in range(0, layer.weight.rows * layer.weight.stride, LANES):
        store(clean, i, load(clean, i) + load(moves, i) * load(free, i))
