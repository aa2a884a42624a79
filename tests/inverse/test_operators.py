"""Each operator is the map that users' own libraries compute, and its gradient is its adjoint."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from skimage import transform

from undula import UndulaError
from undula.fitting.inverse.noise import estimate_noise
from undula.operators import Blur, Downsample, Fourier, Radon
from undula.operators.radon import find_center

ANGLES = np.array([0, 13.7, 45, 90, 151, 200, 333])


def random(*shape):
    return np.random.default_rng(0).random(shape)


@pytest.mark.filterwarnings("ignore:Radon transform")
@pytest.mark.parametrize("size", [16, 21])
def test_radon_is_that_of_scikit_image_on_each_slice(size):
    stack = random(2, size, size)
    expected = [transform.radon(image, ANGLES, circle=True) for image in stack]
    np.testing.assert_allclose(Radon(ANGLES)(stack), expected, atol=1e-4)


def test_the_center_moves_the_views_and_is_found_again(phantom, noisy):
    angles, image = np.arange(30) * 6, np.pad(phantom, 8)
    views = Radon(angles)(image)
    np.testing.assert_allclose(Radon(angles, 29)(image), np.roll(views, -3, 0), atol=1e-4)
    assert find_center(noisy(views, 0.1), angles) == 32
    drifted = noisy(Radon(angles, 27.4)(image), 0.05) + 0.3
    assert find_center(drifted, angles) == pytest.approx(27.4, abs=0.1)
    with pytest.raises(UndulaError, match="wider than the detector"):
        find_center(views[20:44], angles)


@pytest.mark.parametrize("mode", ["reflect", "mirror", "nearest", "wrap", "constant"])
@pytest.mark.parametrize(
    ("shape", "axes"), [((9, 12), (0, 1)), ((9, 12, 3), (0, 1)), ((2, 9, 12), (1, 2))]
)
def test_blur_is_scipys_convolution_in_each_plane(mode, shape, axes):
    kernel, samples = random(4, 5), random(*shape)
    whole = np.expand_dims(kernel, [axis for axis in range(len(shape)) if axis not in axes])
    expected = ndimage.convolve(samples, whole, mode=mode)
    np.testing.assert_allclose(Blur(kernel, mode)(samples), expected)


@pytest.mark.parametrize("factor", [2, 3])
@pytest.mark.parametrize(("name", "filter"), [("area", Image.BOX), ("bicubic", Image.BICUBIC)])
def test_downsample_is_pillows_resize_of_each_channel(factor, name, filter):
    samples = random(18, 24, 3).astype(np.float32)
    found, size = Downsample(factor, name)(samples), (24 // factor, 18 // factor)
    expected = Image.fromarray(samples[..., 1].copy()).resize(size, filter)
    np.testing.assert_allclose(found[..., 1], expected, atol=1e-5)


def test_fourier_is_centred_orthonormal_and_masked():
    image, maps, mask = random(7, 10), random(3, 7, 10) * 1j, random(7, 1) > 0.3
    shifted = np.fft.ifftshift(maps * image, (1, 2))
    expected = np.fft.fftshift(np.fft.fft2(shifted, norm="ortho"), (1, 2)) * mask
    np.testing.assert_allclose(Fourier(mask, maps)(image), expected, atol=1e-12)


@pytest.mark.parametrize(
    "operator", [Radon(ANGLES, 5.3), Blur(random(3, 4)), Downsample(2, "bicubic")], ids=type
)
def test_the_gradient_is_the_adjoint(operator):
    samples = torch.tensor(random(2, 12, 12) - 0.5, requires_grad=True)
    found = operator(samples)
    (product := (found * torch.tensor(random(*found.shape))).sum()).backward()
    assert (samples * samples.grad).sum().item() == pytest.approx(product.item(), abs=1e-4)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Radon([0, np.nan]), "finite real"),
        (lambda: Radon(ANGLES)(random(8, 9)), "square"),
        (lambda: Blur(np.zeros((3, 3))), "all zero"),
        (lambda: Blur(random(3, 3))(random(9)), "2 axes"),
        (lambda: Downsample(1.5), "whole numbers"),
        (lambda: Downsample(2)(random(5, 6)), "multiple of 2"),
        (lambda: Fourier(random(4, 4))(random(4, 5)), "mask has shape"),
        (lambda: Fourier(random(4, 4), random(2, 4, 5))(random(4, 4)), "maps have shape"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(UndulaError, match=message):
        mistake()


def test_noise_is_measured_beside_flat_parts_and_gaps(picture, noisy):
    values = np.pad(noisy(picture, 0.1), [(0, 64), (0, 0)])
    values[5, 5] = np.nan
    assert estimate_noise(values) == pytest.approx(0.1, rel=0.12)
