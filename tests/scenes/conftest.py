"""A ball off the origin, photographed by a pinhole camera that shares no code with Undula's."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import undula

CENTRE, RADIUS, DISTANCE, ANGLE, SHAPE = np.array([10.0, -20, 5]), 2.0, 9.0, 0.8, (32, 40)


def pose_of(n, count):
    z, bearing = 1.6 * (n + 0.5) / count - 0.8, 2.4 * n + count
    back = np.r_[np.sqrt(1 - z * z) * np.array([np.cos(bearing), np.sin(bearing)]), z]
    right = np.cross([0, 0, 1], back) / np.sqrt(1 - z * z)
    target = CENTRE + [0.4, 0, 0.3]  # noqa: RUF005
    pose = np.eye(4)
    pose[:3] = np.c_[right, np.cross(back, right), back, target + DISTANCE * back]
    return pose


def see(pose, fine=1):
    """Depth along the axis, and the surface's normals. Both are NaN off the ball."""
    height, width = np.multiply(SHAPE, fine)
    rows, columns = np.indices((height, width)) + 0.5
    focal = width / 2 / np.tan(ANGLE / 2)
    local = np.stack([columns - width / 2, height / 2 - rows, np.full_like(rows, -focal)], -1)
    rays, offset = local / focal @ pose[:3, :3].T, pose[:3, 3] - CENTRE
    a, b = (rays**2).sum(-1), rays @ offset
    with np.errstate(invalid="ignore"):
        depth = (-b - np.sqrt(b * b - a * (offset @ offset - RADIUS**2))) / a
    return depth, (offset + depth[..., None] * rays) / RADIUS


def photograph(pose):
    depth, normals = see(pose, 3)
    colours = np.nan_to_num(0.5 + 0.4 * np.sin(3 * normals))
    pixels = np.dstack([colours, depth > 0]).reshape(SHAPE[0], 3, SHAPE[1], 3, 4).mean((1, 3))
    pixels[..., :3] /= np.maximum(pixels[..., 3:], 1e-9)
    return np.rint(255 * pixels).astype(np.uint8)


def write(folder, change=lambda pixels: pixels):
    for split, count in {"train": 30, "test": 3}.items():
        (folder / split).mkdir(parents=True)
        frames = []
        for n in range(count):
            pose = pose_of(n, count)
            Image.fromarray(change(photograph(pose))).save(folder / split / f"r_{n}.png")
            frames.append({"file_path": f"./{split}/r_{n}", "transform_matrix": pose.tolist()})
        document = {"camera_angle_x": ANGLE, "frames": frames}
        (folder / f"transforms_{split}.json").write_text(json.dumps(document))
    return folder


@pytest.fixture(scope="session")
def ball(tmp_path_factory):
    """Its folder, which no test changes, and the truth about it."""
    folder = write(tmp_path_factory.mktemp("scenes") / "ball")
    return SimpleNamespace(folder=folder, centre=CENTRE, radius=RADIUS, see=see, write=write)


@pytest.fixture(scope="session")
def fitted(ball):
    file = ball.folder.with_suffix(".und")
    undula.fit_files(ball.folder, epochs=12, threads=1)
    return file
