"""Which values count as extreme, going by statistics alone."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from undula import signals
from undula.fitting.statistics import Statistics


def texture(rng, shape=(128, 128)):
    noise = gaussian_filter(rng.standard_normal(shape), 2, mode="wrap")
    return (noise - noise.min()) / np.ptp(noise)


def extreme(array):
    ordinary = Statistics.take(signals.from_array(array)).ordinary
    return np.zeros(array.shape, bool) if ordinary is None else ~ordinary[..., 0]


@pytest.mark.parametrize("share", [0.0002, 0.05, 0.5, 0.95])
@pytest.mark.parametrize(
    ("dtype", "fills"),
    [
        ("float32", [-9999]),
        ("float32", [1e20, -999, 9.96921e36]),
        ("float32", [-9999, -9998, -9997]),
        ("float64", [np.finfo(float).min, np.finfo(float).max]),
        ("float32", [-5000]),
        ("int16", [-32768]),
        ("uint16", [65535]),
        ("int64", [np.iinfo(np.int64).min]),
    ],
)
def test_fill_values_are_found_however_many_cells_they_cover(dtype, fills, share):
    rng = np.random.default_rng(0)
    heights = (200 + 100 * texture(rng, (200, 200))).astype(dtype)
    gaps = np.arange(heights.size).reshape(heights.shape) < share * heights.size
    heights[gaps] = rng.choice(np.array(fills, dtype), gaps.sum())
    np.testing.assert_array_equal(extreme(heights), gaps)


@pytest.mark.parametrize("fill", [-9999, -32768])
def test_a_customary_fill_value_is_found_beside_a_wide_range(fill):
    heights = (9000 * texture(np.random.default_rng(0)) - 400).astype(np.int16)
    heights[20:50] = fill
    np.testing.assert_array_equal(extreme(heights), heights == fill)


def test_a_byte_far_above_percentages_is_a_fill_value():
    cover = (100 * texture(np.random.default_rng(0))).astype(np.uint8)
    cover[20:50] = 255
    np.testing.assert_array_equal(extreme(cover), cover == 255)


@pytest.mark.parametrize("count", [1, 7, 300])
@pytest.mark.parametrize("levels", [40, 1000])
def test_hot_pixels_are_found(count, levels):
    rng = np.random.default_rng(count)
    picture = (100 + levels * texture(rng)).astype(np.uint16)
    hot = rng.choice(picture.size, count, replace=False)
    picture.flat[hot] = rng.integers(100 + 8 * levels, 65536, count)
    np.testing.assert_array_equal(np.flatnonzero(extreme(picture)), np.sort(hot))


def test_a_hot_column_and_a_fill_value_in_a_heavy_tail_are_found():
    rng = np.random.default_rng(0)
    picture = texture(rng)
    picture[:, 40] = rng.uniform(50, 60, 128)
    np.testing.assert_array_equal(extreme(picture), picture > 1)
    density = np.exp(12 * texture(rng))
    density[:30], density[77, 5] = 1e20, -1e12
    np.testing.assert_array_equal(extreme(density), np.abs(density) >= 1e12)


def real_signals(rng):
    time, (y, x) = np.arange(8000), np.mgrid[:128, :128]
    burst = np.sin(time * 0.7) * (np.abs(time - 4000) < 40)
    disc = np.hypot(y - 64, x - 64) < 40
    return {
        "lognormal": rng.lognormal(0, 2, (128, 128)),
        "pareto": rng.pareto(1.5, 20_000),
        "density": np.exp(14 * texture(rng)),
        "scan": (disc * (800 + 400 * texture(rng))).astype(np.int16),
        "burst": burst,
        "whole burst": (16000 * np.sin(time * np.pi / 4) * (burst != 0)).astype(np.int16),
        "burst over noise": burst + rng.normal(0, 1e-4, 8000),
        "packet": np.exp(-(((time - 4000) / 30) ** 2)) * np.cos(time),
        "spikes": rng.normal(size=8000) * (rng.random(8000) < 0.01),
        "clipped": (400 * texture(rng)).clip(0, 255).astype(np.uint8),
        "saturated": (1e5 * texture(rng)).clip(0, 65535).astype(np.uint16),
        "white ground": np.where(disc, 400 * texture(rng), 255).clip(0, 255).astype(np.uint8),
        "counts": rng.poisson(0.3, (128, 128)),
        "step": disc + 0.01 * texture(rng),
    }


@pytest.mark.parametrize("seed", range(5))
def test_real_data_has_no_extreme_values(seed):
    found = real_signals(np.random.default_rng(seed))
    assert [name for name, array in found.items() if extreme(array).any()] == []
