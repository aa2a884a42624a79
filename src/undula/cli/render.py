"""Turn a .und file back into samples, at any size. The output's extension picks the format."""

import argparse
import time
from pathlib import Path
from typing import Any

from undula.cli import options
from undula.cli.console import (
    add_decoder_flag,
    add_force_flag,
    add_variable_flag,
    emit,
    progress_bar,
    say,
)
from undula.config import DEVICES
from undula.errors import UndulaError
from undula.files import claiming


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.und")
    parser.add_argument("-o", "--output", type=Path, required=True)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--scale", type=float, metavar="S", help="times the source's size")
    size.add_argument("--shape", type=options.shape, metavar="1024x1536", help="in axis order")
    size.add_argument("--resolution", type=int, metavar="N", help="samples along the longest side")
    parser.add_argument(
        "--region",
        type=options.region,
        metavar="100:200,300:400",
        help="in the source's samples, in axis order",
    )
    parser.add_argument(
        "--fill-gaps", action="store_true", help="give values where the source had none"
    )
    parser.add_argument(
        "--cameras", type=Path, metavar="TRANSFORMS.json", help="of a scene: render these views"
    )
    parser.add_argument("--frames", type=int, metavar="N", help="of a scene's orbit (default 120)")
    parser.add_argument("--depth", action="store_true", help="of a scene: depth, not colour")
    parser.add_argument("--device", choices=DEVICES, default="auto", help="where to render")
    add_variable_flag(parser)
    add_decoder_flag(parser)
    add_force_flag(parser)


def run(args: argparse.Namespace) -> int:
    from undula.evaluation.stored import open_stored
    from undula.fields.grids import View, format_shape

    view = View(args.scale, args.shape, args.resolution, args.region, fill_gaps=args.fill_gaps)
    stored, start = open_stored(args.file, args.model, args.variable), time.perf_counter()
    facts = (_views if getattr(stored, "kind", None) == "scene" else _samples)(stored, view, args)
    if notice := facts.pop("notice", None):
        say(f"undula: {notice}")
    result = {"input": str(args.file), "output": str(args.output), **facts}
    result["seconds"] = round(time.perf_counter() - start, 3)
    size = f"{facts['faces']:,} triangles" if "faces" in facts else format_shape(facts["shape"])
    views = f"{facts['views']:,} views of " if facts.get("views", 1) > 1 else ""
    emit(result, f"{args.output}: {views}{size}", as_json=args.json)
    return 0


def _samples(stored: Any, view: Any, args: argparse.Namespace) -> dict[str, Any]:
    from undula.cli.stored import export
    from undula.signals.registry import is_folder_format

    if args.cameras or args.frames is not None or args.depth:
        raise UndulaError(f"{args.file} holds no scene; leave out --cameras, --frames and --depth.")
    folder = is_folder_format(args.output) or args.output.suffix.lower() == ".zarr"
    with claiming(args.output, inputs=[args.file], force=args.force, folder=folder):
        facts = export(stored, args.output, view, args.model, args.device)
        return facts | {"bytes": args.output.stat().st_size}


def _views(scene: Any, view: Any, args: argparse.Namespace) -> dict[str, Any]:
    from undula.fields.scenes.views import export

    if args.device not in ("auto", "cpu"):
        raise UndulaError("A scene renders on the CPU; leave out --device.")
    chosen = {name: getattr(args, name) for name in ("cameras", "frames", "depth", "force")}
    with progress_bar(args.output.name) as update:
        chosen |= {"inputs": [args.file], "progress": lambda done: update(done, "")}
        return export(scene, args.output, view, **chosen)
