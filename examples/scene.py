"""Draw a still life with a small ray tracer, fit it, and show views that the fit never saw.

python examples/scene.py OUTPUT_FOLDER [--time SECONDS]
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import undula
from undula.geometry.cameras import look_at

SIDE, ANGLE, DISTANCE = 256, 0.69, 4.0
LIGHT = np.array([0.48, -0.36, 0.8])
_turns = np.linspace(0, 2 * np.pi, 56, endpoint=False)
_ring = 0.5 + 0.2 * np.cos(3 * _turns)
BEADS = np.c_[_ring * np.cos(2 * _turns), _ring * np.sin(2 * _turns), 0.28 * np.sin(3 * _turns)]
"""A trefoil knot, about a striped ball and over a plate."""
CENTRES, RADII = np.r_[BEADS + np.array([0, 0, 0.25]), [[0, 0, -0.2]]], np.r_[[0.085] * 56, 0.3]
COLOURS = np.r_[0.55 + 0.42 * np.cos(_turns[:, None] + [0, 2.1, 4.2]), [[0.9, 0.9, 0.9]]]
FLOOR, PLATE = -0.5, 1.05


def nearest_ball(origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distance to it, which is infinite for a miss, and its number."""
    along = directions @ CENTRES.T - (origins * directions).sum(-1, keepdims=True)
    apart = (origins**2).sum(-1, keepdims=True) - 2 * origins @ CENTRES.T + (CENTRES**2).sum(1)
    chords = along**2 - apart + RADII**2
    distances = np.where((chords > 0) & (along > 0), along - np.sqrt(np.abs(chords)), np.inf)
    return distances.min(1), distances.argmin(1)


def trace(origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Premultiplied colour and opacity."""
    distances, balls = nearest_ball(origin, directions)
    down = (FLOOR - origin[2]) / directions[:, 2]
    reach = np.hypot(*(origin + down[:, None] * directions)[:, :2].T)
    plate = (down > 0) & (down < distances) & (reach < PLATE)
    distances[plate] = down[plate]
    hit = np.isfinite(distances)
    plate, balls, directions = plate[hit, None], balls[hit], directions[hit]
    x, y, z = (points := origin + distances[hit, None] * directions).T
    normals = np.where(plate, [0, 0, 1], (points - CENTRES[balls]) / RADII[balls, None])
    waves = np.sin(26 * np.hypot(x, y) + 2 * np.sin(9 * np.arctan2(y, x)))[:, None] > 0
    colours = np.where(plate, np.where(waves, [0.92, 0.9, 0.82], [0.15, 0.33, 0.6]), COLOURS[balls])
    colours[(balls == len(BEADS)) & ~plate[:, 0] & (np.sin(45 * (z + 0.4 * x)) > 0)] = (
        0.8,
        0.2,
        0.15,
    )
    lit = np.isinf(nearest_ball(points + 1e-3 * normals, LIGHT[None])[0])
    mirrored = directions - 2 * (directions * normals).sum(1, keepdims=True) * normals
    diffuse = 0.38 + 0.12 * normals[:, 2] + 0.55 * lit * (normals @ LIGHT).clip(0)
    gloss = 0.3 * lit * (mirrored @ LIGHT).clip(0) ** 8 * ~plate[:, 0]
    pixels = np.zeros((len(hit), 4))
    pixels[hit] = np.c_[(colours * diffuse[:, None] + gloss[:, None]).clip(0, 1), np.ones(len(x))]
    return pixels


def photograph(pose: np.ndarray, side: int) -> Image.Image:
    """With four rays for each pixel."""
    focal = side / np.tan(ANGLE / 2)
    camera = undula.Camera(pose, undula.Lens(2 * side, 2 * side, focal, focal, side, side))
    rows = np.arange(4 * side**2).reshape(2 * side, -1)
    pixels = np.array([trace(camera.position, camera.directions(row)) for row in rows])
    pixels = pixels.reshape(side, 2, side, 2, 4).mean((1, 3))
    pixels[..., :3] /= np.maximum(pixels[..., 3:], 1e-9)
    return Image.fromarray(np.rint(255 * pixels).astype(np.uint8))


def draw(folder: Path, split: str, count: int, side: int, first: float) -> None:
    """Views on a spiral over the plate, saved as NeRF's are."""
    (folder / split).mkdir(parents=True, exist_ok=True)
    frames = []
    for n in range(count):
        height, bearing = 0.15 + 0.75 * (n + 0.5) / count, first + 2.39996 * n
        level = np.sqrt(1 - height**2) * np.array([np.cos(bearing), np.sin(bearing)])
        pose = look_at(DISTANCE * np.r_[level, height], np.array([0, 0, -0.15]), np.eye(3)[2])
        photograph(pose, side).save(folder / split / f"r_{n}.png")
        frames.append({"file_path": f"./{split}/r_{n}", "transform_matrix": pose.tolist()})
    document = {"camera_angle_x": ANGLE, "frames": frames}
    (folder / f"transforms_{split}.json").write_text(json.dumps(document, indent=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--time", type=float, default=60)
    parser.add_argument("--side", type=int, default=SIDE, help="of the photographs, in pixels")
    args = parser.parse_args()
    folder, file = args.output / "knot", args.output / "knot.und"
    draw(folder, "train", 80, args.side, 0)
    draw(folder, "test", 5, args.side, 1)

    undula.fit(folder, output=file, time=args.time, force=True)
    scene = undula.open(file)
    psnr, size = undula.score(folder, scene)["psnr"], file.stat().st_size
    print(f"{file}: {psnr:.1f} dB on held-out views, {size:,} bytes")

    tile = 384
    cameras = [c.resized(tile, tile) for c in scene.read_cameras(folder / "transforms_test.json")]
    depth = scene.depth(cameras[1])
    shades = np.nan_to_num(230 * (depth - np.nanmin(depth)) / np.ptp(depth[depth > 0]), nan=255)
    truth = Image.open(folder / "test/r_1.png").resize((tile, tile), Image.Resampling.BICUBIC)
    panels = {
        "a held-out photograph": Image.alpha_composite(
            Image.new("RGBA", truth.size, "white"), truth
        ),
        "the same view of the fitted scene": Image.fromarray(scene.render(cameras[1], (1, 1, 1))),
        "its depth": Image.fromarray(shades.astype(np.uint8)),
        "another view": Image.fromarray(scene.render(cameras[3], (1, 1, 1))),
    }
    sheet = Image.new("RGB", (tile * len(panels), tile), "white")
    for n, (title, panel) in enumerate(panels.items()):
        sheet.paste(panel, (n * tile, 0))
        ImageDraw.Draw(sheet).text(
            ((n + 0.5) * tile, 24), title, "black", anchor="mm", font_size=18
        )
    sheet.save(args.output / "scene.jpg", quality=90)


if __name__ == "__main__":
    main()
