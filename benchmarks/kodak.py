"""The parts of `performance.py` that fit the Kodak photographs to a budget or a goal."""

import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import hash_grid
import numpy as np
import torch
from harness import PAPER_PARAMETERS, command, each, kodak, pixels, saved_fit, table
from PIL import Image

from undula.config import FitOptions
from undula.evaluation.trials import dct_trial
from undula.fields.metrics import psnr, ssim
from undula.fitting.inputs import open_input


def fit(image: np.ndarray, **options: object) -> dict:
    field, figures = saved_fit(image, **options)
    start, rendered = time.perf_counter(), field.render()
    seconds = time.perf_counter() - start
    return figures | {
        "render": seconds,
        "psnr": psnr(image, rendered),
        "ssim": ssim(image, rendered),
    }


def dct(path: Path, parameters: int) -> float:
    options = FitOptions(params=parameters)
    problem = open_input(path, None, options).pose()
    return dct_trial(problem, options, [{"parameters": parameters}])[0]["psnr"]


def equal(args: Namespace) -> str:
    def measure(path: Path) -> dict:
        image, row = pixels(path), {"Whole-image DCT, 0": dct(path, PAPER_PARAMETERS)}
        row["Hash grid, 5"] = hash_grid.train(image, PAPER_PARAMETERS, 5)
        for seconds in (2.5, 5):
            row[f"Undula, {seconds:g}"] = fit(image, params=PAPER_PARAMETERS, time=seconds)["psnr"]
        return row

    columns = each(measure, kodak(args.data))
    rows = [(*name.split(", "), f"{column.mean():.2f}") for name, column in columns.items()]
    return table(["Method", "Training (s)", "PSNR (dB)"], rows)


def _budget(paths: list[Path], parameters: int, seconds: float) -> str:
    def measure(path: Path) -> dict:
        return fit(pixels(path), params=parameters, time=seconds) | {"dct": dct(path, parameters)}

    means = {key: column.mean() for key, column in each(measure, paths).items()}
    figures = "{psnr:.2f}|{ssim:.4f}|{dct:.2f}".format(**means).split("|")
    names = ["Images", "Parameters", "Training (s)", "PSNR (dB)", "SSIM", "The DCT's PSNR (dB)"]
    return table(names, [(len(paths), f"{parameters:,}", seconds, *figures)])


def small(args: Namespace) -> str:
    return _budget(kodak(args.data), 100_000, 5)


def large(args: Namespace) -> str:
    return _budget(kodak(args.data, 8), PAPER_PARAMETERS, 60)


def default(args: Namespace) -> str:
    paths, rows = kodak(args.data), []
    pngs = sum(path.stat().st_size for path in paths)
    for name, options in (("None", {}), ("`--full-precision`", {"full_precision": True})):
        c = each(lambda path, options=options: fit(pixels(path), **options), paths)
        seconds = (
            f"{np.median(c['seconds']):.1f} ({c['seconds'].min():.1f} to {c['seconds'].max():.1f})"
        )
        size = f"{c['bytes'].sum() / 1e6:.2f} MB, {c['bytes'].sum() / pngs:.0%} of the PNGs"
        quality = f"{c['psnr'].min():.2f} to {c['psnr'].max():.2f}"
        rows.append(
            (
                name,
                quality,
                seconds,
                f"{np.median(c['parameters']):,.0f}",
                size,
                f"{np.median(c['render']):.2f}",
            )
        )
    return table(
        ["Options", "PSNR (dB)", "Training (s)", "Parameters", "All files", "Rendering (s)"], rows
    )


def race(args: Namespace) -> str:
    """Both are told their time beforehand, so that their rates can fall to zero at its end."""

    def measure(path: Path) -> dict:
        image = pixels(path)
        needed = saved_fit(image, full_precision=True)[1]["parameters"]
        parameters = max(PAPER_PARAMETERS, round(1.5 * needed))
        for seconds in 0.25 * 2 ** np.arange(0, 6, 0.5):
            if (ours := fit(image, params=parameters, time=seconds)["psnr"]) >= 40:
                break
        theirs = hash_grid.train(image, parameters, 5 * seconds)
        return {"parameters": parameters, "seconds": seconds, "ours": ours, "theirs": theirs}

    c = each(measure, kodak(args.data, 2))
    row = [
        len(c["ours"]),
        f"{np.median(c['seconds']):.2f} s ({c['seconds'].min():.2f} to {c['seconds'].max():.2f})",
    ]
    row += [f"{c[key].mean():.2f} dB, {(c[key] >= 40).sum()} at 40" for key in ("ours", "theirs")]
    return table(["Images", "Undula's time", "Undula", "Hash grid in five times that"], [row])


def upscale(args: Namespace) -> str:
    def measure(path: Path) -> dict:
        full, half = pixels(path), np.array(Image.open(path).reduce(2))
        planes = torch.tensor(half).permute(2, 0, 1)[None].float()
        bicubic = torch.nn.functional.interpolate(planes, scale_factor=2, mode="bicubic")
        theirs = psnr(full, bicubic[0].permute(1, 2, 0).round().clamp(0, 255).numpy())
        return {"ours": psnr(full, saved_fit(half, psnr=48)[0].render(2)), "bicubic": theirs}

    paths = kodak(args.data, 2)
    c = each(measure, paths)
    gains = c["ours"] - c["bicubic"]
    row = (
        len(paths),
        f"{c['ours'].mean():.2f}",
        f"{c['bicubic'].mean():.2f}",
        f"{gains.min():+.2f} to {gains.max():+.2f}",
    )
    return table(["Images", "Undula (dB)", "Bicubic (dB)", "Difference on one image"], [row])


def commands(args: Namespace) -> str:
    def measure(path: Path) -> dict:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "undula", "--help"], check=True, capture_output=True)
        helped = time.perf_counter() - start
        with tempfile.TemporaryDirectory() as folder:
            result = command("fit", path, "-o", Path(folder, "a.und"), "--time", 0.5)
        return {"help": helped, "beyond": result["wall"] - result["seconds"]}

    medians = [f"{np.median(c):.2f} s" for c in each(measure, kodak(args.data, 8)).values()]
    return table(["`undula --help`", "What `undula fit` adds to the training"], [medians])
