import numpy as np
import pytest
import xarray


@pytest.fixture
def climate():
    """Uneven, descending latitudes with bounds, a 360-day calendar, gaps, packing and text."""
    rng, edges = np.random.default_rng(0), 80 * np.cos(np.linspace(0.2, 2.9, 25))
    lat, lon = edges[:-1] / 2 + edges[1:] / 2, np.arange(0, 360, 12, dtype=np.int32)
    wave = np.sin(np.arange(3)[:, None, None] + lat[:, None] / 30) * np.cos(np.radians(lon))
    heat = (280 + 20 * wave + rng.normal(0, 0.1, wave.shape)).astype(np.float32)
    heat[:, 5:9, 10:15] = -999
    axes = "time", "lat", "lon"
    packing = {"scale_factor": -1e-9, "add_offset": 1e-5, "_FillValue": np.int16(-32767)}
    packed = np.where(wave > 0.9, -32767, 3e4 * wave + rng.normal(0, 99, wave.shape))
    stored = xarray.Dataset(
        {
            "T": (axes, heat, {"units": "K", "_FillValue": np.float32(-999), "n": np.int8(3)}),
            "q": (axes, packed.astype(np.int16), packing),
            "land": (axes, (3 * wave).astype(np.int8), {"flag_values": np.int8([-2, -1, 0, 1, 2])}),
            "lat_bnds": (("lat", "bnds"), np.stack([edges[:-1], edges[1:]], 1)),
            "remark": ("time", np.array(["=1+1", "", "høst"], object)),
            "height": ((), 2.5),
        },
        {
            "time": (
                "time",
                [0.0, 45, 59],
                {"units": "days since 2001-1-1", "calendar": "360_day"},
            ),
            "lat": ("lat", lat, {"bounds": "lat_bnds"}),
            "lon": ("lon", lon, {"units": "degrees_east"}),
        },
        {"title": "A test", "weights": np.float32([1, np.nan])},
    )
    dataset = xarray.decode_cf(stored).load()
    dataset.encoding["unlimited_dims"] = {"time"}
    return dataset


@pytest.fixture
def alike():
    """Assert that two datasets are identical, but for errors within a share of each range."""

    def check(found, wanted, share=0.001):
        found = found.load().copy()
        for name in {"T", "q"} & set(wanted):
            span = float(wanted[name].max() - wanted[name].min())
            np.testing.assert_allclose(found[name], wanted[name], rtol=0, atol=share * span)
            assert found[name].dtype == wanted[name].dtype
            found[name].values = wanted[name].values
        xarray.testing.assert_identical(found, wanted)

    return check
