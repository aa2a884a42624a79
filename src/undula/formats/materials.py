"""The colours of meshes as each library gives them, and the files that a mesh names."""

import io
import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

import numpy as np

from undula.geometry.paint import Paint, to_srgb

_log = logging.getLogger("undula")


class Folder:
    """A mesh's folder. Only the files in or under it are opened, whatever the mesh names."""

    def __init__(self, mesh: Path) -> None:
        self.mesh, self._root = mesh, mesh.parent.resolve()
        self.texture = cache(self._texture)

    def find(self, name: str) -> Path | None:
        """A path from another machine is looked for by its last part."""
        spellings = PureWindowsPath(name), PureWindowsPath(unquote(name))
        paths = ((self._root / x).resolve() for p in spellings for x in (p.as_posix(), p.name))
        return next((p for p in paths if p.is_relative_to(self._root) and p.is_file()), None)

    def __getitem__(self, name: str) -> bytes:
        if not (path := self.find(name)):
            raise FileNotFoundError(f"{name} is not in its folder")
        return path.read_bytes()

    def _texture(self, name: str) -> np.ndarray | None:
        from PIL import Image

        try:
            return _pixels(Image.open(io.BytesIO(self[name])))
        except (OSError, ValueError):
            self.lacks(name)
            return None

    def lacks(self, name: str) -> None:
        _log.warning(f"{self.mesh} is read without the colours of {name}, which cannot be opened.")


def _pixels(image: Any) -> np.ndarray:
    if image.mode.startswith("I"):  # Pillow would clip 16 bits of grey, not scale them.
        return (np.asarray(image)[..., None] >> 8).astype(np.uint8).repeat(3, 2)
    return np.asarray(image.convert("RGB"))


def unit_colours(values: Any) -> np.ndarray:
    """From 0 to 1, given as floats or as whole numbers of 8 or 16 bits."""
    values = np.nan_to_num(np.asarray(values))[..., :3]
    if values.dtype.kind == "f" and values.max() <= 1.001:
        return values.clip(0, 1)
    return values / (65535 if values.max() > 255 else 255)


def textured(
    colours: np.ndarray, uvs: Any, choices: Any, textures: Sequence[np.ndarray | None]
) -> Paint:
    """A texture replaces the colour beneath it, which exporters fill with any grey."""
    found = [texture for texture in textures if texture is not None]
    numbers = np.array([texture is not None for texture in textures] + [False])
    choices = np.where(numbers, numbers.cumsum() - 1, -1)[np.broadcast_to(choices, len(colours))]
    return Paint(np.where(choices[:, None] < 0, colours, 1), np.nan_to_num(uvs), choices, found)


def paint_of(part: Any, linear: bool, textures: dict[int, np.ndarray]) -> Paint | None:
    """Of a trimesh mesh that has a colour for each vertex, or a material.

    glTF's vertex colours are `linear`. `textures` gathers the images that are decoded.
    """
    visual, count = part.visual, len(part.vertices)
    if visual.kind == "vertex":
        colours = visual.vertex_colors[:, :3] / 255
        return Paint.plain(to_srgb(colours) if linear else colours)
    if visual.kind != "texture":
        return None
    material, light = visual.material, np.ones((count, 3))
    if (own := visual.vertex_attributes.get("color")) is not None:
        light = own[:, :3] / (1 if own.dtype.kind == "f" else np.iinfo(own.dtype).max)
    if (factor := getattr(material, "baseColorFactor", None)) is not None:
        light = light * factor[:3] / 255
    paint = Paint.plain(to_srgb(light))
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    if image is None or visual.uv is None:
        diffuse = getattr(material, "diffuse", None)
        return paint if diffuse is None else Paint.plain(paint.colours * diffuse[:3] / 255)
    if id(image) not in textures:
        textures[id(image)] = _pixels(image)
    return Paint(
        paint.colours, np.nan_to_num(visual.uv), np.zeros(count, int), [textures[id(image)]]
    )
