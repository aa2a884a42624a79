"""Shapes through the command line, as Markdown tables. Every figure is of the saved file.

    python benchmarks/shapes.py sizes DATA/meshes       to three goals, beside networks and Draco
    python benchmarks/shapes.py distances DATA/meshes   signed distances, beside libigl's exact ones
    python benchmarks/shapes.py cloud DATA/meshes       100,000 points of the armadillo
    python benchmarks/shapes.py defaults DATA/meshes    every mesh, with no options
    python benchmarks/shapes.py statues DATA/meshes     networks at the paper's size, and extraction

Run it on an idle machine, under Linux or macOS.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import igl
import numpy as np
import trimesh
from harness import PAPER_PARAMETERS, command, timed
from scipy import sparse

import undula
from undula.formats.meshes import MESH_SUFFIXES, read_shape
from undula.geometry.mesh import Mesh
from undula.geometry.scanlines import scan
from undula.geometry.voxels import Voxels

STATUES = ("armadillo.obj", "dragon.obj")


def iou_off_the_grid(source: Path, saved: Path, count: int) -> float:
    """At points drawn evenly from the field's box, against the mesh's own winding number."""
    field, mesh = undula.open(saved), read_shape(source)
    grid, rng = field.grid, np.random.default_rng(0)
    cells = rng.uniform(-0.5, np.subtract(grid.shape, 0.5), (count, 3))
    cells = cells[np.lexsort((cells // 16).T)]  # Neighbours in turn are quicker to answer.
    truth = np.abs(igl.fast_winding_number(*mesh.on(grid), cells)) > 0.5
    chunks = np.array_split(grid.origin + grid.step * cells, count // 500_000 + 1)
    found = np.concatenate([field(chunk)[:, 0] > 0.5 for chunk in chunks])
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


def draco_bytes(source: Path, iou: float) -> int:
    """At its strongest setting, with the fewest bits a coordinate that reach `iou`."""
    import DracoPy

    mesh = read_shape(source)
    for bits in range(9, 17):
        data = DracoPy.encode(*mesh, quantization_bits=bits, compression_level=10)
        back = DracoPy.decode(data)
        grid = mesh.grid()
        cells = (
            scan(Mesh(v.astype(float), f).on(grid), grid.shape)
            for v, f in (mesh, (back.points, back.faces))
        )
        if Voxels.iou(*cells) >= iou:
            break
    return len(data)


def sizes(args: argparse.Namespace, scratch: Path) -> None:
    header("Mesh", "`--iou`", "IoU", "Off the grid", "Bytes", "Command", "`--no-series`", "Draco")
    for source in (args.meshes / name for name in STATUES):
        for goal in (0.99, 0.998, 0.9995):
            flags = "-o", (saved := scratch / "field.und"), "--iou", goal
            networks, fit = (
                command("fit", source, *flags, *more) for more in (["--no-series"], [])
            )
            row(
                source.stem,
                goal,
                f"{fit['iou']:.5f}",
                f"{iou_off_the_grid(source, saved, args.points):.4f}",
                f"{fit['bytes']:,}",
                f"{fit['wall']:.1f} s",
                f"{networks['bytes']:,}",
                f"{draco_bytes(source, goal):,}",
            )


def surface_points(mesh: Mesh, count: int) -> tuple[np.ndarray, np.ndarray]:
    whole = trimesh.Trimesh(*mesh, process=False)
    points, faces = trimesh.sample.sample_surface(whole, count, seed=0)
    return points, whole.face_normals[faces]


def distances(args: argparse.Namespace, scratch: Path) -> None:
    """Near points are within five cells. The box is the mesh's, and a tenth more on each side."""
    header("Mesh", "Points", "99% within", "First query", "A million", "libigl", "Ratio")
    rng, count = np.random.default_rng(1), args.points // 4
    for source in (args.meshes / name for name in (*STATUES, "fandisk.off")):
        command("fit", source, "-o", saved := scratch / "field.und")
        field, mesh = undula.open(saved), read_shape(source)
        (low, high), cell = mesh.bounds, field.grid.step[0]
        side, first = (high - low).max(), timed(partial(field.distance, low))[1]
        on, normals = surface_points(mesh, count)
        near = on + normals * rng.uniform(-5 * cell, 5 * cell, (count, 1))
        box = rng.uniform(low - side / 10, high + side / 10, (count, 3))
        for name, points in {"near": near, "in the box": box}.items():
            found, ours = timed(partial(field.distance, points), 3)
            faces = mesh.faces.astype(np.int64)
            # Its quickest sign, which is not to be trusted where a mesh has flaws.
            sign = igl.SIGNED_DISTANCE_TYPE_PSEUDONORMAL
            _, theirs = timed(partial(igl.signed_distance, points, mesh.vertices, faces, sign))
            some, inside = (
                points[:100_000],
                igl.fast_winding_number(mesh.vertices, faces, points[:100_000]) > 0.5,
            )
            true = np.sqrt(
                igl.point_mesh_squared_distance(some, mesh.vertices, faces)[0]
            ) * np.where(inside, -1, 1)
            error = np.quantile(np.abs(found[:100_000] - true), 0.99)
            within = (
                f"{error / cell:.2f} cells" if name == "near" else f"{error / side:.2%} of its side"
            )
            times = (f"{seconds * 1e6 / count:.2f} s" for seconds in (ours, theirs))
            row(source.stem, name, within, f"{first:.1f} s", *times, f"{theirs / ours:.0f}")


def cloud(args: argparse.Namespace, scratch: Path) -> None:
    header("Points", "IoU against the mesh", "Bytes", "Command", "Memory")
    source, points = args.meshes / STATUES[0], scratch / "points.xyz"
    np.savetxt(points, np.hstack(surface_points(read_shape(source), 100_000)), "%.6f")
    fit = command("fit", points, "-o", saved := scratch / "field.und")
    iou = undula.score(source, saved)["iou"]
    row("100,000", f"{iou:.4f}", f"{fit['bytes']:,}", f"{fit['wall']:.1f} s", fit["memory"])


def defaults(args: argparse.Namespace, scratch: Path) -> None:
    header("Mesh", "Bytes", "Of them colours", "Command", "Memory", "IoU", "Closed")
    for source in sorted(p for p in args.meshes.iterdir() if p.suffix.lower() in MESH_SUFFIXES):
        fit = command("fit", source, "-o", saved := scratch / "field.und")
        field = undula.open(saved)
        colours = sum(
            array.nbytes for name, array in field.contents()[1].items() if "colour" in name
        )
        row(
            source.name,
            *(f"{count:,}" for count in (fit["bytes"], colours)),
            f"{fit['wall']:.1f} s",
            fit["memory"],
            f"{fit['iou']:.5f}",
            "yes" if is_closed(field.mesh().faces) else "no",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = {part.__name__: part for part in (sizes, distances, cloud, defaults, statues)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("meshes", type=Path)
    parser.add_argument("--resolution", type=int, default=512, help="of the statues")
    parser.add_argument("--seconds", type=float, default=25, help="of training for a statue")
    parser.add_argument("--points", type=int, default=4_000_000, help="off the grid")
    args = parser.parse_args()
    ball = trimesh.creation.icosphere(2)  # Compile the kernels, if that is still to do.
    undula.fit(ball, resolution=16).distance([0, 0, 0])
    if args.part in ("sizes", "statues"):
        undula.fit(ball, resolution=16, epochs=1)
    with tempfile.TemporaryDirectory() as scratch:
        parts[args.part](args, Path(scratch))


if __name__ == "__main__":
    main()
