"""A shape's distances on small lattices, without work where its tiles are constant.

Unlike an image, a shape is never filtered when it is sampled coarsely: its surface stays in place.
"""

import itertools
from collections.abc import Sequence
from functools import reduce

import numpy as np

from undula.fields.frame import Frame
from undula.fields.networks import Networks

Lines = Sequence[np.ndarray]
"""Ascending index coordinates along each axis. The lattice is their product."""


class Sampler:
    """Several threads may use one at once."""

    def __init__(self, frame: Frame, model: Networks) -> None:
        self._tiling, self._values = model.tiling, model.on_lattice
        self._offset, self._scale = float(frame.offset[0]), float(frame.scale[0])
        self._constants = model.constants()
        """Each tile's output, or NaN if it varies."""

    def state(self, lines: Lines) -> bool | None:
        """Whether the lattice is all inside or all outside, if constant tiles alone show it."""
        tiles = tuple(map(self._tiles, range(3), lines))
        distances = self._offset + self._scale * self._constants[tiles]
        if (distances < 0).all():
            return False
        within = all(depths.min() > 0 for depths in map(self._depths, range(3), lines))
        return True if within and (distances > 0).all() else None

    def distances(self, lines: Lines) -> np.ndarray:
        """float32, of the lattice's shape. The field's box closes a shape that reaches it."""
        out = np.zeros([len(line) for line in lines], np.float32)
        for parts in itertools.product(*map(self._parts, range(3), lines)):
            place, cut, local, fades = zip(*parts, strict=True)
            values = self._constants[place].astype(np.float32)
            if np.isnan(values):
                values = self._values(int(np.dot(place, self._tiling.strides)), local)[..., 0]
            out[cut] += values * reduce(np.multiply.outer, fades)
        depths = reduce(np.minimum.outer, map(self._depths, range(3), lines))
        return np.minimum(self._offset + self._scale * out, depths)

    def _depths(self, axis: int, line: np.ndarray) -> np.ndarray:
        return np.minimum(line + 0.5, self._tiling.shape[axis] - 0.5 - line).astype(np.float32)

    def _tiles(self, axis: int, line: np.ndarray) -> slice:
        found = self._tiling.along(axis, line[[0, -1]].clip(-0.5, self._tiling.shape[axis] - 0.5))
        return slice(found[0][0], found[-1][0] + 1)

    def _parts(
        self, axis: int, line: np.ndarray
    ) -> list[tuple[int, slice, np.ndarray, np.ndarray]]:
        """Along an axis, each tile's place, its stretch of the line, its coordinates and fades."""
        line, parts = line.clip(-0.5, self._tiling.shape[axis] - 0.5), []
        for place, cut in self._tiling.along(axis, line):
            span, at = self._tiling.spans[axis][place], line[cut]
            parts.append((place, cut, span.local(at), span.fade(at).astype(np.float32)))
        return parts
