"""A shape's distances on small lattices, without work where its tiles are constant.

Unlike an image, a shape is never filtered when it is sampled coarsely: its surface stays in place.
"""

import itertools
from collections.abc import Sequence
from functools import reduce

import numpy as np

from undula.fields.frame import Frame
from undula.fields.networks import Networks
from undula.fields.pyramid import PADDING, Pyramid

Lines = Sequence[np.ndarray]
"""Ascending index coordinates along each axis. The lattice is their product."""
SIDE = 64
"""Of the blocks that are tested for inside. On smaller ones, Python takes most of the time."""


class Sampler:
    """Several threads may use one at once."""

    def __init__(self, frame: Frame, model: Networks | Pyramid) -> None:
        self._shape = frame.description.shape
        self._model = _Tiles(frame, model) if isinstance(model, Networks) else model.bricks
        self._shift = 0 if isinstance(model, Networks) else PADDING

    def state(self, lines: Lines) -> bool | None:
        """Whether the lattice is all inside or all outside, if constant parts alone show it."""
        sign = self._model.sign_within(self._clipped(lines))
        within = all(depths.min() > 0 for depths in self._depths(lines))
        return False if sign < 0 else True if sign and within else None

    def distances(self, lines: Lines) -> np.ndarray:
        """float32, of the lattice's shape. The field's box closes a shape that reaches it."""
        values, depths = self._model.on_lattice(self._clipped(lines)), self._depths(lines)
        return np.minimum(values, reduce(np.minimum.outer, depths), out=values)

    def _clipped(self, lines: Lines) -> Lines:
        return [
            x.clip(-0.5, n - 0.5) + self._shift for x, n in zip(lines, self._shape, strict=True)
        ]

    def _depths(self, lines: Lines) -> Lines:
        along = zip(lines, self._shape, strict=True)
        return [np.minimum(x + 0.5, n - 0.5 - x).astype(np.float32) for x, n in along]


class _Tiles:
    def __init__(self, frame: Frame, model: Networks) -> None:
        self._tiling, self._values = model.tiling, model.on_lattice
        self._offset, self._scale = float(frame.offset[0]), float(frame.scale[0])
        self._constants = model.constants()
        """Each tile's output, or NaN if it varies."""

    def sign_within(self, lines: Lines) -> int:
        found = (self._tiling.along(axis, line[[0, -1]]) for axis, line in enumerate(lines))
        tiles = tuple(slice(places[0][0], places[-1][0] + 1) for places in found)
        distances = self._offset + self._scale * self._constants[tiles]
        return int((distances > 0).all()) - int((distances < 0).all())

    def on_lattice(self, lines: Lines) -> np.ndarray:
        out = np.zeros([len(line) for line in lines], np.float32)
        for parts in itertools.product(*map(self._parts, range(3), lines)):
            place, cut, local, fades = zip(*parts, strict=True)
            values = self._constants[place].astype(np.float32)
            if np.isnan(values):
                values = self._values(int(np.dot(place, self._tiling.strides)), local)[..., 0]
            out[cut] += values * reduce(np.multiply.outer, fades)
        return self._offset + self._scale * out

    def _parts(
        self, axis: int, line: np.ndarray
    ) -> list[tuple[int, slice, np.ndarray, np.ndarray]]:
        """Along an axis, each tile's place, its stretch of the line, its coordinates and fades."""
        parts = []
        for place, cut in self._tiling.along(axis, line):
            span, at = self._tiling.spans[axis][place], line[cut]
            parts.append((place, cut, span.local(at), span.fade(at).astype(np.float32)))
        return parts
