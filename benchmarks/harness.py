"""What the benchmarks share. Every figure of Undula's is of the saved file, loaded again."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

import undula
from undula.fields.metrics import deviations, psnr

Result = TypeVar("Result")
PAPER_PARAMETERS = 436_367
IMAGES = Path(__file__).parent.parent / "docs" / "images"


def pixels(path: Path) -> np.ndarray:
    return np.array(Image.open(path))


def kodak(data: Path, every: int = 1) -> list[Path]:
    return sorted((data / "kodak").glob("*.png"))[::every]


def saved_fit(source: object, **options: object) -> tuple[undula.Field, dict]:
    fitted = undula.fit(source, **options)
    with tempfile.TemporaryDirectory() as folder:
        fitted.save(path := Path(folder, "field.und"))
        field, size = undula.load(path), path.stat().st_size
    return field, {"seconds": fitted.seconds, "parameters": field.parameter_count, "bytes": size}


def timed(work: Callable[[], Result], runs: int = 1) -> tuple[Result, float]:
    """The result, and the seconds of the quickest run."""
    seconds = []
    for _ in range(runs):
        start, result = time.perf_counter(), work()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def round_trip(array: np.ndarray, runs: int = 2, **options: object) -> dict:
    """The seconds from an array to its file, and from that file to an array, and their quality."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "field.und")
        _, fitting = timed(lambda: undula.fit(array, **options).save(path), runs)
        back, rendering = timed(lambda: undula.open(path).render(), runs)
        figures = {"bytes": path.stat().st_size, "fit": fitting, "render": rendering}
    return figures | {"psnr": psnr(array, back), "max_error": float(deviations(array, back).max())}


def each(measure: Callable[[Path], dict], paths: Iterable[Path]) -> dict[str, np.ndarray]:
    """A column for each key that `measure` gives. Rows go to stderr as they come."""
    rows = []
    for path in paths:
        rows.append(measure(path))
        print(json.dumps({"file": path.name} | rows[-1]), file=sys.stderr, flush=True)
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def command(*arguments: object) -> dict:
    """Run `undula`. Gives its result or its `error`, with its `wall` seconds and peak `memory`."""
    # A child's peak starts from its parent's size, so a small process stands between.
    line = [
        sys.executable,
        "-S",
        "-c",
        _WATCHER,
        sys.executable,
        "-m",
        "undula",
        *map(str, arguments),
    ]
    start = time.perf_counter()
    done = subprocess.run([*line, "--json", "--force"], capture_output=True, text=True)
    *results, peak = done.stdout.splitlines()
    memory = int(peak) * (1 if sys.platform == "darwin" else 1024)
    costs = {"wall": time.perf_counter() - start, "memory": f"{memory / 1e9:.2f} GB"}
    return (json.loads(results[0]) if results else {"error": done.stderr.strip()}) | costs


_WATCHER = (
    "import os, sys; print(os.wait4(os.spawnv(1, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
)


def table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = names, ["---"] * len(names), *rows
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def matrix_peaks(size: int = 2048) -> dict[str, float]:
    """The best float32 FLOP/s of each matrix library at hand."""
    a, b = torch.randn(size, size), torch.randn(size, size)
    planes = a.view(16, 1, -1, size).permute(0, 3, 1, 2)
    products = {
        "PyTorch matmul": lambda: a @ b,
        "oneDNN matmul": lambda: torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], ""),
        "oneDNN convolution": lambda: functional.conv2d(planes, b[:, :, None, None]),
        "NumPy matmul": lambda: np.matmul(a.numpy(), b.numpy()),
    }
    peaks = {}
    for name, product in products.items():
        for _ in range(5):
            start = time.perf_counter()
            product()
            peaks[name] = max(peaks.get(name, 0), 2 * size**3 / (time.perf_counter() - start))
    return peaks
