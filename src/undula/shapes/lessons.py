"""What a shape's tile is taught, and how its errors are counted.

Only the zero of the distance decides the shape. So most of a lesson lies on the surface and in the
cells next to it, and farther out an error matters only in proportion to the distance. The kernel
knows squared errors alone: cells that a tile got wrong come back more often in its next lesson.
"""

import os
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from undula.fields.tiled import on_lattice
from undula.fields.tiling import Span, Tiling
from undula.fitting.ladder import grow
from undula.fitting.lessons import scattered_lesson
from undula.fitting.tiles import Attempt, Tile, prepare
from undula.kernels import fused
from undula.kernels.network import ARC, Network, Points
from undula.shapes.shell import Shell
from undula.shapes.voxels import Voxels

P = dict(
    gap=0.03, near=0.1, floor=0.02, far=0.1, boost=3, push=0.03, close=1.0, feet=1.0, cellw=1.0, farn=0.25, cw=1.0, init=0.3, tilt=1, lr=1, flr=1, late=1, bias=0
)
DEEP = 4.0
"""The distance that a tile with no surface holds."""
CELLS_PER_AREA = 1.7
"""Cells of the shell for each unit of surface, averaged over its directions."""
STRAY_COST = 10
"""Of a wrong cell away from the surface, which shows as a speck or a bubble."""


class Patch(NamedTuple):
    """A tile's part of the shell, and the points that it gets wrong without being near it."""

    members: np.ndarray
    area: float


def reach_of(spans: tuple[Span, ...], margin: int = 0) -> tuple[list[int], list[int]]:
    """The first cell that a tile reaches, and the first beyond."""
    return [s.samples.start - margin for s in spans], [s.samples.stop + margin for s in spans]


def find_patches(tiling: Tiling, cells: np.ndarray) -> dict[int, np.ndarray]:
    """For each tile that reaches cells of the shell, their numbers."""
    tiles, members = np.zeros(len(cells), np.int32), np.arange(len(cells), dtype=np.int32)
    for axis, (spans, stride) in enumerate(zip(tiling.spans, tiling.strides, strict=True)):
        line, at = np.arange(tiling.shape[axis]), cells[members, axis]
        first = np.searchsorted([span.high for span in spans], line, "right")[at]
        last = np.searchsorted([span.low for span in spans], line)[at] - 1
        shared = last > first
        members = np.concatenate([members, members[shared]])
        tiles = np.concatenate([tiles + first * stride, (tiles + last * stride)[shared]])
    order = tiles.argsort(kind="stable")
    numbers, starts = np.unique(tiles[order], return_index=True)
    return dict(zip(numbers.tolist(), np.split(members[order], starts[1:]), strict=True))


class ShapeSource:
    """The tiles of a shape. A tile's error is the volume that it misplaces, in cells."""

    def __init__(self, voxels: Voxels, shell: Shell, tiling: Tiling) -> None:
        self.voxels, self.shell, self.tiling = voxels, shell, tiling
        self.patches = find_patches(tiling, shell.cells)
        thinned = np.random.default_rng(0).random(len(shell.cells)) < max(0.15, 5e3 / len(shell.cells))
        self._surface = KDTree((shell.cells if shell.feet is None else shell.feet)[thinned], 32, balanced_tree=False)
        self._lapses = np.zeros((len(tiling), 0))
        self._memory: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        self.wrong: dict[int, float] = {}

    def constant(self, index: int, network: Network) -> Tile:
        low, high = reach_of(self.tiling[index])
        if index in self.patches:
            cells = self.voxels.window(low, high)
            inside, error = cells.mean() > 0.5, float(STRAY_COST * cells.size)
        else:
            inside, error = self.voxels.at(np.array([low]))[0], 0.0
        return Tile(network, np.array([DEEP if inside else -DEEP], np.float32), error)

    def attempt(
        self, index: int, tile: Tile, network: Network, steps: int, rng: np.random.Generator
    ) -> Attempt:
        spans, members = self.tiling[index], self.patches[index]
        low, high = reach_of(spans)
        truth = self.voxels.window(low, high)
        cells, distances = self.shell.cells[members], self.shell.distances[members]
        feet = cells[:0] if self.shell.feet is None else self.shell.feet[members]
        in_window = tuple((cells - low).T)
        lines = [np.array(span.samples, float) for span in spans]
        local = [span.local(x) for span, x in zip(spans, lines, strict=True)]
        shares = reduce(np.multiply.outer, [s.fade(x).astype(np.float32) for s, x in zip(spans, lines, strict=True)])
        costs = STRAY_COST * np.sqrt(shares)
        costs[in_window] = shares[in_window]

        def angles(points: np.ndarray) -> np.ndarray:
            return np.array([ARC * s.local(x) for s, x in zip(spans, points.T, strict=True)], np.float32)

        foot_points = Points.scattered(angles(feet))

        def measure(network: Network, weights: np.ndarray) -> float:
            wrong = (on_lattice(network, weights, local)[..., 0] > 0) != truth
            error = float(costs[wrong].sum())
            if len(feet):
                offsets = np.abs(fused.evaluate(network, weights, foot_points)[0, :, 0])
                error = (error + float(offsets @ shares[in_window]) / CELLS_PER_AREA) / 2
            return error

        count = int(P["farn"] * 2 * len(cells)) + 200
        far = np.stack([rng.integers(a, b, count) for a, b in zip(low, high, strict=True)], 1)
        lapses, strays = self._memory.get(index, (np.zeros(len(cells), np.float32), far[:0]))
        signs = np.sign(distances)
        if tile.network.widths:
            values = on_lattice(tile.network, tile.weights, local)[..., 0]
            lapses = lapses + (signs * values[in_window] < P["gap"] * 0.2)
            doubtful = np.where(truth, values, -values) < 0.25
            doubtful[in_window] = False
            found = np.argwhere(doubtful)
            strays = np.concatenate([strays, low + rng.permutation(found)[: count // 4]])
        self._memory[index] = lapses, strays
        far = np.concatenate([far, strays])
        far_signs = np.where(truth[tuple((far - low).T)], 1, -1)
        far_distances = self._surface.query(far, eps=0.2)[0]
        far_distances = np.sqrt(np.maximum(far_distances**2 - 1, 0.5))
        on_shell = np.zeros(truth.shape, bool)
        on_shell[in_window] = True
        far_weights = P["far"] / far_distances**2 * ~on_shell[tuple((far - low).T)]
        far_weights[count:] *= 10

        sizes = np.abs(distances)
        near = P["near"] if len(feet) else 0.3
        cell_weights = P["cellw"] * (P["floor"] + 1 / (1 + (sizes / near) ** 2)) + P["boost"] * lapses
        cell_targets = signs * np.maximum(sizes, P["gap"] + P["push"] * lapses)
        points = np.concatenate([cells, feet, far])
        targets = np.concatenate([cell_targets, np.zeros(len(feet)), far_signs * DEEP * np.arcsinh(far_distances / DEEP)])
        fade = np.sqrt(shares[in_window])
        weights = np.concatenate([cell_weights * fade, (P["feet"] * 0.3 * fade)[: len(feet)], far_weights])
        # Heavy points come more often rather than more strongly, which keeps the gradient steady.
        often = (weights / 0.3).clip(min=0.3) * (weights > 0)
        picks = np.repeat(np.arange(len(points)), (often * 2 + rng.random(len(points))).astype(int))
        lesson = scattered_lesson(angles(points[picks]), targets[picks, None], weights[picks] / often[picks], rng)
        grown = grow(tile.network, tile.weights, network, rng)
        old = tile.network.widths[0] if tile.network.widths else 0
        for matrix in network.matrices(grown)[:3]:
            matrix[:, old:] *= P["init"] * (np.arange(len(matrix))[:, None] // 2 + 1.0) ** -P["tilt"]
        if not old:
            grown[-1] = 0
            network.matrices(grown)[2][-1] = rng.normal(0, P["bias"], network.widths[0])
        a = prepare(tile._replace(network=network, weights=grown), network, lesson, steps, rng, measure, P["close"] * len(cells))
        a.job.rates[:] *= P["lr"] * (P["late"] if old else 1)
        a.job.layer_rates[:3] *= P["flr"]
        return a
