"""Public datasets through `fit` and `render`, each judged by its own library."""

import os
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr

DATA = Path(os.environ.get("UNDULA_DATA", "/nonexistent")) / "science"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="UNDULA_DATA is not set")


def named(pattern):
    return pytest.mark.parametrize("source", sorted(DATA.glob(pattern)), ids=lambda path: path.name)


def round_trip(cli, source, folder, *flags):
    (result,) = cli("fit", source, "-o", folder / "a.und", "--json", *flags).results
    assert result["reached"]
    assert cli("render", folder / "a.und", "-o", folder / source.name).status == 0
    return folder / source.name, result["variables"]


def assert_40_db(source, back):
    assert (back.dtype, back.shape) == (source.dtype, source.shape)
    error = np.nanmean(np.square(back.astype(float) - source))
    assert error <= 1e-4 * (float(np.nanmax(source)) - float(np.nanmin(source))) ** 2


def layout(group):
    """All that a NetCDF group declares, with each attribute's type."""

    def attributes(item):
        return {name: repr(item.getncattr(name)) for name in item.ncattrs()}

    return (
        group.data_model,
        attributes(group),
        [(name, len(each), each.isunlimited()) for name, each in group.dimensions.items()],
        [(name, v.dtype, v.dimensions, attributes(v)) for name, v in group.variables.items()],
        {name: layout(each) for name, each in group.groups.items()},
    )


@named("*.nc")
@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.filterwarnings("ignore:variable .* non-conforming")
def test_netcdf_is_identical_but_for_the_fitted_values(cli, source, bounded, tmp_path):
    back, fitted = round_trip(cli, source, tmp_path, *["--max-error", "0.1%"] * bounded)
    with netCDF4.Dataset(source) as ours, netCDF4.Dataset(back) as theirs:
        assert layout(theirs) == layout(ours)
    for path in (back, tmp_path / "a.und"):
        with xarray.open_datatree(source) as ours, xarray.open_datatree(path) as theirs:
            for name in fitted:
                wanted, found = ours[name].values, theirs[name].values
                np.testing.assert_array_equal(np.isnan(found), np.isnan(wanted))
                assert_40_db(wanted, found)
                if bounded:
                    span = float(np.nanmax(wanted)) - float(np.nanmin(wanted))
                    assert np.nanmax(abs(found.astype(float) - wanted)) <= 0.001 * span
                theirs[name].values = wanted
            xarray.testing.assert_identical(theirs, ours)


@named("*.h5")
def test_hdf5_keeps_its_groups_and_each_array_has_its_own_scale(cli, source, tmp_path):
    back, _ = round_trip(cli, source, tmp_path)
    with h5py.File(source) as ours, h5py.File(back) as theirs:
        names, found = [], []
        ours.visit(names.append)
        theirs.visit(found.append)
        assert sorted(found) == sorted(names)
        for name in ("/", *names):
            assert repr(sorted(theirs[name].attrs.items())) == repr(
                sorted(ours[name].attrs.items())
            )
            if isinstance(ours[name], h5py.Dataset):
                assert_40_db(ours[name][...], theirs[name][...])


@named("*.zarr")
def test_zarr_keeps_its_version_chunks_and_attributes(cli, source, tmp_path):
    def nodes(path):
        root = zarr.open(path, mode="r")
        return {"": root} | (dict(root.members(None)) if isinstance(root, zarr.Group) else {})

    ours, theirs = nodes(source), nodes(round_trip(cli, source, tmp_path)[0])
    assert theirs.keys() == ours.keys()
    for name, node in ours.items():
        assert theirs[name].attrs.asdict() == node.attrs.asdict()
        for key in ("zarr_format", "dimension_names", "dimension_separator", "fill_value"):
            assert getattr(theirs[name].metadata, key, 0) == getattr(node.metadata, key, 0)
        if isinstance(node, zarr.Array):
            assert (theirs[name].chunks, theirs[name].shards) == (node.chunks, node.shards)
            assert_40_db(node[...], theirs[name][...])
