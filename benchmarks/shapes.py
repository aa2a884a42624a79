"""Shapes through the command line, as Markdown tables. Every figure is of the saved file.

    python benchmarks/shapes.py statues DATA/meshes     armadillo and dragon: fit, then extract
    python benchmarks/shapes.py goal DATA/meshes        the same two, to IoU 0.9995
    python benchmarks/shapes.py defaults DATA/meshes    the other meshes, with no options

Run it on an idle machine, under Linux or macOS.
"""

import argparse
import os
import tempfile
from pathlib import Path

import igl
import numpy as np
import torch
from harness import PAPER_PARAMETERS, command
from scipy import sparse

import undula
from undula.formats.meshes import MESH_SUFFIXES, read_shape

STATUES = ("armadillo.obj", "dragon.obj")


def iou_off_the_grid(source: Path, saved: Path, count: int) -> float:
    """At points drawn evenly from the field's box, against the mesh's own winding number."""
    field, mesh = undula.load(saved), read_shape(source)
    grid, rng = field.grid, np.random.default_rng(0)
    cells = rng.uniform(-0.5, np.subtract(grid.shape, 0.5), (count, 3))
    cells = cells[np.lexsort((cells // 16).T)]  # Neighbours in turn are quicker to answer.
    truth = np.abs(igl.fast_winding_number(*mesh.on(grid), cells)) > 0.5
    with torch.no_grad():
        chunks = np.array_split(grid.origin + grid.step * cells, count // 500_000 + 1)
        found = np.concatenate([field(chunk)[:, 0].numpy() > 0.5 for chunk in chunks])
    return (truth & found).sum() / (truth | found).sum()


def is_closed(faces: np.ndarray) -> bool:
    """Whether every edge is run along exactly once in each direction."""
    edges = faces.ravel(), np.roll(faces, 1, 1).ravel()
    runs = sparse.csr_array((np.ones(faces.size, np.int8), edges), (faces.max() + 1,) * 2)
    return runs.max() == 1 and not (runs != runs.T).nnz


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def statues(args: argparse.Namespace, scratch: Path) -> None:
    header("Mesh", "Parameters", "Training", "Command", "Memory", "IoU", "IoU off the grid")
    budget = "--params", PAPER_PARAMETERS, "--time", args.seconds, "--resolution", args.resolution
    for name in STATUES:
        source, saved = args.meshes / name, (scratch / name).with_suffix(".und")
        fit = command("fit", source, "-o", saved, *budget)
        row(
            source.stem,
            f"{fit['parameters']:,}",
            *(f"{fit[key]:.1f} s" for key in ("seconds", "wall")),
            fit["memory"],
            f"{fit['iou']:.5f}",
            f"{iou_off_the_grid(source, saved, args.points):.4f}",
        )
    header("Resolution", "Triangles", "Extracting and writing", "Command", "Memory")
    for resolution in (args.resolution, 2 * args.resolution):
        output = "-o", scratch / "mesh.ply", "--resolution", resolution
        mesh = command("render", scratch / "armadillo.und", *output)
        times = (f"{mesh[key]:.1f} s" for key in ("seconds", "wall"))
        row(resolution, f"{mesh['faces']:,}", *times, mesh["memory"])


def _to_a_goal(sources: list[Path], args: argparse.Namespace, saved: Path, *goal: object) -> None:
    header(
        "Mesh", "Parameters", "Bytes", "Command", "CPU time", "IoU", "IoU off the grid", "Closed"
    )
    for source in sources:
        before = os.times()
        fit = command("fit", source, "-o", saved, "--resolution", args.resolution, *goal)
        if "error" in fit:
            row(source.name, fit["error"].replace(str(source), "It"), *[""] * 6)
            continue
        row(
            source.name,
            *(f"{fit[key]:,}" for key in ("parameters", "bytes")),
            f"{fit['wall']:.1f} s",
            f"{sum(os.times()[2:4]) - sum(before[2:4]):.1f} s",
            f"{fit['iou']:.5f}",
            f"{iou_off_the_grid(source, saved, args.points):.4f}" if goal else "",
            "yes" if is_closed(undula.load(saved).mesh().faces) else "no",
        )


def goal(args: argparse.Namespace, scratch: Path) -> None:
    sources = [args.meshes / name for name in STATUES]
    _to_a_goal(sources, args, scratch / "field.und", "--iou", 0.9995)


def defaults(args: argparse.Namespace, scratch: Path) -> None:
    meshes = (path for path in args.meshes.iterdir() if path.suffix.lower() in MESH_SUFFIXES)
    sources = sorted(path for path in meshes if path.name not in STATUES)
    _to_a_goal(sources, args, scratch / "field.und")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = {part.__name__: part for part in (statues, goal, defaults)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("meshes", type=Path)
    parser.add_argument("--resolution", type=int, default=512)
    parser.add_argument("--seconds", type=float, default=25, help="of training for a statue")
    parser.add_argument("--points", type=int, default=4_000_000, help="off the grid")
    args = parser.parse_args()
    undula.fit(np.ones((8, 8, 8), bool), epochs=1)  # Compiles the kernel, if that is still to do.
    with tempfile.TemporaryDirectory() as scratch:
        parts[args.part](args, Path(scratch))


if __name__ == "__main__":
    main()
