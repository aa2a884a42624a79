"""Fitting a mesh's colours where its solid has surface."""

import numpy as np

from undula.config import FitOptions
from undula.fields.bricks import Bricks
from undula.fields.colours import AXES, Colours, no_guess
from undula.fields.pyramid import TermCoder, count_levels, to_nodes
from undula.fitting.driver import choose_threads
from undula.fitting.shapes.encoder import level_distances
from undula.fitting.shapes.pyramid import SLACK
from undula.fitting.shapes.terms import Samples, choose_terms, level_rate
from undula.geometry.mesh import Mesh
from undula.geometry.narrow_band import CELLS_PER_AREA
from undula.geometry.paint import Paint, to_bytes
from undula.geometry.voxels import Voxels
from undula.kernels.bricks import GRAIN, HIGH, SIDE
from undula.roots import secant

STEPS = np.array([18, 26, 26]) / 255
"""On level 0, along each axis of colour. They leave an error of about 2 in 255."""
FALL = 0.75
"""Of the step, for each level above. A finer one would spend bits on edges that it cannot hold."""
PULL = 0.002
"""Of every term towards zero, so that the colour changes little just off the surface."""
SHARE, RESERVED = 1 / 3, 2500
"""Of a size or of params: what the colours may take, beyond what the least shape needs."""


def fit_colours(mesh: Mesh, voxels: Voxels, options: FitOptions) -> Colours:
    """Of a mesh with paint, in the index coordinates of its `voxels`."""
    points, normals, true = _surface_colours(mesh, voxels)
    best = Colours.uniform(mean := to_bytes(true.mean(0)))
    if np.ptp(true, axis=0).max() < 1 / 255:
        return best
    count, threads = count_levels(voxels.shape), choose_threads(options)
    levels = [level_distances(points, normals, voxels, level) for level in range(count)]

    def encode(coarseness: float) -> Colours:
        sizes = coarseness * np.outer(STEPS, FALL ** np.arange(count))
        steps = np.rint(GRAIN * sizes.clip(1 / GRAIN, 8)).astype(np.uint16)
        coded: list[tuple[bytes, Bricks]] = []
        for errors, own_steps in zip(AXES @ (mean / 255 - true).T, steps / GRAIN, strict=True):
            coder, first = TermCoder(), len(coded)
            for level in reversed(range(count)):
                (picks, surface), nodes = levels[level], to_nodes(points, level)
                samples = Samples(
                    nodes[picks], len(picks) / len(points) * CELLS_PER_AREA * 4**level
                )
                misses, own = errors[picks] / own_steps[level], surface.rows > HIGH
                weights = level_rate(level), PULL
                numbers = choose_terms(samples, misses, own, surface, *weights, _zeros, threads)
                coded.insert(first, coder.encode(no_guess(voxels.shape, level), numbers))
                errors += own_steps[level] * numbers.at(nodes)[:, 0]
        return Colours(mean, steps, [data for data, _ in coded], [found for _, found in coded])

    def excess(coarseness: float) -> float:
        nonlocal best
        colours = encode(coarseness)
        stored = sum(array.nbytes for array in colours.arrays().values())
        pairs = (stored, options.size), (colours.size, options.params)
        found = max(taken / max(SHARE * ((most or np.inf) - RESERVED), 1) for taken, most in pairs)
        best = colours if found <= 1 else best
        return found

    secant(excess, 1, (1, 1000), -1, SLACK)
    return best


def _zeros(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    wanted, forced = np.zeros((2, len(places), SIDE**3), np.float32)
    return wanted, forced.reshape(-1, SIDE, SIDE, SIDE)


def _surface_colours(mesh: Mesh, voxels: Voxels) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points all over the solid's surface, ascending in x, with their inward normals and colours.

    The cap of a hole takes the colour of its rim.
    """
    import igl

    paint = mesh.paint
    assert paint
    mesh, paint = (
        Mesh(mesh.vertices, mesh.faces[mesh.normals().any(1)]),
        _filtered(mesh, paint),
    )
    cells = voxels.surface + np.random.default_rng(0).uniform(-0.4, 0.4, voxels.surface.shape)
    squares, faces, closest = igl.point_mesh_squared_distance(cells, *mesh)
    corners = mesh.faces[faces]
    shares = igl.barycentric_coordinates(closest, *(mesh.vertices[each] for each in corners.T))
    colours = paint.at(corners, np.nan_to_num(shares).clip(0, 1))
    gaps = np.sqrt(squares)[:, None]
    points = np.where(gaps < 1.5, closest, cells)
    normals = (cells - closest) / gaps.clip(1e-6) * (gaps < 1.5)
    order = points[:, 0].argsort(kind="stable")
    return points[order].astype(np.float32), normals[order], colours[order]


def _filtered(mesh: Mesh, paint: Paint) -> Paint:
    """With each texture reduced until a texel is about a cell wide, so that it does not alias."""
    from PIL import Image

    a, b, c = paint.uvs[mesh.faces.T]
    spans = np.abs(np.linalg.det(np.stack([b - a, c - a], 1)))
    areas, textures = np.linalg.norm(mesh.normals(), axis=1), []
    for number, texture in enumerate(paint.textures):
        own = (paint.choices[mesh.faces[:, 0]] == number) & (spans > 0) & (areas > 0)
        if own.any():
            texels = spans[own] / areas[own] * texture[..., 0].size
            # The faces with the fewest texels decide, so that few are blurred.
            scale = (
                np.quantile(texels, 0.25, weights=areas[own], method="inverted_cdf") ** 0.5 / 1.5
            )
            size = [max(round(n / max(scale, 1)), 1) for n in texture.shape[1::-1]]
            texture = np.asarray(
                Image.fromarray(texture).resize((size[0], size[1]), Image.Resampling.BOX)
            )
        textures.append(texture)
    return paint._replace(textures=textures)
