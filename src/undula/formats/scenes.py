"""Posed photographs, in the `transforms*.json` files of NeRF, Instant-NGP and Nerfstudio."""

import json
import logging
import math
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from undula import signals
from undula.errors import UndulaError, explaining, reading
from undula.formats.pictures import upright
from undula.geometry.cameras import Camera, Lens

TRAINING, HELD_OUT = ("transforms_train.json", "transforms.json"), "transforms_test.json"
_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".exr")
_MODELS = ("OPENCV", "OPENCV_FISHEYE", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL")
_UNREAD_LENSES = ("latlong", "equirectangular", "orthographic", "ftheta_p0")
_FOCALS = frozenset(("fl_x", "fl_y", "x_fov", "y_fov", "camera_angle_x", "camera_angle_y"))

_log = logging.getLogger("undula")


class Frame(NamedTuple):
    """One entry of a file's `frames`, over the file's own entries."""

    file: Path
    number: int
    entries: dict[str, Any]

    def __str__(self) -> str:
        named = f" ({self.entries['file_path']})" if "file_path" in self.entries else ""
        return f"Frame {self.number}{named} of {self.file}"

    def path(self, key: str = "file_path") -> Path | None:
        """Of its photograph, if that exists."""
        path = _locate(self.file, self.entries[key]) if key in self.entries else None
        return path if path and path.is_file() else None

    def photograph(self) -> np.ndarray:
        """uint8 (rows, columns, 4), with straight alpha."""
        samples = self._picture("file_path")
        if samples.dtype != np.uint8:
            samples = np.rint(samples * (255 / np.iinfo(samples.dtype).max)).astype(np.uint8)
        return samples

    def over(self, background: Sequence[float]) -> np.ndarray:
        """Its photograph over a colour from 0 to 1: (rows, columns, 3), from 0 to 255."""
        pixels = self.photograph()
        alpha = pixels[..., 3:] / 255
        return pixels[..., :3] * alpha + 255 * np.array(background) * (1 - alpha)

    def mask(self, shape: tuple[int, int]) -> np.ndarray:
        """Which pixels count: all, but where Nerfstudio's `mask_path` is black or clear."""
        if "mask_path" not in self.entries:
            return np.ones(shape, bool)
        marked = self._picture("mask_path") > 0
        mask = marked[..., :3].any(-1) & marked[..., 3]
        if not _similar(mask.shape, shape):
            raise UndulaError(f"{self} has a mask of another shape than its image; correct it.")
        along = (np.arange(new) * old // new for old, new in zip(mask.shape, shape, strict=True))
        return mask[np.ix_(*along)]

    def _picture(self, key: str) -> np.ndarray:
        """(rows, columns, 4) of unsigned integers, turned as the pose has it."""
        if (path := self.path(key)) is None:
            at = f"at {_locate(self.file, self.entries[key])}" if key in self.entries else "path"
            raise UndulaError(f"{self} has no image {at}; correct its {key} or remove the frame.")
        samples, description = (signal := signals.read(path)).samples, signal.description
        colours = description.channels - description.alpha
        if samples.ndim != 3 or samples.dtype.kind not in "ub" or colours not in (1, 3):
            raise UndulaError(f"{self} is not a grey or RGB image of 8 or 16 bits; convert it.")
        samples = samples * np.uint8(255) if samples.dtype == bool else samples
        pixels = np.full((*samples.shape[:2], 4), np.iinfo(samples.dtype).max, samples.dtype)
        pixels[..., :3] = samples[..., :colours]
        if description.alpha:
            pixels[..., 3] = samples[..., -1]
        # COLMAP poses the pixels as they are stored. Only w and h can show that another did not.
        orientation, size = _orientation(path), (self.entries.get("h"), self.entries.get("w"))
        stored, _ = upright(pixels, {}, {6: 8, 8: 6}.get(orientation, orientation))
        sized = all(isinstance(each, int | float) for each in size)
        return pixels if sized and not _similar(size, stored.shape) else stored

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
        if "distortion_params" in entries:
            if len(entries["distortion_params"]) != 6:
                raise ValueError("its distortion_params are not k1 to k4, p1 and p2")
            given |= zip(Lens._fields[6:12], entries["distortion_params"], strict=True)
        given |= {key: entries[key] for key in Lens._fields[4:] if key in entries}
        lens = Lens(round(w), round(h), **{key: float(value) for key, value in given.items()})
        if not np.isfinite(lens).all() or min(lens.fl_x, lens.fl_y) <= 0:
            raise ValueError("its lens is not finite numbers with a positive focal length")
        if shape and not _similar((h, w), shape):
            raise ValueError(f"w and h are {w:g}x{h:g}, but its image is {shape[1]}x{shape[0]}")
        return lens.resized(shape[1], shape[0]) if shape else lens

    def _focal(self, axis: str, size: float) -> float | None:
        if f"fl_{axis}" in self.entries:
            return float(self.entries[f"fl_{axis}"])
        for key, unit, half_turn in (
            (f"{axis}_fov", "degrees", 180),
            (f"camera_angle_{axis}", "radians", math.pi),
        ):
            if key in self.entries:
                if not 0 < (angle := float(self.entries[key])) < half_turn:
                    raise ValueError(f"its {key} is {angle:g}, and no angle of view in {unit}")
                return size / 2 / math.tan(angle / half_turn * math.pi / 2)
        return None


def _locate(file: Path, name: object) -> Path:
    """What a file means by an image's name. NeRF's leave the extension out."""
    given = file.parent / str(name).replace("\\", "/")
    paths = (Path(f"{given}{end}") for end in ("", *_SUFFIXES, *map(str.upper, _SUFFIXES)))
    return next(filter(Path.is_file, paths), given)


def _orientation(path: Path) -> int:
    """The EXIF tag by which `signals.read` has turned a picture."""
    from PIL import ExifTags, Image

    with suppress(OSError), Image.open(path) as image:
        # PNG's own method would decode the pixels again.
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    return 1


def _similar(one: Sequence[Any], other: Sequence[Any]) -> bool:
    """Whether one (rows, columns) is a scaled copy of the other, to a pixel of the smaller."""
    return bool(abs(one[0] * other[1] - one[1] * other[0]) <= max(sum(one[:2]), sum(other[:2])))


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
            own = {key: value for key, value in own.items() if value not in (None, "")}
            # A frame's own focal length or angle stands before any of the file's.
            hidden = _FOCALS if _FOCALS & own.keys() else ()
            common = {k: v for k, v in shared.items() if k not in hidden and v is not None}
            frames.append(Frame(file, number, common | own))
        return frames


def training_frames(source: Path) -> list[Frame]:
    """Those of a file or of a folder that are not held out, nor a copy of one that is."""
    if (file := _training_file(source)).name == HELD_OUT:
        raise UndulaError(f"{source} has only held-out views; give a {TRAINING[0]} of others.")
    frames = read_frames(file)
    held = _split(frames, "test") + _split(frames, "val")
    if (test := file.with_name(HELD_OUT)).is_file():
        held += read_frames(test)
    barred = {key for frame in held for key in _identities(frame)}
    frames = [each for each in _split(frames, "train") or frames if not barred & _identities(each)]
    if not frames:
        raise UndulaError(
            f"Every view of {file} is held out; remove those to train on from "
            f"{test if test.is_file() else 'its test_filenames and val_filenames'}."
        )
    firsts: dict[Path | None, Frame] = {}
    for frame in frames:
        first = firsts.setdefault(path := frame.path(), frame)
        if path and first.entries.get("transform_matrix") != frame.entries.get("transform_matrix"):
            raise UndulaError(f"{frame} gives frame {first.number}'s image another pose; keep one.")
    return _without_deleted(frames)


def held_out_frames(source: Path) -> list[Frame]:
    """A folder's, if it has any. A file's are all its frames, unless it names some."""
    if source.is_dir() and (source / HELD_OUT).is_file():
        source /= HELD_OUT
    frames = read_frames(_training_file(source))
    named = _split(frames, "test") or _split(frames, "val")
    return _without_deleted(named if named or source.is_dir() else frames)


def _training_file(source: Path) -> Path:
    files = [source / name for name in (*TRAINING, HELD_OUT)] if source.is_dir() else []
    return next(filter(Path.is_file, files), source)


def _split(frames: list[Frame], split: str) -> list[Frame]:
    """Those that Nerfstudio's `train_filenames`, `val_filenames` or `test_filenames` lists."""
    file, names = frames[0].file, frames[0].entries.get(key := f"{split}_filenames", [])
    if not isinstance(names, list):
        raise UndulaError(f"The {key} of {file} is not a list; make it one.")
    listed = {_locate(file, name) for name in names}
    paths = [_locate(file, frame.entries.get("file_path")) for frame in frames] if names else []
    if unknown := listed.difference(paths):
        raise UndulaError(f"No frame of {file} has {min(unknown)}; remove that from its {key}.")
    return [frames[number] for number, path in enumerate(paths) if path in listed]


def _identities(frame: Frame) -> set[object]:
    """Its image and its pose, by which a copy in another folder is known. Without an image, as
    on a path to render, it has neither."""
    if (path := frame.path()) is None:
        return set()
    return {path.resolve(), str(frame.entries.get("transform_matrix") or path)}


def _without_deleted(frames: list[Frame]) -> list[Frame]:
    """Instant-NGP's users delete blurred images, and it passes over their frames if those have a
    `sharpness`. If most are missing, the paths are wrong."""
    gone = [frame for frame in frames if "sharpness" in frame.entries and not frame.path()]
    if not gone or 2 * len(gone) > len(frames):
        return frames
    _log.warning(f"{gone[0]} has no image; leaving out all {len(gone)} such frames.")
    return [frame for frame in frames if frame not in gone]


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
