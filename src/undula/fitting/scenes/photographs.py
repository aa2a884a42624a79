"""A scene's training set: its photographs' pixels as rays, drawn more often where they are hard."""

import hashlib
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from PIL import Image

from undula.errors import UndulaError
from undula.fields.rendering import in_parallel
from undula.formats.scenes import Frame
from undula.geometry.cameras import Camera, Lens, focus

MOST_PIXELS = 1 << 27
"""Larger sets are scaled down: a CPU could not visit each pixel once."""
RUN = 8
"""Pixels in a row that share an estimate of their error."""
UNIFORM = 0.3
"""The importance that every pixel has, beside that from its error, which averages 1."""
CORRECTION = 0.7
"""At 1, weights would undo the importance. A little less leaves some emphasis on hard pixels."""
FEW = 0.2
"""A share of the cameras."""
ALONE, ALONE_EDGES = 0.5, 0.8
"""The shares of all pixels, and of those on the edges, that are clear or plain about a subject
that stands alone. Ground under a clear sky reaches the edges, and few cameras see each part."""
OPAQUE = 0.999
"""The mean alpha above which the photographs count as having none."""
AMONG = 0.35
"""Of the cameras' distance from the subject. What is nearer to one of them is among them."""
OUTLIER = 10
"""In decibels below the median frame. Views that are merely hard stay well within it."""
FAR = 100
"""Times the cameras' usual distance from their middle. A camera beyond it was posed wrongly."""

_log = logging.getLogger("undula")


class Rays(NamedTuple):
    origins: np.ndarray
    directions: np.ndarray
    targets: np.ndarray
    """float32 (n, 4): premultiplied colour and opacity, from 0 to 1."""


class Photographs:
    def __init__(self, frames: Sequence[Frame], threads: int) -> None:
        read = in_parallel(lambda frame: _read(frame, MOST_PIXELS / len(frames)), frames, threads)
        self.cameras, images, masks = map(list, zip(*read, strict=True))
        _check_positions(frames, self.cameras)
        self.centre, self.radius = focus(self.cameras)
        self.starts = np.cumsum([0, *(math.prod(camera.shape) for camera in self.cameras)])
        self.pixels = np.concatenate([image.reshape(-1, 4) for image in images])
        self.measured = np.concatenate([mask.ravel() for mask in masks])
        if not (self.pixels[:, 3] * self.measured).any():
            raise UndulaError(
                f"The images of {frames[0].file} are all clear or masked; give others."
            )
        self.alpha = bool(self.pixels[:, 3].mean(where=self.measured) < 255 * OPAQUE)
        edges = np.concatenate([edge for image in images for edge in _edges(image)])
        self.backdrop = None if self.alpha else _backdrop(edges)
        """The plain colour behind the subject, if it has one, as renderings often do."""
        self.frames, self.sky = frames, not self.alpha and self.backdrop is None
        """Whether every ray ends on something, however far."""
        self.alone = self._empty(self.pixels[::7]) > ALONE and self._empty(edges) > ALONE_EDGES
        self._check_axes()
        self._poses = np.array([camera.pose[:3] for camera in self.cameras])
        self._lenses = np.array([camera.lens for camera in self.cameras], float)
        digest = hashlib.sha256()
        for array in (self._poses, self._lenses, self.pixels, self.measured):
            digest.update(array.data)
        self.fingerprint = digest.hexdigest()[:24]
        self._errors = np.full(-(-len(self.pixels) // RUN), np.nan, np.float32)
        self.error = 0.1
        """The mean squared error lately, over all pixels alike."""
        self.reweigh()

    def _empty(self, pixels: np.ndarray) -> float:
        """The share that are clear, or show the backdrop."""
        plain = self.backdrop is not None and _matches(pixels, 255 * self.backdrop)
        return float(np.mean((pixels[:, 3] == 0) | plain))

    def _check_axes(self) -> None:
        """Poses in OpenCV's axes are valid rotations, of cameras with their backs to the subject.
        So are those of a room that is seen from its middle, but no subject stands alone in that."""
        turned = [replace(each, pose=each.pose * [1, -1, -1, 1]) for each in self.cameras]
        if _face_one_subject(turned) and not _face_one_subject(self.cameras):
            text = (
                f"The cameras of {self.frames[0].file} all look outwards; if its poses have "
                "OpenCV's axes, negate each transform_matrix's second and third columns."
            )
            if self.alone:
                raise UndulaError(text)
            _log.warning(text)

    @property
    def background(self) -> list[float] | None:
        """For a view to show where it sees nothing."""
        if self.alpha:
            return None
        colour = self.pixels[::97, :3].mean(0) / 255 if self.backdrop is None else self.backdrop
        return colour.round(4).tolist()

    def may_hold(self, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """Whether balls may hold something. What few cameras see can explain away anything.

        So they may not if the subject stands alone, nor among cameras that all face a subject.
        With negative radii, it is whether they may do so throughout.
        """
        if not _face_one_subject(self.cameras):
            return np.ones(centres.shape[:-1], bool)
        cameras = self.cameras[:: len(self.cameras) // 100 + 1]
        seen = sum(camera.may_see(centres, radii) for camera in cameras) > FEW * len(cameras)
        if self.alone:
            return np.asarray(seen)
        apart = (np.linalg.norm(centres - camera.position, axis=-1) for camera in cameras)
        return seen | (reduce(np.minimum, apart) + np.minimum(radii, 0) > AMONG * self.radius)

    def rays(self, pixels: np.ndarray) -> Rays:
        frames = self.starts.searchsorted(pixels, "right") - 1
        poses, lens = self._poses[frames], Lens(*self._lenses[0].tolist())
        if (self._lenses != self._lenses[0]).any():
            lens = Lens(*self._lenses[frames].T)
        rows, columns = np.divmod(pixels - self.starts[frames], np.int64(lens.w))
        directions = np.einsum("nij,nj->ni", poses[..., :3], lens.directions(columns, rows))
        targets = self.pixels[pixels] * np.float32(1 / 255)
        targets[:, :3] *= targets[:, 3:]
        return Rays(poses[..., 3], directions, targets)

    def draw(self, quantiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pixels at quantiles from 0 to 1, and weights that make up for their importance."""
        runs = self._sums.searchsorted(places := quantiles * self._sums[-1])
        within = (RUN * (self._sums[runs] - places) / self._importance[runs]).astype(int)
        pixels = (runs * RUN + within.clip(0, RUN - 1)).clip(None, len(self.pixels) - 1)
        return pixels, self.measured[pixels] * self._importance[runs] ** -CORRECTION

    def note(self, pixels: np.ndarray, errors: np.ndarray) -> None:
        known, errors = self._errors[runs := pixels // RUN], errors * self.measured[pixels]
        self.error += (
            float(np.average(errors, weights=1 / self._importance[runs])) - self.error
        ) * 0.1
        self._errors[runs] = np.where(np.isnan(known), errors, known + (errors - known) * 0.4)

    def reweigh(self) -> None:
        """Draw in proportion to the root of the error, which minimises the gradient's variance."""
        roots = np.sqrt(self._errors)
        known = ~np.isnan(roots)
        mean = roots[known].mean() + 1e-6 if known.any() else 1
        importance = np.where(known, roots / mean, 1).clip(None, 8) + UNIFORM
        self._importance = importance / importance.mean()
        self._sums = self._importance.cumsum(dtype=np.float64)

    def outliers(self) -> list[tuple[Frame, float]]:
        """The frames that the others contradict, and by how many decibels each fits worse."""
        runs = np.split(self._errors, self.starts[1:-1] // RUN)
        errors = np.array([np.nansum(own) / max(np.isfinite(own).sum(), 1) for own in runs]) + 1e-5
        excesses = 10 * np.log10(errors / np.median(errors))
        return [(self.frames[n], excesses[n]) for n in np.flatnonzero(excesses > OUTLIER).tolist()]


def _read(frame: Frame, most: float) -> tuple[Camera, np.ndarray, np.ndarray]:
    """Its camera, its pixels, and which of them count."""
    image = frame.photograph()
    camera = frame.camera(image.shape[:2])
    if (scale := math.sqrt(most / math.prod(camera.shape))) < 1:
        camera = camera.resized(*(max(round(scale * size), 1) for size in camera.shape))
        image = np.asarray(Image.fromarray(image).resize(camera.shape[::-1], Image.Resampling.BOX))
    return camera, image, frame.mask(camera.shape)


def _check_positions(frames: Sequence[Frame], cameras: Sequence[Camera]) -> None:
    positions = np.array([camera.position for camera in cameras])
    distances = np.linalg.norm(positions - np.median(positions, 0), axis=1)
    if distances.max() > FAR * np.percentile(distances, 75, method="lower") > 0:
        raise UndulaError(
            f"{frames[distances.argmax()]} has a camera over {FAR} times as far out as the others; "
            "correct its pose or remove the frame."
        )


def _face_one_subject(cameras: Sequence[Camera]) -> bool:
    centre, _ = focus(cameras)
    return bool(np.mean([each.may_see(centre, np.zeros(())) for each in cameras]) >= 1 - FEW)


def _edges(image: np.ndarray) -> tuple[np.ndarray, ...]:
    return image[0], image[-1], image[:, 0], image[:, -1]


def _matches(pixels: np.ndarray, colour: np.ndarray) -> np.ndarray:
    return np.abs(pixels[:, :3] - colour).max(1) <= 2


def _backdrop(edges: np.ndarray) -> np.ndarray | None:
    usual = np.median(edges[:, :3], 0)
    return usual / 255 if _matches(edges, usual).mean() > 0.6 else None
