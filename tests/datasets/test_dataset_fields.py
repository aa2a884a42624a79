"""Datasets in Python: their options, their views, xarray's backend and Zarr's codec."""

import pickle

import dask.array
import numpy as np
import pytest
import xarray
import zarr
from distributed import Client, LocalCluster

import undula
from undula import UndulaError
from undula.fields.field import Field
from undula.signals import windows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def saved(climate, tmp_path):
    undula.fit(climate, max_error="0.1%", threads=1, output=tmp_path / "a.und")
    return tmp_path / "a.und"


def test_xarray_objects_come_back(saved, climate, alike, tmp_path):
    alike(xarray.open_dataset(saved), climate)
    alike(pickle.loads(pickle.dumps(xarray.open_dataset(saved))), climate)
    days = xarray.date_range("2020-01-01", periods=3)
    array = climate["T"].rename(None).assign_coords(time=days, member="first")
    undula.fit(array, max_error=0, output=tmp_path / "b.und")
    xarray.testing.assert_identical(xarray.open_dataarray(tmp_path / "b.und"), array)
    tree = xarray.DataTree.from_dict({"/": climate[["land"]], "a/b": climate[["T"]], "empty": None})
    undula.fit(tree, max_error=0, output=tmp_path / "c.und")
    xarray.testing.assert_identical(xarray.open_datatree(tmp_path / "c.und"), tree)
    assert "T" in xarray.open_dataset(tmp_path / "c.und", group="a/b")


def test_values_that_outgrew_their_packing_are_not_clipped(climate):
    climate["q"].values *= 1000
    found = undula.fit(climate, variable="q", max_error="1%").to_xarray()
    np.testing.assert_allclose(
        found.q, climate.q, atol=0.01 * float(climate.q.max() - climate.q.min())
    )


def test_packing_without_a_fill_value_is_kept(climate):
    source = climate[["q"]].fillna(climate.q.max())
    source.q.encoding = {
        key: climate.q.encoding[key] for key in ("dtype", "scale_factor", "add_offset")
    }
    found = undula.fit(source, max_error=0).to_xarray()
    xarray.testing.assert_identical(found, source)
    assert found.q.encoding["dtype"] == np.int16


def test_xarray_renders_only_what_is_asked_for(saved, monkeypatch):
    whole, shapes, sample = undula.open(saved)["q"].render(), [], Field.sample

    def counted(field, grid, **options):
        shapes.append(grid.shape)
        return sample(field, grid, **options)

    monkeypatch.setattr(Field, "sample", counted)
    dataset = xarray.open_dataset(saved)
    assert not shapes
    np.testing.assert_allclose(dataset.q[1, 4:8, [9, 3]], whole[1, 4:8][:, [9, 3]], rtol=1e-12)
    assert shapes == [(1, 4, 7)]
    np.testing.assert_allclose(dataset.q[::-2, 3:3], whole[::-2, 3:3])
    np.testing.assert_allclose(dataset.chunk(lat=10).q, whole, rtol=1e-12)


def test_bounds_go_by_name_and_are_in_physical_units(climate):
    fitted = undula.fit(climate, max_error="T=0.05,q=2e-8", threads=1)
    errors = abs(fitted.to_xarray()[["T", "q"]] - climate[["T", "q"]]).max()
    assert 0.02 < errors["T"] <= 0.05
    assert 1e-8 < errors["q"] <= 2e-8 * (1 + 1e-9)
    assert fitted["land"].kind == "labels"
    with pytest.raises(UndulaError, match="max_error names V"):
        undula.fit(climate, max_error="V=1")


def test_a_size_is_for_the_whole_file(climate, tmp_path):
    undula.fit(climate, size=4500, threads=1, output=tmp_path / "a.und")
    assert 0.95 * 4500 < (tmp_path / "a.und").stat().st_size <= 4500
    with pytest.raises(UndulaError, match="this dataset needs at least"):
        undula.fit(climate, size=500, threads=1)


def test_a_region_carries_its_coordinates(saved):
    dataset = undula.open(saved)
    wanted = dataset.to_xarray().isel(lat=slice(3, 9), time=slice(1, 3))
    xarray.testing.assert_identical(dataset.to_xarray(region=[(1, 3), (3, 9), (0, 30)]), wanted)
    xarray.testing.assert_identical(
        dataset.to_xarray(region={"lat": (3, 9), "time": (1, 3)}), wanted
    )


def test_a_scale_carries_uneven_coordinates_and_leaves_time_alone(saved, climate):
    found = undula.open(saved).to_xarray(scale=2)
    assert dict(found.sizes) == {"time": 3, "lat": 48, "lon": 60, "bnds": 2}
    xarray.testing.assert_identical(found.remark, climate.remark)
    np.testing.assert_allclose(found.lon, np.arange(-3, 357, 6))
    np.testing.assert_allclose(found.lat_bnds[::2, 0], climate.lat_bnds[:, 0], atol=1e-6)
    np.testing.assert_allclose(found.lat_bnds[1:, 0], found.lat_bnds[:-1, 1], atol=1e-6)
    np.testing.assert_allclose(found.lat, found.lat_bnds.mean("bnds"), atol=1e-6)
    truth = 280 + 20 * np.sin(found.lat / 30) * np.cos(np.radians(found.lon))
    assert abs(found["T"][0] - truth)[4:-4, 4:-4].mean() < 0.15


def test_a_dataset_with_one_variable_is_as_its_field(saved):
    every = undula.open(saved)
    assert list(every) == ["T", "q", "land"]
    with pytest.raises(UndulaError, match="pick one"):
        every([[0, 1, 2]])
    one = every.pick(["T"])
    assert one.shape == (3, 24, 30)
    np.testing.assert_array_equal(one[0, 2:4], one.render()[0, 2:4])
    np.testing.assert_array_equal(one([[0, 1, 2]]), every["T"]([[0, 1, 2]]))
    assert list(undula.load(saved)["T"].parameters())


def test_a_large_variable_is_read_in_blocks(climate, alike, monkeypatch):
    monkeypatch.setattr(windows, "HELD_VALUES", 1000)
    source = climate[["T", "q"]]
    alike(undula.fit(source.chunk(time=1), max_error="0.1%", threads=1).to_xarray(), source)


@pytest.mark.parametrize(("dtype", "fill"), [("f4", np.nan), ("f8", 0), ("i2", -1)])
def test_the_codec_keeps_its_bound_in_every_chunk(dtype, fill, tmp_path):
    values = (1000 + 300 * np.sin(np.arange(70)[:, None] / 9) * np.cos(np.arange(90) / 7)).astype(
        dtype
    )
    values[3:6, 5] = fill
    options = {"chunks": (48, 64), "fill_value": fill, "compressors": None}
    zarr.create_array(
        tmp_path, data=values, serializer=undula.zarr.UndulaCodec(max_error=2), **options
    )
    found = zarr.open_array(tmp_path)[...]
    np.testing.assert_allclose(found, values, rtol=0, atol=2)
    assert (tmp_path / "c/0/0").stat().st_size < 48 * 64 * values.itemsize / 3
    (tmp_path / "c/0/0").write_bytes((tmp_path / "c/0/0").read_bytes()[:-9])
    with pytest.raises(UndulaError, match="cut off"):
        zarr.open_array(tmp_path)[...]


def test_a_cluster_writes_and_reads_chunks(tmp_path):
    """The worker is a new process, and finds the codec by its entry point."""
    lines = [dask.array.arange(size, chunks=64) for size in (128, 192)]
    values = np.sin(lines[0][:, None] / 9) * np.cos(lines[1] / 7)
    codec = undula.zarr.UndulaCodec(max_error=0.01)
    options = {"chunks": (64, 64), "serializer": codec, "compressors": None}
    array = zarr.create_array(tmp_path, shape=values.shape, dtype=float, **options)
    cluster = LocalCluster(n_workers=1, threads_per_worker=2, dashboard_address=None)
    with cluster, Client(cluster):
        dask.array.store(values, array, lock=False)
        assert 0 < abs(dask.array.from_zarr(tmp_path) - values).max().compute() <= 0.01
