"""Scoring a scene on held-out photographs, as the NeRF papers do."""

from pathlib import Path
from typing import Any

import numpy as np

from undula.fields.metrics import psnr, ssim
from undula.fields.scenes.scene import WHITE, Scene
from undula.formats.scenes import held_out_frames


def score_scene(reference: Path, scene: Scene) -> dict[str, Any]:
    """The means over the views, each of which is under `views`. Alpha is laid over white."""
    views: list[dict[str, Any]] = []
    for frame in held_out_frames(reference):
        pixels = frame.photograph()
        camera, alpha = frame.camera(pixels.shape[:2]), pixels[..., 3:] / 255
        truth = pixels[..., :3] * alpha + 255 * (1 - alpha)
        seen = scene.render(camera, scene.background or WHITE).astype(float)
        counted = frame.mask(camera.shape)
        scores = {"psnr": psnr(truth, seen, 255, counted), "ssim": ssim(truth, seen, 255, counted)}
        views.append({"name": camera.name} | scores)
    known = {key: [view[key] for view in views if view[key] is not None] for key in scores}
    means = {key: float(np.mean(each)) if each else None for key, each in known.items()}
    return means | {"views": views}
