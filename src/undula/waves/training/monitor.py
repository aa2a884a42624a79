"""What a person watches during a run: curves.png, samples.png and history.json."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from undula.files import replacing
from undula.waves.training.checkpoint import Record

CURVES, SAMPLES, HISTORY = "curves.png", "samples.png", "history.json"


def write_progress(
    folder: Path, record: Record, originals: np.ndarray, reconstructions: np.ndarray
) -> None:
    """`originals` and `reconstructions` are 8-bit (photos, side, side, 3)."""
    with replacing(folder / SAMPLES) as scratch:
        Image.fromarray(np.vstack([np.hstack([*originals]), np.hstack([*reconstructions])])).save(
            scratch
        )
    with replacing(folder / CURVES) as scratch:
        _curves(record).savefig(scratch, dpi=120)
    summary = {
        "settings": record.settings,
        "seconds": record.seconds,
        "history": [asdict(validation) for validation in record.history],
        "skipped": sorted(record.skipped.values()),
    }
    with replacing(folder / HISTORY) as scratch:
        scratch.write_text(json.dumps(summary, indent=2) + "\n")


def _curves(record: Record) -> Figure:
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="PSNR (dB)")
    steps = [validation.step for validation in record.history]
    axes.plot(
        steps, [point.training_psnr for point in record.history], ".-", label="training crops"
    )
    axes.plot(steps, [point.psnr for point in record.history], ".-", label="held-out photos")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
