"""Every model in every preset: fit, save, load in a new process, render."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import undula
from undula.fields.metrics import psnr
from undula.fitting.modules.recipes import VARIANTS
from undula.nn.registry import MODELS

CHOICES = [(model, None) for model in MODELS] + [(m, name) for name, (m, _) in VARIANTS.items()]
RENDER = """
import pathlib, sys, numpy, undula
for path in pathlib.Path(sys.argv[1]).glob("*.und"):
    numpy.save(path.with_suffix(".npy"), undula.load(path).render())
"""


def test_every_model_fits_saves_reloads_and_renders(photo, tmp_path):
    image, fields = photo[40:56, 40:64], {}
    flat = psnr(image, np.broadcast_to(image.mean((0, 1)), image.shape))
    for model, activation in CHOICES:
        for preset, epochs in ("tiled", 20), ("paper", 3):
            name, scores = f"{preset}-{model}-{activation}", []
            fields[name] = field = undula.fit(
                image,
                model=model,
                activation=activation,
                preset=preset,
                epochs=epochs,
                params=2000,
                progress=lambda status, scores=scores: scores.append(status.psnr),
            )
            field.save(tmp_path / f"{name}.und")
            assert field.parameter_count <= 2000, name
            assert field.report["psnr"] > (flat + 3 if preset == "tiled" else scores[0]), name

    subprocess.run([sys.executable, "-c", RENDER, tmp_path], check=True)
    points = torch.tensor(np.indices(image.shape[:2]), dtype=torch.float64).movedim(0, -1)
    for name, field in fields.items():
        rendered = np.load(tmp_path / f"{name}.npy")
        assert np.array_equal(rendered, field.render()), name
        assert psnr(image, rendered) == pytest.approx(field.report["psnr"]), name
        values = undula.load(tmp_path / f"{name}.und")(points.requires_grad_())
        assert np.abs(values.detach().numpy().clip(0, 255) - rendered).max() < 0.6, name
        assert torch.autograd.grad(values.sum(), points)[0].isfinite().all(), name
