import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from undula.fields.metrics import psnr, ssim
from undula.signals import windows


@pytest.mark.parametrize("block", [2**21, 100])
def test_scores_agree_with_scikit_image(photo, block, monkeypatch):
    monkeypatch.setattr(windows, "BLOCK_VALUES", block)
    noisy = (photo + np.random.default_rng(0).normal(0, 9, photo.shape)).clip(0, 255).astype("u1")
    wang = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}
    assert psnr(photo, noisy) == pytest.approx(peak_signal_noise_ratio(photo, noisy))
    assert ssim(photo, noisy) == pytest.approx(structural_similarity(photo, noisy, **wang))


def test_the_peak_follows_the_dtype():
    ramp = np.array([[100], [200]])
    assert psnr(ramp.astype("u1"), ramp.astype("u1") + 1) == pytest.approx(20 * np.log10(255))
    assert psnr(ramp.astype("i2"), ramp + 1) == pytest.approx(40)
    assert psnr(ramp * 5j, ramp * 5j + 1) == pytest.approx(60)
    assert psnr(ramp, ramp) is None


def test_unmeasured_samples_do_not_count(photo):
    reference, other = photo.astype(float), photo.astype(float)
    reference[:20], other[:20] = np.nan, 0
    assert psnr(reference, other) is None
    assert ssim(reference, other) == pytest.approx(1)
