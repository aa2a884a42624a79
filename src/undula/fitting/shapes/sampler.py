"""The training set of a shape's tile, and how its errors are counted.

Only the zero of the distance decides the shape. So most of the points lie on the surface and in the
narrow band, and farther out an error matters only in proportion to the distance. The kernel knows
squared errors alone: cells that a tile got wrong are hard examples, and weigh more next time.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.spatial import KDTree

from undula.fields.lattices import on_lattice
from undula.fields.tiling import Span, Tiling
from undula.fitting.tiles import Attempt, Task, Tile, prepare
from undula.fitting.training_sets import BATCH, scattered_training_set
from undula.geometry.narrow_band import CELLS_PER_AREA, NarrowBand
from undula.geometry.voxels import Voxels
from undula.kernels import fused
from undula.kernels.network import ARC, Network, Points, TrainingSet

DEEP = 4.0
"""The distance that a tile with no surface holds. Beyond it, the targets flatten."""
CLEARANCE = 0.015
"""The least distance that a cell is trained to. It grows by half each time the cell is hard."""
NEAR, NEAR_IN_A_GRID = 0.06, 0.3
"""The distance at which a cell's weight halves. A grid's distances are only estimates."""
SURFACE_WEIGHT, HARD_WEIGHT, LEAST_WEIGHT = 0.3, 1.3, 0.02
FAR_WEIGHT, FIRST_FAR_WEIGHT = 0.05, 1.0
"""Of a relative error away from the surface. A first round must get the signs right everywhere."""
HARD_FAR = 4
"""A factor on it for a hard example. With more, those cells cost the surface its precision."""
THIN_WEIGHT = 0.5
"""Added for the cells of a thin part, which a smooth fit would pass over."""
STRAY_COST = 10
"""Of a wrong cell away from the surface or in a thin part: a speck, a bubble or a hole."""
FIRST_LOSS = 0.01
"""About the squared error, in cells, that a first round leaves."""
RATE, ROUNDING_RATE = 0.45, 0.35
"""Factors on the learning rate of images."""


@dataclass
class Record:
    """How a tile with surface has done so far."""

    members: np.ndarray
    """Its cells of the narrow band."""
    wrong: float
    """Its share in the cells that it now gets wrong."""
    hard_counts: np.ndarray
    """For each member, the number of rounds that left it wrong or nearly so."""
    hard_cells: np.ndarray
    """Cells (n, 3) off the band that some round left wrong or nearly so."""
    far: tuple[np.ndarray, np.ndarray] | None = None
    """Cells (n, 3) from all over the tile and their unsigned distances, once it has trained."""
    strays: int = 0
    """Cells off the band or in a thin part that it now gets wrong."""


class _Patch:
    """The cells that one tile reaches, counted from the first of them."""

    def __init__(
        self, spans: tuple[Span, ...], voxels: Voxels, band: NarrowBand, members: np.ndarray
    ) -> None:
        self.spans, self.low = spans, np.array([span.samples.start for span in spans])
        self.truth = voxels.window(self.low.tolist(), [span.samples.stop for span in spans])
        self.cells, self.distances = band.cells[members] - self.low, band.distances[members]
        self.closest = self.cells[:0] if band.closest is None else band.closest[members] - self.low
        self.at = tuple(self.cells.T)
        self.off_band = np.ones(self.truth.shape, bool)
        self.off_band[self.at] = False
        self.thin = np.zeros(len(members), bool) if band.thin is None else band.thin[members]
        self.conspicuous = self.off_band.copy()
        self.conspicuous[self.at] = self.thin
        lines = [(span, np.array(span.samples, float)) for span in spans]
        self._local = [span.local(line) for span, line in lines]
        self.shares = reduce(np.multiply.outer, [s.fade(x).astype(np.float32) for s, x in lines])

    def angles(self, points: np.ndarray) -> np.ndarray:
        along = zip(self.spans, (points + self.low).T, strict=True)
        return np.array([ARC * span.local(x) for span, x in along], np.float32)

    def values(self, network: Network, weights: np.ndarray) -> np.ndarray:
        return on_lattice(network, weights, self._local)[..., 0]

    def offsets(self, network: Network, weights: np.ndarray) -> float:
        """The volume between the true surface and the network's, whatever the grid."""
        outputs = fused.evaluate(network, weights, Points.scattered(self.angles(self.closest)))
        return float((np.abs(outputs[0, :, 0]) * self.shares[self.at]).sum()) / CELLS_PER_AREA


class ShapeSampler:
    """The tiles of a shape. A tile's error is the volume that it misplaces, in cells."""

    def __init__(
        self, voxels: Voxels, band: NarrowBand, tiling: Tiling, batch_share: float
    ) -> None:
        self.voxels, self.band, self.tiling = voxels, band, tiling
        self._batch_share = batch_share
        self.records = {
            index: Record(members, 0, np.zeros(len(members), np.uint8), band.cells[:0])
            for index, members in tiling.members(band.cells, sort=False).items()
        }
        # Far from the surface, a thinned copy of it gives the distance well enough.
        points = band.cells if band.closest is None else band.closest
        kept = np.random.default_rng(0).random(len(points)) < max(0.15, 5000 / len(points))
        self._surface = KDTree(points[kept], leafsize=32, balanced_tree=False)
        outward = band.cells[kept] - points[kept]
        self._normals = outward / np.linalg.norm(outward, axis=1, keepdims=True).clip(1e-3)

    def constant(self, index: int, network: Network) -> Tile:
        """The best tile that has only a bias. With surface in it, any network should replace it."""
        spans, error = self.tiling[index], 0.0
        low = [span.samples.start for span in spans]
        if index in self.records:
            cells = self.voxels.window(low, [span.samples.stop for span in spans])
            count = int(np.count_nonzero(cells))
            inside, error = 2 * count > cells.size, float(STRAY_COST * cells.size)
            self.records[index].wrong = min(count, cells.size - count)
        else:
            inside = bool(self.voxels.at(np.array([low]))[0])
        return Tile(network, np.array([DEEP if inside else -DEEP], np.float32), error)

    def attempt(self, task: Task) -> Attempt:
        """The task's rate weight is a share of the training loss, for each weight."""
        index, tile, rng = task.number, task.tile, np.random.default_rng([*task.seed, 1])
        record = self.records[index]
        patch = _Patch(self.tiling[index], self.voxels, self.band, record.members)
        far_weight = FAR_WEIGHT if tile.network.widths else FIRST_FAR_WEIGHT
        if tile.network.widths:
            _mine_hard_examples(record, patch, patch.values(tile.network, tile.weights), rng)
        training_set = self._training_set(record, patch, far_weight, rng)
        # A draft's floats cannot stay, so rounded weights replace them whatever the error.
        draft = bool(task.rate_weight and tile.network.widths and not len(tile.exponents))

        def measure(network: Network, weights: np.ndarray) -> float:
            wrong = (patch.values(network, weights) > 0) != patch.truth
            shares, seen = patch.shares[wrong], patch.conspicuous[wrong]
            error = float(shares[~seen].sum() + STRAY_COST * np.sqrt(shares[seen]).sum())
            if len(patch.closest):
                error = (error + patch.offsets(network, weights)) / 2
            if (error < tile.error or draft) and np.isfinite(weights).all():
                record.wrong, record.strays = float(shares.sum()), int((shares[seen] > 0.1).sum())
            return error

        if task.rate_weight:
            loss = _expected_loss(tile, task.network, training_set) * len(patch.cells)
            rate_weight = task.rate_weight * loss / task.network.size
            task = task._replace(rate_weight=rate_weight, strictness=0)
        if draft:
            task = task._replace(tile=tile._replace(bits=32 * task.network.size), strictness=np.inf)
        attempt = prepare(task, training_set, measure, len(patch.cells))
        attempt.job.rates[:] *= ROUNDING_RATE if task.rate_weight else RATE
        return attempt

    def _depths(self, points: np.ndarray) -> np.ndarray:
        """Unsigned distances of cells that are not in the band."""
        spans, nearest = self._surface.query(points, eps=0.2)
        heights = ((points - self._surface.data[nearest]) * self._normals[nearest]).sum(1)
        # The nearest of the thinned points lies a little to the side of the closest point. Its
        # tangent plane is exact beside a flat face, and too near beyond an edge.
        aside = 1 if self.band.closest is None else 3
        return np.sqrt(np.maximum(heights**2, spans**2 - aside**2).clip(0.5))

    def _training_set(
        self, record: Record, patch: _Patch, far_weight: float, rng: np.random.Generator
    ) -> TrainingSet:
        """The band's cells, their closest points, and cells from all over the tile."""
        sizes, fades = np.abs(patch.distances), np.sqrt(patch.shares[patch.at])
        near = NEAR if len(patch.closest) else NEAR_IN_A_GRID
        cell_targets = np.maximum(sizes, CLEARANCE * (1 + record.hard_counts / 2))
        cell_weights = LEAST_WEIGHT + 1 / (1 + (sizes / near) ** 2)
        cell_weights = cell_weights + HARD_WEIGHT * record.hard_counts
        cell_weights[patch.thin] += THIN_WEIGHT

        if record.far is None:
            drawn = rng.integers(patch.truth.shape, size=(len(sizes) // 3 + 200, 3), dtype=np.int32)
            record.far = drawn, self._depths(drawn + patch.low)
        drawn, depths = record.far
        far = np.concatenate([drawn, record.hard_cells])
        depths = np.concatenate([depths, self._depths(record.hard_cells + patch.low)])
        far_targets = DEEP * np.arcsinh(depths / DEEP)
        far_weights = far_weight / depths**2 * patch.off_band[tuple(far.T)]
        far_weights[len(drawn) :] *= HARD_FAR

        cells = np.concatenate([patch.cells, far])
        signs = np.where(patch.truth[tuple(cells.T)], 1, -1)
        points = np.concatenate([cells, patch.closest])
        targets = signs * np.concatenate([cell_targets, far_targets])
        targets = np.pad(targets, (0, len(patch.closest)))
        surface_weights = SURFACE_WEIGHT * fades[: len(patch.closest)]
        weights = np.concatenate([cell_weights * fades, far_weights, surface_weights])

        # Heavy points come more often rather than more strongly, which keeps the gradient steady.
        copies = (2 * weights / SURFACE_WEIGHT).clip(0.6) * (weights > 0)
        picks = np.repeat(np.arange(len(points)), (copies + rng.random(len(points))).astype(int))
        angles, weights = patch.angles(points)[:, picks], weights[picks] / copies[picks]
        whole = scattered_training_set(angles, targets[picks, None], weights, rng)
        lanes = whole.lane_batches.reshape(-1, int(BATCH * self._batch_share))
        return whole._replace(row_batches=np.zeros((len(lanes), 1), np.int32), lane_batches=lanes)


def _expected_loss(tile: Tile, network: Network, training_set: TrainingSet) -> float:
    """The mean weighted squared error that training should leave with the new network."""
    step = training_set.targets.shape[1] // 2000 + 1
    targets, weights = training_set.targets[0, ::step].T
    if not tile.network.widths:
        return FIRST_LOSS * float(weights.mean())
    points = Points.scattered(training_set.points.lanes[:, ::step])
    errors = fused.evaluate(tile.network, tile.weights, points)[0, :, 0] - targets
    return float(np.mean(weights * errors**2)) * tile.network.size / network.size + 1e-12


def _mine_hard_examples(
    record: Record, patch: _Patch, values: np.ndarray, rng: np.random.Generator
) -> None:
    clearances = np.where(patch.truth, values, -values)
    record.hard_counts = np.minimum(record.hard_counts + (clearances[patch.at] < CLEARANCE / 5), 20)
    found = np.argwhere((clearances < 0.25) & patch.off_band)
    most = len(patch.cells) // 8 + 50
    fresh = rng.permutation(found)[:most]
    record.hard_cells = np.concatenate([record.hard_cells[-3 * most :], fresh])
