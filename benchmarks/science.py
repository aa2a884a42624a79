"""The parts of `performance.py` that set scientific data beside SPERR, SZ3, PNG and gzip."""

import gzip
import io
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
from harness import kodak, pixels, round_trip, table, timed
from PIL import Image
from scipy.io import netcdf_file
from scipy.optimize import brentq
from scipy.stats import gmean

from undula.fields.metrics import psnr

GOALS, PERCENTS = (40, 50, 60, 70, 80), (1, 0.1, 0.01)


def scans(data: Path) -> Iterator[tuple[str, np.ndarray]]:
    for name in ("chris_PD", "CT_pitch"):
        yield name, np.ascontiguousarray(nibabel.load(data / f"volumes/{name}.nii.gz").dataobj)


def arrays(data: Path) -> Iterator[tuple[str, np.ndarray]]:
    for path in sorted((data / "science").glob("*.npy")):
        yield path.stem, np.ascontiguousarray(np.load(path))
    with netcdf_file(next((data / "science").glob("TREFHT*.nc")), mmap=False) as file:
        yield "TREFHT", np.ascontiguousarray(file.variables["TREFHT"][:], np.float32)
    yield from scans(data)


def sperr(array: np.ndarray, level: float, mode: str) -> dict:
    """What it decodes is rounded to the source's dtype, as Undula's is."""
    floats = array if array.dtype.kind == "f" else array.astype(np.float32)
    data, encoding = timed(lambda: imagecodecs.sperr_encode(floats, level, mode, numthreads=2))
    back, decoding = timed(lambda: imagecodecs.sperr_decode(data, numthreads=2))
    if array.dtype.kind != "f":
        back = np.rint(back).clip(0, np.iinfo(array.dtype).max)
    quality = psnr(array, back.reshape(array.shape).astype(array.dtype)) or 200
    return {"bytes": len(data), "fit": encoding, "render": decoding, "psnr": quality}


def sperr_at(array: np.ndarray, quality: float) -> dict:
    """SPERR overshoots the PSNR that it is asked for, so its level is searched."""
    level = brentq(
        lambda level: sperr(array, level, "psnr")["psnr"] - quality,
        quality - 22,
        quality + 1,
        xtol=0.01,
    )
    return sperr(array, level, "psnr")


def _table(names: list[str], rows: dict[str, list[tuple[dict, dict]]]) -> str:
    """Our size over the peer's in each column, and the range of our times over SPERR's."""
    lines, shares = [], []
    for name, pairs in rows.items():
        print(name, pairs, file=sys.stderr)
        ratios = {key: [a[key] / b[key] for a, b in pairs] for key in ("bytes", "fit", "render")}
        shares += ratios["bytes"]
        sizes = [f"{share:.2f}" for share in ratios["bytes"]] + [""] * (len(names) - len(pairs))
        times = (f"{min(ratios[key]):.1f} to {max(ratios[key]):.1f}" for key in ("fit", "render"))
        lines.append((f"`{name}`", *sizes, *times))
    summary = f"The geometric mean is {gmean(shares):.2f}, and the worst {max(shares):.2f}."
    return f"{table(['Data', *names, 'Time to fit', 'Time to render'], lines)}\n\n{summary}"


def at_equal_psnr(args: Namespace) -> str:
    rows = {}
    for name, array in arrays(args.data):
        fits = (round_trip(array, psnr=goal) for goal in GOALS)
        rows[name] = [(ours, sperr_at(array, ours["psnr"])) for ours in fits if ours["psnr"]]
    return _table([f"{goal} dB" for goal in GOALS], rows)


def at_equal_bound(args: Namespace) -> str:
    rows = {}
    for name, array in arrays(args.data):
        rows[name] = []
        for percent in PERCENTS:
            ours = round_trip(array, max_error=f"{percent}%")
            bound = percent / 100 * float(np.ptp(array))
            assert ours["max_error"] <= bound
            # Rounding brings whole numbers within the bound from almost half a unit further.
            bound = bound if array.dtype.kind == "f" else np.floor(bound) + 0.499
            theirs = sperr(array, bound, "pwe")
            floats = array if array.dtype.kind == "f" else array.astype(np.float32)
            sz3 = len(imagecodecs.sz3_encode(floats, mode="abs", abs=bound))
            rows[name].append((ours, theirs | {"bytes": min(theirs["bytes"], sz3)}))
    return _table([f"{percent}%" for percent in PERCENTS], rows)


def lossless(args: Namespace) -> str:
    def png(image: np.ndarray) -> int:
        Image.fromarray(image).save(file := io.BytesIO(), "PNG", optimize=True)
        return file.tell()

    groups = [("Every second Kodak photograph", map(pixels, kodak(args.data, 2)), "PNG", png)]
    for name, scan in scans(args.data):
        groups.append((f"`{name}`", [scan], "gzip -9", lambda scan: len(gzip.compress(scan))))
    rows = []
    for name, sources, peer, size in groups:
        pairs = [(round_trip(source, 1, max_error=0), size(source)) for source in sources]
        assert not any(ours["max_error"] for ours, _ in pairs)
        shares = [ours["bytes"] / theirs for ours, theirs in pairs]
        rows.append((name, peer, f"{gmean(shares):.2f}", f"{max(shares):.2f}"))
    return table(["Data", "Peer", "Share of its size", "At worst"], rows)
