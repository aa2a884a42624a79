"""Fitting a shape's pyramid: nothing is trained, and the fit is a search for its step."""

import math
import time
from collections.abc import Callable

from undula.config import FitOptions
from undula.fields.pyramid import Pyramid
from undula.fields.shape import ShapeField
from undula.fitting.driver import Progress, Status
from undula.fitting.shapes.encoder import Encoder
from undula.fitting.sizing import LEAST_SHARE, check_size, file_size
from undula.geometry.narrow_band import CELLS_PER_AREA
from undula.roots import secant

DEFAULT_STEP = 0.2
"""The largest under the default goal: it keeps faces smooth and edges sharp on bulky shapes."""
STEP_PER_OFFSET = 7.3
"""On a scanned surface: the step that leaves it one cell off, on average."""
SLACK = -math.log(LEAST_SHARE)


class PyramidFit:
    """The smallest pyramid that meets the goal, or else the best that has the size."""

    rounded, epochs = True, 0.0

    def __init__(
        self,
        encoder: Encoder,
        shape: Callable[[Pyramid], ShapeField],
        options: FitOptions,
        goal: float | None,
        scores: Callable[[ShapeField], dict[str, float]],
    ) -> None:
        self._encoder, self._shape, self._options = encoder, shape, options
        self._goal, self._scores, self._tries = goal, scores, 0
        self._coarsest = max(encoder.voxels.shape) / 16
        self._best = self._least()
        check_size(file_size(self._best, options), options)
        self.start = time.perf_counter()

    def _least(self) -> ShapeField:
        return self._shape(self._encoder.encode(self._coarsest))

    def field(self) -> ShapeField:
        return self._best

    def run(self, progress: Progress) -> None:
        encoder, size, self._progress = self._encoder, self._options.size, progress
        area = len(encoder.band.cells) / CELLS_PER_AREA
        if self._goal:
            self._reach(self._goal)
        if size and (not self._goal or file_size(self._best, self._options) > size):
            self._best = self._least() if self._goal else self._best
            header = file_size(self._best, self._options)

            def excess(fineness: float) -> float:
                field = self._shape(model := encoder.encode(fineness))
                if (taken := file_size(field, self._options)) <= size:
                    self._best = field
                self._report(1 - encoder.miss(model))
                return (taken - header) / max(size - header, 1)

            first = 0.033 * area / max(size - header, 1)
            secant(excess, first, (1e-3, self._coarsest), -0.9, SLACK)
        progress(
            Status(1, time.perf_counter() - self.start, 0, iou=self._scores(self._best)["iou"])
        )

    def _reach(self, goal: float) -> None:
        encoder, allowed, met = self._encoder, 1 - goal + 1e-12, False

        def excess(fineness: float) -> float:
            nonlocal met
            model = encoder.encode(fineness)
            field, miss = self._shape(model), encoder.miss(model)
            between = min(
                encoder.miss_between_cells(model) / allowed, fineness / encoder.least_step
            )
            if max(miss / allowed, between) <= 1:
                miss = 1 - min(self._scores(field).values())
            if (found := max(miss / allowed, between)) <= 1 or not met:
                self._best, met = field, found <= 1
            self._report(1 - miss)
            return found

        if goal < 1:
            most = DEFAULT_STEP if self._options.default_goal else self._coarsest
            first = max(STEP_PER_OFFSET * encoder.depth * allowed, encoder.least_step)
            secant(excess, first, (1e-3, most), 0.75, SLACK)
        if not met:
            excess(0)

    def _report(self, iou: float) -> None:
        self._tries += 1
        seconds = time.perf_counter() - self.start
        self._progress(Status(1 - 0.6**self._tries, seconds, 0, iou=max(iou, 0)))
