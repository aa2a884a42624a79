import numpy as np
import pytest
import pywt
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.fft import idctn

from undula.waves import baselines, dual_tree


@pytest.fixture(scope="module")
def planes(astronaut):
    return np.moveaxis(astronaut[::2, ::2], -1, 0).astype(float)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 4), st.integers(1, 5), st.integers(1, 5), st.integers(0, 1000))
def test_dual_tree_reconstructs_perfectly_and_keeps_energy(levels, rows, columns, seed):
    image = np.random.default_rng(seed).normal(size=(2, rows << levels, columns << levels))
    transform = dual_tree.forward(image, levels)
    np.testing.assert_allclose(dual_tree.inverse(transform), image, rtol=0, atol=1e-12)
    energy = sum(np.sum(np.abs(band) ** 2) for band in (transform.lowpass, *transform.highpasses))
    assert energy == pytest.approx(np.sum(image**2))


def test_dual_tree_is_nearly_shift_invariant_where_the_dwt_is_not():
    dual, plain = [], []
    for shift in range(8):
        image = np.zeros((64, 64))
        image[:, 28 + shift :] = 1
        dual.append(np.sum(np.abs(dual_tree.forward(image, 3).highpasses[2]) ** 2))
        plain.append(np.sum(np.square(pywt.wavedec2(image, "db3", level=3)[1])))
    assert np.ptp(dual) < 0.1 * np.mean(dual)
    assert np.ptp(plain) > 0.5 * np.mean(plain)


def test_dual_tree_tells_six_orientations_apart():
    y, x = np.mgrid[:64, :64]
    strongest = []
    for angle in np.radians([15, 45, 75, 105, 135, 165]):
        stripes = np.cos(1.3 * (x * np.cos(angle) + y * np.sin(angle)))
        strongest.append(np.abs(dual_tree.forward(stripes, 2).highpasses[1]).sum((1, 2)).argmax())
    assert sorted(strongest) == list(range(6))


@pytest.mark.parametrize(
    ("method", "sizes"),
    [
        (baselines.block_dct, [3072, 9216, 18432, 30720]),
        (baselines.dwt, [3888, 15552, 55953]),
        (baselines.dual_tree_wavelet, [12288, 49152, 196608]),
    ],
)
def test_latent_sizes_are_those_of_table_3_and_more_is_better(planes, method, sizes):
    approximations = list(method(planes))
    assert [approximation.latent_size for approximation in approximations] == sizes
    errors = [np.square(approximation.planes - planes).mean() for approximation in approximations]
    assert planes.var() / 4 > errors[0]
    assert (np.diff(errors) < 0).all()


def test_one_dct_coefficient_is_the_mean_of_each_block(planes):
    means = planes.reshape(3, 32, 8, 32, 8).mean((2, 4))
    first = next(baselines.block_dct(planes))
    np.testing.assert_allclose(first.planes, means.repeat(8, 1).repeat(8, 2), atol=1e-9)


def test_whole_image_dct_keeps_where_training_images_have_their_energy():
    random = np.random.default_rng(0)
    used = random.random((3, 16, 16)) < 0.1
    *training, image = (idctn(used * random.normal(size=used.shape)) for _ in range(4))
    method = baselines.WholeImageDct(baselines.measured_energy(training), [used.sum()])
    np.testing.assert_allclose(next(method(image)).planes, image, atol=1e-12)
