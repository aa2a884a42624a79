"""What a run writes as it goes: all it needs to resume, and charts for a person to watch."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from undula.errors import UndulaError, reading
from undula.files import replacing
from undula.waves.config import ModelConfig, TrainingConfig
from undula.waves.pretrained import tensor_bytes

CHECKPOINT = "checkpoint.safetensors"
PROGRESS = CURVES, SAMPLES, HISTORY = "curves.png", "samples.png", "history.json"


@dataclass(frozen=True)
class Validation:
    step: int
    training_psnr: float
    """Mean over the crops since the validation before."""
    psnr: float
    """Mean over the held-out photos, and over the `parts`."""
    parts: list[float] = field(default_factory=list)
    """For each size, largest first, or for each of a codec's rates."""


@dataclass
class Record:
    """The part of a run's state that is not tensors."""

    settings: dict[str, Any]
    """Both configurations and the data's fingerprint. A run resumes only if all are the same."""
    step: int = 0
    seconds: float = 0.0
    history: list[Validation] = field(default_factory=list)
    skipped: dict[int, str] = field(default_factory=dict)
    psnr_sum: float = 0.0
    """Of the training steps since the last validation."""
    scaler: dict[str, Any] = field(default_factory=dict)
    """The loss scale, when training in float16."""

    @property
    def best(self) -> Validation:
        return max(self.history, key=lambda validation: validation.psnr)


Checkpoint = tuple[Record, dict[str, Tensor]]


def write(path: Path, record: Record, tensors: dict[str, Tensor]) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(tensor_bytes(tensors, json.dumps(asdict(record))))


def read(path: Path, settings: dict[str, Any]) -> Checkpoint:
    """Read a checkpoint, unless it was made with other settings."""
    with reading(path, "a checkpoint"), safetensors.safe_open(path, "pt") as file:
        stored = json.loads(file.metadata()["undula"])
        history = [Validation(**validation) for validation in stored["history"]]
        skipped = {int(index): reason for index, reason in stored["skipped"].items()}
        record = Record(**stored | {"history": history, "skipped": skipped})
        names = file.keys()
        tensors = {name: file.get_tensor(name).clone() for name in names}
    absent = asdict(ModelConfig()) | asdict(TrainingConfig()) | {"start": None}
    differences = [
        "other images" if key == "data" else f"{key.replace('_', '-')} {was}, not {settings[key]}"
        for key, was in (absent | record.settings).items()
        if was != settings.get(key, was)
    ]
    if differences:
        raise UndulaError(
            f"{path.parent} holds a run with {' and '.join(differences)}; "
            "repeat its command to resume it, or pass --force to start again."
        )
    return record, tensors


def write_progress(folder: Path, record: Record, photos: np.ndarray) -> None:
    """`photos` are originals and their reconstructions: 8-bit (2, photos, side, side, 3)."""
    with replacing(folder / SAMPLES) as scratch:
        Image.fromarray(np.vstack([np.hstack(row) for row in photos])).save(scratch)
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
    for name, label in (("training_psnr", "training crops"), ("psnr", "held-out photos")):
        axes.plot(steps, [getattr(point, name) for point in record.history], ".-", label=label)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
