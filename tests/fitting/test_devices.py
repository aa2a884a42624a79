"""Plain PyTorch: on the CPU always, and on each other device that is present."""

import numpy as np
import pytest
import torch

import undula
from undula.kernels import fused
from undula.signals import Grid, from_array
from undula.waves import HiddenWaves
from undula.waves.latent import LatentImage

on_each_device = pytest.mark.parametrize(
    "device",
    [
        pytest.param(name, marks=pytest.mark.skipif(not found, reason=f"needs a {name} device"))
        for name, found in (("cuda", torch.cuda.is_available()), ("mps", torch.mps.is_available()))
    ],
)


def test_rendering_in_plain_pytorch_gives_the_kernels_values(photo, monkeypatch):
    field, grid = undula.fit(photo, psnr=30, series=False), Grid((50, 70), (0.3, 0.1), (1.7, 0.6))
    expected = np.asarray(field.outputs(grid))
    monkeypatch.setattr(fused, "evaluate", None)
    np.testing.assert_allclose(field.numpy().to("cpu:0").outputs(grid), expected, atol=1e-5)


@on_each_device
@pytest.mark.parametrize(
    "options", [{}, {"series": False}, {"full_precision": True}, {"model": "siren"}]
)
def test_a_field_fitted_on_a_device_renders_alike_on_both(photo, device, options, tmp_path):
    undula.fit(photo, psnr=33, device=device, **options).save(tmp_path / "a.und")
    field = undula.load(tmp_path / "a.und")
    assert field.report["reached"]
    here, there = field.render().astype(int), field.to(device).render()
    assert np.abs(here - there).max() <= 1
    assert np.mean(here != there) < 0.002


@on_each_device
def test_hidden_waves_decode_alike_on_both(photo, device):
    latent = LatentImage.encode(from_array(photo), HiddenWaves.from_pretrained().to(device))
    assert np.abs(latent.decode().astype(int) - latent.decode(device=device)).max() <= 2
