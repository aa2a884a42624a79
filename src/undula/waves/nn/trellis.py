"""How a codec rounds and codes one pass of its entropy model: by trellis-coded quantisation.

A pass's distances from their means become whole *numbers*, in one sequence from the widest scale to
the narrowest. Stored files depend on the figures here, which were fitted to a few photos.
"""

from decimal import Decimal, localcontext
from functools import cache
from typing import NamedTuple

import numpy as np

from undula.kernels import logistic
from undula.waves.nn.entropy_model import LEAST_SCALE
from undula.waves.nn.levels import STEP_BITS

LOG_SCALES, LOG_SCALE_ONE = range(-8 * 32, 8 * 32 + 1), 32
SPACING = 0.7
"""Between the numbers, in steps. A state allows every second one."""
EDGES = (0.64, 1.9, 1.28), (0.25, 1.33, 1.28)
"""In steps, for even and odd states: around zero, the next, and between later ones."""
NARROW_SCALE = 0.2
DEAD_ZONES, CENTROID = (0.28, 0.15), 0.7
"""Well below `NARROW_SCALE`: how much further out the edges around zero lie, and the number 1."""
TABULATED = 18


class Tables(NamedTuple):
    """With a row for each of `LOG_SCALES`, as `kernels.logistic` takes them."""

    edges: np.ndarray
    centres: np.ndarray
    costs: np.ndarray


@cache
def _tables() -> Tables:
    """The first two are the same on any machine. Only encoding needs the costs."""
    with localcontext(prec=20):
        powers = [float((Decimal(n) / LOG_SCALE_ONE).exp()) for n in LOG_SCALES]
    scales = LEAST_SCALE + np.array(powers)[:, None]
    narrow = 1 / (1 + np.square(scales / NARROW_SCALE))
    edges = np.tile(EDGES, (len(scales), 1, 1))
    edges[..., 0] += narrow * DEAD_ZONES
    edges = np.ceil(logistic.UNIT * edges / scales[..., None]).astype(np.int64)
    centres = np.tile(np.arange(-1.0, TABULATED - 1).clip(0), (len(scales), 1))
    centres[:, 2:3] += narrow * CENTROID
    return Tables(edges, centres, logistic.bits(edges, TABULATED) / (STEP_BITS * SPACING**2))


class Trellis:
    """Of a pass with these log scales. All arrays that go in and come out have their shape."""

    def __init__(self, log_scales: np.ndarray) -> None:
        rows = np.nan_to_num(np.rint(log_scales * LOG_SCALE_ONE))
        rows = rows.clip(LOG_SCALES[0], LOG_SCALES[-1]).astype(np.int16)
        # The trellis gains most where numbers that are seldom zero follow each other.
        self.order = np.argsort(-rows.ravel(), kind="stable")
        self.rows, self.tables = rows.astype(np.int64, order="C") - LOG_SCALES.start, _tables()

    def quantise(self, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers, and the parities of their states."""
        values = np.nan_to_num(distances.astype(np.float64) / SPACING)
        values = values.clip(-logistic.FURTHEST, logistic.FURTHEST)
        own = values.take(self.order), self.rows.take(self.order)
        sizes = self._shaped(logistic.quantise(*own, self.tables.centres, self.tables.costs))
        return np.where(values > 0, 1, -1) * sizes.clip(0), sizes & 1

    def code(self, stream: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The numbers that the stream holds: if it is being written, these."""
        numbers = numbers.take(self.order)
        logistic.code_logistic(stream, numbers, self.rows.take(self.order), self.tables.edges)
        return self._shaped(numbers)

    def distances(self, numbers: np.ndarray) -> np.ndarray:
        return SPACING * numbers * np.where(abs(numbers) == 1, self.tables.centres[self.rows, 2], 1)

    def intervals(self, numbers: np.ndarray, parities: np.ndarray) -> np.ndarray:
        """The inner and outer edge of each number's probability, in scales."""
        first, second, stride = np.moveaxis(self.tables.edges[self.rows, parities], -1, 0)
        steps = (abs(numbers) + 1) // 2
        outer = np.where(steps, second + (steps - 1) * stride, first)
        inner = np.where(steps > 1, outer - stride, np.where(steps, first, -first))
        return np.stack([inner, outer]) / logistic.UNIT

    def _shaped(self, ordered: np.ndarray) -> np.ndarray:
        numbers = np.empty_like(self.rows)
        numbers.put(self.order, ordered)
        return numbers
