"""A closed mesh through points with normals.

Kazhdan and Hoppe, "Screened Poisson Surface Reconstruction": the indicator function has the normals
for its gradient, is one half at the points, and is zero around them. Here it lies on a uniform
grid, where a sine transform inverts the Laplacian.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from scipy import fft, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial import KDTree

from undula.errors import UndulaError
from undula.geometry.extraction import extract
from undula.geometry.mesh import DEFAULT_RESOLUTION, Mesh, ranks
from undula.geometry.paint import Paint
from undula.geometry.voxels import Voxels
from undula.signals import Grid

NEIGHBOURS = 12
MOST_POINTS, MOST_CELLS = 1_000_000, 2**25
CELL = 0.9
"""In gaps between the points."""
BLUR = 0.5
"""In cells, of each point's normal."""
SCREENING, STEPS = 3.0, 12
"""The weight of a square cell of surface that misses its points; conjugate gradient steps."""


def reconstruct(
    points: np.ndarray,
    normals: np.ndarray,
    colours: np.ndarray | None = None,
    resolution: int | None = None,
    name: object = "The point cloud",
) -> Mesh:
    """From (n, 3) each. The grid follows the points' spacing, up to `resolution`."""
    lengths = np.linalg.norm(normals, axis=1)
    kept = np.flatnonzero(np.isfinite(points).all(1) & np.isfinite(lengths) & (lengths > 0))
    if len(kept) < max(4 * NEIGHBOURS, len(points) / 2):
        raise UndulaError(
            f"{name} has only {len(kept):,} finite points with a normal, of {len(points):,}; "
            f"give at least {4 * NEIGHBOURS}, and estimate the normals that are missing."
        )
    kept = np.sort(np.random.default_rng(0).permutation(kept)[:MOST_POINTS])
    kept = kept[np.unique(points[kept], axis=0, return_index=True)[1]]
    normals = normals[kept] / lengths[kept, None]
    for _ in range(2):  # Strays hide each other.
        areas, usual = _areas(points[kept], normals, name)
        kept, normals, areas = kept[usual], normals[usual], areas[usual]
        if usual.all():
            break
    grid = _grid(points := points[kept], areas, resolution or DEFAULT_RESOLUTION)
    cells, areas = (points - grid.origin) / grid.step, areas / grid.step[0] ** 2
    # Normals that all face inward enclose the same. Those of a flat patch face neither way.
    arms = cells - np.average(cells, 0, areas)
    outward = (np.vecdot(arms, normals) + 0.2 * np.linalg.norm(arms, axis=1)) @ areas > 0
    cells, normals, areas = _spread(cells, normals if outward else -normals, areas)
    values = _indicator(cells.clip(1, np.subtract(grid.shape, 2)), normals, areas, grid.shape)
    values -= 0.5

    def on_lattice(lines: Sequence[np.ndarray]) -> np.ndarray:
        along = zip(lines, grid.shape, strict=True)
        return values[np.ix_(*(x.astype(int).clip(0, size - 1) for x, size in along))]

    mesh = extract(on_lattice, Voxels.from_dense(values > 0), Grid.of(grid.shape), grid, 1).mesh()
    if not (mesh := _without_specks(mesh, points)).faces.size:
        raise UndulaError(
            f"{name} has no surface among its points; check that its normals are right."
        )
    if colours is not None:
        gaps, nearest = KDTree(points).query(mesh.vertices, 3)
        weights = 1 / (gaps / grid.step[0] + 0.1) ** 4
        weights /= weights.sum(1, keepdims=True)
        mesh.paint = Paint.plain(np.einsum("nk,nkc->nc", weights, colours[kept][nearest]))
    return mesh


def _without_specks(mesh: Mesh, points: np.ndarray) -> Mesh:
    """Without the pieces that are the nearest to only a few points."""
    edges = np.ones(mesh.faces.size, bool), (mesh.faces.ravel(), np.roll(mesh.faces, 1, 1).ravel())
    count, pieces = connected_components(sparse.coo_array(edges), directed=False)
    if count == 1:
        return mesh
    nearest = KDTree(mesh.vertices, balanced_tree=False).query(points, eps=0.5)[1]
    kept = (np.bincount(pieces[nearest], minlength=count) > NEIGHBOURS / 2)[pieces]
    return Mesh(mesh.vertices[kept], (kept.cumsum() - 1)[mesh.faces[kept[mesh.faces[:, 0]]]])


def _areas(points: np.ndarray, normals: np.ndarray, name: object) -> tuple[np.ndarray, np.ndarray]:
    """What each point stands for, and which points are no strays."""
    if len(points) <= NEIGHBOURS:
        raise UndulaError(f"{name} has nearly all its points in one place; export it again.")
    gaps, near = KDTree(points).query(points, NEIGHBOURS + 1)
    if (np.vecdot(normals, normals[near[:, 1]]) < -0.5).mean() > 0.25:
        raise UndulaError(
            f"{name} has normals that oppose their neighbours', so it has no clear inside; "
            "orient them all outward, or sample its thin parts more densely."
        )
    areas = np.pi * np.square(gaps[:, 1:]).mean(1) / ((NEIGHBOURS + 1) / 2)
    around, usual = np.median(areas[near], 1), np.median(areas)
    # A sparse patch of surface has its neighbours in its plane, and a stray has them all around.
    lone = areas > 4 * usual
    heights = np.einsum("nkx,nx->nk", points[near[lone]] - points[lone, None], normals[lone])
    lone[lone] = np.mean(abs(heights[:, 1:]) / gaps[lone, 1:], 1) > 0.4
    return np.minimum(areas, 2 * around), ~lone & (areas < 9 * around) & (areas < 1e3 * usual)


def _spread(
    cells: np.ndarray, normals: np.ndarray, areas: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With a disc of points for each that stands for many cells, and would make a bump alone."""
    counts = np.where(areas > 4, np.minimum(areas, 200), 1).astype(int)
    turns, owners = ranks(counts), np.arange(len(cells)).repeat(counts)
    across = np.cross(normals, np.eye(3)[abs(normals).argmin(1)])
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    areas, axes = (areas / counts)[owners], np.stack([across, np.cross(normals, across)])[:, owners]
    angles = turns * np.pi * (3 - 5**0.5)  # As a sunflower's seeds.
    offsets = np.sqrt(2 * turns * areas / np.pi) * [np.cos(angles), np.sin(angles)]
    return cells[owners] + np.einsum("an,anx->nx", offsets, axes), normals[owners], areas


def _grid(points: np.ndarray, areas: np.ndarray, resolution: int) -> Grid:
    """With a margin, into which the caps of holes can bulge."""
    low, high = points.min(0), points.max(0)
    sides = high - low + 0.08 * (longest := (high - low).max())
    step = max(CELL * np.median(areas) ** 0.5, (sides.prod() / MOST_CELLS) ** (1 / 3))
    step = float(max(min(step, longest / 32), longest / resolution))
    shape = tuple(fft.next_fast_len(int(side / step) + 6, real=True) for side in sides)
    return Grid(shape, tuple((low + high) / 2 - step * (np.array(shape) - 1) / 2), (step,) * 3)


def _indicator(
    cells: np.ndarray, normals: np.ndarray, areas: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """It solves for the screening's forces at the points, so few arrays have the grid's size."""
    solve, reads = _inverse_laplacian(shape), _trilinear(cells, shape)
    sources = np.zeros(reads.shape[1], np.float32)
    for half, fluxes in zip(np.eye(3) / 2, (areas * normals.T).astype(np.float32), strict=True):
        sources += fluxes @ (_trilinear(cells - half, shape) - _trilinear(cells + half, shape))
    roots = np.sqrt(SCREENING * areas).astype(np.float32)

    def response(forces: np.ndarray) -> np.ndarray:
        return forces + roots * (reads @ solve((roots * forces) @ reads))

    misses = roots * (0.5 - reads @ solve(sources.copy()))
    operator = LinearOperator((len(cells),) * 2, response, dtype=np.float32)
    sources += (roots * cg(operator, misses, maxiter=STEPS, rtol=0.003)[0]) @ reads
    return solve(sources).reshape(shape)


def _inverse_laplacian(shape: tuple[int, ...]) -> Callable[[np.ndarray], np.ndarray]:
    """Of a blurred source, with zero around the grid. It overwrites its flat argument."""
    waves = [
        np.square(2 * np.sin(np.arange(1, n + 1) * np.pi / (2 * n))).astype("f4") for n in shape
    ]
    gains = reduce(np.add.outer, waves)
    np.divide(np.exp(-(BLUR**2) / 2 * gains), gains, out=gains)

    def solve(sources: np.ndarray) -> np.ndarray:
        spectrum = fft.dstn(sources.reshape(shape), overwrite_x=True)
        spectrum *= gains
        return fft.idstn(spectrum, overwrite_x=True).ravel()

    return solve


def _trilinear(cells: np.ndarray, shape: tuple[int, ...]) -> sparse.csr_array:
    """(points, the grid's cells)"""
    (whole, part), corners = np.divmod(cells.T, 1), np.array([*itertools.product((0, 1), repeat=3)])
    x, y, z = np.stack([1 - part, part], 2).astype(np.float32)
    columns = np.ravel_multi_index(tuple(whole.astype(int)), shape)[:, None]
    columns = columns + np.ravel_multi_index(tuple(corners.T), shape)
    weights = np.einsum("ni,nj,nk->nijk", x, y, z)
    entries = weights.ravel(), columns.ravel(), np.arange(0, weights.size + 1, 8)
    return sparse.csr_array(entries, (len(columns), int(np.prod(shape))))
