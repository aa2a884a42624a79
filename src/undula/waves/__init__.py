"""Hidden Waves: images as the initial conditions of shared one-way wave equations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from undula.waves.config import PRESETS, ModelConfig, Resources, TrainingConfig

if TYPE_CHECKING:
    from undula.waves.model import HiddenWaves
    from undula.waves.training.trainer import train

__all__ = ["PRESETS", "HiddenWaves", "ModelConfig", "Resources", "TrainingConfig", "train"]

# These need PyTorch, which `undula waves --help` must not wait for.
_LAZY = {"HiddenWaves": "model", "train": "training.trainer"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
