"""What the page needs to show a shape from any side."""

import math

import numpy as np

from undula.export.viewer.page import Spec, check_size
from undula.fields.colours import AXES
from undula.fields.implicit import ImplicitSurface
from undula.fields.labels import LabelField
from undula.fields.pyramid import PADDING, to_nodes
from undula.fields.shape import ShapeField
from undula.geometry import shading
from undula.geometry.mesh import Mesh
from undula.kernels.bricks import GRAIN

STEP = 1 / 1024
"""Of the surface's coefficients in the page, in nodes. Those of colours are whole already."""


def describe_shape(field: ShapeField | LabelField, reference: Mesh | None) -> Spec:
    """Its first view is the picture that `undula render` writes."""
    lists = _lists(surface := field.implicit())
    check_size(lists["values"]["numbers"].size + (3 * reference.faces.size if reference else 0))
    (corner, side), (low, high) = surface.nodes, surface.box()
    framing = shading.Framing.of((field.mesh().vertices - corner) / side)
    spec: Spec = {
        "view": "orbit",
        "shader": "shape",
        "place": {"corner": corner.tolist(), "side": side.tolist(), "resolution": side.min() / 10},
        "camera": {
            "axes": np.eye(3).tolist(),
            "turn": math.radians(shading.AZIMUTH),
            "tilt": math.radians(shading.ELEVATION),
            "target": framing.centre.tolist(),
            "distance": 0,
            "size": [shading.SIZE] * 2,
            "centre": [shading.SIZE / 2] * 2,
            "focal": [shading.SIZE / framing.width] * 2,
        },
        "lists": lists,
        "uniforms": {
            "count": len(lists["splines"]["numbers"]),
            "mean": surface.colours and (surface.colours.mean / 255).tolist(),
            "low": low.tolist(),
            "high": high.tolist(),
            "lights": shading.LIGHTS.ravel().tolist(),
            "powers": shading.POWERS.tolist(),
            "ambient": shading.AMBIENT,
            "clay": shading.CLAY.tolist(),
            "subpixels": shading.SUBPIXELS.ravel().tolist(),
            "edge": shading.EDGE,
        },
    }
    if reference:
        nodes, corners = (reference.vertices - corner) / side, reference.faces
        spec["lists"] |= {
            "vertices": {"numbers": np.pad(nodes, [(0, 0), (0, 1)]).astype(np.float32)},
            "corners": {"numbers": corners.astype(np.uint32)},
        }
        depth = 8.0 * max(np.abs(nodes).max(), high.max())
        spec["uniforms"] |= {"depth": depth, "density": surface.density}
        spec |= {"corners": corners.size, "error": {"largest": [0.25]}, "units": "cells"}
    return spec


def _lists(surface: ImplicitSurface) -> Spec:
    """The splines of the surface and of its colours, end to end, as spline.glsl reads them."""
    parts, colours = [(surface.bricks, 1 / STEP, np.zeros((2, 4)))], surface.colours
    for (axis, level), step in np.ndenumerate(colours.steps if colours else np.empty(0)):
        assert colours
        if len((own := colours.numbers[axis * colours.steps.shape[1] + level]).values) > 2:
            shift, one = to_nodes((np.arange(2) - PADDING) / surface.density, level)
            about = np.array([[one - shift, shift, 0, 0], [*AXES[axis] * step / GRAIN / STEP, 0]])
            parts.append((own, 1, about))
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
