"""The part of `performance.py` that sets point queries beside SciPy's cubic spline."""

import subprocess
import sys
import tempfile
import timeit
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import table
from scipy import ndimage

import undula

SOURCES = "kodak/kodim05.png", "volumes/chris_PD.nii.gz"
COUNTS = 1_000, 1_000_000

_MEMORY = """
import resource, sys, torch, undula
field = undula.load(sys.argv[1])
shape = torch.tensor(field.description.shape)
idle = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
points = (torch.rand(1_000_000, len(shape)) * (shape - 1)).requires_grad_()
values = field(points).sum()
values.backward() if sys.argv[2] == "weights" else torch.autograd.grad(values, points)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print((peak - idle) * (1 if sys.platform == "darwin" else 1024))
"""


def by_autograd(module: undula.Field, points: torch.Tensor) -> None:
    points = points.detach().requires_grad_()
    torch.autograd.grad(module(points).sum(), points)


def queries(path: Path, count: int) -> Iterator[tuple[str, Callable[[], object]]]:
    field, module = undula.open(path), undula.load(path)
    shape = np.array(field.description.shape)
    points = np.random.default_rng(0).random((count, len(shape))) * (shape - 1)
    tensor, lines = torch.tensor(points, dtype=torch.float32), np.ascontiguousarray(points.T)
    planes = np.moveaxis(field.render().reshape(*shape, -1), -1, 0)
    splines = [ndimage.spline_filter(plane, mode="mirror") for plane in planes]
    spline = partial(ndimage.map_coordinates, coordinates=lines, mode="mirror", prefilter=False)
    yield "SciPy", lambda: [spline(plane) for plane in splines]
    yield "values", lambda: field(points)
    yield "values and gradient", lambda: (field(points), field.gradient(points))
    yield "Hessian", lambda: field.hessian(points)
    yield "PyTorch, values", lambda: module(tensor)
    yield "PyTorch, values and autograd", lambda: by_autograd(module, tensor)


def megabytes(path: Path, by: str) -> str:
    # A child's peak starts from its parent's size, so a shell stands between.
    line = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", _MEMORY, str(path), by]
    return f"{int(subprocess.check_output(line)) / 1e6:.0f} MB"


def measure(source: Path, path: Path) -> str:
    undula.fit(source).save(path)
    rows: dict[str, list[str]] = {}
    for count in COUNTS:
        times = {
            name: min(timeit.repeat(query, number=1, repeat=4 + 200_000 // count))
            for name, query in queries(path, count)
        }
        for name, seconds in times.items():
            cell = f"{float(f'{seconds * 1e3:.3g}'):,g} ms ({seconds / times['SciPy']:.2f})"
            rows.setdefault(name, []).append(cell)
    for by in ("points", "weights"):
        rows[f"PyTorch, memory above idle, gradient by the {by}"] = ["", megabytes(path, by)]
    names = source.name, *(f"{count:,} points" for count in COUNTS)
    return table(names, ([name, *cells] for name, cells in rows.items()))


def points(args: Namespace) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return "\n\n".join(measure(args.data / name, Path(folder, "a.und")) for name in SOURCES)
