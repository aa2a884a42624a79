"""A model as a folder (config.json and model.safetensors), and the models inside the package.

Each folder under bundled/ is a released model. Files in the wild name it by hash, so it is never
changed or removed: a better model gets a new folder and becomes `DEFAULT`.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from undula.errors import UndulaError, reading
from undula.files import check_output, make_folder, write_together
from undula.waves.config import ModelConfig

BUNDLED = Path(__file__).with_name("bundled")
DEFAULT = "small-1"
FORMAT = 1
CONFIG, WEIGHTS = "config.json", "model.safetensors"

Model = TypeVar("Model", bound=nn.Module)


def bundled_folders() -> list[Path]:
    return sorted(config.parent for config in BUNDLED.glob(f"*/{CONFIG}"))


def fingerprint(config: ModelConfig, weights: Mapping[str, Tensor]) -> str:
    """SHA-256 of the weights and of the settings that differ from their defaults.

    Leaving defaults out keeps a model's hash the same when a later release adds a setting.
    """
    defaults = asdict(ModelConfig())
    settings = {name: value for name, value in asdict(config).items() if value != defaults[name]}
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.float().cpu().numpy().astype("<f4").tobytes())
    return digest.hexdigest()


def tensor_bytes(tensors: Mapping[str, Tensor], note: str | None = None) -> bytes:
    """As a safetensors file."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(plain, {"undula": note} if note else None)


def save(folder: Path, config: ModelConfig, weights: Mapping[str, Tensor], *, force: bool) -> None:
    make_folder(folder)
    for name in (WEIGHTS, CONFIG):
        check_output(folder / name, force=force)
    text = json.dumps({"format": FORMAT, "model": asdict(config)}, indent=2) + "\n"
    write_together({folder / WEIGHTS: tensor_bytes(weights), folder / CONFIG: text.encode()})


def load(build: Callable[[ModelConfig], Model], source: str | Path | None) -> Model:
    """`source` is a folder, or else the name of a bundled model."""
    folder = BUNDLED / DEFAULT if source is None else Path(source)
    if not folder.exists() and BUNDLED / folder in bundled_folders():
        folder = BUNDLED / folder
    if not (folder / CONFIG).is_file():
        raise UndulaError(
            f"{folder} is not a model; give a folder with {CONFIG} and {WEIGHTS}, "
            "as `undula waves train` writes."
        )
    with reading(folder / CONFIG, "a model's configuration"):
        stored = json.loads((folder / CONFIG).read_bytes())
        if stored["format"] > FORMAT or set(stored["model"]) - asdict(ModelConfig()).keys():
            raise UndulaError(f"{folder / CONFIG} comes from a later release; upgrade Undula.")
        config = ModelConfig(**stored["model"])
    with reading(folder / WEIGHTS, "a model's weights"):
        weights = safetensors.torch.load_file(folder / WEIGHTS)
    # On the meta device, a configuration cannot claim more memory than its weights have.
    with torch.device("meta"):
        model = build(config)
    expected = {name: like.shape for name, like in model.state_dict().items()}
    if expected != {name: tensor.shape for name, tensor in weights.items()}:
        raise UndulaError(f"The weights in {folder} do not fit its {CONFIG}; copy both again.")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise UndulaError(f"The weights in {folder} are not all finite; train the model again.")
    model.to_empty(device="cpu").load_state_dict(weights)
    return model.float().eval()
