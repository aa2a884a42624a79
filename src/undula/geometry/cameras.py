"""Cameras as NeRF has them: each looks down its -z axis, with y up, and is posed in the world."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from undula.errors import UndulaError


class Lens(NamedTuple):
    """OpenCV's model, in pixels from the picture's top left corner. Each entry may be an array."""

    w: Any
    h: Any
    fl_x: Any
    fl_y: Any
    cx: Any
    cy: Any
    k1: Any = 0.0
    k2: Any = 0.0
    k3: Any = 0.0
    k4: Any = 0.0
    p1: Any = 0.0
    p2: Any = 0.0
    is_fisheye: Any = 0.0

    def resized(self, w: int, h: int) -> Self:
        """With the same view on another number of pixels."""
        across, down = w / self.w, h / self.h
        scaled = self.fl_x * across, self.fl_y * down, self.cx * across, self.cy * down
        return type(self)(w, h, *scaled, *self[6:])

    def ideal(self) -> Self:
        """Without distortion."""
        return type(self)(*self[:6])

    def directions(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(..., 3): unit vectors in the camera's frame, through the centres of these pixels."""
        x = u = (columns + 0.5 - self.cx) / self.fl_x
        y = v = (rows + 0.5 - self.cy) / self.fl_y
        for _ in range(8 if np.any(self[6:12]) else 0):  # Newton's method, along the radius.
            square = x * x + y * y
            terms = [k * square ** (n + 1) for n, k in enumerate(self[6:10]) if np.any(k)]
            gain, slope = 1 + sum(terms), self._slope(square)
            du = x * gain + 2 * self.p1 * x * y + self.p2 * (square + 2 * x * x) - u
            dv = y * gain + 2 * self.p2 * x * y + self.p1 * (square + 2 * y * y) - v
            # Each ray stops by itself, so that it does not depend on the others in its batch.
            if not (going := np.maximum(np.abs(du), np.abs(dv)) > 2e-6).any():
                break
            x, y = x - going * du / slope, y - going * dv / slope
        z = np.ones_like(x)
        if np.any(self.is_fisheye):  # The radius is then the angle from the axis.
            angle = np.hypot(x, y)
            z = np.where(self.is_fisheye, np.cos(angle) / np.sinc(angle / np.pi), z)
        return np.stack([x, -y, -z], -1) / np.sqrt(x * x + y * y + z * z)[..., None]

    def _slope(self, square: np.ndarray) -> np.ndarray:
        """Of the distorted radius by the true one. Past a fold of the polynomial, it is held up."""
        inner = 5 * self.k2 + square * (7 * self.k3 + square * 9 * self.k4)
        return np.maximum(1 + square * (3 * self.k1 + square * inner), 0.3)


@dataclass(frozen=True, eq=False)
class Camera:
    pose: np.ndarray
    """(4, 4): from the camera's frame to the world."""
    lens: Lens
    name: str = ""

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.lens.h), int(self.lens.w)

    @property
    def position(self) -> np.ndarray:
        return self.pose[:3, 3]

    @property
    def forward(self) -> np.ndarray:
        return -self.pose[:3, 2]

    def resized(self, rows: int, columns: int) -> Self:
        return replace(self, lens=self.lens.resized(columns, rows))

    def directions(self, pixels: np.ndarray) -> np.ndarray:
        """(n, 3): in the world, through pixels that are counted row by row."""
        rows, columns = np.divmod(pixels, self.shape[1])
        return self.lens.directions(columns, rows) @ self.pose[:3, :3].T

    def may_see(self, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """Whether balls reach into the angles, across and down, that its picture spans."""
        rows, columns = np.indices((3, 3)).reshape(2, -1) * np.reshape(self.shape, (2, 1)) / 2 - 0.5
        local = (centres - self.position) @ self.pose[:3, :3]
        edges, angles = (
            np.arctan2(points[..., :2], -points[..., 2:])
            for points in (self.lens.directions(columns, rows), local)
        )
        beyond = np.maximum(edges.min(0) - angles, angles - edges.max(0)).max(-1)
        return beyond * np.linalg.norm(local, axis=-1) <= radii


def look_at(position: np.ndarray, target: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The pose of an upright camera."""
    back = _unit(position - target)
    right = _unit(np.cross(up, back))
    return np.r_[np.c_[right, np.cross(back, right), back, position], [[0, 0, 0, 1]]]


def focus(cameras: Sequence[Camera]) -> tuple[np.ndarray, float]:
    """The point that the cameras look at, and their usual distance from it.

    Where their axes are parallel or part, it is a few baselines ahead of them.
    """
    positions = np.array([camera.position for camera in cameras])
    axes = np.array([camera.forward for camera in cameras])
    middle = positions.mean(0)
    baseline = np.linalg.norm(positions - middle, axis=1).mean()
    if baseline <= 1e-9 * np.abs(middle).max():
        raise UndulaError("All the cameras are in one place; give views from several.")
    ahead = middle + 4 * baseline * axes.mean(0)
    across = np.eye(3) - axes[:, :, None] * axes[:, None]
    misses = np.einsum("nij,nj->i", across, positions - ahead) / len(axes)
    point = ahead + np.linalg.solve(across.mean(0) + 1e-3 * np.eye(3), misses)
    if np.median(((point - positions) * axes).sum(1)) <= 0:
        point = ahead
    return point, float(np.median(np.linalg.norm(positions - point, axis=1)))


def orbit(cameras: Sequence[Camera], count: int) -> list[Camera]:
    """A closed path about the cameras' focus, among them: right round if they surround it."""
    centre, _ = focus(cameras)
    offsets = np.array([camera.position for camera in cameras]) - centre
    distances = np.linalg.norm(offsets, axis=1)
    up = np.mean([camera.pose[:3, 1] for camera in cameras], 0)
    up = _unit(up) if np.linalg.norm(up) > 0.05 else cameras[0].pose[:3, 1]
    east = _unit(np.cross(up, np.eye(3)[np.abs(up).argmin()]))
    north = np.cross(up, east)
    heights = np.arcsin((offsets @ up / np.maximum(distances, 1e-30)).clip(-1, 1))
    bearings = np.sort(np.arctan2(offsets @ north, offsets @ east))
    gaps = np.diff(bearings, append=bearings[0] + 2 * np.pi)
    turns = 2 * np.pi * np.arange(count) / count
    low, middle, high = np.percentile(heights, [25, 50, 75]).clip(-1.4, 1.4)
    bearing, height = bearings[0] + turns, np.full(count, middle)
    if gaps.max() > np.pi / 2:
        span = 2 * np.pi - gaps.max()
        bearing = bearings[(gaps.argmax() + 1) % len(gaps)] + span * (0.5 + 0.4 * np.sin(turns))
        height = (high + low) / 2 + (high - low) / 2 * np.cos(turns)
    level = np.outer(np.cos(bearing), east) + np.outer(np.sin(bearing), north)
    path = np.percentile(distances, 90) * (
        level * np.cos(height)[:, None] + np.outer(np.sin(height), up)
    )
    lens, digits = cameras[0].lens.ideal(), len(str(count - 1))
    return [
        Camera(look_at(centre + offset, centre, up), lens, f"{n:0{digits}}")
        for n, offset in enumerate(path)
    ]


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
