from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from undula.waves import HiddenWaves, ModelConfig


@pytest.fixture(scope="session")
def tiny() -> ModelConfig:
    return ModelConfig(channels=8, paths=4, patch=16, map_size=4, width=8, blocks=2)


@pytest.fixture(scope="session")
def random_model(tiny: ModelConfig) -> Callable[..., HiddenWaves]:
    """Makes a tiny model whose residual blocks, which start at zero, all have an effect."""

    def make(seed: int = 0, **changes: object) -> HiddenWaves:
        torch.manual_seed(seed)
        model = HiddenWaves(replace(tiny, **changes))
        for weight in model.parameters():
            if not weight.any():
                torch.nn.init.normal_(weight, std=0.3)
        return model.eval()

    return make


@pytest.fixture(scope="session")
def codec() -> HiddenWaves:
    return HiddenWaves.from_pretrained("codec-1")


@pytest.fixture(scope="session")
def first_release() -> HiddenWaves:
    return HiddenWaves.from_pretrained("small-1")


@pytest.fixture(scope="session")
def bundled() -> HiddenWaves:
    return HiddenWaves.from_pretrained()


@pytest.fixture(scope="session")
def astronaut() -> np.ndarray:
    return data.astronaut()


@pytest.fixture(scope="session")
def photo_folder(tmp_path_factory: pytest.TempPathFactory, astronaut: np.ndarray) -> Path:
    """Twelve pieces of a photo, 48 pixels a side."""
    folder = tmp_path_factory.mktemp("photos")
    for index in range(12):
        top, left = 100 * (index // 4), 100 * (index % 4)
        piece = astronaut[top : top + 96 : 2, left : left + 96 : 2]
        Image.fromarray(piece).save(folder / f"{index:02}.png")
    return folder
