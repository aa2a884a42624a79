"""The parts of `performance.py` on the training kernel and large signals."""

import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import torch
from harness import command, kodak, matrix_peaks, pixels, table
from PIL import Image
from threadpoolctl import threadpool_limits

import undula
from undula import signals
from undula.fitting.training_sets import BATCH
from undula.kernels import fused
from undula.kernels.network import OBSERVE_EVERY, Job


def product_flops(job: Job) -> float:
    """Of a step's matrix products, without padding. Sines and the optimiser's refresh count nil."""
    points, _, rows, lanes = job.training_set
    axes, total = len(job.network.harmonics), 0.0
    for index, (inputs, outputs) in enumerate(job.network.shapes):
        if index < axes:  # It runs once a row or once a lane, and passes no gradient back.
            total += 4 * inputs * outputs * (rows if index < len(points.rows) else lanes).shape[1]
        else:
            total += (6 * inputs - 2) * outputs * BATCH
        total += (4 + 2 / OBSERVE_EVERY) * inputs * outputs * (inputs + outputs)
    return total


def kernel(args: Namespace) -> str:
    """On one core, over all the kernel's calls in real fits."""
    before, train, rows = torch.get_num_threads(), fused.train, []
    torch.set_num_threads(1)
    with threadpool_limits(1):
        peak = max(matrix_peaks().values())
    torch.set_num_threads(before)
    for name, options in (
        ("`--params 436367`", {"params": 436_367, "epochs": 200}),
        ("`--full-precision`", {"full_precision": True}),
        ("`--no-series`", {"series": False}),
    ):
        calls = []

        def timed(job: Job, stop: np.ndarray, calls=calls) -> None:
            start = time.perf_counter()
            calls.append((train(job, stop) * product_flops(job), time.perf_counter() - start))

        fused.train = timed
        seconds = sum(
            undula.fit(path, threads=1, **options).seconds for path in kodak(args.data, 24)
        )
        fused.train = train
        flops, inside = np.sum(calls, 0)
        rows.append(
            (
                name,
                f"{flops / inside / 1e9:.0f}",
                f"{peak / 1e9:.0f}",
                f"{flops / inside / peak:.0%}",
                f"{inside / seconds:.0%}",
            )
        )
    return table(
        [
            "Options",
            "Kernel (GFLOP/s)",
            "Matrix peak (GFLOP/s)",
            "Share of the peak",
            "Share of the fit's time",
        ],
        rows,
    )


def _signals(data: Path, folder: Path):
    """Each large signal's name, file and goal, made when it is asked for."""
    wide = [image for image in map(pixels, kodak(data)) if image.shape[0] == 512]
    mosaic = np.concatenate([np.concatenate(wide[i : i + 2], 1) for i in (0, 2)])
    np.save(path := folder / "photo.npy", mosaic)
    yield "1.6 megapixels", path, 40
    np.save(path, np.tile(mosaic, (5, 2, 1)))
    yield "The same, ten times", path, 40
    np.save(path, Image.fromarray(mosaic).resize((12_288, 8192), Image.BICUBIC))
    yield "The same, enlarged to 101 megapixels", path, 40
    scan = torch.tensor(signals.read(data / "volumes" / "chris_PD.nii.gz").samples[..., 0]).float()
    np.save(
        path, torch.nn.functional.interpolate(scan[None, None], (512,) * 3, mode="trilinear")[0, 0]
    )
    yield "chris_PD, enlarged to 512³ `float32`", path, 40


def large_signals(args: Namespace) -> str:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        stored, back = Path(scratch, "field.und"), Path(scratch, "back.tif")
        for name, path, goal in _signals(args.data, Path(scratch)):
            fit = command("fit", path, "-o", stored, "--psnr", goal)
            render = command("render", stored, "-o", back)
            costs = [
                cell for run in (fit, render) for cell in (f"{run['wall']:.1f} s", run["memory"])
            ]
            rows.append((name, f"{fit['psnr']:.2f}", *costs))
            print(*rows[-1], file=sys.stderr, flush=True)
    return table(
        ["Signal", "PSNR (dB)", "`undula fit`", "Memory", "`undula render`", "Memory"],
        rows,
    )
