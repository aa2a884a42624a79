"""A model as a folder (config.json and model.safetensors), and the models inside the package.

Each folder under bundled/ is a released model. Files in the wild name it by hash, so it is never
changed or removed: a better model gets a new folder and joins `RELEASED`.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from undula.errors import UndulaError, reading
from undula.files import check_output, make_folder, write_together
from undula.waves.config import ModelConfig
from undula.waves.sizes import picked

BUNDLED = Path(__file__).with_name("bundled")
DEFAULT, CODEC = "sizes-1", "codec-1"
RELEASED = {
    "9e0c72a690b466de74f69e082143b34c2b94a13aadc1ee8cdb0b1326aefeb95a": ("codec-1", 65536),
    "17cd310c8d269da277b11106423d69647bb7cb787d62f5d95ffda3c8fa63fdee": ("sizes-1", 2048),
    "387c06414bedf3d07467a5e8f40a120e139ff593dd11bd515e3e68c88ae3fcaa": ("sizes-1", 4096),
    "2329bd5425b23228d9245083edf19a96061b42382ab5b861b9a56b1ead8833b8": ("sizes-1", 8192),
    "65fed5005fe99bf635c0d5d8f755faffd0d3cf64da8d7e2ac45fb1d0faf86f1c": ("sizes-1", 16384),
    "ef306dd2404d467f7b3dbde371de47a131062a603d6be2d4ebe08a404f148d2f": ("small-1", 8192),
    "0d425be15aed5600b27ed1dbc1af4a2348f21700b339cee406c9fa09f50b595f": ("whole-1", 4096),
}
"""Each bundled model's folder and latent size, by its hash."""
DEFAULT_SIZE = 8192
FORMAT = 2
"""Format 2 may hold several sizes, whose channels it lists."""
CONFIG, WEIGHTS = "config.json", "model.safetensors"

Model = TypeVar("Model", bound=nn.Module)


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


def save(
    folder: Path,
    config: ModelConfig,
    weights: Mapping[str, Tensor],
    channels: Sequence[int] = (),
    *,
    force: bool,
) -> None:
    """The weights of several sizes are `sizes.joined`, and come with each size's `channels`."""
    make_folder(folder)
    for name in (WEIGHTS, CONFIG):
        check_output(folder / name, force=force)
    stored = {"format": FORMAT, "model": asdict(config), "sizes": [*channels] or [config.channels]}
    text = json.dumps(stored, indent=2) + "\n"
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


def configurations(folder: Path) -> dict[int, ModelConfig]:
    """By latent size."""
    with reading(folder / CONFIG, "a model's configuration"):
        stored = json.loads((folder / CONFIG).read_bytes())
        if stored["format"] > FORMAT or set(stored["model"]) - asdict(ModelConfig()).keys():
            raise UndulaError(f"{folder / CONFIG} comes from a later release; upgrade Undula.")
        config = ModelConfig(**stored["model"])
        sizes = stored["sizes"] if len(stored.get("sizes", ())) > 1 else [config.channels]
        configs = [replace(config, channels=channels) for channels in sizes]
    return {each.latent_size(256, 256): each for each in configs}


def load(
    build: Callable[[ModelConfig], Model], source: str | Path | None, latent_size: int | None = None
) -> Model:
    configs = configurations(folder := locate(source))
    usual = DEFAULT_SIZE if DEFAULT_SIZE in configs else max(configs)
    if not (config := configs.get(usual if latent_size is None else latent_size)):
        raise UndulaError(
            f"The model {folder.name} has no latent size {latent_size!r}; "
            f"choose one of {', '.join(map(str, sorted(configs)))}."
        )
    with reading(folder / WEIGHTS, "a model's weights"):
        weights = picked(safetensors.torch.load_file(folder / WEIGHTS), config.channels)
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
