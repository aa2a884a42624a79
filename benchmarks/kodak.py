"""The parts of `performance.py` on networks, enlarging and start-up, with the Kodak photographs."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from functools import partial
from pathlib import Path

import hash_grid
import numpy as np
import torch
from harness import PAPER_PARAMETERS, each, kodak, pixels, saved_fit, table, timed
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
        row["Hash grid, 2.5"] = hash_grid.train(image, PAPER_PARAMETERS, 2.5)
        for seconds in (1, 2.5):
            found = fit(image, params=PAPER_PARAMETERS, time=seconds, series=False)
            row[f"Tiled FKAN, {seconds:g}"] = found["psnr"]
        return row

    columns = each(measure, kodak(args.data))
    rows = [(*name.split(", "), f"{column.mean():.2f}") for name, column in columns.items()]
    return table(["Method", "Training (s)", "PSNR (dB)"], rows)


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


def start_up(args: Namespace) -> str:
    with tempfile.TemporaryDirectory() as folder:
        stored, back = Path(folder, "a.und"), Path(folder, "a.png")
        fitting = "-m", "undula", "fit", kodak(args.data)[4], "-o", stored, "--force"
        lines = {
            "The first `fit`": fitting,
            "`fit`": fitting,
            "`info`": ("-m", "undula", "info", stored),
            "`render`": ("-m", "undula", "render", stored, "-o", back, "--force"),
            "`import torch`": ("-c", "import torch"),
        }
        own = os.environ | {"NUMBA_CACHE_DIR": folder}
        run = partial(subprocess.run, env=own, check=True, capture_output=True)
        seconds = [
            timed(partial(run, [sys.executable, *line]), 3 if number else 1)[1]
            for number, line in enumerate(lines.values())
        ]
    return table(list(lines), [[f"{each:.2f} s" for each in seconds]])
