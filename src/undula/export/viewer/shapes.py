"""What the page needs to show a shape from any side."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from undula.export.viewer.page import Spec, check_size
from undula.fields.bricks import Bricks
from undula.fields.colours import AXES, Colours
from undula.fields.distances import Sampler
from undula.fields.labels import LabelField
from undula.fields.pyramid import DEEP, PADDING, Pyramid, to_nodes
from undula.fields.shape import ShapeField
from undula.geometry import shading
from undula.geometry.cameras import look_at
from undula.geometry.mesh import Mesh
from undula.kernels.bricks import GRAIN, HIGH, SIDE
from undula.signals import Grid

TURN, TILT, SIZE, FILL = math.radians(30), math.radians(20), 768, 0.94
"""The view of `shading.shade`: its angles, its pixels, and the share that a shape spans."""
STEP, COLOUR_STEP = 1 / 1024, 1 / 8192
"""Of a spline's coefficients in the page: in nodes, and in sRGB."""
BLOCK, NODES = 64, 256
"""For a shape that is no spline: the nodes that are sampled together along an axis, and those that
its longest side is refined to."""
Lines = Sequence[np.ndarray]


def describe_shape(field: ShapeField | LabelField, reference: Mesh | None) -> Spec:
    """Its first view is the picture that `undula render` writes."""
    shape = field.description.shape
    grid = field.grid if isinstance(field, ShapeField) else Grid.of(shape)
    bricks, density = _spline(field)
    colours = field._colours if isinstance(field, ShapeField) else None
    lists = _lists(bricks, density, colours)
    check_size(lists["values"]["numbers"].size + (3 * reference.faces.size if reference else 0))
    side = np.divide(grid.step, density)
    corner = grid.origin - PADDING * side
    camera = look_at(
        np.array([math.sin(TURN), math.tan(TILT), math.cos(TURN)]), np.zeros(3), np.eye(3)[1]
    )[:3, :3]
    low, high = Mesh((field.mesh().vertices - corner) / side @ camera, np.empty(0)).bounds
    focal = FILL * SIZE / (high - low)[:2].max()
    spec: Spec = {
        "view": "orbit",
        "shader": "shape",
        "place": {"corner": corner.tolist(), "side": side.tolist(), "resolution": side.min() / 10},
        "camera": {
            "axes": np.eye(3).tolist(),
            "turn": TURN,
            "tilt": TILT,
            "target": (camera @ (low + high) / 2).tolist(),
            "distance": 0,
            "size": [SIZE] * 2,
            "centre": [SIZE / 2] * 2,
            "focal": [focal] * 2,
        },
        "lists": lists,
        "uniforms": {
            "count": len(lists["splines"]["numbers"]),
            "mean": colours and (colours.mean / 255).tolist(),
            "low": [PADDING - density / 2] * 3,
            "high": [PADDING + density * (size - 0.5) for size in shape],
            "lights": shading.LIGHTS.ravel().tolist(),
            "powers": shading.POWERS.tolist(),
            "ambient": shading.AMBIENT,
            "clay": shading.CLAY.tolist(),
        },
    }
    if reference:
        nodes, corners = (reference.vertices - corner) / side, reference.faces
        spec["lists"] |= {
            "vertices": {"numbers": np.pad(nodes, [(0, 0), (0, 1)]).astype(np.float32)},
            "corners": {"numbers": corners.astype(np.uint32)},
        }
        depth = 8.0 * max(np.abs(nodes).max(), density * max(shape))
        spec["uniforms"] |= {"depth": depth, "density": density}
        spec |= {"corners": corners.size, "error": {"largest": [0.25]}, "units": "cells"}
    return spec


def _lists(surface: Bricks, density: int, colours: Colours | None) -> Spec:
    """The splines of the surface and of its colours, end to end, as spline.glsl reads them."""
    parts = [(surface, 1 / STEP, np.zeros((2, 4)))]
    for (axis, level), step in np.ndenumerate(colours.steps if colours else np.empty(0)):
        assert colours
        if len((own := colours.numbers[axis * colours.steps.shape[1] + level]).values) > 2:
            shift, one = to_nodes((np.arange(2) - PADDING) / density, level)
            about = np.array([[one - shift, shift, 0, 0], [*AXES[axis] * COLOUR_STEP / STEP, 0]])
            parts.append((own, step / GRAIN / COLOUR_STEP, about))
    splines, rows, values = [], list[np.ndarray](), list[np.ndarray]()
    for bricks, gain, about in parts:
        splines.append([[*bricks.rows.shape, sum(map(len, rows)) // 4], *about])
        rows.append(np.pad(bricks.rows.ravel() + sum(map(len, values)), (0, -bricks.rows.size % 4)))
        values.append((bricks.values * gain + 2**15).round().clip(0, 2**16 - 1).astype(np.uint16))
    return {
        "splines": {"numbers": np.array(splines, np.float32)},
        "rows": {"numbers": np.concatenate(rows).astype(np.uint32)},
        "values": {"numbers": np.concatenate(values), "low": -(2**15) * STEP, "step": STEP},
    }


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
        reach = np.lib.stride_tricks.sliding_window_view(
            np.pad(found > 0, 2, "edge"), [SIDE + 4] * 3
        )
        signs = reach[::SIDE, ::SIDE, ::SIDE].sum((3, 4, 5))
        mixed = (signs > 0) & (signs < (SIDE + 4) ** 3)
        own[...] = np.where(
            mixed, sum(map(len, values)) - 1 + mixed.cumsum().reshape(own.shape), signs > 0
        )
        bricks = found.reshape([per, SIDE] * 3).transpose(0, 2, 4, 1, 3, 5)
        values.append(bricks[mixed].clip(-DEEP, DEEP))
    return Bricks(rows, np.concatenate(values))
