"""The parts of `performance.py` that set file sizes beside those of codecs."""

import io
import json
import sys
from argparse import Namespace
from functools import cache
from pathlib import Path

import numpy as np
from harness import IMAGES, each, kodak, pixels, round_trip, table
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter
from PIL import Image

import undula
from undula.config import FitOptions
from undula.fields.metrics import psnr
from undula.fitting.inputs import open_input
from undula.fitting.series.fit import SeriesFit
from undula.fitting.series.runner import ChunkRunner
from undula.fitting.sizing import file_size

Curve = list[tuple[float, float]]
"""Sizes, and the quality at each."""
CODECS = {
    "JPEG": {"optimize": True},
    "WebP": {"method": 6},
    "AVIF": {"speed": 6, "subsampling": "4:4:4"},
}
RATES = 0.25, 0.5, 1, 2


@cache
def codec_curve(path: Path, codec: str) -> Curve:
    """In bits a pixel. JPEG gets the better of its two chroma resolutions at each rate."""
    image, curve = pixels(path), []
    for more in ({"subsampling": 2}, {"subsampling": 0}) if codec == "JPEG" else ({},):
        for quality in (1, 8, 20, 35, 50, 62, 74, 84, 92, 99):
            Image.fromarray(image).save(
                file := io.BytesIO(), codec, quality=quality, **CODECS[codec], **more
            )
            curve.append((8 * file.tell() / image[..., 0].size, psnr(image, pixels(file))))
    curve.sort()
    return [point for i, point in enumerate(curve) if all(point[1] > q for _, q in curve[:i])]


def quality_at(curve: Curve, size: float) -> float:
    sizes, qualities = np.transpose(sorted(curve))
    return float(np.interp(np.log(size), np.log(sizes), qualities, np.nan, np.nan))


def size_at(curve: Curve, quality: float) -> float:
    sizes, qualities = np.transpose(sorted(curve))
    return float(np.exp(np.interp(quality, qualities, np.log(sizes), np.nan, np.nan)))


def plot(curves: dict[str, Curve]) -> None:
    print(json.dumps(curves), file=sys.stderr)
    figure = Figure(figsize=(5.5, 4), layout="constrained")
    axes = figure.subplots()
    for label, curve in curves.items():
        axes.semilogx(*np.transpose(sorted(curve)), "o-", label=label, markersize=4)
    axes.set(title="Kodak photographs", xlabel="bits a pixel", ylabel="PSNR (dB)")
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=FormatStrFormatter("%g"),
        minor_formatter=NullFormatter(),
    )
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(IMAGES / "rates-photos.png", dpi=110)


def _photo(path: Path) -> dict:
    image = pixels(path)
    fits = [round_trip(image, 1, size=int(rate * image[..., 0].size / 8)) for rate in RATES]
    row = {"Undula": [each["psnr"] for each in fits], "seconds": [each["fit"] for each in fits]}
    return row | {c: [quality_at(codec_curve(path, c), rate) for rate in RATES] for c in CODECS}


def photos(args: Namespace) -> str:
    """A codec has no mean at a rate that it cannot reach on every image."""
    c, names = each(_photo, kodak(args.data)), ["Undula", *CODECS]
    means = {key: column.mean(0) for key, column in c.items()}
    curves = {name: list(zip(RATES, means[name].tolist(), strict=True)) for name in names}
    plot(curves)
    rows = [
        (
            rate,
            *(f"{means[name][i]:.2f}".replace("nan", "") for name in names),
            f"{np.nanmin(gains):+.2f} to {np.nanmax(gains):+.2f}",
            f"{means['seconds'][i]:.2f}",
        )
        for i, (rate, gains) in enumerate(zip(RATES, (c["Undula"] - c["AVIF"]).T, strict=True))
    ]
    more = "Over AVIF on one image", "Fitting (s)"
    return table(["Bits a pixel", *(f"{name} (dB)" for name in names), *more], rows)


def default(args: Namespace) -> str:
    def measure(path: Path) -> dict:
        ours, plain = (round_trip(pixels(path), 1, **goal) for goal in ({}, {"psnr": 40}))
        curve = codec_curve(path, "AVIF")
        bytes_a_bit = pixels(path)[..., 0].size / 8
        return ours | {"plain": plain["bytes"], "AVIF": size_at(curve, plain["psnr"]) * bytes_a_bit}

    c = each(measure, paths := kodak(args.data))
    rows = {
        "PSNR (dB)": c["psnr"],
        "Fitting and saving (s)": c["fit"],
        "Opening and rendering (s)": c["render"],
        "Size over the PNG's": c["bytes"] / [path.stat().st_size for path in paths],
        "Size over that of `--psnr 40`": c["bytes"] / c["plain"],
        "`--psnr 40`: size over AVIF's": c["plain"] / c["AVIF"],
    }
    cells = [
        (name, *(f"{n:.2f}" for n in np.nanquantile(column, [0.5, 0, 1])))
        for name, column in rows.items()
    ]
    return table(["", "Median", "Least", "Most"], cells)


def networks(args: Namespace) -> str:
    """Whether networks for the structure would make a series' file smaller."""
    y, x = np.mgrid[-1:1:384j, -1:1:384j]
    sources = {
        "Part of `kodim23`": (pixels(kodak(args.data)[22])[64:448, 64:448], 38),
        "`pressure_384x384`": (np.load(args.data / "science/pressure_384x384.npy"), 50),
        "A curved, sharp edge": (np.tanh(150 * (np.hypot(x, y) - 0.6 - 0.1 * np.sin(5 * x))), 45),
    }
    rows = []
    for name, (array, goal) in sources.items():
        options, sizes = FitOptions(psnr=goal), []
        problem = open_input(array, None, options).pose()
        for less in (16, 10, 4):
            structure = undula.fit(array, psnr=goal - less, series=False).numpy()
            both = SeriesFit(problem, options, ChunkRunner(problem, 1), structure)
            both.run(lambda _: None)
            sizes.append(file_size(both.field(), options))
        alone = [round_trip(array, 1, psnr=goal, series=on)["bytes"] for on in (True, False)]
        rows.append((name, goal, *(f"{size:,}" for size in (*alone, min(sizes)))))
    return table(["Data", "PSNR (dB)", "Series", "Networks", "Both"], rows)
