"""Hidden Waves: images as the initial conditions of shared one-way wave equations."""

from typing import TYPE_CHECKING

from undula.lazy import on_first_use
from undula.waves.config import PRESETS, ModelConfig, Resources, TrainingConfig

if TYPE_CHECKING:
    from undula.waves.model import HiddenWaves
    from undula.waves.training.trainer import train

__all__ = ["PRESETS", "HiddenWaves", "ModelConfig", "Resources", "TrainingConfig", "train"]

_HOMES = {"HiddenWaves": "model", "train": "training.trainer"}
__getattr__ = on_first_use(__name__, _HOMES)
