"""Scoring a scene on held-out photographs, as the NeRF papers do."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from undula.errors import UndulaError
from undula.fields.metrics import psnr, ssim
from undula.fields.scenes.scene import WHITE, Scene
from undula.formats.scenes import HELD_OUT, held_out_frames

_log = logging.getLogger("undula")


def score_scene(reference: Path, scene: Scene) -> dict[str, Any]:
    """The means over the views, each of which is under `views`. Alpha is laid over white."""
    views: list[dict[str, Any]] = []
    behind, trained = scene.background or WHITE, 0
    poses = np.array([camera.pose for camera in scene.cameras])
    for frame in held_out_frames(reference):
        truth = frame.over(behind)
        camera = frame.camera(truth.shape[:2])
        if (counted := frame.mask(camera.shape)).any():
            pair = truth, scene.render(camera, behind).astype(float), 255, counted
            views.append({"name": camera.name, "psnr": psnr(*pair), "ssim": ssim(*pair)})
            trained += np.isclose(poses, camera.pose, 1e-12, 1e-12).all((1, 2)).any()
    if not views:
        raise UndulaError(
            f"{reference} has no held-out view to score; add a {HELD_OUT}, or name another file."
        )
    if trained:
        _log.warning(f"{trained} of the {len(views)} views are not held out: the fit saw them.")
    known = {key: [one[key] for one in views if one[key] is not None] for key in ("psnr", "ssim")}
    means = {key: float(np.mean(each)) if each else None for key, each in known.items()}
    return means | {"views": views}
