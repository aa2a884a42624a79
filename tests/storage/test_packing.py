"""Coding whole numbers loses nothing, comes near the entropy, and survives damaged bytes."""

import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from undula.errors import UndulaError
from undula.fields import coded
from undula.fields.networks import layout_of
from undula.fields.tiled import TiledFKAN
from undula.fields.weights import Layout, Rounded, read_weights, weight_arrays, weight_bytes
from undula.signals import Description
from undula.storage.container import read_container
from undula.storage.packing import CHUNK, read_packed

sides = st.integers(1, 12) | st.just(coded.SIDE + 3)
shapes = st.lists(
    st.tuples(sides, st.integers(0, 20)).flatmap(st.permutations), min_size=1, max_size=8
)
seeds = st.integers(0, 999).map(np.random.default_rng)


def draws(rng, shape, octaves):
    spread = 2.0 ** rng.uniform(-4, octaves)
    return np.rint(rng.standard_t(3, shape).clip(-500, 500) * spread).astype(np.int64)


def stored(matrices, exponents=None):
    groups, columns = np.array([(m.size, max(m.shape[1], 1)) for m in matrices]).T
    layout = Layout(groups, columns, groups.sum(keepdims=True), np.ones(1, bool))
    whole = Rounded(np.concatenate(matrices, None), 0 * groups if exponents is None else exponents)
    arrays = weight_arrays(whole.values(groups).astype(np.float32), layout, whole)
    return arrays, layout


@settings(max_examples=100)
@given(shapes, seeds, st.sampled_from([-3, 0, 6, 21]))
def test_any_matrices_come_back(shapes, rng, octaves):
    matrices = [draws(rng, shape, octaves) for shape in shapes]
    found = coded.decode_matrices(coded.encode_matrices(matrices), shapes)
    for pair in zip(found, matrices, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


@given(
    array_shapes(min_dims=2, max_dims=7, max_side=4)
    | st.sampled_from([(70_000, 1), (190, 200, 2)]),
    seeds,
    st.sampled_from([np.int8, np.int16, np.int32, np.int64]),
)
def test_any_array_comes_back(shape, rng, dtype):
    numbers = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    numbers >>= rng.integers(8 * numbers.itemsize, size=shape, dtype=dtype)
    streams, found = coded.encode_array(numbers), np.zeros_like(numbers)
    assert len(streams) == coded.count_streams(numbers)
    coded.decode_array(streams, found)
    np.testing.assert_array_equal(found, numbers)


@given(shapes, seeds)
def test_multiples_come_back_times_their_step_sizes(shapes, rng):
    odd, powers = rng.integers(2, size=len(shapes)), rng.integers(-60, 20, len(shapes))
    matrices = [draws(rng, shape, 6) for shape in shapes]
    arrays, layout = stored(matrices, 2 * powers + odd)
    expected = np.concatenate(matrices, None) * ((1 + odd / 2) * 2.0**powers).repeat(layout.groups)
    np.testing.assert_array_equal(read_weights(arrays, layout)[0 : len(expected)], expected)


@pytest.mark.parametrize("spread", [0.2, 0.5, 3, 40, 5000])
def test_the_size_is_near_the_entropy(spread):
    numbers = np.rint(np.random.default_rng(0).laplace(0, spread, (60, 20, 25))).astype(int)
    exact = np.exp(-0.5 / spread)
    magnitudes = np.abs(numbers)
    tails = exact * np.exp(-(magnitudes - 1) / spread) * (1 - exact**2) / 2
    entropy = -np.log2(np.where(magnitudes == 0, 1 - exact, tails)).sum()
    assert entropy < 8 * weight_bytes(stored(numbers)[0]) < 1.04 * entropy + 1600


@pytest.mark.parametrize("cut", [(0, 0), (0, 1), (1, 4), (2, 4), (5, 6)])
def test_any_tiles_decode(cut):
    values, groups = np.arange(3 * CHUNK) % 7 + 1, np.full(6, CHUNK // 2)
    layout = Layout(groups, np.full(6, 64), groups, np.ones(6, bool))
    arrays, cut = (
        weight_arrays(values, layout, Rounded(values, 0 * groups)),
        np.array(cut) * groups[0],
    )
    assert len(arrays["weights lengths"]) == 2
    np.testing.assert_array_equal(read_weights(arrays, layout)[slice(*cut)], values[slice(*cut)])


def spoiled(data, junk, at):
    return np.frombuffer(data[:at].tobytes() + junk + data[at + 9 :].tobytes(), np.uint8)


@given(st.binary(max_size=60), st.integers(0, 200))
def test_other_bytes_are_refused_or_give_the_right_count(junk, at):
    rng = np.random.default_rng(0)
    arrays, layout = stored([draws(rng, (rows, 10), 5) for rows in (10, 5, 25)])
    arrays["coded weights"] = spoiled(arrays["coded weights"], junk, at)
    try:
        found = read_weights(arrays, layout)[0:400]
    except UndulaError:
        return
    assert found.shape == (400,)
    assert np.isfinite(found).all()


@given(st.binary(max_size=60), st.integers(0, 200))
def test_other_bytes_in_version_1_are_refused_or_give_the_right_count(junk, at):
    container = read_container(Path(__file__).parent / "golden" / "packed-v1.und")
    model = TiledFKAN.read(container, Description.from_json(container.header["description"]))
    groups, packed = layout_of(model.networks).groups, container.arrays["packed weights"]
    try:
        found = read_packed(spoiled(packed, junk, at), groups, np.float32)[:]
    except (ValueError, ArithmeticError, zlib.error):
        return
    assert found.shape == (groups.sum(),)
    assert np.isfinite(found).all()
