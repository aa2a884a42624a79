"""The FKAN paper preset on one image: its quality by epoch, and its speed against the machine's.

python benchmarks/paper_preset.py quality kodim03.png --epochs 11 51
python benchmarks/paper_preset.py speed kodim03.png
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
import torch
from harness import matrix_peaks
from torch import nn

import undula
from undula.config import FitOptions
from undula.fitting.driver import Status
from undula.fitting.inputs import read_signal, start_networks
from undula.fitting.problem import Problem
from undula.fitting.statistics import Statistics
from undula.nn import FKAN


def quality(image: Path, epochs: list[int]) -> None:
    """One run. The rate follows the 500-epoch schedule, so a stop on the way is a shorter run."""
    options = FitOptions(preset="paper", epochs=max(epochs))
    problem = Problem.pose(Statistics.take(read_signal(image)), options)
    fit = start_networks(problem, options)

    def report(status: Status) -> None:
        if status.epochs in epochs:
            scores = problem.assess(fit.field())
            print(
                f"| {status.epochs:.0f} | {scores['psnr']:.2f} | {scores['ssim']:.4f} |", flush=True
            )

    print("| epochs | PSNR (dB) | SSIM |\n| --- | --- | --- |")
    fit.run(report)


def speed(image: Path, epochs: int) -> None:
    """Epochs as a user gets them: with the shuffle, Adam and the scoring of the probe."""
    ends: list[float] = [0]
    field = undula.fit(
        image, preset="paper", epochs=epochs, progress=lambda status: ends.append(status.seconds)
    )
    peaks = matrix_peaks()
    layers = [m for m in FKAN(2, field.description.channels).modules() if isinstance(m, nn.Linear)]
    # A multiplication and an addition for each weight: forwards, and for both gradients.
    work = 6 * sum(layer.weight.numel() for layer in layers) * np.prod(field.description.shape)
    epoch, least = statistics.median(np.diff(ends)), work / max(peaks.values())
    print(", ".join(f"{name} {peak / 1e9:.0f}" for name, peak in peaks.items()), "GFLOP/s\n")
    print("| threads | matrix peak | products of an epoch | at the peak | an epoch | ratio |")
    print("| --- | --- | --- | --- | --- | --- |")
    print(
        f"| {torch.get_num_threads()} | {max(peaks.values()) / 1e9:.0f} GFLOP/s "
        f"| {work / 1e12:.2f} TFLOP | {least:.2f} s | {epoch:.2f} s | {epoch / least:.2f} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=["quality", "speed"])
    parser.add_argument("image", type=Path)
    parser.add_argument("--epochs", type=int, nargs="+")
    args = parser.parse_args()
    if args.measure == "quality":
        quality(args.image, args.epochs or [11, 51])
    else:
        speed(args.image, max(args.epochs or [5]))
