from dataclasses import replace
from functools import partial

import pytest
import torch

from undula.errors import UndulaError
from undula.waves import PRESETS, HiddenWaves, ModelConfig, TrainingConfig
from undula.waves.nn.mobile_former import MobileFormer
from undula.waves.nn.paper_decoder import PaperDecoder

PAPER = PRESETS["paper"][0]
ABLATIONS = [
    {"paths": 1},
    {"paths": 16},
    {"patch": 32, "map_size": 16},
    {"starts": "corners"},
    {"speeds": "real"},
    {"speeds": "ones"},
    {"generator": "convolution"},
    {"generator": "repetition"},
    {"pooling": "attention"},
    {"decoder": "paper"},
    {"encoder": "pyramid", "decoder": "pyramid"},
    {"generator": "plane-waves", "paths": 1, "channels": 16, "map_size": 2},
]


def millions(module):
    return sum(weight.numel() for weight in module.parameters()) / 1e6


@pytest.mark.parametrize(("map_size", "size"), [(64, 4.72), (128, 1.90)])
def test_decoders_have_the_sizes_in_the_paper(map_size, size):
    assert round(millions(PaperDecoder(1024, 256 // map_size)), 2) == size


def test_mobile_former_has_the_size_of_table_7():
    with torch.device("meta"):
        assert round(millions(MobileFormer(256))) == 21


@pytest.mark.parametrize(("patch", "map_size"), [(256, 16), (256, 32), (256, 128), (512, 64)])
def test_paper_preset_at_the_sizes_of_table_4(patch, map_size):
    config = replace(PAPER, patch=patch, map_size=map_size)
    with torch.device("meta"):
        decoder = PaperDecoder(config.channels, config.cell)
        assert decoder(torch.empty(1, 1024, map_size, map_size)).shape == (1, 3, patch, patch)
    assert config.latent_size(patch, patch) == 4096


def test_paper_architecture_learns():
    torch.manual_seed(0)
    model = HiddenWaves(replace(PAPER, channels=32, patch=32, map_size=8))
    images = torch.rand(2, 3, 1, 1).expand(-1, -1, 32, 32)
    before = (model(images) - images).square().mean()
    before.backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    assert (model(images) - images).square().mean() < before


@pytest.mark.parametrize("changes", ABLATIONS, ids=str)
def test_every_weight_of_an_ablation_gets_a_gradient(random_model, changes):
    model, images = random_model(**changes), torch.rand(2, 3, 20, 37)
    (model(images) - images).square().mean().backward()
    assert [name for name, weight in model.named_parameters() if not weight.grad.any()] == []


def test_recomputing_gives_the_same_gradients_from_less_memory(random_model):
    images, gradients, kept = torch.rand(3, 3, 32, 32, dtype=torch.float64), [], []

    def count(tensor):
        kept[-1] += tensor.numel()
        return tensor

    for recompute in (False, True):
        model = random_model(map_size=8, decoder="paper").double()
        model.recompute = recompute
        kept.append(0)
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            loss = (model(images) - images).square().mean()
        gradients.append(torch.autograd.grad(loss, list(model.parameters())))
    torch.testing.assert_close(*gradients)
    assert kept[1] < kept[0] / 10


def test_images_of_any_size_fill_whole_patches(random_model):
    model = random_model()
    latent = model.encode(torch.rand(2, 3, 17, 1))
    assert latent.shape == (2, 2, 1, 4, 8)
    assert torch.equal(model.decode(latent, (17, 1)), model.decode(latent)[:, :, :17, :1])


@pytest.mark.parametrize(
    "images", [torch.rand(3, 8, 8), torch.rand(1, 8, 8, 3), torch.zeros(1, 3, 8, 8).byte()]
)
def test_encode_names_the_layout_that_it_needs(random_model, images):
    with pytest.raises(UndulaError, match=r"\(batch, 3, height, width\)"):
        random_model().encode(images)


def test_decode_refuses_another_models_latent(random_model):
    with pytest.raises(UndulaError, match="4, 8"):
        random_model().decode(torch.zeros(1, 2, 2, 2, 16))


@pytest.mark.parametrize(
    ("make", "changes", "message"),
    [
        (ModelConfig, {"paths": 0}, "paths"),
        (ModelConfig, {"channels": 2.5}, "whole number"),
        (ModelConfig, {"starts": "middle"}, "one of centre"),
        (ModelConfig, {"patch": 20}, "multiple of 8"),
        (ModelConfig, {"map_size": 5}, "does not divide"),
        (ModelConfig, {"decoder": "paper", "map_size": 16}, "no decoder"),
        (ModelConfig, {"generator": "convolution", "patch": 24, "map_size": 6}, "power of two"),
        (ModelConfig, {"decoder": "pyramid", "patch": 24, "map_size": 4}, "multiple of 16"),
        (ModelConfig, {"generator": "plane-waves"}, "one path"),
        (ModelConfig, {"codec": True, "channels": 8}, "at least 96"),
        (partial(replace, PRESETS["sizes"][0]), {"budget": 192}, "give 3 to 191"),
        (TrainingConfig, {"time": 5}, "exactly one"),
        (TrainingConfig, {"learning_rate": float("nan")}, "learning_rate"),
        (TrainingConfig, {"steps": 5, "epochs": 5}, "exactly one"),
        (TrainingConfig, {"warmup": 1.0}, "below 1"),
    ],
)
def test_senseless_settings_are_refused(make, changes, message):
    with pytest.raises(UndulaError, match=message):
        make(**changes)
