"""What the page needs to show a scene from any side."""

import math

import numpy as np

from undula.export.viewer.functions import packed_networks
from undula.export.viewer.page import Spec, check_size
from undula.fields.scenes.scene import Scene
from undula.geometry.cameras import focus
from undula.kernels import radiance, rays


def describe_scene(scene: Scene) -> Spec:
    """Its first view is the picture that `undula render` writes."""
    volume, octree, (first,) = scene.volume, scene.volume.octree, scene.orbit(1)
    check_size(scene.parameter_count + octree.occupied.size // 8)
    *layers, last = volume.matrices
    layers.append(np.insert(last, [1] * 3, 0, 2))  # Each colour then has a four of its own.
    tiles = [([volume.harmonics] * 3, matrices) for matrices in zip(*layers, strict=True)]
    networks, (target, _) = packed_networks(tiles), focus(scene.cameras)
    right, back, lens = first.pose[:3, 0], first.pose[:3, 2], first.lens
    up = np.mean([camera.pose[:3, 1] for camera in scene.cameras], 0)
    up -= right * (up @ right)
    up = up / length if (length := np.linalg.norm(up)) > 0.05 else first.pose[:3, 1]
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
            "tilt": math.atan2(back @ up, back @ np.cross(right, up)),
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
