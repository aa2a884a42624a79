import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from undula import UndulaError
from undula.waves import HiddenWaves
from undula.waves.nn.allocation import Allocation
from undula.waves.pixels import capped_psnr, from_bytes, to_bytes
from undula.waves.training.zones import fit_zones


@pytest.fixture(scope="module")
def portrait(astronaut):
    return np.ascontiguousarray(astronaut[::2, ::2])


def quality(model, latent, photo):
    return capped_psnr(photo, to_bytes(model.decode(latent)[0]))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.integers(3, 95), st.floats(-8, 8), st.integers(0, 99))
def test_every_value_of_a_chosen_zone_comes_back(patches, budget, log_size, seed):
    allocation, levels = Allocation(96), torch.tensor([0.1, 0.8])
    random = torch.Generator().manual_seed(seed)
    values = torch.randn(2, patches, 96, generator=random) * np.exp(log_size)
    choices, _ = allocation.choose(values, levels, budget)
    packed = allocation.pack(values, choices, levels, budget)
    assert packed.shape == (2, patches, budget)
    torch.testing.assert_close(
        allocation.unpack(packed), (values * allocation.zones[choices], levels)
    )


def test_patches_that_are_alike_still_fill_the_budget():
    allocation, values = Allocation(96), torch.linspace(9, 1, 96).expand(1, 500, -1)
    choices, _ = allocation.choose(values, torch.zeros(1), 60)
    assert 59 * 500 - 10 <= allocation.zones[choices].sum() < 59 * 500


@torch.no_grad()
def test_a_plain_half_lends_its_numbers_to_the_other(bundled, portrait):
    half = portrait.copy()
    half[:, 128:] = 90
    errors = [
        np.square(
            to_bytes(bundled(from_bytes(each)[None])[0])[:, :112] - 1.0 * half[:, :112]
        ).mean()
        for each in (portrait, half)
    ]
    assert errors[1] < 0.8 * errors[0]


@torch.no_grad()
def test_each_size_is_better_than_the_last_and_bears_noise(portrait):
    found, random = [], torch.Generator().manual_seed(0)
    for size in (2048, 4096, 8192, 16384):
        model = HiddenWaves.from_pretrained(latent_size=size)
        latent = model.encode(from_bytes(portrait)[None])
        noise = 0.01 * latent.std() * torch.randn(latent.shape, generator=random)
        found.append(quality(model, latent, portrait))
        assert latent.numel() == size
        assert quality(model, latent + noise, portrait) > found[-1] - 0.3
    assert np.diff(found).min() > 1.5


@torch.no_grad()
def test_an_image_is_encoded_alike_alone_and_in_a_batch(bundled, portrait):
    images = from_bytes(np.stack([portrait[:64, :80], portrait[100:164, 100:180]]))
    torch.testing.assert_close(bundled(images)[1], bundled(images[1:])[0], atol=1e-3, rtol=0)


def test_gradients_reach_the_image_through_the_packed_latent(bundled, portrait):
    image = from_bytes(portrait[:32, :32])[None].requires_grad_()
    (gradient,) = torch.autograd.grad(bundled(image).sum(), image)
    assert gradient.mean() == pytest.approx(1, abs=0.1)


@torch.no_grad()
@pytest.mark.parametrize("size", [0, 1, 1e4])
def test_any_numbers_decode_to_some_picture(bundled, size):
    latent = size * torch.randn(1, 2, 3, 1, 32, generator=torch.Generator().manual_seed(0))
    assert 0 <= (picture := bundled.decode(latent)).min() <= picture.max() <= 1


@torch.no_grad()
def test_zones_fitted_to_stripes_serve_other_stripes_better():
    model, slant = HiddenWaves.from_pretrained(latent_size=2048), np.subtract(*np.ogrid[:32, :64])
    waves = [128 + 100 * np.sin(1.1 * slant + phase) for phase in range(20)]
    stripes = np.uint8(waves)[..., None].repeat(3, -1)
    before = quality(model, model.encode(from_bytes(stripes[-1:])), stripes[-1])
    fit_zones(model, from_bytes(stripes[:-1]))
    assert quality(model, model.encode(from_bytes(stripes[-1:])), stripes[-1]) > before + 3


@pytest.mark.parametrize(("name", "size"), [("sizes-1", 512), ("sizes-1", 5000), ("small-1", 2048)])
def test_a_size_that_a_model_lacks_is_refused(name, size):
    with pytest.raises(UndulaError, match=f"no latent size {size}"):
        HiddenWaves.from_pretrained(name, latent_size=size)
