"""Shapes, dtypes and ranges through fit, save, load and render."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

import undula

DTYPES = ["u1", "i1", "i2", "u2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]


@st.composite
def arrays(draw):
    axes = draw(st.integers(1, 4))
    longest = {1: 900, 2: 50, 3: 14, 4: 6}[axes]
    shape = (*(draw(st.integers(1, longest)) for _ in range(axes)), draw(st.integers(1, 3)))
    dtype = np.dtype(draw(st.sampled_from(DTYPES)))
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    real, imaginary = (gaussian_filter(rng.normal(size=shape), [2] * axes + [0]) for _ in range(2))
    unit = (real + 1j * imaginary if dtype.kind == "c" else real) / np.abs([real, imaginary]).max()
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        reach = draw(st.sampled_from([100, float(limits.max) // 2.001]))
        return (unit * reach + (reach if dtype.kind == "u" else 0)).astype(dtype)
    largest = float(np.finfo(dtype).max) ** 0.8
    scale = draw(st.sampled_from([1, largest, largest**-0.5]))
    return (scale * (unit + draw(st.sampled_from([0, 3])))).astype(dtype)


@pytest.mark.parametrize("series", [None, False])
@settings(max_examples=40)
@given(array=arrays())
def test_any_array_comes_back_at_the_default_goal(tmp_path_factory, series, array):
    path = tmp_path_factory.mktemp("fields") / "a.und"
    undula.fit(array, channel_axis=-1, series=series).save(path)
    field = undula.load(path)
    rendered = field.render()
    assert (rendered.shape, rendered.dtype) == (array.shape, array.dtype)
    assert field.report["reached"]
    source, result = (a.astype(complex).reshape(-1, array.shape[-1]) for a in (array, rendered))
    peak = abs(source).max() if array.dtype.kind == "c" else np.ptp(source.real)
    peak = 255 if array.itemsize == 1 else peak or 1
    errors = np.mean(abs((source - result) / peak) ** 2, 0)
    assert errors.mean() <= 1.001e-4
    assert array.itemsize == 1 or (errors <= 1.001e-3 * (source / peak).var(0)).all()


@pytest.mark.parametrize("seed", [1, 6, 7])
def test_networks_reach_the_goal_on_few_samples_of_many_channels(seed):
    array = gaussian_filter(np.random.default_rng(seed).normal(size=(4, 5, 8)), [2, 2, 0])
    assert undula.fit(array, channel_axis=-1, series=False).report["reached"]


@pytest.mark.parametrize("value", [np.uint8(7), np.float64(-1e300), np.int16(-5), np.complex64(2j)])
@pytest.mark.parametrize("series", [None, False])
def test_a_constant_is_exact_and_tiny(series, value):
    field = undula.fit(np.full((90, 70), value), series=series)
    assert (field.render(1.5) == value).all()
    assert (field.report["psnr"], field.report["reached"]) == (None, True)
    assert field.parameter_count < 30


@pytest.mark.parametrize("series", [None, False])
def test_detail_on_a_large_offset_survives(series):
    detail = np.sin(np.arange(500) / 20)
    assert np.abs(undula.fit(1e9 + detail, series=series).render() - 1e9 - detail).max() < 0.1


@pytest.mark.parametrize("series", [None, False])
def test_a_quiet_channel_gets_its_own_goal(series):
    time = np.arange(3000)
    stereo = np.stack([np.sin(time / 30), 1e-4 * np.sin(time / 7)], 1)
    errors = undula.fit(stereo, channel_axis=1, series=series).render() - stereo
    assert (errors.var(0) < 1e-3 * stereo.var(0)).all()


def test_a_tensor_keeps_its_channel_axis(photo):
    tensor = torch.tensor(photo[:40, :50]).permute(2, 0, 1).float().requires_grad_()
    field = undula.fit(tensor, channel_axis=0, psnr=30)
    assert field.render(2).shape == (3, 80, 100)
    assert field(torch.zeros(7, 2)).shape == (7, 3)


def test_scale_leaves_time_alone():
    movie = np.random.default_rng(0).random((4, 5, 6, 7))
    assert undula.fit(movie, epochs=5).render(2).shape == (8, 10, 12, 7)


@pytest.mark.parametrize("series", [None, False])
def test_opaque_and_clear_pixels_stay_so(series, photo, tmp_path):
    y, x = np.mgrid[:96, :128]
    alpha = (40 * (38 - np.hypot(y - 48, x - 64))).clip(0, 255).astype(np.uint8)
    Image.fromarray(np.dstack([photo, alpha])).save(tmp_path / "a.png")
    undula.fit(tmp_path / "a.png", psnr=28, series=series).save(tmp_path / "a.und")
    field = undula.load(tmp_path / "a.und")
    pinned = np.isin(alpha, (0, 255))
    np.testing.assert_array_equal(field.render()[..., 3][pinned], alpha[pinned])
    for scale in (0.5, 2):
        y, x = (np.mgrid[: 96 * scale, : 128 * scale] + 0.5) / scale - 0.5
        radius, scaled = np.hypot(y - 48, x - 64), field.render(scale)[..., 3]
        assert (scaled[radius < 28] == 255).all()
        assert (scaled[radius > 42] == 0).all()
