"""All that a run needs to go on, in one safetensors file that is replaced in one step."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
from torch import Tensor

from undula.errors import UndulaError, reading
from undula.files import replacing
from undula.waves.pretrained import tensor_bytes

CHECKPOINT = "checkpoint.safetensors"


@dataclass(frozen=True)
class Validation:
    step: int
    training_psnr: float
    """Mean over the crops since the validation before."""
    psnr: float
    """Mean over the held-out photos."""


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


@dataclass(frozen=True)
class Checkpoint:
    record: Record
    tensors: dict[str, Tensor]


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(tensor_bytes(checkpoint.tensors, json.dumps(asdict(checkpoint.record))))


def read_checkpoint(path: Path, settings: dict[str, Any]) -> Checkpoint:
    """Read a checkpoint, unless it was made with other settings."""
    with reading(path, "a checkpoint"), safetensors.safe_open(path, "pt") as file:
        stored = json.loads(file.metadata()["undula"])
        history = [Validation(**validation) for validation in stored["history"]]
        skipped = {int(index): reason for index, reason in stored["skipped"].items()}
        record = Record(**stored | {"history": history, "skipped": skipped})
        names = file.keys()
        tensors = {name: file.get_tensor(name).clone() for name in names}
    differences = [
        "other images"
        if name == "data"
        else f"{name.replace('_', '-')} {was}, not {settings[name]}"
        for name, was in record.settings.items()
        if was != settings.get(name, was)
    ]
    if differences:
        raise UndulaError(
            f"{path.parent} holds a run with {' and '.join(differences)}; "
            "repeat its command to resume it, or pass --force to start again."
        )
    return Checkpoint(record, tensors)
