"""The published figures of Hidden Waves, on the validation photos in UNDULA_DATA."""

import os
from pathlib import Path

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio

from undula.waves import HiddenWaves, baselines
from undula.waves.evaluation import evaluate
from undula.waves.photos import Photos

pytestmark = pytest.mark.skipif(not os.environ.get("UNDULA_DATA"), reason="UNDULA_DATA is not set")


@pytest.fixture(scope="module")
def validation():
    return Photos([Path(os.environ["UNDULA_DATA"], "photos", "val")])


def mean_psnr(method, photos):
    scores = []
    for photo in map(photos.get, range(len(photos))):
        planes = np.moveaxis(photo, -1, 0)
        rebuilt = (each.planes.round().clip(0, 255) for each in method(planes.astype(float)))
        scores.append([peak_signal_noise_ratio(planes, each, data_range=255) for each in rebuilt])
    return np.mean(scores, axis=0)


def test_the_bundled_model_beats_the_papers_best_figure(validation):
    (score,) = evaluate(validation, [("", HiddenWaves.from_pretrained())], with_baselines=False)
    assert (len(validation), validation.skipped) == (184, {})
    assert score.latent_size == 8192
    assert score.psnr >= 28.2


def test_block_dct(validation):
    expected = [20.79, 23.69, 25.71, 27.51]
    assert mean_psnr(baselines.block_dct, validation) == pytest.approx(expected, abs=0.05)


def test_the_power_law_is_as_good_as_energies_measured_on_the_training_set(validation):
    method = baselines.WholeImageDct(baselines.natural_energy(256, 256), [8192])
    assert mean_psnr(method, validation) == pytest.approx([26.39], abs=0.05)
