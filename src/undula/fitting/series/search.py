"""Choosing a series' layout from an excerpt (components, *axes) of the signal."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from undula.fields.series.layout import (
    AXES,
    LONGEST,
    MOST_ORDER,
    MOST_SLOPE,
    STEEPEST,
    Layout,
)
from undula.fields.series.transform import transform
from undula.fitting.series.partition import KNEE, costs, halving_gain

LENGTHS = (1, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512, 1024, 2048, 4096)
LINE_VALUES = 1 << 14
"""That are enough to compare the lengths along one axis."""
MOST_BLOCK, MOST_ROOT_VALUES = 1 << 16, 1 << 20
SHARP_ROOTS = {2: 64, 3: 32, 4: 16}
"""By the number of axes."""
HOPELESS, NARROW = 1.3, 8192
"""Halving is not tried if equal sharp blocks cost so many times what smooth ones do, nor with three
or more axes if the best smooth blocks have more samples than this."""
SHARP_ALLOWANCE = 1.06
"""By how much the costs overstate a sharp series' bytes."""


def coefficients_of(
    excerpt: np.ndarray,
    lengths: Sequence[int],
    windows: Sequence[int] | None,
    orders: Sequence[int] | None = None,
) -> np.ndarray:
    """In the samples' places, with no root halved."""
    layout = Layout.of(excerpt.shape[1:], lengths, windows, orders)
    values, blocks = excerpt.reshape(-1, *layout.extent(0)).copy(), layout.roots(0)
    blocks[:, AXES:] = np.minimum(blocks[:, AXES:], layout.extent(0) - blocks[:, :AXES])
    return transform(values, layout, 0, blocks, "analysis").reshape(excerpt.shape)


def usual_layout(shape: Sequence[int], components: int) -> tuple[list[int], list[int]]:
    """Lengths and windows to start from."""
    usual = {1: 256, 4: 8}.get(sum(size > 1 for size in shape), 16)
    lengths = [min(size, usual) for size in shape]
    while math.prod(lengths) * components > MOST_ROOT_VALUES:
        lengths[lengths.index(max(lengths))] //= 2
    return lengths, [STEEPEST // 2] * len(shape)


def choose_layout(
    excerpt: np.ndarray, step: float, components: int, longest: int, portable: bool
) -> Layout:
    """For a signal of so many components. A `portable` one has the same bits on every machine."""
    shape, most = excerpt.shape[1:], min(MOST_BLOCK, MOST_ROOT_VALUES // components)
    (lengths, windows), frequencies = usual_layout(shape, components), [1.0] * len(shape)
    orders = [1] * len(shape)
    axes = [axis for axis in np.argsort(shape, kind="stable").tolist() if shape[axis] > 1]
    for axis in axes:
        room = most * lengths[axis] // math.prod(lengths)
        room = min(room, LONGEST if portable or len(axes) > 1 else longest)
        others = coefficients_of(
            excerpt, [*lengths[:axis], 1, *lengths[axis + 1 :]], windows, orders
        )
        found = _best_along(np.moveaxis(others, 1 + axis, -1), step, lengths[axis], room, portable)
        lengths[axis], windows[axis], orders[axis], frequencies[axis] = found
    slopes = tuple(round(MOST_SLOPE * min(frequencies) / mean) for mean in frequencies)
    smooth = replace(Layout.of(shape, lengths, windows, orders), slopes=slopes)

    root = SHARP_ROOTS.get(len(axes), 0)
    roots = [min(root, max(1 << (size - 1).bit_length(), 4)) if size > 1 else 1 for size in shape]
    if not root or math.prod(roots) > most or (len(axes) > 2 and math.prod(lengths) > NARROW):
        return smooth
    sharp, equal = Layout.of(shape, roots), np.minimum(roots, 16).tolist()
    ratio = _cost(coefficients_of(excerpt, equal, None), step).sum() + 1e-9
    ratio /= _cost(coefficients_of(excerpt, lengths, windows, orders), step).sum() + 1e-9
    if ratio < HOPELESS:
        halvings = tuple(sharp.four([(length // 32).bit_length() for length in roots], 0).tolist())
        ratio *= halving_gain(excerpt.reshape(-1, *sharp.extent(0)), sharp, step, halvings)
    return sharp if ratio < SHARP_ALLOWANCE else smooth


def _cost(coefficients: np.ndarray, step: float) -> np.ndarray:
    return costs(np.multiply(coefficients, 1 / (KNEE * step), dtype=np.float32))


def _best_along(
    lines: np.ndarray, step: float, length: int, room: int, portable: bool
) -> tuple[int, int, int, float]:
    """The length, window and order for lines (..., samples), and where their bits lie."""
    size = min(lines.shape[-1], 16 * room)
    lines = lines[..., : lines.shape[-1] // size * size].reshape(*lines.shape[:-1], -1, size)
    # Lines are drawn by their likely cost, since a few may hold nearly all of it.
    odds = np.log1p(np.einsum("...i,...i", lines, lines).ravel() / size / (KNEE * step) ** 2) + 1e-9
    count = max(LINE_VALUES // size, 4)
    drawn = odds.cumsum().searchsorted((np.arange(count) + 0.5) / count * odds.sum())
    drawn, repeats = np.unique(drawn, return_counts=True)
    weights, picked = repeats / odds[drawn], lines[np.unravel_index(drawn, lines.shape[:-1])]

    @cache
    def spent(length: int, window: int, order: int) -> np.ndarray:
        order = order if length <= LONGEST else 1
        return weights @ _cost(coefficients_of(picked, [length], [window], [order]), step)

    lengths = [n for n in LENGTHS if n < size and n <= room] + [size] * (size <= room) or [1]
    window, order, orders = (
        STEEPEST // 2,
        1,
        [1] if portable else range(1, MOST_ORDER + 1),
    )
    for again in (False, True):
        length = _descend(lengths, length, lambda n: spent(n, window, order).sum())  # noqa: B023
        length = min(length, lengths[0], lengths[-1], key=lambda n: spent(n, window, order).sum())
        window = _descend(range(STEEPEST + 1), window, lambda n: spent(length, n, order).sum())  # noqa: B023
        # A higher order takes time to open, so it must gain a little.
        order = _descend(orders, order, lambda n: spent(length, window, n).sum() * 1.005**n)  # noqa: B023
        if again or order == 1:
            break
    edges, bits = Layout.of([size], [length], [window]).edges[0], spent(length, window, order)
    frequencies = (np.arange(size) - edges[:-1].repeat(np.diff(edges)) + 0.5) / length
    return (
        length,
        window,
        order if length <= LONGEST else 1,
        float((bits @ frequencies + 1e-9) / (bits.sum() + 2e-9)),
    )


def _descend(options: Sequence[int], start: int, cost: Callable[[int], float]) -> int:
    """The nearest local minimum."""
    at, best = -1, min(range(len(options)), key=lambda n: abs(options[n] - start))
    while best != at:
        at, near = best, [n for n in (best, best + 1, best - 1) if 0 <= n < len(options)]
        best = min(near, key=lambda n: cost(options[n]))
    return options[at]
