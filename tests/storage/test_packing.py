"""Packing loses nothing, comes near the entropy, and refuses what it did not write."""

import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from undula.storage import coding
from undula.storage.packing import CHUNK, Packed, pack, unpack

lengths = st.lists(st.integers(0, 300), min_size=1, max_size=12).filter(any).map(np.array)
seeds = st.integers(0, 999).map(np.random.default_rng)


def draws(rng, lengths, octaves):
    spreads = (2.0 ** rng.uniform(-8, octaves, len(lengths))).repeat(lengths)
    return np.rint(rng.standard_t(3, lengths.sum()).clip(-500, 500) * spreads).astype(np.int64)


@settings(max_examples=150)
@given(lengths, seeds, st.sampled_from([-3, 0, 6, 38]))
def test_any_whole_numbers_come_back(lengths, rng, octaves):
    numbers = draws(rng, lengths, octaves)
    np.testing.assert_array_equal(coding.decode(coding.encode(numbers, lengths), lengths), numbers)


@given(lengths, seeds)
def test_multiples_come_back_times_their_step_sizes(lengths, rng):
    odd, powers = rng.integers(2, size=len(lengths)), rng.integers(-60, 20, len(lengths))
    numbers = draws(rng, lengths, 6)
    found = unpack(pack(numbers, lengths, 2 * powers + odd), lengths, np.float32)
    np.testing.assert_array_equal(found, numbers * ((1 + odd / 2) * 2.0**powers).repeat(lengths))


@pytest.mark.parametrize("spread", [0.2, 0.5, 3, 40, 5000])
def test_the_size_is_near_the_entropy(spread):
    numbers = np.rint(np.random.default_rng(0).laplace(0, spread, 30_000))
    exact = np.exp(-0.5 / spread)
    magnitudes = np.abs(numbers)
    tails = exact * np.exp(-(magnitudes - 1) / spread) * (1 - exact**2) / 2
    entropy = -np.log2(np.where(magnitudes == 0, 1 - exact, tails)).sum()
    assert entropy < 8 * pack(numbers, np.full(60, 500)).nbytes < 1.04 * entropy + 1600


@pytest.mark.parametrize("cut", [(0, 0), (5, 9), (CHUNK, 2 * CHUNK), (9, 2 * CHUNK + 1)])
def test_any_slice_unpacks(cut):
    values, lengths = np.arange(3 * CHUNK) % 7 + 1.0, np.full(6, CHUNK // 2)
    found = Packed(pack(values, lengths), lengths, np.float64)[slice(*cut)]
    np.testing.assert_array_equal(found, values[slice(*cut)])


@given(st.binary(max_size=60), st.integers(0, 200))
def test_other_bytes_are_refused_or_give_the_right_count(junk, at):
    lengths = np.array([100, 50, 250])
    packed = pack(draws(np.random.default_rng(0), lengths, 5).astype(float), lengths).tobytes()
    try:
        found = unpack(
            np.frombuffer(packed[:at] + junk + packed[at + 9 :], np.uint8), lengths, np.float32
        )
    except (ValueError, ArithmeticError, zlib.error):
        return
    assert found.shape == (400,)
    assert np.isfinite(found).all()
