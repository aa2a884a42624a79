"""A model as a folder (config.json and model.safetensors), and the models inside the package.

Each folder under bundled/ is a released model. Files in the wild name it by hash, so it is never
changed or removed: a better model gets a new folder and joins `RELEASED`.
"""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from undula.errors import UndulaError, reading
from undula.files import check_output, make_folder, write_together
from undula.waves.config import LEAST_BUDGET, ModelConfig

BUNDLED = Path(__file__).with_name("bundled")
DEFAULT, CODEC = "sizes-1", "codec-1"
RELEASED = {
    "7acde7b2decbb3d25cf12df11cb4babcbabc1790a54a74fe9d74a786a065bf01": "codec-1",
    "dcf433fb209553c5ffc202a7ebc98687d2175e1ee0d2d9112d0dd3a172e7b94b": "sizes-1",
    "ef306dd2404d467f7b3dbde371de47a131062a603d6be2d4ebe08a404f148d2f": "small-1",
    "0d425be15aed5600b27ed1dbc1af4a2348f21700b339cee406c9fa09f50b595f": "whole-1",
}
"""Each bundled model's folder, by its hash."""
FORMAT = 1
CONFIG, WEIGHTS = "config.json", "model.safetensors"

Model = TypeVar("Model", bound=nn.Module)


def fingerprint(config: ModelConfig, weights: Mapping[str, Tensor]) -> str:
    """SHA-256 of the weights and of the settings that differ from their defaults.

    Leaving defaults out keeps a model's hash the same when a later release adds a setting. It is
    also the same for every budget, which only encoding needs.
    """
    defaults, given = asdict(ModelConfig()), asdict(config) | {"budget": config.budget > 0}
    settings = {name: value for name, value in given.items() if value != defaults[name]}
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


def locate(source: str | Path | None) -> Path:
    """`source` is a folder, or else the name of a bundled model."""
    folder = BUNDLED / DEFAULT if source is None else Path(source)
    if not folder.exists() and BUNDLED / folder in BUNDLED.iterdir():
        folder = BUNDLED / folder
    if not (folder / CONFIG).is_file():
        raise UndulaError(
            f"{folder} is not a model; give a folder with {CONFIG} and {WEIGHTS}, "
            "as `undula waves train` writes."
        )
    return folder


def configuration(folder: Path) -> ModelConfig:
    with reading(folder / CONFIG, "a model's configuration"):
        stored = json.loads((folder / CONFIG).read_bytes())
        if stored["format"] > FORMAT or set(stored["model"]) - asdict(ModelConfig()).keys():
            raise UndulaError(f"{folder / CONFIG} comes from a later release; upgrade Undula.")
        return ModelConfig(**stored["model"])


def _resized(config: ModelConfig, latent_size: int, name: str) -> ModelConfig:
    patches, own = math.prod(config.latent_shape(256, 256)[:2]), config.latent_size(256, 256)
    if latent_size == own:
        return config
    sizes = range(LEAST_BUDGET * patches, config.channels * patches, patches)
    if config.budget and latent_size in sizes:
        return replace(config, budget=int(latent_size) // patches)
    others = f"a multiple of {patches} from {sizes[0]} to {sizes[-1]}" if config.budget else own
    raise UndulaError(f"The model {name} has no latent size {latent_size!r}; give {others}.")


def load(
    build: Callable[[ModelConfig], Model], source: str | Path | None, latent_size: int | None = None
) -> Model:
    config = configuration(folder := locate(source))
    if latent_size is not None:
        config = _resized(config, latent_size, folder.name)
    with reading(folder / WEIGHTS, "a model's weights"):
        weights = safetensors.torch.load_file(folder / WEIGHTS)
    # On the meta device, a configuration cannot claim more memory than its weights have.
    with torch.device("meta"):
        model = build(config)
    likes = model.float().state_dict()
    if {(k, like.shape) for k, like in likes.items()} != {(k, w.shape) for k, w in weights.items()}:
        raise UndulaError(f"The weights in {folder} do not fit its {CONFIG}; copy both again.")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise UndulaError(f"The weights in {folder} are not all finite; train the model again.")
    for name, like in likes.items():
        laid_out = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="cpu")
        weights[name] = laid_out.copy_(weights[name])
    model.load_state_dict(weights, assign=True)
    return model.eval()
