"""What the page needs to show a shape or a scene from any side."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from undula.export.viewer.functions import packed_networks
from undula.export.viewer.page import Spec, check_size
from undula.fields.bricks import Bricks
from undula.fields.distances import Sampler
from undula.fields.labels import LabelField
from undula.fields.pyramid import DEEP, PADDING, Pyramid
from undula.fields.scenes.scene import Scene
from undula.fields.shape import ShapeField
from undula.geometry import shading
from undula.geometry.cameras import focus
from undula.geometry.mesh import Mesh
from undula.kernels import radiance, rays
from undula.kernels.bricks import HIGH, SIDE
from undula.signals import Grid

STEP = 1 / 1024
"""Of a spline's coefficients in the page, in nodes."""
BLOCK, NODES = 64, 256
"""For a shape that is no spline: the nodes that are sampled together along an axis, and those that
its longest side is refined to."""
Lines = Sequence[np.ndarray]


def describe_shape(field: ShapeField | LabelField, reference: Mesh | None) -> Spec:
    """Its first view is the picture that `undula render` writes."""
    shape = field.description.shape
    grid = field.grid if isinstance(field, ShapeField) else Grid.of(shape)
    bricks, density = _spline(field)
    check_size(bricks.values.size + (reference.faces.size * 2 if reference else 0))
    side = np.divide(grid.step, density)
    corner = grid.origin - PADDING * side
    camera = shading.camera_axes(shading.AZIMUTH, shading.ELEVATION)
    low, high = Mesh((field.mesh().vertices - corner) / side @ camera, np.empty(0)).bounds
    focal = shading.FILL * shading.SIZE / (high - low)[:2].max()
    numbers = np.rint((bricks.values + DEEP) / STEP).astype(np.uint16)
    spec: Spec = {
        "view": "orbit",
        "shader": "shape",
        "place": {"corner": corner.tolist(), "side": side.tolist(), "resolution": side.min() / 10},
        "camera": {
            "axes": np.eye(3).tolist(),
            "turn": math.radians(shading.AZIMUTH),
            "tilt": math.radians(shading.ELEVATION),
            "target": (camera @ (low + high) / 2).tolist(),
            "distance": 0,
            "size": [shading.SIZE] * 2,
            "centre": [shading.SIZE / 2] * 2,
            "focal": [focal] * 2,
        },
        "lists": {
            "rows": {"numbers": bricks.rows.astype(np.uint32)},
            "values": {"numbers": numbers, "low": -DEEP, "step": STEP},
        },
        "uniforms": {
            "bricks": bricks.rows.shape,
            "low": [PADDING - density / 2] * 3,
            "high": [PADDING + density * (size - 0.5) for size in shape],
            "lights": shading.LIGHTS.ravel().tolist(),
            "powers": shading.POWERS.tolist(),
            "ambient": shading.AMBIENT,
            "clay": shading.CLAY.tolist(),
        },
    }
    if reference:
        nodes, cloud = (reference.vertices - corner) / side, not len(reference.faces)
        corners = np.arange(len(nodes)) if cloud else reference.faces
        spec["lists"] |= {
            "vertices": {"numbers": np.pad(nodes, [(0, 0), (0, 1)]).astype(np.float32)},
            "corners": {"numbers": corners.astype(np.uint32)},
        }
        depth = 8.0 * max(np.abs(nodes).max(), density * max(shape))
        spec["uniforms"] |= {"cloud": cloud, "depth": depth, "density": density}
        spec |= {"corners": corners.size, "error": {"largest": [0.5]}, "units": "cells"}
    return spec


def _spline(field: ShapeField | LabelField) -> tuple[Bricks, int]:
    """One whose zeros are the surface, and its nodes to a cell. Cell 0 is at node PADDING."""
    shape = field.description.shape
    if isinstance(field.model, Pyramid):
        return field.model.bricks, 1
    if isinstance(field, ShapeField):
        density, sampler = min(max(NODES // max(shape), 1), 4), Sampler(field.frame, field.model)
        return _through(sampler.distances, sampler.state, shape, density), density
    cells = np.pad(field.render(fill_gaps=True), 1)

    def halves(lines: Lines) -> np.ndarray:
        at = (line.astype(int).clip(-1, n) + 1 for line, n in zip(lines, shape, strict=True))
        return cells[np.ix_(*at)] - np.float32(0.5)

    return _through(halves, lambda _: None, shape, 1), 1


def _through(
    distances: Callable[[Lines], np.ndarray],
    state: Callable[[Lines], bool | None],
    shape: tuple[int, ...],
    density: int,
) -> Bricks:
    """The spline that passes through a function's values at its nodes, to the third order."""
    counts = [-(-(density * size + 2 * PADDING) // BLOCK) for size in shape]
    rows, per = np.zeros(np.multiply(counts, BLOCK // SIDE), np.int32), BLOCK // SIDE
    values = [Bricks.filled(np.zeros(0, bool), DEEP).values]
    for block in itertools.product(*map(range, counts)):
        lines = [(at * BLOCK + np.arange(-1, BLOCK + 1) - PADDING) / density for at in block]
        own = rows[*(slice(at * per, (at + 1) * per) for at in block)]
        if (inside := state(lines)) is not None:
            own[...] = HIGH * inside
            continue
        found = distances(lines) * density
        for _ in range(3):
            found = np.moveaxis(1.25 * found[1:-1] - 0.125 * (found[:-2] + found[2:]), 0, -1)
        reach = np.lib.stride_tricks.sliding_window_view(np.pad(found > 0, 2, "edge"), [SIDE + 4] * 3)
        signs = reach[::SIDE, ::SIDE, ::SIDE].sum((3, 4, 5))
        mixed = (signs > 0) & (signs < (SIDE + 4) ** 3)
        own[...] = np.where(mixed, sum(map(len, values)) - 1 + mixed.cumsum().reshape(own.shape), signs > 0)
        bricks = found.reshape([per, SIDE] * 3).transpose(0, 2, 4, 1, 3, 5)
        values.append(bricks[mixed].clip(-DEEP, DEEP))
    return Bricks(rows, np.concatenate(values))


def describe_scene(scene: Scene) -> Spec:
    """Its first view is the picture that `undula render` writes."""
    volume, octree, (first,) = scene.volume, scene.volume.octree, scene.orbit(1)
    check_size(scene.parameter_count + octree.occupied.size // 8)
    *layers, last = volume.matrices
    layers.append(np.insert(last, [1] * 3, 0, 2))  # Each colour then has a four of its own.
    tiles = [([volume.harmonics] * 3, matrices) for matrices in zip(*layers, strict=True)]
    networks, (target, _) = packed_networks(tiles), focus(scene.cameras)
    right, back, lens = first.pose[:3, 0], first.pose[:3, 2], first.lens
    up = upward(scene.cameras)
    return {
        "view": "orbit",
        "shader": "scene",
        "defines": networks["defines"] | {"DEPTH": rays.DEPTH, "CELLS": rays.CELLS},
        "place": {
            "corner": octree.corner.tolist(),
            "side": [octree.side] * 3,
            "resolution": octree.side / 1e4,
        },
        "camera": {
            "axes": [right.tolist(), up.tolist(), np.cross(right, up).tolist()],
            "turn": 0,
            "tilt": math.asin(back @ up),
            "target": ((target - octree.corner) / octree.side).tolist(),
            "distance": math.dist(first.position, target) / octree.side,
            "size": [lens.w, lens.h],
            "centre": [lens.cx, lens.cy],
            "focal": [lens.fl_x, lens.fl_y],
        },
        "lists": {
            "weights": {"numbers": networks["weights"]},
            "nodes": {"numbers": octree.nodes.astype(np.float32)},
            "occupied": {"numbers": np.packbits(octree.occupied)},
        },
        "uniforms": {
            "steps": volume.steps,
            "near": volume.near,
            "arc": radiance.ARC,
            "opaque": rays.OPAQUE,
            "background": scene.background and [*scene.background, 1],
        },
    }
