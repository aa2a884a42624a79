"""Datasets: size beside NetCDF-4 after bit rounding, memory on a large Zarr store, and a picture.

python benchmarks/datasets.py sizes DATA/science
python benchmarks/datasets.py memory [--gigabytes 2] [--cluster]
python benchmarks/datasets.py picture DATA/science
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray
import zarr
from harness import _WATCHER, IMAGES, command, table

import undula

SHARE = 0.001


def bit_rounded(values: np.ndarray, bound: float) -> np.ndarray:
    """float32 with the fewest mantissa bits that keep the bound, rounded to nearest."""
    words = values.astype(np.float32).view(np.uint32)
    for dropped in range(23, 0, -1):
        rounded = ((words + (1 << dropped - 1)) >> dropped << dropped).view(np.float32)
        if np.nanmax(abs(rounded.astype(float) - values)) <= bound:
            return np.where(np.isnan(values), np.float32("nan"), rounded)
    return words.view(np.float32)


def sizes(data: Path, folder: Path) -> str:
    rows, ours, theirs = [], folder / "a.und", folder / "a.nc"
    for path in sorted(data.glob("*.nc")):
        fitted = undula.fit(path, max_error=f"{100 * SHARE}%", output=ours, force=True)
        source, back = (xarray.open_datatree(each, decode_times=False) for each in (path, ours))
        source, worst = source.load(), 0.0
        for name in fitted:
            values = source[name].values
            bound = SHARE * (float(np.nanmax(values)) - float(np.nanmin(values)))
            worst = max(worst, np.nanmax(abs(back[name].values.astype(float) - values)) / bound)
            if fitted[name].kind != "labels":  # Labels stay the small whole numbers that they are.
                source[name].values = bit_rounded(values, bound)
                source[name].encoding = {}
            source[name].encoding |= {"zlib": True, "complevel": 9, "shuffle": True}
            source[name].encoding |= {"contiguous": False, "chunksizes": values.shape}
        source.to_netcdf(theirs)
        counts = [each.stat().st_size for each in (path, theirs, ours)]
        figures = (
            *(f"{count:,}" for count in counts),
            f"{counts[2] / counts[1]:.2f}",
            f"{worst:.3f}",
        )
        rows.append([path.name, *figures])
    return table(["File", "Source", "Bit rounding, zlib", "Undula", "Ratio", "Error / bound"], rows)


def flow(planes: np.ndarray, side: int = 1024) -> np.ndarray:
    """Waves of many lengths that drift from plane to plane."""
    rng, line = np.random.default_rng(0), np.arange(side)
    rates = rng.normal(size=(3, 48)) * np.geomspace(0.003, 0.15, 48)
    heights = np.geomspace(1, 0.02, 48)
    across = np.cos(rates[2][:, None] * line + np.arange(48)[:, None])
    down = heights * np.cos(rates[0] * planes[:, None, None] + rates[1] * line[:, None])
    return (down @ across).astype(np.float32)


def memory(gigabytes: float, cluster: bool, folder: Path) -> str:
    store, stored = folder / "flow.zarr", folder / "flow.und"
    shape, chunks = (round(gigabytes * 1e9 / 2**22), 1024, 1024), (16, 256, 256)
    array = zarr.create_array(
        store, name="u", shape=shape, chunks=chunks, dtype="f4", compressors=None
    )
    for start in range(0, shape[0], 16):
        array[start : start + 16] = flow(np.arange(start, min(start + 16, shape[0])))
    if cluster:
        return on_cluster(array, folder / "coded.zarr")
    fit = command("fit", store, "-o", stored, "--max-error", 0.01)
    if "error" in fit:
        return fit["error"]
    read = f"""import xarray, zarr
region = slice(5, 25), slice(300, 556), slice(300, 556)
found = xarray.open_dataset({str(stored)!r}).u[region].values
assert abs(found - zarr.open({str(store)!r})["u"][region]).max() <= 0.01"""
    line = [sys.executable, "-S", "-c", _WATCHER, sys.executable, "-c", read]
    done = subprocess.run(line, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    peak = int(done.stdout) * (1 if sys.platform == "darwin" else 1024)
    row = array.nbytes, fit["bytes"], round(fit["wall"]), fit["memory"], f"{peak / 1e9:.2f} GB"
    return table(["Store", "Undula", "Seconds", "Memory to fit", "Memory to read a region"], [row])


def on_cluster(array: zarr.Array, path: Path) -> str:
    import dask.array
    from distributed import Client

    codec, source = undula.zarr.UndulaCodec(max_error=0.01), dask.array.from_zarr(array)
    layout = {"shape": array.shape, "chunks": array.chunks, "dtype": array.dtype}
    coded = zarr.create_array(path, **layout, serializer=codec, compressors=None)
    with Client(n_workers=2, threads_per_worker=1, memory_limit="900MB", dashboard_address=None):
        dask.array.store(source, coded, lock=False)
        worst = abs(dask.array.from_zarr(coded) - source).max().compute()
    return table(
        ["Store", "Undula", "Largest error"], [[array.nbytes, coded.nbytes_stored(), worst]]
    )


def picture(data: Path) -> Path:
    from matplotlib import pyplot

    (path,) = data.glob("TREFHT*.nc")
    fitted, source = undula.fit(path, max_error=0.1), xarray.open_dataset(path).TREFHT[-1]
    europe = fitted.to_xarray(scale=8, region={"time": (109, 110), "lat": (40, 58), "lon": (0, 26)})
    panels = {
        "Source, the last year": source,
        "Field less source": fitted.to_xarray().TREFHT[-1] - source,
        "A region at scale 8": europe.TREFHT[0],
    }
    figure, axes = pyplot.subplots(1, 3, figsize=(13, 3), layout="constrained")
    for axis, (title, values) in zip(axes, panels.items(), strict=True):
        values.plot(ax=axis, cbar_kwargs={"label": "K"})
        axis.set(title=title, xlabel="longitude", ylabel="latitude")
    figure.savefig(target := IMAGES / "climate.jpg", dpi=90)
    return target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["sizes", "memory", "picture"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--cluster", action="store_true", help="through the codec, under Dask")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.what == "memory":
            print(memory(args.gigabytes, args.cluster, Path(scratch)))
        else:
            print(sizes(args.data, Path(scratch)) if args.what == "sizes" else picture(args.data))
