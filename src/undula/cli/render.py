"""Turn a .und file back into samples, at any size. The output's extension picks the format."""

import argparse
import time
from pathlib import Path

from undula.cli import options
from undula.cli.console import add_decoder_flag, add_force_flag, add_variable_flag, emit, say
from undula.config import DEVICES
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
    parser.add_argument("--device", choices=DEVICES, default="auto", help="where to render")
    add_variable_flag(parser)
    add_decoder_flag(parser)
    add_force_flag(parser)


def run(args: argparse.Namespace) -> int:
    from undula.signals.registry import is_folder_format

    folder = is_folder_format(args.output) or args.output.suffix.lower() == ".zarr"
    with claiming(args.output, inputs=[args.file], force=args.force, folder=folder):
        return _render(args)


def _render(args: argparse.Namespace) -> int:
    from undula.cli.stored import export
    from undula.evaluation.stored import open_stored
    from undula.fields.grids import View, format_shape

    view = View(args.scale, args.shape, args.resolution, args.region, fill_gaps=args.fill_gaps)
    stored, start = open_stored(args.file, args.model, args.variable), time.perf_counter()
    facts = export(stored, args.output, view, args.model, args.device)
    if notice := facts.pop("notice", None):
        say(f"undula: {notice}")
    result = {"input": str(args.file), "output": str(args.output), **facts}
    result |= {
        "bytes": args.output.stat().st_size,
        "seconds": round(time.perf_counter() - start, 3),
    }
    size = f"{facts['faces']:,} triangles" if "faces" in facts else format_shape(facts["shape"])
    emit(result, f"{args.output}: {size}", as_json=args.json)
    return 0
