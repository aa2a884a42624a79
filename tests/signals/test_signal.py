import contextlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

from undula.errors import UndulaError
from undula.signals import Description, Levels, check_output_size, from_array, to_values
from undula.signals.metadata import FORMS

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
HEADER = Description("image", (4, 5), 3, 2, "uint8").to_json()


def scalar(dtype, levels=None):
    return Description("array", (1,), 1, None, dtype, levels=levels)


@quick
@given(
    st.sampled_from(INTEGERS),
    hnp.arrays(st.sampled_from(["float32", "float64"]), 8, elements={"allow_nan": False}),
)
def test_cast_matches_exact_rounding_and_never_overflows(dtype, values):
    limits = np.iinfo(dtype)
    values = np.append(values, np.array([limits.min, limits.max], values.dtype))
    exact = [round(min(max(value, limits.min), limits.max)) for value in values.tolist()]
    with np.errstate(all="raise", under="ignore"):
        assert scalar(dtype).cast(values).tolist() == exact


def test_cast_keeps_floats_finite_and_nan_missing():
    cast = scalar("float16").cast(np.array([1e9, -1e9, np.nan], np.float32))
    assert_array_equal(cast, np.array([65504, -65504, np.nan], np.float16), strict=True)


def test_cast_rounds_to_the_levels_of_the_source():
    description = scalar("float64", Levels(0, 255, slope=-0.5, intercept=10))
    assert description.cast(np.array([99, 9.3, -999])).tolist() == [10, 9.5, -117.5]


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("dtype", ["bool", "float16", "complex64", "complex128"])
def test_cast_inverts_to_values(dtype, precision):
    array = np.array([[0, 1.5, 2], [3, 0, 1]]) * (1 - 2j if "complex" in dtype else 1)
    signal = from_array(array.astype(dtype), channel_axis=0)
    values = np.asfortranarray(to_values(signal.samples), precision)
    assert_array_equal(signal.description.cast(values), signal.samples, strict=True)


@pytest.mark.parametrize(
    "change",
    [
        {"kind": "mesh"},
        {"shape": []},
        {"shape": [4, 0]},
        {"shape": [4.0, 5]},
        {"shape": [2**20, 2**20]},
        {"shape": [1] * 7},
        {"channels": True},
        {"channels": 5000},
        {"channel_axis": 3},
        {"channel_axis": None},
        {"dtype": "object"},
        {"time_axes": [2]},
        {"levels": {"low": 0, "high": 1, "slope": 0, "intercept": 0}},
        {"levels": {"low": 0}},
        {"metadata": {"spacing": [1.0]}},
        {"metadata": {"spacing": [1.0, float("nan")]}},
        {"metadata": {"name": "../elsewhere"}},
        {"metadata": {"png": {"tEXt": ""}}},
    ],
    ids=str,
)
def test_an_invalid_header_is_refused(change):
    with pytest.raises(ValueError, match="signal"):
        Description.from_json(HEADER | change)


documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "a", "mm"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("axes"), inner),
    max_leaves=4,
)


@quick
@given(st.sampled_from([*HEADER, *FORMS]), documents)
def test_any_header_is_either_refused_or_usable(name, value):
    header = HEADER | ({name: value} if name in HEADER else {"metadata": {name: value}})
    description = None
    with contextlib.suppress(ValueError):
        description = Description.from_json(json.loads(json.dumps(header)))
    if description:
        assert description.cast(np.zeros(description.components)).size == description.channels


def test_output_sizes_are_limited():
    check_output_size((4 * 4000, 4 * 6000), 3)
    with pytest.raises(UndulaError, match="smaller scale"):
        check_output_size((np.int64(2**32), np.int64(2**32)), 3)
    with pytest.raises(UndulaError, match="larger"):
        check_output_size((0, 5), 1)
