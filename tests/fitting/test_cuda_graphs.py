"""The paper preset on CUDA, where it replays a graph."""

import numpy as np
import pytest
import torch
from torch import nn

import undula
from undula.config import MODELS, FitOptions
from undula.fitting.inputs import open_input
from undula.fitting.modules import paper, steps

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a cuda device")
PAPER = {"preset": "paper", "device": "cuda", "params": 20_000}


@pytest.fixture
def images(photo):
    """A wide one and an upright one, of a whole batch and a short one."""
    return [photo[:64, :80], photo[:80, 64:]]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("model", [*MODELS, "wire:complex", "ffn:gaussian"])
def test_a_graph_takes_the_steps_that_it_recorded(images, model, count, monkeypatch):
    def changes():
        options = FitOptions(**PAPER, model=model, epochs=3)
        problems = [open_input(x, None, options).pose().whole() for x in images[:count]]
        fits = [paper.PaperFit(problem, options) for problem in problems]
        before = np.stack([fit.field().model.weights for fit in fits])
        paper.train(fits, [lambda _: None] * count)
        return np.stack([fit.field().model.weights for fit in fits]) - before

    replayed = changes()
    monkeypatch.setattr(steps.Stack, "capture", lambda _: None)
    plain = changes()
    assert np.linalg.norm(replayed - plain) < 0.01 * np.linalg.norm(plain)


def test_a_stacked_comparison_scores_as_single_fits_do(images, tmp_path):
    for number, image in enumerate(images):
        np.save(tmp_path / f"{number}.npy", image)
    options, before = PAPER | {"epochs": 30}, torch.backends.cuda.matmul.fp32_precision
    found = undula.compare(tmp_path, "siren", output=tmp_path / "out", channel_axis=-1, **options)
    for image, entry in zip(images, found["inputs"], strict=True):
        alone, record = undula.fit(image, model="siren", **options), entry["results"][0]
        assert record["psnr"] == pytest.approx(alone.report["psnr"], abs=0.1)
        assert record["psnr"] == pytest.approx(max(record["curve"]["quality"]), abs=0.02)
    assert torch.backends.cuda.matmul.fp32_precision == before


def test_a_shape_reaches_its_goal():
    ball = np.square(np.indices((20, 20, 20)) - 9.3).sum(0) < 60
    assert undula.fit(ball, model="siren", iou=0.95, **PAPER).report["reached"]


def test_ctrl_c_and_a_budget_of_time_end_a_fit(images):
    def interrupt(status):
        if status.epochs == 3:
            raise KeyboardInterrupt

    with pytest.raises(undula.Interrupted) as caught:
        undula.fit(images[0], progress=interrupt, **PAPER)
    assert caught.value.field.report["epochs"] == 3
    assert 0 < undula.fit(images[0], time=1e-6, **PAPER).report["epochs"] < 1


def test_a_registered_model_runs_its_python_at_every_step(images, monkeypatch):
    sizes = []

    class Counting(nn.Linear):
        def forward(self, x):
            if self.training and x.is_cuda and x.sum().item() < np.inf:
                sizes.append(len(x))
            return super().forward(x)

    monkeypatch.setattr("undula.config.models._registered", {})
    undula.register_model("counting", Counting)
    undula.fit(images[0], model="counting", epochs=3, **PAPER)
    assert sizes == [4096, 1024] * 3
