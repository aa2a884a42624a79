"""Rays through a scene's octree, by the rule in `fields.scenes.volume`.

All rays advance together, in rounds. In each they take a few more samples, the samples are grouped
by tile so that the networks run on full vectors, and the rays that have become opaque drop out.
"""

from typing import Any, NamedTuple

import numpy as np

from undula.kernels.radiance import (
    ALPHA,
    COLOUR,
    DIRECTION,
    DISTANCE,
    ERROR,
    LIGHT,
    POINT,
    THICKNESS,
    WEIGHT,
    scene_kernel,
    shade,
)
from undula.kernels.simd import inlined, routine

DEPTH = 14
"""The most levels below the root."""
CELLS = 8
"""Of a tile's occupancy grid, along each axis."""
OPAQUE = 1 / 256
"""The transmittance at which a ray ends."""
OFFSET, REACHED = 6, 7
"""A ray is a row of float64: its origin, its unit direction, where in a step its samples lie, and
the distance that it has come."""
OPACITY, MEDIAN, MOMENT, PEAK = 3, 4, 5, 6
"""What a ray finds is a row of float32: its premultiplied colour, its opacity, the distance at
which that passes a half, the sum of its samples' weights times `_nearness`, and their greatest."""
_NUDGE = 1e-8
_GOLDEN = 0.6180339887498949


class Terms(NamedTuple):
    """What training asks of a ray's samples, beside its colour."""

    distortion: float
    """The factor on Mip-NeRF 360's loss, which draws a ray's weights together."""
    occlusion: float
    """The cost of weight at the camera. It falls to nothing halfway to the subject."""
    remoteness: float
    """The cost of weight at infinity, from nothing at twice the subject's distance. A wall with
    no texture would otherwise be a hole, with its colour painted on the sky."""
    faint: float
    """Samples with less weight are trained by lot, and count the more for it."""
    visible: float
    """Samples with more weight mark their cells. So do the strongest on a ray that should end."""
    least_thickness: float
    """The least thickness that a sample counts as when it should grow. The gradient of a
    logarithm would vanish where the density has, and leave a hole for good."""


@inlined
def _leaf(nodes: np.ndarray, x: float, y: float, z: float) -> tuple[int, int]:
    """The tile at a point in the root, or -1 in empty space, and the leaf's level."""
    i, j, k = int(x * (1 << DEPTH)), int(y * (1 << DEPTH)), int(z * (1 << DEPTH))
    node, level = 0, 0
    while True:
        level += 1
        shift = DEPTH - level
        octant = (i >> shift & 1) << 2 | (j >> shift & 1) << 1 | k >> shift & 1
        node = nodes[np.uint64(node), np.uint64(octant)]
        if node <= 0:
            return -node - 1, level


@inlined
def _inside(x: float, y: float, z: float) -> bool:
    return 0 <= x < 1 and 0 <= y < 1 and 0 <= z < 1


@inlined
def _cell(tile: int, u: float, v: float, w: float) -> int:
    last = CELLS - 1
    i, j, k = min(int(u * CELLS), last), min(int(v * CELLS), last), min(int(w * CELLS), last)
    return ((tile * CELLS + i) * CELLS + j) * CELLS + k


@inlined
def _nearness(distance: float, radius: float) -> float:
    return distance / (distance + radius)


@routine
def _march(
    nodes: Any, occupied: Any, steps: int, ray: Any, samples: Any, cells: Any, at: int, stop: int
) -> int:
    """Write a ray's next samples from `at` on. It has left the root if they end before `stop`."""
    ox, oy, oz, dx, dy, dz, t = ray[0], ray[1], ray[2], ray[3], ray[4], ray[5], ray[REACHED]
    # A ray that all but lies in a face never leaves through it.
    ix = 1 / dx if abs(dx) > 1e-6 else 0.0
    iy = 1 / dy if abs(dy) > 1e-6 else 0.0
    iz = 1 / dz if abs(dz) > 1e-6 else 0.0
    while True:
        x, y, z = ox + t * dx, oy + t * dy, oz + t * dz
        if not _inside(x, y, z):
            return at
        tile, level = _leaf(nodes, x, y, z)
        count = float(1 << level)
        side = 1 / count
        u, v, w = x * count, y * count, z * count
        u, v, w = u - int(u), v - int(v), w - int(w)
        across = min(
            ((dx > 0) - u) * ix if ix else 2.0,
            ((dy > 0) - v) * iy if iy else 2.0,
            ((dz > 0) - w) * iz if iz else 2.0,
        )
        if tile >= 0:
            phase = t * count * steps - ray[OFFSET]
            along, step = (np.ceil(phase) - phase) / steps, 1 / steps
            while along < across:
                a, b, c = u + along * dx, v + along * dy, w + along * dz
                cell = _cell(tile, a, b, c)
                if occupied[np.uint64(cell)]:
                    sample = samples[at]
                    sample[POINT], sample[POINT + 1], sample[POINT + 2] = a, b, c
                    sample[DIRECTION], sample[DIRECTION + 1], sample[DIRECTION + 2] = dx, dy, dz
                    sample[DISTANCE], cells[at] = t + along * side, cell
                    at += 1
                    if at == stop:
                        ray[REACHED] = t + along * side + _NUDGE
                        return at
                along += step
        t += across * side + _NUDGE


@routine
def _group(cells: np.ndarray, first: int, order: np.ndarray, starts: np.ndarray) -> None:
    """Sort the numbers from `first` on by their cells' tiles, by counting. `starts` has two spare
    entries, and ends with each tile's start in `order`."""
    for tile in range(len(starts)):
        starts[tile] = 0
    for cell in cells:
        starts[cell // CELLS**3 + 2] += 1
    for tile in range(2, len(starts)):
        starts[tile] += starts[tile - 1]
    for i in range(len(cells)):
        slot = cells[i] // CELLS**3 + 1
        order[starts[slot]] = first + i
        starts[slot] += 1


@scene_kernel
def group(cells: np.ndarray, order: np.ndarray, starts: np.ndarray) -> None:
    _group(cells, np.int64(0), order, starts)


@scene_kernel
def trace(
    nodes: np.ndarray,
    occupied: np.ndarray,
    steps: int,
    radius: float,
    layers: Any,
    weights: np.ndarray,
    gains: np.ndarray,
    scales: np.ndarray,
    rays: np.ndarray,
    found: np.ndarray,
    lists: np.ndarray,
    samples: np.ndarray,
    links: np.ndarray,
    starts: np.ndarray,
) -> int:
    """Add what the rays see to `found`. Returns the samples taken, or -1 if they do not fit.

    `lists` (3, rays) is left with each ray's last sample in its first row, and `links`
    (3, samples) with each sample's cell, and the sample before it on its ray.
    """
    lasts, live, ends = lists[0], lists[1], lists[2]
    cells, previous, order = links[0], links[1], links[2]
    for r in range(len(rays)):
        lasts[r], live[r] = -1, r
    count, alive, quota = 0, len(rays), 8
    while alive:
        if count + alive * quota > len(samples):
            return -1
        first = count
        for n in range(alive):
            ray = rays[live[n]]
            count = _march(nodes, occupied, steps, ray, samples, cells, count, count + quota)
            ends[n] = count
        _group(cells[first:count], first, order, starts)
        shade(layers, weights, gains, scales, steps, samples, order[: count - first], starts[:-1])
        going = 0
        for n in range(alive):
            r = live[n]
            seen, last = found[r], lasts[r]
            light = 1 - seen[OPACITY]
            for i in range(first, ends[n]):
                sample = samples[i]
                if light * (1 - sample[ALPHA]) < OPAQUE:
                    sample[ALPHA] = 1
                weight = light * sample[ALPHA]
                for channel in range(3):
                    seen[channel] += weight * sample[COLOUR + channel]
                if light > 0.5 >= light - weight:
                    seen[MEDIAN] = sample[DISTANCE]
                seen[MOMENT] += weight * _nearness(sample[DISTANCE], radius)
                seen[PEAK] = max(seen[PEAK], weight)
                sample[LIGHT], previous[i], last = light, last, i
                light -= weight
                if light == 0:
                    break
            seen[OPACITY], lasts[r] = 1 - light, last
            if light and ends[n] - first == quota:
                live[going] = r
                going += 1
            first = ends[n]
        alive, quota = going, min(quota + quota // 2, 32)
    return count


@scene_kernel
def differentiate(
    rays: np.ndarray,
    found: np.ndarray,
    lasts: np.ndarray,
    slopes: np.ndarray,
    radius: float,
    terms: Terms,
    marks: np.ndarray,
    samples: np.ndarray,
    links: np.ndarray,
) -> int:
    """Give the traced samples their gradients. Returns how many, which `links[2]` lists.

    A row of `slopes` is the loss's gradient by the ray's colour and opacity, then the ray's weight
    in the loss, its squared error, and its photograph's opacity.
    """
    distortion, occlusion, remoteness, faint, visible, least_thickness = terms
    cells, previous, kept = links[0], links[1], links[2]
    count = 0
    for r in range(len(rays)):
        seen, slope, i = found[r], slopes[r], lasts[r]
        least = min(visible, seen[PEAK] / 2) if slope[6] > 0.5 else visible
        behind = moment = later = 0.0
        lot = rays[r, OFFSET] * 1024 % 1
        while i >= 0:
            sample = samples[i]
            weight = sample[LIGHT] * sample[ALPHA]
            nearness = _nearness(sample[DISTANCE], radius)
            behind, moment = behind + weight / 2, moment + weight / 2 * nearness
            spread = nearness * (seen[OPACITY] - 2 * behind) + 2 * moment - seen[MOMENT]
            behind, moment = behind + weight / 2, moment + weight / 2 * nearness
            by_weight = slope[OPACITY] + 2 * distortion * slope[4] * spread
            by_weight += occlusion * slope[4] * max(1 - 2 * sample[DISTANCE] / radius, 0.0)
            by_weight += remoteness * slope[4] * max(3 * nearness - 2, 0.0)
            for channel in range(3):
                by_weight += slope[channel] * sample[COLOUR + channel]
            if weight >= least:
                marks[cells[i]] = 1
            lot += _GOLDEN - (lot + _GOLDEN >= 1)
            by_thickness = (sample[LIGHT] - weight) * by_weight - later
            floor = least_thickness * (by_thickness < 0)
            chance = min(max(weight, floor * sample[LIGHT]) / faint, 1.0)
            if chance > lot:
                # Near a camera, a few cells fill the view and would explain it all by themselves.
                gain = min(sample[DISTANCE] / radius, 1.0) ** 2 / chance
                sample[THICKNESS] = max(sample[THICKNESS], floor) * gain * by_thickness
                for channel in range(3):
                    colour = sample[COLOUR + channel]
                    sample[COLOUR + channel] *= (1 - colour) * gain * weight * slope[channel]
                sample[WEIGHT], sample[ERROR] = weight / chance * slope[4], slope[5]
                kept[count] = i
                count += 1
            later += weight * by_weight
            i = previous[i]
    return count


@scene_kernel
def dilate(nodes: np.ndarray, tiles: np.ndarray, marks: np.ndarray, out: np.ndarray) -> None:
    """Set the cells that are marked or face one that is. `tiles` has rows (level, x, y, z)."""
    for cell in range(len(out)):
        i, j, k = cell // CELLS**2 % CELLS, cell // CELLS % CELLS, cell % CELLS
        tile, near = cell // CELLS**3, marks[cell]
        for face in range(0 if near else 6):
            way = 2 * (face & 1) - 1
            di, dj, dk = way * (face < 2), way * (2 <= face < 4), way * (face >= 4)
            if 0 <= i + di < CELLS and 0 <= j + dj < CELLS and 0 <= k + dk < CELLS:
                near |= marks[cell + (di * CELLS + dj) * CELLS + dk]
                continue
            side = 1 / (CELLS << tiles[tile, 0])
            x = (tiles[tile, 1] * CELLS + i + 0.5 + 0.6 * di) * side
            y = (tiles[tile, 2] * CELLS + j + 0.5 + 0.6 * dj) * side
            z = (tiles[tile, 3] * CELLS + k + 0.5 + 0.6 * dk) * side
            if not near and _inside(x, y, z):
                other, level = _leaf(nodes, x, y, z)
                x, y, z = x * (1 << level), y * (1 << level), z * (1 << level)
                near = other >= 0 and marks[_cell(other, x - int(x), y - int(y), z - int(z))]
        out[cell] = near
