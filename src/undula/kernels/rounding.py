"""One layer's part in training towards rounded weights: see `network.Rounding`."""

from typing import Any

import numpy as np

from undula.kernels.matrices import row, tail
from undula.kernels.network import MOST_EVIDENCE, NOISE_ROWS, SOFTNESS, snap
from undula.kernels.simd import LANES, load, routine, splat, sqrt, store, total

_snap = routine(snap)


@routine
def start(layer: Any, weights: np.ndarray, units: np.ndarray, at: int) -> int:
    """Take the layer's part of the flat arrays, from `at` on. Returns where it ends."""
    for i in range(layer.weight.rows):
        for j in range(layer.weight.columns):
            row(layer.clean, i)[j], row(layer.free, i)[j] = weights[at], np.float32(1)
            row(layer.unit, i)[j] = units[at]
            row(layer.inverse_unit, i)[j] = 1 / units[at] if units[at] else 0.0
            at += 1
    return at


@routine
def freeze(layer: Any, step_size: float, radius: float) -> float:
    """Returns the step size, snapped."""
    step_size = _snap(step_size)
    for i in range(layer.weight.rows if radius > 0 else 0):
        clean, free, units = row(layer.clean, i), row(layer.free, i), row(layer.unit, i)
        for j in range(layer.weight.columns):
            if free[j] and units[j]:
                multiple = clean[j] * units[j] / step_size
                if abs(multiple - np.rint(multiple)) < radius:
                    clean[j], free[j] = np.rint(multiple) * step_size / units[j], np.float32(0)
    return step_size


@routine
def perturb(layer: Any, spread: float, noise: np.ndarray, starts: np.ndarray, key: int) -> None:
    """Give the passes the clean weights, plus uniform noise of this spread."""
    for i in range(layer.weight.rows):
        draws = tail(noise, starts[(key + i) % NOISE_ROWS])
        out, clean = row(layer.weight, i), row(layer.clean, i)
        inverse_units = row(layer.inverse_unit, i)
        for j in range(0, layer.weight.columns, LANES):
            store(out, j, load(clean, j) + load(draws, j) * load(inverse_units, j) * spread)


@routine
def penalise(layer: Any, step_size: float, rate_weight: float) -> float:
    """Add the code length's gradient. Returns the loss's slope by the log of the step size."""
    cells, size = layer.weight.rows * layer.weight.stride, layer.weight.rows * layer.weight.columns
    noisy, clean, units = row(layer.weight, 0), row(layer.clean, 0), row(layer.unit, 0)
    gradients, slopes, free = row(layer.gradient, 0), row(layer.slope, 0), row(layer.free, 0)
    magnitudes, savings, noise_loss = splat(0.0), splat(0.0), splat(0.0)
    for i in range(0, cells, LANES):
        factor = load(units, i) * (1 / step_size)
        multiple = load(clean, i) * factor
        magnitude = sqrt(multiple * multiple + SOFTNESS**2)
        slope = multiple / magnitude
        store(slopes, i, slope * factor)
        magnitudes, savings = magnitudes + (magnitude - SOFTNESS), savings + slope * multiple
        noise_loss = noise_loss + load(gradients, i) * (load(noisy, i) - load(clean, i))
    rate_weight /= total(magnitudes) / max(size, 1) + SOFTNESS
    for i in range(0, cells, LANES):
        store(gradients, i, (load(gradients, i) + load(slopes, i) * rate_weight) * load(free, i))
    evidence = total(noise_loss) / (rate_weight * (total(savings) + 1)) - 1
    return min(max(evidence, -MOST_EVIDENCE), MOST_EVIDENCE)


@routine
def move(layer: Any) -> None:
    """Move the free weights by what the optimiser left in `slope`."""
    clean, moves, free = row(layer.clean, 0), row(layer.slope, 0), row(layer.free, 0)
    for i in range(0, layer.weight.rows * layer.weight.stride, LANES):
        store(clean, i, load(clean, i) + load(moves, i) * load(free, i))
