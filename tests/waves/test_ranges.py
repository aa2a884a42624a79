"""Inputs outside [0, 1] are refused, and no image gives NaN."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from undula import UndulaError, signals
from undula.signals.registry import PICTURE_SUFFIXES
from undula.waves import HiddenWaves
from undula.waves.latent import LatentImage
from undula.waves.pixels import capped_psnr, from_bytes, to_bytes
from undula.waves.pretrained import RELEASED

MODELS = [(name, None) for name in RELEASED.values()] + [("sizes-1", 2048)]
COLOURS = 255 * np.array([[n >> 1 & 1, n >> 2, n & 1] for n in range(7, -1, -1)], np.uint8)
STRIPES = np.tile(np.array([0, 255], np.uint8)[:, None], (64, 32, 3))


@pytest.mark.parametrize("value", [255, -1, 1.1, np.nan, np.inf])
def test_values_outside_the_range_are_refused(bundled, value):
    images = torch.full((1, 3, 16, 16), 0.5)
    images[0, 1, 2, 3] = value
    for run in (bundled, bundled.encode):
        with pytest.raises(UndulaError, match=r"\[0, 1\]"):
            run(images)


def test_rounding_past_the_range_is_allowed(bundled):
    assert bundled(torch.full((1, 3, 16, 16), 1.005)).isfinite().all()


@pytest.fixture(scope="module", params=MODELS, ids=str)
def released(request):
    name, latent_size = request.param
    return HiddenWaves.from_pretrained(name, latent_size=latent_size).requires_grad_(False)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(1, 9)] * 2), st.integers(1, 8), st.booleans(), st.integers(0, 99))
def test_any_image_in_range_gives_finite_values(released, period, enlarged, saturated, seed):
    motif = np.random.default_rng(seed).integers(256, size=(*period, 3), dtype=np.uint8)
    motif = (motif >> 7) * np.uint8(255) if saturated else motif
    image = np.tile(motif.repeat(enlarged, 0).repeat(enlarged, 1), (48, 48, 1))[:48, :40]
    latent = released.encode(from_bytes(image)[None])
    rebuilt = released.decode(latent)
    assert latent.isfinite().all()
    assert rebuilt.isfinite().all()
    assert released.config.decoder == "small" or 0 <= rebuilt.min() <= rebuilt.max() <= 1


@pytest.mark.parametrize("width", [11, 16, 21, 32])
def test_colour_bars_come_back_above_25_db(bundled, width):
    bars = np.tile(COLOURS.repeat(width, 0), (128, 1, 1))
    assert capped_psnr(bars, to_bytes(bundled(from_bytes(bars)[None])[0])) > 25


def test_every_bounded_model_keeps_bars_that_cross_its_patches(released):
    rebuilt = released(from_bytes(np.tile(COLOURS.repeat(21, 0), (64, 1, 1)))[None])[0]
    centres = to_bytes(rebuilt)[:, 10::21]
    assert rebuilt.isfinite().all()
    assert released.config.decoder == "small" or ((centres > 127) == (COLOURS > 127)).all()


def test_a_pyramid_grows_no_faster_than_its_latent(random_model):
    decoder = random_model(encoder="pyramid", decoder="pyramid").decoder
    maps = torch.randn(1, 8, 8, 8)
    assert decoder(1e6 * maps).abs().max() < 1.1e3 * decoder(1e3 * maps).abs().max()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"refine_steps": 4}, {"size": 1200}])
@pytest.mark.parametrize("model", ["bundled", "codec", "first_release"])
def test_any_image_is_stored_and_decoded_without_nan(request, model, tmp_path, options):
    bundled = request.getfixturevalue(model)
    np.save(tmp_path / "a.npy", STRIPES)
    image = signals.read(tmp_path / "a.npy", channel_axis=2)
    LatentImage.encode(image, bundled, **options).save(tmp_path / "a.und")
    stored = LatentImage.load(tmp_path / "a.und")
    error = np.square(stored.decode_with(bundled) / 255 - STRIPES / 255).mean()
    assert stored.report["psnr"] == pytest.approx(-10 * np.log10(error))


def test_every_listed_extension_can_be_read():
    assert {".png", ".jpg", ".tif"} <= set(PICTURE_SUFFIXES) <= set(signals.SUFFIXES)
