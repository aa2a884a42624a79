"""A program may make float64 PyTorch's default."""

import numpy as np
import pytest
import torch

import undula
from undula import signals
from undula.nn.registry import MODELS
from undula.waves import HiddenWaves
from undula.waves.latent import LatentImage


@pytest.fixture(autouse=True)
def doubles():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("preset", ["tiled", "paper"])
@pytest.mark.parametrize("model", MODELS)
def test_every_model_fits_saves_and_renders(model, preset, photo, tmp_path):
    options = {"model": model, "preset": preset, "params": 2000, "epochs": 2, "threads": 1}
    field = undula.fit(photo[:16, :16], **options)
    field.save(tmp_path / "a.und")
    assert field(torch.ones(1, 2)).isfinite().all()
    samples = undula.load(tmp_path / "a.und").render()
    torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(samples, undula.load(tmp_path / "a.und").render())


def test_hidden_waves_encodes_as_it_does_in_float32(photo, tmp_path):
    np.save(tmp_path / "a.npy", photo[:32, :32])
    image = signals.read(tmp_path / "a.npy", channel_axis=2)
    latent = LatentImage.encode(image, HiddenWaves.from_pretrained(), refine_steps=2)
    torch.set_default_dtype(torch.float32)
    assert (
        latent.report
        == LatentImage.encode(image, HiddenWaves.from_pretrained(), refine_steps=2).report
    )
