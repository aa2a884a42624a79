"""A shape's distances on small lattices, without work where its tiles are constant.

Unlike an image, a shape is never filtered when it is sampled coarsely: its surface stays in place.
"""

import itertools
from collections.abc import Sequence
from functools import reduce

import numpy as np

from undula.fields.field import Field
from undula.fields.frame import Frame
from undula.fields.tiled import TiledField

Lines = Sequence[np.ndarray]
"""Ascending index coordinates along each axis. The lattice is their product."""


class Sampler:
    """Several threads may use one at once."""

    def __init__(self, frame: Frame, inner: Field) -> None:
        self._tiling, self._values = inner.tiling, inner.tile_values()
        self._offset, self._scale = float(frame.offset[0]), float(frame.scale[0])
        self._reaches = [np.array([(s.low, s.high) for s in axis]).T for axis in inner.tiling.spans]
        constants = np.full(len(inner.tiling), np.nan)
        if isinstance(inner, TiledField):
            sizes = np.array([network.size for network in inner.networks])
            constants[sizes == 1] = inner.weights.numpy(force=True)[sizes.cumsum()[sizes == 1] - 1]
        self._constants = constants.reshape(inner.tiling.counts)
        """Each tile's output, or NaN if it varies."""

    def state(self, lines: Lines) -> bool | None:
        """Whether the lattice is all inside or all outside, if constant tiles alone show it."""
        tiles = tuple(slice(r.start, r.stop) for r in map(self._tiles, range(3), lines))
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

    def _tiles(self, axis: int, line: np.ndarray) -> range:
        lows, highs = self._reaches[axis]
        return range(highs[:-1].searchsorted(line[0], "right"), lows[1:].searchsorted(line[-1]) + 1)

    def _parts(
        self, axis: int, line: np.ndarray
    ) -> list[tuple[int, slice, np.ndarray, np.ndarray]]:
        """Along an axis, each tile's place, its stretch of the line, its coordinates and fades."""
        line, parts = line.clip(-0.5, self._tiling.shape[axis] - 0.5), []
        for place in self._tiles(axis, line):
            span = self._tiling.spans[axis][place]
            cut = slice(line.searchsorted(span.low), line.searchsorted(span.high, "right"))
            if len(at := line[cut]):
                parts.append((place, cut, span.local(at), span.fade(at).astype(np.float32)))
        return parts
