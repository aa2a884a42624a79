"""Time the bundled Hidden Waves model, and training steps of the paper's.

    python benchmarks/waves_speed.py DATA [--threads 2]

DATA holds kodak/ and photos/train. Each measurement has a new process, for its peak memory.
"""

import argparse
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from undula import signals
from undula.runtime.processes import Processes
from undula.waves import PRESETS, HiddenWaves, Resources
from undula.waves.latent import LatentImage
from undula.waves.photos import Photos
from undula.waves.pixels import centre_square
from undula.waves.training.learner import Learner, learning_rate
from undula.waves.windows import decode_samples, encode_samples

IMAGENET_IMAGES = 1_281_167


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def bundled(data: Path) -> None:
    model, image = HiddenWaves.from_pretrained(), signals.read(min((data / "kodak").glob("*.png")))
    latent = encode_samples(model, image)
    for name, work in {
        "encode": lambda: encode_samples(model, image),
        "decode": lambda: decode_samples(model, latent, image.description),
        "encode, decode and measure": lambda: LatentImage.encode(image, model),
    }.items():
        median = statistics.median(seconds(work) for _ in range(5))
        print(f"{image.samples.shape} {name}: {median:.3f} s, {peak_gigabytes():.2f} GB")
    large = signals.from_array(np.tile(image.samples, (4, 4, 1)))
    taken = seconds(lambda: LatentImage.encode(large, model))
    print(f"{large.samples.shape} {name}: {taken:.1f} s, {peak_gigabytes():.2f} GB")
    for steps in (0, 20):
        began = time.perf_counter()
        psnr = LatentImage.encode(image, model, refine_steps=steps).report["psnr"]
        print(f"{steps} steps of refinement: {time.perf_counter() - began:.1f} s, {psnr:.2f} dB")


def paper(data: Path, batch: int, recompute: bool, steps: int) -> None:
    """Steps on one batch, at the learning rate that the preset has after its first epoch."""
    config, training = PRESETS["paper"]
    photos = Photos([data / "photos/train"])
    crops = torch.from_numpy(np.stack([centre_square(photos.get(i), 256) for i in range(batch)]))
    torch.manual_seed(0)
    training, machine = replace(training, batch_size=batch), Processes(0, 1, crops.device)
    learner = Learner(HiddenWaves(config), training, Resources(recompute=recompute), machine)
    scores = []

    def step() -> None:
        scores.append(learner.step(crops, learning_rate(training, 0, training.epochs)))

    each = statistics.median(seconds(step) for _ in range(steps)) / batch
    years = each * IMAGENET_IMAGES * training.epochs / (365.25 * 86400)
    print(
        f"paper, batch {batch}, {recompute=}, {learner.precision}: {each:.2f} s an image "
        f"({years:.1f} years in all), {peak_gigabytes():.2f} GB, "
        f"PSNR {' '.join(f'{score:.2f}' for score in scores)}"
    )


def paper_operations() -> None:
    config, training = PRESETS["paper"]
    model = HiddenWaves(config).requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, 256, 256))
    forward = counter.get_total_flops()
    print(
        f"paper: {sum(weight.numel() for weight in model.parameters()):,} parameters, "
        f"{forward / 1e9:.0f} GFLOP an image forward, and at three times that for a step "
        f"{3 * forward * IMAGENET_IMAGES * training.epochs:.1e} FLOP in all"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    for job in (
        (bundled, args.data),
        (paper, args.data, 1, False, 4),
        (paper, args.data, 2, False, 2),
        (paper, args.data, 2, True, 2),
        (paper_operations,),
    ):
        setup = torch.set_num_threads, (args.threads,)
        with ProcessPoolExecutor(1, get_context("spawn"), *setup) as process:
            process.submit(*job).result()


if __name__ == "__main__":
    main()
