"""Posed photographs, in the `transforms*.json` files of NeRF, Instant-NGP and Nerfstudio."""

import json
import math
import os
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from undula import signals
from undula.errors import UndulaError, explaining, reading
from undula.geometry.cameras import Camera, Lens

TRAINING, HELD_OUT = ("transforms_train.json", "transforms.json"), "transforms_test.json"
_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff")
_MODELS = ("OPENCV", "OPENCV_FISHEYE", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL")
_UNREAD_LENSES = ("latlong", "equirectangular", "orthographic", "ftheta_p0")


class Frame(NamedTuple):
    """One entry of a file's `frames`, over the file's own entries."""

    file: Path
    number: int
    entries: dict[str, Any]

    def __str__(self) -> str:
        named = f" ({self.entries['file_path']})" if "file_path" in self.entries else ""
        return f"Frame {self.number}{named} of {self.file}"

    def path(self, key: str = "file_path") -> Path | None:
        """Of its photograph, if that exists. NeRF's files leave the extension out."""
        given = self.file.parent / str(self.entries.get(key, "")).replace("\\", "/")
        endings = "", *_SUFFIXES, *map(str.upper, _SUFFIXES)
        return next(filter(Path.is_file, (Path(f"{given}{end}") for end in endings)), None)

    def photograph(self, key: str = "file_path") -> np.ndarray:
        """uint8 (rows, columns, 4), with straight alpha."""
        if (path := self.path(key)) is None:
            raise UndulaError(f"{self} has no image at its {key}; add it or remove the frame.")
        signal = signals.read(path)
        samples, description = signal.samples, signal.description
        colours = description.channels - description.alpha
        if samples.ndim != 3 or samples.dtype.kind not in "ub" or colours not in (1, 3):
            raise UndulaError(f"{self} is not a photograph of 8 or 16 bits; convert it to one.")
        if samples.dtype != np.uint8:
            most = 1 if samples.dtype == bool else np.iinfo(samples.dtype).max
            samples = np.rint(samples * (255 / most)).astype(np.uint8)
        pixels = np.full((*samples.shape[:2], 4), 255, np.uint8)
        pixels[..., :3] = samples[..., :colours]
        if description.alpha:
            pixels[..., 3] = samples[..., -1]
        return pixels

    def mask(self, shape: tuple[int, int]) -> np.ndarray:
        """Which pixels count: all, unless Nerfstudio's `mask_path` names a picture with zeros."""
        if "mask_path" not in self.entries:
            return np.ones(shape, bool)
        mask = self.photograph("mask_path")[..., 0] > 0
        along = (np.arange(new) * old // new for old, new in zip(mask.shape, shape, strict=True))
        return mask[np.ix_(*along)]

    def camera(self, shape: tuple[int, ...] | None = None) -> Camera:
        """For a photograph of `shape`, which may be a scaled copy of what the file describes."""
        name = PurePosixPath(str(self.entries.get("file_path", self.number)).replace("\\", "/"))
        name = name.with_suffix("") if name.suffix.lower() in _SUFFIXES else name
        with explaining(f"{self} has a bad entry", "correct it or remove the frame"):
            return Camera(self._pose(), self._lens(shape), name.as_posix())

    def _pose(self) -> np.ndarray:
        if self.entries.get("transform_matrix") is None:
            raise ValueError("its transform_matrix is missing")
        pose = np.array(self.entries["transform_matrix"], float)
        if pose.shape not in ((3, 4), (4, 4)) or not np.isfinite(pose).all():
            raise ValueError("its transform_matrix is not 4x4 finite numbers")
        if not np.allclose(pose[3:], [0, 0, 0, 1], atol=1e-4):
            raise ValueError("its transform_matrix does not end in the row 0, 0, 0, 1")
        left, scales, right = np.linalg.svd(pose[:3, :3])
        if scales[2] <= 0.98 * scales[0] or np.linalg.det(pose[:3, :3]) < 0:
            raise ValueError("its transform_matrix shears or mirrors, and is not a rotation")
        return np.r_[np.c_[left @ right, pose[:3, 3]], [[0, 0, 0, 1]]]

    def _lens(self, shape: tuple[int, ...] | None) -> Lens:
        entries = self.entries
        model = entries.get("camera_model", "OPENCV")
        if unread := [model] * (model not in _MODELS) + list(filter(entries.get, _UNREAD_LENSES)):
            raise ValueError(f"its lens is {unread[0]}, and not a perspective or fisheye one")
        own = shape or (0, 0)
        w, h = float(entries.get("w", own[1])), float(entries.get("h", own[0]))
        if not (w >= 1 and h >= 1):
            raise ValueError("it has no size in w and h")
        across, down = self._focal("x", w), self._focal("y", h)
        if across is None and down is None:
            raise ValueError("it has neither fl_x nor camera_angle_x")
        given: dict[str, Any] = {"cx": w / 2, "cy": h / 2}
        given |= {"fl_x": down if across is None else across}
        given |= {"fl_y": across if down is None else down, "is_fisheye": "FISHEYE" in model}
        given |= {key: entries[key] for key in Lens._fields[4:] if key in entries}
        lens = Lens(round(w), round(h), **{key: float(value) for key, value in given.items()})
        if not np.isfinite(lens).all() or min(lens.fl_x, lens.fl_y) <= 0:
            raise ValueError("its lens is not finite numbers with a positive focal length")
        if shape and abs(shape[1] * h - shape[0] * w) > w + h:
            raise ValueError(f"w and h are {w:g}x{h:g}, but its image is {shape[1]}x{shape[0]}")
        return lens.resized(shape[1], shape[0]) if shape else lens

    def _focal(self, axis: str, size: float) -> float | None:
        if f"fl_{axis}" in self.entries:
            return float(self.entries[f"fl_{axis}"])
        if (angle := self.entries.get(f"camera_angle_{axis}")) is None:
            return None
        if not 0 < angle < math.pi:
            raise ValueError(f"its camera_angle_{axis} is {angle}, and not in radians")
        return size / 2 / math.tan(angle / 2)


def is_scene(source: object) -> bool:
    """Whether it is a folder with a transforms file, or such a file."""
    if not isinstance(source, str | os.PathLike):
        return False
    if (path := Path(source)).is_dir():
        return any((path / name).is_file() for name in (*TRAINING, HELD_OUT))
    return path.suffix.lower() == ".json"


def read_frames(file: Path) -> list[Frame]:
    with reading(file, "a transforms file"):
        shared = json.loads(file.read_bytes())
        if not isinstance(shared, dict) or not shared.get("frames"):
            raise ValueError("it lists no frames")
        frames = []
        for number, own in enumerate(shared.pop("frames")):
            if not isinstance(own, dict):
                raise ValueError(f"frame {number} is not an object")
            own = {key: value for key, value in own.items() if value is not None}
            # A frame's own angle stands before the file's focal length.
            hidden = ("fl_x", "fl_y", "camera_angle_y") if "camera_angle_x" in own else ()
            common = {k: v for k, v in shared.items() if k not in hidden and v is not None}
            frames.append(Frame(file, number, common | own))
        return frames


def training_frames(source: Path) -> list[Frame]:
    """Those of a file or of a folder, but for any that a transforms_test.json beside them lists."""
    files = [source / name for name in TRAINING] if source.is_dir() else [source]
    file = next(filter(Path.is_file, files), files[0])
    frames = read_frames(file) if file.name != HELD_OUT else []
    if (test := file.with_name(HELD_OUT)).is_file():
        held = {path.resolve() for frame in read_frames(test) if (path := frame.path())}
        frames = [each for each in frames if not (at := each.path()) or at.resolve() not in held]
    if not frames:
        raise UndulaError(f"{source} has only held-out views; give a {TRAINING[0]} of others.")
    firsts: dict[Path | None, Frame] = {}
    for frame in frames:
        first = firsts.setdefault(path := frame.path(), frame)
        if path and first.entries.get("transform_matrix") != frame.entries.get("transform_matrix"):
            raise UndulaError(f"{frame} gives frame {first.number}'s image another pose; keep one.")
    return frames


def held_out_frames(source: Path) -> list[Frame]:
    if source.is_dir() and not (source / HELD_OUT).is_file():
        raise UndulaError(f"{source} has no {HELD_OUT}; name the transforms file to score on.")
    return read_frames(source / HELD_OUT if source.is_dir() else source)


def read_cameras(file: Path, shape: tuple[int, int]) -> list[Camera]:
    """The size is the file's, or else that of a frame's image, or else `shape`.

    The names are those of the images, with their folders only if they would otherwise clash.
    """
    cameras = []
    for frame in read_frames(file):
        if {"w", "h"} <= frame.entries.keys():
            cameras.append(frame.camera())
        else:
            cameras.append(frame.camera(frame.photograph().shape[:2] if frame.path() else shape))
    paths = [PurePosixPath(camera.name) for camera in cameras]
    for names in (
        [path.name for path in paths],
        ["_".join(part for part in path.parts if part.strip("./")) for path in paths],
        [f"{path.name}_{number}" for number, path in enumerate(paths)],
    ):
        if max(Counter(name.casefold() for name in names).values()) == 1:
            break
    return [Camera(each.pose, each.lens, name) for each, name in zip(cameras, names, strict=True)]
