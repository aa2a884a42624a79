"""Writing what a scene's cameras see: a picture, a folder of them, a video, depth or a mesh."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from undula import signals
from undula.errors import UndulaError
from undula.fields.grids import View
from undula.fields.scenes.scene import WHITE, Scene
from undula.files import check_output, claiming, make_folder
from undula.formats.scenes import read_frames
from undula.formats.surfaces import WRITERS, write_surface
from undula.geometry.cameras import Camera
from undula.signals import Description, Grid

VIDEOS = (".mp4", ".mov", ".mkv", ".webm", ".avi")
_OPAQUE = (".jpg", ".jpeg")


def export(
    scene: Scene,
    path: Path,
    view: View,
    *,
    cameras: Path | None = None,
    frames: int | None = None,
    depth: bool = False,
    inputs: Sequence[Path] = (),
    force: bool = False,
    progress: Callable[[float], None] = lambda _: None,
) -> dict[str, Any]:
    """Write as the extension says, or a file for each camera into a folder if there is none.

    The cameras are those of a transforms file, or `frames` on the orbit. Other files in a folder
    stay, and neither `inputs` nor the cameras' own photographs are ever replaced.
    """
    suffix = "" if path.is_dir() else path.suffix.lower()
    if view.region or view.fill_gaps:
        raise UndulaError("A scene has no region and no gaps; leave that option out.")
    if suffix in WRITERS:
        if cameras or frames is not None or depth or view.scale or view.shape:
            raise UndulaError("A scene's mesh takes only a resolution; leave the rest out.")
        with claiming(path, inputs=inputs, force=force):
            write_surface(path, found := scene.surface(view.resolution))
        shape, counts = found.grid.shape, {"vertices": len(found.nodes), "faces": len(found.faces)}
        return {"shape": shape, "bytes": path.stat().st_size} | counts

    chosen = [_sized(camera, view) for camera in _choose(scene, suffix, cameras, frames)]
    if cameras:
        inputs = [*inputs, cameras, *filter(None, (each.path() for each in read_frames(cameras)))]
    video = suffix in VIDEOS
    if video and (depth or len({camera.shape for camera in chosen}) > 1):
        raise UndulaError("A video holds colours of one size; give a folder for the output.")
    if suffix and not video and len(chosen) > 1:
        raise UndulaError(f"{path} cannot hold {len(chosen)} views; give a folder or a video.")
    behind = scene.background or (WHITE if video or suffix in _OPAQUE else None)

    def picture(number: int) -> np.ndarray:
        progress(number / len(chosen))
        camera = chosen[number]
        return scene.depth(camera)[..., None] if depth else scene.render(camera, behind)

    ending = ".npy" if depth else ".png"
    paths = [path] if suffix else [path / f"{camera.name}{ending}" for camera in chosen]
    shapes = [(len(chosen), *chosen[0].shape)] if video else [camera.shape for camera in chosen]
    descriptions = [_describe(shape, 1 if depth else 3 if behind else 4) for shape in shapes]
    if not suffix:
        make_folder(path)
    with claiming(paths[0], inputs=inputs, force=force):
        for each, description in zip(paths, descriptions, strict=True):
            check_output(each, inputs=inputs, force=force)
            signals.check_output_size(description.shape, description.channels)
            signals.check_writable(each, description, description.shape)
        for number, (each, description) in enumerate(zip(paths, descriptions, strict=True)):
            samples = np.stack([*map(picture, range(len(chosen)))]) if video else picture(number)
            signals.write(each, samples, description, Grid.of(description.shape))
    size = sum(each.stat().st_size for each in paths)
    return {"shape": chosen[0].shape, "views": len(chosen), "bytes": size}


def _choose(scene: Scene, suffix: str, cameras: Path | None, frames: int | None) -> list[Camera]:
    if cameras and frames is not None:
        raise UndulaError("--cameras and --frames each choose the views; give one.")
    if cameras:
        return scene.read_cameras(cameras)
    if frames is None:
        return scene.orbit(1) if suffix not in ("", *VIDEOS) else scene.orbit()
    if not 0 < frames <= 100_000:
        raise UndulaError(f"--frames is {frames}; give a number from 1 to 100,000.")
    return scene.orbit(frames)


def _sized(camera: Camera, view: View) -> Camera:
    return camera.resized(*view.grid(_describe(camera.shape, 3)).shape)


def _describe(shape: tuple[int, ...], channels: int) -> Description:
    if channels == 1:
        return Description("image", shape, 1, None, "float32")
    if len(shape) == 3:
        return Description("video", shape, 3, 3, "uint8", time_axes=(0,))
    return Description("image", shape, channels, 2, "uint8", alpha=channels == 4)
