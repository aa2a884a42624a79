"""Fields as ONNX graphs: their error against `undula.open`, and what 100,000 points cost.

python benchmarks/onnx_export.py DATA
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import _WATCHER, table, timed

import undula

POINTS = 100_000
CASES = {
    "photograph": ("kodak/kodim23.png", {}),
    "photograph, tiled FKAN": ("kodak/kodim23.png", {"params": 100_000, "epochs": 20}),
    "photograph, SIREN": ("kodak/kodim23.png", {"model": "siren", "params": 50_000, "epochs": 2}),
    "photograph, the paper's FKAN": ("kodak/kodim23.png", {"preset": "paper", "epochs": 1}),
    "volume": ("medical/FLAIR.nrrd", {}),
    "shape": ("meshes/armadillo.obj", {"resolution": 128}),
}
RUN = """
import sys, time, numpy, onnxruntime
session, points = onnxruntime.InferenceSession(sys.argv[1]), numpy.load(sys.argv[2])
start = time.perf_counter()
values = session.run(None, {"points": points})[0]
print(time.perf_counter() - start, flush=True)
numpy.save(sys.argv[2], values)
"""


def measure(source: Path, options: dict, folder: Path) -> list[str]:
    stored, graph, array = (folder / name for name in ("a.und", "a.onnx", "a.npy"))
    undula.fit(source, **options).save(stored)
    undula.export_onnx(stored, graph)
    field, rng = undula.open(stored), np.random.default_rng(0)
    shape = np.array(field.description.shape)
    origin, step = (0, 1) if field.frame.placement is None else field.frame.placement
    points = (origin + step * rng.uniform(-0.5, shape - 0.5, (POINTS, len(shape)))).astype("f4")
    np.save(array, points)
    line = [sys.executable, "-S", "-c", _WATCHER, sys.executable, "-c", RUN, graph, array]
    seconds, peak = subprocess.run(line, capture_output=True, check=True).stdout.split()
    expected, own = timed(lambda: field(points), 2)
    error = (abs(np.load(array) - expected).max(0) / np.ptp(expected, 0)).max()
    memory = int(peak) * (1 if sys.platform == "darwin" else 1024)
    sizes = (f"{size / 1e6:.2f}" for size in (stored.stat().st_size, graph.stat().st_size))
    return [*sizes, f"{error:.0e}", f"{memory / 1e6:.0f}", f"{float(seconds):.2f}", f"{own:.2f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    names = "field", ".und (MB)", ".onnx (MB)", "error / range", "peak memory (MB)"
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            [name, *measure(data / source, options, Path(folder))]
            for name, (source, options) in CASES.items()
        ]
    print(table([*names, "onnxruntime (s)", "Undula (s)"], rows))
