import numpy as np
import pytest
import torch

import undula
from undula.evaluation.trials import learned_spectrum


def strongest(values):
    """The frequency of the largest Fourier component, in cycles a sample."""
    return np.abs(np.fft.rfft(values - values.mean(), 8192)).argmax() / 8192


def test_a_harmonic_shows_at_its_frequency_in_the_signal():
    field = undula.fit(np.arange(200.0), preset="paper", params=3000, epochs=1)
    layer = field.networks[0].fourier.requires_grad_(False)
    layer.a[:, 0, 19] = 100
    (line,) = learned_spectrum(field)
    wave = layer(torch.linspace(-1, 1, 200)[:, None])[:, 0].numpy()
    shown = line["frequency"][np.argmax(line["amplitude"])]
    assert shown == pytest.approx(strongest(wave), rel=0.03)


def test_only_fourier_layers_have_a_spectrum(photo):
    assert len(learned_spectrum(undula.fit(photo, epochs=1, series=False))) == 2
    assert learned_spectrum(undula.fit(photo[:16, :16], model="ffn", epochs=1)) == []
