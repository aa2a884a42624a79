"""The tiled FKAN on a folder of photographs. Every figure is of the saved file, loaded again.

    python benchmarks/kodak.py DATA/kodak --yardstick tiled_fkan.py

The yardstick is a script that takes an image and `--seconds`, and prints JSON with `psnr`.
Each fit prints a JSON line on stderr, and each part a summary on stdout.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import undula
from undula.evaluation.metrics import psnr, ssim

PAPER_PARAMETERS = 436_367
YARDSTICK_SECONDS = 20


def pixels(path: Path) -> np.ndarray:
    return np.array(Image.open(path))


def saved_fit(image: np.ndarray, **options: float) -> tuple[undula.Field, dict[str, float]]:
    fitted = undula.fit(image, **options)
    with tempfile.TemporaryDirectory() as folder:
        fitted.save(path := Path(folder, "field.und"))
        field, size = undula.load(path), path.stat().st_size
    start = time.perf_counter()
    rendered = field.render()
    return field, {
        "render seconds": time.perf_counter() - start,
        "seconds": fitted.seconds,
        "psnr": psnr(image, rendered),
        "ssim": ssim(image, rendered),
        "parameters": field.parameter_count,
        "bytes": size,
    }


def yardstick(path: Path, args: argparse.Namespace) -> dict[str, float]:
    command = [sys.executable, args.yardstick, path, "--seconds", str(YARDSTICK_SECONDS)]
    theirs = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    result = {"yardstick psnr": theirs["psnr"]}
    for part in (4, 16):
        ours = saved_fit(pixels(path), params=PAPER_PARAMETERS, time=YARDSTICK_SECONDS / part)[1]
        result |= {
            f"{key} in 1/{part} of its time": ours[key] for key in ("psnr", "ssim", "seconds")
        }
    return result


def default(path: Path, _: argparse.Namespace) -> dict[str, float]:
    return saved_fit(pixels(path))[1]


def large(path: Path, _: argparse.Namespace) -> dict[str, float]:
    return saved_fit(pixels(path), params=PAPER_PARAMETERS, time=60)[1]


def small(path: Path, _: argparse.Namespace) -> dict[str, float]:
    return saved_fit(pixels(path), params=100_000, time=20)[1]


def upscale(path: Path, _: argparse.Namespace) -> dict[str, float]:
    """Fit at half size, render at full size, and compare with PyTorch's bicubic interpolation."""
    full, half = pixels(path), np.array(Image.open(path).reduce(2))
    planes = torch.tensor(half).permute(2, 0, 1)[None].float()
    bicubic = torch.nn.functional.interpolate(planes, scale_factor=2, mode="bicubic")
    theirs = psnr(full, bicubic[0].permute(1, 2, 0).round().clamp(0, 255).numpy())
    field, fitted = saved_fit(half, psnr=48)
    ours = psnr(full, field.render(2))
    return {"psnr at half size": fitted["psnr"], "psnr": ours, "over bicubic": ours - theirs}


def commands(path: Path, _: argparse.Namespace) -> dict[str, float]:
    """What the command line adds to a fit, in seconds."""

    def timed(*arguments: object) -> tuple[float, bytes]:
        start, command = time.perf_counter(), [sys.executable, "-m", "undula", *map(str, arguments)]
        printed = subprocess.run(command, check=True, capture_output=True).stdout
        return time.perf_counter() - start, printed

    with tempfile.TemporaryDirectory() as folder:
        whole, printed = timed("fit", path, "-o", Path(folder, "a.und"), "--time", 0.5, "--json")
    return {"help": timed("--help")[0], "beyond the fit": whole - json.loads(printed)["seconds"]}


PARTS = {part.__name__: part for part in (yardstick, default, upscale, commands, small, large)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--yardstick", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    if "yardstick" in args.parts and not args.yardstick:
        parser.error("give --yardstick, or leave that part out with --parts")
    for name in args.parts:
        rows = []
        for path in sorted(args.folder.glob("*.png"))[: 3 if name == "commands" else None]:
            rows.append(PARTS[name](path, args))
            print(json.dumps({"part": name, "image": path.name} | rows[-1]), file=sys.stderr)
        print(f"\n{name}, {len(rows)} images, {torch.get_num_threads()} threads\n")
        print("| | mean | median | least | most |\n| --- | --- | --- | --- | --- |")
        for key in rows[0]:
            column = [row[key] for row in rows]
            cells = (f"{f(column):,.3f}" for f in (statistics.mean, statistics.median, min, max))
            print(f"| {key} | {' | '.join(cells)} |", flush=True)
