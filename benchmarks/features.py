"""Features, from Python and from the command line, on an input and on one ten times larger.

    python benchmarks/features.py DATA [--scale 0.1] [--only picture shape]

It is a part of `performance.py`. Pictures are mosaics of DATA/photos/val, and the other inputs are
synthetic. Detail per sample stays the same as an input grows, so time should grow in proportion.
"""

import argparse
import io
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
import trimesh
import xarray
from harness import table, timed
from PIL import Image, ImageOps
from scipy import ndimage
from scipy.interpolate import CloughTocher2DInterpolator
from scipy.io import wavfile
from scipy.spatial import KDTree

import undula
from undula import signals
from undula.waves import HiddenWaves
from undula.waves.latent import LatentImage

Work = Callable[[], object]


class Case(NamedTuple):
    python: Work
    arguments: tuple[object, ...] | None
    """Of the same work on the command line, where it has a command."""
    peer: tuple[str, Work] | None = None


def sides(count: int, axes: int) -> tuple[int, ...]:
    return (round(count ** (1 / axes)),) * axes


def smooth(count: int, axes: int, width: float = 3, seed: int = 0) -> np.ndarray:
    """Blurred noise with a deviation of one."""
    noise = np.random.default_rng(seed).standard_normal(sides(count, axes), np.float32)
    values = ndimage.gaussian_filter(noise, width)
    return values / values.std()


def scattered(count: int) -> tuple[np.ndarray, np.ndarray]:
    values = smooth(10 * count, 2, width=12)
    points = np.random.default_rng(0).uniform(0, len(values) - 1, (count, 2))
    return points, ndimage.map_coordinates(values, points.T)


def avif(pixels: np.ndarray) -> tuple[str, Work]:
    return "AVIF", lambda: Image.fromarray(pixels).save(io.BytesIO(), "AVIF", quality=85)


def sperr(values: np.ndarray, level: float, mode: str) -> tuple[str, Work]:
    return "SPERR", lambda: imagecodecs.sperr_encode(values, level, mode, numthreads=2)


class Cases:
    """Each public method makes an input of about `count` samples, and says what to time on it."""

    def __init__(self, data: Path, folder: Path) -> None:
        self._photos, self._folder = sorted((data / "photos" / "val").iterdir()), folder
        self._output = folder / "output.und"

    def picture(self, count: int) -> Case:
        return self._fit(path := self._picture(count))._replace(peer=avif(_pixels(path)))

    def volume(self, count: int) -> Case:
        values = smooth(count, 3)
        return self._fit(self._array(values))._replace(peer=sperr(values, 40, "psnr"))

    def sound(self, count: int) -> Case:
        rng, seconds = np.random.default_rng(0), np.arange(4096) / 44_100
        pitches = 220 * 2 ** (rng.integers(36, size=(-(-count // 4096), 1)) / 12)
        notes = sum(np.sin(2 * np.pi * k * pitches * seconds) / k**2 for k in range(1, 7))
        sound = (notes * np.exp(-30 * seconds)).ravel()[:count] + rng.normal(0, 0.002, count)
        wavfile.write(path := self._folder / "sound.wav", 44_100, (1e4 * sound).astype(np.int16))
        return self._fit(path)

    def size(self, count: int) -> Case:
        return self._fit(self._picture(count), size=max(count // 8, 2000))

    def max_error(self, count: int) -> Case:
        values = smooth(count, 3)
        case = self._fit(self._array(values), max_error=0.01)
        return case._replace(peer=sperr(values, 0.01, "pwe"))

    def derivatives(self, count: int) -> Case:
        return self._fit(self._array(smooth(count, 2, width=6)), derivatives=2)

    def no_series(self, count: int) -> Case:
        return self._fit(self._picture(count), series=False)

    def labels(self, count: int) -> Case:
        shape = sides(count, 3)
        seeds = np.random.default_rng(0).uniform(0, shape[0], (count // 4000 + 2, 3))
        nearest = KDTree(seeds).query(np.indices(shape).reshape(3, -1).T)[1]
        labels = (nearest % 100).astype(np.uint8).reshape(shape)
        case = self._fit(self._array(labels), labels=True)
        return case._replace(peer=("zlib", lambda: imagecodecs.zlib_encode(labels)))

    def shape(self, count: int) -> Case:
        ball = trimesh.creation.icosphere(5)
        radii = 1 + 0.1 * np.sin(7 * ball.vertices).prod(1, keepdims=True)
        trimesh.Trimesh(radii * ball.vertices, ball.faces).export(path := self._folder / "ball.ply")
        return self._fit(path, resolution=sides(count, 3)[0])

    def fit_points(self, count: int) -> Case:
        points, values = scattered(count)
        peer = "SciPy's Clough-Tocher", lambda: CloughTocher2DInterpolator(points, values)
        return Case(lambda: undula.fit_points(points, values).save(self._output), None, peer)

    def table(self, count: int) -> Case:
        path = self._table(np.column_stack(scattered(count)), "y,x,height")
        return self._fit(path, coordinates=["y", "x"])

    def dataset(self, count: int) -> Case:
        variables = {name: (list("tyx"), smooth(count // 3, 3, seed=ord(name))) for name in "TUV"}
        xarray.Dataset(variables).to_netcdf(path := self._folder / "dataset.nc")
        return self._fit(path)

    def render(self, count: int) -> Case:
        source, saved = self._fitted(count)
        Image.open(source).save(coded := self._folder / "peer.avif", quality=85)
        arguments = "render", saved, "-o", self._folder / "render.npy"
        return Case(
            lambda: undula.open(saved).render(), arguments, ("AVIF", lambda: _pixels(coded))
        )

    def region(self, count: int) -> Case:
        """Of one size, so its time should not grow at all."""
        saved, output = self._fitted(count)[1], self._folder / "region.npy"
        arguments = "render", saved, "-o", output, "--region", "8:40,8:40"
        return Case(lambda: undula.open(saved)[8:40, 8:40], arguments)

    def score(self, count: int) -> Case:
        source, saved = self._fitted(count)
        return Case(lambda: undula.score(source, saved), ("score", source, saved))

    def sample(self, count: int) -> Case:
        """Points on a field of one size. Python takes an array, and the command a table."""
        values = smooth(250_000, 2)
        undula.fit(values).save(saved := self._folder / "sampled.und")
        points = np.random.default_rng(0).uniform(0, len(values) - 1, (count, 2))
        arguments = "sample", saved, self._table(points, "y,x"), "-o", self._folder / "values.csv"
        peer = "SciPy's spline", lambda: ndimage.map_coordinates(values, points.T)
        return Case(lambda: undula.open(saved)(points), arguments, peer)

    def waves_encode(self, count: int) -> Case:
        source, model = self._picture(count), HiddenWaves.from_pretrained()
        return Case(
            lambda: LatentImage.encode(signals.read(source), model).save(self._output),
            ("waves", "encode", source, "-o", self._output),
        )

    def waves_decode(self, count: int) -> Case:
        self.waves_encode(count).python()
        arguments = "render", self._output, "-o", self._folder / "render.npy"
        return Case(lambda: LatentImage.load(self._output).decode(), arguments)

    def _fit(self, source: Path, **options: object) -> Case:
        arguments: list[object] = ["fit", source, "-o", self._output]
        for name, value in options.items():
            arguments.append(f"--{'no-' * (value is False)}{name.replace('_', '-')}")
            if not isinstance(value, bool):
                arguments += value if isinstance(value, list) else [value]
        return Case(lambda: undula.fit(source, **options).save(self._output), tuple(arguments))

    def _picture(self, count: int) -> Path:
        if not (path := self._folder / f"{count}.png").exists():
            mosaic, photos = Image.new("RGB", sides(count, 2)), itertools.cycle(self._photos)
            for corner in itertools.product(range(0, mosaic.width, 64), repeat=2):
                photo = ImageOps.fit(Image.open(next(photos)), (256, 256))
                mosaic.paste(photo.crop((96, 96, 160, 160)), corner)
            mosaic.save(path, compress_level=1)
        return path

    def _fitted(self, count: int) -> tuple[Path, Path]:
        source = self._picture(count)
        undula.fit(source, output=(saved := source.with_suffix(".und")))
        return source, saved

    def _array(self, values: np.ndarray) -> Path:
        np.save(path := self._folder / "array.npy", values)
        return path

    def _table(self, rows: np.ndarray, header: str) -> Path:
        np.savetxt(
            path := self._folder / "table.csv", rows, "%.5f", ",", header=header, comments=""
        )
        return path


FEATURES = {
    "picture": ("Fit a picture", 300_000, "pixels"),
    "volume": ("Fit a volume", 500_000, "samples"),
    "sound": ("Fit sound", 200_000, "samples"),
    "size": ("`--size`, 1 bit a pixel", 100_000, "pixels"),
    "max_error": ("`--max-error`, a volume", 500_000, "samples"),
    "derivatives": ("`--derivatives 2`", 100_000, "samples"),
    "no_series": ("`--no-series`, a picture", 16_384, "pixels"),
    "labels": ("`--labels`, a volume", 500_000, "samples"),
    "shape": ("Fit a shape", 2_000_000, "cells"),
    "fit_points": ("`fit_points`", 10_000, "points"),
    "table": ("Fit a table", 5000, "rows"),
    "dataset": ("Fit a dataset", 500_000, "samples"),
    "render": ("Render a picture", 300_000, "pixels"),
    "region": ("Render 32 x 32 of it", 300_000, "pixels"),
    "score": ("Score it", 300_000, "pixels"),
    "sample": ("Sample a field", 100_000, "points"),
    "waves_encode": ("Hidden Waves: encode", 100_000, "pixels"),
    "waves_decode": ("Hidden Waves: decode", 100_000, "pixels"),
}
"""For each method of `Cases`: its row's name, and the size of its small input."""


def _pixels(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path))


def _seconds(work: Work) -> float:
    """The best of three runs, if one is short enough for noise to matter."""
    seconds = timed(work)[1]
    return min(seconds, timed(work, 2)[1]) if seconds < 0.3 else seconds


def _wall(*arguments: object) -> float:
    line = [
        sys.executable,
        "-m",
        "undula",
        *map(str, arguments),
        *["--force"] * ("-o" in arguments),
    ]
    return timed(lambda: subprocess.run(line, stdout=subprocess.DEVNULL, check=True))[1]


def _show(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{1000 * seconds:.1f} ms"


def _row(make: Callable[[int], Case], count: int) -> list[str]:
    python, commands = [], []
    for size in (count, 10 * count):
        case = make(size)
        if not python:
            case.python()  # Imports and compiles what it needs.
        python.append(_seconds(case.python))
        commands += [_wall(*case.arguments)] if case.arguments else []
    cells = []
    for times in (python, commands):
        cells += [*map(_show, times), f"{times[1] / times[0]:.1f}"] if times else [""] * 3
    return [*cells, f"{case.peer[0]} {_show(_seconds(case.peer[1]))}" if case.peer else ""]


def features(args: argparse.Namespace) -> str:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        cases = Cases(args.data, Path(folder))
        for key in getattr(args, "only", None) or FEATURES:
            name, count, unit = FEATURES[key]
            count = round(count * getattr(args, "scale", 1))
            rows.append([name, f"{count:,} {unit}", *_row(getattr(cases, key), count)])
            print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    sizes = "10 times the input", "Ratio"
    return table(
        ["Feature", "Input", "Python", *sizes, "Command", *sizes, "Peer, on the larger"], rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="with the folder photos/val")
    parser.add_argument("--scale", type=float, default=1, help="a factor on every input's size")
    parser.add_argument("--only", nargs="+", choices=FEATURES)
    print(features(parser.parse_args()))
