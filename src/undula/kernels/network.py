"""The FKAN of one tile, and the terms that the kernel and its twin share.

Along each axis the tile's coordinate is an angle t, and the Fourier layer is the paper's equation
3: a sum over axes and harmonics k of a cos(k t) + b sin(k t). Sine layers and a linear one follow.

The weights are one flat array of row-major (inputs, outputs) matrices. First comes one for each
axis, with the rows cos t, sin t, cos 2t, ...; then one for each later layer. From the last axis on,
each has its bias as a further row.

Points come as *rows* x *lanes*: a row gives the angles of the leading axes and a lane those of the
rest. The Fourier layer is a sum over axes, so it runs once a row and once a lane, not once a point.
Scattered points are one row with no axes, and a lane each.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

Array = TypeVar("Array")

ARC = 2.75
"""The angle at a tile's ends. Short of pi, so that the series need not meet itself there."""

# SOAP.
MEAN_DECAY, SQUARE_DECAY = 0.96, 0.95
FRESH_SHARE = 0.15  # Of the newest gradient in a step, beside the mean, as in Nesterov's method.
OBSERVE_EVERY, REFRESH_EVERY = 3, 24  # Steps; both also happen at each power of two.
MEMORY = 0.6  # What a refresh leaves of the covariances.
SHIFT = 3e-5  # Of the trace. It keeps a nearly singular covariance's basis whole in float32.
TINY = 1e-20

# Rounding.
SOFTNESS = 0.5  # In step sizes. A weight's magnitude is its hypotenuse with this, so is smooth.
MOST_EVIDENCE = 10.0  # A bound on one step's very noisy evidence about a step size.
NOISE_ROWS = 4096
_random = np.random.default_rng(0)
NOISE = _random.uniform(-0.5, 0.5, NOISE_ROWS + 2048).astype(np.float32)
NOISE_STARTS = _random.permutation(NOISE_ROWS)
STEP_STRIDE, LAYER_STRIDE = 389, 97
"""A row of weights reads NOISE from the start that its step, layer and number pick."""


@dataclass(frozen=True)
class Network:
    harmonics: tuple[int, ...]
    """For each axis."""
    widths: tuple[int, ...]
    """Of each sine layer. With none, the tile is a constant: its bias alone."""
    components: int

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        if not self.widths:
            return [(1, self.components)]
        *leading, last = (2 * count for count in self.harmonics)
        fourier = [(rows, self.widths[0]) for rows in (*leading, last + 1)]
        outputs = (*self.widths[1:], self.components)
        return fourier + [(i + 1, o) for i, o in zip(self.widths, outputs, strict=True)]

    @cached_property
    def size(self) -> int:
        return sum(rows * columns for rows, columns in self.shapes)

    @cached_property
    def groups(self) -> list[int]:
        """The lengths of the runs of weights that are rounded alike: each matrix, then the bias."""
        *others, last = (rows * columns for rows, columns in self.shapes)
        return [*others, last - self.components, self.components]

    @cached_property
    def columns(self) -> list[int]:
        """Of each group, as a matrix."""
        return [*(columns for _, columns in self.shapes), self.components]

    def matrices(self, weights: Array) -> list[Array]:
        """Views of the flat weights, an array or a tensor, as this network's matrices."""
        views, start = [], 0
        for rows, columns in self.shapes:
            views.append(weights[start : start + rows * columns].reshape(rows, columns))  # type: ignore[index]
            start += rows * columns
        return views


class Points(NamedTuple):
    rows: np.ndarray
    """float32 (leading axes, rows): angles."""
    lanes: np.ndarray
    """float32 (other axes, lanes): angles."""

    @classmethod
    def scattered(cls, angles: np.ndarray) -> "Points":
        return cls(np.empty((0, 1), np.float32), np.ascontiguousarray(angles, np.float32))


class TrainingSet(NamedTuple):
    """What a tile is trained on, and in which order."""

    points: Points
    targets: np.ndarray
    """float32 (rows, lanes, components + 1): each point's values, then its weight in the loss."""
    row_batches: np.ndarray
    """int32 (batches, rows in a batch). Steps take the batches in turn, and start over."""
    lane_batches: np.ndarray
    """int32 (batches, lanes in a batch), a multiple of 16 wide."""


class Rounding(NamedTuple):
    """Training towards weights that are whole multiples of one *step size* for each matrix.

    At first uniform noise stands in for rounding, and the loss gains a Laplace code's length: the
    rate weight, times a matrix's size, times the logarithm of its mean magnitude in step sizes. The
    step sizes learn too. Then they are fixed, and weights freeze on the nearest multiple, the
    closest first, while the others make up for them.
    """

    step_sizes: np.ndarray
    """float64, for each matrix. They change in place."""
    widest: np.ndarray
    units: np.ndarray
    """float32: what is rounded is a weight times its unit. With a zero, it is left alone."""
    rate_weights: np.ndarray
    """At each step."""
    step_size_rates: np.ndarray
    """At each step. Zero once the step sizes are fixed."""
    radii: np.ndarray
    """At each step, in step sizes: a weight this near a multiple freezes."""


def snap(step_size: Any) -> Any:
    """The nearest of ... 1, 1.5, 2, 3, 4 ..., whose multiples are exact in floating point."""
    octaves = np.rint(2 * np.log2(step_size)) / 2
    return 2.0 ** np.floor(octaves) * (1 + octaves - np.floor(octaves))


class Job(NamedTuple):
    """One run of training. The optimiser starts afresh, and `weights` change in place."""

    network: Network
    weights: np.ndarray
    training_set: TrainingSet
    gains: np.ndarray
    """float32 (axes, harmonics): factors on the basis, which set how fast each harmonic learns."""
    rates: np.ndarray
    """The learning rate at each step."""
    layer_rates: np.ndarray
    """A factor on it for each matrix."""
    rounding: Rounding | None = None
