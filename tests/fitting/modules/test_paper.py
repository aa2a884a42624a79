"""Every network of the paper preset learns, at its published size and within a budget."""

import numpy as np
import pytest

import undula
from undula.config import MODELS
from undula.fields.metrics import psnr

NETWORKS = [*MODELS, "fkan:sine", "siren:tuned", "wire:complex"]


def gain(image, model, **options):
    """In dB over the mean colour, where a network that does not learn ends."""
    field = undula.fit(image, model=model, preset="paper", threads=1, **options)
    return field.report["psnr"] - psnr(image, np.broadcast_to(image.mean((0, 1)), image.shape))


@pytest.mark.parametrize("model", NETWORKS)
def test_it_learns_an_image(photo, model):
    # FKAN and FFN start slowly. The others all but memorise so few pixels.
    epochs, least = {"fkan": (200, 3), "ffn": (60, 3)}.get(model, (60, 15))
    assert gain(photo[::8, ::8], model, epochs=epochs) > least


@pytest.mark.parametrize("model", ["wire", "wire:complex", "incode"])
def test_it_learns_an_image_of_more_samples_than_parameters(photo, model):
    assert gain(photo[::2, ::2], model, params=6000, epochs=150) > 3


@pytest.mark.parametrize("model", NETWORKS)
def test_it_learns_a_shape(model):
    ball = np.square(np.indices((8, 8, 8)) - 3.3).sum(0) < 9
    field = undula.fit(ball, model=model, preset="paper", iou=0.9, epochs=100, threads=1)
    found = field.render()
    assert (found & ball).sum() / (found | ball).sum() >= 0.9


def test_the_tuned_siren_is_the_one_that_was_measured(photo):
    field = undula.fit(photo[:8, :8], model="siren:tuned", preset="paper", epochs=1, threads=1)
    (network,) = field.networks
    assert sum(parameter.numel() for parameter in network.parameters()) == 433_619
    assert network.frequencies == [120, 30, 30, 30, 30]
    assert (field.report["model"], field.report["options"]["activation"]) == ("siren", "tuned")
