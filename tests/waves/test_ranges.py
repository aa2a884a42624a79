"""Inputs outside [0, 1] are refused, and no image gives NaN."""

import numpy as np
import pytest
import torch

from undula import UndulaError, signals
from undula.signals.registry import PICTURE_SUFFIXES
from undula.waves.latent import LatentImage
from undula.waves.pixels import from_bytes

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


def test_a_decoder_that_overflows_gives_finite_values(bundled):
    assert bundled(from_bytes(STRIPES)[None]).isfinite().all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"refine_steps": 4}, {"size": 1200}])
def test_any_image_is_stored_and_decoded_without_nan(bundled, tmp_path, options):
    np.save(tmp_path / "a.npy", STRIPES)
    image = signals.read(tmp_path / "a.npy", channel_axis=2)
    LatentImage.encode(image, bundled, **options).save(tmp_path / "a.und")
    stored = LatentImage.load(tmp_path / "a.und")
    error = np.square(stored.decode_with(bundled) / 255 - STRIPES / 255).mean()
    assert stored.report["psnr"] == pytest.approx(-10 * np.log10(error))


def test_every_listed_extension_can_be_read():
    assert {".png", ".jpg", ".tif"} <= set(PICTURE_SUFFIXES) <= set(signals.SUFFIXES)
