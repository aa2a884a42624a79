"""A label map as a field. Between two labels there is no third, so it takes the nearest sample."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from undula.fields.field import Field, Frame
from undula.fields.tiling import Tiling
from undula.signals import Description, Grid
from undula.signals.windows import Block, Windowed
from undula.storage.container import Container


class LabelField(Field):
    kind = "labels"

    def __init__(self, description: Description, labels: np.ndarray, choices: np.ndarray) -> None:
        """`choices` (*axes) are uint8 places in `labels`, which have the source's dtype."""
        super().__init__(Frame(description, np.zeros(1), np.ones(1)), Tiling.whole(choices.shape))
        self.labels, self.choices = labels, choices
        self.values = nn.Parameter(torch.tensor(labels.astype(np.float32)), requires_grad=False)

    @property
    def model_size(self) -> int:
        """The labels, and a length and a choice for each run of equal samples."""
        flat = self.choices.ravel()
        return len(self.labels) + 2 * (1 + int(np.count_nonzero(flat[1:] != flat[:-1])))

    def tiles_at(self, tiles: Sequence[int], local: Sequence[Tensor]) -> Iterable[Tensor]:
        (points,) = local
        along = zip(self.tiling[0], points.numpy(force=True).astype(float).T, strict=True)
        at = tuple(self._nearest(n, span.position(x)) for n, (span, x) in enumerate(along))
        found = points.new_tensor(self.labels[self.choices[at]].astype(np.float64))
        yield found[:, None] + 0 * points[:, :1]  # The zero keeps derivatives defined.

    def windows(self, grid: Grid, threads: int | None = None) -> Windowed:
        def read(block: Block) -> np.ndarray:
            lines = (self._nearest(n, grid.positions(n, cut)) for n, cut in enumerate(block))
            return self.labels[self.choices[np.ix_(*lines)]][..., None]

        return self._windowed(grid, read)

    def _nearest(self, axis: int, positions: np.ndarray) -> np.ndarray:
        last = self.choices.shape[axis] - 1
        return np.floor(np.nan_to_num(positions) + 0.5).clip(0, last).astype(np.intp)

    def contents(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {}, {"labels": self.labels, "choices": self.choices}

    @classmethod
    def from_contents(
        cls, frame: Frame, tiling: Tiling, container: Container, wanted: np.ndarray | None
    ) -> Self:
        description = frame.description
        labels, choices = container.arrays["labels"], container.arrays["choices"]
        if (
            (labels.ndim, labels.dtype, description.components) != (1, description.dtype, 1)
            or (choices.shape, choices.dtype) != (description.shape, np.uint8)
            or choices.max() >= len(labels)
        ):
            raise ValueError("its labels do not match its samples")
        return cls(description, labels, choices)
