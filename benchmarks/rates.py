"""The parts of `performance.py` that set file sizes beside those of codecs."""

import io
import json
import sys
from argparse import Namespace
from functools import cache, partial
from pathlib import Path

import imagecodecs
import numpy as np
from harness import IMAGES, each, kodak, pixels, saved_fit, table
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter
from PIL import Image

from undula import signals
from undula.fields.metrics import peak_of, psnr
from undula.formats.meshes import read_shape
from undula.shapes import Mesh, score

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
        for quality in (1, 4, 10, 20, 35, 50, 62, 74, 82, 90, 95, 99):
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


def plot(name: str, panels: dict[str, dict[str, Curve]], x: str, y: str) -> None:
    print(json.dumps(panels), file=sys.stderr)
    figure = Figure(figsize=(5.5 * len(panels), 4), layout="constrained")
    for axes, (title, curves) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for label, curve in curves.items():
            axes.semilogx(*np.transpose(sorted(curve)), "o-", label=label, markersize=4)
        axes.set(title=title, xlabel=x, ylabel=y)
        axes.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)),
            major_formatter=FormatStrFormatter("%g"),
            minor_formatter=NullFormatter(),
        )
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(IMAGES / name, dpi=110)


def _photo(path: Path, rates: tuple[float, ...], **options: float) -> dict:
    image, row = pixels(path), {}
    fits = [saved_fit(image, size=int(rate * image[..., 0].size / 8), **options) for rate in rates]
    for key in ("bytes", "seconds"):
        row[key] = [figures[key] for _, figures in fits]
    row["Undula"] = [psnr(image, field.render()) for field, _ in fits]
    for codec in CODECS:
        curve = codec_curve(path, codec)
        row[codec] = [quality_at(curve, rate) for rate in rates]
    return row


def one_bit(args: Namespace) -> str:
    names, rows = ["Undula", *CODECS], []
    for paths, seconds in ((kodak(args.data), 10), (kodak(args.data, 4), 60)):
        c = each(partial(_photo, rates=(1,), time=seconds), paths)
        used = f"{c['bytes'].min():,} to {c['bytes'].max():,}"
        rows.append((len(paths), seconds, used, *(f"{c[name].mean():.2f}" for name in names)))
    return table(["Images", "Training (s)", "Bytes", *(f"{name} (dB)" for name in names)], rows)


def photos(args: Namespace) -> str:
    """A codec has no mean at a rate that it cannot reach on every image."""
    means = {
        key: c.mean(0) for key, c in each(lambda p: _photo(p, RATES), kodak(args.data, 4)).items()
    }
    names = ["Undula", *CODECS]
    curves = {name: list(zip(RATES, means[name].tolist(), strict=True)) for name in names}
    plot("rates-photos.png", {"Every fourth Kodak photograph": curves}, "bits a pixel", "PSNR (dB)")
    rows = [
        (
            rate,
            *(f"{means[name][i]:.2f}".replace("nan", "") for name in names),
            f"{means['seconds'][i]:.1f}",
        )
        for i, rate in enumerate(RATES)
    ]
    return table(["Bits a pixel", *(f"{name} (dB)" for name in names), "Training (s)"], rows)


def volumes(args: Namespace) -> str:
    rows, panels = [], {}
    for name in ("chris_PD", "CT_pitch"):
        signal = signals.read(path := args.data / "volumes" / f"{name}.nii.gz")
        samples, peak = signal.samples, peak_of(signal.samples)
        array = np.ascontiguousarray(samples[..., 0], np.float32)

        def point(data: bytes, decoded: np.ndarray, signal=signal) -> tuple[float, float]:
            return len(data) / 1000, psnr(
                signal.samples, signal.description.cast(decoded[..., None])
            )

        zfp = [
            imagecodecs.zfp_encode(array, mode="a", level=2.0**n)
            for n in np.round(np.log2(peak)) + np.arange(-3, 2)
        ]
        sz3 = [
            imagecodecs.sz3_encode(array, mode="abs", abs=e)
            for e in peak * np.geomspace(0.008, 0.13, 9)
        ]
        fits = {goal: saved_fit(path, psnr=goal) for goal in (35, 40)}
        bound = round(0.02 * peak, 2)
        bounded = saved_fit(path, max_error=bound)[1]
        curves = panels[name] = {
            "Undula": [
                (f["bytes"] / 1000, psnr(samples, field.render()[..., None]))
                for field, f in fits.values()
            ],
            "ZFP": [point(data, imagecodecs.zfp_decode(data)) for data in zfp],
            "SZ3": [
                point(data, imagecodecs.sz3_decode(data, array.shape, array.dtype)) for data in sz3
            ],
        }
        size, quality = curves["Undula"][1]
        peers = (f"{size_at(curves[peer], quality):,.0f}" for peer in ("ZFP", "SZ3"))
        rows.append(
            (name, f"{quality:.2f} dB", f"{size:,.0f}", *peers, f"{fits[40][1]['seconds']:.0f}")
        )
        peers = (
            imagecodecs.zfp_encode(array, mode="a", level=bound),
            imagecodecs.sz3_encode(array, mode="abs", abs=bound),
        )
        sizes = (f"{n / 1000:,.0f}" for n in (bounded["bytes"], *map(len, peers)))
        rows.append((name, f"`--max-error {bound:g}`", *sizes, f"{bounded['seconds']:.0f}"))
    plot("rates-volumes.png", panels, "kB", "PSNR (dB)")
    return table(["Scan", "Quality", "Undula (kB)", "ZFP (kB)", "SZ3 (kB)", "Training (s)"], rows)


def meshes(args: Namespace) -> str:
    import DracoPy

    rows, panels = [], {}
    for name in ("armadillo", "dragon"):
        mesh = read_shape(path := args.data / "meshes" / f"{name}.obj")
        fits = {goal: saved_fit(path, iou=goal) for goal in (0.995, 0.998, 0.999)}
        curves = panels[name] = {
            "Undula": [(f["bytes"] / 1000, field.report["iou"]) for field, f in fits.values()],
            "Draco": [],
        }
        for bits in (8, 9, 10, 11, 12):
            data = DracoPy.encode(*mesh, quantization_bits=bits, compression_level=10)
            decoded = DracoPy.decode(data)
            other = Mesh(decoded.points.astype(float), decoded.faces.astype(np.int64))
            curves["Draco"].append((len(data) / 1000, score(mesh, other)["iou"]))
        for (size, iou), (goal, (_, figures)) in zip(curves["Undula"], fits.items(), strict=True):
            theirs = f"{size_at(curves['Draco'], iou):.0f}".replace("nan", "")
            rows.append(
                (
                    f"{name}, {path.stat().st_size / 1e6:.1f} MB",
                    goal,
                    f"{iou:.4f}",
                    f"{size:.0f}",
                    theirs,
                    f"{figures['seconds']:.0f}",
                )
            )
    plot("rates-meshes.png", panels, "kB", "IoU")
    return table(["OBJ file", "`--iou`", "IoU", "Undula (kB)", "Draco (kB)", "Training (s)"], rows)
