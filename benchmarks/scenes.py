"""Radiance fields: held-out quality, size and speed on lego and fox. It takes a quarter of an hour.

python benchmarks/scenes.py DATA [--share 0.2] [--keep FOLDER]
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from harness import command, table, timed
from PIL import Image

import undula
from undula.fields.metrics import psnr
from undula.fields.scenes.scene import WHITE
from undula.formats.scenes import Frame, held_out_frames, training_frames

GOALS = {"lego": (300, "31 dB, 3 MB, 0.5 s"), "fox": (600, "25 dB")}


def with_held_out_views(source: Path, folder: Path) -> Path:
    """A capture without a test split gets every eighth view as one."""
    if (source / "transforms_test.json").exists():
        return source
    document = json.loads((source / "transforms.json").read_text())
    frames = [f | {"file_path": str(source / f["file_path"])} for f in document["frames"]]
    (folder := folder / source.name).mkdir(exist_ok=True)
    for name, own in {"transforms": frames, "transforms_test": frames[::8]}.items():
        (folder / f"{name}.json").write_text(json.dumps(document | {"frames": own}))
    return folder


def nearest_photograph(source: Path) -> float:
    """The PSNR of answering each held-out view with the training view that is nearest to it."""
    frames = training_frames(source)

    def place(frame: Frame) -> np.ndarray:
        return np.array(frame.entries["transform_matrix"])[:3, 3]

    scores = []
    for held in held_out_frames(source):
        nearest = frames[np.linalg.norm([place(f) - place(held) for f in frames], axis=1).argmin()]
        scores.append(psnr(held.over(WHITE), nearest.over(WHITE), 255))
    return float(np.mean(scores))


def save_orbit(scene: undula.Scene, file: Path) -> None:
    """Eight views over their inverse depth, in which a floater is a bright spot."""
    cameras = scene.orbit(8)
    nearness = np.nan_to_num(1 / np.hstack([scene.depth(camera) for camera in cameras]))
    shades = (128 * nearness / np.median(nearness[nearness > 0])).clip(0, 255).astype(np.uint8)
    views = np.hstack([scene.render(camera, scene.background or WHITE) for camera in cameras])
    Image.fromarray(np.vstack([views, np.dstack([shades] * 3)])).save(file)


def measure(source: Path, seconds: float, folder: Path) -> list[str]:
    file = folder / f"{source.name}.und"
    fit = command("fit", source, "-o", file, "--time", seconds)
    scores, scene = undula.score(source, file), undula.open(file)
    cameras = scene.read_cameras(source / "transforms_test.json")
    _, rendering = timed(lambda: [scene.render(camera) for camera in cameras])
    command("render", file, "-o", file.with_suffix(".mp4"))
    save_orbit(scene, file.with_suffix(".png"))
    return [
        f"{fit['wall']:.0f} s",
        f"{scores['psnr']:.2f} dB",
        f"{scores['ssim']:.3f}",
        f"{fit['bytes'] / 1e6:.2f} MB",
        f"{rendering / len(cameras):.2f} s",
        fit["memory"],
        f"{nearest_photograph(source):.1f} dB",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--share", type=float, default=0.95, help="of each goal's time, to train")
    parser.add_argument("--keep", type=Path, help="a folder for the files and their orbits")
    args, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        (folder := args.keep or Path(scratch)).mkdir(exist_ok=True)
        for name, (seconds, goal) in GOALS.items():
            source = with_held_out_views(args.data.resolve() / "scenes" / name, folder)
            figures = measure(source, args.share * seconds, folder)
            rows.append([name, *figures, f"{goal} in {seconds} s"])
    names = "Scene", "Whole fit", "PSNR", "SSIM", "File", "A view", "Memory"
    print(table([*names, "Nearest photograph", "Goal"], rows))


if __name__ == "__main__":
    main()
