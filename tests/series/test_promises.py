"""Goals, bounds and sizes, on the saved file of any array."""

import gzip
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter
from skimage import data

import undula

DTYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]
LONGEST = {1: 2001, 2: 67, 3: 19, 4: 9, 5: 5, 6: 5}
ROUNDING = 1e-30
"""A mean squared error that is down to the last bits of a float64."""


@st.composite
def arrays(draw, dtypes=DTYPES):
    """(*axes, channels)"""
    axes, dtype = draw(st.integers(1, 6)), np.dtype(draw(st.sampled_from(dtypes)))
    rng = np.random.default_rng(draw(st.integers(0, 9999)))
    lengths = [1, 2, 3, *rng.integers(2, LONGEST[axes] + 1, 5)]
    shape = (*rng.choice(lengths, axes), rng.choice([1, 1, 2, 3, 5, 20]))
    parts = gaussian_filter(rng.normal(size=(2, *shape)), [0, *[rng.choice([0, 2])] * axes, 0])
    parts += rng.choice([0, 5]) * parts[..., :1]  # The channels go together.
    parts += rng.choice([0, 3]) * parts.std() * (parts > 0)  # Edges.
    parts /= np.abs(parts).max()
    if rng.random() < 0.25:
        parts[..., -1] = 0.5
    if dtype.kind in "iu":
        most = min(np.iinfo(dtype).max, 2**50) // 2
        reach = rng.choice([min(most, 1000), most])
        return (parts[0] * reach + most * (dtype.kind == "u" or rng.random() < 0.3)).astype(dtype)
    limits = np.finfo(dtype)
    parts += rng.choice([0, 0, 3, float(limits.eps) ** -0.6])
    parts *= rng.choice([1, 1, float(limits.max) / 4 / np.abs(parts).max(), limits.tiny * 1e3])
    array = (parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)
    if rng.random() < 0.25:
        array.flat[shape[-1] :] = np.where(rng.random(shape) < 0.1, np.nan, array).flat[shape[-1] :]
    return array


def misses(array, field):
    """(samples, channels): the errors, with 0 in gaps; and each channel's range."""
    rendered = field.render()
    assert (rendered.shape, rendered.dtype) == (array.shape, array.dtype)
    np.testing.assert_array_equal(np.isnan(rendered), np.isnan(array))
    source, found = (a.astype(complex).reshape(-1, array.shape[-1]) for a in (array, rendered))
    return np.nan_to_num(abs(source - found)), ranges_of(array)


def ranges_of(array):
    flat = array.astype(complex).reshape(-1, array.shape[-1])
    if array.dtype.kind == "c":
        return np.nanmax(abs(flat), 0)
    return np.nanmax(flat.real, 0) - np.nanmin(flat.real, 0)


def mean_error(array, field):
    """Of the worst channel over its squared range, or of 8-bit channels together."""
    errors, ranges = misses(array, field)
    if array.itemsize == 1:
        return np.square(errors / 255).mean()
    counts = (~np.isnan(array)).reshape(errors.shape).sum(0)
    return (np.square(errors / np.where(ranges, ranges, 1)).sum(0) / counts).max()


@settings(max_examples=50)
@given(arrays(), st.sampled_from([None, None, 5, 30, 60, 100, 140, 200, 300]))
def test_a_goal_is_always_met(saved, array, goal):
    field = saved(array, channel_axis=-1, psnr=goal)
    assert mean_error(array, field) <= 1.000001 * 10 ** (-(goal or 40) / 10)
    assert field.report["reached"]


@settings(max_examples=50)
@given(arrays(), st.sampled_from([0, 1e-14, 1e-10, 1e-6, 1e-3, 0.03, 5]), st.integers(0, 2))
def test_every_kind_of_bound_holds(saved, array, share, form):
    ranges = ranges_of(array)
    own = min(share, 1) * ranges / (1 + np.arange(len(ranges))) ** 3
    bounds, text = [
        (own[0], own[0].item()),
        (min(share, 1) * ranges * (1 + 1e-12), f"{100 * share}%"),
        (own, ",".join(f"{n}={bound!r}" for n, bound in enumerate(own.tolist()))),
    ][form]
    field = saved(array, channel_axis=-1, max_error=text)
    assert (misses(array, field)[0] <= (np.inf if form == 1 and share > 1 else bounds)).all()
    assert field.report["reached"]


@given(
    arrays(), st.sampled_from([30, 70]), st.sampled_from([0.1, 5]), st.sampled_from([2500, 10**7])
)
def test_a_goal_and_a_bound_both_hold_unless_the_size_stops_them(saved, array, goal, share, size):
    size += 100 * array.shape[-1] + np.isnan(array).sum().item() * 4
    field = saved(array, channel_axis=-1, psnr=goal, max_error=f"{share}%", size=size)
    assert len(field.data) <= size
    assert field.report["reached"] or len(field.data) > 0.95 * size
    if field.report["reached"]:
        errors, ranges = misses(array, field)
        assert (errors <= ranges / 99.9999 * share).all()
        assert mean_error(array, field) <= 1.000001 * 10 ** (-goal / 10)


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_whole_numbers_beyond_a_float_are_exact(saved, texture, dtype):
    array = (texture((20, 30)) * 5000).astype(dtype) + np.iinfo(dtype).max // 2
    np.testing.assert_array_equal(saved(array, max_error=0).render(), array)


def test_hundreds_of_channels_each_meet_the_goal(saved, texture):
    cube = texture((9, 11, 300)) * np.geomspace(1, 1e-5, 300)
    assert mean_error(cube, saved(cube, channel_axis=2, psnr=50)) <= 1e-5


@settings(max_examples=40)
@given(arrays(), st.floats(0.02, 1))
def test_a_size_is_kept_and_used(saved, array, share):
    size = 900 + 100 * array.shape[-1] + int(4 * np.isnan(array).sum() + share * array.nbytes)
    field = saved(array, channel_axis=-1, size=size)
    assert len(field.data) <= size
    assert len(field.data) >= 0.95 * size or mean_error(array, field) <= ROUNDING


@pytest.mark.parametrize("name", ["photo", "edges", "scales", "doubles"])
def test_a_larger_size_is_never_worse(saved, photo, discs, texture, name):
    array = {
        "photo": photo[:48, :64],
        "edges": (discs((60, 70))[..., None] * 1000).astype(np.int16),
        "scales": (texture((40, 40, 3), (2, 2, 0)) * [1000, 1, 0.001]).astype(np.float32),
        "doubles": texture((40, 40, 1), 3),
    }[name]
    errors = []
    for size in np.geomspace(700, array.nbytes + 700, 14).astype(int).tolist():
        field = saved(array, size=size)
        errors.append(max(mean_error(array, field), ROUNDING))
        assert (0.95 * size if errors[-1] > ROUNDING else 0) <= len(field.data) <= size
    assert errors == sorted(errors, reverse=True)
    np.testing.assert_array_equal(field.render(), array)


def graphic():
    picture = Image.new("RGB", (400, 300), "white")
    draw, rng = ImageDraw.Draw(picture), np.random.default_rng(0)
    for row in range(20):
        colour = tuple(rng.integers(0, 200, 3).tolist())
        draw.rectangle((200, 15 * row, rng.integers(210, 400), 15 * row + 9), colour)
        draw.text((5, 15 * row), f"Sample {rng.integers(10**12)} of the series", colour)
    return picture


@pytest.mark.parametrize("name", ["photograph", "graphic", "palette"])
def test_an_exact_picture_is_no_larger_than_its_png(saved, name, tmp_path):
    photograph = Image.fromarray(data.astronaut()[:200, 100:350])
    picture = {"photograph": photograph, "graphic": graphic(), "palette": photograph.quantize(64)}
    picture[name].save(path := tmp_path / "a.png")
    field = saved(path, max_error=0)
    np.testing.assert_array_equal(field.render(), picture[name].convert("RGB"))
    assert len(field.data) <= path.stat().st_size


@pytest.mark.parametrize("name", ["floats", "whole floats", "scaled", "integers"])
def test_an_exact_scan_is_no_larger_than_its_gzip(saved, texture, name):
    inside = np.square(np.mgrid[-1:1:30j, -1:1:40j, -1:1:40j]).sum(0) < 0.9
    head = inside * (900 * texture(inside.shape) + 30 * texture(inside.shape, 0))
    scan = {"floats": head, "scaled": head.round() * 0.37}.get(name, head.round())
    np.save(file := io.BytesIO(), scan := scan.astype("i2" if name == "integers" else "f4"))
    field = saved(scan, max_error=0)
    np.testing.assert_array_equal(field.render(), scan)
    assert len(field.data) <= len(gzip.compress(file.getvalue()))


@pytest.mark.parametrize("budget", [{"epochs": 2}, {"time": 0.01}])
@pytest.mark.parametrize("name", ["photo", "scales"])
def test_a_series_closes_the_gap_that_a_short_training_leaves(saved, photo, texture, budget, name):
    array = photo if name == "photo" else texture((50, 60, 3), (1, 1, 0)) * [1000, 1, 0] + 7
    field = saved(array, **budget)
    assert field.kind == "sum"
    assert mean_error(array, field) <= 1e-4
    points = np.moveaxis(np.indices(array.shape[:2]), 0, -1)
    values = field(points).clip(0, 255 if name == "photo" else None)
    np.testing.assert_allclose(values, field.render(), atol=0.51 if name == "photo" else 0.01)


def test_a_size_that_cannot_hold_the_header_is_refused(photo):
    with pytest.raises(undula.UndulaError, match="at least"):
        undula.fit(photo, size=100, max_error=1)


@pytest.mark.parametrize("options", [{}, {"psnr": 60}, {"max_error": "0.1%"}])
def test_jumps_between_smooth_parts_take_few_bytes(texture, saved, options):
    layers = np.floor(6 * texture((200, 180), 9)) + texture((200, 180), 40, seed=1)
    layers[3, 4] = np.nan
    field = saved(layers, **options)
    errors = misses(layers[..., None], saved(layers[..., None], channel_axis=-1, **options))[0]
    assert field.report["reached"]
    assert errors.max() < 0.002 * (np.nanmax(layers) - np.nanmin(layers))
    assert len(field.data) < layers.size / 3
