"""Each format in and out, judged by its own library."""

import json
import signal
import sys

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import undula
from undula.storage.values import from_json, to_json

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
WAVE = np.sin(np.arange(40)[:, None] / 5) * np.cos(np.arange(50) / 7)
SAVERS = {
    "3.nc": lambda dataset, path: dataset.to_netcdf(path, format="NETCDF3_CLASSIC"),
    "4.nc": lambda dataset, path: dataset.to_netcdf(path),
    "2.zarr": lambda dataset, path: dataset.to_zarr(path, zarr_format=2),
    "3.zarr": lambda dataset, path: dataset.to_zarr(path, zarr_format=3),
}


@pytest.fixture
def through(cli, tmp_path):
    def run(source, name=None, fit=(), render=()):
        back = tmp_path / (name or f"back{source.suffix}")
        fitted = cli("fit", source, "-o", tmp_path / "a.und", "--threads", 1, "--force", *fit)
        assert fitted.status == 0, fitted.err
        rendered = cli("render", tmp_path / "a.und", "-o", back, *render)
        assert rendered.status == 0, rendered.err
        return back

    return run


def refusal(result):
    assert (result.status, result.err.count("\n")) == (2, 1)
    return result.err


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_all_but_the_fitted_values_is_identical(through, climate, alike, name, suffix, tmp_path):
    SAVERS[name](climate, source := tmp_path / name)
    back = through(source, f"back{suffix}", ["--max-error", "0.1%"])
    with xarray.open_dataset(source) as wanted, xarray.open_dataset(back) as found:
        if source.suffix == suffix or name == "2.zarr":
            alike(found, wanted.load())
        else:  # Zarr's attributes are JSON, and have no types.
            xarray.testing.assert_allclose(found.load(), wanted.load(), atol=0.05)
        assert found.q.encoding["dtype"] == np.int16
        if source.suffix == suffix == ".nc":
            assert found.encoding["unlimited_dims"] == {"time"}
            assert type(found["T"].n) is np.int8


def test_every_kind_of_missing_value_comes_back(through, tmp_path):
    values = WAVE.astype(np.float32)
    values[0, :5] = 0.5, -0.5, 7, np.inf, np.nan
    with netCDF4.Dataset(source := tmp_path / "a.nc", "w") as file:
        axes = file.createDimension("y", 40), file.createDimension("x", 50)
        file.createVariable("a", "f4", axes, fill_value=0.5)[...] = values
        file["a"].setncatts({"missing_value": np.float32(-0.5), "valid_range": np.float32([-1, 1])})
        file.createVariable("infinite", "f4", axes)[...] = values
        file.createVariable("unwritten", "f4", axes, fill_value=-1)
        file.createVariable("bytes", "i1", axes)[...] = (127 + 120 * WAVE).astype("u1").view("i1")
        file["bytes"].setncattr("_Unsigned", "true")
    with netCDF4.Dataset(source) as wanted, netCDF4.Dataset(through(source)) as found:
        for name, array in wanted.variables.items():
            np.testing.assert_array_equal(found[name][...].mask, array[...].mask)
        assert abs(found["bytes"][...].astype(int) - wanted["bytes"][...]).max() < 20
        assert found["infinite"][0, 3] == np.inf
        np.testing.assert_array_equal(found["a"][0, :5].data, values[0, :5])


def test_hdf5_keeps_text_records_links_and_scales(through, tmp_path):
    records = np.array([(1, 2.5, b"ab")], [("n", "i2"), ("x", "f8"), ("s", "S4")])
    with h5py.File(source := tmp_path / "a.h5", "w") as file:
        file["run/big"], file["run/tiny"] = (1e9 * WAVE).astype(">f4"), 1e-9 * WAVE
        file["x"], file["records"], file["note"] = np.geomspace(1, 9, 50), records, "héllo"
        file["names"], file["soft"], file["run/loop"] = (
            ["a", "bc"],
            h5py.SoftLink("/x"),
            file["run"],
        )
        file["run/big"].dims[1].attach_scale(file["x"])
        file.attrs.update(
            fixed=np.bytes_("ab"), texts=["a", "b"], on=True, grid=np.eye(2, dtype="f2")
        )
    with h5py.File(source) as wanted, h5py.File(through(source)) as found:
        assert repr(sorted(found.attrs.items())) == repr(sorted(wanted.attrs.items()))
        for name in ("x", "records", "note", "names", "soft"):
            np.testing.assert_array_equal(found[name][()], wanted[name][()], strict=True)
        for name, size in (("big", 1e9), ("tiny", 1e-9)):
            assert np.std(found["run/loop"][name][...] / size - WAVE) < 0.02
        assert found["run/big"].dims[1][0].name == "/x"


def test_the_arrays_of_an_npz_share_their_axes_by_size(through, tmp_path):
    x = np.geomspace(1, 9, 50)
    np.savez(source := tmp_path / "a.npz", u=WAVE, x=x, title="flow", steps=7)
    with np.load(through(source, render=["--region", "5:9,10:30"])) as found:
        np.testing.assert_allclose(found["u"], WAVE[5:9, 10:30], atol=0.05)
        np.testing.assert_array_equal(found["x"], x[10:30])
        assert (found["title"], found["steps"]) == ("flow", 7)


def test_an_ome_image_keeps_its_place_when_cropped_and_scaled(through, tmp_path):
    levels = [
        {"path": str(n), "coordinateTransformations": [{"type": "scale", "scale": [1, 2**n, 2**n]}]}
        for n in range(2)
    ]
    image = {"axes": [{"name": name} for name in "cyx"], "datasets": levels}
    root = zarr.create_group(
        source := tmp_path / "a.ome.zarr", zarr_format=2, attributes={"multiscales": [image]}
    )
    for n in range(2):
        root.create_array(str(n), data=np.stack([WAVE, -WAVE])[:, :: 2**n, :: 2**n])
    found = zarr.open(through(source, render=["--region", "10:20,0:50", "--scale", 2]), mode="r")
    assert (found["0"].shape, found["1"].shape) == ((2, 20, 100), (2, 10, 50))
    assert found.attrs["multiscales"][0]["datasets"][0]["coordinateTransformations"] == [
        {"type": "scale", "scale": [1, 0.5, 0.5]},
        {"type": "translation", "translation": [0, 9.75, -0.25]},
    ]


def test_a_folder_holds_stores_as_single_inputs(cli, climate, tmp_path):
    climate[["T"]].to_zarr(tmp_path / "a.zarr")
    climate[["T"]].to_netcdf(tmp_path / "b.nc")
    assert [r["kind"] for r in cli("fit", tmp_path, "--json").results] == ["dataset"] * 2
    assert cli("fit", tmp_path / "a.zarr", "--json").results[0]["skipped"]


def test_info_and_score_give_each_variable(cli, climate, tmp_path):
    climate.to_netcdf(source := tmp_path / "a.nc")
    cli("fit", source, "--variable", "T", "q")
    (info,) = cli("info", tmp_path / "a.und", "--json").results
    (scores,) = cli("score", source, tmp_path / "a.und", "--json").results
    assert list(info["variables"]) == ["T", "q"]
    assert "lat_bnds" in info["exact"]
    for name, own in info["variables"].items():
        assert scores["variables"][name]["psnr"] == pytest.approx(own["psnr"])
    assert "(time, lat, lon)" in cli("info", tmp_path / "a.und").out
    assert "--variable" in refusal(cli("render", tmp_path / "a.und", "-o", tmp_path / "a.npy"))
    cli("render", tmp_path / "a.und", "-o", tmp_path / "a.npy", "--variable", "q")
    alone = undula.score(source, tmp_path / "a.npy", variable="q")
    assert alone["psnr"] == pytest.approx(info["variables"]["q"]["psnr"])
    assert "choose from T, q" in refusal(cli("fit", source, "--variable", "V", "--force"))


@pytest.mark.parametrize("suffix", [".h5", ".nc"])
@pytest.mark.parametrize("how", ["link", "virtual", "storage"])
def test_nothing_is_followed_out_of_the_file(cli, how, suffix, tmp_path):
    with h5py.File(other := tmp_path / "other.h5", "w") as file:
        file["a"] = WAVE
    with h5py.File(source := tmp_path / f"a{suffix}", "w") as file:
        if how == "link":
            file["a"] = h5py.ExternalLink(other, "a")
        elif how == "virtual":
            layout = h5py.VirtualLayout(WAVE.shape, float)
            layout[...] = h5py.VirtualSource(str(other), "a", WAVE.shape)
            file.create_virtual_dataset("a", layout)
        else:
            file.create_dataset("a", (9,), "u1", external=[(str(other), 0, 9)])
    assert "in another file" in refusal(cli("fit", source))


def test_no_pickle_is_loaded(cli, tmp_path):
    np.savez(tmp_path / "a.npz", a=WAVE, b=np.array([{}]))
    assert "allow_pickle" in refusal(cli("fit", tmp_path / "a.npz"))
    zarr.create_array(tmp_path / "a.zarr", data=WAVE, zarr_format=2)
    metadata = tmp_path / "a.zarr/.zarray"
    plain, codec = json.loads(metadata.read_text()), {"id": "pickle"}
    for change in ({"filters": [codec]}, {"compressor": codec}):
        metadata.write_text(json.dumps(plain | change))
        assert "pickle" in refusal(cli("fit", tmp_path / "a.zarr")).removeprefix(
            f"undula: {tmp_path}"
        )


@pytest.mark.parametrize("name", ["3.nc", "4.nc", "4.h5", "2.zarr", "3.zarr", "a.npz"])
def test_a_file_that_is_cut_off_gets_one_sentence(cli, climate, name, tmp_path):
    source = tmp_path / name
    if name == "a.npz":
        np.savez(source, a=WAVE, b=WAVE)
    else:
        SAVERS[name.replace("h5", "nc")](climate, source)
    files = [source] if source.is_file() else filter(type(source).is_file, source.rglob("*"))
    largest = max(
        (f for f in files if "zarr.json" not in f.name and f.name[0] != "."),
        key=lambda f: f.stat().st_size,
    )
    largest.write_bytes(largest.read_bytes()[:-200])
    assert name in refusal(cli("fit", source))


@pytest.mark.parametrize(
    ("layout", "kept"),
    [
        ({"zarr_format": 2, "compressors": {"id": "blosc"}}, -8),
        ({"compressors": zarr.codecs.BloscCodec()}, -8),
        ({"shards": (32, 32)}, 0),
    ],
)
def test_a_cut_chunk_that_zarr_would_decode_is_refused(cli, layout, kept, tmp_path):
    source = tmp_path / "a.zarr"
    noise = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    zarr.create_array(source, data=noise, chunks=(16, 16), **layout)
    assert cli("fit", source, "-o", tmp_path / "whole.und").status == 0
    chunk = source / ("0.0" if "zarr_format" in layout else "c/0/0")
    chunk.write_bytes(chunk.read_bytes()[:kept])
    assert "is cut off" in refusal(cli("fit", source))


@pytest.mark.parametrize("names", ["a", "ab"])
def test_ctrl_c_keeps_the_file_that_a_forced_fit_would_replace(names, tmp_path):
    source, output = tmp_path / "a.npz", tmp_path / "a.und"
    np.savez(source, a=WAVE, b=WAVE)
    undula.fit(source, output=output)
    good = output.read_bytes()

    def interrupt(status):
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        undula.fit(source, variable=list(names), output=output, force=True, progress=interrupt)
    assert output.read_bytes() == good


def test_a_missing_library_is_named_with_its_extra(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    (tmp_path / "a.nc").write_bytes(b"CDF")
    assert "undula[netcdf]" in refusal(cli("fit", tmp_path / "a.nc"))


@given(
    st.recursive(
        st.none()
        | st.text()
        | st.binary()
        | st.floats()
        | st.integers()
        | hnp.arrays(
            hnp.scalar_dtypes() | hnp.unicode_string_dtypes(),
            hnp.array_shapes(min_dims=0, min_side=0),
        ),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
        max_leaves=5,
    )
)
def test_an_attribute_keeps_its_type(value):
    stored = json.dumps(to_json(value), allow_nan=False, sort_keys=True)
    assert repr(from_json(json.loads(stored))) == repr(value)
