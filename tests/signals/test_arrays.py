import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

from undula.errors import UndulaError
from undula.signals import Grid, from_array, read, write
from undula.signals.signal import DTYPES

dtypes = st.builds(
    lambda name, order: np.dtype(name).newbyteorder(order),
    st.sampled_from(sorted(DTYPES)),
    st.sampled_from("<>"),
)
arrays = hnp.arrays(
    dtypes,
    hnp.array_shapes(max_dims=5, max_side=5),
    elements={"allow_nan": False, "allow_infinity": False},
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(arrays, st.sampled_from([None, 0, -1]), st.sampled_from([".npy", ".NPY", ".npz"]))
def test_any_array_comes_back(tmp_path_factory, array, channel_axis, suffix):
    channel_axis = channel_axis if array.ndim > 1 else None
    folder = tmp_path_factory.mktemp("array")
    np.save(folder / "in.npy", array)
    signal = read(folder / "in.npy", channel_axis)
    assert signal.samples.dtype.isnative
    path = folder / f"out{suffix}"
    write(path, signal.samples, signal.description, Grid.of(signal.description.shape))
    copy = np.load(path)["arr_0"] if suffix == ".npz" else np.load(path)
    assert_array_equal(copy, array.astype(array.dtype.name), strict=True)


@pytest.mark.parametrize(
    ("shape", "axes", "time_axes"),
    [
        ((5, 3), (5, 3), ()),
        ((5, 6, 4), (5, 6), ()),
        ((5, 6, 5), (5, 6, 5), ()),
        ((5, 6, 7, 8), (5, 6, 7, 8), (3,)),
    ],
)
def test_channels_and_time_of_a_bare_array(shape, axes, time_axes):
    description = from_array(np.zeros(shape)).description
    assert (description.shape, description.time_axes) == (axes, time_axes)


@pytest.mark.parametrize(
    ("array", "channel_axis", "message"),
    [
        (np.array(1.0), None, "0 axes"),
        (np.zeros(4), 0, "0 axes"),
        (np.zeros((0, 3)), None, "no samples"),
        (np.zeros((2, 3)), 2, "no axis 2"),
        (np.array(["a"]), None, "numbers"),
        (np.array([1, np.inf]), None, "infinite"),
        (np.full(3, np.nan), None, "NaN at every sample"),
        (np.broadcast_to(0, (2**16, 2**16)), None, "over the limit"),
    ],
)
def test_a_senseless_array_is_refused(array, channel_axis, message):
    with pytest.raises(UndulaError, match=message):
        from_array(array, channel_axis)


def test_an_archive_keeps_its_name_and_its_gaps(tmp_path, rewrite):
    np.savez(tmp_path / "in.npz", depth=[1.0, np.nan])
    with np.load(rewrite(read(tmp_path / "in.npz"), "out.npz")) as copy:
        assert_array_equal(copy["depth"], [1.0, np.nan])


def test_several_arrays_are_ambiguous(tmp_path):
    np.savez(tmp_path / "two.npz", left=[1], right=[2])
    with pytest.raises(UndulaError, match=r"2 arrays.*left.*right"):
        read(tmp_path / "two.npz")


def test_a_pickle_is_not_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    with pytest.raises(UndulaError, match="holds object"):
        read(tmp_path / "objects.npy")


def test_a_huge_header_is_refused_before_its_samples_are_read(tmp_path):
    with (tmp_path / "huge.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(UndulaError, match="over the limit"):
        read(tmp_path / "huge.npy")
