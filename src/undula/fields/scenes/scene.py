"""A fitted scene: a radiance field, the cameras that it was fitted from, and a report."""

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from undula.fields.rendering import default_threads, in_parallel
from undula.fields.scenes.octree import Octree
from undula.fields.scenes.surface import surface
from undula.fields.scenes.volume import Tracer, Volume, padded_zeros
from undula.fields.weights import Layout, Rounded, read_weights, weight_arrays
from undula.formats.scenes import read_cameras
from undula.geometry.cameras import Camera, Lens, orbit
from undula.geometry.extraction import Surface
from undula.geometry.mesh import Mesh
from undula.kernels.rays import CELLS, MEDIAN, OPACITY
from undula.signals import check_output_size
from undula.storage.container import Container, write_container

WHITE = (1.0, 1.0, 1.0)
RAYS = 1 << 13
"""That a thread traces together."""


class Scene:
    """A radiance field. `scene.render(camera)` is its picture from any `Camera`.

    >>> views = [scene.render(camera) for camera in scene.read_cameras("transforms_test.json")]

    `fields.scenes.volume` states how `volume` turns into colours.
    """

    kind = "scene"

    def __init__(
        self,
        volume: Volume,
        cameras: Sequence[Camera],
        background: Sequence[float] | None,
        stored: dict[str, np.ndarray],
    ) -> None:
        self.volume, self.cameras, self._stored = volume, list(cameras), stored
        self.background = background
        """Red, green and blue from 0 to 1, or None if the photographs had alpha."""
        self.report: dict[str, Any] = {}
        self.seconds: float | None = None
        self._threads = threading.local()

    @classmethod
    def of(
        cls,
        volume: Volume,
        cameras: Sequence[Camera],
        background: Sequence[float] | None,
        rounded: Rounded,
    ) -> Self:
        """With the volume's weights replaced by these, which run tile by tile."""
        layout = layout_of(volume)
        weights = rounded.values(layout.groups).astype(np.float32)
        stored = weight_arrays(weights, layout, rounded)
        return cls(with_weights(volume, weights), cameras, background, stored)

    @property
    def parameter_count(self) -> int:
        return len(self.volume.weights) * self.volume.network.size

    def read_cameras(self, path: str | os.PathLike[str]) -> list[Camera]:
        """Those of a transforms file. Without a size or an image, one has the photographs' size."""
        return read_cameras(Path(path), self.cameras[0].shape)

    def orbit(self, count: int = 120) -> list[Camera]:
        """A closed path about the subject, which keeps to where the photographs were taken."""
        return orbit(self.cameras, count)

    def render(self, camera: Camera, background: Sequence[float] | None = None) -> np.ndarray:
        """uint8 (rows, columns, 3), and straight alpha too if neither it nor the scene has a
        `background`, which is red, green and blue from 0 to 1."""
        found = self._trace(camera)
        colours, opacity = found[..., :3], found[..., OPACITY, None]
        if (behind := self.background if background is None else background) is None:
            pixels = np.concatenate([colours / np.maximum(opacity, 1e-6), opacity], -1)
        else:
            pixels = colours + (1 - opacity) * np.array(behind, np.float32)
        return np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)

    def depth(self, camera: Camera) -> np.ndarray:
        """float32 (rows, columns): how far along the camera's axis each ray becomes half opaque,
        in the poses' units. It is NaN where one never does."""
        distances = self._trace(camera)[..., MEDIAN]
        cosines = -camera.lens.directions(*np.indices(camera.shape)[::-1])[..., 2]
        depths = distances * cosines * self.volume.octree.side
        return np.where(distances > 0, depths, np.nan).astype(np.float32)

    def mesh(self, resolution: int | None = None) -> Mesh:
        """The surface that the photographs' cameras see, closed, in the poses' place and units."""
        return self.surface(resolution).mesh()

    def surface(self, resolution: int | None = None) -> Surface:
        return surface(self.volume, self.cameras, self.depth, resolution)

    def _trace(self, camera: Camera) -> np.ndarray:
        check_output_size(camera.shape, 8)
        found, volume = np.empty((*camera.shape, 8), np.float32), self.volume
        rows = found.reshape(-1, 8)

        def trace(start: int) -> None:
            if not hasattr(self._threads, "tracer"):
                self._threads.tracer = Tracer(volume)
            directions = camera.directions(np.arange(start, min(start + RAYS, len(rows))))
            rays = volume.rays(camera.position, directions)
            rows[start : start + RAYS] = self._threads.tracer.trace(volume, rays)

        in_parallel(trace, range(0, len(rows), RAYS), default_threads())
        return found

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.und` file atomically, replacing any file at `path`."""
        write_container(Path(path), self.to_container(self.report))

    def to_container(self, report: dict[str, Any]) -> Container:
        volume, octree = self.volume, self.volume.octree
        entries = {name: getattr(volume, name) for name in ("harmonics", "widths", "steps", "near")}
        entries |= {"corner": octree.corner.tolist(), "side": octree.side}
        entries |= {"background": self.background, "tiles": len(octree.tiles)}
        entries |= {"views": len(self.cameras), "shape": self.cameras[0].shape}
        arrays: dict[str, np.ndarray] = {
            "tiles": octree.tiles.T.astype(np.uint16),
            "occupancy": np.packbits(octree.occupied),
            "poses": np.array([camera.pose[:3] for camera in self.cameras]),
            "lenses": np.array([camera.lens for camera in self.cameras], np.float64),
        }
        header = {"scene": entries, "report": report, "parameters": self.parameter_count}
        return Container(self.kind, header, arrays | self._stored)

    @classmethod
    def from_container(cls, container: Container) -> Self:
        entries, arrays = container.header["scene"], container.arrays
        tiles = np.ascontiguousarray(arrays["tiles"].reshape(4, -1).T, np.int32)
        occupied = np.unpackbits(arrays["occupancy"]).view(bool).reshape(len(tiles), *[CELLS] * 3)
        corner, side = np.array(entries["corner"], float).reshape(3), float(entries["side"])
        harmonics, widths = int(entries["harmonics"]), tuple(map(int, entries["widths"]))
        steps, near = int(entries["steps"]), float(entries["near"])
        sized = 0 < harmonics <= 32 and 0 < len(widths) <= 8 and 0 < steps <= 256
        if not (sized and set(widths) <= set(range(16, 128, 16)) and side > 0 and near >= 0):
            raise ValueError("its networks or its octree have impossible sizes")
        octree = Octree(corner, side, tiles, occupied)
        octree.nodes  # noqa: B018  Building them checks the tiles.
        volume = Volume(octree, harmonics, widths, np.empty(0), steps, near)
        layout = layout_of(volume)
        weights = read_weights(arrays, layout)[0 : int(layout.sizes.sum())]
        poses = arrays["poses"].astype(float).reshape(-1, 3, 4)
        cameras = [
            Camera(np.r_[pose, [[0, 0, 0, 1]]], Lens(*lens), str(number))
            for number, (pose, lens) in enumerate(
                zip(poses, arrays["lenses"].tolist(), strict=True)
            )
        ]
        if not cameras or min(min(camera.lens[:4]) for camera in cameras) <= 0:
            raise ValueError("its cameras have no lenses")
        if (background := entries["background"]) is not None:
            background = np.array(background, float).reshape(3).tolist()
        stored = {name: arrays[name] for name in arrays if "weights" in name}
        scene = cls(with_weights(volume, weights), cameras, background, stored)
        scene.report = dict(container.header["report"])
        return scene


def layout_of(volume: Volume) -> Layout:
    """Each matrix of each tile has its own step size."""
    (rows, columns), count = np.transpose(volume.network.shapes), len(volume.octree.tiles)
    sizes, trained = np.full(count, volume.network.size), np.ones(count, bool)
    return Layout(np.tile(rows * columns, count), np.tile(columns, count), sizes, trained)


def with_weights(volume: Volume, flat: np.ndarray) -> Volume:
    """From weights without padding, tile by tile."""
    network, count = volume.network, len(volume.octree.tiles)
    volume = replace(volume, weights=padded_zeros(count, network.shapes))
    ends = np.cumsum([rows * columns for rows, columns in network.shapes])
    parts = np.split(flat.reshape(count, network.size), ends[:-1], 1)
    for matrix, part in zip(volume.matrices, parts, strict=True):
        matrix[:] = part.reshape(matrix.shape)
    return volume
