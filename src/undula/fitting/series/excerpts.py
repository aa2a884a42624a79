"""A look at parts of a signal, from which its series' basis and first step sizes follow."""

import math
from dataclasses import replace

import numpy as np

from undula.fields.series.layout import AXES, Layout
from undula.fields.series.model import mixed
from undula.fitting.series.search import choose_layout, coefficients_of, usual_layout
from undula.signals.windows import Block, Samples

WHOLE_VALUES, EXCERPTS, EXCERPT_VALUES = 1 << 20, 4, 1 << 17
"""A signal of more values is seen through so many excerpts of this size."""
MOST_MIXED, LEAST_MIXING_GAIN = 16, 1.5
"""Components are turned to their principal axes if they are few, and that gains so many dB."""
DEAD_ZONE, ERROR, TERM_BITS = 1.15, 0.3, 3.6
"""In steps, about the least coefficient that is kept and the squared error of those that are; and
about the bits of the least."""
STEPS = np.geomspace(2.0**-44, 2.0**12, 225)


def boxes_in(shape: tuple[int, ...], whole: int, each: int) -> list[Block]:
    """All of (*axes, components) if it has few values, and else boxes from all over it."""
    *sizes, components = shape
    sides, rng = list(sizes), np.random.default_rng(0)
    while math.prod(shape) > whole and math.prod(sides) * components > each and max(sides) > 1:
        sides[sides.index(max(sides))] = (max(sides) + 1) // 2
    count = EXCERPTS if sides != sizes else 1
    shares = (rng.permuted(np.tile(np.arange(count), (len(sides), 1)), axis=1).T + 0.5) / count
    corners = (shares * np.subtract(sizes, sides)).astype(int)
    return [tuple(map(slice, corner.tolist(), (corner + sides).tolist())) for corner in corners]


class Excerpts:
    def __init__(self, targets: Samples) -> None:
        *self.shape, self.components = targets.shape
        parts = [targets[box] for box in boxes_in(targets.shape, WHOLE_VALUES, EXCERPT_VALUES)]
        self.values = np.array(np.moveaxis(np.asarray(parts), -1, 0), float, order="C")
        """(components, excerpts, *axes), less the means."""
        lines = self.values.reshape(self.components, -1)
        self.means = np.median(lines[:, :: lines.shape[1] >> 11 | 1], 1).astype(np.float32)
        lines -= self.means[:, None]
        self.mixing = _principal_axes(lines)
        planes = mixed(self.values, None if self.mixing is None else self.mixing.T)
        # The shortest axes beyond a chunk's four are not transformed.
        self._axes = sorted(np.argsort(self.shape, kind="stable")[-AXES:].tolist())
        planes = np.moveaxis(planes, [2 + n for n in self._axes], range(-len(self._axes), 0))
        self._planes = planes.reshape(-1, *planes.shape[-len(self._axes) :])
        self._tabulate(*usual_layout(self._planes.shape[1:], self.components))

    def _tabulate(self, lengths: list[int], windows: list[int]) -> None:
        """Each component's mean squared error and bits a value at each of STEPS."""
        sizes = coefficients_of(self._planes, lengths, windows).reshape(self.components, -1)
        count = sizes.shape[1]
        if count > (
            most := 1 << 13
        ):  # The largest are too rare to sample, and may be all that count.
            least = np.abs(sizes[:, np.random.default_rng(0).integers(count, size=most)])
            least.sort()
            rare = [
                own[own > floor] for own, floor in zip(np.abs(sizes), least[:, -64], strict=True)
            ]
            tables = [
                _table(a[:-63], (count - len(b)) / (most - 63)) + _table(b, 1)
                for a, b in zip(least, rare, strict=True)
            ]
        else:
            tables = [_table(own, 1) for own in np.abs(sizes)]
        self._errors, self._bits = np.swapaxes(tables, 0, 1) / count

    def steps_for_error(self, allowed: float, apart: bool) -> np.ndarray:
        """That leave this mean squared error: one for all components, or one each."""
        errors = self._errors if apart else self._errors.mean(0, keepdims=True)
        errors = np.log(np.maximum.accumulate(errors, 1) + 1e-90 * STEPS)
        wanted = np.minimum(math.log(allowed), errors[:, -1] - 0.1)
        return np.exp(
            [np.interp(w, own, np.log(STEPS)) for w, own in zip(wanted, errors, strict=True)]
        )

    def step_for_bytes(self, count: float) -> np.ndarray:
        sizes = self._bits.sum(0) * math.prod(self.shape) / 8 + 1e-20 / STEPS
        return np.exp([np.interp(-math.log(count), -np.log(sizes), np.log(STEPS))])

    def layout(self, step: float, longest: int, portable: bool) -> Layout:
        return self._whole(choose_layout(self._planes, step, self.components, longest, portable))

    def plain_layout(self) -> Layout:
        shape = self._planes.shape[1:]
        return self._whole(Layout.of(shape, *usual_layout(shape, self.components)))

    def _whole(self, found: Layout) -> Layout:
        """From an excerpt's layout to the signal's."""
        table = np.tile([[1], [0], [1], [0]], len(self.shape))
        table[:, self._axes] = found.lengths, found.windows, found.orders, found.slopes
        lengths, windows, orders, slopes = table.tolist()
        layout = Layout.of(
            self.shape, lengths, None if found.sharp else windows, orders, self.components
        )
        return replace(layout, slopes=tuple(slopes))


def _table(sizes: np.ndarray, weight: float) -> np.ndarray:
    """The squared error and the bits (2, STEPS) of coefficients that each stand for `weight`."""
    sizes = np.sort(sizes)
    ends = sizes.searchsorted(DEAD_ZONE * STEPS)
    squares, digits = (np.r_[0, part.cumsum()] for part in (sizes**2, np.log2(sizes + 1e-30)))
    kept = len(sizes) - ends
    bits = digits[-1] - digits[ends] + kept * (TERM_BITS - np.log2(DEAD_ZONE * STEPS))
    return weight * np.array([squares[ends] + kept * ERROR * STEPS**2, bits])


def _principal_axes(lines: np.ndarray) -> np.ndarray | None:
    """Of the differences between neighbours, strongest first."""
    if not 1 < len(lines) <= MOST_MIXED:
        return None
    stride = lines.shape[1] >> 15 | 1
    changes = lines[:, 1::stride] - lines[:, :-1:stride]
    covariance = changes @ changes.T
    covariance += np.eye(len(lines)) * (1e-3 * covariance.trace() + 1e-30)
    energies, axes = np.linalg.eigh(covariance)
    if 10 * np.log10(covariance.diagonal() / energies).mean() < LEAST_MIXING_GAIN:
        return None
    return np.ascontiguousarray((axes * np.copysign(1, axes.sum(0))).T[::-1], np.float32)
